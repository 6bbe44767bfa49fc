#include "engine/inference/scheduler.h"

#include <assert.h>
#include <math.h>
#include <sys/queue.h>

#include "engine/base/rng.h"
#include "engine/inference/batch.h"
#include "engine/inference/prefix_cache.h"
#include "engine/model/head.h"

#define ROWS_OF InferenceOptions
const ConfigRow INFERENCE_ROWS[] = {
    INTEGER_ROW(batch_tokens, "rollout.batch_tokens", 0, 0, 1000000, KEY_TRAINING,
                "Tokens in one sampling pass. 0 takes 512 on the CPU and 8192 on CUDA."),
    INTEGER_ROW(kv_tokens, "rollout.kv_tokens", 0, 0, 100000000, KEY_TRAINING,
                "Tokens that the KV cache holds. 0 lets the memory plan choose."),
    {0},
};
#undef ROWS_OF

enum { NO_SAMPLE = -1 };

/* A pass that has been started, and whose samples the host has yet to take. */
typedef struct {
    bool is_pending;
    Sample *samples;
    Ticket ticket;
} PendingBatch;

typedef struct Sequence {
    Request request;
    TokenConstraint constraint;
    Ids ids;   /* the prompt and the response so far */
    Ids pages; /* of the ids that have been through the model */
    /* Its sample in each of the sampler's flights, or NO_SAMPLE. */
    int32_t due, ahead;
    STAILQ_ENTRY(Sequence) in_queue;
} Sequence;

struct Scheduler {
    const Vocabulary *vocabulary;
    size_t max_sequences;
    const Adapter *adapter;
    float temperature;
    size_t n_computed;

    STAILQ_HEAD(, Sequence) waiting;
    VEC(Sequence *) active; /* oldest first */

    PrefixCache *cache;
    Pass *pass;
    Batch *batch;
    Head head;
    LogitRows rows;
    Draw *draws; /* on the device, as are: */
    Sample *samples;
    PendingBatch due,
        ahead; /* the second was started behind the first, and flies only within a step */
};

Scheduler *scheduler_create(Arena *arena, const Decoder *decoder, const Vocabulary *vocabulary,
                            const SchedulerSizes *sizes) {
    assert(sizes->n_pages >= decoder->n_positions);
    Scheduler *scheduler = NEW(Scheduler);
    scheduler->vocabulary = vocabulary;
    scheduler->max_sequences = (size_t)sizes->max_sequences;
    STAILQ_INIT(&scheduler->waiting);
    scheduler->cache = prefix_cache_create(sizes->n_pages);
    scheduler->pass = pass_create(arena, decoder, sizes->batch_tokens, sizes->rank, 0);
    scheduler->head = head_lay_out(arena, scheduler->pass, tokenizer_size(vocabulary->tokenizer),
                                   MIN(sizes->max_sequences, sizes->batch_tokens));
    scheduler->draws = ARENA_ARRAY(arena, Draw, sizes->max_sequences);
    scheduler->samples = ARENA_ARRAY(arena, Sample, sizes->max_sequences);
    scheduler->due.samples = NEW_ARRAY(Sample, sizes->max_sequences);
    scheduler->ahead.samples = NEW_ARRAY(Sample, sizes->max_sequences);
    scheduler->batch = batch_create(arena, scheduler->pass, sizes->n_pages, sizes->max_sequences);
    return scheduler;
}

static void sequence_destroy(Sequence *sequence) {
    constraint_free(&sequence->constraint);
    VEC_FREE(&sequence->ids);
    VEC_FREE(&sequence->pages);
    free(sequence);
}

static void drop_requests(Scheduler *scheduler) {
    scheduler->due.is_pending = scheduler->ahead.is_pending = false;
    while (scheduler->active.n) sequence_destroy(scheduler->active.items[--scheduler->active.n]);
    while (!STAILQ_EMPTY(&scheduler->waiting)) {
        Sequence *sequence = STAILQ_FIRST(&scheduler->waiting);
        STAILQ_REMOVE_HEAD(&scheduler->waiting, in_queue);
        sequence_destroy(sequence);
    }
}

