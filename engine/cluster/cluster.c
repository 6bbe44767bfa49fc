#include "engine/cluster/cluster.h"

#include <assert.h>

#include "engine/base/log.h"
#include "engine/cluster/wire.h"

struct Cluster {
    const Placement *placement;
    Watchdog *watchdog;
    Link *links;
    int wait_depth;
    double wait_began_at;
    ClusterUse use;
};

bool cluster_join(Cluster **out, const Placement *placement, Watchdog *watchdog,
                  const ClusterOptions *options, const char *folder, Error *err) {
    *out = NULL;
    if (placement->n_ranks == 1) return true;
    Link *links = rendezvous(placement, options, folder, err);
    if (!links) return false;
    watchdog_add_peers(watchdog, links);
    *out = NEW(Cluster);
    **out = (Cluster){.placement = placement, .watchdog = watchdog, .links = links};
    return true;
}

void cluster_destroy(Cluster *cluster) {
    if (cluster) links_free(cluster->links, cluster_size(cluster));
    free(cluster);
}

const Placement *cluster_placement(const Cluster *cluster) {
    static const Placement ALONE = {.n_ranks = 1, .is_one_node = true, .launcher = ""};
    return cluster ? cluster->placement : &ALONE;
}

int cluster_rank(const Cluster *cluster) { return cluster_placement(cluster)->rank; }

int cluster_size(const Cluster *cluster) { return cluster_placement(cluster)->n_ranks; }

bool cluster_owns(const Cluster *cluster, size_t item) {
    return item % (size_t)cluster_size(cluster) == (size_t)cluster_rank(cluster);
}

void cluster_begin_wait(Cluster *cluster) {
    if (!cluster || cluster->wait_depth++) return;
    cluster->wait_began_at = clock_seconds();
    watchdog_set_waiting(cluster->watchdog, true);
}

void cluster_end_wait(Cluster *cluster) {
    if (!cluster || --cluster->wait_depth) return;
    cluster->use.idle_s += clock_seconds() - cluster->wait_began_at;
    watchdog_set_waiting(cluster->watchdog, false);
}

ClusterUse cluster_use(const Cluster *cluster) { return cluster ? cluster->use : (ClusterUse){0}; }

static void send_to(Cluster *cluster, int rank, const void *bytes, size_t n_bytes) {
    cluster_begin_wait(cluster);
    if (!wire_send(cluster->links[rank].sockets[CHANNEL_DATA], bytes, n_bytes))
        watchdog_await_end();
    cluster->use.n_bytes_sent += n_bytes;
    cluster_end_wait(cluster);
}

static Text receive_from(Cluster *cluster, int rank) {
    Text message = {0};
    cluster_begin_wait(cluster);
    if (!wire_receive(cluster->links[rank].sockets[CHANNEL_DATA], &message)) watchdog_await_end();
    cluster_end_wait(cluster);
    return message;
}

/* Returns each rank's bytes on rank 0, and NULL on the others. */
static Text *gather(Cluster *cluster, const void *bytes, size_t n_bytes) {
    if (cluster_rank(cluster) > 0) {
        send_to(cluster, 0, bytes, n_bytes);
        return NULL;
    }
    Text *shares = NEW_ARRAY(Text, cluster_size(cluster));
    text_add_bytes(&shares[0], n_bytes ? bytes : "", n_bytes);
    for (int rank = 1; rank < cluster_size(cluster); rank++)
        shares[rank] = receive_from(cluster, rank);
    return shares;
}

static void free_shares(const Cluster *cluster, Text *shares) {
    for (int rank = 0; shares && rank < cluster_size(cluster); rank++) VEC_FREE(&shares[rank]);
    free(shares);
}

/* `message` is empty on all ranks but 0. */
static void broadcast_text(Cluster *cluster, Text *message) {
    if (cluster_rank(cluster) > 0) {
        *message = receive_from(cluster, 0);
        return;
    }
    for (int rank = 1; rank < cluster_size(cluster); rank++)
        send_to(cluster, rank, message->items, message->n);
}

/* An item has either a fixed size or a fixed number of lines. */
typedef struct {
    size_t n_bytes, n_lines;
} ItemSize;

