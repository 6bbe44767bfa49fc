"""What is particular to Qwen3.5. The tests of every family, and of updates, take it too."""

import json
import shutil

import pytest
import torch
from peers import (
    TEXTS,
    TINY_TOLERANCE,
    add_adapter,
    edit_tensors,
    largest_gap,
    load_decoder,
    refusal,
    score,
)
from peft import PeftModel
from program import run
from published_templates import published_templates
from safetensors.torch import load_file
from scripted_models import teach_replies
from test_models import assert_same_scores, generate, greedy
from test_serve import OPEN_FRIDGE, TAGGED, TOOLS, serving
from text_samples import edit_json
from tiny_models import write_model
from tiny_tokenizers import CORPUS
from transformers import AutoConfig, AutoModelForImageTextToText, AutoTokenizer

LONG = [{"text": " ".join(CORPUS[:3] * 3)}, {"text": " ".join(CORPUS[:3] * 2 + CORPUS[3:])}]
MARKED = [{"text": "कि"}]
KEYS = (
    "linear_num_key_heads",
    "linear_num_value_heads",
    "linear_key_head_dim",
    "linear_value_head_dim",
)
SHAPES = {
    "published": ((2, 4, 128, 128), {"num_hidden_layers": 4, "layer_types": None, "head_dim": 256}),
    "narrow values": ((3, 9, 24, 8), {"hidden_size": 72, "head_dim": 32, "attention_bias": True}),
    "narrow keys": ((5, 5, 8, 40), {"layer_types": ["full_attention", "linear_attention"]}),
}


@pytest.mark.parametrize("name", SHAPES)
def test_odd_shapes(tmp_path, name):
    heads, config = SHAPES[name]
    folder = write_model(tmp_path, "qwen3.5", **dict(zip(KEYS, heads, strict=True)), **config)
    assert len(assert_same_scores(folder, TEXTS + LONG)[-1]["ids"]) > 128
    assert generate(folder, rows=LONG) == greedy(folder, LONG)[1]


def test_a_model_with_no_attention(tmp_path):
    """transformers can keep no cache for it."""
    folder = write_model(tmp_path, "qwen3.5", layer_types=["linear_attention"] * 2, use_cache=False)
    assert_same_scores(folder, LONG)
    assert generate(folder, rows=LONG[:1], max_tokens=4)[0]


@pytest.fixture(scope="module", params=[True, False], ids=["tied", "untied"])
def layouts(request, tmp_path_factory):
    """One model as text only, and as published: with a vision tower and a head for more tokens."""
    text = write_model(
        tmp_path_factory.mktemp("text"), "qwen3.5", tie_word_embeddings=request.param
    )
    with edit_json(text / "tokenizer.json") as tokenizer:
        bpe, pair = tokenizer["model"], ["ķ", "à"]  # across the letter and the mark of MARKED
        bpe["vocab"]["".join(pair)] = bpe["vocab"].pop("".join(bpe["merges"][-1]))
        bpe["merges"][-1] = pair
    folder = shutil.copytree(text, tmp_path_factory.mktemp("published") / "model")
    with edit_json(folder / "tokenizer_config.json") as words:
        words["tokenizer_class"] = "Qwen2Tokenizer"  # which transformers overrules
    decoder = load_decoder(text)
    config = AutoConfig.for_model(
        "qwen3_5",
        text_config=decoder.config.to_dict(),
        vision_config={
            "depth": 1,
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_heads": 1,
            "out_hidden_size": 96,
        },
        tie_word_embeddings=request.param,
    )
    model = AutoModelForImageTextToText.from_config(config)
    model.model.language_model.load_state_dict(decoder.model.state_dict())
    model.lm_head.load_state_dict(decoder.lm_head.state_dict())
    model.generation_config = decoder.generation_config
    model.bfloat16().save_pretrained(folder)
    with edit_tensors(folder / "model.safetensors") as tensors:
        assert "model.language_model.norm.weight" in tensors
        tensors["mtp.fc.weight"] = torch.ones(8, 8)
    return text, folder


def test_the_published_layout(layouts):
    text, published = layouts
    assert assert_same_scores(published, TEXTS + MARKED) == score(text, rows=TEXTS + MARKED)
    assert len(score(published, rows=MARKED)[0]["ids"]) == 5


@pytest.mark.filterwarnings("ignore:Found unexpected adapter keys")
@pytest.mark.parametrize(
    ("weights", "options"), [("lora", []), ("lora", ["--merge"]), ("all", [])], ids=str
)
def test_exports_of_the_published_layout_load(layouts, brief_run, tmp_path, weights, options):
    base = layouts[1]
    settings = {"model": base, "method": "grpo", "run.steps": 1, "train.weights": weights}
    trained = brief_run({**settings, "train.entropy": 1}).train()
    run("export", trained.folder, tmp_path / "agent", *options)
    ours = score(base, "--adapter", trained.checkpoint(1))
    assert largest_gap(ours, load_decoder(base)) > 100 * TINY_TOLERANCE
    assert len(AutoTokenizer.from_pretrained(tmp_path / "agent")(MARKED[0]["text"]).input_ids) == 5
    models = [load_decoder(tmp_path / "agent")]
    if weights == "lora" and not options:
        models += [
            PeftModel.from_pretrained(load(base), tmp_path / "agent")
            for load in (load_decoder, load_whole)
        ]
        assert score(base, "--adapter", tmp_path / "agent") == ours
    for model in models:
        assert largest_gap(ours, model) < TINY_TOLERANCE


