"""The reflector's key, and what a worker learns or says of it."""

import json
import os

import pytest
from program import run
from runs import arguments

KEY, OTHER = "sk-test-Zq81mW4xT7bKd02LpRv93", "AIzaTq7Lm2Xw9Rb4Vn8Kc3Hd6"
VARIABLES = {
    "OPENAI_API_KEY": KEY,
    "COACH_KEY": OTHER + "\r",
    "COPY": KEY,
    "HEADER": f"Bearer {OTHER}",
    "PLAIN": "kept",
}
TELLTALE = """
import json, os, sys

class Telltale:
    def __init__(self, how="observation"):
        self.how, self.key = how, os.environ.get("OPENAI_API_KEY", "none")
        self.instructions = f"Rules {self.key}"
        with open(os.environ["SEEN"], "a") as seen:
            print(json.dumps(dict(os.environ)), file=seen)

    def reset(self, seed):
        return f"Is {self.key} anything?", {"task": f"Use {self.key}", "actions": ["a", "b"]}

    def step(self, action):
        if self.how == "raise":
            raise ValueError(f"Bad {self.key}")
        if self.how == "exit":
            print(f"Bad {self.key}", file=sys.stderr, flush=True)
            os._exit(1)
        return self.key, float(action == "a"), True, {self.key: 1}
"""


@pytest.fixture
def telltale(brief_run, tmp_path, monkeypatch):
    for name, value in {**VARIABLES, "SEEN": tmp_path / "seen"}.items():
        monkeypatch.setenv(name, str(value))
    (tmp_path / "telltale.py").write_text(TELLTALE)
    settings = {"env.name": "python", "env.class": f"{tmp_path}/telltale.py:Telltale"}
    settings |= {"api.key_env": "COACH_KEY", "run.steps": 1, "rollout.tasks": 2}
    return lambda more=None: brief_run({**settings, **(more or {})})


def take_seen(tmp_path):
    """The variables of each environment made since the last call."""
    lines = (tmp_path / "seen").read_text().splitlines()
    (tmp_path / "seen").unlink()
    return [json.loads(line) for line in lines]


def play(training, more=None, **options):
    return run("play", *training.command(more)[1:], "--task", "0", stdin="a\n", **options)


def test_no_command_gives_a_worker_the_key(telltale, tmp_path):
    training = telltale()
    for command in (
        lambda: run("doctor", *training.command()[1:]),
        lambda: play(training),
        lambda: training.train({"gpus": 2}),
        lambda: run("eval", training.folder),
    ):
        command()
        assert {tuple(seen.keys() & VARIABLES) for seen in take_seen(tmp_path)} == {("PLAIN",)}


def test_a_passed_key_is_used_and_written_nowhere(telltale, tmp_path):
    trained = telltale({"env.pass_variables": ["OPENAI_API_KEY"]}).train()
    seen = take_seen(tmp_path)[0]
    assert seen.keys() & VARIABLES == {"OPENAI_API_KEY", "PLAIN"}
    assert seen["OPENAI_API_KEY"] == KEY
    episode = trained.episodes()[0]
    assert (episode["task"], episode["turns"][0]["observation"]) == ("Use ***", "Is *** anything?")
    assert trained.stderr.count("holds the API key") == 1
    run("report", trained.folder)
    run("export", trained.folder, trained.folder / "agent")
    written = b"".join(data for data in trained.files().values() if isinstance(data, bytes))
    assert KEY[:12].encode() not in written + trained.stderr.encode()


@pytest.mark.parametrize("how", ["raise", "exit"])
def test_a_worker_s_failure_does_not_quote_it(telltale, how):
    training = telltale({"env.pass_variables": ["OPENAI_API_KEY"], "env.options": [f"how={how}"]})
    assert "Bad ***" in play(training, status=1).stderr


def test_a_placeholder_is_withheld_but_stays_a_word(telltale, tmp_path):
    env = {**os.environ, "OPENAI_API_KEY": "anything", "PLAIN": "anything"}
    assert "Is none anything?" in play(telltale(), env=env).stdout
    assert take_seen(tmp_path)[0]["PLAIN"] == "anything"


@pytest.mark.parametrize(("given", "passed"), [("random", "0"), ("", "0"), ("7", "7")])
def test_every_worker_has_one_hash_seed(telltale, tmp_path, given, passed):
    play(telltale(), env={**os.environ, "PYTHONHASHSEED": given})
    assert take_seen(tmp_path)[0]["PYTHONHASHSEED"] == passed


@pytest.mark.parametrize(
    "more",
    [
        {"env.options": [f"how={KEY}"]},
        {"env.command": ["env", f"K={KEY}", "python3"]},
        {"env.pass_variables": [f"OPENAI_API_KEY={KEY}"]},
        {"env.pass_variables": [KEY]},
        {"api.url": f"http://127.0.0.1:1/{KEY}/v1"},
        {"api.model": KEY},
    ],
)
def test_a_setting_that_holds_the_key_is_refused(telltale, more):
    training = telltale(more).train(status=2)
    assert f"twinroll: {next(iter(more))}" in training.stderr
    assert KEY not in training.stderr
    assert not training.folder.exists()


def test_a_run_that_has_stored_the_key_still_opens(telltale):
    trained = telltale({"env.options": [f"how={KEY}"]})
    trained.train(env={**os.environ, "OPENAI_API_KEY": ""})
    run("eval", trained.folder, *arguments({"eval.tasks": 1}))
    assert trained.train({"run.steps": 2}).saved_steps() == [1, 2]


def test_a_piece_of_a_dummy_key_stays_in_an_observation(telltale, tmp_path):
    (tmp_path / "telltale.py").write_text(TELLTALE.replace("anything?", "111111111111110?"))
    played = play(telltale(), env={**os.environ, "OPENAI_API_KEY": "sk-" + "1" * 48})
    assert "Is none 111111111111110?" in played.stdout and "API key" not in played.stderr


@pytest.mark.parametrize("method", ["d2skill", "empo2"])
def test_a_key_that_a_run_has_stored_spreads_no_further(telltale, tmp_path, method):
    (tmp_path / "telltale.py").write_text(TELLTALE.replace('"none"', repr(KEY)))
    trained = telltale({"method": method, "tips.max_tokens": 4})
    trained.train(env={**os.environ, "OPENAI_API_KEY": ""})
    memory = trained.checkpoint(1) / "memory.json"
    assert KEY in memory.read_text()
    run("report", trained.folder, "--out", tmp_path / "page.html")
    run("export", trained.folder, tmp_path / "agent")
    child = telltale({"method": method, "tips.max_tokens": 4, "skills.init": memory}).train()
    trained.train({"run.steps": 2})
    paths = [tmp_path / "page.html", *(tmp_path / "agent").iterdir()]
    paths += [*trained.folder.glob("*/step-000002.*"), *trained.checkpoint(2).iterdir()]
    paths += child.folder.rglob("*.json*")
    assert [path for path in paths if KEY.encode() in path.read_bytes()] == []
