"""The worker's side of twinroll's protocol, which docs/own-environment.md defines.

Subclass Environment and Episode, and call serve(). Needs only the standard library.
"""

from __future__ import annotations

import ast
import contextlib
import itertools
import json
import math
import numbers
import os
import re
import resource
import sys
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, BinaryIO

PROTOCOL = 1
MAX_INFO_NAMES = 64  # twinroll reads no more
LEAST_WAIT_S = 0.02  # two ticks of the clock that counts processor time
MOST_BUSY = 0.1  # share of a request that counts as a wait

Message = dict[str, Any]

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class InputError(Exception):
    """A mistake of the user's, which is reported as worded, with no traceback."""


class UnknownTaskError(InputError):
    """Raised by Environment.reset for an id that names no task."""


class BusyError(InputError):
    """Raised by Environment.reset while others hold all of its capacity. It is then tried again."""


class ReplyError(InputError):
    """The environment gave something that is no reply, which is not the action's fault."""


class EndingError(ReplyError):
    """It did not say True or False of an ending or a win. This stops the run."""


@dataclass(frozen=True)
class Settings:
    """env.data, env.train_split, env.val_split and env.options, and what shipped workers need."""

    data: str = ""
    train_split: str = ""
    val_split: str = ""
    options: Mapping[str, str] = field(default_factory=dict)
    cache: str = ""
    env_class: str = ""
    webshop_code: str = ""
    scienceworld_task: str = ""
    url: str = ""
    timeout_s: float = 120


@dataclass(frozen=True)
class Turn:
    """What the agent sees. `done` means won or lost; twinroll counts the turns itself.

    `score` is the episode's partial credit so far, for benchmarks that report it beside success.
    `truncated` says that a time limit, and no ending, is why it is done. `valid` is false if the
    last action could not be used. The numbers in `info` go into the metrics. `state_id`, as
    text, names the true state for credit on the state graph.
    """

    observation: str
    actions: Sequence[str] = ()
    reward: float = 0.0
    done: bool = False
    success: bool | None = None  # None does not say
    score: float | None = None
    truncated: bool = False
    valid: bool = True
    info: Mapping[Any, Any] = field(default_factory=dict)
    state_id: object = None


class Episode(ABC):
    """One playthrough. Many are alive at once, but only one call runs at a time."""

    @abstractmethod
    def step(self, action: str) -> Turn:
        """Takes any text, admissible or not."""

    def close(self) -> None:  # noqa: B027 - optional
        """Called once, whether or not the episode ended."""


@dataclass(frozen=True)
class Start:
    """A new episode, its task sentence and its first turn. Results are broken down by `kind`.

    `instructions`, if given, replace the environment's for this episode.
    """

    episode: Episode
    task: str
    turn: Turn
    kind: str | None = None
    instructions: str | None = None


class Environment(ABC):
    """The tasks that one worker serves. The attributes are those of the handshake."""

    instructions: str
    action_open = "<action>"
    action_close = "</action>"
    stops: Sequence[str] = ()
    shares_tasks = False
    has_digests = False
    has_capacity = False

    @abstractmethod
    def tasks(self, split: str) -> Sequence[str]:
        """The ids of "train" or "validation", in an order that never changes."""

    @abstractmethod
    def reset(self, task_id: str, seed: int) -> Start:
        """One task and seed must give one start state, with or without a call to tasks()."""

    def digests(self, split: str) -> Sequence[str]:
        """With `has_digests`: a short text for each task, equal only where their contents are."""
        return ()

    def capacity(self) -> int:
        """With `has_capacity`: how many episodes all workers together may hold at once."""
        return 1

    def align(self, task_id: str, digest: str) -> None:  # noqa: B027 - optional
        """Before a reset: the digest that the worker which listed the tasks gave for this id."""


def serve(create: Callable[[Settings], Environment]) -> None:
    """Answers requests until stdin ends. An exception costs only the request that raised it.

    From here on, all that is printed goes to stderr, so import noisy libraries inside `create`.
    """
    answer_requests(_Server(create).answer)


def answer_requests(answer: Callable[[Message], Message]) -> None:
    """The loop of serve(), for any kind of worker."""
    requests, replies = claim_standard_streams()
    waits = _Waits()
    for line in requests:
        request = json.loads(line)
        waits.begin()
        try:
            reply = encode({"id": request["id"], **answer(request), **waits.report()})
        except Exception as error:
            reply = encode({"id": request["id"], **error_message(error), **waits.report()})
        replies.write(reply)
        replies.flush()


