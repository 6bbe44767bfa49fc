"""A run that is killed, stopped by a signal or out of disk ends as an undisturbed one does."""

import collections
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from program import full_only, short_and_long
from runs import wait_until

ENDLESS = {"run.steps": 999_999}
STOPPED = 75
KINDS = {"lora": {}, "all": {"train.weights": "all", "train.lr": 3e-4}}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def cpu_seconds(pid):
    """Of the main thread. Unlike the wall clock, this places a moment on a busy machine too."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def let_work(process, seconds):
    goal = cpu_seconds(process.pid) + seconds
    wait_until(lambda: cpu_seconds(process.pid) >= goal, process)


def await_step(trial, process, step):
    wait_until(lambda: trial.last_step() >= step, process)


def read_past(process, text):
    assert any(text in line for line in process.stderr)


def measure_costs(trial):
    """The CPU seconds of starting and a first step, and of a later step."""
    with trial.started(ENDLESS) as process:
        read_past(process, "step 1/")
        start = cpu_seconds(process.pid)
        read_past(process, "step 5/")
        return start, (cpu_seconds(process.pid) - start) / 4


# kill -9


def await_moment(trial, process, moment, rng, costs):
    if moment == "start":
        let_work(process, rng.uniform(0, costs[0]))
        return
    read_past(process, f"/{ENDLESS['run.steps']}")
    if moment == "step":
        let_work(process, rng.uniform(0, 2 * costs[1]))
    else:
        pattern = {"save": ".partial", "pruning": "*.removed"}[moment]
        give_up = trial.last_step() + 8  # on a busy machine, the moment may pass unseen
        wait_until(
            lambda: any(trial.folder.glob(f"checkpoints/{pattern}")) or trial.last_step() > give_up,
            process,
        )
        time.sleep(rng.uniform(0, 0.002) if moment == "save" else 0)


@each_kind
@short_and_long("n_kills", 8, 50)
def test_a_run_that_is_killed_again_and_again_ends_the_same(brief_run, kind, n_kills):
    """The killed jobs have no last step in sight, so that each kill meets an unfinished run."""
    settings = {**kind, "run.save_every": 2, "run.keep": 2, "eval.every": 3, "env.max_turns": 4}
    rng, killed, costs = (
        random.Random(n_kills),
        brief_run(settings),
        measure_costs(brief_run(settings)),
    )
    for kill in range(n_kills):
        with killed.started(ENDLESS) as process:
            moment = ["start", "step", "save", "pruning"][kill % 4]
            await_moment(killed, process, moment, rng, costs)
            process.kill()
            assert process.wait() == -signal.SIGKILL
            assert "damaged" not in process.stderr.read()
    assert killed.saved_steps()[-1] >= n_kills // 4
    end = {"run.steps": killed.last_step() + 2}
    assert killed.train(end).everything() == brief_run(settings).train(end).everything()
    assert [line["step"] for line in killed.metrics()] == list(range(end["run.steps"] + 1))
    assert sum(line.get("skills/pruned", 0) for line in killed.metrics()) > 0


# A fault at each call to the file system

Call = collections.namedtuple("Call", "name number text")


@pytest.fixture(scope="module", params=KINDS)
def two_steps(request):
    return {**KINDS[request.param], "run.steps": 2, "run.keep": 1, "lora.rank": 8}


@pytest.fixture(scope="module")
def whole(brief_run, two_steps):
    return brief_run(two_steps).train()


@pytest.fixture(scope="module")
def halfway(brief_run, two_steps):
    """Gives a run that was killed before it saved step 2. What it has left to do is to set that
    step's records aside, write them again, save, link the best and prune."""
    original = brief_run({**two_steps, "run.keep": 0}).train()
    shutil.rmtree(original.checkpoint(2))
    (original.folder / "best").unlink()

    def make():
        copy = brief_run(two_steps)
        shutil.copytree(original.folder, copy.folder)
        return copy

    return make


def traced(log, *options):
    # LeakSanitizer is itself a tracer, and a process can have only one.
    return ["strace", "-qqy", "-o", log, "-E", "LSAN_OPTIONS=detect_leaks=0", *options]


