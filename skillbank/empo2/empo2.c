#include "skillbank/empo2/empo2.h"

#include "engine/base/log.h"
#include "skillbank/empo2/buffers.h"
#include "skillbank/empo2/novelty.h"
#include "skillbank/empo2/tips.h"
#include "skillbank/methods.h"

static const char *const BUFFER_SCOPE_NAMES[] = {
    [BUFFER_PER_KIND] = "kind", [BUFFER_PER_TASK] = "task", NULL};

#define ROWS_OF TipOptions
const ConfigRow TIP_ROWS[] = {
    NUMBER_ROW(share, "tips.share", 0.25, 0, 1, KEY_TRAINING,
               "For empo2: the chance that a step's rollouts see tips (p)."),
    CHOICE_ROW(buffer, "tips.buffer", BUFFER_PER_KIND, BUFFER_SCOPE_NAMES, KEY_FIXED | KEY_TRAINING,
               "Keep a buffer for each kind of task, where the environment names kinds, or for"
               " each task."),
    INTEGER_ROW(capacity, "tips.capacity", 1000, 1, 1000000, KEY_TRAINING,
                "Tips in a buffer. The oldest go first."),
    NUMBER_ROW(min_similarity, "tips.min_similarity", 0.5, -1, 1, KEY_TRAINING | KEY_VALIDATION,
               "A tip is retrieved only at a cosine above this."),
    INTEGER_ROW(top_k, "tips.top_k", 10, 1, 10000, KEY_TRAINING | KEY_VALIDATION,
                "Tips shown: those with the highest scores."),
    INTEGER_ROW(max_tokens, "tips.max_tokens", 100, 1, 10000, KEY_TRAINING,
                "A tip is cut off here."),
    NUMBER_ROW(temperature, "tips.temperature", 1, 0, 100, KEY_TRAINING,
               "Sampling temperature of tips. 0 is greedy."),
    NUMBER_ROW(novelty_weight, "novelty.weight", 1, 0, 1e6, KEY_TRAINING,
               "For empo2: a turn earns this, over env.max_turns, over the visits to the state"
               " it leads to. 0 turns it off."),
    NUMBER_ROW(novelty_similarity, "novelty.similarity", 0.95, -1, 1, KEY_TRAINING,
               "States with at least this cosine count as one."),
    INTEGER_ROW(novelty_capacity, "novelty.capacity", 2000, 1, 1000000, KEY_TRAINING,
                "Distinct states that a buffer remembers. The longest unvisited go first."),
    {0},
};

/* Metrics and warnings */

/* Of one step, over all ranks. */
typedef struct {
    size_t n_asked, n_unread; /* episodes to write a tip on, and those too long to read */
    size_t n_added, n_duplicates, n_dropped;
    bool has_novelty;
    double n_episodes, novelty;
    /* Turns that might have shown tips, those whose buffer had any, and those that showed one. */
    double n_turns, n_searches, n_hits;
} TipCounts;

/* Each is given once. */
typedef struct {
    bool of_writing, of_buffers, of_retrieval;
} TipWarnings;

/* Notes a group's counts in its item of a review, before the buffers change. */
static void tip_report_review(cJSON *item, const Group *group, const TipStore *store) {
    TipCounts counts = {0};
    for (const Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
         episode++) {
        if (episode->error) continue;
        counts.n_episodes++;
        counts.novelty += episode->intrinsic;
        if (episode->arm != ARM_SKILL) continue;
        const TipBuffer *buffer =
            buffers_find(&store->buffers, buffer_name(episode, store->options));
        counts.n_turns += (double)episode->turns.n;
        if (buffer && buffer->tips.n) counts.n_searches += (double)episode->turns.n;
        for (size_t t = 0; t < episode->turns.n; t++)
            counts.n_hits += episode->turns.items[t].memory != NULL;
    }
    cJSON_AddNumberToObject(item, "episodes", counts.n_episodes);
    cJSON_AddNumberToObject(item, "novelty", counts.novelty);
    cJSON_AddNumberToObject(item, "turns", counts.n_turns);
    cJSON_AddNumberToObject(item, "searches", counts.n_searches);
    cJSON_AddNumberToObject(item, "hits", counts.n_hits);
}

/* Adds up what that noted. */
static void tip_report_count(TipCounts *counts, const cJSON *item) {
    counts->n_episodes += json_number(item, "episodes", 0);
    counts->novelty += json_number(item, "novelty", 0);
    counts->n_turns += json_number(item, "turns", 0);
    counts->n_searches += json_number(item, "searches", 0);
    counts->n_hits += json_number(item, "hits", 0);
}

