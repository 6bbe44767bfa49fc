"""Training runs with a frozen bank, with one pool, and with D2Skill's other ablations."""

import json

import pytest
from program import parse_lines, run
from runs import scripted_tasks


def write_bank(path):
    """Three skills in each pool, one more than BRIEF's capacity."""
    pools = {
        f"{pool}_skills": [
            {"skill_id": f"{pool}-{i}", "title": pool, "principle": str(i), "retrieval_obs": "egg"}
            for i in range(3)
        ]
        for pool in ("task", "step")
    }
    path.write_text(json.dumps(pools))
    return path


def test_a_frozen_bank_is_used_and_evaluated_and_never_changes(brief_run, tmp_path):
    first = write_bank(tmp_path / "bank.json")
    frozen = brief_run(
        {"skills.init": first, "skills.frozen": True, "rollout.coupled": True}
    ).train()
    thawed = brief_run({"skills.init": first}).train()
    assert frozen.bank(1) == frozen.bank(3) != thawed.bank(3)
    skills = frozen.bank(3)["task_skills"] + frozen.bank(3)["step_skills"]
    assert [skill["retrieval_count"] for skill in skills] == [0] * 6
    assert [line["skills/retrieved"] for line in frozen.metrics()[1:]] == [1, 1, 1]
    assert frozen.stderr.count("warning") == frozen.stderr.count("no validation beat step 0")
    assert "another skills.frozen" in frozen.train({"skills.frozen": False}, status=2).stderr

    first.unlink()
    assert parse_lines(run("eval", frozen.folder).stdout)[0]["val/retrieved"] == 1


def test_a_bank_that_the_method_cannot_use_is_warned_of(brief_run, tmp_path):
    first, warning = write_bank(tmp_path / "bank.json"), "skills.init is not used, as grpo"
    trained = brief_run({"method": "grpo", "skills.init": first, "run.steps": 1}).train()
    assert warning in trained.stderr
    assert warning in run("eval", trained.folder, f"skills.init={first}").stderr
    assert warning not in run("eval", trained.folder).stderr


def test_there_must_be_skills_to_freeze(brief_run, tmp_path):
    frozen = brief_run({"skills.frozen": True})
    assert "needs a bank to freeze" in frozen.train(status=2).stderr
    (tmp_path / "empty.json").write_text('{"task_skills": [], "step_skills": []}')
    assert "has no skill" in frozen.train({"skills.init": tmp_path / "empty.json"}, status=2).stderr


@pytest.mark.parametrize(("on", "off"), [("task", "step"), ("step", "task")])
def test_a_pool_that_is_off_is_never_shown(brief_run, tmp_path, on, off):
    trained = brief_run({"skills.init": write_bank(tmp_path / "bank.json"), "skills.pools": on})
    prompts = "".join(turn["prompt"] for turn in trained.train().turns())
    assert f"- {on}: " in prompts and f"- {off}: " not in prompts
    assert trained.bank(3)[f"{on}_skills"] and not trained.bank(3)[f"{off}_skills"]
    assert "skill was retrieved" not in trained.stderr


@pytest.mark.parametrize(
    ("ablation", "credits"),
    [({"skills.baseline": False}, True), ({"skills.utility": "off"}, False)],
)
def test_with_no_baseline_arm_a_group_of_any_size_sees_skills(
    brief_run, tmp_path, ablation, credits
):
    first = {"skills.init": write_bank(tmp_path / "bank.json"), "rollout.coupled": True}
    trained = brief_run({**first, "rollout.group": 3})
    assert "needs it even" in trained.train(status=2).stderr
    trained.train(ablation)
    assert all("Task hints" in turn["prompt"] for turn in trained.turns())
    assert {(episode["arm"], episode["intrinsic"]) for episode in trained.episodes()} == {
        ("skill", 0)
    }
    assert [line["skills/credited"] > 0 for line in trained.metrics()[1:]] == [credits] * 3


def test_a_frozen_bank_still_earns_the_intrinsic_reward(brief_run, tmp_path):
    settings = {"skills.init": write_bank(tmp_path / "bank.json"), "skills.frozen": True}
    settings |= {"run.steps": 1, "eval.every": 0, "rollout.tasks": 6, **scripted_tasks("plain")}
    episodes = brief_run(settings).train().episodes()
    for first in range(0, len(episodes), 4):
        baseline = sum(episode["success"] for episode in episodes[first : first + 2]) / 2
        for episode in episodes[first + 2 : first + 4]:
            assert episode["intrinsic"] == episode["success"] - baseline
    assert any(episode["intrinsic"] for episode in episodes)
