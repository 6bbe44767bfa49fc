"""train.filter_groups: which groups are replaced, and what the replaced ones still count for."""

import itertools

import pytest
from runs import game, scripted_tasks
from safetensors.torch import load_file
from torch_grpo import worst_error

FILTER = {"train.filter_groups": True, "train.max_num_gen_batches": 3, "eval.every": 0}
# Most groups of two are flat.
DIGITS = {**game("Digits"), "method": "grpo", "rollout.tasks": 5, "rollout.group": 2}


def groups_of(trained, step):
    return [list(g) for _, g in itertools.groupby(trained.episodes(step), lambda e: e["group"])]


def is_flat(group):
    won = any(twin["won"] for episode in group for twin in episode.get("twins", []))
    return len({episode["reward"] for episode in group}) == 1 and not won


def check_batches(trained, step):
    """Each batch replaces the flat groups of the one before. Returns the groups."""
    groups, line = groups_of(trained, step), trained.metrics()[step - 1]
    assert [group[0]["group"] for group in groups] == list(range(len(groups)))
    n_tasks = size = trained.settings["rollout.tasks"]
    first = 0
    for number in range(1, 4):
        batch, first = groups[first : first + size], first + size
        flat = [is_flat(group) for group in batch]
        for group, is_replaced in zip(batch, flat, strict=True):
            assert {e.get("discarded", False) for e in group} == {is_replaced and number < 3}
        if not (size := sum(flat)):
            break
    assert first == len(groups)
    assert (line["filter/batches"], line["filter/flat"]) == (number, size / n_tasks)
    assert line["filter/discarded"] == len(groups) - n_tasks
    return groups


@pytest.fixture(scope="module")
def filtered(brief_run):
    sizes = {"run.steps": 6, "rollout.group": 4, "train.minibatch_turns": 20}
    return brief_run({**FILTER, **DIGITS, **sizes}).train()


def test_flat_groups_are_replaced_up_to_the_limit(filtered):
    for step, line in enumerate(filtered.metrics(), 1):
        groups = check_batches(filtered, step)
        assert len({group[0]["task_id"] for group in groups}) == len(groups)
        assert line["policy/updates"] == 1  # one more turn would make it two
        assert line["tokens/response"] == 2 * 4 * len(groups)
    assert {line["filter/flat"] > 0 for line in filtered.metrics()} == {False, True}


def test_training_success_is_that_of_a_run_without_the_filter(brief_run):
    still = {**FILTER, **DIGITS, "train.lr": 0}
    runs = [brief_run({**still, "train.filter_groups": on}).train() for on in (False, True)]
    plain, with_filter = (
        [{k: v for k, v in line.items() if k.startswith("train/")} for line in one.metrics()]
        for one in runs
    )
    assert plain == with_filter and len(runs[1].episodes()) > len(runs[0].episodes())
    assert not any(key.startswith("filter/") for key in runs[0].metrics()[0])


def test_no_task_comes_again_before_all_have(brief_run):
    tasks = scripted_tasks(*"abcde")
    trained = brief_run({**FILTER, **DIGITS, **tasks, "rollout.tasks": 3, "run.steps": 1})
    trained.train({"rollout.max_response_tokens": 1, "rollout.constrain": False})
    drawn = [group[0]["task_id"] for group in check_batches(trained, 1)]
    assert len(drawn) == 9 and len(set(drawn[:5])) == 5 and len(set(drawn[5:])) == 4


def test_an_environment_that_is_down_is_not_asked_again(brief_run):
    down = brief_run({**FILTER, **DIGITS, **game("Digits", broken_every=1)}).train(status=1)
    assert [line["filter/batches"] for line in down.metrics()] == [1, 1]


def test_skills_are_learnt_from_the_groups_that_are_discarded(brief_run):
    settings = {"method": "d2skill", "run.steps": 1, "skills.reflect_below": 2}
    trained = brief_run({**FILTER, **DIGITS, **settings}).train()
    failed = [group for group in check_batches(trained, 1) if not group[1]["success"]]
    assert trained.metrics()[0]["skills/reflected"] == len(failed)
    assert any(group[0].get("discarded") for group in failed)


def test_a_group_that_a_twin_rescued_is_not_flat(brief_run):
    trained = brief_run({**FILTER, **DIGITS, "method": "fork"}).train()
    groups = [group for step in (1, 2, 3) for group in check_batches(trained, step)]
    lost = [group for group in groups if not any(episode["reward"] for episode in group)]
    assert lost and not any(group[0].get("discarded") for group in lost)
    # This game states no success, so a twin's is read from its reward, as a rollout's is.
    assert sum(line["fork/rescued"] for line in trained.metrics()) == len(lost)


@pytest.mark.parametrize("method", ["grpo", "d2skill", "empo2", "hybrid", "fork"])
def test_every_method_resumes_and_shares_out_with_the_filter_and_two_passes(brief_run, method):
    settings = {**FILTER, **DIGITS, "method": method, "run.steps": 2, "train.num_iterations": 2}
    settings |= {"tips.share": 1, "tips.max_tokens": 2, "tips.min_similarity": -1}
    settings |= {"train.lr_scheduler_type": "cosine", "train.schedule_steps": 2, "train.eps": 1e-3}
    settings |= {**game("Digits", broken_every=5), "rollout.tasks": 7, "env.workers": 1}
    whole = brief_run(settings).train()
    assert whole.metrics()[0]["filter/discarded"] and whole.metrics()[1]["filter/discarded"]
    assert brief_run(settings).train({"run.steps": 1}).train().results() == whole.results()

    shared = brief_run(settings).train({"run.steps": 1}).train({"gpus": 3})
    assert shared.episodes() == whole.episodes()
    assert method == "grpo" or shared.bank(2) == whole.bank(2)
    for key, value in whole.metrics()[-1].items():
        if key.startswith(("train/", "filter/", "fork/", "tokens/total", "policy/updates")):
            assert shared.metrics()[-1][key] == value, key
    moments = (load_file(one.checkpoint(2) / "moment1.safetensors") for one in (shared, whole))
    assert worst_error(*moments) < 1e-3
