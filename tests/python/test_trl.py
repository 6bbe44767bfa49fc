"""The loss variants against TRL's own trainers, from one batch's rewards to its gradient."""

import random

import pytest
import torch
from datasets import Dataset
from peers import load_decoder, write_adapter
from peft import PeftModel, get_peft_model_state_dict, set_peft_model_state_dict
from torch_grpo import worst_error
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer, RLOOConfig, RLOOTrainer
from update_probe import probe_updates

TEMPERATURE, MAX_TOKENS, GROUP = 0.7, 9, 4
# The last group is flat. Deviations are large, so that TRL's larger epsilon does not show.
REWARDS = [[20, -10, 0, 10], [-20, 30, 5, 30], [7, 7, 7, 7]]
# The longest are cut off.
LENGTHS = [[3, MAX_TOKENS, 5, 1], [4, 7, MAX_TOKENS, 2], [2, 3, MAX_TOKENS, 4]]
# Each response's mean log-ratio. Its tokens' lie around that, so that the levels differ.
DRIFTS = [[0.5, -0.5, 0.01, 0.1], [0.04, -0.02, 0.3, -0.4], [0, 0.3, 0, 0]]

BOTH_TERMS = {"kl": 0.3, "entropy": 0.5}
SEQUENCE = {"importance_sampling_level": "sequence"}
MASKED = {"mask_truncated_completions": True}
VARIANTS = {
    "default": BOTH_TERMS,
    "grpo": {"loss_type": "grpo", **BOTH_TERMS},
    "dr_grpo": {"loss_type": "dr_grpo", "scale_rewards": "none"},
    "masked": {**MASKED, **BOTH_TERMS},
    "dr_grpo, masked": {"loss_type": "dr_grpo", **MASKED, **BOTH_TERMS},
    "gspo": {"loss_type": "grpo", **SEQUENCE, **BOTH_TERMS},
    "gspo, token mean": SEQUENCE,
    "cispo": {"loss_type": "cispo", **BOTH_TERMS},
    "rloo": {"loss_type": "rloo", "advantage": "rloo"},
}
COMMON = {"kl": 0, "entropy": 0, "clip_low": 0.2, "clip_high": 0.3, "dual_clip": 1e6}


def trl_arguments(variant):
    """As docs/verl-and-trl.md translates them."""
    names = {"kl": "beta", "entropy": "entropy_coef", "clip_low": "epsilon"}
    names["clip_high"] = "epsilon_high"
    arguments = {names.get(key, key): value for key, value in (COMMON | variant).items()}
    del arguments["dual_clip"]
    if variant.get("loss_type") == "rloo":
        return {key: arguments[key] for key in ["beta", "epsilon", "epsilon_high"]}
    if variant.get("loss_type") == "cispo":
        arguments["epsilon_high"] += 1
    return {**arguments, "use_bias_correction_kl": False}


