"""`twinroll doctor` and `train --dry-run`, held against what `train` then does."""

import fcntl
import json
import os
import re
import shutil
import subprocess

import pytest
from chat_server import ChatServer, Reply, completion
from program import BUILD, run, unsanitized
from runs import QUICKSTART, arguments
from search_data import QUESTION, Quiz, save

EMULATED = "twinroll_emulated"
KEY = "sk-not-for-the-log"
API = {"skills.reflector": "api", "api.url": "http://127.0.0.1:9/v1", "api.model": "m"}

emulated = pytest.mark.skipif(
    not (BUILD / "test_nccl_emulated").exists(), reason="built without CUDA and NCCL"
)


class Report:
    def __init__(self, result):
        self.everything = result.stdout + result.stderr
        rows = re.findall(r"^(ok|note|PROBLEM) +(.{13})(.*(?:\n {22}.*)*)", result.stdout, re.M)
        self.rows = [(verdict, subject.strip(), text) for verdict, subject, text in rows]

    def of(self, verdict):
        """Each subject's texts."""
        texts = {}
        for found, subject, text in self.rows:
            if found == verdict:
                texts[subject] = texts.get(subject, "") + text + "\n"
        return texts


def doctor(training=None, more=None, status=0, variables=None, **options):
    words = training.command(more)[1:] if training else []
    env = {**os.environ, "OPENAI_API_KEY": "", **(variables or {})}
    return Report(run("doctor", *words, status=status, env=env, **options))


