"""hook.advantage: what a Python function sees, what its answer does, and how it may fail."""

import os
import sys
from pathlib import Path

import pytest
from hooks import own, with_twins
from program import ROOT, parse_lines, run
from runs import arguments, game
from trail_runs import on_trail

HOOKS, EXAMPLE = Path(__file__).with_name("hooks.py"), ROOT / "examples/advantage_hook.py"
BASE = {**on_trail(), "method": "grpo", "rollout.tasks": 3, "run.steps": 2}
BASE |= {"tips.share": 1, "tips.max_tokens": 2, "tips.min_similarity": -1}
# In two turns few rollouts win, so that groups are forked.
FORK = {**BASE, "method": "fork", "env.max_turns": 2, "rollout.group": 2, "rollout.tasks": 6}


def hook(name, path=HOOKS):
    return {"hook.advantage": f"{path}:{name}", "hook.python": sys.executable}


def without_hook(results):
    files, lines = results
    return files, [{k: v for k, v in line.items() if k != "hook/dropped"} for line in lines]


@pytest.fixture(scope="module")
def plain(brief_run):
    return brief_run(BASE).train()


@pytest.mark.parametrize(
    "changes",
    [{}, game("Judge"), *({"method": method} for method in ("d2skill", "empo2", "hybrid"))],
    ids=["grpo", "invalid turns", "d2skill", "empo2", "hybrid"],
)
def test_the_example_that_recomputes_grpo_gives_the_engine_s_run(brief_run, changes):
    settings = {**BASE, **changes}
    engine = brief_run(settings).train()
    assert any(turn["advantage"] for turn in engine.turns())
    # The engine now computes other advantages, so only the function's can give that run.
    hooked = brief_run({**settings, **hook("grpo", EXAMPLE), "train.advantage": "graph"}).train()
    assert without_hook(hooked.results()) == engine.results()


