#include "engine/inference/scheduler.h"

#include <assert.h>
#include <math.h>
#include <sys/queue.h>

#include "engine/base/rng.h"
#include "engine/inference/prefix_cache.h"

#define ROWS_OF InferenceOptions
const ConfigRow INFERENCE_ROWS[] = {
    INTEGER_ROW(
        batch_tokens, "rollout.batch_tokens", 0, 0, 1000000, KEY_TRAINING,
        "Tokens in one batch of prefill and decode. 0 takes 512 on the CPU and 8192 on CUDA."),
    INTEGER_ROW(kv_tokens, "rollout.kv_tokens", 0, 0, 100000000, KEY_TRAINING,
                "Tokens that the KV cache holds. 0 lets the memory plan choose."),
    {0},
};

enum { NO_DRAW = -1 };
/* The moving average of responses' lengths: where it starts, and about how many it covers. */
enum { FIRST_MEAN_LENGTH = 128, MEAN_LENGTH_WINDOW = 16 };

/* A request in progress. */
typedef struct Sequence {
    Request request;
    TokenConstraint constraint;
    Ids ids;      /* the prompt and the response so far */
    Ids pages;    /* of the ids that have been through the model; none unless it is running */
    int32_t slot; /* of the recurrent state after those, or NO_SLOT */
    size_t fork;  /* how many of its ids the cache had when it began */
    /* Its draws in the pending batch that is due and in the one behind that, or NO_DRAW. Between
     * steps only the first batch can be pending. */
    int32_t due, ahead;
    size_t n_reported; /* tokens of the response */
    FinishReason finish_reason;
    const char *error; /* one of the scheduler's `errors` */
    TAILQ_ENTRY(Sequence) link;
} Sequence;

typedef TAILQ_HEAD(Sequences, Sequence) Sequences;

/* The body may take `sequence` out of the queue. */
#define FOR_EACH_SEQUENCE(sequence, queue)                                                         \
    for (Sequence * (sequence) = TAILQ_FIRST(queue), *next = NULL;                                 \
         (sequence) && (next = TAILQ_NEXT(sequence, link), true); (sequence) = next)

struct Scheduler {
    const Decoder *decoder;
    const Vocabulary *vocabulary;
    int max_sequences;
    Model model;
    int32_t policy_version;
    PrefixCache *cache;
    StateCache *states; /* NULL unless the decoder is recurrent */
    ModelRunner *runner;

    Sequences running, waiting; /* in order of arrival, from the first of `running` on */
    Sequences finished;         /* between steps, and not yet reported */
    double mean_length;         /* of recent responses */
    size_t n_computed, n_preemptions;
    VEC(RequestOutput) outputs;
    Strings errors; /* of the last step */
};

Scheduler *scheduler_create(Arena *arena, const Decoder *decoder, const Vocabulary *vocabulary,
                            const SchedulerSizes *sizes) {
    assert(sizes->n_pages >= decoder->n_positions);
    Scheduler *scheduler = NEW(Scheduler);
    scheduler->decoder = decoder;
    scheduler->vocabulary = vocabulary;
    scheduler->max_sequences = sizes->max_sequences;
    scheduler->model.decoder = decoder;
    scheduler->cache = prefix_cache_create(sizes->n_pages);
    if (decoder_is_recurrent(decoder)) {
        scheduler->states = state_cache_create(sizes->n_slots, sizes->n_pages);
        scheduler->max_sequences = MIN(sizes->max_sequences, sizes->n_slots / MIN_SEQUENCE_SLOTS);
    }
    scheduler->runner =
        model_runner_create(arena, decoder, tokenizer_size(vocabulary->tokenizer), sizes);
    TAILQ_INIT(&scheduler->running);
    TAILQ_INIT(&scheduler->waiting);
    TAILQ_INIT(&scheduler->finished);
    scheduler->mean_length = FIRST_MEAN_LENGTH;
    return scheduler;
}

