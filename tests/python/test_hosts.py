"""Jobs across two hosts, which are network namespaces with their own names, and how each real
launcher stops one."""

import os
import re
import shlex
import subprocess
import sys
import time

import pytest
from launchers import mpirun, slow_saves
from program import BUILD, full_only
from runs import wait_until
from slurm import private_slurm

ENDLESS = {"run.steps": 100000}
SMALL = {"rollout.tasks": 4, "run.save_every": 0, "run.keep": 1, "eval.every": 0}
TIMEOUT_S = 5
PATIENCE_S = 120


@pytest.fixture
def hosts():
    """New ones for each test, as their end is that of every process on them."""
    with private_slurm() as slurm:
        yield slurm


def srun(hosts):
    return [["srun", "--nodes=2", "--ntasks-per-node=2", "--wait=5"]]


def srun_with_mpi(hosts):
    mpirun(4)
    return [[*srun(hosts)[0], "--mpi=pmix"]]


def mpirun_by_remote_shell(hosts):
    shell = hosts.folder / "remote-shell"
    shell.write_text(f'#!/bin/sh\nhost=$1\nshift\nexec {" ".join(hosts.on("$host"))} sh -c "$*"\n')
    shell.chmod(0o755)
    places = ["--mca", "plm_rsh_agent", shell, "--host", "node1:2,node2:2"]
    return [[*hosts.on("node1"), *mpirun(4, transport="tcp"), *places]]


def torchrun_on_each(hosts):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nnodes=2"]
    torchrun += ["--nproc-per-node=2", "--master-addr=node1"]
    return [[*hosts.on(f"node{i + 1}"), *torchrun, f"--node-rank={i}"] for i in range(2)]


class Launch:
    """Starts the program under each of `launchers`, with one log for all."""

    def __init__(self, hosts, launchers, trained, more=None, under=()):
        self.trained, self.path = trained, hosts.folder / "log"
        program = [*under, BUILD / "twinroll", *trained.command(more)]
        self.path.unlink(missing_ok=True)
        with self.path.open("a") as log:
            self.processes = [hosts.start(*launcher, *program, log=log) for launcher in launchers]

    def log(self):
        return self.path.read_text(encoding="utf-8", errors="replace")

    def await_steps(self, n_steps=2):
        step = max(self.trained.last_step(), 0) + n_steps

        def has_come():
            assert all(process.poll() is None for process in self.processes), self.log()
            return self.trained.last_step() >= step

        wait_until(has_come)
        return self

    def end(self):
        return [process.wait(PATIENCE_S) for process in self.processes]

    def finish(self):
        assert not any(self.end()), self.log()
        return self


def await_no_ranks(hosts):
    deadline = time.monotonic() + PATIENCE_S
    while "twinroll" in hosts.call("ps", "-eo", "comm").split():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.parametrize(
    ("launcher", "by_mpi"),
    [
        (srun, False),
        pytest.param(srun_with_mpi, True, marks=full_only),
        pytest.param(mpirun_by_remote_shell, True, marks=full_only),
        pytest.param(torchrun_on_each, False, marks=full_only),
    ],
)
def test_a_cut_link_ends_every_rank_and_the_job_resumes(hosts, brief_run, launcher, by_mpi):
    trained = brief_run(SMALL)
    more = {**ENDLESS, "cluster.timeout_s": TIMEOUT_S}
    launch = Launch(hosts, launcher(hosts), trained, more).await_steps()
    with hosts.cut_off("node2"):
        await_no_ranks(hosts)
    assert all(launch.end()), launch.log()
    assert re.search("rank [23] on node2 is cut off: the network", launch.log()), launch.log()
    assert "rank 0 on node1 is cut off" in launch.log()
    assert ("summed by MPI" in launch.log()) == by_mpi
    step = trained.last_step()
    assert trained.saved_steps() == [step]

    end = {"run.steps": step + 2}
    Launch(hosts, launcher(hosts), trained, end).finish()
    on_one_host = brief_run({**SMALL, **end})
    if by_mpi:  # which has its own order of sums
        command = [*hosts.on("node1"), *mpirun(4, transport="tcp")]
        Launch(hosts, [command], on_one_host).finish()
    else:
        on_one_host.train({"gpus": 4})
    assert trained.results() == on_one_host.results()


