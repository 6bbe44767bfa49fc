"""`eval eval.trials=N`: try the held-out tasks, write tips, and try again."""

import pytest
from program import parse_lines, run
from trail_runs import EMPO2, on_trail

SETTINGS = {**EMPO2, **on_trail(), "run.steps": 2, "eval.tasks": 3, "eval.temperature": 1}


@pytest.fixture(scope="module")
def trained(brief_run):
    return brief_run({**SETTINGS, "rollout.tasks": 3}).train()


@pytest.fixture(scope="module")
def by_grpo(brief_run):
    return brief_run({**SETTINGS, "method": "grpo", "train.lr": 0.3}).train()


def evaluate(*args):
    lines = parse_lines(run("eval", *args).stdout)
    return [{k: v for k, v in line.items() if not k.startswith("time/")} for line in lines]


def only(lines, *prefixes):
    return [{k: v for k, v in line.items() if k.startswith(prefixes)} for line in lines]


def test_tips_grow_from_trial_to_trial_and_the_run_is_untouched(trained):
    before, n_stored = trained.files(), trained.metrics()[-1]["tips/stored"]
    lines = evaluate(trained.folder, "eval.trials=4")
    assert [(line["step"], line["trial"]) for line in lines] == [(2, 1), (2, 2), (2, 3), (2, 4)]
    assert [line["tips/stored"] - n_stored for line in lines[:-1]] == [3, 6, 9]
    assert "tips/stored" not in lines[-1]
    assert all(line["tips/retrieved"] == line["val/retrieved"] for line in lines[:-1])
    # Training met only one of the two held-out kinds.
    assert 0 < lines[0]["val/retrieved"] < 1 and lines[1]["val/retrieved"] == 1
    assert only(lines[:1], "val/") == only(evaluate(trained.folder), "val/")
    after = trained.files()
    assert after == {**before, "evals.jsonl": after["evals.jsonl"]}


def test_the_control_sees_the_same_weights_and_no_tips(trained):
    control = ("val/score_no_memory", "val/success_no_memory")
    lines = evaluate(trained.folder, "eval.trials=6")
    unseen = evaluate(trained.folder, "eval.trials=6", "tips.min_similarity=1")
    assert only(lines, *control) == only(unseen, *control)
    assert len({line["val/score_no_memory"] for line in lines}) > 1  # each trial has its own noise
    assert all(line["val/score"] == line["val/score_no_memory"] for line in unseen)
    assert any(line["val/score"] != line["val/score_no_memory"] for line in lines)
    greedy = evaluate(trained.folder, "eval.trials=3", "eval.temperature=0")
    assert only(greedy, *control) == only(greedy[:1], *control) * 3


@pytest.mark.parametrize("n_ranks", [2, 4])
def test_ranks_give_the_trials_of_one(trained, n_ranks):
    args = [trained.folder, "eval.trials=4"]
    assert evaluate(*args, f"gpus={n_ranks}") == evaluate(*args)


def test_any_adapter_can_be_tried_with_fresh_tips(by_grpo):
    advice = run("eval", by_grpo.folder, "eval.trials=2", status=2).stderr
    assert "grpo learns nothing between trials" in advice
    assert "eval RUN method=empo2 skills.init=" in advice
    args = [by_grpo.folder, "method=empo2", "eval.trials=2", "env.max_turns=9"]
    assert "was it trained with another?" in run("eval", *args, status=2).stderr
    first, second = evaluate(*args, "skills.init=")
    assert (first["val/retrieved"], first["tips/stored"], second["val/retrieved"]) == (0, 3, 1)
    (own,) = evaluate(by_grpo.folder, "env.max_turns=9")
    assert only([first], "val/score", "val/success") == only([own], "val/score", "val/success")


def test_an_empty_skills_init_leaves_out_the_run_s_tips(trained):
    first, _ = evaluate(trained.folder, "skills.init=", "eval.trials=2")
    assert (first["val/retrieved"], first["tips/stored"]) == (0, 3)


@pytest.mark.parametrize("method", ["d2skill", "hybrid"])
def test_trials_of_a_skill_bank_are_refused(trained, method):
    args = [trained.folder / "config.json", f"method={method}", "eval.trials=2"]
    result = run("eval", *args, status=2)
    assert f"{method} learns nothing between trials" in result.stderr and result.stdout == ""


def test_trials_of_frozen_tips_are_refused(trained):
    result = run("eval", trained.folder, "skills.frozen=true", "eval.trials=2", status=2)
    assert "skills.frozen allows no new tips" in result.stderr and result.stdout == ""