void scheduler_destroy(Scheduler *scheduler) {
    if (!scheduler) return;
    drop_requests(scheduler);
    VEC_FREE(&scheduler->active);
    logit_rows_free(&scheduler->rows);
    free(scheduler->due.samples);
    free(scheduler->ahead.samples);
    batch_destroy(scheduler->batch);
    pass_destroy(scheduler->pass);
    prefix_cache_destroy(scheduler->cache);
    free(scheduler);
}

void scheduler_begin(Scheduler *scheduler, const Adapter *adapter, float temperature) {
    drop_requests(scheduler);
    prefix_cache_clear(scheduler->cache);
    scheduler->adapter = adapter;
    scheduler->temperature = temperature;
    scheduler->n_computed = 0;
}

static size_t longest_length(const Sequence *sequence) {
    return sequence->request.prompt->n + (size_t)sequence->request.rules.max_tokens;
}

/* Copies the response's new tokens to `ids`. */
static void catch_up(Sequence *sequence) {
    const Ids *response = &sequence->request.response->ids;
    for (size_t i = sequence->ids.n - sequence->request.prompt->n; i < response->n; i++)
        VEC_PUSH(&sequence->ids, response->items[i]);
}

bool scheduler_submit(Scheduler *scheduler, const Request *request, Error *err) {
    Sequence *sequence = NEW(Sequence);
    *sequence = (Sequence){.request = *request, .due = NO_SAMPLE, .ahead = NO_SAMPLE};
    assert(request->prompt->n &&
           longest_length(sequence) <= (size_t)scheduler->pass->decoder->n_positions);
    STAILQ_INSERT_TAIL(&scheduler->waiting, sequence, in_queue);
    ids_append(&sequence->ids, request->prompt->items, request->prompt->n);
    if (!constraint_start(&sequence->constraint, scheduler->vocabulary, &request->rules,
                          request->response, err))
        return false;
    catch_up(sequence);
    return true;
}

bool scheduler_is_busy(const Scheduler *scheduler) {
    return scheduler->active.n || !STAILQ_EMPTY(&scheduler->waiting);
}

size_t scheduler_count_computed(const Scheduler *scheduler) { return scheduler->n_computed; }

static bool is_caught_up(const Sequence *sequence) { return sequence->pages.n == sequence->ids.n; }

static void follow_cache(Scheduler *scheduler, Sequence *sequence) {
    while (!is_caught_up(sequence) && prefix_cache_follow(scheduler->cache, &sequence->pages,
                                                          sequence->ids.items[sequence->pages.n])) {
    }
}

static size_t pages_to_come(const Sequence *sequence) {
    return longest_length(sequence) - sequence->pages.n;
}

/* A sequence starts only if every active one could then reach its longest, so none is ever stuck.
 */
static void admit(Scheduler *scheduler) {
    size_t n_promised = 0;
    for (size_t i = 0; i < scheduler->active.n; i++)
        n_promised += pages_to_come(scheduler->active.items[i]);
    while (scheduler->active.n < scheduler->max_sequences && !STAILQ_EMPTY(&scheduler->waiting)) {
        Sequence *sequence = STAILQ_FIRST(&scheduler->waiting);
        follow_cache(scheduler, sequence);
        n_promised += pages_to_come(sequence);
        if (n_promised > (size_t)prefix_cache_room(scheduler->cache)) {
            prefix_cache_release(scheduler->cache, &sequence->pages);
            return;
        }
        STAILQ_REMOVE_HEAD(&scheduler->waiting, in_queue);
        VEC_PUSH(&scheduler->active, sequence);
    }
}

/* Whether the sample that is due will end the response, whatever it is. */
static bool is_at_limit(const Sequence *sequence) {
    return sequence->ids.n + 1 == longest_length(sequence);
}

/* A free token is nearly always followed by another, so the next draw need not wait to see it. */
static bool can_go_ahead(const Sequence *sequence) {
    return sequence->constraint.allowed.n == 0 && !is_at_limit(sequence);
}

