"""`twinroll skills`, against what a run recorded and against other programs' parsers."""

import csv
import json
import math
import os
import pty
import re
import resource
import shutil
import signal
import subprocess
import termios
import unicodedata

import pytest
import yaml
from markdown_it import MarkdownIt
from program import BUILD, parse_lines, run, run_lines
from runs import arguments, scripted_tasks
from trail_runs import key_of, tips_file

N_STEPS = 5
POOLS = ("task", "step")
RULES = {"skills.top_k": 1, "skills.candidates": 2, "skills.ucb": 0.3}
IMPORTED = {"skill_id": "old", "title": "t", "principle": "p", "retrieval_obs": "walk a"}
ORIGIN = {"reflector": "api", "task_id": "elsewhere", "group": 1, "failed_rollout": 2}


def skills(*args, **options):
    return run("skills", *args, **options).stdout


def refusal(*args, status=2, **options):
    result = run("skills", *args, status=status, **options)
    assert not result.stdout
    return result.stderr


def write_bank(path, task_skills=(), step_skills=()):
    pools = {"task_skills": list(task_skills), "step_skills": list(step_skills)}
    path.write_text(json.dumps({"version": 1, **pools}))
    return path


def by_id(bank):
    return {s["skill_id"]: {"pool": pool, **s} for pool in POOLS for s in bank[f"{pool}_skills"]}


@pytest.fixture(scope="module")
def trained(brief_run, tmp_path_factory):
    """Skills are imported, written, credited and pruned."""
    old = {**IMPORTED, "created_at_step": 9, "origin": ORIGIN}
    settings = {"skills.init": write_bank(tmp_path_factory.mktemp("bank") / "first.json", [old])}
    settings |= {**scripted_tasks("a", "b", "hostile", "flat", "long"), **RULES}
    settings |= {"run.steps": N_STEPS, "rollout.tasks": 4, "eval.every": 0}
    settings |= {"skills.reflect_below": 2, "skills.capacity": 4, "skills.protect_steps": 1}
    return brief_run({**settings, "train.minibatch_turns": 99}).train()


@pytest.fixture(scope="module")
def banks(trained):
    return {step: by_id(trained.bank(step)) for step in range(1, N_STEPS + 1)}


def test_list_goes_by_pool_and_utility(trained, banks):
    expected = sorted(banks[N_STEPS].values(), key=lambda s: (s["pool"] == "step", -s["utility"]))
    assert expected != list(banks[N_STEPS].values())
    assert parse_lines(skills("list", trained.folder, "--json")) == expected
    rows = re.findall(
        r"(?m)^  (\S+) +(-?\d\.\d+) +(\d+) +(\d+)  (.*)", skills("list", trained.folder)
    )
    assert rows == [
        (
            s["skill_id"],
            f"{s['utility']:.3f}",
            str(s["retrieval_count"]),
            str(s["created_at_step"]),
            f"{s['title']}: {s['principle']}",
        )
        for s in expected
    ]


def test_a_step_a_checkpoint_and_a_file_name_the_same_bank(trained, banks, tmp_path):
    copy = shutil.copytree(trained.checkpoint(2), tmp_path / "copy")
    file = trained.folder / "skills/step-000002.json"
    for source in ([trained.folder, "--step=2"], [trained.checkpoint(2)], [copy], [file]):
        listed = parse_lines(skills("list", *source, "--json"))
        assert {s["skill_id"]: s for s in listed} == banks[2] != banks[N_STEPS]
    (copy / "memory.json").write_text((copy / "memory.json").read_text().replace("walk", "talk"))
    assert "is damaged" in refusal("list", copy)


def test_best_has_its_runs_history_after_a_copy_that_followed_the_link(trained, tmp_path):
    copy = shutil.copytree(trained.folder, tmp_path / "copy")
    best = shutil.copytree(trained.checkpoint(2), copy / "best")
    assert skills("show", best, "old") == skills("show", copy, "old", "--step", 2)


