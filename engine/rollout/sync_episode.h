/* sync_episode.h: one episode with no model, which waits for each of the environment's answers. */
#ifndef ROLLOUT_SYNC_EPISODE_H
#define ROLLOUT_SYNC_EPISODE_H
#include <uv.h>

#include "engine/rollout/episode.h"

/* Set the first three, which are borrowed. It must not move until it is released. */
typedef struct {
    uv_loop_t *loop;
    Env *env;
    size_t max_turns;

    EnvEpisode *env_episode;
    Episode *episode;
    bool is_waiting, goes_on;
} SyncEpisode;

/* Both return whether a turn has begun. The group's first episode gets the record. */
bool sync_episode_reset(SyncEpisode *sync, const Group *group);
/* Takes the last turn's `action`. */
bool sync_episode_step(SyncEpisode *sync);
void sync_episode_release(SyncEpisode *sync);

#endif