/* What it has computed stays cached until the room is needed. */
static void release_caches(Scheduler *scheduler, Sequence *sequence) {
    if (sequence->slot != NO_SLOT)
        state_cache_leave(scheduler->states, sequence->slot, VEC_LAST(&sequence->pages));
    sequence->slot = NO_SLOT;
    prefix_cache_release(scheduler->cache, &sequence->pages, 0);
}

static void sequence_destroy(Scheduler *scheduler, Sequences *queue, Sequence *sequence) {
    TAILQ_REMOVE(queue, sequence, link);
    release_caches(scheduler, sequence);
    constraint_free(&sequence->constraint);
    VEC_FREE(&sequence->ids);
    VEC_FREE(&sequence->pages);
    free(sequence);
}

void scheduler_drop_requests(Scheduler *scheduler) {
    Sequences *queues[] = {&scheduler->running, &scheduler->waiting, &scheduler->finished};
    for (size_t i = 0; i < COUNT_OF(queues); i++)
        FOR_EACH_SEQUENCE (sequence, queues[i]) sequence_destroy(scheduler, queues[i], sequence);
    model_runner_drop_pending(scheduler->runner);
}

void scheduler_destroy(Scheduler *scheduler) {
    if (!scheduler) return;
    scheduler_drop_requests(scheduler);
    VEC_FREE(&scheduler->outputs);
    strings_free(&scheduler->errors);
    model_runner_destroy(scheduler->runner);
    prefix_cache_destroy(scheduler->cache);
    state_cache_destroy(scheduler->states);
    free(scheduler);
}

/* Sends the newest running sequence back to wait. Its pending draw comes out the same when it is
 * made again. */
static void preempt_newest(Scheduler *scheduler) {
    Sequence *sequence = TAILQ_LAST(&scheduler->running, Sequences);
    TAILQ_REMOVE(&scheduler->running, sequence, link);
    TAILQ_INSERT_HEAD(&scheduler->waiting, sequence, link);
    release_caches(scheduler, sequence);
    sequence->due = NO_DRAW;
    scheduler->n_preemptions++;
}

void scheduler_set_weights(Scheduler *scheduler, Model model, int32_t policy_version) {
    while (!TAILQ_EMPTY(&scheduler->running)) preempt_newest(scheduler);
    model_runner_drop_pending(scheduler->runner);
    prefix_cache_clear(scheduler->cache);
    if (scheduler->states) state_cache_clear(scheduler->states);
    scheduler->model = model;
    scheduler->policy_version = policy_version;
    scheduler->mean_length = FIRST_MEAN_LENGTH; /* so that a resumed run schedules alike */
    scheduler->n_computed = scheduler->n_preemptions = 0;
}

/* Submitting and cancelling */

static size_t count_generated(const Sequence *sequence) {
    return sequence->ids.n - sequence->request.prompt->n;
}

/* Takes over the tokens that the constraint has added to the response, and its end. */
static void follow_response(Sequence *sequence) {
    const Response *response = sequence->request.response;
    for (size_t i = count_generated(sequence); i < response->ids.n; i++)
        VEC_PUSH(&sequence->ids, response->ids.items[i]);
    if (sequence->constraint.finished)
        sequence->finish_reason = response->cut_off ? FINISH_LENGTH : FINISH_STOP;
}

bool scheduler_submit(Scheduler *scheduler, const Request *request, Error *err) {
    const Decoder *decoder = scheduler->decoder;
    if (!request_check(request, decoder->n_positions, decoder->shape.n_vocab, err)) return false;
    TokenConstraint constraint;
    if (!constraint_start(&constraint, scheduler->vocabulary, request, scheduler->policy_version,
                          err)) {
        constraint_free(&constraint);
        return false;
    }
    Sequence *sequence = NEW(Sequence);
    *sequence = (Sequence){.request = *request,
                           .constraint = constraint,
                           .slot = NO_SLOT,
                           .due = NO_DRAW,
                           .ahead = NO_DRAW};
    ids_append(&sequence->ids, request->prompt->items, request->prompt->n);
    follow_response(sequence);
    Sequences *queue = sequence->finish_reason ? &scheduler->finished : &scheduler->waiting;
    TAILQ_INSERT_TAIL(queue, sequence, link);
    return true;
}

