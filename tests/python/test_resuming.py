"""What a second command in a run's folder keeps, inherits, notices and refuses."""

import json
import os
import shutil
import signal
import subprocess

import pytest
import torch
from program import parse_lines, run
from runs import arguments, wait_until
from safetensors.torch import load_file, save_file

GRPO = {"method": "grpo", "eval.every": 0}
CHAT = {"messages": [{"role": "user", "content": "Mug?"}, {"role": "assistant", "content": "here"}]}


@pytest.fixture(scope="module")
def finished(brief_run):
    return brief_run().train()


@pytest.fixture
def copy(brief_run, finished):
    trial = brief_run()
    shutil.copytree(finished.folder, trial.folder, symlinks=True)
    return trial


@pytest.fixture
def teach(brief_run, tmp_path):
    """Gives a run of four steps whose command is sft."""
    (tmp_path / "chats.jsonl").write_text(json.dumps(CHAT))
    trial = brief_run({"sft.data": tmp_path / "chats.jsonl", "sft.epochs": 4})
    as_train = trial.command
    trial.command = lambda more=None: ["sft", *as_train(more)[1:]]
    return trial


def changes(trial):
    return parse_lines((trial.folder / "settings-history.jsonl").read_text())[1:]


def config(trial):
    return json.loads((trial.folder / "config.json").read_bytes())


def weights(trial, step):
    return (trial.checkpoint(step) / "adapter_model.safetensors").read_bytes()


# Nothing is deleted


def test_a_command_with_nothing_to_do_changes_nothing(copy):
    (copy.checkpoint(3) / "state.json").write_text("damaged")
    (copy.folder / "best").unlink()
    copy.train({"run.steps": 1})  # which mends the link
    before = copy.files()
    for more in ({"run.keep": 1}, {"eval.tasks": 5}, {"gpus": 2}):
        assert "nothing left to do" in copy.train({"run.steps": 2, **more}).stderr
        assert copy.files() == before and copy.saved_steps() == [1, 2, 3]


@pytest.mark.parametrize("kept", [0, 1])
def test_records_that_are_replaced_are_set_aside(copy, finished, tmp_path, kept):
    first = kept + 1 if kept else 0
    (copy.folder / "evals.jsonl").write_text("{}\n")
    for number in (1, 2):
        for step in range(kept + 1, 4):
            shutil.rmtree(copy.checkpoint(step))
        before = copy.files()
        aside = copy.folder / f"replaced/{number}"
        assert f"from {first} on, so their records are now in {aside}" in copy.train().stderr
        after = copy.files()
        records = [name for name in before if name.startswith(("episodes/", "skills/", "valid"))]
        moved = [name for name in records if "/" in name and int(name.split("-")[1][:6]) >= first]
        moved += [name for name in before if name.startswith("tensorboard/") and not kept]
        assert len(moved) >= 6
        for name in (*moved, "metrics.jsonl", "config.json"):
            assert after[f"replaced/{number}/{name}"] == before[name]
        assert copy.results() == finished.results() and after["evals.jsonl"] == b"{}\n"
    run("report", aside, "--out", tmp_path / "page.html")


def test_evaluations_of_replaced_weights_are_set_aside(copy):
    for step in (1, 3):
        run("eval", copy.checkpoint(step))
    before = (copy.folder / "evals.jsonl").read_bytes()
    shutil.rmtree(copy.checkpoint(3))
    after = copy.train().files()
    assert after["replaced/1/evals.jsonl"] == before
    assert after["evals.jsonl"] == before.splitlines(keepends=True)[0]


def test_the_metrics_of_an_sft_run_are_set_aside(teach):
    before = teach.train().files()["metrics.jsonl"]
    shutil.rmtree(teach.folder / "checkpoints")
    assert teach.train().files()["replaced/1/metrics.jsonl"] == before


def test_a_second_damaged_checkpoint_does_not_replace_the_first(copy):
    for text in ("first", "second"):
        (copy.checkpoint(3) / "state.json").write_text(text)
        copy.train()
    files = copy.files()
    assert files["checkpoints/step-000003.damaged/state.json"] == b"first"
    assert files["checkpoints/step-000003.damaged-2/state.json"] == b"second"


