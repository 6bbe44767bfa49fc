"""env.name=python: plain classes and Gymnasium's, with no protocol code."""

import codecs
import json
import sys

import pytest
from program import ROOT, full_only, parse_lines, run

EXAMPLE = ROOT / "envs/examples/guess.json"
INTERPRETER = f"env.command={json.dumps([sys.executable])}"

ECHO = """
import random

class Echo:
    def __init__(self, **options):
        self.options = options

    def reset(self):
        return f"{self.options} {random.random()}"

    def step(self, action):
        return eval(action)
"""

QUIZ = """
class Quiz:
    def tasks(self, split):
        return {"train": [0, "é b"], "validation": [{"row": 1}], "hard": [7]}[split]

    def reset(self, task, seed):
        return f"{task!r} {seed}", {"task": "answer", "kind": type(task).__name__}

    def step(self, action):
        return "", 0, True
"""

GYMNASIUM = """
import gymnasium, numpy as np
from gymnasium.spaces import Text

class Dice(gymnasium.Env):
    observation_space, action_space = Text(20), Text(20)

    def __init__(self, sides=6):
        self.sides = sides

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return str(self.np_random.integers(self.sides)), {}

    def step(self, action):
        return action, np.int64(action == "stop"), action == "stop", False, {}

gymnasium.register("Dice-v0", Dice, max_episode_steps=2)
"""

FAULTY = """
import os, sys, time

print("imported")

class Faulty:
    def tasks(self, split):
        return ["fine", os.environ["FAULT"]]

    def reset(self, task):
        self.fault = task
        return "go", {"actions": ["left", "right"]}

    def step(self, action):
        if self.fault == "raises":
            raise ValueError("no way out")
        if self.fault == "hangs":
            time.sleep(60)
        if self.fault == "dies":
            sys.exit("last words")
        if self.fault == "prints":
            os.system("echo '{\\"id\\": 0}'")
            print("x" * 2**22)
        while self.fault.startswith("floods"):
            os.write(int(self.fault[-1]), b"x" * 2**16)
        return "y" * 2**24 if self.fault == "swells" else "over", action == "right", True
"""


@pytest.fixture
def play(tmp_path):
    """Plays a class of the given source, which is saved as Windows would."""
    folder = tmp_path / "my env é"
    folder.mkdir()

    def play(source, name, *args, actions=(), status=0):
        (folder / "mine.py").write_bytes(codecs.BOM_UTF8 + source.replace("\n", "\r\n").encode())
        settings = [f"env.class={name}", f"env.workdir={folder}", INTERPRETER]
        result = run(
            "play", EXAMPLE, *settings, *args, "--json", stdin="\n".join(actions), status=status
        )
        if status or "--list" in args:
            return result.stderr or result.stdout
        return parse_lines(result.stdout)

    return play


def test_the_example_is_short_and_trains(new_run):
    assert len(EXAMPLE.with_suffix(".py").read_text().splitlines()) < 50
    settings = {"env.workdir": ROOT, "env.options": ["highest=5"], "env.max_turns": 2}
    trained = new_run({**settings, "run.steps": 2}, config=EXAMPLE).train()
    episodes = trained.episodes()
    assert {episode["task"] for episode in episodes} == {"Find my number, from 1 to 5."}
    assert {(episode["reward"], episode["success"]) for episode in episodes} == {(0, 0), (1, 1)}
    assert any(turn["advantage"] for turn in trained.turns())
    assert all(line["policy/updates"] > 0 for line in trained.metrics()[1:])


def test_options_reach_the_class_and_a_task_is_a_seed(play):
    options = 'env.options=["n=3", "name=a=b", "ids=[1, true]", "code=007"]'
    first, again, other = (
        play(ECHO, name, options, f"seed={seed}", f"--task={task}")[0]
        for name, seed, task in [("mine.py:Echo", 0, 5), ("mine:Echo", 1, 5), ("mine:Echo", 0, 6)]
    )
    assert first["task"].startswith("{'n': 3, 'name': 'a=b', 'ids': [1, True], 'code': '007'} 0.")
    assert first == again != other
    listing = play(ECHO, "mine:Echo", "env.train_split=5:7", "env.val_split=0:1", "--list")
    assert listing == "train\t5\ntrain\t6\nvalidation\t0\n"


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("'a', 1, True", {"reward": 1, "done": True, "success": True}),
        ("'a', 2, True", {"reward": 2, "done": True, "success": None}),
        ("'a', 0.4, True, True, {}", {"done": True, "success": None}),
        ("'a', 1, True, True, {}", {"success": True}),
        ("'a', 1, True, {'TimeLimit.truncated': True}", {"done": True, "success": None}),
        ("'a', 0, False, True, {}", {"done": True, "success": False}),
        ("'a', 0, False, {'valid': False}", {"valid": False}),
        ("'a', 0, True", {"done": True, "success": False}),
        ("'a', 1, False, {'actions': ('b',), 'score': 0.5}", {"actions": ["b"], "score": 0.5}),
        ("'a', 1, True, {'success': False}", {"success": False}),
        ("'a', -1, True, False, {'is_success': 1}", {"success": True}),
        ("'a', 1, False, True, {}", {"done": True, "success": None}),
    ],
)
def test_each_form_of_a_step_s_result(play, result, expected):
    turn = play(ECHO, "mine:Echo", "--task=0", actions=[result])[1]
    assert {key: turn[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("None", "step() must return (observation, reward, done"),
        ("[1], 0, False", "text as the observation, not [1]"),
        ("'a', None, False", "finite number as the reward, not None"),
        ("'a', 0, True, {'success': 'False'}", "success must be True or False, not 'False'"),
        ("'a', 0, True, {'success': ['x']}", "success must be True or False, not ['x']"),
        ("'a', 0, True, {'is_success': 0.5}", "success must be True or False, not 0.5"),
        ("'a', 1, 'False'", "True or False as done"),
        ("'a', 0, False, True", "dict as the info, not True"),
        ("'a', 0, False, {'actions': 'go'}", 'list as info["actions"]'),
    ],
)
def test_a_bad_result_is_named(play, result, cause):
    assert cause in play(ECHO, "mine:Echo", "--task=0", actions=[result], status=1)


