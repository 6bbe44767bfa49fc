#include "engine/cluster/rendezvous.h"

#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/cluster/wire.h"

#define ROWS_OF ClusterOptions
const ConfigRow CLUSTER_ROWS[] = {
    NUMBER_ROW(join_timeout_s, "cluster.join_timeout_s", 300, 0.1, 86400, 0,
               "Seconds within which all ranks must arrive."),
    NUMBER_ROW(timeout_s, "cluster.timeout_s", 600, 1, 86400, 0,
               "Seconds after which a rank that is silent, or makes no progress, ends the job."),
    STRING_ROW(address, "cluster.address", "", 0,
               "The name or IPv4 address at which other nodes reach rank 0. Empty tries its "
               "host name, then each of its addresses."),
    NUMBER_ROW(bucket_mb, "cluster.bucket_mb", 25, 0.001, 4096, 0,
               "MiB of gradients in one collective."),
    FLAG_ROW(mpi, "cluster.mpi", true, 0,
             "Let CPU ranks sum gradients by MPI where the build and the launcher have it."),
    {0},
};

enum { PROTOCOL_VERSION = 2, SECRET_BYTES = 33, RETRY_MS = 20, MAX_PENDING = 128 };
enum { ACCEPTED = 'W' };
static const double REPLY_TIMEOUT_S = 5, CONNECTS_PER_TIMEOUT = 10;

#define ADDRESS_HINT "cluster.address says where other nodes reach rank 0"
#define SHELL_HINT                                                                                 \
    "if this was typed in an interactive shell (srun --pty), unset SLURM_STEP_NUM_TASKS"

/* The first thing on a connection. Rank 0 answers ACCEPTED or hangs up. When all have come, or the
 * time is up, it sends each an empty message or the error. */
typedef struct {
    char secret[SECRET_BYTES], host[HOST_NAME_BYTES];
    int32_t rank, channel;
} Handshake;

typedef struct {
    const Placement *placement;
    const ClusterOptions *options;
    const char *folder;
    char *path; /* of the file with the address of rank 0 */
    double deadline;
    Link *links;
    Strings addresses; /* of rank 0, on which it listens at `port` */
    int port;
} Rendezvous;

static void disconnect(Link *link) {
    for (int c = 0; c < N_CHANNELS; c++) {
        if (link->sockets[c] >= 0) close(link->sockets[c]);
        link->sockets[c] = -1;
    }
}

void links_free(Link *links, int n_ranks) {
    for (int rank = 0; links && rank < n_ranks; rank++) disconnect(&links[rank]);
    free(links);
}

/* Rank 0 */

/* The host's name comes first, as a site points it at the network that it wants used. But it may
 * lead to loopback, or be unknown on other nodes. */
static void list_addresses(Rendezvous *self) {
    const Placement *placement = self->placement;
    const char *chosen = placement->is_one_node ? "127.0.0.1" : self->options->address;
    Strings *addresses = &self->addresses;
    VEC_PUSH(addresses, alloc_string(*chosen                 ? chosen
                                     : placement->first_host ? placement->first_host
                                                             : placement->host));
    uv_interface_address_t *interfaces = NULL;
    int n_interfaces = 0;
    if (*chosen || uv_interface_addresses(&interfaces, &n_interfaces) != 0) return;
    for (int i = 0; i < n_interfaces; i++) {
        const struct sockaddr_in *address = &interfaces[i].address.address4;
        char name[INET_ADDRSTRLEN];
        if (address->sin_family == AF_INET && !interfaces[i].is_internal &&
            uv_ip4_name(address, name, sizeof name) == 0 && !text_equal(name, addresses->items[0]))
            VEC_PUSH(addresses, alloc_string(name));
    }
    uv_free_interface_addresses(interfaces, n_interfaces);
}

static bool publish_address(const Rendezvous *self, char secret[SECRET_BYTES], Error *err) {
    uint64_t bits[2] = {0};
    int status = uv_random(NULL, NULL, bits, sizeof bits, 0, NULL);
    if (status != 0) return error_set(err, "cannot draw a secret: %s", uv_strerror(status));
    snprintf(secret, SECRET_BYTES, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);

    AUTO_JSON cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "protocol", PROTOCOL_VERSION);
    cJSON_AddStringToObject(json, "host", self->placement->host);
    cJSON_AddItemToObject(json, "addresses", json_from_strings(&self->addresses));
    cJSON_AddNumberToObject(json, "port", self->port);
    cJSON_AddStringToObject(json, "secret", secret);
    bool ok = folder_make(self->folder, err);
    mode_t mask = umask(077);
    ok = ok && json_write(self->path, json, err);
    umask(mask);
    return ok;
}

static bool is_open(int fd) {
    return fd >= 0 && poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 0) == 0;
}