@pytest.mark.parametrize(
    ("name", "calls", "error"),
    [
        ("checkpoints/step-000003/moment1.safetensors", "openat", "ESTALE"),
        ("checkpoints/step-000003/memory.json", "read", "EIO"),
        ("checkpoints/step-000003/checksums.json", "openat", "EMFILE"),
        ("checkpoints/step-000003/state.json", "openat", "EACCES"),
        ("checkpoints", "%file", "ESTALE"),
        ("metrics.jsonl", "%file", "EIO"),
        ("config.json", "%file", "ESTALE"),
        ("settings-history.jsonl", "%file", "EIO"),
    ],
)
def test_a_read_error_is_not_damage(copy, tmp_path, name, calls, error):
    if not shutil.which("strace") or subprocess.call(["strace", "-o", os.devnull, "true"]):
        pytest.skip("strace is not installed, or may not trace here")
    strace = ["strace", "-o", tmp_path / "log", "-E", "LSAN_OPTIONS=detect_leaks=0"]
    strace += ["-P", copy.folder / name, "-e", f"inject={calls}:error={error}"]
    before = copy.files()
    status = 1 if name == "metrics.jsonl" else 2
    said = copy.train({"run.steps": 4}, under=strace, status=status).stderr
    assert "damaged" not in said and name.split("/")[-1] in said and copy.files() == before


# Divergence

# The decay multiplies each weight by -99 in every update.
DIVERGING = {"train.weight_decay": 10, "run.steps": 6, "run.save_every": 0}


@pytest.mark.parametrize("gpus", [1, 2])
def test_a_diverged_step_is_not_saved_and_the_advice_works(brief_run, gpus):
    trial = brief_run({**DIVERGING, "method": "grpo", "eval.every": 1, "gpus": gpus})
    said = trial.train({"train.lr": 10, "train.minibatch_turns": 99}, status=1).stderr
    last = trial.last_step()
    assert f"in step {last + 1}: training has diverged" in said and "lower train.lr" in said
    assert trial.saved_steps()[-1] == last
    saved = load_file(trial.checkpoint(last) / "adapter_model.safetensors")
    assert 9 < max(tensor.abs().max() for tensor in saved.values()) <= 1000
    assert trial.train({"train.lr": 1e-5}).last_step() == 6


def test_the_advice_after_sft_diverges_works(teach):
    assert "lower sft.lr" in teach.train({**DIVERGING, "sft.lr": 10}, status=1).stderr
    last = teach.last_step()
    assert teach.train({"sft.lr": 1e-5}).last_step() == 4 > last > 0
    assert changes(teach) == [{"step": last + 1, "sft.lr": 1e-5, "run.save_every": 1}]


# A folder that is taken from a job


def empty(folder, other):
    for path in folder.glob("[!.]*"):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def replace(folder, other):
    shutil.rmtree(folder)
    shutil.copytree(other, folder, symlinks=True)


def swap_for_own_copy(folder, other):
    shutil.copytree(folder.rename(folder.with_name("old")), folder, symlinks=True)


@pytest.mark.parametrize(
    ("take", "gpus", "is_signalled"),
    [
        (lambda folder, other: shutil.rmtree(folder), 1, False),
        (empty, 1, False),
        (replace, 2, False),
        (swap_for_own_copy, 1, True),
    ],
    ids=["deleted", "emptied", "replaced", "copied"],
)
def test_a_job_whose_folder_is_taken_writes_nothing(
    brief_run, finished, tmp_path, take, gpus, is_signalled
):
    (tmp_path / "game.py").write_text(GAME)
    trial = brief_run({**game_settings(tmp_path), "eval.every": 0, "run.save_every": 0})
    gate = trial.folder / "episodes/step-000002.jsonl"
    options = {"run.steps": 9, "gpus": gpus, "env.options": [f"gate={gate}"]}
    with trial.started(options) as process:
        wait_until((tmp_path / "waiting").exists, process)
        take(trial.folder, finished.folder)
        before = trial.folder.exists(), trial.files()
        process.send_signal(signal.SIGTERM) if is_signalled else (tmp_path / "go").touch()
        said = process.communicate(timeout=300)[1]
    assert process.returncode == 1 and "has been deleted, moved or replaced" in said
    assert (trial.folder.exists(), trial.files()) == before


# lora.init and skills.init


