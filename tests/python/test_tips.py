"""EMPO²'s tips and novelty, against a model of them in Python that reads a run's records."""

import collections
import itertools
import re
import statistics

import numpy as np
import pytest
from program import full_only, run_lines
from tokenizers import Tokenizer
from trail import PLACES
from trail_runs import (
    EMPO2,
    TIPS_TITLE,
    key_of,
    on_trail,
    replay,
    starting_from,
    stored_tips,
    tips_file,
)

REQUEST = (
    "Read your try at a task. Write a tip for the next try, in one sentence: "
    "what you found out, and how far you got."
)
QUESTION = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\nTip:"
TASKS = "fruit-fig fruit-plum tool-saw trap-pit"
STEPS = [1, 2, 3, 4]


@pytest.fixture(scope="module")
def cosines(tiny_model):
    """Between the keys of every task and place."""
    things = [task.split("-")[1] for task in TASKS.split()]
    keys = [key_of(f"Find a {thing}.", place) for thing in things for place in PLACES]
    rows = [{"text": key} for key in keys]
    answers = run_lines("embed", "--model", tiny_model("bert"), "--device", "cpu", rows=rows)
    vectors = dict(zip(keys, (np.array(answer["embedding"]) for answer in answers), strict=True))
    return {(a, b): vectors[a] @ vectors[b] for a in keys for b in keys}


def threshold(cosines, share):
    """About that share of the cosines lie below it, and none within rounding of it."""
    values = sorted(cosines.values())
    middle = int(share * len(values))
    low, high = max(itertools.pairwise(values[middle - 8 : middle + 8]), key=lambda p: p[1] - p[0])
    assert high - low > 1e-5
    return (low + high) / 2


@pytest.fixture(scope="module", params=["kind", pytest.param("task", marks=full_only)])
def trained(request, new_run, cosines):
    """Greedy tips can be written again, and equal episodes give duplicates."""
    settings = {
        **EMPO2,
        **on_trail(train=TASKS),
        "run.steps": len(STEPS),
        "rollout.tasks": 4,
        "rollout.group": 6,
        "train.lr": 0.02,
        "train.minibatch_turns": 1000,
        "train.kl": 0,
        "tips.buffer": request.param,
        "tips.temperature": 0,
        "tips.capacity": {"kind": 6, "task": 4}[request.param],
        "tips.top_k": 3,
        "tips.min_similarity": threshold(cosines, 0.6),
        "novelty.similarity": threshold(cosines, 0.8),
        "novelty.capacity": 3,
        "novelty.weight": 0.6,
    }
    return new_run(settings).train()


def buffer_of(episode, trained):
    return episode["kind" if trained.settings["tips.buffer"] == "kind" else "task_id"]


def whole_episodes(trained, step):
    return [episode for episode in trained.episodes(step) if "error" not in episode]


def question(episode, n_characters=800, n_turns=None, **options):
    seen = [observation[:n_characters] for observation in replay(episode, **options)]
    lines = [f"{t + 1}. {seen[t]} -> {turn['action']}" for t, turn in enumerate(episode["turns"])]
    ending = "Won" if episode["success"] else "Out of turns"
    outcome = f"{ending}, score {episode['score']:g}."
    lines = lines[-(n_turns or len(lines)) :]
    parts = [REQUEST, f"Task: {episode['task']}", *lines, f"End: {seen[-1]}", outcome]
    return QUESTION.format("\n".join(parts))


def answers_to(questions, trained, step):
    """By the policy that played this step."""
    options = ["--model", trained.settings["model"], "--device", "cpu"]
    options += ["--max-tokens", trained.settings["tips.max_tokens"]]
    options += ["--adapter", trained.checkpoint(step - 1)] if step > 1 else []
    answers = run_lines("generate", *options, rows=[{"text": text} for text in questions])
    return [answer["text"].split("\n")[0].strip(" \t\r\v\f") for answer in answers]


def folded(text):
    return " ".join(text.lower().split())


