#include "engine/inference/model_runner.h"

#include <assert.h>

#include "engine/inference/page_table.h"
#include "engine/model/head.h"

typedef struct {
    Draw draw;
    int32_t n_listed; /* tokens of its teacher, or 0 */
} DrawRequest;

/* Where a draw's results are among its batch's samples. */
typedef struct {
    int32_t sample, first_listed, n_listed;
} Slots;

/* A batch that has been launched, and whose samples the host has yet to take. */
typedef struct {
    bool is_pending;
    Ticket ticket;
    /* In the order of the head's rows. The teachers follow, so that one fetch brings both. */
    Sample *samples;
    Slots *slots; /* of each draw */
} PendingBatch;

struct ModelRunner {
    Device *device;
    Pass *pass;
    Head head;
    PageTable *table;
    Paging paging;
    int max_decode_rows;
    size_t max_listed;
    bool is_recurrent;

    /* The batch being formed. */
    VEC(SequenceRun) runs;
    Ids pages;          /* of all its tokens */
    int32_t *places;    /* [n_pages]: 0 for a page outside it, otherwise the token's place + 1 */
    int32_t *snapshots; /* [n_pages]: 0, or 1 + the slot for the state after that page */
    VEC(DrawRequest) draws;
    size_t n_listed; /* over the draws */
    LogitRows rows;  /* a request for each draw */
    Ids ids, positions, token_pages;

    struct {
        int32_t *token_pages;
        Draw *draws;
        TeacherRequest *teachers;
        Sample *samples;
    } on_device;
    PendingBatch due, ahead; /* the second was launched behind the first */
};

static PendingBatch pending_batch_create(int max_draws, size_t max_samples) {
    return (PendingBatch){.samples = NEW_ARRAY(Sample, max_samples),
                          .slots = NEW_ARRAY(Slots, max_draws)};
}

PassSizes model_runner_pass_sizes(const SchedulerSizes *sizes) {
    return (PassSizes){sizes->batch_tokens, sizes->max_sequences, sizes->rank, 0};
}

static Paging lay_out_caches(Arena *arena, CacheSize each, const SchedulerSizes *sizes) {
    size_t n_slots = (size_t)sizes->n_slots, act_bytes = arena->device->act_bytes;
    Paging paging = {.n_pages = sizes->n_pages, .n_slots = sizes->n_slots};
    paging.kv = arena_take(arena, (size_t)sizes->n_pages * each.page_acts, act_bytes);
    paging.tails = arena_take(arena, n_slots * each.tail_acts, act_bytes);
    paging.states = ARENA_ARRAY(arena, float, n_slots *each.state_floats);
    return paging;
}

ModelRunner *model_runner_create(Arena *arena, const Decoder *decoder, int n_vocab,
                                 const SchedulerSizes *sizes) {
    PassSizes pass_sizes = model_runner_pass_sizes(sizes);
    ModelRunner *runner = NEW(ModelRunner);
    runner->device = decoder->device;
    runner->max_decode_rows = MIN(sizes->max_sequences, sizes->batch_tokens);
    runner->pass = pass_create(arena, decoder, &pass_sizes);
    runner->pass->tokens.paging = &runner->paging;
    runner->is_recurrent = decoder_is_recurrent(decoder);
    runner->head = head_lay_out(arena, runner->pass, n_vocab, runner->max_decode_rows);
    runner->on_device.draws = ARENA_ARRAY(arena, Draw, sizes->max_sequences);
    runner->on_device.teachers = ARENA_ARRAY(arena, TeacherRequest, sizes->max_sequences);
    runner->max_listed = head_teacher_capacity(n_vocab, sizes->max_sequences);
    size_t max_samples = (size_t)sizes->max_sequences + runner->max_listed;
    runner->on_device.samples = ARENA_ARRAY(arena, Sample, max_samples);
    runner->on_device.token_pages = ARENA_ARRAY(arena, int32_t, sizes->batch_tokens);
    runner->table = page_table_create(arena, decoder, sizes->max_sequences);
    runner->paging = lay_out_caches(arena, decoder->cache, sizes);
    runner->paging.token_pages = runner->on_device.token_pages;
    runner->snapshots = NEW_ARRAY(int32_t, runner->is_recurrent ? sizes->n_pages : 1);
    runner->places = NEW_ARRAY(int32_t, sizes->n_pages);
    runner->due = pending_batch_create(sizes->max_sequences, max_samples);
    runner->ahead = pending_batch_create(sizes->max_sequences, max_samples);
    return runner;
}

