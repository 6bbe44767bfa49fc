/* count_scaling.c: estimates the turns a second of a job on several GPUs, by running its real steps
 * on an emulator that only counts.
 *
 *   count_scaling LENGTHS [gpus=N] [key=value...]
 *
 * LENGTHS is a JSON list of groups, each a list of its episodes' turns. The turns have the sizes of
 * count_step's. Each rank's clock advances by the floor of what it asks of its GPU, and at every
 * collective all take the latest. The first rollout.max_staleness of run.steps only fill the
 * backlog, and are not counted. The linker wraps the functions that begin with __wrap_. */
#include <math.h>

#include "engine/train/metrics.h"
#include "engine/train/step.h"
#include "tests/counting/meter.h"
#include "tests/counting/recorded_env.h"
#include "tests/emulator/counts.h"
#include "tools/twinroll/bench/bench.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/launch.h"

/* So many that none comes again, as in ALFWorld: no rank knows a length beforehand. */
enum { N_TASKS = 1 << 15 };

static double waited_s; /* by this rank, for the others */

static double read_clock(void) {
    double seconds = waited_s;
    for (Phase phase = 0; phase < N_PHASES; phase++) seconds += meter_read(phase).floor_s;
    return seconds;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
 */
__typeof__(cluster_all_gather) __real_cluster_all_gather, __wrap_cluster_all_gather;
__typeof__(cluster_all_reduce_counts) __real_cluster_all_reduce_counts,
    __wrap_cluster_all_reduce_counts;
__typeof__(advantages_assign) __wrap_advantages_assign;

static void wait_for_all(Cluster *cluster) {
    double own = read_clock(), latest = own;
    size_t n_ranks = 0;
    AUTO_FREE double *clocks = __real_cluster_all_gather(cluster, &own, 1, sizeof own, &n_ranks);
    for (size_t rank = 0; rank < n_ranks; rank++) latest = fmax(latest, clocks[rank]);
    waited_s += latest - own;
}

void *__wrap_cluster_all_gather(Cluster *cluster, const void *mine, size_t n_mine,
                                size_t item_bytes, size_t *n_all) {
    wait_for_all(cluster);
    return __real_cluster_all_gather(cluster, mine, n_mine, item_bytes, n_all);
}

void __wrap_cluster_all_reduce_counts(Cluster *cluster, size_t *counts, size_t n) {
    wait_for_all(cluster);
    __real_cluster_all_reduce_counts(cluster, counts, n);
}

/* The device keeps no data, and advantages of 0 would spare stale turns their scoring. So every
 * turn has one, which is the most work. */
bool __wrap_advantages_assign(const Advantages *advantages, TrajectoryGroups *groups,
                              double credit_weight, Error *err) {
    (void)advantages, (void)credit_weight, (void)err;
    for (size_t g = 0; g < groups->n; g++) {
        const Trajectories *trajectories = &groups->items[g].trajectories;
        for (size_t i = 0; i < trajectories->n; i++)
            for (size_t c = 0; c < trajectories->items[i].calls.n; c++)
                trajectories->items[i].calls.items[c].advantage = 1;
    }
    return true;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
 */

/* The task fills the shared tokens, and the observation the rest of the prompt. */
static bool size_texts(RecordedEnv *env, const RolloutContext *context, const BenchOptions *sizes,
                       Error *err) {
    Prompter prompter = rollout_context_prompter(context);
    AUTO(episode_free) Episode episode = {0};
    AUTO_FREE Ids ids = {0};
    episode_add_reply(&episode, &(EnvReply){.task = "t", .observation = "o"}, 1);
    if (!prompt_render(&prompter, &ids, &(int){0}, &episode, 0, false, err)) return false;
    if (ids.n > (size_t)sizes->shared_tokens)
        return error_set(err, "bench.shared_tokens must be at least %zu", ids.n);
    env->task_bytes = (size_t)sizes->shared_tokens - (ids.n - 2);
    env->observation_bytes = (size_t)(sizes->prompt_tokens - sizes->shared_tokens);
    return true;
}

typedef struct {
    double seconds, waited_s, decode_s, n_decode_passes, n_turns;
} Totals;

static Totals read_totals(double n_turns) {
    Reading decode = meter_read(PHASE_DECODE);
    return (Totals){read_clock(), waited_s, decode.floor_s, decode.n_passes, n_turns};
}

/* Each figure is for one step, and the mean over ranks. */
static bool print_totals(const RolloutContext *context, Totals first, Totals last, Error *err) {
    const EngineOptions *options = context->options;
    float own[] = {(float)(last.seconds - first.seconds), (float)(last.waited_s - first.waited_s),
                   (float)(last.decode_s - first.decode_s),
                   (float)(last.n_decode_passes - first.n_decode_passes),
                   (float)(last.n_turns - first.n_turns)};
    static const char *const KEYS[] = {"floor_s", "waited_s", "decode_s", "decode_passes", "turns"};
    cluster_all_reduce_floats(context->cluster, own, COUNT_OF(own));
    if (cluster_rank(context->cluster) > 0) return true;
    double n = (double)cluster_size(context->cluster) *
               (options->run.steps - options->rollout.max_staleness);
    AUTO_JSON cJSON *json = cJSON_CreateObject();
    for (size_t i = 0; i < COUNT_OF(own); i++) cJSON_AddNumberToObject(json, KEYS[i], own[i] / n);
    cJSON_AddNumberToObject(json, "turns_per_s", own[4] / own[0]);
    return print_json_line(json, err);
}

static bool run_steps(const RolloutContext *context, Error *err) {
    const EngineOptions *options = context->options;
    if (options->run.steps <= options->rollout.max_staleness)
        return error_set(err, "run.steps must be above rollout.max_staleness");
    AUTO(rl_free) Rl rl = rl_make(context);
    Totals first = {0};
    double n_turns = 0;
    for (int step = 1; step <= options->run.steps; step++) {
        if (step == options->rollout.max_staleness + 1) first = read_totals(n_turns);
        AUTO(groups_free) Groups groups = {0};
        AUTO_JSON cJSON *metrics = metrics_create(step);
        if (!rl_train(&rl, &groups, metrics, step, err)) return false;
        n_turns += json_number(metrics, "train/turns", 0) * options->rollout.tasks *
                   options->rollout.group;
    }
    return print_totals(context, first, read_totals(n_turns), err);
}

static bool count(Bench *bench, RecordedEnv *env, Cluster *cluster, Error *err) {
    uv_loop_t loop;
    uv_loop_init(&loop);
    RolloutContext context = {&bench->options, cluster, &loop, &env->env, .engine = bench->engine};
    for (int i = 0; i < N_TASKS; i++) VEC_PUSH(&context.train_tasks, text_format("%d", i));
    meter_attach(bench->device);
    bool ok = size_texts(env, &context, &bench->sizes, err) && run_steps(&context, err);
    strings_free(&context.train_tasks);
    uv_loop_close(&loop);
    return ok;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fputs("usage: count_scaling LENGTHS [gpus=N] [key=value...]\n", stderr);
        return STATUS_BAD_INPUT;
    }
    only_counts = true;
    setenv("TWINROLL_EMULATOR_GIB", "79", false);
    setenv("TWINROLL_EMULATOR_GPUS", "8", false);
    char *defaults[] = {"device=cuda", "rollout.window=0", "rollout.response=action",
                        "run.steps=4"};
    AUTO(settings_free) Settings settings;
    settings_init(&settings);
    AUTO_JSON cJSON *lengths = NULL;
    RecordedEnv env = {0};
    Launch launch = {0};
    Device *device = NULL;
    Bench bench = {0};
    Error err = {"the ranks did not start"};
    bool ok = args_override(&settings, COUNT_OF(defaults), defaults, &err) &&
              args_override(&settings, argc - 2, argv + 2, &err) &&
              json_read(&lengths, argv[1], &err) &&
              recorded_env_init(&env, lengths, settings.engine.rollout.group, &err);
    settings.bench.turns = env.longest;
    ok = ok && launch_open(&launch, &settings, false) == STATUS_DONE &&
         device_open(&device, launch.cluster, &settings.engine.device, &err) &&
         bench_open(&bench, PART_STEP, device, launch.cluster, &settings.engine, &settings.bench,
                    &err) &&
         count(&bench, &env, launch.cluster, &err);
    int status = ok ? STATUS_DONE : launch_fail(&launch, STATUS_FAILED, &err);
    bench_close(&bench);
    if (device) device->close(device);
    return launch_close(&launch, status);
}
