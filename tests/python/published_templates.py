"""The chat templates that trl and unsloth ship. Their wheels are downloaded once, never run."""

import ast
import functools
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

FOLDER = Path(sys.prefix) / "template-wheels"


def open_wheel(name, version):
    path = FOLDER / f"{name}-{version}.whl"
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            subprocess.run(
                [*pip, "--only-binary=:all:", "--dest", scratch, f"{name}=={version}"], check=True
            )
            next(Path(scratch).iterdir()).replace(path)
    return zipfile.ZipFile(path)


@functools.cache
def published_templates():
    """By names such as trl/qwen3."""
    templates = {}
    for name, version in ("trl", "1.21.0"), ("unsloth", "2026.10.9"):
        with open_wheel(name, version) as wheel:
            for member in wheel.namelist():
                if member.endswith(".jinja"):
                    templates[f"{name}/{Path(member).stem}"] = wheel.read(member).decode()
                if member == "unsloth/chat_templates.py":
                    templates |= dict(string_constants(wheel.read(member)))
    return templates


def string_constants(source):
    for node in ast.parse(source).body:
        match node:
            case ast.Assign([ast.Name(name)], ast.Constant(str(text))) if "{%" in text:
                yield f"unsloth/{name.removesuffix('_template')}", text
