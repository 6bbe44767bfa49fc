"""Talks to a shipped worker, one request at a time."""

import itertools
import json
import os
import subprocess
from pathlib import Path

import pytest
from program import ROOT

CACHE = Path(
    os.environ.get("TWINROLL_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "twinroll")
)


def worker_variables():
    """As twinroll sets them for a benchmark's worker."""
    return {**os.environ, "PYTHONPATH": str(ROOT / "envs/workers")}


def installed_python(name):
    python = CACHE / name / "bin/python"
    if not python.exists():
        pytest.skip(f"{name} is not installed: run tools/setup-env {name} --packages-only")
    return python


class Worker:
    def __init__(self, name, **settings):
        command = [installed_python(name), ROOT / f"envs/{name}/{name}_worker.py"]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, encoding="utf-8", env=worker_variables()
        )
        self.numbers = itertools.count()
        self.greeting = self.ask("hello", protocol=1, settings=settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def ask(self, op, **members):
        """The reply less its id, or None if the worker has ended."""
        number = next(self.numbers)
        request = json.dumps({"op": op, "id": number, **members}, default=str)
        print(request, file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline() or "null")
        assert reply is None or reply.pop("id") == number
        return reply

    def tasks(self, split):
        return self.ask("tasks", split=split)["tasks"]

    def play_in_turns(self, games):
        """The replies of each (task, actions). Each game starts a turn after the one before it."""
        episodes = [next(self.numbers) for _ in games]
        replies = [[] for _ in games]
        for tick in range(len(games) + max(len(actions) for _, actions in games)):
            for i, (task_id, actions) in enumerate(games):
                if tick == i:
                    reply = self.ask("reset", episode=episodes[i], task_id=task_id, seed=tick)
                elif 0 < tick - i <= len(actions):
                    reply = self.ask("step", episode=episodes[i], action=actions[tick - i - 1])
                else:
                    continue
                assert "error" not in reply, reply
                replies[i].append(reply)
        for episode in episodes:
            assert self.ask("release", episode=episode) == {}
        return replies

    def play(self, task_id, actions):
        return self.play_in_turns([(task_id, actions)])[0]
