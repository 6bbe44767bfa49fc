"""A worker whose episodes pass the same rooms at different times, and often win by chance. The
third breaks in its second turn."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "envs/workers"))

from twinroll_worker import Environment, Episode, Start, Turn, serve

ACTIONS = ["back", "on"]


class Walk(Episode):
    def __init__(self, breaks):
        self.room, self.breaks = 0, breaks

    def step(self, action):
        self.room += 1 if action == "on" else -1
        if self.breaks and abs(self.room) != 1:
            raise self.breaks("the floor gave way")
        won = self.room in (2, -3)
        return Turn(f"room {self.room}", ACTIONS, 10.0 * won + self.room - 3, won, won)


class Corridor(Environment):
    instructions = "Walk."

    def __init__(self, _settings):
        self.n_walks = 0

    def tasks(self, split):
        return [split]

    def reset(self, _task_id, _seed):
        self.n_walks += 1
        return Start(
            Walk({3: ConnectionError, 4: ValueError}.get(self.n_walks)),
            "get out",
            Turn("room 0", ACTIONS),
        )


serve(Corridor)
