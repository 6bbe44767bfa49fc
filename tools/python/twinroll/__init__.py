"""Drives twinroll's program: train, follow the metrics, evaluate, serve and export.

A config is a path or a dict, and overrides are a dict of dotted keys. docs/python.md has examples.
"""

from __future__ import annotations

import contextlib
import inspect
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twinroll._program import PREFIX, Process, TwinrollError

__all__ = ["CONFIGS", "Run", "TwinrollError", "evaluate", "export", "serve", "train"]

CONFIGS = PREFIX / "share/twinroll/configs"
"""The shipped configs, such as CONFIGS / "quickstart.json"."""

Metrics = dict[str, float]
Settings = Mapping[str, Any]
Config = str | os.PathLike[str] | Settings

_FOLLOW_EVERY_S = 0.1
_DEFAULT_RUN_DIR = "runs/default"  # as in engine/run/run_config.c


@dataclass(frozen=True)
class Run:
    """A run folder. It stands for that wherever a path does."""

    folder: Path

    def __fspath__(self) -> str:
        return str(self.folder)

    def metrics(self) -> list[Metrics]:
        """A dict for each step so far."""
        *lines, _unfinished = (self.folder / "metrics.jsonl").read_bytes().split(b"\n")
        return [json.loads(line) for line in lines]


def _name(value: Any) -> str:
    """A path, or a class or function as FILE.py:NAME."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if not inspect.isclass(value) and not inspect.isfunction(value):
        raise TypeError(f"{value!r} is not a value for a setting")
    file = getattr(inspect.getmodule(value), "__file__", None)
    if not file or not value.__qualname__.isidentifier():
        raise TypeError(
            f"{value.__qualname__} must be at the top level of a .py file, for workers to import"
        )
    return f"{os.path.abspath(file)}:{value.__qualname__}"


def _assign(overrides: Settings | None) -> list[str]:
    plain = json.loads(json.dumps(dict(overrides or {}), default=_name))
    return [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in plain.items()
    ]


@contextlib.contextmanager
def _start(command: str, config: Config, overrides: Settings | None) -> Iterator[Process]:
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(config, Mapping):
            path = Path(folder, "config.json")
            path.write_text(json.dumps(dict(config), default=_name, indent=1))
            config = path
        process = Process(command, "--", os.fspath(config), *_assign(overrides))
        try:
            yield process
        finally:
            process.stop()


def _find_folder(config: Config, overrides: Settings) -> Path:
    try:
        given = config if isinstance(config, Mapping) else json.loads(Path(config).read_bytes())
        folder = overrides.get("run.dir") or given.get("run.dir") or given["run"]["dir"]
    except (OSError, ValueError, LookupError, AttributeError, TypeError):
        folder = overrides.get("run.dir") or _DEFAULT_RUN_DIR  # the program names a config's faults
    return Path(folder).expanduser().absolute()


class _Tail:
    """Reads what a file of metrics gains, or all of it again if resuming has cut it back."""

    def __init__(self, path: Path) -> None:
        self._path, self._start, self._last = path, 0, b""

    def read(self) -> list[Metrics]:
        if not self._path.exists():
            return []
        with self._path.open("rb") as file:
            file.seek(self._start)
            if file.read(len(self._last)) != self._last:
                self._start, self._last = file.seek(0), b""
            *lines, _unfinished = file.read().split(b"\n")
        for line in lines:
            self._start, self._last = self._start + len(self._last), line + b"\n"
        return [json.loads(line) for line in lines]


def train(
    config: Config,
    overrides: Settings | None = None,
    *,
    on_metrics: Callable[[Metrics], object] | None = None,
) -> Run:
    """Trains, or resumes. `on_metrics` gets each step's as it ends, after those of earlier runs.

    If it raises, or on Ctrl-C, the run is saved and stopped.
    """
    run = Run(_find_folder(config, overrides or {}))
    tail, last_step = _Tail(run.folder / "metrics.jsonl"), -1
    with _start("train", config, overrides) as process:
        is_over = False
        while on_metrics and not is_over:
            time.sleep(_FOLLOW_EVERY_S)
            is_over = process.popen.poll() is not None
            for metrics in tail.read():
                if metrics["step"] > last_step:
                    last_step = int(metrics["step"])
                    on_metrics(metrics)
        process.finish()
    return run


def evaluate(target: Config, overrides: Settings | None = None) -> Metrics:
    """The `val/` metrics of a run, a checkpoint or a config. Of several trials, the last's."""
    with _start("eval", target, overrides) as process:
        return dict(json.loads(process.finish().splitlines()[-1]))


@contextlib.contextmanager
def serve(target: Config, overrides: Settings | None = None) -> Iterator[str]:
    """Serves a run, an export, a config or a model within the block, and gives its base URL."""
    with _start("serve", target, {"serve.port": 0, **(overrides or {})}) as process:
        yield process.stdout.readline().strip() or process.finish()


def export(
    run: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    merge: bool = False,
    dtype: str | None = None,
) -> Path:
    """Writes the agent as a PEFT adapter or, with `merge`, as a whole model."""
    options = [*["--merge"] * merge, *(["--dtype", dtype] if dtype else [])]
    Process("export", *options, "--", os.fspath(run), os.fspath(folder)).finish()
    return Path(folder)
