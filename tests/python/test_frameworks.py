"""Agents and environments on other people's frameworks, each in a Python of its own."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest
from program import ROOT, full_only, parse_lines, run
from runs import arguments
from scripted_models import teach_replies
from test_agents import quiz  # noqa: F401 - a fixture

HERE = Path(__file__).parent
pytestmark = full_only


def install(name):
    """The Python that has tests/requirements-NAME.txt."""
    script = 'source "$0"; python_environment "$1" "$(<"$2")" && echo "$CACHE/$1/bin/python"'
    files = [ROOT / "tools/lib/common.sh", name, ROOT / f"tests/requirements-{name}.txt"]
    return Path(subprocess.check_output(["bash", "-c", script, *files], text=True).strip())


@pytest.mark.parametrize("framework", ["sdk", "langgraph", "verifiers"])
def test_an_unchanged_agent_is_trained(quiz, framework, monkeypatch):  # noqa: F811
    python = install("frameworks")
    monkeypatch.setenv("PATH", f"{python.parent}:{os.environ['PATH']}")  # for uv
    agent = {"env.class": f"{HERE}/agent_on_{framework}.py:solve", "env.command": [str(python)]}
    trained = quiz(agent, {"eval.every": 0, "env.timeout_s": 600, "env.workers": 2}).train()
    episodes = trained.episodes()
    assert [episode.get("error") for episode in episodes] == [None] * 16
    assert {episode["reward"] for episode in episodes} == {0, 1}
    for episode in episodes:
        assert episode["reward"] == (episode["turns"][-1]["response"] == "BLUE")
    assert framework == "verifiers" or any(
        "It is BLUE." in turn["prompt"] for turn in trained.turns()
    )
    assert trained.metrics()[-1]["policy/logprob_gap"] < 1e-4


@contextlib.contextmanager
def openenv(form, n_sessions):
    python = str(install("openenv"))
    command = [python, HERE / "openenv_server.py", form, str(n_sessions)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            yield {"env.name": "openenv", "env.url": url, "env.command": [python]}
        finally:
            server.kill()


def test_openenv_trains_alike_however_many_sessions_the_server_allows(new_run, model_copy):
    settings = {
        "model": teach_replies(model_copy("qwen3"), ["BLUE"], ["RED"]),
        "method": "grpo",
        "env.max_turns": 3,
        "eval.every": 0,
        "run.steps": 1,
    }
    played = []
    for n_sessions, gpus in (5, 1), (1, 2):
        with openenv("text", n_sessions) as server:
            played.append(new_run({**settings, **server, "gpus": gpus}).train().episodes())
    assert played[0] == played[1] and len(played[0]) == 12
    for episode in played[0]:
        seen = [turn["observation"] for turn in episode["turns"]]
        assert (
            seen == [f"Colour of thing {episode['task_id']}?", "1 wrong.", "2 wrong."][: len(seen)]
        )
        assert episode["success"] == (episode["turns"][-1]["action"] == "BLUE")


def test_an_openenv_action_of_several_fields_is_json(new_run):
    actions = ["BLUE", '{"colour": "BLUE"}', '{"colour": "BLUE", "coats": 2}']
    with openenv("object", 1) as server:
        options = [new_run().config, *arguments(server), "--json", "--task", "7"]
        _, *replies = parse_lines(run("play", *options, stdin="\n".join(actions)).stdout)
    assert [(reply.get("valid", True), reply["success"]) for reply in replies] == [
        (False, False),
        (False, False),
        (True, True),
    ]
    assert "gives no OpenEnv schema" in run("play", *options, status=2).stderr