@pytest.mark.parametrize("gpus", [1, 2])
def test_a_run_outlives_its_parent_and_keeps_its_kl_reference(brief_run, copy, tmp_path, gpus):
    bank = shutil.copy(copy.checkpoint(3) / "memory.json", tmp_path / "bank.json")
    start = {"lora.init": copy.folder, "skills.init": bank, "train.kl": 1, "gpus": gpus}
    start |= {"skills.frozen": gpus == 1, "rollout.tasks": 2}
    whole, child = brief_run(start).train(), brief_run(start).train({"run.steps": 1})
    copy.train({"run.steps": 5, "run.keep": 1, "train.lr": 0.1})
    bank.write_text("no bank")
    child.train({"run.steps": 2})
    shutil.rmtree(copy.folder)
    bank.unlink()
    run("train", child.folder / "config.json", "run.steps=3")
    assert weights(child, 3) == weights(whole, 3) and child.bank(3) == whole.bank(3)
    assert child.metrics()[3]["policy/kl"] == whole.metrics()[3]["policy/kl"] > 0
    assert config(child)["lora"]["init"] == str(copy.checkpoint(3))
    run("eval", child.folder)
    run("export", child.folder, tmp_path / "agent")
    shutil.rmtree(child.folder / "checkpoints")
    assert child.train().results() == whole.results()


def test_tips_and_an_sft_run_outlive_their_origins_too(brief_run, teach, copy, tmp_path):
    tips = brief_run({"method": "empo2", "run.steps": 1, "tips.max_tokens": 4})
    path = shutil.copy(tips.train().checkpoint(1) / "memory.json", tmp_path / "tips.json")
    frozen = brief_run({**tips.settings, "run.dir": tmp_path / "run", "skills.init": path})
    frozen.train({"skills.frozen": True})
    teach.train({"lora.init": copy.folder})
    expected = weights(teach, 4)
    path.unlink()
    shutil.rmtree(copy.folder)
    shutil.rmtree(teach.checkpoint(4))
    assert weights(teach.train(), 4) == expected
    assert "resuming from" in frozen.train({"run.steps": 2}).stderr


def test_a_run_with_no_step_restarts_from_its_copies(brief_run, copy):
    start = {"lora.init": copy.folder, "skills.init": copy.checkpoint(3) / "memory.json"}
    child = brief_run({**start, "run.steps": 1}).train()
    expected, settings = weights(child, 1), config(child)
    shutil.rmtree(copy.folder)
    for name in ("checkpoints", "episodes", "skills"):
        shutil.rmtree(child.folder / name)
    run("train", child.folder / "config.json")
    assert weights(child, 1) == expected and config(child) == settings


@pytest.mark.parametrize("in_place", [True, False])
def test_a_user_s_files_where_the_copies_go_are_kept(brief_run, finished, in_place):
    trial, source = brief_run({"run.steps": 1}), finished.checkpoint(3)
    adapter = shutil.copytree(source, trial.folder / "lora.init")
    (adapter / "README.md").write_text("mine")
    bank = trial.folder / "skills.init.json"
    bank.write_text(json.dumps(json.loads((source / "memory.json").read_bytes()), indent=7))
    before = trial.files()
    start = (adapter, bank) if in_place else (source, source / "memory.json")
    trial.settings |= dict(zip(("lora.init", "skills.init"), start, strict=True))
    after = trial.train().train({"run.steps": 2}).files()
    places = ("", "") if in_place else ("replaced/1/", "replaced/2/")
    for place, name in zip(places, ("lora.init/README.md", "skills.init.json"), strict=True):
        assert after[place + name] == before[name]


def test_a_moved_project_goes_on(brief_run, finished, tmp_path):
    start = {"lora.init": "warm", "skills.init": "warm/memory.json", "method": "d2skill"}
    trial = brief_run({**game_settings(tmp_path), **start, "run.dir": "run", "run.steps": 1})
    del trial.settings["env.workdir"]
    shutil.copytree(finished.checkpoint(3), tmp_path / "p/warm")
    (tmp_path / "p/game.py").write_text(GAME)
    trial.train(cwd=tmp_path / "p")
    project = (tmp_path / "p").rename(tmp_path / "q")
    assert "nothing left to do" in trial.train(cwd=project).stderr
    run("eval", "run/", cwd=project)
    trial.train({"run.steps": 2}, cwd=project)
    trial.folder = project.rename(tmp_path / "r") / "run"
    run("train", trial.folder / "config.json", "run.steps=3")
    assert trial.last_step() == 3 and config(trial)["lora"]["init"] == str(tmp_path / "r/warm")