def test_an_origin_names_the_episodes_that_the_reflector_read(trained, banks):
    written = {name: s for bank in banks.values() for name, s in bank.items() if name != "old"}
    for skill in written.values():
        origin, episodes = skill["origin"], trained.episodes(skill["created_at_step"])
        group = [episode for episode in episodes if episode["group"] == origin["group"]]
        failure = next(e for e in group if e["arm"] == "skill" and not e["success"])
        success = next((e["rollout"] for e in group if e["success"]), None)
        assert origin["failed_rollout"] == failure["rollout"]
        assert origin.get("successful_rollout") == success
        assert (origin["task_id"], origin["reflector"]) == (failure["task_id"], "contrast")
        if skill["pool"] == "step":
            seen = failure["turns"][origin["wrong_turn"] - 1]["observation"]
            assert skill["retrieval_obs"] == key_of(failure["task"], seen)
    assert {"successful_rollout" in s["origin"] for s in written.values()} == {True, False}


def test_show_gives_a_twin_the_actions_that_it_replayed(trained, tmp_path):
    def turns(actions):
        return [{"action": action} for action in actions]

    copy = shutil.copytree(trained.folder, tmp_path / "copy")
    twins = [
        {"rollout": 4, "parent": 0, "turn": 1, "turns": turns("xyz")},
        {"rollout": 5, "parent": 4, "turn": 2, "turns": turns("w")},
    ]
    line = {"group": 1, "rollout": 0, "turns": turns("abc"), "twins": twins}
    (copy / f"episodes/step-{N_STEPS:06}.jsonl").write_text(json.dumps(line))
    origin = {**ORIGIN, "failed_rollout": 4, "successful_rollout": 5}
    skill = {**IMPORTED, "skill_id": "new", "created_at_step": N_STEPS, "origin": origin}
    write_bank(copy / f"skills/step-{N_STEPS:06}.json", [skill])
    shown = re.findall(r"(?m)^ +(\d)\. (.)$", skills("show", copy, "new"))
    assert " ".join(map("".join, shown)) == "1a 2x 3y 4z 1a 2x 3w"


def test_show_follows_each_skill_from_its_creation_to_its_pruning(trained, banks):
    pruned = {}
    for name in {name for bank in banks.values() for name in bank}:
        steps = [step for step, bank in banks.items() if name in bank]
        shown = json.loads(skills("show", trained.folder, name, "--json"))
        assert banks[steps[-1]][name].items() <= shown.items()
        assert shown["history"] == [
            {
                "step": step,
                **{key: banks[step][name][key] for key in ("utility", "retrieval_count")},
            }
            for step in steps
        ]
        assert shown["imported"] == (name == "old") == ("origin" not in shown)
        assert shown.get("pruned_by_step", N_STEPS + 1) == steps[-1] + 1
        pruned |= {name: steps[-1] + 1} if steps[-1] < N_STEPS else {}
    name, step = min(pruned.items())
    assert f"Pruned     in step {step}\n" in skills("show", trained.folder, name)
    assert "Pruned" not in skills("show", trained.checkpoint(step - 1), name)
    assert f"skills.init={trained.settings['skills.init']}\n" in skills(
        "show", trained.folder, "old"
    )


def test_show_prints_both_episodes_and_the_steps_that_moved_it(trained, banks):
    drawn = [s for s in banks[N_STEPS].values() if "successful_rollout" in s.get("origin", {})]
    skill = max((s for s in drawn if s["pool"] == "step"), key=lambda s: s["retrieval_count"])
    name, origin = skill["skill_id"], skill["origin"]
    text = skills("show", trained.folder, name)
    log = trained.folder / f"episodes/step-{skill['created_at_step']:06}.jsonl"
    assert f"group {origin['group']} in {log}\n" in text
    found = re.findall(r"(Failure|Success) +rollout (\d+), on line (\d+).*((?:\n  .*)+)", text)
    assert [int(f[1]) for f in found] == [origin["failed_rollout"], origin["successful_rollout"]]
    for label, rollout, line, turns in found:
        episode = parse_lines(log.read_text())[int(line) - 1]
        assert (episode["group"], episode["rollout"]) == (origin["group"], int(rollout))
        assert re.findall(r"\d\. (.*)", turns) == [turn["action"] for turn in episode["turns"]]
        marked = [str(origin["wrong_turn"])] if label == "Failure" else []
        assert re.findall(r"> +(\d)\.", turns) == marked

    rows = dict(re.findall(r"(?m)^ +(\d) +(-?\d\.\d{3}) ", text))
    moved = {
        bank[name]["retrieval_count"]: n for n, bank in reversed(banks.items()) if name in bank
    }
    assert len(moved) > 1
    assert rows == {str(n): f"{banks[n][name]['utility']:.3f}" for n in (*moved.values(), N_STEPS)}


