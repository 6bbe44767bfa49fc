"""env.name=agent and env.name=dataset: training through prompts that twinroll did not write."""

import json
import sys
from pathlib import Path

import pyarrow
import pytest
from program import parse_lines, run
from pyarrow import parquet
from runs import arguments
from scripted_models import teach_replies
from test_sft import write_lines
from trail_runs import bank_file, starting_from

AGENTS = Path(__file__).with_name("user_functions.py")
LOOK = ['<tool_call>{"name": "look", "arguments": {}}', "</tool_call>"]
COMMAND = {"env.command": [sys.executable, str(AGENTS)]}


def function(name, file=AGENTS, **options):
    pairs = [f"{key}={value}" for key, value in options.items()]
    return {"env.class": f"{file}:{name}", "env.command": [sys.executable], "env.options": pairs}


@pytest.fixture
def quiz(new_run, model_copy, tmp_path):
    """The model looks, or says BLUE or RED, each with equal chance."""
    rows = [
        {"question": f"Colour of thing {i}?", "answer": "BLUE", "id": 2**60 + i} for i in range(6)
    ]
    write_lines(tmp_path / "train.jsonl", rows[:4])
    write_lines(tmp_path / "validation.jsonl", rows[4:])
    settings = {
        "model": teach_replies(model_copy("qwen3"), LOOK, ["BLUE"], ["RED"]),
        "method": "grpo",
        "env.name": "agent",
        "env.data": tmp_path,
        "env.max_turns": 3,
        "run.steps": 2,
        "eval.tasks": 2,
        "rollout.tasks": 2,
        "rollout.max_prompt_tokens": 1500,
        "skills.reflect_below": 1,
    }
    return lambda *more: new_run(
        {key: value for part in (settings, *more) for key, value in part.items()}
    )


def test_each_call_is_a_turn_and_a_command_trains_as_a_function_does(quiz):
    trained = quiz(COMMAND, {"rollout.group": 8}).train()
    episodes = trained.episodes()
    assert {len(episode["turns"]) for episode in episodes} == {1, 2, 3}
    for episode in episodes:
        *looks, last = episode["turns"]
        assert all(turn["response"] == "".join(LOOK) for turn in looks)
        assert episode["success"] == (last["response"] == "BLUE") and not episode.get("error")
        assert episode["task"] in last["prompt"] and last["prompt"].count("It is BLUE.") == len(
            looks
        )
    assert all(line["policy/logprob_gap"] < 1e-4 for line in trained.metrics()[1:])
    assert "train/info/looks" in trained.metrics()[-1]
    assert quiz(function("converse"), {"rollout.group": 8}).train().results() == trained.results()


def test_the_agent_learns(quiz):
    settings = {"run.steps": 8, "rollout.group": 16, "train.lr": 3e-4, "train.entropy": 0}
    trained = quiz(function("converse"), settings, {"eval.every": 0}).train()
    successes = [line["train/success"] for line in trained.metrics()]
    assert successes[0] < 0.7 and min(successes[-2:]) > 0.9


def test_ranks_and_resuming_change_nothing(quiz):
    def summarise(trained):
        return [[turn["response"] for turn in episode["turns"]] for episode in trained.episodes()]

    whole = quiz(function("converse")).train()
    resumed = quiz(function("converse")).train({"run.steps": 1, "eval.every": 0}).train()
    assert resumed.metrics()[-1]["policy/loss"] == whole.metrics()[-1]["policy/loss"]
    assert summarise(quiz(function("converse"), {"gpus": 2}).train()) == summarise(whole)


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "d2skill"},
        {"method": "hybrid"},
        {"method": "empo2", "tips.share": 1, "tips.min_similarity": -1, "rollout.tasks": 4},
    ],
    ids=lambda settings: settings["method"],
)
def test_memory_is_put_into_the_newest_message(quiz, settings):
    trained = quiz(function("converse"), settings).train()
    mark = "Tips from" if settings["method"] == "empo2" else "Hints"
    hinted = [turn for turn in trained.turns() if mark in turn["prompt"]]
    assert hinted and not any(mark in json.dumps(turn["request"]) for turn in hinted)
    for turn in hinted:
        assert turn["prompt"].count(mark) == 1
        assert turn["prompt"].index(mark) > turn["prompt"].rindex(turn["observation"] + "\n\n")


