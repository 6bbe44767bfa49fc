#include "tools/twinroll/doctor/machine.h"

#include <libgen.h>

#include "engine/base/files.h"
#include "engine/cluster/devices.h"
#include "engine/cluster/reducers.h"
#include "engine/model/arena.h"
#include "kernels/reducer.h"

void machine_check_installation(Findings *findings) {
    static const char *const PARTS[] = {"envs/workers", "envs/examples", "tools/fetch-model",
                                        "tools/setup-env", "configs"};
    Error err;
    char *path = NULL;
    for (size_t i = 0; i == 0 || (path && i < COUNT_OF(PARTS)); i++) {
        free(path);
        path = path_resource(PARTS[i], &err);
    }
    if (path)
        findings_add(findings, VERDICT_OK, "twinroll",
                     TWINROLL_VERSION ", with its configs/ and tools/ in %s", dirname(path));
    else
        findings_add(findings, VERDICT_PROBLEM, "twinroll",
                     "%s.\nInstall it whole, with `cmake --install`, or link to the program in "
                     "place of copying it.",
                     err.message);
    free(path);
}

Device *machine_check_cpu(Findings *findings) {
    char why[DEVICE_MESSAGE_BYTES] = "";
    Device *cpu = cpu_device_open((CpuOptions){.isa = "auto"}, why);
    findings_add(findings, cpu ? VERDICT_OK : VERDICT_PROBLEM, "cpu", "%s",
                 cpu ? cpu->description : why);
    if (cpu)
        findings_add(findings, VERDICT_OK, "memory", "%.1f GiB available",
                     to_gib(cpu->available_bytes(cpu)));
    return cpu;
}

static int check_driver(Findings *findings) {
    int version = gpu_driver_version();
    if (version > 0) {
        findings_add(findings, VERDICT_OK, "driver", "NVIDIA's, for CUDA up to %d.%d",
                     version / 1000, version % 1000 / 10);
        return version;
    }
    findings_add(findings, VERDICT_NOTE, "driver",
                 "no NVIDIA driver (libcuda.so.1) answers.\nIf there is a GPU, install its driver. "
                 "On a cluster, ask a compute node: `srun --gpus-per-node=1 twinroll doctor`.\nA "
                 "container needs `docker run --gpus all` or `apptainer run --nv`.");
    return 0;
}

static void explain_no_gpu(Findings *findings, const char *why, int driver_version) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    Text text = {0};
    text_add(&text, why);
    if (visible) text_addf(&text, "\nCUDA_VISIBLE_DEVICES is \"%s\".", visible);
    if (driver_version)
        text_addf(
            &text,
            "\n`nvidia-smi` should list the GPUs. Update the driver unless twinroll was built "
            "with CUDA %d or older.",
            driver_version / 1000);
    findings_add(findings, VERDICT_NOTE, "gpu", "%s", text.items);
    VEC_FREE(&text);
}

static bool check_gpu(Findings *findings, int index, int n_gpus, int driver_version) {
    char why[DEVICE_MESSAGE_BYTES] = "", *subject = text_format("gpu %d", index);
    Device *gpu = cuda_device_open(index, why);
    if (gpu) {
        findings_add(findings, VERDICT_OK, subject, "%s, %.1f GiB available", gpu->description,
                     to_gib(gpu->available_bytes(gpu)));
        gpu->close(gpu);
    } else if (n_gpus) {
        findings_add(findings, VERDICT_NOTE, subject, "%s", why);
    } else {
        explain_no_gpu(findings, why, driver_version);
    }
    free(subject);
    return gpu != NULL;
}

static void check_cublas(Findings *findings) {
    char answer[DEVICE_MESSAGE_BYTES] = "";
    Verdict verdict = cublas_version(answer) ? VERDICT_OK : VERDICT_NOTE;
    findings_add(findings, verdict, "cublas", "%s", answer);
}

int machine_check_gpus(Findings *findings) {
    int driver_version = check_driver(findings), n_gpus = cuda_device_count(), n_usable = 0;
    for (int i = 0; i < MAX(n_gpus, 1); i++)
        if (check_gpu(findings, i, n_gpus, driver_version) && n_usable == i) n_usable++;
    if (driver_version || n_gpus) check_cublas(findings);
    return n_usable;
}

void machine_check_nccl(Findings *findings, Verdict if_missing) {
    char answer[DEVICE_MESSAGE_BYTES] = "";
    if (nccl_version(answer))
        findings_add(findings, VERDICT_OK, "nccl", "%s", answer);
    else
        findings_add(findings, if_missing, "nccl", "%s\nOnly a job on several GPUs needs it.",
                     answer);
}

void machine_check_mpi(Findings *findings) {
    const MpiPlugin *plugin = NULL;
    Error err;
    if (!reducer_load_mpi(&plugin, &err))
        findings_add(findings, VERDICT_NOTE, "mpi",
                     "%s\nRanks on CPUs will sum by TCP. For MPI, load the one that this was built "
                     "with.",
                     err.message);
    else if (!plugin)
        findings_add(findings, VERDICT_NOTE, "mpi",
                     "this build has none, so ranks on CPUs sum by TCP.\nFor MPI, install it and "
                     "build from source. GPUs do not need it.");
    else
        findings_add(findings, VERDICT_OK, "mpi",
                     "for ranks on CPUs, under a launcher that sets %s", plugin->launcher_variable);
}

/* Ranks that `gpus` starts, unless a launcher has started several. `n_usable_gpus` is 0 if no GPU
 * opened, which has been reported. */
static void check_ranks(Findings *findings, const Settings *settings, bool is_on_gpu,
                        int n_usable_gpus, Verdict if_no_nccl) {
    Placement placement;
    Error err;
    if (!placement_read(&placement, &err)) {
        findings_add(findings, VERDICT_PROBLEM, "ranks", "%s", err.message);
        return;
    }
    if (placement.n_ranks == 1 && settings->engine.device.gpus == 1) return;
    if (!is_on_gpu) {
        if (placement.offers_mpi && settings->engine.cluster.mpi) machine_check_mpi(findings);
        return;
    }
    if (n_usable_gpus && placement.n_ranks == 1 && settings->engine.device.gpus > n_usable_gpus)
        findings_add(findings, VERDICT_PROBLEM, "ranks",
                     "gpus=%d, but each rank needs a GPU of its own: set gpus=%d",
                     settings->engine.device.gpus, n_usable_gpus);
    machine_check_nccl(findings, if_no_nccl);
}

Device *machine_check_device(Findings *findings, const Settings *settings) {
    bool may_use_gpu = settings->engine.device.choice != DEVICE_CPU, is_elsewhere = false;
    int n_usable_gpus = may_use_gpu ? machine_check_gpus(findings) : 0;
    Device *device = NULL;
    Error err;
    if (device_open(&device, NULL, &settings->engine.device, &err)) {
        findings_add(findings, VERDICT_OK, "device", "%s: %s", device->kind, device->description);
    } else {
        char *sign = gpu_presence();
        is_elsewhere =
            device_state(&device, &settings->engine.device, &err) && !sign && !cuda_device_count();
        findings_add(findings, is_elsewhere ? VERDICT_NOTE : VERDICT_PROBLEM, "device", "%s%s",
                     err.message,
                     device ? "\nThe plan is for a GPU with memory.limit_gb free." : "");
        free(sign);
    }
    check_ranks(findings, settings, device ? device->caps.collectives : may_use_gpu, n_usable_gpus,
                is_elsewhere ? VERDICT_NOTE : VERDICT_PROBLEM);
    return device;
}
