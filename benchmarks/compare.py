"""Runs `throughput` and PyTorch + transformers + PEFT in fp32 alternately, on the same work.

Both have a rank-16 adapter on every linear layer; the peer merges its own for inference, which is
its fastest way. throughput.c describes the work. The results must agree before speeds are shown.
"""

import argparse
import copy
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

LENGTH, DECODE_BATCH, DECODE_PASSES, TRAIN_BATCH, RANK, REPEATS = 512, 32, 16, 2, 16, 3
TOLERANCE = 2e-3
BUILD = Path(os.environ.get("TWINROLL_BUILD", Path(__file__).resolve().parents[1] / "build"))

Result = dict[str, float]


def make_tokens(model: Any, n_sequences: int, length: int) -> torch.Tensor:
    sequence, position = torch.arange(n_sequences)[:, None], torch.arange(length)[None, :]
    return (sequence + 7919 * position * (position + sequence)) % int(model.config.vocab_size)


def fastest(n_tokens: int, work: Callable[[], float]) -> Result:
    check, times = work(), []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return {"tokens_per_s": n_tokens / min(times), "check": check}


def best_logprob(logits: torch.Tensor) -> float:
    return float(logits[:, -1].log_softmax(-1).amax(-1).mean())


@torch.inference_mode()
def time_prefill(model: Any) -> Result:
    tokens = make_tokens(model, 1, LENGTH)
    return fastest(LENGTH, lambda: best_logprob(model(tokens, logits_to_keep=1).logits))


@torch.inference_mode()
def time_decode(model: Any) -> Result:
    output = model(make_tokens(model, DECODE_BATCH, LENGTH // 2), logits_to_keep=1)
    start = time.perf_counter()
    for _ in range(DECODE_PASSES):
        output = model(output.logits.argmax(-1), cache=output.cache)
    speed = DECODE_BATCH * DECODE_PASSES / (time.perf_counter() - start)
    return {"tokens_per_s": speed, "check": best_logprob(output.logits)}


def time_training(model: Any) -> Result:
    tokens, n_scored = make_tokens(model, TRAIN_BATCH, LENGTH + 1), LENGTH // 4

    def work() -> float:
        logits = model(tokens[:, :-1], logits_to_keep=n_scored, use_cache=False).logits
        logprob = logits.log_softmax(-1).gather(-1, tokens[:, -n_scored:, None]).mean()
        logprob.backward()
        return float(logprob.detach())

    return fastest(TRAIN_BATCH * LENGTH, work)


def time_ours(name: str, n_threads: int) -> dict[str, Any]:
    command = [str(BUILD / "throughput"), f"model={name}", "device=cpu", f"cpu.threads={n_threads}"]
    results: dict[str, Any] = json.loads(subprocess.check_output(command))
    return results


def describe(speeds: list[float]) -> str:
    return f"{statistics.median(speeds):.0f} ({min(speeds):.0f} to {max(speeds):.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    merged = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    lora = LoraConfig(r=RANK, lora_alpha=RANK, target_modules="all-linear")
    adapted = get_peft_model(copy.deepcopy(merged), lora)  # B is zero, so merging changes nothing

    rounds = []
    for _ in range(options.rounds):
        ours = time_ours(options.model, options.threads)
        peer = {
            "prefill": time_prefill(merged),
            "decode": time_decode(merged),
            "train": time_training(adapted),
        }
        for phase, result in peer.items():
            if not abs(result["check"] - ours[phase]["check"]) <= TOLERANCE:
                raise SystemExit(f"{phase} disagrees: ours {ours[phase]}, PyTorch's {result}")
        rounds.append((ours, peer))

    print(f"{options.model} on {rounds[0][0]['device']}; PyTorch {torch.__version__}")
    print("| Tokens/s: median (range) | twinroll | PyTorch fp32 | Ratio |\n|---|---|---|---|")
    for phase in rounds[0][1]:
        mine, theirs = ([r[side][phase]["tokens_per_s"] for r in rounds] for side in (0, 1))
        ratio = statistics.median(mine) / statistics.median(theirs)
        print(f"| {phase} | {describe(mine)} | {describe(theirs)} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
