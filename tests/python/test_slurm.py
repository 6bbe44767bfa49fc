"""The batch scripts as they ship, on a real Slurm with two nodes and fake GPUs."""

import json
import os
import re
import shlex
import shutil
import time

import pytest
from bench_rig import TINY
from launchers import slow_saves
from program import BUILD, ROOT, full_only
from runs import QUICKSTART, Run, arguments
from slurm import private_slurm

TWO_RANKS = ["--ntasks-per-node=2", "--gpus-per-node=2"]
A_RANK_A_NODE = ["--ntasks-per-node=1", "--gpus-per-node=1"]
ENDLESS = 999999
HAS_MPI = (BUILD / "share/twinroll/mpi.so").exists()
MPI_TYPES = [
    "none",
    pytest.param("pmix", marks=pytest.mark.skipif(not HAS_MPI, reason="built without MPI")),
]


@pytest.fixture(scope="module")
def running_slurm():
    with private_slurm() as slurm:
        yield slurm


@pytest.fixture
def slurm(running_slurm):
    yield running_slurm
    running_slurm.call("scancel", "--user=root")
    while running_slurm.call("squeue", "--noheader"):
        time.sleep(0.2)


class User:
    """Submits from a folder of their own. Their config has no last step until they set one."""

    def __init__(self, slurm, folder, new_run):
        self.slurm, self.folder, self.new_run = slurm, folder, new_run
        self.small = {"rollout.tasks": 2, "rollout.group": 2, "eval.tasks": 2}
        self.small["run.save_every"] = 0  # so that it is the stop that saves
        self.settings = new_run(self.small).settings
        del self.settings["run.dir"], self.settings["run.steps"]
        folder.mkdir()
        self.set_steps(ENDLESS)

    def set_steps(self, n_steps):
        config = json.loads(QUICKSTART.read_bytes())
        config["run"]["steps"] = self.n_steps = n_steps
        (self.folder / "my config.json").write_text(json.dumps(config))

    def submit(self, script, options=(), more=None, **environment):
        given = ["my config.json", *arguments({**self.settings, **(more or {})})]
        return self.slurm.submit(script, options, given, self.folder, **environment)

    def run_of(self, job, name=""):
        return Run(self.folder / f"runs/my config-{job.number}" / name, {})

    def start_training(self, *args, **options):
        job = self.submit(*args, **options)
        job.wait_for("step 3/")
        return job

    def stop_and_shorten(self, job, stop, partition="requeue"):
        """Has `stop` bring about a requeue, and leaves two steps for after it."""
        with self.slurm.starting_nothing(partition):
            stop()
            job.wait_until(lambda: job.field("JobState") == "PENDING")
            self.set_steps(saved_step(job, self.run_of(job)) + 2)

    def check_undisturbed(self, job, n_ranks):
        assert job.end() == ("COMPLETED", 0, 1), job.log()
        assert "start 1," in job.log() and "start 2," in job.log()
        assert job.log().count("step 1/") == 1
        alone = self.new_run({**self.small, "run.steps": self.n_steps, "gpus": n_ranks}).train()
        assert self.run_of(job).results() == alone.results()


@pytest.fixture
def user(slurm, tmp_path, new_run):
    return User(slurm, tmp_path / "my work é", new_run)


def saved_step(job, run):
    """Checks that no finished step was lost."""
    step = int(max(run.folder.glob("checkpoints/step-??????")).name[-6:])
    assert step == run.metrics()[-1]["step"] >= 3, job.log()
    return step


def stand_in(folder, name, lines):
    """Gives a PATH on which a command of Slurm's runs `lines` first, at a job's first start."""
    path = folder / name
    path.write_text(
        f"#!/bin/bash\nif [[ -z $SLURM_RESTART_COUNT ]]; then {lines}; fi\n"
        f'exec {shutil.which(name)} "$@"\n'
    )
    path.chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def test_the_benchmark_runs_on_every_task(slurm, tmp_path):
    words = ["train", "step", "--json", *TINY, "bench.groups=2", "device=cpu"]
    job = slurm.submit("bench", TWO_RANKS, words, tmp_path)
    assert job.end() == ("COMPLETED", 0, 0), job.log()
    (report,) = [json.loads(line) for line in job.log().splitlines() if line.startswith("{")]
    assert report["ranks"] == 2 and report["step"]["updates"] == 2 and "decode" not in report
    assert os.listdir(tmp_path) == [f"twinroll-{job.number}.log"]


