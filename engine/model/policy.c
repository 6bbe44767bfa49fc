#include "engine/model/policy.h"

#include "engine/model/formats/peft.h"
#include "engine/model/formats/shards.h"

static const char *const WEIGHTS_NAMES[] = {[WEIGHTS_LORA] = "lora", [WEIGHTS_ALL] = "all", NULL};

#define ROWS_OF PolicyOptions
const ConfigRow POLICY_ROWS[] = {
    MODEL_ROW(model, "model", "", 0,
              "The policy: a Hugging Face folder, or a hub name in the local cache."),
    NESTED_ROWS(chat, CHAT_ROWS),
    CHOICE_ROW(weights, "train.weights", WEIGHTS_LORA, WEIGHTS_NAMES, KEY_FIXED,
               "What is trained: a LoRA adapter, or all the weights (full fine-tuning)."),
    INTEGER_ROW(lora_rank, "lora.rank", 32, 1, 256, KEY_FIXED,
                "Rank of the adapter on every linear layer."),
    NUMBER_ROW(lora_alpha, "lora.alpha", 0, 0, 1e6, KEY_FIXED,
               "The adapter is scaled by alpha / rank. 0 takes the rank."),
    PATH_ROW(lora_init, "lora.init", "", 0,
             "A PEFT adapter, or a run's newest checkpoint, to start from, which is then "
             "also the KL reference. Its rank and alpha replace those above."),
    {0},
};

static bool open_trained(Policy *policy, const char *folder, Error *err) {
    return shards_are_in(folder) ? decoder_tune(policy->decoder, folder, err)
                                 : peft_open(&policy->adapter, policy->decoder, folder, err);
}

bool policy_open(Policy *policy, Device *device, const char *model, const char *trained_folder,
                 int n_positions, Error *err) {
    Vocabulary *vocabulary = &policy->vocabulary;
    return decoder_open(&policy->decoder, device, model, n_positions, true, err) &&
           (vocabulary->tokenizer || vocabulary_open(vocabulary, model, err)) &&
           vocabulary_check_rows(vocabulary->tokenizer, policy->decoder->shape.n_vocab, model,
                                 err) &&
           (!*trained_folder || open_trained(policy, trained_folder, err));
}

void policy_close(Policy *policy) {
    adapter_destroy(policy->adapter);
    decoder_destroy(policy->decoder);
    vocabulary_close(&policy->vocabulary);
    *policy = (Policy){0};
}
