#include "tools/twinroll/report/listing.h"

#include <math.h>

#include "engine/run/memory_log.h"
#include "engine/run/run_folder.h"
#include "tools/twinroll/report/page.h"
#include "tools/twinroll/shared/redaction.h"

static void add_entry(Listing *listing, ListingEntry entry) {
    string_map_put(&listing->by_id, entry.id, strlen(entry.id), (int64_t)listing->entries.n);
    VEC_PUSH(&listing->entries, entry);
}

static void list_skills(Listing *listing, PoolKind kind) {
    const SkillPool *pool = &listing->bank.pools[kind];
    for (size_t i = 0; i < pool->skills.n; i++) {
        const Skill *skill = &pool->skills.items[i];
        add_entry(listing, (ListingEntry){.id = skill->id,
                                          .pool = pool_name(kind),
                                          .title = skill->text.title,
                                          .text = skill->text.principle,
                                          .when = skill->text.when_to_apply,
                                          .key = pool_key_of(pool, skill),
                                          .value = skill->utility,
                                          .n_uses = skill->retrieval_count,
                                          .created_step = skill->created_at_step,
                                          .last_used_step = skill->last_retrieval_step});
    }
}

static void list_tips(Listing *listing, const TipBuffer *buffer) {
    for (size_t i = 0; i < buffer->tips.n; i++) {
        const Tip *tip = &buffer->tips.items[i];
        VEC_PUSH(&listing->tip_ids, tip_name(tip));
        add_entry(listing, (ListingEntry){.id = VEC_LAST(&listing->tip_ids),
                                          .pool = buffer->name,
                                          .title = "",
                                          .text = tip->text,
                                          .when = "",
                                          .key = tip->key.text,
                                          .value = tip->score,
                                          .created_step = tip->created_at_step});
    }
}

static bool load(Listing *listing, const cJSON *json, Error *err) {
    listing->has_tips = json_get(json, TIPS_MEMBER);
    if (!(listing->has_tips ? buffers_from_json(&listing->buffers, json, err)
                            : bank_from_json(&listing->bank, json, err)))
        return false;
    for (PoolKind kind = 0; kind < N_POOLS; kind++) list_skills(listing, kind);
    for (size_t b = 0; b < listing->buffers.items.n; b++)
        list_tips(listing, &listing->buffers.items.items[b]);
    return true;
}

bool listing_read(Listing *listing, const char *run_dir, int step, Error *err) {
    AUTO_FREE char *path = run_folder_memory_path(run_dir, step);
    AUTO_JSON cJSON *json = NULL;
    bool ok = memory_log_read(&json, path, err) &&
              (load(listing, json, err) || error_wrap(err, "%s", path));
    if (ok) listing->step = step;
    return ok;
}

void listing_free(Listing *listing) {
    VEC_FREE(&listing->entries);
    string_map_free(&listing->by_id);
    bank_free(&listing->bank);
    buffers_free(&listing->buffers);
    strings_free(&listing->tip_ids);
}

const ListingEntry *listing_find(const Listing *listing, const char *id) {
    int64_t index = string_map_get(&listing->by_id, id, strlen(id));
    return index < 0 ? NULL : &listing->entries.items[index];
}

cJSON *listing_entry_to_json(const ListingEntry *entry, const Redaction *redaction) {
    cJSON *json = cJSON_CreateObject();
    redaction_add_clipped(json, "id", entry->id, CLIP_TEXT_BYTES, redaction);
    redaction_add_clipped(json, "pool", entry->pool, CLIP_TEXT_BYTES, redaction);
    redaction_add_clipped(json, "title", entry->title, CLIP_TEXT_BYTES, redaction);
    redaction_add_clipped(json, "text", entry->text, CLIP_TEXT_BYTES, redaction);
    redaction_add_clipped(json, "when", entry->when, CLIP_TEXT_BYTES, redaction);
    redaction_add_clipped(json, "key", entry->key, CLIP_TEXT_BYTES / 4, redaction);
    cJSON_AddNumberToObject(json, "value", entry->value);
    cJSON_AddNumberToObject(json, "uses", (double)entry->n_uses);
    cJSON_AddNumberToObject(json, "created", (double)entry->created_step);
    cJSON_AddNumberToObject(json, "lastUsed", (double)entry->last_used_step);
    return json;
}

