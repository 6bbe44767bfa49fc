"""RUN/skills grows in proportion to the steps, and still gives the memory after each of them."""

import json
import shutil

import pytest
from memory_files import holds_changes, step_file
from program import run
from report_runs import bank, embedded_runs, report, skill
from runs import game
from test_fork_lessons import LEARNING
from trail_runs import EMPO2, on_trail, starting_from, tips_file

N_STEPS = 6
BALLAST = "la " * 100_000  # in a member that no prompt shows
LARGE_BANK = bank([skill("ballast", when_to_apply=BALLAST, utility=9, only_for="no task")])
LARGE_TIPS = tips_file([BALLAST], ["unused"])
LARGE_TIPS["tip_buffers"] += tips_file(["One.", "Two.", "Three."], ["fruit"])["tip_buffers"]
BUSY_TIPS = {"rollout.tasks": 2, "tips.capacity": 5, "novelty.capacity": 5}
# Each method's first memory, its settings, and the metrics that show all its kinds of change.
METHODS = {
    "d2skill": (
        LARGE_BANK,
        {"rollout.tasks": 4},
        ["skills/added", "skills/credited", "skills/pruned"],
    ),
    "fork": (LARGE_BANK, {**LEARNING, **game("Kitchen", "fork_games.py"), "rollout.tasks": 1}, []),
    "empo2": (LARGE_TIPS, {**EMPO2, **on_trail(), **BUSY_TIPS}, ["tips/added", "tips/dropped"]),
}


@pytest.fixture(scope="module")
def large_run(brief_run, tmp_path_factory):
    starts = {
        method: starting_from(first, tmp_path_factory.mktemp(method))
        for method, (first, _, _) in METHODS.items()
    }
    common = {"run.steps": N_STEPS, "eval.every": 0}
    return lambda method: brief_run({**METHODS[method][1], **starts[method], **common})


@pytest.fixture(scope="module")
def trained(large_run):
    return large_run("d2skill").train()


@pytest.fixture
def copy(trained, large_run):
    other = large_run("d2skill")
    shutil.copytree(trained.folder, other.folder, symlinks=True)
    return other


def test_replaced_steps_still_open(copy, trained, tmp_path):
    assert holds_changes(copy.folder, 4)
    for step in range(4, N_STEPS + 1):
        shutil.rmtree(copy.checkpoint(step))
    copy.train({"train.lr": 0})
    for folder, name in [
        (copy.folder / "replaced/1", "aside.json"),
        (trained.folder, "first.json"),
    ]:
        run("skills", "export", folder, tmp_path / name, "--step", 5)
    assert (tmp_path / "aside.json").read_bytes() == (tmp_path / "first.json").read_bytes()


