"""Plays scripts on the official ALFWorld package, in its own Python, and stores what it saw.

Each line of stdin is {"game": path, "scripts": [script], "trace": path}. A script is one episode,
a list of moves:

    "text"                      sent as it is
    {"walk": n}                 the walkthrough's next commands, up to n; a negative n leaves that
                                many. For a game without one, the official planner's
    {"prefer": [...], "n": n}   the nth admissible command, cyclically, of those that start with
                                the first prefix that has any
    {"spoil": format, "n": n}   the nth admissible command, put into the format
"""

import copy
import functools
import gc
import json
import os
import sys
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import fast_downward
from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
from textworld import EnvInfos
from textworld.envs import PddlEnv
from textworld.envs.pddl import textgen
from textworld.logic import Rule

# Most of the package's time goes to parsing the same text again, so its parsers are memoised.
fast_downward.pddl2sas = functools.lru_cache(maxsize=2)(fast_downward.pddl2sas)
Rule.parse_conjunctive_query = functools.cache(Rule.parse_conjunctive_query)
parse_text = functools.cache(textgen._parse_and_convert)
textgen._parse_and_convert = lambda *args, **options: copy.deepcopy(parse_text(*args, **options))


def read_walkthrough(engine):
    """In display names, which those of valid_unseen lack."""
    names = {key: info.name for key, info in engine._entity_infos.items()}
    commands = engine.walkthrough or engine._pddl_state.replan(engine._entity_infos)
    return [" ".join(names[w] if "_bar_" in w else w for w in c.split()) for c in commands]


def commands_of(move, admissible, walkthrough):
    if isinstance(move, str):
        return [move]
    if "walk" in move:
        commands = walkthrough[: move["walk"]]
        del walkthrough[: move["walk"]]
        return commands
    if "spoil" in move:
        return [move["spoil"].format(admissible[move["n"] % len(admissible)])]
    groups = ([c for c in admissible if c.startswith(prefix)] for prefix in move["prefer"])
    group = next(filter(None, groups), admissible)
    return [group[move["n"] % len(group)]]


def turn_of(state, action):
    return {
        "action": action,
        "observation": state.feedback,
        "actions": state.admissible_commands,
        "won": state.won,
    }


def play(env, script):
    turns = [turn_of(env.reset(), None)]
    walks = any(isinstance(move, dict) and "walk" in move for move in script)
    walkthrough = read_walkthrough(env.unwrapped) if walks else []
    for move in script:
        for command in commands_of(move, turns[-1]["actions"], walkthrough):
            turns.append(turn_of(env.step(command)[0], command))
            if turns[-1]["won"]:
                return turns
    return turns


def main():
    gc.set_threshold(200_000)  # collecting takes a sixth of the time otherwise
    env = AlfredDemangler(PddlEnv(EnvInfos(won=True, admissible_commands=True)))
    for job in map(json.loads, sys.stdin):
        if Path(job["trace"]).exists():  # another recorder has made it meanwhile
            continue
        env.load(json.loads(Path(job["game"]).read_bytes()))
        partial = Path(f"{job['trace']}.{os.getpid()}")
        partial.write_text(json.dumps([play(env, script) for script in job["scripts"]]))
        partial.replace(job["trace"])


if __name__ == "__main__":
    main()