def load_whole(folder):
    return AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)


def test_an_adapter_that_covers_the_vision_tower_too(layouts, tmp_path):
    model = add_adapter(load_whole(layouts[1]), init_lora_weights=False)
    model.save_pretrained(tmp_path, save_embedding_layers=False)
    assert any(".visual." in name for name in load_file(tmp_path / "adapter_model.safetensors"))
    assert largest_gap(score(layouts[1], "--adapter", tmp_path), model) < TINY_TOLERANCE


def test_a_server_on_the_cpu_keeps_few_states(tiny_model):
    with serving(tiny_model("qwen3.5")) as server:
        assert any("and 32 recurrent states" in server.process.stderr.readline() for _ in range(7))


@pytest.mark.parametrize("weights", ["lora", "all"])
def test_a_group_shares_its_prefix_and_trains_on_what_it_sampled(new_run, tiny_model, weights):
    settings = {"train.weights": weights, "train.minibatch_turns": 9999, "train.entropy": 0.1}
    settings |= {"run.steps": 2, "eval.every": 0, "rollout.group": 8, "rollout.history": "chat"}
    hybrid, plain = (
        new_run({**settings, "model": tiny_model(family)}).train().metrics()[-1]
        for family in ("qwen3.5", "qwen3")
    )
    assert hybrid["policy/logprob_gap"] < 1e-4
    for key in "tokens/sampler", "tokens/computed":
        share, plain_share = (line[key] / line["tokens/total"] for line in (hybrid, plain))
        assert share < min(0.3, 1.5 * plain_share), key


@pytest.mark.parametrize(
    "limits",
    [{"rollout.batch_tokens": 19}, {"rollout.kv_tokens": 700}, {"rollout.max_episodes": 1}],
    ids=str,
)
def test_the_cache_s_size_changes_no_action(new_run, tiny_model, limits):
    settings = {"model": tiny_model("qwen3.5"), "run.steps": 1, "eval.every": 0}
    roomy, tight = new_run(settings).train(), new_run({**settings, **limits}).train()
    assert [turn["action"] for turn in tight.turns()] == [turn["action"] for turn in roomy.turns()]
    assert tight.metrics()[-1]["policy/logprob_gap"] < 1e-4


@pytest.mark.parametrize("name", ["trl/qwen3_5_think", "trl/qwen3_5_nothink"])
def test_its_template_and_tool_calls(model_copy, name):
    folder = model_copy("qwen3.5")
    with edit_json(folder / "tokenizer_config.json") as config:
        config["chat_template"] = published_templates()[name]
    messages = [{"role": "user", "content": "कि mug é?"}]
    assert_same_scores(folder, [{"messages": messages}])
    with serving(teach_replies(folder, ["<tool_call>", *TAGGED, "</tool_call>"])) as server:
        (call,) = server.ask(messages=messages, tools=TOOLS).choices[0].message.tool_calls
        assert json.loads(call.function.arguments) == OPEN_FRIDGE
        sent = {"role": "assistant", "content": "", "tool_calls": [call.model_dump()]}
        messages += [sent, {"role": "tool", "tool_call_id": call.id, "content": "It is open."}]
        n_tokens = server.ask(messages=messages, tools=TOOLS).usage.prompt_tokens
    sent["tool_calls"][0]["function"]["arguments"] = OPEN_FRIDGE
    tokenizer = AutoTokenizer.from_pretrained(folder)
    options = {"add_generation_prompt": True, "enable_thinking": False, "return_dict": False}
    assert n_tokens == len(tokenizer.apply_chat_template(messages, tools=TOOLS, **options))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "qwen3_5_moe"}, '"qwen3_5_moe" is not supported'),
        ({"layer_types": ["linear_attention", "sliding_attention"]}, "sliding_attention"),
        ({"layer_types": ["linear_attention"]}, "layer_types"),
        ({"linear_conv_kernel_dim": 3}, "linear_conv_kernel_dim"),
        ({"linear_num_key_heads": 3}, "must be a multiple"),
        ({"linear_num_value_heads": 4}, "has the shape"),
    ],
    ids=str,
)
def test_what_is_not_supported_is_refused_by_name(model_copy, change, words):
    folder = model_copy("qwen3.5")
    with edit_json(folder / "config.json") as config:
        config.update(change)
    assert words in refusal("score", folder)
