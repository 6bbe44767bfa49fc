/* solo.h: plays one episode with no model, waiting for each of the environment's answers. */
#ifndef ROLLOUT_SOLO_H
#define ROLLOUT_SOLO_H
#include <uv.h>

#include "engine/rollout/episode.h"

/* Set the first three, which are borrowed. It must not move while it plays. */
typedef struct {
    uv_loop_t *loop;
    Env *env;
    size_t max_turns;

    EnvEpisode *game;
    Episode *episode;
    bool is_waiting, goes_on;
} Solo;

/* Both return whether a turn has begun. The group's first episode gets the record. */
bool solo_start(Solo *solo, const Group *group);
/* Takes the last turn's `action`. */
bool solo_step(Solo *solo);
void solo_end(Solo *solo);

#endif
