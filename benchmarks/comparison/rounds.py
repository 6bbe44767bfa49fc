"""Alternates the sides of one row, and stops if a peer's results differ from twinroll's."""

import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable

from sides import LLAMA_BENCH, Failure, Result, Sides

# The mean absolute difference of log-probabilities, and a gradient's relative distance.
TOLERANCES = {
    "fp32": {"logprobs": 1e-4, "gradient": 1e-3},
    "bf16": {"logprobs": 0.05, "gradient": 0.15},
}
# Prefill scores one token a prompt, so rounding does not average out. Of single tokens in PyTorch's
# bf16, a quarter are more than 0.05 from the fp32 result, and the worst of 512 is 0.17.
SINGLE_TOKEN_TOLERANCES = {"fp32": {"logprobs": 1e-4}, "bf16": {"logprobs": 0.2}}
LEAST_LIMIT_S = 60
LLAMA_VARIANTS = [(weights, flash) for weights in ("bf16", "f16", "f32") for flash in ("on", "off")]


def check_agreement(row: str, precision: str, errors: dict[str, float]) -> None:
    allowed = (SINGLE_TOKEN_TOLERANCES if row == "prefill" else TOLERANCES)[precision]
    for name, error in errors.items():
        if not error <= allowed[name]:
            raise Failure(
                f"{row}: twinroll and PyTorch in {precision} disagree on the {name} by "
                f"{error:.3g}, where {allowed[name]} is allowed"
            )


class Row:
    """`results` has each side's rounds. `notes` says why a side has none."""

    def __init__(self, name: str, sides: Sides, only_baseline: bool) -> None:
        self.name, self.sides, self.only_baseline = name, sides, only_baseline
        self.precision = "fp32" if sides.settings["device"] == "cpu" else "bf16"
        self.ours, self.baseline = f"twinroll {self.precision}", f"PyTorch {self.precision}"
        self.results: dict[str, list[Result]] = {}
        self.notes: dict[str, str] = {}
        self.llama_variants = LLAMA_VARIANTS
        self.has_bf16 = True

    def median(self, side: str, line: str) -> float:
        return statistics.median(result.speeds[line] for result in self.results[side])

    def ratios(self) -> dict[str, float]:
        return {line: self.lead(self.baseline, line) for line in self.results[self.ours][0].speeds}

    def lead(self, side: str, line: str) -> float:
        """twinroll's speed over a peer's; in bf16 too against 16 bits, where the chip allows."""
        ours = "twinroll bf16" if "f16" in side and "twinroll bf16" in self.results else self.ours
        return self.median(ours, line) / self.median(side, line)

    def is_slow_in_bf16(self) -> bool:
        if "PyTorch bf16" not in self.results:
            return "PyTorch bf16" in self.notes
        line = next(iter(self.results[self.baseline][0].speeds))
        return self.median("PyTorch bf16", line) < self.median(self.baseline, line)

    def add(self, side: str, run: Callable[..., Result], *arguments: object) -> None:
        result = run(self.name, *arguments)
        self.results.setdefault(side, []).append(result)
        speeds = ", ".join(f"{speed:.0f}" for speed in result.speeds.values())
        print(f"{self.name}, {side}: {speeds} tokens/s", file=sys.stderr)

    def checked_pytorch(self, row: str, precision: str, limit_s: float | None = None) -> Result:
        result = self.sides.pytorch(row, precision, limit_s)
        check_agreement(row, precision, result.errors)
        return result

    def run_bf16(self) -> None:
        """PyTorch's is not run again once it has proved slower than its fp32."""
        try:
            if self.has_bf16:
                self.add("twinroll bf16", self.sides.twinroll, "bf16")
        except Failure as failure:
            if "bf16 needs" not in str(failure):
                raise
            self.has_bf16 = False
        limit_s = max(LEAST_LIMIT_S, self.results[self.baseline][-1].seconds)
        try:
            if not self.is_slow_in_bf16():
                self.add("PyTorch bf16", self.checked_pytorch, "bf16", limit_s)
        except subprocess.TimeoutExpired:
            self.notes["PyTorch bf16"] = f"stopped after {limit_s:.0f} s"

    def run_llama(self) -> None:
        """The first round tries all variants, and keeps the fastest: of all, in bf16 and in f32."""
        names = {(w, f): f"llama.cpp {w}, flash attention {f}" for w, f in self.llama_variants}
        for variant, name in names.items():
            self.add(name, self.sides.llama, *variant)
        ranked = sorted(names, key=lambda variant: -self.median(names[variant], self.name))
        kept = {ranked[0], *(next(v for v in ranked if v[0] == kind) for kind in ("bf16", "f32"))}
        self.llama_variants = sorted(kept)
        for variant in names.keys() - kept:
            del self.results[names[variant]]

    def run_round(self) -> None:
        self.add(self.ours, self.sides.twinroll, self.precision)
        self.add(self.baseline, self.checked_pytorch, self.precision)
        if self.only_baseline:
            return
        if self.precision == "fp32":
            self.run_bf16()
        if self.name in ("prefill", "decode") and shutil.which(LLAMA_BENCH):
            self.run_llama()
