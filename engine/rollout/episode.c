#include "engine/rollout/episode.h"

#include <math.h>

#include "engine/base/rng.h"

Group *groups_add(Groups *groups, const char *task_id, uint64_t key, int n_episodes) {
    size_t index = groups->n;
    VEC_PUSH(groups, (Group){.index = index,
                             .task_id = alloc_string(task_id),
                             .key = key,
                             .episodes = NEW_ARRAY(Episode, n_episodes),
                             .n_episodes = n_episodes});
    Group *group = &VEC_LAST(groups);
    for (int e = 0; e < n_episodes; e++) group->episodes[e].task_id = group->task_id;
    return group;
}

Episode *group_add_twin(Group *group, const Episode *parent, size_t turn) {
    Episode *twin = NEW(Episode);
    *twin = (Episode){.task_id = group->task_id, .fork = {.parent = parent, .turn = turn}};
    VEC_PUSH(&group->twins, twin);
    return twin;
}

uint32_t group_seed(const Group *group) {
    return (uint32_t)(rng_derive_text(group->key, "environment") >> 33);
}

void episode_fail(Episode *episode, const char *cause) {
    episode->error = alloc_string(cause);
    episode->success = episode->success_unknown = false;
}

void episode_abandon_turn(Episode *episode, const char *cause) {
    turn_free(&episode->turns.items[--episode->turns.n]);
    episode_fail(episode, cause);
}

bool episode_has_circled(const Episode *episode) {
    const Turn *newest = &VEC_LAST(&episode->turns);
    for (const Turn *turn = episode->turns.items; newest->is_named && turn < newest; turn++)
        if (turn->seen == newest->seen && text_equal(turn->observation, newest->observation))
            return true;
    return false;
}

void episode_stop(Episode *episode) {
    Turn *newest = &episode->turns.items[--episode->turns.n];
    episode->last_observation = alloc_string(newest->observation);
    episode->out_of_turns = true;
    turn_free(newest);
}

static void add_start(Episode *episode, const EnvReply *reply) {
    episode->task = alloc_string(reply->task);
    if (reply->kind) episode->kind = alloc_string(reply->kind);
    if (reply->instructions) episode->instructions = alloc_string(reply->instructions);
    episode->success_unknown = reply->success_unknown;
}

/* NULL if there are none. */
static cJSON *copy_numbers(const cJSON *info) {
    cJSON *numbers = NULL;
    const cJSON *member = cJSON_IsObject(info) ? info->child : NULL;
    for (int n = 0; member && n < MAX_INFO_NAMES; member = member->next) {
        if (!cJSON_IsNumber(member) || !isfinite(member->valuedouble)) continue;
        if (!n++) numbers = cJSON_CreateObject();
        cJSON_AddNumberToObject(numbers, member->string, member->valuedouble);
    }
    return numbers;
}

static void add_result(Episode *episode, const EnvReply *reply) {
    Turn *turn = &VEC_LAST(&episode->turns);
    turn->reward = reply->reward;
    turn->valid = turn->valid && !reply->invalid;
    turn->info = copy_numbers(reply->info);
    episode->reward += reply->reward;
    if (reply->success_unknown && episode->success) return; /* a stated win stands */
    episode->success = reply->success;
    episode->success_unknown = reply->success_unknown;
}

/* Without the reward so far, "take, drop, take" would look like a cycle that pays for ever. It is
 * rounded, since the order of a sum changes its last bits. */
static uint64_t hash_state(const EnvReply *reply, double reward) {
    if (reply->state_id) return rng_derive_text(1, reply->state_id);
    AUTO_FREE char *rounded = text_format("%.9f", reward + 1e-12);
    uint64_t state = rng_derive_text(rng_derive_text(0, rounded), reply->observation);
    uint64_t actions = 0; /* in any order */
    for (size_t i = 0; i < reply->n_actions; i++) actions += rng_derive_text(0, reply->actions[i]);
    return rng_derive(state, actions);
}

bool episode_add_reply(Episode *episode, const EnvReply *reply, size_t max_turns) {
    if (reply->error || (reply->done && episode->turns.n == 0)) {
        episode_fail(episode, reply->error ? reply->error
                                           : "the environment ended the episode at its reset");
        episode->forfeit = reply->is_forfeit;
        return false;
    }
    (episode->turns.n ? add_result : add_start)(episode, reply);
    if (reply->has_score) {
        episode->has_score = true;
        episode->score = reply->score;
    }
    if (reply->done || episode->turns.n == max_turns) {
        episode->last_observation = alloc_string(reply->observation);
        episode->out_of_turns = !reply->done || reply->truncated;
        return false;
    }
    Turn turn = {.observation = alloc_string(reply->observation),
                 .seen = hash_state(reply, episode->reward),
                 .request = reply->request ? agent_request_copy(reply->request) : NULL,
                 .is_named = reply->state_id != NULL};
    turn.state = turn.seen;
    for (size_t i = 0; i < reply->n_actions; i++) strings_add(&turn.actions, reply->actions[i]);
    VEC_PUSH(&episode->turns, turn);
    return true;
}

bool episode_has_binary_reward(const Episode *episode) {
    bool is_finished = !episode->error && !episode->out_of_turns;
    for (size_t t = 0; t < episode->turns.n; t++) {
        double reward = episode->turns.items[t].reward;
        if (reward != 0 && !(reward == 1 && is_finished && t + 1 == episode->turns.n)) return false;
    }
    return true;
}

double episode_outcome(const Episode *episode, const Group *group) {
    if (episode->error) return 0;
    if (!episode->success_unknown) return episode->success;
    double lowest = INFINITY, highest = -INFINITY;
    for (size_t e = 0; e < group_count_played(group); e++) {
        const Episode *other = group_played(group, e);
        if (other->error) continue;
        lowest = fmin(lowest, other->reward);
        highest = fmax(highest, other->reward);
    }
    return lowest < highest ? (episode->reward - lowest) / (highest - lowest) : 0.5;
}

void turn_free(Turn *turn) {
    free(turn->observation);
    strings_free(&turn->actions);
    if (turn->request) agent_request_free(turn->request);
    free(turn->request);
    free(turn->memory);
    strings_free(&turn->step_skills);
    VEC_FREE(&turn->prompt);
    VEC_FREE(&turn->bare_prompt);
    response_free(&turn->sampled);
    response_free(&turn->bare_response);
    free(turn->response);
    free(turn->action);
    cJSON_Delete(turn->info);
}

void episode_free(Episode *episode) {
    free(episode->task);
    free(episode->kind);
    free(episode->instructions);
    strings_free(&episode->fork.options);
    free(episode->fork.memory);
    free(episode->fork.skill_id);
    strings_free(&episode->task_skills);
    for (size_t t = 0; t < episode->turns.n; t++) turn_free(&episode->turns.items[t]);
    VEC_FREE(&episode->turns);
    free(episode->last_observation);
    free(episode->error);
    VEC_FREE(&episode->carry.record);
}

void groups_free(Groups *groups) {
    for (size_t g = 0; g < groups->n; g++) {
        Group *group = &groups->items[g];
        for (size_t e = 0; e < group_count_played(group); e++) episode_free(group_played(group, e));
        for (size_t t = 0; t < group->twins.n; t++) free(group->twins.items[t]);
        VEC_FREE(&group->twins);
        free(group->episodes);
        free(group->task_id);
    }
    VEC_FREE(groups);
}
