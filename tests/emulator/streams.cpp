#include "tests/emulator/streams.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "tests/emulator/block.h"
#include "tests/emulator/counts.h"
#include "tests/emulator/graphs.h"

/* By a stream's number, how many of its pieces of work are known to be over. */
using Clock = std::map<int, uint64_t>;

struct CUstream_st {
    int number;
    Clock clock;
    std::map<uint64_t, std::function<bool()>> deferred;     /* by place in the stream */
    std::multimap<uint64_t, std::function<void()>> effects; /* likewise */
    bool polled;                                            /* since its last deferred work */
};

struct CUevent_st {
    Clock clock;
    bool timed;
    std::optional<std::chrono::steady_clock::time_point> recorded;
};

namespace emulator {
namespace {

constexpr int GREATEST_PRIORITY = -5;

struct Live {
    std::set<cudaStream_t> streams;
    std::set<cudaEvent_t> events;
    Clock host;
    int n_created = 0;
};

Live &live() {
    static Live state;
    return state;
}

void merge(Clock &clock, const Clock &other) {
    for (auto [number, count] : other) clock[number] = std::max(clock[number], count);
}

/* What the host has waited for precedes whatever it gives a stream from then on. */
void enter(const char *user, cudaStream_t stream) {
    stream_require(user, stream);
    merge(stream->clock, live().host);
}

void require_event(const char *user, cudaEvent_t event) {
    graph_forbid_in_capture(user);
    if (!live().events.count(event)) fault("%s: not an event that the program created", user);
}

/* Runs the deferred work that `clock` comes after. False if some of it never ends. */
bool catch_up(Clock &clock) {
    for (cudaStream_t stream : live().streams) {
        auto &deferred = stream->deferred;
        while (!deferred.empty() && deferred.begin()->first <= clock[stream->number]) {
            if (!deferred.begin()->second()) return false;
            deferred.erase(deferred.begin());
        }
    }
    return true;
}

void wait_for(const char *user, Clock &clock) {
    if (!catch_up(clock)) fault("%s would wait for ever for a failed collective", user);
}

/* The host waits for the work that `clock` comes after, and learns of nothing later. */
void synchronise(const char *user, Clock &clock) {
    counts.n_waits++;
    wait_for(user, clock);
    merge(live().host, clock);
    for (cudaStream_t stream : live().streams) {
        auto &effects = stream->effects;
        while (!effects.empty() && effects.begin()->first <= live().host[stream->number])
            effects.extract(effects.begin()).mapped()();
    }
}

} // namespace

bool streams_exist() { return !live().streams.empty(); }

void stream_require(const char *user, cudaStream_t stream) {
    graph_forbid_in_capture(user);
    if (!live().streams.count(stream)) fault("%s: not on a stream that the program created", user);
}

void stream_add_work(const char *user, cudaStream_t stream) {
    enter(user, stream);
    wait_for(user, stream->clock);
    stream->clock[stream->number]++;
}

bool stream_follows_others(const char *user, cudaStream_t stream) {
    enter(user, stream);
    return std::all_of(live().streams.begin(), live().streams.end(), [&](cudaStream_t other) {
        return stream->clock[other->number] >= other->clock[other->number];
    });
}

void stream_defer(const char *user, cudaStream_t stream, std::function<bool()> work) {
    enter(user, stream);
    stream->deferred[++stream->clock[stream->number]] = std::move(work);
    stream->polled = false;
}

void stream_on_arrival(cudaStream_t stream, std::function<void()> effect) {
    stream->effects.emplace(stream->clock[stream->number], std::move(effect));
}

} // namespace emulator

using namespace emulator;

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
 */

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = GREATEST_PRIORITY;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    if (flags > cudaStreamNonBlocking) return cudaErrorInvalidValue;
    *stream = new CUstream_st{live().n_created++, {}, {}, {}, false};
    live().streams.insert(*stream);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int) {
    return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    if (stream == cudaStreamPerThread) return cudaSuccess; /* its copies are made at once */
    enter(__func__, stream);
    synchronise(__func__, stream->clock);
    return cudaSuccess;
}

/* Deferred work is never over at the first asking. */
cudaError_t cudaStreamQuery(cudaStream_t stream) {
    enter(__func__, stream);
    if (!stream->deferred.empty() && !std::exchange(stream->polled, true)) return cudaErrorNotReady;
    return catch_up(stream->clock) ? cudaStreamSynchronize(stream) : cudaErrorNotReady;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    cudaStreamSynchronize(stream);
    live().streams.erase(stream);
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    *event = new CUevent_st{{}, !(flags & cudaEventDisableTiming), {}};
    live().events.insert(*event);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    require_event(__func__, event);
    live().events.erase(event);
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    require_event(__func__, event);
    enter(__func__, stream);
    event->clock = stream->clock;
    event->recorded = std::chrono::steady_clock::now();
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    require_event(__func__, event);
    synchronise(__func__, event->clock);
    return cudaSuccess;
}

/* An event is over only once the host has waited for what precedes it. */
cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    for (cudaEvent_t event : {start, end}) {
        require_event(__func__, event);
        for (auto [number, count] : event->clock)
            if (live().host[number] < count) return cudaErrorNotReady;
    }
    if (!start->timed || !end->timed || !start->recorded || !end->recorded)
        return cudaErrorInvalidResourceHandle;
    *ms = std::chrono::duration<float, std::milli>(*end->recorded - *start->recorded).count();
    return cudaSuccess;
}

/* As in CUDA, an event that was never recorded orders nothing. */
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    if (flags != cudaEventWaitDefault) return cudaErrorInvalidValue;
    require_event(__func__, event);
    enter(__func__, stream);
    merge(stream->clock, event->clock);
    return cudaSuccess;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
