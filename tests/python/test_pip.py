"""The pip package, installed from a wheel into a Python that has nothing else."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from program import ROOT, cached_model, full_only
from runs import Run, wait_until
from scripted_models import teach_replies
from test_sft import write_lines
from text_samples import edit_json

pytestmark = full_only

SCRIPT = """
import json, sys, urllib.request
import twinroll

def is_blue(completions, **_):
    return [float(completion[0]["content"] == "BLUE") for completion in completions]

if __name__ == "__main__":
    config = {"model": sys.argv[1], "method": "grpo", "device": "cpu", "run": {"steps": 2},
              "env": {"name": "dataset", "data": ".", "class": is_blue}}
    seen = []
    overrides = {"rollout.tasks": 2, "chat.thinking": False}
    run = twinroll.train(config, overrides, on_metrics=seen.append)
    assert seen == run.metrics() and [line["step"] for line in seen] == [0, 1, 2], seen
    assert twinroll.evaluate(run)["val/reward"] == seen[-1]["val/reward"]
    with twinroll.serve(twinroll.export(run, "agent", merge=True), {"device": "cpu"}) as url:
        assert json.load(urllib.request.urlopen(url + "/models"))["data"][0]["id"].endswith("agent")
    absent = twinroll.serve("no.json")
    for fail in lambda: twinroll.train(config, {"train.lr": "fast"}), absent.__enter__:
        try:
            fail()
        except twinroll.TwinrollError as error:
            print(error.status, error)
    assert (twinroll.CONFIGS / "quickstart.json").exists()
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Its bin/ folder. The wheel is built from a git URL, and so from what is committed."""
    folder = tmp_path_factory.mktemp("pip")
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    pip = [folder / "venv/bin/pip", "--quiet"]
    options = ["--no-deps", "-w", folder, "-Ccmake.define.TWINROLL_CUDA=OFF"]
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", *options, f"git+file://{ROOT}"], check=True
    )
    subprocess.run([*pip, "install", *folder.glob("*.whl")], check=True)
    return folder / "venv/bin"


def call(*command, folder, **variables):
    """With no compiler and no other Python to be found."""
    variables = {**os.environ, "PATH": "/nowhere", **variables}
    options = {"cwd": folder, "env": variables, "capture_output": True, "text": True}
    return subprocess.run(command, input="", check=False, **options)


def test_the_module_trains_evaluates_exports_and_serves(installed, model_copy, tmp_path):
    rows = [{"prompt": [{"role": "user", "content": f"Thing {i}?"}]} for i in range(6)]
    write_lines(tmp_path / "train.jsonl", rows[:3])
    write_lines(tmp_path / "validation.jsonl", rows[3:])
    (tmp_path / "mine.py").write_text(SCRIPT)
    model = teach_replies(model_copy("qwen3"), ["BLUE"], ["RED"])
    with edit_json(model / "config.json") as config:
        config["max_position_embeddings"] = 8192
    result = call(installed / "python", "mine.py", model, folder=tmp_path)
    assert result.returncode == 0, result.stderr
    bad_value, no_file = result.stdout.splitlines()
    assert bad_value.startswith("2 twinroll: ") and "train.lr" in bad_value and "no.json" in no_file

    (tmp_path / "mine.py").write_text(
        SCRIPT.replace('__name__ == "__main__"', "True").replace("sys.argv[1]", repr(str(model)))
    )
    shutil.rmtree(tmp_path / "runs")
    assert "put that under" in call(installed / "python", "mine.py", folder=tmp_path).stderr


def test_the_readme_s_script_learns_sums(installed, tmp_path):
    cached_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    (script,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text())
    (tmp_path / "mine.py").write_text(script)
    rows = [
        {"prompt": [{"role": "user", "content": f"{a} + {b} = ?"}], "answer": str(a + b)}
        for a in range(10)
        for b in range(10)
    ]
    (tmp_path / "tasks").mkdir()
    write_lines(tmp_path / "tasks/train.jsonl", [row for i, row in enumerate(rows) if i % 3])
    write_lines(tmp_path / "tasks/validation.jsonl", rows[::3])
    result = call(installed / "python", "mine.py", folder=tmp_path)
    assert result.returncode == 0, result.stderr
    metrics = Run(tmp_path / "runs/default", {}).metrics()
    assert metrics[-1]["val/reward"] > metrics[0]["val/reward"] + 0.2
    assert (tmp_path / "agent/adapter_model.safetensors").exists()


def test_the_program_needs_only_glibc_from_the_system(installed):
    (program,) = installed.parent.glob("lib/*/site-packages/twinroll/bin/twinroll")
    lines = subprocess.check_output(["ldd", program], text=True).splitlines()
    outside = {
        line.split()[0].partition(".so")[0]
        for line in lines
        if "=>" in line and "site-packages" not in line
    }
    assert "libc" in outside and outside <= {
        "libc",
        "libm",
        "libdl",
        "libpthread",
        "libresolv",
        "librt",
    }


def test_nvidias_wheels_come_after_the_users_libraries(installed, tmp_path):
    (tmp_path / "nvidia/nccl/lib").mkdir(parents=True)
    (tmp_path / "game.py").write_text("import os\nraise ValueError(os.environ['LD_LIBRARY_PATH'])")
    (tmp_path / "c.json").write_text(json.dumps({"env": {"name": "python", "class": "game.py:G"}}))
    variables = {"PYTHONPATH": str(tmp_path), "LD_LIBRARY_PATH": "/mine"}
    result = call(
        installed / "twinroll", "play", "c.json", "--task", "0", folder=tmp_path, **variables
    )
    assert f"/mine:{tmp_path}/nvidia/nccl/lib" in result.stderr


def test_a_missing_model_is_downloaded_unless_the_client_is_offline(installed, tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    cached_model(name)  # so the hub has been reached from here
    command = [installed / "twinroll", "embed", "--model", name]
    offline = call(*command, folder=tmp_path, HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1")
    assert offline.returncode == 2 and not list(tmp_path.iterdir())
    for is_first in True, False:
        result = call(*command, folder=tmp_path, HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="0")
        assert result.returncode == 0 and ("Downloading" in result.stderr) == is_first, (
            result.stderr
        )


def test_a_server_ends_with_a_script_that_is_killed(installed, tiny_model):
    script = "import sys, twinroll\nwith twinroll.serve(sys.argv[1]) as url: input(url + '\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [installed / "python", "-c", script, tiny_model("qwen3")], **pipes
    ) as driver:
        address = "127.0.0.1", urlsplit(driver.stdout.readline().strip()).port

        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex(address) == 0

        assert is_listening()
        driver.kill()
    wait_until(lambda: not is_listening())
