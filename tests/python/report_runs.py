"""Run folders written by hand, whose every figure a test of the report can choose."""

import json

from program import run


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write_run(folder, settings=None, metrics=None, banks=None, episodes=None):
    """`banks` and `episodes` map steps to their files' contents."""
    for part in ("skills", "episodes"):
        (folder / part).mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps({"run.dir": str(folder), **(settings or {})}))
    if metrics is not None:
        (folder / "metrics.jsonl").write_text(as_lines(metrics))
    for step, content in (banks or {}).items():
        (folder / f"skills/step-{step:06}.json").write_text(json.dumps(content))
    for step, rows in (episodes or {}).items():
        (folder / f"episodes/step-{step:06}.jsonl").write_text(as_lines(rows))
    return folder


def curve(key, values):
    return [{"step": step, key: value} for step, value in enumerate(values, 1)]


def skill(name, **members):
    texts = {"title": "", "principle": f"advice of {name}", "retrieval_obs": "key"}
    return {"skill_id": name, **texts, **members}


def bank(task=(), step=()):
    return {"version": 1, "task_skills": list(task), "step_skills": list(step)}


def episode(actions, shown=(), **members):
    """`shown` are the step skills of every turn."""
    turns = [
        {
            "observation": f"room {t}",
            "prompt": f"prompt {t}",
            "response": action,
            "action": action,
            "valid": True,
            "step_skills": list(shown),
        }
        for t, action in enumerate(actions)
    ]
    return {"task_id": "id", "task": "walk", "success": False, "turns": turns, **members}


def group(index, *episodes):
    """The first half are the baseline arm."""
    arms = ["baseline", "skill"]
    return [
        {"group": index, "rollout": e, "arm": arms[2 * e // len(episodes)], **members}
        for e, members in enumerate(episodes)
    ]


def report(*args, **options):
    return run("report", *args, **options)


def embedded_runs(path):
    """What the program gave the page."""
    rest = path.read_text(encoding="utf-8").partition('id="data">')[2]
    return json.loads(rest.partition("</script>")[0])
