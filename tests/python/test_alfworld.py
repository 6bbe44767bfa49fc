"""The native ALFWorld against the official package, byte for byte."""

import pytest
from alfworld_native import copy_game, game_path, play, replacing, task_ids
from alfworld_traces import deep_scripts, official_traces, old_release, usual_scripts
from program import full_only

VERBS = {"go", "open", "close", "take", "examine", "use", "heat", "cool", "clean", "slice", "look"}
VERBS |= {"inventory", "move", "help"}


def compare(data, scripts):
    """Plays the scripts of each task on both engines, and gives the official episodes of each."""
    jobs = [(game_path(data, task_id), scripts[task_id]) for task_id in scripts]
    traces = list(official_traces(jobs))
    for task_id, episodes in zip(scripts, traces, strict=True):
        for official in episodes:
            native = play(data, task_id, [turn["action"] for turn in official[1:]])
            native[0]["observation"] += f"\n\nYour task is to: {native[0]['task']}"
            for ours, theirs in zip(native, official, strict=True):
                won = theirs["won"]
                expected = {key: theirs[key] for key in ("observation", "actions")}
                expected |= {"reward": 10 * won, "done": won, "success": won}
                assert {key: ours[key] for key in expected} == expected, (task_id, theirs["action"])
    return traces


def verbs_used(traces):
    turns = (turn for episodes in traces for turns in episodes for turn in turns[1:])
    return {t["action"].split()[0] for t in turns if t["observation"] != "Nothing happens."}


def walkthroughs_win(traces):
    return all(episodes[0][-1]["won"] for episodes in traces)


def test_a_few_games_agree(alfworld_data):
    kitchen = task_ids(alfworld_data, "valid_unseen")[90]
    bedroom = task_ids(alfworld_data, "train")[0]
    scripts = {kitchen: usual_scripts(kitchen) + deep_scripts(kitchen, 40)}
    assert walkthroughs_win(compare(alfworld_data, scripts | {bedroom: usual_scripts(bedroom)}))


@full_only
def test_all_games_agree(alfworld_data):
    ids = task_ids(alfworld_data)
    assert len(ids) == 528
    assert walkthroughs_win(compare(alfworld_data, {i: usual_scripts(i) for i in ids}))


@full_only
def test_deep_play_agrees(alfworld_data):
    traces = compare(alfworld_data, {i: deep_scripts(i) for i in task_ids(alfworld_data)[::15]})
    assert verbs_used(traces) == VERBS


@pytest.mark.parametrize("stride", [528, pytest.param(44, marks=full_only)])
def test_the_old_release_agrees(alfworld_data, tmp_path, stride):
    ids = task_ids(alfworld_data)[7::stride]
    for task_id in ids:
        copy_game(alfworld_data, task_id, tmp_path, old_release)
    traces = compare(tmp_path, {i: usual_scripts(i) + deep_scripts(i, 30) for i in ids})
    assert walkthroughs_win(traces)
    assert "put" in verbs_used(traces)
    assert "You arrive at loc " in str(traces)


# Each is a game unlike any at hand, so it agrees only if behaviour follows from the file.
VARIANTS = {
    "rules": replacing(
        ("pddl_domain", "(?l - location, ?r", "(?l - location ?r"),
        ("pddl_domain", "(not (holdsAny ?a))  ;", ";"),
        ("pddl_domain", "(opened ?r)\n                (checked ?r)", "(opened ?r) (full ?r)"),
        ("pddl_domain", "(canContain ?rt ?ot)", "(or (full ?r) (not (canContain ?rt ?ot)))"),
        ("pddl_problem", "(:init", "(:init (= (total-cost) 0)"),
        ("pddl_problem", "(:goal", "(:goal (or (and (holdsAny agent1) (not (holdsAny agent1)))"),
        ("pddl_problem", "\n            )\n", "))"),
    ),
    "words": replacing(
        ("grammar", '"open {r}"', "\"pry {r.definite + ' ' + r.name} open\""),
        ("grammar", "You pick up the {o.name}", '  You \\"seize\\" {o.id} (é)'),
        ("grammar", "You close the {r.name}.", "Shut; this is dropped."),
        ("grammar", '"rhs": ", and "', '"rhs": "/"'),
        (
            "grammar",
            "#examineReceptacle.feedback#",
            "#look.feedback# {r.name | opened(r:receptacle)}",
        ),
        ("grammar", "#look-variations#.", "[{x.name | not_opened(x:receptacle)}]."),
        ("grammar", "holdsany(a:agent)", "not_inreceptacle(x:object, y:receptacle)"),
    ),
}


@full_only
@pytest.mark.parametrize("variant", VARIANTS)
def test_changed_games_agree(alfworld_data, tmp_path, variant):
    task_id = task_ids(alfworld_data, "valid_unseen")[90]
    copy_game(alfworld_data, task_id, tmp_path, VARIANTS[variant])
    script = deep_scripts(variant, 150)[0][1:]
    for move in script[::5]:
        move["prefer"] = ["pry", "close", "inventory"]
    traces = compare(tmp_path, {task_id: [script]})
    assert {"take", "close", "examine", "inventory"} <= verbs_used(traces)