def error_message(error: Exception) -> Message:
    """The members of a reply that reports it."""
    return {
        "error": describe(error),
        "unknown_task": isinstance(error, UnknownTaskError),
        "outage": isinstance(error, ReplyError) or _lost_connection(error),
        "fatal": isinstance(error, EndingError),
        "busy": isinstance(error, BusyError),
    }


def list_threads(pid: int) -> Iterator[list[str]]:
    """For each thread of a process and of its descendants, `stat` from the state on."""
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            yield (thread / "stat").read_text().rpartition(")")[2].split()
            for child in (thread / "children").read_text().split():
                yield from list_threads(int(child))


class _Waits:
    """Tells sleeping from computing, which a child process may do too."""

    PARENT, USER_TICKS, SYSTEM_TICKS = 1, 11, 12

    def __init__(self) -> None:
        self._children_s = 0.0
        self.begin()

    def begin(self) -> None:
        self._start, self._own = time.monotonic(), resource.getrusage(resource.RUSAGE_SELF)

    def report(self) -> Message:
        """Children's work is costly to read, so all since the last slow request counts as this
        one's, which errs towards computing."""
        elapsed = time.monotonic() - self._start
        if elapsed < LEAST_WAIT_S:
            return {}
        own, ended = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        n_ticks = sum(
            int(stat[self.USER_TICKS]) + int(stat[self.SYSTEM_TICKS])
            for stat in list_threads(os.getpid())
            if int(stat[self.PARENT]) != os.getppid()
        )
        children_s = n_ticks / os.sysconf("SC_CLK_TCK") + ended.ru_utime + ended.ru_stime
        own_s = own.ru_utime + own.ru_stime - self._own.ru_utime - self._own.ru_stime
        busy_s, self._children_s = own_s + children_s - self._children_s, children_s
        has_slept = own.ru_nvcsw > self._own.ru_nvcsw and busy_s < MOST_BUSY * elapsed
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        memory = pages * resource.getpagesize() + ended.ru_maxrss * 1024
        return {"waited_s": elapsed, "memory": memory} if has_slept else {}


def greet(request: Message, load: Callable[[Message], Message]) -> Message:
    """Answers the handshake. `load` takes its settings, and gives what else the reply holds."""
    if request["protocol"] != PROTOCOL:
        raise InputError(f"it speaks protocol {PROTOCOL}, not {request['protocol']}")
    return {"protocol": PROTOCOL, **load(request["settings"]), "sources": _find_sources()}