void scheduler_cancel(Scheduler *scheduler, const void *user) {
    Sequences *queues[] = {&scheduler->running, &scheduler->waiting};
    for (size_t i = 0; i < COUNT_OF(queues); i++) {
        FOR_EACH_SEQUENCE (sequence, queues[i]) {
            if (sequence->request.user != user) continue;
            TAILQ_REMOVE(queues[i], sequence, link);
            TAILQ_INSERT_TAIL(&scheduler->finished, sequence, link);
            release_caches(scheduler, sequence);
            sequence->finish_reason = FINISH_CANCELLED;
        }
    }
}

/* Forming a batch */

static size_t count_uncomputed(const Sequence *sequence) {
    return sequence->ids.n - sequence->pages.n;
}

static void match_prefix(Scheduler *scheduler, Sequence *sequence) {
    const int32_t *ids = sequence->ids.items;
    while (count_uncomputed(sequence) &&
           prefix_cache_follow(scheduler->cache, &sequence->pages, ids[sequence->pages.n])) {
    }
}

/* A response is expected to reach twice the recent mean, or twice its own length if that is more.
 * So few are pre-empted, and one that was comes back only when all have room to double. */
static size_t count_expected_pages(const Scheduler *scheduler, const Sequence *sequence) {
    size_t expected = 2 * MAX((size_t)scheduler->mean_length + 1, count_generated(sequence));
    return sequence->request.prompt->n +
           MIN(expected, (size_t)sequence->request.params.max_tokens) - sequence->pages.n;
}

/* Starts waiting sequences while all that run are expected to fit. One alone always does. */
static void admit(Scheduler *scheduler) {
    size_t n_expected = 0;
    int n_running = 0;
    FOR_EACH_SEQUENCE (sequence, &scheduler->running) {
        n_expected += count_expected_pages(scheduler, sequence);
        n_running++;
    }
    FOR_EACH_SEQUENCE (sequence, &scheduler->waiting) {
        if (n_running++ == scheduler->max_sequences) return;
        match_prefix(scheduler, sequence);
        n_expected += count_expected_pages(scheduler, sequence);
        if (n_expected > (size_t)prefix_cache_room(scheduler->cache)) {
            release_caches(scheduler, sequence);
            return;
        }
        TAILQ_REMOVE(&scheduler->waiting, sequence, link);
        TAILQ_INSERT_TAIL(&scheduler->running, sequence, link);
    }
}

/* Pre-empts newer sequences until `n_pages` are free, and returns how many of those there are. The
 * oldest sequence gets all that it asks for, so every step makes progress. */
static int make_room(Scheduler *scheduler, const Sequence *sequence, int n_pages) {
    while (prefix_cache_room(scheduler->cache) < n_pages && TAILQ_NEXT(sequence, link))
        preempt_newest(scheduler);
    return MIN(n_pages, prefix_cache_room(scheduler->cache));
}

static void add_page(Scheduler *scheduler, Sequence *sequence, int32_t token) {
    prefix_cache_add(scheduler->cache, &sequence->pages, token);
    if (scheduler->states) state_cache_forget(scheduler->states, VEC_LAST(&sequence->pages));
}

static void add_run(Scheduler *scheduler, const Sequence *sequence, int n_tokens, int n_stored,
                    int32_t from) {
    model_runner_add_tokens(
        scheduler->runner,
        (SequenceRun){&sequence->ids, &sequence->pages, n_tokens, n_stored, from, sequence->slot});
}

static int count_fitting(const Scheduler *scheduler, const Sequence *sequence) {
    return MIN((int)count_uncomputed(sequence), model_runner_room(scheduler->runner));
}

/* Adds as much of the sequence as fits. Returns whether its next token can be drawn. */
static bool schedule_tokens(Scheduler *scheduler, Sequence *sequence) {
    ModelRunner *runner = scheduler->runner;
    match_prefix(scheduler, sequence);
    int n_new = make_room(scheduler, sequence, count_fitting(scheduler, sequence));
    for (int i = 0; i < n_new; i++)
        add_page(scheduler, sequence, sequence->ids.items[sequence->pages.n]);
    if (n_new) add_run(scheduler, sequence, n_new, n_new, NO_SLOT);
    if (count_uncomputed(sequence)) return false;
    if (model_runner_has_page(runner, VEC_LAST(&sequence->pages))) return true;

    /* The cache has keys and values but no outputs, so the last token goes through again. */
    if (model_runner_room(runner) == 0) return false;
    add_run(scheduler, sequence, 1, 0, NO_SLOT);
    return true;
}

