"""Success, reward and the other figures mean what they say, however an environment ends."""

import collections
import json

import pytest
from program import run
from runs import game

COMMON = {"method": "grpo", "run.steps": 1, "eval.every": 0, "eval.tasks": 24, "env.workers": 1}
COMMON |= {"rollout.tasks": 3, "rollout.group": 6, "rollout.temperature": 50}
COMMON |= {"eval.temperature": 50}


@pytest.fixture(scope="module")
def evaluate(brief_run):
    def evaluate(more=None, status=0, **options):
        command = brief_run({**COMMON, **game("Digits", **options), **(more or {})}).command()
        result = run("eval", *command[1:], status=status)
        return result.stderr if status else json.loads(result.stdout)

    return evaluate


@pytest.fixture(scope="module")
def wins(evaluate):
    """The share that the tiny model wins, going by the environment's own word."""
    share = evaluate(says="always")["val/success"]
    assert 0.2 < share < 0.8
    return share


def groups_of(trained):
    groups = collections.defaultdict(list)
    for episode in trained.episodes():
        groups[episode["group"]].append(episode)
    return groups.values()


@pytest.mark.parametrize("loss", ["raises", "overflows", "exits"])
def test_an_action_that_breaks_its_episode_loses_it(evaluate, wins, loss):
    figures = evaluate({"rollout.max_episodes": 1}, loss=loss)
    assert figures["val/success"] == figures["val/reward"] == wins and figures["val/tasks"] == 24
    assert figures["val/forfeits"] == figures["val/errors"] == round(24 * (1 - wins))


def test_a_task_that_cannot_start_stays_in_the_denominator(brief_run):
    settings = {**COMMON, **game("Digits", broken_every=4), "eval.every": 1}
    trained = brief_run(settings).train()
    lines = (trained.folder / "validation/step-000001.jsonl").read_text().splitlines()
    episodes, figures = list(map(json.loads, lines)), trained.metrics()[1]
    assert figures["val/errors"] == sum("error" in episode for episode in episodes) > 0
    assert figures["val/success"] == sum(episode["success"] for episode in episodes) / 24
    assert figures["val/forfeits"] == 0


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "waits"},
        {"pay": [-1, 10], "says": "wins"},
        {"pay": [0, 1], "says": "losses"},
        {"pay": [-1, 10], "says": "always", "loss": "waits"},
    ],
    ids=str,
)
def test_success_is_stated_or_is_a_reward_of_one(evaluate, wins, options):
    assert evaluate(**options)["val/success"] == wins


@pytest.mark.parametrize(
    "options",
    [
        {"pay": [0.1, 1]},
        {"pay": [-1, -1]},
        {"pay": [0, 10]},
        {"pay": [1, 1], "loss": "waits"},
        {"pay": [0.1, 0.9], "says": "losses"},
    ],
    ids=str,
)
def test_no_win_is_guessed_from_other_rewards(evaluate, wins, options):
    figures = evaluate({"env.max_turns": 1}, **options)
    assert not [key for key in figures if "success" in key]
    lost, won = options["pay"]
    assert figures["val/reward"] == pytest.approx(wins * won + (1 - wins) * lost)
    assert "val/reward/a" in figures


def test_breaking_off_does_not_raise_the_mean_reward(evaluate):
    assert evaluate(pay=[0, -3], loss="raises")["val/reward"] == -3


def test_ranks_agree_on_whether_success_is_known(evaluate):
    """Each of two tasks has its own rank, and a lone loss would pass for a binary reward."""
    for seed in range(20):
        few = {"eval.tasks": 2, "seed": seed}
        if evaluate(few, pay=[0, 10])["val/reward"] == 5:
            assert "val/success" not in evaluate({**few, "gpus": 2}, pay=[0, 10])
            return
    pytest.fail("no seed wins one task of two")


@pytest.mark.parametrize("advantage", ["episode", "turn", "gigpo"])
@pytest.mark.parametrize("loss", ["raises", "overflows"])
def test_a_forfeit_is_trained_on_and_ranks_last(brief_run, advantage, loss):
    settings = {**COMMON, "train.advantage": advantage}
    paid, costly = (
        brief_run({**settings, **game("Digits", loss=loss, pay=[0, pay])}).train()
        for pay in (1, -1)
    )
    plain = brief_run({**settings, **game("Digits")}).train()
    paid_ranks, plain_ranks, costly_ranks = (
        [turn["advantage"] for turn in trained.turns()] for trained in (paid, plain, costly)
    )
    assert min(plain_ranks) < 0 and any(episode.get("forfeit") for episode in costly.episodes())
    assert paid_ranks == pytest.approx(plain_ranks, abs=1e-4)
    assert costly_ranks == pytest.approx(plain_ranks, abs=1e-4)
    for key in ("train/success", "tokens/computed"):
        assert paid.metrics()[0][key] == plain.metrics()[0][key]


