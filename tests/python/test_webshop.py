"""The WebShop worker, on the official code at $TWINROLL_WEBSHOP and the 1,000 products."""

import codecs
import gzip
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from program import ROOT, SHARED, cached_model, full_only, run
from runs import Run
from worker_client import Worker, installed_python

CONFIG = ROOT / "configs/webshop-small.json"
DATA = SHARED / "data/webshop"


@pytest.fixture(scope="module")
def code():
    installed_python("webshop")
    if not os.environ.get("TWINROLL_WEBSHOP"):
        pytest.skip("no WebShop code: set TWINROLL_WEBSHOP to a checkout of it")
    if not DATA.exists():
        pytest.skip(f"no WebShop products at {DATA}: set TWINROLL_SHARED")
    return Path(os.environ["TWINROLL_WEBSHOP"]).absolute()


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def worker(code, tmp_path_factory):
    before = files_in(code)
    cache = tmp_path_factory.mktemp("my cache é")
    with Worker("webshop", webshop_code=code, data=DATA, cache=cache) as started:
        assert "error" not in started.greeting, started.greeting
        yield started
    assert files_in(code) == before


def solution(worker, goal):
    """Finds the product that a goal was made from, by its instruction, and buys it as wished."""
    task = worker.play(goal, [])[0]["task"]
    wishes = json.loads((DATA / "items_ins_v2_1000.json").read_bytes())
    matching = [
        key for key, item in wishes.items() if task.startswith(item.get("instruction", "?"))
    ]
    code = max(matching, key=lambda key: len(wishes[key]["instruction"]))
    products = json.loads(gzip.decompress((DATA / "items_shuffle_1000.json.gz").read_bytes()))
    name = next(product["name"] for product in products if product["asin"] == code)
    options = re.findall(r"(?: with|, and) [a-z ]+: (.+?)(?=, and [a-z ]+:|, and price|$)", task)
    query = re.sub(r"[][]", " ", name)
    return [f"search[{query}]", *(f"click[{x}]" for x in (code.lower(), *options, "buy now"))]


def test_the_splits_are_the_papers(worker):
    assert worker.tasks("validation") == [str(n) for n in range(500)]
    assert worker.tasks("train") == [str(n) for n in range(500, 6910)]
    for task_id in ("6910", "-1", "shirt", "1" * 5000):
        assert worker.ask("reset", episode=-1, task_id=task_id, seed=0)["unknown_task"]


def test_shoppers_with_one_goal_score_apart(worker):
    actions = solution(worker, "0")
    hasty = [*actions[:2], actions[-1]]
    won, partly, again = worker.play_in_turns([("0", actions), ("0", hasty), ("0", actions)])
    assert won == again
    assert all(
        action in turn["actions"] for action, turn in zip(actions[1:], won[1:], strict=False)
    )
    assert [won[-1][key] for key in ("reward", "score", "done", "success")] == [10, 100, True, True]
    # Three attributes and the price are met, and the one option is not.
    assert [partly[-1][key] for key in ("reward", "score", "success")] == [0, 80, False]
    assert won[0]["kind"] == "garden" and won[0]["actions"] == []
    assert not any(won[0]["task"] in turn["observation"] for turn in won)


@pytest.mark.parametrize(
    "query", ["<r>", "<a> soft", "<c>", "the", "😀 \ufffd", 'a" OR (b:* {{7*7}}', "<b>x</b>"]
)
def test_a_query_stays_text(worker, query):
    first, second = worker.play_in_turns([("7", [f"search[{query}]"])] * 2)
    assert first == second and "Total results" in first[1]["observation"]


def test_an_action_that_the_page_does_not_take_changes_nothing(worker):
    start, *others = worker.play("7", ["", "dance", "click[buy now]", "search[]"])
    assert all(turn["observation"] == start["observation"] and not turn["done"] for turn in others)


@full_only
def test_another_process_has_the_same_goals_prices_and_results(worker, code, tmp_path):
    """It reads the files unzipped and with a byte-order mark, and builds an index of its own."""
    data = shutil.copytree(DATA, tmp_path / "my data é", copy_function=shutil.copyfile)
    packed = data / "items_shuffle_1000.json.gz"
    packed.with_suffix("").write_bytes(codecs.BOM_UTF8 + gzip.decompress(packed.read_bytes()))
    packed.unlink()
    games = [(str(goal), solution(worker, str(goal))) for goal in range(1, 6910, 400)]
    with Worker("webshop", webshop_code=code, data=data, cache=tmp_path) as other:
        played = other.play_in_turns(games)
    assert played == [worker.play(*game) for game in games]
    assert all(turns[-1]["done"] for turns in played)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [([], "needs webshop.code"), ([f"webshop.code={ROOT}"], "has no web_agent_site/envs/")],
)
def test_says_that_it_needs_a_checkout(settings, cause):
    installed_python("webshop")
    assert cause in run("play", CONFIG, *settings, "--list", status=2).stderr


@full_only
def test_bad_data_is_named(code, tmp_path):
    command = ["play", CONFIG, f"webshop.code={code}", f"env.data={tmp_path}", "--list"]
    assert "must hold WebShop's items_shuffle_1000.json" in run(*command, status=2).stderr
    for name in ("items_shuffle_1000", "items_ins_v2_1000", "items_human_ins"):
        (tmp_path / f"{name}.json").write_text("[\n{")
    assert re.search("items_shuffle_1000.json: .* line 2", run(*command, status=2).stderr)


@full_only
def test_the_small_config_completes_its_steps(code, tmp_path):
    cached_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    cached_model("sentence-transformers/all-MiniLM-L6-v2")
    run("train", CONFIG, f"run.dir={tmp_path}", f"webshop.code={code}", f"env.data={DATA}")
    trained = Run(tmp_path, {})
    assert not any("error" in episode for episode in trained.episodes())
    assert all(line["policy/updates"] > 0 for line in trained.metrics()[1:])
    assert trained.metrics()[-1]["val/errors"] == 0
