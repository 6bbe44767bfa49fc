#!/usr/bin/env python3
"""What rollout.max_staleness gains in time, and costs in learning, where episodes differ in length.

Trains a tiny random model by GRPO. `speed` times steps on episodes that last as recorded ones of
ALFWorld did, while each action waits. `learning` follows the success of several seeds on a game
whose lost episodes last 50 turns. Further key=value arguments are settings for both sides.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TWINROLL = Path(os.environ.get("TWINROLL_BUILD", ROOT / "build"), "twinroll")
WAIT_S, TIMED_STEPS, WARM_UP_STEPS = 0.05, 6, 4
LEARNING_STEPS, MARKS = 30, 3
LENGTHS = json.loads((ROOT / "benchmarks/alfworld_lengths.json").read_bytes())
MAX_TURNS = 50
SIGNS, DOORS = "abcd", ["w", "x", "y", "z"]

Settings = Mapping[str, object]


class Recorded:
    """A task is a recorded group, and the first action chooses which of its lengths to last."""

    def reset(self, seed: int) -> tuple[str, dict[str, object]]:
        self.lengths, self.turn = random.Random(seed).choice(LENGTHS), 0
        self.info: dict[str, object] = {"actions": [str(i) for i in range(len(self.lengths))]}
        return "Begin.", {"task": "Wait.", **self.info}

    def step(self, action: str) -> tuple[str, float, bool, dict[str, object]]:
        time.sleep(WAIT_S)
        if self.turn == 0:
            self.length = self.lengths[int(action)]
        self.turn += 1
        is_won = self.turn == self.length < MAX_TURNS
        return f"Turn {self.turn}.", float(is_won), is_won, self.info


class Doors:
    """A task is 4 to 14 rooms, each with a sign that stands for one of four doors. A wrong door
    wastes a turn, and now and then locks the agent in until its turns run out."""

    instructions = "Follow the signs."

    def reset(self, seed: int) -> tuple[str, dict[str, object]]:
        self.rng = random.Random(seed)
        self.rooms = [self.rng.randrange(len(SIGNS)) for _ in range(self.rng.randint(4, 14))]
        self.is_locked_in = False
        return SIGNS[self.rooms[-1]], {"task": "Leave.", "actions": DOORS}

    def step(self, action: str) -> tuple[str, float, bool, dict[str, object]]:
        if not self.is_locked_in and action == DOORS[self.rooms[-1]]:
            self.rooms.pop()
        elif self.rng.random() < 0.03:
            self.is_locked_in = True
        if not self.rooms:
            return "Out.", 1, True, {}
        return (
            "Locked." if self.is_locked_in else SIGNS[self.rooms[-1]],
            0,
            False,
            {"actions": DOORS},
        )


def train(folder: Path, settings: Settings) -> list[dict[str, float]]:
    run = Path(tempfile.mkdtemp(dir=folder), "run")
    settings = {
        "model": folder / "tiny",
        "chat.format": "chatml",
        "method": "grpo",
        "device": "cpu",
        "run.dir": run,
        "eval.every": 0,
        "env.name": "python",
        "env.class": f"{Path(__file__).resolve()}:Doors",
        "env.max_turns": MAX_TURNS,
        "rollout.tasks": 4,
        "rollout.max_prompt_tokens": 256,
        "train.advantage": "gigpo",
        "train.minibatch_turns": 256,
        "train.lr": 0.003,
        "train.entropy": 0.001,
        **settings,
    }
    pairs = [f"{key}={value}" for key, value in settings.items()]
    command = [str(TWINROLL), "train", str(ROOT / "configs/quickstart.json"), *pairs]
    result = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        raise SystemExit(result.stderr)
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def spread(values: list[float], digits: int) -> str:
    return (
        f"{statistics.mean(values):.{digits}f} ({min(values):.{digits}f}–{max(values):.{digits}f})"
    )


def time_steps(folder: Path, staleness: int, seed: int, more: Settings) -> tuple[float, float]:
    """The weights stay as they are, so that every side plays the same episodes."""
    settings = {
        "rollout.max_staleness": staleness,
        "seed": seed,
        "train.lr": 0,
        "run.steps": WARM_UP_STEPS + TIMED_STEPS,
        "env.class": f"{Path(__file__).resolve()}:Recorded",
    }
    steps = train(folder, {**settings, **more})[WARM_UP_STEPS:]
    return (
        statistics.mean(step["time/step"] for step in steps),
        statistics.mean(step["train/turns"] for step in steps),
    )


def compare_speed(folder: Path, levels: list[int], seeds: list[int], more: Settings) -> None:
    rounds = [[time_steps(folder, level, seed, more) for level in levels] for seed in seeds]
    print("| Staleness | Turns an episode | Step, s | Speed-up |\n|---|---|---|---|")
    for i, level in enumerate(levels):
        seconds, turns = zip(*(each[i] for each in rounds), strict=True)
        ratios = [each[0][0] / each[i][0] for each in rounds]
        print(
            f"| {level} | {spread([*turns], 0)} | {spread([*seconds], 2)} | {spread(ratios, 2)} |"
        )


def compare_learning(folder: Path, levels: list[int], seeds: list[int], more: Settings) -> None:
    size = LEARNING_STEPS // MARKS
    firsts = range(0, LEARNING_STEPS, size)
    print("| Staleness |", *(f"Steps {first + 1}–{first + size} |" for first in firsts))
    print("|---" * (MARKS + 1) + "|")
    for level in levels:
        settings = {"rollout.max_staleness": level, "run.steps": LEARNING_STEPS, **more}
        runs = [train(folder, {**settings, "seed": seed}) for seed in seeds]
        wins = [[100 * step["train/success"] for step in run] for run in runs]
        cells = [[statistics.mean(run[first : first + size]) for run in wins] for first in firsts]
        print(f"| {level} |", *(f"{spread(cell, 0)} |" for cell in cells), flush=True)


def main() -> None:
    parts = {"speed": compare_speed, "learning": compare_learning}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("settings", nargs="*", metavar="key=value")
    parser.add_argument("--staleness", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    options = parser.parse_args()
    more = dict(pair.split("=", 1) for pair in options.settings)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(
            [TWINROLL, "bench", "--save-model", folder / "tiny", "bench.shape=tiny"], check=True
        )
        parts[options.part](folder, [0, *options.staleness], options.seeds, more)


if __name__ == "__main__":
    main()
