"""Folders of Agent Skills as banks."""

import json
import shutil

import pytest
from program import parse_lines, run
from runs import scripted_tasks

WARM = """---
name: warm-food
description: >
  Use when a chore asks
  for something hot.  # é
license: MIT
allowed-tools: [Read]
metadata: {author: me, more: {deep: 1}}
---
# Warm food

Pick it up.

---

Then heat it.
"""
WHEN = "Use when a chore asks for something hot.  # é"
UNUSED = dict.fromkeys(["utility", "retrieval_count", "last_retrieval_step", "created_at_step"], 0)
WARM_SKILL = {
    "pool": "task",
    "skill_id": "warm-food",
    "title": "Warm food",
    "principle": "Pick it up.\n\n---\n\nThen heat it.",
    "when_to_apply": WHEN,
    "retrieval_topic": WHEN,
    **UNUSED,
}


def write(folder, text, name="SKILL.md"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def skill_md(name, body="Do it.", more=""):
    return f"---\nname: {name}\ndescription: 'For: {name}'\n{more}---\n{body}"


def listed(path):
    return parse_lines(run("skills", "list", path, "--json").stdout)


@pytest.mark.parametrize(
    "saved",
    [
        WARM,
        "\ufeff" + WARM.replace("\n", "\r\n"),
        WARM.replace("\n", "\r"),
        "\n" + WARM.replace("---\n", "--- \n", 2).rstrip(),
    ],
    ids=["plain", "windows", "cr", "loose"],
)
def test_a_skill_is_the_same_however_it_is_saved_or_named(tmp_path, saved):
    file = write(tmp_path / "skills/warm-food", saved, "SKILL.MD")
    for path in (file, file.parent, file.parents[1]):
        assert listed(path) == [WARM_SKILL]


def test_each_skill_below_a_folder_is_found_once(tmp_path):
    write(tmp_path / "b", skill_md("b", body=""))
    write(tmp_path / "a/deep/Other Name", skill_md("a"), "skill.md")
    write(tmp_path / "c", skill_md("a", body="Again."))
    for ignored in ("b/references/x", ".git/x", "node_modules/x"):
        write(tmp_path / ignored, "no skill")
    write(tmp_path, "no skill", "README.md")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "d").symlink_to("b")
    assert [(s["skill_id"], s["title"], s["principle"]) for s in listed(tmp_path)] == [
        ("a", "a", "Do it."),
        ("b", "b", "For: b"),
        ("a#3", "a", "Again."),
    ]


def test_an_export_reads_back_with_its_edits(tmp_path):
    task = {"skill_id": "task_001", "title": "A *b*", "principle": "Pay $1 \\ [x] --- <y>"}
    task |= {"when_to_apply": "", "retrieval_topic": "pay", **UNUSED}
    step = {"skill_id": "step_002", "title": "T", "principle": "P", "when_to_apply": "W_"}
    step |= {**UNUSED, "utility": -0.25, "retrieval_count": 3}
    step |= {"retrieval_obs": "Pay.\n\nCurrent observation: A till."}
    bank = write(tmp_path, json.dumps({"task_skills": [task], "step_skills": [step]}), "bank.json")
    run("skills", "export", bank, tmp_path / "out", "--format=skill-md")
    assert listed(tmp_path / "out") == [{"pool": "task", **task}, {"pool": "step", **step}]

    file = tmp_path / "out/step-002-t/SKILL.md"
    file.write_text(file.read_text().replace("W\\_", "W\nand more") + "\nAlso this.\n")
    edited = {**step, "principle": "P Also this.", "when_to_apply": "W and more"}
    assert listed(file) == [{"pool": "step", **edited}]


def ours(member):
    return skill_md("a", more=f"metadata:\n  twinroll-version: 1\n  {member}\n")


BAD = {
    "must start with YAML front matter": "# Title\n",
    "no line of --- ends the front matter": "---\nname: a\ndescription: b\n----\n",
    'must be lines of "key: value"': "---\n---\n",
    "name is missing": "---\ndescription: b\n---\n",
    "description is missing": "---\nname: a\ndescription:\n---\n",
    "description is empty": "---\nname: a\ndescription: ' '\n---\n",
    "description must be a string": "---\nname: a\ndescription: [b]\n---\n",
    "line 4: name comes twice": skill_md("a", more="name: b\n"),
    "line 4: the front matter is not YAML: mapping values are not allowed in this context; put": (
        skill_md("a", more="use: when: ever\n")
    ),
    "the front matter is not YAML: control characters": skill_md("a\x1b"),
    "the front matter has more than 16384 bytes": skill_md("a", more="x: " + "[" * 20000 + "\n"),
    "1048576": skill_md("a", body="x" * (1 << 20)),
    "save it as UTF-8": WARM.encode("utf-16"),
    "not UTF-8 at byte": WARM.encode("latin-1"),
    'twinroll-version is "2"': ours("").replace("version: 1", "version: 2"),
    "twinroll-pool must be task or step": ours("twinroll-pool: both"),
    "twinroll-utility must be a number": ours("twinroll-utility: 0,5"),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_named_with_its_cause(tmp_path, cause):
    write(tmp_path / "a", WARM)
    file = write(tmp_path / "b", BAD[cause])
    message = run("skills", "list", tmp_path, status=2).stderr
    assert str(file) in message and cause in message


@pytest.fixture
def short_run(brief_run):
    settings = {**scripted_tasks("a"), "run.steps": 1, "eval.every": 0, "skills.frozen": True}
    return lambda folder: brief_run({**settings, "skills.init": folder})


def test_a_run_starts_from_a_folder_and_keeps_its_own_copy(short_run, tmp_path):
    write(tmp_path / "skills/warm-food", WARM)
    trained = short_run(tmp_path / "skills").train()
    assert "warning" not in trained.stderr
    shutil.rmtree(tmp_path / "skills")
    assert listed(trained.folder / "skills.init.json") == [WARM_SKILL]
    (*_, episode) = trained.train({"run.steps": 2}).episodes(2)
    assert "\n- Warm food: Pick it up.  ---  Then heat it." in episode["turns"][0]["prompt"]


def test_a_skill_that_may_not_fit_a_prompt_is_warned_of(short_run, tmp_path):
    write(tmp_path / "long", skill_md("long", body="Do it. " * 200))
    write(tmp_path / "short", skill_md("short"))
    message = run(*short_run(tmp_path).command(), "--dry-run").stderr
    assert message.count('1 skill(s), such as "long" of 1399 bytes') == 1


def test_a_folder_with_no_skill_is_refused(short_run, tmp_path):
    assert "a folder with no SKILL.md" in short_run(tmp_path).train(status=2).stderr