def test_forks_begin_at_the_start(quiz):
    settings = {"method": "fork", "rollout.group": 2, "rollout.tasks": 4, "run.steps": 3}
    episodes = quiz(function("converse"), settings).train().episodes()
    twins = [twin for episode in episodes for twin in episode.get("twins", [])]
    assert {twin["turn"] for twin in twins} == {0} and any(twin["won"] for twin in twins)


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({**function("faulty", fault="hangs"), "env.timeout_s": 3}, "no reply within 3 s"),
        (function("faulty", fault="dies"), "exited with status 3; its stderr ends:\nlast words"),
        (function("faulty", fault="raises"), "ZeroDivisionError"),
        (
            {"env.command": [*COMMAND["env.command"], "dies"]},
            "status 3; its stderr ends:\nlast words",
        ),
    ],
    ids=range(4),
)
def test_a_fault_costs_that_episode_alone(quiz, how, cause):
    episodes = quiz(how, {"run.steps": 1, "eval.every": 0, "rollout.group": 8}).train().episodes()
    guilty = [episode for episode in episodes if episode["turns"][0]["response"] == "RED"]
    assert guilty and guilty == [episode for episode in episodes if episode.get("error")]
    assert all(episode["forfeit"] and cause in episode["error"] for episode in guilty)


def test_calls_side_by_side_and_choices_are_all_turns(quiz):
    episodes = quiz(function("several"), {"run.steps": 1, "env.max_turns": 4}).train().episodes()
    assert {(len(episode["turns"]), episode["reward"]) for episode in episodes} == {(4, 4)}


ONE_STEP = {"run.steps": 1, "eval.every": 0}


def test_what_an_episode_leaves_running_makes_no_call_in_the_next(quiz):
    trained = quiz(
        function("leaves_work"), ONE_STEP, {"env.workers": 1, "rollout.tasks": 4}
    ).train()
    assert not any("Left over" in turn["prompt"] for turn in trained.turns())
    assert not any(episode.get("error") for episode in trained.episodes())


def test_a_reply_that_nobody_waits_for_is_not_trained(quiz):
    trained = quiz(function("gives_up"), ONE_STEP, {"env.max_turns": 9}).train()
    unheard = [turn.get("unheard", False) for turn in trained.turns()]
    assert any(unheard) and unheard == ["Never mind" in turn["prompt"] for turn in trained.turns()]
    assert {turn["advantage"] for turn in trained.turns() if turn.get("unheard")} == {0}


def test_time_in_which_the_engine_stood_still_is_not_the_agents(quiz):
    settings = {"env.timeout_s": 2, "rollout.tasks": 1, "rollout.group": 2}
    episodes = quiz(function("stops_the_engine"), ONE_STEP, settings).train().episodes()
    assert [episode.get("error") for episode in episodes] == [None, None]


