#include "engine/rollout/solo.h"

static void on_reply(void *user, const EnvReply *reply) {
    Solo *solo = user;
    solo->is_waiting = false;
    solo->goes_on = episode_add_reply(solo->episode, reply, solo->max_turns);
}

static bool await_turn(Solo *solo) {
    while (solo->is_waiting) uv_run(solo->loop, UV_RUN_ONCE);
    return solo->goes_on;
}

bool solo_start(Solo *solo, const Group *group) {
    solo->episode = group->episodes;
    solo->is_waiting = true;
    solo->game = solo->env->reset(solo->env, group->task_id, group_seed(group), on_reply, solo);
    return await_turn(solo);
}

bool solo_step(Solo *solo) {
    solo->is_waiting = true;
    solo->env->step(solo->env, solo->game, VEC_LAST(&solo->episode->turns).action);
    return await_turn(solo);
}

void solo_end(Solo *solo) { solo->env->release(solo->env, solo->game); }
