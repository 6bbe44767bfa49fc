/* eval.c: `twinroll eval`. A run is judged at its newest checkpoint, and a config untrained. */
#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/train/agreement.h"
#include "engine/train/checkpoint.h"
#include "engine/train/metrics.h"
#include "engine/train/result_table.h"
#include "engine/train/run_folder.h"
#include "engine/train/validate.h"
#include "tools/twinroll/commands/commands.h"
#include "tools/twinroll/commands/launch.h"
#include "tools/twinroll/commands/run_of.h"
#include "tools/twinroll/commands/wiring.h"

typedef struct {
    Settings settings;
    char *checkpoint; /* NULL for a config */
    int step;
    bool has_own_memory; /* the checkpoint's */
} Subject;

/* The checkpoint's adapter and memory take the place of those that the run started from. How many
 * GPUs it was trained on, and where, says nothing of this machine. */
static bool read_trained(Subject *subject, const char *folder, Error *err) {
    if (!find_checkpoint(&subject->checkpoint, folder, checkpoint_is_one(folder), err))
        return false;
    if (!subject->checkpoint) return error_set(err, "%s is no checkpoint, and holds none", folder);
    if (!checkpoint_read_step(&subject->step, subject->checkpoint, err)) return false;
    char *run_dir = checkpoint_is_one(folder) ? run_of_checkpoint(folder) : alloc_string(folder);
    if (!run_dir || !folder_has(run_dir, RUN_CONFIG_FILE)) {
        free(run_dir);
        return error_set(err,
                         "the run's " RUN_CONFIG_FILE
                         " is missing for %s; try eval CONFIG lora.init=%s "
                         "skills.init=%s/" CHECKPOINT_MEMORY_FILE,
                         folder, subject->checkpoint, subject->checkpoint);
    }
    char *config = path_join(run_dir, RUN_CONFIG_FILE);
    char *adapter = text_format("lora.init=%s", subject->checkpoint);
    char *place = text_format("run.dir=%s", run_dir);
    char *memory = text_format("skills.init=%s/" CHECKPOINT_MEMORY_FILE, subject->checkpoint);
    char *overrides[] = {adapter, place, memory, "gpus=1"};
    bool ok = settings_read(&subject->settings, config, err) &&
              args_override(&subject->settings, COUNT_OF(overrides), overrides, err);
    free(memory);
    free(place);
    free(adapter);
    free(config);
    free(run_dir);
    return ok;
}

/* The command line may name another memory, or none. Only a frozen one must stay in skills.init. */
static bool override_trained(Subject *subject, int argc, char **argv, Error *err) {
    Settings *settings = &subject->settings;
    char *own = alloc_string(settings->skills_init);
    bool ok = args_override(settings, argc, argv, err);
    subject->has_own_memory = text_equal(settings->skills_init, own);
    if (subject->has_own_memory && !settings->skills_frozen) *settings->skills_init = '\0';
    free(own);
    return ok;
}

static bool read_subject(Subject *subject, int argc, char **argv, Error *err) {
    if (argc == 0 || !path_is_folder(argv[0]))
        return args_read_settings(&subject->settings, argc, argv, err) &&
               args_find_adapter(&subject->settings, err);
    settings_init(&subject->settings);
    if (!read_trained(subject, argv[0], err) || !override_trained(subject, argc - 1, argv + 1, err))
        return false;
    return text_equal(subject->settings.lora_init, subject->checkpoint) ||
           args_find_adapter(&subject->settings, err);
}

static bool open_subject(Wiring *wiring, const Subject *subject, Cluster *cluster, Error *err) {
    return wiring_open(wiring, &subject->settings, cluster, PURPOSE_EVALUATE, err) &&
           (!subject->has_own_memory ||
            checkpoint_load_memory(wiring->agent.memory, subject->checkpoint, err)) &&
           agreement_check_state(&wiring->agent, err);
}

static bool check_trials(const Agent *agent, Error *err) {
    const Settings *settings = agent->settings;
    if (settings->eval_trials == 1) return true;
    if (!agent->memory || !agent->memory->adapts)
        return error_set(
            err,
            "eval.trials is %d, but %s learns nothing between trials; to give this policy "
            "tips, try eval RUN method=empo2 skills.init=",
            settings->eval_trials, settings->method);
    return !settings->skills_frozen ||
           error_set(err, "eval.trials is %d, but skills.frozen allows no new tips",
                     settings->eval_trials);
}

static bool report(const cJSON *metrics, const Agent *agent, int trial, Error *err) {
    if (!validate_check_scored(metrics, err)) return false;
    int n_trials = agent->settings->eval_trials;
    if (n_trials > 1) log_info("trial %d of %d", trial, n_trials);
    result_table_show(metrics, agent->memory);
    if (trial == n_trials && json_number(metrics, "val/retrieved", 1) == 0)
        log_warning("no turn saw the memory: it is empty, or %s.min_similarity is too high",
                    agent->memory->adapts ? "tips" : "skills");
    return print_json_line(metrics, err);
}

static bool run_trials(const Agent *agent, int step, Error *err) {
    int n_trials = agent->settings->eval_trials;
    bool ok = true;
    for (int trial = 1; ok && trial <= n_trials; trial++) {
        cJSON *metrics = metrics_create(step);
        if (n_trials > 1) metrics_add(metrics, "trial", trial);
        Text episodes = {0};
        ok = validate_trial(agent, &episodes, metrics, trial, n_trials, err) &&
             (cluster_rank(agent->cluster) != 0 || report(metrics, agent, trial, err));
        VEC_FREE(&episodes);
        cJSON_Delete(metrics);
    }
    return ok;
}

static int evaluate(const Launch *launch, const Subject *subject) {
    Wiring wiring = {0};
    Error err;
    int status = STATUS_DONE;
    if (!open_subject(&wiring, subject, launch->cluster, &err) ||
        !check_trials(&wiring.agent, &err)) {
        status = launch_fail(launch, STATUS_BAD_INPUT, &err);
    } else {
        wiring_announce(&wiring);
        if (!run_trials(&wiring.agent, subject->step, &err))
            status = launch_fail(launch, STATUS_FAILED, &err);
    }
    wiring_close(&wiring);
    return status;
}

static int command_eval(int argc, char **argv) {
    Subject subject = {0};
    Launch launch = {0};
    Error err;
    int status = read_subject(&subject, argc, argv, &err)
                     ? launch_open(&launch, &subject.settings, false)
                     : command_fail(STATUS_BAD_INPUT, &err);
    if (status == STATUS_DONE) status = evaluate(&launch, &subject);
    status = launch_close(&launch, status);
    settings_free(&subject.settings);
    free(subject.checkpoint);
    return status;
}

const Command COMMAND_EVAL = {
    .name = "eval",
    .arguments = "RUN|CHECKPOINT|CONFIG [key=value...]",
    .summary = "Measures success on the validation tasks, with and without memory.",
    .example = "runs/quickstart/best eval.tasks=128",
    .run = command_eval,
};
