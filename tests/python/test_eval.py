"""`eval`: its result in the run, its episodes where it is told to put them, and pass@k."""

import itertools
import json
import math
import shutil
from statistics import mean, stdev

import pytest
from program import parse_lines, run
from report_runs import embedded_runs, report
from runs import arguments, game, untimed
from trail_runs import EMPO2, on_trail, starting_from, tips_file


@pytest.fixture(scope="module")
def trained(brief_run):
    return brief_run({"run.steps": 2, "eval.every": 1}).train()


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained.folder, tmp_path / "run", symlinks=True)


def test_the_report_finds_each_result(folder):
    metrics = (folder / "metrics.jsonl").read_bytes()
    first = json.loads(run("eval", folder).stdout)
    with (folder / "evals.jsonl").open("a") as log:
        log.write('{"step": 2, "val/succ')  # as a kill leaves it
    overrides = ["eval.tasks=5", "eval.tasks=3", "seed=4", 'env.options=["key=swordfish"]']
    second = json.loads(run("eval", folder / "checkpoints/step-000001", *overrides).stdout)
    report(folder)
    found = embedded_runs(folder / "report.html")[0]["evals"]
    assert all(result.pop("date") for result in found)
    changed = {"eval.tasks": 3, "seed": 4, "env.options": ["key=(hidden)"]}
    assert found == [{**first, "overrides": {}}, {**second, "overrides": changed}]
    assert (first["step"], second["step"], second["val/tasks"]) == (2, 1, 3)
    assert (folder / "metrics.jsonl").read_bytes() == metrics


def test_a_run_that_cannot_be_written_is_still_judged(folder):
    (folder / "evals.jsonl").mkdir()  # permissions would not stop root
    result = run("eval", folder)
    assert json.loads(result.stdout)["step"] == 2 and "will not have this result" in result.stderr


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_episodes_are_those_of_the_runs_validation(folder, tmp_path, ranks):
    path = tmp_path / "episodes.jsonl"
    for _ in range(2):
        run("eval", folder, "--episodes", path, f"gpus={ranks}")
        assert path.read_bytes() == (folder / "validation/step-000002.jsonl").read_bytes()
    assert len(parse_lines((folder / "evals.jsonl").read_text())) == 2


def test_each_trial_is_logged(folder, tmp_path):
    tips = ["method=empo2", "skills.init=", "tips.max_tokens=2", "eval.trials=2"]
    run("eval", folder, *tips, "--episodes", tmp_path / "log")
    assert [e["trial"] for e in parse_lines((tmp_path / "log").read_text())] == [1] * 4 + [2] * 4


def test_episodes_replace_nothing_else(folder, tmp_path):
    mixed = tmp_path / "mixed"
    mixed.write_bytes((folder / "episodes/step-000001.jsonl").read_bytes() + b"my notes\n")
    (tmp_path / "link").symlink_to(mixed)
    names = ["metrics.jsonl", "config.json", "episodes/step-000001.jsonl", "../mixed", "../link"]
    for path in [folder / name for name in names]:
        before = path.read_bytes()
        assert "exists and is not" in run("eval", folder, "--episodes", path, status=2).stderr
        assert path.read_bytes() == before
    assert "no folder" in run("eval", folder, "--episodes", tmp_path / "a/b", status=2).stderr
    assert not (folder / "evals.jsonl").exists()


def by_task(path, arm, kind=None):
    episodes = parse_lines(path.read_text())
    chosen = [e for e in episodes if e["arm"] == arm and kind in (None, e["kind"])]
    return [list(task) for _, task in itertools.groupby(chosen, lambda e: e["group"])]


def test_pass_at_k_is_the_share_of_all_subsets_with_a_success(brief_run, tmp_path):
    tips = starting_from(tips_file(["Go right.", "Jump."], ["fruit", "gem"]), tmp_path)
    settings = {**on_trail(), **EMPO2, **tips, "eval.tasks": 3, "eval.temperature": 2}
    untrained, log = brief_run(settings), tmp_path / "log"
    command = ["eval", untrained.config, *arguments(untrained.settings), "--episodes", log]
    assert not any("pass@" in key for key in json.loads(run(*command).stdout))
    single = parse_lines(log.read_text())

    result = run(*command, "eval.samples=6")
    figures, rows = json.loads(result.stdout), map(str.split, result.stderr.splitlines())
    rows = {row[0]: row for row in rows if row and row[0].startswith("pass@")}
    assert list(rows) == ["pass@1", "pass@2", "pass@4", "pass@6"]
    assert (figures["val/tasks"], figures["val/tasks/gem"], figures["val/episodes"]) == (3, 2, 36)
    assert 0 < figures["val/success"] == figures["val/pass@1"] < figures["val/pass@2"] < 1
    for arm, ending, column in [("skill", "", 1), ("baseline", "_no_memory", 5)]:
        for k, kind in itertools.product([1, 2, 4, 6], [None, "gem"]):
            wins = [[e["success"] for e in task] for task in by_task(log, arm, kind)]
            share = mean(any(some) for task in wins for some in itertools.combinations(task, k))
            key = f"val/pass@{k}{ending}" + (f"/{kind}" if kind else "")
            assert figures[key] == pytest.approx(share)
            assert kind or float(rows[f"pass@{k}"][column]) == pytest.approx(100 * share, abs=0.051)
        firsts = [task[0]["turns"] for task in by_task(log, arm)]
        assert firsts == [episode["turns"] for episode in single if episode["arm"] == arm]

    rewards = [mean(e["reward"] for e in task) for task in by_task(log, "skill")]
    radius = 1.959964 * stdev(rewards) / math.sqrt(3)
    assert figures["val/reward_high"] == pytest.approx(mean(rewards) + radius) and radius > 0

    alone = log.read_bytes()
    shared = json.loads(run(*command, "eval.samples=6", "gpus=2").stdout)
    assert untimed([shared]) == untimed([figures]) and log.read_bytes() == alone


def test_tips_are_written_from_every_sample_that_saw_them(folder):
    tips = ["method=empo2", "skills.init=", "tips.max_tokens=2", "eval.trials=2"]
    first = parse_lines(run("eval", folder, *tips, "eval.samples=3").stdout)[0]
    assert first["tips/added"] + first["tips/duplicates"] == 2 * 3


def test_training_validates_with_one_sample(brief_run, trained):
    settings = {"run.steps": 2, "eval.every": 1, "eval.samples": 4}
    assert brief_run(settings).train().results() == trained.results()


def test_samples_that_can_give_no_pass_at_k(folder):
    greedy = run("eval", folder, "eval.samples=2", "eval.temperature=0", status=2)
    assert "all would be the same" in greedy.stderr
    graded = run("eval", folder, *arguments(game("Grades")), "eval.samples=2")
    assert "there is no pass@k" in graded.stderr and "pass@" not in graded.stdout