@full_only
def test_the_benchmark_does_not_fall_back_on_the_cpu(slurm, tmp_path):
    job = slurm.submit("bench", [], TINY, tmp_path)
    assert job.end() == ("FAILED", 2, 0) and "device=cuda: " in job.log(), job.log()


def test_two_ranks_are_warned_and_carry_on(user):
    job = user.start_training("one-node", TWO_RANKS)
    user.stop_and_shorten(job, job.warn)
    user.check_undisturbed(job, 2)
    assert "2 ranks, started by srun; gradients are summed by TCP" in job.log()


@full_only
@pytest.mark.parametrize("mpi", MPI_TYPES)
def test_two_nodes_carry_on_after_the_time_limit(user, mpi):
    job = user.start_training("many-nodes", A_RANK_A_NODE, SLURM_MPI_TYPE=mpi)
    shorten = ["scontrol", "update", f"JobId={job.number}", "TimeLimit=2"]
    user.stop_and_shorten(job, lambda: user.slurm.call(*shorten))
    user.check_undisturbed(job, 2)
    assert "on node[1-2]" in job.log() and "stopped by signal 10" in job.log()
    assert re.search(f"summed by {'.*MPI' if mpi == 'pmix' else 'TCP'}", job.log())


@full_only
@pytest.mark.parametrize(
    ("partition", "outcome"),
    [
        ("requeue", "Slurm has requeued it"),
        ("requeue-grace", "pre-empted; requeueing"),
        ("cancel", "pre-empted; requeueing"),
        ("cancel-grace", "pre-empted; requeueing"),
    ],
)
def test_a_preempted_job_carries_on(user, partition, outcome):
    job = user.start_training("one-node", [*TWO_RANKS, f"--partition={partition}"])
    user.stop_and_shorten(job, user.slurm.preempt_all, partition)
    user.check_undisturbed(job, 2)
    assert outcome in job.log()


@full_only
@pytest.mark.parametrize("mpi", MPI_TYPES)
def test_a_cancelled_job_saves_and_can_be_resumed(user, mpi):
    job = user.start_training("one-node", TWO_RANKS, SLURM_MPI_TYPE=mpi)
    user.slurm.call("scancel", job.number)
    assert job.end()[::2] == ("CANCELLED", 0)
    run = user.run_of(job)
    step = saved_step(job, run)
    assert f"submit it again with run.dir='runs/my config-{job.number}'" in job.log()

    given = [run.folder / "config.json", "device=cpu", f"run.steps={step + 1}"]
    again = user.slurm.submit("one-gpu", [], given, user.folder)
    assert again.end() == ("COMPLETED", 0, 0), again.log()
    assert [line["step"] for line in run.metrics()] == list(range(step + 2))


@pytest.mark.parametrize(
    ("options", "state"),
    [
        ("--full --signal=TERM", "PENDING"),
        pytest.param("--batch --signal=TERM", "PENDING", marks=full_only),
        pytest.param("--batch --signal=USR2", "PENDING", marks=full_only),
        pytest.param("", "CANCELLED", marks=full_only),
    ],
)
def test_a_slow_save_outlasts_scancel(user, tmp_path, options, state):
    run = Run(tmp_path / "run", {})
    program = tmp_path / "twinroll"
    slowed = shlex.join(map(str, [*slow_saves(run), BUILD / "twinroll"]))
    program.write_text(f'#!/bin/sh\nexec {slowed} "$@"\n')
    program.chmod(0o755)
    more = {"run.dir": run.folder, "eval.every": 0}
    job = user.start_training("many-nodes", A_RANK_A_NODE, more, TWINROLL_BUILD=str(tmp_path))
    with user.slurm.starting_nothing():
        user.slurm.call("scancel", *options.split(), job.number)
        job.wait_until(lambda: job.field("JobState") == state)
        saved_step(job, run)


