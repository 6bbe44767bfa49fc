"""Before any kernel runs: a GPU that cannot be used, one that is only stated, and the libraries."""

import os
import re
import subprocess

import pytest
from program import BUILD, ROOT, run, unsanitized

EMULATED = "twinroll_emulated"
needs_cuda = pytest.mark.skipif(not (BUILD / EMULATED).exists(), reason="built without CUDA")
needs_nccl = pytest.mark.skipif(
    not (BUILD / "test_nccl_emulated").exists(), reason="built without NCCL"
)
SIGNS = ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "SLURM_")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
OLD_DRIVER = "int cuDriverGetVersion(int *version) { *version = 11040; return 0; }"
ITS_GPU = "int cuInit(unsigned f) { return 0; } int cuDeviceGetCount(int *n) { *n = 1; return 0; }"


def variables(given):
    return {name: value for name, value in os.environ.items() if not name.startswith(SIGNS)} | given


def build_library(path, source, *options):
    path.parent.mkdir(exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-o", path, f"-Wl,-soname,{path.name}", "-xc", "-"]
    subprocess.run([*command, "-xnone", *options], input=source, text=True, check=True)
    return str(path.parent)


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    """Gives a function that runs `train`, or doctor, for a tiny model that CUDA can take."""
    folder = tmp_path_factory.mktemp("tiny")
    run("bench", "bench.shape=tiny", "--save-model", folder / "model")
    settings = [f"{key}={folder}/model" for key in ("model", "skills.embedder")]
    settings += [f"run.dir={folder}/run", "chat.format=chatml", "rollout.max_prompt_tokens=900"]

    def call(*words, given, command="train", **options):
        config = ROOT / "configs/quickstart.json"
        result = run(command, config, *settings, *words, env=variables(given), **options)
        assert not (folder / "run").exists()
        return result

    return call


@pytest.fixture(scope="module")
def old_driver(tmp_path_factory):
    """No build can use a GPU through it, whatever this machine has."""
    library = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    return {"LD_LIBRARY_PATH": build_library(library, OLD_DRIVER)}


def assert_refused(result, *words):
    assert all(word in result.stderr for word in ("device=auto: ", "set device=cpu", *words))
    assert re.search(r"CUDA Toolkit|driver \d+ or later|compute capability|busy", result.stderr)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CUDA_VISIBLE_DEVICES", "0,1"),
        ("CUDA_VISIBLE_DEVICES", "GPU-8932f937"),
        ("CUDA_VISIBLE_DEVICES", "MIG-c6d4f1ef"),
        ("SLURM_JOB_GPUS", "0"),
        ("SLURM_STEP_GPUS", "2,3"),
        ("SLURM_GPUS_ON_NODE", "4"),
    ],
)
def test_an_allocated_gpu_that_cannot_be_used_is_refused(train, old_driver, name, value):
    given = {**old_driver, name: value}
    assert_refused(train(given=given, status=2), f"{name} is {value}", "CUDA up to 11.4")
    assert "Memory on cpu" in train("device=cpu", "--dry-run", given=given).stdout


def test_a_gpu_that_only_the_driver_sees_is_refused(train, tmp_path):
    given = {"LD_LIBRARY_PATH": build_library(tmp_path / "libcuda.so.1", OLD_DRIVER + ITS_GPU)}
    assert_refused(train(given=given, status=2), "the driver sees one")


@pytest.mark.parametrize("hidden", ["", "-1", "NoDevFiles"])
def test_hidden_gpus_leave_the_cpu(train, old_driver, hidden):
    given = {**old_driver, "SLURM_JOB_GPUS": "0", "CUDA_VISIBLE_DEVICES": hidden}
    assert "Memory on cpu" in train("--dry-run", given=given).stdout


PCI = "d=/sys/bus/pci/devices/0; mkdir -p $d; echo {} >$d/vendor; echo {} >$d/class"
DRIVER_FILES = "mkdir -p /proc/driver/nvidia/gpus/0"
# What the kernel answers for a device that the job's cgroup denies.
CGROUP = """#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>
int access(const char *path, int mode) {
    return strcmp(path, "/dev/nvidia0") ? faccessat(AT_FDCWD, path, mode, 0) : (errno = EPERM, -1);
}"""


