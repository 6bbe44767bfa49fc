/* score.c: `twinroll score`. As in transformers, the softmax is over every row of the head. */
#include "engine/learn/scoring.h"
#include "tools/twinroll/shared/offline_batch.h"

/* Each line is scored as the response to its own first token. */
static bool score_lines(const OfflineBatch *batch, Error *err) {
    AUTO_FREE Ids *prompts = NEW_ARRAY(Ids, batch->lines.n);
    AUTO_FREE Response *responses = NEW_ARRAY(Response, batch->lines.n);
    AUTO_FREE float **scored = NEW_ARRAY(float *, batch->lines.n);
    AUTO_FREE Examples examples = {0};
    for (size_t i = 0; i < batch->lines.n; i++) {
        const Ids *ids = &batch->lines.items[i].ids;
        prompts[i] = (Ids){.items = ids->items, .n = 1};
        for (size_t t = 1; t < ids->n; t++)
            response_add(&responses[i], ids->items[t], 0, 0, NULL, 0);
        scored[i] = responses[i].logprobs.items;
        VEC_PUSH(&examples, (Example){.prompt = &prompts[i], .response = &responses[i]});
    }
    bool ok = scoring_run(batch->engine->train_pass, scored, &(size_t){0}, &examples,
                          policy_model(&batch->engine->policy), 1, err);
    for (size_t i = 0; i < batch->lines.n; i++) {
        const Floats *logprobs = &responses[i].logprobs;
        ok = ok && (floats_are_finite(logprobs->items, logprobs->n) ||
                    error_set(err, "the model's logits are not finite: its weights are damaged"));
        ok = ok &&
             offline_print("ids", json_from_ids(&batch->lines.items[i].ids), "logprobs",
                           logprobs->n ? cJSON_CreateFloatArray(logprobs->items, (int)logprobs->n)
                                       : cJSON_CreateArray(),
                           err);
        response_free(&responses[i]);
    }
    return ok;
}

static int command_score(const Args *args) {
    AUTO(offline_close) OfflineBatch batch;
    offline_init(&batch);
    Error err;
    if (!offline_open(&batch, args, &err) || !offline_tokenize(&batch, &err) ||
        !offline_load(&batch, (EngineUse){.scores = true}, 0, &err))
        return command_fail(STATUS_BAD_INPUT, &err);
    return score_lines(&batch, &err) ? STATUS_DONE : command_fail(STATUS_FAILED, &err);
}

static const Option OPTIONS[] = {
    OFFLINE_MODEL_OPTION, OFFLINE_ADAPTER_OPTION, OFFLINE_DEVICE_OPTION, OFFLINE_CHAT_OPTIONS, {0},
};

const Command COMMAND_SCORE = {
    .name = "score",
    .arguments = "--model M [OPTION...]",
    .summary =
        "Reads JSON Lines of {\"text\"} or {\"messages\"}, and writes {\"ids\", \"logprobs\"}.",
    .options = OPTIONS,
    .example = "--model HuggingFaceTB/SmolLM2-135M-Instruct --adapter runs/quickstart <texts.jsonl",
    .run = command_score,
};
