"""llama.cpp's server on loopback, with a model that has SmolLM2's tokenizer."""

import contextlib
import json
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import gguf
import gguf_model
from sides import Failure, Json

LLAMA_SERVER = "llama-server"


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: Json) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    chat = json.loads((folder / "tokenizer_config.json").read_bytes())
    writer.add_chat_template(chat["chat_template"])


def write_gguf(folder: Path, path: Path, kind: str) -> Path:
    return gguf_model.write_gguf(folder, path, kind, add_tokenizer)


@contextlib.contextmanager
def serving(model: Path, log: Path, *options: object) -> Iterator[str]:
    """Gives the address of a server that has loaded the GGUF file."""
    command = [LLAMA_SERVER, "--host", "127.0.0.1", "--port", 0, "--model", model, *options]
    with (
        log.open("w") as out,
        subprocess.Popen(list(map(str, command)), stdout=out, stderr=out) as process,
    ):
        try:
            while not (found := re.search(r"listening on (http://[\d.:]+)", log.read_text())):
                if process.poll() is not None:
                    raise Failure(f"{LLAMA_SERVER} did not start:\n{log.read_text()}")
                time.sleep(0.1)
            yield found[1]
        finally:
            process.kill()
