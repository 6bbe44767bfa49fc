"""The ways to start several ranks."""

import os
import shutil
import subprocess
import sys

import pytest
from program import BUILD


def mpirun(n_ranks, transport="vader"):
    if not shutil.which("mpirun") or not (BUILD / "share/twinroll/mpi.so").exists():
        pytest.skip("this build has no MPI: install libopenmpi-dev and openmpi-bin")
    allowances = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    return ["mpirun", *allowances, "--mca", "btl", f"self,{transport}", "-n", str(n_ranks)]


def torchrun(n_ranks):
    options = [
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={n_ranks}",
        "--no-python",
    ]
    return [sys.executable, "-m", "torch.distributed.run", *options]


def slow_saves(trained):
    """What goes before the program to make each save take 3 s more. The tracer keeps out of the
    way of signals, in a session of its own."""
    if not shutil.which("strace") or subprocess.call(["strace", "-o", os.devnull, "true"]):
        pytest.skip("strace is not installed, or may not trace here")
    strace = ["strace", "-DDD", "-fqq", "-o", os.devnull, "-E", "LSAN_OPTIONS=detect_leaks=0"]
    delay = ["-e", "trace=/^mkdir", "-e", "inject=/^mkdir:delay_enter=3s"]
    return [*strace, *delay, "-P", trained.folder / "checkpoints/.partial"]


def emulated():
    """The name of the program whose CUDA back end is emulated."""
    if not (BUILD / "twinroll_emulated").exists():
        pytest.skip("this build has no CUDA, and so no emulator")
    return "twinroll_emulated"


def train_under(launcher, trained, program="twinroll", env=None):
    command = [*launcher, BUILD / program, *trained.command()]
    environment = {**os.environ, **(env or {})}
    result = subprocess.run(
        command, capture_output=True, encoding="utf-8", check=False, env=environment
    )
    assert result.returncode == 0, result.stderr
    trained.stderr = result.stderr
    return trained


def start_rank(trained, rank, n_ranks, job="job", more=None, cwd=None):
    """One rank, as torchrun would start it, but with nothing to end it."""
    env = {
        **os.environ,
        "TORCHELASTIC_RUN_ID": job,
        "RANK": str(rank),
        "WORLD_SIZE": str(n_ranks),
        "LOCAL_RANK": str(rank),
        "LOCAL_WORLD_SIZE": str(n_ranks),
    }
    program = ["env", "--default-signal=HUP", BUILD / "twinroll"]  # also under nohup
    command = [*program, *trained.command({"env.workdir": "/", **(more or {})})]
    return subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8", env=env, cwd=cwd)
