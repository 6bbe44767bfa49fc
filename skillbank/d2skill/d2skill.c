#include "skillbank/d2skill/d2skill.h"

#include "skillbank/d2skill/bank.h"
#include "skillbank/d2skill/bank_file.h"
#include "skillbank/d2skill/credit.h"
#include "skillbank/d2skill/metrics.h"
#include "skillbank/d2skill/selection.h"
#include "skillbank/d2skill/upkeep.h"

const char *const POOL_CHOICE_NAMES[] = {
    [POOLS_BOTH] = "both", [POOLS_TASK] = "task", [POOLS_STEP] = "step", NULL};
static const char *const UTILITY_NAMES[] = {[UTILITY_ON] = "on",
                                            [UTILITY_NOT_IN_RETRIEVAL] = "not_in_retrieval",
                                            [UTILITY_OFF] = "off",
                                            NULL};

#define ROWS_OF SkillOptions
const ConfigRow SKILL_ROWS[] = {
    CHOICE_ROW(pools, "skills.pools", POOLS_BOTH, POOL_CHOICE_NAMES, KEY_FIXED | KEY_TRAINING,
               "The kinds of skill that are written and retrieved."),
    FLAG_ROW(baseline, "skills.baseline", true, KEY_FIXED | KEY_TRAINING,
             "Keep half of each group without skills, to measure them against. If false, a "
             "credit is success itself."),
    CHOICE_ROW(utility, "skills.utility", UTILITY_ON, UTILITY_NAMES, KEY_FIXED | KEY_TRAINING,
               "Whether utilities are kept, and whether retrieval ranks by them. off also "
               "drops the baseline arm."),
    NUMBER_ROW(min_similarity, "skills.min_similarity", 0.7, -1, 1, KEY_TRAINING | KEY_VALIDATION,
               "The least cosine at which a skill is retrieved. Each embedder needs its own "
               "value."),
    INTEGER_ROW(candidates, "skills.candidates", 10, 1, 10000, KEY_TRAINING | KEY_VALIDATION,
                "Nearest skills that are ranked."),
    INTEGER_ROW(top_k, "skills.top_k", 3, 1, 10000, KEY_TRAINING | KEY_VALIDATION,
                "Skills shown from each pool."),
    NUMBER_ROW(similarity_weight, "skills.similarity_weight", 0.1, 0, 1,
               KEY_TRAINING | KEY_VALIDATION,
               "Weight of similarity, against utility, in the ranking (alpha)."),
    NUMBER_ROW(ucb, "skills.ucb", 0.05, 0, 1000, KEY_TRAINING | KEY_VALIDATION,
               "Weight of the bonus for seldom-used skills (eta)."),
    NUMBER_ROW(beta, "skills.beta", 0.5, 0, 1, KEY_TRAINING, "How far one credit moves a utility."),
    NUMBER_ROW(intrinsic, "skills.intrinsic", 1, 0, 1e6, KEY_TRAINING,
               "Weight of a skill rollout's lead over the baseline in its reward (lambda)."),
    INTEGER_ROW(reflect_groups, "skills.reflect_groups", 10, 0, 4096, KEY_TRAINING,
                "The most groups reflected on in a step."),
    NUMBER_ROW(reflect_below, "skills.reflect_below", 0.5, 0, 2, KEY_TRAINING,
               "A group is reflected on if its skill arm's success is below this."),
    INTEGER_ROW(prune_every, "skills.prune_every", 5, 0, 999999, KEY_TRAINING,
                "Steps between prunings. 0 never prunes."),
    INTEGER_ROW(capacity, "skills.capacity", 300, 1, 10000000, KEY_TRAINING,
                "Skills that pruning leaves in each pool."),
    INTEGER_ROW(protect_steps, "skills.protect_steps", 10, 0, 999999, KEY_TRAINING,
                "Steps for which a new skill is exempt from pruning."),
    NESTED_ROWS(reflector, REFLECTOR_ROWS),
    {0},
};

typedef struct {
    Memory memory;
    const MethodOptions *method;
    const SkillOptions *options; /* the method's */
    const RunInfo *run;
    Reflections reflections;
    Bank bank;
    EmbeddingCache cache;
    BankMetrics totals; /* of the last `apply` */
    IdleWarnings idle;
} D2Skill;

static Arm arm(const Memory *memory, int step, int rollout, int group_size) {
    (void)step;
    return arm_of_rollout(((const D2Skill *)memory)->options, rollout, group_size);
}

static void take_ids(Strings *ids, SkillQuery *query) {
    *ids = query->ids;
    query->ids = (Strings){0};
}

static bool recall(Memory *memory, Episode *const *episodes, size_t n_episodes, Error *err) {
    D2Skill *self = (D2Skill *)memory;
    AUTO(queries_free) SkillQueries queries = {0};
    for (size_t e = 0; e < n_episodes; e++) {
        const Episode *episode = episodes[e];
        if (episode->turns.n == 1) queries_add(&queries, POOL_TASK, episode, 0);
        queries_add(&queries, POOL_STEP, episode, episode->turns.n - 1);
    }
    bool ok = retrieval_answer(&queries, &self->bank, &self->cache, self->options, err);

    SkillQuery *query = queries.items;
    for (size_t e = 0; ok && e < n_episodes; e++) {
        Episode *episode = episodes[e];
        Turn *turn = &VEC_LAST(&episode->turns);
        if (episode->turns.n == 1) take_ids(&episode->task_skills, query++);
        take_ids(&turn->step_skills, query++);
        turn->memory = bank_render_skills(&self->bank, &episode->task_skills, &turn->step_skills);
    }
    return ok;
}

