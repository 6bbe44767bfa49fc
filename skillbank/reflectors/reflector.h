/* reflector.h: what writes new skills. A reflector sees transcripts only: no reasoning, no bank
 * and nothing of an environment's hidden state. */
#ifndef SKILLBANK_REFLECTORS_REFLECTOR_H
#define SKILLBANK_REFLECTORS_REFLECTOR_H
#include "engine/rollout/memory.h"
#include "skillbank/d2skill/bank.h"
#include "skillbank/reflectors/options.h"
#include "skillbank/reflectors/spending.h"
#include "skillbank/transcript.h"

/* Rollouts of one task from one start state. */
typedef struct {
    const char *task;
    uint64_t key; /* of any random draws */
    Transcript failure;
    Transcript success; /* has no actions if the group had no success */
} Evidence;

typedef struct {
    int wrong_turn;         /* of the failure, from 0; negative if none can be named */
    Advice advice[N_POOLS]; /* all NULL where there is none for a pool */
    char *failure;          /* what kept the reflector from writing a skill, or NULL */
    Spending spent;
} Lesson;

/* An implementation embeds this as its first member. */
typedef struct Reflector Reflector;
struct Reflector {
    const char *needs; /* what it takes to get a lesson, for the warning when none comes */
    bool calls_api;    /* so the metrics say what it spent */
    /* Fills lessons[i], which starts with no turn and no advice, from evidence[i]. The caller frees
     * the advice and the failure, even after an error. */
    bool (*reflect)(Reflector *, Lesson *lessons, const Evidence *evidence, size_t n, Error *err);
    /* If not NULL, `reflect` only starts the work, and the lessons are filled in when this returns.
     * `destroy` may come in its place, when the tasks in the evidence are already gone. */
    bool (*wait)(Reflector *, Error *err);
    void (*destroy)(Reflector *);
};

/* Needs no language model: finds where the failure leaves the success, and fills in a template. */
Reflector *contrast_reflector_create(void);

/* Asks the loaded model. Borrows both. */
Reflector *self_reflector_create(const ReflectorOptions *options, ModelClient *client);

/* Asks the server at api.url, but not before `reflect`. Borrows `options`. */
Reflector *api_reflector_create(const ApiOptions *options);
/* Asks it one short question, and fails unless a skill comes back. */
bool api_reflector_try(const ApiOptions *options, Error *err);

#endif
