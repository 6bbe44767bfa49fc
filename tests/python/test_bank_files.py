"""skills.init, with the banks of other runs, of D2Skill's own code and of SkillRL."""

import json

import pytest
from program import ROOT, SHARED, cached_model

ONE_STEP = {"run.steps": 1, "eval.every": 0, "skills.frozen": True}


def skillrl_bank(name):
    path = SHARED / f"data/skills/skillrl_{name}.json"
    if not path.exists():
        pytest.skip(f"there is no {path}: set TWINROLL_SHARED")
    return path


def write(folder, bank):
    (folder / "bank.json").write_text(json.dumps(bank))
    return folder / "bank.json"


def skill(**members):
    return {"title": "t", "principle": "p", "retrieval_obs": "k", **members}


def test_what_the_authors_code_can_write_is_read(brief_run, tmp_path):
    """It stores a language model's JSON object as it comes, with its own figures added."""
    task_skills = [
        skill(skill_id="task_007", utility=0.5, retrieval_count=3, created_at_step=None),
        skill(skill_id=1, principle=["look", "take"], when_to_apply=None, similarity=0.8),
        skill(retrieval_obs=None),
    ]
    step_skills = [skill(skill_id="task_007", retrieval_obs="", when_to_apply="in the dark")]
    first = write(tmp_path, {"task_skills": task_skills, "step_skills": step_skills})
    bank = brief_run({**ONE_STEP, "skills.init": first}).train().bank(1)
    fields = ["skill_id", "principle", "retrieval_obs", "utility", "retrieval_count"]
    assert [[s[field] for field in fields] for s in bank["task_skills"] + bank["step_skills"]] == [
        ["task_007", "p", "k", 0.5, 3],
        ["1", '["look","take"]', "k", 0, 0],
        ["#3", "p", "p", 0, 0],
        ["task_007#4", "p", "in the dark", 0, 0],
    ]
    assert bank["next_id"] == 8


def test_the_steps_of_another_run_protect_nothing(brief_run, tmp_path):
    late = [skill(title=str(i), created_at_step=150, last_retrieval_step=160) for i in range(5)]
    first = write(tmp_path, {"task_skills": late, "step_skills": []})
    settings = {"skills.init": first, "skills.protect_steps": 2, "skills.reflect_groups": 0}
    trained = brief_run({**settings, "eval.every": 0}).train()
    assert [len(trained.bank(step)["task_skills"]) for step in (1, 2)] == [5, 2]
    assert all(s["last_retrieval_step"] <= 1 for s in trained.bank(1)["task_skills"])


def test_a_bank_serves_another_model_and_embedder(brief_run, tiny_model):
    maker = brief_run({"skills.capacity": 100, "env.max_turns": 4, "rollout.tasks": 3}).train()
    models = {"model": tiny_model("qwen2"), "skills.embedder": tiny_model("qwen3-embedding")}
    first = {
        "skills.init": maker.folder / "skills/step-000003.json",
        "skills.min_similarity": 0.9999,
    }
    user = brief_run(
        {**ONE_STEP, **models, **first, "env.max_turns": 4, "rollout.tasks": 3}
    ).train()

    skills = {s["skill_id"]: s for s in maker.bank(3)["step_skills"]}
    shown = [
        (skills[name], episode, turn)
        for episode in user.episodes()
        for turn in episode["turns"]
        for name in turn["step_skills"]
    ]
    assert shown
    for found, episode, turn in shown:
        assert found["retrieval_obs"].startswith(episode["task"])
        assert found["principle"] in turn["prompt"]


@pytest.mark.parametrize("name", ["alfworld", "webshop", "search"])
def test_all_of_a_skillrl_bank_is_kept_and_can_be_read_again(brief_run, name):
    theirs = json.loads(skillrl_bank(name).read_bytes())
    settings = {**ONE_STEP, "rollout.max_prompt_tokens": 3000, "skills.min_similarity": 1}
    settings |= {"skills.top_k": 1, "env.max_turns": 1}
    trained = brief_run({**settings, "skills.init": skillrl_bank(name)}).train()
    ours = trained.bank(1)
    categories = theirs.get("task_specific_skills") or theirs["query_type_skills"]
    assert [(s["retrieval_topic"], s["principle"]) for s in ours["task_skills"]] == [
        (category.replace("_", " "), s["principle"])
        for category, skills in categories.items()
        for s in skills
    ]
    assert [s["principle"] for s in ours["step_skills"]] == [
        *(s["principle"] for s in theirs["general_skills"]),
        *(f"{m['description']} {m['how_to_avoid']}" for m in theirs["common_mistakes"]),
    ]
    line = trained.metrics()[-1]
    assert line["skills/task_retrieved"] == line["skills/step_retrieved"] == 1
    again = brief_run({**settings, "skills.init": trained.folder / "skills/step-000001.json"})
    assert again.train().bank(1) == ours


def test_alfworld_tasks_find_their_skillrl_category(brief_run, alfworld_data):
    settings = {**ONE_STEP, "skills.init": skillrl_bank("alfworld"), "skills.min_similarity": 0.7}
    settings["skills.embedder"] = cached_model("sentence-transformers/all-MiniLM-L6-v2")
    settings |= {"env.data": alfworld_data, "env.max_turns": 1, "skills.pools": "task"}
    settings |= {"rollout.tasks": 54, "rollout.group": 2, "rollout.max_prompt_tokens": 2000}
    trained = brief_run({**settings, "train.minibatch_turns": 999})
    trained.config = ROOT / "configs/alfworld-small.json"
    found = {
        (episode["kind"], name[:3].replace("exa", "loo"))  # two categories for one kind of task
        for episode in trained.train().episodes()
        if episode["arm"] == "skill"
        for name in episode["task_skills"] or ["none"]
    }
    assert found == {(k, k[:3]) for k in ("pick", "pick2", "look", "clean", "heat", "cool")}


SKILLRL = {"general_skills": [], "task_specific_skills": {}}


@pytest.mark.parametrize(
    ("bank", "cause"),
    [
        ({"general_skills": []}, "needs an object of categories"),
        ({**SKILLRL, "general_skills": {}}, "general_skills must be a list"),
        ({**SKILLRL, "task_specific_skills": {"heat": [skill(), 3]}}, "heat[1] must be an object"),
        (
            {**SKILLRL, "common_mistakes": [{"description": "d"}]},
            "common_mistakes[0]: how_to_avoid is missing",
        ),
        ({**SKILLRL, "step_skills": []}, "it has both"),
        (
            {"task_skills": [skill(), {"title": "t"}], "step_skills": []},
            '[1]: skill "#2": principle is missing',
        ),
        ({"version": 1, "task_skills": [skill()], "step_skills": []}, "skill_id is missing"),
        ([skill()], "not a JSON object"),
    ],
)
def test_a_bad_bank_is_refused_with_its_place(brief_run, tmp_path, bank, cause):
    message = brief_run({"skills.init": write(tmp_path, bank)}).train(status=2).stderr
    assert "bank.json" in message and cause in message
