"""Which checkpoints a run keeps, what it does about damage, and whom it lets into its folder."""

import json
import os
import random
import shutil
import signal
import zlib

import pytest
from program import full_only, run, short_and_long
from runs import scripted_tasks, untimed, wait_until

FILES = [
    "adapter_config.json",
    "adapter_model.safetensors",
    "backlog.bin",
    "checksums.json",
    "memory.json",
    "moment1.safetensors",
    "moment2.safetensors",
    "state.json",
]


@pytest.fixture(scope="module")
def finished(brief_run):
    return brief_run().train()


@pytest.fixture
def copy(brief_run, finished):
    """Gives a copy of the finished run, to spoil."""

    def make():
        trial = brief_run()
        shutil.copytree(finished.folder, trial.folder, symlinks=True)
        return trial

    return make


def checksum(path):
    return {"bytes": path.stat().st_size, "crc32": zlib.crc32(path.read_bytes())}


def test_checksums_are_zlib_s(brief_run):
    folder = brief_run({"lora.rank": 64, "run.steps": 1}).train().checkpoint(1)
    assert sorted(path.name for path in folder.iterdir()) == FILES
    sums = json.loads((folder / "checksums.json").read_bytes())
    assert sums == {name: checksum(folder / name) for name in FILES if name != "checksums.json"}
    assert sums["moment1.safetensors"]["bytes"] > 1 << 16  # more than is read at once


