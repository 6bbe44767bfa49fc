"""Runs twinroll for the study, and keeps each result so that nothing is computed twice."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from program import Program, Record, Settings, read_lines, write_json

Item = TypeVar("Item")


@dataclass(frozen=True)
class Jobs:
    program: Program
    folder: Path

    def side_by_side(self, work: Callable[[Item], Record], items: Iterable[Item]) -> list[Record]:
        """One job for each core."""
        pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        try:
            return list(pool.map(work, items))
        finally:
            pool.shutdown(cancel_futures=True)

    def run(self, name: str, command: list[str]) -> list[Record]:
        log = self.folder / f"{name}.log"
        with log.open("a") as errors:
            done = subprocess.run(
                command, cwd=self.folder, stdout=subprocess.PIPE, stderr=errors, check=False
            )
        if done.returncode:
            sys.exit(f"{name} failed; see {log}:\n{log.read_text().splitlines()[-1]}")
        return read_lines(done.stdout.decode())

    def once(self, name: str, settings: Settings, work: Callable[[], Record]) -> Record:
        path = self.folder / f"{name}.json"
        asked = {"settings": dict(settings), "overrides": list(self.program.overrides)}
        if not path.exists():
            sys.stderr.write(f"{name} ...\n")
            write_json(path, {**asked, **work()})
        result: Record = json.loads(path.read_text())
        if any(result[key] != value for key, value in asked.items()):
            sys.exit(f"{path} was made with other settings; give this study its own folder")
        return result