/* A rank that gave up waiting for its answer may come again. */
static bool admit(const Rendezvous *self, int fd, const char *secret) {
    Handshake handshake;
    if (recv(fd, &handshake, sizeof handshake, MSG_DONTWAIT) != sizeof handshake ||
        memcmp(handshake.secret, secret, SECRET_BYTES) != 0 || handshake.rank < 1 ||
        handshake.rank >= self->placement->n_ranks || handshake.channel < 0 ||
        handshake.channel >= N_CHANNELS)
        return false;
    Link *link = &self->links[handshake.rank];
    int *place = &link->sockets[handshake.channel];
    if (is_open(*place) || !wire_write(fd, &(char){ACCEPTED}, 1)) return false;
    if (*place >= 0) close(*place);
    *place = fd;
    setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){1}, sizeof(int));
    snprintf(link->host, sizeof link->host, "%.*s", HOST_NAME_BYTES - 1, handshake.host);
    return true;
}

/* Lists the ranks that have not arrived, and counts them. */
static int list_missing(Text *list, const Rendezvous *self) {
    int n_missing = 0;
    list->n = 0;
    for (int rank = 1; rank < self->placement->n_ranks; rank++) {
        const int *sockets = self->links[rank].sockets;
        if (sockets[CHANNEL_DATA] < 0 || sockets[CHANNEL_WATCHDOG] < 0)
            text_addf(list, "%srank %d", n_missing++ ? ", " : "", rank);
    }
    return n_missing;
}

static bool report_missing(const Rendezvous *self, const char *missing, Error *err) {
    AUTO_FREE Text advice = {0};
    text_add(&advice, "");
    if (!self->placement->is_one_node) {
        text_addf(&advice, ". Every node must see %s, and reach this one at ", self->folder);
        for (size_t i = 0; i < self->addresses.n; i++)
            text_addf(&advice, "%s%s:%d", i ? " or " : "", self->addresses.items[i], self->port);
        text_add(&advice, "; " ADDRESS_HINT);
    }
    if (self->placement->may_be_typed) text_add(&advice, "; " SHELL_HINT);
    error_write(err, "%s did not arrive within %g s (cluster.join_timeout_s)%s", missing,
                self->options->join_timeout_s, advice.items);
    return false;
}

/* A connection is read only once a whole handshake is there, so a silent one holds nobody up. */
static bool admit_all(const Rendezvous *self, int listener, const char *secret, Error *err) {
    struct pollfd polled[1 + MAX_PENDING], *pending = polled + 1;
    for (size_t i = 0; i < COUNT_OF(polled); i++)
        polled[i] = (struct pollfd){.fd = i ? -1 : listener, .events = POLLIN};
    AUTO_FREE Text missing = {0};
    double hint_at = self->placement->may_be_typed ? clock_seconds() + REPLY_TIMEOUT_S : INFINITY;
    for (size_t n_accepted = 0; list_missing(&missing, self);) {
        if (clock_seconds() > self->deadline) break;
        if (n_accepted == 0 && clock_seconds() > hint_at) {
            log_warning("no other rank has come yet: " SHELL_HINT);
            hint_at = INFINITY;
        }
        if (poll(polled, COUNT_OF(polled), RETRY_MS) <= 0) continue;
        for (struct pollfd *peer = pending; peer < pending + MAX_PENDING; peer++) {
            if (!peer->revents) continue;
            if (!admit(self, peer->fd, secret)) close(peer->fd);
            peer->fd = -1;
        }
        int fd = wire_accept(listener);
        if (fd < 0) continue;
        setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){sizeof(Handshake)}, sizeof(int));
        struct pollfd *oldest = &pending[n_accepted++ % MAX_PENDING];
        if (oldest->fd >= 0) close(oldest->fd);
        oldest->fd = fd;
    }
    for (int i = 0; i < MAX_PENDING; i++)
        if (pending[i].fd >= 0) close(pending[i].fd);
    return missing.n == 0 || report_missing(self, missing.items, err);
}

static bool accept_ranks(Rendezvous *self, Error *err) {
    log_info("waiting for the ranks of \"%s\"", self->placement->job);
    char secret[SECRET_BYTES];
    int listener = wire_listen(&self->port, self->placement->is_one_node, err);
    if (listener < 0) return false;
    list_addresses(self);
    bool ok = publish_address(self, secret, err) && admit_all(self, listener, secret, err);
    strings_free(&self->addresses);
    close(listener);
    unlink(self->path);
    for (int rank = 1; rank < self->placement->n_ranks; rank++)
        wire_send(self->links[rank].sockets[CHANNEL_DATA], err->message,
                  ok ? 0 : strlen(err->message));
    return ok;
}

/* The other ranks */

