"""The engine's update, on token trees, against PyTorch and PEFT on separate sequences."""

import copy
import math
import random
from dataclasses import dataclass

import pytest
import torch
from peers import SMOLLM2, add_adapter, load_decoder, write_adapter
from peft import PeftModel, set_peft_model_state_dict
from program import cached_model, full_only
from tiny_models import write_model
from torch_grpo import Learner, make_batch, worst_error
from transformers import AutoTokenizer
from update_probe import probe_updates, read_tensors

SETTINGS = {
    "rollout.max_prompt_tokens": 40,
    "rollout.max_response_tokens": 150,
    "rollout.temperature": 0.6,
    "lora.rank": 8,
    "lora.alpha": 12,
    "train.lr": 2e-3,
    "train.beta1": 0.9,
    "train.beta2": 0.999,
    "train.eps": 1e-8,
    "train.weight_decay": 0.01,
    "train.max_grad_norm": 1,
    "train.clip_low": 0.2,
    "train.clip_high": 0.4,  # bf16 can carry a ratio of 1.25 past 1.3
    "train.dual_clip": 3,
    "train.kl": 0.3,
    "train.entropy": 0.1,
}
# With the usual epsilon, AdamW takes a full step whatever a gradient's size. That hides clipping,
# and lets bf16 rounding turn the steps of small gradients around.
SMOOTH = {"train.eps": 1e-2, "train.lr": 2e-2, "train.max_grad_norm": 0.5}


@dataclass
class Tolerance:
    value: float  # of a mean over tokens
    grad: float  # the length of a tensor's error, relative to that of the tensor
    step: float  # the same for a tensor's change since the start


# fp32 sums in another order. AdamW magnifies the errors of the smallest gradients.
FP32 = Tolerance(value=1e-4, grad=5e-5, step=5e-3)
FP32_DEEP = Tolerance(value=1e-4, grad=3e-4, step=5e-3)  # 30 layers, not 2
# A bf16 rounding errs by about 2^-9. Some 60 lie on the way to a gradient and add up as a random
# walk, to 1.5%, and the temperature of 0.6 makes that 2.5%. The worst tensor measures 2 to 5%
# here, and mostly 4.5 to 8% when PyTorch itself computes in bf16.
BF16 = Tolerance(value=0.02, grad=0.07, step=0.05)


class Trial:
    """Seeded mini-batches and what PyTorch makes of them, to compare the engine with."""

    def __init__(
        self, folder, out, changes=None, has_init=True, n_updates=3, n_long=150, edit=None
    ):
        self.folder, self.out = folder, out
        self.settings = {**SETTINGS, **(changes or {})}
        if self.settings.get("train.weights") == "all":
            model, reference = load_decoder(folder), load_decoder(folder)
        elif has_init:
            self.settings["lora.init"] = write_adapter(out / "init", folder, spread=0.02)
            model = PeftModel.from_pretrained(load_decoder(folder), out / "init", is_trainable=True)
            reference = copy.deepcopy(model)
        else:
            self.probe([])
            model, reference = add_adapter(load_decoder(folder)), load_decoder(folder)
            set_peft_model_state_dict(model, read_tensors(out, "weights", 0))
        n_tokens, rng = len(AutoTokenizer.from_pretrained(folder)), random.Random(0)
        self.learner = Learner(model, reference, n_tokens, self.settings)
        self.start = self.learner.named(torch.Tensor.detach)
        self.batches = [make_batch(rng, n_tokens, n_long) for _ in range(n_updates)]
        if edit:
            for batch in self.batches:
                edit(batch)
        self.expected = [self.learner.update(batch) for batch in self.batches]

    def probe(self, batches, *overrides, device="cpu"):
        """The engine's updates, in the form of Learner.update's. Keeps its log in `stderr`."""
        settings = {**self.settings, "model": self.folder}
        updates, self.stderr = probe_updates(self.out, batches, settings, *overrides, device=device)
        return updates

    def check(self, *overrides, device="cpu", tolerance=FP32):
        """Weights are held to PyTorch's own course. Losses and gradients are compared at the
        engine's weights, so that the errors of earlier updates do not count twice."""
        updates = self.probe(self.batches, *overrides, device=device)
        for index, got in enumerate(updates):
            expected = self.expected[index]
            assert worst_error(self.steps(got), self.steps(expected)) < tolerance.step
            if index:
                self.learner.load(updates[index - 1]["weights"])
                expected = self.learner.backward(self.batches[index])
            assert worst_error(got["grads"], expected["grads"]) < tolerance.grad
            assert got["grad_norm"] == pytest.approx(expected["grad_norm"], rel=tolerance.grad)
            assert got["targets"] == expected["targets"]
            assert got["scored"] == expected.get("scored", 0)
            assert got["clipped"] == sum(expected[f"clipped_{x}"] for x in ["high", "low", "dual"])
            for name in ["loss", "entropy", "kl", "teacher_kl"]:
                error = abs(got[name] - expected.get(name, 0))
                assert error / got["targets"] < tolerance.value, name
        return updates

    def steps(self, update):
        return {name: weights - self.start[name] for name, weights in update["weights"].items()}


