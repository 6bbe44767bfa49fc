"""train.advantage=gigpo against NumPy, from a run's episode log."""

import collections
import sys
from pathlib import Path

import numpy as np
import pytest
from launchers import emulated

GAMMA, WEIGHT = 0.8, 0.5
WORKER = Path(__file__).with_name("corridor_worker.py")


def normalised(scores, scale):
    scores = np.array(scores, dtype=float)
    if np.ptp(scores) == 0:
        return np.zeros_like(scores)
    return (scores - scores.mean()) / (scores.std(ddof=1) + 1e-6 if scale == "group" else 1)


def capped(scores, forfeits):
    """A forfeit ranks below the lowest of the others by the penalty, and forfeits alone tie."""
    scores, forfeits = np.array(scores, dtype=float), np.array(forfeits)
    if forfeits.all():
        return np.zeros_like(scores)
    return np.where(forfeits, np.minimum(scores, scores[~forfeits].min() - 1), scores)


def returns_to_come(episode, gamma):
    rewards = np.array([turn["reward"] for turn in episode["turns"]], dtype=float)
    rewards[-1] += episode["intrinsic"]
    return [rewards[t:] @ gamma ** np.arange(len(rewards) - t) for t in range(len(rewards))]


def both_terms(group, gamma, scale):
    """Each turn's advantage as an episode and among the turns with its observation."""
    rewards = [episode["reward"] + episode["intrinsic"] for episode in group]
    invalid = [np.mean([not turn["valid"] for turn in episode["turns"]]) for episode in group]
    lengths = [len(episode["turns"]) for episode in group]
    forfeits = ["forfeit" in episode for episode in group]
    scores = capped(np.subtract(rewards, invalid), forfeits)
    of_episodes = np.repeat(normalised(scores, scale), lengths)
    returns = np.concatenate([returns_to_come(episode, gamma) for episode in group])
    seen = np.array([turn["observation"] for episode in group for turn in episode["turns"]])
    of_turns = np.zeros_like(returns)
    for observation in set(seen):
        here = seen == observation
        of_turns[here] = normalised(
            capped(returns[here], np.repeat(forfeits, lengths)[here]), scale
        )
    return of_episodes, of_turns


@pytest.mark.parametrize(
    ("device", "scale"), [("cpu", "group"), ("cuda", "group"), ("cpu", "none")]
)
def test_advantages_are_those_of_the_formulas(brief_run, device, scale):
    settings = {
        "train.advantage": "gigpo",
        "train.gigpo_gamma": GAMMA,
        "train.gigpo_weight": WEIGHT,
        "train.scale_rewards": scale,
    }
    settings |= {"run.steps": 1, "eval.every": 0, "env.max_turns": 5, "train.minibatch_turns": 999}
    settings |= {"device": device, "rollout.tasks": 2, "rollout.group": 12}
    settings |= {
        "env.name": "worker",
        "env.workers": 1,
        "env.command": [sys.executable, str(WORKER)],
    }
    options = {"program": emulated()} if device == "cuda" else {}
    groups = collections.defaultdict(list)
    episodes = brief_run(settings).train(**options).episodes()
    assert any(e["intrinsic"] for e in episodes)
    assert {"forfeit" in e for e in episodes if "error" in e} == {True, False}
    for episode in episodes:
        if "error" in episode and "forfeit" not in episode:
            assert not any(turn["advantage"] for turn in episode["turns"])
        else:
            groups[episode["group"]].append(episode)

    discount_matters = False
    for group in groups.values():
        of_episodes, of_turns = both_terms(group, GAMMA, scale)
        logged = [turn["advantage"] for episode in group for turn in episode["turns"]]
        np.testing.assert_allclose(logged, of_episodes + WEIGHT * of_turns, atol=1e-6)  # float32
        discount_matters |= not np.allclose(of_turns, both_terms(group, 1, scale)[1], atol=0.01)
    assert discount_matters