static bool shake_hands(const Rendezvous *self, Channel channel, const char *address,
                        const cJSON *published, Error *err) {
    int port = (int)json_number(published, "port", 0);
    double limit_s = MIN(REPLY_TIMEOUT_S, self->options->join_timeout_s / CONNECTS_PER_TIMEOUT);
    int fd = self->links[0].sockets[channel] = wire_connect(address, port, limit_s, err);
    if (fd < 0) return false;
    wire_set_timeout(fd, REPLY_TIMEOUT_S);
    Handshake handshake;
    memset(&handshake, 0, sizeof handshake);
    handshake.rank = self->placement->rank;
    handshake.channel = channel;
    snprintf(handshake.secret, SECRET_BYTES, "%s", json_string(published, "secret", ""));
    memcpy(handshake.host, self->placement->host, HOST_NAME_BYTES);
    char answer = 0;
    return (wire_write(fd, &handshake, sizeof handshake) && wire_read(fd, &answer, 1) &&
            answer == ACCEPTED) ||
           error_set(err, "%s:%d did not let this rank in", address, port);
}

/* On failure, says what became of each address. */
static bool connect_to_rank_0(const Rendezvous *self, const cJSON *published, Error *err) {
    if (json_number(published, "protocol", 0) != PROTOCOL_VERSION)
        return error_set(err, "it runs another version of twinroll");
    snprintf(self->links[0].host, HOST_NAME_BYTES, "%s", json_string(published, "host", ""));
    AUTO_FREE Text failures = {0};
    bool ok = false;
    const cJSON *address = NULL;
    cJSON_ArrayForEach (address, json_get(published, "addresses")) {
        if (!cJSON_IsString(address)) continue;
        ok = shake_hands(self, CHANNEL_DATA, address->valuestring, published, err) &&
             shake_hands(self, CHANNEL_WATCHDOG, address->valuestring, published, err);
        if (ok) break;
        disconnect(&self->links[0]);
        text_addf(&failures, "%s; ", err->message);
    }
    if (ok && failures.n && self->placement->local_rank == 0)
        log_warning("%stook %s instead; " ADDRESS_HINT, failures.items, address->valuestring);
    text_add(&failures, ADDRESS_HINT);
    if (!ok) error_write(err, "%s", failures.items);
    return ok;
}

/* The address file may be missing as yet, or be left from a launch that was killed. Rank 0 removes
 * it when it gives up, which must not hide why it could not be reached. */
static bool try_to_connect(const Rendezvous *self, Error *err) {
    /* Listing the folder makes an NFS client forget that the file was not there. */
    AUTO(strings_free) Strings names = {0};
    folder_list(&names, self->folder, &(Error){0});
    AUTO_JSON cJSON *published = NULL;
    return path_exists(self->path) && json_read(&published, self->path, err) &&
           connect_to_rank_0(self, published, err);
}

static bool join_rank_0(const Rendezvous *self, Error *err) {
    double timeout_s = self->options->join_timeout_s;
    error_write(err, "it left no address in %s, which every node must see", self->folder);
    for (unsigned pause_ms = RETRY_MS; !try_to_connect(self, err); pause_ms += pause_ms / 8) {
        if (clock_seconds() > self->deadline)
            return error_wrap(
                err, "rank %d of \"%s\" did not find rank 0 within %g s (cluster.join_timeout_s)",
                self->placement->rank, self->placement->job, timeout_s);
        uv_sleep(pause_ms = MIN(pause_ms, 1000));
    }
    int fd = self->links[0].sockets[CHANNEL_DATA];
    wire_set_timeout(fd, timeout_s + REPLY_TIMEOUT_S);
    AUTO_FREE Text outcome = {0};
    bool ok = (wire_receive(fd, &outcome) ||
               error_set(err, "rank 0 on %s died or hung while the ranks were arriving",
                         self->links[0].host)) &&
              (outcome.n == 0 || error_set(err, "%s", outcome.items));
    wire_set_timeout(fd, 0);
    return ok;
}

Link *rendezvous(const Placement *placement, const ClusterOptions *options, const char *folder,
                 Error *err) {
    Rendezvous self = {.placement = placement,
                       .options = options,
                       .folder = folder,
                       .path = text_format("%s/.rendezvous-%016" PRIx64, folder,
                                           rng_derive_text(0, placement->job)),
                       .deadline = clock_seconds() + options->join_timeout_s,
                       .links = NEW_ARRAY(Link, placement->n_ranks)};
    for (int rank = 0; rank < placement->n_ranks; rank++)
        self.links[rank] = (Link){.sockets = {-1, -1}};
    memcpy(self.links[placement->rank].host, placement->host, HOST_NAME_BYTES);
    bool ok = placement->rank == 0 ? accept_ranks(&self, err) : join_rank_0(&self, err);
    free(self.path);
    if (!ok) links_free(self.links, placement->n_ranks);
    return ok ? self.links : NULL;
}
