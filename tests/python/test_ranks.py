"""Several ranks give the run that one gives, under every launcher."""

import json
import os
import shutil

import pytest
from launchers import emulated, mpirun, torchrun, train_under
from program import full_only, run
from safetensors.numpy import load_file

# Five groups share out unevenly, and the allowance of reflections ends in the middle of them.
# With beta1 = 0 the first moment is the last gradient.
BUSY = {
    "rollout.tasks": 5,
    "eval.every": 1,
    "eval.tasks": 7,
    "eval.temperature": 1,
    "train.beta1": 0,
    "train.max_grad_norm": 0,
    "skills.reflect_groups": 3,
    "cluster.bucket_mb": 0.004,
}


@pytest.fixture(scope="module")
def start(new_run):
    return new_run({**BUSY, "run.steps": 2}).train()


@pytest.fixture(scope="module")
def third_step(new_run, start):
    """Goes on from `start` for a step, in a copy."""

    def go(launcher=(), settings=None):
        copy = new_run({**BUSY, "run.steps": 3, **(settings or {})})
        shutil.copytree(start.folder, copy.folder, symlinks=True)
        return train_under(launcher, copy)

    return go


@pytest.fixture(scope="module")
def alone(third_step):
    return third_step()


def gradient_error(got, wanted, step):
    """The worst relative error of any tensor."""
    a, b = (
        load_file(r.folder / f"checkpoints/step-{step:06}/moment1.safetensors")
        for r in (got, wanted)
    )
    assert a.keys() == b.keys() and all(b[name].any() for name in b)
    return max(abs(a[name] - b[name]).max() / abs(b[name]).max() for name in b)


def assert_same_step(got, wanted, n_ranks):
    for name in ("episodes/step-000003.jsonl", "skills/step-000003.json"):
        assert (got.folder / name).read_bytes() == (wanted.folder / name).read_bytes()
    assert gradient_error(got, wanted, 3) < 1e-4
    line, expected = got.metrics()[-1], wanted.metrics()[-1]
    for key, value in expected.items():
        if key.startswith(("train/", "skills/", "val/", "tokens/total", "policy/")):
            assert line[key] == pytest.approx(value, rel=1e-4, abs=1e-6), key
    assert line["cluster/ranks"] == n_ranks
    assert all(line[f"time/idle/{rank}"] > 0 for rank in range(n_ranks))
    assert not list(got.folder.glob(".rendezvous*"))


def test_the_step_that_is_compared_uses_the_bank(alone):
    line = alone.metrics()[-1]
    assert line["skills/retrieved"] > 0 and line["skills/credited"] > 0 and line["skills/added"] > 0
    assert line["skills/reflected"] == 3 and line["policy/updates"] > 1


@pytest.mark.parametrize("n_ranks", [2, 3])
def test_mpi_ranks_make_the_step_of_one(third_step, alone, n_ranks):
    shared = third_step(mpirun(n_ranks))
    assert "summed by MPI" in shared.stderr
    assert_same_step(shared, alone, n_ranks)


def test_ranks_start_by_themselves(third_step, alone):
    assert_same_step(third_step(settings={"gpus": 3}), alone, 3)


def test_ranks_start_under_torchrun(third_step, alone):
    shared = third_step(torchrun(2), {"gpus": 4})
    assert "gpus=4 is ignored" in shared.stderr
    assert_same_step(shared, alone, 2)


@pytest.mark.parametrize("chosen", [None, pytest.param("1", marks=full_only)])
def test_torchrun_s_single_thread_holds_only_if_the_user_chose_it(brief_run, monkeypatch, chosen):
    """The ranks are told that each has a node, so that a share is more than one core here too."""
    n_cores = len(os.sched_getaffinity(0))
    if n_cores == 1:
        pytest.skip("there is only one core")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    launcher = [*torchrun(2), "timeout", "300", "env", "LOCAL_WORLD_SIZE=1"]
    trained = brief_run({"cpu.threads": 0, "run.steps": 1, "eval.every": 0})
    train_under(launcher, trained, env=chosen and {"OMP_NUM_THREADS": chosen})
    assert f", {chosen or n_cores} thread" in trained.stderr


def test_ranks_with_no_group_or_several_trees_change_nothing(third_step, alone):
    crowded = third_step(settings={"gpus": 6, "train.microbatch_tokens": 632})
    assert "more ranks (6) than groups" in crowded.stderr
    assert_same_step(crowded, alone, 6)


def test_a_run_of_several_ranks_resumes_on_one_and_repeats_itself(new_run):
    runs = [
        new_run({"gpus": 2, "run.steps": 2}).train().train({"gpus": 1, "run.steps": 3})
        for _ in range(2)
    ]
    assert runs[0].results() == runs[1].results()
    assert [line.get("cluster/ranks") for line in runs[0].metrics()] == [None, 2, 2, None]