def test_show_tells_what_it_can_with_less(trained, banks, tmp_path):
    skill = next(s for s in banks[1].values() if "origin" in s)
    name, origin = skill["skill_id"], skill["origin"]
    alone = skills("show", trained.folder / "skills/step-000001.json", name)
    assert f"Task       {origin['task_id']}\n" in alone and "on line" not in alone

    copy = shutil.copytree(trained.folder, tmp_path / "copy")
    for path in copy.glob("skills/*"):
        path.write_text(path.read_text().replace('"origin"', '"other"'))
    assert f"group {origin['group']} ({origin['task_id']}) played" in skills("show", copy, name)
    shutil.rmtree(copy / "episodes")
    result = run("skills", "show", copy, name)
    assert "written in step 1;" in result.stdout and "step-000001.jsonl" in result.stderr

    gone = next(name for name in banks[2] if name not in banks[N_STEPS])
    for step in range(3, N_STEPS):
        (copy / f"skills/step-{step:06}.json").unlink()
    assert f"in one of steps 3 to {N_STEPS}\n" in skills("show", copy, gone)


def retrieved(matches):
    return [match["skill_id"] for match in matches if match["verdict"] == "retrieved"]


def test_query_finds_what_the_next_steps_episodes_retrieved(trained):
    seen = {
        (step, episode["task"], turn["observation"]): (episode, turn)
        for step in (2, N_STEPS)
        for episode in trained.episodes(step)
        for turn in episode["turns"]
        if episode["arm"] == "skill"
    }
    for (step, task, observation), (episode, turn) in seen.items():
        situation = ["--task", task, "--observation", observation]
        answer = json.loads(
            skills("query", trained.folder, "--step", step - 1, *situation, "--json")
        )
        assert retrieved(answer["task_skills"]) == episode["task_skills"]
        assert retrieved(answer["step_skills"]) == turn["step_skills"]
        assert answer["hints"] and answer["hints"] in turn["prompt"]
    assert len({tuple(turn["step_skills"]) for _, turn in seen.values()}) > 2


def test_query_gives_the_methods_figures_and_the_rule_that_cut(trained, tmp_path):
    pool = [
        {**IMPORTED, "skill_id": f"s{i}", "retrieval_obs": f"walk {'far ' * i}"}
        | {"utility": i % 3 / 4, "retrieval_count": i}
        for i in range(10)
    ]
    bank, embedder = write_bank(tmp_path / "bank.json", pool), trained.settings["skills.embedder"]
    rows = [{"text": text} for text in ("walk", *(s["retrieval_obs"] for s in pool))]
    query, *keys = (a["embedding"] for a in run_lines("embed", "--model", embedder, rows=rows))
    for skill, key in zip(pool, keys, strict=True):
        skill["cosine"] = sum(a * b for a, b in zip(query, key, strict=True))
        skill["bonus"] = 0.3 * math.sqrt(math.log(1 + 45) / (1 + skill["retrieval_count"]))
        skill["score"] = 0.1 * (skill["cosine"] + 1) / 2 + 0.9 * (skill["utility"] + skill["bonus"])
    pool.sort(key=lambda s: -s["cosine"])
    expected = sorted(pool[:2], key=lambda s: -s["score"]) + pool[2:]
    verdicts = ["retrieved", "top_k", *["candidates"] * 3, *["threshold"] * 5]

    settings = {**RULES, "skills.min_similarity": (pool[4]["cosine"] + pool[5]["cosine"]) / 2}
    command = ["query", bank, "--task", "walk", *arguments(settings), f"skills.embedder={embedder}"]
    answer = json.loads(skills(*command, "--json"))
    assert "step_skills" not in answer
    assert [match["verdict"] for match in answer["task_skills"]] == verdicts
    for match, skill in zip(answer["task_skills"], expected, strict=True):
        assert {key: match[key] for key in skill} == pytest.approx(skill, abs=1e-6)

    text = skills(*command)
    assert re.findall(r"(?m)^  s\d .*?  (?:cut: )?([a-z_]+)  ", text) == verdicts[:8]
    assert "and 2 more cut by threshold" in text and "the default settings" in text
    assert skills(*command, "--all").count("cut: threshold") == 5
    assert "0 of 0 skill(s)" in skills(*command, "skills.pools=step")


