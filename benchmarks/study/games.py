"""Two games from PyPI, put into words. Their rules and rewards are their own."""

from typing import Any

import gymnasium
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from minigrid.core.constants import IDX_TO_COLOR, IDX_TO_OBJECT

Info = dict[str, Any]


class Lake:
    """FrozenLake-v1 without slipping, on a random map of 4 by 4 for each task."""

    instructions = "You cross a frozen lake to the goal. Do not fall into a hole."
    MOVES = (("left", 0, -1), ("down", 1, 0), ("right", 0, 1), ("up", -1, 0))
    TILES = (("S", "ice"), ("F", "ice"), ("H", "hole"), ("G", "goal"))

    def reset(self, seed: int) -> tuple[str, Info]:
        self.rows = generate_random_map(size=4, seed=seed)
        self.game = gymnasium.make("FrozenLake-v1", desc=self.rows, is_slippery=False)
        self.actions = [name for name, _, _ in self.MOVES]
        place, _ = self.game.reset(seed=seed)
        return self.describe(place), {"task": "Reach the goal.", "actions": self.actions}

    def describe(self, place: int) -> str:
        row, column = divmod(place, 4)
        sides = []
        for name, down, right in self.MOVES:
            r, c = row + down, column + right
            tile = dict(self.TILES)[self.rows[r][c]] if 0 <= r < 4 and 0 <= c < 4 else "edge"
            sides.append(f"{name}: {tile}")
        return f"The goal is {3 - row} down and {3 - column} right. {', '.join(sides)}."

    def step(self, action: str) -> tuple[str, float, bool, Info]:
        place, reward, is_over, _, _ = self.game.step(self.actions.index(action))
        info = {"actions": self.actions, "success": reward == 1}
        return self.describe(place), float(reward), is_over, info


class GoTo:
    """BabyAI-GoToLocalS5N2-v0: face the named one of two objects, seeing only what lies ahead."""

    instructions = "You move in a small room, one step at a time."
    ACTIONS = ("turn left", "turn right", "go forward")

    def reset(self, seed: int) -> tuple[str, Info]:
        self.game = gymnasium.make("BabyAI-GoToLocalS5N2-v0")
        seen, _ = self.game.reset(seed=seed)
        return self.describe(seen), {"task": seen["mission"], "actions": self.ACTIONS}

    @staticmethod
    def describe(seen: Info) -> str:
        """The agent stands in the middle of the image's last row."""
        image = seen["image"]
        middle, last = len(image) // 2, len(image) - 1
        wall = next(
            n for n in range(1, last) if IDX_TO_OBJECT[image[middle, last - n, 0]] == "wall"
        )
        things = [f"a wall {wall} ahead"]
        for x, column in enumerate(image):
            for y, (kind, colour, _) in enumerate(column):
                if IDX_TO_OBJECT[kind] in ("ball", "box", "key"):
                    ways = {"ahead": last - y, "left": middle - x, "right": x - middle}
                    where = " and ".join(f"{n} {way}" for way, n in ways.items() if n > 0)
                    things.append(f"a {IDX_TO_COLOR[colour]} {IDX_TO_OBJECT[kind]} {where}")
        return f"You see {', '.join(things)}."

    def step(self, action: str) -> tuple[str, float, bool, Info]:
        seen, reward, is_over, is_late, _ = self.game.step(self.ACTIONS.index(action))
        info = {"actions": self.ACTIONS, "success": float(reward) > 0}
        return self.describe(seen), float(reward), is_over or is_late, info
