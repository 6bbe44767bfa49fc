"""Functions for hook.advantage. Those that fail do so in the second group of step 2."""

import functools
import json
import os
import sys
import time


def own(episode):
    return [turn["advantage"] for turn in episode["turns"]]


def with_twins(episodes):
    twins = [twin for episode in episodes for twin in episode.get("twins", [])]
    return episodes + sorted(twins, key=lambda twin: twin["rollout"])


def echo(episodes):
    with open(os.environ["HOOK_LOG"], "a") as log:
        log.write(json.dumps({"pid": os.getpid(), "episodes": episodes}) + "\n")
    return [own(episode) for episode in with_twins(episodes)]


def numbered(episodes):
    played = with_twins(episodes)
    return [[one["rollout"] + 1 + t / 8 for t in range(len(one["turns"]))] for one in played]


def drop_others(episodes):
    return None if episodes[0]["group"] else [own(episode) for episode in episodes]


def mask_others(episodes):
    return [None if episode["group"] else own(episode) for episode in episodes]


def drop_all(_episodes):
    return None


def chatty(episodes):
    print("said", os.environ.get("OPENAI_API_KEY"), os.environ.get("COPY"), os.environ["OTHER"])
    os.write(1, b'{"id": 1, "result": null}\n')
    return [own(episode) for episode in episodes]


def late(fault):
    @functools.wraps(fault)
    def hook(episodes):
        is_due = (episodes[0]["step"], episodes[0]["group"]) == (2, 1)
        return fault(episodes) if is_due else [own(episode) for episode in episodes]

    return hook


raises = late(lambda episodes: episodes[0]["nothing"])
exits = late(lambda _: sys.exit("gave up"))
hangs = late(lambda _: time.sleep(600))
no_list = late(lambda _: {"a": 1})
too_few = late(lambda _: [0.0])
too_long = late(lambda episodes: [[0.0] * 9 for _ in episodes])
nan = late(lambda episodes: [[float("nan")] * len(e["turns"]) for e in episodes])
huge = late(lambda episodes: [1e30 for _ in episodes])
text = late(lambda episodes: ["1" for _ in episodes])


def two_arguments(_episodes, _step):
    return None