void model_runner_destroy(ModelRunner *runner) {
    runner->device->queue.forget_graphs(runner->device);
    void *arrays[] = {runner->runs.items,      runner->snapshots,         runner->pages.items,
                      runner->places,          runner->draws.items,       runner->ids.items,
                      runner->positions.items, runner->token_pages.items, runner->due.samples,
                      runner->due.slots,       runner->ahead.samples,     runner->ahead.slots};
    for (size_t i = 0; i < COUNT_OF(arrays); i++) free(arrays[i]);
    logit_rows_free(&runner->rows);
    page_table_destroy(runner->table);
    pass_destroy(runner->pass);
    free(runner);
}

int model_runner_room(const ModelRunner *runner) {
    return runner->pass->sizes.max_tokens - (int)runner->pages.n;
}

void model_runner_add_tokens(ModelRunner *runner, SequenceRun run) {
    assert(run.n_tokens > 0 && run.n_tokens <= model_runner_room(runner));
    const int32_t *pages = run.pages->items + run.pages->n - run.n_tokens;
    VEC_PUSH(&runner->runs, run);
    ids_append(&runner->pages, pages, (size_t)run.n_tokens);
    for (int i = 0; i < run.n_tokens; i++) runner->places[pages[i]] = INT32_MAX;
}

void model_runner_add_snapshot(ModelRunner *runner, int32_t page, int32_t slot) {
    assert(model_runner_has_page(runner, page) && !runner->snapshots[page]);
    runner->snapshots[page] = slot + 1;
}

bool model_runner_has_page(const ModelRunner *runner, int32_t page) {
    return runner->places[page] != 0;
}

static int32_t count_teacher(const ModelRunner *runner, const Ids *allowed) {
    return count_listed((int)allowed->n, runner->head.allowed_tokens.n_vocab);
}

bool model_runner_has_teacher_room(const ModelRunner *runner, const Ids *allowed) {
    return runner->n_listed + (size_t)count_teacher(runner, allowed) <= runner->max_listed;
}

int32_t model_runner_add_draw(ModelRunner *runner, int32_t page, const Ids *allowed, Draw draw,
                              bool records_teacher) {
    assert(!records_teacher || model_runner_has_teacher_room(runner, allowed));
    size_t index = runner->draws.n;
    int32_t n_listed = records_teacher ? count_teacher(runner, allowed) : 0;
    VEC_PUSH(&runner->draws, (DrawRequest){draw, n_listed});
    runner->n_listed += (size_t)n_listed;
    /* The page stands for its token until that has a place. */
    VEC_PUSH(&runner->rows.requests, (LogitRequest){page, allowed->items, allowed->n, index});
    return (int32_t)index;
}

int32_t model_runner_placeholder(const ModelRunner *runner, int32_t draw) {
    return -1 - runner->due.slots[draw].sample; /* as Queue.feed reads it */
}

static void place_token(ModelRunner *runner, int32_t id, size_t position, int32_t page) {
    VEC_PUSH(&runner->ids, id);
    VEC_PUSH(&runner->positions, (int32_t)position);
    VEC_PUSH(&runner->token_pages, page);
}

/* Where several runs have a page, the first takes its snapshot. */
static void place_walk(ModelRunner *runner, const SequenceRun *run) {
    RecurrenceTable *walks = &runner->pass->walks;
    recurrence_begin_sequence(walks, run->from);
    for (size_t i = run->pages->n - (size_t)run->n_tokens; i < run->pages->n; i++) {
        int32_t *snapshot = &runner->snapshots[run->pages->items[i]];
        recurrence_add_token(walks, *snapshot ? *snapshot - 1 : NO_SLOT);
        *snapshot = 0;
    }
    recurrence_end_sequence(walks, run->to);
}

