"""The modes of empo2 and hybrid: their draws, and a whole step of each against PyTorch."""

import itertools
import math
import re

import pytest
import torch
from peers import load_decoder, write_adapter
from peft import PeftModel
from safetensors.torch import load_file
from torch_grpo import Learner, unforced, worst_error
from trail_runs import EMPO2, bank_file, on_trail, starting_from
from transformers import AutoTokenizer

# One update a step. With beta1 = 0 the first moment is its gradient. Of about a hundred actions,
# the less likely lie below the mask.
SETTINGS = {
    **EMPO2,
    **on_trail(many=True),
    "run.steps": 2,
    "env.max_turns": 2,
    "rollout.tasks": 3,
    "rollout.window": 1,
    "rollout.temperature": 1.2,
    "skills.reflect_groups": 0,
    "train.minibatch_turns": 1000,
    "train.beta1": 0.0,
    "train.beta2": 0.999,
    "train.eps": 1e-8,
    "train.weight_decay": 0.01,
    "train.max_grad_norm": 0,
    "train.clip_low": 0.2,
    "train.clip_high": 0.3,
    "train.dual_clip": 1.6,
    "train.kl": 0.3,
    "train.entropy": 0.1,
}
ON_POLICY = {"off_policy.share": 0}
# Settings; the share of episodes with a memory; whether they are trained without it; the mask.
MODES = {
    "empo2, plain": ({"tips.share": 0}, 0, False, -5),
    "empo2, on-policy": (ON_POLICY, 1, False, -5),
    "empo2, off-policy": ({}, 1, True, -5),
    "hybrid, on-policy": ({"method": "hybrid", **ON_POLICY}, 0.5, False, -5),
    "hybrid, off-policy": ({"method": "hybrid"}, 0.5, True, -5),
    "d2skill": ({"method": "d2skill"}, 0.5, False, -math.inf),
    "grpo": ({"method": "grpo"}, 0, False, -math.inf),
}


@pytest.fixture(scope="module")
def first_adapter(tiny_model, tmp_path_factory):
    return write_adapter(tmp_path_factory.mktemp("init"), tiny_model("qwen3"), spread=0.02)


def without_memory(prompt):
    return re.sub(r"(Task: [^\n]*\n).*?(?=Earlier: |Now: )", r"\1", prompt, count=1, flags=re.S)


def spell(turn, tokenizer):
    """The action's tokens, each with those that could have stood in its place."""
    spellings = [[*ids, tokenizer.eos_token_id] for ids in tokenizer(turn["actions"]).input_ids]
    ids = spellings[turn["actions"].index(turn["action"])]
    return [
        {"id": token, "allowed": sorted({other[i] for other in spellings if other[:i] == ids[:i]})}
        for i, token in enumerate(ids)
    ]


@torch.no_grad()
def make_example(turn, learner, tokenizer, off_policy):
    """The behaviour's score is on the prompt that was sampled, and all else on the one trained."""
    sampled = {"prompt": tokenizer.encode(turn["prompt"]), "response": spell(turn, tokenizer)}
    prompt = without_memory(turn["prompt"]) if off_policy else turn["prompt"]
    example = {**sampled, "prompt": tokenizer.encode(prompt), "advantage": turn["advantage"]}
    behaviour = learner.score(learner.model, sampled)[0].tolist()
    reference = learner.score(learner.reference, example)[0].tolist()
    for token, logprob, frozen in zip(unforced(example), behaviour, reference, strict=True):
        token.update(logprob=logprob, reference=frozen)
    return example