static bool trains_without_memory(const Memory *memory, int step) {
    const D2Skill *self = (const D2Skill *)memory;
    return step_is_off_policy(&self->method->memory, self->run, step);
}

static bool reflect(D2Skill *self, cJSON *items, const Groups *groups, Error *err) {
    AUTO_FREE EpisodePair *chosen = NEW_ARRAY(EpisodePair, groups->n);
    for (size_t g = 0; g < groups->n; g++)
        chosen[g] = selection_choose(&groups->items[g], self->options->reflect_below);
    return reflection_review(&self->reflections, items, groups, chosen, err);
}

/* A group's item has "credits", "usage" and, if it was reflected on, "lesson". */
static bool review(Memory *memory, cJSON **updates, const Groups *groups, int step, Error *err) {
    (void)step;
    D2Skill *self = (D2Skill *)memory;
    bool learns = !self->method->memory.frozen;
    cJSON *items = cJSON_CreateArray();
    bool ok = true;
    for (size_t g = 0; ok && g < groups->n; g++) {
        cJSON *item = json_add_object(items);
        if (learns)
            cJSON_AddItemToObject(item, "credits", credit_review(&groups->items[g], self->options));
        ok = metrics_review_group(cJSON_AddObjectToObject(item, "usage"), &groups->items[g],
                                  &self->bank, &self->cache, self->options, err);
    }
    if (ok && learns) ok = reflect(self, items, groups, err);
    if (!ok) cJSON_Delete(items);
    *updates = ok ? items : NULL;
    return ok;
}

static bool conclude(Memory *memory, Error *err) {
    return reflection_conclude(&((D2Skill *)memory)->reflections, err);
}

static bool apply(Memory *memory, const cJSON *updates, int step, Error *err) {
    D2Skill *self = (D2Skill *)memory;
    BankMetrics *totals = &self->totals;
    *totals = (BankMetrics){0};
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, updates) {
        metrics_add_group(&totals->usage, json_get(item, "usage"));
        if (!credit_apply(&self->bank, &totals->n_credited, json_get(item, "credits"),
                          self->options->beta, step, err))
            return false;
    }
    if (!reflection_apply(&self->reflections, &self->bank, &totals->reflection, updates, step, err))
        return false;
    totals->n_pruned = upkeep_prune(&self->bank, self->method, step);
    cJSON_Delete(memory->changes);
    memory->changes = bank_take_changes(&self->bank);
    return true;
}

static void report(Memory *memory, cJSON *metrics, int step) {
    D2Skill *self = (D2Skill *)memory;
    metrics_report_bank(metrics, &self->totals, &self->bank);
    metrics_warn_if_idle(&self->idle, &self->totals, &self->bank, self->reflections.reflector,
                         self->options, step == self->run->n_steps);
}

static cJSON *save(const Memory *memory) { return bank_to_json(&((const D2Skill *)memory)->bank); }

static bool load(Memory *memory, const cJSON *state, Error *err) {
    D2Skill *self = (D2Skill *)memory;
    return upkeep_load(&self->bank, state, self->method, err);
}

static void destroy(Memory *memory) {
    AUTO_FREE D2Skill *self = (D2Skill *)memory;
    cJSON_Delete(memory->changes);
    reflections_free(&self->reflections);
    embedding_cache_clear(&self->cache);
    bank_free(&self->bank);
}

static bool check(const MethodOptions *method, const RunInfo *run, Error *err) {
    return !has_baseline_arm(&method->skills) || run->group_size % 2 == 0 ||
           error_set(err, "rollout.group is %d, but %s needs it even: half see skills",
                     run->group_size, METHOD_NAMES[method->kind]);
}

static bool create(Memory **out, const MethodOptions *method, const RunInfo *run,
                   ModelClient *client, cJSON *init, Error *err) {
    D2Skill *self = NEW(D2Skill);
    *self = (D2Skill){
        .memory = {.credit_weight = method->skills.intrinsic,
                   .reflection_log = &self->reflections.log,
                   .arm = arm,
                   .recall = recall,
                   .review = review,
                   .conclude = conclude,
                   .apply = apply,
                   .report = report,
                   .save = save,
                   .load = load,
                   .destroy = destroy},
        .method = method,
        .options = &method->skills,
        .run = run,
        .reflections = reflections_make(&method->skills, client),
        .cache = {.client = client, .max_bytes = EMBEDDING_CACHE_BYTES},
    };
    if (method->kind == METHOD_HYBRID) {
        self->memory.min_logprob = &method->memory.min_logprob;
        self->memory.trains_without_memory = trains_without_memory;
    }
    *out = &self->memory;
    return upkeep_start(&self->bank, init, method, err);
}

const MemoryKind D2SKILL_MEMORY = {.noun = "skills",
                                   .reflects = true,
                                   .check = check,
                                   .count_entries = upkeep_count_most_skills,
                                   .create = create};
