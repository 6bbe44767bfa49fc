"""tools/package and tools/gpu-check, as far as they go without a GPU."""

import os
import subprocess
import tarfile

import pytest
from program import BUILD, ROOT


def gpu_check(root, record, *parts, **environment):
    command = [root / "tools/gpu-check", "--record", record, *parts]
    return subprocess.run(command, env={**os.environ, **environment}, check=False).returncode


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    archive = subprocess.check_output([ROOT / "tools/package"], text=True).strip()
    assert os.path.getsize(archive) < 40e6
    folder = tmp_path_factory.mktemp("moved") / "some where"
    with tarfile.open(archive) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder)
    return next(folder.iterdir())


def test_the_archive_needs_only_the_c_library(unpacked):
    for program in (unpacked / "bin").iterdir():
        lines = subprocess.check_output(["ldd", program], text=True).splitlines()
        outside = {line.split()[0] for line in lines if "=>" in line and str(unpacked) not in line}
        assert "libc.so.6" in outside
        assert {name.split(".")[0] for name in outside} <= {"libc", "libm", "libdl", "libpthread"}


def test_the_archive_trains(unpacked, new_run):
    config = unpacked / "share/twinroll/configs/quickstart.json"
    trained = new_run({"run.steps": 1}, config=config).train(program=unpacked / "bin/twinroll")
    assert trained.results() == new_run({"run.steps": 1}).train().results()


def test_gpu_check_fails_without_a_gpu(unpacked, tmp_path):
    record = tmp_path / "record.md"
    assert gpu_check(unpacked, record, "step", "learn", CUDA_VISIBLE_DEVICES="") == 1
    assert "## step: FAILED" in record.read_text() and "## learn: FAILED" in record.read_text()


@pytest.mark.skipif(not (BUILD / "test_kernels_emulated").exists(), reason="built without CUDA")
def test_gpu_check_replaces_a_part_s_record(tmp_path):
    record = tmp_path / "record.md"
    record.write_text("## kernels: FAILED\n\n    old\n\n## learn: passed\n\n    kept\n\n")
    (tmp_path / "test_kernels_cuda").symlink_to(BUILD / "test_kernels_emulated")
    assert gpu_check(ROOT, record, "kernels", TWINROLL_BUILD=str(tmp_path)) == 0
    text = record.read_text()
    assert "## kernels: passed" in text and "PASSED" in text and "kept" in text
    assert "    old" not in text