def test_each_episode_has_its_own_key_and_no_other_is_passed_on(quiz, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789abcdefghijklmnop")
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    (tmp_path / "keys").mkdir()
    trained = quiz(function("record_key", folder=tmp_path / "keys"), {"eval.every": 0}).train()
    assert len(list((tmp_path / "keys").glob("twinroll-*"))) == len(trained.episodes())
    assert not any(episode.get("error") for episode in trained.episodes())


@pytest.mark.parametrize("opens_a_file", [False, True])
def test_openais_client_may_be_made_at_import(quiz, tmp_path, opens_a_file):
    """A file that is open then must not be shared by forks."""
    (tmp_path / "mine.py").write_text(
        f"""
import os, openai
client, importer = openai.AsyncOpenAI(), os.getpid()
held = open(__file__) if {opens_a_file} else None

async def agent(task):
    messages = [{{"role": "user", "content": task["question"]}}]
    chunks = await client.chat.completions.create(model="m", messages=messages, stream=True)
    text = "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])
    facts = {{"forked": importer != os.getpid(), "odd": task["id"] % 2}}
    return {{"reward": text == task["answer"], **facts}}
"""
    )
    trained = quiz(
        function("agent", tmp_path / "mine.py"), {"eval.every": 0, "env.workers": 2}
    ).train()
    for episode in trained.episodes():
        (turn,) = episode["turns"]
        assert episode["reward"] == (turn["response"] == "BLUE")
        assert turn["info"] == {"forked": not opens_a_file, "odd": int(episode["task_id"][-1]) % 2}


def test_an_agents_episodes_can_be_learnt_by_sft(quiz):
    played = quiz(function("converse"), {"run.steps": 1}).train()
    taught = quiz(function("converse"), {"sft.data": played.folder, "sft.epochs": 1})
    run("sft", taught.config, *arguments(taught.settings))
    won = [turn for episode in played.episodes() if episode["success"] for turn in episode["turns"]]
    assert taught.metrics()[0]["tokens/response"] >= 2 * len(won) > 0


def test_one_may_play_the_model(quiz):
    played = quiz(COMMAND)
    options = [*arguments(played.settings), "--json", "--task", "validation/1"]
    replies = parse_lines(
        run("play", played.config, *options, stdin="".join(LOOK) + "\nBLUE\n").stdout
    )
    assert [reply["observation"] for reply in replies] == ["Colour of thing 5?", "It is BLUE.", ""]
    assert replies[-1]["success"]


@pytest.mark.parametrize(
    ("how", "status", "cause"),
    [
        ({}, 2, "needs env.command"),
        ({"env.command": ["no-such-program"]}, 2, "no program no-such-program"),
        (function("absent"), 2, "has no function absent"),
        ({**COMMAND, "env.val_split": "test"}, 2, "test.jsonl"),
        (
            {**function("is_right"), "env.name": "dataset"},
            2,
            'train.jsonl, line 1: a row needs a "prompt"',
        ),
        (function("converse,silent"), 1, "an agent is one"),
        (function("silent"), 1, "without a call to the model"),
        ({"env.command": ["echo", "done"]}, 1, "must end with {\"reward\": NUMBER}, not 'done'"),
    ],
    ids=range(8),
)
def test_mistakes_are_named(quiz, how, status, cause):
    assert cause in quiz(how).train(status=status).stderr


@pytest.fixture
def data_set(quiz, tmp_path):
    def make(how, as_text=False, **settings):
        rows = [{"prompt": f"Thing {i}:", "answer": "BLUE"} for i in range(4)]
        rows = [
            row if as_text else {**row, "prompt": [{"role": "user", "content": row["prompt"]}]}
            for row in rows
        ]
        rows[0]["extra"] = 0.5
        write_lines(tmp_path / "train.jsonl", rows)
        shared = {"env.name": "dataset", "eval.every": 0, "run.steps": 1, "rollout.tasks": 4}
        return quiz(how, shared, settings)

    return make


@pytest.mark.parametrize("as_text", [False, True])
def test_trls_reward_functions_are_summed(data_set, as_text):
    trained = data_set(function("is_right,bonus"), as_text).train()
    for episode in trained.episodes():
        (turn,) = episode["turns"]
        assert (
            episode["reward"]
            == (turn["response"] == "BLUE") + (episode["task_id"] == "train/0") / 2
        )
        assert (turn["prompt"] == episode["task"]) == as_text
    assert trained.metrics()[-1]["train/info/bonus"] == 0.5
    assert trained.metrics()[-1]["policy/logprob_gap"] < 1e-4


def test_a_data_set_in_parquet_shards(data_set, tmp_path, monkeypatch):
    monkeypatch.setenv("TWINROLL_PYTHON", sys.executable)
    expected = data_set(function("is_right,bonus")).train()
    rows = parse_lines((tmp_path / "train.jsonl").read_text())
    (tmp_path / "shards").mkdir()
    for i in range(2):
        table = pyarrow.Table.from_pylist(rows[2 * i : 2 * i + 2])
        parquet.write_table(table, tmp_path / f"shards/train-0000{i}-of-00002.parquet")
    sharded = data_set(function("is_right,bonus"), **{"env.data": tmp_path / "shards"}).train()
    assert sharded.episodes() == expected.episodes()


MARKERS = """
import functools, os

def worth(extra_info, points, **_):
    return [points * (extra_info[0]["tolerance"] is None)]

def judged(**_):
    return [len(os.environ["OPENAI_API_KEY"])]

both = [functools.partial(worth, points=1), functools.partial(worth, points=2)]
"""


def test_nulls_in_parquet_and_functions_of_one_name(data_set, tmp_path, monkeypatch):
    monkeypatch.setenv("TWINROLL_PYTHON", sys.executable)
    (tmp_path / "mine.py").write_text(MARKERS)
    marked = data_set(function("both", tmp_path / "mine.py"), **{"env.train_split": "verl"})
    rows = [{"prompt": "a", "extra_info": {"tolerance": x}} for x in (None, None, None, 0.5)]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "verl.parquet")
    (line,) = marked.train().metrics()
    assert (line["train/info/worth"], line["train/info/worth_2"]) == (0.75, 1.5)


