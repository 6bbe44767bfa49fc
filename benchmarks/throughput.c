/* throughput.c: times prefill, decode and LoRA training through the engine, with nothing shared.
 *
 *   throughput [--shape NAME] model=FOLDER [key=value...]
 *
 * --shape first writes random weights to FOLDER. With L = rollout.max_prompt_tokens:
 *   prefill  rollout.batch_tokens / L prompts of L tokens, and one token sampled after each;
 *   decode   rollout.max_episodes sequences, from L / 2 tokens, for rollout.max_response_tokens - 1
 *            passes after the one that ends the prompts;
 *   train    forward and backward on train.microbatch_tokens / L sequences of L tokens, the last
 *            quarter of each scored over the whole vocabulary.
 * Prints a line of JSON with tokens per second, and results that a peer can check. */
#include <math.h>

#include "benchmarks/random_model.h"
#include "engine/base/log.h"
#include "engine/cluster/devices.h"
#include "engine/train/engine.h"
#include "tools/twinroll/commands/commands.h"

static const char DEFAULTS[] =
    "{\"chat.format\": \"chatml\", \"lora.rank\": 16, \"train\": {\"kl\": 0, \"entropy\": 0, "
    "\"microbatch_tokens\": 1024},"
    " \"rollout\": {\"max_prompt_tokens\": 512, \"max_response_tokens\": 17, \"batch_tokens\": "
    "512, \"max_episodes\": 32}}";

enum { N_REPEATS = 3 }; /* after a warm-up; the fastest counts */

typedef struct {
    Ids *prompts;
    Response *responses;
    int n;
} Sequences;

/* compare.py makes the same tokens. No two sequences start alike. */
static int32_t token_at(const Engine *engine, int sequence, int position) {
    return (int32_t)(((int64_t)sequence + 7919LL * position * (position + sequence)) %
                     engine->decoder->shape.n_vocab);
}

static Sequences sequences_create(const Engine *engine, int n, int n_prompt_tokens) {
    Sequences sequences = {NEW_ARRAY(Ids, n), NEW_ARRAY(Response, n), n};
    for (int s = 0; s < n; s++)
        for (int i = 0; i < n_prompt_tokens; i++)
            VEC_PUSH(&sequences.prompts[s], token_at(engine, s, i));
    return sequences;
}

static void sequences_free(Sequences *sequences) {
    for (int s = 0; s < sequences->n; s++) {
        VEC_FREE(&sequences->prompts[s]);
        response_free(&sequences->responses[s]);
    }
    free(sequences->prompts);
    free(sequences->responses);
}

/* Samples greedily, with the adapter, and keeps the cache. */
static bool submit(Engine *engine, Sequences *sequences, int max_tokens, Error *err) {
    for (int s = 0; s < sequences->n; s++) {
        response_free(&sequences->responses[s]);
        Request request = {.prompt = &sequences->prompts[s],
                           .rules = {.max_tokens = max_tokens},
                           .response = &sequences->responses[s]};
        if (!sampler_submit(engine->sampler, &request, err)) return false;
    }
    return true;
}

static void add_results(cJSON *results, const char *phase, double n_tokens, double seconds,
                        double logprob) {
    cJSON *json = cJSON_AddObjectToObject(results, phase);
    cJSON_AddNumberToObject(json, "tokens_per_s", n_tokens / seconds);
    cJSON_AddNumberToObject(json, "check", logprob);
}

static double mean_last_logprob(const Sequences *sequences) {
    double sum = 0;
    for (int s = 0; s < sequences->n; s++)
        if (sequences->responses[s].logprobs.n) sum += VEC_LAST(&sequences->responses[s].logprobs);
    return sum / sequences->n;
}

static bool time_prefill(Engine *engine, cJSON *results, Error *err) {
    int length = engine->settings->rollout_max_prompt_tokens;
    Sequences sequences =
        sequences_create(engine, MAX(1, engine->plan.sampler.batch_tokens / length), length);
    double best = 1e30;
    bool ok = true;
    for (int repeat = 0; ok && repeat <= N_REPEATS; repeat++) {
        sampler_begin(engine->sampler, engine->adapter, 0);
        double start = clock_seconds();
        ok = submit(engine, &sequences, 1, err) && sampler_finish(engine->sampler, err);
        double seconds = clock_seconds() - start;
        if (repeat) best = MIN(best, seconds);
    }
    add_results(results, "prefill", (double)sequences.n * length, best,
                mean_last_logprob(&sequences));
    sequences_free(&sequences);
    return ok;
}