@pytest.mark.parametrize(("changes", "share", "off_policy", "mask"), MODES.values(), ids=MODES)
def test_the_second_step_has_pytorch_s_loss_and_gradient(
    new_run, first_adapter, tmp_path, changes, share, off_policy, mask
):
    bank = starting_from(bank_file(["Find it."]), tmp_path) if share == 0.5 else {}
    trained = new_run({**SETTINGS, **changes, **bank, "lora.init": first_adapter}).train()
    folder = trained.settings["model"]
    model, reference = (
        PeftModel.from_pretrained(load_decoder(folder), adapter, is_trainable=True)
        for adapter in (trained.checkpoint(1), first_adapter)
    )
    tokenizer = AutoTokenizer.from_pretrained(folder)
    settings = {**trained.settings, "off_policy.min_logprob": mask}
    learner = Learner(model, reference, len(tokenizer), settings)
    episodes, line = trained.episodes(2), trained.metrics()[-1]
    turns = [turn for episode in episodes for turn in episode["turns"]]
    batch = [make_example(turn, learner, tokenizer, off_policy) for turn in turns]
    expected = learner.backward(batch)

    gradient = load_file(trained.checkpoint(2) / "moment1.safetensors")
    assert worst_error(gradient, expected["grads"]) < 1e-4
    for name in ["loss", "kl", "entropy"]:
        mean = expected[name] / expected["targets"]
        assert line[f"policy/{name}"] == pytest.approx(mean, abs=1e-4)
    assert line.get("policy/masked", 0) == pytest.approx(expected["masked"] / expected["targets"])

    with_memory = [turn["prompt"] != without_memory(turn["prompt"]) for turn in turns]
    assert with_memory == [e["arm"] == "skill" for e in episodes for _ in e["turns"]]
    assert sum(episode["arm"] == "skill" for episode in episodes) == share * len(episodes)
    assert line.get("policy/off_policy_turns", 0) == off_policy * sum(with_memory)
    assert (line["policy/clipped"] > 0) == off_policy
    assert ("policy/logprob_gap" in line) == (not off_policy or share < 1)
    assert line.get("policy/logprob_gap", 0) < 1e-5

    settings["off_policy.min_logprob"] = -5 if mask == -math.inf else -math.inf
    assert worst_error(gradient, learner.backward(batch)["grads"]) > 0.05


@pytest.mark.parametrize("mode", ["grpo", "empo2, off-policy"])
def test_a_later_pass_is_clipped_against_the_policy_that_sampled(new_run, first_adapter, mode):
    changes, _, off_policy, mask = MODES[mode]
    once, twice = (new_run({**SETTINGS, **changes, "lora.init": first_adapter}) for _ in range(2))
    once.train()
    twice.train({"run.steps": 1}).train({"train.num_iterations": 2})
    assert twice.episodes() == once.episodes()

    folder = once.settings["model"]
    sampler, after_one_pass, reference = (
        PeftModel.from_pretrained(load_decoder(folder), adapter, is_trainable=True)
        for adapter in (once.checkpoint(1), once.checkpoint(2), first_adapter)
    )
    tokenizer = AutoTokenizer.from_pretrained(folder)
    settings = {**once.settings, "off_policy.min_logprob": mask}
    first, second = (
        Learner(model, reference, len(tokenizer), settings) for model in (sampler, after_one_pass)
    )
    turns = [turn for episode in once.episodes(2) for turn in episode["turns"]]
    expected = second.backward([make_example(t, first, tokenizer, off_policy) for t in turns])
    gradient = load_file(twice.checkpoint(2) / "moment1.safetensors")
    assert worst_error(gradient, expected["grads"]) < 1e-4
    assert expected["clipped_high"] + expected["clipped_low"] > 0

    line, single = twice.metrics()[-1], once.metrics()[-1]
    assert (line["policy/updates"], single["policy/updates"]) == (2, 1)
    for key in ("policy/off_policy_turns", "policy/logprob_gap"):
        assert line.get(key) == single.get(key)


def assert_frequency(draws, chance):
    assert abs(sum(draws) - chance * len(draws)) < 3 * math.sqrt(len(draws) * chance * (1 - chance))


def test_modes_are_drawn_once_a_step_with_the_papers_chances(brief_run):
    settings = {"method": "empo2", "tips.min_similarity": -1, "tips.top_k": 1, "tips.max_tokens": 1}
    settings |= {**on_trail(train="fruit-fig"), "env.max_turns": 1, "rollout.group": 2}
    settings |= {"run.steps": 400, "run.save_every": 0, "tips.capacity": 1, "novelty.weight": 0}
    trained = brief_run(settings).train()
    arms = [episode["arm"] for episode in trained.episodes()]
    assert arms[::2] == arms[1::2]
    with_tips = [arm == "skill" for arm in arms[2::2]]
    off_policy = [line["policy/off_policy_turns"] > 0 for line in trained.metrics()[1:]]
    assert_frequency(with_tips, 0.25)
    assert_frequency(list(itertools.compress(off_policy, with_tips)), 2 / 3)
    assert sum(off_policy) == sum(itertools.compress(off_policy, with_tips))

    other = brief_run({**settings, "seed": 1, "run.steps": 30}).train()
    assert [episode["arm"] for episode in other.episodes()] != arms[:60]


def test_the_hybrid_trains_two_steps_in_three_without_skills(brief_run, tmp_path):
    settings = {"method": "hybrid", **on_trail(), **starting_from(bank_file(["Find."]), tmp_path)}
    settings |= {"run.steps": 120, "run.save_every": 0, "env.max_turns": 1, "rollout.group": 2}
    lines = brief_run({**settings, "skills.reflect_groups": 0}).train().metrics()
    assert_frequency([line["policy/off_policy_turns"] for line in lines], 2 / 3)
