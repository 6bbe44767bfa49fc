"""The user's own class, plain or Gymnasium's, as docs/own-environment.md describes it."""

from __future__ import annotations

import base64
import copy
import functools
import hashlib
import inspect
import json
import math
import pickle
import random
import sys
from collections.abc import Mapping
from typing import Any

from twinroll_class_loader import load_factory
from twinroll_seeding import seed_globals, seed_new_generators
from twinroll_settings import numbered_splits, task_number
from twinroll_worker import (
    EndingError,
    Environment,
    Episode,
    InputError,
    ReplyError,
    Settings,
    Start,
    Turn,
    UnknownTaskError,
    as_number,
    serve,
)

N_SEEDS = 1_000_000  # the tasks of a class that lists none
MAX_PARTS = 256  # of an instance, among which its generators are looked for
OUTCOME_KEYS = (
    "success",
    "is_success",
    "score",
    "valid",
    "TimeLimit.truncated",
    "actions",
    "state_id",
)


def list_layers(instance: Any) -> list[Any]:
    """An environment's wrappers from the outside in, and last the environment."""
    layers, core = [instance], getattr(instance, "unwrapped", instance)
    while layers[-1] is not core:
        inner = getattr(layers[-1], "env", core)
        layers.append(core if any(inner is layer for layer in layers) else inner)
    return layers


def find_member(instance: Any, name: str) -> Any:
    """The outermost layer's that has it, or None."""
    members = (getattr(layer, name, None) for layer in list_layers(instance))
    return next((member for member in members if member is not None), None)


def list_parts(instance: Any) -> list[Any]:
    """It, the objects that its attributes hold, theirs and so on, the nearest first."""
    parts, seen = [instance], {id(instance)}
    for part in parts:
        for member in getattr(part, "__dict__", {}).values():
            is_part = type(member).__module__ != "builtins" and not isinstance(member, type)
            if is_part and id(member) not in seen and len(parts) < MAX_PARTS:
                seen.add(id(member))
                parts.append(member)
    return parts


def reseed_own_generators(instance: Any) -> None:
    """From `random`. reset() seeded them by the task, which would fix its luck for ever."""
    numpy: Any = sys.modules.get("numpy")
    for part in list_parts(instance):
        if isinstance(part, random.Random) or (
            numpy and isinstance(part, numpy.random.RandomState)
        ):
            part.seed(random.getrandbits(32))
        elif numpy and isinstance(part, numpy.random.Generator):
            part.bit_generator.state = type(part.bit_generator)(random.getrandbits(64)).state


def digest_task(task_id: str, task: Any) -> str:
    """Of its content, or of its id where that is the content or the content cannot be read."""
    try:
        text = json.dumps(task, sort_keys=True, default=lambda part: pickle.dumps(part).hex())
    except Exception:
        text = task_id
    content = (task_id if isinstance(task, (str, int)) else text).encode(errors="replace")
    return base64.b64encode(hashlib.blake2b(content, digest_size=9).digest()).decode()


def read_turn(call: str, observation: Any, info: Any, **outcome: Any) -> Turn:
    if not isinstance(observation, str):
        raise ReplyError(f"{call}() must give text as the observation, not {observation!r:.80}")
    if not isinstance(info, Mapping):
        raise ReplyError(f"{call}() must give a dict as the info, not {info!r:.80}")
    actions = info.get("actions", ())
    if isinstance(actions, str):
        raise ReplyError(f'{call}() must give a list as info["actions"], not {actions!r:.80}')
    return Turn(
        observation,
        list(actions),
        success=info.get("success", info.get("is_success")) if call == "step" else None,
        score=info.get("score"),
        state_id=info.get("state_id"),
        valid=as_number(info.get("valid")) != 0,
        info={key: value for key, value in info.items() if key not in OUTCOME_KEYS},
        **outcome,
    )


def read_instructions(instance: Any, info: Mapping[str, Any]) -> str:
    given = info.get("instructions")
    instructions = given if isinstance(given, str) else find_member(instance, "instructions")
    if not isinstance(instructions, (str, type(None))):
        raise InputError(f"instructions must be text, not {instructions!r:.80}")
    return instructions or ""


