#include "tools/twinroll/report/digest.h"

#include <math.h>

enum { MAX_ENTRIES = 2000, BINS_PER_UNIT = 10, N_BINS = 2 * BINS_PER_UNIT + 1 };

typedef enum { HIGHEST, LOWEST, MOST_USED, NEWEST, N_EXTREMES } Extreme;

typedef struct {
    double measure;
    size_t index;
} Ranked;

static int compare_ranked(const void *left, const void *right) {
    const Ranked *a = left, *b = right;
    if (a->measure != b->measure) return a->measure > b->measure ? -1 : 1;
    return (a->index < b->index) - (a->index > b->index);
}

/* Marks the next share of entries, of those not yet chosen. */
static void choose(bool *chosen, const Catalogue *catalogue, Extreme extreme) {
    VEC(Ranked) ranks = {0};
    for (size_t i = 0; i < catalogue->entries.n; i++) {
        const Entry *entry = &catalogue->entries.items[i];
        const double measures[N_EXTREMES] = {entry->value, -entry->value, (double)entry->n_uses,
                                             (double)entry->created_step};
        if (!chosen[i]) VEC_PUSH(&ranks, (Ranked){measures[extreme], i});
    }
    if (ranks.n) qsort(ranks.items, ranks.n, sizeof *ranks.items, compare_ranked);
    for (size_t r = 0; r < MIN(ranks.n, MAX_ENTRIES / N_EXTREMES); r++)
        chosen[ranks.items[r].index] = true;
    VEC_FREE(&ranks);
}

static void add_entries(cJSON *list, const Catalogue *catalogue, const Redaction *redaction) {
    bool *chosen = NEW_ARRAY(bool, catalogue->entries.n);
    for (Extreme extreme = 0; extreme < N_EXTREMES; extreme++) choose(chosen, catalogue, extreme);
    for (size_t i = 0; i < catalogue->entries.n; i++)
        if (chosen[i])
            cJSON_AddItemToArray(list, entry_to_json(&catalogue->entries.items[i], redaction));
    free(chosen);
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

cJSON *digest_create(const Catalogue *catalogue, const Redaction *redaction) {
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "step", catalogue->step);
    cJSON_AddBoolToObject(json, "tips", catalogue->has_tips);
    cJSON_AddNumberToObject(json, "total", (double)catalogue->entries.n);
    add_entries(cJSON_AddArrayToObject(json, "entries"), catalogue, redaction);
    cJSON *histogram = cJSON_AddObjectToObject(json, "histogram");
    for (PoolKind kind = 0; kind < N_POOLS; kind++)
        cJSON_AddItemToObject(histogram, pool_name(kind),
                              count_utilities(&catalogue->bank.pools[kind]));
    return json;
}
