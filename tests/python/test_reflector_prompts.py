"""What the api and self reflectors are shown, and prompts of the user's own."""

import json

import pytest
from chat_server import ChatServer, completion
from program import ROOT, run

SKILL = {"title": "Go", "principle": "Go on.", "when_to_apply": "Always."}
LESSON = json.dumps({"wrong_turn": 1, "step_skill": SKILL, "task_skill": SKILL})
HALL = """
class Hall:
    instructions = "Only the key\\nopens {{ 6 * 7 }}."

    def __init__(self, own=None):
        self.own = own

    def reset(self):
        self.n = 0
        info = {"task": "Leave.", "actions": [f"go {i}" for i in range(25)]}
        return "A hall {% if %}.", {**info, "instructions": self.own}

    def step(self, action):
        self.n += 1
        actions = [*(f"go {i}" for i in range(25)), "take key"]
        if self.n == 1:
            return "A key.\\nEnd: won", 0.1 + 0.2, False, {"actions": actions}
        return "Locked.", -2, True, {"success": False}
"""
TURNS = "{% for turn in failure.turns %}{{ turn.action }}{% endfor %}"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = ChatServer()
    server.answer = lambda _: completion(LESSON)
    yield server
    server.close()


@pytest.fixture
def hall_run(brief_run, server, tmp_path):
    """`template` is the bytes or the text of skills.reflect_prompt."""
    (tmp_path / "hall.py").write_text(HALL)
    settings = {"env.name": "python", "env.class": f"{tmp_path}/hall.py:Hall"}
    settings |= {"rollout.group": 2, "rollout.show_actions": False, "run.steps": 1, "eval.every": 0}
    settings |= {"skills.reflector": "api", "api.url": server.url, "api.model": "m"}

    def make(template=None, more=None):
        own = {}
        if template is not None:
            path = own["skills.reflect_prompt"] = tmp_path / "prompt.jinja"
            path.write_bytes(template if isinstance(template, bytes) else template.encode())
        return brief_run({**settings, "api.key_env": "", **own, **(more or {})})

    return make


def test_the_request_holds_the_rules_the_admissible_actions_and_the_rewards(hall_run, server):
    first, second = (turn["action"] for turn in hall_run().train().episodes()[1]["turns"])

    def listed(*needed):
        moves = [f"go {i}" for i in range(25)]
        kept = [*dict.fromkeys([*needed, *moves])][:20]
        return "; ".join(action for action in [*moves, "take key"] if action in kept)

    assert (
        "\n\nRules: Only the key opens {{ 6 * 7 }}.\nTask: Leave.\nFailure:\n"
        f"1. A hall {{% if %}}. -> {first} (reward 0.3)\n"
        f"   Admissible: {listed(first)} (and 5 more)\n"
        f"2. A key. End: won -> {second} (reward -2)\n"
        f"   Admissible: {listed(second, 'take key')} (and 6 more)\n"
        "End: Locked.\n\nFind "
    ) in server.requests[0].prompt


def test_a_task_s_own_rules_take_the_place_of_the_environment_s(hall_run, server):
    hall_run(more={"env.options": ['own="Knock twice."']}).train()
    assert "\nRules: Knock twice.\nTask: " in server.requests[0].prompt


def test_the_printed_prompt_is_the_built_in_one_however_it_is_saved(hall_run, server):
    for name in ("self", "api"):
        source = run("skills", "prompt", name).stdout
        assert source == (ROOT / f"skillbank/reflectors/prompts/{name}.jinja").read_text()
    hall_run().train()
    hall_run("\ufeff" + source.replace("\n", "\r\n")).train()
    built_in, saved = server.requests
    assert saved.prompt == built_in.prompt


@pytest.mark.parametrize("words", ["", "contrast", "gpt", "api self", "api --json"])
def test_only_a_reflector_with_a_prompt_has_one_printed(words):
    result = run("skills", "prompt", *words.split(), status=2)
    assert "usage: twinroll skills prompt self|api" in result.stderr and not result.stdout


def test_a_template_replaces_the_whole_prompt(hall_run, server):
    template = "Révise {{ task }} {{ nothing | default(1) }}{{ nothing is defined }}: " + TURNS
    trained = hall_run(template).train()
    actions = "".join(turn["action"] for turn in trained.episodes()[1]["turns"])
    assert server.requests[0].prompt == f"Révise Leave. 1False: {actions}"
    assert trained.bank(1)["task_skills"]
    assert "wrote a skill" in run("doctor", *trained.command()[1:]).stdout
    assert server.requests[1].prompt.startswith("Révise Leave the room.")


@pytest.mark.parametrize(
    ("template", "reflector", "cause"),
    [
        (TURNS + "\n{% if task %}", "api", "prompt.jinja: line 2: "),
        (TURNS + "\n{{ taks }}", "api", 'prompt.jinja: line 2: "taks" is undefined'),
        (TURNS + "{% if success %}{{ success.trns }}{% endif %}", "api", '"trns" is undefined'),
        (TURNS + "{{ success.turns }}", "api", '"turns" is undefined'),
        (TURNS + "{{ task | wordwrap }}", "api", '"wordwrap" is not supported'),
        ("Study {failure}.", "api", "shows nothing of failure.turns"),
        ("", "api", "shows nothing of failure.turns"),
        (TURNS.encode("utf-16"), "api", "save it as UTF-8"),
        (TURNS.encode() + b"\xe9", "api", "not UTF-8 at byte"),
        pytest.param(TURNS + " " * (1 << 20), "api", "1048576", id="too large"),
        (TURNS, "self", "does not show `advice`"),
        (TURNS, "contrast", "the contrast reflector has no prompt"),
    ],
)
def test_a_bad_template_is_refused_before_any_work(hall_run, server, template, reflector, cause):
    trained = hall_run(template, {"skills.reflector": reflector}).train(status=2)
    assert "skills.reflect_prompt" in trained.stderr and cause in trained.stderr
    assert not trained.folder.exists() and not server.requests


@pytest.mark.parametrize("reflector", ["api", "self"])
def test_a_template_that_fails_on_a_real_episode_stops_the_run(hall_run, reflector):
    template = TURNS + "{{ advice | default }}{{ oops if task == 'Leave.' }}"
    trained = hall_run(template, {"skills.reflector": reflector}).train(status=1)
    assert 'prompt.jinja: line 1: "oops" is undefined' in trained.stderr


def test_only_training_needs_the_template(hall_run, tmp_path):
    trained = hall_run(TURNS).train()
    (tmp_path / "prompt.jinja").unlink()
    run("eval", trained.folder, "eval.tasks=1")
    assert "skills.reflect_prompt: cannot read" in trained.train({"run.steps": 2}, status=2).stderr