/* The same for a recurrent model, whose sequences can go on only from a snapshot of its state. */

/* Fewer tokens are computed again, in place of a snapshot of their own. */
enum { MIN_SNAPSHOT_GAIN = 8 };

static void take_snapshot(Scheduler *scheduler, int32_t page) {
    int32_t slot = state_cache_add(scheduler->states, page);
    if (slot != NO_SLOT) model_runner_add_snapshot(scheduler->runner, page, slot);
}

/* Cuts the sequence's pages back to the last snapshot before its last token, which *from gets.
 * Returns false if it had better wait a batch, in which another computes more of its prefix. */
static bool find_snapshot(Scheduler *scheduler, Sequence *sequence, int32_t *from) {
    Ids *pages = &sequence->pages;
    match_prefix(scheduler, sequence);
    size_t n_known = sequence->fork = MIN(pages->n, sequence->ids.n - 1);
    while (n_known && !state_cache_has(scheduler->states, pages->items[n_known - 1])) n_known--;
    if (sequence->fork < n_known + MIN_SNAPSHOT_GAIN) {
        sequence->fork = 0;
    } else if (model_runner_has_page(scheduler->runner, pages->items[sequence->fork - 1])) {
        take_snapshot(scheduler, pages->items[sequence->fork - 1]);
        return false;
    }
    if (model_runner_room(scheduler->runner) == 0) return false;
    prefix_cache_release(scheduler->cache, pages, n_known);
    *from = n_known ? state_cache_read(scheduler->states, VEC_LAST(pages)) : NO_SLOT;
    return true;
}

/* The tokens up to the prompt's last end of a turn. A chat's next prompt shares those, though its
 * template may rewrite what follows. */
static size_t count_settled(const Scheduler *scheduler, const Sequence *sequence) {
    const Ids *prompt = sequence->request.prompt;
    size_t n = prompt->n;
    while (n && !vocabulary_is_stop(scheduler->vocabulary, prompt->items[n - 1])) n--;
    return n;
}

static bool schedule_recurrent(Scheduler *scheduler, Sequence *sequence) {
    Ids *pages = &sequence->pages;
    int32_t from = sequence->slot;
    if (from == NO_SLOT && !find_snapshot(scheduler, sequence, &from)) return false;
    size_t first = pages->n;
    int n_new = make_room(scheduler, sequence, count_fitting(scheduler, sequence)), n_stored = 0;
    if (n_new && sequence->slot == NO_SLOT) sequence->slot = state_cache_take(scheduler->states);
    if (!n_new || sequence->slot == NO_SLOT) return false;
    for (int i = 0; i < n_new; i++) {
        int32_t token = sequence->ids.items[pages->n];
        if (prefix_cache_follow(scheduler->cache, pages, token)) continue;
        add_page(scheduler, sequence, token);
        n_stored++;
    }
    add_run(scheduler, sequence, n_new, n_stored, from);
    size_t places[MAX_SEQUENCE_SNAPSHOTS] = {sequence->fork,
                                             n_new > 1 ? count_settled(scheduler, sequence) : 0};
    for (int i = 0; i < MAX_SEQUENCE_SNAPSHOTS; i++)
        if (places[i] > first && places[i] <= pages->n)
            take_snapshot(scheduler, pages->items[places[i] - 1]);
    return count_uncomputed(sequence) == 0;
}

/* Whether the sample that is due will end the response, whatever it is. */
static bool is_at_limit(const Sequence *sequence) {
    return count_generated(sequence) + 1 == (size_t)sequence->request.params.max_tokens;
}

/* A free token is nearly always followed by another, so the next draw need not wait to see it.
 * Where it is not, its row is computed again, which a recurrent state does not allow. */
