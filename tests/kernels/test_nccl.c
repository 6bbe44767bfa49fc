/* NCCL's collectives, with a process for each GPU: on real ones or, if EMULATED is 1, under
 * the emulator. On two or more real GPUs it also measures the bandwidth.
 * Usage: PROGRAM [--count], which only prints the number of GPUs. */
#include <float.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "kernels/reducer.h"

enum { EXIT_SKIPPED = 77, MAX_RANKS = 64, N_ROUNDS = 2, N_TIMED = 40, N_REPEATS = 5 };
enum { BUCKET = (25 << 20) / sizeof(float) };

/* The emulator stops before the last two. */
static const size_t COUNTS[] = {1, 3, 4, 1023, 7, 65537, 300001, BUCKET, 5 * BUCKET + 1};
enum { N_BUCKETS = sizeof COUNTS / sizeof *COUNTS - (EMULATED ? 2 : 0) };

/* In memory that all the processes share. */
typedef struct {
    int n_ranks;
    char why_none[DEVICE_MESSAGE_BYTES];
    char id[NCCL_ID_BYTES];
    pthread_barrier_t id_made;
    uint64_t hashes[MAX_RANKS]; /* of each rank's sums */
} Job;

typedef struct {
    int rank, n_ranks;
    Device *device;
    Reducer *reducer;
    size_t starts[N_BUCKETS + 1]; /* after each bucket is a gap, which no sum may touch */
    float *values, *host;         /* [starts[N_BUCKETS]] */
    float *zeros;                 /* as many */
} Rank;

static void require_success(int rank, const char *failure) {
    if (!failure) return;
    fprintf(stderr, "rank %d: %s\n", rank, failure);
    exit(EXIT_FAILURE);
}

/* Within (-1, 1), with every bit in use, so that the order of a sum shows in its rounding. */
static float term(int rank, int round, size_t i) {
    uint32_t bits = ((uint32_t)i + 1) * 2654435761U + (uint32_t)(rank * N_ROUNDS + round) * 40503U;
    bits = (bits ^ bits >> 15) * 2246822519U;
    return (float)((double)bits / 2147483648.0 - 1.0);
}

/* As in a backward pass, a kernel writes each bucket just before its sum starts, and runs beside
 * the sum of the one before. With no gradient, this update only halves. */
static void halve_and_sum(Rank *r, int round) {
    const AdamW halve = {
        .rate = 1, .eps = 1, .weight_decay = 0.5f, .correction1 = 1, .correction2 = 1};
    size_t n = r->starts[N_BUCKETS];
    for (size_t i = 0; i < n; i++) r->host[i] = 2 * term(r->rank, round, i);
    r->device->upload(r->device, r->values, r->host, n * sizeof(float));
    for (int b = N_BUCKETS - 1; b >= 0; b--) {
        float *bucket = r->values + r->starts[b], *zeros = r->zeros;
        r->device->adamw(r->device, bucket, zeros, zeros, zeros, zeros + n - 1, &halve, COUNTS[b]);
        r->reducer->all_reduce(r->reducer, bucket, COUNTS[b]);
    }
    require_success(r->rank, r->reducer->finish(r->reducer));
    r->device->download(r->device, r->host, r->values, n * sizeof(float));
    require_success(r->rank, r->device->sync(r->device));
}

static void check_value(const Rank *r, int round, int bucket, size_t i) {
    bool summed = i - r->starts[bucket] < COUNTS[bucket];
    double expected = summed ? 0.0 : 2.0 * term(r->rank, round, i);
    for (int rank = 0; summed && rank < r->n_ranks; rank++) expected += term(rank, round, i);
    /* Each addition rounds a partial sum that is under n_ranks. */
    double tolerance = summed ? (r->n_ranks - 1.0) * r->n_ranks * FLT_EPSILON / 2 : 0.0;
    if (fabs(r->host[i] - expected) <= tolerance) return;
    char failure[128];
    snprintf(failure, sizeof failure, "element %zu of a bucket of %zu is %.9g, not %.9g",
             i - r->starts[bucket], COUNTS[bucket], r->host[i], expected);
    require_success(r->rank, failure);
}

static void check_sums(Rank *r, uint64_t *hash) {
    for (int round = 0; round < N_ROUNDS; round++) {
        halve_and_sum(r, round);
        for (int b = 0; b < N_BUCKETS; b++)
            for (size_t i = r->starts[b]; i < r->starts[b + 1]; i++) check_value(r, round, b, i);
        for (int b = 0; b < N_BUCKETS; b++) {
            const unsigned char *bytes = (const unsigned char *)(r->host + r->starts[b]);
            for (size_t i = 0; i < COUNTS[b] * sizeof(float); i++)
                *hash = (*hash ^ bytes[i]) * 1099511628211U;
        }
    }
}