def test_a_judge_is_told_how_to_get_its_key(data_set, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789abcdefghijklmnop")
    (tmp_path / "mine.py").write_text(MARKERS)
    judged = function("judged", tmp_path / "mine.py")
    assert "only with env.pass_variables" in data_set(judged).train(status=1).stderr
    trained = data_set(judged, **{"env.pass_variables": ["OPENAI_API_KEY"]}).train()
    assert trained.metrics()[0]["train/reward"] == 29


def test_skills_follow_the_token_that_opens_a_text(data_set, model_copy, tmp_path):
    bank = starting_from(bank_file(["Thing"]), tmp_path)
    settings = {"method": "d2skill", "model": model_copy("llama3"), "skills.min_similarity": -1}
    prompts = [
        turn["prompt"]
        for turn in data_set(function("is_right"), True, **settings, **bank).train().turns()
    ]
    assert any("Hints" in prompt for prompt in prompts)
    assert all(prompt.startswith("<|begin_of_text|>") for prompt in prompts)


def test_an_export_claims_no_prompt_of_twinrolls(data_set, tmp_path):
    run("export", data_set(function("is_right")).train().folder, tmp_path / "agent")
    env = json.loads((tmp_path / "agent/agent.json").read_bytes())["env"]
    assert (env["system"], env["action_tags"], env["stops"]) == (None, [], [])
    assert '"system"' not in (tmp_path / "agent/README.md").read_text()


def test_reward_functions_overlap_their_waits(data_set, tmp_path):
    (tmp_path / "met").mkdir()
    trained = data_set(function("meets_others", folder=tmp_path / "met", n=16)).train()
    assert [episode["reward"] for episode in trained.episodes()] == [1] * 16


def test_a_lack_of_descriptors_only_delays_a_job(data_set):
    played = data_set(function("dawdles")).train(under=["prlimit", "--nofile=48"])
    assert [episode["reward"] for episode in played.episodes()] == [1] * 16


def test_an_answer_that_hangs_its_checker_costs_only_itself(data_set):
    episodes = data_set(function("hangs_on_red"), **{"env.timeout_s": 2}).train().episodes()
    lost = [bool(episode.get("error")) for episode in episodes]
    assert any(lost) and lost == [episode["turns"][0]["response"] == "RED" for episode in episodes]


def test_a_reward_function_must_give_a_list(data_set):
    assert "scalar must give a list" in data_set(function("scalar")).train(status=1).stderr
