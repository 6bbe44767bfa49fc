"""Reads RUN/skills as docs/runs.md describes it, independently of the program."""

import json


def step_file(folder, step):
    return folder / f"skills/step-{step:06}.json"


def holds_changes(folder, step):
    return "follows_step" in json.loads(step_file(folder, step).read_bytes())


def changed_list(items, changes):
    by = changes["by"]
    named = {item[by]: item for item in items if item[by] not in changes.get("remove", [])}
    for item in changes.get("put", []):
        named[item[by]] = item
    for item in changes.get("append", []):
        named.pop(item[by], None)
        named[item[by]] = item
    for item in changes.get("edit", []):
        named[item[by]] = changed(named.get(item[by], {}), item)
    return list(named.values())


def changed(whole, changes):
    return whole | {
        name: changed_list(whole.get(name, []), change) if isinstance(change, dict) else change
        for name, change in changes.items()
    }


def read_memory(folder, step):
    file = json.loads(step_file(folder, step).read_bytes())
    if "follows_step" not in file:
        return file
    return changed(read_memory(folder, file["follows_step"]), file["changes"])
