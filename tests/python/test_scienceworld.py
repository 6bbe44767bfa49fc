"""The ScienceWorld worker, on the official simulator and against its official wrapper."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from program import ROOT, cached_model, full_only, run
from runs import Run
from worker_client import Worker, installed_python

CONFIG = ROOT / "configs/scienceworld-small.json"
WIN = ["teleport to outside", "focus on dove", "pick up dove", "teleport to kitchen"]
WIN += ["move egg dove egg in inventory to green box"]

# Plays the solver's actions through the official wrapper, which has a JVM to itself.
OFFICIAL = """
import json, sys
from scienceworld import ScienceWorldEnv
env, games = ScienceWorldEnv(envStepLimit=10**6), []
env.get_valid_action_object_combinations = list  # it draws random numbers, and the worker skips it
for variation in (0, 1):
    env.load(sys.argv[1], variation, "easy", generateGoldPath=True)
    actions = env.get_gold_action_sequence()
    env.load(sys.argv[1], variation, "easy")
    observation, info = env.reset()
    turns = [[observation, info["score"], False]]
    for action in actions:
        observation, _, done, info = env.step(action)
        turns.append([observation, info["score"], done])
        if done:
            break
    games.append({"task": info["taskDesc"], "actions": actions[: len(turns) - 1], "turns": turns})
print(json.dumps(games))
"""


def start(task="find-animal", **settings):
    return Worker("scienceworld", scienceworld_task=task, **settings)


@pytest.fixture(scope="module")
def worker():
    with start(options={"examples": "1"}) as started:
        yield started


def test_the_splits_are_the_papers(worker):
    assert worker.tasks("train") == [f"find-animal/{n}" for n in range(5)]
    assert worker.tasks("validation") == [f"find-animal/{n}" for n in range(225, 245)]
    for task_id in ("find-animal/300", "boil/0", "0"):
        assert worker.ask("reset", episode=-1, task_id=task_id, seed=0)["unknown_task"]


def test_the_instructions_have_formats_and_a_worked_example(worker):
    instructions = worker.greeting["instructions"]
    assert "move OBJ to OBJ" in instructions
    assert instructions.count("Your task is to find a(n) animal") == 1
    assert "\n> focus on " in instructions


def test_episodes_in_one_jvm_win_and_lose_apart_and_rewards_sum_to_the_score(worker):
    games = [("find-animal/1", actions) for actions in (WIN, ["dance", "focus on air"], WIN)]
    won, lost, again = worker.play_in_turns(games)
    assert won == again and won[0] == lost[0]
    assert won[0]["kind"] == "find-animal" and not any(turn["actions"] for turn in won)
    for turns, score in ((won, 100), (lost, -100)):
        assert sum(turn["reward"] for turn in turns) == turns[-1]["score"] == score
        assert [turn["done"] for turn in turns] == [False] * (len(turns) - 1) + [True]
        assert turns[-1]["success"] == (score == 100)
    assert 0 < won[2]["score"] < 100


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("scienceworld.task=find-animals", "must be one of boil, "),
        ("env.train_split=test:5", "test is for evaluation"),
        ('env.options=["examples=9"]', "examples is one of 2, 1, 0, not '9'"),
        ('env.options=["exmples=1"]', "exmples is not one of examples, "),
    ],
)
def test_bad_settings_are_refused_by_name(setting, cause):
    installed_python("scienceworld")
    assert cause in run("play", CONFIG, setting, "--list", status=2).stderr


@full_only
def test_another_process_has_the_same_prompt_and_start_and_can_correct_actions(worker):
    with start(options={"examples": "1", "correct_actions": "true"}) as other:
        assert other.greeting == worker.greeting
        assert other.play("find-animal/1", ["please teleport to outside now"]) == worker.play(
            "find-animal/1", ["teleport to outside"]
        )


@full_only
@pytest.mark.parametrize("task", ["melt", "grow-fruit", "power-component"])
def test_agrees_with_the_official_wrapper(task):
    """Bees fly at random, and fruit and melted things are new objects, so both statics matter."""
    ordered = {"JAVA_TOOL_OPTIONS": "-XX:+UnlockExperimentalVMOptions -XX:hashCode=2"}
    command = [installed_python("scienceworld"), "-c", OFFICIAL, task]
    official = json.loads(subprocess.check_output(command, env={**os.environ, **ordered}))
    order = [0, 1, 0]
    with start(task, options={"examples": "0"}) as ours:
        played = ours.play_in_turns([(f"{task}/{n}", official[n]["actions"]) for n in order])
    for n, turns in zip(order, played, strict=True):
        assert official[n]["task"].endswith(turns[0]["task"])
        assert [[t["observation"], t["score"], t["done"]] for t in turns] == official[n]["turns"]


@full_only
def test_a_worker_ends_when_its_jvm_dies(capfd):
    with start(options={"examples": "0"}) as doomed:
        doomed.ask("reset", episode=-1, task_id="find-animal/0", seed=0)
        pid = doomed.process.pid
        os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()), signal.SIGKILL)
        assert doomed.ask("step", episode=-1, action="wait") is None
    assert "JVM has died" in capfd.readouterr().err


@full_only
def test_the_small_config_completes_its_steps(tmp_path):
    installed_python("scienceworld")
    cached_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    run("train", CONFIG, f"run.dir={tmp_path}")
    trained = Run(tmp_path, {})
    assert not any("error" in episode for episode in trained.episodes())
    assert all(line["policy/updates"] > 0 for line in trained.metrics()[1:])
    assert trained.metrics()[-1]["val/errors"] == 0
