"""gguf_model.py MODEL FILE bf16|f16|f32: writes a model for llama.cpp, without a tokenizer."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

Config = dict[str, Any]


def find_model(model: str) -> Path:
    """The cache may hold only the files that twinroll reads."""
    if Path(model).is_dir():
        return Path(model)
    return Path(hf_hub_download(model, "config.json", local_files_only=True)).parent


def head_size(config: Config) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def add_shape(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_size(config))
    writer.add_value_length(head_size(config))
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))
    writer.add_rope_freq_base(config.get("rope_parameters", config).get("rope_theta", 10000.0))


def add_no_tokenizer(writer: gguf.GGUFWriter, _: Path, config: Config) -> None:
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])


def add_tensor(writer: gguf.GGUFWriter, name: str, weight: torch.Tensor, kind: str) -> None:
    if weight.dim() == 1 or kind == "f32":
        writer.add_tensor(name, weight.float().numpy())
    elif kind == "f16":
        writer.add_tensor(name, weight.half().numpy())
    else:
        raw = weight.bfloat16().view(torch.uint8).numpy()
        writer.add_tensor(name, raw, raw_dtype=gguf.GGMLQuantizationType.BF16)


def add_weights(writer: gguf.GGUFWriter, folder: Path, config: Config, kind: str) -> None:
    family = config["model_type"]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], config["num_hidden_layers"])
    # RoPE turns rows i and i + dim / 2 together in transformers, and 2i and 2i + 1 in this Llama.
    neighbours = torch.arange(head_size(config)).view(2, -1).T.flatten()
    for path in sorted(folder.glob("*.safetensors")):
        for name, weight in load_file(path).items():
            rows = weight
            if family == "llama" and (".q_proj." in name or ".k_proj." in name):
                rows = torch.unflatten(rows, 0, (-1, len(neighbours)))[:, neighbours].flatten(0, 1)
            if known := names.get_name(name, try_suffixes=[".weight", ".bias"]):
                add_tensor(writer, known, rows, kind)


def write_gguf(
    folder: Path,
    path: Path,
    kind: str,
    add_tokenizer: Callable[[gguf.GGUFWriter, Path, Config], None] = add_no_tokenizer,
) -> Path:
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(path, config["model_type"])
    add_shape(writer, config)
    add_tokenizer(writer, folder, config)
    add_weights(writer, folder, config, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


if __name__ == "__main__":
    write_gguf(find_model(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
