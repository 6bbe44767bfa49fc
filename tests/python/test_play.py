"""The play command, on a worker written with the shipped Python module and on ALFWorld."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from alfworld_native import probe
from alfworld_traces import OFFICIAL_PYTHON, require_official
from program import ROOT, SHARED, full_only, parse_lines, run
from worker_client import worker_variables

ALFWORLD_CONFIG = ROOT / "configs/alfworld-small.json"
COUNTING_WORKER = [sys.executable, str(Path(__file__).with_name("counting_worker.py"))]
ALFWORLD_WORKER = [OFFICIAL_PYTHON, ROOT / "envs/alfworld/alfworld_worker.py"]


def converse(command, requests, data="", train_split=""):
    """Sends a worker the handshake and `requests`, and returns the replies to those."""
    settings = {"data": str(data), "train_split": train_split, "val_split": ""}
    hello = {"op": "hello", "protocol": 1, "settings": settings}
    lines = [json.dumps({"id": i, **request}) for i, request in enumerate([hello, *requests])]
    result = subprocess.run(
        command,
        input="\n".join(lines),
        stdout=subprocess.PIPE,
        encoding="utf-8",
        check=True,
        env=worker_variables(),
    )
    replies = parse_lines(result.stdout)
    assert [reply["id"] for reply in replies] == list(range(len(lines)))
    return replies[1:]


def reset(episode, task_id):
    return {"op": "reset", "episode": episode, "task_id": task_id, "seed": 0}


def step(episode, action):
    return {"op": "step", "episode": episode, "action": action}


@pytest.fixture
def counting(tmp_path):
    config = tmp_path / "counting.json"
    config.write_text(json.dumps({"env": {"name": "worker", "command": COUNTING_WORKER}}))
    return config


def observations(result):
    return [turn["observation"] for turn in parse_lines(result.stdout)]


def test_plays_a_worker_that_prints_until_the_episode_ends(counting):
    result = run("play", counting, "seed=5", "--task", "2", "--json", stdin="up\nup\nup\n")
    unfinished = {"actions": ["up", "wait"], "reward": 0, "done": False, "success": False}
    assert parse_lines(result.stdout) == [
        {**unfinished, "task": "count to 2", "observation": "seed 5"},
        {**unfinished, "observation": "up -> 1"},
        {**unfinished, "observation": "up -> 2", "reward": 0.1, "done": True, "success": True},
    ]


def test_takes_a_byte_order_mark_crlf_empty_lines_and_a_missing_last_newline(counting):
    result = run("play", counting, "--task=9", "--json", stdin='\ufeffup\r\n\r\n"é\0\nup')
    assert observations(result)[1:] == ["up -> 1", " -> 1", '"é\ufffd -> 1', "up -> 2"]


def test_ends_at_max_turns(counting):
    result = run("play", counting, "env.max_turns=2", "--task=9", "--json", stdin="up\n" * 5)
    assert observations(result)[1:] == ["up -> 1", "up -> 2"]
    assert "env.max_turns" in result.stderr


def test_prints_readable_text_without_json(counting):
    assert run("play", counting, "--task", "1", stdin="up\n").stdout == (
        "Task: count to 1\n\nseed 0\nActions: up | wait\n\nup -> 1\nReward: 0.1\nYou won.\n\n"
    )


def test_text_that_json_cannot_carry_is_repaired(counting):
    result = run("play", counting, "--task=9", "--json", stdin="garble\n")
    assert observations(result)[1] == "a\ufffdb\ufffd\\u0000"


@pytest.mark.parametrize(
    ("args", "stdin", "status", "causes"),
    [
        ([], "", 2, ["needs --task ID", "\n  3\n  5\n  7"]),
        (["--task=many"], "", 2, ["many is not a number"]),
        (["--task=broken"], "", 1, ["OSError: disk on fire"]),
        (["--task=9"], "raise\n", 1, ["KeyError: 'mug' (counting_worker.py:"]),
        (["--task=9"], "nan\n", 1, ["ValueError"]),
        (["--task=9"], "die\n", 1, ["exited with status 9", "from C", "last words"]),
        pytest.param(["--task=9"], "x" * (2**20 + 1), 2, ["above the limit"], id="long action"),
    ],
)
def test_failures_name_their_cause(counting, args, stdin, status, causes):
    message = run("play", counting, *args, stdin=stdin, status=status).stderr
    assert all(cause in message for cause in causes), message


def test_a_fork_that_raises_or_dies_costs_only_its_episode():
    requests = [reset(episode, "9") for episode in range(3)]
    requests += [step(0, "raise"), step(1, "die")]
    requests += [{"op": "release", "episode": episode} for episode in (0, 1, 77)]
    *_, raised, died, first, second, never_started, survivor = converse(
        [*COUNTING_WORKER, "--fork"], [*requests, step(2, "up")]
    )
    assert "KeyError: 'mug'" in raised["error"]
    assert "process died" in died["error"]
    assert all("error" not in reply for reply in (first, second, never_started))
    assert survivor["observation"] == "up -> 1"


@pytest.fixture
def games(alfworld_data):
    require_official()
    return alfworld_data / "json_2.1.1"


def play_alfworld(name, games, task_id, actions):
    args = [f"env.name={name}", f"env.data={games.parent}", "env.max_turns=50"]
    args += ["--task", task_id, "--json"]
    return parse_lines(run("play", ALFWORLD_CONFIG, *args, stdin="\n".join(actions)).stdout)


def read_transcript(index):
    with gzip.open(SHARED / "data/alfworld/transcripts_move.jsonl.gz", "rt") as lines:
        transcript = json.loads(lines.readlines()[index])
    return str(Path(transcript["game"]).parent.relative_to("json_2.1.1")), transcript["steps"]


def assert_agrees(turns, recorded):
    texts = [turn["observation"] for turn in turns]
    texts[0] += f"\n\nYour task is to: {turns[0]['task']}"
    assert texts == [turn["observation"] for turn in recorded]
    assert [turn["actions"] for turn in turns] == [turn["admissible_commands"] for turn in recorded]


@pytest.mark.parametrize(
    "kind",
    ["look_at_obj"]
    + [
        pytest.param(kind, marks=full_only)
        for kind in ("pick_and", "pick_clean", "pick_heat", "pick_cool", "pick_two")
    ],
)
def test_a_walkthrough_wins_alike_on_both_engines(games, kind):
    game = min(games.glob(f"valid_seen/{kind}*/*/game.tw-pddl"))
    walkthrough = json.loads(game.read_text())["walkthrough"]
    episode = games, game.parent.relative_to(games), ["dance", *walkthrough, "look"]
    turns = play_alfworld("alfworld-official", *episode)
    assert turns[1]["observation"] == "Nothing happens."
    outcomes = [(turn["reward"], turn["done"], turn["success"]) for turn in turns]
    assert outcomes == [(0, False, False)] * (len(walkthrough) + 1) + [(10, True, True)]
    assert play_alfworld("alfworld", *episode) == turns


@pytest.mark.parametrize("index", range(5))
@pytest.mark.parametrize("name", ["alfworld", pytest.param("alfworld-official", marks=full_only)])
def test_agrees_with_recorded_transcripts(alfworld_data, name, index):
    if name == "alfworld-official":
        require_official()
    games = alfworld_data / "json_2.1.1"
    task_id, recorded = read_transcript(index)
    actions = [turn["action"] for turn in recorded[:-1]]
    assert_agrees(play_alfworld(name, games, task_id, actions), recorded)


def test_episodes_that_share_an_engine_do_not_disturb_each_other(games):
    """Two of one game and one of another, each starting while the earlier ones are under way."""
    n_turns, head_start = 8, 2
    transcripts = [read_transcript(index) for index in range(3)]
    assert transcripts[0][0] == transcripts[1][0] != transcripts[2][0]
    timed = []
    for episode, (task_id, recorded) in enumerate(transcripts):
        steps = [step(episode, turn["action"]) for turn in recorded[: n_turns - 1]]
        timed += enumerate([reset(episode, task_id), *steps], start=episode * head_start)
    requests = [request for _, request in sorted(timed, key=lambda pair: pair[0])]
    replies = converse(ALFWORLD_WORKER, requests, games.parent)
    for episode, (_, recorded) in enumerate(transcripts):
        turns = [r for q, r in zip(requests, replies, strict=True) if q["episode"] == episode]
        assert_agrees(turns, recorded[:n_turns])
        native = probe(games.parent, [{"task": transcripts[episode][0]}])[0]
        assert turns[0]["kind"] == native["kind"]


def test_lists_the_splits_and_knows_no_other_tasks(games):
    outside = f"../json_2.1.1/{read_transcript(0)[0]}"
    requests = [{"op": "tasks", "split": split} for split in ("train", "validation")]
    requests += [reset(0, "valid_seen/none"), reset(1, outside), reset(2, "x" * 5000)]
    train, validation, *unknown = converse(ALFWORLD_WORKER, requests, games.parent)
    for reply, split, n_games in ((train, "train", 54), (validation, "valid_seen", 140)):
        assert len(reply["tasks"]) == n_games
        assert reply["tasks"] == sorted(reply["tasks"])
        assert all(task_id.startswith(f"{split}/") for task_id in reply["tasks"])
    assert all(reply["unknown_task"] for reply in unknown)
    native = probe(games.parent, [{"split": "train"}, {"split": "validation"}])
    assert [reply["tasks"] for reply in native] == [train["tasks"], validation["tasks"]]


LOADER = """
import json, sys
from alfworld.agents.environment.alfred_tw_env import AlfredTWEnv
env = {"goal_desc_human_anns_prob": 0, "task_types": [1, 2, 3, 4, 5, 6]}
config = {"env": env, "dataset": {"data_path": sys.argv[1], "num_train_games": -1}}
print(json.dumps(AlfredTWEnv(config).game_files))
"""


def test_leaves_out_the_games_that_the_official_loader_does(games, tmp_path):
    root, good = tmp_path / games.name, ({"solvable": True}, {"task_type": "look_at_obj_in_light"})
    folders = {"a/good": good, "a-b/good": good, "deep/er/still": good, "one": good}
    folders |= {"a-Sliced/trial": good, "with_movable_recep/trial": good}
    folders |= {"a/unsolvable": ({"solvable": False}, good[1]), "a/unchecked": ({}, good[1])}
    folders |= {"a/bare": (good[0], None), "a/gameless": (None, good[1])}
    folders |= {"a/other": (good[0], {"task_type": "pick_and_place_with_movable_recep"})}
    for name, contents in folders.items():
        (root / "mine" / name).mkdir(parents=True)
        for file, content in zip(("game.tw-pddl", "traj_data.json"), contents, strict=True):
            if content is not None:
                (root / "mine" / name / file).write_text(json.dumps(content))
    (root / "mine/link").symlink_to("a")
    environment = {**os.environ, "ALFWORLD_DATA": str(tmp_path)}
    command = [OFFICIAL_PYTHON, "-c", LOADER, root / "mine"]
    files = json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])
    expected = sorted(str(Path(file).parent.relative_to(root)) for file in files)
    assert len(expected) == 4

    requests = [{"op": "tasks", "split": split} for split in ("train", "validation")]
    for train, validation in (
        converse(ALFWORLD_WORKER, requests, tmp_path, train_split="mine"),
        probe(tmp_path, requests, "env.train_split=mine"),
    ):
        assert train["tasks"] == expected
        assert "valid_seen holds no solvable game" in validation["error"]


def test_says_how_to_get_what_is_missing(tmp_path):
    environment = {**os.environ, "TWINROLL_CACHE": str(tmp_path), "ALFWORLD_DATA": str(tmp_path)}
    play = ["play", ALFWORLD_CONFIG, "env.name=alfworld-official", "--task=3"]
    message = run(*play, status=2, env=environment).stderr
    assert f"json_2.1.1/, and {tmp_path} has none" in message
    (tmp_path / "json_2.1.1").mkdir()
    message = run(*play, status=2, env=environment).stderr
    assert "not installed" in message
    assert "tools/setup-env alfworld" in message
    replaced = f"env.command={json.dumps(COUNTING_WORKER)}"
    assert "count to 3" in run(*play, replaced, env=environment).stdout
    message = run(*play, replaced, "env.name=alfworld", status=2, env=environment).stderr
    assert "alfworld runs no worker" in message


@pytest.mark.parametrize("own", [None, "", "/one:/two"])
def test_a_benchmark_s_worker_finds_the_library_after_the_user_s_path(own):
    script = (
        "import os, twinroll_worker as w\n"
        "class Paths(w.Environment):\n"
        "    instructions = ''\n"
        "    def __init__(self, settings): raise w.InputError(f\"[{os.environ['PYTHONPATH']}]\")\n"
        "    tasks = reset = None\n"
        "w.serve(Paths)"
    )
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if own is not None:
        variables["PYTHONPATH"] = own
    command = f"env.command={json.dumps([sys.executable, '-c', script])}"
    config = ROOT / "configs/webshop-small.json"
    result = run("play", config, command, status=2, env=variables)
    assert f"[{own + ':' if own else ''}{ROOT / 'envs/workers'}]" in result.stderr
