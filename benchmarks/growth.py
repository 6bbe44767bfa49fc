#!/usr/bin/env python3
"""How a step's time and memory grow at ten times the episodes, turns or skills.

Trains D2Skill on a game that lasts as long as it may. The model and embedder are tiny and random,
so that the engine's own costs are not hidden behind theirs. Times are medians of the steps after
the first, which embeds the bank.
With --quickstart it instead times retrieval from 100,000 skills in configs/quickstart.json.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TWINROLL = Path(os.environ.get("TWINROLL_BUILD", ROOT / "build"), "twinroll")
N_STEPS, LARGE_BANK = 4, 100_000
# The name, groups, turns and skills.
SIZES = [
    ("Base", 8, 8, 10_000),
    ("10 times the episodes", 80, 8, 10_000),
    ("10 times the turns", 8, 80, 10_000),
    ("10 times the skills", 8, 8, LARGE_BANK),
]
THINGS = ["apple", "egg", "mug", "plate", "potato", "bowl", "spoon", "tomato", "cup", "pan"]
PLACES = ["cart", "counter", "desk", "rack", "table", "shelf", "drawer", "cabinet"]

Settings = Mapping[str, object]


class Errand:
    """The game. No two tasks or turns look alike, so the caches cannot flatter a long one."""

    instructions = "Tidy up."

    def reset(self, seed: int) -> tuple[str, dict[str, object]]:
        self.turn = 0
        return "You come in.", {"task": f"Tidy room {seed}.", "actions": THINGS}

    def step(self, action: str) -> tuple[str, float, bool, dict[str, object]]:
        self.turn += 1
        observation = f"You hold {action} {self.turn}."
        return observation, float(action == THINGS[0]), False, {"actions": THINGS}


def write_bank(path: Path, n_skills: int) -> Path:
    """Half go to each pool. No two share a key, and all are worded like queries in chores."""
    rng = random.Random(0)

    def make_skill(number: int, of_step: bool) -> dict[str, str]:
        thing = rng.choice(THINGS)
        key = f"The {rng.choice(PLACES)} needs {thing} {number}."
        if of_step:
            key += f"\n\nCurrent observation: You hold the {thing}."
        return {
            "skill_id": f"given_{number}",
            "title": "First",
            "principle": f"take {thing}",
            "retrieval_obs": key,
        }

    pools = {
        name: [make_skill(number, bool(first)) for number in range(first, n_skills, 2)]
        for first, name in enumerate(["task_skills", "step_skills"])
    }
    path.write_text(json.dumps(pools))
    return path


def measure(folder: Path, n_skills: int, settings: Settings) -> dict[str, float]:
    run = Path(tempfile.mkdtemp(dir=folder), "run")
    settings = {
        "method": "d2skill",
        "device": "cpu",
        "run.dir": run,
        "run.steps": N_STEPS,
        "eval.every": 0,
        "skills.init": write_bank(folder / "bank.json", n_skills),
        "skills.prune_every": 0,
        **settings,
    }
    pairs = [f"{key}={value}" for key, value in settings.items()]
    trainer = subprocess.Popen([TWINROLL, "train", ROOT / "configs/quickstart.json", *pairs])
    _, status, usage = os.wait4(trainer.pid, 0)
    if status:
        raise SystemExit("growth.py: training failed")
    lines = (run / "metrics.jsonl").read_text().splitlines()
    steps = [step for step in map(json.loads, lines) if step["step"] > 1]
    keys = ["tokens/total", "tokens/computed", "time/step", "time/train", "time/recall"]
    medians = {key: statistics.median(step[key] for step in steps) for key in keys}
    return medians | {"peak_mib": usage.ru_maxrss / 1024}


def measure_tiny(folder: Path) -> dict[str, dict[str, float]]:
    model = folder / "tiny"
    subprocess.run([TWINROLL, "bench", "--save-model", model, "bench.shape=tiny"], check=True)
    tiny = {
        "model": model,
        "skills.embedder": model,
        "chat.format": "chatml",
        "env.name": "python",
        "env.class": f"{Path(__file__).resolve()}:Errand",
        "train.minibatch_turns": 512,
        "rollout.max_prompt_tokens": 1024,
        "rollout.max_response_tokens": 48,
    }
    return {
        name: measure(folder, skills, tiny | {"rollout.tasks": groups, "env.max_turns": turns})
        for name, groups, turns, skills in SIZES
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quickstart", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.quickstart:
            results = {"Quickstart": measure(Path(folder), LARGE_BANK, {})}
        else:
            results = measure_tiny(Path(folder))
    print("| | Tokens | In trees | Step | Training | Retrieval | Peak memory |")
    print("|---" * 7 + "|")
    for name, row in results.items():
        tokens = " | ".join(f"{row[f'tokens/{kind}']:,.0f}" for kind in ("total", "computed"))
        times = " | ".join(f"{row[f'time/{part}']:.2f} s" for part in ("step", "train", "recall"))
        print(f"| {name} | {tokens} | {times} | {row['peak_mib']:,.0f} MiB |")


if __name__ == "__main__":
    main()
