#include "skillbank/d2skill/d2skill.h"

#include "skillbank/d2skill/activity.h"
#include "skillbank/d2skill/arms.h"
#include "skillbank/d2skill/bank_file.h"
#include "skillbank/d2skill/credit.h"
#include "skillbank/d2skill/hints.h"
#include "skillbank/off_policy.h"

typedef struct {
    Memory memory;
    const Settings *settings;
    Reflection reflection;
    Bank bank;
    EmbeddingCache cache;
    cJSON *items;      /* borrowed, from `review` to `conclude` */
    Activity activity; /* of the last `apply` */
    IdleWatch watch;
    SpendingWatch spending;
} D2Skill;

/* A pool that is off stays empty, so nothing else needs to know of it. */
static bool pool_is_on(const Settings *settings, PoolKind kind) {
    return text_equal(settings->skills_pools, "both") ||
           text_equal(settings->skills_pools, pool_name(kind));
}

void d2skill_empty_unused_pools(Bank *bank, const Settings *settings) {
    for (PoolKind kind = 0; kind < N_POOLS; kind++)
        if (!pool_is_on(settings, kind)) pool_free(&bank->pools[kind]);
}

static Arm arm(const Memory *memory, int step, int rollout, int group_size) {
    (void)step;
    return arm_of_rollout(((const D2Skill *)memory)->settings, rollout, group_size);
}

static void take_ids(Strings *ids, Query *query) {
    *ids = query->ids;
    query->ids = (Strings){0};
}

static bool recall(Memory *memory, Episode *const *episodes, size_t n_episodes, Error *err) {
    D2Skill *self = (D2Skill *)memory;
    Queries queries = {0};
    for (size_t e = 0; e < n_episodes; e++) {
        const Episode *episode = episodes[e];
        if (episode->turns.n == 1) queries_add(&queries, POOL_TASK, episode, 0);
        queries_add(&queries, POOL_STEP, episode, episode->turns.n - 1);
    }
    bool ok = retrieval_answer(&queries, &self->bank, &self->cache, self->settings, err);

    Query *query = queries.items;
    for (size_t e = 0; ok && e < n_episodes; e++) {
        Episode *episode = episodes[e];
        Turn *turn = &VEC_LAST(&episode->turns);
        if (episode->turns.n == 1) take_ids(&episode->task_skills, query++);
        take_ids(&turn->step_skills, query++);
        turn->memory = hints_render(&self->bank, &episode->task_skills, &turn->step_skills);
    }
    queries_free(&queries);
    return ok;
}

static bool trains_without_memory(const Memory *memory, int step) {
    return step_is_off_policy(((const D2Skill *)memory)->settings, step);
}

/* A group's item has "credits", "usage" and, if it was reflected on, "lesson". */
static bool review(Memory *memory, cJSON **updates, const Groups *groups, int step, Error *err) {
    (void)step;
    D2Skill *self = (D2Skill *)memory;
    bool learns = !self->settings->skills_frozen;
    cJSON *items = cJSON_CreateArray();
    bool ok = true;
    for (size_t g = 0; ok && g < groups->n; g++) {
        cJSON *item = cJSON_CreateObject();
        cJSON_AddItemToArray(items, item);
        if (learns)
            cJSON_AddItemToObject(item, "credits",
                                  credit_review(&groups->items[g], self->settings));
        ok = usage_review(cJSON_AddObjectToObject(item, "usage"), &groups->items[g], &self->bank,
                          &self->cache, self->settings, err);
    }
    if (ok && learns)
        ok = reflection_review(&self->reflection, items, groups, self->cache.client, self->settings,
                               err);
    if (!ok) cJSON_Delete(items);
    *updates = self->items = ok ? items : NULL;
    return ok;
}

static bool conclude(Memory *memory, Error *err) {
    D2Skill *self = (D2Skill *)memory;
    if (!reflection_conclude(&self->reflection, err)) return false;
    for (cJSON *item = self->items->child; item; item = item->next)
        for (PoolKind kind = 0; kind < N_POOLS; kind++)
            if (!pool_is_on(self->settings, kind))
                cJSON_DeleteItemFromObject(cJSON_GetObjectItem(item, "lesson"), pool_name(kind));
    return true;
}

