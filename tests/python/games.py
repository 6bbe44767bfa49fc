"""Classes for env.name=python, each of a kind that users write."""

import os
import random


class Digits:
    """A digit wins and a letter loses. `loss` is how a letter is answered."""

    def __init__(self, loss="plain", pay=(0, 1), says=None, broken_every=0):
        self.loss, self.pay, self.says, self.broken_every = loss, pay, says, broken_every

    def reset(self, seed):
        if self.broken_every and seed % self.broken_every == 0:
            raise ConnectionError("no server")
        return f"Pick {seed}.", {"actions": ["1", "x"], "kind": "ab"[seed % 2]}

    def step(self, action):
        won = action.isdigit()
        if not won and self.loss == "raises":
            int(action)
        if not won and self.loss == "exits":
            os._exit(1)
        if not won and self.loss == "overflows":
            return "la " * 3000, 0, False
        if not won and self.loss == "waits":
            return "Again.", self.pay[0], False, {"actions": ["x"]}
        is_said = self.says == "always" or self.says == ("wins" if won else "losses")
        return "Marked.", self.pay[won], True, {"success": won} if is_said else {}


class Grades:
    def reset(self, seed):
        return "Pick.", {"actions": ["1", "2", "5"]}

    def step(self, action):
        return "Marked.", -int(action), True


class Judge:
    def reset(self, seed):
        self.n = 0
        return "A door.", {"task": "Open it.", "actions": ["pull", "push"], "room": 7}

    def step(self, action):
        self.n += 1
        if self.n == 1:
            return "It creaks.", 0.25, False, {"valid": action == "pull", "noise": 3, "note": "x"}
        parts = {"style": 0.5, "nan": float("nan")}
        return "It broke.", -1, True, {"noise": 5, "parts": parts, "broke": True, "score": 20}


class Personas:
    instructions = "Usual rules."

    def reset(self, seed):
        info = {"instructions": f"Told rules {seed}."} if seed % 3 == 0 else {}
        if seed % 3 == 1:
            self.instructions = f"Set rules {seed}."
        return f"Question {seed}?", info

    def step(self, action):
        return f"You said {action.encode().hex()}.", 0, False


class Rows:
    """The rows' order is another in each process, and two validation rows are trained on."""

    def __init__(self, order="set"):
        self.order = order

    def tasks(self, split):
        words = list({f"w{n}" for n in (range(30) if split == "train" else range(28, 34))})
        if self.order == "shuffled":
            random.SystemRandom().shuffle(words)
        return [{"word": word, "tags": {word}} if self.order != "words" else word for word in words]

    def reset(self, task):
        return f"{task} {random.random()}", {"actions": ["a", "b"]}

    def step(self, action):
        return "Marked.", 0, True


class Coin:
    def __init__(self, source):
        self.source = source

    def reset(self, seed):
        if self.source == "numpy":
            import numpy

            self.generator = numpy.random.default_rng(seed)
        else:
            self.generator = {"global": random, "own": random.Random(seed)}.get(self.source)
        start = (self.generator or random.SystemRandom()).random()
        return f"Coin {start}.", {"actions": ["flip"]}

    def step(self, action):
        return "Flipped.", (self.generator or random).random(), True


def wrapped():
    """Text and tasks in a wrapper, under another wrapper, over a game that has rules of its own."""
    import gymnasium

    class Core(gymnasium.Env):
        instructions = "Inner rules."
        observation_space = action_space = gymnasium.spaces.Text(9)

        def reset(self, *, seed=None, options=None):
            return f"Level {options['task']}.", {"actions": ["a", "b"]}

        def step(self, action):
            return "Done.", 0, True, False, {}

    class Worded(gymnasium.Wrapper):
        instructions = "Outer rules."

        def tasks(self, split):
            return [f"{split}-1"]

    return gymnasium.wrappers.TimeLimit(Worded(Core()), 5)
