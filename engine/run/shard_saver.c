#include "engine/run/shard_saver.h"

#include <math.h>

#include "engine/base/log.h"
#include "engine/run/checkpoint.h"

/* In bytes a second, of all ranks together: what a save is taken to reach until one has been timed,
 * and the least before it counts as hung. */
static const double ASSUMED_RATE = 200e6, LEAST_RATE = 20e6;
/* What is left of the longest time after each new one, so that one stall is forgotten. */
static const double FADING = 0.9;

struct ShardSaver {
    const Optimiser *optimiser;
    Watchdog *watchdog;
    const char *run_dir;
    bool is_critical;
    double entered_at;
    double update_s, save_s; /* the longest that the run has lately had, or 0 */
};

static double count_bytes(const Optimiser *optimiser) {
    return (double)(CHECKPOINT_ARRAYS * optimiser->parameters->n_values * sizeof(float));
}

static void read_times(ShardSaver *saver) {
    AUTO_FREE Text text = {0};
    if (!file_read_optional(&text, saver->run_dir, RUN_STOP_SECONDS_FILE, 100, &(Error){0}) ||
        !text.n)
        return;
    char *rest = text.items + strcspn(text.items, " ");
    saver->update_s = fmax(strtod(rest, &rest), 0);
    saver->save_s = fmax(strtod(rest, NULL), 0);
}

/* A failure would show in the run's own records too. */
static void write_times(const ShardSaver *saver) {
    if (cluster_rank(saver->optimiser->cluster) > 0) return;
    double save_s =
        saver->save_s > 0 ? saver->save_s : count_bytes(saver->optimiser) / ASSUMED_RATE;
    AUTO_FREE Text text = {0};
    text_addf(&text, "%.0f %g %g\n", ceil(saver->update_s + save_s), saver->update_s,
              saver->save_s);
    file_write_in(saver->run_dir, RUN_STOP_SECONDS_FILE, &text, &(Error){0});
}

ShardSaver *shard_saver_create(const Optimiser *optimiser, Watchdog *watchdog,
                               const char *run_dir) {
    if (optimiser->adapter) return NULL;
    ShardSaver *saver = NEW(ShardSaver);
    *saver = (ShardSaver){.optimiser = optimiser, .watchdog = watchdog, .run_dir = run_dir};
    read_times(saver);
    watchdog_expect_shards(watchdog, count_bytes(optimiser) / LEAST_RATE,
                           optimiser->decoder->device->caps.host_memory);
    return saver;
}

/* Rank 0 enters last, so if it is within, all are. Nothing changes until all know that it is. */
void shard_saver_enter(ShardSaver *saver) {
    if (!saver || saver->is_critical) return;
    Cluster *cluster = saver->optimiser->cluster;
    if (cluster_rank(cluster) > 0) watchdog_enter_critical(saver->watchdog);
    cluster_barrier(cluster);
    if (cluster_rank(cluster) == 0) watchdog_enter_critical(saver->watchdog);
    cluster_broadcast(cluster, &(bool){0}, sizeof(bool));
    saver->is_critical = true;
    saver->entered_at = clock_seconds();
}

bool shard_saver_is_critical(const ShardSaver *saver) { return saver && saver->is_critical; }

bool shard_saver_write_own(void *user, Error *err) {
    const ShardSaver *saver = user;
    return checkpoint_write_shards(saver->optimiser, saver->run_dir, err);
}

/* On every rank's main thread. Fails with the first rank's error. */
static bool write_together(ShardSaver *saver, Error *err) {
    Error own = {""};
    if (shard_saver_write_own(saver, &own)) own.message[0] = '\0';
    size_t n_ranks = 0;
    AUTO_FREE Error *all =
        cluster_all_gather(saver->optimiser->cluster, &own, 1, sizeof own, &n_ranks);
    for (size_t rank = 0; rank < n_ranks; rank++) {
        if (!all[rank].message[0]) continue;
        *err = all[rank];
        return rank > 0 && error_wrap(err, "rank %zu", rank);
    }
    return true;
}

/* Rank 0 says whether it wants the shards, and the others hear it. */
static bool agree_to_write(const ShardSaver *saver, bool wants) {
    cluster_broadcast(saver->optimiser->cluster, &wants, sizeof wants);
    return wants;
}

bool shard_saver_write_all(ShardSaver *saver, Error *err) {
    double start = clock_seconds();
    bool ok = watchdog_is_ending(saver->watchdog)
                  ? watchdog_save_shards(saver->watchdog, shard_saver_write_own, saver, err)
                  : agree_to_write(saver, true) && write_together(saver, err);
    if (!ok) return false;
    double save_s = clock_seconds() - start;
    saver->entered_at += save_s;
    saver->save_s = fmax(FADING * saver->save_s, save_s);
    write_times(saver);
    return true;
}

void shard_saver_leave(ShardSaver *saver) {
    if (!saver) return;
    while (agree_to_write(saver, false)) write_together(saver, &(Error){0});
    cluster_barrier(saver->optimiser->cluster);
    saver->update_s = fmax(FADING * saver->update_s, clock_seconds() - saver->entered_at);
    write_times(saver);
    saver->is_critical = false;
    watchdog_leave_critical(saver->watchdog);
}
