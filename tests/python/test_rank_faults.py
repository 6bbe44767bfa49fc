"""A rank that dies, hangs, fails or never arrives ends the job, by name, and loses no work."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest
from launchers import mpirun, slow_saves, start_rank, torchrun
from program import BUILD, full_only, run, unsanitized

ENDLESS = {"run.steps": 100000, "run.save_every": 0, "eval.every": 0, "cluster.timeout_s": 60}
PATIENCE_S = 120


@pytest.fixture
def start():
    """Starts ranks, and kills those that are left."""
    started = []

    def start_one(*args, **options):
        started.append(start_rank(*args, **options))
        return started[-1]

    yield start_one
    for process in started:
        process.kill()
        process.communicate()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def await_step(trained, step):
    wait_until((trained.folder / f"episodes/step-{step + 1:06}.jsonl").exists)


def end_of(process):
    stderr = process.communicate(timeout=PATIENCE_S)[1]
    return process.returncode, stderr


def assert_saved_its_last_step(trained):
    last = trained.metrics()[-1]["step"]
    assert [path.name for path in (trained.folder / "checkpoints").iterdir()] == [f"step-{last:06}"]


@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize(("blow", "verdict"), [(signal.SIGKILL, "died"), (signal.SIGSTOP, "hangs")])
def test_a_lost_rank_ends_the_job(new_run, start, victim, blow, verdict):
    trained = new_run({**ENDLESS, "cluster.timeout_s": 5})
    ranks = [start(trained, rank, 3) for rank in range(3)]
    await_step(trained, 1)
    ranks.pop(victim).send_signal(blow)
    ends = [end_of(rank) for rank in ranks]
    assert [status for status, _ in ends] == [1, 1]
    assert f"rank {victim} on {socket.gethostname()} {verdict}" in ends[0][1]
    if victim:
        assert_saved_its_last_step(trained)


def test_a_rank_that_lives_but_gets_nowhere_is_named(new_run, start, tmp_path):
    """Each rank has its own /proc/self/cwd, and rank 1's bank is a pipe that nobody writes."""
    for rank in range(2):
        (tmp_path / str(rank)).mkdir()
    (tmp_path / "0/bank.json").write_text('{"task_skills": [], "step_skills": []}')
    os.mkfifo(tmp_path / "1/bank.json")
    trained = new_run({"skills.init": "/proc/self/cwd/bank.json", "cluster.timeout_s": 3})
    ends = [end_of(p) for p in [start(trained, r, 2, cwd=tmp_path / str(r)) for r in range(2)]]
    assert [status for status, _ in ends] == [1, 1]
    assert "rank 1 on" in ends[0][1] and "no progress for 3 s" in ends[0][1]


def test_waiting_for_a_slow_environment_is_no_hang(new_run):
    worker = [sys.executable, str(Path(__file__).parent / "scripted_worker.py"), "hangs", "plain"]
    settings = {"env.name": "worker", "env.command": worker, "env.timeout_s": 7, "rollout.tasks": 2}
    limits = {"gpus": 2, "cluster.timeout_s": 4, "run.steps": 1, "eval.every": 0, "env.workers": 1}
    line = new_run({**settings, **limits}).train().metrics()[-1]
    assert line["train/errors"] == 4 and max(line["time/idle/0"], line["time/idle/1"]) > 4


@pytest.mark.parametrize("n_ranks", [1, 2])
def test_a_job_that_is_suspended_as_a_whole_goes_on(brief_run, start, n_ranks):
    trained = brief_run({**ENDLESS, "cluster.timeout_s": 3})
    ranks = [start(trained, rank, n_ranks) for rank in range(n_ranks)]
    await_step(trained, 1)
    for blow, pause_s in [(signal.SIGSTOP, 4), (signal.SIGCONT, 1)]:
        for rank in ranks:
            rank.send_signal(blow)
        time.sleep(pause_s)
    assert [rank.poll() for rank in ranks] == [None] * n_ranks


@pytest.mark.parametrize("told", [0, 1])
def test_a_signal_to_any_rank_saves_and_stops_all(new_run, start, told):
    trained = new_run(ENDLESS)
    ranks = [start(trained, rank, 2) for rank in range(2)]
    await_step(trained, 1)
    ranks[told].send_signal(signal.SIGUSR1)
    assert [end_of(rank)[0] for rank in ranks] == [75, 75]
    assert_saved_its_last_step(trained)
    steps = {"run.steps": trained.metrics()[-1]["step"] + 1, "gpus": 2}
    assert trained.train(steps).results() == new_run(ENDLESS).train(steps).results()


