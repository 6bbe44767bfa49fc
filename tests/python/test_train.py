"""`train` and `eval`: the run folder, repeatability and resuming."""

import json
import shutil
import statistics

import pytest
from program import run

LONGER = {
    "eval.tasks": 32,
    "eval.temperature": 1,
    "run.steps": 6,
    "skills.prune_every": 2,
    "skills.capacity": 3,
    "skills.protect_steps": 1,
}


@pytest.fixture(scope="module")
def finished(new_run):
    return new_run(LONGER).train()


def test_the_run_folder_has_what_it_should(finished):
    steps = [f"step-{step:06}" for step in range(1, 7)]
    for part, suffix in [("episodes", ".jsonl"), ("skills", ".json"), ("checkpoints", "")]:
        names = sorted(path.name for path in (finished.folder / part).iterdir())
        assert names == [step + suffix for step in steps]
    metrics = finished.metrics()
    assert [line["step"] for line in metrics] == list(range(7))
    assert [line["step"] for line in metrics if "val/success_no_memory" in line] == [0, 2, 4, 6]
    for line in metrics[1:]:
        episodes = finished.episodes(line["step"])
        places = [(episode["group"], episode["rollout"], episode["arm"]) for episode in episodes]
        arms = ["baseline", "baseline", "skill", "skill"]
        assert places == [(g, r, arms[r]) for g in range(3) for r in range(4)]
        assert line["train/success"] == statistics.fmean(e["success"] for e in episodes)
        assert 0 < line["tokens/computed"] < line["tokens/total"] / 2
        assert line["policy/logprob_gap"] <= 1e-4
    assert "step 5/6" in finished.stderr and " left" in finished.stderr


def test_skills_are_written_shown_to_one_arm_credited_and_pruned(finished):
    for figure in ["added", "retrieved", "credited", "pruned"]:
        assert sum(line.get(f"skills/{figure}", 0) for line in finished.metrics()) > 0
    principles = {s["skill_id"]: s["principle"] for s in finished.bank(3)["step_skills"]}
    for episode in finished.episodes(4):
        for turn in episode["turns"]:
            assert bool(turn["step_skills"]) == (episode["arm"] == "skill")
            assert all(principles[skill] in turn["prompt"] for skill in turn["step_skills"])


@pytest.mark.parametrize("mode", ["episode", "turn"])
def test_advantages_follow_from_the_logged_rewards(new_run, mode):
    settings = {"train.advantage": mode, "rollout.group": 32, "rollout.tasks": 8, "run.steps": 1}
    episodes = new_run({**settings, "eval.every": 0}).train().episodes()
    assert any(episode["intrinsic"] for episode in episodes)
    for g in range(8):
        group = [episode for episode in episodes if episode["group"] == g]
        baseline = statistics.fmean(e["success"] for e in group if e["arm"] == "baseline")
        scores = []
        for episode in group:
            credit = episode["success"] - baseline if episode["arm"] == "skill" else 0
            assert episode["intrinsic"] == credit
            scores += [episode["reward"] + credit] * (
                len(episode["turns"]) if mode == "turn" else 1
            )
        mean, spread = statistics.fmean(scores), statistics.stdev(scores) + 1e-6
        for episode in group:
            wanted = (episode["reward"] + episode["intrinsic"] - mean) / spread
            assert all(t["advantage"] == pytest.approx(wanted, abs=1e-5) for t in episode["turns"])


@pytest.mark.parametrize(
    "settings",
    [
        {"cpu.threads": 3},
        {"rollout.max_episodes": 5, "rollout.batch_tokens": 13, "rollout.kv_tokens": 700},
        {"train.recompute": "always"},
    ],
)
def test_one_seed_gives_one_run(new_run, finished, settings):
    assert new_run({**LONGER, **settings}).train().results() == finished.results()


def test_another_seed_gives_another_run(new_run, finished):
    assert new_run({"seed": 1, "run.steps": 1}).train().episodes(1) != finished.episodes(1)


def test_validation_leaves_no_trace(new_run, finished):
    silent = new_run({**LONGER, "eval.every": 0}).train()
    assert silent.results()[0] == finished.results()[0]
    assert [line["step"] for line in silent.metrics()] == [1, 2, 3, 4, 5, 6]
    assert all(episode["task_id"].startswith("train/") for episode in finished.episodes())