@pytest.fixture(scope="module")
def calls(halfway, tmp_path_factory):
    """The system calls by which such a run changes its folder. Each is numbered among its kind."""
    if not shutil.which("strace") or subprocess.call(["strace", "-o", os.devnull, "true"]):
        pytest.skip("strace is not installed, or may not trace here")
    trial, log = halfway(), tmp_path_factory.mktemp("trace") / "log"
    trial.train(under=traced(log, "-e", "trace=/^(mkdir|open|write|fsync|rename|unl|rmd|syml)"))
    counts, found = collections.Counter(), []
    for line in log.read_text().splitlines():
        name = line.partition("(")[0]
        counts[name] += 1
        if str(trial.folder.parent) in line and not re.search("O_RDONLY|= -1", line):
            found.append(Call(name, counts[name], line))
    assert len(found) > 50
    return found


def some(items, n):
    return items if n is None else random.Random(0).sample(items, n)


def inject(log, call, fault):
    return traced(log, "-e", f"inject={call.name}:{fault}:when={call.number}")


@short_and_long("n_calls", 6, None)
def test_a_kill_at_any_call_to_the_file_system_loses_nothing(
    halfway, whole, calls, tmp_path, n_calls
):
    for call in some(calls, n_calls):
        trial, log = halfway(), tmp_path / "log"
        trial.train(under=inject(log, call, "signal=KILL"), status=-signal.SIGKILL)
        assert str(trial.folder.parent) in log.read_text().splitlines()[-2], call
        assert trial.saved_steps() and "damaged" not in trial.train().stderr, call
        if "nothing left to do" in trial.stderr and trial.checkpoint(1).exists():
            shutil.rmtree(trial.checkpoint(1))  # a command that trains nothing prunes nothing
        assert trial.everything() == whole.everything(), call


# A full disk


def assert_recovers(trial, whole, cause):
    """Returns the name of what could not be written."""
    named = re.search(
        f"^twinroll: .*cannot [a-z ]+ {re.escape(str(trial.folder))}/(.*): {cause}$",
        trial.stderr,
        re.MULTILINE,
    )
    assert named, trial.stderr
    assert (trial.folder / "metrics.jsonl").read_bytes().endswith(b"\n") and trial.metrics()
    assert not list(trial.folder.rglob("*.partial"))
    trial.train()
    assert "resuming from" in trial.stderr and "damaged" not in trial.stderr
    assert trial.everything() == whole.everything()
    return named[1]


@short_and_long("n_calls", 4, None)
def test_no_space_at_any_write_loses_nothing(halfway, whole, calls, tmp_path, n_calls):
    needs_room = r"^(write|fsync)\(\d+<[^>]*\.(partial|jsonl)>|^mkdir|O_TRUNC|O_APPEND"
    writes = [
        call
        for call in calls
        if re.search(needs_room, call.text)
        and not re.search(r"^fsync.*/\.partial>|stop-seconds", call.text)
    ]
    for call in some(writes, n_calls):
        trial = halfway().train(under=inject(tmp_path / "log", call, "error=ENOSPC"), status=1)
        assert_recovers(trial, whole, "No space left on device")


def test_a_checkpoint_that_cannot_be_removed_does_not_end_the_run(halfway, whole, calls, tmp_path):
    call = next(call for call in calls if re.match(r"unlink.*\.removed", call.text))
    trial = halfway().train(under=inject(tmp_path / "log", call, "error=EBUSY"))
    assert "an old checkpoint stays for now" in trial.stderr
    assert trial.train().everything() == whole.everything()


def limit_files(n_bytes):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, n_bytes))


@pytest.mark.parametrize(
    "pattern", ["metrics.jsonl", "episodes/step-000002.jsonl", "best/[aw]*.safetensors"]
)
def test_a_limit_on_file_sizes_loses_nothing(halfway, whole, pattern):
    (path,) = whole.folder.glob(pattern)
    trial = halfway().train(preexec_fn=limit_files(path.stat().st_size - 100), status=1)
    assert path.name in assert_recovers(trial, whole, "File too large")