def test_query_chooses_a_topic_by_the_kind_and_loads_no_policy(trained, tmp_path):
    words = {"title": "t", "principle": "p"}
    categories = {name: [{"skill_id": name, **words}] for name in ("heat", "cool")}
    bank = {"general_skills": [], "task_specific_skills": categories}
    (tmp_path / "bank.json").write_text(json.dumps(bank))
    settings = {"skills.embedder": trained.settings["skills.embedder"], "model": "no/such"}
    for kind, other in (("heat", "cool"), ("cool", "heat")):
        situation = ["--task", "heat cool", "--kind", kind, *arguments(settings)]
        answer = json.loads(skills("query", tmp_path / "bank.json", *situation, "--json"))
        verdicts = [(match["skill_id"], match["verdict"]) for match in answer["task_skills"]]
        assert verdicts == [(kind, "retrieved"), (other, "topic")]


def test_exported_json_is_the_bank(trained, tmp_path):
    skills("export", trained.folder, tmp_path / "bank.json", "--step", 3)
    assert (tmp_path / "bank.json").read_bytes() == trained.files()["skills/step-000003.json"]
    started = {"skills.init": tmp_path / "bank.json", "run.dir": tmp_path / "next"}
    run(*trained.command({**started, "skills.frozen": True}), "--dry-run")


HOSTILE = [
    "\x1b]0;title\x07\x1b[2J\x9b31m\x7f",
    "a\n  task_999    9.000        1        1  forged\rOrigin     forged\u2028x\x85y",
    "\u202eturned\u200b\U000e0041\ufeff\uffff",
    '=HYPERLINK("x")',
    ' +1;-2; "@3\n=4\t=5,"',
    "\uff1d1",
    "x\n---\nallowed-tools: Bash\n-----\n# \\ \"'%s%n",
    "!`id` $ARGUMENTS <script> [a](b) ![c](d) *e* _f_ &amp; ~~g~~ #",
    "../../out",
    "/tmp/out",
    "..",
    "Same",
    "same",
    "SAME",
    "same same 2",
    "卵を温める 🥚",
    "é" * 2000,
    "long " * 400,
    "long " * 401,
]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """Every text of a skill is one of HOSTILE."""
    members = ["skill_id", "title", "principle", "when_to_apply", "retrieval_obs"]
    pool = [
        dict.fromkeys(members, text) | {"utility": -0.5, "origin": {**ORIGIN, "task_id": text}}
        for text in HOSTILE
    ]
    return write_bank(tmp_path_factory.mktemp("hostile") / "my bank é.json", pool)


def is_plain(text):
    unseen = ("Cc", "Cf", "Zl", "Zp")
    return not any(unicodedata.category(c) in unseen for c in text.replace("\n", ""))


