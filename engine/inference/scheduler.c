#include "engine/inference/scheduler.h"

#include <assert.h>
#include <math.h>
#include <sys/queue.h>

#include "engine/base/rng.h"
#include "engine/inference/batch.h"
#include "engine/inference/prefix_cache.h"
#include "engine/model/head.h"

enum { NO_SAMPLE = -1 };

/* A pass that has been started, and whose samples the host has yet to take. */
typedef struct {
    bool is_flying;
    Sample *samples;
    Ticket ticket;
} Flight;

typedef struct Sequence {
    Request request;
    Speller speller;
    Ids ids;   /* the prompt and the response so far */
    Ids pages; /* of the ids that have been through the model */
    /* Its sample in each of the sampler's flights, or NO_SAMPLE. */
    int32_t due, ahead;
    STAILQ_ENTRY(Sequence) in_queue;
} Sequence;

struct Sampler {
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
    Rows rows;
    Draw *draws; /* on the device, as are: */
    Sample *samples;
    Flight due, ahead; /* the second was started behind the first, and flies only within a step */
};

Sampler *sampler_create(Arena *arena, const Decoder *decoder, const Vocabulary *vocabulary,
                        const SamplerSizes *sizes) {
    assert(sizes->n_pages >= decoder->n_positions);
    Sampler *sampler = NEW(Sampler);
    sampler->vocabulary = vocabulary;
    sampler->max_sequences = (size_t)sizes->max_sequences;
    STAILQ_INIT(&sampler->waiting);
    sampler->cache = prefix_cache_create(sizes->n_pages);
    sampler->pass = pass_create(arena, decoder, sizes->batch_tokens, sizes->rank, 0);
    sampler->head = head_lay_out(arena, sampler->pass, tokenizer_size(vocabulary->tokenizer),
                                 MIN(sizes->max_sequences, sizes->batch_tokens));
    sampler->draws = ARENA_ARRAY(arena, Draw, sizes->max_sequences);
    sampler->samples = ARENA_ARRAY(arena, Sample, sizes->max_sequences);
    sampler->due.samples = NEW_ARRAY(Sample, sizes->max_sequences);
    sampler->ahead.samples = NEW_ARRAY(Sample, sizes->max_sequences);
    sampler->batch = batch_create(arena, sampler->pass, sizes->n_pages, sizes->max_sequences);
    return sampler;
}

static void sequence_destroy(Sequence *sequence) {
    speller_free(&sequence->speller);
    VEC_FREE(&sequence->ids);
    VEC_FREE(&sequence->pages);
    free(sequence);
}

static void drop_requests(Sampler *sampler) {
    sampler->due.is_flying = sampler->ahead.is_flying = false;
    while (sampler->active.n) sequence_destroy(sampler->active.items[--sampler->active.n]);
    while (!STAILQ_EMPTY(&sampler->waiting)) {
        Sequence *sequence = STAILQ_FIRST(&sampler->waiting);
        STAILQ_REMOVE_HEAD(&sampler->waiting, in_queue);
        sequence_destroy(sequence);
    }
}

void sampler_destroy(Sampler *sampler) {
    if (!sampler) return;
    drop_requests(sampler);
    VEC_FREE(&sampler->active);
    rows_free(&sampler->rows);
    free(sampler->due.samples);
    free(sampler->ahead.samples);
    batch_destroy(sampler->batch);
    pass_destroy(sampler->pass);
    prefix_cache_destroy(sampler->cache);
    free(sampler);
}

