"""Times the same GRPO steps in `twinroll train` and in TRL's GRPOTrainer, on the CPU, and gives
TRL's time over ours if both did the same work. docs/throughput.md has the method.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from dataclasses import fields, replace
from pathlib import Path

from grpo_sides import TRL_CHOICES, TrlSettings, choose_microbatch, run_trl, run_twinroll
from grpo_work import Record, Work
from sides import Failure, describe_commit, require_twinroll

# The lengths, the group and the rank are those of a turn of `compare step`.
SIZES = {
    "steps": (2, "timed steps, after one to warm up"),
    "prompts": (1, "prompts in a step"),
    "group": (8, "completions of each prompt"),
    "prompt-tokens": (750, "of every prompt"),
    "completion-tokens": (150, "of every completion"),
    "rank": (32, "of the adapter on every linear layer"),
    "threads": (len(os.sched_getaffinity(0)), "of each side"),
    "rounds": (1, "runs of each side, in turn"),
}


def mean_seconds(*records: Record) -> float:
    return statistics.fmean(seconds for record in records for seconds in record.timed)


def announce(side: str, record: Record) -> Record:
    print(f"{side}: {mean_seconds(record):.4g} s a step", file=sys.stderr)
    return record


def tune(work: Work, best: TrlSettings) -> TrlSettings:
    """Changes one setting at a time, and keeps each change that makes a step faster."""
    work = replace(work, steps=1)

    def measure(settings: TrlSettings) -> float:
        return mean_seconds(announce(f"Trial of {settings}", run_trl(work, settings)))

    least_s = measure(best)
    for field in fields(best):
        for settings in best.vary(field.name, work):
            try:
                if (seconds := measure(settings)) < least_s:
                    best, least_s = settings, seconds
            except Failure as failure:
                print(f"Trial of {settings} failed: {failure}", file=sys.stderr)
    return best


def race(work: Work, settings: TrlSettings, n_rounds: int) -> tuple[list[Record], list[Record]]:
    ours, theirs = [], []
    for _ in range(n_rounds):
        ours.append(announce("twinroll", run_twinroll(work)))
        theirs.append(announce(f"TRL with {settings}", run_trl(work, settings)))
        sizes = ours[-1].adapter_size, theirs[-1].adapter_size
        if sizes[0] != sizes[1]:
            raise Failure(f"twinroll trained {sizes[0]} parameters, and TRL {sizes[1]}")
    return ours, theirs


def tabulate(work: Work, settings: TrlSettings, ours: list[Record], theirs: list[Record]) -> str:
    lines = [
        f"{work.shape} with LoRA of rank {work.rank} and KL {work.kl:g}; threads: {work.threads}",
        f"A step: {work.prompts} x {work.group} completions of {work.completion_tokens} tokens, "
        f"after prompts of {work.prompt_tokens}, and one update",
        ours[0].description + describe_commit(),
        f"{theirs[0].description}, {settings}",
        "",
        "| Side | Seconds a step | Range | Ratio |",
        "|---|---|---|---|",
    ]
    for side, records in ("twinroll", ours), ("TRL", theirs):
        mean, seconds = mean_seconds(*records), [s for record in records for s in record.timed]
        spread = f"{min(seconds):.4g} to {max(seconds):.4g} in {len(seconds)}"
        lines.append(f"| {side} | {mean:.4g} | {spread} | {mean / mean_seconds(*ours):.2f} |")
    return "\n".join(lines)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/compare trl", description=__doc__)
    add = parser.add_argument
    add("--json", action="store_true", help='print only the ratio, under the key "trl"')
    add("--shape", default="smollm2-135m", help="of the random weights, as bench.shape")
    add(
        "--precision",
        choices=["fp32", "bf16"],
        default="bf16" if "avx512_bf16" in Path("/proc/cpuinfo").read_text() else "fp32",
        help="of both sides; by default bf16 if the chip has AVX-512 BF16",
    )
    for name, (default, meaning) in SIZES.items():
        add(f"--{name}", type=positive, default=default, metavar="N", help=f"{meaning} ({default})")
    add("--kl", type=float, default=0.01, help="the KL term's weight; 0 skips the reference (0.01)")
    add("--tune", action="store_true", help="first try TRL's settings below, and take the fastest")
    add("--trl-microbatch", type=positive, metavar="N", help="completions in a pass of training")
    for name, choices in TRL_CHOICES.items():
        add(f"--trl-{name}", choices=choices, default=choices[0], help=f"by default {choices[0]}")
    options = parser.parse_args()
    if options.prompts * options.group % (options.trl_microbatch or 1):
        parser.error("--trl-microbatch must divide --prompts times --group")
    return options


def main() -> None:
    options = vars(read_options())
    try:
        require_twinroll()
        with tempfile.TemporaryDirectory(prefix="twinroll-compare-") as options["folder"]:
            work = Work(**{field.name: options[field.name] for field in fields(Work)})
            work.write()
            settings = TrlSettings(
                microbatch=options["trl_microbatch"] or choose_microbatch(work),
                **{name: options[f"trl_{name}"] for name in TRL_CHOICES},
            )
            if options["tune"]:
                settings = tune(work, settings)
            ours, theirs = race(work, settings, options["rounds"])
    except Failure as failure:
        print(f"compare: {failure}", file=sys.stderr)
        sys.exit(failure.status)
    if options["json"]:
        print(json.dumps({"trl": round(mean_seconds(*theirs) / mean_seconds(*ours), 3)}))
    else:
        print(tabulate(work, settings, ours, theirs))


if __name__ == "__main__":
    main()
