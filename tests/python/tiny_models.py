"""Small seeded random checkpoints of every supported family, written by transformers."""

import json
from pathlib import Path

import torch
from tiny_tokenizers import write_tokenizer
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, GenerationConfig

DECODERS = ["qwen2", "qwen3", "qwen3.5", "llama3", "smollm2"]
EMBEDDERS = ["qwen3-embedding", "bert"]

_DECODER = {
    "num_hidden_layers": 2,
    "hidden_size": 256,
    "intermediate_size": 352,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-6,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
    "tie_word_embeddings": True,
}
_QWEN3 = {**_DECODER, "model_type": "qwen3", "hidden_size": 96, "head_dim": 64}
_CONFIGS = {
    "qwen2": {**_DECODER, "model_type": "qwen2"},
    "qwen3": _QWEN3,
    "qwen3-embedding": _QWEN3,
    "qwen3.5": {
        **_QWEN3,
        "model_type": "qwen3_5_text",
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 64,
        "linear_value_head_dim": 64,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e4,
            "partial_rotary_factor": 0.25,
        },
    },
    "llama3": {
        **_DECODER,
        "model_type": "llama",
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": False,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 5e5,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,  # so that scaling shows in a short text
        },
    },
    "smollm2": {
        **_DECODER,
        "model_type": "llama",
        "hidden_size": 192,
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "rms_norm_eps": 1e-5,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e5},
    },
    "bert": {
        "model_type": "bert",
        "num_hidden_layers": 2,
        "hidden_size": 128,
        "intermediate_size": 192,
        "num_attention_heads": 2,
        "max_position_embeddings": 512,
    },
}
_QWEN_STOPS = ["<|im_end|>", "<|endoftext|>"]
_STOP_TOKENS = {
    "qwen2": _QWEN_STOPS,
    "qwen3": _QWEN_STOPS,
    "qwen3.5": _QWEN_STOPS,
    "qwen3-embedding": ["<|endoftext|>"],
    "llama3": ["<|end_of_text|>", "<|eom_id|>", "<|eot_id|>"],
    "smollm2": ["<|im_end|>"],
    "bert": [],
}


def _randomize(model):
    """Unit-sized activations, so that attention, position, norms and biases all matter."""
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if parameter.ndim == 2:
            parameter.data = noise / parameter.shape[1] ** 0.5
        elif parameter.ndim == 3:
            parameter.data = noise / parameter.shape[2] ** 0.5
        elif name.endswith("A_log"):
            parameter.data = noise - 3  # so that a state lasts for tens of tokens
        else:  # most of Qwen3.5's norms add 1 to their weight
            is_offset = name.endswith("bias") or not parameter.any()
            parameter.data = 0.2 * noise + (0.0 if is_offset else 1.0)


def _write_sentence_layout(path, family, width):
    modules = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
    files = {
        "modules.json": [
            {"idx": i, "name": str(i), "path": at, "type": f"sentence_transformers.models.{kind}"}
            for i, (at, kind) in enumerate(modules)
        ],
        "1_Pooling/config.json": {
            "word_embedding_dimension": width,
            "pooling_mode_cls_token": False,
            "pooling_mode_mean_tokens": family == "bert",
            "pooling_mode_max_tokens": False,
            "pooling_mode_mean_sqrt_len_tokens": False,
            "pooling_mode_lasttoken": family != "bert",
        },
    }
    if family == "bert":
        files["sentence_bert_config.json"] = {"max_seq_length": 256, "do_lower_case": False}
    (path / "1_Pooling").mkdir(exist_ok=True)
    for name, content in files.items():
        (path / name).write_text(json.dumps(content, indent=2))


def write_model(path, family, dtype=torch.bfloat16, **config_overrides) -> Path:
    """Writes a model folder and returns it. Qwen's have more embedding rows than tokens."""
    path = Path(path)
    tokenizer = write_tokenizer(path, family)
    stop_ids = [tokenizer.token_to_id(token) for token in _STOP_TOKENS[family]]
    settings = {
        **_CONFIGS[family],
        "vocab_size": tokenizer.get_vocab_size() + (19 if family.startswith("qwen") else 0),
        "bos_token_id": tokenizer.token_to_id("<|begin_of_text|>"),
        "eos_token_id": stop_ids[0] if stop_ids else None,
        **config_overrides,
    }
    config = AutoConfig.for_model(**json.loads(json.dumps(settings)))  # it edits what it is given
    model = (AutoModel if family in EMBEDDERS else AutoModelForCausalLM).from_config(config)
    _randomize(model)
    if family in EMBEDDERS:
        _write_sentence_layout(path, family, config.hidden_size)
    else:
        model.generation_config = GenerationConfig(eos_token_id=stop_ids)
    model.to(dtype).save_pretrained(path)
    return path