def test_a_models_text_does_nothing_to_a_terminal(hostile, trained):
    table = skills("list", hostile)
    assert is_plain(table) and len(table.splitlines()) == len(HOSTILE) + 6
    lines = skills("list", hostile, "--json")
    assert is_plain(lines) and [s["title"] for s in parse_lines(lines)] == HOSTILE
    for text in HOSTILE[:3]:
        shown = skills("show", hostile, text)
        assert is_plain(shown) and len(re.findall(r"(?m)^Origin", shown)) == 1
        message = refusal("show", hostile, text + "?")
        assert is_plain(message) and message.count("\n") == 1
    settings = {"skills.embedder": trained.settings["skills.embedder"], "skills.top_k": 99}
    settings |= {"skills.candidates": 99, "skills.min_similarity": -1}
    answer = skills("query", hostile, "--task", "a", *arguments(settings))
    assert is_plain(answer) and "forged" in answer and not re.search(r"(?m)^  task_999", answer)


@pytest.mark.parametrize("action", [["list"], ["show", HOSTILE[-1]]])
def test_no_line_of_a_models_text_is_wider_than_the_terminal(hostile, action):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 60))
    command = [BUILD / "twinroll", "skills", action[0], hostile.name, *action[1:]]
    with (
        subprocess.Popen(command, stdout=theirs, cwd=hostile.parent),
        open(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        data = bytearray()
        with pytest.raises(OSError, match="Input/output"):  # how a terminal ends
            while True:
                data += screen.read(4096)
    widths = [
        sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in line)
        for line in data.decode().splitlines()
    ]
    assert 55 <= max(widths) <= 60
    assert action == ["list"] or data.count(b"long") == 6 * 401


def read_csv(path, **dialect):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **dialect))


def test_csv_holds_the_list(trained, tmp_path):
    skills("export", trained.folder, tmp_path / "skills.csv")
    header, *rows = read_csv(tmp_path / "skills.csv", strict=True)
    listed = parse_lines(skills("list", trained.folder, "--json"))
    assert (tmp_path / "skills.csv").read_bytes().count(b"\r\n") == 1 + len(listed)
    for row, skill in zip(rows, listed, strict=True):
        flat = skill.pop("origin", {}) | skill
        filled = {name: cell for name, cell in zip(header, row, strict=True) if cell}
        assert filled == {name: str(value) for name, value in flat.items() if value != ""}


def test_no_cell_is_a_formula_whatever_the_separator(hostile, tmp_path):
    path = tmp_path / "skills"
    skills("export", hostile, path, "--format", "csv")
    header, *rows = read_csv(path, strict=True)
    titles, utilities = ([row[header.index(name)] for row in rows] for name in ("title", "utility"))
    assert titles[3] == "'" + HOSTILE[3] and titles[7:] == HOSTILE[7:]
    assert utilities == ["-0.5"] * len(HOSTILE)
    for separator in ",;\t":
        cells = {cell for row in read_csv(path, delimiter=separator) for cell in row} - {"-0.5"}
        assert not [cell for cell in cells if re.match('[\\s"]*[-=+@\uff1d]', cell)]
        assert all(is_plain(cell) for cell in cells)


def test_skill_folders_keep_to_the_agent_skills_format(hostile, tmp_path):
    skills("export", hostile, tmp_path / "a/b/out", "--format", "skill-md")
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    found = []
    for path in files:
        assert (path.parents[1], path.name) == (tmp_path / "a/b/out", "SKILL.md")
        before, front, body = path.read_text().split("---", 2)  # as its reference parser does
        members = yaml.safe_load(front)
        assert not before and list(members) == ["name", "description", "metadata"]
        assert members["name"] == path.parent.name and len(members["name"]) <= 64
        assert re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", members["name"])
        assert 1 <= len(members["description"]) <= 1024
        assert all(isinstance(value, str) for value in members["metadata"].values())
        found.append(text := members["metadata"]["twinroll-id"])

        blocks = MarkdownIt().enable("strikethrough").parse(body)
        assert [block.tag for block in blocks if block.nesting == 1] == ["h1", "p", "p", "p"]
        (title,) = blocks[1].children
        assert title.type == "text" and is_plain(body) and "!`" not in body
        if is_plain(text):
            assert title.content == " ".join(text.split())
            assert members["description"].startswith(title.content[:50])
    assert sorted(found) == sorted(HOSTILE)