/* The summary: as much as a page can hold */

enum { MAX_ENTRIES = 2000, MAX_ENTRY_LIST_BYTES = 1200000 };
enum { BINS_PER_UNIT = 10, N_BINS = 2 * BINS_PER_UNIT + 1 };

typedef enum { HIGHEST, LOWEST, MOST_USED, NEWEST, N_EXTREMES } Extreme;

typedef struct {
    double measure;
    size_t index;
} Ranked;

static int compare_ranked(const void *left, const void *right) {
    const Ranked *a = left, *b = right;
    return a->measure != b->measure ? COMPARE(b->measure, a->measure) : COMPARE(b->index, a->index);
}

/* Writes the next share of entries, of those not yet chosen, to their places in `chosen`. */
static void choose(cJSON **chosen, const Listing *listing, Extreme extreme,
                   const Redaction *redaction) {
    AUTO_FREE VEC(Ranked) ranks = {0};
    for (size_t i = 0; i < listing->entries.n; i++) {
        const ListingEntry *entry = &listing->entries.items[i];
        const double measures[N_EXTREMES] = {entry->value, -entry->value, (double)entry->n_uses,
                                             (double)entry->created_step};
        if (!chosen[i]) VEC_PUSH(&ranks, (Ranked){measures[extreme], i});
    }
    VEC_SORT(&ranks, compare_ranked);
    size_t n_most = MIN(ranks.n, MAX_ENTRIES / N_EXTREMES);
    for (size_t r = 0, n_bytes = 0; r < n_most && n_bytes < MAX_ENTRY_LIST_BYTES / N_EXTREMES;
         r++) {
        size_t i = ranks.items[r].index;
        chosen[i] = listing_entry_to_json(&listing->entries.items[i], redaction);
        n_bytes += page_count_bytes(chosen[i]);
    }
}

static void add_entries(cJSON *list, const Listing *listing, const Redaction *redaction) {
    AUTO_FREE cJSON **chosen = NEW_ARRAY(cJSON *, listing->entries.n);
    for (Extreme extreme = 0; extreme < N_EXTREMES; extreme++)
        choose(chosen, listing, extreme, redaction);
    for (size_t i = 0; i < listing->entries.n; i++)
        if (chosen[i]) cJSON_AddItemToArray(list, chosen[i]);
}

/* An imported utility may lie beyond the ends. */
static cJSON *count_utilities(const SkillPool *pool) {
    int counts[N_BINS] = {0};
    for (size_t i = 0; i < pool->skills.n; i++) {
        const Skill *skill = &pool->skills.items[i];
        double utility = fmax(-1, fmin(1, skill->utility));
        counts[lround(utility * BINS_PER_UNIT) + BINS_PER_UNIT] += skill->retrieval_count > 0;
    }
    return cJSON_CreateIntArray(counts, N_BINS);
}

cJSON *listing_summarise(const Listing *listing, const Redaction *redaction) {
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "step", listing->step);
    cJSON_AddBoolToObject(json, "tips", listing->has_tips);
    cJSON_AddNumberToObject(json, "total", (double)listing->entries.n);
    add_entries(cJSON_AddArrayToObject(json, "entries"), listing, redaction);
    cJSON *histogram = cJSON_AddObjectToObject(json, "histogram");
    for (PoolKind kind = 0; kind < N_POOLS; kind++)
        cJSON_AddItemToObject(histogram, pool_name(kind),
                              count_utilities(&listing->bank.pools[kind]));
    return json;
}
