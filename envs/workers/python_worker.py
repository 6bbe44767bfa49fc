"""The user's own class, plain or Gymnasium's, as docs/own-environment.md describes it."""

from __future__ import annotations

import copy
import functools
import inspect
import math
import random
import sys
from collections.abc import Mapping
from typing import Any

from twinroll_class_loader import load_factory
from twinroll_settings import numbered_splits, task_number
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

N_SEEDS = 1_000_000  # the tasks of a class that lists none


def seed_globals(*key: object) -> None:
    """Episodes take turns in one process, so each call starts the shared generators afresh."""
    random.seed(repr(key))
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(random.getrandbits(32))


def read_turn(call: str, observation: Any, info: Any, **outcome: Any) -> Turn:
    if not isinstance(observation, str):
        raise InputError(f"{call}() must give text as the observation, not {observation!r:.80}")
    if not isinstance(info, Mapping):
        raise InputError(f"{call}() must give a dict as the info, not {info!r:.80}")
    actions = info.get("actions", ())
    if isinstance(actions, str):
        raise InputError(f'{call}() must give a list as info["actions"], not {actions!r:.80}')
    return Turn(observation, list(actions), score=info.get("score"), **outcome)


class Game(Episode):
    """One instance of the class, which plays one episode."""

    def __init__(self, instance: Any, key: tuple[str, int]) -> None:
        self._instance, self._key, self._n_steps = instance, key, 0

    def start(self, task: Any, seed: int) -> Start:
        """Gives reset() those of `task`, `seed` and Gymnasium's `options` that it takes."""
        offered = {"task": task, "seed": seed, "options": None if task is None else {"task": task}}
        taken = inspect.signature(self._instance.reset).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values()):
            wanted = {"seed", "options", *taken}
        else:
            wanted = set(taken)
        if task is not None and not wanted & {"task", "options"}:
            raise InputError("a class with tasks() needs a parameter named task in reset()")
        result = self._instance.reset(**{name: offered[name] for name in wanted & set(offered)})
        observation, info = (
            result if isinstance(result, tuple) and len(result) == 2 else (result, {})
        )
        turn = read_turn("reset", observation, info)
        return Start(self, info.get("task") or turn.observation, turn, info.get("kind"))

    def step(self, action: str) -> Turn:
        """Takes the plain form of a result, Gym's and Gymnasium's."""
        self._n_steps += 1
        seed_globals(*self._key, self._n_steps)
        result = self._instance.step(action)
        if not isinstance(result, (tuple, list)) or not 3 <= len(result) <= 5:
            raise InputError(
                "step() must return (observation, reward, done[, info]) or (observation, reward, "
                f"terminated, truncated, info), not {result!r:.80}"
            )
        observation, reward, terminated, *rest = result
        info = rest.pop() if rest else {}
        if not hasattr(reward, "__float__") or not math.isfinite(reward):
            raise InputError(f"step() must give a finite number as the reward, not {reward!r:.80}")
        stated = info if isinstance(info, Mapping) else {}
        success = stated.get("success", stated.get("is_success", terminated and reward > 0))
        done = terminated or any(rest)
        return read_turn("step", observation, info, reward=reward, done=done, success=success)

    def close(self) -> None:
        """Passed on, if the class has it."""
        if hasattr(self._instance, "close"):
            self._instance.close()


class UserClass(Environment):
    """The tasks are those of the class's tasks(), or else seeds."""

    def __init__(self, settings: Settings) -> None:
        seed_globals()
        self._make = load_factory(settings)
        seed_globals()  # the import may have brought NumPy
        instance = self._make()
        self._sample = sample = getattr(instance, "unwrapped", instance)
        check_class(instance, settings.env_class)
        self.instructions = getattr(sample, "instructions", "")
        self._has_tasks = callable(getattr(sample, "tasks", None))
        self._split_names = {
            "train": settings.train_split or "train",
            "validation": settings.val_split or "validation",
        }
        if not self._has_tasks:
            self._seeds = numbered_splits(settings, "1000:101000", "0:1000", N_SEEDS)

    def tasks(self, split: str) -> list[str]:
        """The ids of the class's tasks, or the seeds."""
        if self._has_tasks:
            return [task_id for task_id, _ in self._listed[split]]
        return [str(seed) for seed in self._seeds[split]]

    def reset(self, task_id: str, seed: int) -> Start:
        """Each episode has a new instance, so that none sees what another left behind."""
        task = None
        if not self._has_tasks:
            seed = task_number(task_id, N_SEEDS)
        elif (task := self._by_id.get(task_id)) is None:
            raise UnknownTaskError(f"unknown task {task_id!r}: tasks() does not list it")
        seed_globals(task_id, seed)
        game = Game(self._make(), (task_id, seed))
        try:
            return game.start(copy.deepcopy(task), seed)
        except Exception:
            game.close()
            raise

    @functools.cached_property
    def _listed(self) -> dict[str, list[tuple[str, Any]]]:
        """Text and whole numbers are their own ids; other tasks are numbered within their split."""
        seed_globals()
        return {
            split: [
                (str(task) if isinstance(task, (str, int)) else f"{name}/{index}", task)
                for index, task in enumerate(self._sample.tasks(name))
            ]
            for split, name in self._split_names.items()
        }

    @functools.cached_property
    def _by_id(self) -> dict[str, Any]:
        return dict(pair for pairs in self._listed.values() for pair in pairs)


def check_class(instance: Any, name: str) -> None:
    for method in ("reset", "step"):
        if not callable(getattr(instance, method, None)):
            raise InputError(f"env.class: {name} has no method {method}()")
    # Spaces of numbers have a numeric dtype; Text has that of strings, and custom ones have none.
    space = getattr(instance, "action_space", None)
    if getattr(getattr(space, "dtype", None), "kind", "U") in "biuf":
        raise InputError(f"env.class: the actions of {name} are {space}, and must be text")


if __name__ == "__main__":
    serve(UserClass)
