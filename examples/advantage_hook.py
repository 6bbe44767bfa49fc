"""Functions for hook.advantage, which docs/advantage-hook.md describes.

twinroll train configs/quickstart.json method=grpo run.dir=runs/hook \\
    hook.advantage=examples/advantage_hook.py:prefer_short
"""

from __future__ import annotations

from statistics import mean, stdev
from typing import Any

Episode = dict[str, Any]


def grpo(episodes: list[Episode]) -> list[float]:
    """The engine's default, for groups without errors: a start for your own."""

    def score(episode: Episode) -> float:
        invalid = mean(not turn["valid"] for turn in episode["turns"])
        return float(episode["reward"] + episode["intrinsic"] - invalid)

    scores = [score(episode) for episode in episodes]
    return [(x - mean(scores)) / (stdev(scores) + 1e-6) for x in scores]


def prefer_short(episodes: list[Episode]) -> list[list[float]] | None:
    """Drops a group with no win, and takes a little off each win for its extra turns."""
    lengths = [len(episode["turns"]) for episode in episodes if episode["success"]]
    if not lengths:
        return None
    advantages = []
    for episode in episodes:
        cost = 0.1 * (len(episode["turns"]) - min(lengths)) if episode["success"] else 0
        advantages.append([turn["advantage"] - cost for turn in episode["turns"]])
    return advantages