@full_only
@pytest.mark.parametrize("partition", ["requeue", "requeue-grace"])
def test_scancel_outranks_a_warning_or_a_preemption(user, partition):
    job = user.start_training("one-gpu", [f"--partition={partition}"])
    job.signal_rank(0, "STOP")  # until scancel's SIGCONT
    job.warn()
    if partition == "requeue-grace":
        # A pre-emption's SIGCONT would wake the rank, so the script is held instead.
        user.slurm.call("scancel", "--batch", "--signal=STOP", job.number)
        user.slurm.preempt_all()
        job.wait_until(lambda: job.field("PreemptTime") != "None")
    time.sleep(2)  # Slurm's times are whole seconds
    user.slurm.call("scancel", job.number)
    assert job.end()[::2] == ("CANCELLED", 0)
    assert "cancelled. To carry on" in job.log()


@full_only
@pytest.mark.parametrize("mpi", MPI_TYPES)
@pytest.mark.parametrize("signal", ["KILL", "STOP"])
def test_a_lost_rank_ends_the_job(user, signal, mpi):
    more = {"cluster.timeout_s": 10}
    job = user.start_training(
        "many-nodes", A_RANK_A_NODE, more, SLURM_MPI_TYPE=mpi, SLURM_WAIT="10"
    )
    job.signal_rank(1, signal)
    assert job.end()[::2] == ("FAILED", 0), job.log()
    assert "rank 1 on node2" in job.log()
    saved_step(job, user.run_of(job))


@full_only
@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"model": "nobody/nothing"}, "tools/fetch-model nobody/nothing"),
        ({"skills.embedder": "nobody/nothing"}, "tools/fetch-model nobody/nothing"),
        ({"env.name": "alfworld", "env.data": "no games"}, "no games does not exist"),
        ({"run.stepz": 1}, "run.steps"),
    ],
)
def test_what_is_missing_fails_the_job(user, more, message):
    job = user.submit("many-nodes", A_RANK_A_NODE, more)
    assert job.end() == ("FAILED", 2, 0), job.log()
    assert message in job.log()


@full_only
def test_a_job_needs_a_config(user):
    job = user.slurm.submit("one-gpu", [], [], user.folder)
    assert job.end() == ("FAILED", 2, 0) and "Usage: sbatch SCRIPT CONFIG" in job.log()


@full_only
@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="this machine has a GPU")
def test_a_job_whose_gpu_does_not_work_fails(user):
    del user.settings["device"]
    job = user.submit("one-gpu")
    assert job.end() == ("FAILED", 2, 0) and "device=cuda: " in job.log()


@full_only
@pytest.mark.parametrize(
    ("command", "lines"),
    [
        ("scontrol", 'scancel --batch --signal=USR1 "$SLURM_JOB_ID"; sleep 2'),
        ("srun", 'trap "" USR1; scancel --batch --signal=USR1 "$SLURM_JOB_ID"; sleep 2'),
    ],
    ids=["before srun", "as srun starts"],
)
def test_an_early_warning_is_not_lost(user, tmp_path, command, lines):
    job = user.submit("one-node", TWO_RANKS, PATH=stand_in(tmp_path, command, lines))
    job.wait_for("start 2,")
    assert "stopped; requeueing" in job.log()


@full_only
def test_a_job_that_overruns_its_time_limit_carries_on(user):
    job = user.start_training("one-gpu", ["--signal=B:CONT@1"])  # in place of the warning
    shorten = ["scontrol", "update", f"JobId={job.number}", "TimeLimit=1"]
    user.stop_and_shorten(job, lambda: user.slurm.call(*shorten))
    user.check_undisturbed(job, 1)
    assert "DUE TO TIME LIMIT" in job.log()


