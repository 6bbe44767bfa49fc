/* passes.c: times prefill, decode and training, each alone. */
#include <math.h>

#include "tools/twinroll/bench/bench.h"

typedef struct {
    const Bench *bench;
    Engine *engine;
    int n;
    Ids *prompts;
    Response *responses;
    Examples examples; /* of those two */
    Outputs outputs;
} Sequences;

static Sequences sequences_create(const Bench *bench, int n, int n_prompt_tokens) {
    Sequences sequences = {.bench = bench,
                           .engine = bench->engine,
                           .n = n,
                           .prompts = NEW_ARRAY(Ids, n),
                           .responses = NEW_ARRAY(Response, n)};
    for (int s = 0; s < n; s++) {
        bench_add_tokens(bench, &sequences.prompts[s], (size_t)s, n_prompt_tokens);
        VEC_PUSH(&sequences.examples,
                 example_make(&sequences.prompts[s], &sequences.responses[s], LOSS_CROSS_ENTROPY));
    }
    return sequences;
}

static void sequences_free(Sequences *sequences) {
    for (int s = 0; s < sequences->n; s++) {
        VEC_FREE(&sequences->prompts[s]);
        response_free(&sequences->responses[s]);
    }
    free(sequences->prompts);
    free(sequences->responses);
    VEC_FREE(&sequences->examples);
    outputs_close(&sequences->outputs);
}

/* Warms up, times, and frees the sequences. */
static bool measure(Timing *out, Sequences *sequences, bool (*run)(void *, Error *), Cost cost,
                    Error *err) {
    const Bench *bench = sequences->bench;
    Work work = {bench->device, bench->engine->cluster, run, sequences, cost};
    bool ok = outputs_open(&sequences->outputs, bench, err) && run(sequences, err) &&
              timing_repeat(out, &work, bench->sizes.repeats, err);
    if (ok) outputs_add_batch(&sequences->outputs, &sequences->examples);
    ok = ok && outputs_write(&sequences->outputs, err);
    sequences_free(sequences);
    return ok;
}

static bool respond(Sequences *sequences, Error *err) {
    Scheduler *scheduler = sequences->engine->scheduler;
    for (int s = 0; s < sequences->n; s++) {
        response_free(&sequences->responses[s]);
        Request request = {
            .prompt = &sequences->prompts[s],
            .params = {.max_tokens = sequences->bench->options.rollout.max_response_tokens},
            .response = &sequences->responses[s]};
        if (!scheduler_submit(scheduler, &request, err)) return false;
    }
    return scheduler_finish(scheduler, err);
}

static bool prefill(void *user, Error *err) {
    Sequences *sequences = user;
    scheduler_set_weights(sequences->engine->scheduler, policy_model(&sequences->engine->policy),
                          0);
    return respond(sequences, err);
}

bool bench_prefill(const Bench *bench, Timing *out, Error *err) {
    const Engine *engine = bench->engine;
    const SchedulerSizes *sizes = &engine->plan.scheduler;
    int length = bench->sizes.length;
    int n = MIN(MAX(1, sizes->batch_tokens / length), sizes->max_sequences);
    Load load = {(double)n * length, n * cost_count_pairs(0, length), n};
    Cost cost = {load.n_tokens, cost_forward_flops(policy_model(&engine->policy), load),
                 cost_weight_bytes(policy_model(&engine->policy))};
    Sequences sequences = sequences_create(bench, n, length);
    return measure(out, &sequences, prefill, cost, err);
}

/* The warm-up leaves the prompts in the cache. Each run changes their last token, so that it finds
 * all that comes before that and nothing after. */
static bool decode(void *user, Error *err) {
    Sequences *sequences = user;
    int n_vocab = tokenizer_size(sequences->engine->policy.vocabulary.tokenizer);
    for (Ids *prompt = sequences->prompts; prompt < sequences->prompts + sequences->n; prompt++)
        VEC_LAST(prompt) = (VEC_LAST(prompt) + 1) % n_vocab;
    return respond(sequences, err);
}

bool bench_decode(const Bench *bench, Timing *out, Error *err) {
    const Engine *engine = bench->engine;
    int n = bench->sizes.batch, context = bench->sizes.context, n_passes = bench->sizes.passes;
    double n_tokens = (double)n * n_passes;
    Load load = {n_tokens, n * cost_count_pairs(context, context + n_passes), n_tokens};
    Cost cost = {n_tokens, cost_forward_flops(policy_model(&engine->policy), load),
                 n_passes * cost_weight_bytes(policy_model(&engine->policy)) +
                     cost_cache_bytes(engine->policy.decoder, n_tokens, load.n_pairs)};
    Sequences sequences = sequences_create(bench, n, context + 1);
    scheduler_set_weights(engine->scheduler, policy_model(&engine->policy), 0);
    /* A recurrent model takes its snapshot only once it has seen the prompts fork. */
    if (!decoder_is_recurrent(engine->policy.decoder) || decode(&sequences, err))
        return measure(out, &sequences, decode, cost, err);
    sequences_free(&sequences);
    return false;
}

static bool train(void *user, Error *err) {
    Sequences *sequences = user;
    const Learner *learner = &sequences->engine->learner;
    const EngineOptions *options = sequences->engine->options;
    UpdateStats stats = {0};
    if (!update_accumulate(learner, &sequences->examples, options->rollout.temperature, &stats,
                           err))
        return false;
    outputs_keep_gradient(&sequences->outputs, &stats);
    return update_apply(learner, options->optimiser.lr, &stats, err) &&
           (stats.n_updates == 1 || error_set(err, "the gradient is not finite"));
}

bool bench_train(const Bench *bench, Timing *out, Error *err) {
    const Engine *engine = bench->engine;
    int length = bench->sizes.length, n = engine->plan.train_pass.max_tokens / length;
    int n_scored = MAX(1, (int)lround(bench->sizes.scored * length));
    /* The last token is a target and no input. */
    Sequences sequences = sequences_create(bench, n, length + 1);
    for (int s = 0; s < n; s++) {
        Ids *prompt = &sequences.prompts[s];
        prompt->n -= (size_t)n_scored;
        for (size_t i = prompt->n; i <= (size_t)length; i++)
            response_add(&sequences.responses[s], prompt->items[i], 0, 0, NULL, 0);
    }
    Load load = {(double)n * length, n * cost_count_pairs(0, length), (double)n * n_scored};
    Cost cost = {load.n_tokens, cost_training_flops(policy_model(&engine->policy), load),
                 2 * cost_weight_bytes(policy_model(&engine->policy))};
    return measure(out, &sequences, train, cost, err);
}