def _lost_connection(error: BaseException | None) -> bool:
    """HTTP clients raise errors of their own, from the system's."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, ConnectionError) or type(error).__name__ == "gaierror":
            return True
        seen.add(id(error))
        reason = getattr(error, "reason", None)
        error = (
            reason if isinstance(reason, BaseException) else error.__cause__ or error.__context__
        )
    return False


def describe(error: Exception) -> str:
    """An exception in one line, with the place that raised it and the calls that led there."""
    if isinstance(error, InputError):
        return str(error)
    # The last line reached in each file, the innermost first.
    lines = {frame.filename: frame.lineno for frame in traceback.extract_tb(error.__traceback__)}
    places = [f"{os.path.basename(path)}:{n}" for path, n in lines.items() if path != __file__]
    callers = f", called from {', '.join(places[-2::-1])}" if len(places) > 1 else ""
    return f"{type(error).__name__}: {error}{f' ({places[-1]})' if places else ''}{callers}"


class _Server:
    _environment: Environment  # from the handshake on

    def __init__(self, create: Callable[[Settings], Environment]) -> None:
        self._create = create
        self._episodes: dict[int, Episode] = {}

    def answer(self, request: Message) -> Message:
        op = request["op"]
        if op == "hello":
            return greet(request, self._load)
        if op == "tasks":
            return {"tasks": list(self._environment.tasks(request["split"]))}
        if op == "digests":
            return {"digests": list(self._environment.digests(request["split"]))}
        if op == "capacity":
            return {"capacity": self._environment.capacity()}
        if op == "reset":
            if "digest" in request:
                self._environment.align(request["task_id"], request["digest"])
            start = self._environment.reset(request["task_id"], request["seed"])
            self._episodes[request["episode"]] = start.episode
            about = {"task": start.task, "kind": start.kind, "instructions": start.instructions}
            return {**about, **turn_message(start.turn)}
        if op == "step":
            return turn_message(self._episodes[request["episode"]].step(request["action"]))
        if op == "release":
            if request["episode"] in self._episodes:  # not if its reset failed
                self._episodes.pop(request["episode"]).close()
            return {}
        raise InputError(f"unknown op {op!r}")

    def _load(self, given: Message) -> Message:
        known = {member.name for member in fields(Settings)}
        settings = {name: value for name, value in given.items() if name in known}
        self._environment = environment = self._create(Settings(**settings))
        return {
            "instructions": environment.instructions,
            "action_open": environment.action_open,
            "action_close": environment.action_close,
            "stops": list(environment.stops),
            "shares_tasks": environment.shares_tasks,
            "has_digests": environment.has_digests,
            "has_capacity": environment.has_capacity,
        }


def _find_imports(path: Path) -> Iterator[str]:
    """The files that a file's import statements may load, whether or not they have run."""
    try:
        tree = ast.parse(path.read_bytes() if path.suffix == ".py" else b"")
    except (OSError, SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
            roots = list(path.parents)[level - 1 : level] if level else map(Path, sys.path)
            for root, alias in itertools.product(roots, node.names):
                stem = root
                for part in filter(None, f"{module}.{alias.name}".split(".")):
                    stem /= part
                    yield from filter(os.path.isfile, (f"{stem}.py", f"{stem}/__init__.py"))


def _find_sources() -> list[str]:
    """The files, loaded or imported later, that are not Python's, a package's or twinroll's."""
    folders = tuple(
        os.path.dirname(os.path.realpath(path)) + "/" for path in (os.__file__, __file__)
    )
    # vars() wakes no lazy module.
    names = [vars(m).get("__file__") for m in list(sys.modules.values()) if hasattr(m, "__dict__")]
    own: set[str] = set()
    while names:
        name = names.pop()
        if not isinstance(name, str) or "-packages/" in name:
            continue
        path = os.path.realpath(name)
        if path not in own and not path.startswith(folders):
            own.add(path)
            names += _find_imports(Path(path))
    return sorted(own)


def as_number(value: Any) -> float | None:
    """A number or a truth value, NumPy's and PyTorch's scalars too; None for anything else."""
    if isinstance(value, numbers.Real) or getattr(value, "shape", None) == ():
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return None if isinstance(value, (str, bytes)) else float(value)
    return None


def _read_success(value: Any) -> bool | None:
    if value is not None and as_number(value) not in (0, 1):
        raise EndingError(f"success must be True or False, not {value!r:.80}")
    return None if value is None else bool(value)


def _find_numbers(info: Mapping[Any, Any], nested: bool = False) -> Iterator[tuple[str, float]]:
    """A dict inside gives its numbers as OUTER/INNER."""
    for name, value in info.items():
        if isinstance(value, Mapping) and not nested:
            yield from ((f"{name}/{key}", x) for key, x in _find_numbers(value, nested=True))
        elif (number := as_number(value)) is not None and math.isfinite(number):
            yield _NOT_TEXT.sub("\ufffd", str(name)), number


def turn_message(turn: Turn) -> Message:
    """The members of a step's reply. The conversions let NumPy's scalars through."""
    return {
        "observation": turn.observation,
        "actions": list(turn.actions),
        "reward": float(turn.reward),
        "done": bool(turn.done),
        "truncated": bool(turn.truncated),
        "success": _read_success(turn.success),
        "valid": bool(turn.valid),
        "info": dict(itertools.islice(_find_numbers(turn.info), MAX_INFO_NAMES)),
        "score": None if turn.score is None else float(turn.score),
        "state_id": None if turn.state_id is None else str(turn.state_id),
    }


def _repair(value: object) -> object:
    """Replaces NULs and lone surrogates, which the protocol cannot carry, with U+FFFD."""
    if isinstance(value, list):
        return [_repair(item) for item in value]
    return _NOT_TEXT.sub("\ufffd", value) if isinstance(value, str) else value


def encode(message: Message) -> bytes:
    """As a line of the protocol."""
    repaired = {key: _repair(value) for key, value in message.items()}
    return json.dumps(repaired, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def claim_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Moves the protocol to private descriptors, out of reach of C code and subprocesses too."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return requests, replies
