"""Seeded scripts for ALFWorld's games, and the official package's traces of them, which are cached.

alfworld_recorder.py defines a script's moves.
"""

import hashlib
import json
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

CACHE = Path(
    os.environ.get("TWINROLL_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "twinroll")
)
OFFICIAL_PYTHON = CACHE / "alfworld/bin/python"
GAME_FILE = "game.tw-pddl"

# Of each prefix, the weight with which it is tried first. Rare commands are taken when they appear.
SHALLOW = {"go to": 4, "open": 8, "close": 1, "take": 8, "move": 2, "put": 2, "examine": 2}
SHALLOW |= {"use": 6, "heat": 9, "cool": 9, "clean": 9, "slice": 9}
SHALLOW |= {"look": 1, "inventory": 0.5, "help": 0.1}
DEEP = SHALLOW | {"take knife": 30, "take butterknife": 30, "move": 1, "put": 1, "slice": 4}
DEEP |= {f"go to {place}": 1 for place in ("fridge", "microwave", "sinkbasin", "countertop")}
DEEP |= {"go to": 1.5, "heat": 4, "cool": 4, "clean": 4, "examine": 4}

NONSENSE = ["", "dance", "go to", "go to mars 1", "take apple 1 from fridge 1", "open fridge 1"]
NONSENSE += ["put mug 1 in/on desk 1", "#intro#", "{o}", "examine apple 1", "é", "go to loc 1"]
SPOILERS = ["{}.", "{} 1", "{0} {0}", "> {}", "{}0", "\u200b{}"]
SPOILERS += [" {}\t ", "\u00a0{}\u2003", "\x1c{}\x85"]  # these three are trimmed


def random_moves(rng, weights, n_moves):
    def order():
        return sorted(weights, key=lambda prefix: rng.expovariate(weights[prefix]))

    return [{"prefer": order(), "n": rng.randrange(1000)} for _ in range(n_moves)]


def usual_scripts(seed):
    """The walkthrough with nonsense in it, and random play: about 25 steps."""
    rng = random.Random(seed)
    spoilt = {"spoil": rng.choice(SPOILERS), "n": rng.randrange(1000)}
    walk = [rng.choice(NONSENSE), {"walk": 2}, rng.choice(NONSENSE), {"walk": 100}]
    return [walk, [*random_moves(rng, SHALLOW, 8), spoilt, *random_moves(rng, SHALLOW, 7)]]


def deep_scripts(seed, n_moves=80):
    """Long random play from the walkthrough's last step but one."""
    return [[{"walk": -1}, *random_moves(random.Random(seed), DEEP, n_moves)]]


def old_release(game):
    """A current game as json_2.1.1_tw-pddl has it."""
    domain, grammar = game["pddl_domain"], game["grammar"]
    for current, old in (
        ("You arrive at {r.name}.", "You arrive at {lend.name}."),
        ("move {o} to {r}", "put {o} in/on {r}"),
        ("You move the {o.name} to the {r.name}.", "You put the {o.name} in/on the {r.name}."),
    ):
        assert current in grammar
        grammar = grammar.replace(current, old)
    return {
        "pddl_domain": domain[: domain.index("(:action help")] + ")\n",
        "grammar": grammar[: grammar.index("\naction help")],
        "pddl_problem": game["pddl_problem"],
        "solvable": True,
    }


def require_official():
    if not OFFICIAL_PYTHON.exists():
        pytest.skip(
            "ALFWorld is not installed: run tools/setup-env alfworld-official --packages-only"
        )


def official_traces(jobs):
    """For each (game file, scripts), yields the turns of each script. Records those not cached."""
    require_official()
    installed = CACHE.glob("alfworld/lib/*/site-packages/*world*.dist-info")
    versions = sorted(path.name for path in installed)
    folder = CACHE / "alfworld-traces"
    folder.mkdir(exist_ok=True)
    paths, missing = [], []
    for game, scripts in jobs:
        key = json.dumps([versions, hashlib.sha256(game.read_bytes()).hexdigest(), scripts])
        paths.append(folder / f"{hashlib.sha256(key.encode()).hexdigest()}.json")
        if not paths[-1].exists():
            job = {"game": str(game), "scripts": scripts, "trace": str(paths[-1])}
            missing.append(json.dumps(job) + "\n")

    def record(lines):
        recorder = [OFFICIAL_PYTHON, Path(__file__).with_name("alfworld_recorder.py")]
        environment = {**os.environ, "ALFWORLD_DATA": str(folder)}  # importing makes this folder
        subprocess.run(
            recorder, input="".join(lines), encoding="utf-8", env=environment, check=True
        )

    n_cores = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(n_cores) as pool:
        list(pool.map(record, filter(None, (missing[i::n_cores] for i in range(n_cores)))))
    return (json.loads(path.read_text()) for path in paths)