/* Puts the sample that is due in the batch unseen, if it can. */
static bool enter_ahead(Scheduler *scheduler, Sequence *sequence) {
    if (!can_go_ahead(sequence) || batch_room(scheduler->batch) == 0) return false;
    VEC_PUSH(&sequence->ids, batch_id_of_sample(sequence->due));
    prefix_cache_add(scheduler->cache, &sequence->pages, UNKNOWN_TOKEN);
    batch_add(scheduler->batch, &sequence->ids, &sequence->pages, 1, true);
    return true;
}

/* Puts as much of the sequence in the batch as fits. Returns whether its next token can be drawn.
 */
static bool enter_batch(Scheduler *scheduler, Sequence *sequence) {
    if (sequence->due != NO_SAMPLE) return enter_ahead(scheduler, sequence);
    Batch *batch = scheduler->batch;
    follow_cache(scheduler, sequence);
    int n_new = MIN((int)(sequence->ids.n - sequence->pages.n), batch_room(batch));
    for (int i = 0; i < n_new; i++)
        prefix_cache_add(scheduler->cache, &sequence->pages,
                         sequence->ids.items[sequence->pages.n]);
    if (n_new) batch_add(batch, &sequence->ids, &sequence->pages, n_new, true);
    if (!is_caught_up(sequence)) return false;
    if (batch_has_page(batch, VEC_LAST(&sequence->pages))) return true;

    /* The cache has keys and values but no outputs, so the last token goes through again. */
    if (batch_room(batch) == 0) return false;
    batch_add(batch, &sequence->ids, &sequence->pages, 1, false);
    return true;
}

static void run_pass(Scheduler *scheduler) {
    LogitRows *rows = &scheduler->rows;
    rows->requests.n = 0;
    for (size_t i = 0; i < scheduler->active.n; i++) {
        Sequence *sequence = scheduler->active.items[i];
        const TokenConstraint *constraint = &sequence->constraint;
        if (!constraint->finished && enter_batch(scheduler, sequence))
            VEC_PUSH(&rows->requests, (LogitRequest){.allowed = constraint->allowed.items,
                                                     .n_allowed = constraint->allowed.n,
                                                     .owner = i});
    }
    int n_tokens = scheduler->pass->max_tokens - batch_room(scheduler->batch);
    if (n_tokens) batch_run(scheduler->batch, scheduler->adapter, scheduler->samples);
    scheduler->n_computed += (size_t)n_tokens;
    for (size_t p = 0; p < rows->requests.n; p++) {
        LogitRequest *request = &rows->requests.items[p];
        request->token = batch_place_of(scheduler->batch,
                                        VEC_LAST(&scheduler->active.items[request->owner]->pages));
    }
    logit_rows_group(rows);
    batch_clear(scheduler->batch);
}

static Device *device_of(const Scheduler *scheduler) { return scheduler->pass->decoder->device; }

/* Gives each pick a sample, on the device. */
static void draw_tokens(Scheduler *scheduler) {
    Device *device = device_of(scheduler);
    const LogitRows *rows = &scheduler->rows;
    Head *head = &scheduler->head;
    VEC(Draw) draws = {0};
    for (size_t row = 0; row + 1 < rows->starts.n; row += (size_t)head->allowed_tokens.n_rows) {
        head_forward(head, rows, row, scheduler->temperature);
        const int32_t *starts = rows->starts.items + row;
        draws.n = 0;
        for (int32_t r = 0; r < head->allowed_tokens.n_rows; r++) {
            for (int32_t p = starts[r]; p < starts[r + 1]; p++) {
                Sequence *sequence = scheduler->active.items[rows->requests.items[p].owner];
                size_t position = sequence->ids.n - sequence->request.prompt->n;
                VEC_PUSH(&draws, (Draw){rng_derive(sequence->request.key, position), r});
                sequence->ahead = p;
            }
        }
        UPLOAD_VEC(device, scheduler->draws, &draws);
        device->sample(device, scheduler->samples + starts[0], head->logits, &head->allowed_tokens,
                       scheduler->draws, (int)draws.n);
    }
    VEC_FREE(&draws);
}