def spoil(path, how):
    data = bytearray(path.read_bytes())
    if how == "missing":
        path.unlink()
    elif how == "flipped":
        # Not in white space, where a flip may leave checksums.json's meaning as it was.
        places = [i for i, byte in enumerate(data) if byte > 32 or path.suffix == ".bin"]
        at = random.Random(path.name).choice(places)
        data[at] ^= 1
        path.write_bytes(data)
    else:
        path.write_bytes(data[: len(data) // 2 if how == "cut" else 0])


WAYS = ["flipped", "cut", "missing", "empty"]


@pytest.mark.parametrize(
    ("name", "how"),
    [
        pytest.param(name, how, marks=() if i % len(WAYS) == j else full_only)
        for i, name in enumerate(["adapter_model.safetensors", *FILES[:1], *FILES[2:]])
        for j, how in enumerate(WAYS)
    ],
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(copy, finished, name, how):
    trial = copy()
    spoil(trial.checkpoint(3) / name, how)
    before = trial.files()
    judged = run("eval", trial.folder)
    refused = run("eval", trial.checkpoint(3), status=2)
    (trial.folder / "evals.jsonl").unlink()
    assert json.loads(judged.stdout)["step"] == 2 and trial.files() == before
    trial.train()
    for messages in (judged.stderr, refused.stderr, trial.stderr):
        cause = messages.partition("step-000003 is damaged: ")[2].partition("\n")[0]
        assert name in cause or (cause and (name, how) == ("checksums.json", "flipped"))
    assert f"resuming from {trial.checkpoint(2)}" in trial.stderr

    aside = trial.checkpoint(3).with_suffix(".damaged")
    assert {f"checkpoints/step-000003/{p.name}": p.read_bytes() for p in aside.iterdir()} == {
        path: data for path, data in before.items() if "step-000003/" in path
    }
    shutil.rmtree(aside)
    assert trial.everything() == finished.everything()


def test_when_all_are_damaged_nothing_is_touched(copy):
    trial = copy()
    for step in (1, 2, 3):
        spoil(trial.checkpoint(step) / "moment2.safetensors", "flipped")
    before = trial.files()
    for messages in (trial.train(status=2).stderr, run("eval", trial.folder, status=2).stderr):
        assert "no checkpoint is whole" in messages and messages.count("is damaged") == 3
    assert trial.files() == before


def test_a_later_version_is_refused_but_a_flipped_version_is_damage(copy):
    trial = copy()
    state, sums = trial.checkpoint(3) / "state.json", trial.checkpoint(3) / "checksums.json"
    state.write_text(state.read_text().replace('"format_version":\t1', '"format_version":\t3'))
    assert "step-000003 is damaged: state.json" in run("eval", trial.folder).stderr
    sums.write_text(json.dumps({**json.loads(sums.read_text()), "state.json": checksum(state)}))
    before = trial.files()
    assert "format version 3" in trial.train(status=2).stderr and trial.files() == before


@pytest.mark.parametrize("more", [{}, {"future": 1}], ids=["the same keys", "a new key"])
def test_a_later_twinroll_s_run_is_refused_and_an_earlier_one_s_is_read(copy, more):
    trial = copy()
    path = trial.folder / "config.json"
    config = json.loads(path.read_bytes())
    major = config["version"].split(".")[0]
    path.write_text(json.dumps({**more, **config, "version": f"{major}.100.0"}))
    before = trial.files()
    for command in (
        trial.command({"run.steps": 4}),
        ["train", path],
        ["eval", trial.folder],
        ["sft", trial.config, f"sft.data={trial.folder}"],
    ):
        message = run(*command, status=2).stderr
        assert f'{path}: its "version" says that twinroll {major}.100.0 wrote it' in message
    assert trial.files() == before
    path.write_text(json.dumps({**config, "version": "0.0.9"}))
    trial.train()


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n").rstrip(),
        lambda text: text.replace(b"\n", b"\n" + bytes(100) + b"\n", 1) + bytes(100),
    ],
    ids=["saved by an editor", "zeros"],
)
def test_resuming_keeps_every_whole_line_of_metrics(copy, finished, edit):
    trial = copy()
    metrics = trial.folder / "metrics.jsonl"
    metrics.write_bytes(edit(metrics.read_bytes()))
    trial.train({"run.steps": 4})
    lines = [json.loads(line) for line in metrics.read_bytes().splitlines()]
    assert lines[:4] == finished.metrics() and len(lines) == 5


# Keeping

LEARNS = {
    **scripted_tasks(*"abcdefgh"),
    "method": "grpo",
    "run.steps": 12,
    "run.save_every": 5,
    "run.keep": 2,
    "eval.every": 1,
    "eval.tasks": 8,
    "eval.temperature": 1,
    "train.lr": 0.01,
}


@pytest.fixture(scope="module")
def learned(brief_run):
    return brief_run(LEARNS).train()


def best_of(metrics):
    return max(metrics[1:], key=lambda line: (line["val/success"], line.get("val/score", 0)))


def test_the_newest_checkpoints_and_the_best_are_kept(learned):
    best = best_of(learned.metrics())["step"]
    assert 1 < best < 10 and best != 5, "the best must owe its place to nothing else"
    assert learned.saved_steps() == [best, 10, 12]
    assert (learned.folder / "best").resolve() == learned.checkpoint(best)


@short_and_long("ends", [10], range(1, 12))
def test_the_best_is_remembered_across_resumes(brief_run, learned, ends):
    resumed = brief_run({**LEARNS, "run.keep": 1})
    for end in [*ends, 12]:
        best = best_of(learned.metrics()[: end + 1])["step"]
        assert resumed.train({"run.steps": end}).saved_steps() == sorted({best, end})
        assert (resumed.folder / "best").resolve() == resumed.checkpoint(best)
    assert resumed.results() == learned.results()


def test_eval_and_peft_read_the_best_of_a_run_that_has_moved(learned, tmp_path):
    from peft import PeftModel, get_peft_model_state_dict
    from safetensors.torch import load_file
    from transformers import AutoModelForCausalLM

    best = shutil.copytree(learned.folder, tmp_path / "moved", symlinks=True) / "best"
    assert tmp_path in best.resolve().parents
    result, line = json.loads(run("eval", best).stdout), best_of(learned.metrics())
    assert all(result[key] == line[key] for key in ("step", "val/success", "val/reward"))

    base = AutoModelForCausalLM.from_pretrained(learned.settings["model"])
    loaded = get_peft_model_state_dict(PeftModel.from_pretrained(base, best))
    stored = load_file(learned.checkpoint(line["step"]) / "adapter_model.safetensors")
    assert stored and all(loaded[name].equal(tensor) for name, tensor in stored.items())


def test_a_folder_called_best_stays_and_is_said_to_be_stale(brief_run, finished):
    trial = brief_run()
    shutil.copytree(finished.folder, trial.folder)  # as scp does, which follows links
    assert "best is no link" in trial.train({"run.steps": 4}).stderr
    assert sorted(path.name for path in (trial.folder / "best").iterdir()) == FILES


def test_eval_finds_a_checkpoint_s_run_after_a_copy_or_through_a_link(finished, tmp_path):
    copied = shutil.copytree(finished.folder, tmp_path / "copied")
    linked = shutil.copytree(finished.folder, tmp_path / "linked", symlinks=True)
    results = [json.loads(run("eval", top / "best").stdout) for top in (linked, copied)]
    assert untimed(results[:1]) == untimed(results[1:])
    elsewhere = (copied / "checkpoints").rename(tmp_path / "elsewhere")
    (copied / "checkpoints").symlink_to(elsewhere)
    run("eval", copied / "checkpoints/step-000003")
    assert "try eval CONFIG" in run("eval", elsewhere / "step-000003", status=2).stderr


# Whose folder it is


def test_a_second_job_is_refused_and_changes_nothing(brief_run):
    first = brief_run({"run.steps": 999_999})
    with first.started() as process:
        wait_until(first.saved_steps, process)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        before = first.files()
        assert "another twinroll is training in" in first.train({"train.lr": 1}, status=2).stderr
        assert first.files() == before
        process.send_signal(signal.SIGCONT)
        goal = first.last_step() + 2
        wait_until(lambda: first.last_step() >= goal, process)
    end = {"run.steps": first.last_step() + 1}
    assert first.train(end).everything() == brief_run().train(end).everything()


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 5},
        {"method": "grpo"},
        {"chat.format": "chatml"},
        {"chat.thinking": True},
        {"lora.rank": 8},
        {"lora.alpha": 3},
        {"env.difficulty": 2},
        {"env.max_turns": 3},
        {"rollout.tasks": 2},
        {"rollout.group": 2},
        {"rollout.window": 1},
    ],
    ids=lambda change: next(iter(change)),
)
def test_resuming_with_another_model_or_other_data_is_refused(copy, change):
    trial = copy()
    before = trial.files()
    message = trial.train({**change, "run.steps": 4}, status=2).stderr
    assert f"another {next(iter(change))};" in message
    assert ("or go on with method=" in message) == ("method" in change)
    assert trial.files() == before