@pytest.fixture
def bare(tmp_path):
    """The variables of a machine with no GPU, model or data."""
    names = ["HF_HUB_CACHE", "TWINROLL_CACHE", "ALFWORLD_DATA"]
    return {**dict.fromkeys(names, str(tmp_path / "nothing")), "CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def trained(brief_run):
    return brief_run({"run.steps": 1}).train()


def test_a_bare_laptop_is_no_failure_and_is_told_what_to_run(bare, tmp_path):
    report = doctor(variables=bare, cwd=tmp_path)
    assert {"twinroll", "cpu", "memory", "disk"} <= set(report.of("ok"))
    assert re.findall(r"(\w+): \d+ tasks", report.of("ok")["environment"]) == ["chores", "python"]
    notes = report.of("note")
    assert "CUDA_VISIBLE_DEVICES" in notes["gpu"]
    assert notes["model"].count("tools/fetch-model HuggingFaceTB/SmolLM2-135M-Instruct`") == 1
    assert "tools/fetch-model sentence-transformers/all-MiniLM-L6-v2`" in notes["embedder"]
    for name in ("alfworld", "alfworld-official", "search", "webshop", "scienceworld"):
        assert f"/tools/setup-env {name}`" in notes["environment"]
    assert not list(tmp_path.iterdir())


def test_a_cached_model_is_checked_and_not_just_found(bare, tmp_path, tiny_model):
    cached = tmp_path / "nothing/models--HuggingFaceTB--SmolLM2-135M-Instruct"
    snapshot = shutil.copytree(tiny_model("qwen3"), cached / "snapshots/1")
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("1")
    assert "SmolLM2" in doctor(variables=bare).of("ok")["model"]
    os.truncate(snapshot / "model.safetensors", 100)
    assert "model.safetensors" in doctor(variables=bare).of("note")["model"]


@unsanitized
def test_the_driver_s_version_is_read(bare, tmp_path):
    source = "int cuDriverGetVersion(int *version) { *version = 11040; return 0; }"
    build = ["cc", "-shared", "-xc", "-o", tmp_path / "libcuda.so.1", "-"]
    subprocess.run(build, input=source, text=True, check=True)
    report = doctor(variables={**bare, "LD_LIBRARY_PATH": str(tmp_path)})
    assert "CUDA up to 11.4" in report.of("ok")["driver"]
    assert "CUDA 11 or older" in report.of("note")["gpu"]


def test_a_program_that_was_copied_alone_is_a_problem(bare, tmp_path):
    (tmp_path / "bin").mkdir()
    alone = shutil.copy(BUILD / "twinroll", tmp_path / "bin")
    problems = doctor(status=1, variables=bare, program=alone).of("PROBLEM")
    assert list(problems) == ["twinroll"] and "cmake --install" in problems["twinroll"]


def test_the_plan_and_the_checkpoint_s_size_are_those_of_training(brief_run):
    training = brief_run({"run.steps": 1, "lora.rank": 256, "memory.limit_gb": 0.5})
    found = doctor(training).of("ok")
    assert not training.folder.exists()
    table = [line.strip() for line in found["memory plan"].splitlines()[1:]]
    training.train()
    assert len(table) == 7 and all(line in training.stderr for line in table)
    n_bytes = sum(path.stat().st_size for path in training.checkpoint(1).iterdir())
    (said,) = re.findall(r"\(1 of (\S+) MiB\)", found["disk"])
    assert float(said) == pytest.approx(n_bytes / 2**20, abs=0.07)  # a digit, and the headers


FAULTS = [
    ("device", {"device": "cuda"}),
    ("model", {"model": "nobody/nothing"}),
    ("model", {"rollout.max_prompt_tokens": 1000000}),
    ("embedder", {"skills.embedder": "nobody/nothing"}),
    ("memory plan", {"memory.limit_gb": 1e-5}),
    ("method", {"rollout.group": 3}),
    ("method", {"skills.init": "/no/bank.json"}),
    ("reflector", API),
    ("environment", {"env.name": "alfworld"}),
    ("environment", {"env.name": "webshop"}),
    ("environment", {"env.name": "python", "env.class": "no.py:Such"}),
    ("run folder", {"run.dir": ""}),
]


@pytest.mark.parametrize(("subject", "more"), FAULTS)
def test_a_problem_is_what_stops_train(brief_run, bare, subject, more):
    training = brief_run(more)
    problems = doctor(training, status=1, variables=bare).of("PROBLEM")
    assert list(problems) == [subject]
    training.train(status=2, env={**os.environ, **bare, "OPENAI_API_KEY": ""})
    cause = problems[subject].splitlines()[0].removeprefix(f"{more.get('env.name')}: ")
    assert cause.partition(". To plan for a GPU")[0] in training.stderr  # that hint is doctor's


def test_one_problem_hides_no_other(brief_run, bare):
    subjects = ["device", "model", "embedder", "method", "reflector", "environment", "disk"]
    more = {"run.dir": QUICKSTART / "run"}
    for subject, fault in reversed(FAULTS):
        more |= fault if subject in subjects else {}
    assert list(doctor(brief_run(more), status=1, variables=bare).of("PROBLEM")) == subjects


def test_a_bad_config_is_bad_input(brief_run):
    assert "run.steps" in doctor(brief_run({"run.stepz": 1}), status=2).everything
    assert "sft" in doctor(brief_run({"method": "sft"}), status=2).everything


def test_a_first_episode_that_fails_is_shown_as_plain_text(brief_run, tmp_path):
    source = (
        "class Bad:\n  def reset(self): raise ValueError('no\\x1b[2J\\x9b luck')\n  step = id\n"
    )
    (tmp_path / "bad.py").write_text(source)
    training = brief_run({"env.name": "python", "env.class": "bad.py:Bad"})
    report = doctor(training, status=1, cwd=tmp_path)
    assert "luck" in report.of("PROBLEM")["environment"]
    assert not re.search("[\x1b\x9b]", report.everything)
    assert [path.name for path in tmp_path.iterdir()] == ["bad.py"]


def test_a_prompt_that_cannot_fit_is_a_problem(brief_run):
    problems = doctor(brief_run({"rollout.max_prompt_tokens": 8}), status=1).of("PROBLEM")
    assert "max_prompt_tokens" in problems["environment"]


@pytest.mark.parametrize("command", [["doctor"], ["train", "--dry-run"]])
def test_ranks_on_the_cpu_share_its_memory(brief_run, command):
    def budget(n_ranks):
        plan = run(*command, *brief_run({"gpus": n_ranks}).command()[1:]).stdout
        return float(re.findall(r"in all, of (\S+) GiB", plan)[0])

    assert budget(16) < budget(1) / 8


def test_a_dry_run_prints_the_settings_that_training_records(trained, brief_run):
    training = brief_run({"lora.init": trained.folder, "lora.rank": 32, "run.steps": 1})
    shown = json.JSONDecoder().raw_decode(run(*training.command(), "--dry-run").stdout)[0]
    assert shown["lora"]["rank"] == shown["lora"]["alpha"] == 1
    assert shown == json.loads((training.train().folder / "config.json").read_bytes())


def test_a_dry_run_that_cannot_print_fails(brief_run):
    to_full_disk = ["sh", "-c", '"$0" "$@" >/dev/full']
    result = run(*brief_run().command(), "--dry-run", under=to_full_disk, status=1)
    assert "cannot write to stdout" in result.stderr


def test_checkpoints_that_cannot_fit_are_a_problem(new_run):
    training = new_run({"run.steps": 999999, "lora.rank": 256, "eval.every": 0})
    problem = doctor(training, status=1).of("PROBLEM")["disk"]
    assert "(999999 of " in problem and "run.keep" in problem
    assert "(3 of " in doctor(training, {"run.keep": 2}).everything


def test_the_disk_is_to_hold_the_memory_and_the_validations_too(brief_run):
    def gib(noun, more):
        settings = {"run.steps": 1000, "run.keep": 1, "rollout.tasks": 16, "eval.every": 0}
        found = re.findall(rf"(\S+) GiB of {noun}", doctor(brief_run(settings | more)).everything)
        return float(found[0]) if found else None

    tips = gib("tips", {"method": "empo2"})
    assert 0 < 9 * tips < gib("tips", {"method": "empo2", "run.steps": 10000}) < 11 * tips
    small = {"skills.prune_every": 1}
    assert 0 < 5 * gib("skills", small) < gib("skills", {"skills.prune_every": 0})
    assert gib("(?:skills|tips)", {"method": "grpo"}) is None
    validating = {"eval.every": 1, "eval.tasks": 32}
    assert gib("episodes", validating) == pytest.approx(2 * gib("episodes", {}), rel=0.05)


def test_a_run_is_checked_as_resuming_would(trained, tiny_model):
    before = trained.files()
    assert "step 1 of 5" in doctor(trained, {"run.steps": 5}).of("ok")["run folder"]
    for more, words in [({"seed": 7}, "another seed"), ({"model": tiny_model("qwen3")}, "base")]:
        assert words in doctor(trained, more, status=1).of("PROBLEM")["run folder"]
    with open(trained.folder / ".lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another twinroll" in doctor(trained, status=1).of("PROBLEM")["run folder"]
    assert trained.files() == before


def test_a_first_adapter_must_be_the_model_s(trained, brief_run, new_run):
    start = {"lora.init": trained.folder}
    assert "step-000001" in doctor(brief_run(start)).of("ok")["lora.init"]
    assert "another base model" in doctor(new_run(start), status=1).of("PROBLEM")["lora.init"]


def test_a_run_s_changed_embedding_table_is_a_problem(trained, tmp_path):
    from safetensors.torch import load_file, save_file

    moved = shutil.copytree(trained.settings["model"], tmp_path / "moved")
    doctor(trained, {"model": moved})
    weights = load_file(moved / "model.safetensors")
    changed = {name: tensor + ("embed" in name) for name, tensor in weights.items()}
    save_file(changed, moved / "changed")
    (moved / "changed").replace(moved / "model.safetensors")
    assert list(doctor(trained, {"model": moved}, status=1).of("PROBLEM")) == ["run folder"]


def test_a_config_that_lies_in_run_dir_is_left_alone(brief_run):
    training = brief_run()
    training.folder.mkdir()
    training.config = shutil.copy(QUICKSTART, training.folder / "config.json")
    doctor(training)
    assert list(training.files()) == ["config.json"]


@pytest.fixture
def server():
    server = ChatServer()
    yield server
    server.close()


@pytest.mark.parametrize(
    "more", [{"api.key_env": KEY}, {"api.url": f"http://me:{KEY}@127.0.0.1:9/v1"}]
)
def test_no_secret_is_printed(brief_run, more):
    report = doctor(brief_run(API | more), status=1, variables={"OPENAI_API_KEY": KEY})
    assert KEY not in report.everything


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (completion('{"task_skill": {"title": "Open", "principle": "Open it first."}}'), None),
        (Reply({"error": {"message": f"No model for {KEY}"}}, 404), "status 404: No model for ***"),
        (Reply({"error": {"code": "insufficient_quota"}}, 429), "insufficient_quota"),
        (Reply("<html>Log in"), "not a chat completion"),
        (completion("", "length"), "cut off by api.max_tokens"),
    ],
)
def test_the_reflector_s_server_is_asked_once(brief_run, server, reply, problem):
    server.answer = lambda _: reply
    training = brief_run(API | {"api.url": server.url, "api.max_tokens": 99})
    report = doctor(training, status=1 if problem else 0, variables={"OPENAI_API_KEY": KEY})
    assert (problem or "wrote a skill") in report.of("PROBLEM" if problem else "ok")["reflector"]
    assert KEY not in report.everything
    (request,) = server.requests
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    assert (request.body["model"], request.body["max_completion_tokens"]) == ("m", 99)
    assert len(request.prompt) < 2000


