#include "engine/cluster/cluster.h"

#include <assert.h>

#include "engine/base/log.h"
#include "engine/base/packing.h"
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

void cluster_broadcast_text(Cluster *cluster, Text *message) {
    if (cluster_rank(cluster) > 0) {
        *message = receive_from(cluster, 0);
        return;
    }
    for (int rank = 1; rank < cluster_size(cluster); rank++)
        send_to(cluster, rank, message->items, message->n);
}

void *cluster_all_gather(Cluster *cluster, const void *mine, size_t n_mine, size_t item_bytes,
                         size_t *n_all) {
    Text all = {0}, *shares = gather(cluster, mine, n_mine * item_bytes);
    for (int rank = 0; shares && rank < cluster_size(cluster); rank++)
        text_add_bytes(&all, shares[rank].items, shares[rank].n);
    free_shares(cluster, shares);
    cluster_broadcast_text(cluster, &all);
    if (n_all) *n_all = all.n / item_bytes;
    return text_take(&all);
}

static int compare_indices(const void *a, const void *b) {
    return COMPARE(((const IndexedItem *)a)->index, ((const IndexedItem *)b)->index);
}

Text cluster_gather_indexed(Cluster *cluster, const IndexedItem *mine, size_t n_mine) {
    AUTO_FREE Text packed = {0};
    for (size_t i = 0; i < n_mine; i++) {
        pack_count(&packed, mine[i].index);
        pack_array(&packed, mine[i].bytes, mine[i].n_bytes, 1);
    }
    Text all = {0}, *shares = gather(cluster, packed.items, packed.n);
    AUTO_FREE VEC(IndexedItem) items = {0};
    for (int rank = 0; shares && rank < cluster_size(cluster); rank++) {
        for (Unpacker in = unpacker_make(&shares[rank]); in.n_left;) {
            size_t index = unpack_count(&in);
            Unpacker item = unpack_view(&in);
            VEC_PUSH(&items, (IndexedItem){index, item.next, item.n_left});
        }
    }
    VEC_SORT(&items, compare_indices);
    for (size_t i = 0; i < items.n; i++)
        text_add_bytes(&all, items.items[i].bytes, items.items[i].n_bytes);
    free_shares(cluster, shares);
    return all;
}

Text cluster_all_to_all(Cluster *cluster, const Text *messages) {
    int n_ranks = cluster_size(cluster);
    AUTO_FREE Text packed = {0};
    for (int to = 0; to < n_ranks; to++) PACK_VEC(&packed, &messages[to]);
    Text *shares = gather(cluster, packed.items, packed.n);
    if (!shares) return receive_from(cluster, 0);
    Text *joined = NEW_ARRAY(Text, n_ranks);
    for (int from = 0; from < n_ranks; from++) {
        Unpacker in = unpacker_make(&shares[from]);
        for (int to = 0; to < n_ranks; to++) {
            Unpacker message = unpack_view(&in);
            text_add_bytes(&joined[to], message.next, message.n_left);
        }
    }
    for (int to = 1; to < n_ranks; to++) send_to(cluster, to, joined[to].items, joined[to].n);
    Text own = joined[0];
    joined[0] = (Text){0};
    free_shares(cluster, joined);
    free_shares(cluster, shares);
    return own;
}

void cluster_broadcast(Cluster *cluster, void *bytes, size_t n_bytes) {
    bool receives = cluster_rank(cluster) > 0;
    Text message = receives ? (Text){0} : (Text){.items = bytes, .n = n_bytes};
    cluster_broadcast_text(cluster, &message);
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