@pytest.mark.parametrize(
    ("launcher", "blow"), [(mpirun, signal.SIGUSR1), (torchrun, signal.SIGKILL)]
)
def test_the_ranks_save_and_stop_with_their_launcher(new_run, launcher, blow):
    trained = new_run(ENDLESS)
    command = [*launcher(2), BUILD / "twinroll", *trained.command()]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8")
    try:
        await_step(trained, 1)
        process.send_signal(blow)
        status, stderr = end_of(process)  # the ranks hold its stderr open
    finally:
        process.terminate()
    assert "stopped by signal" in stderr and status == (75 if launcher is mpirun else -blow)
    assert_saved_its_last_step(trained)


@pytest.mark.parametrize("blow", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=full_only)])
def test_a_slow_save_outlasts_mpirun(brief_run, blow):
    """Without MPI, so that any mpirun on the PATH will do."""
    trained = brief_run({**ENDLESS, "cluster.mpi": False})
    command = [*mpirun(2), *slow_saves(trained), BUILD / "twinroll", *trained.command()]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            await_step(trained, 1)
        finally:
            process.send_signal(blow)
    wait_until(trained.saved_steps)
    assert_saved_its_last_step(trained)


@pytest.mark.parametrize("n_ranks", [1, 2])
def test_every_signal_that_announces_the_end_saves(brief_run, start, n_ranks):
    trained = brief_run(ENDLESS)
    for name in ("HUP", "QUIT", "USR2", "ALRM", "XCPU", "VTALRM", "PWR"):
        number = signal.Signals["SIG" + name]
        step = max(trained.last_step(), 0) + 1
        ranks = [start(trained, rank, n_ranks) for rank in range(n_ranks)]
        await_step(trained, step)
        for rank in reversed(ranks):
            rank.send_signal(number)
        ends = [end_of(rank) for rank in ranks]
        assert [status for status, _ in ends] == [75] * n_ranks, (name, ends)
        assert f"stopped by signal {number.value} " in ends[0][1]
        assert trained.saved_steps()[-1] == trained.last_step()


@unsanitized
@pytest.mark.parametrize("n_ranks", [1, pytest.param(2, marks=full_only)])
def test_ulimit_leaves_cpu_time_for_a_save(brief_run, n_ranks):
    """It sets the hard limit too, at which the kernel gives no warning."""
    trained = brief_run({**ENDLESS, "gpus": n_ranks})
    trained.train(under=["sh", "-c", 'ulimit -t 2; exec "$@"', "sh"], status=75)
    assert f"stopped by signal {signal.SIGXCPU.value} " in trained.stderr
    assert_saved_its_last_step(trained)


# A job of one rank

IMPATIENT = {"cluster.timeout_s": 1}


@pytest.mark.parametrize("command", ["train", "eval"])
def test_a_lone_rank_that_hangs_in_a_read_ends(brief_run, tmp_path, command):
    os.mkfifo(tmp_path / "bank.json")
    words = brief_run({**IMPATIENT, "skills.init": tmp_path / "bank.json"}).command()[1:]
    stderr = run(command, *words, status=1, timeout=PATIENCE_S).stderr
    assert f"rank 0 on {socket.gethostname()} hangs: no progress for 1 s" in stderr


def test_a_lone_rank_that_hangs_in_a_write_ends_and_can_be_resumed(brief_run):
    trained = brief_run({"run.steps": 1}).train()
    pipe = trained.folder / "episodes/step-000003.jsonl.partial"
    os.mkfifo(pipe)
    trained.train({**IMPATIENT, "run.steps": 3}, status=1, timeout=PATIENCE_S)
    assert "hangs: no progress" in trained.stderr and "a write to run.dir" in trained.stderr
    pipe.unlink()
    assert trained.train({"run.steps": 3}).saved_steps() == [1, 2, 3]


SLOW_ENVIRONMENT = """
import time

time.sleep(2)


class Slow:
    def reset(self, seed):
        return "Wait.", {}

    def step(self, action):
        time.sleep(1.5)
        return "Done.", 1, True, False, {}
"""