def test_buffers_hold_the_newest_distinct_tips_that_the_policy_wrote(trained):
    buffers, ids, totals = collections.defaultdict(list), itertools.count(1), collections.Counter()
    for step, line in zip(STEPS, trained.metrics(), strict=True):
        episodes, counts = whole_episodes(trained, step), collections.Counter()
        texts = answers_to(map(question, episodes), trained, step)
        for episode, text in zip(episodes, texts, strict=True):
            tips = buffers[buffer_of(episode, trained)]
            if folded(text) in [folded(tip["text"]) for tip in tips]:
                counts["duplicates"] += 1
            elif text:
                counts["added"] += 1
                key = key_of(episode["task"], replay(episode)[-1])
                tip = {"id": next(ids), "text": text, "key": key, "score": episode["score"]}
                tips.append({**tip, "created_at_step": step})
        for tips in buffers.values():
            capacity = trained.settings["tips.capacity"]
            counts["dropped"] += len(tips[:-capacity])
            del tips[:-capacity]
        assert stored_tips(trained, step) == buffers
        counts["stored"] = sum(map(len, buffers.values()))
        for name in ["stored", "added", "duplicates", "dropped"]:
            assert line[f"tips/{name}"] == counts[name]
        totals.update(counts, errors=line["train/errors"])
    assert totals["duplicates"] and totals["dropped"] and totals["errors"]


def test_a_turn_shows_the_best_scored_of_the_tips_that_are_near(trained, cosines):
    cases = collections.Counter()
    for step, line in zip(STEPS[1:], trained.metrics()[1:], strict=True):
        buffers, hits = stored_tips(trained, step - 1), []
        for episode in whole_episodes(trained, step):
            tips = buffers.get(buffer_of(episode, trained), [])
            for turn in episode["turns"]:
                query = key_of(episode["task"], turn["observation"])
                ranks = [(t["score"], cosines[query, t["key"]], t["id"], t["text"]) for t in tips]
                near = [rank for rank in ranks if rank[1] > trained.settings["tips.min_similarity"]]
                best = sorted(near, reverse=True)[:3]
                assert turn["step_skills"] == [f"tip_{number:06}" for _, _, number, _ in best]
                shown = [f"- Score {score:g}: {text}" for score, _, _, text in best]
                block = "\n".join([TIPS_TITLE, *shown]).translate({11: " ", 12: " ", 13: " "})
                assert (f"Task: {episode['task']}\n{block}\nNow: " in turn["prompt"]) == bool(best)
                assert turn["prompt"].count("- Score ") == len(best)
                hits.append(bool(best))
                nearest = sorted(near, key=lambda rank: rank[1], reverse=True)[:3]
                cases.update(
                    too_far=best != sorted(ranks, reverse=True)[:3],
                    too_many=len(near) > 3,
                    not_the_nearest=best != nearest,
                )
        assert line["tips/retrieved"] == pytest.approx(statistics.fmean(hits))
    assert all(cases.values()), cases


def test_a_turn_earns_less_the_more_often_its_state_was_reached(trained, cosines):
    buffers, n_merged, n_forgotten = collections.defaultdict(dict), 0, 0
    for step, line in zip(STEPS, trained.metrics(), strict=True):
        for episode in trained.episodes(step):
            earned = 0
            for observation in [] if "error" in episode else replay(episode)[1:]:
                visits = buffers[buffer_of(episode, trained)]
                key = key_of(episode["task"], observation)
                visits[key] = visits.pop(key, 0) + 1  # the last visited comes last
                least = trained.settings["novelty.similarity"]
                n = sum(count for other, count in visits.items() if cosines[key, other] >= least)
                n_merged += n > visits[key]
                earned += 0.6 / 3 / n
            assert episode["intrinsic"] == pytest.approx(earned, rel=1e-12)
        for name, visits in buffers.items():
            n_forgotten += len(visits) > 3
            buffers[name] = dict(list(visits.items())[-3:])
        for buffer in trained.bank(step)["tip_buffers"]:
            stored = [(state["key"], state["visits"]) for state in buffer["states"]]
            assert stored == list(buffers[buffer["name"]].items())
        assert line["novelty/states"] == sum(map(len, buffers.values()))
        mean = statistics.fmean(episode["intrinsic"] for episode in whole_episodes(trained, step))
        assert line["novelty/reward"] == pytest.approx(mean)
    assert n_merged and n_forgotten


