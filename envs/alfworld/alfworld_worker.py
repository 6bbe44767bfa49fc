"""ALFWorld's text games, on the official engine.

Loading a game takes seconds, and each engine object leaks a copy of the planner's library. So a
worker has one engine, which stays at the start of the newest game, and episodes are forks of it.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from forked_episode import ForkedEpisode
from twinroll_worker import (
    Environment,
    Episode,
    InputError,
    Settings,
    Start,
    Turn,
    UnknownTaskError,
    serve,
)

GAME_FILE = "game.tw-pddl"
TRAJECTORY_FILE = "traj_data.json"
TASK_MARKER = "Your task is to: "
SUCCESS_REWARD = 10.0
KINDS = {
    "pick_and_place_simple": "pick",
    "look_at_obj_in_light": "look",
    "pick_clean_then_place_in_recep": "clean",
    "pick_heat_then_place_in_recep": "heat",
    "pick_cool_then_place_in_recep": "cool",
    "pick_two_obj_and_place": "pick2",
}


class Engine(Episode):
    """TextWorld's PDDL engine with ALFWorld's object names, as AlfredTWEnv assembles it."""

    def __init__(self, data: str) -> None:
        os.environ["ALFWORLD_DATA"] = data  # importing alfworld creates this folder
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # a process that forks should have no threads
        from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
        from textworld import EnvInfos
        from textworld.envs import PddlEnv

        self._env = AlfredDemangler(PddlEnv(EnvInfos(won=True, admissible_commands=True)))

    def load(self, game: dict[str, Any]) -> tuple[str, Turn]:
        """Goes to the start of a game, and gives its task sentence and first turn."""
        self._env.load(game)
        return self.restart()

    def restart(self) -> tuple[str, Turn]:
        """The same for the game that is loaded."""
        state = self._env.reset()
        room, marker, task = state.feedback.rpartition(TASK_MARKER)
        if not marker:
            raise InputError(f"the game's first text has no {TASK_MARKER!r}")
        return task.strip(), Turn(room.rstrip(), state.admissible_commands)

    def step(self, action: str) -> Turn:
        """A command that is not admissible gets "Nothing happens."."""
        state, _, done = self._env.step(action)
        reward = SUCCESS_REWARD if state.won else 0.0
        return Turn(state.feedback, state.admissible_commands, reward, done, state.won)


class Alfworld(Environment):
    """A task's id is its folder below json_2.1.1/."""

    instructions = (
        "You carry out a household task in a text game, one command a turn. Go to a place to see "
        "what is there, and open it if it is closed. You can hold one object at a time."
    )
    shares_tasks = True

    def __init__(self, settings: Settings) -> None:
        self._root = Path(settings.data, "json_2.1.1")
        self._splits = {
            "train": settings.train_split or "train",
            "validation": settings.val_split or "valid_seen",
        }
        self._engine = Engine(settings.data)
        self._loaded: dict[str, tuple[str, Turn]] = {}  # at most the game that is in the engine

    def tasks(self, split: str) -> list[str]:
        """The games that the official loader would take, sorted."""
        folder = self._root / self._splits[split]
        ids = [
            os.path.relpath(path, self._root)
            for path, _, files in os.walk(folder)
            if GAME_FILE in files and TRAJECTORY_FILE in files
        ]
        playable = sorted(filter(self._is_playable, ids))
        if not playable:
            raise InputError(
                f"{folder} holds no solvable game: expected <type>-.../trial_.../{GAME_FILE}, "
                f"with {TRAJECTORY_FILE} beside it"
            )
        return playable

    def reset(self, task_id: str, seed: int) -> Start:
        """The games have no randomness, so the seed is not used."""
        if task_id not in self._loaded:
            game = self._read_game(task_id)
            self._loaded.clear()
            self._loaded[task_id] = self._engine.load(game)
        kind = next((kind for name, kind in KINDS.items() if name in task_id), None)
        return Start(ForkedEpisode(self._engine), *self._loaded[task_id], kind=kind)

    def _is_playable(self, task_id: str) -> bool:
        return (
            "movable" not in task_id
            and "Sliced" not in task_id
            and _read_object(self._root / task_id / TRAJECTORY_FILE).get("task_type") in KINDS
            and bool(self._read_game(task_id).get("solvable"))
        )

    def _read_game(self, task_id: str) -> dict[str, Any]:
        path = self._root / task_id / GAME_FILE
        if task_id.startswith("/") or ".." in path.parts[len(self._root.parts) :]:
            raise UnknownTaskError(
                f"unknown task {task_id!r}: an id is a folder below {self._root}"
            )
        if not os.path.isfile(path):
            raise UnknownTaskError(f"unknown task {task_id!r}: there is no {path}")
        return _read_object(path)


def _read_object(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise InputError(f"{path} is not a JSON object")
    return value


if __name__ == "__main__":
    serve(Alfworld)