class Batch:
    """Seeded groups of completions. A first update parts the policy from its reference."""

    def __init__(self, folder, out):
        self.folder, self.out = folder, out
        self.init = write_adapter(out / "init", folder, spread=0.02)
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.tokenizer.pad_token = self.tokenizer.eos_token
        rng = random.Random(0)
        plain = sorted(set(range(len(self.tokenizer))) - set(self.tokenizer.all_special_ids))
        response = [{"id": i} for i in rng.choices(plain, k=5)]
        self.warm_up = [{"prompt": plain[:3], "response": response, "loss": "cross_entropy"}]
        self.weights = self.probe({}, [self.warm_up])[0]["weights"]
        policy = self.load()
        set_peft_model_state_dict(policy, self.weights)
        self.turns = []
        for group in zip(REWARDS, LENGTHS, DRIFTS, strict=True):
            prompt = rng.choices(plain, k=rng.randint(3, 8))
            for reward, length, drift in zip(*group, strict=True):
                ids, cut_off = rng.choices(plain, k=length), length == MAX_TOKENS
                if not cut_off:
                    ids[-1] = self.tokenizer.eos_token_id
                noise = torch.tensor([rng.gauss(0, 0.4) for _ in ids])
                old = logprobs_of(policy, prompt, ids) - (noise - noise.mean() + drift)
                response = [{"id": i, "logprob": x} for i, x in zip(ids, old.tolist(), strict=True)]
                self.turns.append(
                    {"prompt": prompt, "response": response, "reward": reward, "cut_off": cut_off}
                )

    def load(self):
        return PeftModel.from_pretrained(load_decoder(self.folder), self.init, is_trainable=True)

    def probe(self, variant, batches, *overrides, device="cpu"):
        settings = {f"train.{key}": str(value).lower() for key, value in (COMMON | variant).items()}
        settings |= {"model": self.folder, "lora.init": self.init, "train.lr": 3e-3}
        settings |= {"rollout.max_prompt_tokens": 8, "rollout.max_response_tokens": MAX_TOKENS}
        settings["rollout.temperature"] = TEMPERATURE
        return probe_updates(self.out, batches, settings, *overrides, device=device)[0]

    def by_engine(self, variant, *overrides, device="cpu"):
        groups = [self.turns[i : i + GROUP] for i in range(0, len(self.turns), GROUP)]
        update = self.probe(variant, [self.warm_up, groups], *overrides, device=device)[1]
        return update["loss"] / update["targets"], update["grads"]

    def make_trainer(self, variant):
        is_rloo = variant.get("loss_type") == "rloo"
        config = (RLOOConfig if is_rloo else GRPOConfig)(
            output_dir=self.out / "trl",
            use_cpu=True,
            bf16=False,
            activation_checkpointing=False,
            report_to="none",
            per_device_train_batch_size=len(self.turns),
            num_generations=GROUP,
            max_completion_length=MAX_TOKENS,
            temperature=TEMPERATURE,
            **trl_arguments(variant),
        )

        def reward(**_):
            return [turn["reward"] for turn in self.turns]

        dataset = Dataset.from_list([{"prompt": ""}] * len(self.turns))
        trainer = (RLOOTrainer if is_rloo else GRPOTrainer)(
            self.load(), reward, config, dataset, processing_class=self.tokenizer
        )
        set_peft_model_state_dict(trainer.model, self.weights)
        prompts, ids = [turn["prompt"] for turn in self.turns], self.column("id")
        texts = [""] * len(ids)
        sampled = (prompts, ids, *([texts] if is_rloo else [None, texts, None, None, {}, None]))
        trainer._generate = lambda _: sampled
        return trainer

    def column(self, key):
        return [[token[key] for token in turn["response"]] for turn in self.turns]

    def by_trl(self, variant):
        """Only the sampled tokens and their log-probabilities are not TRL's own."""
        trainer = self.make_trainer(variant)
        model = trainer.model.train()
        trainer.current_gradient_accumulation_steps = 1
        inputs = trainer._generate_and_score_completions(list(trainer.train_dataset))
        old = torch.tensor([row + [0] * (MAX_TOKENS - len(row)) for row in self.column("logprob")])
        inputs.update(old_per_token_logps=old, old_logps=old.sum(1))
        loss = trainer.compute_loss(model, inputs)
        loss.backward()
        grads = {name: p.grad for name, p in model.named_parameters() if p.requires_grad}
        return loss.item(), get_peft_model_state_dict(model, grads, save_embedding_layers=False)


@torch.no_grad()
def logprobs_of(model, prompt, ids):
    logits = model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1]
    return (logits / TEMPERATURE).log_softmax(1)[range(len(ids)), ids]


@pytest.fixture(scope="module")
def batch(tiny_model, tmp_path_factory):
    """Of a family whose head has no padding, which TRL would count in the softmax."""
    return Batch(tiny_model("smollm2"), tmp_path_factory.mktemp("trl"))


def check(batch, name, *overrides, device="cpu", tolerance=1e-4):
    loss, grads = batch.by_engine(VARIANTS[name], *overrides, device=device)
    expected_loss, expected_grads = batch.by_trl(VARIANTS[name])
    assert worst_error(grads, expected_grads) < tolerance
    assert loss == pytest.approx(expected_loss, rel=tolerance)


@pytest.mark.parametrize("name", VARIANTS)
def test_loss_and_gradient_are_trls(batch, name):
    check(batch, name)


@pytest.mark.parametrize("name", ["dr_grpo, masked", "gspo"])
def test_on_two_ranks_in_several_trees(batch, name):
    check(batch, name, "gpus=2", "train.microbatch_tokens=17")


def test_a_sequence_ratio_on_emulated_cuda(batch):
    """The tolerance is test_update's for bf16."""
    check(batch, "gspo", "train.microbatch_tokens=32", device="cuda", tolerance=0.07)


def test_the_graph_refuses_to_go_unscaled(brief_run):
    run = brief_run({"train.advantage": "graph", "train.scale_rewards": "none"})
    assert "cannot take train.scale_rewards=none" in run.train(status=2).stderr
