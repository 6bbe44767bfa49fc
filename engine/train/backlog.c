#include "engine/train/backlog.h"

#include "engine/base/log.h"
#include "engine/rollout/replay.h"
#include "engine/run/checkpoint.h"

enum { FORMAT_VERSION = 1 };

/* An episode that has lasted this long mostly lasts to the end. */
static size_t count_turns_left(const Lengths *lengths, const Group *group) {
    size_t n_turns = 0;
    for (int e = 0; e < group->n_episodes; e++)
        if (!group->episodes[e].carry.has_ended)
            n_turns += lengths->longest - MIN(lengths->longest, group->turn_limit);
    return n_turns;
}

/* Takes the group if it is this rank's, and leaves it empty. */
static void unpack_group(Unpacker *in, Backlog *backlog, Cluster *cluster, size_t n_ranks,
                         Group *group) {
    size_t rank = unpack_count(in), n_turns_left = unpack_count(in);
    for (int e = 0; e < group->n_episodes; e++) UNPACK_VEC(in, &group->episodes[e].carry.record);
    backlog->last_step = group->step;
    bool keeps_rank = n_ranks == (size_t)cluster_size(cluster);
    if (!cluster_owns(cluster, keeps_rank ? rank : group->index)) return;
    backlog->n_turns_left += n_turns_left;
    VEC_PUSH(&backlog->early, *group);
    *group = (Group){0};
}

bool backlog_open(Backlog *backlog, const RolloutContext *context, Groups *candidates, Error *err) {
    *backlog = (Backlog){.is_open = true, .lengths = lengths_make(context)};
    Unpacker in = unpacker_make(&context->engine->packed_backlog);
    if (in.n_left == 0) return true;
    size_t version = unpack_count(&in);
    if (version != FORMAT_VERSION)
        return error_set(err,
                         "the checkpoint's " CHECKPOINT_BACKLOG_FILE " has format version %zu, "
                         "but this twinroll reads version %d",
                         version, FORMAT_VERSION);
    lengths_unpack(&in, &backlog->lengths);
    size_t max_staleness = unpack_count(&in), n_ranks = max_staleness ? unpack_count(&in) : 0;
    if (max_staleness == (size_t)context->options->rollout.max_staleness) {
        for (size_t g = 0; g < candidates->n; g++)
            unpack_group(&in, backlog, context->cluster, n_ranks, &candidates->items[g]);
    } else if (max_staleness && cluster_rank(context->cluster) == 0) {
        log_info("rollout.max_staleness has changed, so the carried episodes start again");
    }
    return !in.broken ||
           error_set(err, "the checkpoint's " CHECKPOINT_BACKLOG_FILE " is cut short");
}

static Text pack_group(const Group *group, size_t n_turns_left, const RolloutContext *context) {
    Prompter prompter = rollout_context_prompter(context);
    Text packed = {0};
    pack_count(&packed, (size_t)cluster_rank(context->cluster));
    pack_count(&packed, n_turns_left);
    for (int e = 0; e < group->n_episodes; e++) {
        AUTO_FREE Text record = replay_record(&prompter, &group->episodes[e]);
        PACK_VEC(&packed, &record);
    }
    return packed;
}

static void pack_groups(Text *out, Backlog *backlog, const RolloutContext *context) {
    const Groups *early = &backlog->early;
    AUTO(strings_free) Strings owned = {0};
    AUTO_FREE IndexedItem *items = NEW_ARRAY(IndexedItem, early->n);
    backlog->n_turns_left = 0;
    for (size_t g = 0; g < early->n; g++) {
        const Group *group = &early->items[g];
        size_t n_turns_left = count_turns_left(&backlog->lengths, group);
        backlog->n_turns_left += n_turns_left;
        Text packed = pack_group(group, n_turns_left, context);
        VEC_PUSH(&owned, packed.items);
        items[g] = (IndexedItem){(size_t)group->step * (size_t)context->options->rollout.tasks +
                                     group->index,
                                 packed.items, packed.n};
    }
    AUTO_FREE Text all = cluster_gather_indexed(context->cluster, items, early->n);
    pack_count(out, (size_t)cluster_size(context->cluster));
    text_add_bytes(out, all.items, all.n);
}

void backlog_pack(Backlog *backlog, const RolloutContext *context) {
    int max_staleness = context->options->rollout.max_staleness;
    Text *out = &context->engine->packed_backlog;
    out->n = 0;
    pack_count(out, FORMAT_VERSION);
    lengths_pack(out, &backlog->lengths);
    pack_count(out, (size_t)max_staleness);
    if (max_staleness) pack_groups(out, backlog, context);
}

void backlog_close(Backlog *backlog, const RolloutContext *context) {
    if (backlog->is_open) rollout_loop_release(context->env);
    groups_free(&backlog->early);
    VEC_FREE(&backlog->lengths.of_tasks);
    *backlog = (Backlog){0};
}