def test_resuming_with_another_worker_is_refused(brief_run, learned):
    other = brief_run({**LEARNS, **scripted_tasks("z"), "run.dir": learned.folder})
    assert "another env.command;" in other.train(status=2).stderr


def test_the_policy_may_move_but_not_change(copy, tiny_model, tmp_path):
    from safetensors.torch import load_file, save_file

    trial = copy()
    moved = shutil.copytree(trial.settings["model"], tmp_path / "moved")
    assert "model has changed" in trial.train({"model": moved, "run.steps": 4}).stderr
    weights = load_file(moved / "model.safetensors")
    tuned = {name: tensor + 0.01 if "mlp" in name else tensor for name, tensor in weights.items()}
    save_file(tuned, moved / "tuned")
    (moved / "tuned").rename(moved / "model.safetensors")
    before = trial.files()
    for model in (moved, tiny_model("qwen2")):
        assert "the key model" in trial.train({"model": model, "run.steps": 5}, status=2).stderr
        assert trial.files() == before


def test_a_config_that_a_person_put_in_the_run_folder_survives(copy, tiny_model):
    trial, text = copy(), '{"rollout": {"response": "action"}}\n'
    trial.config = trial.folder / "config.json"
    trial.config.write_text(text)
    trial.train({"model": tiny_model("qwen2")}, status=2)
    assert trial.config.read_text() == text
    trial.train({"run.steps": 4})
    assert (trial.folder / "config.json.orig").read_text() == text