@pytest.fixture
def searching(brief_run, tmp_path):
    quiz = Quiz(tmp_path)
    save(quiz.folder / "quiz/train.jsonl", [{**QUESTION, "id": "other"}])
    settings = {"env.name": "search", "env.data": quiz.folder, "search.index": quiz.index}
    return quiz, brief_run({**settings, "rollout.max_prompt_tokens": 900})


def test_a_missing_corpus_is_a_problem(searching):
    quiz, training = searching
    quiz.corpus.unlink()
    problem = doctor(training, status=1).of("PROBLEM")["environment"]
    assert problem.removeprefix("search: ") in training.train(status=2).stderr


def test_the_search_server_is_asked(searching, server):
    training, more = searching[1], {"search.url": server.url}
    server.answer = lambda _: Reply({"result": [[{"document": {"contents": "A"}}]]})
    assert "answered" in doctor(training, more).of("ok")["search.url"]
    server.answer = lambda _: Reply("", 404)
    assert "404" in doctor(training, more, status=1).of("PROBLEM")["search.url"]
    assert len(server.requests) == 2


@unsanitized
def test_with_no_server_nothing_is_sent_or_written(searching, tmp_path):
    trace = tmp_path / "trace"
    under = ["strace", "--follow-forks", "--trace=%network,%file", "--output", trace]
    doctor(searching[1], under=under)
    calls = trace.read_text()
    assert "quiz/train.jsonl" in calls
    assert not re.findall(r".*(?:connect\(|sendto\(|O_CREAT|O_WRONLY|mkdir|rename).*", calls)