def test_other_origins_and_a_damaged_copy_are_refused(brief_run, finished, copy):
    child = brief_run({"lora.init": finished.folder, "run.steps": 1}).train()
    for other in (copy.folder, child.folder, finished.checkpoint(2), ""):
        assert "another lora.init" in child.train({"lora.init": other}, status=2).stderr
    path = child.folder / "lora.init/adapter_model.safetensors"
    path.write_bytes(path.read_bytes()[:-4] + bytes([1, 2, 3, 4]))
    assert "does not match its checksum" in child.train({"run.steps": 2}, status=2).stderr


# Settings


def test_a_key_that_is_not_given_keeps_its_value(brief_run):
    given = {"train.clip_low": 0.1, "seed": 3, "rollout.fold_actions": True, "run.steps": 1}
    trial = brief_run(GRPO).train(given)
    before = config(trial)
    trial.train({"run.steps": 2})
    before["run"]["steps"] = 2
    assert config(trial) == before and changes(trial) == [{"step": 2, "run.steps": 2}]


def test_a_config_from_a_pipe_resumes(copy):
    more = arguments({**copy.settings, "run.steps": 4})
    run("train", "/dev/stdin", *more, stdin='{"train": {"eps": 1e-6}}')
    assert changes(copy) == [{"step": 4, "run.steps": 4, "train.eps": 1e-6}]


def test_each_change_is_recorded_with_its_first_step(brief_run):
    trial = brief_run({**GRPO, "env.options": ["token=hunter2"]}).train({"run.steps": 1})
    trial.train({"run.steps": 2, "train.lr": 0.1})
    edited = config(trial)
    edited["train"]["entropy"] = 0.5
    (trial.folder / "config.json").write_text(json.dumps(edited))
    run("train", trial.folder / "config.json", "run.steps=3")
    expected = [
        {"step": 2, "run.steps": 2, "train.lr": 0.1},
        {"step": 3, "run.steps": 3, "train.entropy": 0.5},
    ]
    text = (trial.folder / "settings-history.jsonl").read_text()
    assert changes(trial) == expected and parse_lines(text)[0]["train.lr"] == 0.003
    assert "hunter2" not in text
    for step in (2, 3):
        shutil.rmtree(trial.checkpoint(step))
    run("train", trial.folder / "config.json")
    assert changes(trial) == [{**line, "step": 2} for line in expected]


def test_another_rate_with_nothing_left_to_train_is_refused(copy, teach):
    for trial, key in ((copy, "train.lr"), (copy, "skills.beta"), (teach.train(), "sft.lr")):
        before = trial.files()
        assert f"finished with another {key}" in trial.train({key: 0.1}, status=2).stderr
        assert trial.files() == before


# Other models


def edit_tensor(name):
    def edit(folder):
        tensors = {k: v.clone() for k, v in load_file(folder / "model.safetensors").items()}
        tensors[next(k for k in tensors if k.endswith(name))].view(-1)[-1] *= 2
        save_file(tensors, folder / "model.safetensors")

    return edit


def edit_json(name, change):
    def edit(folder):
        content = json.loads((folder / name).read_bytes())
        change(content)
        (folder / name).write_text(json.dumps(content))

    return edit


