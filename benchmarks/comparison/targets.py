"""targets.py PART [key=value...]: measures a part of tools/gpu-check, and prints each figure beside
its target for one H100. A missed target is reported, and is no failure.
"""

import sys
from collections.abc import Callable

from compare import read_settings, run_rows, tabulate
from rounds import TOLERANCES
from sides import Failure, Json, bench

PAPER_STEP_TOKENS = 16 * 8 * 35 * 900
PHASE_TARGETS_S = {"train": 120, "reference": 55, "prefill": 45, "decode": 50}
SWITCHES = ["fusion", "pipelining", "split_keys", "shared_prefix", "graphs", "overlap"]
# Of 40 GB, this is left for the embedder and the CUDA context, which bench does not count.
RESERVED_GB = 3


def show(name: str, value: float, unit: str, target: float, at_least: bool) -> None:
    is_met = value >= target if at_least else value <= target
    bound = f"at {'least' if at_least else 'most'} {target:.5g}"
    print(f"{name}: {value:.5g} {unit}; target {bound}: {'met' if is_met else 'MISSED'}")


def measure(part: str, settings: Json) -> Json:
    report = bench(part, settings).report
    print(
        f"{report['model']} on {report['device']}; measured peak "
        f"{report['peak_flops_per_s'] / 1e12:.4g} TFLOP/s, "
        f"{report['peak_bytes_per_s'] / 1e12:.4g} TB/s"
    )
    row: Json = report[part]
    return row


def check_gap(step: Json) -> None:
    if not step["logprob_gap"] <= TOLERANCES["bf16"]["logprobs"]:
        raise Failure(f"sampled and trained log-probabilities differ by {step['logprob_gap']:.3g}")


def paper_step(settings: Json) -> None:
    step = measure("step", settings)
    scale = step["tokens"] / PAPER_STEP_TOKENS
    if scale != 1:
        print(
            f"This is {scale:.3g} of the paper-sized step's tokens. The targets are scaled alike."
        )
    show("step", step["seconds"], "s", scale * sum(PHASE_TARGETS_S.values()), at_least=False)
    phases = step["phases"]
    phases["train"] += phases["optimiser"]
    for name, target_s in PHASE_TARGETS_S.items():
        show(name, phases[name], "s", scale * target_s, at_least=False)
    print(
        f"outside those: {phases['other']:.3g} s; peak memory {step['memory_bytes'] / 1e9:.3g} GB"
    )
    check_gap(step)


def training(settings: Json) -> None:
    (row,) = run_rows({"train": 1}, {"bench.scored": 1, **settings}, only_baseline=True)
    print(tabulate([row]), end="\n\n")
    show("training", row.median(row.ours, "train"), "tokens/s", 24000, at_least=True)


def full_training(settings: Json) -> None:
    """Sequences that share nothing, and then a step's trees, whose rate counts every turn whole."""
    settings = {**settings, "train.weights": "all"}
    (row,) = run_rows({"train": 1}, {"bench.scored": 1, **settings}, only_baseline=True)
    print(tabulate([row]), end="\n\n")
    unshared = row.results[row.ours][0].report["train"]
    show("unshared", 100 * unshared["flops_share"], "% of the measured peak", 75, at_least=True)
    step = measure("step", {"bench.turns": 4, "train.kl": 0, **settings})
    speed = step["tokens"] / (step["phases"]["train"] + step["phases"]["optimiser"])
    target = unshared["tokens_per_s"] * step["tokens"] / step["tree_tokens"]
    show("trees", speed, "tokens/s", target, at_least=True)
    check_gap(step)


def hybrid(settings: Json) -> None:
    """Qwen3.5's layers, through a whole step."""
    step = measure("step", {"bench.turns": 2, **settings})
    phases = ", ".join(f"{name} {step['phases'][name]:.3g}" for name in PHASE_TARGETS_S)
    print(f"{step['tokens_per_s']:.0f} tokens/s ({phases}); gap {step['logprob_gap']:.2g}")
    check_gap(step)


def decode(settings: Json) -> None:
    row = measure("decode", settings)
    print(f"{row['tokens_per_s']:.0f} tokens/s")
    show("decode", 100 * row["bandwidth_share"], "% of bandwidth", 70, at_least=True)


def attention(settings: Json) -> None:
    (row,) = run_rows({"attention": 3}, settings, only_baseline=True)
    print(tabulate([row]), end="\n\n")
    kernels = row.results[row.ours][0].report["kernels"]
    for line, ratio in row.ratios().items():
        show(line, ratio, "times PyTorch's speed", 1 / (1 - kernels[line]["shared"]), at_least=True)


def fit_7b(settings: Json) -> None:
    """One turn of a whole step, with every prompt and response at the paper's limit."""
    target_gb = 40 - RESERVED_GB
    sizes = {"bench.turns": 1, "bench.prompt_tokens": 4096, "bench.response_tokens": 512}
    # The plan does not count cuBLAS's own memory, or graphs.
    step = measure("step", {**sizes, "memory.limit_gb": (target_gb - 1) * 1e9 / 2**30, **settings})
    print(f"{step['tokens_per_s']:.0f} tokens/s")
    name = f"memory (of 40 GB, {RESERVED_GB} are for the embedder and the CUDA context)"
    show(name, step["memory_bytes"] / 1e9, "GB", target_gb, at_least=False)
    check_gap(step)


def switches(settings: Json) -> None:
    """One turn of the step, with each optimisation off in turn, and then with all off."""
    cases = {"none": [], **{name: [name] for name in SWITCHES}, "all": SWITCHES}
    failed = []
    for case, names in cases.items():
        off = {f"cuda.{name}": "false" for name in names}
        try:
            step = bench("step", {"bench.turns": 1, **settings, **off}).report["step"]
            phases = ", ".join(f"{name} {step['phases'][name]:.3g}" for name in PHASE_TARGETS_S)
            print(f"{case} off: {step['seconds']:.3g} s ({phases}); gap {step['logprob_gap']:.2g}")
            check_gap(step)
        except Failure as failure:
            print(f"{case} off: {failure}")
            failed.append(case)
    if failed:
        raise Failure(f"the step fails with these off: {', '.join(failed)}")


PARTS: dict[str, Callable[[Json], None]] = {
    "paper-step": paper_step,
    "training": training,
    "full-training": full_training,
    "hybrid": hybrid,
    "decode": decode,
    "attention": attention,
    "fit-7b": fit_7b,
    "switches": switches,
}
SHAPES = {"fit-7b": "qwen2.5-7b", "full-training": "qwen3-1.7b", "hybrid": "qwen3.5-4b"}


def main(part: str, *assignments: str) -> None:
    has_model = any(assignment.startswith("model=") for assignment in assignments)
    shape = [f"bench.shape={SHAPES[part]}"] if part in SHAPES and not has_model else []
    try:
        PARTS[part](read_settings(["device=cuda", *shape, *assignments]))
    except Failure as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main(*sys.argv[1:])
