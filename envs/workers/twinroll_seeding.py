"""Makes the random draws of a user's code repeatable."""

from __future__ import annotations

import random
import sys
import tempfile
from typing import Any


def seed_globals(*key: object) -> None:
    """Episodes and groups share a process, so each call starts the shared generators afresh."""
    random.seed(repr(key))
    if "numpy" in sys.modules:
        generators = sys.modules["numpy"].random
        generators.seed(random.getrandbits(32))
        generators.bit_generator.randbits = random.getrandbits  # as in seed_new_generators


def seed_new_generators() -> None:
    """Generators that are made with no seed take it from `random`, and not from the system."""
    tempfile.mktemp()  # so that tempfile has made its own, and names stay unique
    seed = random.Random.seed

    def seed_from_globals(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, random.getrandbits(64) if a is None else a, version)

    random.Random.seed = seed_from_globals  # type: ignore[method-assign]
