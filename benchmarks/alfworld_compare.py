"""Runs the native ALFWorld and the official package alternately, on the same games and commands.

Run it with the Python that `tools/setup-env alfworld-official` made. For each game, both do a cold
reset (reading and compiling a file that the page cache holds), a warm one (of the game just
loaded), and steps. A checksum of all text so far chooses each command, and must agree before speeds
are shown. Speeds are per second of CPU time, on one core.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
import zlib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("TWINROLL_BUILD", ROOT / "build"))
sys.path[:0] = [str(ROOT / "envs/alfworld"), str(ROOT / "envs/workers")]

from alfworld_worker import GAME_FILE, Engine  # noqa: E402
from twinroll_worker import Turn  # noqa: E402

ROWS = {"steps": "steps/s", "cold": "cold resets/s", "warm": "warm resets/s"}

Result = dict[str, float]


def absorb(checksum: int, turn: Turn) -> int:
    return zlib.crc32("".join([turn.observation, *turn.actions]).encode(), checksum)


def time_official(engine: Engine, games: list[Path], max_steps: int) -> Result:
    checksum, n_steps, cold, warm, steps = 0, 0, 0.0, 0.0, 0.0
    for game in games:
        start = time.process_time()
        checksum = absorb(checksum, engine.load(json.loads(game.read_bytes()))[1])
        loaded = time.process_time()
        _, turn = engine.restart()
        checksum = absorb(checksum, turn)
        restarted = time.process_time()
        for _ in range(max_steps):
            turn = engine.step(turn.actions[checksum % len(turn.actions)])
            checksum, n_steps = absorb(checksum, turn), n_steps + 1
            if turn.done:
                break
        steps += time.process_time() - restarted
        warm += restarted - loaded
        cold += loaded - start
    resets = {"cold": len(games) / cold, "warm": len(games) / warm}
    return {"checksum": checksum, "steps": n_steps / steps, **resets}


def time_native(root: Path, games: list[Path], max_steps: int) -> Result:
    tasks = [str(game.parent.relative_to(root)) for game in games]
    command = [str(BUILD / "alfworld_speed"), str(root.parent), str(max_steps), *tasks]
    result: Result = json.loads(subprocess.check_output(command))
    return result


def describe(values: list[float]) -> str:
    return f"{statistics.median(values):,.2f} ({min(values):,.2f} to {max(values):,.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds json_2.1.1/")
    parser.add_argument("--games", type=int, default=12, help="spread evenly over valid_seen")
    parser.add_argument("--steps", type=int, default=30, help="in each game")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    root = args.data.resolve() / "json_2.1.1"
    found = sorted(root.glob(f"valid_seen/*/*/{GAME_FILE}"))
    if not 2 <= args.games <= len(found) or min(args.steps, args.rounds) < 1:
        parser.error(f"needs a step, a round, and from 2 to the {len(found)} games in valid_seen")
    games = [found[i * len(found) // args.games] for i in range(args.games)]

    engine = Engine(str(root.parent))
    engine.load(json.loads(games[-1].read_bytes()))  # the first load also imports
    rounds = []
    for _ in range(args.rounds):
        native = time_native(root, games, args.steps)
        official = time_official(engine, games, args.steps)
        if native["checksum"] != official["checksum"]:
            sys.exit("the two engines gave different text")
        rounds.append((native, official))

    print("| median (range) | native | official | ratio |\n|---|---|---|---|")
    for key, label in ROWS.items():
        values = [(ours[key], theirs[key], ours[key] / theirs[key]) for ours, theirs in rounds]
        columns = [describe(list(column)) for column in zip(*values, strict=True)]
        print(f"| {label} | {' | '.join(columns)} |")
    most = max(native["bytes"] for native, _ in rounds)
    print(f"\nThe largest live native episode, with its game: {most / 1000:.0f} kB")


if __name__ == "__main__":
    main()