@unsanitized
@pytest.mark.parametrize(
    ("setup", "sign"),
    [
        ("touch /dev/nvidiactl", None),
        ("touch /dev/nvidia0", "/dev/nvidia0"),
        (DRIVER_FILES, "/proc/driver/nvidia/gpus/0"),
        (f"{DRIVER_FILES}; export NVIDIA_VISIBLE_DEVICES=void", None),
        (f"{DRIVER_FILES}; touch /dev/nvidia0; export LD_PRELOAD=$CGROUP", None),
        ("touch /dev/nvidia0 /dev/nvidia1; export LD_PRELOAD=$CGROUP", "/dev/nvidia1"),
        (PCI.format("0x10de", "0x030200"), "/sys/bus/pci/devices/0"),
        (PCI.format("0x10de", "0x040300"), None),
        (PCI.format("0x8086", "0x030000"), None),
    ],
)
def test_the_machine_s_files_show_a_gpu(train, old_driver, tmp_path, setup, sign):
    empty = "for d in /dev /sys/bus /proc/driver; do mount -t tmpfs none $d; done"
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    if subprocess.run([*inside, empty], check=False).returncode:
        pytest.skip("no mount namespace can be made")
    build_library(tmp_path / "cgroup.so", CGROUP)
    result = train(
        "--dry-run",
        given={**old_driver, "CGROUP": str(tmp_path / "cgroup.so")},
        under=[*inside, f'{empty}; {setup}; exec "$@"', "sh"],
        status=2 if sign else 0,
    )
    if sign:
        assert_refused(result, f"there is {sign}")
    else:
        assert "Memory on cpu" in result.stdout


@needs_cuda
@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        ("driver", "driver is missing or too old"),
        ("cublas", "cannot load cuBLAS: install that of the CUDA Toolkit 1"),
        ("capability", "(sm_70): bf16 needs"),
        ("code", "cannot load this build's kernels"),
        ("busy", "busy"),
    ],
)
def test_each_flaw_of_a_gpu_is_named(train, flaw, words):
    given = {"TWINROLL_EMULATOR_FLAW": flaw} | ({"SLURM_JOB_GPUS": "0"} if flaw == "driver" else {})
    assert_refused(train(given=given, program=EMULATED, status=2), words)
    assert "Memory on cpu" in train("--dry-run", given=given | NO_GPU, program=EMULATED).stdout


def plan_in(output):
    return [line.strip() for line in output.splitlines() if " GiB  " in line]


@needs_cuda
@pytest.mark.parametrize(
    "words",
    [
        ["memory.limit_gb=80"],
        ["memory.limit_gb=80", "gpus=4", "lora.rank=64", "device=auto"],
        ["memory.limit_gb=0.6", "train.microbatch_tokens=100000"],
    ],
)
def test_a_stated_gpu_has_the_plan_of_a_real_one(train, words):
    words = ["device=cuda", *words]
    large = {"TWINROLL_EMULATOR_GIB": "100"}
    real = train(*words, "--dry-run", given=large, program=EMULATED).stdout
    assert "Memory on cuda: emulated" in real and len(plan_in(real)) == 7
    stated = train(*words, "--dry-run", given=NO_GPU).stdout
    assert "Memory on cuda: a stated GPU" in stated and plan_in(stated) == plan_in(real)
    assert plan_in(train(*words, command="doctor", given=NO_GPU).stdout) == plan_in(real)


def test_a_stated_gpu_serves_only_a_plan(train, old_driver):
    stated = ["device=cuda", "memory.limit_gb=80"]
    assert "in all, of 80.00 GiB" in train(*stated, "--dry-run", given=NO_GPU).stdout
    assert "device=cuda: " in train(*stated, given=NO_GPU, status=2).stderr
    assert "memory.limit_gb=" in train("device=cuda", "--dry-run", given=NO_GPU, status=2).stderr
    small = train("device=cuda", "memory.limit_gb=0.001", "--dry-run", given=NO_GPU, status=2)
    assert "does not fit on the cuda device" in small.stderr

    allocated = {**old_driver, "SLURM_JOB_GPUS": "0"}
    report = train(*stated, command="doctor", given=allocated, status=1).stdout
    assert re.search(r"^PROBLEM +device", report, re.M) and "of 80.00 GiB" in report


