"""The self reflector, on a model whose weights are random."""

import pytest
from runs import scripted_tasks

SETTINGS = {
    **scripted_tasks("plain", "long", "hostile"),
    "skills.reflector": "self",
    "skills.reflect_below": 2,
    "skills.reflect_tokens": 12,
    "skills.prune_every": 0,
    "env.max_turns": 1,  # too few to win in, so every group is reflected on
    "rollout.tasks": 3,
    "rollout.group": 2,
    "run.steps": 2,
    "eval.every": 0,
}


@pytest.fixture(scope="module")
def whole(brief_run):
    return brief_run(SETTINGS).train()


def test_even_a_random_model_writes_well_formed_skills(whole):
    bank = whole.bank(2)
    assert len(bank["task_skills"]) == len(bank["step_skills"]) == 6
    for skill in bank["task_skills"] + bank["step_skills"]:
        for text in (skill["title"], skill["principle"], skill["when_to_apply"]):
            assert text == text.strip(" ") != ""
            assert min(text) >= " "
    assert all("Current observation: [room 0]" in s["retrieval_obs"] for s in bank["step_skills"])
    assert not any(key.startswith("api/") for key in whole.metrics()[0])


def test_each_question_is_kept_with_its_raw_reply(whole):
    lines = whole.reflections(1)
    for line, skill in zip(lines, whole.bank(1)["task_skills"], strict=True):
        calls = line.pop("calls")
        assert line == skill["origin"]
        assert len({call["begun"] for call in calls}) == 5 and len(calls) >= 7
        turn = next(call for call in calls if call["begun"].startswith("The first wrong turn"))
        assert turn["reply"] == "1" and "\n1. [room 0]" in turn["prompt"]


def test_a_resumed_run_is_the_same(brief_run, whole):
    resumed = brief_run(SETTINGS).train({"run.steps": 1}).train()
    assert resumed.results() == whole.results()
    assert [resumed.reflections(n) for n in (1, 2)] == [whole.reflections(n) for n in (1, 2)]


def test_two_ranks_write_the_same_skills(brief_run, whole):
    shared = brief_run({**SETTINGS, "gpus": 2}).train()
    assert shared.bank(2) == whole.bank(2)
    assert shared.reflections(1) == whole.reflections(1)


def test_it_says_when_the_model_has_no_room(brief_run):
    trained = brief_run({**SETTINGS, "skills.reflect_tokens": 600, "run.steps": 1}).train()
    assert "reflection failed on 3 of 3 groups: the model has no room" in trained.stderr
    assert trained.bank(1)["task_skills"] == []