@full_only
def test_all_weights_stop_in_time_for_their_measured_save(user):
    """The folder has had a save of an hour, and the job has one hour."""
    folder = user.folder / "tuned"
    settings = {"train.weights": "all", "run.dir": folder}
    first = user.start_training("one-node", [*TWO_RANKS, "--time=60"], settings)
    assert "stopping early" not in first.log()
    user.slurm.call("scancel", first.number)
    first.end()
    assert int((folder / ".stop-seconds").read_text().split()[0]) < 60
    (folder / ".stop-seconds").write_text("3600 0 3600\n")
    job = user.submit("one-node", [*TWO_RANKS, "--time=60"], settings)
    job.wait_for("start 2,")
    assert "stopping early" in job.log() and "stopped; requeueing" in job.log()


@full_only
def test_a_time_limit_too_short_for_a_step_ends_the_job(user):
    silent = {"env.name": "worker", "env.command": ["sleep", "600"]}
    job = user.submit("one-gpu", ["--time=2"], silent)
    assert job.end() == ("FAILED", 1, 2), job.log()
    assert "--time must cover" in job.log()


@full_only
def test_the_array_covers_seeds_and_methods(user):
    user.set_steps(1)
    del user.settings["method"]
    array = user.submit("array")
    runs = [(method, seed) for seed in range(3) for method in ("grpo", "d2skill")]
    for index, (method, seed) in enumerate(runs):
        assert array.task(index).end() == ("COMPLETED", 0, 0), array.task(index).log()
        alone = user.new_run({**user.small, "run.steps": 1, "method": method, "seed": seed})
        assert user.run_of(array, f"{method}-seed{seed}").results() == alone.train().results()


@full_only
def test_an_array_task_requeues_only_itself(user):
    array = user.submit("array", ["--array=0-1"], {"method": "grpo", "seed": 7, "run.dir": "a b"})
    first, last = array.task(0), array.task(1)
    first.wait_for("step 3/")
    last.wait_for("step 3/")
    assert last.field("JobId") == array.number
    last.warn()
    last.wait_for("start 2,")
    assert (first.field("JobState"), first.field("Restarts")) == ("RUNNING", "0")
    assert sorted(os.listdir(user.folder / "a b")) == ["grpo-seed7", "grpo-seed8"]


@full_only
@pytest.mark.parametrize(
    ("script", "n_nodes", "n_gpus"), [("one-gpu", 1, 1), ("one-node", 1, 4), ("many-nodes", 2, 4)]
)
def test_each_rank_sees_all_the_job_s_gpus_on_its_node(user, tmp_path, script, n_nodes, n_gpus):
    program = tmp_path / "twinroll"
    program.write_text('#!/bin/sh\necho "$SLURMD_NODENAME sees $CUDA_VISIBLE_DEVICES"\n')
    program.chmod(0o755)
    job = user.submit(script, TWINROLL_BUILD=str(tmp_path))
    assert job.end() == ("COMPLETED", 0, 0), job.log()
    seats = re.findall(r"(node\d) sees (\S+)", job.log())
    assert len(seats) == n_nodes * n_gpus and len(set(seats)) == n_nodes
    assert {len(set(gpus.split(","))) for _, gpus in seats} == {n_gpus}


@full_only
def test_the_scripts_run_from_a_package_and_as_copies(user, tmp_path):
    package = tmp_path / "the package"
    shutil.copytree(ROOT / "tools/slurm", package / "share/twinroll/tools/slurm")
    (package / "tools").symlink_to("share/twinroll/tools")
    scripts = package / "tools/slurm"
    (package / "bin").mkdir()
    (package / "bin/twinroll").symlink_to(BUILD / "twinroll")
    shutil.copy(scripts / "one-gpu.sbatch", user.folder / "mine.sh")
    user.set_steps(1)
    relative = scripts.relative_to(tmp_path)
    jobs = [
        user.submit(".." / relative / "one-gpu.sbatch", TWINROLL_BUILD=""),
        user.submit(user.folder / "mine.sh", TWINROLL_BUILD="", TWINROLL_SLURM=str(scripts)),
    ]
    for job in jobs:
        assert job.end() == ("COMPLETED", 0, 0), job.log()
        assert user.run_of(job).metrics()[-1]["step"] == 1
