/* queue.cu: the Queue's CUDA graphs and phase timers. Its copies are in transfers.cu. */
#include <cstdlib>
#include <cstring>
#include <nvtx3/nvToolsExt.h>

#include "kernels/cuda/context.cuh"

/* CUDA graphs: a series of operations is recorded by stream capture, and launched again as one. */

/* The driver keeps graphs in GPU memory that no plan counts. Further keys run without one. */
constexpr size_t MAX_GRAPHS = 48;

struct Graph {
    GraphKey key;
    cudaGraphExec_t executable; /* null if there was no room for it */
};

struct Graphs {
    Graph items[MAX_GRAPHS];
    size_t n;
};

static const char RECORDING[] = "recording a graph (cuda.graphs=false does without)";

/* In the thread-local mode, a call by one of NCCL's threads cannot spoil the capture. */
static cudaGraph_t capture(CudaDevice *cuda, void (*run)(void *), void *user) {
    cudaGraph_t graph = nullptr;
    if (!cuda_check(cuda, cudaStreamBeginCapture(cuda->stream, cudaStreamCaptureModeThreadLocal),
                    RECORDING))
        return nullptr;
    run(user);
    return cuda_check(cuda, cudaStreamEndCapture(cuda->stream, &graph), RECORDING) ? graph
                                                                                   : nullptr;
}

static cudaGraphExec_t record(CudaDevice *cuda, void (*run)(void *), void *user) {
    cudaGraph_t graph = capture(cuda, run, user);
    if (!graph) return nullptr;
    cudaGraphExec_t executable = nullptr;
    cudaError_t status = cudaGraphInstantiateWithFlags(&executable, graph, 0);
    if (status == cudaErrorMemoryAllocation)
        cudaGetLastError(); /* or the check of the next launch would find it */
    else
        cuda_check(cuda, status, RECORDING);
    cudaGraphDestroy(graph);
    return status == cudaSuccess ? executable : nullptr;
}

static const Graph *find_graph(const Graphs *graphs, const GraphKey *key) {
    for (const Graph *graph = graphs->items; graph < graphs->items + graphs->n; graph++)
        if (memcmp(&graph->key, key, sizeof *key) == 0) return graph;
    return nullptr;
}

/* A new key runs plainly first. That loads its kernels and lets cuBLAS prepare outside the capture,
 * and gives the GPU something to do meanwhile. */
static void replay(Device *device, const GraphKey *key, void (*run)(void *), void *user) {
    CudaDevice *cuda = cuda_of(device);
    Graphs *graphs = cuda->graphs;
    const Graph *graph = find_graph(graphs, key);
    if (graph && graph->executable) {
        cuda_check(cuda, cudaGraphLaunch(graph->executable, cuda->stream), "cudaGraphLaunch");
        return;
    }
    run(user);
    if (!graph && graphs->n < MAX_GRAPHS && !cuda->failure[0])
        graphs->items[graphs->n++] = {*key, record(cuda, run, user)};
}

/* CUDA lets a launch finish before it frees the graph. */
static void forget_graphs(Device *device) {
    Graphs *graphs = cuda_of(device)->graphs;
    for (const Graph *graph = graphs->items; graph < graphs->items + graphs->n; graph++)
        if (graph->executable) cudaGraphExecDestroy(graph->executable);
    graphs->n = 0;
}

bool cuda_open_graphs(CudaDevice *cuda) {
    cuda->base.queue.replay = replay;
    cuda->base.queue.forget_graphs = forget_graphs;
    cuda->graphs = static_cast<Graphs *>(calloc(1, sizeof(Graphs)));
    if (!cuda->graphs) cuda_fail(cuda, "keeping graphs", "out of host memory");
    return cuda->graphs;
}

void cuda_close_graphs(CudaDevice *cuda) {
    if (!cuda->graphs) return;
    forget_graphs(&cuda->base);
    free(cuda->graphs);
}

/* Phases are timed by events in the stream, so that the host need not wait at their ends, and
 * profilers see them as NVTX ranges. */

/* The host is never this many phases ahead, so reusing the oldest mark does not wait. */
constexpr size_t N_MARKS = 64;

struct Mark {
    cudaEvent_t event;
    Phase phase; /* which begins there */
};

/* A ring. The phases that begin at marks before `n_counted` are in `times`. */
struct Phases {
    Mark marks[N_MARKS];
    size_t n_counted, n_marked;
    Phase current;
    PhaseTimes times;
};

static void count_oldest(CudaDevice *cuda) {
    Phases *phases = cuda->phases;
    const Mark &start = phases->marks[phases->n_counted++ % N_MARKS];
    const Mark &end = phases->marks[phases->n_counted % N_MARKS];
    if (start.phase == PHASE_NONE) return;
    float elapsed_ms = 0;
    cudaError_t status = cudaEventElapsedTime(&elapsed_ms, start.event, end.event);
    if (status == cudaErrorNotReady) {
        cudaGetLastError();
        cuda_check(cuda, cudaEventSynchronize(end.event), "running on the GPU");
        status = cudaEventElapsedTime(&elapsed_ms, start.event, end.event);
    }
    if (cuda_check(cuda, status, "cudaEventElapsedTime"))
        phases->times.seconds[start.phase] += elapsed_ms * 1e-3;
}

static void enter(Device *device, Phase phase) {
    CudaDevice *cuda = cuda_of(device);
    Phases *phases = cuda->phases;
    if (phase == phases->current) return;
    if (phases->current != PHASE_NONE) nvtxRangePop();
    if (phase != PHASE_NONE) nvtxRangePushA(phase_name(phase));
    if (phases->n_marked - phases->n_counted == N_MARKS) count_oldest(cuda);
    Mark &mark = phases->marks[phases->n_marked++ % N_MARKS];
    mark.phase = phases->current = phase;
    cuda_check(cuda, cudaEventRecord(mark.event, cuda->stream), "cudaEventRecord");
}

static PhaseTimes read_phases(Device *device) {
    CudaDevice *cuda = cuda_of(device);
    while (cuda->phases->n_counted + 1 < cuda->phases->n_marked) count_oldest(cuda);
    return cuda->phases->times;
}

bool cuda_open_phases(CudaDevice *cuda) {
    cuda->base.queue.enter = enter;
    cuda->base.queue.read_phases = read_phases;
    cuda->phases = static_cast<Phases *>(calloc(1, sizeof(Phases)));
    if (!cuda->phases) {
        cuda_fail(cuda, "timing phases", "out of host memory");
        return false;
    }
    for (Mark &mark : cuda->phases->marks)
        if (!cuda_check(cuda, cudaEventCreateWithFlags(&mark.event, cudaEventDefault),
                        "cudaEventCreateWithFlags"))
            return false;
    return true;
}

void cuda_close_phases(CudaDevice *cuda) {
    if (!cuda->phases) return;
    for (const Mark &mark : cuda->phases->marks)
        if (mark.event) cudaEventDestroy(mark.event);
    free(cuda->phases);
}
