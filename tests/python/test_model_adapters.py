"""An adapter that lies in a model's folder is used, or the folder is refused."""

import shutil

import pytest
from peers import write_adapter
from program import run
from runs import arguments

ONE_STEP = {"method": "grpo", "run.steps": 1, "eval.every": 0}
ROW = '{"text": "A mug"}'


@pytest.mark.parametrize("place", [".", "lora_adapter", "adapters/default"])
def test_every_command_names_it(brief_run, model_copy, tmp_path, place):
    model = model_copy("qwen3")
    inner = model / place
    shutil.copytree(write_adapter(tmp_path / "adapter", model), inner, dirs_exist_ok=True)
    new = brief_run({**ONE_STEP, "model": model})
    for command in [
        new.command(),
        [*new.command(), "--dry-run"],
        ["eval", new.config, *arguments(new.settings)],
        ["score", "--model", model],
        ["generate", "--model", model],
    ]:
        assert f"lora.init={inner} " in run(*command, stdin=ROW, status=2).stderr
    assert f"{inner} holds an adapter" in run("embed", "--model", model, stdin=ROW, status=2).stderr

    new.train({"lora.init": inner}).train({"lora.init": inner, "run.steps": 2})
    run("eval", new.folder)
    run("export", new.folder, tmp_path / "merged", "--merge")
    run("score", "--model", tmp_path / "merged", stdin=ROW)
    run("export", new.folder, tmp_path / "agent")
    said = run("score", "--model", tmp_path / "agent", stdin=ROW, status=2).stderr
    assert "is an adapter, not a model" in said


def test_a_run_goes_on_when_an_adapter_appears_in_its_model(brief_run, model_copy):
    model = model_copy("qwen3")
    trained = brief_run({**ONE_STEP, "model": model, "run.dir": model / "run"}).train()
    run("score", "--model", model, stdin=ROW)  # a run is no part of the model
    run("export", model / "run", model / "agent")
    trained.train({"run.steps": 2})
