/* advantages.h: turns a step's rewards into credits and advantages, on the device. */
#ifndef LEARN_ADVANTAGES_H
#define LEARN_ADVANTAGES_H
#include "engine/config/config.h"
#include "engine/model/arena.h"
#include "engine/rollout/episode.h"

typedef enum { ADVANTAGE_EPISODE, ADVANTAGE_TURN, ADVANTAGE_GIGPO } AdvantageKind;

typedef struct {
    AdvantageKind kind;
    double gigpo_gamma, gigpo_weight, penalty;
} AdvantageOptions;

extern const ConfigRow ADVANTAGE_ROWS[];

/* Device buffers for the largest step that the settings allow. */
typedef struct {
    Device *device;
    const AdvantageOptions *options;
    Outcome *outcomes;
    uint8_t *turn_invalid;
    GroupCredit *group_credits;
    EpisodeCredit *episode_credits;
    float *turn_advantages;
} Advantages;

/* Borrows `options`. */
Advantages advantages_lay_out(Arena *arena, const AdvantageOptions *options, int n_groups,
                              int group_size, int n_turns);

/* Sets each group's `paired` and `credit`, each episode's `credit`, and each turn's `advantage`,
 * and adds `credit_weight` times an episode's credit to its `intrinsic`. */
bool advantages_assign(const Advantages *advantages, Groups *groups, double credit_weight,
                       Error *err);

#endif
