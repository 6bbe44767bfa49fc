"""alfworld_step.py SECONDS [key=value...]: the first part of tools/gpu-check. Trains the D2Skill
recipe on ALFWorld's games with random weights, for as many turns as fit in SECONDS, and prints the
step's time by phase.
"""

import json
import math
import os
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from rounds import TOLERANCES
from sides import ROOT, TWINROLL, Failure, Json, call

RECIPE = ROOT / "configs/alfworld-qwen3-4b-d2skill.json"
SETTINGS: Json = {
    "device": "cuda",
    "bench.shape": "qwen3-4b",
    "bench.response_tokens": 150,
    "env.max_turns": 35,  # as in the paper-sized step
    "run.steps": 1,
    "eval.every": 0,
    "chat.format": "chatml",
    "rollout.constrain": "true",
    "skills.reflector": "self",
    "skills.reflect_tokens": 4,  # a filler is written out in about 7 tokens
    "skills.min_similarity": -1,
}
# What the emulator can do in seconds.
TINY: Json = {
    "bench.response_tokens": 8,
    "env.max_turns": 2,
    "rollout.tasks": 1,
    "rollout.group": 2,
    "rollout.max_response_tokens": 64,
    "lora.rank": 8,
}
WARM_UP_TURNS = 3
# Later turns have a history and skills, and share less of their prompts.
TURN_MARGIN = 1.5
PHASES = {
    "stages": ["rollout", "score", "review", "update", "memory"],
    "device": ["prefill", "decode", "embed", "reference", "train", "optimiser"],
}
# A token is a word, or 7 letters of one, with the space before it; or a digit or a mark.
WORD = r" ?[A-Za-z]{1,7}"
SPACE = "\u0120"  # as byte-level BPE writes it
FIRST_FILLER = 258  # after the bytes and the two control tokens


def twinroll(command: str, settings: Json, *flags: str) -> str:
    assignments = [f"{key}={value}" for key, value in settings.items()]
    return call([TWINROLL, command, RECIPE, *assignments, *flags])[0]


def find_games(given: str | None, scratch: Path) -> str:
    """A value for env.data. If it is empty, twinroll looks where tools/setup-env puts the games."""
    beside = [top / name for top in (ROOT, Path.cwd()) for name in ("shared", "../shared")]
    shared = [Path(os.environ["TWINROLL_SHARED"])] if "TWINROLL_SHARED" in os.environ else beside
    archives = [folder / "data/alfworld/games.tar.xz" for folder in shared]
    source = given or next(filter(Path.exists, archives), None)
    if not source:
        return ""
    unpack = (ROOT / "tools/setup-env").resolve().with_name("lib") / "fetch_data.py"
    command = [sys.executable, unpack, "alfworld", "--cache", scratch, "--local", source]
    return call(command)[0].removesuffix("\n")


def read_games(data: str) -> str:
    """The text that the expert sees as it plays each training game."""
    try:
        lines = twinroll("expert", {"env.data": data, "skills.reflector": "self"}).splitlines()
    except Failure as failure:
        raise Failure(
            f"{failure}\nNothing was trained, as ALFWorld's games could not be read. Name their "
            "folder or archive: tools/gpu-check alfworld env.data=PATH"
        ) from failure
    episodes = [json.loads(line) for line in lines]
    print(f"ALFWorld: {len(episodes)} training games", *([f"in {data}"] if data else []))
    return "\n".join(
        f"{episode['task']} {turn['observation']} {'; '.join(turn['actions'])}"
        for episode in episodes
        for turn in episode["turns"]
    )


def fit_tokenizer(tokenizer: Json, text: str, response_tokens: int) -> None:
    """Random weights come with bytes and fillers for tokens. Some fillers become the words of
    `text`, so that prompts are as long as with a real tokenizer. One in `response_tokens` opens the
    action tag, so that a random policy reasons for about that long, and then plays."""
    vocabulary = tokenizer["model"]["vocab"]
    fillers = [token for token, index in vocabulary.items() if index >= FIRST_FILLER]
    n_openers = math.ceil(len(vocabulary) / response_tokens)
    words = Counter(word.replace(" ", SPACE) for word in re.findall(WORD, text))
    # Merges grow a word a letter at a time. Those that follow a space go first, so that no merge
    # within such a word can split it.
    starts = dict.fromkeys(w[:n] for w, _ in words.most_common() for n in range(2, len(w) + 1))
    pieces = sorted(starts, key=lambda piece: piece[0] != SPACE)[: len(fillers) - n_openers]
    tokenizer["model"]["merges"] = [[piece[:-1], piece[-1]] for piece in pieces]
    openers = [f"{filler}<action>" for filler in fillers[:n_openers]]
    for filler, token in zip(fillers, openers + pieces, strict=False):
        vocabulary[token] = vocabulary.pop(filler)