@full_only
def test_a_job_outlasts_a_cut_that_is_shorter_than_the_time_out(hosts, brief_run):
    launch = Launch(hosts, srun(hosts), brief_run(SMALL), ENDLESS).await_steps()
    with hosts.cut_off("node2"):
        time.sleep(3)
    launch.await_steps(3)


@pytest.mark.parametrize("name", ["localhost", "known-to-nobody"])
def test_ranks_meet_whatever_rank_0_s_host_name_leads_to(hosts, brief_run, name):
    hosts.call(*hosts.on("node1"), "hostname", name)
    log = Launch(hosts, srun(hosts), brief_run(SMALL)).finish().log()
    assert re.search(f"rank 2.* {name}:.*took 10.0.0.1", log), log


def test_a_failure_to_meet_names_the_address(hosts, brief_run):
    more = {"cluster.address": "localhost", "cluster.join_timeout_s": 2}
    launch = Launch(hosts, srun(hosts), brief_run(SMALL), more)
    assert launch.end() == [1]
    for said in ("rank 2, rank 3 did not arrive", r"\[rank 2\].* did not find rank 0"):
        assert re.search(rf"{said}.* localhost:\d+.*cluster\.address", launch.log()), launch.log()


# Interactive shells


def ranks_of(trained):
    return trained.metrics()[-1].get("cluster/ranks", 1)


def train_line(trained, more=None):
    more = {"run.steps": 1, "cluster.join_timeout_s": 20, **(more or {})}
    return shlex.join(map(str, [BUILD / "twinroll", *trained.command(more)]))


def in_terminal(hosts, command, typed=""):
    """`script` gives it a terminal."""
    with (hosts.folder / "log").open("w+") as log:
        process = hosts.start(
            "script", "-qec", command, os.devnull, log=log, stdin=subprocess.PIPE, text=True
        )
        with process.stdin:
            process.stdin.write(typed)
            process.stdin.flush()
            status = process.wait(PATIENCE_S)
        log.seek(0)
        assert status == 0, log.read()


@pytest.mark.parametrize("shell", ["srun -n 3 --pty bash --norc", "salloc -n 3"])
def test_what_is_typed_in_an_interactive_shell_has_the_ranks_it_asks_for(hosts, brief_run, shell):
    runs = [brief_run(SMALL) for _ in range(5)]
    lines = [
        train_line(runs[0]),
        f"output=$({train_line(runs[1])})",
        train_line(runs[2], {"gpus": 2}),
        f"srun --overlap -n 3 {train_line(runs[3])}",
        f"srun --overlap -n 3 timeout 100 {train_line(runs[4])}",
    ]
    script = hosts.folder / "lines"
    script.write_text(" &&\n".join(lines))
    in_terminal(hosts, shell, f"source {script}; exit\n")
    assert [ranks_of(trained) for trained in runs] == [1, 1, 2, 3, 3]


@pytest.mark.parametrize("wrapper", ["", """sh -c '"$@"; exit' sh"""])
def test_tasks_that_are_given_a_terminal_are_still_ranks(hosts, brief_run, wrapper):
    trained = brief_run(SMALL)
    in_terminal(hosts, f"srun -n 2 --pty {wrapper} {train_line(trained)}")
    assert ranks_of(trained) == 2


# Stopping, on a disk so slow that a launcher's SIGKILL would come first


def tell_srun(name):
    def tell(hosts):
        hosts.call("kill", f"-{name}", hosts.call("pgrep", "--oldest", "--exact", "srun").strip())

    return tell


def scancel(*options):
    return lambda hosts: hosts.call("scancel", *options, "1")


@pytest.mark.parametrize(
    "stop",
    [
        pytest.param(tell_srun("USR1"), id="USR1"),
        pytest.param(scancel(), id="scancel", marks=full_only),
        pytest.param(scancel("--signal=USR1"), id="scancel USR1", marks=full_only),
    ],
)
def test_srun_is_stopped_as_the_manual_says(hosts, brief_run, stop):
    trained = brief_run(SMALL)
    launch = Launch(hosts, srun(hosts), trained, ENDLESS, slow_saves(trained)).await_steps()
    stop(hosts)
    launch.end()
    await_no_ranks(hosts)
    assert trained.saved_steps() == [trained.last_step()], launch.log()