def test_a_line_of_metrics_that_does_not_fit_is_taken_back(brief_run):
    settings = {"run.steps": 12, "run.save_every": 0, "run.keep": 1, "eval.every": 0}
    whole, trial = brief_run(settings).train(), brief_run(settings).train({"run.steps": 1})
    n_bytes = (whole.folder / "metrics.jsonl").stat().st_size * 7 // 8
    trial.train(preexec_fn=limit_files(n_bytes), status=1)
    assert assert_recovers(trial, whole, "File too large") == "metrics.jsonl"


ON_A_SMALL_DISK = """
disk=$1 && cp -a "$disk" "$2" && mount -t tmpfs -o size=4m tmpfs "$disk" && cp -a "$2/." "$disk" &&
    used=$(df --output=used -k "$disk" | tail -1) &&
    mount -o remount,size=$((used + $3))k "$disk" || exit 99
"${@:4}"
status=$?
rm -r "$2" && cp -a "$disk" "$2" && exit $status
"""


@short_and_long("free_kb", [0, 32], range(0, 56, 4))
def test_a_full_disk_loses_nothing(halfway, whole, tmp_path, free_kb):
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.call([*private, "mount", "-t", "tmpfs", "tmpfs", tmp_path]):
        pytest.skip("a tmpfs cannot be mounted here")
    names = set()
    for kb in free_kb:
        trial, copy = halfway(), tmp_path / str(kb)
        # Without step 2's records, whose room the run would otherwise take over.
        for path in trial.folder.glob("*/step-000002.*"):
            path.unlink()
        script = [*private, "bash", "-c", ON_A_SMALL_DISK, "-", trial.folder, copy, kb]
        trial.train(under=script, status=1)
        shutil.rmtree(trial.folder)
        copy.rename(trial.folder)
        names.add(assert_recovers(trial, whole, "No space left on device"))
    assert len(names) >= (5 if len(free_kb) > 2 else 2), names


# Signals

UNSAVED = {"run.save_every": 0, "eval.every": 0, "run.keep": 1}
SIGNALS = [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1]


def stop(trial, process, number):
    """Returns the step that the signal saved."""
    process.send_signal(number)
    messages = process.communicate(timeout=300)[1]
    assert process.returncode == STOPPED and f"stopped by signal {number.value}" in messages
    step = trial.last_step()
    assert trial.saved_steps()[-1] == step and f"saved step {step}" in messages
    return step


@each_kind
@short_and_long("n_stops", 3, 18)
def test_a_signal_in_the_middle_of_a_step_saves_a_whole_one(brief_run, kind, n_stops):
    """With an update for each turn, most of a step is spent with the weights half way changed."""
    settings = {**UNSAVED, **kind, "rollout.group": 8, "train.minibatch_turns": 1}
    rng, stopped, step = random.Random(n_stops), brief_run(settings), 0
    step_s = measure_costs(brief_run(settings))[1]
    for i in range(n_stops):
        with stopped.started(ENDLESS) as process:
            await_step(stopped, process, step + 1)
            let_work(process, step_s * (0.6 if i < 3 else rng.random()))
            step = stop(stopped, process, SIGNALS[i % 3])
    end = {"run.steps": step + 1}
    assert stopped.train(end).everything() == brief_run(settings).train(end).everything()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


STALLING = {
    **UNSAVED,
    "env.name": "worker",
    "env.command": [sys.executable, str(Path(__file__).with_name("stalling_worker.py")), "a"],
    "env.val_split": "held-out",
    "env.workers": 1,
    "env.timeout_s": 3600,
    "eval.every": 3,
}
# Step 3's first episode, and its validation, by when the adapter and the bank have changed.
ROLLOUT, VALIDATION = "a 9", "held-out 3"


@pytest.mark.scheduler
@pytest.mark.parametrize(
    ("number", "place"),
    [
        (signal.SIGTERM, VALIDATION),
        (signal.SIGUSR1, ROLLOUT),
        *[pytest.param(number, ROLLOUT, marks=full_only) for number in SIGNALS[:2]],
        *[pytest.param(number, VALIDATION, marks=full_only) for number in SIGNALS[1:]],
    ],
)
def test_a_signal_saves_while_a_worker_hangs_and_leaves_no_worker(
    brief_run, tmp_path, number, place
):
    stopped, pids = brief_run(STALLING), tmp_path / "pids"
    with stopped.started(env={**os.environ, "STALL": f"{place} {pids}"}) as process:
        wait_until(pids.exists, process)
        assert stopped.saved_steps() == [] and all(map(is_running, pids.read_text().split()))
        assert stop(stopped, process, number) == 2
    wait_until(lambda: not any(map(is_running, pids.read_text().split())))
    assert stopped.train().everything() == brief_run(STALLING).train().everything()


