#include "engine/cluster/wire.h"

#include <errno.h>
#include <math.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

/* Messages are mostly small and awaited. */
static int without_delay(int fd) {
    if (fd >= 0) setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd;
}

int wire_listen(int *port, bool is_loopback, Error *err) {
    struct sockaddr_in address = {.sin_family = AF_INET};
    address.sin_addr.s_addr = htonl(is_loopback ? INADDR_LOOPBACK : INADDR_ANY);
    socklen_t n_bytes = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, n_bytes) == 0 &&
        listen(fd, SOMAXCONN) == 0 && getsockname(fd, (struct sockaddr *)&address, &n_bytes) == 0) {
        *port = ntohs(address.sin_port);
        return fd;
    }
    error_write(err, "cannot listen for the other ranks: %s", strerror(errno));
    if (fd >= 0) close(fd);
    return -1;
}

int wire_accept(int listener) { return without_delay(accept4(listener, NULL, NULL, SOCK_CLOEXEC)); }

int wire_connect(const char *host, int port, double timeout_s, Error *err) {
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM}, *found = NULL;
    int status = getaddrinfo(host, service, &wanted, &found), fd = -1;
    if (status != 0) {
        error_write(err, "cannot find %s: %s", host, gai_strerror(status));
        return -1;
    }
    for (const struct addrinfo *place = found; place && fd < 0; place = place->ai_next) {
        fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (fd >= 0) wire_set_timeout(fd, timeout_s);
        if (fd >= 0 && connect(fd, place->ai_addr, place->ai_addrlen) == 0) break;
        error_write(err, "cannot connect to %s:%d: %s", host, port,
                    strerror(errno == EINPROGRESS ? ETIMEDOUT : errno));
        if (fd >= 0) close(fd);
        fd = -1;
    }
    freeaddrinfo(found);
    return without_delay(fd);
}

void wire_set_timeout(int socket, double timeout_s) {
    struct timeval limit = {(time_t)timeout_s, (suseconds_t)(fmod(timeout_s, 1) * 1e6)};
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
}

double wire_silence_s(int socket) {
    struct tcp_info info = {0};
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_last_ack_recv * 1e-3;
}

bool wire_write(int socket, const void *bytes, size_t n_bytes) {
    for (size_t n_done = 0; n_done < n_bytes;) {
        ssize_t n = send(socket, (const char *)bytes + n_done, n_bytes - n_done, MSG_NOSIGNAL);
        if (n < 0 && errno != EINTR) return false;
        n_done += (size_t)MAX(n, 0);
    }
    return true;
}

bool wire_read(int socket, void *bytes, size_t n_bytes) {
    for (size_t n_done = 0; n_done < n_bytes;) {
        ssize_t n = recv(socket, (char *)bytes + n_done, n_bytes - n_done, 0);
        if (n == 0 || (n < 0 && errno != EINTR)) return false;
        n_done += (size_t)MAX(n, 0);
    }
    return true;
}

bool wire_send(int socket, const void *bytes, size_t n_bytes) {
    uint64_t length = n_bytes;
    return wire_write(socket, &length, sizeof length) && wire_write(socket, bytes, n_bytes);
}

bool wire_receive(int socket, Text *message) {
    uint64_t length = 0;
    if (!wire_read(socket, &length, sizeof length)) return false;
    VEC_RESERVE(message, length + 1);
    message->n = length;
    message->items[length] = '\0';
    return wire_read(socket, message->items, length);
}
