#include "engine/train/advantage_hook.h"

#include <math.h>

#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/rollout/trajectories.h"
#include "engine/run/episode_log.h"
#include "engine/train/metrics.h"

/* The gradient's norm squares it in fp32. */
static const double MAX_ADVANTAGE = 1e12;

static bool refuse(const cJSON *value, const char *wanted, Error *err) {
    AUTO_FREE char *printed = json_print(value, false);
    return error_set(err, "expected %s, not %.80s", wanted,
                     cJSON_IsString(value) ? value->valuestring : printed);
}

/* `call` is NULL if the turn is not trained on. */
static bool read_turn(ModelCall *call, const cJSON *value, Error *err) {
    bool is_masked = cJSON_IsNull(value);
    if (!is_masked && !(fabs(cJSON_GetNumberValue(value)) <= MAX_ADVANTAGE))
        return refuse(value, "None or a number from -1e12 to 1e12", err);
    if (!call) return true;
    call->advantage = is_masked ? 0 : (float)value->valuedouble;
    call->skipped = is_masked || (call->skipped && call->advantage == 0);
    return true;
}

/* `trajectory` may be NULL. A value that is no list holds for every turn. */
static bool read_episode(Trajectory *trajectory, const Episode *episode, const cJSON *value,
                         Error *err) {
    size_t n_turns = episode_count_own_turns(episode);
    bool is_list = cJSON_IsArray(value), is_trained = trajectory && !trajectory->failed;
    if (is_list && (size_t)cJSON_GetArraySize(value) != n_turns)
        return error_set(err, "expected an advantage for each of its %zu turns, not %d", n_turns,
                         cJSON_GetArraySize(value));
    const cJSON *item = is_list ? value->child : value;
    for (size_t t = 0; t < n_turns; t++, item = is_list ? item->next : value)
        if (!read_turn(is_trained ? &trajectory->calls.items[t] : NULL, item, err))
            return is_list && error_wrap(err, "turns[%zu]", t);
    return true;
}

static bool read_group(TrajectoryGroup *scored, const Group *group, const cJSON *result,
                       Error *err) {
    if (!cJSON_IsArray(result)) return refuse(result, "None or a list", err);
    size_t n_given = (size_t)cJSON_GetArraySize(result), e = 0;
    if (n_given != (size_t)group->n_episodes && n_given != group_count_played(group)) {
        AUTO_FREE char *twins = text_format(", and perhaps then its %zu twins", group->twins.n);
        return error_set(err, "expected an item for each of its %d rollouts%s, not %zu items",
                         group->n_episodes, group->twins.n ? twins : "", n_given);
    }
    for (const cJSON *item = result->child; item; item = item->next, e++)
        if (!read_episode(rollout_find_trajectory(scored, group, e), group_played(group, e), item,
                          err))
            return error_wrap(err, "rollout %zu", e);
    return true;
}

static bool ask(const RolloutContext *context, Group *group, TrajectoryGroup *scored, int step,
                Error *err) {
    cJSON *episodes = episode_log_group(group, context->engine->policy.vocabulary.tokenizer);
    for (cJSON *episode = episodes->child; episode; episode = episode->next)
        cJSON_AddNumberToObject(episode, "step", step);
    AUTO_JSON cJSON *result = NULL;
    if (!context->hook->call(context->hook, &result, episodes, rng_derive_text(group->key, "hook"),
                             err))
        return false;
    group->discarded = !result;
    return !result || read_group(scored, group, result, err);
}

bool advantage_hook_apply(const RolloutContext *context, Groups *groups, TrajectoryGroups *scored,
                          cJSON *metrics, int step, Error *err) {
    size_t n_dropped = 0;
    for (size_t g = 0; g < groups->n; g++) {
        Group *group = &groups->items[g];
        if (group->discarded) continue;
        status_show("scoring", g, groups->n);
        if (!ask(context, group, &scored->items[g], step, err))
            return error_wrap(err, "hook.advantage, on group %zu", group->index);
        n_dropped += group->discarded;
    }
    cluster_all_reduce_counts(context->cluster, &n_dropped, 1);
    metrics_add(metrics, "hook/dropped", (double)n_dropped);
    if (n_dropped == (size_t)context->options->rollout.tasks && cluster_rank(context->cluster) == 0)
        log_warning("hook.advantage returned None for every group, so step %d trains nothing",
                    step);
    return true;
}
