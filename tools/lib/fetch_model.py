"""Downloads the named hub models, and prints their folders. Uses no network for a cached model."""

import json
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

# Repositories often hold the same weights in several other formats.
FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "*_*/config.json",  # sentence-transformers' modules
]


def has_weights(folder: str) -> bool:
    """False if an interrupted download left out a shard."""
    index = Path(folder, "model.safetensors.index.json")
    names = {"model.safetensors"}
    if index.exists():
        names = set(json.loads(index.read_bytes())["weight_map"].values())
    return all(Path(folder, name).exists() for name in names)


def fetch(name: str) -> str:
    try:
        folder = snapshot_download(name, allow_patterns=FILES, local_files_only=True)
        if has_weights(folder):
            return folder
    except FileNotFoundError:
        pass
    folder = snapshot_download(name, allow_patterns=FILES)
    if not has_weights(folder):
        raise ValueError("it has no weights in the safetensors format")
    return folder


def main() -> None:
    for name in sys.argv[1:]:
        try:
            print(name if Path(name).is_dir() else fetch(name))
        except (OSError, ValueError) as error:
            sys.exit(f"fetch-model: cannot download {name}: {error}")


if __name__ == "__main__":
    main()
