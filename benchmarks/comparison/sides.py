"""Runs one side of a comparison once, in a process of its own."""

import functools
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PROGRAMS = ROOT / "bin" if (ROOT / "bin").is_dir() else ROOT / "build"
TWINROLL = Path(os.environ.get("TWINROLL_BUILD", PROGRAMS)).absolute() / "twinroll"
LLAMA_BENCH = "llama-batched-bench"
# It prints from a thread that it does not wait for, so on a busy machine it often loses its last
# lines (github.com/ggml-org/llama.cpp/pull/25504).
LLAMA_ATTEMPTS = 20
# The rows that time kernels, with their lines.
KERNEL_ROWS = {
    "attention": [
        f"{kind}attention/{way}" for kind in ("", "tree_") for way in ("forward", "backward")
    ],
    "delta_rule": [f"delta_rule/{way}" for way in ("forward", "backward", "decode")],
}

Json = dict[str, Any]


class Failure(Exception):
    """A program failed, with this exit status."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Result:
    speeds: dict[str, float]  # tokens a second, for each line of the table
    seconds: float  # of the whole process
    memory_bytes: float = 0
    errors: dict[str, float] = field(default_factory=dict)  # a peer's, against twinroll
    report: Json = field(default_factory=dict)


def call(command: list[Any], limit_s: float | None = None, **variables: str) -> tuple[str, float]:
    """The command's output and its seconds. Raises TimeoutExpired after the limit."""
    start = time.monotonic()
    try:
        done = subprocess.run(
            list(map(str, command)),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=limit_s,
            env={**os.environ, **variables},
            check=False,
        )
    except OSError as error:
        raise Failure(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        last_lines = "\n".join(done.stderr.splitlines()[-20:])
        message = f"{Path(command[0]).name} ended with status {done.returncode}:\n{last_lines}"
        raise Failure(message, 2 if done.returncode == 2 else 1)
    return done.stdout, time.monotonic() - start


def describe_commit() -> str:
    if not (ROOT / ".git").exists():
        return ""
    command = ["git", "-C", str(ROOT), "describe", "--always", "--dirty"]
    return ", commit " + subprocess.check_output(command, text=True).strip()


def peer_libraries() -> str:
    return os.environ.get("TWINROLL_PEER_LIBRARIES", os.environ.get("LD_LIBRARY_PATH", ""))


def require_twinroll() -> None:
    if not TWINROLL.exists():
        raise Failure(f"there is no {TWINROLL}: run tools/build", 2)


def bench(part: str, settings: Json) -> Result:
    require_twinroll()
    assignments = [f"{key}={value}" for key, value in settings.items()]
    output, seconds = call([TWINROLL, "bench", part, "--json", *assignments])
    report = json.loads(output)
    if part == "kernels":
        speeds = {line: kernel["tokens_per_s"] for line, kernel in report[part].items()}
        return Result(speeds, seconds, report=report)
    row = report[part]
    return Result({part: row["tokens_per_s"]}, seconds, row["memory_bytes"], report=report)


class Sides:
    """Each peer repeats the work that twinroll last left in `scratch`."""

    def __init__(self, settings: Json, scratch: Path) -> None:
        self.settings, self.scratch = settings, scratch

    @functools.cached_property
    def model(self) -> str:
        if "model" in self.settings:
            return str(self.settings["model"])
        folder, shape = self.scratch / "model", self.settings["bench.shape"]
        call([TWINROLL, "bench", f"bench.shape={shape}", "--save-model", folder])
        return str(folder)

    def outputs(self, row: str, precision: str) -> Path:
        return self.scratch / precision / ("kernels" if row in KERNEL_ROWS else row)

    def twinroll(self, row: str, precision: str) -> Result:
        outputs = self.outputs(row, precision)
        fixed = {"precision": precision, "bench.outputs": outputs.parent}
        rank = {"lora.rank": 32 if row == "step" else 16}
        result = bench(outputs.name, {**rank, **self.settings, **fixed})
        lines = KERNEL_ROWS.get(row, [row])
        if lines[0] not in result.speeds:
            raise Failure(f"this model has no {row}", 2)
        result.speeds = {line: result.speeds[line] for line in lines}
        return result

    def pytorch(self, row: str, precision: str, limit_s: float | None) -> Result:
        outputs = self.outputs(row, precision)
        if not outputs.exists():
            outputs = self.outputs(row, "fp32")
        model = "" if row in KERNEL_ROWS else self.model
        command = [sys.executable, HERE / "torch_peer.py", row, precision, outputs, model]
        output, seconds = call(command, limit_s, LD_LIBRARY_PATH=peer_libraries())
        report = json.loads(output.splitlines()[-1])
        return Result(report["speeds"], seconds, report["memory_bytes"], report["errors"], report)

    def llama(self, row: str, weights: str, flash: str) -> Result:
        """On the same weights and lengths, with no adapter, and with tokens of its own."""
        path = self.scratch / f"{weights}.gguf"
        if not path.exists():
            call([sys.executable, HERE / "gguf_model.py", self.model, path, weights])
        outputs = next(self.scratch.glob(f"*/{row}/work.json"))
        work = json.loads(outputs.read_bytes())
        sizes, n_sequences = work["settings"]["bench"], len(work["batches"][0])
        is_prefill, threads = row == "prefill", self.settings["cpu.threads"]
        length, n_passes = (
            (sizes["length"], 1) if is_prefill else (sizes["context"], sizes["passes"])
        )
        lengths = [length] * (1 + sizes["repeats"] if is_prefill else 1)
        options = {
            "--model": path,
            "--threads": threads,
            "--threads-batch": threads,
            "--gpu-layers": 0 if self.settings["device"] == "cpu" else 999,
            "--flash-attn": flash,
            "--ctx-size": n_sequences * (length + n_passes),
            "-npp": ",".join(map(str, lengths)),
            "-ntg": n_passes,
            "-npl": n_sequences,
            "--output-format": "jsonl",
        }
        for _ in range(LLAMA_ATTEMPTS):
            output, seconds = call([LLAMA_BENCH, *(x for pair in options.items() for x in pair)])
            runs = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
            if len(runs) == len(lengths):
                break
        else:
            raise Failure(f"{LLAMA_BENCH} printed {len(runs)} results, not {len(lengths)}")
        speeds = [run["speed_pp"] for run in runs[1:]] if is_prefill else [runs[0]["speed_tg"]]
        return Result({row: statistics.median(speeds)}, seconds)