void sampler_begin(Sampler *sampler, const Adapter *adapter, float temperature) {
    drop_requests(sampler);
    prefix_cache_clear(sampler->cache);
    sampler->adapter = adapter;
    sampler->temperature = temperature;
    sampler->n_computed = 0;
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

bool sampler_submit(Sampler *sampler, const Request *request, Error *err) {
    Sequence *sequence = NEW(Sequence);
    *sequence = (Sequence){.request = *request, .due = NO_SAMPLE, .ahead = NO_SAMPLE};
    assert(request->prompt->n &&
           longest_length(sequence) <= (size_t)sampler->pass->decoder->n_positions);
    STAILQ_INSERT_TAIL(&sampler->waiting, sequence, in_queue);
    ids_append(&sequence->ids, request->prompt->items, request->prompt->n);
    if (!speller_start(&sequence->speller, sampler->vocabulary, &request->rules, request->response,
                       err))
        return false;
    catch_up(sequence);
    return true;
}

bool sampler_is_busy(const Sampler *sampler) {
    return sampler->active.n || !STAILQ_EMPTY(&sampler->waiting);
}

size_t sampler_count_computed(const Sampler *sampler) { return sampler->n_computed; }

static bool is_caught_up(const Sequence *sequence) { return sequence->pages.n == sequence->ids.n; }

static void follow_cache(Sampler *sampler, Sequence *sequence) {
    while (!is_caught_up(sequence) && prefix_cache_follow(sampler->cache, &sequence->pages,
                                                          sequence->ids.items[sequence->pages.n])) {
    }
}

static size_t pages_to_come(const Sequence *sequence) {
    return longest_length(sequence) - sequence->pages.n;
}

/* A sequence starts only if every active one could then reach its longest, so none is ever stuck.
 */
static void admit(Sampler *sampler) {
    size_t n_promised = 0;
    for (size_t i = 0; i < sampler->active.n; i++)
        n_promised += pages_to_come(sampler->active.items[i]);
    while (sampler->active.n < sampler->max_sequences && !STAILQ_EMPTY(&sampler->waiting)) {
        Sequence *sequence = STAILQ_FIRST(&sampler->waiting);
        follow_cache(sampler, sequence);
        n_promised += pages_to_come(sequence);
        if (n_promised > (size_t)prefix_cache_room(sampler->cache)) {
            prefix_cache_release(sampler->cache, &sequence->pages);
            return;
        }
        STAILQ_REMOVE_HEAD(&sampler->waiting, in_queue);
        VEC_PUSH(&sampler->active, sequence);
    }
}

/* Whether the sample that is due will end the response, whatever it is. */
static bool is_at_limit(const Sequence *sequence) {
    return sequence->ids.n + 1 == longest_length(sequence);
}

/* A free token is nearly always followed by another, so the next draw need not wait to see it. */
static bool can_go_ahead(const Sequence *sequence) {
    return sequence->speller.allowed.n == 0 && !is_at_limit(sequence);
}

/* Puts the sample that is due in the batch unseen, if it can. */
static bool enter_ahead(Sampler *sampler, Sequence *sequence) {
    if (!can_go_ahead(sequence) || batch_room(sampler->batch) == 0) return false;
    VEC_PUSH(&sequence->ids, batch_id_of_sample(sequence->due));
    prefix_cache_add(sampler->cache, &sequence->pages, UNKNOWN_TOKEN);
    batch_add(sampler->batch, &sequence->ids, &sequence->pages, 1, true);
    return true;
}

/* Puts as much of the sequence in the batch as fits. Returns whether its next token can be drawn.
 */
static bool enter_batch(Sampler *sampler, Sequence *sequence) {
    if (sequence->due != NO_SAMPLE) return enter_ahead(sampler, sequence);
    Batch *batch = sampler->batch;
    follow_cache(sampler, sequence);
    int n_new = MIN((int)(sequence->ids.n - sequence->pages.n), batch_room(batch));
    for (int i = 0; i < n_new; i++)
        prefix_cache_add(sampler->cache, &sequence->pages, sequence->ids.items[sequence->pages.n]);
    if (n_new) batch_add(batch, &sequence->ids, &sequence->pages, n_new, true);
    if (!is_caught_up(sequence)) return false;
    if (batch_has_page(batch, VEC_LAST(&sequence->pages))) return true;

    /* The cache has keys and values but no outputs, so the last token goes through again. */
    if (batch_room(batch) == 0) return false;
    batch_add(batch, &sequence->ids, &sequence->pages, 1, false);
    return true;
}

static void run_pass(Sampler *sampler) {
    Rows *rows = &sampler->rows;
    rows->picks.n = 0;
    for (size_t i = 0; i < sampler->active.n; i++) {
        Sequence *sequence = sampler->active.items[i];
        const Speller *speller = &sequence->speller;
        if (!speller->finished && enter_batch(sampler, sequence))
            VEC_PUSH(&rows->picks, (Pick){.allowed = speller->allowed.items,
                                          .n_allowed = speller->allowed.n,
                                          .owner = i});
    }
    int n_tokens = sampler->pass->max_tokens - batch_room(sampler->batch);
    if (n_tokens) batch_run(sampler->batch, sampler->adapter, sampler->samples);
    sampler->n_computed += (size_t)n_tokens;
    for (size_t p = 0; p < rows->picks.n; p++) {
        Pick *pick = &rows->picks.items[p];
        pick->token =
            batch_place_of(sampler->batch, VEC_LAST(&sampler->active.items[pick->owner]->pages));
    }
    rows_group(rows);
    batch_clear(sampler->batch);
}

static Device *device_of(const Sampler *sampler) { return sampler->pass->decoder->device; }

/* Gives each pick a sample, on the device. */
static void draw_tokens(Sampler *sampler) {
    Device *device = device_of(sampler);
    const Rows *rows = &sampler->rows;
    Head *head = &sampler->head;
    VEC(Draw) draws = {0};
    for (size_t row = 0; row + 1 < rows->starts.n; row += (size_t)head->choices.n_rows) {
        head_forward(head, rows, row, sampler->temperature);
        const int32_t *starts = rows->starts.items + row;
        draws.n = 0;
        for (int32_t r = 0; r < head->choices.n_rows; r++) {
            for (int32_t p = starts[r]; p < starts[r + 1]; p++) {
                Sequence *sequence = sampler->active.items[rows->picks.items[p].owner];
                size_t position = sequence->ids.n - sequence->request.prompt->n;
                VEC_PUSH(&draws, (Draw){rng_derive(sequence->request.key, position), r});
                sequence->ahead = p;
            }
        }
        UPLOAD_VEC(device, sampler->draws, &draws);
        device->sample(device, sampler->samples + starts[0], head->logits, &head->choices,
                       sampler->draws, (int)draws.n);
    }
    VEC_FREE(&draws);
}

static void start_flight(Sampler *sampler) {
    Device *device = device_of(sampler);
    run_pass(sampler);
    draw_tokens(sampler);
    device->queue.enter(device, PHASE_NONE);
    Flight *flight = &sampler->ahead;
    flight->ticket = device->queue.fetch(device, flight->samples, sampler->samples,
                                         sampler->rows.picks.n * sizeof(Sample));
    flight->is_flying = true;
}

/* A row that went ahead holds the right keys and values whatever the token was. Only its draw may
 * have to go, since that took the next token to be free. */
static bool accept_sample(Sampler *sampler, Sequence *sequence, Sample sample, Error *err) {
    if (!isfinite(sample.logprob))
        return error_set(err, "the model's logits are not finite: its weights are damaged, or "
                              "train.lr is too high");
    if (sequence->ahead != NO_SAMPLE) {
        VEC_LAST(&sequence->ids) = sample.token;
        prefix_cache_name(sampler->cache, &sequence->pages, sample.token);
    }
    Speller *speller = &sequence->speller;
    if (!speller_accept(speller, sample.token, sample.logprob, err)) return false;
    catch_up(sequence);
    if (speller->finished || speller->allowed.n || !is_caught_up(sequence))
        sequence->ahead = NO_SAMPLE;
    return true;
}

/* Waits for the flight that is due, if there is one. The one ahead of it then becomes due. */
static bool land_flight(Sampler *sampler, Error *err) {
    Flight landed = sampler->due;
    if (landed.is_flying && !device_collect(device_of(sampler), landed.ticket, err)) return false;
    for (size_t i = 0; i < sampler->active.n; i++) {
        Sequence *sequence = sampler->active.items[i];
        if (sequence->due != NO_SAMPLE &&
            !accept_sample(sampler, sequence, landed.samples[sequence->due], err))
            return false;
        sequence->due = sequence->ahead;
        sequence->ahead = NO_SAMPLE;
    }
    sampler->due = sampler->ahead;
    sampler->ahead = (Flight){.samples = landed.samples};
    return true;
}

/* Whether to start the next pass before the one that is due has landed. Sequences that cannot go
 * ahead would sit that pass out, which costs less than a wait only while they are few. */
static bool should_go_ahead(const Sampler *sampler) {
    enum { MIN_TOKENS_PER_IDLER = 8 };
    if (!device_of(sampler)->uses.overlap) return false;
    size_t n_tokens = 0, n_idlers = 0;
    for (size_t i = 0; i < sampler->active.n; i++) {
        const Sequence *sequence = sampler->active.items[i];
        if (sequence->speller.finished) continue;
        if (sequence->due == NO_SAMPLE)
            n_tokens += MAX(sequence->ids.n - sequence->pages.n, 1);
        else if (can_go_ahead(sequence))
            n_tokens++;
        else
            n_idlers += !is_at_limit(sequence);
    }
    return n_tokens > MIN_TOKENS_PER_IDLER * n_idlers;
}

static void retire_finished(Sampler *sampler, Users *done) {
    size_t n_left = 0;
    for (size_t i = 0; i < sampler->active.n; i++) {
        Sequence *sequence = sampler->active.items[i];
        if (!sequence->speller.finished) {
            sampler->active.items[n_left++] = sequence;
            continue;
        }
        VEC_PUSH(done, sequence->request.user);
        prefix_cache_release(sampler->cache, &sequence->pages);
        sequence_destroy(sequence);
    }
    sampler->active.n = n_left;
}

bool sampler_step(Sampler *sampler, Users *done, Error *err) {
    admit(sampler);
    start_flight(sampler);
    if (!land_flight(sampler, err)) return false;
    if (!should_go_ahead(sampler) && !land_flight(sampler, err)) return false;
    retire_finished(sampler, done);
    return true;
}

bool sampler_finish(Sampler *sampler, Error *err) {
    Users done = {0};
    bool ok = true;
    while (ok && sampler_is_busy(sampler)) ok = sampler_step(sampler, &done, err);
    VEC_FREE(&done);
    return ok;
}
