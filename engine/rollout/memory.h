/* memory.h: what a method adds to plain GRPO. The step loop knows methods only through this. */
#ifndef ROLLOUT_MEMORY_H
#define ROLLOUT_MEMORY_H
#include "engine/rollout/episode.h"

/* A request to answer one user message. */
typedef struct {
    const char *message;
    const char *begun;      /* if not NULL, the reply goes on from these words, and omits them */
    const Strings *options; /* if not NULL, the reply is one of these */
    uint64_t key;           /* of its random draws */
    char *reply;            /* set by `generate`; the caller frees it */
} ChatRequest;

typedef struct {
    bool with_adapter;
    float temperature;
    int max_tokens;
    const char *const *stops; /* a free reply ends before one; NULL-terminated, or NULL */
} ChatRequestOptions;

/* In a retrieval key, this stands between the task and the observation. */
#define OBSERVATION_MARK "\n\nCurrent observation: "

/* What a Memory may ask of the engine. */
typedef struct ModelClient ModelClient;
struct ModelClient {
    const char *instructions; /* the environment's, borrowed; NULL if there is none */
    int embedding_width;
    /* Writes unit vectors [n_texts, embedding_width]. A text that is too long for the embedder
     * loses the end of its task, before any of its observation. */
    bool (*embed)(ModelClient *, float *vectors, const char *const *texts, size_t n_texts,
                  Error *err);
    /* Not from `recall`, while rollouts hold the model. */
    bool (*generate)(ModelClient *, ChatRequest *requests, size_t n_requests,
                     const ChatRequestOptions *options, Error *err);
    /* Whether the model has room for the request and an answer of `max_tokens`. */
    bool (*fits)(ModelClient *, const ChatRequest *request, int max_tokens);
    /* Turns a JSON array with an item for each of this rank's groups into one for all the step's
     * groups, by Group.index. Only from `add_rewards` and `review`, and on every rank. */
    cJSON *(*collect)(ModelClient *, const Groups *groups, cJSON *items);
};

/* An implementation embeds this as its first member. A step calls arm, recall or fork (many times),
 * add_rewards and review, updates the policy, and calls conclude, apply and report. The update may
 * also come last. Only `apply` and `load` change what is remembered, so validation, which calls
 * `recall` alone, leaves no trace. Every rank has a copy: it recalls for and reviews its own
 * groups, which may be none, and applies those of all. */
typedef struct Memory Memory;
struct Memory {
    /* Each skill rollout earns this times its credit. */
    double credit_weight;
    /* Tokens less likely than this, on the prompt being trained, have no policy term. May be NULL.
     */
    const double *min_logprob;
    /* With `fork`: the weight of distillation from twins that saw the memory, and the fewest
     * mini-batches in a step. */
    double distil_weight;
    int min_updates;
    /* It may learn from its tries at held-out tasks, in an evaluation of several trials. */
    bool adapts;
    /* JSON Lines for the run folder: what its reflector said in the last `apply`. May be NULL. */
    const Text *reflection_log;
    /* All that the last `apply` changed in what `save` gives, as json_changes.h has it; NULL before
     * the first. Ranks compare it, and the run's records and checkpoints are built from it. The
     * implementation owns it. */
    cJSON *changes;

    /* Whether a training rollout sees the memory. This and `recall` are NULL if only twins do, and
     * then validation and exports go without it. */
    Arm (*arm)(const Memory *, int step, int rollout, int group_size);
    /* Sets `memory` and `step_skills` of each episode's last turn, which has just its observation
     * and actions, and `task_skills` if that turn is the first. Skill-arm episodes only. */
    bool (*recall)(Memory *, Episode *const *episodes, size_t n_episodes, Error *err);
    /* Called whenever all of a training group's episodes and twins have ended. It judges the new
     * twins, and may add more. The step then credits on the state graph. May be NULL. */
    bool (*fork)(Memory *, Group *group, Error *err);
    /* Adds to episodes' `intrinsic`. May be NULL. */
    bool (*add_rewards)(Memory *, Groups *groups, int step, Error *err);
    /* Whether this step trains on prompts rendered again without the memory. May be NULL. */
    bool (*trains_without_memory)(const Memory *, int step);

    /* Works out what these groups, with their credits, teach: a JSON array with one item for each
     * group, for the caller to delete. */
    bool (*review)(Memory *, cJSON **updates, const Groups *groups, int step, Error *err);
    /* Completes the items with what `review` left running beside the update. If the update fails,
     * `destroy` comes instead, and must not touch them. May be NULL. */
    bool (*conclude)(Memory *, Error *err);
    /* Learns from the items of all the step's groups, in group order. */
    bool (*apply)(Memory *, const cJSON *updates, int step, Error *err);
    /* Adds the step's figures to the flat object `metrics`, and warns if the memory is idle. */
    void (*report)(Memory *, cJSON *metrics, int step);

    /* All that is remembered, for the caller to delete. `load` restores it exactly, and comes
     * before any `apply`. */
    cJSON *(*save)(const Memory *);
    bool (*load)(Memory *, const cJSON *state, Error *err);
    void (*destroy)(Memory *);
};

/* Whether the agent is deployed with it. Accepts NULL. */
static inline bool memory_is_recalled(const Memory *memory) { return memory && memory->recall; }

#endif
