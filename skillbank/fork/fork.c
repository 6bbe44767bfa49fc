#include "skillbank/fork/fork.h"

#include "engine/base/log.h"
#include "skillbank/d2skill/bank_file.h"
#include "skillbank/d2skill/credit.h"
#include "skillbank/d2skill/metrics.h"
#include "skillbank/d2skill/upkeep.h"
#include "skillbank/fork/lessons.h"
#include "skillbank/fork/search.h"
#include "skillbank/fork/states.h"

#define ROWS_OF ForkOptions
const ConfigRow FORK_ROWS[] = {
    INTEGER_ROW(width, "fork.width", 8, 1, 1024, KEY_TRAINING,
                "The most twins that a group plays at a time."),
    INTEGER_ROW(twins, "fork.twins", 32, 0, 1024, KEY_TRAINING,
                "A group is searched no further once it has this many twins."),
    NUMBER_ROW(budget, "fork.budget", 1, 0, 1000, KEY_TRAINING,
               "Nor once its twins have played this many times the turns of its rollouts."),
    INTEGER_ROW(skills, "fork.skills", 2, 0, 1024, KEY_TRAINING,
                "Skills of each pool that a group with no win tries, with a twin for each. 0 keeps "
                "no bank."),
    NUMBER_ROW(distil, "fork.distil", 1, 0, 1000, KEY_TRAINING,
               "Weight of distillation from a twin that won with a skill. 0 trains its turns on "
               "its advantage."),
    INTEGER_ROW(updates, "fork.updates", 8, 1, 4096, KEY_TRAINING,
                "The fewest mini-batches that a step's turns are dealt to."),
    {0},
};

/* What is counted for each group, and summed over a step. */
typedef enum {
    GROUPS,
    RESCUED,
    TWINS,
    WINS,
    SKILL_TWINS,
    SKILL_WINS,
    DROPPED,
    ERRORS,
    TURNS,
    REPLAYED,
    N_COUNTS
} ForkCount;
static const char *const COUNT_NAMES[N_COUNTS] = {
    "fork/groups",     "fork/rescued", "fork/twins",  "fork/wins",  "fork/skill_twins",
    "fork/skill_wins", "fork/dropped", "fork/errors", "fork/turns", "fork/replayed"};

typedef struct {
    Memory memory;
    const MethodOptions *method;
    const RunInfo *run;
    Reflections reflections;
    Bank bank;
    EmbeddingCache cache;
    double counts[N_COUNTS]; /* of the last `apply` */
    BankMetrics totals;      /* likewise */
    char *first_error;       /* likewise, of a twin; or NULL */
} ForkedTwins;

/* Forking */

static void add_skill_twin(Group *group, const Bank *bank, PoolKind kind, size_t index,
                           const Episode *parent, size_t turn) {
    char *id = bank->pools[kind].skills.items[index].id;
    Strings shown[N_POOLS] = {0};
    shown[kind] = (Strings){.items = &id, .n = 1};
    Fork *fork = &group_add_twin(group, parent, turn)->fork;
    fork->skill_id = alloc_string(id);
    fork->memory = bank_render_skills(bank, &shown[POOL_TASK], &shown[POOL_STEP]);
}

/* The nearest skill, which its utility cannot keep out, and then the other candidates by score. */
static bool try_pool(ForkedTwins *self, Group *group, PoolKind kind, const Episode *parent,
                     size_t turn, Error *err) {
    AUTO(queries_free) SkillQueries queries = {0};
    queries_add(&queries, kind, parent, turn);
    queries.items->explains = queries.items->any_topic = true;
    if (!retrieval_answer(&queries, &self->bank, &self->cache, &self->method->skills, err))
        return false;
    const SkillMatch *matches = queries.items->explanation.items;
    size_t n_candidates = 0, nearest = 0;
    for (;
         n_candidates < queries.items->explanation.n && matches[n_candidates].status <= MATCH_TOP_K;
         n_candidates++)
        if (matches[n_candidates].cosine > matches[nearest].cosine) nearest = n_candidates;
    for (size_t i = 0; i < MIN(n_candidates, (size_t)self->method->fork.skills); i++) {
        size_t rank = i == 0 ? nearest : i - (i <= nearest);
        add_skill_twin(group, &self->bank, kind, matches[rank].index, parent, turn);
    }
    return true;
}

