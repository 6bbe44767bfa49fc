"""The papers' configs are valid, and fit one GPU. The models are hollow: they have the real
tensors' names and shapes, as transformers lists them, in files with no data."""

import functools
import json
import os
import re
import select
import shutil
import socket
import struct

import pytest
import torch
from launchers import emulated
from program import ROOT, run
from runs import arguments
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

RECIPES = sorted((ROOT / "configs").glob("*-qwen*.json"))
H100_GIB = 78  # what is free of an 80 GB card
SMALL_GIB = 37  # just under 40 GB
N_TOKENS = 151665
SIZES = [
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
]
# The tiny family to take the tokenizer from, SIZES, and the published number of parameters.
MODELS = {
    "Qwen/Qwen2.5-7B-Instruct": ("qwen2", [28, 3584, 18944, 28, 4, 152064], 7.616e9),
    "Qwen/Qwen3-4B-Instruct-2507": ("qwen3", [36, 2560, 9728, 32, 8, 151936], 4.022e9),
    "Qwen/Qwen3-Embedding-0.6B": ("qwen3-embedding", [28, 1024, 3072, 16, 8, 151669], 0.596e9),
}


def write_hollow_weights(path, model):
    header, n_bytes = {}, 0
    for name, tensor in model.named_parameters():
        ends = [n_bytes, n_bytes := n_bytes + 2 * tensor.numel()]
        header[name] = {"dtype": "BF16", "shape": list(tensor.shape), "data_offsets": ends}
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text)
    os.truncate(path, 8 + len(text) + n_bytes)


def fill_vocabulary(path):
    tokenizer = json.loads(path.read_bytes())
    first = 1 + max(token["id"] for token in tokenizer["added_tokens"])
    tokenizer["model"]["vocab"] |= {
        token["content"]: token["id"] for token in tokenizer["added_tokens"]
    }
    tokenizer["model"]["vocab"] |= {f"filler{i}": i for i in range(first, N_TOKENS)}
    path.write_text(json.dumps(tokenizer))


@pytest.fixture(scope="module")
def hollow(tiny_model, tmp_path_factory):
    @functools.cache
    def write(name):
        family, sizes, n_parameters = MODELS[name]
        folder = shutil.copytree(tiny_model(family), tmp_path_factory.mktemp("hollow") / "model")
        config = json.loads((folder / "config.json").read_bytes())
        config |= dict(zip(SIZES, sizes, strict=True))
        config |= {"head_dim": 128, "max_position_embeddings": 32768, "layer_types": None}
        config["tie_word_embeddings"] = family != "qwen2"
        (folder / "config.json").write_text(json.dumps(config))
        kind = AutoModel if "Embedding" in name else AutoModelForCausalLM
        with torch.device("meta"):
            model = kind.from_config(AutoConfig.from_pretrained(folder))
        assert model.num_parameters() == pytest.approx(n_parameters, rel=1e-3)
        write_hollow_weights(folder / "model.safetensors", model)
        fill_vocabulary(folder / "tokenizer.json")
        return folder

    write.small_embedder = tiny_model("bert")  # all-MiniLM-L6-v2 has under 0.1 GiB
    yield write
    for folder in tmp_path_factory.getbasetemp().glob("hollow*/model"):
        shutil.rmtree(folder)


def plan(hollow, recipe, gib, *overrides, status=0):
    """With no key. Every request would go to a proxy on loopback, which must hear of none."""
    config = json.loads(recipe.read_bytes())
    settings = {"model": hollow(config["model"]), "device": "cuda", "env.name": "chores"}
    settings |= {"env.train_split": "", "env.val_split": "", "env.options": []}
    if config["method"] in ("d2skill", "fork"):
        settings["skills.embedder"] = hollow(config["skills"]["embedder"])
    if config["method"] == "empo2":
        settings["skills.embedder"] = hollow.small_embedder
    env = {name: value for name, value in os.environ.items() if name.lower() != "no_proxy"}
    env |= {"TWINROLL_EMULATOR_GIB": str(gib), "OPENAI_API_KEY": ""}
    command = ["train", recipe, *arguments(settings), *overrides, "--dry-run"]
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        env["http_proxy"] = env["https_proxy"] = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        result = run(*command, program=emulated(), env=env, status=status)
        assert not select.select([proxy], [], [], 0)[0]
    return result


