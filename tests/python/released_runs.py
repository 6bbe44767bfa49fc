"""Run folders that twinroll 0.1.0 (commit 3091d47) wrote, with their tiny models.

released_runs.tar.xz was made by this file, given a build of that commit:

    python tests/python/released_runs.py PATH/TO/twinroll

The models have hub names, so checkpoints hold no path. The only edit afterwards is to each
config.json, where the folder that the commands ran in is replaced by /project.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from runs import arguments

ARCHIVE = Path(__file__).with_suffix(".tar.xz")
PLACE = "/project"
CONFIG = {
    "model": "tiny/policy",
    "device": "cpu",
    "cpu": {"threads": 1},
    "run": {"steps": 2},
    "eval": {"every": 2, "tasks": 2},
    "env": {"max_turns": 2, "workers": 1},
    "rollout": {"tasks": 1, "group": 4, "response": "action", "constrain": True},
    "train": {"lr": 0.01},
    "lora": {"rank": 1},
    "skills": {"embedder": "tiny/embedder", "min_similarity": -1},
    "tips": {"max_tokens": 4},
}
GAME = """class Game:
    def reset(self, seed):
        return "Answer.", {"actions": ["a", "b"]}

    def step(self, action):
        return "Done.", float(action == "a"), True
"""
CHAT = {"messages": [{"role": "user", "content": "Mug?"}, {"role": "assistant", "content": "here"}]}
RUNS = {
    "sft": {"sft.data": "chats.jsonl", "sft.epochs": 3, "run.save_every": 2},
    "grpo": {"env.name": "python", "env.class": "game.py:Game", "lora.init": "sft"},
    "d2skill": {},
    "empo2": {},
    "hybrid": {"skills.init": "d2skill/skills/step-000002.json"},
}


def command(method):
    """To be run in the project's folder."""
    settings = {"method": method, "run.dir": method, **RUNS[method]}
    return ["sft" if method == "sft" else "train", "train.json", *arguments(settings)]


def variables(project):
    return {**os.environ, "HF_HUB_CACHE": str(project / "hub"), "PYTHONDONTWRITEBYTECODE": "1"}


def relocate(project, old, new):
    for method in RUNS:
        path = project / method / "config.json"
        path.write_text(path.read_text().replace(str(old), str(new)))


def unpack(project):
    with tarfile.open(ARCHIVE) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(project)
    relocate(project, PLACE, project)


def write_models(hub):
    from tiny_models import write_model

    sizes = {"num_hidden_layers": 1, "num_attention_heads": 1, "hidden_size": 8}
    sizes["intermediate_size"] = 8
    for name, family, more in (
        (
            "policy",
            "qwen3",
            {"num_key_value_heads": 1, "head_dim": 8, "max_position_embeddings": 8192},
        ),
        ("embedder", "bert", {}),
    ):
        folder = hub / f"models--tiny--{name}"
        write_model(folder / "snapshots" / ("0" * 40), family, **sizes, **more)
        (folder / "refs").mkdir()
        (folder / "refs/main").write_text("0" * 40)


def anonymous(entry):
    entry.uid = entry.gid = entry.mtime = 0
    entry.uname = entry.gname = ""
    return entry


def make(program, project):
    write_models(project / "hub")
    (project / "train.json").write_text(json.dumps(CONFIG))
    (project / "chats.jsonl").write_text(json.dumps(CHAT) + "\n")
    (project / "game.py").write_text(GAME)
    for method in RUNS:
        subprocess.run([program, *command(method)], cwd=project, env=variables(project), check=True)
    relocate(project, project, PLACE)
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(project.iterdir()):
            archive.add(path, path.name, filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(sys.argv[1]).resolve(), Path(scratch))
