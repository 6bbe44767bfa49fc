"""Games whose episodes differ in length, for test_staleness.py."""

import os
import random
import time
from pathlib import Path


class Walk:
    """Ends on `stop`, or once it has gone far enough. With a `log`, it notes every call there."""

    def __init__(self, wait=0, log=None):
        self.wait, self.log = float(wait), log

    def tasks(self, split):
        return [f"{split} {n}" for n in range(7)]

    def note(self, word):
        time.sleep(random.SystemRandom().random() * self.wait)
        if self.log:
            with Path(self.log).open("a") as file:
                file.write(word + "\n")

    def reset(self, task, seed):
        self.note("reset")
        self.place, self.goal = 0, 2 + int(task[-1])
        return "At 0.", {"task": f"Go to {self.goal}.", "actions": self.actions()}

    def actions(self):
        return ["go", "run", "back", "look", "stop"][: 5 if self.place > 1 else 4]

    def look(self):
        return f"At {self.place}."

    def step(self, action):
        self.note("step")
        self.place += {"go": 1, "run": 2, "back": -1}.get(action, 0)
        won = self.place >= self.goal
        info = {"actions": self.actions(), "success": won}
        return self.look(), won + 0.1 * (action == "look"), won or action == "stop", info


class Brief(Walk):
    def step(self, action):
        return "Done.", float(action == "go"), True


class Brittle(Brief):
    def step(self, action):
        if action != "back":
            return super().step(action)
        self.note("broken")
        raise ValueError(action)


class Unrepeatable(Walk):
    def look(self):
        return f"At {self.place}, in {os.urandom(2).hex()}."


class Expiring(Walk):
    """Its episodes do not outlast a validation, as a remote session might not."""

    def reset(self, task, seed):
        self.is_training = task.startswith("train")
        if not self.is_training:
            self.note("validation")
        self.era = self.count_validations()
        return super().reset(task, seed)

    def count_validations(self):
        return Path(self.log).read_text().count("validation") if Path(self.log).exists() else 0

    def step(self, action):
        if self.is_training and self.count_validations() != self.era:
            self.note("expired")
            raise TimeoutError("the session has expired")
        return super().step(action)


class Lopsided:
    """Two of its four tasks last eight turns, and the others one. Each rank notes its steps."""

    def __init__(self, log):
        self.log = log

    def tasks(self, split):
        return [f"{split} {n}" for n in range(4)]

    def reset(self, task, seed):
        self.left = 8 if task[-1] in "01" else 1
        return "Begin.", {"task": task, "actions": ["a", "b"]}

    def step(self, action):
        with Path(self.log).open("a") as file:
            file.write(f"{os.getpid()}\n")
        self.left -= 1
        return f"{self.left} left.", float(action == "a"), self.left == 0, {"actions": ["a", "b"]}