def test_there_is_a_recipe_for_each_benchmark_model_and_method():
    configs = [json.loads(recipe.read_bytes()) for recipe in RECIPES]
    assert len({(c["env"]["name"], c["model"], c["method"]) for c in configs}) == 4 * 2 * 2 + 2 + 4
    assert {c["env"]["name"] for c in configs} == {"alfworld", "webshop", "search", "scienceworld"}
    assert len({c["env"]["name"] for c in configs if c["method"] == "fork"}) == 4
    with_tips = {c["env"]["name"] for c in configs if c["method"] == "empo2"}
    assert with_tips == {"webshop", "scienceworld"}
    assert len({config["run"]["dir"] for config in configs}) == len(configs)


def gib_of(table, row):
    return float(re.search(rf"([\d.]+) GiB  {row}", table)[1])


def count_in(table, pattern):
    return int(re.search(pattern, table)[1])


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_a_recipe_is_valid_and_fits_with_no_recomputation(hollow, recipe):
    table = plan(hollow, recipe, H100_GIB).stdout
    _, (n_layers, *_), n_parameters = MODELS[json.loads(recipe.read_bytes())["model"]]
    assert gib_of(table, "weights") == pytest.approx(2 * n_parameters / 2**30, rel=0.01)
    assert gib_of(table, "weights") < gib_of(table, "in all") < H100_GIB
    assert count_in(table, r"(\d+) layers kept") == n_layers


@pytest.mark.parametrize("name", ["alfworld-qwen2.5-7b-d2skill", "search-qwen2.5-7b-d2skill"])
def test_7b_fits_40_gb_and_recomputes_only_what_it_must(hollow, name):
    table = plan(hollow, ROOT / f"configs/{name}.json", SMALL_GIB).stdout
    budget = float(re.search(r"in all, of ([\d.]+) GiB", table)[1])
    assert gib_of(table, "in all") <= budget < SMALL_GIB
    # Each of 128 episodes can hold 2,048 tokens that it shares with no other.
    assert count_in(table, r"KV pages for (\d+) tokens") > 128 * 2048

    n_layers, d_model, d_ffn, n_heads, n_kv_heads, _ = MODELS["Qwen/Qwen2.5-7B-Instruct"][1]
    # A kept layer holds its QKV, attention's output, the residual, and gate and up, in bf16.
    kept_width = (2 * n_heads + 2 * n_kv_heads) * 128 + d_model + 2 * d_ffn
    layer_gib = 2 * kept_width * count_in(table, r"trees of (\d+) tokens") / 2**30
    used = sum(
        gib_of(table, row) for row in ("weights", "adapter", "embedder", "kernel", "training")
    )
    assert n_layers / 2 <= count_in(table, r"(\d+) layers kept") < n_layers
    assert budget - 1.05 * layer_gib < used < budget + 0.03  # the table's rounding


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_a_recipe_fits_with_all_weights_at_the_papers_rate(hollow, recipe):
    n_parameters = MODELS[json.loads(recipe.read_bytes())["model"]][2]
    n_gpus = 2 if n_parameters < 5e9 else 8
    table = plan(hollow, recipe, H100_GIB, "train.weights=all", f"gpus={n_gpus}").stdout
    settings = json.JSONDecoder().raw_decode(table)[0]
    assert settings["train"]["lr"] == 1e-6
    n_copies = 2 if settings["train"]["kl"] or settings["method"] in ("d2skill", "fork") else 1
    assert gib_of(table, "weights") == pytest.approx(n_copies * 2 * n_parameters / 2**30, rel=0.01)
    assert gib_of(table, "master") == pytest.approx(12 * n_parameters / n_gpus / 2**30, rel=0.01)
    assert 4 * n_parameters / 2**30 < gib_of(table, "training") < gib_of(table, "in all") < H100_GIB


def test_a_gpu_that_is_too_small_is_refused(hollow):
    assert (
        "does not fit"
        in plan(hollow, ROOT / "configs/alfworld-qwen2.5-7b-d2skill.json", 16, status=2).stderr
    )


def test_a_dry_run_shows_the_prompt_of_training_and_writes_nothing(new_run):
    planned = new_run({"method": "grpo", "run.steps": 1})
    shown = run(*planned.command(), "--dry-run").stdout
    assert not planned.folder.exists()
    settings = json.JSONDecoder().raw_decode(shown)[0]
    assert settings["rollout"]["group"] == 4 and "GiB  in all" in shown
    prompt = planned.train().turns()[0]["prompt"]
    assert prompt[: prompt.index("Task: ")] in shown
