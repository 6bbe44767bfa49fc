"""The native ALFWorld on games and ids that are broken, unsupported or past its limits."""

import json

import pytest
from alfworld_native import copy_game, game_path, play, replacing, task_ids

DOMAIN, PROBLEM, GRAMMAR = "pddl_domain", "pddl_problem", "grammar"
LOOK = "(atLocation ?a ?l)"  # the precondition of the first action
WELCOME = "-= Welcome"
PAIRS = " & ".join(f"objecttype({o}:object, {o}t:otype)" for o in "abcdefgh")
FIVE = "(?v ?w ?x ?y ?z - object)"


def numbered(pattern, count):
    return "".join(pattern.format(i) + " " for i in range(count))


REFUSALS = [
    ((DOMAIN, "(define", "define"), 'pddl_domain: line 4: expected "("'),
    ((DOMAIN, "(define", "((define"), 'a ")" is missing'),
    ((DOMAIN, "(:types", ") (:types"), 'line 10: text after the last ")"'),
    ((DOMAIN, LOOK, "(and " * 100000), "nest deeper than 64"),
    ((DOMAIN, LOOK, "()" * 600000), "more than 524288 words and lists"),
    ((DOMAIN, LOOK, "(and)" * 600), "more than 512 parts"),
    ((DOMAIN, LOOK, LOOK * 40), "more than 32 literals"),
    ((DOMAIN, LOOK, f"(or {LOOK} {LOOK})" * 20), "more than 32 alternatives"),
    ((DOMAIN, LOOK, f"(exists {FIVE} ())" * 3), "more than 16 variables"),
    ((DOMAIN, LOOK, f"(exists {FIVE} (not (= ?x ?x)))"), "more work than the limit"),
    ((DOMAIN, LOOK, f"(exists {FIVE} ())"), "more than 4096 moves"),
    ((DOMAIN, LOOK, "(forall (?o) (isHot ?o))"), 'action look: line 68: "forall" is neither'),
    ((DOMAIN, LOOK, f"(not (and {LOOK}))"), '"and" is neither'),
    ((DOMAIN, LOOK, "(atLocation ?a)"), "atlocation takes 2 arguments"),
    ((DOMAIN, LOOK, "(atLocation ?a ?x)"), '"?x" is not declared'),
    ((DOMAIN, "(checked ?l)", "(not (checked ?l))"), "effects may all be idle"),
    ((DOMAIN, "(?a - agent ?l", "(?a - object ?l"), "agent1, of type agent, as of type object"),
    ((DOMAIN, "(:types", "(:derived (a) (b)) (:types"), 'section ":derived" is not supported'),
    ((DOMAIN, "  rtype", numbered("t{}", 256)), "more than 256 types"),
    ((DOMAIN, "(full ?r", numbered("(p{})", 1024) + "(full ?r"), "more than 1024 predicates"),
    (
        (DOMAIN, "(:action help", numbered("(:action a{} :effect (and))", 256) + "(:action help"),
        "more than 256 actions",
    ),
    ((PROBLEM, "agent1 - agent", f"agent1 {'a' * 257} - agent"), "an id is up to 256"),
    ((GRAMMAR, WELCOME, numbered("{{v{}}}", 33)), "more than 32 names of variables"),
    ((GRAMMAR, WELCOME, "{a | " + "a() & " * 16 + "a()}"), "a query has more than 16 parts"),
    ((DOMAIN, "  rtype", "  rtype - otype"), "subtypes are not supported"),
    ((DOMAIN, "(full ?r", "(full ?a ?b ?c ?r"), "full has more than 3 arguments"),
    ((DOMAIN, "(:action help", "(:action look"), "action look is declared twice"),
    ((DOMAIN, "(:action help", "(:action hint"), "grammar: the domain's action hint is missing"),
    ((PROBLEM, "agent1 - agent", "agent1 - robot"), 'type "robot" is not declared'),
    ((PROBLEM, "agent1 - agent", "agent1 AGENT1 - agent"), "agent1 is declared twice"),
    ((PROBLEM, "agent1 - agent", "agent1 {é} - agent"), "an id is up to 256 of"),
    ((PROBLEM, "agent1 ", numbered("a{}", 20000)), "more than 16384 objects"),
    ((PROBLEM, "(:init", "(:init (opened nowhere)"), '"nowhere" is not declared'),
    ((PROBLEM, "(:init", "(:init (= (total-cost) 0.5)"), "only whole numbers"),
    ((PROBLEM, "(:goal", "(:goal ()"), "pddl_problem: expected a :goal with one condition"),
    ((GRAMMAR, "action help", "acton help"), "expected grammar or action"),
    ((GRAMMAR, '"intro": [', '"intro" ['), "from line 1: in the block: not valid JSON at line 3"),
    ((GRAMMAR, WELCOME, "{o.name.upper()}"), 'rule "intro": unsupported text at ".upper()}'),
    ((GRAMMAR, WELCOME, "{o.adj}"), "o.adj is not supported"),
    ((GRAMMAR, WELCOME, "{o.name}"), 'variable "o" has no value'),
    ((GRAMMAR, WELCOME, "#outro#"), 'rule "outro" is not defined'),
    ((GRAMMAR, WELCOME, "#intro#"), "rules nest deeper than 32"),
    ((GRAMMAR, WELCOME, "{o | ison(o:object)}"), "a query of ison is not supported"),
    ((GRAMMAR, WELCOME, "{o | not_iscool(o:object)}"), "a query of not_iscool is not supported"),
    (
        (GRAMMAR, WELCOME, "{'%s' | objecttype(o:object, t:otype)}" % ("x" * 50000)),
        "262144 bytes of text",
    ),
    ((GRAMMAR, WELCOME, "{a | " + PAIRS + "}"), "more than 4096 matches"),
    ((GRAMMAR, WELCOME, "{a | " + PAIRS + " & never(a:object)}"), "a turn takes more work"),
    ((GRAMMAR, WELCOME, "x" * 300000), "grammar is above the limit"),
    ((GRAMMAR, "Your task is to", "Do"), 'the first text has no "Your task is to: "'),
]


