"""Calls the user's agent function or TRL reward functions, and reads what they return."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import json
import math
import os
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

from twinroll_class_loader import import_source, read_options
from twinroll_seeding import seed_globals, seed_new_generators
from twinroll_worker import InputError, Message, ReplyError, Turn, as_number, turn_message

Function = Callable[..., Any]
KEY_VARIABLE = "OPENAI_API_KEY"
HTTP_MODULES = ("httpx", "httpx2")  # which OpenAI's clients send through


@contextlib.contextmanager
def _explaining_withheld_key() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if KEY_VARIABLE not in str(error) or KEY_VARIABLE in os.environ:
            raise
        hint = f'a function gets that key only with env.pass_variables=["{KEY_VARIABLE}"]'
        raise InputError(f"{hint}: {error}") from error


@functools.cache
@_explaining_withheld_key()
def load_functions(names: str) -> list[Function]:
    """Of FILE.py:NAME or MODULE:NAME. NAME may be several, with commas, or that of a list."""
    source, _, listed = names.rpartition(":")
    if not source:
        raise InputError(f"env.class needs the function's name too, as in {names}:FUNCTION")
    seed_new_generators()
    seed_globals()
    module = import_source(source)
    functions: list[Any] = []
    for name in listed.split(","):
        found = getattr(module, name.strip(), None)
        functions += list(found) if isinstance(found, (list, tuple)) else [found]
        if not functions or not all(map(callable, functions)):
            raise InputError(f"env.class: {source} has no function {name}")
    return functions


def read_result(result: Any) -> Message:
    """An agent's: a number, or a dict with `reward` and perhaps `success` and other numbers."""
    given = dict(result) if isinstance(result, Mapping) else {"reward": result}
    reward = as_number(given.pop("reward", None))
    if reward is None or not math.isfinite(reward):
        raise ReplyError(f'the agent must end with {{"reward": NUMBER}}, not {result!r:.200}')
    success, score = given.pop("success", None), as_number(given.pop("score", None))
    score = score if score is not None and math.isfinite(score) else None
    return turn_message(Turn("", (), reward, True, success, score, info=given))


def _call(function: Function, offered: Mapping[str, Any], *arguments: Any) -> Any:
    """With those of the keywords that it takes."""
    taken = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values()):
        offered = {name: value for name, value in offered.items() if name in taken}
    result = function(*arguments, **offered)
    return (
        _event_loop().run_until_complete(_finish(result)) if inspect.isawaitable(result) else result
    )


async def _finish(result: Awaitable[Any]) -> Any:
    """A task that it leaves behind would make its calls in the next episode."""
    try:
        return await result
    finally:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for all jobs, since a client that outlives a job is tied to it."""
    return asyncio.new_event_loop()


@functools.cache
def _renew_keys(client: Any, base_url: str) -> None:
    """A client that outlives a job still has that job's key."""
    send = client.send

    @functools.wraps(send)
    def send_with_key(self: Any, request: Any, **options: Any) -> Any:
        if str(request.url).startswith(base_url + "/"):
            request.headers["Authorization"] = f"Bearer {os.environ[KEY_VARIABLE]}"
        return send(self, request, **options)

    client.send = send_with_key


def _play(settings: Message, job: Message) -> Message:
    os.environ[KEY_VARIABLE] = job["key"]
    for module in filter(None, map(sys.modules.get, HTTP_MODULES)):
        _renew_keys(module.Client, settings["base_url"])
        _renew_keys(module.AsyncClient, settings["base_url"])
    agent, *others = load_functions(settings["function"])
    if others:
        raise InputError(f"env.class names {1 + len(others)} functions, and an agent is one")
    offered = {"base_url": settings["base_url"], "api_key": job["key"], "seed": job["seed"]}
    wanted = {
        name: offered[name] for name in offered if name in inspect.signature(agent).parameters
    }
    options = read_options(settings["options"])
    return read_result(_call(agent, {**wanted, **options}, json.loads(job["task"])))


def _ignore(*_: Any, **__: Any) -> None:
    pass


def _name_functions(functions: list[Function]) -> dict[str, Function]:
    named: dict[str, Function] = {}
    for place, function in enumerate(functions, 1):
        inner = function.func if isinstance(function, functools.partial) else function
        name = getattr(inner, "__name__", type(inner).__name__)
        named[f"{name}_{place}" if name in named else name] = function
    return named


@_explaining_withheld_key()
def _mark(settings: Message, job: Message) -> Message:
    """Each function gets a batch of one. As in TRL, None is no reward, and the rest are summed."""
    row, text = json.loads(job["task"]), job["completion"]
    prompt = row.pop("prompt")
    completion = text if isinstance(prompt, str) else [{"role": "assistant", "content": text}]
    info: dict[str, Any] = {}
    offered = {
        **read_options(settings["options"]),
        **{column: [row.get(column)] for column in (*job["columns"], *row) if column != "prompt"},
        "prompts": [prompt],
        "completions": [completion],
        "completion_ids": [job["completion_ids"]],
        "log_metric": info.__setitem__,
        "log_extra": _ignore,
        "trainer_state": None,
    }
    total = 0.0
    for name, function in _name_functions(load_functions(settings["function"])).items():
        marks = _call(function, offered)
        if not hasattr(marks, "__len__") or isinstance(marks, (str, Mapping)) or len(marks) != 1:
            raise ReplyError(
                f"{name} must give a list with a reward for each completion, not {marks!r:.80}"
            )
        if marks[0] is None:
            continue
        reward = as_number(marks[0])
        if reward is None or not math.isfinite(reward):
            raise ReplyError(f"{name} must give finite numbers or None, not {marks[0]!r:.80}")
        info[name] = reward
        total += reward
    if not math.isfinite(total):
        raise ReplyError("the sum of the rewards is not finite")
    return turn_message(Turn("", reward=total, done=True, info=info))


def run_function(settings: Message, job: Message) -> Message:
    """The episode's last reply."""
    load_functions(settings["function"])
    seed_globals(job["task"], job["seed"])
    return (_play if settings["base_url"] else _mark)(settings, job)