static size_t measure_item(const char *item, ItemSize size) {
    const char *end = item + size.n_bytes;
    for (size_t i = 0; i < size.n_lines; i++) end = strchr(end, '\n') + 1;
    return (size_t)(end - item);
}

/* Returns the whole list on rank 0, and nothing on the others. */
static Text gather_items(Cluster *cluster, const void *bytes, size_t n_bytes, ItemSize size) {
    Text all = {0}, *shares = gather(cluster, bytes, n_bytes);
    if (!shares) return all;
    text_add(&all, "");
    AUTO_FREE size_t *n_taken = NEW_ARRAY(size_t, cluster_size(cluster));
    for (int r = 0; n_taken[r] < shares[r].n; r = (r + 1) % cluster_size(cluster)) {
        const char *item = shares[r].items + n_taken[r];
        size_t item_bytes = measure_item(item, size);
        text_add_bytes(&all, item, item_bytes);
        n_taken[r] += item_bytes;
    }
    for (int r = 0; r < cluster_size(cluster); r++) assert(n_taken[r] == shares[r].n);
    free_shares(cluster, shares);
    return all;
}

void *cluster_all_gather(Cluster *cluster, const void *mine, size_t n_mine, size_t item_bytes,
                         size_t *n_all) {
    Text all = gather_items(cluster, mine, n_mine * item_bytes, (ItemSize){.n_bytes = item_bytes});
    broadcast_text(cluster, &all);
    if (n_all) *n_all = all.n / item_bytes;
    return text_take(&all);
}

void cluster_gather_lines(Cluster *cluster, Text *lines, size_t lines_per_item) {
    if (!cluster) return;
    Text all = gather_items(cluster, lines->items, lines->n, (ItemSize){.n_lines = lines_per_item});
    VEC_FREE(lines);
    *lines = all;
}

cJSON *cluster_all_gather_json(Cluster *cluster, cJSON *mine) {
    if (!cluster) return mine;
    AUTO_FREE Text lines = {0};
    for (const cJSON *item = mine->child; item; item = item->next) json_add_line(&lines, item);
    cJSON_Delete(mine);
    cluster_gather_lines(cluster, &lines, 1);
    broadcast_text(cluster, &lines);
    cJSON *all = cJSON_CreateArray();
    for (const char *line = lines.items; line < lines.items + lines.n;) {
        size_t n_bytes = measure_item(line, (ItemSize){.n_lines = 1});
        cJSON_AddItemToArray(all, cJSON_ParseWithLength(line, n_bytes));
        line += n_bytes;
    }
    return all;
}

void cluster_broadcast(Cluster *cluster, void *bytes, size_t n_bytes) {
    bool receives = cluster_rank(cluster) > 0;
    Text message = receives ? (Text){0} : (Text){.items = bytes, .n = n_bytes};
    broadcast_text(cluster, &message);
    if (!receives) return;
    assert(message.n == n_bytes);
    memcpy(bytes, message.items, n_bytes);
    VEC_FREE(&message);
}

void cluster_all_reduce_counts(Cluster *cluster, size_t *counts, size_t n) {
    if (n == 0) return;
    AUTO_FREE size_t *all = cluster_all_gather(cluster, counts, 1, n * sizeof *counts, NULL);
    for (size_t i = 0; i < n; i++) {
        counts[i] = 0;
        for (size_t rank = 0; rank < (size_t)cluster_size(cluster); rank++)
            counts[i] += all[rank * n + i];
    }
}

void cluster_all_reduce_floats(Cluster *cluster, float *values, size_t n) {
    if (cluster_rank(cluster) > 0) send_to(cluster, 0, values, n * sizeof *values);
    for (int rank = 1; cluster_rank(cluster) == 0 && rank < cluster_size(cluster); rank++) {
        AUTO_FREE Text share = receive_from(cluster, rank);
        assert(share.n == n * sizeof *values);
        for (size_t i = 0; i < n; i++) values[i] += ((const float *)share.items)[i];
    }
    cluster_broadcast(cluster, values, n * sizeof *values);
}

void cluster_barrier(Cluster *cluster) { cluster_all_reduce_counts(cluster, &(size_t){0}, 1); }