@pytest.fixture(scope="module", params=["qwen2", "qwen3", "qwen3.5", "llama3"])
def trial(request, tiny_model, tmp_path_factory):
    """From a lora.init adapter, which is then the KL reference."""
    return Trial(tiny_model(request.param), tmp_path_factory.mktemp("trial"), SMOOTH)


def test_three_updates(trial):
    for branch in ["clipped_high", "clipped_low", "clipped_dual", "kl"]:
        assert trial.expected[-1][branch] > 0
    assert trial.expected[-1]["grad_norm"] > trial.settings["train.max_grad_norm"]
    turns = trial.batches[0]
    n_unshared = sum(len(turn["prompt"]) + len(turn["response"]) for turn in turns)
    assert trial.check()[0]["nodes"] < 0.6 * n_unshared


def test_several_micro_batches(trial):
    assert trial.check("train.microbatch_tokens=190")[0]["nodes"] > 190


def test_recomputation_changes_no_bit(trial):
    kept, again = trial.probe(trial.batches), trial.probe(trial.batches, "train.recompute=always")
    assert (kept[0]["kept_layers"], again[0]["kept_layers"]) == (2, 1)
    for a, b in zip(kept, again, strict=True):
        assert worst_error(a["grads"], b["grads"]) == 0


@pytest.mark.parametrize("family", ["qwen2", "smollm2"])
def test_from_a_new_adapter_against_the_base(tiny_model, tmp_path, family):
    Trial(tiny_model(family), tmp_path, has_init=False, n_long=10).check()


@pytest.mark.parametrize(
    "changes",
    [
        {"rollout.temperature": 1, "train.kl": 0, "train.entropy": 0, "train.clip_high": 0.2},
        {"train.clip_low": 0.3, "train.dual_clip": 2, "train.weight_decay": 2},
        {**SMOOTH, "train.max_grad_norm": 0, "train.beta1": 0.5, "train.beta2": 0.9},
        {**SMOOTH, "train.max_grad_norm": 1000},
    ],
    ids=["bare", "bounds", "no clipping", "below the clip"],
)
def test_other_settings(tiny_model, tmp_path, changes):
    Trial(tiny_model("qwen3"), tmp_path, changes, n_long=10).check()


def mix_losses(batch):
    """Both kinds, with unequal weights. Equal sequences, which share rows, get one of each."""
    batch.sort(key=lambda turn: (turn["prompt"], [token["id"] for token in turn["response"]]))
    for i, turn in enumerate(batch):
        turn["weight"] = [1, 0.3, 2.5, 0, 0.7][i % 5]
        if i % 2:
            turn["loss"] = "cross_entropy"
        elif i % 4 == 0:
            turn["min_logprob"] = -4  # which parts free tokens from constrained ones