/* The prompts go through first, so that all sequences then start together from the cache. */
static bool time_decode(Engine *engine, cJSON *results, Error *err) {
    const Settings *settings = engine->settings;
    int n_tokens = settings->rollout_max_response_tokens;
    Sequences sequences = sequences_create(engine, settings->rollout_max_episodes,
                                           settings->rollout_max_prompt_tokens / 2);
    Users done = {0};
    sampler_begin(engine->sampler, engine->adapter, 0);
    bool ok = submit(engine, &sequences, 1, err) && sampler_finish(engine->sampler, err) &&
              submit(engine, &sequences, n_tokens, err) &&
              sampler_step(engine->sampler, &done, err);
    double start = clock_seconds();
    ok = ok && sampler_finish(engine->sampler, err);
    add_results(results, "decode", (double)sequences.n * (n_tokens - 1), clock_seconds() - start,
                mean_last_logprob(&sequences));
    VEC_FREE(&done);
    sequences_free(&sequences);
    return ok;
}

static bool time_training(Engine *engine, cJSON *results, Error *err) {
    int length = engine->settings->rollout_max_prompt_tokens,
        n_prompt_tokens = length - length / 4 + 1;
    Sequences sequences =
        sequences_create(engine, engine->plan.scorer.max_tokens / length, n_prompt_tokens);
    Examples examples = {0};
    for (int s = 0; s < sequences.n; s++) {
        for (int i = n_prompt_tokens; i <= length; i++)
            response_add(&sequences.responses[s], token_at(engine, s, i), 0, NULL, 0);
        VEC_PUSH(&examples, (Example){.prompt = &sequences.prompts[s],
                                      .response = &sequences.responses[s],
                                      .advantage = 1});
    }
    double best = 1e30;
    UpdateStats stats = {0};
    bool ok = true;
    for (int repeat = 0; ok && repeat <= N_REPEATS; repeat++) {
        stats = (UpdateStats){0};
        double start = clock_seconds();
        ok = update_accumulate(&engine->learner, &examples, &stats, err);
        double seconds = clock_seconds() - start;
        if (repeat) best = MIN(best, seconds);
    }
    ok = ok && update_apply(&engine->learner, &stats, err) &&
         ((stats.n_updates == 1 && isfinite(stats.gap)) ||
          error_set(err, "training gave numbers that are not finite"));
    /* The recorded log-probabilities are 0, so the gap is the trained one's size. */
    add_results(results, "train", (double)stats.n_nodes, best, -stats.gap / (double)stats.n_gaps);
    VEC_FREE(&examples);
    sequences_free(&sequences);
    return ok;
}

static bool read_arguments(Settings *settings, int argc, char **argv, Error *err) {
    const char *shape = NULL;
    cJSON *defaults = cJSON_Parse(DEFAULTS);
    settings_init(settings);
    bool ok = settings_apply(settings, defaults, err) &&
              args_take_value(&shape, &argc, argv, "--shape", err) &&
              args_override(settings, argc, argv, err) &&
              (!shape || random_model_write(settings->model, shape, err));
    cJSON_Delete(defaults);
    return ok;
}

static bool time_all(Engine *engine, Error *err) {
    engine->vocabulary.stop_ids.n = 0; /* every response runs to its limit */
    cJSON *results = cJSON_CreateObject();
    cJSON_AddStringToObject(results, "device", engine->decoder->device->description);
    bool ok = time_prefill(engine, results, err) && time_decode(engine, results, err) &&
              time_training(engine, results, err) && print_json_line(results, err);
    cJSON_Delete(results);
    return ok;
}

int main(int argc, char **argv) {
    Settings settings;
    Device *device = NULL;
    Engine *engine = NULL;
    Error err;
    int status = STATUS_DONE;
    if (!read_arguments(&settings, argc - 1, argv + 1, &err) ||
        !device_open(&device, NULL, &settings, &err) ||
        !engine_create(&engine, device, &settings, (EngineUse){.trains = true}, &err))
        status = command_fail(STATUS_BAD_INPUT, &err);
    else if (!time_all(engine, &err))
        status = command_fail(STATUS_FAILED, &err);
    engine_destroy(engine);
    if (device) device->close(device);
    settings_free(&settings);
    return status;
}
