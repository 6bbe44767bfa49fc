/* score.c: `twinroll score`. As in transformers, the softmax is over every row of the head. */
#include "tools/twinroll/shared/job.h"

/* Fills in the log-probabilities of responses[i], for the example of order i. */
static bool score_examples(TrainPass *train_pass, Response *responses, Examples *examples,
                           const Adapter *adapter, Error *err) {
    Tree tree = {0};
    bool ok = true;
    examples_sort(examples);
    for (size_t first = 0; ok && first < examples->n;) {
        first +=
            train_pass_build_tree(train_pass, &tree, examples->items + first, examples->n - first);
        const TokenScore *scores = train_pass_collect(
            train_pass, train_pass_start(train_pass, &tree, adapter, 1, NULL), err);
        ok = scores != NULL;
        for (size_t i = 0; ok && i < tree.targets.n; i++) {
            TargetSource source = tree_target_source(&tree, i);
            responses[source.example->order].logprobs.items[source.index] = scores[i].logprob;
        }
    }
    tree_free(&tree);
    return ok;
}

/* Each line is scored as the response to its own first token. */
static bool score_lines(const Job *job, Error *err) {
    Ids *prompts = NEW_ARRAY(Ids, job->lines.n);
    Response *responses = NEW_ARRAY(Response, job->lines.n);
    Examples examples = {0};
    for (size_t i = 0; i < job->lines.n; i++) {
        const Ids *ids = &job->lines.items[i].ids;
        prompts[i] = (Ids){.items = ids->items, .n = 1};
        for (size_t t = 1; t < ids->n; t++)
            response_add(&responses[i], ids->items[t], 0, 0, NULL, 0);
        VEC_PUSH(&examples, (Example){.prompt = &prompts[i], .response = &responses[i]});
    }
    bool ok = score_examples(job->engine->train_pass, responses, &examples,
                             job->engine->policy.adapter, err);
    for (size_t i = 0; i < job->lines.n; i++) {
        const Floats *logprobs = &responses[i].logprobs;
        ok = ok && (floats_are_finite(logprobs->items, logprobs->n) ||
                    error_set(err, "the model's logits are not finite: its weights are damaged"));
        ok = ok && job_print("ids", json_from_ids(&job->lines.items[i].ids), "logprobs",
                             logprobs->n ? cJSON_CreateFloatArray(logprobs->items, (int)logprobs->n)
                                         : cJSON_CreateArray(),
                             err);
        response_free(&responses[i]);
    }
    VEC_FREE(&examples);
    free(responses);
    free(prompts);
    return ok;
}

static int command_score(const Args *args) {
    Job job;
    job_init(&job);
    Error err;
    int status = STATUS_DONE;
    if (!job_open(&job, args, &err) || !job_tokenize(&job, &err) ||
        !job_load(&job, (EngineUse){.scores = true}, 0, &err))
        status = command_fail(STATUS_BAD_INPUT, &err);
    else if (!score_lines(&job, &err))
        status = command_fail(STATUS_FAILED, &err);
    job_close(&job);
    return status;
}

static const Option OPTIONS[] = {
    JOB_MODEL_OPTION, JOB_ADAPTER_OPTION, JOB_DEVICE_OPTION, JOB_CHAT_OPTIONS, {0},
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
