"""The model and a user's class each get what the user meant."""

import collections
import json
import re
import shutil

import pytest
from program import run, run_lines
from runs import game
from test_chat import VARIANTS

COMMON = {"method": "grpo", "run.steps": 1, "eval.every": 0, "rollout.tasks": 6}
FREE = {"rollout.constrain": False, "rollout.max_response_tokens": 8}


@pytest.mark.parametrize("history", ["window", "chat"])
def test_each_task_has_its_instructions_and_its_question_once(brief_run, history):
    settings = {**COMMON, **FREE, **game("Personas"), "rollout.history": history}
    episodes = brief_run({**settings, "rollout.tasks": 12}).train().episodes()
    assert {int(episode["task_id"]) // 3 % 3 for episode in episodes} == {0, 1, 2}
    assert {int(episode["task_id"]) % 3 for episode in episodes} == {0, 1, 2}
    for episode in episodes:
        seed = int(episode["task_id"])
        rules = [f"Told rules {seed}.", f"Set rules {seed}.", "Usual rules."][seed % 3]
        for turn in episode["turns"]:
            assert re.findall(r"\w+ rules ?\d*\.", turn["prompt"]) == [rules]
            assert turn["prompt"].count(f"Question {seed}?") == 1


def test_sft_prompts_with_the_instructions_that_were_logged(brief_run, tmp_path):
    played = brief_run({**COMMON, **FREE, **game("Personas"), "env.max_turns": 1}).train()
    own = next(e for e in played.episodes() if "instructions" in e and e["turns"][0]["valid"])
    (tmp_path / "one.jsonl").write_text(json.dumps(own))
    taught = brief_run({**COMMON, **game("Personas"), "sft.data": tmp_path / "one.jsonl"})
    more = {"sft.successes_only": False, "sft.epochs": 1, "method": "sft"}
    run("sft", *taught.command(more)[1:])
    prompt = {"text": own["turns"][0]["prompt"]}
    (row,) = run_lines("tokenize", "--model", played.settings["model"], rows=[prompt])
    figures = taught.metrics()[-1]
    assert figures["tokens/computed"] - figures["tokens/response"] + 1 == len(row["ids"])


def test_the_answer_arrives_as_written(brief_run):
    episodes = brief_run({**COMMON, **FREE, **game("Personas")}).train().episodes()
    answers = [episode["turns"][0]["response"].strip(" \t\n\v\f\r") for episode in episodes]
    assert any(answer != answer.lower() for answer in answers)
    for answer, episode in zip(answers, episodes, strict=True):
        if "think>" not in answer:
            assert episode["turns"][1]["observation"] == f"You said {answer.encode().hex()}."


def test_a_thought_that_the_template_opens_is_no_answer(brief_run, tmp_path):
    trained = brief_run({**COMMON, **FREE, **game("Personas")})
    model = shutil.copytree(trained.settings["model"], tmp_path / "model")
    (model / "chat_template.jinja").write_text(VARIANTS["qwen3-thinking-2507"][1])
    turns = trained.train({"model": model}).turns()
    assert all(turn["prompt"].endswith("<think>\n") for turn in turns)
    unclosed = [turn for turn in turns if "</think>" not in turn["response"]]
    assert unclosed and not any(turn["action"] or turn["valid"] for turn in unclosed)


def test_a_wrappers_instructions_and_tasks_are_used(brief_run):
    (turn, *_) = brief_run({**COMMON, **game("wrapped")}).train().turns()
    assert "Outer rules." in turn["prompt"] and "Level train-1." in turn["prompt"]


@pytest.mark.parametrize("order", ["set", "shuffled", "words"])
def test_a_group_has_one_start_and_shared_rows_are_named(brief_run, monkeypatch, order):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    trained = brief_run({**COMMON, **game("Rows", order=order), "env.workers": 3, "eval.every": 1})
    starts = {(e["group"], e["turns"][0]["observation"]) for e in trained.train().episodes()}
    assert len(starts) == 6 and trained.metrics()[1]["train/mixed_starts"] == 0
    named = re.search(r"2 of the 6 validation tasks .* not held out: (.*)", trained.stderr)[1]
    expected = r"w2[89]" if order == "words" else r"validation/\d \(as train/\d+\)"
    assert re.fullmatch(f"{expected}, {expected}", named)


@pytest.mark.parametrize("source", ["global", "own", "unseeded", "numpy", "numpy unseeded"])
def test_a_task_has_one_start_and_new_luck_at_each_visit(brief_run, source):
    settings = {**COMMON, **game("coin", source=source), "env.train_split": "1000:1002"}
    first, again = (brief_run({**settings, "rollout.group": 2}).train() for _ in range(2))
    starts, luck = collections.defaultdict(set), set()
    for episode in first.episodes():
        starts[episode["task_id"]].add(episode["turns"][0]["observation"])
        luck.add(episode["reward"])
    assert [len(seen) for seen in starts.values()] == [1, 1] and len(luck) == 6
    assert first.episodes() == again.episodes()


def test_starts_that_no_seed_decides_are_pointed_out(brief_run):
    trained = brief_run({**COMMON, **game("coin", source="entropy"), "run.steps": 3}).train()
    assert trained.metrics()[0]["train/mixed_starts"] == 1
    assert "start from different states" in trained.stderr
