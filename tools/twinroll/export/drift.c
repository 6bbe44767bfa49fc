#include "tools/twinroll/export/drift.h"

#include <math.h>

#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/base/string_map.h"
#include "engine/model/head.h"
#include "engine/run/run_folder.h"

enum { MIN_TOKENS = 1024 };

/* A large model gets fewer tokens, so that their product with its weights stays near this. */
static const double WORK = 4e12;

static const char FIXED_PROMPT[] = "Task: put a clean mug on the shelf.\n";
static const char FIXED_RESPONSE[] =
    "The mug is on the table, and it is dirty. First I take the mug. Then I go to the sink, wash "
    "it, and carry it to the shelf. If the shelf is full, I look for room in the cabinet.";

/* The distinct turns of an episode log. Prompts have the chat template's markup. */
typedef struct {
    Strings prompts, responses;
    StringMap seen; /* their hashes */
} LoggedTurns;

static bool add_episode(void *user, const cJSON *episode, size_t line, Error *err) {
    (void)line, (void)err;
    LoggedTurns *logged = user;
    const cJSON *turn = NULL, *turns = json_get(episode, "turns");
    cJSON_ArrayForEach (turn, turns) {
        const char *prompt = json_string(turn, "prompt", "");
        const char *response = json_string(turn, "response", "");
        uint64_t hash = rng_derive_text(rng_derive_text(0, prompt), response);
        if (!*prompt || string_map_get(&logged->seen, (const char *)&hash, sizeof hash) >= 0)
            continue;
        string_map_put(&logged->seen, (const char *)&hash, sizeof hash, 0);
        strings_add(&logged->prompts, prompt);
        strings_add(&logged->responses, response);
    }
    return true;
}

/* Turns packed into one pass. Each request is for the token that follows its own. */
typedef struct {
    Forest tokens;
    LogitRows rows;
    size_t n_turns, max_turns, max_tokens;
    bool is_full;
} PackedTurns;

static size_t count_affordable_tokens(const Decoder *decoder) {
    double n_weights = (double)decoder_count_linear_weights(decoder);
    return (size_t)fmin(fmax(WORK / n_weights, MIN_TOKENS), decoder->n_positions);
}

static void drop_first(Ids *ids, size_t n) {
    ids->n -= n;
    if (n) memmove(ids->items, ids->items + n, ids->n * sizeof *ids->items);
}

/* A logged prompt spells out what the tokenizer would put before any text. */
static bool encode_prompt(Tokenizer *tokenizer, Ids *ids, const char *text, Error *err) {
    if (!tokenizer_encode(tokenizer, ids, "", err)) return false;
    size_t n_opening = ids->n;
    ids->n = 0;
    if (!tokenizer_encode(tokenizer, ids, text, err)) return false;
    drop_first(ids, n_opening);
    return true;
}

/* Adds the turn if there is room. One that alone is too long loses the start of its prompt. */
static bool add_turn(PackedTurns *packed, Tokenizer *tokenizer, const char *prompt_text,
                     const char *response_text, Error *err) {
    AUTO_FREE Ids ids = {0}, response = {0};
    bool ok = encode_prompt(tokenizer, &ids, prompt_text, err) &&
              tokenizer_encode_response(tokenizer, &response, response_text, err);
    response.n = MIN(response.n, packed->max_tokens / 2);
    drop_first(&ids, ids.n - MIN(ids.n, packed->max_tokens - response.n));
    size_t start = packed->tokens.ids.n + ids.n;
    packed->is_full =
        start + response.n > packed->max_tokens || packed->n_turns == packed->max_turns;
    if (ok && !packed->is_full && ids.n && response.n) {
        for (size_t at = start; at < start + response.n; at++)
            VEC_PUSH(&packed->rows.requests, (LogitRequest){.token = (int32_t)at - 1, .owner = at});
        ids_append(&ids, response.items, response.n);
        forest_add_chain(&packed->tokens, ids.items, ids.n);
        packed->n_turns++;
    }
    return ok;
}

/* In a shuffled order, since neighbours in the log share their task. A log that cannot be read
 * costs only a warning. */
static bool add_logged_turns(PackedTurns *packed, const SavedRun *saved, Error *err) {
    LoggedTurns logged = {0};
    AUTO_FREE char *path = run_folder_step_path(saved->run_dir, "episodes", saved->step, ".jsonl");
    if (path_exists(path) && !json_lines_read(path, add_episode, &logged, err))
        log_warning("%s", err->message);
    AUTO_FREE int32_t *order = NEW_ARRAY(int32_t, logged.prompts.n);
    rng_permutation(&(Rng){0}, order, logged.prompts.n);
    bool ok = true;
    for (size_t i = 0; ok && !packed->is_full && i < logged.prompts.n; i++)
        ok = add_turn(packed, saved->policy.vocabulary.tokenizer, logged.prompts.items[order[i]],
                      logged.responses.items[order[i]], err);
    string_map_free(&logged.seen);
    strings_free(&logged.prompts);
    strings_free(&logged.responses);
    return ok;
}

