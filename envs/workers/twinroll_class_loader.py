"""Finds the class or the Gymnasium id that env.class names, and imports a user's file."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import json
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from twinroll_worker import InputError, Settings, describe


def load_factory(settings: Settings) -> Callable[[], Any]:
    """A function that makes a new instance, with env.options as its keyword arguments."""
    options = read_options(settings.options)
    source, _, name = settings.env_class.rpartition(":")
    if source:
        module = import_source(source)
    elif name.endswith(".py"):
        raise InputError(f"env.class needs the class's name too, as in {name}:NAME")
    else:
        return _gymnasium_factory(name, options)

    if hasattr(module, name):
        return _class_factory(getattr(module, name), name, options)
    if "gymnasium" in sys.modules:  # the module may have registered the name
        return _gymnasium_factory(name, options)
    found = [key for key, value in vars(module).items() if hasattr(value, "step")]
    raise InputError(f"env.class: {source} has no {name}; it has {', '.join(found) or 'no class'}")


def import_source(source: str) -> ModuleType:
    """The FILE.py or MODULE of env.class."""
    if source.endswith(".py"):
        return import_file(Path(source).absolute(), "env.command", "env.class: ")
    return _import_module(source)


def read_options(options: Mapping[str, str]) -> dict[str, Any]:
    """Each value as JSON, where it is that."""
    return {name: _read_value(text) for name, text in options.items()}


def _read_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _class_factory(make: Any, name: str, options: dict[str, Any]) -> Callable[[], Any]:
    try:
        inspect.signature(make).bind(**options)
    except TypeError as error:
        raise InputError(f"cannot call {name} with env.options: {error}") from error
    return functools.partial(make, **options)


def _gymnasium_factory(name: str, options: dict[str, Any]) -> Callable[[], Any]:
    return functools.partial(_import_module("gymnasium").make, name, **options)


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise _not_installed(error, "env.command") from error


def import_file(path: Path, python_key: str, prefix: str = "") -> ModuleType:
    """Errors name the setting that chooses the interpreter, or begin with `prefix`."""
    if not path.is_file():
        raise InputError(f"{prefix}there is no file {path}")
    sys.path.insert(0, str(path.parent))
    name = f"_user_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except ModuleNotFoundError as error:
        raise _not_installed(error, python_key) from error
    return module


def _not_installed(error: ModuleNotFoundError, python_key: str) -> InputError:
    return InputError(
        f"{describe(error)}, in {sys.executable}. To use another Python, name it in {python_key}"
    )
