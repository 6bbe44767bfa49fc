#include "skillbank/d2skill/reflection.h"

#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/base/secret.h"
#include "skillbank/d2skill/bank_file.h"
#include "skillbank/d2skill/retrieval.h"

/* A group that is reflected on. */
typedef struct FailedGroup {
    const Episode *failure;
    SkillOrigin origin; /* borrows its strings, and has no wrong turn yet */
    cJSON *item;
} FailedGroup;

Reflections reflections_make(const SkillOptions *options, ModelClient *client) {
    return (Reflections){.options = options,
                         .client = client,
                         .reflector = reflector_create(&options->reflector, client)};
}

static void add_log(cJSON *item, const SkillOrigin *origin, const Reflection *reflection,
                    const char *key_env) {
    cJSON *log = cJSON_AddObjectToObject(item, "log");
    origin_to_json(log, origin);
    if (reflection->failure) cJSON_AddStringToObject(log, "failure", reflection->failure);
    cJSON_AddItemToObject(log, "calls", cJSON_Duplicate(reflection->calls, true));
    secret_hide_keys(log, key_env);
}

/* A step skill's key has the whole observation, as the queries that should find it do. */
static void add_reflection(const FailedGroup *failed, const Reflection *reflection,
                           const SkillOptions *options) {
    const Episode *failure = failed->failure;
    bool names_turn =
        reflection->wrong_turn >= 0 && (size_t)reflection->wrong_turn < failure->turns.n;
    const char *observation =
        names_turn ? failure->turns.items[reflection->wrong_turn].observation : NULL;
    Skill skill = {.origin = failed->origin};
    skill.origin.wrong_turn = names_turn ? reflection->wrong_turn + 1 : -1;
    cJSON *json = cJSON_AddObjectToObject(failed->item, "lesson");
    for (PoolKind kind = 0; kind < N_POOLS; kind++) {
        if (!reflection->skills[kind].title || !pool_is_on(options, kind)) continue;
        AUTO_FREE char *key = retrieval_key(failure->task, kind == POOL_STEP ? observation : NULL);
        skill.text = reflection->skills[kind];
        skill_to_json(cJSON_AddObjectToObject(json, pool_name(kind)), &skill, key);
    }
    cJSON *api = cJSON_GetObjectItemCaseSensitive(failed->item, "api");
    if (api) api_usage_to_json(api, &reflection->usage);
    if (reflection->failure) cJSON_AddStringToObject(failed->item, "failure", reflection->failure);
    if (reflection->calls)
        add_log(failed->item, &skill.origin, reflection, options->reflector.api.key_env);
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
static size_t find_cut_off(const Reflections *self, const Groups *groups,
                           const EpisodePair *chosen) {
    AUTO_JSON cJSON *failed = cJSON_CreateArray();
    for (size_t g = 0; g < groups->n; g++)
        cJSON_AddItemToArray(failed, cJSON_CreateBool(chosen[g].failure != NULL));
    failed = self->client->collect(self->client, groups, failed);
    size_t index = 0;
    int n_left = self->options->reflect_groups;
    for (const cJSON *item = failed->child; item && n_left > 0; item = item->next, index++)
        n_left -= cJSON_IsTrue(item);
    return index;
}

static void add_pending(Reflections *self, cJSON *item, const Group *group, EpisodePair pair) {
    SkillOrigin origin = {.task_id = group->task_id,
                          .reflector = (char *)REFLECTOR_NAMES[self->options->reflector.kind],
                          .group = (int64_t)group->index,
                          .failed_rollout = (int64_t)group_find_played(group, pair.failure),
                          .successful_rollout =
                              pair.success ? (int64_t)group_find_played(group, pair.success) : -1};
    self->groups[self->n] = (FailedGroup){pair.failure, origin, item};
    self->pairs[self->n] = (RolloutPair){
        .instructions = episode_instructions(pair.failure, self->client->instructions),
        .task = pair.failure->task,
        .key = rng_derive_text(group->key, "reflection"),
        .failure = transcript_of(pair.failure),
        .success =
            pair.cuts_loops ? transcript_without_loops(pair.success) : transcript_of(pair.success)};
    self->reflections[self->n++].wrong_turn = -1;
}

bool reflection_review(Reflections *self, cJSON *items, const Groups *groups,
                       const EpisodePair *chosen, Error *err) {
    size_t cut_off = find_cut_off(self, groups, chosen);
    self->groups = NEW_ARRAY(FailedGroup, groups->n);
    self->pairs = NEW_ARRAY(RolloutPair, groups->n);
    self->reflections = NEW_ARRAY(Reflection, groups->n);
    for (cJSON *each = items->child; self->reflector->calls_api && each; each = each->next)
        cJSON_AddObjectToObject(each, "api");
    cJSON *item = items->child;
    for (size_t g = 0; g < groups->n && groups->items[g].index < cut_off; g++, item = item->next)
        if (chosen[g].failure) add_pending(self, item, &groups->items[g], chosen[g]);
    return self->n == 0 ||
           self->reflector->reflect(self->reflector, self->reflections, self->pairs, self->n, err);
}

static void clear_pending(Reflections *self) {
    for (size_t i = 0; i < self->n; i++) {
        reflection_free(&self->reflections[i]);
        transcript_free(&self->pairs[i].failure);
        transcript_free(&self->pairs[i].success);
    }
    free(self->reflections);
    free(self->pairs);
    free(self->groups);
    self->n = 0;
    self->reflections = NULL;
    self->pairs = NULL;
    self->groups = NULL;
}

bool reflection_conclude(Reflections *self, Error *err) {
    bool ok = self->n == 0 || !self->reflector->wait || self->reflector->wait(self->reflector, err);
    for (size_t i = 0; ok && i < self->n; i++)
        add_reflection(&self->groups[i], &self->reflections[i], self->options);
    if (ok) warn_of_failures(self->reflections, self->n);
    clear_pending(self);
    return ok;
}

void reflections_free(Reflections *self) {
    self->reflector->destroy(self->reflector);
    clear_pending(self);
    VEC_FREE(&self->log);
}

static bool apply_reflection(const Reflections *self, Bank *bank, ReflectionCounts *counts,
                             const cJSON *item, int step, Error *err) {
    for (PoolKind kind = 0; kind < N_POOLS; kind++) {
        const cJSON *json = json_get(json_get(item, "lesson"), pool_name(kind));
        if (!json) continue;
        Skill skill;
        const char *key = "";
        if (!skill_from_json(&skill, &key, json, err))
            return error_wrap(err, "a new %s skill", pool_name(kind));
        skill.created_at_step = step;
        bool added =
            self->add ? self->add(bank, kind, skill, key, item) : bank_add(bank, kind, skill, key);
        counts->n_added += added;
        counts->n_duplicates += !added;
    }
    return true;
}

bool reflection_apply(Reflections *self, Bank *bank, ReflectionCounts *counts, const cJSON *items,
                      int step, Error *err) {
    *counts = (ReflectionCounts){0};
    VEC_FREE(&self->log);
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, items) {
        if (json_get(item, "log")) json_add_line(&self->log, json_get(item, "log"));
        counts->calls_api |= json_get(item, "api") != NULL;
        api_usage_add(&counts->usage, json_get(item, "api"));
        if (!counts->failure) counts->failure = json_string(item, "failure", NULL);
        if (!json_get(item, "lesson")) continue;
        counts->n_groups++;
        if (!apply_reflection(self, bank, counts, item, step, err)) return false;
    }
    return !counts->calls_api ||
           api_health_check(&self->api_health, &counts->usage, counts->n_groups,
                            counts->n_added + counts->n_duplicates, counts->failure, err);
}
