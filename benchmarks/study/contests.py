"""What the study compares."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from program import HERE, Settings

SEEDS = (1, 2, 3)
PACE = "GRPO"  # the arm whose steps set a contest's time
TUNED = "GRPO, tuned"

HINTS = "warm-start"  # on following advice in another game, which the pretrained model cannot do
EXPERT = "alfworld-warm-start"  # on the expert's episodes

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
    start: str = ""  # the warm start, if any
    tuning: dict[str, Settings] = field(default_factory=dict)  # more settings, by arm
    config: Path = HERE / "chores.json"
    marks: tuple[float, ...] = (1 / 3, 2 / 3, 1)  # shares of the time at which a run is judged

    def settings_of(self, arm: str) -> Settings:
        return {**ARMS[arm], **self.tuning.get(arm, {})}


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
        tuning={TUNED: {"rollout.temperature": 2}},
    ),
    "sparse": Contest(
        "Chores that pay only for a win",
        {"env.sparse": True},
        12,
        tuple(arm for arm in ARMS if arm not in ("GiGPO", "Graph credit")),
        start=HINTS,
    ),
    "lake": Contest("Gymnasium's FrozenLake", third_party("Lake", 8), 16, (PACE, "Fork")),
    "babyai": Contest("MiniGrid's BabyAI GoTo", third_party("GoTo", 6), 16, (PACE, "Fork")),
    "alfworld": Contest(
        "ALFWorld's unseen games",
        {"cpu.threads": 1},
        12,
        (PACE, "Fork"),
        start=EXPERT,
        tuning={"Fork": {"fork.updates": 3, "fork.budget": 1.5}},
        config=HERE.parents[1] / "configs/alfworld-warm-start.json",
        marks=(1,),  # its 134 games take minutes to play
    ),
}
