#include "skillbank/empo2/empo2.h"

#include "engine/base/secret.h"
#include "skillbank/empo2/novelty.h"
#include "skillbank/empo2/tip_report.h"
#include "skillbank/empo2/tip_writer.h"
#include "skillbank/empo2/tips_file.h"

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
        cJSON *item = cJSON_CreateObject();
        cJSON_AddItemToArray(*updates, item);
        if (tips) cJSON_AddItemToObject(item, "tips", cJSON_DetachItemFromArray(tips, 0));
        tip_report_review(item, &groups->items[g], store);
    }
    cJSON_Delete(tips);
    return true;
}

static void add_tip(Empo2 *self, const cJSON *json, int step) {
    Buffers *buffers = &self->store.buffers;
    const char *text = json_string(json, "text", NULL);
    self->counts.n_asked++;
    self->counts.n_unread += !text;
    if (!text || !*text) return;
    Tip tip = {.id = buffers->last_id + 1,
               .text = alloc_string(text),
               .key = {.text = alloc_string(json_string(json, "key", ""))},
               .score = json_number(json, "score", 0),
               .created_at_step = step};
    Buffer *buffer = buffers_find_or_add(buffers, json_string(json, "buffer", ""));
    bool is_new = buffer_add_tip(buffer, tip);
    buffers->last_id += is_new;
    self->counts.n_added += is_new;
    self->counts.n_duplicates += !is_new;
}

static bool apply(Memory *memory, const cJSON *updates, int step, Error *err) {
    (void)err;
    Empo2 *self = (Empo2 *)memory;
    const TipOptions *options = self->store.options;
    Buffers *buffers = &self->store.buffers;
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
    for (size_t b = 0; b < buffers->items.n; b++)
        self->counts.n_dropped +=
            buffer_trim(&buffers->items.items[b], max_tips, (size_t)options->novelty_capacity);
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
    Empo2 *self = (Empo2 *)memory;
    cJSON_Delete(self->visits);
    embedding_cache_clear(&self->store.cache);
    buffers_free(&self->store.buffers);
    free(self);
}

static bool read_first_tips(Buffers *buffers, const MethodOptions *method, const RunInfo *run,
                            Error *err) {
    const char *path = method->memory.init;
    if (!*path) return true;
    cJSON *json = NULL;
    bool ok = json_read(&json, path, err);
    secret_hide_keys(json, run->key_env);
    ok = ok && (buffers_from_json(buffers, json, err) || error_wrap(err, "%s", path));
    cJSON_Delete(json);
    return ok || error_wrap(err, "skills.init");
}

bool empo2_check(const MethodOptions *method, const RunInfo *run, Error *err) {

    if (method->tips.max_tokens >= run->max_tokens)
        return error_set(err,
                         "tips.max_tokens is %d, but rollout.max_prompt_tokens + "
                         "rollout.max_response_tokens is only %d",
                         method->tips.max_tokens, run->max_tokens);
    Buffers buffers = {0};
    bool ok = read_first_tips(&buffers, method, run, err) &&
              (!method->memory.frozen || buffers_count_tips(&buffers) > 0 ||
               error_set(err, "skills.frozen needs tips to freeze, in skills.init"));
    buffers_free(&buffers);
    return ok;
}

bool empo2_create(Memory **out, const MethodOptions *method, const RunInfo *run,
                  ModelClient *client, Error *err) {
    Empo2 *self = NEW(Empo2);
    *self = (Empo2){
        .memory = {.masks_unlikely = true,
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
    bool ok = read_first_tips(&self->store.buffers, method, run, err);
    if (!ok) destroy(&self->memory);
    *out = ok ? &self->memory : NULL;
    return ok;
}
