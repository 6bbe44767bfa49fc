"""The bank of method=fork: repeats are merged, and a task's own lesson stays with it."""

import json
import re

import pytest
from chat_server import ChatServer, completion
from program import run
from runs import game
from test_fork import FORK, all_twins

LEARNING = {**FORK, "run.steps": 3, "rollout.group": 2, "fork.twins": 4, "skills.prune_every": 0}


def skills_of(trained, step=3):
    return [*trained.bank(step)["task_skills"], *trained.bank(step)["step_skills"]]


def test_a_plan_that_two_tasks_share_is_one_skill_for_all(brief_run):
    trained = brief_run({**LEARNING, **game("Kitchen", "fork_games.py")}).train()
    plans = trained.bank(3)["task_skills"]
    assert sorted(plan["retrieval_topic"] for plan in plans) == ["serve cold", "serve hot"]
    assert not any("only_for" in plan for plan in plans)
    assert sum(line["skills/duplicates"] for line in trained.metrics()) > 8
    assert {twin.get("skill") for twin in all_twins(trained)} >= {
        plan["skill_id"] for plan in plans
    }


def test_an_answer_is_not_shown_on_another_question(brief_run, tmp_path):
    trained = brief_run({**LEARNING, **game("Quiz", "fork_games.py")}).train()
    skills = skills_of(trained)
    assert sum("say word" in skill["principle"] for skill in skills) > 4
    assert all(skill["only_for"] for skill in skills)
    assert trained.metrics()[-1]["fork/rescued"] < trained.metrics()[-1]["fork/groups"]
    assert not any("skill" in twin for twin in all_twins(trained))

    skill = skills[0]
    query = ["skills", "query", trained.folder, "--task", skill["retrieval_obs"], "--json"]
    for more, shown in ([], False), (["--id", skill["only_for"]], True):
        assert (
            skill["principle"] in (json.loads(run(*query, *more).stdout)["hints"] or "")
        ) == shown

    # Nor by another method, after a trip through SKILL.md. On its own question it is.
    run("skills", "export", trained.folder, tmp_path / "skills", "--format", "skill-md")
    settings = {**LEARNING, **game("Quiz", "fork_games.py"), "method": "d2skill", "run.steps": 4}
    again = brief_run(
        {**settings, "skills.init": tmp_path / "skills", "skills.frozen": True}
    ).train()
    owners = {skill["skill_id"]: skill["only_for"] for skill in skills}
    shown = [(owners[name], e["task_id"]) for e in again.episodes() for name in e["task_skills"]]
    assert shown and all(owner == task for owner, task in shown)


def test_answers_that_their_questions_list_are_no_pattern(brief_run):
    skills = skills_of(brief_run({**LEARNING, **game("Choice", "fork_games.py")}).train())
    assert len(skills) > 10
    assert all(skill["only_for"] == skill["origin"]["task_id"] for skill in skills)


@pytest.mark.parametrize(
    ("name", "principle", "gives_it_away"),
    [
        ("Quiz", "It was {0}.", True),
        ("Quiz", "Say a word, and no other.", False),
        ("Choice", "It was {0}.", True),
        ("Choice", "Answer with one that is listed.", False),
        ("Lookup", "It was {0}.", True),
        ("Lookup", "1. Search once. 2. Answer.", False),
    ],
)
def test_a_language_model_s_lesson_is_for_all_unless_it_gives_the_answer_away(
    brief_run, name, principle, gives_it_away
):
    def answer(request):
        word = re.search(r"Success:.*-> \w+ (\w+)", request.prompt, re.S)[1]
        text = principle.format(word.upper())
        skill = {"title": "Words", "principle": text, "when_to_apply": "Always."}
        return completion(json.dumps({"wrong_turn": 0, "task_skill": skill}))

    server = ChatServer()
    server.answer = answer
    settings = {
        "skills.reflector": "api",
        "api.url": server.url,
        "api.model": "m",
        "api.key_env": "",
    }
    settings |= {"run.steps": 1, "fork.twins": 10, "env.max_turns": 1, "rollout.tasks": 12}
    try:
        trained = brief_run({**LEARNING, **game(name, "fork_games.py"), **settings}).train()
    finally:
        server.close()
    n_asked = len(server.requests)
    assert len(trained.reflections(1)) == n_asked > 2
    scopes = ["only_for" in skill for skill in skills_of(trained, 1)]
    assert scopes == ([True] * n_asked if gives_it_away else [False])


def test_a_reflector_sees_a_win_without_its_loops(brief_run):
    settings = {
        "env.max_turns": 8,
        "run.steps": 1,
        "rollout.tasks": 12,
        "skills.reflect_groups": 12,
    }
    trained = brief_run({**LEARNING, **game("Ring", "fork_games.py"), **settings}).train()
    wins = [e for e in [*trained.episodes(), *all_twins(trained)] if e["success"]]
    assert max(win.get("turn", 0) + len(win["turns"]) for win in wins) > 5
    for skill in trained.bank(1)["task_skills"]:
        moves = skill["principle"].split(", ")
        assert moves.count("take") <= 1 and (len(moves) == 3 or "take" in moves)


def test_with_no_skills_to_try_nothing_is_reflected_on(brief_run):
    kitchen = {**LEARNING, **game("Kitchen", "fork_games.py"), "fork.skills": 0}
    trained = brief_run({**kitchen, "skills.embedder": "not/here"}).train()
    assert not skills_of(trained) and all_twins(trained)


def test_the_bank_can_be_turned_on_and_off_in_a_run(brief_run):
    trained = brief_run({**LEARNING, **game("Kitchen", "fork_games.py")})
    for step, n_skills in enumerate([0, 2, 0], 1):
        trained.train({"run.steps": step, "fork.skills": n_skills})
    assert not skills_of(trained, 1) and skills_of(trained, 3) == skills_of(trained, 2) != []
    assert skills_of(trained, 3)[0]["skill_id"] in run("skills", "list", trained.folder).stdout
