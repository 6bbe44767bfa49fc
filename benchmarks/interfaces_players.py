"""The environments, agents and reward function that interfaces.py trains on. Run with `worker` or
`agent`, it is that kind of program."""

import json
import os
import sys
import time
import urllib.request
from pathlib import Path

WAIT_S = 0.1


class Room:
    def reset(self, seed: int) -> str:
        self.turn = 0
        return f"Room {seed}."

    def step(self, action: str) -> tuple[str, float, bool]:
        self.turn += 1
        return f"Turn {self.turn}.", len(action) % 2, False


class SlowRoom(Room):
    def step(self, action: str) -> tuple[str, float, bool]:
        time.sleep(WAIT_S)
        return super().step(action)


def score(completion_ids: list[list[int]], **_: object) -> list[float]:
    return [ids[0] % 2 for ids in completion_ids]


def solve(task: dict[str, object]) -> float:
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({"messages": task["prompt"]}).encode(),
        {
            "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}",
            "Content-Type": "application/json",
        },
    )
    with urllib.request.urlopen(request) as reply:
        return len(json.load(reply)["choices"][0]["message"]["content"]) % 2


def serve_rooms() -> None:
    sys.path.append(str(Path(__file__).resolve().parents[1] / "envs/workers"))
    from twinroll_worker import Environment, Episode, Start, Turn, serve

    class Visit(Episode):
        def step(self, action: str) -> Turn:
            return Turn(f"You did {action}.", reward=len(action) % 2)

    class Rooms(Environment):
        instructions = "Look around."

        def tasks(self, split: str) -> list[str]:
            return [f"{split} {i}" for i in range(100)]

        def reset(self, task_id: str, seed: int) -> Start:
            return Start(Visit(), task_id, Turn(f"Room {seed}."))

    serve(lambda _: Rooms())


if __name__ == "__main__":
    if sys.argv[1] == "worker":
        serve_rooms()
    else:
        print(json.dumps({"reward": solve(json.load(sys.stdin))}))