/* Scattering the sums and gathering them again makes an all-reduce. */
static void check_shards(Rank *r) {
    Device *device = r->device;
    const size_t slice = 4104, n = slice * (size_t)r->n_ranks;
    for (size_t i = 0; i < n; i++) r->host[i] = term(r->rank, 0, i);
    device->upload(device, r->values, r->host, n * sizeof(float));
    r->reducer->reduce_scatter(r->reducer, r->values, slice);
    require_success(r->rank, r->reducer->finish(r->reducer));
    float *own = r->values + n;
    device->floats_shift(device, own, r->values + slice * (size_t)r->rank, 1, slice);
    r->reducer->all_gather(r->reducer, r->values, own, slice);
    require_success(r->rank, r->reducer->finish(r->reducer));
    device->download(device, r->host, r->values, n * sizeof(float));
    for (size_t i = 0; i < n; i++) {
        double expected = 1;
        for (int rank = 0; rank < r->n_ranks; rank++) expected += term(rank, 0, i);
        if (!(fabs(r->host[i] - expected) <= (r->n_ranks + 1.0) * r->n_ranks * FLT_EPSILON))
            require_success(r->rank, "a sum that was scattered and gathered is wrong");
    }
}

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Bus bandwidth is what each link carries in a ring: 2 (n - 1) / n times the bytes summed. */
static void time_buckets(Rank *r) {
    double best_s = INFINITY, worst_s = 0;
    for (int repeat = -1; repeat < N_REPEATS; repeat++) { /* the first lines the ranks up */
        double start_s = now_s();
        for (int i = 0; i < N_TIMED; i++) r->reducer->all_reduce(r->reducer, r->zeros, BUCKET);
        require_success(r->rank, r->reducer->finish(r->reducer));
        double each_s = (now_s() - start_s) / N_TIMED;
        if (repeat >= 0) best_s = fmin(best_s, each_s), worst_s = fmax(worst_s, each_s);
    }
    double bus_gb = 2e-9 * (r->n_ranks - 1) / r->n_ranks * BUCKET * sizeof(float);
    if (r->rank == 0)
        printf("Buckets of 25 MiB: %.3f ms each at best; bus bandwidth %.1f to %.1f GB/s in %d "
               "runs of %d\n",
               best_s * 1e3, bus_gb / worst_s, bus_gb / best_s, N_REPEATS, N_TIMED);
}

static void allocate(Rank *r) {
    for (int b = 0; b < N_BUCKETS; b++) r->starts[b + 1] = r->starts[b] + COUNTS[b] / 4 * 4 + 4;
    size_t n_bytes = r->starts[N_BUCKETS] * sizeof(float);
    r->values = r->device->alloc(r->device, n_bytes);
    r->zeros = r->device->alloc(r->device, n_bytes);
    r->host = malloc(n_bytes);
    if (!r->values || !r->zeros || !r->host) require_success(r->rank, "out of memory");
    r->device->zero(r->device, r->zeros, n_bytes);
}

static void run_rank(Job *job, int rank) {
    char why[DEVICE_MESSAGE_BYTES];
    Rank r = {.rank = rank, .n_ranks = job->n_ranks, .device = cuda_device_open(rank, why)};
    if (!r.device || (rank == 0 && !nccl_make_id(job->id, why))) require_success(rank, why);
    pthread_barrier_wait(&job->id_made);
    r.reducer = nccl_reducer_open(r.device, job->id, rank, r.n_ranks, why);
    if (!r.reducer) require_success(rank, why);
    printf("rank %d: %s, %s, %s\n", rank, r.device->description, r.device->uuid,
           r.reducer->description);
    allocate(&r);
    check_sums(&r, &job->hashes[rank]);
    check_shards(&r);
    if (!EMULATED && r.n_ranks > 1) time_buckets(&r);
    r.reducer->close(r.reducer);
    r.device->release(r.device, r.values);
    r.device->release(r.device, r.zeros);
    require_success(rank, r.device->sync(r.device));
    r.device->close(r.device);
    free(r.host);
}

static void count_gpus(Job *job, int rank) {
    int n_gpus = cuda_device_count();
    job->n_ranks = n_gpus < MAX_RANKS ? n_gpus : MAX_RANKS;
    if (n_gpus == 0) cuda_device_open(rank, job->why_none);
}

/* CUDA does not survive a fork, so the parent never calls it. At the first failure the parent
 * ends, and that kills the ranks that would wait for ever. */
static void in_processes(Job *job, int n, void (*run)(Job *, int)) {
    for (int rank = 0; rank < n; rank++) {
        pid_t child = fork();
        if (child < 0) require_success(rank, "cannot fork");
        if (child > 0) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        run(job, rank);
        exit(EXIT_SUCCESS);
    }
    for (int status = 0; wait(&status) > 0;)
        if (status != 0) {
            fprintf(stderr, "A rank failed, with wait status %d\n", status);
            exit(EXIT_FAILURE);
        }
}

int main(int argc, char **argv) {
    Job *job = mmap(NULL, sizeof *job, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (job == MAP_FAILED) require_success(0, "out of memory");
    setlinebuf(stdout);
    in_processes(job, 1, count_gpus);
    if (argc == 2 && strcmp(argv[1], "--count") == 0) {
        printf("%d\n", job->n_ranks);
        return EXIT_SUCCESS;
    }
    if (job->n_ranks == 0) {
        printf("Skipped: %s\n", job->why_none);
        return EXIT_SKIPPED;
    }
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&job->id_made, &shared, job->n_ranks);
    in_processes(job, job->n_ranks, run_rank);
    for (int rank = 1; rank < job->n_ranks; rank++)
        if (job->hashes[rank] != job->hashes[0])
            require_success(rank, "its sums have other bits than rank 0's");
    printf("Sums are right, and have the same bits, on %d rank(s)\n", job->n_ranks);
    return EXIT_SUCCESS;
}