static void launch_batch(Scheduler *scheduler) {
    Device *device = device_of(scheduler);
    run_pass(scheduler);
    draw_tokens(scheduler);
    device->queue.enter(device, PHASE_NONE);
    PendingBatch *pending = &scheduler->ahead;
    pending->ticket = device->queue.fetch(device, pending->samples, scheduler->samples,
                                          scheduler->rows.requests.n * sizeof(Sample));
    pending->is_pending = true;
}

/* A row that went ahead holds the right keys and values whatever the token was. Only its draw may
 * have to go, since that took the next token to be free. */
static bool accept_sample(Scheduler *scheduler, Sequence *sequence, Sample sample, Error *err) {
    if (!isfinite(sample.logprob))
        return error_set(err, "the model's logits are not finite: its weights are damaged, or "
                              "train.lr is too high");
    if (sequence->ahead != NO_SAMPLE) {
        VEC_LAST(&sequence->ids) = sample.token;
        prefix_cache_name(scheduler->cache, &sequence->pages, sample.token);
    }
    TokenConstraint *constraint = &sequence->constraint;
    if (!constraint_accept(constraint, sample.token, sample.logprob, err)) return false;
    catch_up(sequence);
    if (constraint->finished || constraint->allowed.n || !is_caught_up(sequence))
        sequence->ahead = NO_SAMPLE;
    return true;
}

/* Waits for the flight that is due, if there is one. The one ahead of it then becomes due. */
static bool collect_batch(Scheduler *scheduler, Error *err) {
    PendingBatch collected = scheduler->due;
    if (collected.is_pending && !device_collect(device_of(scheduler), collected.ticket, err))
        return false;
    for (size_t i = 0; i < scheduler->active.n; i++) {
        Sequence *sequence = scheduler->active.items[i];
        if (sequence->due != NO_SAMPLE &&
            !accept_sample(scheduler, sequence, collected.samples[sequence->due], err))
            return false;
        sequence->due = sequence->ahead;
        sequence->ahead = NO_SAMPLE;
    }
    scheduler->due = scheduler->ahead;
    scheduler->ahead = (PendingBatch){.samples = collected.samples};
    return true;
}

/* Whether to start the next pass before the one that is due has landed. Sequences that cannot go
 * ahead would sit that pass out, which costs less than a wait only while they are few. */
static bool should_go_ahead(const Scheduler *scheduler) {
    enum { MIN_TOKENS_PER_IDLER = 8 };
    if (!device_of(scheduler)->uses.overlap) return false;
    size_t n_tokens = 0, n_idlers = 0;
    for (size_t i = 0; i < scheduler->active.n; i++) {
        const Sequence *sequence = scheduler->active.items[i];
        if (sequence->constraint.finished) continue;
        if (sequence->due == NO_SAMPLE)
            n_tokens += MAX(sequence->ids.n - sequence->pages.n, 1);
        else if (can_go_ahead(sequence))
            n_tokens++;
        else
            n_idlers += !is_at_limit(sequence);
    }
    return n_tokens > MIN_TOKENS_PER_IDLER * n_idlers;
}

static void retire_finished(Scheduler *scheduler, Users *done) {
    size_t n_left = 0;
    for (size_t i = 0; i < scheduler->active.n; i++) {
        Sequence *sequence = scheduler->active.items[i];
        if (!sequence->constraint.finished) {
            scheduler->active.items[n_left++] = sequence;
            continue;
        }
        VEC_PUSH(done, sequence->request.user);
        prefix_cache_release(scheduler->cache, &sequence->pages);
        sequence_destroy(sequence);
    }
    scheduler->active.n = n_left;
}

bool scheduler_step(Scheduler *scheduler, Users *done, Error *err) {
    admit(scheduler);
    launch_batch(scheduler);
    if (!collect_batch(scheduler, err)) return false;
    if (!should_go_ahead(scheduler) && !collect_batch(scheduler, err)) return false;
    retire_finished(scheduler, done);
    return true;
}

bool scheduler_finish(Scheduler *scheduler, Error *err) {
    Users done = {0};
    bool ok = true;
    while (ok && scheduler_is_busy(scheduler)) ok = scheduler_step(scheduler, &done, err);
    VEC_FREE(&done);
    return ok;
}
