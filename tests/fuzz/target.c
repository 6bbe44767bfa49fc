#include "tests/fuzz/target.h"

#include <stdio.h>

const FuzzTarget *const TARGETS[] = {&JSON_TARGET,
                                     &CONFIG_TARGET,
                                     &METRICS_TARGET,
                                     &EPISODES_TARGET,
                                     &TOKENIZER_TARGET,
                                     &TEMPLATE_TARGET,
                                     &RESPONSE_TARGET,
                                     &SAFETENSORS_TARGET,
                                     &MODEL_TARGET,
                                     &EMBEDDER_TARGET,
                                     &CHECKPOINT_TARGET,
                                     &BANK_TARGET,
                                     &SKILL_MD_TARGET,
                                     &TIPS_TARGET,
                                     &CHANGES_TARGET,
                                     &API_ANSWER_TARGET,
                                     &ALFWORLD_TARGET,
                                     &WORKER_TARGET,
                                     &QUESTIONS_TARGET,
                                     &CORPUS_TARGET,
                                     &SEARCH_REPLY_TARGET,
                                     &REQUEST_TARGET,
                                     &CONVERSATION_TARGET,
                                     &REPLY_TARGET,
                                     NULL};

bool target_run(const FuzzTarget *target, const Input *input, Error *err) {
    err->message[0] = '\0';
    bool ok = target->read(input, err);
    REQUIRE(ok || err->message[0]);
    return ok;
}

void target_abort(const char *file, int line, const char *cause) {
    fprintf(stderr, "%s:%d: %s\n", file, line, cause);
    abort();
}

void require_utf8(const char *text) {
    char *repaired = text_repair(text, strlen(text));
    REQUIRE(text_equal(repaired, text));
    free(repaired);
}

void require_same_json(cJSON *a, cJSON *b) {
    char *of_a = json_print(a, false), *of_b = json_print(b, false);
    REQUIRE(text_equal(of_a, of_b));
    free(of_a);
    free(of_b);
    cJSON_Delete(a);
    cJSON_Delete(b);
}
