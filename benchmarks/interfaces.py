#!/usr/bin/env python3
"""Times each command, the server and each kind of worker on an input and on ten times that input.

The model is tiny and random, so that the program's own costs are not hidden behind the model's.
Times are of whole commands, with their start. Name cases to run only those.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from growth import PLACES, THINGS, TWINROLL, Settings, write_bank

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
PLAYERS = Path(__file__).resolve().with_name("interfaces_players.py")
N_CLIENTS = 32

Work = Callable[[], object]
CASES: dict[str, tuple[int, str, Callable[[Path, int], Work]]] = {}


def write_words(seed: int, n_words: int) -> str:
    return " ".join(random.Random(seed).choices(THINGS + PLACES, k=n_words))


def write_chat(seed: int, n_messages: int = 1) -> list[dict[str, str]]:
    return [
        {"role": ("user", "assistant")[i % 2], "content": write_words(seed + i, 8)}
        for i in range(n_messages)
    ]


def write_lines(path: Path, items: Iterable[object]) -> Path:
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(item) + "\n" for item in items))
    return path


def run(*arguments: object, stdin: Path = Path("/dev/null")) -> None:
    with stdin.open("rb") as source:
        done = subprocess.run(
            [TWINROLL, *map(str, arguments)], stdin=source, capture_output=True, check=False
        )
    if done.returncode:
        raise SystemExit(f"interfaces.py: {done.stderr.decode()}")


def write_config(folder: Path, settings: Settings) -> Path:
    model = str(folder.parent / "tiny")
    dotted = {
        "model": model,
        "skills.embedder": model,
        "chat.format": "chatml",
        "device": "cpu",
        "method": "grpo",
        "run.dir": str(folder / "run"),
        "run.steps": 1,
        "eval.every": 0,
        "env.max_turns": 4,
        "rollout.tasks": 4,
        "rollout.response": "action",
        "rollout.max_response_tokens": 8,
        "rollout.max_prompt_tokens": 4096,
        **settings,
    }
    config: dict[str, object] = {}
    for key, value in dotted.items():
        section, _, name = key.rpartition(".")
        members = config.setdefault(section, {}) if section else config
        assert isinstance(members, dict)
        members[name] = value
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


def filter_lines(
    command: str, make: Callable[[int], Iterable[object]], folder: Path, n: int
) -> Work:
    model = ["--model", TOKENIZER if command == "tokenize" else folder.parent / "tiny"]
    more = {"generate": ["--max-tokens", "16"]}.get(command, [])
    if command in ("generate", "score"):
        more += ["--chat-format", "chatml"]
    return partial(run, command, *model, *more, stdin=write_lines(folder / "in.jsonl", make(n)))


def many_texts(n: int) -> Iterable[object]:
    return ({"text": write_words(i, 12)} for i in range(n))


def configured(command: str, make: Callable[[Path, int], Settings], folder: Path, n: int) -> Work:
    return partial(run, command, write_config(folder, make(folder, n)))


def own(name: str, player: str, folder: Path, n_tasks: int = 100) -> Settings:
    for split in "train", "validation":
        tasks = ({"prompt": write_chat(i), "id": f"{split} {i}"} for i in range(n_tasks))
        write_lines(folder / "tasks" / f"{split}.jsonl", tasks)
    settings = {"env.name": name, "env.data": str(folder / "tasks")}
    if player:
        return settings | {
            "env.class": f"{PLAYERS}:{player}",
            "env.command": [sys.executable, "-B"],
        }
    return settings | {"env.command": [sys.executable, "-B", str(PLAYERS), name]}


def train_groups(name: str, player: str, folder: Path, n: int) -> Work:
    return partial(
        run, "train", write_config(folder, {**own(name, player, folder), "rollout.tasks": n})
    )


def train_long_chat(folder: Path, n: int) -> Work:
    settings = {
        "rollout.history": "chat",
        "rollout.max_prompt_tokens": 1024,
        "rollout.tasks": 1,
        "rollout.group": 2,
        "env.max_turns": n,
    }
    return partial(
        run, "train", write_config(folder, {**own("python", "Room", folder), **settings})
    )


def play(folder: Path, n: int) -> Work:
    config = write_config(folder, {**own("python", "Room", folder), "env.max_turns": n})
    return partial(run, "play", config, "--task", 0, stdin=write_lines(folder / "in", range(n)))


def chats_for_sft(folder: Path, n: int) -> Settings:
    chats = ({"messages": write_chat(i, 2)} for i in range(n))
    return {"sft.data": str(write_lines(folder / "chats.jsonl", chats)), "sft.epochs": 1}


def on_run(arguments: str, make: Callable[[Path, int], Settings], folder: Path, n: int) -> Work:
    """RUN and OUT in the arguments stand for a run, which is trained first, and a new path."""
    run("train", write_config(folder, make(folder, n)))
    paths = {"RUN": folder / "run", "OUT": folder / "out"}
    return partial(run, *(paths.get(word, word) for word in arguments.split()))


def with_bank(folder: Path, n: int) -> Settings:
    bank = str(write_bank(folder / "bank.json", n))
    return {"method": "d2skill", "skills.init": bank, "skills.prune_every": 0, "rollout.tasks": 1}


def serve(folder: Path, n: int) -> Work:
    bodies = [json.dumps({"messages": write_chat(i), "max_tokens": 8}).encode() for i in range(n)]
    command: list[str | Path] = [TWINROLL, "serve", write_config(folder, {}), "serve.port=0"]

    def ask(url: str, body: bytes) -> None:
        headers = {"Content-Type": "application/json"}
        with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as reply:
            reply.read()

    def work() -> None:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            assert server.stdout
            url = server.stdout.readline().decode().strip() + "/chat/completions"
            try:
                with ThreadPoolExecutor(N_CLIENTS) as clients:
                    list(clients.map(partial(ask, url), bodies))
            finally:
                server.terminate()

    return work


CASES |= {
    "tokenize": (10_000, "lines", partial(filter_lines, "tokenize", many_texts)),
    "tokenize-long": (
        100_000,
        "words in a line",
        partial(filter_lines, "tokenize", lambda n: [{"text": write_words(0, n)}]),
    ),
    "tokenize-chat": (
        1001,
        "messages",
        partial(filter_lines, "tokenize", lambda n: [{"messages": write_chat(0, n)}]),
    ),
    "score": (300, "lines", partial(filter_lines, "score", many_texts)),
    "generate": (300, "lines", partial(filter_lines, "generate", many_texts)),
    "embed": (300, "lines", partial(filter_lines, "embed", many_texts)),
    "sft": (200, "chats", partial(configured, "sft", chats_for_sft)),
    "eval": (30, "tasks", partial(configured, "eval", lambda _, n: {"eval.tasks": n})),
    "play": (1000, "turns", play),
    "doctor": (10_000, "tasks", partial(configured, "doctor", partial(own, "dataset", "score"))),
    "report": (
        10,
        "steps",
        partial(
            on_run,
            "report RUN --out OUT",
            lambda _, n: {"run.steps": n, "rollout.tasks": 1, "env.max_turns": 1},
        ),
    ),
    "export": (3000, "skills", partial(on_run, "export RUN OUT", with_bank)),
    "skills-list": (3000, "skills", partial(on_run, "skills list RUN", with_bank)),
    "skills-query": (3000, "skills", partial(on_run, "skills query RUN --task mug", with_bank)),
    "skills-export": (
        3000,
        "skills",
        partial(on_run, "skills export RUN OUT --format skill-md", with_bank),
    ),
    "serve": (300, "requests", serve),
    "long-chat": (100, "turns", train_long_chat),
    "dataset-file": (
        10_000,
        "tasks",
        partial(configured, "train", partial(own, "dataset", "score")),
    ),
    "dataset": (16, "groups", partial(train_groups, "dataset", "score")),
    "class": (4, "groups", partial(train_groups, "python", "Room")),
    "waiting-class": (4, "groups", partial(train_groups, "python", "SlowRoom")),
    "worker": (4, "groups", partial(train_groups, "worker", "")),
    "agent-function": (4, "groups", partial(train_groups, "agent", "solve")),
    "agent-command": (2, "groups", partial(train_groups, "agent", "")),
}


def measure(root: Path, prepare: Callable[[Path, int], Work], n: int) -> float:
    work = prepare(Path(tempfile.mkdtemp(dir=root)), n)
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    print("| Case | Input | Seconds | At ten times that | Ratio |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as root:
        run("bench", "--save-model", Path(root, "tiny"), "bench.shape=tiny")
        for name in names:
            n, unit, prepare = CASES[name]
            small, large = (measure(Path(root), prepare, size) for size in (n, 10 * n))
            print(
                f"| {name} | {n:,} {unit} | {small:.2f} | {large:.2f} | {large / small:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