def test_a_lone_rank_may_wait_for_a_slow_environment(brief_run, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_ENVIRONMENT)
    slow = {"env.name": "python", "env.class": f"{tmp_path}/slow.py:Slow", "rollout.group": 2}
    brief = {"run.steps": 1, "eval.every": 0, "rollout.constrain": False}
    line = brief_run({**IMPATIENT, **slow, **brief}).train().metrics()[-1]
    assert line["train/errors"] == 0 and line["time/step"] > 1.5


def test_a_lone_rank_may_wait_for_the_reader_of_its_log(brief_run):
    trained = brief_run({**ENDLESS, **IMPATIENT})
    with trained.started(pipesize=4096) as process:
        step = 0
        while step < 1 or step != trained.last_step():
            assert process.poll() is None
            step = trained.last_step()
            time.sleep(2)
        for line in process.stderr:
            if trained.last_step() > step + 1 or "hangs" in line:
                break
        assert trained.last_step() > step + 1


# Meeting


def test_ranks_that_never_arrive_are_named(new_run, start):
    trained = new_run({"cluster.join_timeout_s": 3})
    for status, stderr in [end_of(p) for p in [start(trained, rank, 4) for rank in (0, 2)]]:
        assert status == 1 and "rank 1, rank 3 did not arrive within 3 s" in stderr
    assert not list(trained.folder.iterdir())


def test_a_rank_of_another_job_is_not_let_in(new_run, start):
    trained = new_run({"cluster.join_timeout_s": 2})
    host, stranger = start(trained, 0, 2), start(trained, 1, 2, job="another")
    assert "rank 1 did not arrive" in end_of(host)[1]
    status, stderr = end_of(stranger)
    assert status == 1 and "did not find rank 0" in stderr


def test_only_the_secret_lets_a_rank_in(new_run, start):
    trained = new_run({"run.steps": 1})
    killed = start(trained, 0, 2)
    wait_until(lambda: list(trained.folder.glob(".rendezvous-" + "?" * 16)))
    killed.kill()
    (path,) = trained.folder.glob(".rendezvous-*")
    stale = path.read_bytes()
    assert path.stat().st_mode & 0o077 == 0

    host = start(trained, 0, 2)
    wait_until(lambda: path.read_bytes() != stale)
    invitation = json.loads(path.read_bytes())

    def greet(secret):
        with socket.create_connection(("127.0.0.1", invitation["port"]), PATIENCE_S) as guest:
            guest.sendall(struct.pack("33s72sii", secret.encode(), b"here", 1, 0))
            return guest.recv(1)

    with socket.create_connection(("127.0.0.1", invitation["port"])):  # says nothing
        assert greet(json.loads(stale)["secret"]) == b""
        assert greet(invitation["secret"]) == b"W"
        assert [end_of(rank)[0] for rank in (start(trained, 1, 2), host)] == [0, 0]


def test_a_rank_with_other_settings_is_refused(new_run, start):
    trained = new_run()
    ranks = [start(trained, 0, 2), start(trained, 1, 2, more={"train.lr": 1})]
    ends = [end_of(rank) for rank in ranks]
    assert [status for status, _ in ends] == [2, 2]
    assert "rank 1 on" in ends[0][1] and "train.lr differs" in ends[0][1]


def test_ranks_with_different_banks_are_refused(new_run, start, tmp_path):
    for rank, next_id in enumerate([1, 9]):
        (tmp_path / str(rank)).mkdir()
        bank = {"version": 1, "next_id": next_id, "task_skills": [], "step_skills": []}
        (tmp_path / f"{rank}/bank.json").write_text(json.dumps(bank))
    trained = new_run({"skills.init": "/proc/self/cwd/bank.json"})
    ends = [end_of(p) for p in [start(trained, r, 2, cwd=tmp_path / str(r)) for r in range(2)]]
    assert [status for status, _ in ends] == [2, 2]
    assert "ranks 0 and 1 have different memories" in ends[0][1]


def test_a_second_job_is_refused_on_all_its_ranks(new_run, start):
    trained = new_run(ENDLESS)
    first = start(trained, 0, 1)
    await_step(trained, 1)
    assert "another twinroll is training" in trained.train({"gpus": 2}, status=2).stderr
    assert first.poll() is None


def test_a_launcher_that_leaves_nonsense_is_named(new_run):
    env = {**os.environ, "TORCHELASTIC_RUN_ID": "x", "WORLD_SIZE": "2", "RANK": "2"}
    stderr = run(*new_run().command(), status=2, env=env).stderr
    assert 'started by torchrun: RANK is "2"' in stderr