/* Places the runs of one token, or else all the others. */
static void place_runs(ModelRunner *runner, bool decoding) {
    for (size_t r = 0; r < runner->runs.n; r++) {
        const SequenceRun *run = &runner->runs.items[r];
        size_t end = run->pages->n;
        if ((run->n_tokens == 1) != decoding) continue;
        for (size_t i = end - (size_t)run->n_tokens; i < end; i++) {
            int32_t page = run->pages->items[i];
            place_token(runner, run->ids->items[i], i,
                        i + (size_t)run->n_stored >= end ? page : -1);
            runner->places[page] = (int32_t)runner->ids.n;
        }
        page_table_add(runner->table, run->pages, run->n_tokens);
        if (runner->is_recurrent) place_walk(runner, run);
    }
}

/* A CUDA graph serves one batch size, so there are few: powers of two up to 16, multiples of 16 up
 * to 128, and then four to each doubling. */
static int graph_size(int n_sequences) {
    int size = 1;
    while (size < n_sequences) size *= 2;
    return size <= 16 ? size : round_up(n_sequences, MAX(16, size / 8));
}

/* A dummy stores nothing, and reads the last page of a real sequence, of which there are more. */
static void pad_with_dummies(ModelRunner *runner) {
    int size = MIN(graph_size((int)runner->ids.n), runner->max_decode_rows);
    for (size_t i = 0; (int)runner->ids.n < size; i++) {
        Ids page = {.items = &runner->pages.items[i], .n = 1};
        place_token(runner, 0, 0, -1);
        page_table_add(runner->table, &page, 1);
        if (runner->is_recurrent)
            place_walk(runner, &(SequenceRun){
                                   .pages = &page, .n_tokens = 1, .from = NO_SLOT, .to = NO_SLOT});
    }
}

static bool has_placeholders(const ModelRunner *runner) {
    for (size_t i = 0; i < runner->ids.n; i++)
        if (runner->ids.items[i] < 0) return true;
    return false;
}

static void upload_inputs(ModelRunner *runner) {
    Pass *pass = runner->pass;
    Device *device = runner->device;
    pass->tokens.n = (int)runner->ids.n;
    UPLOAD_VEC(device, pass->tokens.ids, &runner->ids);
    UPLOAD_VEC(device, pass->tokens.positions, &runner->positions);
    UPLOAD_VEC(device, runner->on_device.token_pages, &runner->token_pages);
    runner->paging.batch = page_table_send(runner->table);
    if (runner->is_recurrent) pass->tokens.recurrence = recurrence_send(&pass->walks);
    if (has_placeholders(runner))
        device->queue.feed(device, pass->tokens.ids, runner->on_device.samples, pass->tokens.n);
}

/* Draws that follow one token share a row of logits, whatever their parameters. */
static void group_draws(ModelRunner *runner) {
    LogitRequest *requests = runner->rows.requests.items;
    for (size_t i = 0; i < runner->rows.requests.n; i++)
        requests[i].token = runner->places[requests[i].token] - 1;
    logit_rows_group(&runner->rows);
}

static void forward(void *pass) { pass_forward_paged(pass); }

static void run_model(ModelRunner *runner) {
    Device *device = runner->device;
    bool is_decode = runner->ids.n == runner->runs.n;
    bool is_graph = is_decode && device->uses.graphs;
    if (is_graph) pad_with_dummies(runner);
    device->queue.enter(device, is_decode ? PHASE_DECODE : PHASE_PREFILL);
    upload_inputs(runner);
    if (is_graph)
        pass_select_outputs(runner->pass, NULL); /* its launches cannot depend on the draws */
    else
        logit_rows_select(&runner->rows, runner->pass);

    /* An update changes the weights' values, and none of their addresses. */
    Model model = runner->pass->model;
    const void *weights = model.adapter ? (const void *)model.adapter : model.decoder;
    GraphKey key = {{(uintptr_t)runner, (uintptr_t)weights, runner->ids.n,
                     (uintptr_t)runner->paging.batch.prefixes}};
    if (is_graph)
        device->queue.replay(device, &key, forward, runner->pass);
    else
        forward(runner->pass);
}

