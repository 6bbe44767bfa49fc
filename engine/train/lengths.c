#include "engine/train/lengths.h"

/* A count that is more steps old than this says little about the policy now. */
enum { MAX_EPOCH_STEPS = 64 };

Lengths lengths_make(const RolloutContext *context) {
    const RolloutOptions *options = &context->options->rollout;
    Lengths lengths = {.longest = (size_t)options->max_turns,
                       .of_group = (size_t)options->max_turns * (size_t)options->group};
    if (context->train_tasks.n <= MAX_EPOCH_STEPS * (size_t)options->tasks)
        while (lengths.of_tasks.n < context->train_tasks.n) VEC_PUSH(&lengths.of_tasks, 0);
    return lengths;
}

void lengths_learn(Lengths *lengths, const RolloutStats *stats, const int32_t *tasks) {
    if (rollout_stats_mostly_failed(stats)) return;
    size_t total = 0;
    lengths->longest = 0;
    for (size_t g = 0; g < stats->n_groups; g++) {
        const GroupStats *group = &stats->groups[g];
        size_t n_turns = group->arms[ARM_BASELINE].n_turns + group->arms[ARM_SKILL].n_turns;
        if (lengths->of_tasks.n) lengths->of_tasks.items[tasks[g]] = (int32_t)n_turns;
        lengths->longest = MAX(lengths->longest, group->longest);
        total += n_turns;
    }
    lengths->of_group = MAX(total / MAX(stats->n_groups, 1), 1);
}

typedef struct {
    size_t group, n_turns;
} Expected;

static int compare_expected(const void *left, const void *right) {
    const Expected *a = left, *b = right;
    return a->n_turns != b->n_turns ? COMPARE(b->n_turns, a->n_turns) : COMPARE(a->group, b->group);
}

void lengths_assign(const Lengths *lengths, int *ranks, size_t *loads, int n_ranks,
                    const int32_t *tasks, size_t n) {
    AUTO_FREE VEC(Expected) groups = {0};
    for (size_t g = 0; g < n; g++) {
        int32_t known = lengths->of_tasks.n ? lengths->of_tasks.items[tasks[g]] : 0;
        VEC_PUSH(&groups, (Expected){g, known > 0 ? (size_t)known : lengths->of_group});
    }
    VEC_SORT(&groups, compare_expected);
    for (size_t i = 0; i < n; i++) {
        int least = 0;
        for (int r = 1; r < n_ranks; r++)
            if (loads[r] < loads[least]) least = r;
        ranks[groups.items[i].group] = least;
        loads[least] += groups.items[i].n_turns;
    }
}

void lengths_pack(Text *out, const Lengths *lengths) {
    pack_count(out, lengths->longest);
    pack_count(out, lengths->of_group);
    PACK_VEC(out, &lengths->of_tasks);
}

void lengths_unpack(Unpacker *in, Lengths *lengths) {
    size_t longest = unpack_count(in), of_group = unpack_count(in);
    lengths->longest = MIN(longest, lengths->longest);
    lengths->of_group = MIN(of_group, lengths->of_group);
    AUTO_FREE Ids of_tasks = {0};
    UNPACK_VEC(in, &of_tasks);
    if (of_tasks.n != lengths->of_tasks.n) return;
    lengths->of_tasks.n = 0;
    ids_append(&lengths->of_tasks, of_tasks.items, of_tasks.n);
}