def swap_tokens(tokenizer):
    vocab = tokenizer["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]


def pool_by_first_token(pooling):
    pooling.update(pooling_mode_cls_token=True, pooling_mode_mean_tokens=False)


EDITS = [
    ("model", "weights", edit_tensor("embed_tokens.weight")),
    ("model", "weights", edit_tensor("model.norm.weight")),
    ("model", "weights", edit_tensor("down_proj.weight")),
    ("model", "config", edit_json("config.json", lambda c: c.update(rms_norm_eps=1e-5))),
    (
        "model",
        "config",
        edit_json("config.json", lambda c: c["rope_parameters"].update(rope_theta=1e4)),
    ),
    ("model", "tokenizer", edit_json("tokenizer.json", swap_tokens)),
    ("model", "tokenizer", edit_json("tokenizer.json", lambda t: t["model"].update(merges=[]))),
    ("skills.embedder", "weights", edit_tensor("word_embeddings.weight")),
    ("skills.embedder", "config", edit_json("1_Pooling/config.json", pool_by_first_token)),
    ("skills.embedder", "tokenizer", edit_json("tokenizer.json", swap_tokens)),
]


def test_a_model_that_has_changed_in_place_is_refused(brief_run, finished, tmp_path):
    folders = {key: tmp_path / key for key in ("model", "skills.embedder")}

    def restore():
        for key, folder in folders.items():
            shutil.copytree(finished.settings[key], folder, dirs_exist_ok=True)

    restore()
    trial = brief_run(folders).train({"run.steps": 1})
    before = trial.files()
    for key, part, edit in EDITS:
        edit(folders[key])
        assert f"by its {part}; check the key {key}" in trial.train(status=2).stderr
        if part == "weights":
            for command in (["eval", trial.folder], ["export", trial.folder, tmp_path / "agent"]):
                assert f"check the key {key}" in run(*command, status=2).stderr
        assert trial.files() == before
        restore()


def test_the_same_model_saved_anew_is_accepted(copy, tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    source = copy.settings["model"]
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    model.save_pretrained(tmp_path, max_shard_size="40KB")
    AutoTokenizer.from_pretrained(source).save_pretrained(tmp_path)
    copy.train({"model": tmp_path, "run.steps": 4})
    assert changes(copy) == [{"step": 4, "model": str(tmp_path), "run.steps": 4}]


# Other environments, and the best

# Every answer earns what script.json says for the step being validated. Its null is an outage.
GAME = """
import json, os, time
from pathlib import Path

class Game:
    def __init__(self, gate="", **options):
        self.gate = gate

    def tasks(self, split):
        word = os.environ.get("WORD", "x")
        return [{"number": number, "word": word, "split": split} for number in range(8)]

    def reset(self, task):
        while self.gate and os.path.exists(self.gate) and not os.path.exists("go"):
            Path("waiting").touch()
            time.sleep(0.01)
        self.outcome = 0
        if task["split"] != "train" and os.path.exists("script.json"):
            script = json.loads(Path("script.json").read_text())
            done = Path(script["run"], "metrics.jsonl").read_text().count("\\n")
            outcomes = script["outcomes"][done]
            self.outcome = outcomes[task["number"] % len(outcomes)]
        if self.outcome is None:
            raise ConnectionError("outage")
        return "Answer.", {"actions": ["a", "b"]}

    def step(self, action):
        reward, info = self.outcome if isinstance(self.outcome, list) else (self.outcome, {})
        return "Done.", reward, True, info
"""


def game_settings(folder):
    settings = {"method": "grpo", "env.name": "python", "env.class": "game.py:Game"}
    return {**settings, "env.workdir": folder, "env.workers": 1, "eval.every": 1, "eval.tasks": 8}


@pytest.fixture
def scripted(brief_run, tmp_path):
    """Gives a run whose validations, from step 0, have these outcomes."""

    def make(*outcomes):
        trial = brief_run({**game_settings(tmp_path), "run.keep": 1})
        trial.settings["run.steps"] = len(outcomes) - 1
        (tmp_path / "game.py").write_text(GAME)
        script = {"run": str(trial.folder), "outcomes": outcomes}
        (tmp_path / "script.json").write_text(json.dumps(script))
        return trial

    return make


def best(trial):
    return int((trial.folder / "best").readlink().name[-6:])


def lose(reward, **info):
    return [reward, {"success": False, **info}]


@pytest.mark.parametrize(
    "outcomes",
    [
        [[0.1], [0.2], [0.6], [0.5]],
        [[-9], [-1] + [None] * 7, [-2], [-3]],
        [[0], [1] + [None] * 7, [1, 0], [None], [1, 0]],
        [[lose(0)], [lose(9)], [[1, {"success": True}], lose(0)], [lose(9)]],
        [[lose(0, score=0)], [lose(9, score=1)], [lose(1, score=2)], [lose(9, score=1)]],
        [[0], [1, 0], [1, 0.5], [0.6]],
    ],
    ids=["reward", "outage of costs", "outage", "success first", "then score", "success unknown"],
)
def test_the_best_is_step_2(scripted, outcomes):
    trial = scripted(*outcomes).train()
    assert best(trial) == 2 and trial.saved_steps() == [2, len(outcomes) - 1]
    assert "beat step 0" not in trial.stderr


@pytest.mark.parametrize("lost", ["step", "val/forfeits"], ids=["no metrics", "as 0.1.0 wrote"])
def test_a_best_that_cannot_be_judged_stays(scripted, lost):
    trial = scripted([0.1], [0.5], [0.2], [0.6], [0.7], [0.3]).train({"run.steps": 2})
    lines = [{k: v for k, v in line.items() if k != lost} for line in trial.metrics()]
    (trial.folder / "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in lines))
    assert best(trial.train({"run.steps": 2})) == 1
    assert best(trial.train({"run.steps": 3})) == 3
    assert trial.train().saved_steps() == [1, 4, 5]


@pytest.mark.parametrize("name", ["rules/late.py", "rules/later.py", "facts.txt"])
def test_a_late_import_and_a_file_in_the_options_are_watched(scripted, tmp_path, name):
    trial = scripted([0], [0], [0])
    late = GAME.replace(
        "        self.outcome = 0", "        from rules import late\n        self.outcome = 0.5"
    )
    (tmp_path / "rules").mkdir()
    files = {"game.py": late, "rules/late.py": "from . import later", "rules/later.py": ""}
    for file, text in {**files, "facts.txt": ""}.items():
        (tmp_path / file).write_text(text)
    trial.train({"run.steps": 1, "env.options": ["facts=facts.txt"]})
    (tmp_path / name).write_text("edited = 1")
    said = trial.train().stderr
    assert str(tmp_path / name) in said and "from step 2 on are not compared" in said


def test_a_run_says_when_nothing_beat_step_0(scripted, tmp_path):
    half = [[1, {"success": True}], lose(0)]
    trial = scripted(half, [lose(0)], half, [lose(0)]).train()
    said, exported = trial.stderr, run("export", trial.folder, tmp_path / "agent").stderr
    assert "step 3 did not beat step 0" in exported
    assert "no validation beat step 0, before training, which had success 50.0%" in said
    assert "the best since, at step 2," in said


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"eval.tasks": 4}, "eval.tasks has changed"),
        ({"eval.temperature": 1}, "eval.temperature has changed"),
        ("code", "game.py has changed"),
        ("tasks", "list of validation tasks has changed"),
        ("data", "data has changed"),
    ],
)
def test_unlike_validations_are_not_compared(scripted, tmp_path, change, words):
    trial, data = scripted([0.1], [0.9], [0.2], [0.4], [0.3]), tmp_path / "data/facts.txt"
    data.parent.mkdir()
    data.write_text("one")
    trial.train({"run.steps": 2, "env.data": data.parent})
    if change == "code":
        (tmp_path / "game.py").write_text(GAME.replace("Done.", "Over."))
    data.write_text("two" if change == "data" else "one")
    variables = {**os.environ, "WORD": "y" if change == "tasks" else "x"}
    trial.train(change if isinstance(change, dict) else {}, env=variables)
    assert words in trial.stderr and "from step 3 on are not compared" in trial.stderr
    assert best(trial) == 3 and trial.saved_steps() == [1, 3, 4]


