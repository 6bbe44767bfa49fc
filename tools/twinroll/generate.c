/* generate.c: `twinroll generate`. */
#include "engine/base/rng.h"
#include "engine/inference/scheduler.h"
#include "tools/twinroll/shared/offline_batch.h"

typedef struct {
    double temperature, top_p;
    int top_k, max_tokens;
    Strings stop;
} SamplingOptions;

/* The keys of a line's "sampling_params", whose defaults are the command's options. */
#define ROWS_OF SamplingOptions
static const ConfigRow SAMPLING_ROWS[] = {
    NUMBER_ROW(temperature, "temperature", 0, 0, 100, 0, ""),
    NUMBER_ROW(top_p, "top_p", 1, 1e-9, 1, 0, ""),
    INTEGER_ROW(top_k, "top_k", 0, 0, 1000000000, 0, ""),
    INTEGER_ROW(max_tokens, "max_tokens", 0, 1, 1000000, 0, ""),
    LIST_ROW(stop, "stop", 0, ""),
    {0},
};

/* Of one line. */
typedef struct {
    SamplingOptions options;
    SamplingParams params; /* it borrows from those */
    Response response;
    Text text;
} Completion;

static bool read_option(Config config, const Args *args, const char *name, const char *key,
                        Error *err) {
    const char *value = args_option(args, name);
    if (!value) return true;
    AUTO_FREE char *assignment = text_format("%s=%s", key, value);
    return config_override(config, assignment, err) || error_wrap(err, "%s", name);
}

/* The command's options, overridden by `json` if that is not NULL. */
static bool read_params(Completion *completion, const OfflineBatch *batch, const Args *args,
                        const cJSON *json, Error *err) {
    SamplingOptions *options = &completion->options;
    Config config = CONFIG_OF(SAMPLING_ROWS, options);
    config_init(config);
    options->temperature = batch->settings.engine.eval.temperature;
    options->max_tokens = batch->settings.engine.rollout.max_response_tokens;
    for (int i = 0; i < args->n_repeats; i++) strings_add(&options->stop, args->repeats[i]);
    if (!read_option(config, args, "--top-p", "top_p", err) ||
        !read_option(config, args, "--top-k", "top_k", err) ||
        (json && !config_apply(config, json, err)))
        return false;
    VEC_PUSH(&options->stop, NULL);
    completion->params = (SamplingParams){.temperature = (float)options->temperature,
                                          .top_p = (float)options->top_p,
                                          .top_k = options->top_k,
                                          .max_tokens = options->max_tokens,
                                          .stops = (const char *const *)options->stop.items};
    return sampling_params_check(&completion->params, err);
}

static void completion_free(Completion *completion) {
    config_free(CONFIG_OF(SAMPLING_ROWS, &completion->options));
    response_free(&completion->response);
    VEC_FREE(&completion->text);
}

static bool prepare(OfflineBatch *batch, Completion *completions, const Args *args, Error *err) {
    Completion common = {0};
    bool ok = read_params(&common, batch, args, NULL, err);
    completion_free(&common);
    if (!ok || !offline_tokenize(batch, err)) return false;
    int max_tokens = 0;
    for (size_t i = 0; i < batch->lines.n; i++) {
        const InputLine *line = &batch->lines.items[i];
        if (line->ids.n == 0)
            return error_set(err, "stdin, line %zu: there is no token to continue from",
                             line->number);
        if (!read_params(&completions[i], batch, args, json_get(line->json, "sampling_params"),
                         err))
            return error_wrap(err, "stdin, line %zu: sampling_params", line->number);
        max_tokens = MAX(max_tokens, completions[i].params.max_tokens);
    }
    return offline_load(batch, (EngineUse){.samples = true}, max_tokens, err);
}

static bool generate(const OfflineBatch *batch, Completion *completions, Error *err) {
    const Engine *engine = batch->engine;
    scheduler_set_weights(engine->scheduler, policy_model(&engine->policy), 0);
    for (size_t i = 0; i < batch->lines.n; i++) {
        Request request = {.prompt = &batch->lines.items[i].ids,
                           .params = completions[i].params,
                           .response = &completions[i].response,
                           .text = &completions[i].text};
        int room = engine->policy.decoder->n_positions - (int)request.prompt->n;
        request.params.max_tokens = MIN(request.params.max_tokens, room);
        request.params.key = rng_derive((uint64_t)batch->settings.engine.seed, i);
        if (!scheduler_submit(engine->scheduler, &request, err)) return false;
    }
    bool ok = scheduler_finish(engine->scheduler, err);
    for (size_t i = 0; ok && i < batch->lines.n; i++)
        ok = offline_print("text", cJSON_CreateString(completions[i].text.items), NULL, NULL, err);
    return ok;
}

static int command_generate(const Args *args) {
    OfflineBatch batch;
    offline_init(&batch);
    batch.settings.engine.eval.temperature = 0;
    Error err;
    bool is_open = offline_open(&batch, args, &err);
    AUTO_FREE Completion *completions = NEW_ARRAY(Completion, batch.lines.n);
    int status = STATUS_DONE;
    if (!is_open || !prepare(&batch, completions, args, &err))
        status = command_fail(STATUS_BAD_INPUT, &err);
    else if (!generate(&batch, completions, &err))
        status = command_fail(STATUS_FAILED, &err);
    for (size_t i = 0; i < batch.lines.n; i++) completion_free(&completions[i]);
    offline_close(&batch);
    return status;
}

static const Option OPTIONS[] = {
    OFFLINE_MODEL_OPTION,
    OFFLINE_ADAPTER_OPTION,
    OFFLINE_DEVICE_OPTION,
    OFFLINE_CHAT_OPTIONS,
    {"--max-tokens N", "The longest answer (512)", "rollout.max_response_tokens"},
    {"--temperature T", "Of sampling (0: greedy, which ignores --top-k and --top-p)",
     "eval.temperature"},
    {"--top-k K", "Samples among the K likeliest tokens (0: all)", NULL},
    {"--top-p P", "Samples among the likeliest whose probability reaches P (1)", NULL},
    {"--stop TEXT...", "An answer ends before this; may be repeated", NULL},
    {"--seed N", "Of the random draws (0)", "seed"},
    {0},
};

const Command COMMAND_GENERATE = {
    .name = "generate",
    .arguments = "--model M [OPTION...]",
    .summary = "Reads JSON Lines of {\"text\"} or {\"messages\"}, and writes {\"text\"}.",
    .options = OPTIONS,
    .example = "--model HuggingFaceTB/SmolLM2-135M-Instruct --max-tokens 20 <chats.jsonl",
    .run = command_generate,
};
