/* target.h: the parsers that are fuzzed, and what their harnesses share. A harness reads an input
 * as the program would, uses the result a little, and aborts if a promise is broken. */
#ifndef TESTS_FUZZ_TARGET_H
#define TESTS_FUZZ_TARGET_H
#include "engine/base/json.h"
#include "tests/fuzz/input.h"

typedef struct {
    const char *name; /* also of its folder of seeds */
    bool (*read)(const Input *input, Error *err);
    int n_quick_runs;  /* in test_fuzz */
    const char *words; /* for mutations, beside those in the input; with spaces between */
} FuzzTarget;

extern const FuzzTarget JSON_TARGET, CONFIG_TARGET, METRICS_TARGET, EPISODES_TARGET;
extern const FuzzTarget TOKENIZER_TARGET, TEMPLATE_TARGET, RESPONSE_TARGET;
extern const FuzzTarget SAFETENSORS_TARGET, MODEL_TARGET, EMBEDDER_TARGET, CHECKPOINT_TARGET;
extern const FuzzTarget BANK_TARGET, SKILL_MD_TARGET, TIPS_TARGET, CHANGES_TARGET,
    API_ANSWER_TARGET;
extern const FuzzTarget ALFWORLD_TARGET, WORKER_TARGET;
extern const FuzzTarget QUESTIONS_TARGET, CORPUS_TARGET, SEARCH_REPLY_TARGET;
extern const FuzzTarget REQUEST_TARGET, CONVERSATION_TARGET, REPLY_TARGET;

/* Ends with NULL. */
extern const FuzzTarget *const TARGETS[];

/* Returns whether the input was accepted. A refusal must say why. */
bool target_run(const FuzzTarget *target, const Input *input, Error *err);

__attribute__((noreturn)) void target_abort(const char *file, int line, const char *cause);
#define REQUIRE(condition) ((condition) ? (void)0 : target_abort(__FILE__, __LINE__, #condition))
#define REQUIRE_OK(call, err) ((call) ? (void)0 : target_abort(__FILE__, __LINE__, (err)->message))

void require_utf8(const char *text);
/* Deletes both. */
void require_same_json(cJSON *a, cJSON *b);

#endif
