#include "tools/twinroll/doctor/checks.h"

#include <errno.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "engine/base/files.h"
#include "engine/cluster/devices.h"
#include "engine/cluster/reducers.h"
#include "engine/model/arena.h"
#include "envs/search/retriever.h"
#include "kernels/reducer.h"
#include "tools/twinroll/shared/runtime.h"

enum { SEVERITY_WIDTH = 9, SUBJECT_WIDTH = 13 };

static void print_indented(const char *text) {
    for (const char *at = text; *at; at++) {
        putchar(*at);
        if (*at == '\n') printf("%*s", SEVERITY_WIDTH + SUBJECT_WIDTH, "");
    }
    putchar('\n');
}

void findings_add(Findings *findings, Severity severity, const char *subject, const char *format,
                  ...) {
    static const char *const NAMES[] = {"ok", "note", "PROBLEM"};
    findings->n_problems += severity == SEVERITY_PROBLEM;
    char text[2 * sizeof(Error)];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    text_mask_controls(text); /* it quotes paths and workers' output */
    printf("%-*s%-*s", SEVERITY_WIDTH, NAMES[severity], SUBJECT_WIDTH, subject);
    print_indented(text);
    fflush(stdout); /* the next check may take a while */
}

Device *check_cpu(Findings *findings) {
    char why[DEVICE_MESSAGE_BYTES] = "";
    Device *cpu = cpu_device_open((CpuOptions){.isa = "auto"}, why);
    findings_add(findings, cpu ? SEVERITY_OK : SEVERITY_PROBLEM, "cpu", "%s",
                 cpu ? cpu->description : why);
    if (cpu)
        findings_add(findings, SEVERITY_OK, "memory", "%.1f GiB available",
                     to_gib(cpu->available_bytes(cpu)));
    return cpu;
}

static int check_driver(Findings *findings) {
    int version = gpu_driver_version();
    if (version > 0) {
        findings_add(findings, SEVERITY_OK, "driver", "NVIDIA's, for CUDA up to %d.%d",
                     version / 1000, version % 1000 / 10);
        return version;
    }
    findings_add(findings, SEVERITY_NOTE, "driver",
                 "no NVIDIA driver (libcuda.so.1) answers.\nIf there is a GPU, install its driver. "
                 "On a cluster, ask a compute node: `srun --gpus-per-node=1 twinroll doctor`.\nA "
                 "container needs `docker run --gpus all` or `apptainer run --nv`.");
    return 0;
}

static void explain_no_gpu(Findings *findings, const char *why, int driver_version) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    AUTO_FREE Text text = {0};
    text_add(&text, why);
    if (visible) text_addf(&text, "\nCUDA_VISIBLE_DEVICES is \"%s\".", visible);
    if (driver_version)
        text_addf(
            &text,
            "\n`nvidia-smi` should list the GPUs. Update the driver unless twinroll was built "
            "with CUDA %d or older.",
            driver_version / 1000);
    findings_add(findings, SEVERITY_NOTE, "gpu", "%s", text.items);
}

static bool check_gpu(Findings *findings, int index, int n_gpus, int driver_version) {
    char why[DEVICE_MESSAGE_BYTES] = "", *subject = text_format("gpu %d", index);
    Device *gpu = cuda_device_open(index, why);
    if (gpu) {
        findings_add(findings, SEVERITY_OK, subject, "%s, %.1f GiB available", gpu->description,
                     to_gib(gpu->available_bytes(gpu)));
        gpu->close(gpu);
    } else if (n_gpus) {
        findings_add(findings, SEVERITY_NOTE, subject, "%s", why);
    } else {
        explain_no_gpu(findings, why, driver_version);
    }
    free(subject);
    return gpu != NULL;
}

static void check_cublas(Findings *findings) {
    char answer[DEVICE_MESSAGE_BYTES] = "";
    Severity severity = cublas_version(answer) ? SEVERITY_OK : SEVERITY_NOTE;
    findings_add(findings, severity, "cublas", "%s", answer);
}

