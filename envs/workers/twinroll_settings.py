"""Reads env.options and numbered splits, for the shipped workers."""

from __future__ import annotations

import re
from collections.abc import Sequence

from twinroll_worker import InputError, Settings, UnknownTaskError


def choose_options(settings: Settings, **choices: Sequence[str]) -> dict[str, str]:
    """The value of each named option, which is its first choice unless the user gave another."""
    for name, value in settings.options.items():
        if name not in choices:
            raise InputError(f"env.options: {name} is not one of {', '.join(choices)}")
        if value not in choices[name]:
            raise InputError(
                f"env.options: {name} is one of {', '.join(choices[name])}, not {value!r}"
            )
    return {name: settings.options.get(name, values[0]) for name, values in choices.items()}


def numbered_splits(
    settings: Settings, train: str, validation: str, n_tasks: int
) -> dict[str, range]:
    """The numbers below `n_tasks` in each split. A split is START:END, by default the one given."""
    first = _read_range("env.train_split", settings.train_split or train, n_tasks)
    second = _read_range("env.val_split", settings.val_split or validation, n_tasks)
    if shared := range(max(first.start, second.start), min(first.stop, second.stop)):
        raise InputError(
            f"env.train_split and env.val_split both hold tasks {shared[0]} to {shared[-1]}"
        )
    return {"train": first, "validation": second}


def task_number(task_id: str, n_tasks: int) -> int:
    """The number that is a task's id."""
    if re.fullmatch("[0-9]{1,10}", task_id) and int(task_id) < n_tasks:
        return int(task_id)
    raise UnknownTaskError(f"unknown task {task_id!r}: an id is a number below {n_tasks}")


def _read_range(key: str, text: str, n_tasks: int) -> range:
    match = re.fullmatch("([0-9]{1,10}):([0-9]{0,10})", text)
    if not match:
        raise InputError(f"{key}: {text!r} is not a range of task numbers, such as 0:500 or 500:")
    return range(n_tasks)[int(match[1]) : int(match[2] or n_tasks)]
