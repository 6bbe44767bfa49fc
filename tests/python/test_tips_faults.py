"""Bad files of tips, and settings under which tips would do nothing, are named."""

import json

import pytest
from trail_runs import EMPO2, bank_file, on_trail, starting_from, stored_tips, tips_file

SETTINGS = {**EMPO2, **on_trail(), "run.steps": 1}
GOOD = tips_file(["Jump.", "Café first."])
TIP = GOOD["tip_buffers"][0]["tips"][0]


def with_buffers(*buffers):
    return {"version": 1, "tip_buffers": list(buffers)}


def with_tip(**changes):
    return with_buffers({"name": "a", "tips": [TIP, {**TIP, "text": "Other.", **changes}]})


BAD_TIP = "tip_buffers[0]: tips[1]: "
BAD_FILES = {
    "a bank": (bank_file(["key"]), 'no "tip_buffers" list'),
    "a list": ([], 'no "tip_buffers" list'),
    "newer": ({**GOOD, "version": 2}, "format version 2, and this program reads version 1"),
    "newer layout": ({"version": 2}, "format version 2, and this program reads version 1"),
    "no version": ({"tip_buffers": []}, 'a number in "version"'),
    "no name": (with_buffers({"tips": []}), "tip_buffers[0]: a buffer needs"),
    "name twice": (tips_file([], ["a", "a"]), 'tip_buffers[1]: the name "a" is used twice'),
    "no text": (with_tip(text=None), BAD_TIP + "text is missing"),
    "empty text": (with_tip(text=""), BAD_TIP + "text is empty"),
    "empty key": (with_tip(key=""), BAD_TIP + "key is empty"),
    "quoted score": (
        with_tip(score="1"),
        BAD_TIP + "score must be a finite number, and not a text",
    ),
    "fractional id": (with_tip(id=1.5), BAD_TIP + "id must be a whole"),
    "huge id": (with_tip(id=1e300), BAD_TIP + "id must be a whole"),
    "infinite score": (with_tip(score=float("inf")), "not finite"),
    "text twice": (with_tip(text=" JUMP. "), "tips[1]: an earlier tip has the same text"),
    "unvisited state": (
        with_buffers({"name": "a", "tips": [], "states": [{"key": "k", "visits": 0}]}),
        "states[0]: visits must be at least 1",
    ),
}


@pytest.mark.parametrize(("content", "words"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_refused_before_anything_is_written(brief_run, tmp_path, content, words):
    refused = brief_run({**SETTINGS, **starting_from(content, tmp_path)}).train(status=2)
    assert f"skills.init: {refused.settings['skills.init']}: " in refused.stderr
    assert words in refused.stderr
    assert not refused.folder.exists()


def test_a_file_saved_on_windows_gives_the_same_run(brief_run, tmp_path):
    clean = brief_run({**SETTINGS, **starting_from(GOOD, tmp_path)}).train()
    path = tmp_path / "windows.json"
    path.write_text(json.dumps(GOOD, indent=2, ensure_ascii=False), "utf-8-sig", newline="\r\n")
    assert brief_run({**SETTINGS, "skills.init": path}).train().results() == clean.results()
    assert all("Café first." in turn["prompt"] for turn in clean.turns())
    assert max(tip["id"] for tips in stored_tips(clean, 1).values() for tip in tips) == 2 + 4


def test_tips_that_overfill_the_prompt_say_what_to_lower(brief_run, tmp_path):
    many = tips_file([f"Tip {i} is to jump, and then to jump again." for i in range(10)])
    settings = {**SETTINGS, **starting_from(many, tmp_path), "rollout.max_prompt_tokens": 192}
    failed = brief_run({**settings, "tips.top_k": 10}).train(status=1)
    assert "rollout.max_prompt_tokens is 192" in failed.stderr and "tips.top_k" in failed.stderr
    assert "error" not in brief_run({**settings, "tips.top_k": 1}).train().stderr
    not_theirs = brief_run({**settings, **on_trail(padding=300)}).train(status=1)
    assert "with no history" in not_theirs.stderr and "tips.top_k" not in not_theirs.stderr


def test_a_step_of_nothing_but_errors_teaches_nothing(brief_run):
    trail = on_trail(train="trap-pit tool-saw", ends=False)
    trained = brief_run({**SETTINGS, **trail, "run.steps": 2, "env.max_turns": 30}).train()
    (lost,) = (line for line in trained.metrics() if line["train/errors"] == 4)
    assert lost["tips/added"] == 0 and "novelty/reward" not in lost
    assert list(stored_tips(trained, 2)) == ["tool"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"tips.min_similarity": 1}, "is tips.min_similarity (1) too high?"),
        ({"tips.max_tokens": 600}, "4 of 4 episodes got no tip"),
        (on_trail(train="a-fig b-fig c-fig d-fig"), "in the buffers of other tasks"),
    ],
    ids=["too far", "no room", "no task comes again"],
)
def test_a_run_that_shows_no_tips_warns_once(brief_run, settings, words):
    one_kind = on_trail(train="fruit-fig fruit-plum fruit-date")
    trained = brief_run({**SETTINGS, **one_kind, "run.steps": 3, **settings}).train()
    assert not any(turn["step_skills"] for turn in trained.turns())
    assert trained.stderr.count(words) == trained.stderr.count("warning") == 1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"tips.max_tokens": 632}, "tips.max_tokens is 632"),
        ({"skills.frozen": True}, "skills.frozen needs tips to freeze"),
    ],
)
def test_settings_that_allow_no_tip_are_refused(brief_run, settings, words):
    assert words in brief_run({**SETTINGS, **settings}).train(status=2).stderr