static bool can_run_ahead(const Sequence *sequence) {
    const Strings *options = sequence->request.rules.options;
    if (sequence->slot != NO_SLOT && options && options->n) return false;
    return sequence->constraint.allowed.n == 0 && !is_at_limit(sequence);
}

/* Puts the sample that is due in the batch unseen, if it can. That is worth no pre-emption. */
static bool schedule_ahead(Scheduler *scheduler, Sequence *sequence) {
    ModelRunner *runner = scheduler->runner;
    if (!can_run_ahead(sequence) || model_runner_room(runner) == 0 ||
        prefix_cache_room(scheduler->cache) == 0)
        return false;
    VEC_PUSH(&sequence->ids, model_runner_placeholder(runner, sequence->due));
    add_page(scheduler, sequence, UNKNOWN_TOKEN);
    add_run(scheduler, sequence, 1, 1, sequence->slot);
    return true;
}

static Draw next_draw(const Sequence *sequence) {
    const float min_temperature = 1e-20f; /* below it, logit / temperature could overflow */
    const SamplingParams *params = &sequence->request.params;
    return (Draw){.key = rng_derive(params->key, count_generated(sequence)),
                  .temperature = params->temperature < min_temperature ? 0 : params->temperature,
                  .top_k = params->top_k,
                  .top_p = params->top_p};
}

static void schedule(Scheduler *scheduler) {
    if (scheduler->states) state_cache_begin_batch(scheduler->states);
    admit(scheduler);
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->running, link) { /* which may lose its tail meanwhile */
        const Ids *allowed = &sequence->constraint.allowed;
        bool records_teacher = sequence->request.params.records_teacher;
        if (records_teacher && !model_runner_has_teacher_room(scheduler->runner, allowed)) continue;
        if (sequence->due != NO_DRAW ? schedule_ahead(scheduler, sequence)
            : scheduler->states      ? schedule_recurrent(scheduler, sequence)
                                     : schedule_tokens(scheduler, sequence))
            sequence->ahead = model_runner_add_draw(scheduler->runner, VEC_LAST(&sequence->pages),
                                                    allowed, next_draw(sequence), records_teacher);
    }
}

/* Taking its samples */

/* Of the token that the response is about to get. */
static void record_teacher(const Scheduler *scheduler, const Sequence *sequence) {
    Response *response = sequence->request.response;
    size_t n_listed = 0;
    const Sample *listed = model_runner_teacher(scheduler->runner, sequence->due, &n_listed);
    for (size_t i = 0; i < n_listed; i++)
        response_add_teacher(response, response->ids.n,
                             (TeacherToken){listed[i].token, listed[i].logprob});
}

static bool accept_sample(const Scheduler *scheduler, Sequence *sequence, Sample sample,
                          Error *err) {
    if (!isfinite(sample.logprob))
        return error_set(err, "the model's logits are not finite: its weights are damaged, or "
                              "train.lr is too high");
    record_teacher(scheduler, sequence);
    return constraint_accept(&sequence->constraint, sample.token, sample.logprob,
                             scheduler->policy_version, err);
}

/* A row that ran ahead holds the right keys and values whatever the token was. Only its draw may
 * have to go, since that took the next token to be free. */
static void update_sequence(Scheduler *scheduler, Sequence *sequence, Sample sample) {
    if (sequence->ahead != NO_DRAW) {
        VEC_LAST(&sequence->ids) = sample.token;
        prefix_cache_name(scheduler->cache, &sequence->pages, sample.token);
    }
    Error cause;
    if (accept_sample(scheduler, sequence, sample, &cause)) {
        follow_response(sequence);
    } else {
        strings_add(&scheduler->errors, cause.message);
        sequence->error = VEC_LAST(&scheduler->errors);
        sequence->finish_reason = FINISH_ERROR;
    }
    if (sequence->finish_reason || sequence->constraint.allowed.n || count_uncomputed(sequence))
        sequence->ahead = NO_DRAW;
}