@pytest.fixture
def task_id(alfworld_data):
    return task_ids(alfworld_data, "valid_seen")[0]


@pytest.mark.parametrize(("edit", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_a_refusal_names_the_file_and_the_cause(alfworld_data, task_id, tmp_path, edit, cause):
    path = copy_game(alfworld_data, task_id, tmp_path, replacing(edit))
    message = play(tmp_path, task_id, status=1)
    assert str(path) in message
    assert cause in message


def test_a_command_with_two_meanings_is_refused(alfworld_data, task_id, tmp_path):
    edit = (GRAMMAR, 'template :: "inventory"', 'template :: "look"')
    copy_game(alfworld_data, task_id, tmp_path, replacing(edit))
    assert '"look" has several meanings' in play(tmp_path, task_id, ["look"], status=1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not valid JSON"),
        (b"[]", "is not a JSON object"),
        (b'{"pddl_domain": 1}', '"pddl_domain" is missing or is not a string'),
        (b'{"a": "\xff"}', "not UTF-8"),
        pytest.param(b" " * (2**23 + 1), "above the limit", id="large"),
    ],
)
def test_a_file_that_is_no_game_is_refused(alfworld_data, task_id, tmp_path, content, cause):
    path = copy_game(alfworld_data, task_id, tmp_path)
    path.write_bytes(content)
    message = play(tmp_path, task_id, status=1)
    assert str(path) in message
    assert cause in message


def test_a_file_saved_by_an_editor_plays_alike(alfworld_data, task_id, tmp_path):
    game = json.loads(game_path(alfworld_data, task_id).read_text())
    data = tmp_path / "my games é"
    text = json.dumps(
        game | {k: game[k].replace("\n", "\r\n") for k in (DOMAIN, PROBLEM)}, indent=2
    )
    copy_game(alfworld_data, task_id, data).write_text(text, encoding="utf-8-sig", newline="\r\n")
    turns = play(data, task_id, game["walkthrough"])
    assert turns == play(alfworld_data, task_id, game["walkthrough"])
    assert turns[-1]["success"]


def test_ids_name_only_folders_below_the_root(alfworld_data, task_id):
    absolute = game_path(alfworld_data, task_id).parent
    for other in ("valid_seen", "", f"../json_2.1.1/{task_id}", absolute, "x" * 5000):
        assert "unknown task" in play(alfworld_data, other, status=2)
