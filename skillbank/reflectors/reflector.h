/* reflector.h: what writes new skills. A reflector sees the agent's instructions and
 * transcripts only: no reasoning, no bank and nothing of an environment's hidden state. */
#ifndef SKILLBANK_REFLECTORS_REFLECTOR_H
#define SKILLBANK_REFLECTORS_REFLECTOR_H
#include "engine/base/json.h"
#include "engine/config/config.h"
#include "engine/rollout/memory.h"
#include "skillbank/transcript.h"

typedef struct {
    char *url, *model, *key_env;
    int max_tokens;
    bool schema;
    int concurrency;
    double timeout_s;
    int retries;
} ApiOptions;

typedef enum { REFLECTOR_CONTRAST, REFLECTOR_SELF, REFLECTOR_API } ReflectorKind;
extern const char *const REFLECTOR_NAMES[];

typedef struct {
    ReflectorKind kind;
    int max_tokens;
    char *prompt;
    ApiOptions api;
} ReflectorOptions;

extern const ConfigRow REFLECTOR_ROWS[];

typedef struct {
    size_t n_tries, n_failures, n_prompt_tokens, n_completion_tokens;
    size_t n_unserved; /* the failures that were not about one transcript or reply */
} ApiUsage;

/* Adds the api/ metrics to `object`. */
void api_usage_to_json(cJSON *object, const ApiUsage *usage);
/* Adds those of `object` to the total. */
void api_usage_add(ApiUsage *total, const cJSON *object);

/* Consecutive steps whose requests gave no skill. Starts as all zeros. */
typedef struct {
    int n_unserved_steps, n_empty_steps;
    size_t n_empty_groups;
} ApiHealth;

/* Takes a step's totals over all ranks, so that all decide alike, and no rank's bad luck ends a
 * job. `failure` is one group's, or NULL. Fails when the server is gone, or its replies are of no
 * use. */
bool api_health_check(ApiHealth *health, const ApiUsage *step, size_t n_groups, size_t n_skills,
                      const char *failure, Error *err);

/* Rollouts of one task from one start state. */
typedef struct {
    const char *instructions; /* that the agent played by; may be empty */
    const char *task;
    uint64_t key; /* of any random draws */
    Transcript failure;
    Transcript success; /* has no actions if the group had no success */
} RolloutPair;

/* D2Skill's two granularities: a task skill is for a whole episode, and a step skill for a turn. */
typedef enum { POOL_TASK, POOL_STEP, N_POOLS } PoolKind;

/* Owns its strings. */
typedef struct {
    char *title, *principle, *when_to_apply;
} SkillText;

/* A skill's texts go into many prompts. */
enum { MAX_TITLE_CHARACTERS = 80, MAX_PRINCIPLE_CHARACTERS = 500, MAX_WHEN_CHARACTERS = 200 };

/* What a reflector makes of a RolloutPair. */
typedef struct {
    int wrong_turn;            /* of the failure, from 0; negative if none can be named */
    SkillText skills[N_POOLS]; /* all NULL where there is none for a pool */
    char *failure;             /* what kept the reflector from writing a skill, or NULL */
    ApiUsage usage;
    cJSON *calls; /* to a language model, each with its "prompt" and raw "reply"; or NULL */
} Reflection;

/* Leaves all NULL. */
void skill_text_free(SkillText *text);
void reflection_free(Reflection *reflection);
/* Returns the new call, which has no reply yet. */
cJSON *reflection_add_call(Reflection *reflection, const char *prompt);

/* An implementation embeds this as its first member. */
typedef struct Reflector Reflector;
struct Reflector {
    const char *needs; /* what it takes to get a skill, for the warning when none comes */
    bool calls_api;    /* so the metrics say what it spent */
    /* Fills reflections[i], which starts with no turn and no skills, from pairs[i]. The caller
     * frees them, even after an error. */
    bool (*reflect)(Reflector *, Reflection *reflections, const RolloutPair *pairs, size_t n,
                    Error *err);
    /* If not NULL, `reflect` only starts the work, and the reflections are filled in when this
     * returns. `destroy` may come in its place, when the pairs' tasks are already gone. */
    bool (*wait)(Reflector *, Error *err);
    void (*destroy)(Reflector *);
};

/* Needs no language model: finds where the failure leaves the success, and fills in a template. */
Reflector *contrast_reflector_create(void);

/* Asks the loaded model. Borrows both. */
Reflector *self_reflector_create(const ReflectorOptions *options, ModelClient *client);

/* Whether the options and the key are usable. Only after settings_check_secrets has passed. */
bool api_check(const ApiOptions *options, Error *err);
/* Asks the server at api.url, but not before `reflect`. Borrows `options`. */
Reflector *api_reflector_create(const ReflectorOptions *options);
/* Asks it one short question, and fails unless a skill comes back. */
bool api_reflector_try(const ReflectorOptions *options, Error *err);

/* Checks the reflector's settings and its prompt without any model. */
bool reflector_check(const ReflectorOptions *options, Error *err);
/* Borrows `options` and `client`. It may reflect only if reflector_check has passed. */
Reflector *reflector_create(const ReflectorOptions *options, ModelClient *client);

#endif
