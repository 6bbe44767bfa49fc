#include "tests/emulator/mesh.h"

#include <cerrno>
#include <cstring>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/emulator/block.h"

namespace emulator {
namespace {

using std::to_string;

constexpr useconds_t RETRY_US = 2000;

struct Greeting {
    int rank, n_ranks;
    cudaUUID_t gpu;
};

int new_socket() {
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0) fault("cannot make a socket: %s", strerror(errno));
    return fd;
}

/* Calls bind or connect. */
template <typename Call> bool at_address(Call call, int fd, const std::string &name, int rank) {
    sockaddr_un address = {AF_UNIX, {}};
    (name + "." + to_string(rank)).copy(address.sun_path + 1, sizeof address.sun_path - 1);
    return call(fd, reinterpret_cast<const sockaddr *>(&address), sizeof address) == 0;
}

/* Calls send or recv. */
template <typename Call, typename Byte> bool move_all(Call call, int fd, Byte *bytes, size_t n) {
    for (size_t done = 0; done < n;) {
        ssize_t moved = call(fd, bytes + done, n - done, MSG_NOSIGNAL);
        if (moved > 0)
            done += moved;
        else if (moved == 0 || errno != EINTR)
            return false;
    }
    return true;
}

bool trade(int fd, bool send_first, void *theirs, const void *ours, size_t n_bytes) {
    auto give = [&] { return move_all(send, fd, static_cast<const char *>(ours), n_bytes); };
    auto take = [&] { return move_all(recv, fd, static_cast<char *>(theirs), n_bytes); };
    return send_first ? give() && take() : take() && give();
}

int call_rank(const std::string &name, int rank) {
    int fd = new_socket();
    while (!at_address(connect, fd, name, rank)) usleep(RETRY_US);
    return fd;
}

int answer(int listener) {
    int fd = TEMP_FAILURE_RETRY(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    if (fd < 0) fault("cannot accept a rank: %s", strerror(errno));
    return fd;
}

std::string greet(int fd, const Greeting &ours, Greeting &theirs) {
    if (!trade(fd, true, &theirs, &ours, sizeof ours)) return "a rank left before all had joined";
    std::string us = "rank " + to_string(ours.rank), them = "rank " + to_string(theirs.rank);
    if (theirs.n_ranks != ours.n_ranks)
        return "mismatch in the number of ranks: " + us + " has " + to_string(ours.n_ranks) +
               " and " + them + " has " + to_string(theirs.n_ranks);
    if (memcmp(&theirs.gpu, &ours.gpu, sizeof ours.gpu) == 0)
        return "Duplicate GPU detected: " + us + " and " + them + " are on one GPU";
    return "";
}

} // namespace

std::string mesh_join(Mesh &mesh, const std::string &name, int rank, int n_ranks, cudaUUID_t gpu) {
    mesh = {rank, n_ranks, new_socket(), std::vector(n_ranks, -1)};
    if (!at_address(bind, mesh.listener, name, rank))
        return "rank " + to_string(rank) + " has already joined";
    if (listen(mesh.listener, SOMAXCONN) != 0) fault("cannot listen: %s", strerror(errno));
    for (int i = 0; i < n_ranks - 1; i++) {
        int fd = i < rank ? call_rank(name, i) : answer(mesh.listener);
        Greeting peer = {};
        std::string problem = greet(fd, {rank, n_ranks, gpu}, peer);
        if (!problem.empty()) {
            close(fd);
            return problem;
        }
        mesh.sockets[peer.rank] = fd;
    }
    return "";
}

bool mesh_trade(const Mesh &mesh, int peer, void *theirs, const void *ours, size_t n_bytes) {
    return trade(mesh.sockets[peer], mesh.rank < peer, theirs, ours, n_bytes);
}

void mesh_leave(Mesh &mesh) {
    for (int fd : mesh.sockets)
        if (fd >= 0) close(fd);
    mesh.sockets.clear();
    close(mesh.listener);
}

} // namespace emulator