static void tip_report_add(cJSON *metrics, const TipCounts *counts, const TipBuffers *buffers) {
    cJSON_AddNumberToObject(metrics, "tips/stored", (double)buffers_count_tips(buffers));
    cJSON_AddNumberToObject(metrics, "tips/added", (double)counts->n_added);
    cJSON_AddNumberToObject(metrics, "tips/duplicates", (double)counts->n_duplicates);
    cJSON_AddNumberToObject(metrics, "tips/dropped", (double)counts->n_dropped);
    if (counts->n_turns > 0)
        cJSON_AddNumberToObject(metrics, "tips/retrieved", counts->n_hits / counts->n_turns);
    if (!counts->has_novelty) return;
    size_t n_states = 0;
    for (size_t b = 0; b < buffers->items.n; b++)
        n_states += buffers->items.items[b].states.items.n;
    cJSON_AddNumberToObject(metrics, "novelty/states", (double)n_states);
    if (counts->n_episodes > 0)
        cJSON_AddNumberToObject(metrics, "novelty/reward", counts->novelty / counts->n_episodes);
}

static bool warn_of_writing(const TipCounts *counts) {
    if (counts->n_unread)
        log_warning("%zu of %zu episodes got no tip, as the model had no room to read them: raise "
                    "rollout.max_prompt_tokens, or lower tips.max_tokens",
                    counts->n_unread, counts->n_asked);
    else if (counts->n_asked && counts->n_added + counts->n_duplicates == 0)
        log_warning("the policy wrote only empty tips, for %zu episodes", counts->n_asked);
    else
        return false;
    return true;
}

/* A first step, or a first trial, is expected to find its buffers empty. */
static bool warn_of_buffers(const TipCounts *counts, const TipStore *store, int step) {
    if (step == 1 || counts->n_turns == 0 || counts->n_searches > 0) return false;
    size_t n_before = buffers_count_tips(&store->buffers) + counts->n_dropped - counts->n_added;
    if (n_before)
        log_warning("all %zu tips are in the buffers of other tasks than those of step %d: tips "
                    "help only where a task, or with tips.buffer=kind its kind, comes again",
                    n_before, step);
    return n_before > 0;
}

static bool warn_of_retrieval(const TipCounts *counts, const TipOptions *options) {
    if (counts->n_searches == 0 || counts->n_hits > 0) return false;
    log_warning("none of %.0f turns retrieved a tip: is tips.min_similarity (%g) too high?",
                counts->n_searches, options->min_similarity);
    return true;
}

/* Warns if no tips are written, or none are shown. */
static void tip_report_warn(TipWarnings *warned, const TipCounts *counts, const TipStore *store,
                            int step) {
    warned->of_writing = warned->of_writing || warn_of_writing(counts);
    warned->of_buffers = warned->of_buffers || warn_of_buffers(counts, store, step);
    warned->of_retrieval = warned->of_retrieval || warn_of_retrieval(counts, store->options);
}

/* The Memory */

typedef struct {
    Memory memory;
    const MemoryOptions *shared;
    const RunInfo *run;
    TipStore store;
    cJSON *visits; /* from `add_rewards` to `apply` */
    TipCounts counts;
    TipWarnings warned;
} Empo2;

static Arm arm(const Memory *memory, int step, int rollout, int group_size) {
    (void)rollout, (void)group_size;
    const Empo2 *self = (const Empo2 *)memory;
    return step_draws(self->run, step, "tips", self->store.options->share) ? ARM_SKILL
                                                                           : ARM_BASELINE;
}

static bool trains_without_memory(const Memory *memory, int step) {
    const Empo2 *self = (const Empo2 *)memory;
    return step_is_off_policy(self->shared, self->run, step);
}

static bool recall(Memory *memory, Episode *const *episodes, size_t n_episodes, Error *err) {
    return tip_store_recall(&((Empo2 *)memory)->store, episodes, n_episodes, err);
}

static bool add_rewards(Memory *memory, Groups *groups, int step, Error *err) {
    (void)step;
    Empo2 *self = (Empo2 *)memory;
    return self->store.options->novelty_weight == 0 ||
           novelty_reward(&self->visits, &self->store, groups, self->run->max_turns, err);
}

static bool review(Memory *memory, cJSON **updates, const Groups *groups, int step, Error *err) {
    TipStore *store = &((Empo2 *)memory)->store;
    cJSON *tips = NULL;
    *updates = NULL;
    if (!((Empo2 *)memory)->shared->frozen &&
        !tips_write(&tips, groups, step, store->cache.client, store->options, err))
        return false;
    *updates = cJSON_CreateArray();
    for (size_t g = 0; g < groups->n; g++) {
        cJSON *item = json_add_object(*updates);
        if (tips) cJSON_AddItemToObject(item, "tips", cJSON_DetachItemFromArray(tips, 0));
        tip_report_review(item, &groups->items[g], store);
    }
    cJSON_Delete(tips);
    return true;
}