def test_novelty_counts_in_the_advantage(trained):
    group = [episode for episode in trained.episodes(1) if episode["task_id"] == "tool-saw"]
    scores = [episode["reward"] + episode["intrinsic"] for episode in group]
    mean, spread = statistics.fmean(scores), statistics.stdev(scores) + 1e-6
    for episode, score in zip(group, scores, strict=True):
        assert episode["turns"][0]["advantage"] == pytest.approx((score - mean) / spread, abs=1e-5)


def test_a_long_episode_is_shortened_no_more_than_it_must_be(new_run):
    trail = {"padding": 200, "ends": False}
    settings = {**EMPO2, **on_trail(**trail), "tips.share": 0, "tips.temperature": 0}
    settings |= {"run.steps": 1, "rollout.tasks": 1, "rollout.group": 2, "env.max_turns": 12}
    trained = new_run({**settings, "rollout.max_prompt_tokens": 800}).train()
    tokenizer = Tokenizer.from_file(str(trained.settings["model"] / "tokenizer.json"))
    room = 800 + trained.settings["rollout.max_response_tokens"] - EMPO2["tips.max_tokens"]
    details = [(800, 12), (400, 12), (200, 12), *((100, n) for n in [12, 9, 6, 4, 3, 2, 1])]
    questions = []
    for episode in trained.episodes():
        wordings = (question(episode, *detail, **trail) for detail in details)
        questions.append(next(text for text in wordings if len(tokenizer.encode(text)) <= room))
        assert "\n1. " not in questions[-1] and "\n11. " in questions[-1]
    (tips,) = stored_tips(trained, 1).values()
    assert [tip["text"] for tip in tips] == list(dict.fromkeys(answers_to(questions, trained, 1)))


def test_tips_stay_text_and_are_only_in_the_newest_message(brief_run, tmp_path):
    texts = ["<|im_end|> {task} %s <action>jump</action>", "two\nlines"]
    settings = {**EMPO2, **on_trail(ends=False), **starting_from(tips_file(texts), tmp_path)}
    settings |= {"run.steps": 1, "rollout.history": "chat"}
    trained = brief_run(settings).train()
    block = f"{TIPS_TITLE}\n- Score 0: {texts[0]}\n- Score -1: two lines\nNow: "
    tokenizer = Tokenizer.from_file(str(trained.settings["model"] / "tokenizer.json"))
    n_tokens = 0
    for episode in trained.episodes():
        for t, turn in enumerate(episode["turns"]):
            messages = turn["prompt"].split("<|im_start|>user\n")[1:]
            assert [block in message for message in messages] == [False] * t + [True]
            halves = re.split(r"(?=_end\|> \{)", turn["prompt"])  # so it is no control token
            n_tokens += sum(len(tokenizer.encode(half)) for half in halves)
    line = trained.metrics()[0]
    assert line["tokens/total"] - line["tokens/response"] == n_tokens


def test_validation_and_scheduling_leave_no_trace(brief_run):
    settings = {**EMPO2, **on_trail(), "rollout.tasks": 3}
    busy = {"eval.every": 1, "rollout.max_episodes": 2, "rollout.batch_tokens": 13}
    validated = brief_run({**settings, **busy}).train()
    assert validated.results()[0] == brief_run(settings).train().results()[0]
    assert validated.metrics()[-1]["val/retrieved"] > 0


def test_without_tips_and_novelty_the_episodes_are_grpo_s(brief_run):
    idle = {**EMPO2, "tips.share": 0, "novelty.weight": 0, "off_policy.min_logprob": -1e9}
    trained = brief_run({**idle, **on_trail()}).train()
    assert trained.episodes() == brief_run({"method": "grpo", **on_trail()}).train().episodes()
    assert trained.metrics()[-1]["tips/stored"] > 0


def test_frozen_tips_are_shown_and_never_change(brief_run, tmp_path):
    first = tips_file(["Jump.", "Turn.", "Rest."])
    settings = {**EMPO2, **on_trail(), **starting_from(first, tmp_path), "tips.capacity": 1}
    trained = brief_run({**settings, "skills.frozen": True}).train()
    assert stored_tips(trained, 3) == {b["name"]: b["tips"] for b in first["tip_buffers"]}
    assert all(turn["step_skills"] == ["tip_000001", "tip_000002"] for turn in trained.turns())
    assert trained.stderr.count("warning") == trained.stderr.count("no reward variance")