@pytest.mark.parametrize("loss", ["offline", "garbles"])
def test_the_action_is_not_blamed_for_an_outage_or_a_malformed_reply(brief_run, loss):
    trained = brief_run({**COMMON, **game("Digits", loss=loss), "run.steps": 2, "seed": 1})
    episodes = trained.train().episodes()
    assert any("error" in episode for episode in episodes)
    assert not any(episode.get("forfeit") for episode in episodes)


def test_success_as_text_stops_the_run(brief_run):
    stopped = brief_run({**COMMON, **game("Digits", says="text"), "run.steps": 9}).train(status=1)
    assert "in step 1" in stopped.stderr and "True or False, not 'yes'" in stopped.stderr


def test_full_marks_are_no_win_once_other_marks_were_seen(brief_run, tmp_path):
    trained = brief_run({**COMMON, **game("Marks", switch=str(tmp_path / "on")), "eval.every": 1})
    trained.train()
    (tmp_path / "on").touch()
    figures = trained.train({"run.steps": 2}).metrics()[-1]
    judged = json.loads(run("eval", trained.folder).stdout)
    assert figures["train/reward"] == figures["val/reward"] == judged["val/reward"] == 1
    assert not [key for key in [*figures, *judged] if "success" in key]


def test_the_reward_credits_skills_where_success_is_unknown(brief_run):
    settings = {"method": "d2skill", "eval.every": 1, "skills.reflect_below": 1}
    trained = brief_run({**COMMON, **game("Grades"), **settings}).train()
    assert "step 1/1  reward -" in trained.stderr and "at step 1: reward -" in trained.stderr
    (lesson, *_) = trained.bank(1)["step_skills"]
    assert lesson["principle"] == '"1" led to success'
    for group in groups_of(trained):
        rewards = [episode["reward"] for episode in group]
        span = max(rewards) - min(rewards)
        scaled = [(reward - min(rewards)) / span if span else 0.5 for reward in rewards]
        credits = [0] * 3 + [outcome - sum(scaled[:3]) / 3 for outcome in scaled[3:]]
        assert [episode["intrinsic"] for episode in group] == pytest.approx(credits)
        assert all(episode["success"] is None for episode in group)
    assert any(episode["intrinsic"] for episode in trained.episodes())
    assert "train/success" not in trained.metrics()[1]


@pytest.mark.parametrize("gpus", [1, 2])
def test_what_the_environment_says_reaches_the_log_and_the_metrics(brief_run, gpus):
    trained = brief_run({**COMMON, **game("Judge"), "eval.every": 1, "gpus": gpus}).train()
    for episode in trained.episodes():
        first, last = episode["turns"]
        assert (first["reward"], last["reward"]) == (0.25, -1)
        assert episode["last_observation"] == "It broke." and first["info"] == {"noise": 3}
        assert first["valid"] == (first["action"] == "pull")
    figures, turns = trained.metrics()[1], trained.turns()
    for section in ("train/info/", "val/info/"):
        told = {key.removeprefix(section): x for key, x in figures.items() if section in key}
        assert told == {"noise": 4, "parts/style": 0.5, "broke": 1}
    assert 0 < figures["train/invalid"] == sum(not turn["valid"] for turn in turns) / len(turns)
    assert figures["train/inadmissible"] == 0


def test_inadmissible_actions_are_counted_and_warned_of(brief_run):
    free = {"rollout.constrain": False, "rollout.max_response_tokens": 3, "run.steps": 3}
    trained = brief_run({**COMMON, **game("Digits"), **free}).train()
    for line in trained.metrics():
        turns = [episode["turns"][0] for episode in trained.episodes(line["step"])]
        n_outside = sum(turn["action"] not in turn["actions"] for turn in turns)
        assert line["train/inadmissible"] == n_outside / len(turns) > 0.5
    assert "not admissible" in trained.stderr
