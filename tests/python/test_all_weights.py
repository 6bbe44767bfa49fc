"""Runs with train.weights=all: their shards, their ranks and their exports. test_update.py holds
the updates to PyTorch's, and test_survival.py kills such runs."""

import json
import os
import shutil
from collections import defaultdict

import pytest
import torch
from launchers import emulated, mpirun, train_under
from peers import TINY_TOLERANCE, largest_gap, load_decoder, score, write_adapter
from program import run
from runs import QUICKSTART, arguments
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

ALL = {
    "train.weights": "all",
    "train.lr": 3e-4,
    "train.eps": 1e-4,  # or AdamW would make full steps of rounding errors
    "train.entropy": 0.1,
    "rollout.tasks": 5,
    "cluster.bucket_mb": 0.05,
}


def joined(checkpoint, kind="weights"):
    """Each tensor's values, from all ranks' files."""
    pieces = defaultdict(dict)
    for path in checkpoint.glob(f"{kind}-*.safetensors"):
        for key, values in load_file(path).items():
            name, first = key.split(":")
            pieces[name][int(first)] = values
    return {name: torch.cat([own[at] for at in sorted(own)]) for name, own in pieces.items()}


def assert_close(got, wanted, step):
    for kind in "weights", "moment1", "moment2":
        a, b = joined(got.checkpoint(step), kind), joined(wanted.checkpoint(step), kind)
        assert a.keys() == b.keys() and len(a) > 20
        for name, values in b.items():
            assert (a[name] - values).norm() < (1e-6 if kind == "weights" else 1e-3) * values.norm()


@pytest.fixture(scope="module")
def alone(new_run):
    return new_run(ALL).train()


@pytest.fixture(scope="module")
def on_three(new_run):
    return new_run({**ALL, "gpus": 3, "run.steps": 2}).train()


def copy_of(new_run, source, settings=None):
    copy = new_run({**ALL, **(settings or {})})
    shutil.copytree(source.folder, copy.folder, symlinks=True)
    return copy


def test_every_weight_changes_and_sampling_follows(alone, tiny_model):
    base, tuned = load_file(tiny_model("qwen3") / "model.safetensors"), joined(alone.checkpoint(3))
    assert tuned.keys() == base.keys()
    for name, values in base.items():
        assert 0 < (tuned[name] - values.float().flatten()).abs().max() < 0.02
    for line in alone.metrics()[1:]:
        assert line["policy/logprob_gap"] < 1e-4 and line["policy/kl"] > 0


@pytest.mark.parametrize("method", ["grpo", "empo2", "hybrid", "fork"])
def test_other_methods_resume_bit_for_bit(brief_run, method):
    settings = {**ALL, "method": method, "rollout.tasks": 2}
    whole = brief_run(settings).train()
    assert brief_run(settings).train({"run.steps": 2}).train().results() == whole.results()
    assert whole.metrics()[-1]["policy/grad_norm"] > 0


def test_ranks_take_the_same_steps_and_write_their_own_shards(alone, on_three):
    assert_close(on_three, alone, 2)
    sizes = [(on_three.checkpoint(2) / f"weights-{r}.safetensors").stat().st_size for r in range(3)]
    whole = (alone.checkpoint(2) / "weights-0.safetensors").stat().st_size
    assert all(size == pytest.approx(whole / 3, rel=0.1) for size in sizes)


@pytest.mark.parametrize(
    "settings", [{}, {"gpus": 2, "cluster.bucket_mb": 0.3}, {"gpus": 4}], ids=str
)
def test_a_run_resumes_on_any_number_of_ranks(new_run, alone, on_three, settings):
    assert_close(copy_of(new_run, on_three, settings).train(), alone, 3)


def test_mpi_scatters_and_gathers(new_run, alone, on_three):
    trained = train_under(mpirun(2), copy_of(new_run, on_three))
    assert "MPI" in trained.stderr
    assert_close(trained, alone, 3)


