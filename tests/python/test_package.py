"""tools/package and tools/gpu-check, as far as they go without a GPU."""

import os
import subprocess
import sys
import tarfile

import pytest
from bench_rig import TINY
from program import BUILD, ROOT, full_only
from routes import AWKWARD, Route

GLIBC = {"libc", "libm", "libdl", "libpthread", "libresolv", "librt"}
needs_nccl = pytest.mark.skipif(
    not (BUILD / "test_nccl_emulated").exists(), reason="built without NCCL"
)


def gpu_check(root, record, *parts, **environment):
    command = [root / "tools/gpu-check", "--record", record, *parts]
    return subprocess.run(command, env={**os.environ, **environment}, check=False).returncode


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    archive = subprocess.check_output([ROOT / "tools/package"], text=True).strip()
    assert os.path.getsize(archive) < 40e6
    folder = tmp_path_factory.mktemp("moved") / AWKWARD
    with tarfile.open(archive) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder)
    return next(folder.iterdir())


def test_the_archive_needs_only_the_c_library(unpacked):
    for program in (unpacked / "bin").iterdir():
        lines = subprocess.check_output(["ldd", program], text=True).splitlines()
        outside = {line.split()[0] for line in lines if "=>" in line and str(unpacked) not in line}
        assert "libc.so.6" in outside
        assert {name.split(".")[0] for name in outside} <= GLIBC


def test_the_archive_leaves_out_mpi_and_nvidia_s_libraries(unpacked):
    names = [path.name for path in unpacked.rglob("*.so*")]
    assert any(name.startswith("libuv") for name in names)
    foreign = ("mpi", "libmpi", "libopen-", "libnccl", "libcublas")
    assert not [name for name in names if name.startswith(foreign)]


class TestUnpacked(Route):
    @pytest.fixture
    def place(self, unpacked):
        return unpacked / "bin/twinroll", unpacked / "share/twinroll"


def test_the_manual_s_paths_hold_at_the_top_of_the_archive(unpacked):
    paths = "README.md docs/install.md configs/quickstart.json envs/workers/twinroll_worker.py"
    paths += " examples/agent.py tools/fetch-model tools/setup-env tools/slurm/one-node.sbatch"
    for path in paths.split():
        assert (unpacked / path).read_bytes() == (ROOT / path).read_bytes()


@pytest.mark.parametrize("part", ["paper-step", pytest.param("training", marks=full_only)])
def test_the_archive_measures_the_targets(unpacked, tmp_path, part):
    record = tmp_path / "record.md"
    environment = {"TWINROLL_BUILD": "/nowhere", "TWINROLL_PYTHON": sys.executable}
    assert gpu_check(unpacked, record, part, *TINY, "device=cpu", **environment) == 0
    assert "; target at " in record.read_text()


def test_gpu_check_fails_without_a_gpu(unpacked, tmp_path):
    record = tmp_path / "record.md"
    parts = ["step", "learn", "nccl", "ranks", "timings", "decode"]
    assert gpu_check(unpacked, record, *parts, CUDA_VISIBLE_DEVICES="") == 1
    assert all(f"## {part}: FAILED" in record.read_text() for part in parts)


@pytest.mark.skipif(not (BUILD / "test_kernels_emulated").exists(), reason="built without CUDA")
def test_gpu_check_replaces_a_part_s_record(tmp_path):
    record = tmp_path / "record.md"
    record.write_text("## kernels: FAILED\n\n    old\n\n## learn: passed\n\n    kept\n\n")
    (tmp_path / "test_kernels_cuda").symlink_to(BUILD / "test_kernels_emulated")
    assert gpu_check(ROOT, record, "kernels", TWINROLL_BUILD=str(tmp_path)) == 0
    text = record.read_text()
    assert "## kernels: passed" in text and "PASSED" in text and "kept" in text
    assert "    old" not in text


@needs_nccl
@pytest.mark.parametrize(
    ("part", "words"),
    [("nccl", "on 2 rank(s)"), pytest.param("ranks", "step 2/2", marks=full_only)],
)
def test_gpu_check_uses_every_gpu(tmp_path, part, words):
    record = tmp_path / "record.md"
    (tmp_path / "test_nccl_cuda").symlink_to(BUILD / "test_nccl_emulated")
    (tmp_path / "twinroll").symlink_to(BUILD / "twinroll_emulated")
    environment = {
        "TWINROLL_BUILD": str(tmp_path),
        "TWINROLL_EMULATOR_GPUS": "2",
        "TWINROLL_EMULATOR_NCCL_LOG": str(tmp_path / "sums"),
        "CUDA_VISIBLE_DEVICES": "0,1",
    }
    assert gpu_check(ROOT, record, part, **environment) == 0
    assert f"## {part}: passed" in record.read_text() and words in record.read_text()
    # A line is a sum's count and the launches so far, and the warm-up launches nothing.
    lines = (tmp_path / "sums.1").read_text().splitlines()
    assert len({line.split()[1] for line in lines}) > 2
