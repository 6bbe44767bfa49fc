/* episode.h: the record of a step's rollouts in an environment, as text and tokens. The memory
 * learns from it, and the policy from the trajectories that are made of it. Each struct owns all
 * that it points to. */
#ifndef ROLLOUT_EPISODE_H
#define ROLLOUT_EPISODE_H
#include "engine/base/json.h"
#include "engine/rollout/env.h"
#include "engine/trajectory/trajectory.h"

enum { MAX_INFO_NAMES = 64 };

typedef struct {
    char *observation;     /* the one before the action */
    Strings actions;       /* admissible */
    AgentRequest *request; /* if the prompt is an outside agent's; otherwise NULL */
    uint64_t seen;         /* a hash of EnvReply.state_id if `is_named`, or of what stands for it */
    bool is_named;
    uint64_t state; /* for credit: `seen`, unless Memory.fork tells more states apart */

    char *memory;        /* what the Memory adds to this turn's prompt, or NULL */
    Strings step_skills; /* ids of what it retrieved for this turn */

    Ids prompt;
    Ids bare_prompt; /* rendered again without `memory`, for an off-policy step; or empty */
    int n_dropped;   /* turns of history left out to fit the prompt limit */
    Response sampled;
    Response bare_response; /* those tokens without a fork's options, to train on; or empty */
    char *response;         /* the sampled tokens as text, without an end-of-sequence token */
    char *action;           /* empty if none was found */
    bool valid;
    bool unheard;           /* the agent never got the response, so it is not trained on */
    const char *admissible; /* the action as `actions` spells it, or NULL if it is none of them */

    double reward;
    cJSON *info; /* the environment's numbers after the action, or NULL */
    float advantage;
    bool distilled; /* in place of being trained on that */
} Turn;

/* What the environment was given. */
static inline const char *turn_played(const Turn *turn) {
    return turn->admissible ? turn->admissible : turn->action;
}

typedef enum { ARM_BASELINE, ARM_SKILL } Arm;

/* How a twin leaves the episode that it replays. All zeros in an episode that is no twin. */
typedef struct {
    const struct Episode *parent; /* of the same group */
    size_t turn;                  /* the twin's first own; those before it have no tokens */
    Strings options;              /* if there are any, its action there is one of them */
    char *memory;                 /* for its prompts from there on, or NULL */
    char *skill_id;               /* of that memory */

    bool dropped; /* its replay did not reach that turn */
    bool differs; /* since the environment, with no error, did not repeat the parent's states */
    bool won;     /* it did better than the rollouts through its state */
    bool kept;    /* it is trained on: it won, a winner replays it, or it has a shortfall */
    /* Beside a winner, how far it fell below the rollouts, as a share of how far that rose above
     * them, up to 1. */
    double shortfall;
} Fork;

/* Where an episode stands that is played over several steps. */
typedef struct {
    bool has_ended;
    struct ActiveEpisode *paused; /* with its environment, before its newest turn; or NULL */
    Text record;                  /* of turns that it has played before; see replay.h */
    size_t n_replayed_bytes;
} Carry;

/* How the first observation repeats the task. */
typedef enum { ECHO_UNKNOWN, ECHO_NONE, ECHO_EQUALS, ECHO_QUOTES } TaskEcho;

typedef struct Episode {
    const char *task_id; /* its group's, borrowed; NULL outside a group */
    char *task;
    char *kind;         /* of task, or NULL */
    char *instructions; /* the task's own, or NULL */
    TaskEcho echo;      /* found by the first prompt_render */
    Arm arm;
    Fork fork;
    Carry carry;
    Strings task_skills; /* ids of what the Memory retrieved for the whole episode */
    VEC(Turn) turns;
    char *last_observation; /* after the last action; NULL if the environment gave none */
    char *error;            /* if set, it is a loss in the figures, and is not trained on */
    bool forfeit; /* but its own action caused the error, so it is trained on, as a loss */

    bool success;
    bool success_unknown; /* then `success` is false */
    bool has_score;
    double score;      /* the benchmark's own, where it has one */
    bool out_of_turns; /* it was stopped unfinished */
    double reward;     /* the environment's, summed */
    double intrinsic;  /* the Memory's */
    double credit;     /* in the skill arm of a paired group, success less the baseline arm's */
} Episode;

/* The rollouts of one task from one start state. */
typedef struct {
    size_t index;      /* among the groups of all ranks */
    int step;          /* that trains on it */
    size_t turn_limit; /* until then, its episodes pause after so many turns */
    char *task_id;
    uint64_t key; /* of the environment's seed and all samples */
    Episode *episodes;
    int n_episodes;
    VEC(Episode *) twins; /* forked from those, or from earlier twins; they are in no statistics */
    bool discarded;       /* the memory learns from it, but the policy does not */
    bool paired;          /* both arms have an episode without an error */
    double credit;        /* if paired, the skill arm's success less the baseline arm's */
} Group;

typedef VEC(Group) Groups;

/* Adds a group of empty baseline episodes, indexed by its place. The pointer holds until the next
 * call. */
Group *groups_add(Groups *groups, const char *task_id, uint64_t key, int n_episodes);
void groups_free(Groups *groups);
/* Adds a twin that is yet to be played. It will replay `parent` up to that turn. */
Episode *group_add_twin(Group *group, const Episode *parent, size_t turn);
/* The episodes, and then the twins. */
static inline size_t group_count_played(const Group *group) {
    return (size_t)group->n_episodes + group->twins.n;
}
static inline Episode *group_played(const Group *group, size_t i) {
    size_t n = (size_t)group->n_episodes;
    return i < n ? &group->episodes[i] : group->twins.items[i - n];
}
/* The inverse of that, for one of them. Logs and banks number them so. */
static inline size_t group_find_played(const Group *group, const Episode *episode) {
    size_t i = 0;
    while (group_played(group, i) != episode) i++;
    return i;
}
/* What the environment is reset with. */
uint32_t group_seed(const Group *group);

/* Records the answer to a reset or to the last turn's action. Returns whether a new turn has begun;
 * if not, the episode is over. */
bool episode_add_reply(Episode *episode, const EnvReply *reply, size_t max_turns);
void episode_fail(Episode *episode, const char *cause);
/* Ends the episode in an error, without its last turn, for which there will be no action. */
void episode_abandon_turn(Episode *episode, const char *cause);
/* Whether its newest turn repeats an earlier one's observation, in the same named state. */
bool episode_has_circled(const Episode *episode);
/* Ends it before its newest turn, as if it were out of turns. */
void episode_stop(Episode *episode);
/* Its task's own, or else the environment's `general` ones, which may be NULL. */
static inline const char *episode_instructions(const Episode *episode, const char *general) {
    return episode->instructions ? episode->instructions : general ? general : "";
}
/* All but those that a twin replayed. */
static inline size_t episode_count_own_turns(const Episode *episode) {
    return episode->turns.n - MIN(episode->turns.n, episode->fork.turn);
}
/* Whether the policy and the skills' credits learn from it. */
static inline bool episode_counts(const Episode *episode) {
    return !episode->error || episode->forfeit;
}
/* Whether all its rewards are 0, but perhaps for a 1 as it finished. Such rewards can stand for
 * success. Any other may be a grade or partial credit. */
bool episode_has_binary_reward(const Episode *episode);
/* Y, from 0 to 1: its success or, where that is unknown, its reward scaled to the range of the
 * group's finished episodes and twins, and 0.5 if those are all equal. 0 after an error. */
double episode_outcome(const Episode *episode, const Group *group);
void episode_free(Episode *episode);
void turn_free(Turn *turn);

#endif
