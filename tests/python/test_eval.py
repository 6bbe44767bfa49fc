"""What `eval` leaves behind: its result in the run, and its episodes where it is told to."""

import json
import shutil

import pytest
from program import parse_lines, run
from report_runs import embedded_runs, report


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
