"""Runs the GRPO steps once, by `twinroll train` or by TRL, in a process of its own."""

import json
import sys
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from grpo_work import LEARNING_RATE, Counts, Record, Work, map_tensors
from sides import HERE, TWINROLL, Json, call, peer_libraries

TRL_CHOICES = {
    "generation": ["static", "dynamic", "continuous"],  # a KV cache, or continuous batching
    "attention": ["sdpa", "eager"],
    "malloc": ["keep", "default"],
    "compile": ["off", "on"],
}
MICROBATCH_TOKENS = 1024
# By default glibc unmaps each large tensor that is freed, and the next one faults its pages in.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


@dataclass(frozen=True)
class TrlSettings:
    """Those that change only its speed, and whose best values depend on the chip and the sizes."""

    microbatch: int  # completions
    generation: str
    attention: str
    malloc: str
    compile: str

    def __str__(self) -> str:
        return " ".join(f"--trl-{key}={value}" for key, value in asdict(self).items())

    def vary(self, key: str, work: Work) -> list["TrlSettings"]:
        """With each other value of the key. The micro-batch may halve twice, or double."""
        if key == "microbatch":
            least, most = self.microbatch / 4, self.microbatch * 2
            changes: list[Json] = [{key: n} for n in list_microbatches(work) if least <= n <= most]
        else:
            changes = [{key: value} for value in TRL_CHOICES[key]]
        return [other for change in changes if (other := replace(self, **change)) != self]


def list_microbatches(work: Work) -> list[int]:
    return [size for size in range(1, work.completions + 1) if work.completions % size == 0]


def choose_microbatch(work: Work) -> int:
    most = max(1, MICROBATCH_TOKENS // (work.prompt_tokens + work.completion_tokens))
    return max(size for size in list_microbatches(work) if size <= most)


def read_lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def read_run(run: Path, precision: str) -> Record:
    steps = [line for line in read_lines(run / "metrics.jsonl") if "time/step" in line]
    logs = [read_lines(path) for path in sorted(run.glob("episodes/*.jsonl"))]
    adapter = map_tensors(max(run.glob("checkpoints/*/adapter_model.safetensors")))
    return Record(
        description=f"{call([TWINROLL, '--version'])[0].strip()}, {precision}",
        seconds=[step["time/step"] for step in steps],
        counts=[
            Counts(
                completions=sum(len(episode["turns"]) for episode in episodes),
                prompt_tokens=step["tokens/total"] - step["tokens/response"],
                completion_tokens=step["tokens/response"],
                updates=step["policy/updates"],
            )
            for step, episodes in zip(steps, logs, strict=True)
        ],
        grad_norms=[step["policy/grad_norm"] for step in steps],
        prompts=[turn["prompt"] for log in logs for episode in log for turn in episode["turns"]],
        adapter_size=sum(tensor.size for tensor in adapter.values()),
    )


def run_twinroll(work: Work) -> Record:
    """As a user would, with every setting that bears only on speed at its default."""
    config = {
        "model": str(work.model),
        "method": "grpo",
        "device": "cpu",
        "precision": work.precision,
        "cpu": {"threads": work.threads},
        "chat": {"format": "chatml"},  # the model has no template, and prompts of text use none
        "env": {
            "name": "dataset",
            "data": str(Path(work.folder, "tasks")),
            "class": "grpo_reward.py:reward",
            "workdir": str(HERE),
            "command": [sys.executable, "-B"],
        },
        "rollout": {
            "tasks": work.prompts,
            "group": work.group,
            "max_prompt_tokens": max(8, work.prompt_tokens),
            "max_response_tokens": work.completion_tokens,
        },
        "lora": {"rank": work.rank},
        "train": {
            "minibatch_turns": work.completions,
            "lr": LEARNING_RATE,
            "kl": work.kl,
            "entropy": 0,
            "penalty": 0,
            "weight_decay": 0,
        },
        "eval": {"every": 0},
        "run": {"steps": work.all_steps, "save_every": 0},
    }
    with tempfile.TemporaryDirectory(dir=work.folder) as scratch:
        path, run = Path(scratch, "config.json"), Path(scratch, "run")
        path.write_text(json.dumps(config))
        call([TWINROLL, "train", path, f"run.dir={run}"])
        record = read_run(run, work.precision)
    work.check("twinroll", record)
    return record


def run_trl(work: Work, settings: TrlSettings) -> Record:
    variables = {"OMP_NUM_THREADS": str(work.threads), "LD_LIBRARY_PATH": peer_libraries()}
    if settings.malloc == "keep":
        variables |= KEEP_MEMORY
    arguments = [json.dumps(asdict(work)), json.dumps(asdict(settings))]
    output, _ = call([sys.executable, "-B", HERE / "trl_peer.py", *arguments], None, **variables)
    record = Record(**json.loads(output.splitlines()[-1]))
    work.check("TRL", record)
    return record
