"""A damaged or unsupported model is refused with a message that names the cause."""

import bisect
import os
import subprocess

import pytest
import torch
from peers import edit_tensors, load_decoder, refusal
from program import BUILD, run, unsanitized
from test_gpu_access import build_library
from text_samples import edit_json

WEIGHTS = "model.safetensors"
UP = "model.layers.1.mlp.up_proj.weight"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "gemma3"}, "gemma3"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}}, "dynamic"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 0.5}}, "yarn"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "dynamic"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "factor"),
        ({"rope_parameters": {"rope_theta": "1e6"}}, "rope_theta"),
        ({"rope_parameters": None, "rope_theta": 0}, "rope_theta"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rms_norm_eps": -1}, "rms_norm_eps"),
        ({"rms_norm_eps": "1e-5"}, "rms_norm_eps"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"hidden_size": None}, "hidden_size"),
        ({"hidden_size": "256"}, "hidden_size"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"num_hidden_layers": 10**6}, "layers"),
        ({"num_hidden_layers": 3}, "model.layers.2.input_layernorm.weight is missing"),
        ({"head_dim": 32}, "q_proj.weight has the shape [256,256], not [128,256]"),
        ({"vocab_size": 2**24}, "embed_tokens.weight has the shape"),
        ({"tie_word_embeddings": False}, "lm_head.weight is missing"),
    ],
    ids=str,
)
def test_config(model_copy, change, cause):
    folder = model_copy("qwen2")
    with edit_json(folder / "config.json") as config:
        config.update(change)
    assert cause in refusal("score", folder)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("config.json", {"model_type": "roberta"}, "roberta"),
        ("config.json", {"hidden_act": "relu"}, "hidden_act"),
        ("config.json", {"layer_norm_eps": -1}, "layer_norm_eps"),
        ("config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("config.json", {"intermediate_size": 64}, "intermediate.dense.weight"),
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "1_Pooling"),
        ("sentence_bert_config.json", {"max_seq_length": 0}, "max_seq_length"),
    ],
    ids=str,
)
def test_embedder_config(model_copy, name, change, cause):
    folder = model_copy("bert")
    with edit_json(folder / name) as config:
        config.update(change)
    assert cause in refusal("embed", folder)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        (WEIGHTS, lambda data: b"", "too short"),
        (WEIGHTS, lambda data: data[:100], "cut short"),
        (WEIGHTS, lambda data: data[:-1], "cut short"),
        (WEIGHTS, lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (WEIGHTS, lambda data: data[:8] + b"?" + data[9:], "header"),
        (WEIGHTS, lambda data: data.replace(b"data_offsets", b"data_offsetz", 1), "data_offsets"),
        ("config.json", lambda data: data[:100], "JSON"),
        ("config.json", lambda data: b"[]", "config.json: "),
        ("tokenizer.json", lambda data: data[:100], "JSON"),
    ],
)
@pytest.mark.parametrize(("command", "family"), [("generate", "qwen2"), ("embed", "bert")])
def test_damaged_file(model_copy, command, family, name, damage, cause):
    path = model_copy(family) / name
    path.write_bytes(damage(path.read_bytes()))
    message = refusal(command, path.parent)
    assert name in message
    assert cause in message


@pytest.mark.parametrize("name", [WEIGHTS, "config.json", "tokenizer.json"])
def test_missing_file(model_copy, name):
    folder = model_copy("qwen2")
    (folder / name).unlink()
    assert name in refusal("score", folder)


def test_missing_shard(tiny_model, model_copy):
    folder = model_copy("qwen3")
    (folder / WEIGHTS).unlink()
    load_decoder(tiny_model("qwen3")).save_pretrained(folder, max_shard_size="500KB")
    shard = next(folder.glob("model-00002-*"))
    shard.unlink()
    assert shard.name in refusal("score", folder)


def test_missing_model(tmp_path):
    assert "neither a folder" in refusal("score", tmp_path / "absent")
    assert "tools/fetch-model nobody/nothing" in refusal("embed", "nobody/nothing")


