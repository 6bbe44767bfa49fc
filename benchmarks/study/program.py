"""The study's twinroll commands."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TWINROLL = Path(os.environ.get("TWINROLL_BUILD", HERE.parents[1] / "build"), "twinroll").absolute()

Record = dict[str, Any]
Settings = Mapping[str, object]


def read_lines(text: str) -> list[Record]:
    return [json.loads(line) for line in text.splitlines()]


def write_json(path: Path, value: object) -> None:
    """The file appears whole or not at all."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(value, indent=1) + "\n")
    partial.replace(path)


@dataclass(frozen=True)
class Program:
    config: Path
    overrides: tuple[str, ...]  # the user's, which win over the study's

    def command(self, name: str, settings: Settings) -> list[str]:
        pairs = [
            f"{key}={json.dumps(value) if isinstance(value, bool | list) else value}"
            for key, value in settings.items()
        ]
        return [str(TWINROLL), name, str(self.config), *pairs, *self.overrides]
