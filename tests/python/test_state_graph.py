"""train.advantage=graph against NumPy, from a run's episode log."""

import numpy as np
import pytest
from launchers import emulated
from runs import game
from state_graphs import graph_advantages, groups_of, seen_state

GAMMA = 0.8
GRAPH = {
    "train.advantage": "graph",
    "train.graph_gamma": GAMMA,
    "skills.intrinsic": 0,
    "run.steps": 1,
    "eval.every": 0,
    "env.max_turns": 6,
    "rollout.tasks": 2,
    "rollout.group": 12,
    "rollout.temperature": 10,
    "train.minibatch_turns": 999,
}


def errors(trained, state_of):
    for group in groups_of(trained.episodes()):
        logged = [turn["advantage"] for episode in group for turn in episode["turns"]]
        expected = graph_advantages(group, group, GAMMA, state_of)
        yield from np.abs(np.subtract(logged, [value or 0 for value in expected]))


@pytest.mark.parametrize(
    ("method", "device"), [("grpo", "cpu"), ("d2skill", "cpu"), ("grpo", "cuda")]
)
def test_advantages_are_those_of_the_fixed_point(brief_run, method, device):
    settings = {**GRAPH, **game("Ring", "fork_games.py"), "method": method, "device": device}
    trained = brief_run(settings).train(**({"program": emulated()} if device == "cuda" else {}))
    assert max(errors(trained, seen_state)) < 1e-5
    assert max(errors(trained, lambda turn, _: turn["observation"])) > 0.1


def test_a_state_that_the_environment_names_is_for_credit_alone(brief_run):
    trained = brief_run({**GRAPH, **game("Ring", "fork_games.py", named=True)}).train()
    assert max(errors(trained, lambda turn, paid: (turn["observation"][:7], paid))) < 1e-5
    assert max(errors(trained, seen_state)) > 0.1
    assert not any(
        b"SECRET" in data for data in trained.files().values() if isinstance(data, bytes)
    )
