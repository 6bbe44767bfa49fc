"""Usage: check_episode.py PROGRAM NAME key=value...

Lists an environment's tasks and plays the first validation task, badly but through all its parts.
"""

import json
import subprocess
import sys
import tempfile
from typing import Any

MAX_TURNS = 3
PATIENCE_S = 86400  # the first start may have a large index to build


def choose_action(name: str, turns: list[dict[str, Any]]) -> str:
    task, actions = turns[0]["task"], turns[-1]["actions"]
    if name == "webshop":  # the last button of a results page is a product
        return [f"search[{task}]", "".join(actions[-1:]), "click[buy now]"][len(turns) - 1]
    if name == "search":
        return f"<search>{task}</search>" if len(turns) == 1 else "<answer>none</answer>"
    return str(actions[0]) if actions else "look around"


def play(command: list[str], name: str, task_id: str) -> list[dict[str, Any]]:
    command = [*command, "--json", "--task", task_id]
    pipe = subprocess.PIPE
    turns = []
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8") as game:
        assert game.stdin and game.stdout
        for line in game.stdout:
            turns.append(json.loads(line))
            if turns[-1]["done"] or len(turns) > MAX_TURNS:
                break
            print(" ".join(choose_action(name, turns).split()), file=game.stdin, flush=True)
    if game.returncode:
        sys.exit(f"setup-env: the episode of {task_id} failed")
    return turns


def main() -> None:
    program, name, *settings = sys.argv[1:]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as config:
        json.dump({"env.timeout_s": PATIENCE_S}, config)
        config.flush()
        command = [program, "play", config.name, *settings]
        listing = subprocess.run(
            [*command, "--list"], stdout=subprocess.PIPE, encoding="utf-8", check=False
        )
        if listing.returncode:
            sys.exit(f"setup-env: {name} does not start")
        tasks = [line.partition("\t") for line in listing.stdout.split("\n") if line]
        validation = [task_id for split, _, task_id in tasks if split == "validation"]
        turns = play(command, name, validation[0])
    print(
        f"{len(tasks) - len(validation)} tasks to train on and {len(validation)} to validate. "
        f"Played {len(turns) - 1} turns of {validation[0]}: {turns[0]['task']}",
        file=sys.stderr,
    )


if __name__ == "__main__":
    main()
