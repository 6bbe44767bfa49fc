"""What twinroll 0.1.0 stored opens whole. released_runs.py says how these runs were made."""

import json
import shutil

import pytest
import released_runs
from memory_files import step_file
from program import run
from runs import Run
from safetensors.torch import load_file

WEIGHTS = "adapter_model.safetensors"


@pytest.fixture
def twinroll(tmp_path):
    """Runs a command in a fresh copy of the project."""
    released_runs.unpack(tmp_path)
    options = {"cwd": tmp_path, "env": released_runs.variables(tmp_path)}
    return lambda *args, **more: run(*args, **options, **more)


def read(path):
    return json.loads(path.read_bytes())


def same_tensors(path, other):
    ours, theirs = load_file(path), load_file(other)
    return ours.keys() == theirs.keys() and all(ours[name].equal(theirs[name]) for name in ours)


@pytest.mark.parametrize("method", released_runs.RUNS)
def test_a_released_run_is_evaluated_reported_and_exported(twinroll, tmp_path, method):
    old = Run(tmp_path / method, {})
    step, last = old.saved_steps()[-1], old.metrics()[-1]
    result = json.loads(twinroll("eval", method).stdout)
    assert result["step"] == step and result["val/tasks"] == 2
    assert method == "sft" or result["val/reward"] == last["val/reward"]

    twinroll("report", method, "--out", "page.html")
    figure = "sft/loss" if method == "sft" else "policy/entropy"
    assert figure in (tmp_path / "page.html").read_text().replace("\\/", "/")

    twinroll("export", method, "agent")
    assert same_tensors(tmp_path / "agent" / WEIGHTS, old.checkpoint(step) / WEIGHTS)
    assert read(tmp_path / "agent/agent.json")["format_version"] == 1


def test_a_released_run_is_exported_without_its_environment(twinroll, tmp_path):
    (tmp_path / "game.py").unlink()
    assert "will lack" not in twinroll("export", "grpo", "agent").stderr
    env = read(tmp_path / "agent/agent.json")["env"]
    assert f"system\n{env['system']}<|im_end|>" in Run(tmp_path / "grpo", {}).turns()[0]["prompt"]
    assert (env["action_tags"], env["keeps_tags"], env["stops"]) == ([], False, [])


def test_the_released_options_for_running_a_model_work(twinroll):
    chat = ["--model", "tiny/policy", "--chat-format", "qwen3", "--thinking"]
    scoring = [*chat, "--adapter", "grpo", "--device", "cpu"]
    sampling = [*scoring, "--max-tokens", 2, "--temperature", 1, "--seed", 3]
    for key, *words in (
        ("ids", "tokenize", *chat),
        ("logprobs", "score", *scoring),
        ("text", "generate", *sampling),
        ("embedding", "embed", "--model", "tiny/embedder", "--device", "cpu"),
    ):
        assert key in json.loads(twinroll(*words, stdin='{"text": "a mug"}').stdout)


@pytest.mark.parametrize("method", ["grpo", "d2skill", "empo2", "hybrid"])
def test_a_released_run_resumes_under_its_own_command(twinroll, tmp_path, method):
    old, command = Run(tmp_path / method, {}), released_runs.command(method)
    before, settings = old.files(), read(old.folder / "config.json")
    assert "nothing left to do" in twinroll(*command).stderr and old.files() == before

    said = twinroll(*command, "run.steps=3", "train.lr=0").stderr
    assert "resuming from" in said and said.count("has changed") == 2
    after = old.files()
    assert after["metrics.jsonl"].startswith(before.pop("metrics.jsonl")) and old.last_step() == 3
    kept = before.keys() - {"config.json", "best"}
    assert all(after[name] == before[name] for name in kept) and "replaced" not in after
    assert read(old.folder / "config.json")["rollout"] == settings["rollout"] | {"max_staleness": 0}
    assert settings["rollout"]["fold_actions"] is True

    first, second = old.checkpoint(2), old.checkpoint(3)
    assert same_tensors(first / WEIGHTS, second / WEIGHTS)
    assert read(second / "state.json")["updates"] > read(first / "state.json")["updates"] > 0
    if method != "grpo":
        counts = ["tips/stored"] if method == "empo2" else ["skills/task", "skills/step"]
        then, now = (sum(line[key] for key in counts) for line in old.metrics()[2:])
        assert now >= then > 0


@pytest.mark.parametrize("method", ["d2skill", "empo2"])
def test_each_step_s_released_memory_opens_whole(twinroll, tmp_path, method):
    for step in (1, 2):
        twinroll("skills", "export", method, f"{step}.json", "--step", step)
        assert read(tmp_path / f"{step}.json") == read(step_file(tmp_path / method, step))


def test_a_released_sft_run_ends_as_it_did(twinroll, tmp_path):
    old = Run(tmp_path / "sft", {})
    expected, loss = load_file(old.checkpoint(3) / WEIGHTS), old.metrics()[-1]["sft/loss"]
    shutil.rmtree(old.checkpoint(3))
    assert "resuming from" in twinroll(*released_runs.command("sft")).stderr
    assert old.metrics()[-1]["sft/loss"] == pytest.approx(loss, rel=1e-5)
    # Another CPU sums in another order. The step moves a weight by up to 7e-5.
    for name, tensor in load_file(old.checkpoint(3) / WEIGHTS).items():
        assert (tensor - expected[name]).abs().max() < 1e-6


def test_a_released_run_copies_its_origins_or_does_without(twinroll, tmp_path):
    lost = shutil.copytree(tmp_path / "grpo", tmp_path / "lost", symlinks=True)
    twinroll(*released_runs.command("grpo"), "run.steps=3")
    shutil.rmtree(tmp_path / "sft")
    shutil.rmtree(tmp_path / "d2skill")
    twinroll(*released_runs.command("grpo"), "run.steps=4")
    twinroll(*released_runs.command("hybrid"), "run.steps=3")
    command = ["train", lost / "config.json", "run.steps=3"]
    assert "no copy of its KL reference" in twinroll(*command, status=2).stderr
    assert "resuming from" in twinroll(*command, "train.kl=0").stderr


def test_a_released_run_s_best_outlives_pruning(twinroll, tmp_path):
    best = (tmp_path / "grpo/best").resolve()
    path = tmp_path / "grpo/metrics.jsonl"
    lines = Run(path.parent, {}).metrics()
    path.write_text("".join(json.dumps({**line, "val/reward": -1}) + "\n" for line in lines))
    for steps in (3, 4):
        twinroll(*released_runs.command("grpo"), f"run.steps={steps}", "run.keep=1")
    assert best.name.startswith("step-") and best.is_dir()
    assert (tmp_path / "grpo/best").resolve() != best