@pytest.fixture(scope="module")
def mixed_trial(tiny_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("trial")
    return Trial(tiny_model("qwen3"), out, SMOOTH, n_updates=2, n_long=10, edit=mix_losses)


# On two ranks, which take the turns alternately, each has only one of the kinds.
@pytest.mark.parametrize("overrides", [[], ["gpus=2"]], ids=["one rank", "two ranks"])
def test_each_kind_of_loss_has_its_own_denominator(mixed_trial, overrides):
    assert mixed_trial.expected[-1]["masked"] > 0
    assert mixed_trial.expected[-1]["kl"] > 0
    mixed_trial.check(*overrides)


def test_mixed_losses_on_emulated_cuda(mixed_trial):
    mixed_trial.check(device="cuda", tolerance=BF16)


def distil_most(batch):
    """Each has its own teacher, so a row may have several, and a policy term as well."""
    for i, turn in enumerate(batch):
        if turn["advantage"] not in (-1.3, 0.6):
            turn.update(loss="distillation", hint=[i + 1] * 9, weight=[1, 0.3, 2.5][i % 3])


@pytest.fixture(scope="module")
def distilled_trial(tiny_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("trial")
    return Trial(tiny_model("qwen3"), out, SMOOTH, n_updates=2, n_long=10, edit=distil_most)


@pytest.mark.parametrize("overrides", [[], ["gpus=2"]], ids=["one rank", "two ranks"])
def test_distillation(distilled_trial, overrides):
    expected = distilled_trial.expected[-1]
    assert expected["teacher_kl"] / expected["targets"] > 100 * FP32.value
    distilled_trial.check(*overrides)


def test_distillation_on_emulated_cuda(distilled_trial):
    distilled_trial.check(device="cuda", tolerance=BF16)


def zero_advantages():
    """In every other turn of the first batch, and in all of the second."""
    strides = iter([2, 1])

    def edit(batch):
        stride = next(strides, None)
        for turn in batch[::stride] if stride else []:
            turn["advantage"] = 0

    return edit


@pytest.fixture(scope="module")
def flat_trial(tiny_model, tmp_path_factory):
    changes = {**SMOOTH, "train.kl": 0, "train.entropy": 0}
    out = tmp_path_factory.mktemp("trial")
    return Trial(tiny_model("qwen3"), out, changes, n_long=10, edit=zero_advantages())


# On two ranks, the first has nothing to compute in the first update, and neither in the second.
@pytest.mark.parametrize("overrides", [[], ["gpus=2"]], ids=["one rank", "two ranks"])
def test_zero_advantages_count_but_are_not_computed(flat_trial, overrides):
    some, none, _ = flat_trial.check(*overrides)
    assert 0 < some["scored"] < some["targets"]
    assert (none["nodes"], none["grad_norm"]) == (0, 0)
    assert worst_error(flat_trial.steps(none), flat_trial.steps(some)) > 0.5  # AdamW's momentum


@pytest.mark.parametrize("term", ["train.kl=0.1", "train.entropy=0.1"])
def test_zero_advantages_are_computed_for_another_term(flat_trial, term):
    for update in flat_trial.probe(flat_trial.batches, term):
        assert update["scored"] == update["targets"]
        assert update["grad_norm"] > 0


def test_the_kl_term_is_capped(tiny_model, tmp_path):
    changes = {**SMOOTH, "train.lr": 1, "rollout.temperature": 0.3}
    trial = Trial(tiny_model("qwen3"), tmp_path, changes, n_updates=2, n_long=40)
    assert trial.expected[-1]["kl_capped"] > 0
    trial.check()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_extreme_ratios_and_a_gradient_that_is_not_finite(tiny_model, tmp_path, device):
    trial = Trial(tiny_model("qwen3"), tmp_path, n_updates=1, n_long=4)
    extreme, broken = copy.deepcopy(trial.batches[0]), copy.deepcopy(trial.batches[0])
    for i, token in enumerate(token for turn in extreme for token in turn["response"]):
        token["logprob"] = token.get("logprob", 0) + (100 if i % 2 else -100)
    for turn in broken:
        turn["advantage"] = 1e39  # infinite in fp32

    alone = trial.probe([extreme], device=device)[0]
    assert math.isfinite(alone["loss"])
    assert alone["skipped"] == 0
    assert "skipped" not in trial.stderr

    skipped, after = trial.probe([broken, extreme], device=device)
    assert skipped["skipped"] == 1
    assert "an update was skipped" in trial.stderr
    assert worst_error(skipped["weights"], trial.start) == 0
    assert worst_error(after["weights"], alone["weights"]) == 0  # moments and count are untouched


@pytest.fixture(
    scope="module",
    params=[
        "qwen3",
        "qwen3.5",
        *(pytest.param(family, marks=full_only) for family in ["qwen2", "llama3"]),
    ],
)
def short_trial(request, tiny_model, tmp_path_factory):
    """Small enough for the emulator."""
    return Trial(tiny_model(request.param), tmp_path_factory.mktemp("trial"), SMOOTH, n_long=10)


def test_emulated_cuda(short_trial):
    short_trial.check(device="cuda", tolerance=BF16)


@pytest.mark.parametrize(
    "fault", ["train.kl=0", "train.entropy=0", "train.clip_high=0.2", "rollout.temperature=0.63"]
)
def test_the_bf16_tolerance_tells_a_wrong_loss_apart(short_trial, fault):
    with pytest.raises(AssertionError, match="worst_error"):
        short_trial.check(fault, tolerance=BF16)


ALL_WEIGHTS = {**SMOOTH, "train.weights": "all", "train.lr": 2e-3, "cluster.bucket_mb": 0.1}
ODD_HYBRID = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "hidden_size": 72,
    "head_dim": 32,
    "linear_num_key_heads": 3,
    "linear_num_value_heads": 9,
    "linear_key_head_dim": 24,
    "linear_value_head_dim": 8,
    "attention_bias": True,
    "tie_word_embeddings": False,
}
TUNED = {
    "tied, with biases": ("qwen2", {}),
    "normed heads": ("qwen3", {}),
    "untied": ("llama3", {"attention_bias": True, "mlp_bias": True}),
    "hybrid": ("qwen3.5", {"head_dim": 256, "num_attention_heads": 2, "num_key_value_heads": 1}),
    "odd hybrid": ("qwen3.5", ODD_HYBRID),
}


@pytest.fixture(scope="module", params=TUNED)
def tuned_trial(request, tmp_path_factory):
    family, config = TUNED[request.param]
    folder = write_model(tmp_path_factory.mktemp("model"), family, **config)
    return Trial(folder, tmp_path_factory.mktemp("trial"), ALL_WEIGHTS, n_long=70)


@pytest.mark.parametrize(
    "overrides",
    [[], ["gpus=2"], ["gpus=3"], ["train.microbatch_tokens=190", "train.recompute=always"]],
    ids=["one rank", "two ranks", "three ranks", "recomputed in parts"],
)
def test_all_weights(tuned_trial, overrides):
    assert tuned_trial.expected[-1]["kl"] > 0
    tuned_trial.check(*overrides)


def test_all_weights_where_a_rank_has_nothing_to_compute(tiny_model, tmp_path):
    changes = {**ALL_WEIGHTS, "train.kl": 0, "train.entropy": 0}
    Trial(tiny_model("qwen3"), tmp_path, changes, n_long=10, edit=zero_advantages()).check("gpus=2")


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("hybrid", []),
        ("normed heads", ["gpus=3"]),
        pytest.param("tied, with biases", [], marks=full_only),
        pytest.param("untied", ["gpus=2"], marks=full_only),
    ],
)
def test_all_weights_on_emulated_cuda(tmp_path, monkeypatch, name, overrides):
    monkeypatch.setenv("TWINROLL_EMULATOR_GPUS", "3")
    family, config = TUNED[name]
    folder = write_model(tmp_path / "model", family, **config)
    # bf16 rounds away part of the first update, which can carry a ratio of 1.6 below 1.4.
    settings = {**ALL_WEIGHTS, "train.clip_high": 0.33}
    trial = Trial(folder, tmp_path, settings, n_updates=2, n_long=10)
    trial.check(*overrides, device="cuda", tolerance=BF16)


@full_only
@pytest.mark.parametrize(
    "changes", [SMOOTH, {**ALL_WEIGHTS, "train.lr": 2e-4}], ids=["LoRA", "all"]
)
def test_real_weights(tmp_path, changes):
    Trial(cached_model(SMOLLM2), tmp_path, changes, n_long=10).check(tolerance=FP32_DEEP)