def write_models(settings: Json, text: str, scratch: Path) -> Json:
    shape = settings["bench.shape"]
    shapes = {"model": shape, "skills.embedder": "tiny" if shape == "tiny" else "qwen3-0.6b"}
    folders = {key: scratch / key for key in shapes if key not in settings}
    for key, folder in folders.items():
        call([TWINROLL, "bench", f"bench.shape={shapes[key]}", "--save-model", folder])
    plan = twinroll("train", {**settings, **folders}, "--dry-run")
    first_prompt = plan.partition("The first prompt")[2]
    for folder in folders.values():
        path = folder / "tokenizer.json"
        tokenizer = json.loads(path.read_bytes())
        fit_tokenizer(tokenizer, text + first_prompt, int(settings["bench.response_tokens"]))
        path.write_text(json.dumps(tokenizer))
    policy = settings.get("model", f"random weights of shape {shape}")
    print(f"{policy} on {plan.partition('Memory on ')[2].splitlines()[0]}")
    return dict(folders)


def train(name: str, settings: Json, folder: Path) -> Json:
    twinroll("train", {**settings, "run.dir": folder})
    step: Json = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])
    episodes = (folder / "episodes/step-000001.jsonl").read_text().splitlines()
    n_turns = sum(len(json.loads(episode)["turns"]) for episode in episodes)
    if step["train/errors"] or step["policy/skipped_updates"] or not step["policy/updates"]:
        raise Failure(f"the {name} lost episodes or updates: {json.dumps(step)}")
    n_prompt_tokens = step["tokens/total"] - step["tokens/response"]
    print(
        f"{name}: {step['time/step']:.4g} s for {len(episodes)} episodes of up to "
        f"{settings['env.max_turns']} turns, and {step['tokens/total']} tokens\n"
        f"  a turn: {n_prompt_tokens / n_turns:.0f} tokens of prompt and "
        f"{step['tokens/response'] / n_turns:.0f} of response; {step['train/invalid']:.0%} invalid"
    )
    for kind, phases in PHASES.items():
        print(f"  {kind}, s:", ", ".join(f"{x} {step[f'time/{x}']:.3g}" for x in phases))
    gap = step["policy/logprob_gap"]
    if not gap <= TOLERANCES["bf16"]["logprobs"]:
        raise Failure(f"sampled and trained log-probabilities differ by {gap:.3g}")
    return step


def measure(settings: Json, deadline: float, scratch: Path) -> None:
    settings["env.data"] = find_games(settings.get("env.data"), scratch)
    settings |= write_models(settings, read_games(settings["env.data"]), scratch)
    most_turns = int(settings["env.max_turns"])

    # It writes the skills that the step retrieves, and shows how many turns there is time for.
    n_first, start = min(WARM_UP_TURNS, most_turns), time.monotonic()
    first = train("warm-up", {**settings, "env.max_turns": n_first}, scratch / "warm-up")
    loading_s = time.monotonic() - start - first["time/step"]
    turn_s = TURN_MARGIN * first["time/step"] / n_first
    n_turns = max(1, min(most_turns, int((deadline - time.monotonic() - loading_s) / turn_s)))
    if n_turns < most_turns:
        print(f"The call has time for {n_turns} of {most_turns} turns.")
    settings |= {
        "env.max_turns": n_turns,
        "skills.init": scratch / "warm-up/skills/step-000001.json",
    }
    step = train("step", settings, scratch / "step")
    print(
        f"  skills: shown on {step['skills/retrieved']:.0%} of their arm's turns, "
        f"{step['skills/credited']} credited, {step['skills/added']} added"
    )
    if not step["skills/retrieved"]:
        raise Failure("no skill was retrieved, so this was no D2Skill step")


def main(seconds: str, *assignments: str) -> None:
    deadline = time.monotonic() + float(seconds)
    given = dict(assignment.split("=", 1) for assignment in assignments)
    sizes = TINY if given.get("bench.shape") == "tiny" else {}
    try:
        with tempfile.TemporaryDirectory() as scratch:
            measure({**SETTINGS, **sizes, **given}, deadline, Path(scratch))
    except Failure as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main(*sys.argv[1:])
