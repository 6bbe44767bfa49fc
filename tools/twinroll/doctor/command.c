/* command.c: `twinroll doctor`. With no config, it checks what this machine has of all that
 * twinroll can use. */
#include <libgen.h>
#include <stdio.h>

#include "engine/base/files.h"
#include "engine/model/decoder.h"
#include "engine/model/embedder.h"
#include "envs/workers/launch.h"
#include "skillbank/methods.h"
#include "tools/twinroll/doctor/checks.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/training.h"

static void check_installation(Findings *findings) {
    static const char *const PARTS[] = {"envs/workers", "envs/examples", "tools/fetch-model",
                                        "tools/setup-env", "configs"};
    Error err;
    char *path = NULL;
    for (size_t i = 0; i == 0 || (path && i < COUNT_OF(PARTS)); i++) {
        free(path);
        path = path_resource(PARTS[i], &err);
    }
    if (path)
        findings_add(findings, SEVERITY_OK, "twinroll",
                     TWINROLL_VERSION ", with its configs/ and tools/ in %s", dirname(path));
    else
        findings_add(findings, SEVERITY_PROBLEM, "twinroll",
                     "%s.\nInstall it whole, with `cmake --install`, or link to the program in "
                     "place of copying it.",
                     err.message);
    free(path);
}

static void check_model(Findings *findings, Strings *seen, Device *cpu, const char *name,
                        bool embeds) {
    size_t n_seen = seen->n;
    if (strings_intern(seen, name) < n_seen) return;
    Decoder *decoder = NULL;
    Embedder *embedder = NULL;
    Error err;
    bool ok = embeds ? embedder_open(&embedder, cpu, name, &err)
                     : decoder_open(&decoder, cpu, name, 1, true, &err);
    findings_add(findings, ok ? SEVERITY_OK : SEVERITY_NOTE, embeds ? "embedder" : "model", "%s",
                 ok ? name : err.message);
    embedder_destroy(embedder);
    decoder_destroy(decoder);
}

/* Those that the shipped configs name. */
static void check_models(Findings *findings, Device *cpu) {
    Error err;
    AUTO_FREE char *folder = path_resource("configs", &err);
    AUTO(strings_free) Strings configs = {0}, seen = {0};
    if (folder) folder_list(&configs, folder, &err);
    for (size_t i = 0; i < configs.n; i++) {
        AUTO_FREE char *path = path_join(folder, configs.items[i]);
        AUTO(settings_free) Settings settings;
        settings_init(&settings);
        if (config_read(settings_config(&settings), path, &err)) {
            check_model(findings, &seen, cpu, settings.engine.policy.model, false);
            if (method_embeds(&settings.method))
                check_model(findings, &seen, cpu, settings.engine.embedder, true);
        }
    }
}

static void check_default_environment(Findings *findings, char *name, char *class_name) {
    AUTO(settings_free) Settings defaults;
    settings_init(&defaults);
    EnvOptions env = defaults.env;
    env.name = name;
    env.class_name = class_name;
    check_environment(findings, SEVERITY_NOTE, &defaults, &env, NULL);
}

/* These are slow to start, or need settings that have no default. */
static void check_packages(Findings *findings, const char *worker, const char *name) {
    AUTO(strings_free) Strings command = {0};
    Error err;
    if (shipped_worker_find(&command, worker, name, &err))
        findings_add(findings, SEVERITY_OK, "environment", "%s: installed, and not started here",
                     name);
    else
        findings_add(findings, SEVERITY_NOTE, "environment", "%s", err.message);
}

/* `remedy` says how to choose another folder. */
static void check_disk(Findings *findings, const char *folder, const char *purpose,
                       const char *remedy) {
    double free_gib = 0;
    Error err;
    if (!measure_free_space(&free_gib, folder, &err))
        findings_add(findings, SEVERITY_NOTE, "disk", "%s\nFor %s, %s.", err.message, purpose,
                     remedy);
    else if (free_gib < 1)
        findings_add(findings, SEVERITY_NOTE, "disk", "only %.2f GiB free in %s\nFor %s, %s.",
                     free_gib, folder, purpose, remedy);
    else
        findings_add(findings, SEVERITY_OK, "disk", "%.1f GiB free in %s, for %s", free_gib, folder,
                     purpose);
}

static void check_disks(Findings *findings) {
    AUTO_FREE char *here = path_absolute("."), *cache = path_cache("");
    check_disk(findings, here, "runs", "set run.dir to a folder with room");
    check_disk(findings, cache, "environments", "export TWINROLL_CACHE as a folder with room");
}

/* What is absent is a note. Only a broken installation is a problem. */
static void check_machine(Findings *findings) {
    check_installation(findings);
    Device *cpu = check_cpu(findings);
    check_gpus(findings);
    check_nccl(findings, SEVERITY_NOTE);
    check_mpi(findings);
    if (cpu) {
        check_models(findings, cpu);
        cpu->close(cpu);
    }
    check_default_environment(findings, "chores", "");
    check_default_environment(findings, "python", "envs/examples/guess.py:Guess");
    check_default_environment(findings, "alfworld", "");
    check_default_environment(findings, "search", "");
    check_packages(findings, "alfworld", "alfworld-official");
    check_packages(findings, "webshop", "webshop");
    check_packages(findings, "scienceworld", "scienceworld");
    check_disks(findings);
}

static bool check_config(Findings *findings, const Args *args, Error *err) {
    AUTO(settings_free) Settings settings;
    bool ok = training_read_settings(&settings, args, err) &&
              (settings.method.kind != METHOD_SFT ||
               error_set(err, "method is sft, but doctor checks what `train` needs"));
    if (ok) preflight_check(findings, &settings);
    return ok;
}

static int command_doctor(const Args *args) {
    setenv("PYTHONDONTWRITEBYTECODE", "1", 1); /* for the workers that are tried */
    Findings findings = {0};
    Error err;
    if (args->n_operands == 0)
        check_machine(&findings);
    else if (!check_config(&findings, args, &err))
        return command_fail(STATUS_BAD_INPUT, &err);

    if (findings.n_problems)
        printf("\n%d problem%s.\n", findings.n_problems, findings.n_problems == 1 ? "" : "s");
    else
        printf("\nNo problems. %s\n", args->n_operands
                                          ? "This run can start."
                                          : "`twinroll doctor CONFIG` checks what a run needs.");
    if (!flush_stdout(&err)) return command_fail(STATUS_FAILED, &err);
    return findings.n_problems ? STATUS_FAILED : STATUS_DONE;
}

const Command COMMAND_DOCTOR = {
    .name = "doctor",
    .arguments = "[CONFIG [key=value...]]",
    .summary = "Checks this machine, or what a run needs of it.",
    .example = "configs/quickstart.json device=cuda gpus=2",
    .run = command_doctor,
};
