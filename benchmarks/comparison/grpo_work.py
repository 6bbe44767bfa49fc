"""The GRPO steps that twinroll and TRL both run, and the check that a side ran just those."""

import json
import random
import string
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sides import TWINROLL, Failure, Json, call

LEARNING_RATE = 1e-5
WARM_UP_STEPS = 1
BF16_ONE, BF16_MINUS_512 = 0x3F80, 0xC400


class Counts(NamedTuple):
    """Of one step."""

    completions: int
    prompt_tokens: int
    completion_tokens: int
    updates: int


@dataclass
class Record:
    """What a side reports. The lists have an item for each step, with the warm-up."""

    description: str
    seconds: list[float]
    counts: list[Counts]
    grad_norms: list[float]
    prompts: list[str]  # of every completion
    adapter_size: int

    @property
    def timed(self) -> list[float]:
        return self.seconds[WARM_UP_STEPS:]


@dataclass(frozen=True)
class Work:
    folder: str  # holds model/ and tasks/
    shape: str
    precision: str
    threads: int
    steps: int  # after the warm-up
    prompts: int  # in a step
    group: int
    prompt_tokens: int
    completion_tokens: int
    rank: int
    kl: float

    @property
    def model(self) -> Path:
        return Path(self.folder, "model")

    @property
    def all_steps(self) -> int:
        return WARM_UP_STEPS + self.steps

    @property
    def completions(self) -> int:
        return self.prompts * self.group

    def texts(self) -> list[str]:
        """Each prompt is used once. The model's tokenizer makes a token of each letter."""
        rng = random.Random(0)
        return [
            "".join(rng.choices(string.ascii_letters, k=self.prompt_tokens))
            for _ in range(self.all_steps * self.prompts)
        ]

    def write(self) -> None:
        call([TWINROLL, "bench", f"bench.shape={self.shape}", "--save-model", self.model])
        forbid_stopping(self.model)
        tasks = Path(self.folder, "tasks")
        tasks.mkdir()
        rows = "".join(json.dumps({"prompt": text}) + "\n" for text in self.texts())
        (tasks / "train.jsonl").write_text(rows)

    def check(self, side: str, record: Record) -> None:
        n = self.completions
        due = Counts(n, n * self.prompt_tokens, n * self.completion_tokens, updates=1)
        if len(record.counts) != self.all_steps:
            raise Failure(f"{side} ran {len(record.counts)} steps, not {self.all_steps}")
        for step, counts in enumerate(record.counts, 1):
            for name, found, wanted in zip(Counts._fields, counts, due, strict=True):
                if found != wanted:
                    raise Failure(f"{side}'s step {step} has {name} {found}, not {wanted}")
        if sorted(record.prompts) != sorted(self.texts() * self.group):
            raise Failure(f"{side} sampled from other prompts")
        if not all(0 < norm < float("inf") for norm in record.grad_norms):
            raise Failure(f"{side}'s gradients have the norms {record.grad_norms}")


def map_tensors(path: Path) -> Json:
    """Writable views of a safetensors file's tensors, as the unsigned integers of their bits."""
    data = np.memmap(path, np.uint8)
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    header.pop("__metadata__", None)
    return {
        name: data[start:][slice(*tensor["data_offsets"])]
        .view({"BF16": np.uint16, "F32": np.uint32}[tensor["dtype"]])
        .reshape(tensor["shape"])
        for name, tensor in header.items()
    }


def forbid_stopping(model: Path) -> None:
    """Makes every completion run to its limit, with no help from either sampler. Channel 0 of the
    residual stream is held at 1, and the stop token's logit weighs it by -512."""
    tensors = map_tensors(model / "model.safetensors")
    tensors["model.embed_tokens.weight"][:, 0] = BF16_ONE
    for name, tensor in tensors.items():
        if name.endswith((".o_proj.weight", ".out_proj.weight", ".down_proj.weight")):
            tensor[0] = 0
    stop = json.loads((model / "config.json").read_bytes())["eos_token_id"]
    head = "lm_head.weight" if "lm_head.weight" in tensors else "model.embed_tokens.weight"
    tensors[head][stop, 0] = BF16_MINUS_512