/* A task skill is a plan for a whole episode. A step skill is tried where the search began. */
static bool try_skills(ForkedTwins *self, Group *group, const ForkPoint *point, Error *err) {
    const Fork *first = NULL;
    for (size_t t = 0; !first && t < group->twins.n; t++)
        if (!group->twins.items[t]->fork.dropped) first = &group->twins.items[t]->fork;
    const Episode *parent = first ? first->parent : point->parent;
    size_t turn = first ? first->turn : point->turn;
    for (int e = 0; !parent && e < group->n_episodes; e++)
        if (episode_counts(&group->episodes[e]) && group->episodes[e].turns.n)
            parent = &group->episodes[e];
    if (!parent) return true;
    return try_pool(self, group, POOL_TASK, parent, 0, err) &&
           try_pool(self, group, POOL_STEP, parent, turn, err);
}

static bool has_tried_skills(const Group *group) {
    for (size_t t = 0; t < group->twins.n; t++)
        if (group->twins.items[t]->fork.skill_id) return true;
    return false;
}

/* An untried action costs no tokens of its own, and a skill costs its text on every turn. So skills
 * come once the search is over, or at once where there are no actions to try. */
static bool fork_group(Memory *memory, Group *group, Error *err) {
    ForkedTwins *self = (ForkedTwins *)memory;
    const ForkOptions *options = &self->method->fork;
    states_assign(group, (size_t)self->run->n_shown_turns);
    search_judge(group);
    if (search_is_over(group)) return true;
    AUTO(fork_wave_free) ForkWave wave = search_choose(group, options);
    ForkPoint point = wave.points.n ? wave.points.items[0] : (ForkPoint){0};
    size_t n_before = group->twins.n;
    if (!point.untried.n && options->skills && !has_tried_skills(group) &&
        !try_skills(self, group, &point, err))
        return false;
    if (group->twins.n == n_before) search_add_twins(group, &wave);
    return true;
}

/* Learning */

static void add_counts(cJSON *item, const Group *group) {
    double counts[N_COUNTS] = {[GROUPS] = group->twins.n > 0, [TWINS] = (double)group->twins.n};
    for (size_t t = 0; t < group->twins.n; t++) {
        const Episode *twin = group->twins.items[t];
        size_t n_own = episode_count_own_turns(twin);
        if (twin->fork.won && twin->success) counts[RESCUED] = 1;
        counts[WINS] += twin->fork.won;
        counts[SKILL_TWINS] += twin->fork.skill_id != NULL;
        counts[SKILL_WINS] += twin->fork.skill_id && twin->fork.won;
        counts[DROPPED] += twin->fork.dropped;
        if (twin->error && !twin->fork.differs && counts[ERRORS]++ == 0)
            cJSON_AddStringToObject(item, "error", twin->error);
        counts[TURNS] += (double)n_own;
        counts[REPLAYED] += (double)(twin->turns.n - n_own);
    }
    for (ForkCount c = 0; c < N_COUNTS; c++)
        cJSON_AddNumberToObject(item, COUNT_NAMES[c], counts[c]);
}

static void add_credits(cJSON *item, const Group *group) {
    cJSON *credits = cJSON_AddArrayToObject(item, "credits");
    for (size_t t = 0; t < group->twins.n; t++) {
        const Episode *twin = group->twins.items[t];
        if (twin->fork.skill_id && !twin->fork.dropped && episode_counts(twin))
            credit_add(credits, twin->fork.skill_id, search_credit(group, twin));
    }
}

