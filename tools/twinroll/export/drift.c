#include "tools/twinroll/export/drift.h"

#include <math.h>

#include "engine/base/rng.h"
#include "engine/learn/train_pass.h"

enum { MIN_TOKENS = 1024 };

/* A large model gets fewer tokens, so that their product with its weights stays near this. */
static const double WORK = 4e12;

static const char FIXED_PROMPT[] = "Task: put a clean mug on the shelf.\n";
static const char FIXED_RESPONSE[] =
    "The mug is on the table, and it is dirty. First I take the mug. Then I go to the sink, wash "
    "it, and carry it to the shelf. If the shelf is full, I look for room in the cabinet.";

/* Turns whose tokens fit one tree. */
typedef struct {
    VEC(Ids) prompts;
    VEC(Response) responses;
    size_t n_tokens, max_tokens;
} Turns;

static size_t count_affordable_tokens(const Decoder *decoder) {
    double n_weights = 0;
    for (const LinearShape *linear_id = decoder->shape.linears;
         linear_id < decoder->shape.linears + N_LINEARS; linear_id++)
        n_weights +=
            (double)decoder->shape.n_layers * linear_id->n_in * linear_shape_n_out(linear_id);
    return (size_t)fmin(fmax(WORK / n_weights, MIN_TOKENS), decoder->n_positions);
}

static void drop_first(Ids *ids, size_t n) {
    ids->n -= n;
    if (n) memmove(ids->items, ids->items + n, ids->n * sizeof *ids->items);
}

/* A recorded prompt spells out what the tokenizer would put before any text. */
static bool encode_prompt(Tokenizer *tokenizer, Ids *ids, const char *text, Error *err) {
    if (!tokenizer_encode(tokenizer, ids, "", err)) return false;
    size_t n_opening = ids->n;
    ids->n = 0;
    if (!tokenizer_encode(tokenizer, ids, text, err)) return false;
    drop_first(ids, n_opening);
    return true;
}

/* Adds the turn if there is room. One that alone is too long loses the start of its prompt. */
static bool add_turn(Turns *turns, Tokenizer *tokenizer, const char *prompt_text,
                     const char *response_text, bool *is_full, Error *err) {
    Ids prompt = {0}, ids = {0};
    bool ok = encode_prompt(tokenizer, &prompt, prompt_text, err) &&
              tokenizer_encode_plain(tokenizer, &ids, response_text, err);
    ids.n = MIN(ids.n, turns->max_tokens / 2);
    drop_first(&prompt, prompt.n - MIN(prompt.n, turns->max_tokens - ids.n));
    *is_full = turns->n_tokens + prompt.n + ids.n > turns->max_tokens;
    if (ok && !*is_full && prompt.n && ids.n) {
        Response response = {0};
        for (size_t i = 0; i < ids.n; i++) response_add(&response, ids.items[i], 0, 0, NULL, 0);
        turns->n_tokens += prompt.n + ids.n;
        VEC_PUSH(&turns->responses, response);
        VEC_PUSH(&turns->prompts, prompt);
    } else {
        VEC_FREE(&prompt);
    }
    VEC_FREE(&ids);
    return ok;
}

/* In a shuffled order, since neighbours in the record share their task. */
static bool choose_turns(Turns *turns, Drift *drift, Tokenizer *tokenizer, const Recorded *recorded,
                         Error *err) {
    int32_t *order = NEW_ARRAY(int32_t, recorded->prompts.n);
    rng_permutation(&(Rng){0}, order, recorded->prompts.n);
    bool ok = true, is_full = false;
    for (size_t i = 0; ok && !is_full && i < recorded->prompts.n; i++)
        ok = add_turn(turns, tokenizer, recorded->prompts.items[order[i]],
                      recorded->responses.items[order[i]], &is_full, err);
    free(order);
    drift->n_turns = turns->prompts.n;
    return ok && (drift->n_turns ||
                  add_turn(turns, tokenizer, FIXED_PROMPT, FIXED_RESPONSE, &is_full, err));
}

static void turns_free(Turns *turns) {
    for (size_t i = 0; i < turns->prompts.n; i++) {
        VEC_FREE(&turns->prompts.items[i]);
        response_free(&turns->responses.items[i]);
    }
    VEC_FREE(&turns->prompts);
    VEC_FREE(&turns->responses);
}

/* Appends the log-probability of each of the tree's targets. */
static bool score_tree(Floats *logprobs, Decoder *decoder, const Adapter *adapter, const Tree *tree,
                       Error *err) {
    TrainPassSizes sizes = {.max_tokens = (int)MAX(tree->forest.ids.n, tree->targets.n),
                            .n_vocab = decoder->shape.n_vocab,
                            .rank = adapter ? adapter->rank : 0};
    Workload workload = decoder_workload(decoder, sizes.max_tokens, 0, sizes.rank);
    Arena arena = {.device = decoder->device};
    train_pass_destroy(train_pass_create(&arena, decoder, &sizes));
    if (!decoder_stream(decoder, err) || !device_reserve(decoder->device, &workload, err) ||
        !arena_open(&arena, arena.n_used, "activations", err))
        return false;
    TrainPass *train_pass = train_pass_create(&arena, decoder, &sizes);
    const TokenScore *scores =
        train_pass_collect(train_pass, train_pass_start(train_pass, tree, adapter, 1, NULL), err);
    bool ok = scores != NULL;
    for (size_t i = 0; ok && i < tree->targets.n; i++) VEC_PUSH(logprobs, scores[i].logprob);
    train_pass_destroy(train_pass);
    arena_close(&arena);
    return ok && (floats_are_finite(logprobs->items, logprobs->n) ||
                  error_set(err, "the logits of %s are not finite", decoder->name));
}

static bool compare(Drift *drift, Trained *trained, const Tree *tree, const char *merged_folder,
                    Error *err) {
    Floats before = {0}, after = {0};
    bool ok = score_tree(&before, trained->decoder, trained->adapter, tree, err);
    trained_drop_model(trained);
    Decoder *merged = NULL;
    ok = ok &&
         decoder_open(&merged, trained->device, merged_folder, TRAINED_MAX_TOKENS, true, err) &&
         score_tree(&after, merged, NULL, tree, err);
    decoder_destroy(merged);
    drift->n_tokens = MIN(before.n, after.n);
    for (size_t i = 0; i < drift->n_tokens; i++) {
        double gap = fabs((double)after.items[i] - before.items[i]);
        drift->mean += gap / (double)drift->n_tokens;
        drift->max = fmax(drift->max, gap);
    }
    VEC_FREE(&before);
    VEC_FREE(&after);
    return ok;
}

bool drift_measure(Drift *drift, Trained *trained, const Recorded *recorded,
                   const char *merged_folder, Error *err) {
    *drift = (Drift){0};
    Turns turns = {.max_tokens = count_affordable_tokens(trained->decoder)};
    Examples examples = {0};
    Tree tree = {0};
    bool ok = choose_turns(&turns, drift, trained->vocabulary.tokenizer, recorded, err);
    if (ok) {
        for (size_t i = 0; i < turns.prompts.n; i++)
            VEC_PUSH(&examples, (Example){.prompt = &turns.prompts.items[i],
                                          .response = &turns.responses.items[i]});
        examples_sort(&examples);
        tree_build(&tree, examples.items, examples.n, turns.max_tokens);
        ok = compare(drift, trained, &tree, merged_folder, err);
    }
    tree_free(&tree);
    VEC_FREE(&examples);
    turns_free(&turns);
    return ok;
}
