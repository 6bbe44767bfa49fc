"""A noisy worker for the tests: count to the task's number, an "up" at a time."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "envs/workers"))

from forked_episode import ForkedEpisode
from twinroll_worker import Environment, Episode, Start, Turn, UnknownTaskError, serve


def make_noise():
    print("from Python", flush=True)
    libc = ctypes.CDLL(None)
    libc.puts(b"from C")
    libc.fflush(None)
    subprocess.run(["sh", "-c", "echo from a subprocess; cat"], check=True)


class Count(Episode):
    def __init__(self, goal):
        self.goal, self.count = goal, 0

    def step(self, action):
        make_noise()
        if action == "raise":
            raise KeyError("mug")
        if action == "die":
            print("last words", flush=True)
            os._exit(9)
        if action == "garble":
            return Turn("a\0b\ud800\\u0000")
        if action == "nan":
            return Turn("", reward=float("nan"))
        self.count += action == "up"
        won = self.count == self.goal
        return Turn(f"{action} -> {self.count}", ["up", "wait"], 0.1 * won, won, won)


class Counting(Environment):
    instructions = "Count."

    def __init__(self, _settings):
        make_noise()

    def tasks(self, split):
        return ["1", "2"] if split == "train" else ["3", "4", "5", "6", "7", "8"]

    def reset(self, task_id, seed):
        if task_id == "broken":
            raise OSError("disk on fire")
        if not task_id.isdigit():
            raise UnknownTaskError(f"{task_id} is not a number")
        episode = Count(int(task_id))
        if "--fork" in sys.argv:
            episode = ForkedEpisode(episode)
        return Start(episode, f"count to {task_id}", Turn(f"seed {seed}", ["up", "wait"]))


serve(Counting)
