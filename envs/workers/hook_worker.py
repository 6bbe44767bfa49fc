"""Calls the user's function of hook.advantage, as docs/advantage-hook.md describes it."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from twinroll_class_loader import import_file
from twinroll_seeding import seed_globals, seed_new_generators
from twinroll_worker import InputError, Message, answer_requests, as_number, greet


def load_function(given: str) -> Callable[[Any], Any]:
    source, _, name = given.rpartition(":")
    if not source.endswith(".py") or not name:
        raise InputError(f"expected FILE.py:FUNCTION, not {given}")
    module = import_file(Path(source).absolute(), python_key="hook.python")
    function: Callable[[Any], Any] | None = getattr(module, name, None)
    if not callable(function):
        found = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise InputError(f"{source} has no function {name}; it has {', '.join(found) or 'none'}")
    try:
        inspect.signature(function).bind([])
    except TypeError as error:
        raise InputError(f"{name} must take one argument, the episodes: {error}") from error
    return function


def to_json(value: Any) -> Any:
    """Lists, finite numbers and None, from arrays and tensors too. All else becomes its repr."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, (list, tuple)):
        return [to_json(item) for item in value]
    if (number := as_number(value)) is not None and math.isfinite(number):
        return number
    return None if value is None else f"{value!r:.80}"


class HookServer:
    _function: Callable[[Any], Any]  # from the handshake on

    def answer(self, request: Message) -> Message:
        seed_globals(request.get("seed"))
        if request["op"] == "hello":
            return greet(request, self._load)
        return {"result": to_json(self._function(request["argument"]))}

    def _load(self, settings: Message) -> Message:
        self._function = load_function(settings["function"])
        return {}


if __name__ == "__main__":
    seed_new_generators()
    answer_requests(HookServer().answer)