@emulated
def test_every_gpu_and_nccl_are_listed():
    variables = {"TWINROLL_EMULATOR_GPUS": "3", "CUDA_VISIBLE_DEVICES": "0,2"}
    found = doctor(program=EMULATED, variables=variables).of("ok")
    assert [subject for subject in found if subject.startswith("gpu")] == ["gpu 0", "gpu 1"]
    assert "3.5 GiB available" in found["gpu 1"]
    assert re.fullmatch(r"NCCL 2\.\d+\.\d+\n", found["nccl"])


@emulated
def test_a_run_on_gpus_needs_one_for_each_rank_and_room_on_it(tmp_path):
    run("bench", "bench.shape=tiny", "--save-model", tmp_path / "model")
    settings = {"model": tmp_path / "model", "chat.format": "chatml", "method": "grpo"}
    settings |= {"device": "cuda", "run.dir": tmp_path / "run", "rollout.max_prompt_tokens": 900}
    variables = {"TWINROLL_EMULATOR_GPUS": "2", "CUDA_VISIBLE_DEVICES": "0,1"}

    def check(*words, status=0):
        command = ["doctor", QUICKSTART, *arguments(settings), *words]
        env = {**os.environ, **variables}
        return Report(run(*command, program=EMULATED, status=status, env=env))

    found = check("gpus=2").of("ok")
    assert found["device"].startswith("cuda") and "NCCL" in found["nccl"]
    problems = check("gpus=3", "train.microbatch_tokens=1000000", status=1).of("PROBLEM")
    assert "set gpus=2" in problems["ranks"]
    assert "does not fit on the cuda device" in problems["memory plan"]
