"""Bad settings are refused, with their cause, before any work."""

import json
import shutil

import pytest
from program import ROOT, run
from runs import QUICKSTART
from tiny_models import write_model


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rollout.gruop": 4}, 'unknown key "rollout.gruop"; the nearest is "rollout.group"'),
        ({"lr": 1}, 'the nearest is "train.lr"'),
        ({"run.steps": "many"}, 'run.steps must be a whole number from 1 to 999999, not "many"'),
        ({"run.steps": 1.5}, "run.steps must be a whole number"),
        ({"train.lr": -1}, "train.lr must be a number from 0"),
        ({"rollout.constrain": "yes"}, "rollout.constrain must be true or false"),
        ({"method": "ppo"}, "method must be one of grpo, d2skill"),
        ({"rollout.group": 3}, "rollout.group"),
        ({"env.name": "moon"}, "moon"),
        ({"model": ""}, "no model is named"),
        ({"model": "nobody/nothing"}, "tools/fetch-model nobody/nothing"),
        ({"model": "/no/such/folder"}, "/no/such/folder is neither a folder"),
        ({"skills.embedder": "nobody/nothing"}, "skills.embedder: the model nobody/nothing"),
        ({"skills.init": QUICKSTART}, "task_skills"),
        ({"lora.init": ROOT}, "adapter_config.json"),
        ({"rollout.max_prompt_tokens": 100000}, "has only 4096 positions"),
        ({"train.microbatch_tokens": 64}, "train.microbatch_tokens must be at least"),
        ({"rollout.kv_tokens": 64}, "rollout.kv_tokens must be at least"),
        ({"memory.limit_gb": 0.001}, "GiB  weights"),
        ({"run.dir": ""}, "run.dir is empty"),
        ({"run.dir": QUICKSTART / "below"}, "cannot make the folder"),
    ],
)
def test_a_bad_setting_is_named(new_run, settings, cause):
    refused = new_run(settings).train(status=2)
    assert cause in refused.stderr
    assert not refused.folder.exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n "seed": 1,\n}', "not valid JSON at line 3, column 1: a comma follows the last item"),
        ('{\n "é": 1 // why\n}', "line 2, column 9: comments are not allowed"),
        ("{\n 'seed': 1}", "line 2, column 2: quotes must be double"),
        ("{\n “seed”: 1}", "line 2, column 2: quotes must be straight"),
        ('{\n "model": "C:\\models"}', "line 2, column 14: a backslash must be doubled"),
        ('{\n "model": "C:\\users"}', "a backslash that is not doubled"),
        ('{\n "model": "a}\n', "line 2, column 11: a string is not closed"),
        ('{"run": {"steps": 1}\n', "a bracket is not closed"),
        ("", "it is empty"),
        ("[]", "must be a JSON object"),
        ('{"run": {"steps": 1},\n "run.steps": 2}', "line 2: run.steps is given twice"),
        ('{"rolout": {"group": 2}}', 'the nearest is "rollout.group"'),
        ('{"run": 3}', "line 1: run must be an object of settings"),
        ('{"seed": null}', "seed must be a whole number"),
        ('{"seed": 1e999}', "seed must be a whole number"),
        (
            '{"version": [{"a:": ":\\":"}],\r\n "run": {"dir": "steps",\n\n "steps":\n 0}}',
            "line 4: run.steps must be",
        ),
    ],
)
def test_a_bad_config_file_is_named(tmp_path, text, cause):
    path = tmp_path / "config.json"
    path.write_bytes(text.encode())
    stderr = run("train", path, status=2).stderr
    assert str(path) in stderr and cause in stderr


def test_a_folder_that_is_not_a_run_s_is_left_alone(new_run, model_copy):
    model = model_copy("qwen3")
    before = (model / "config.json").read_bytes()
    assert "not a run's folder" in new_run({"run.dir": model}).train(status=2).stderr
    assert (model / "config.json").read_bytes() == before


def test_another_tool_s_metrics_are_left_alone(new_run, tmp_path):
    (tmp_path / "metrics.jsonl").write_text("{}\n")
    assert "not a run's folder" in new_run({"run.dir": tmp_path}).train(status=2).stderr
    assert (tmp_path / "metrics.jsonl").read_text() == "{}\n"


def test_a_person_s_config_in_the_run_folder_is_kept(new_run, tmp_path):
    config = shutil.copy(QUICKSTART, tmp_path / "config.json")
    new_run({"run.dir": tmp_path, "run.steps": 1}, config=config).train()
    assert (tmp_path / "config.json.orig").read_bytes() == QUICKSTART.read_bytes()


def test_a_tilde_is_the_home_folder(brief_run, tmp_path, monkeypatch):
    trial = brief_run({"run.steps": 1, "run.dir": "~/run"})
    (tmp_path / "model").symlink_to(trial.settings["model"])
    monkeypatch.setenv("HOME", str(tmp_path))
    trial.train({"model": "~/model"}, cwd=tmp_path)
    saved = json.loads((tmp_path / "run/config.json").read_bytes())
    assert saved["model"] == f"{tmp_path}/model"


def test_less_memory_means_recomputation_and_the_same_run(new_run, tmp_path):
    model = write_model(tmp_path, "qwen3", num_hidden_layers=4)
    settings = {"model": model, "run.steps": 1, "train.microbatch_tokens": 20000}
    ample = new_run(settings).train()
    needed_gb = float(ample.stderr.split(" GiB  in all")[0].split()[-1])
    tight = new_run({**settings, "memory.limit_gb": needed_gb - 0.02}).train()
    assert "4 layers kept" in ample.stderr and "3 layers kept" in tight.stderr
    assert tight.results() == ample.results()


def test_cuda_without_a_gpu_says_why_and_auto_takes_the_cpu(new_run, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "device=cuda: " in new_run({"device": "cuda"}).train(status=2).stderr
    assert "on cpu" in new_run({"device": "auto", "run.steps": 1}).train().stderr


def test_usage():
    assert "train CONFIG" in run("--help").stdout
    assert "--task ID" in run("play", "--help").stdout
    assert "unknown command" in run("fly", status=2).stderr
    assert "name a config file" in run("train", status=2).stderr
    assert "expected key=value" in run("train", QUICKSTART, "fast", status=2).stderr


def test_the_manual_lists_every_setting_as_the_program_does(new_run):
    table = run("settings").stdout
    assert table in (ROOT / "docs/settings.md").read_text()
    saved = json.loads((new_run({"run.steps": 1}).train().folder / "config.json").read_bytes())
    assert run("--version").stdout == f"twinroll {saved.pop('version')}\n"
    n_keys = sum(len(value) if isinstance(value, dict) else 1 for value in saved.values())
    assert n_keys == table.count("\n| `")
