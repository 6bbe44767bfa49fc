#include "engine/rollout/gather.h"

void *groups_all_gather(Cluster *cluster, const Groups *groups, const void *items,
                        size_t item_bytes, size_t *n_all) {
    AUTO_FREE IndexedItem *own = NEW_ARRAY(IndexedItem, groups->n);
    for (size_t g = 0; g < groups->n; g++)
        own[g] =
            (IndexedItem){groups->items[g].index, (const char *)items + g * item_bytes, item_bytes};
    Text all = cluster_gather_indexed(cluster, own, groups->n);
    cluster_broadcast_text(cluster, &all);
    *n_all = all.n / item_bytes;
    return text_take(&all);
}

static void gather_lines(Cluster *cluster, const Groups *groups, Text *lines,
                         bool are_of_episodes) {
    AUTO_FREE IndexedItem *own = NEW_ARRAY(IndexedItem, groups->n);
    const char *end = lines->n ? lines->items : "";
    for (size_t g = 0; g < groups->n; g++) {
        const char *first = end;
        for (int n = are_of_episodes ? groups->items[g].n_episodes : 1; n; n--)
            end = strchr(end, '\n') + 1;
        own[g] = (IndexedItem){groups->items[g].index, first, (size_t)(end - first)};
    }
    Text all = cluster_gather_indexed(cluster, own, groups->n);
    VEC_FREE(lines);
    *lines = all;
}

void groups_gather_lines(Cluster *cluster, const Groups *groups, Text *lines) {
    if (cluster) gather_lines(cluster, groups, lines, true);
}

cJSON *groups_all_gather_json(Cluster *cluster, const Groups *groups, cJSON *items) {
    if (!cluster) return items;
    AUTO_FREE Text lines = {0};
    for (const cJSON *item = items->child; item; item = item->next) json_add_line(&lines, item);
    cJSON_Delete(items);
    gather_lines(cluster, groups, &lines, false);
    cluster_broadcast_text(cluster, &lines);
    cJSON *all = cJSON_CreateArray();
    for (size_t at = 0, n_bytes = 0; at < lines.n; at += n_bytes) {
        n_bytes = strcspn(lines.items + at, "\n") + 1;
        cJSON_AddItemToArray(all, cJSON_ParseWithLength(lines.items + at, n_bytes));
    }
    return all;
}
