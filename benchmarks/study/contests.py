"""What the study compares. Every contest starts from chores.json."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from program import Settings

SEEDS = (1, 2, 3)
MARKS = (1 / 3, 2 / 3, 1)  # shares of the time at which each run is judged
PACE = "GRPO"  # the arm whose steps set a contest's time
TUNED = "GRPO, tuned"

WARM_START = {"sft.epochs": 1, "sft.batch": 6, "sft.lr": 1e-3, "run.save_every": 40}
PLANS = {"skills.similarity_weight": 0.9, "skills.min_similarity": 0.5, "skills.pools": "task"}

ARMS: dict[str, Settings] = {
    PACE: {"method": "grpo"},
    TUNED: {"method": "grpo", "train.entropy": 0},
    "GiGPO": {"method": "grpo", "train.advantage": "gigpo"},
    "Graph credit": {"method": "grpo", "train.advantage": "graph"},
    "D2Skill": {"method": "d2skill", **PLANS, "skills.reflect_below": 1},
    "EMPO²": {"method": "empo2", "tips.share": 0.5, "novelty.weight": 0},
    "Fork, no bank": {"method": "fork", "fork.skills": 0},
    "Fork": {"method": "fork"},
}


@dataclass(frozen=True)
class Contest:
    title: str
    settings: Settings
    n_steps: int  # of the pace
    arms: tuple[str, ...]
    is_warm: bool = False
    tuning: Settings = field(default_factory=dict)  # more for the tuned arm

    def settings_of(self, arm: str) -> Settings:
        return {**ARMS[arm], **(self.tuning if arm == TUNED else {})}


def third_party(name: str, max_turns: int) -> Settings:
    return {
        "env.name": "python",
        "env.class": f"{Path(__file__).with_name('games.py')}:{name}",
        "env.command": [sys.executable, "-B"],
        "env.workers": 1,
        "env.max_turns": max_turns,
        "eval.tasks": 96,
    }


CONTESTS = {
    "chores": Contest(
        "Chores, from the pretrained model",
        {},
        32,
        tuple(arm for arm in ARMS if arm != "Fork, no bank"),
        tuning={"rollout.temperature": 2},
    ),
    "sparse": Contest(
        "Chores that pay only for a win", {"env.sparse": True}, 12, tuple(ARMS), is_warm=True
    ),
    "lake": Contest("Gymnasium's FrozenLake", third_party("Lake", 8), 16, (PACE, "Fork")),
    "babyai": Contest("MiniGrid's BabyAI GoTo", third_party("GoTo", 6), 16, (PACE, "Fork")),
}