@pytest.mark.scheduler
@pytest.mark.parametrize("gpus", [1, 2])
@pytest.mark.parametrize(("place", "step"), [(ROLLOUT, 2), (VALIDATION, 3)])
def test_all_weights_are_saved_while_a_worker_hangs(brief_run, tmp_path, gpus, place, step):
    """The step before is gone by the validation, which is then left to the next start."""
    settings = {**STALLING, **KINDS["all"], "gpus": gpus}
    stopped, pids = brief_run(settings), tmp_path / "pids"
    with stopped.started(env={**os.environ, "STALL": f"{place} {pids}"}) as process:
        wait_until(pids.exists, process)
        process.terminate()
        assert process.wait(timeout=300) == STOPPED
    assert stopped.saved_steps() == [step]
    got, wanted = stopped.train().results(), brief_run(settings).train().results()
    assert got[1] == wanted[1]
    assert all(
        data == wanted[0][name]
        for name, data in got[0].items()
        if "step-000003/" not in name or "safet" in name
    )


def test_new_settings_are_not_credited_to_a_step_that_awaits_its_validation(brief_run, tmp_path):
    stopped, pids = brief_run({**STALLING, **KINDS["all"]}), tmp_path / "pids"
    with stopped.started(env={**os.environ, "STALL": f"{VALIDATION} {pids}"}) as process:
        wait_until(pids.exists, process)
        process.terminate()
        assert process.wait(timeout=300) == STOPPED
    assert "train.lr" in stopped.train({"train.lr": 0.5}, status=2).stderr
    before = stopped.files()
    assert stopped.train({"run.steps": 2}).files()["config.json"] == before["config.json"]
    stopped.train({"run.steps": 4, "eval.temperature": 1})
    assert ["val/reward" in line for line in stopped.metrics()] == [True, False, False, False, True]


@pytest.mark.scheduler
@each_kind
def test_two_ranks_stop_and_go_on(brief_run, kind):
    settings = {
        **UNSAVED,
        **kind,
        "gpus": 2,
        "rollout.tasks": 2,
        "rollout.group": 2,
        "eval.every": 2,
    }
    stopped, rng = brief_run(settings), random.Random(0)
    for _ in range(6):
        with stopped.started(ENDLESS) as process:
            await_step(stopped, process, max(stopped.saved_steps(), default=0) + 1)
            time.sleep(rng.uniform(0, 0.05))
            process.terminate()
            assert process.wait(timeout=300) == STOPPED, process.stderr.read()
        assert stopped.saved_steps()[-1] >= stopped.last_step()
    end = {"run.steps": stopped.last_step() + 2}
    assert stopped.train(end).results() == brief_run(settings).train(end).results()


def test_a_signal_saves_although_nobody_reads_the_log(brief_run):
    stopped = brief_run({**UNSAVED})
    with stopped.started(ENDLESS) as process:
        process.stderr.close()
        await_step(stopped, process, 2)
        process.terminate()
        assert process.wait(timeout=300) == STOPPED
    assert stopped.saved_steps() == [stopped.last_step()]


@pytest.mark.parametrize(
    "large",
    [{"lora.rank": 256}, {**KINDS["all"], "gpus": 2}],
    ids=KINDS,
)
def test_a_save_that_fails_after_a_signal_is_a_failure(brief_run, tiny_model, large):
    stopped = brief_run({**UNSAVED, **large, "model": tiny_model("qwen3")})
    with stopped.started(ENDLESS, preexec_fn=limit_files(500_000)) as process:
        await_step(stopped, process, 1)
        process.terminate()
        assert "cannot save step" in process.communicate(timeout=300)[1]
    assert process.returncode == 1 and stopped.saved_steps() == []