static bool collect_batch(Scheduler *scheduler, Error *err) {
    ModelRunner *runner = scheduler->runner;
    if (!model_runner_collect(runner, err)) return false;
    FOR_EACH_SEQUENCE (sequence, &scheduler->running) {
        if (sequence->due != NO_DRAW)
            update_sequence(scheduler, sequence, model_runner_sample(runner, sequence->due));
        sequence->due = sequence->ahead;
        sequence->ahead = NO_DRAW;
    }
    return true;
}

/* Whether to leave the batch that is due pending until the next is launched. Sequences that cannot
 * run ahead would sit that one out, which costs less than a wait only while they are few. */
static bool should_overlap(const Scheduler *scheduler) {
    enum { MIN_TOKENS_PER_STALL = 8 };
    if (!scheduler->decoder->device->uses.overlap) return false;
    size_t n_tokens = 0, n_stalled = 0;
    FOR_EACH_SEQUENCE (sequence, &scheduler->running) {
        if (sequence->finish_reason) continue;
        if (sequence->due == NO_DRAW)
            n_tokens += MAX(count_uncomputed(sequence), 1);
        else if (can_run_ahead(sequence))
            n_tokens++;
        else
            n_stalled += !is_at_limit(sequence);
    }
    return n_tokens > MIN_TOKENS_PER_STALL * n_stalled;
}

static void report(Scheduler *scheduler, Sequence *sequence) {
    const Request *request = &sequence->request;
    size_t length = request->response->ids.n;
    RequestOutput output = {.user = request->user,
                            .n_new_tokens = length - sequence->n_reported,
                            .finish_reason = sequence->finish_reason,
                            .error = sequence->error};
    if (!output.n_new_tokens && !output.finish_reason) return;
    if (request->text) {
        size_t n_old = request->text->n;
        detokenizer_stream(&sequence->constraint.detokenizer, request->text, output.finish_reason);
        output.n_new_bytes = request->text->n - n_old;
    }
    VEC_PUSH(&scheduler->outputs, output);
    sequence->n_reported = length;
    if (output.finish_reason == FINISH_STOP || output.finish_reason == FINISH_LENGTH)
        scheduler->mean_length += ((double)length - scheduler->mean_length) / MEAN_LENGTH_WINDOW;
}

static void report_queue(Scheduler *scheduler, Sequences *queue) {
    FOR_EACH_SEQUENCE (sequence, queue) {
        report(scheduler, sequence);
        if (sequence->finish_reason) sequence_destroy(scheduler, queue, sequence);
    }
}

bool scheduler_step(Scheduler *scheduler, RequestOutputs *outputs, Error *err) {
    *outputs = (RequestOutputs){0};
    scheduler->outputs.n = 0;
    strings_free(&scheduler->errors);
    schedule(scheduler);
    scheduler->n_computed += (size_t)model_runner_launch(scheduler->runner, scheduler->model);
    if (!collect_batch(scheduler, err) ||
        (!should_overlap(scheduler) && !collect_batch(scheduler, err))) {
        scheduler_drop_requests(scheduler);
        return false;
    }
    report_queue(scheduler, &scheduler->finished);
    report_queue(scheduler, &scheduler->running);
    *outputs = (RequestOutputs){scheduler->outputs.items, scheduler->outputs.n};
    return true;
}

bool scheduler_finish(Scheduler *scheduler, Error *err) {
    bool ok = true;
    for (RequestOutputs outputs; scheduler_is_busy(scheduler);) {
        if (!scheduler_step(scheduler, &outputs, err)) return false;
        ok = ok && request_outputs_check(&outputs, err);
    }
    return ok;
}

bool scheduler_is_busy(const Scheduler *scheduler) {
    return !TAILQ_EMPTY(&scheduler->running) || !TAILQ_EMPTY(&scheduler->waiting) ||
           !TAILQ_EMPTY(&scheduler->finished);
}

size_t scheduler_count_computed(const Scheduler *scheduler) { return scheduler->n_computed; }

size_t scheduler_count_preemptions(const Scheduler *scheduler) { return scheduler->n_preemptions; }

int scheduler_count_free_pages(const Scheduler *scheduler) {
    return prefix_cache_room(scheduler->cache);
}
