"""What transformers and PEFT make of a model folder, in fp32, and edits to stored tensors."""

from contextlib import contextmanager

import torch
from peft import LoraConfig, get_peft_model
from program import run, run_lines
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tiny_tokenizers import CORPUS
from transformers import AutoModelForCausalLM

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [{"text": CORPUS[0]}, {"text": " ".join(CORPUS[1:3] + CORPUS[4:])}]

# Both sides compute in fp32 from the same weights, so only the order of sums differs.
TINY_TOLERANCE = 1e-4
REAL_TOLERANCE = 5e-4


def load_decoder(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def score(folder, *options, rows=TEXTS):
    return run_lines("score", "--model", folder, "--device", "cpu", *options, rows=rows)


@torch.no_grad()
def largest_gap(answers, model):
    """Between the log-probabilities that `score` answered and those of `model`."""
    gaps = []
    for answer in answers:
        ids = torch.tensor(answer["ids"])
        expected = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
        assert len(answer["logprobs"]) == len(expected)
        gaps.append((torch.tensor(answer["logprobs"]) - expected).abs())
    return torch.cat(gaps).max().item()


def readable(text):
    """twinroll's text holds no NUL."""
    return text.replace("\0", "\ufffd")


def refusal(command, folder, *options):
    """The message with which a command refuses its input, before it answers anything."""
    result = run(command, "--model", folder, *options, stdin='{"text": "a mug"}\n', status=2)
    assert result.stdout == ""
    return result.stderr


def add_adapter(model, **config):
    """Wraps `model` in a new LoRA adapter, by default on every linear layer."""
    torch.manual_seed(0)
    defaults = {"r": 8, "lora_alpha": 12, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
    return get_peft_model(model, LoraConfig(**{**defaults, **config}))


def write_adapter(path, folder, dtype=torch.float32, spread=0.05, **config):
    """Has PEFT write an adapter whose B matrices have the standard deviation `spread`."""
    model = add_adapter(load_decoder(folder), **config)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=spread)
    model.to(dtype).save_pretrained(path, save_embedding_layers=False)
    return path


@contextmanager
def edit_tensors(path):
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    yield tensors
    save_file(tensors, path, metadata)