static void add_tip(Empo2 *self, const cJSON *json, int step) {
    TipBuffers *buffers = &self->store.buffers;
    const char *text = json_string(json, "text", NULL);
    self->counts.n_asked++;
    self->counts.n_unread += !text;
    if (!text || !*text) return;
    Tip tip = {.id = buffers->last_id + 1,
               .text = alloc_string(text),
               .key = {.text = alloc_string(json_string(json, "key", ""))},
               .score = json_number(json, "score", 0),
               .created_at_step = step};
    TipBuffer *buffer = buffers_find_or_add(buffers, json_string(json, "buffer", ""));
    bool is_new = buffer_add_tip(buffer, tip);
    buffers->last_id += is_new;
    self->counts.n_added += is_new;
    self->counts.n_duplicates += !is_new;
}

static bool apply(Memory *memory, const cJSON *updates, int step, Error *err) {
    (void)err;
    Empo2 *self = (Empo2 *)memory;
    const TipOptions *options = self->store.options;
    TipBuffers *buffers = &self->store.buffers;
    self->counts = (TipCounts){.has_novelty = self->visits != NULL};
    const cJSON *item = NULL, *tip = NULL;
    cJSON_ArrayForEach (item, updates) {
        cJSON_ArrayForEach (tip, json_get(item, "tips")) add_tip(self, tip, step);
        tip_report_count(&self->counts, item);
    }
    novelty_apply(buffers, self->visits);
    cJSON_Delete(self->visits);
    self->visits = NULL;
    size_t max_tips = self->shared->frozen ? SIZE_MAX : (size_t)options->capacity;
    cJSON_Delete(memory->changes);
    memory->changes = buffers_settle(buffers, &self->counts.n_dropped, max_tips,
                                     (size_t)options->novelty_capacity);
    return true;
}

static void report(Memory *memory, cJSON *metrics, int step) {
    Empo2 *self = (Empo2 *)memory;
    tip_report_add(metrics, &self->counts, &self->store.buffers);
    tip_report_warn(&self->warned, &self->counts, &self->store, step);
}

static cJSON *save(const Memory *memory) {
    return buffers_to_json(&((const Empo2 *)memory)->store.buffers);
}

static bool load(Memory *memory, const cJSON *state, Error *err) {
    return buffers_from_json(&((Empo2 *)memory)->store.buffers, state, err);
}

static void destroy(Memory *memory) {
    AUTO_FREE Empo2 *self = (Empo2 *)memory;
    cJSON_Delete(memory->changes);
    cJSON_Delete(self->visits);
    embedding_cache_clear(&self->store.cache);
    buffers_free(&self->store.buffers);
}

static bool check(const MethodOptions *method, const RunInfo *run, Error *err) {
    return method->tips.max_tokens < run->max_tokens ||
           error_set(err,
                     "tips.max_tokens is %d, but rollout.max_prompt_tokens + "
                     "rollout.max_response_tokens is only %d",
                     method->tips.max_tokens, run->max_tokens);
}

/* If no buffer is used twice, no capacity binds. */
static double count_entries(const MethodOptions *method, const RunInfo *run, int n_groups) {
    const TipOptions *options = &method->tips;
    int n_tips = method->memory.frozen ? 0 : MIN(run->group_size, options->capacity);
    int n_states = MIN(run->group_size * run->max_turns, options->novelty_capacity);
    return (double)run->n_steps * n_groups *
           (n_tips + (options->novelty_weight > 0 ? n_states : 0));
}

static bool create(Memory **out, const MethodOptions *method, const RunInfo *run,
                   ModelClient *client, cJSON *init, Error *err) {
    Empo2 *self = NEW(Empo2);
    *self = (Empo2){
        .memory = {.min_logprob = &method->memory.min_logprob,
                   .adapts = true,
                   .arm = arm,
                   .recall = recall,
                   .add_rewards = add_rewards,
                   .trains_without_memory = trains_without_memory,
                   .review = review,
                   .apply = apply,
                   .report = report,
                   .save = save,
                   .load = load,
                   .destroy = destroy},
        .shared = &method->memory,
        .run = run,
        .store = {.options = &method->tips,
                  .cache = {.client = client, .max_bytes = EMBEDDING_CACHE_BYTES}},
    };
    *out = &self->memory;
    if (init && !load(*out, init, err))
        return error_wrap(err, "skills.init: %s", method->memory.init);
    return !method->memory.frozen || buffers_count_tips(&self->store.buffers) > 0 ||
           error_set(err, "skills.frozen needs tips to freeze, in skills.init");
}

const MemoryKind EMPO2_MEMORY = {
    .noun = "tips", .check = check, .count_entries = count_entries, .create = create};