static void sample_tokens(ModelRunner *runner) {
    Device *device = runner->device;
    const LogitRows *rows = &runner->rows;
    const LogitRequest *requests = rows->requests.items;
    Head *head = &runner->head;
    AUTO_FREE VEC(Draw) draws = {0};
    AUTO_FREE VEC(TeacherRequest) teachers = {0};
    int32_t next_listed = (int32_t)runner->draws.n;
    for (size_t row = 0; row + 1 < rows->starts.n; row += (size_t)head->allowed_tokens.n_rows) {
        head_forward(head, rows, row);
        const int32_t *starts = rows->starts.items + row;
        draws.n = teachers.n = 0;
        for (int32_t r = 0; r < head->allowed_tokens.n_rows; r++) {
            for (int32_t slot = starts[r]; slot < starts[r + 1]; slot++) {
                DrawRequest asked = runner->draws.items[requests[slot].owner];
                asked.draw.row = r;
                VEC_PUSH(&draws, asked.draw);
                if (asked.n_listed)
                    VEC_PUSH(&teachers, (TeacherRequest){r, next_listed, asked.draw.temperature});
                runner->ahead.slots[requests[slot].owner] =
                    (Slots){slot, next_listed, asked.n_listed};
                next_listed += asked.n_listed;
            }
        }
        UPLOAD_VEC(device, runner->on_device.draws, &draws);
        device->sample(device, runner->on_device.samples + starts[0], head->logits,
                       &head->allowed_tokens, runner->on_device.draws, (int)draws.n);
        if (teachers.n == 0) continue;
        UPLOAD_VEC(device, runner->on_device.teachers, &teachers);
        device->top_logprobs(device, runner->on_device.samples, head->logits, &head->allowed_tokens,
                             runner->on_device.teachers, (int)teachers.n);
    }
}

static void clear_batch(ModelRunner *runner) {
    for (size_t i = 0; i < runner->pages.n; i++) runner->places[runner->pages.items[i]] = 0;
    runner->runs.n = runner->pages.n = runner->draws.n = runner->rows.requests.n = 0;
    runner->ids.n = runner->positions.n = runner->token_pages.n = runner->n_listed = 0;
}

int model_runner_launch(ModelRunner *runner, Model model) {
    Device *device = runner->device;
    PendingBatch *batch = &runner->ahead;
    int n_tokens = (int)runner->pages.n;
    runner->pass->model = model;
    place_runs(runner, true);
    place_runs(runner, false);
    group_draws(runner);
    if (n_tokens) run_model(runner);
    sample_tokens(runner);
    device->queue.enter(device, PHASE_NONE);
    batch->ticket = device->queue.fetch(device, batch->samples, runner->on_device.samples,
                                        (runner->draws.n + runner->n_listed) * sizeof(Sample));
    batch->is_pending = true;
    clear_batch(runner);
    return n_tokens;
}

bool model_runner_collect(ModelRunner *runner, Error *err) {
    PendingBatch collected = runner->due;
    if (collected.is_pending && !device_collect(runner->device, collected.ticket, err))
        return false;
    collected.is_pending = false;
    runner->due = runner->ahead;
    runner->ahead = collected; /* the next launch uses its arrays again */
    return true;
}

Sample model_runner_sample(const ModelRunner *runner, int32_t draw) {
    return runner->ahead.samples[runner->ahead.slots[draw].sample];
}

const Sample *model_runner_teacher(const ModelRunner *runner, int32_t draw, size_t *n_listed) {
    Slots slots = runner->ahead.slots[draw];
    *n_listed = (size_t)slots.n_listed;
    return runner->ahead.samples + slots.first_listed;
}

void model_runner_drop_pending(ModelRunner *runner) {
    runner->due.is_pending = runner->ahead.is_pending = false;
}