def test_like_validations_are_compared_across_other_changes(scripted):
    trial = scripted([0.1], [0.9], [0.2], [0.4]).train({"run.steps": 1})
    trial.train({"run.steps": 2, "eval.tasks": 4})
    assert best(trial) == 2
    trial.train({"eval.tasks": 500, "train.lr": 0.001})  # all eight again
    assert best(trial) == 1 and "environment's" not in trial.stderr


def test_a_copied_project_plays_its_own_environment(brief_run, tmp_path):
    trial = brief_run({**game_settings(tmp_path), "run.dir": "run"})
    del trial.settings["env.workdir"]
    (tmp_path / "old").mkdir()
    (tmp_path / "old/game.py").write_text(GAME)
    trial.train({"run.steps": 1}, cwd=tmp_path / "old")
    trial.folder = shutil.copytree(tmp_path / "old", tmp_path / "new", symlinks=True) / "run"
    trial.train({"run.steps": 2}, cwd=tmp_path / "new")
    trial.train({"run.dir": trial.folder}, cwd=tmp_path)
    moved = {"step": 2, "run.steps": 2, "env.workdir": str(tmp_path / "new")}
    assert changes(trial) == [moved, {"step": 3, "run.steps": 3}]


@pytest.mark.parametrize("gpus", [1, 2])
def test_validation_episodes_are_kept(brief_run, gpus):
    trial = brief_run({"gpus": gpus, "eval.tasks": 3}).train()
    names = sorted(path.name for path in (trial.folder / "validation").iterdir())
    assert names == [f"step-00000{step}.jsonl" for step in (0, 2, 3)]
    for name, step in zip(names, (0, 2, 3), strict=True):
        episodes = parse_lines((trial.folder / "validation" / name).read_text())
        rewards = [episode["reward"] for episode in episodes if episode["arm"] == "skill"]
        assert len(episodes) == 6 and all(episode["turns"] for episode in episodes)
        assert sum(rewards) / 3 == pytest.approx(trial.metrics()[step]["val/reward"])
