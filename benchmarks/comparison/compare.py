"""Runs `twinroll bench` and PyTorch with transformers and PEFT alternately, on the same weights,
tokens and threads, and shows their speeds if their results agree. llama.cpp joins prefill and
decode if llama-batched-bench is on PATH. `compare serve` times the servers instead, and
`compare trl` TRL's GRPOTrainer. docs/throughput.md has the method.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rounds import Row
from sides import KERNEL_ROWS, Failure, Json, Result, Sides, describe_commit

DEFAULT_ROWS = ["prefill", "decode", "train", "step"]
ROWS = [*DEFAULT_ROWS, *KERNEL_ROWS]
OWN_KEYS = ["precision", "gpus", "bench.outputs", "lora.init"]


def read_settings(assignments: list[str]) -> Json:
    """With the device, the threads and the weights settled, since the peers need them too."""
    settings: Json = {"device": "cpu"}
    for assignment in assignments:
        key, value = assignment.split("=", 1)
        settings[key] = value
    for key in settings.keys() & OWN_KEYS:
        raise Failure(f"{key} cannot be set in a comparison", 2)
    if settings["device"] not in ("cpu", "cuda"):
        raise Failure("device must be cpu or cuda", 2)
    if settings.get("cpu.threads", "0") == "0":
        settings["cpu.threads"] = len(os.sched_getaffinity(0))
    if "model" not in settings and settings.get("bench.shape", "auto") == "auto":
        settings["bench.shape"] = "smollm2-135m" if settings["device"] == "cpu" else "qwen3-4b"
    return settings


def run_rows(rounds: dict[str, int], settings: Json, only_baseline: bool) -> Iterator[Row]:
    rows: list[Row] = []
    with tempfile.TemporaryDirectory(prefix="twinroll-compare-") as scratch:
        sides = Sides(settings, Path(scratch))
        for name, n_rounds in rounds.items():
            row = Row(name, sides, only_baseline)
            if name == "step" and rows and all(earlier.is_slow_in_bf16() for earlier in rows):
                row.notes["PyTorch bf16"] = "not run: slower than fp32 above"
            for _ in range(n_rounds):
                row.run_round()
            rows.append(row)
            yield row


def describe_side(row: Row, line: str, side: str, results: list[Result]) -> list[str]:
    speeds = [result.speeds[line] for result in results]
    memory_gib = max(result.memory_bytes for result in results) / 2**30
    errors = {name: max(r.errors[name] for r in results) for name in results[0].errors}
    return [
        f"{row.median(side, line):.0f}",
        f"{min(speeds):.0f} to {max(speeds):.0f} in {len(speeds)}" if speeds[1:] else "one round",
        "" if side.startswith("twinroll") else f"{row.lead(side, line):.2f}",
        f"{memory_gib:.2f}" if memory_gib else "",
        ", ".join(f"{name} {error:.1e}" for name, error in errors.items()),
    ]


def tabulate(rows: list[Row]) -> str:
    first = rows[0]
    ours, peer = (first.results[side][0].report for side in (first.ours, first.baseline))
    table = [["Work", "Side", "Tokens/s", "Range in rounds", "Ratio", "Peak GiB", "Disagreement"]]
    table.append(["---"] * len(table[0]))
    for row in rows:
        for line in row.ratios():
            for side, results in row.results.items():
                table.append([line, side, *describe_side(row, line, side, results)])
            for side in row.notes.keys() - row.results.keys():
                table.append([line, side, "", row.notes[side], "", "", ""])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [
        f"{ours['model']} on {ours['device']}",
        f"twinroll {ours['version']}{describe_commit()}; {peer['versions']}",
        "",
    ]
    for cells in table:
        lines.append("| " + " | ".join(map(str.ljust, cells, widths)) + " |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/compare", description=__doc__)
    parser.add_argument(
        "words",
        nargs="*",
        metavar="ROW|key=value",
        help=f"rows, of {', '.join(ROWS)} (by default the first four), and settings for bench",
    )
    parser.add_argument("--rounds", type=int, help="of each row; by default 3, and 1 of the step")
    parser.add_argument(
        "--json",
        action="store_true",
        help="print only the ratios to PyTorch in fp32 (on CUDA, in bf16), and run no other peer",
    )
    options = parser.parse_intermixed_args()
    names = [word for word in options.words if "=" not in word] or DEFAULT_ROWS
    for name in set(names) - set(ROWS):
        parser.error(f'unknown row "{name}"; there are {", ".join(ROWS)}')
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    rounds = {name: options.rounds or (1 if name == "step" else 3) for name in names}
    rows: list[Row] = []
    try:
        settings = read_settings([word for word in options.words if "=" in word])
        for row in run_rows(rounds, settings, only_baseline=options.json):
            rows.append(row)
    except Failure as failure:
        if rows and not options.json:
            print(tabulate(rows), flush=True)
        print(f"compare: {failure}", file=sys.stderr)
        sys.exit(failure.status)
    ratios = {line: round(ratio, 3) for row in rows for line, ratio in row.ratios().items()}
    print(json.dumps(ratios) if options.json else tabulate(rows))


if __name__ == "__main__":
    main()
