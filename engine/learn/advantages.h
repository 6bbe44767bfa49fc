/* advantages.h: turns a step's rewards into credits and advantages, on the device. */
#ifndef LEARN_ADVANTAGES_H
#define LEARN_ADVANTAGES_H
#include "engine/base/settings.h"
#include "engine/model/arena.h"
#include "engine/rollout/episode.h"

/* Device buffers for the largest step that the settings allow. */
typedef struct {
    Device *device;
    const Settings *settings;
    Outcome *outcomes;
    uint8_t *turn_invalid;
    GroupCredit *group_credits;
    EpisodeCredit *episode_credits;
    float *turn_advantages;
} Advantages;

/* Borrows `settings`. */
Advantages advantages_lay_out(Arena *arena, const Settings *settings);

/* Sets each group's `paired` and `credit`, each episode's `credit`, and each turn's `advantage`,
 * and adds `credit_weight` times an episode's credit to its `intrinsic`. */
bool advantages_assign(const Advantages *advantages, Groups *groups, double credit_weight,
                       Error *err);

#endif