int check_gpus(Findings *findings) {
    int driver_version = check_driver(findings), n_gpus = cuda_device_count(), n_usable = 0;
    for (int i = 0; i < MAX(n_gpus, 1); i++)
        if (check_gpu(findings, i, n_gpus, driver_version) && n_usable == i) n_usable++;
    if (driver_version || n_gpus) check_cublas(findings);
    return n_usable;
}

void check_nccl(Findings *findings, Severity if_missing) {
    char answer[DEVICE_MESSAGE_BYTES] = "";
    if (nccl_version(answer))
        findings_add(findings, SEVERITY_OK, "nccl", "%s", answer);
    else
        findings_add(findings, if_missing, "nccl", "%s\nOnly a job on several GPUs needs it.",
                     answer);
}

void check_mpi(Findings *findings) {
    const MpiPlugin *plugin = NULL;
    Error err;
    if (!reducer_load_mpi(&plugin, &err))
        findings_add(findings, SEVERITY_NOTE, "mpi",
                     "%s\nRanks on CPUs will sum by TCP. For MPI, load the one that this was built "
                     "with.",
                     err.message);
    else if (!plugin)
        findings_add(findings, SEVERITY_NOTE, "mpi",
                     "this build has none, so ranks on CPUs sum by TCP.\nFor MPI, install it and "
                     "build from source. GPUs do not need it.");
    else
        findings_add(findings, SEVERITY_OK, "mpi",
                     "for ranks on CPUs, under a launcher that sets %s", plugin->launcher_variable);
}

static bool find_corpus(Text *summary, const EnvOptions *env, Error *err) {
    AUTO_FREE char *corpus = retriever_find_corpus(env, err);
    bool ok =
        corpus && (path_exists(corpus) || error_set(err, "search.corpus: there is no %s", corpus));
    if (ok)
        text_addf(summary, "\nThe corpus %s is not read here; its first use indexes it.", corpus);
    return ok;
}

void check_environment(Findings *findings, Severity if_broken, const Settings *settings,
                       const EnvOptions *env, const Vocabulary *vocabulary) {
    bool searches = text_equal(env->name, "search");
    bool indexes = searches && !*env->search.url;
    /* An index can take hours to build, but a server hears nothing before the first search. */
    EnvOptions tried = *env;
    char no_server[] = "http://unused.invalid";
    if (indexes) tried.search.url = no_server;

    Runtime runtime = {0};
    const RolloutContext *context = &runtime.context;
    AUTO_FREE Text summary = {0};
    AUTO_FREE Ids prompt = {0};
    Error err;
    bool ok = runtime_open_environment(&runtime, settings, &tried, &err) &&
              runtime_first_prompt(&runtime, vocabulary, &prompt, &err);
    text_addf(&summary, "%zu tasks to train on", context->train_tasks.n);
    if (settings->engine.eval.every)
        text_addf(&summary, " and %zu to validate", context->validation_tasks.n);
    ok = ok && (!indexes || find_corpus(&summary, env, &err));
    runtime_close(&runtime);
    findings_add(findings, ok ? SEVERITY_OK : if_broken, "environment", "%s: %s", env->name,
                 ok ? summary.items : err.message);
}

bool measure_free_space(double *free_gib, const char *folder, Error *err) {
    char *path = path_absolute(folder), *nearest = path;
    while (lstat(nearest, &(struct stat){0}) != 0 && strlen(nearest) > 1)
        nearest = dirname(nearest);
    struct statvfs disk;
    bool ok = (path_is_folder(nearest) || error_set(err, "%s is not a folder", nearest)) &&
              ((access(nearest, W_OK | X_OK) == 0 && statvfs(nearest, &disk) == 0) ||
               error_set(err, "cannot write in %s: %s", nearest, strerror(errno)));
    if (ok) *free_gib = to_gib(disk.f_bavail * disk.f_frsize);
    free(path);
    return ok;
}