def test_eval_is_shared_out(alone):
    lines = [json.loads(run("eval", alone.folder, f"gpus={n}").stdout) for n in (1, 3)]
    for line in lines:
        del line["time/validation"]
    assert lines[0] == lines[1] and lines[0]["val/tasks"] == 7


def test_a_gradient_that_is_not_finite_on_one_rank_is_skipped_on_all(tiny_model, tmp_path):
    def turn(advantage):
        return {"prompt": [5, 6], "advantage": advantage, "response": [{"id": 7, "logprob": -5}]}

    batches = tmp_path / "batches.json"
    batches.write_text(json.dumps([[turn(1), turn(1e300)], [turn(1), turn(1)]]))
    settings = [f"model={tiny_model('qwen3')}", f"run.dir={tmp_path}", "device=cpu", "gpus=2"]
    small = ["rollout.max_prompt_tokens=8", "rollout.max_response_tokens=8", "cpu.threads=1"]
    result = run(batches, tmp_path, *settings, *small, program="update_probe")
    assert [json.loads(line)["skipped"] for line in result.stdout.splitlines()] == [1, 0]
    assert result.stderr.count("an update was skipped") == 2 and "[rank 1]" in result.stderr
    weights = [(tmp_path / f"weights-{i}.safetensors").read_bytes() for i in range(3)]
    assert weights[0] == weights[1] != weights[2]


TINY_ON_GPU = {
    "device": "cuda",
    "chat.format": "chatml",
    "method": "grpo",
    "run.steps": 1,
    "eval.every": 0,
    "env.max_turns": 1,
    "rollout.tasks": 3,
    "rollout.max_prompt_tokens": 300,
    "rollout.max_episodes": 16,
    "rollout.batch_tokens": 256,
    "train.microbatch_tokens": 512,
    "train.beta1": 0,
    "train.kl": 0,
    "cluster.bucket_mb": 0.004,
}


@pytest.fixture(scope="module")
def gpu_run(new_run, tmp_path_factory):
    emulated()
    model = tmp_path_factory.mktemp("gpu") / "model"
    run("bench", "bench.shape=tiny", "--save-model", model)
    return lambda settings=None: new_run({**TINY_ON_GPU, "model": model, **(settings or {})})


def test_gpu_ranks_sum_by_nccl_during_the_backward_pass(gpu_run, tmp_path):
    env = {**os.environ, "TWINROLL_EMULATOR_GPUS": "2"}
    one = gpu_run().train(program=emulated(), env=env)
    env["TWINROLL_EMULATOR_NCCL_LOG"] = str(tmp_path / "log")
    two = gpu_run({"gpus": 2}).train(program=emulated(), env=env)
    assert "summed by NCCL" in two.stderr
    assert [turn["action"] for turn in two.turns()] == [turn["action"] for turn in one.turns()]
    a, b = (load_file(r.folder / "checkpoints/step-000001/moment1.safetensors") for r in (one, two))
    for name in (name for name in a if "lora_B" in name):  # B starts at 0, so A has no gradient
        assert ((a[name] - b[name]) ** 2).sum() < 0.02**2 * (a[name] ** 2).sum()

    n_warm_ups = 8
    for rank in range(2):
        lines = (tmp_path / f"log.{rank}").read_text().splitlines()[n_warm_ups:]
        counts, launches = zip(*(map(int, line.split()[:2]) for line in lines), strict=True)
        assert 4 * sum(counts) == two.metrics()[-1]["cluster/gradient_bytes"]
        assert len(counts) > 2 and launches[0] < launches[-1]


SHOW_OWN_GPU = 'CUDA_VISIBLE_DEVICES=$((1 - LOCAL_RANK)) exec "$@"'


def test_a_gpu_rank_that_is_shown_one_gpu_takes_it(gpu_run):
    launcher = [*torchrun(2), "sh", "-c", SHOW_OWN_GPU, "sh"]
    env = {"TWINROLL_EMULATOR_GPUS": "2"}
    trained = train_under(launcher, gpu_run({"rollout.tasks": 2}), program=emulated(), env=env)
    assert "summed by NCCL" in trained.stderr


def test_more_ranks_than_gpus_are_refused(gpu_run):
    assert "would share a GPU" in gpu_run({"gpus": 2}).train(program=emulated(), status=2).stderr


def test_gpus_without_a_gpu_is_refused(new_run):
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    assert (
        "add device=cpu" in new_run({"gpus": 2, "device": "auto"}).train(status=2, env=env).stderr
    )
