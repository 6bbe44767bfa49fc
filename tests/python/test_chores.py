"""The chores game, through `play`."""

import pytest
from program import parse_lines, run
from runs import QUICKSTART


def play(task, actions, *overrides):
    stdin = "".join(action + "\n" for action in actions)
    options = ["env.max_turns=20", *overrides, "--task", task, "--json"]
    return parse_lines(run("play", QUICKSTART, *options, stdin=stdin).stdout)


@pytest.mark.parametrize(
    ("task", "actions"),
    [
        ("val/fetch-apple-bench", ["take apple", "put apple on bench"]),
        ("train/hot-egg-shelf", ["take egg", "heat egg", "put egg on shelf"]),
        ("train/dry-cup-tray", ["take cup", "drop cup", "take cup", "wipe cup", "put cup on tray"]),
    ],
)
def test_a_chore_done_right_wins_and_each_step_pays_once(task, actions):
    lines = play(task, actions)
    assert all(action in line["actions"] for action, line in zip(actions, lines, strict=False))
    assert [line["done"] for line in lines] == [False] * len(actions) + [True]
    assert lines[-1]["success"]
    assert sum(line["reward"] for line in lines) == len(set(actions) - {"drop cup"})


@pytest.mark.parametrize("mistake", [["cool egg"], ["put egg on shelf"], ["heat egg", "wash egg"]])
def test_a_mistake_ends_the_episode(mistake):
    last = play("train/hot-egg-shelf", ["take egg", *mistake])[-1]
    assert last["done"] and not last["success"] and last["reward"] == 0


def test_sparse_chores_pay_only_for_the_win():
    lines = play(
        "train/hot-egg-shelf", ["take egg", "heat egg", "put egg on shelf"], "env.sparse=true"
    )
    assert [line["reward"] for line in lines] == [0, 0, 0, 1]


def test_the_wrong_place_loses():
    start = ["take egg", "heat egg"]
    offered = play("train/hot-egg-shelf", start)[-1]["actions"]
    (wrong,) = [action for action in offered if action.startswith("put") and "shelf" not in action]
    last = play("train/hot-egg-shelf", [*start, wrong])[-1]
    assert last["done"] and not last["success"]


def test_an_action_that_is_not_offered_changes_nothing():
    first, second = play("train/hot-egg-shelf", ["put egg on shelf"])
    assert second["observation"] == "Nothing happens. " + first["observation"]
    assert second["actions"] == first["actions"]


def test_harder_chores_hide_the_thing_and_need_two_treatments():
    task = "train/clean_hot-egg-shelf"
    run("play", QUICKSTART, "--task", task, status=2)
    actions = ["open box", "open cupboard", "take egg", "wash egg", "heat egg", "put egg on shelf"]
    lines = play(task, actions, "env.difficulty=3")
    assert "egg" not in lines[0]["observation"] and lines[-1]["success"]


def test_only_the_hardest_chores_offer_eight_treatments():
    start = ["open box", "open cupboard", "take egg"]
    for difficulty, n_treatments in (3, 4), (4, 8):
        offered = play("train/hot-egg-shelf", start, f"env.difficulty={difficulty}")[-1]["actions"]
        assert len(offered) == n_treatments + 3
    rest = ["steam egg", "scent egg", "put egg on shelf"]
    assert play("train/damp_fragrant-egg-shelf", start + rest, "env.difficulty=4")[-1]["success"]


def test_training_deals_every_task_but_the_held_out_ones(new_run):
    settings = {"method": "grpo", "rollout.tasks": 512, "rollout.group": 2, "env.max_turns": 1}
    trained = new_run({**settings, "run.steps": 1, "eval.every": 0, "train.minibatch_turns": 9999})
    episodes = trained.train().episodes()
    tasks = {episode["task"] for episode in episodes}
    assert len(tasks) == 512 and play("val/fetch-apple-bench", [])[0]["task"] not in tasks
    assert [e["turns"][0]["observation"] for e in episodes[::2]] == [
        e["turns"][0]["observation"] for e in episodes[1::2]
    ]
