"""trl_peer.py WORK SETTINGS: runs the GRPO steps in TRL's GRPOTrainer, unchanged, and prints their
Record. The arguments are a Work and TrlSettings, as JSON.
"""

import json
import math
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl
from grpo_reward import reward
from grpo_sides import TrlSettings
from grpo_work import LEARNING_RATE, Counts, Record, Work
from sides import Json
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer

# Continuous batching shares only whole pages of a prompt, which by default have 256 tokens.
PAGE_TOKENS = 16
BATCH_TOKENS = 512


class Recorder(transformers.TrainerCallback):
    """A step spans sampling, rewards, the reference pass, training and the optimiser."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.n_earlier_tokens = 0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.lengths: list[int] = []
        self.n_updates = 0
        self.start = time.perf_counter()

    def reward(self, prompts: list[str], completion_ids: list[list[int]], **_: Any) -> Any:
        self.record.prompts += prompts
        self.lengths += map(len, completion_ids)
        return reward(completion_ids)

    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        self.n_updates += 1

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.record.seconds.append(time.perf_counter() - self.start)
        n_tokens, n_sampled = state.num_input_tokens_seen - self.n_earlier_tokens, sum(self.lengths)
        self.n_earlier_tokens += n_tokens
        self.record.counts.append(
            Counts(len(self.lengths), n_tokens - n_sampled, n_sampled, self.n_updates)
        )


def configure_generation(work: Work, generation: str) -> Json:
    if generation != "continuous":
        return {"cache_implementation": generation}
    pages = math.ceil((work.prompt_tokens + work.completion_tokens) / PAGE_TOKENS) + 1
    return {
        "use_transformers_continuous_batching": True,
        "transformers_continuous_batching_config": {
            "page_size": PAGE_TOKENS,
            "num_blocks": 2 * work.completions * pages,  # its scheduler keeps some free
            "max_batch_tokens": BATCH_TOKENS,
        },
    }


def configure(work: Work, settings: TrlSettings) -> GRPOConfig:
    """All of a step's completions are sampled as one batch. With one update for that batch, TRL
    needs no pass for the old log-probabilities."""
    arguments = {
        "output_dir": str(Path(work.folder, "trl")),
        # The work
        "max_steps": work.all_steps,
        "num_generations": work.group,
        "max_completion_length": work.completion_tokens,
        "beta": work.kl,
        "use_bias_correction_kl": False,
        "learning_rate": LEARNING_RATE,
        "lr_scheduler_type": "constant",
        # Its speed
        "use_cpu": True,
        "bf16": work.precision == "bf16",
        "activation_checkpointing": False,
        "per_device_train_batch_size": settings.microbatch,
        "gradient_accumulation_steps": work.completions // settings.microbatch,
        "optim": "adamw_torch_fused",
        "torch_compile": settings.compile == "on",
        **configure_generation(work, settings.generation),
        # What is left out of the steps
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    return GRPOConfig(**arguments)


def run(work: Work, settings: TrlSettings) -> Record:
    torch.set_num_threads(work.threads)
    versions = ", ".join(f"{m.__name__} {m.__version__}" for m in (trl, torch, transformers, peft))
    record = Record(f"{versions}, {work.precision}", [], [], [], [], 0)
    recorder = Recorder(record)
    trainer: Any = GRPOTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(
            work.model,
            dtype=torch.bfloat16 if work.precision == "bf16" else torch.float32,
            attn_implementation=settings.attention,
            local_files_only=True,
        ),
        recorder.reward,
        configure(work, settings),
        datasets.Dataset.from_dict({"prompt": work.texts()}),
        processing_class=transformers.PreTrainedTokenizerFast(  # type: ignore[no-untyped-call]
            tokenizer_file=str(work.model / "tokenizer.json"), eos_token="<|im_end|>"
        ),
        callbacks=[recorder],
        peft_config=peft.LoraConfig(
            task_type="CAUSAL_LM", r=work.rank, lora_alpha=work.rank, target_modules="all-linear"
        ),
    )
    trainer.train()
    record.grad_norms = [log["grad_norm"] for log in trainer.state.log_history[: work.all_steps]]
    record.adapter_size = trainer.get_num_trainable_parameters()
    return record


if __name__ == "__main__":
    work_fields, settings_fields = map(json.loads, sys.argv[1:])
    print(json.dumps(asdict(run(Work(**work_fields), TrlSettings(**settings_fields)))))