def test_nccl_scatters_during_the_backward_pass(new_run, tmp_path):
    settings = {
        **ALL,
        "device": "cuda",
        "gpus": 2,
        "method": "grpo",
        "run.steps": 1,
        "eval.every": 0,
    }
    settings |= {
        "rollout.tasks": 2,
        "rollout.group": 2,
        "env.max_turns": 1,
        "cluster.bucket_mb": 0.2,
    }
    log = {"TWINROLL_EMULATOR_GPUS": "2", "TWINROLL_EMULATOR_NCCL_LOG": str(tmp_path / "log")}
    trained = new_run(settings).train(program=emulated(), env={**os.environ, **log})
    calls = [line.split() for line in (tmp_path / "log.1").read_text().splitlines()]
    scatters = [int(launches) for _, launches, name in calls if name == "ncclReduceScatter"]
    assert len(set(scatters)) > 2 and calls[-1][2] == "ncclAllGather"
    n_values = sum(map(len, joined(trained.checkpoint(1)).values()))
    assert n_values == load_decoder(trained.settings["model"]).num_parameters()


@pytest.mark.parametrize("name", ["weights-2", "moment2-1"])
@pytest.mark.parametrize("is_lost", [False, True], ids=["changed", "lost"])
def test_a_damaged_shard_is_passed_over(new_run, alone, on_three, name, is_lost):
    copy = copy_of(new_run, on_three)
    path = copy.checkpoint(2) / f"{name}.safetensors"
    data = path.read_bytes()
    path.unlink()
    if not is_lost:
        path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    assert "step-000002 is damaged" in copy.train().stderr
    assert_close(copy, alone, 3)


def test_an_export_gives_our_logprobs_in_transformers(on_three, tiny_model, tmp_path):
    base, folder = tiny_model("qwen3"), tmp_path / "agent"
    run("export", on_three.checkpoint(2), folder)
    model, found = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(found.values())
    ours = score(base, "--adapter", on_three.checkpoint(2))
    assert largest_gap(ours, model) < TINY_TOLERANCE < 0.05 < largest_gap(ours, load_decoder(base))
    assert score(folder) == ours


def test_eval_repeats_the_run_s_validation(alone, tmp_path):
    run("eval", alone.checkpoint(3), "--episodes", tmp_path / "episodes")
    wanted = alone.folder / "validation/step-000003.jsonl"
    assert (tmp_path / "episodes").read_bytes() == wanted.read_bytes()


def test_shards_refuse_another_base_model(on_three, tiny_model):
    result = run(
        "score", "--model", tiny_model("qwen2"), "--adapter", on_three.checkpoint(2), status=2
    )
    assert "another" in result.stderr


def test_a_run_keeps_its_kind_of_weights(new_run, on_three):
    copy = copy_of(new_run, on_three, {"train.weights": "lora"})
    before = copy.files()
    assert "train.weights" in copy.train(status=2).stderr
    assert copy.files() == before


def test_lora_init_says_how_to_start_from_earlier_training(new_run, on_three, tiny_model, tmp_path):
    adapter = write_adapter(tmp_path, tiny_model("qwen3"))
    for settings in {**ALL, "lora.init": adapter}, {"lora.init": on_three.folder}:
        assert "twinroll export" in new_run(settings).train(status=2).stderr


def test_a_rate_that_ruins_the_weights_keeps_the_last_good_checkpoint(brief_run):
    trained = brief_run({**ALL, "run.steps": 1}).train()
    ruin = {"run.steps": 9, "train.lr": 10, "train.weight_decay": 10}
    assert "train.lr" in trained.train(ruin, status=1).stderr
    last = joined(trained.checkpoint(trained.saved_steps()[-1]))
    assert all(values.abs().max() < 1e6 for values in last.values())


@pytest.mark.parametrize(("given", "rate"), [({}, 1e-6), ({"train.lr": 1e-5}, 1e-5)])
def test_the_default_rate_is_the_papers(tiny_model, tmp_path, given, rate):
    config = json.loads(QUICKSTART.read_bytes())
    del config["train"]["lr"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    settings = {"model": tiny_model("qwen3"), "method": "grpo", "train.weights": "all", **given}
    shown = run("train", tmp_path / "config.json", *arguments(settings), "--dry-run").stdout
    assert json.JSONDecoder().raw_decode(shown)[0]["train"]["lr"] == rate
