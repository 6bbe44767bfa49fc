/* mesh.h: joins the ranks of one NCCL id, each to each, by Unix sockets in Linux's abstract
 * namespace, which leave nothing behind however a process ends. */
#ifndef TESTS_EMULATOR_MESH_H
#define TESTS_EMULATOR_MESH_H
#include <cuda_runtime.h>
#include <string>
#include <vector>

namespace emulator {

struct Mesh {
    int rank, n_ranks;
    int listener;             /* holds the rank's name, so that no other can take it */
    std::vector<int> sockets; /* by rank; -1 for this one */
};

/* Waits for all ranks. Returns why they cannot work together, or nothing. */
std::string mesh_join(Mesh &mesh, const std::string &name, int rank, int n_ranks, cudaUUID_t gpu);
/* Trades `n_bytes` with a peer; false if it has gone. Ranks take their peers in ascending order. */
bool mesh_trade(const Mesh &mesh, int peer, void *theirs, const void *ours, size_t n_bytes);
/* Accepts a mesh that failed to join. */
void mesh_leave(Mesh &mesh);

} // namespace emulator
#endif
