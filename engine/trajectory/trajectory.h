/* trajectory.h: all that learning sees of a rollout: the model's calls as token ids, and rewards.
 * It knows no device, environment or prompt format, so anything that calls the model can make them.
 */
#ifndef TRAJECTORY_TRAJECTORY_H
#define TRAJECTORY_TRAJECTORY_H
#include <stdbool.h>

#include "engine/base/alloc.h"

typedef struct {
    int32_t id;
    float logprob;
} TeacherToken;

/* Sampled tokens. Token i was chosen among allowed[allowed_ends[i - 1] .. allowed_ends[i]), from 0
 * for the first. An empty range is the whole vocabulary, and a range of one is a forced token. */
typedef struct {
    Ids ids;
    Floats logprobs; /* under the policy that sampled the token */
    Ids versions;    /* of that policy: the training steps that it had taken */
    Ids allowed, allowed_ends;
    VEC(TeacherToken) teacher; /* empty unless it was recorded; see response_teacher */
    Ids teacher_ends;
    bool cut_off; /* by the token limit */
} Response;

void response_add(Response *response, int32_t token, float logprob, int32_t policy_version,
                  const int32_t *allowed, size_t n_allowed);
/* What token i was chosen among; *n_allowed is 0 for the whole vocabulary. */
const int32_t *response_allowed(const Response *response, size_t i, size_t *n_allowed);
bool response_is_forced(const Response *response, size_t i);
/* Lists one more token in the teacher of token i, which no later token may have yet. */
void response_add_teacher(Response *response, size_t i, TeacherToken listed);
/* The distribution that token i was sampled from: all its allowed tokens in their order, or else
 * the vocabulary's likeliest by ascending id. *n_listed is 0 if it was forced, or none was
 * recorded. */
const TeacherToken *response_teacher(const Response *response, size_t i, size_t *n_listed);
void response_free(Response *response);

/* One call to the model. Its maker keeps what it points to alive until the update is over. */
typedef struct {
    const Ids *prompt;         /* to train on; not empty */
    const Ids *sampled_prompt; /* if that was another; otherwise NULL */
    const Response *response;
    const char *observation; /* or NULL */
    uint64_t state;          /* calls of a group with the same key were made in the same state */
    const char *action;      /* what the response did there */
    double reward;           /* that followed this call */
    bool invalid;            /* the response was unusable, which costs train.penalty */
    bool unheard;            /* the response never reached its caller, so it had no effect */
    bool off_policy;         /* the response was sampled under another prompt */
    bool steered;            /* by a fork, so its importance ratio is taken as 1 */
    /* Above 0, the call is distilled with this weight, in place of its policy gradient. Its
     * response must have recorded a teacher. */
    float distil_weight;

    float advantage; /* set by advantages_assign */
    bool skipped;    /* it counts in no loss, and in no denominator */
} ModelCall;

typedef struct {
    VEC(ModelCall) calls;
    double reward;    /* in all */
    double intrinsic; /* a further reward, at the end; advantages_assign adds the paired one */
    double success;   /* from 0 to 1 */
    bool skill_arm;   /* it is credited against the group's other trajectories, the baseline arm */
    bool failed;      /* through no fault of the policy: nothing learns from it */
    bool forfeit;     /* its own action broke it: it ranks below those that finished */
    bool won;         /* a twin that did better than the rollouts that it was forked from */
    double shortfall; /* above 0 for a twin that did worse than them, as in Fork */

    double credit; /* set by advantages_assign: success less the baseline arm's, if paired */
} Trajectory;

typedef VEC(Trajectory) Trajectories;

/* Trajectories that are compared with each other. There may be any number, or none. */
typedef struct {
    Trajectories trajectories;
    Trajectories twins; /* forked from those, with their calls from the fork on */
    uint64_t key;       /* seeds their order in the mini-batches */
    size_t index;       /* among the step's groups on all ranks */

    /* Set by advantages_assign: */
    bool paired;   /* both arms have a trajectory that did not fail */
    double credit; /* if paired, the skill arm's mean success less the baseline arm's */
} TrajectoryGroup;

typedef VEC(TrajectoryGroup) TrajectoryGroups;

/* The trajectories, and then the twins. */
static inline Trajectory *trajectory_group_at(const TrajectoryGroup *group, size_t i) {
    size_t n = group->trajectories.n;
    return i < n ? &group->trajectories.items[i] : &group->twins.items[i - n];
}

/* Frees the arrays, and nothing that the calls borrow. */
void trajectory_groups_free(TrajectoryGroups *groups);

#endif
