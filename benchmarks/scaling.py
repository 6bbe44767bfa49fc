#!/usr/bin/env python3
"""Estimates how the paper-sized step scales over H100s. No GPU is measured.

usage: scaling.py RUN

Groups, with their episodes' lengths, are drawn from RUN's episode logs and dealt to ranks as
twinroll deals them. Time is then costed by the assumptions below. If RUN itself had several ranks,
its measured idle time is shown beside the share that this dealing predicts.
"""

import json
import math
import random
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

Group = list[int]  # each episode's number of turns

# Assumed, for Qwen3-4B at rank 32, on 4,480 turns of 750 + 150 tokens: the project's target of
# 270 s on one GPU. Of its 50 s of decoding, 20 s is reading the weights, once for each token of the
# longest episode, however few episodes a rank has.
PAPER_TURNS = 16 * 8 * 35
TRAIN_S_PER_TURN = (120 + 55) / PAPER_TURNS
SAMPLE_S_PER_TURN = (45 + 30) / PAPER_TURNS
WEIGHTS_S_PER_TURN = 20 / 35
# Assumed all-reduce bus bandwidths in bytes per second, none of it hidden behind the backward pass.
GPUS_PER_NODE, NVLINK, INFINIBAND = 8, 200e9, 40e9
# Counted: LoRA on seven projections in 36 layers, in fp32. twinroll sends just this at each update.
WIDTHS = (2560 + 4096) * 2 + (2560 + 1024) * 2 + (2560 + 9728) * 3
GRADIENT_BYTES = 36 * 32 * WIDTHS * 4
# Assumed, in bytes per second: rank 0 takes in and writes the episode logs, and copies the adapter
# and the optimiser to host memory, while the others wait.
LOG_RATE, COPY_RATE = 0.5e9, 5e9
TOKENS_PER_TURN = 750 + 150
N_TRIALS = 200


def read_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def read_steps(run: Path) -> list[list[Group]]:
    steps = []
    for path in sorted((run / "episodes").glob("step-*.jsonl")):
        groups: dict[int, Group] = defaultdict(list)
        for episode in read_lines(path):
            groups[episode["group"]].append(len(episode["turns"]))
        steps.append(list(groups.values()))
    return steps


def deal(groups: list[Group], n_ranks: int) -> list[list[Group]]:
    return [groups[rank::n_ranks] for rank in range(n_ranks)]


def count_turns(groups: list[Group]) -> int:
    return sum(map(sum, groups))


def count_in_minibatch(n_turns: int, m: int, n_batches: int) -> int:
    return math.ceil((m + 1) * n_turns / n_batches) - math.ceil(m * n_turns / n_batches)


def cost_step(
    groups: list[Group], n_ranks: int, minibatch_turns: int
) -> tuple[float, float, float]:
    """Seconds in all, those in all-reduces, and those that the mean rank waits for the slowest."""
    shares = deal(groups, n_ranks)
    n_updates = math.ceil(count_turns(groups) / minibatch_turns)
    phases = [
        [count_turns(s) * SAMPLE_S_PER_TURN + max(map(max, s)) * WEIGHTS_S_PER_TURN for s in shares]
    ]
    for m in range(n_updates):
        counts = [sum(count_in_minibatch(sum(g), m, n_updates) for g in share) for share in shares]
        phases.append([count * TRAIN_S_PER_TURN for count in counts])
    bandwidth = NVLINK if n_ranks <= GPUS_PER_NODE else INFINIBAND
    sums_s = n_updates * 2 * (n_ranks - 1) / n_ranks * GRADIENT_BYTES / bandwidth
    work_s = sum(map(max, phases))
    return work_s + sums_s, sums_s, work_s - sum(map(statistics.fmean, phases))


def project(pool: list[Group], log_bytes_per_turn: float) -> None:
    scale = 35 / statistics.fmean(turns for group in pool for turns in group)
    pool = [[max(1, round(group[e % len(group)] * scale)) for e in range(8)] for group in pool]
    print("| GPUs | Groups | Turns per update | Step ", end="")
    print("| All-reduce | Rank 0 alone | Imbalance | Speed-up |\n|" + "---|" * 8)
    one_gpu = 0.0
    for n_ranks, n_groups, minibatch in [
        (1, 16, 128),
        (8, 16, 128),
        (64, 128, 128),
        (64, 128, 1024),
    ]:
        draws = random.Random(0)
        trials = [draws.choices(pool, k=n_groups) for _ in range(N_TRIALS * 16 // n_groups)]
        costs = [cost_step(groups, n_ranks, minibatch) for groups in trials]
        total, sums, idle = map(statistics.fmean, zip(*costs, strict=True))
        n_turns = statistics.fmean(map(count_turns, trials))
        serial = n_turns * log_bytes_per_turn / LOG_RATE + 3 * GRADIENT_BYTES / COPY_RATE
        total += serial
        turns_per_s = n_turns / total
        one_gpu = one_gpu or turns_per_s
        print(
            f"| {n_ranks} | {n_groups} | {minibatch} | {total:.0f} s | {sums:.1f} s "
            f"| {serial:.1f} s | {idle / total:.0%} | {turns_per_s / one_gpu:.1f} |"
        )


def compare_idle(lines: list[dict[str, float]], steps: list[list[Group]]) -> None:
    busiest = mean = 0.0
    for line in lines:
        shares = deal(steps[int(line["step"]) - 1], int(line["cluster/ranks"]))
        busiest += max(map(count_turns, shares))
        mean += statistics.fmean(map(count_turns, shares))
    idle = sum(line["time/idle"] for line in lines) / sum(line["time/step"] for line in lines)
    print(
        f"Measured in {len(lines)} steps of several ranks: "
        f"{lines[-1]['cluster/gradient_bytes'] / 1e6:.1f} MB of gradients at each update, "
        f"and ranks idle {idle:.0%} of the time. "
        f"Their numbers of turns alone predict {1 - mean / busiest:.0%}."
    )


def main() -> None:
    steps = read_steps(Path(sys.argv[1])) if len(sys.argv) == 2 else []
    if not steps:
        sys.exit("usage: scaling.py RUN, a run folder with episodes")
    run = Path(sys.argv[1])
    metrics = read_lines(run / "metrics.jsonl")
    if shared := [line for line in metrics if "time/idle" in line]:
        compare_idle(shared, steps)
    log_bytes = sum(path.stat().st_size for path in (run / "episodes").glob("step-*.jsonl"))
    per_token = log_bytes / sum(line.get("tokens/total", 0) for line in metrics)
    print(f"Measured: {per_token:.1f} bytes of episode log for each token.\n")
    print(f"Estimates, with {GRADIENT_BYTES / 1e6:.0f} MB of gradients at each update:\n")
    project([group for groups in steps for group in groups], per_token * TOKENS_PER_TURN)


if __name__ == "__main__":
    main()
