#include "engine/rollout/sync_episode.h"

static void on_sync_reply(void *user, const EnvReply *reply) {
    SyncEpisode *sync = user;
    sync->is_waiting = false;
    sync->goes_on = episode_add_reply(sync->episode, reply, sync->max_turns);
}

static bool await_turn(SyncEpisode *sync) {
    while (sync->is_waiting) uv_run(sync->loop, UV_RUN_ONCE);
    return sync->goes_on;
}

bool sync_episode_reset(SyncEpisode *sync, const Group *group) {
    sync->episode = group->episodes;
    sync->is_waiting = true;
    sync->env_episode =
        sync->env->reset(sync->env, group->task_id, group_seed(group), on_sync_reply, sync);
    return await_turn(sync);
}

bool sync_episode_step(SyncEpisode *sync) {
    sync->is_waiting = true;
    sync->env->step(sync->env, sync->env_episode, VEC_LAST(&sync->episode->turns).action);
    return await_turn(sync);
}

void sync_episode_release(SyncEpisode *sync) { sync->env->release(sync->env, sync->env_episode); }
