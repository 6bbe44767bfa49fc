/* env.h: what the engine needs of an environment. It deals in text and rewards only. */
#ifndef ROLLOUT_ENV_H
#define ROLLOUT_ENV_H
#include "engine/base/json.h"
#include "engine/text/action_syntax.h"
#include "engine/text/agent_request.h"

typedef enum { SPLIT_TRAIN, SPLIT_VALIDATION } Split;

/* The answer to a reset or a step. Its strings are valid UTF-8, borrowed during the callback. */
typedef struct {
    const char *error; /* if set, the episode is over, and only these three say more: */
    bool is_fault;     /* the environment broke; otherwise the task is unknown */
    bool is_forfeit;   /* it broke on this episode's action */
    bool is_fatal;     /* it misreports its endings, so no figure could be trusted */

    /* After a reset only: */
    const char *task;         /* the task sentence */
    const char *kind;         /* of task, by which results are broken down, or NULL */
    const char *instructions; /* the task's own, in place of the environment's, or NULL */

    const char *observation;
    /* If set, this is the turn's prompt, in place of one that the engine writes. */
    const AgentRequest *request;
    const char *const *actions; /* the admissible ones; none where actions are free text */
    size_t n_actions;
    /* Names the true state, for credit and never for a prompt. If NULL, the observation, the
     * actions and the reward so far stand for it. */
    const char *state_id;
    double reward;  /* of this step alone */
    bool done;      /* it cannot go on; the engine counts turns itself */
    bool truncated; /* with `done`: by a time limit of the environment's, unfinished */
    bool success;
    bool success_unknown; /* the reply does not state it */
    bool invalid;         /* the environment could not use the action */
    bool has_score;       /* the benchmark reports partial credit beside success */
    double score;         /* if so, the episode's so far, on the benchmark's own scale */
    const cJSON *info;    /* an object whose numbers go into the metrics, or NULL */
} EnvReply;

/* Called once for each reset and step: before that call returns, or later from the event loop.
 * It must not call into the environment. */
typedef void EnvCallback(void *user, const EnvReply *reply);

typedef struct EnvEpisode EnvEpisode;

/* An implementation embeds this as its first member. */
typedef struct Env Env;
struct Env {
    const char *instructions; /* the system message, less the sentence on how to answer */
    ActionSyntax syntax;
    bool is_users_own; /* and no benchmark; env_create sets it */
    int max_episodes;  /* that it can hold at once; 0 for any number */
    bool is_full; /* it sets this when a reset has to wait for another episode to be released */
    size_t max_starting; /* unless 0, it asks that no more play at once, until it clears this */
    /* The rollout loop's: the episodes that wait for a later step, and whether some found no room.
     */
    VEC(struct ActiveEpisode *) paused;
    bool has_warned_of_room;
    /* Absolute paths of the user's own code behind it, so that a run can notice an edit.
     * NULL-terminated, or NULL. */
    const char *const *sources;

    /* Appends the ids of a split's tasks, in an order that never changes. An empty split is an
     * error. Called only while no episode is running. */
    bool (*list_tasks)(Env *, Strings *task_ids, Split split, Error *err);
    /* Starts an episode. One task and seed give one start state. Works without list_tasks; an
     * unknown task is an error reply. */
    EnvEpisode *(*reset)(Env *, const char *task_id, uint32_t seed, EnvCallback *callback,
                         void *user);
    /* Only after the last reply, and only if that did not end the episode. */
    void (*step)(Env *, EnvEpisode *episode, const char *action);
    /* In place of `step`, for a turn that came with a request. NULL where none does.
     * Returns false if the agent had stopped waiting for the reply. */
    bool (*respond)(Env *, EnvEpisode *episode, const AgentReply *reply);
    /* What makes two listed tasks the same under other ids, borrowed until the next call, or NULL
     * if only the id tells. The member may be NULL. */
    const char *(*task_content)(Env *, const char *task_id);
    /* Whether nothing may ever be trained on this task, whichever split validates. May be NULL. */
    bool (*is_held_out)(const char *task_id);
    /* An expert's next action in a training task, borrowed until the next call, or NULL if it has
     * none. Called when `step` could be. The member is NULL where there is no expert. */
    const char *(*expert)(Env *, EnvEpisode *episode);
    /* Frees an episode at any time. No reply comes afterwards. */
    void (*release)(Env *, EnvEpisode *episode);
    /* After every episode is released. Leaves no handle on the loop. */
    void (*destroy)(Env *);
};

#endif
