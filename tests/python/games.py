"""Classes for env.name=python, each of a kind that users write."""

import importlib
import os
import random
import sys
import types
import urllib.error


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
        if not won and self.loss == "offline":
            raise urllib.error.URLError(ConnectionRefusedError())
        if not won and self.loss == "garbles":
            return None
        if won and self.says == "text":
            return "Marked.", 1, True, {"success": "yes"}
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
        info["task"] = question = f"Question {seed}?"
        return [question, f"{question}\n", f"Now answer: {question}"][seed // 3 % 3], info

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
    """Its generator lies two objects deep, as in a class that holds a Gymnasium game."""

    def __init__(self, source):
        self.source = source

    def reset(self, seed):
        makers = {
            "global": lambda: random,
            "own": lambda: random.Random(seed),
            "unseeded": random.Random,
            "entropy": random.SystemRandom,
            "numpy": lambda: sys.modules["numpy"].random.default_rng(seed),
            "numpy unseeded": lambda: sys.modules["numpy"].random.default_rng(None),
        }
        self.game = types.SimpleNamespace(core=types.SimpleNamespace(coin=makers[self.source]()))
        return f"Coin {self.game.core.coin.random()}.", {"actions": ["flip"]}

    def step(self, action):
        return "Flipped.", self.game.core.coin.random(), True


def coin(source):
    if "numpy" in source:
        importlib.import_module("numpy")
    return Coin(source)


class Marks:
    """Its one action earns half marks until a file exists, and then full marks."""

    def __init__(self, switch):
        self.switch = switch

    def reset(self, seed):
        return "Write.", {"actions": ["essay"]}

    def step(self, action):
        return "Marked.", 1 if os.path.exists(self.switch) else 0.5, True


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


class Essay:
    def reset(self, seed):
        return "Read this. " * 250, {"task": "Read."}

    def step(self, action):
        return "Done.", len(action) % 2, True