def test_one_process_sees_each_group_as_the_log_has_it(brief_run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK_LOG", str(tmp_path / "log"))
    settings = {**FORK, "train.filter_groups": True}
    hooked = brief_run({**settings, **hook("echo")}).train()
    assert without_hook(hooked.results()) == brief_run(settings).train().results()
    calls = parse_lines((tmp_path / "log").read_text())
    logged = [{**e, "step": step} for step in (1, 2) for e in hooked.episodes(step)]
    seen = [episode for call in calls for episode in call["episodes"]]
    assert seen == [episode for episode in logged if "discarded" not in episode] != logged
    assert any("twins" in episode for episode in seen)
    assert len(calls) == 12 and len({call["pid"] for call in calls}) == 1


def test_each_turn_of_a_rollout_or_a_kept_twin_gets_its_own_advantage(brief_run):
    trained = brief_run({**FORK, **hook("numbered"), "train.minibatch_turns": 1000}).train()
    played = with_twins(trained.episodes())
    assert {one.get("kept") for one in played} == {None, True, False}
    for one in played:
        given = [one["rollout"] + 1 + t / 8 for t in range(len(one["turns"]))]
        assert own(one) == (given if one.get("kept", True) else [0] * len(given))


def test_a_turn_that_fork_skips_is_trained_once_it_has_an_advantage(brief_run):
    settings = {**FORK, **game("Digits", pay=[0, 0]), "run.steps": 1}
    assert brief_run(settings).train().metrics()[0]["policy/updates"] == 0
    assert brief_run({**settings, **hook("numbered")}).train().metrics()[0]["policy/updates"] > 0


@pytest.mark.parametrize("name", ["drop_others", "mask_others"])
def test_what_is_dropped_or_masked_counts_for_nothing(brief_run, name):
    settings = {**BASE, "run.steps": 1}
    hooked, alone = brief_run({**settings, **hook(name)}), brief_run(settings)
    weights = "checkpoints/step-000001/adapter_model.safetensors"
    assert hooked.train().files()[weights] == alone.train({"rollout.tasks": 1}).files()[weights]
    drops = name == "drop_others"
    assert hooked.metrics()[0]["hook/dropped"] == 2 * drops
    assert all(("discarded" in e) == (drops and e["group"] > 0) for e in hooked.episodes())


def test_dropping_everything_is_warned_of(brief_run):
    trained = brief_run({**BASE, **hook("drop_all")}).train()
    assert "None for every group, so step 2 trains nothing" in trained.stderr
    assert trained.metrics()[-1]["policy/updates"] == 0


def test_the_other_example_prefers_short_wins(brief_run):
    settings = {**BASE, "rollout.group": 16, "run.steps": 1}
    runs = [brief_run({**settings, **more}).train() for more in (hook("prefer_short", EXAMPLE), {})]
    pairs = zip(runs[0].episodes(), runs[1].episodes(), strict=True)
    costs = {(len(a["turns"]), round(own(b)[0] - own(a)[0], 3)) for a, b in pairs if a["success"]}
    assert costs >= {(2, 0), (3, 0.1)}


NOISY = """
import random
import numpy as np

def f(episodes):
    noise = np.random.default_rng().random(len(episodes))
    return noise + np.random.rand() + random.random() + random.Random().random()
"""


def test_random_draws_survive_resuming_and_ranks(brief_run, tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    settings = {**BASE, **hook("f", tmp_path / "noisy.py")}
    whole = brief_run(settings).train()
    assert len({turn["advantage"] for turn in whole.turns()}) == len(whole.episodes())
    assert brief_run(settings).train({"run.steps": 1}).train().results() == whole.results()
    shared = brief_run(settings).train({"run.steps": 1}).train({"gpus": 2})
    assert shared.episodes() == whole.episodes()


def test_prints_are_logged_and_the_key_is_withheld(brief_run, plain):
    key = "sk-test-8f3kq0zv7xw2m5n9b1c4"
    variables = {**os.environ, "OPENAI_API_KEY": key, "COPY": f"Bearer {key}", "OTHER": "seen"}
    passed = {"env.pass_variables": ["OPENAI_API_KEY", "COPY"]}
    trained = brief_run({**BASE, **hook("chatty"), **passed}).train(env=variables)
    assert trained.stderr.count("hook: said None None seen\n") == 6
    assert without_hook(trained.results()) == plain.results()


@pytest.mark.parametrize(
    ("name", "cause", "more"),
    [
        ("raises", "KeyError: 'nothing' (hooks.py:", {}),
        ("raises", "KeyError: 'nothing' (hooks.py:", {"gpus": 2}),
        ("exits", "the worker exited with status 1; its stderr ends:\ngave up", {}),
        ("hangs", "the worker gave no reply within 5 s (hook.timeout_s)", {"hook.timeout_s": 5}),
        ("no_list", "expected None or a list, not {'a': 1}", {}),
        ("too_few", "expected an item for each of its 4 rollouts, not 1 items", {}),
        ("too_long", "rollout 0: expected an advantage for each of its", {}),
        ("nan", "rollout 0: turns[0]: expected None or a number from -1e12 to 1e12, not nan", {}),
        ("huge", "rollout 0: expected None or a number from -1e12 to 1e12, not 1e+30", {}),
        ("text", "rollout 0: expected None or a number from -1e12 to 1e12, not '1'", {}),
    ],
)
def test_a_fault_is_named_and_loses_no_step(brief_run, plain, name, cause, more):
    broken = brief_run({**BASE, "run.save_every": 0}).train({**hook(name), **more}, status=1)
    assert f"in step 2: hook.advantage, on group 1: {cause}" in broken.stderr
    assert broken.saved_steps() == [1] and broken.last_step() == 1
    if "gpus" not in more:
        assert without_hook(broken.train({"hook.advantage": ""}).results()) == plain.results()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"hook.advantage": HOOKS}, "expected FILE.py:FUNCTION"),
        (hook("f", "none.py"), "there is no file"),
        (hook("ecco"), "has no function ecco; it has own, with_twins, echo"),
        (hook("two_arguments"), "must take one argument"),
        ({**hook("echo"), "hook.python": "/no/python"}, "cannot run /no/python"),
        (hook("f", "needs.py"), "name it in hook.python"),
        (hook("f", "typo.py"), "SyntaxError"),
    ],
)
def test_a_hook_that_cannot_load_is_refused(brief_run, tmp_path, settings, cause):
    (tmp_path / "needs.py").write_text("import no_such_package")
    (tmp_path / "typo.py").write_text("def f(:")
    refused = brief_run({**BASE, **settings, "env.workdir": tmp_path}).train(status=2)
    assert "hook.advantage: " in refused.stderr and cause in refused.stderr
    assert not refused.folder.exists()
    assert cause in run("doctor", refused.config, *arguments(refused.settings), status=1).stdout


def test_an_edit_is_noticed_and_only_training_needs_the_file(brief_run, tmp_path):
    path = tmp_path / "idea.py"
    path.write_text("def f(episodes): return [1] * len(episodes)")
    trained = brief_run({**BASE, **hook("f", "idea.py"), "run.steps": 1}).train(cwd=tmp_path)
    said = run("doctor", trained.folder / "config.json").stdout
    assert any(line.split() == ["ok", "hook", "idea.py:f"] for line in said.splitlines())
    assert "hook's code" not in trained.train({"run.steps": 2}).stderr
    path.write_text("def f(episodes): return [-1] * len(episodes)")
    assert f"the hook's code in {path} has changed" in trained.train({"run.steps": 3}).stderr
    assert {turn["advantage"] for e in trained.episodes(3) for turn in e["turns"]} == {-1}
    path.unlink()
    run("eval", trained.folder)