def count_bytes(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_tips_that_never_stop_growing_take_little_more_room_than_the_episodes(brief_run):
    tasks = " ".join(f"kind{i}-thing" for i in range(1000))
    settings = {**EMPO2, **on_trail(train=tasks, padding=30), "tips.share": 0, "train.kl": 0}
    settings |= {"rollout.window": 0, "run.steps": 200, "run.save_every": 0}
    folder = brief_run(settings).train().folder
    assert step_file(folder, 200).stat().st_size > 20 * count_bytes(folder / "episodes") / 200
    assert count_bytes(folder / "skills") < 3 * count_bytes(folder / "episodes")
    whole = [step for step in range(1, 201) if not holds_changes(folder, step)]
    assert whole[:10] == list(range(1, 11)) and whole[-2:] == [192, 200]


@pytest.mark.parametrize("method", METHODS)
def test_changes_and_checkpoints_give_the_memory_that_was_held(large_run, method, tmp_path):
    """A job's last step is written whole, so a run in stages shows the truth."""
    straight, staged = large_run(method).train(), large_run(method)
    for step in range(1, N_STEPS + 1):
        truth = step_file(staged.train({"run.steps": step}).folder, step).read_bytes()
        assert holds_changes(straight.folder, step) == (1 < step < N_STEPS)
        assert straight.bank(step) == json.loads(truth)
        assert (straight.checkpoint(step) / "memory.json").read_bytes() == truth
        run("skills", "export", straight.folder, tmp_path / f"{step}.json", "--step", step)
        assert (tmp_path / f"{step}.json").read_bytes() == truth
    assert count_bytes(straight.folder / "skills") < 2.2 * len(BALLAST)
    for key in METHODS[method][2]:
        assert sum(line[key] for line in straight.metrics()[1:-1]) > 0, key
    if method == "fork":
        shared = [str(straight.bank(step)).count("retrieval_topic") for step in (1, N_STEPS - 1)]
        assert shared[0] < shared[1]


def test_a_step_of_all_weights_is_recorded_once_around_its_validation(large_run):
    trained = large_run("empo2")
    del trained.settings["lora.rank"]
    trained.train({"train.weights": "all", "eval.every": 1, "run.steps": 3})
    assert holds_changes(trained.folder, 2)
    assert json.loads((trained.checkpoint(2) / "memory.json").read_bytes()) == trained.bank(2)
    assert trained.bank(1) != trained.bank(2)


def test_a_step_s_changes_serve_wherever_a_bank_does(trained, copy, brief_run, tmp_path):
    ids = [one["skill_id"] for one in trained.bank(4)["step_skills"]]
    (tmp_path / "link.json").symlink_to(step_file(trained.folder, 4))
    settings = {"skills.init": tmp_path / "link.json", "skills.frozen": True, "run.steps": 1}
    assert [one["skill_id"] for one in brief_run(settings).train().bank(1)["step_skills"]] == ids

    shown = json.loads(run("skills", "show", trained.folder, "ballast", "--json").stdout)
    assert [record["step"] for record in shown["history"]] == list(range(1, N_STEPS + 1))

    for step in (5, 6):
        step_file(copy.folder, step).unlink()
    assert report(copy.folder).stderr == ""
    entries = embedded_runs(copy.folder / "report.html")[0]["bank"]["entries"]
    assert [entry["id"] for entry in entries if entry["pool"] == "step"] == ids != []


def test_a_resumed_run_writes_the_same_files(trained, copy):
    for step in (4, 5, 6):
        shutil.rmtree(copy.checkpoint(step))
    assert copy.train().results() == trained.results()


@pytest.mark.parametrize("fault", ["missing", "edited"])
def test_a_resumed_run_builds_on_no_file_that_is_wrong(trained, copy, fault):
    for step in (4, 5, 6):
        shutil.rmtree(copy.checkpoint(step))
    first = step_file(copy.folder, 1)
    first.unlink() if fault == "missing" else first.write_text(json.dumps(bank()))
    copy.train()
    assert [holds_changes(copy.folder, step) for step in (4, 5)] == [False, True]
    assert copy.bank(5) == trained.bank(5)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        (None, "step-000004.json holds only a step's changes, and needs the files before it"),
        ({"version": 3}, "step-000002.json has changes of format version 3"),
        ({"follows_step": 3}, "step-000002.json: follows_step must be an earlier step"),
        ({"changes": None}, "step-000002.json: changes: the changes"),
        ({"changes": {"task_skills": {"put": []}}}, 'task_skills: it needs the string "by"'),
        ({"changes": {"task_skills": {"by": "a", "drop": []}}}, '"drop" is no kind of change'),
        ({"changes": {"task_skills": []}}, "task_skills: a list needs an object of changes"),
    ],
)
def test_a_fault_in_an_earlier_file_is_named(copy, members, cause):
    path = step_file(copy.folder, 2)
    if members:
        path.write_text(json.dumps(json.loads(path.read_bytes()) | members))
    else:
        path.unlink()
    assert cause in run("skills", "list", copy.folder, "--step", 4, status=2).stderr
