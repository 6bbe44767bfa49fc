"""Runs the built programs, as a user would."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TWINROLL_BUILD", ROOT / "build")).resolve()
SHARED = Path(os.environ.get("TWINROLL_SHARED", ROOT.parent / "shared")).resolve()

FULL = os.environ.get("TWINROLL_FULL") == "1"
SANITIZED = os.environ.get("TWINROLL_SANITIZED") == "1"  # by tools/sanitize

full_only = pytest.mark.skipif(not FULL, reason="a long test: run tools/test --full")
unsanitized = pytest.mark.skipif(SANITIZED, reason="not for a build with a sanitizer")


def short_and_long(name, short, long):
    """Runs a test with one value of its argument `name`, and in the full suite with another."""
    values = [pytest.param(short, id="short"), pytest.param(long, id="long", marks=full_only)]
    return pytest.mark.parametrize(name, values)


def run(*args, stdin=None, status=0, program="twinroll", under=(), **options):
    """Runs a built program, `under` another command if given, and checks its exit status."""
    result = subprocess.run(
        [*map(str, under), BUILD / program, *map(str, args)],
        input=stdin or "",
        capture_output=True,
        encoding="utf-8",
        check=False,
        **options,
    )
    assert result.returncode == status, result.stderr
    return result


def parse_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def run_lines(*args, rows, **options):
    """Feeds `rows` to a command as JSON Lines and returns its answers."""
    stdin = "".join(json.dumps(row) + "\n" for row in rows)
    answers = parse_lines(run(*args, stdin=stdin, **options).stdout)
    assert len(answers) == len(rows)
    return answers


def cached_model(name):
    """The folder of a hub model that is in the local cache."""
    if SANITIZED:
        pytest.skip("real models are too slow under a sanitizer")
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json")
    if not isinstance(config, str):
        pytest.skip(f"{name} is not downloaded: run tools/fetch-model {name}")
    return Path(config).parent