def test_grpo_is_the_same_loop_with_no_memory(new_run):
    plain = new_run({"method": "grpo", "skills.embedder": "not/needed"}).train()
    idle = new_run({"skills.reflect_groups": 0, "skills.intrinsic": 0}).train()
    adapter = "checkpoints/step-000003/adapter_model.safetensors"
    assert plain.results()[0][adapter] == idle.results()[0][adapter]
    assert {episode["arm"] for episode in plain.episodes()} == {"baseline"}
    assert not (plain.folder / "skills").exists()


def test_a_run_resumes_from_the_newest_whole_checkpoint(new_run, finished):
    resumed = new_run(LONGER)
    shutil.copytree(finished.folder, resumed.folder)
    checkpoints = resumed.folder / "checkpoints"
    for step in (5, 6):
        shutil.rmtree(checkpoints / f"step-{step:06}")
    (checkpoints / "step-000004").rename(checkpoints / ".partial")  # killed during this save
    (checkpoints / ".partial/state.json").unlink()
    with (resumed.folder / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step":7,"train/su')
    assert resumed.train().results() == finished.results()
    assert "step-000003" in resumed.stderr and "step 3/6" not in resumed.stderr


def test_the_saved_config_continues_the_run_from_any_folder(new_run, finished, tmp_path):
    short = new_run({**LONGER, "run.steps": 4}).train()
    run("train", short.folder / "config.json", "run.steps=6", cwd=tmp_path)
    assert short.results() == finished.results()
    assert "nothing left to do" in short.train({"run.steps": 6}).stderr
    assert short.results() == finished.results()


def test_a_copied_run_goes_on_in_its_copy(finished, tmp_path):
    before = finished.results()
    copy = shutil.copytree(finished.folder, tmp_path / "copy")
    assert "run.steps has changed" in run("train", copy / "config.json", "run.steps=7").stderr
    assert (copy / "checkpoints/step-000007").exists() and finished.results() == before


def test_records_without_a_checkpoint_are_replaced_only_by_the_same_run(new_run, tiny_model):
    again = new_run({"run.steps": 1}).train()
    before = again.results()
    shutil.rmtree(again.folder / "checkpoints")
    assert "another seed" in again.train({"seed": 1}, status=2).stderr
    assert "another model" in again.train({"model": tiny_model("qwen2")}, status=2).stderr
    own_bank = {"skills.init": again.folder / "skills/step-000001.json"}
    assert "another skills.init" in again.train(own_bank, status=2).stderr
    assert again.train().results() == before and "records are now in" in again.stderr


def validation_of(line):
    return {key: value for key, value in line.items() if key.startswith(("val/", "step"))}


def evaluate(*args):
    return validation_of(json.loads(run("eval", *args).stdout))


def test_eval_repeats_the_validation_of_training_at_any_batch_size(finished):
    metrics = finished.metrics()
    small = ["rollout.max_episodes=3", "rollout.batch_tokens=5"]
    assert (
        evaluate(finished.folder) == evaluate(finished.folder, *small) == validation_of(metrics[6])
    )
    assert evaluate(finished.folder / "checkpoints/step-000002") == validation_of(metrics[2])
    assert evaluate(finished.folder / "config.json") == validation_of(metrics[0])
    assert len({metrics[step]["val/reward"] for step in (0, 2, 6)}) > 1


def test_eval_says_when_it_never_retrieves(finished):
    assert "no turn saw the memory" not in run("eval", finished.folder).stderr
    unreachable = run("eval", finished.folder, "skills.min_similarity=1")
    assert "no turn saw the memory" in unreachable.stderr


def test_eval_gives_a_wilson_interval(finished):
    result = evaluate(finished.folder, "eval.tasks=1000")
    n, p = result["val/tasks"], result["val/success"]
    assert n == 128 and result["val/success_low"] <= p < result["val/success_high"]
    for bound in (result["val/success_low"], result["val/success_high"]):
        assert (p - bound) ** 2 == pytest.approx(1.96**2 * bound * (1 - bound) / n, rel=1e-3)