static float log_softmax_at(const float *logits, int n_vocab, int32_t id) {
    float max = -INFINITY;
    for (int i = 0; i < n_vocab; i++) max = MAX(max, logits[i]);
    double sum = 0;
    for (int i = 0; i < n_vocab; i++) sum += expf(logits[i] - max);
    return logits[id] - max - (float)log(sum);
}

static void read_logprobs(Floats *logprobs, Head *head, const Decoder *decoder,
                          const PackedTurns *packed) {
    const LogitRows *rows = &packed->rows;
    int n_vocab = decoder->shape.n_vocab;
    AUTO_FREE float *logits = NEW_ARRAY(float, n_vocab);
    while (logprobs->n < rows->requests.n) {
        head_forward(head, rows, logprobs->n);
        size_t stride = (size_t)logits_stride(&head->allowed_tokens);
        for (size_t row = 0; row < (size_t)head->allowed_tokens.n_rows; row++) {
            decoder->device->download(decoder->device, logits, head->logits + row * stride,
                                      (size_t)n_vocab * sizeof *logits);
            int32_t id = packed->tokens.ids.items[rows->requests.items[logprobs->n].owner];
            VEC_PUSH(logprobs, log_softmax_at(logits, n_vocab, id));
        }
    }
}

static Pass *lay_out(Head *head, Arena *arena, const Decoder *decoder, const PassSizes *sizes) {
    Pass *pass = pass_create(arena, decoder, sizes);
    *head = head_lay_out(arena, pass, decoder->shape.n_vocab, sizes->max_tokens);
    return pass;
}

/* Fills `logprobs`, which is empty, with one for each response token. */
static bool score_layerwise(Floats *logprobs, Decoder *decoder, const Adapter *adapter,
                            const PackedTurns *packed, Error *err) {
    PassSizes sizes = {.max_tokens = (int)packed->tokens.ids.n,
                       .rank = adapter ? adapter->rank : 0};
    while (pass_max_leaves(decoder, sizes.max_tokens) < packed->n_turns) sizes.max_tokens++;
    Workload workload = {0};
    pass_add_workload(&workload, decoder, &sizes);
    Arena arena = {.device = decoder->device};
    Head head;
    pass_destroy(lay_out(&head, &arena, decoder, &sizes));
    if (!decoder_load_outer(decoder, err) || !device_reserve(decoder->device, &workload, err) ||
        !arena_open(&arena, arena.n_used, "activations", err))
        return false;
    Pass *pass = lay_out(&head, &arena, decoder, &sizes);
    pass_begin_tree(pass, (Model){decoder, adapter}, &packed->tokens);
    bool ok = true;
    for (int l = 0; ok && l < decoder->shape.n_layers; l++) {
        ok = decoder_load_layer(decoder, l, err);
        if (ok) pass_forward_layer(pass, l);
    }
    if (ok) {
        pass_final_norm(pass);
        read_logprobs(logprobs, &head, decoder, packed);
    }
    pass_destroy(pass);
    arena_close(&arena);
    decoder_unload(decoder);
    return ok && device_finish(decoder->device, err) &&
           (floats_are_finite(logprobs->items, logprobs->n) ||
            error_set(err, "the logits of %s are not finite", decoder->name));
}

bool drift_measure(Drift *drift, const SavedRun *saved, const char *merged_folder, Error *err) {
    const Policy *policy = &saved->policy;
    PackedTurns packed = {.max_tokens = count_affordable_tokens(policy->decoder)};
    packed.max_turns = pass_max_leaves(policy->decoder, (int)packed.max_tokens);
    bool ok = add_logged_turns(&packed, saved, err);
    *drift = (Drift){.n_turns = packed.n_turns};
    ok = ok && (packed.n_turns ||
                add_turn(&packed, policy->vocabulary.tokenizer, FIXED_PROMPT, FIXED_RESPONSE, err));
    logit_rows_group(&packed.rows);

    AUTO_FREE Floats before = {0}, after = {0};
    Decoder *merged = NULL;
    ok = ok && score_layerwise(&before, policy->decoder, policy->adapter, &packed, err) &&
         decoder_open(&merged, saved->device, merged_folder, policy->decoder->n_positions, true,
                      err) &&
         score_layerwise(&after, merged, NULL, &packed, err);
    drift->n_tokens = MIN(before.n, after.n);
    for (size_t i = 0; i < drift->n_tokens; i++) {
        double gap = fabs((double)after.items[i] - before.items[i]);
        drift->mean += gap / (double)drift->n_tokens;
        drift->max = fmax(drift->max, gap);
    }
    decoder_destroy(merged);
    logit_rows_free(&packed.rows);
    forest_free(&packed.tokens);
    return ok;
}
