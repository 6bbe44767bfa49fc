#include "skillbank/fork/fork.h"

#include "skillbank/d2skill/bank_file.h"
#include "skillbank/fork/search.h"
#include "skillbank/methods.h"

#define ROWS_OF ForkOptions
const ConfigRow FORK_ROWS[] = {
    INTEGER_ROW(width, "fork.width", 8, 1, 1024, KEY_TRAINING,
                "The most twins that are forked from one state at a time."),
    INTEGER_ROW(twins, "fork.twins", 32, 0, 1024, KEY_TRAINING,
                "The most twins in a group. 0 leaves credit on the state graph alone."),
    NUMBER_ROW(budget, "fork.budget", 1, 0, 1000, KEY_TRAINING,
               "A group is forked no further once its twins have played this many times the turns "
               "of its rollouts."),
    {0},
};

/* What is counted for each group, and summed over a step. */
typedef enum { GROUPS, RESCUED, TWINS, WINS, DROPPED, TURNS, REPLAYED, N_COUNTS } ForkCount;
static const char *const COUNT_NAMES[N_COUNTS] = {"fork/groups",  "fork/rescued", "fork/twins",
                                                  "fork/wins",    "fork/dropped", "fork/turns",
                                                  "fork/replayed"};

typedef struct {
    Memory memory;
    const MethodOptions *method;
    Bank bank;
    double counts[N_COUNTS]; /* of the last `apply` */
} ForkedTwins;

static bool fork_group(Memory *memory, Group *group, Error *err) {
    (void)err;
    const ForkOptions *options = &((ForkedTwins *)memory)->method->fork;
    search_judge(group);
    AUTO(fork_point_free) ForkPoint point = search_choose(group, options);
    if (point.parent) search_add_twins(group, &point, MIN(point.n_twins, (size_t)options->width));
    return true;
}

static void add_counts(cJSON *item, const Group *group) {
    double counts[N_COUNTS] = {[GROUPS] = group->twins.n > 0, [TWINS] = (double)group->twins.n};
    for (size_t t = 0; t < group->twins.n; t++) {
        const Episode *twin = group->twins.items[t];
        size_t n_replayed = MIN(twin->turns.n, twin->fork.turn);
        if (twin->fork.won && twin->success) counts[RESCUED] = 1;
        counts[WINS] += twin->fork.won;
        counts[DROPPED] += twin->fork.dropped;
        counts[TURNS] += (double)(twin->turns.n - n_replayed);
        counts[REPLAYED] += (double)n_replayed;
    }
    for (ForkCount c = 0; c < N_COUNTS; c++)
        cJSON_AddNumberToObject(item, COUNT_NAMES[c], counts[c]);
}

static bool review(Memory *memory, cJSON **updates, const Groups *groups, int step, Error *err) {
    (void)memory, (void)step, (void)err;
    *updates = cJSON_CreateArray();
    for (size_t g = 0; g < groups->n; g++) add_counts(json_add_object(*updates), &groups->items[g]);
    return true;
}

static bool apply(Memory *memory, const cJSON *updates, int step, Error *err) {
    (void)step, (void)err;
    ForkedTwins *self = (ForkedTwins *)memory;
    for (ForkCount c = 0; c < N_COUNTS; c++) {
        self->counts[c] = 0;
        for (const cJSON *item = updates->child; item; item = item->next)
            self->counts[c] += json_number(item, COUNT_NAMES[c], 0);
    }
    return true;
}

static void report(Memory *memory, cJSON *metrics, int step) {
    (void)step;
    const ForkedTwins *self = (ForkedTwins *)memory;
    for (ForkCount c = 0; c < N_COUNTS; c++)
        cJSON_AddNumberToObject(metrics, COUNT_NAMES[c], self->counts[c]);
}

static cJSON *save(const Memory *memory) {
    return bank_to_json(&((const ForkedTwins *)memory)->bank);
}

static bool load(Memory *memory, const cJSON *state, Error *err) {
    return bank_from_json(&((ForkedTwins *)memory)->bank, state, err);
}

static void destroy(Memory *memory) {
    AUTO_FREE ForkedTwins *self = (ForkedTwins *)memory;
    bank_free(&self->bank);
}

static bool create(Memory **out, const MethodOptions *method, const RunInfo *run,
                   ModelClient *client, cJSON *init, Error *err) {
    (void)run, (void)client;
    ForkedTwins *self = NEW(ForkedTwins);
    *self = (ForkedTwins){.memory = {.fork = fork_group,
                                     .review = review,
                                     .apply = apply,
                                     .report = report,
                                     .save = save,
                                     .load = load,
                                     .destroy = destroy},
                          .method = method};
    *out = &self->memory;
    return !init || (bank_import(init, err) && load(*out, init, err)) ||
           error_wrap(err, "skills.init: %s", method->memory.init);
}

const MemoryKind FORK_MEMORY = {.reflects = true, .create = create};
