"""Times `twinroll serve`, and llama.cpp's server if it is on PATH, under the same multi-turn chats.
docs/throughput.md has the method.
"""

import argparse
import contextlib
import functools
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import llama_server
from gguf_model import find_model
from sides import TWINROLL, Failure, Json

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
N_THREADS = len(os.sched_getaffinity(0))
SYSTEM = (
    "You are a travel writer who has lived in many countries. You answer each question at length, "
    "in plain words and whole sentences. Give the reasons for your advice, say what it costs, and "
    "warn the reader of the mistakes that visitors often make. Never refuse to answer."
)
PLACES = "Lisbon Kyoto Nairobi Oslo Lima Hanoi Quebec Cairo Perth Krakow Havana Tbilisi".split()  # noqa: SIM905
TOPICS = "food markets museums hikes trains festivals beaches bridges gardens cafes".split()  # noqa: SIM905
QUESTION_TOKENS = 40  # at most, with the template's
# A unified cache without flash attention is five times slower than these.
LLAMA_VARIANTS = [("on", "--no-kv-unified"), ("on", "--kv-unified"), ("off", "--no-kv-unified")]

Server = Callable[[], contextlib.AbstractContextManager[str]]  # gives its base URL


@dataclass(frozen=True)
class Timing:
    speed: float  # sampled tokens a second
    first_replies: list[str]


@dataclass(frozen=True)
class Load:
    clients: int
    turns: int
    tokens: int

    @property
    def context(self) -> int:
        return len(SYSTEM) // 3 + self.turns * (QUESTION_TOKENS + self.tokens)

    def chat(self, url: str, client: int) -> list[Json]:
        rng = random.Random(client)
        messages, replies = [{"role": "system", "content": SYSTEM}], []
        for _ in range(self.turns):
            question = (
                f"{rng.randint(2, 99)} of us go to {rng.choice(PLACES)} for {rng.randint(2, 30)} "
                f"days. Tell us all about its {' and '.join(rng.sample(TOPICS, 2))}."
            )
            messages.append({"role": "user", "content": question})
            body = {"model": "m", "messages": messages, "max_tokens": self.tokens, "temperature": 0}
            request = urllib.request.Request(
                url + "/chat/completions",
                json.dumps(body).encode(),
                {"Content-Type": "application/json"},
            )
            with urllib.request.urlopen(request) as response:
                replies.append(json.load(response))
            content = replies[-1]["choices"][0]["message"]["content"]
            messages.append({"role": "assistant", "content": content})
        return replies

    def time(self, server: Server) -> Timing:
        with server() as url, ThreadPoolExecutor(self.clients) as pool:
            Load(1, 1, 2).chat(url, -1)  # reads the weights in
            start = time.monotonic()
            chats = list(pool.map(functools.partial(self.chat, url), range(self.clients)))
            seconds = time.monotonic() - start
        n_tokens = sum(reply["usage"]["completion_tokens"] for chat in chats for reply in chat)
        firsts = [chat[0]["choices"][0]["message"]["content"] for chat in chats]
        return Timing(n_tokens / seconds, firsts)


@contextlib.contextmanager
def twinroll(model: Path, precision: str) -> Iterator[str]:
    settings = ["serve.port=0", "device=cpu", f"precision={precision}", f"cpu.threads={N_THREADS}"]
    with subprocess.Popen(
        [TWINROLL, "serve", model, *settings],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            if not (url := process.stdout and process.stdout.readline().strip()):
                raise Failure(process.communicate()[1].strip(), 2)
            yield url
        finally:
            process.kill()


@contextlib.contextmanager
def llama(path: Path, load: Load, flash: str, cache: str) -> Iterator[str]:
    options = ["--threads", N_THREADS, "--gpu-layers", 0, "--flash-attn", flash, cache]
    options += ["--parallel", load.clients, "--ctx-size", load.clients * load.context]
    with llama_server.serving(path, path.with_suffix(".log"), *options) as url:
        yield url + "/v1"


def list_peers(model: Path, load: Load, weights: str, scratch: Path) -> dict[str, Server]:
    if not shutil.which(llama_server.LLAMA_SERVER):
        return {}
    path = llama_server.write_gguf(model, scratch / "model.gguf", weights)
    return {
        f"llama.cpp {weights}, --flash-attn {flash} {cache}": functools.partial(
            llama, path, load, flash, cache
        )
        for flash, cache in LLAMA_VARIANTS
    }


def race(load: Load, servers: dict[str, Server], n_rounds: int) -> dict[str, list[Timing]]:
    """The first server is ours. Of the others, only the fastest goes on after one round."""
    timings: dict[str, list[Timing]] = {name: [] for name in servers}
    for _ in range(n_rounds):
        for name, rounds in timings.items():
            rounds.append(load.time(servers[name]))
            print(f"{name}: {rounds[-1].speed:.0f} tokens/s", file=sys.stderr)
        for name in sorted(list(timings)[1:], key=lambda name: timings[name][0].speed)[:-1]:
            del timings[name]
    return timings


def tabulate(timings: dict[str, list[Timing]]) -> str:
    ours = next(iter(timings.values()))
    lines = ["| Server | Tokens/s | Ratio | First replies as ours |", "|---|---|---|---|"]
    for name, rounds in timings.items():
        speeds = [timing.speed for timing in rounds]
        speed = statistics.median(speeds)
        ratio = statistics.median(timing.speed for timing in ours) / speed
        same = statistics.mean(map(str.__eq__, rounds[0].first_replies, ours[0].first_replies))
        spread = f"{min(speeds):.0f} to {max(speeds):.0f}"
        lines.append(f"| {name} | {speed:.0f} ({spread}) | {ratio:.2f} | {same:.0%} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/compare serve", description=__doc__)
    parser.add_argument("--model", default=MODEL, help="for llama.cpp, one of SmolLM2's")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--weights", choices=["f32", "bf16", "f16"], help="llama.cpp's, if others")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--turns", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=48, help="the most in a reply")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    load = Load(args.clients, args.turns, args.tokens)
    model = find_model(args.model)
    weights = args.weights or args.precision.replace("fp", "f")
    try:
        with tempfile.TemporaryDirectory(prefix="twinroll-compare-") as scratch:
            ours = functools.partial(twinroll, model, args.precision)
            peers = list_peers(model, load, weights, Path(scratch))
            print(tabulate(race(load, {f"twinroll {args.precision}": ours, **peers}, args.rounds)))
    except Failure as failure:
        print(f"compare: {failure}", file=sys.stderr)
        sys.exit(failure.status)


if __name__ == "__main__":
    main()
