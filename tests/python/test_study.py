"""The study's bookkeeping, on tiny models, and the fairness of its warm start."""

import json
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from program import ROOT, full_only, parse_lines, run
from runs import arguments
from trail_runs import bank_file, starting_from

STUDY = ROOT / "benchmarks/study"
HINTS = "\nHints (may not apply)\n"
SYSTEM = "one step at a time. Reply with one action only."


@pytest.fixture(scope="module")
def study():
    """Calls a function of one of the study's modules, whose names clash with the tests' own."""

    def call(module, function, *args):
        code = f"import json, {module}; print(json.dumps({module}.{function}(*{args!r})))"
        return json.loads(subprocess.check_output([sys.executable, "-Bc", code], cwd=STUDY))

    return call


def play(*args, stdin=""):
    return run("play", STUDY / "chores.json", *args, stdin=stdin).stdout.splitlines()


def test_the_warm_start_gives_away_no_word_of_a_chore(study):
    ids = [line.split("/")[1] for line in play("--list")]
    words = {word for task in ids for word in re.split("[-_]", task)} - {"fetch"}
    start = "--task", "train/clean_hot-egg-shelf", "--json"
    turns = map(json.loads, play(*start, stdin="open box\nopen cupboard\ntake egg\n"))
    words |= {action.split()[0] for turn in turns for action in turn["actions"]}
    assert {"hot", "heat", "wipe", "egg", "shelf", "take", "put"} < words
    items = study("workshop", "make_items", 500)
    actions = [turn["action"] for item in items for turn in item.get("turns", [])]
    tasks = [item["task"] for item in items if "task" in item]
    assert not words & set(re.findall("[a-z]+", " ".join(actions + tasks)))


@full_only
def test_the_study_runs_whole_and_resumes(tiny_model, alfworld_data, tmp_path, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(alfworld_data))
    folder = tmp_path / "a study é"
    settings = [
        f"model={tiny_model('qwen3')}",
        f"skills.embedder={tiny_model('bert')}",
        *("eval.tasks=3", "rollout.tasks=2", "rollout.group=8", "rollout.max_prompt_tokens=2000"),
    ]

    def start(*more):
        command = [sys.executable, "-B", STUDY / "main.py", folder, *settings, *more]
        command += ["--items=12", "--steps=4"]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)

    first = start()
    assert first.returncode == 0, first.stderr
    assert first.stdout.strip() == (folder / "study.md").read_text(encoding="utf-8").strip()
    assert "EMPO²" in "".join(ElementTree.parse(folder / "study.svg").getroot().itertext())

    # No run is judged after more time than GRPO's had, and a twin's replay counts as steps.
    for path in folder.glob("*-3.json"):
        result, contest = json.loads(path.read_bytes()), path.name.split("-")[0]
        pace = parse_lines((folder / f"{contest}-grpo-3/metrics.jsonl").read_text())
        lines = parse_lines((folder / path.stem / "metrics.jsonl").read_text())
        assert len(pace) == 4 and not any(line["train/errors"] for line in lines)
        for n, mark in enumerate(result["marks"], 1):
            done = lines[: mark["steps"]]
            spent, allowed = (sum(line["time/cpu"] for line in some) for some in (done, pace))
            assert spent <= allowed * n / len(result["marks"]) + 1e-6
            n_forked = sum(line.get(f"fork/{k}", 0) for line in done for k in ("turns", "replayed"))
            n_played = sum(16 * line["train/turns"] for line in done)
            assert mark["environment_steps"] == pytest.approx(n_played + n_forked)

    # The layouts that the warm start teaches are the ones that the program shows.
    data = (folder / "warm-start.jsonl").read_text()
    assert json.dumps(HINTS)[1:-1] in data and SYSTEM in data
    bank = starting_from(bank_file(["A chore."]), tmp_path)
    hinted = arguments({**bank, "method": "d2skill", "skills.min_similarity": -1})
    run("train", STUDY / "chores.json", *settings, *hinted, "run.steps=1", f"run.dir={tmp_path}/r")
    prompts = (tmp_path / "r/episodes/step-000001.jsonl").read_text()
    assert json.dumps(HINTS)[1:-1] in prompts and SYSTEM in prompts

    (folder / "lake-fork-2.json").unlink()
    shutil.rmtree(folder / "lake-fork-2")
    second = start()
    assert second.stderr == "lake-fork-2 ...\n"
    assert second.stdout.split("FrozenLake")[0] == first.stdout.split("FrozenLake")[0]
    assert "made with other settings" in start("train.kl=0.1").stderr