static bool review(Memory *memory, cJSON **updates, const Groups *groups, int step, Error *err) {
    (void)step;
    ForkedTwins *self = (ForkedTwins *)memory;
    const MethodOptions *method = self->method;
    bool learns = method_reflects(method);
    AUTO_FREE EpisodePair *chosen = NEW_ARRAY(EpisodePair, groups->n);
    cJSON *items = cJSON_CreateArray();
    for (size_t g = 0; g < groups->n; g++) {
        const Group *group = &groups->items[g];
        cJSON *item = json_add_object(items);
        add_counts(item, group);
        if (!learns) continue;
        if (keeps_utilities(&method->skills)) add_credits(item, group);
        chosen[g] = lessons_choose(item, group, self->cache.client->instructions,
                                   method->skills.reflect_below);
    }
    bool ok = !learns || reflection_review(&self->reflections, items, groups, chosen, err);
    if (!ok) cJSON_Delete(items);
    *updates = ok ? items : NULL;
    return ok;
}

static bool conclude(Memory *memory, Error *err) {
    return reflection_conclude(&((ForkedTwins *)memory)->reflections, err);
}

static bool apply(Memory *memory, const cJSON *updates, int step, Error *err) {
    ForkedTwins *self = (ForkedTwins *)memory;
    BankMetrics *totals = &self->totals;
    *totals = (BankMetrics){0};
    memset(self->counts, 0, sizeof self->counts);
    free(self->first_error);
    self->first_error = NULL;
    for (const cJSON *item = updates->child; item; item = item->next) {
        const char *error = json_string(item, "error", NULL);
        if (error && !self->first_error) self->first_error = alloc_string(error);
        for (ForkCount c = 0; c < N_COUNTS; c++)
            self->counts[c] += json_number(item, COUNT_NAMES[c], 0);
        if (!credit_apply(&self->bank, &totals->n_credited, json_get(item, "credits"),
                          self->method->skills.beta, step, err))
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
    (void)step;
    const ForkedTwins *self = (ForkedTwins *)memory;
    for (ForkCount c = 0; c < N_COUNTS; c++)
        cJSON_AddNumberToObject(metrics, COUNT_NAMES[c], self->counts[c]);
    metrics_report_learning(metrics, &self->totals, &self->bank);
    if (self->first_error)
        log_warning("%.0f of %.0f twins ended in an error. The first: %s", self->counts[ERRORS],
                    self->counts[TWINS], self->first_error);
}

static cJSON *save(const Memory *memory) {
    return bank_to_json(&((const ForkedTwins *)memory)->bank);
}

static bool load(Memory *memory, const cJSON *state, Error *err) {
    ForkedTwins *self = (ForkedTwins *)memory;
    return upkeep_load(&self->bank, state, self->method, err);
}

static void destroy(Memory *memory) {
    AUTO_FREE ForkedTwins *self = (ForkedTwins *)memory;
    cJSON_Delete(memory->changes);
    reflections_free(&self->reflections);
    embedding_cache_clear(&self->cache);
    bank_free(&self->bank);
    free(self->first_error);
}

static bool create(Memory **out, const MethodOptions *method, const RunInfo *run,
                   ModelClient *client, cJSON *init, Error *err) {
    ForkedTwins *self = NEW(ForkedTwins);
    *self = (ForkedTwins){.memory = {.distil_weight = method->fork.distil,
                                     .min_updates = method->fork.updates,
                                     .reflection_log = &self->reflections.log,
                                     .fork = fork_group,
                                     .review = review,
                                     .conclude = conclude,
                                     .apply = apply,
                                     .report = report,
                                     .save = save,
                                     .load = load,
                                     .destroy = destroy},
                          .method = method,
                          .run = run,
                          .reflections = reflections_make(&method->skills, client),
                          .cache = {.client = client, .max_bytes = EMBEDDING_CACHE_BYTES}};
    self->reflections.add = lessons_add;
    *out = &self->memory;
    return upkeep_start(&self->bank, init, method, err);
}

const MemoryKind FORK_MEMORY = {
    .reflects = true, .count_entries = upkeep_count_most_skills, .create = create};
