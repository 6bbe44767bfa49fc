"""The shipped configs, on pretrained models. These take minutes."""

import json
import sys

from program import ROOT, cached_model, full_only, run
from runs import QUICKSTART, Run
from test_rollouts import check_alfworld_episodes

pytestmark = full_only


def train(config, folder, *overrides):
    cached_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    cached_model("sentence-transformers/all-MiniLM-L6-v2")
    run("train", config, f"run.dir={folder}", "device=cpu", *overrides)
    return Run(folder, {})


def test_the_quickstart_learns(tmp_path):
    metrics = train(QUICKSTART, tmp_path, "seed=3").metrics()
    assert metrics[0]["val/success"] < 0.1 and metrics[-1]["val/success"] >= 0.9
    assert max(line.get("policy/logprob_gap", 0) for line in metrics[1:]) <= 1e-4
    for figure in ["fork/rescued", "skills/added", "skills/duplicates"]:
        assert sum(line[figure] for line in metrics[1:]) > 0


def test_d2skill_learns_the_quickstart_s_game(tmp_path):
    metrics = train(QUICKSTART, tmp_path, "seed=3", "method=d2skill").metrics()
    assert metrics[0]["val/tasks"] >= 64
    assert metrics[-1]["val/success"] >= metrics[0]["val/success"] + 0.25
    assert max(line["policy/logprob_gap"] for line in metrics[1:]) <= 1e-4
    for figure in ["added", "retrieved", "credited", "pruned"]:
        assert sum(line[f"skills/{figure}"] for line in metrics[1:]) > 0


def test_alfworld_small_completes_its_steps(tmp_path, alfworld_data):
    trained = train(ROOT / "configs/alfworld-small.json", tmp_path, f"env.data={alfworld_data}")
    check_alfworld_episodes(trained.episodes())
    assert all(line["policy/updates"] > 0 for line in trained.metrics()[1:])
    assert trained.metrics()[-1]["val/errors"] == 0


def test_an_agent_learns_to_use_its_tool(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    python = f"env.command={json.dumps([sys.executable])}"
    metrics = train("examples/stock/config.json", tmp_path, "seed=3", python).metrics()
    assert metrics[-1]["val/success"] >= metrics[0]["val/success"] + 0.15
    assert max(line["policy/logprob_gap"] for line in metrics[1:]) <= 1e-4
