/* plugin.c: the Reducer of CPU ranks, on MPI's non-blocking collectives. It is built as mpi.so. */
#include <mpi.h>
#include <stdio.h>

#include "engine/cluster/reducers.h"

enum { MAX_PENDING = 64 };

/* A reduce-scatter in place leaves its sums at the start of the array, whatever the rank. */
typedef struct {
    MPI_Request request;
    float *scattered; /* NULL for the other collectives */
    size_t n;
} Pending;

typedef struct {
    Reducer reducer;
    int rank;
    Pending pending[MAX_PENDING];
    int n_pending;
    char failure[MPI_MAX_ERROR_STRING]; /* the first; empty while all is well */
} MpiReducer;

static void check(MpiReducer *self, int status) {
    if (status != MPI_SUCCESS && !self->failure[0])
        MPI_Error_string(status, self->failure, &(int){0});
}

static const char *finish(Reducer *reducer) {
    MpiReducer *self = (MpiReducer *)reducer;
    for (Pending *each = self->pending; each < self->pending + self->n_pending; each++) {
        check(self, MPI_Wait(&each->request, MPI_STATUS_IGNORE));
        if (each->scattered && self->rank > 0)
            memcpy(each->scattered + (size_t)self->rank * each->n, each->scattered,
                   each->n * sizeof(float));
    }
    self->n_pending = 0;
    return self->failure[0] ? self->failure : NULL;
}

/* NULL after a failure. */
static MPI_Request *next_request(Reducer *reducer, float *scattered, size_t n) {
    MpiReducer *self = (MpiReducer *)reducer;
    if (self->n_pending == MAX_PENDING) finish(reducer);
    self->pending[self->n_pending] = (Pending){MPI_REQUEST_NULL, scattered, n};
    return self->failure[0] ? NULL : &self->pending[self->n_pending].request;
}

/* Most MPI libraries advance a transfer only inside a call, hence the tests. */
static void note_start(Reducer *reducer, int status) {
    MpiReducer *self = (MpiReducer *)reducer;
    check(self, status);
    self->n_pending += !self->failure[0];
    for (int i = 0; i < self->n_pending; i++)
        check(self, MPI_Test(&self->pending[i].request, &(int){0}, MPI_STATUS_IGNORE));
}

static void all_reduce(Reducer *reducer, float *values, size_t n) {
    MPI_Request *request = next_request(reducer, NULL, n);
    if (request)
        note_start(reducer, MPI_Iallreduce(MPI_IN_PLACE, values, (int)n, MPI_FLOAT, MPI_SUM,
                                           MPI_COMM_WORLD, request));
}

static void reduce_scatter(Reducer *reducer, float *values, size_t n) {
    MPI_Request *request = next_request(reducer, values, n);
    if (request)
        note_start(reducer, MPI_Ireduce_scatter_block(MPI_IN_PLACE, values, (int)n, MPI_FLOAT,
                                                      MPI_SUM, MPI_COMM_WORLD, request));
}

static void all_gather(Reducer *reducer, float *values, const float *own, size_t n) {
    MPI_Request *request = next_request(reducer, NULL, n);
    if (request)
        note_start(reducer, MPI_Iallgather(own, (int)n, MPI_FLOAT, values, (int)n, MPI_FLOAT,
                                           MPI_COMM_WORLD, request));
}

static void close_reducer(Reducer *reducer) {
    (void)reducer;
    MPI_Finalize();
}

static Reducer *open_reducer(int rank, int n_ranks, char why[DEVICE_MESSAGE_BYTES]) {
    static MpiReducer self = {.reducer = {"MPI", all_reduce, reduce_scatter, all_gather, finish,
                                          close_reducer}}; /* MPI starts once */
    int mpi_rank = -1, mpi_size = -1;
    check(&self, MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &(int){0}));
    if (self.failure[0]) {
        snprintf(why, DEVICE_MESSAGE_BYTES, "%.*s", DEVICE_MESSAGE_BYTES - 1, self.failure);
        return NULL;
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &mpi_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &mpi_size);
    self.rank = rank;
    if (mpi_rank == rank && mpi_size == n_ranks) return &self.reducer;
    snprintf(
        why, DEVICE_MESSAGE_BYTES,
        "rank %d of %d is %d of %d to MPI, so the launcher belongs to another MPI than this build",
        rank, n_ranks, mpi_rank, mpi_size);
    return NULL;
}

#ifdef OPEN_MPI
const MpiPlugin mpi_plugin = {"PMIX_RANK", open_reducer};
#else
const MpiPlugin mpi_plugin = {"PMI_RANK", open_reducer};
#endif
