"""A private Slurm, and the shipped batch scripts as jobs on it."""

import contextlib
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from program import BUILD, ROOT

PATIENCE_S = 300
ENDED = {"COMPLETED", "FAILED", "CANCELLED", "PREEMPTED", "TIMEOUT"}


class Slurm:
    def __init__(self, folder, pid):
        self.folder = folder
        namespaces = f"/proc/{pid}/ns"
        self.enter = ["nsenter", f"--target={pid}", "--net", "--uts", "--ipc", "--mount"]
        self.enter.append(f"--pid={namespaces}/pid_for_children")
        others = ("SLURM", "SBATCH", "SRUN", "SQUEUE", "SCANCEL")
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith(others)},
            "SLURM_CONF": f"{folder}/slurm.conf",
            "TWINROLL_BUILD": str(BUILD),
            "OMPI_MCA_btl": "self,tcp",
            "SHELL": "/bin/bash",  # which salloc starts
        }

    def call(self, *command, cwd="/", **environment):
        """Runs a command as on the login node."""
        return subprocess.check_output(
            [*self.enter, "env", f"--chdir={cwd}", *map(str, command)],
            env={**self.environment, **environment},
            encoding="utf-8",
        )

    def start(self, *command, log, stdin=subprocess.DEVNULL, **options):
        """The same, without waiting for it."""
        command = [*self.enter, *map(str, command)]
        streams = {"stdin": stdin, "stdout": log, "stderr": log}
        return subprocess.Popen(command, env=self.environment, **streams, **options)

    def on(self, node):
        """What goes before a command that is to run there, unknown to Slurm."""
        return ["nsenter", *(f"--{kind}={self.folder}/{node}.{kind}" for kind in ("net", "uts"))]

    @contextlib.contextmanager
    def cut_off(self, node):
        """Its packets are dropped, and neither end is told."""
        self.call("ip", "link", "set", node, "nomaster")
        yield
        self.call("ip", "link", "set", node, "master", "switch")

    def submit(self, script, options, arguments, cwd, **environment):
        """`script` is a path, or the name of a shipped one."""
        path = ROOT / f"tools/slurm/{script}.sbatch" if isinstance(script, str) else script
        command = ["sbatch", "--parsable", "--account=lab", "--partition=requeue", *options]
        number = self.call(*command, path, *arguments, cwd=cwd, **environment).strip()
        return Job(self, number, cwd)

    @contextlib.contextmanager
    def starting_nothing(self, partition="requeue"):
        self.call("scontrol", "update", f"PartitionName={partition}", "State=DOWN")
        try:
            yield
        finally:
            self.call("scontrol", "update", f"PartitionName={partition}", "State=UP")

    def preempt_all(self):
        options = ["--partition=urgent", "--nodes=2", "--gpus-per-node=4", "--output=/dev/null"]
        self.call("sbatch", *options, "--wrap=true")


class Job:
    def __init__(self, slurm, number, cwd):
        self.slurm, self.number, self.cwd = slurm, number, cwd

    def task(self, index):
        return Job(self.slurm, f"{self.number}_{index}", self.cwd)

    def field(self, name):
        record = self.slurm.call("scontrol", "show", "job", self.number)
        return re.search(rf"\b{name}=(\S*)", record)[1]

    def log(self):
        path = self.cwd / f"twinroll-{self.number}.log"
        return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while True:
            has_ended = self.field("JobState") in ENDED
            if condition():
                return
            assert not has_ended and time.monotonic() < deadline, self.log()
            time.sleep(0.2)

    def wait_for(self, text):
        self.wait_until(lambda: text in self.log())

    def end(self):
        """Waits, and gives the job's state, its exit status and how often it was requeued."""
        self.wait_until(lambda: self.field("JobState") in ENDED)
        status = int(self.field("ExitCode").split(":")[0])
        return self.field("JobState"), status, int(self.field("Restarts"))

    def warn(self):
        """Sends what Slurm does before the time limit."""
        self.slurm.call("scancel", "--batch", "--signal=USR1", self.number)

    def signal_rank(self, rank, name):
        for pid in self.slurm.call("pgrep", "--exact", "twinroll").split():
            variables = self.slurm.call("cat", f"/proc/{pid}/environ").split("\0")
            if {f"SLURM_PROCID={rank}", f"SLURM_JOB_ID={self.number}"} <= set(variables):
                return self.slurm.call("kill", f"-{name}", pid)
        raise AssertionError(f"there is no rank {rank}")


@contextlib.contextmanager
def private_slurm():
    """It stops when its input closes, and so also if the tests are killed."""
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as folder:
        command = [ROOT / "tests/slurm/private-slurm", folder, "sh", "-c", "echo ready; cat"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, text=True, **pipes) as holder:
            if holder.stdout.readline() != "ready\n":
                why = holder.communicate()[1].strip()
                (pytest.skip if holder.returncode == 77 else pytest.fail)(why)
            yield Slurm(Path(folder), holder.pid)