def test_play_takes_an_action_of_several_lines(play):
    action = "\x1e" + json.dumps("'''a\n  B''', 0, False")
    assert play(ECHO, "mine:Echo", "--task=0", actions=[action])[1]["observation"] == "a\n  B"
    assert "JSON string" in play(ECHO, "mine:Echo", "--task=0", actions=["\x1e[]"], status=2)


def test_a_class_may_list_its_tasks(play):
    assert play(QUIZ, "mine:Quiz", "--list") == "train\t0\ntrain\té b\nvalidation\tvalidation/0\n"
    assert play(QUIZ, "mine:Quiz", "env.val_split=hard", "--list").endswith("validation\t7\n")
    for task_id, observation, kind in [
        ("0", "0 4", "int"),
        ("validation/0", "{'row': 1} 4", "dict"),
    ]:
        start = play(QUIZ, "mine:Quiz", "seed=4", "--task", task_id)[0]
        assert (start["task"], start["observation"], start["kind"]) == ("answer", observation, kind)
    assert "does not list it" in play(QUIZ, "mine:Quiz", "--task=7", status=2)


def test_a_gymnasium_class_or_id_plays_as_in_gymnasium(play):
    import gymnasium

    exec(GYMNASIUM, {})
    expected, _ = gymnasium.make("Dice-v0", sides=10**6).reset(seed=12)
    args = ['env.options=["sides=1000000"]', "--task=12"]
    won = play(GYMNASIUM, "mine.py:Dice", *args, actions=["a", "b", "stop"])
    cut_off = play(GYMNASIUM, "mine:Dice-v0", *args, actions=["a", "b", "stop"])
    assert [turn["observation"] for turn in won] == [expected, "a", "b", "stop"]
    assert cut_off[:2] == won[:2] and won[-1]["success"]
    assert len(cut_off) == 3 and cut_off[-1]["done"] and not cut_off[-1]["success"]