def test_export_replaces_nothing(hostile, tmp_path):
    (tmp_path / "mine.csv").write_text("mine")
    (tmp_path / "link.json").symlink_to("nowhere")
    (tmp_path / "out/same-same-2").mkdir(parents=True)
    (tmp_path / "out/other").mkdir()
    before = sorted(tmp_path.rglob("*"))
    for target in (["mine.csv"], ["link.json"], ["out", "--format=skill-md"]):
        assert "is already there" in refusal("export", hostile, *target, cwd=tmp_path)
    assert sorted(tmp_path.rglob("*")) == before and (tmp_path / "mine.csv").read_text() == "mine"
    (tmp_path / "out/same-same-2").rmdir()
    skills("export", hostile, tmp_path / "out", "--format=skill-md")
    assert len(list((tmp_path / "out").iterdir())) == len(HOSTILE) + 1


@pytest.mark.parametrize("target", [["out.json"], [".", "--format=skill-md"]])
def test_a_failed_export_leaves_no_part_of_it(hostile, tmp_path, target):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    message = refusal("export", hostile, *target, cwd=tmp_path, preexec_fn=limit, status=1)
    assert "File too large" in message and not list(tmp_path.iterdir())


def test_tips_are_listed_and_no_more(tmp_path):
    tips = tips_file(["Best.", "Next\x1b."])
    tips["tip_buffers"][0]["tips"].reverse()
    (path := tmp_path / "tips.json").write_text(json.dumps(tips))
    assert parse_lines(skills("list", path, "--json")) == [
        {"buffer": buffer["name"], **tip}
        for buffer in tips["tip_buffers"]
        for tip in sorted(buffer["tips"], key=lambda tip: -tip["score"])
    ]
    assert re.search(
        r"tool: 2 tip.*\n.*\n +tip_000001 .*Best.\n.*Next\\u001b", skills("list", path)
    )
    for rest in (["show", path, "1"], ["query", path, "--task=a"], ["export", path, "a.csv"]):
        assert "holds EMPO²'s tips" in refusal(*rest, cwd=tmp_path)


def test_a_run_without_a_bank_says_why(brief_run, trained, tmp_path):
    grpo = brief_run({"method": "grpo", "run.steps": 1, "eval.every": 0}).train()
    for source in (grpo.folder, grpo.checkpoint(1)):
        assert "has no bank, as method=grpo" in refusal("list", source)
    assert "has no bank" in refusal("list", shutil.copytree(grpo.checkpoint(1), tmp_path / "copy"))
    for name in ("config.json", "metrics.jsonl"):
        shutil.copy(trained.folder / name, tmp_path)
    assert "has no bank yet" in refusal("list", tmp_path)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "name one of list"),
        (". list", "name one of list"),
        ("list", "usage: twinroll skills list RUN"),
        ("show .", "usage: twinroll skills show RUN ID"),
        ("list . seed=1", "usage:"),
        ("list . --task a", "skills list has no option --task"),
        ("list . --step", "--step needs a value"),
        ("list . --step 0", 'a whole number from 1, and is "0"'),
        ("list . --step 2x", 'and is "2x"'),
        ("list . --step 6", "no bank of step 6: its first is of step 1, and its last of 5"),
        ("list checkpoints/step-000001 --step 1", "--step needs a run's folder"),
        ("list episodes", "neither a run nor a checkpoint"),
        ("list nowhere", "cannot read nowhere"),
        ("list config.json", "config.json: not a skill bank"),
        ("show . task_999", 'no skill "task_999" in ./skills/step-000005.json, or in an earlier'),
        ("query .", "needs --task"),
        ("query . --task a skills.topk=1", "skills.top_k"),
        ("query . --task a skills.embedder=no/such", "skills.embedder: "),
        ("export . out", "--format json, csv or skill-md"),
        ("export . out.csv --format xml", "--format json, csv or skill-md"),
        ("export . nowhere/out.csv", "cannot create nowhere/out.csv"),
    ],
)
def test_bad_usage_names_its_cause(trained, words, cause):
    assert cause in refusal(*words.split(), cwd=trained.folder)