class Game(Episode):
    """One instance of the class, which plays one episode. `key` decides its later luck."""

    def __init__(self, instance: Any, key: tuple[str, int]) -> None:
        self._instance, self._key, self._n_steps = instance, key, 0

    def start(self, task: Any, seed: int, usual_instructions: str) -> Start:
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
        own = read_instructions(self._instance, info)
        seed_globals(*self._key, "luck")
        reseed_own_generators(self._instance)
        return Start(
            self,
            info.get("task") or turn.observation,
            turn,
            info.get("kind"),
            None if own == usual_instructions else own,
        )

    def step(self, action: str) -> Turn:
        """Takes the plain form of a result, Gym's and Gymnasium's."""
        self._n_steps += 1
        seed_globals(*self._key, self._n_steps)
        result = self._instance.step(action)
        if not isinstance(result, (tuple, list)) or not 3 <= len(result) <= 5:
            raise ReplyError(
                "step() must return (observation, reward, done[, info]) or (observation, reward, "
                f"terminated, truncated, info), not {result!r:.80}"
            )
        observation, reward, terminated, *rest = result
        info = rest.pop() if rest else {}
        if not hasattr(reward, "__float__") or not math.isfinite(reward):
            raise ReplyError(f"step() must give a finite number as the reward, not {reward!r:.80}")
        if any(isinstance(flag, str) for flag in (terminated, *rest)):
            raise EndingError(f"step() must give True or False as done, not text: {result!r:.80}")
        # Gym marks a time limit in the info, and only where the episode did not end anyway.
        timed_out = isinstance(info, Mapping) and info.get("TimeLimit.truncated")
        truncated = timed_out or (any(rest) and not terminated)
        done = terminated or truncated
        return read_turn("step", observation, info, reward=reward, done=done, truncated=truncated)

    def close(self) -> None:
        """Passed on, if the class has it."""
        if hasattr(self._instance, "close"):
            self._instance.close()


class UserClass(Environment):
    """The tasks are those of the class's tasks(), or else seeds."""

    def __init__(self, settings: Settings) -> None:
        seed_new_generators()
        seed_globals()
        self._make = load_factory(settings)
        seed_globals()  # the import may have brought NumPy
        instance = self._make()
        check_class(instance, settings.env_class)
        self.instructions = read_instructions(instance, {})
        self._list_tasks = find_member(instance, "tasks")
        self.has_digests = self._has_tasks = callable(self._list_tasks)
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

    def digests(self, split: str) -> list[str]:
        """By these, twinroll finds rows that are in both splits."""
        return [digest_task(*pair) for pair in self._listed[split]]

    def align(self, task_id: str, digest: str) -> None:
        """Rows may come in another order in each worker, and an id must name one row in all."""
        own = self._by_id.get(task_id)
        if digest != digest_task(task_id, own) and digest in self._by_digest:
            self._by_id[task_id] = self._by_digest[digest]

    def reset(self, task_id: str, seed: int) -> Start:
        """Each episode has a new instance, so that none sees what another left behind."""
        task, visit = None, (task_id, seed)
        if not self._has_tasks:
            seed = task_number(task_id, N_SEEDS)
        elif (task := self._by_id.get(task_id)) is None:
            raise UnknownTaskError(f"unknown task {task_id!r}: tasks() does not list it")
        seed_globals(task_id, seed)
        game = Game(self._make(), visit)
        try:
            return game.start(copy.deepcopy(task), seed, self.instructions)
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
                for index, task in enumerate(self._list_tasks(name))
            ]
            for split, name in self._split_names.items()
        }

    @functools.cached_property
    def _by_id(self) -> dict[str, Any]:
        return dict(pair for pairs in self._listed.values() for pair in pairs)

    @functools.cached_property
    def _by_digest(self) -> dict[str, Any]:
        return {digest_task(*pair): pair[1] for pairs in self._listed.values() for pair in pairs}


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
