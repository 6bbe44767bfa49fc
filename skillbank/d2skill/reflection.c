#include "skillbank/d2skill/reflection.h"

#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "skillbank/d2skill/bank_file.h"
#include "skillbank/d2skill/credit.h"

/* A group that is reflected on. */
typedef struct FailedGroup {
    const Episode *failure;
    SkillOrigin origin; /* borrows its strings, and has no wrong turn yet */
    cJSON *item;
} FailedGroup;

/* The first of the skill arm's worst failures if that arm's success is below `threshold`, otherwise
 * NULL. */
static const Episode *failure_to_reflect_on(const Group *group, double threshold) {
    if (skill_arm_success(group) >= threshold) return NULL;
    const Episode *worst = NULL;
    double lowest = 1;
    for (const Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
         episode++) {
        double outcome = episode_outcome(episode, group);
        if (counts_in_skill_arm(episode) && outcome < lowest) worst = episode, lowest = outcome;
    }
    return worst;
}

static const Episode *first_success(const Group *group) {
    for (int e = 0; e < group->n_episodes; e++)
        if (episode_outcome(&group->episodes[e], group) == 1) return &group->episodes[e];
    return NULL;
}

/* A step skill's key has the whole observation, as the queries that should find it do. */
static void add_reflection(const FailedGroup *failed, const Reflection *reflection) {
    const Episode *failure = failed->failure;
    bool names_turn =
        reflection->wrong_turn >= 0 && (size_t)reflection->wrong_turn < failure->turns.n;
    const char *observation =
        names_turn ? failure->turns.items[reflection->wrong_turn].observation : NULL;
    Skill skill = {.origin = failed->origin};
    skill.origin.wrong_turn = names_turn ? reflection->wrong_turn + 1 : -1;
    cJSON *json = cJSON_AddObjectToObject(failed->item, "lesson");
    for (PoolKind kind = 0; kind < N_POOLS; kind++) {
        if (!reflection->skills[kind].title) continue;
        AUTO_FREE char *key = retrieval_key(failure->task, kind == POOL_STEP ? observation : NULL);
        skill.text = reflection->skills[kind];
        skill_to_json(cJSON_AddObjectToObject(json, pool_name(kind)), &skill, key);
    }
    cJSON *api = cJSON_GetObjectItemCaseSensitive(failed->item, "api");
    if (api) api_usage_to_json(api, &reflection->usage);
    if (reflection->failure) cJSON_AddStringToObject(failed->item, "failure", reflection->failure);
}

static size_t count_failures(const Reflection *reflections, size_t n, const char *cause) {
    size_t count = 0;
    for (size_t i = 0; i < n; i++)
        count += reflections[i].failure && text_equal(reflections[i].failure, cause);
    return count;
}

/* Once for each cause. */
static void warn_of_failures(const Reflection *reflections, size_t n) {
    for (size_t i = 0; i < n; i++) {
        const char *cause = reflections[i].failure;
        if (cause && count_failures(reflections, i, cause) == 0)
            log_warning("reflection failed on %zu of %zu groups: %s",
                        count_failures(reflections, n, cause), n, cause);
    }
}

/* The index of the first group that is past the step's allowance of reflections. */
static size_t find_cut_off(const Groups *groups, ModelClient *client, const SkillOptions *options) {
    AUTO_JSON cJSON *failed = cJSON_CreateArray();
    for (size_t g = 0; g < groups->n; g++) {
        const Episode *failure = failure_to_reflect_on(&groups->items[g], options->reflect_below);
        cJSON_AddItemToArray(failed, cJSON_CreateBool(failure != NULL));
    }
    failed = client->collect(client, failed);
    size_t index = 0;
    int n_left = options->reflect_groups;
    for (const cJSON *item = failed->child; item && n_left > 0; item = item->next, index++)
        n_left -= cJSON_IsTrue(item);
    return index;
}

bool reflection_review(PendingReflections *self, cJSON *items, const Groups *groups,
                       ModelClient *client, const SkillOptions *options, Error *err) {
    size_t cut_off = find_cut_off(groups, client, options);
    self->groups = NEW_ARRAY(FailedGroup, groups->n);
    self->pairs = NEW_ARRAY(RolloutPair, groups->n);
    self->reflections = NEW_ARRAY(Reflection, groups->n);
    for (cJSON *each = items->child; self->reflector->calls_api && each; each = each->next)
        cJSON_AddObjectToObject(each, "api");
    cJSON *item = items->child;
    for (size_t g = 0; g < groups->n && groups->items[g].index < cut_off; g++, item = item->next) {
        const Group *group = &groups->items[g];
        const Episode *failure = failure_to_reflect_on(group, options->reflect_below);
        if (!failure) continue;
        const Episode *success = first_success(group);
        SkillOrigin origin = {.task_id = group->task_id,
                              .reflector = (char *)REFLECTOR_NAMES[options->reflector.kind],
                              .group = (int64_t)group->index,
                              .failed_rollout = failure - group->episodes,
                              .successful_rollout = success ? success - group->episodes : -1};
        self->groups[self->n] = (FailedGroup){failure, origin, item};
        self->pairs[self->n] = (RolloutPair){.task = failure->task,
                                             .key = rng_derive_text(group->key, "reflection"),
                                             .failure = transcript_of(failure),
                                             .success = transcript_of(success)};
        self->reflections[self->n++].wrong_turn = -1;
    }
    return self->n == 0 ||
           self->reflector->reflect(self->reflector, self->reflections, self->pairs, self->n, err);
}

static void clear_pending(PendingReflections *self) {
    for (size_t i = 0; i < self->n; i++) {
        reflection_free(&self->reflections[i]);
        transcript_free(&self->pairs[i].failure);
        transcript_free(&self->pairs[i].success);
    }
    free(self->reflections);
    free(self->pairs);
    free(self->groups);
    *self = (PendingReflections){.reflector = self->reflector};
}

bool reflection_conclude(PendingReflections *self, Error *err) {
    bool ok = self->n == 0 || !self->reflector->wait || self->reflector->wait(self->reflector, err);
    for (size_t i = 0; ok && i < self->n; i++)
        add_reflection(&self->groups[i], &self->reflections[i]);
    if (ok) warn_of_failures(self->reflections, self->n);
    clear_pending(self);
    return ok;
}

void pending_reflections_free(PendingReflections *self) {
    self->reflector->destroy(self->reflector);
    clear_pending(self);
}

static bool apply_reflection(Bank *bank, ReflectionCounts *counts, const cJSON *reflection,
                             int step, Error *err) {
    for (PoolKind kind = 0; kind < N_POOLS; kind++) {
        const cJSON *json = json_get(reflection, pool_name(kind));
        if (!json) continue;
        Skill skill;
        const char *key = "";
        if (!skill_from_json(&skill, &key, json, err))
            return error_wrap(err, "a new %s skill", pool_name(kind));
        skill.created_at_step = step;
        bool added = bank_add(bank, kind, skill, key);
        counts->n_added += added;
        counts->n_duplicates += !added;
    }
    return true;
}

bool reflection_apply(Bank *bank, ReflectionCounts *counts, const cJSON *items, int step,
                      Error *err) {
    *counts = (ReflectionCounts){0};
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, items) {
        counts->calls_api |= json_get(item, "api") != NULL;
        api_usage_add(&counts->usage, json_get(item, "api"));
        if (!counts->failure) counts->failure = json_string(item, "failure", NULL);
        const cJSON *reflection = json_get(item, "lesson");
        if (!reflection) continue;
        counts->n_groups++;
        if (!apply_reflection(bank, counts, reflection, step, err)) return false;
    }
    return true;
}
