"""Plays the native ALFWorld, on official games and on changed copies of them."""

import json
import shutil

from alfworld_traces import GAME_FILE
from program import ROOT, parse_lines, run, run_lines

CONFIG = ROOT / "configs/alfworld-small.json"


def task_ids(data, split="*"):
    root = data / "json_2.1.1"
    return sorted(str(p.parent.relative_to(root)) for p in root.glob(f"{split}/*/*/{GAME_FILE}"))


def game_path(data, task_id):
    return data / "json_2.1.1" / task_id / GAME_FILE


def copy_game(data, task_id, to_data, change=lambda game: game):
    """Copies a task to another data folder, and gives the path of the game."""
    source, path = game_path(data, task_id), game_path(to_data, task_id)
    shutil.copytree(source.parent, path.parent, copy_function=shutil.copyfile)
    path.write_text(json.dumps(change(json.loads(source.read_text()))))
    return path


def replacing(*edits):
    """A change that makes each (key, old, new) replacement once."""

    def change(game):
        for key, old, new in edits:
            assert old in game[key]
            game[key] = game[key].replace(old, new, 1)
        return game

    return change


def play(data, task_id, actions=(), status=0):
    """The turns, or with another status the error."""
    args = ["env.name=alfworld", f"env.data={data}", "env.max_turns=1000", "--task", task_id]
    stdin = "".join(f"{action}\n" for action in actions)
    result = run("play", CONFIG, *args, "--json", stdin=stdin, status=status)
    return result.stderr if status else parse_lines(result.stdout)


def probe(data, requests, *settings):
    """tests/alfworld/alfworld_probe.c defines the requests."""
    return run_lines(f"env.data={data}", *settings, rows=requests, program="alfworld_probe")