static size_t prune_if_due(Bank *bank, const Settings *settings, int step) {
    int every = settings->skills_prune_every;
    if (settings->skills_frozen || every == 0 || step % every != 0) return 0;
    PruneOptions options = {.capacity = (size_t)settings->skills_capacity,
                            .protect_steps = settings->skills_protect_steps,
                            .ucb = settings->skills_ucb,
                            .by_age = !keeps_utilities(settings)};
    return pool_prune(&bank->pools[POOL_TASK], &options, step) +
           pool_prune(&bank->pools[POOL_STEP], &options, step);
}

static bool apply(Memory *memory, const cJSON *updates, int step, Error *err) {
    D2Skill *self = (D2Skill *)memory;
    Activity *activity = &self->activity;
    *activity = (Activity){0};
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, updates) {
        usage_add(&activity->usage, json_get(item, "usage"));
        if (!credit_apply(&self->bank, &activity->n_credited, json_get(item, "credits"),
                          self->settings->skills_beta, step, err))
            return false;
    }
    ReflectionCounts *counts = &activity->reflection;
    if (!reflection_apply(&self->bank, counts, updates, step, err) ||
        (counts->calls_api &&
         !spending_check(&self->spending, &counts->spent, counts->n_groups,
                         counts->n_added + counts->n_duplicates, counts->failure, err)))
        return false;
    activity->n_pruned = prune_if_due(&self->bank, self->settings, step);
    return true;
}

static void report(Memory *memory, cJSON *metrics, int step) {
    D2Skill *self = (D2Skill *)memory;
    activity_report(metrics, &self->activity, &self->bank);
    activity_watch(&self->watch, &self->activity, &self->bank, self->reflection.reflector,
                   self->settings, step);
}

static cJSON *save(const Memory *memory) { return bank_to_json(&((const D2Skill *)memory)->bank); }

static bool load(Memory *memory, const cJSON *state, Error *err) {
    D2Skill *self = (D2Skill *)memory;
    if (!bank_from_json(&self->bank, state, err)) return false;
    d2skill_empty_unused_pools(&self->bank, self->settings);
    return true;
}

static void destroy(Memory *memory) {
    D2Skill *self = (D2Skill *)memory;
    reflection_free(&self->reflection);
    embedding_cache_clear(&self->cache);
    bank_free(&self->bank);
    free(self);
}

static bool read_first_bank(Bank *bank, const Settings *settings, Error *err) {
    const char *path = settings->skills_init;
    if (!*path)
        return !settings->skills_frozen ||
               error_set(err, "skills.frozen needs a bank to freeze, in skills.init");
    if (!bank_read(bank, path, settings, err)) return error_wrap(err, "skills.init");
    bank_adopt(bank);
    d2skill_empty_unused_pools(bank, settings);
    return !settings->skills_frozen || bank_count_skills(bank) > 0 ||
           error_set(err, "skills.frozen is set, but %s has no skill for skills.pools=%s", path,
                     settings->skills_pools);
}

bool d2skill_check(const Settings *settings, Error *err) {
    if (has_baseline_arm(settings) && settings->rollout_group % 2 != 0)
        return error_set(err, "rollout.group is %d, but %s needs it even: half see skills",
                         settings->rollout_group, settings->method);
    Bank bank = {0};
    bool ok = read_first_bank(&bank, settings, err);
    bank_free(&bank);
    return ok;
}

bool d2skill_create(Memory **out, const Settings *settings, ModelClient *client,
                    Reflector *reflector, Error *err) {
    D2Skill *self = NEW(D2Skill);
    *self = (D2Skill){
        .memory = {.credit_weight = settings->skills_intrinsic,
                   .arm = arm,
                   .recall = recall,
                   .review = review,
                   .conclude = conclude,
                   .apply = apply,
                   .report = report,
                   .save = save,
                   .load = load,
                   .destroy = destroy},
        .settings = settings,
        .reflection = {.reflector = reflector},
        .cache = {.client = client, .max_bytes = EMBEDDING_CACHE_BYTES},
    };
    if (text_equal(settings->method, "hybrid")) {
        self->memory.masks_unlikely = true;
        self->memory.trains_without_memory = trains_without_memory;
    }
    bool ok = read_first_bank(&self->bank, settings, err);
    if (!ok) destroy(&self->memory);
    *out = ok ? &self->memory : NULL;
    return ok;
}