@pytest.mark.parametrize(
    ("source", "name", "setting", "cause"),
    [
        (ECHO, "", "seed=0", "needs env.class"),
        (ECHO, "mine.py", "seed=0", "as in mine.py:NAME"),
        (ECHO, "other.py:Echo", "seed=0", "there is no file"),
        (ECHO, "mine:Ecko", "seed=0", "has no Ecko; it has Echo"),
        ("class A: pass", "mine:A", "seed=0", "has no method reset()"),
        ("\nclass A pass", "mine.py:A", "seed=0", "(mine.py, line 2)"),
        ("import not_here", "mine.py:A", "seed=0", "another Python, name it in env.command"),
        (ECHO, "FrozenLake-v1", "seed=0", "are Discrete(4), and must be text"),
        (ECHO, "mine:Echo", 'env.command=["./no-python"]', "cannot run ./no-python"),
        (QUIZ, "mine:Quiz", 'env.options=["n=1"]', "unexpected keyword argument 'n'"),
        (ECHO, "mine:Echo", 'env.options=["n"]', "not of the form name=value"),
        (ECHO, "mine:Echo", 'env.options=["n=1", "n=2"]', "n is given twice"),
        (ECHO, "mine:Echo", "env.train_split=990:", "both hold tasks 990 to 999"),
        (ECHO, "mine:Echo", "env.val_split=test", "not a range of task numbers"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_start_is_named(play, source, name, setting, cause):
    assert cause in play(source, name, setting, "--task=0", status=2)


CHECKER = """
import os, random, time

class Checker:
    def __init__(self, dies=False, wait=0, command=""):
        self.dies, self.wait, self.command = dies, wait, command

    def reset(self, seed):
        return "Simplify it.", {"actions": list("12345678")}

    def step(self, action):
        time.sleep(self.wait)
        if self.command:
            os.system(self.command)
        if action == "8":
            os._exit(1) if self.dies else 1 / 0
        return f"Marked {random.random()}.", float(action == "4"), False, {
            "actions": list("12345678"), f"process {os.getpid()}": 1
        }
"""


@pytest.fixture
def check_answers(new_run, tmp_path):
    (tmp_path / "checker.py").write_text(CHECKER)
    settings = {
        "env.name": "python",
        "env.class": f"{tmp_path}/checker.py:Checker",
        "env.command": [sys.executable],
        "env.max_turns": 3,
        "method": "grpo",
        "eval.every": 0,
        "run.steps": 2,
        "rollout.temperature": 50,
    }
    return lambda more: new_run({**settings, **more}).train()


def test_an_answer_that_ends_its_checker_costs_no_other_episode(check_answers):
    def summarise(trained):
        return [
            ([(t["prompt"], t["action"]) for t in e["turns"]], e["reward"], bool(e.get("error")))
            for e in trained.episodes()
        ]

    raised = summarise(check_answers({}))
    assert {has_error for _, _, has_error in raised} == {False, True}
    assert summarise(check_answers({"env.options": ["dies=true"], "env.workers": 1})) == raised


def test_waiting_steps_get_more_workers_unless_their_number_is_set(check_answers):
    def count_processes(settings, step=-1):
        return sum("info/process" in key for key in check_answers(settings).metrics()[step])

    assert count_processes({"env.options": ["wait=0.1"]}, step=0) > 2
    assert count_processes({"env.options": ["wait=0.03"], "env.workers": 2}) == 2
    assert count_processes({"env.options": ["command=head -c 9M /dev/zero | sha1sum"]}) == 2


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raises", "ValueError: no way out (faulty.py:"),
        pytest.param("hangs", "no reply within", marks=full_only),
        ("dies", "last words"),
        pytest.param("floods 1", "no reply within", marks=full_only),
        pytest.param("floods 2", "no reply within", marks=full_only),
        ("swells", "above the limit"),
        ("prints", None),
    ],
)
def test_a_fault_costs_only_its_worker_s_episodes(new_run, tmp_path, monkeypatch, fault, cause):
    """Each episode has a worker to itself here."""
    (tmp_path / "faulty.py").write_text(FAULTY)
    monkeypatch.setenv("FAULT", fault)
    settings = {
        "env.class": f"{tmp_path}/faulty.py:Faulty",
        "env.command": [sys.executable],
        "env.timeout_s": 5 if cause == "no reply within" else 60,
        "env.workers": 4,
        "rollout.tasks": 2,
        "rollout.group": 2,
        "run.steps": 1,
        "eval.every": 0,
    }
    episodes = new_run(settings, config=EXAMPLE).train().episodes()
    assert sorted(episode["task_id"] for episode in episodes) == sorted(["fine", fault] * 2)
    for episode in episodes:
        if episode["task_id"] == fault and cause:
            assert cause in episode["error"]
        else:
            assert "error" not in episode and len(episode["turns"]) == 1


CHORES = """
import json

class Chores:
    def __init__(self, fails=0):
        self.fails = fails

    def tasks(self, split):
        return [{"todo": [1, 2, 3], "n": n} for n in range(8)] if split == "train" else list("abcd")

    def reset(self, task):
        self.task = task
        if self.fails and task != "a":
            json.loads("nope")
        return repr(task), {"actions": ["Do  It", "Wait"]}

    def step(self, action):
        if isinstance(self.task, dict):
            self.task["todo"].pop()
        return "", 0, True
"""


@pytest.fixture
def chores_run(new_run, tmp_path):
    (tmp_path / "mine.py").write_text(CHORES)
    own = {"env.name": "python", "env.class": f"{tmp_path}/mine.py:Chores", "env.workers": 1}
    own |= {"env.command": [sys.executable], "method": "grpo", "run.steps": 1}
    return lambda settings=None: new_run({**own, **(settings or {})})


def test_an_episode_cannot_change_the_task_of_another(chores_run):
    turns = chores_run({"rollout.max_episodes": 1}).train().turns()
    assert len(turns) == 12 and all("[1, 2, 3]" in turn["observation"] for turn in turns)


def test_actions_can_keep_their_case(chores_run):
    for folds, actions in [(True, {"do it", "wait"}), (False, {"Do  It", "Wait"})]:
        trained = chores_run({"rollout.fold_actions": folds, "rollout.group": 16}).train()
        assert {turn["action"] for turn in trained.turns()} == actions


def test_validating_on_training_tasks_is_pointed_out(chores_run):
    assert "not held out" not in chores_run().train().stderr
    assert "not held out" in chores_run({"env.val_split": "train"}).train().stderr


def test_eval_fails_if_most_episodes_do_and_shows_the_users_line(chores_run):
    stderr = run("eval", *chores_run({"env.options": ["fails=1"]}).command()[1:], status=1).stderr
    assert "most episodes" in stderr and "JSONDecodeError" in stderr and "mine.py:14" in stderr