def test_doctor_checks_an_adapter_for_a_stated_gpu(train, tmp_path):
    sizes = ["run.steps=1", "eval.every=0", "rollout.tasks=1", "rollout.group=2", "env.max_turns=1"]
    train("device=cpu", f"run.dir={tmp_path}/first", *sizes, given={})
    words = ["device=cuda", "memory.limit_gb=80", f"lora.init={tmp_path}/first"]
    assert re.search(r"^ok +lora.init", train(*words, command="doctor", given=NO_GPU).stdout, re.M)


@pytest.mark.parametrize(("limit", "is_unmet"), [(1, False), (1000000, True)])
def test_a_limit_above_what_is_free_is_pointed_out(train, limit, is_unmet):
    plan = train(f"memory.limit_gb={limit}", "--dry-run", given=NO_GPU).stdout
    assert ("less than memory.limit_gb" in plan) == is_unmet


def doctor_s_line(subject, *folders):
    given = {**NO_GPU, "LD_LIBRARY_PATH": ":".join(folders)}
    return re.search(rf"^\w+ +{subject} +(.*)", run("doctor", env=variables(given)).stdout, re.M)[1]


def stubs(names):
    return "".join(f"void {name}(void) {{}}" for name in names.split())


def build_lt(folder, major, release):
    source = f"int lt_release(void) {{ return {release}; }}"
    return build_library(folder / f"libcublasLt.so.{major}", source)


def build_cublas(folder, major, release):
    """Its minor version is its own release, and its patch level that of the cuBLASLt it gets."""
    build_lt(folder, major, release)
    source = stubs(
        "cublasCreate_v2 cublasDestroy_v2 cublasSetStream_v2 cublasSetWorkspace_v2 "
        "cublasSetMathMode cublasGetStatusString cublasGemmEx"
    )
    source += f"""int lt_release(void);
        int cublasGetProperty(int type, int *value) {{
            *value = (int[]){{{major}, {release}, lt_release()}}[type];
            return 0;
        }}"""
    as_nvidia_s = [folder / f"libcublasLt.so.{major}", "-Wl,--enable-new-dtags,-rpath,$ORIGIN"]
    return build_library(folder / f"libcublas.so.{major}", source, *as_nvidia_s)


@needs_cuda
def test_cublas_gets_the_cublaslt_of_its_own_folder(old_driver, tmp_path):
    driver = old_driver["LD_LIBRARY_PATH"]
    toolkit_s = doctor_s_line("cublas", driver)
    major = re.fullmatch(r"cuBLAS (\d+)\.\d+\.\d+", toolkit_s)[1]
    lone = build_lt(tmp_path / "lone", major, 70)
    first, second = (build_cublas(tmp_path / str(n), major, n) for n in (80, 90))
    assert doctor_s_line("cublas", driver, first, second) == f"cuBLAS {major}.80.80"
    assert doctor_s_line("cublas", "", lone, driver, second) == f"cuBLAS {major}.90.90"
    # The toolkit's cuBLAS would not even load with this cuBLASLt.
    assert doctor_s_line("cublas", lone, driver) == toolkit_s


@needs_nccl
def test_a_site_s_nccl_comes_before_the_toolkit_s(tmp_path):
    source = "int ncclGetVersion(int *version) { *version = 29907; return 0; }" + stubs(
        "ncclGetUniqueId ncclCommInitRank ncclAllReduce ncclCommGetAsyncError ncclCommFinalize "
        "ncclCommDestroy ncclCommAbort ncclGetErrorString ncclGetLastError "
        "ncclReduceScatter ncclAllGather"
    )
    site = build_library(tmp_path / "libnccl.so.2", source)
    assert doctor_s_line("nccl", "/nowhere", site) == "NCCL 2.99.7"
    (tmp_path / "libnccl.so.2").write_text("damaged")
    assert f"{site}/libnccl.so.2" in doctor_s_line("nccl", site)
