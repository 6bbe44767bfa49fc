#include "engine/train/options.h"

#define ROWS_OF EvalOptions
const ConfigRow EVAL_ROWS[] = {
    INTEGER_ROW(every, "eval.every", 10, 0, 999999, 0,
                "Steps between validations, which also come first and last. 0 never validates."),
    INTEGER_ROW(tasks, "eval.tasks", 128, 1, 1000000, 0,
                "Validation tasks, or all there are if that is fewer."),
    NUMBER_ROW(temperature, "eval.temperature", 0.4, 0, 100, KEY_VALIDATION,
               "Sampling temperature in validation. 0 is greedy."),
    INTEGER_ROW(trials, "eval.trials", 1, 1, 1000, 0,
                "For the eval command with tips: tries at each task, with new tips written "
                "after each."),
    INTEGER_ROW(samples, "eval.samples", 1, 1, 1024, 0,
                "For the eval command: episodes of each task. Above 1, it also gives pass@k."),
    {0},
};
#undef ROWS_OF

#define ROWS_OF StepOptions
const ConfigRow STEP_ROWS[] = {
    INTEGER_ROW(num_iterations, "train.num_iterations", 1, 1, 1000, KEY_TRAINING,
                "Passes over a step's mini-batches. In each, the ratio is to the policy that "
                "sampled them."),
    FLAG_ROW(filter_groups, "train.filter_groups", false, KEY_TRAINING,
             "DAPO's dynamic sampling: a group whose rewards are all equal gives its place in the "
             "update to a fresh one."),
    INTEGER_ROW(max_num_gen_batches, "train.max_num_gen_batches", 10, 1, 1000, KEY_TRAINING,
                "For filter_groups: the most batches in a step, with the first. The last is "
                "trained on as it is."),
    {0},
};
#undef ROWS_OF

#define ROWS_OF SftOptions
const ConfigRow SFT_ROWS[] = {
    PATH_ROW(data, "sft.data", "", KEY_FIXED,
             "JSON Lines of episodes or chats: a file, a folder of them, or a run."),
    STRING_ROW(digest, "sft.digest", "", KEY_FIXED | KEY_TRAINING,
               "Written by sft, to notice on resuming that the data has changed."),
    FLAG_ROW(successes_only, "sft.successes_only", true, KEY_FIXED | KEY_TRAINING,
             "Leave out episodes that were not won."),
    INTEGER_ROW(epochs, "sft.epochs", 2, 1, 10000, KEY_FIXED | KEY_TRAINING,
                "Passes over the data."),
    INTEGER_ROW(batch, "sft.batch", 16, 1, 1000000, KEY_FIXED | KEY_TRAINING,
                "Episodes or chats per update."),
    NUMBER_ROW(lr, "sft.lr", 2e-4, 0, 10, KEY_TRAINING,
               "AdamW's first learning rate, which falls in a line towards 0. With "
               "train.weights=all, the default is 2e-5."),
    {0},
};
#undef ROWS_OF

#define ROWS_OF EngineOptions
const ConfigRow ENGINE_ROWS[] = {
    NESTED_ROWS(policy, POLICY_ROWS),
    INTEGER_ROW(seed, "seed", 0, 0, 2147483647, KEY_FIXED | KEY_VALIDATION,
                "Decides the training tasks, the samples and the adapter's first weights."),
    NESTED_ROWS(device, DEVICE_ROWS),
    NESTED_ROWS(cluster, CLUSTER_ROWS),
    NESTED_ROWS(run, RUN_ROWS),
    NESTED_ROWS(eval, EVAL_ROWS),
    NESTED_ROWS(rollout, ROLLOUT_ROWS),
    NESTED_ROWS(inference, INFERENCE_ROWS),
    NESTED_ROWS(advantage, ADVANTAGE_ROWS),
    NESTED_ROWS(update, UPDATE_ROWS),
    NESTED_ROWS(optimiser, OPTIMISER_ROWS),
    NESTED_ROWS(schedule, SCHEDULE_ROWS),
    NESTED_ROWS(step, STEP_ROWS),
    NESTED_ROWS(sft, SFT_ROWS),
    MODEL_ROW(embedder, "skills.embedder", "sentence-transformers/all-MiniLM-L6-v2", KEY_FIXED,
              "The embedding model, for skills and tips: BERT-like or Qwen3-Embedding."),
    {0},
};

bool engine_options_suit_defaults(EngineOptions *options) {
    bool is_full = options->policy.weights == WEIGHTS_ALL;
    if (is_full) {
        options->optimiser.lr = 1e-6;
        options->sft.lr = 2e-5;
    }
    options->rollout.max_episodes *= 1 + options->rollout.max_staleness;
    return is_full || options->rollout.max_staleness;
}
