#include "tools/twinroll/doctor/survey.h"

#include "engine/base/files.h"
#include "engine/model/decoder.h"
#include "engine/model/embedder.h"
#include "envs/workers/launch.h"
#include "skillbank/methods.h"
#include "tools/twinroll/doctor/disk.h"
#include "tools/twinroll/doctor/environment.h"
#include "tools/twinroll/doctor/machine.h"

static void survey_model(Findings *findings, Strings *seen, Device *cpu, const char *name,
                         bool embeds) {
    for (size_t i = 0; i < seen->n; i++)
        if (text_equal(seen->items[i], name)) return;
    strings_add(seen, name);
    Decoder *decoder = NULL;
    Embedder *embedder = NULL;
    Error err;
    bool ok = embeds ? embedder_open(&embedder, cpu, name, &err)
                     : decoder_open(&decoder, cpu, name, 1, true, &err);
    findings_add(findings, ok ? VERDICT_OK : VERDICT_NOTE, embeds ? "embedder" : "model", "%s",
                 ok ? name : err.message);
    embedder_destroy(embedder);
    decoder_destroy(decoder);
}

/* Those that the shipped configs name. */
static void survey_models(Findings *findings, Device *cpu) {
    Error err;
    char *folder = path_resource("configs", &err);
    Strings configs = {0}, seen = {0};
    if (folder) folder_list(&configs, folder, &err);
    for (size_t i = 0; i < configs.n; i++) {
        char *path = path_join(folder, configs.items[i]);
        Settings settings;
        settings_init(&settings);
        if (config_read(settings_config(&settings), path, &err)) {
            survey_model(findings, &seen, cpu, settings.engine.policy.model, false);
            if (method_embeds(&settings.method))
                survey_model(findings, &seen, cpu, settings.engine.embedder, true);
        }
        settings_free(&settings);
        free(path);
    }
    strings_free(&seen);
    strings_free(&configs);
    free(folder);
}

static void survey_environment(Findings *findings, char *name, char *class) {
    Settings defaults;
    settings_init(&defaults);
    Settings settings = defaults;
    settings.env.name = name;
    settings.env.class_name = class;
    environment_check(findings, VERDICT_NOTE, &settings, NULL);
    settings_free(&defaults);
}

/* These are slow to start, or need settings that have no default. */
static void survey_packages(Findings *findings, const char *worker, const char *name) {
    Strings command = {0};
    Error err;
    if (shipped_worker_find(&command, worker, name, &err))
        findings_add(findings, VERDICT_OK, "environment", "%s: installed, and not started here",
                     name);
    else
        findings_add(findings, VERDICT_NOTE, "environment", "%s", err.message);
    strings_free(&command);
}

static void survey_disks(Findings *findings) {
    char *here = path_absolute("."), *cache = path_cache("");
    disk_survey(findings, here, "runs", "set run.dir to a folder with room");
    disk_survey(findings, cache, "environments", "export TWINROLL_CACHE as a folder with room");
    free(cache);
    free(here);
}

void survey_machine(Findings *findings) {
    machine_check_installation(findings);
    Device *cpu = machine_check_cpu(findings);
    machine_check_gpus(findings);
    machine_check_nccl(findings, VERDICT_NOTE);
    machine_check_mpi(findings);
    if (cpu) {
        survey_models(findings, cpu);
        cpu->close(cpu);
    }
    survey_environment(findings, "chores", "");
    survey_environment(findings, "python", "envs/examples/guess.py:Guess");
    survey_environment(findings, "alfworld", "");
    survey_environment(findings, "search", "");
    survey_packages(findings, "alfworld", "alfworld-official");
    survey_packages(findings, "webshop", "webshop");
    survey_packages(findings, "scienceworld", "scienceworld");
    survey_disks(findings);
}
