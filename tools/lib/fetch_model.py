"""Downloads the named hub models, and prints their folders. --no-weights=NAME gets all the rest.

A cached model is completed at its own commit. That takes no network once the client has stored the
commit's list of files, against which it checks the cache.
"""

import fnmatch
import json
import sys
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.constants import HF_HUB_CACHE

# Repositories often hold the same weights in several other formats.
FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*.safetensors",
    "model.safetensors-*.safetensors",  # Qwen3.5's shards
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "*_*/config.json",  # sentence-transformers' modules
]


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


def find_missing(folder: Path) -> list[str]:
    """What a snapshot lacks, by its own files and the client's list of the commit's."""
    shards = read_json(folder / "model.safetensors.index.json").get("weight_map", {})
    names = {"config.json", "tokenizer.json", *(shards.values() or ["model.safetensors"])}
    for module in read_json(folder / "modules.json"):
        if module["type"].endswith(("Pooling", "Dense")):
            names.add(f"{module['path']}/config.json")
    repository = folder.parents[1]
    if listed := read_json(repository / f"trees/{folder.name}.json").get("files"):
        names |= {name for pattern in FILES for name in fnmatch.filter(listed, pattern)}
    else:
        # With no list, a file is absent by design only if a client has noted that.
        usual = ["tokenizer_config.json"]
        if read_json(folder / "config.json").get("model_type") == "bert":
            usual += ["modules.json", "sentence_bert_config.json"]
        names |= {n for n in usual if not (repository / ".no_exist" / folder.name / n).exists()}
    return sorted(name for name in names if not (folder / name).exists())


def fetch(name: str, has_weights: bool) -> Path:
    repository = Path(HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    ref = repository / "refs/main"
    # A newer commit would change the model under the runs that use it.
    commit = ref.read_text().strip() if ref.exists() else None
    folder = repository / "snapshots" / str(commit)
    if (repository / f"trees/{commit}.json").exists() and not find_missing(folder):
        return folder
    cause = "the hub is out of reach, or has no such file"
    files = [pattern for pattern in FILES if has_weights or "safetensors" not in pattern]
    try:
        folder = Path(snapshot_download(name, revision=commit, allow_patterns=files))
    except Exception as error:  # the client passes on its HTTP library's errors too
        if not commit:
            raise ValueError(error) from error
        cause = str(error)
    if missing := [n for n in find_missing(folder) if has_weights or "safetensors" not in n]:
        raise ValueError(f"{folder} lacks {', '.join(missing)}: {cause}")
    return folder


def main() -> None:
    for argument in sys.argv[1:]:
        name = argument.removeprefix("--no-weights=")
        try:
            print(name if Path(name).is_dir() else fetch(name, has_weights=name == argument))
        except (OSError, ValueError) as error:
            sys.exit(f"fetch-model: cannot download {name}: {error}")


if __name__ == "__main__":
    main()
