"""Models are looked for where Hugging Face's client puts them."""

import os
import subprocess
import sys

import pytest
from program import run

WHERE = "from huggingface_hub.constants import HF_HUB_CACHE; print(HF_HUB_CACHE)"


@pytest.mark.parametrize(
    "variables",
    [
        {"HF_HOME": "~/hf"},
        {"HF_HOME": "/a", "HUGGINGFACE_HUB_CACHE": "/b"},
        {"HUGGINGFACE_HUB_CACHE": "/b", "HF_HUB_CACHE": "~/c"},
    ],
)
def test_the_cache_is_the_clients(tmp_path, variables):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HUGGINGFACE_"))}
    env |= {"HOME": str(tmp_path), **variables}
    cache = subprocess.check_output([sys.executable, "-c", WHERE], env=env, text=True).strip()
    assert f"the cache {cache}" in run("tokenize", "--model", "a/b", env=env, status=2).stderr