@pytest.mark.parametrize(
    ("damage", "cause"), [(lambda up: up.T.contiguous(), "shape"), (torch.Tensor.char, "I8")]
)
def test_wrong_tensor(model_copy, damage, cause):
    folder = model_copy("qwen2")
    with edit_tensors(folder / WEIGHTS) as tensors:
        tensors[UP] = damage(tensors[UP])
    message = refusal("score", folder)
    assert UP in message
    assert cause in message


def test_bytes_that_do_not_fit_the_type(model_copy):
    path = model_copy("qwen2") / WEIGHTS
    path.write_bytes(path.read_bytes().replace(b'"BF16"', b' "F32"', 1))
    assert "embed_tokens.weight does not fit its shape" in refusal("score", path.parent)


def test_fewer_rows_than_tokens(model_copy):
    folder = model_copy("smollm2")
    with edit_tensors(folder / WEIGHTS) as tensors:
        tensors["model.embed_tokens.weight"] = tensors["model.embed_tokens.weight"][:300]
    with edit_json(folder / "config.json") as config:
        config["vocab_size"] = 300
    assert "vocab_size is only 300" in refusal("score", folder)


@pytest.mark.parametrize("command", ["score", "generate", "embed"])
def test_a_weight_that_is_not_a_number_gives_no_answer(model_copy, command):
    folder = model_copy("qwen3")
    with edit_tensors(folder / WEIGHTS) as tensors:
        tensors[UP][5, 5] = torch.nan
    result = run(command, "--model", folder, stdin='{"text": "a clean mug"}\n', status=1)
    assert result.stdout == ""
    assert "not finite" in result.stderr


@pytest.mark.parametrize(
    ("command", "family", "row"),
    [
        ("score", "qwen3", "scoring"),
        ("generate", "qwen3", "sampling"),
        ("embed", "bert", "embedder"),
    ],
)
def test_every_command_keeps_to_the_memory_limit(tiny_model, command, family, row):
    words, stdin = (command, "--model", tiny_model(family), "device=cpu"), '{"text": "a mug"}'
    refused = run(*words, "memory.limit_gb=0.0001", stdin=stdin, status=2)
    assert "does not fit" in refused.stderr and row in refused.stderr and not refused.stdout
    assert run(*words, "memory.limit_gb=1", stdin=stdin).stdout


MEMINFO = """#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
FILE *fopen(const char *path, const char *mode) {
    FILE *(*next)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");
    return next(strcmp(path, "/proc/meminfo") ? path : getenv("MEMINFO"), mode);
}
"""


@unsanitized
@pytest.mark.parametrize(
    ("command", "family"), [("score", "qwen3"), ("generate", "qwen3"), ("embed", "bert")]
)
def test_without_a_limit_a_command_may_take_all_that_is_free(tiny_model, tmp_path, command, family):
    build_library(tmp_path / "meminfo.so", MEMINFO, "-ldl")
    given = {"LD_PRELOAD": str(tmp_path / "meminfo.so"), "MEMINFO": str(tmp_path / "meminfo")}
    words = command, "--model", tiny_model(family), "device=cpu", "rollout.max_response_tokens=2"

    def attempt(free_kib, *more):
        (tmp_path / "meminfo").write_text(f"MemAvailable: {free_kib} kB\n")
        command = [BUILD / "twinroll", *words, *more]
        options = {"env": {**os.environ, **given}, "capture_output": True, "text": True}
        return subprocess.run(command, input='{"text": "a mug"}', check=False, **options)

    sizes = [int(1.2**n) for n in range(20, 85)]
    first = bisect.bisect(sizes, 0, key=lambda n: attempt(n, "memory.limit_gb=9").returncode == 0)
    assert attempt(sizes[first]).stdout
    refusal = attempt(sizes[first - 1]).stderr
    assert "does not fit" in refusal and "memory.limit_gb" not in refusal
