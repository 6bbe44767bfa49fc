"""A whole environment, with no import of twinroll: find a hidden number from hints."""

import random
from typing import Any


class Guess:
    instructions = "You look for a hidden number. Each wrong guess earns a hint."

    def __init__(self, highest: int = 9) -> None:  # env.options=["highest=20"] changes it
        self.highest = highest

    def reset(self, seed: int) -> tuple[str, dict[str, Any]]:
        self.secret = random.Random(seed).randint(1, self.highest)
        self.untried = [str(number) for number in range(1, self.highest + 1)]
        task = f"Find my number, from 1 to {self.highest}."
        return "Make a guess.", {"task": task, "actions": self.untried}

    def step(self, action: str) -> tuple[str, float, bool, dict[str, Any]]:
        if action not in self.untried:
            return "Guess a number that you have not tried.", 0, False, {"actions": self.untried}
        if int(action) == self.secret:
            return "That is it.", 1, True, {"success": True}
        self.untried.remove(action)
        hint = "higher" if self.secret > int(action) else "lower"
        return f"It is {hint} than {action}.", 0, False, {"actions": self.untried}
