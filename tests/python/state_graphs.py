"""Credit on the state graph in NumPy, by solving its linear equations, from the episode log."""

import collections
import itertools

import numpy as np


def groups_of(episodes):
    return [list(group) for _, group in itertools.groupby(episodes, lambda e: e["group"])]


def twins_of(group):
    twins = [twin for episode in group for twin in episode.get("twins", [])]
    return sorted(twins, key=lambda twin: twin["rollout"])


def replayed_turns(episode, group):
    """Those that a twin shares with its parent. A rollout has none."""
    if "parent" not in episode:
        return []
    parent = [*group, *twins_of(group)][episode["parent"]]
    return (replayed_turns(parent, group) + parent["turns"])[: episode["turn"]]


def seen_state(turn, reward_so_far):
    return turn["observation"], reward_so_far


def list_visits(episodes, group, state_of):
    """Each turn, with its state and the next."""
    for episode in episodes:
        before = sum(turn["reward"] for turn in replayed_turns(episode, group))
        so_far = itertools.accumulate((turn["reward"] for turn in episode["turns"]), initial=before)
        states = list(map(state_of, episode["turns"], so_far))
        yield from zip(episode["turns"], states, [*states[1:], None], strict=True)


def graph_advantages(episodes, group, gamma, state_of=seen_state):
    """For each of the episodes' turns, its advantage, or None if it is alone in its state."""
    visits = list(list_visits(episodes, group, state_of))
    edges = collections.defaultdict(list)
    for turn, state, following in visits:
        edges[state, turn["action"]].append((turn["reward"], following))
    numbers = {edge: number for number, edge in enumerate(edges)}
    matrix, rewards = np.eye(len(edges)), np.zeros(len(edges))
    for edge, outcomes in edges.items():
        for reward, following in outcomes:
            rewards[numbers[edge]] += reward / len(outcomes)
            onward = [numbers[other] for other in edges if other[0] == following]
            matrix[numbers[edge], onward] -= gamma / len(outcomes) / max(len(onward), 1)
    values = np.linalg.solve(matrix, rewards)
    scores = np.array([values[numbers[state, turn["action"]]] for turn, state, _ in visits])

    def normalise(score, state):
        here = scores[[other == state for _, other, _ in visits]]
        if len(here) == 1:
            return None
        return 0 if np.ptp(here) < 1e-9 else (score - here.mean()) / (here.std(ddof=1) + 1e-6)

    return [normalise(score, state) for score, (_, state, _) in zip(scores, visits, strict=True)]
