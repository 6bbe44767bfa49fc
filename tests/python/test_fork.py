"""method=fork: where it forks, what it trains, and that resuming and ranks change nothing."""

import collections
import json
import math

import pytest
import torch
from launchers import emulated
from peers import load_decoder, write_adapter
from peft import PeftModel
from program import run
from runs import game
from safetensors.torch import load_file
from state_graphs import graph_advantages, groups_of, replayed_turns, twins_of
from test_off_policy import make_example, without_memory
from tiny_models import write_model
from torch_grpo import Learner, unforced, worst_error
from trail_runs import bank_file, starting_from
from transformers import AutoTokenizer

FORK = {
    "method": "fork",
    "run.steps": 1,
    "eval.every": 0,
    "env.max_turns": 3,
    "rollout.tasks": 6,
    "rollout.group": 4,
    "rollout.temperature": 10,
    "fork.budget": 100,
}


def lock(**options):
    return {**FORK, **game("Lock", "fork_games.py", **options)}


def all_twins(trained):
    return [twin for episode in trained.episodes() for twin in episode.get("twins", [])]


@pytest.fixture(scope="module", params=[True, False], ids=["dense", "sparse"])
def searched(request, brief_run):
    return brief_run({**lock(dense=request.param), "rollout.tasks": 12}).train()


def test_every_group_ends_with_a_win_and_only_those_without_one_are_forked(searched):
    groups, line = groups_of(searched.episodes()), searched.metrics()[0]
    lost = [group for group in groups if not any(episode["success"] for episode in group)]
    assert [group for group in groups if twins_of(group)] == lost
    assert all(any(twin["success"] for twin in twins_of(group)) for group in lost)
    assert line["fork/groups"] == line["fork/rescued"] == len(lost) > 6
    twins = all_twins(searched)
    assert line["fork/twins"] == len(twins)
    assert line["fork/turns"] == sum(len(twin["turns"]) for twin in twins)
    assert line["fork/replayed"] == sum(twin["turn"] for twin in twins) > 0
    rollouts = searched.episodes()
    assert line["train/success"] == sum(e["success"] for e in rollouts) / len(rollouts)


def test_a_twin_begins_with_an_action_that_nobody_has_tried_there(searched):
    for group in groups_of(searched.episodes()):
        played = [*group, *twins_of(group)]
        for twin in twins_of(group):
            first, parents = twin["turns"][0], played[twin["parent"]]
            there = (replayed_turns(parents, group) + parents["turns"])[twin["turn"]]
            assert first["observation"] == there["observation"]
            assert first["action"] in twin["options"]
            earlier = [turn for other in played[: twin["rollout"]] for turn in other["turns"]]
            tried = {t["action"] for t in earlier if t["observation"] == first["observation"]}
            assert not tried & set(twin["options"])


def kept_twins(group):
    twins = twins_of(group)
    kept = {twin["rollout"] for twin in twins if twin["won"]}
    for twin in reversed(twins):
        kept |= {twin["parent"]} if twin["rollout"] in kept else set()
    return [twin for twin in twins if twin["rollout"] in kept]


def test_advantages_are_the_graph_s_and_a_winner_leads_the_group(searched):
    n_leads = 0
    for group in groups_of(searched.episodes()):
        trained = [*group, *kept_twins(group)]
        for twin in twins_of(group):
            first, *later = (turn["advantage"] for turn in twin["turns"])
            if twin not in trained:
                assert (first < 0) == twin["kept"] and first <= 0 and not any(later)
        expected = iter(graph_advantages(trained, group, 0.95))
        for episode in trained:
            lead = 0
            for t, turn in enumerate(episode["turns"]):
                value = next(expected)
                if "parent" in episode and value is None:
                    value = lead
                elif episode.get("won") and not lead and value > 0:
                    lead = value = max(value, math.sqrt(len(group)))
                    n_leads += 1
                elif "parent" in episode and t == 0:
                    value = max(value, 0)
                assert value is None or turn["advantage"] == pytest.approx(value, abs=1e-5)
    assert n_leads == searched.metrics()[0]["fork/wins"]


@pytest.mark.parametrize(
    ("key", "value"), [("fork.twins", 3), ("fork.budget", 0.1), ("fork.twins", 0)]
)
def test_forks_keep_to_their_budget(brief_run, key, value):
    trained = brief_run({**lock(), key: value, "fork.width": 2}).train()
    most = max(len(twins_of(group)) for group in groups_of(trained.episodes()))
    assert most == (value if key == "fork.twins" else 2)


def test_an_environment_that_cannot_replay_is_forked_at_the_start(brief_run):
    trained = brief_run(lock(noisy=True, patient=True, dense=True)).train()
    twins = all_twins(trained)
    assert all(twin.get("dropped", False) == (twin["turn"] > 0) for twin in twins)
    assert trained.metrics()[0]["fork/dropped"] == sum(twin["turn"] > 0 for twin in twins) > 0
    assert any(twin["won"] for twin in twins) and trained.metrics()[0]["train/errors"] == 0
    assert not any(twin["won"] for twin in twins if twin["turn"])


def test_skills_are_not_tried_where_replays_have_failed(brief_run, tmp_path):
    bank = starting_from(bank_file(["Find it."]), tmp_path)
    settings = {**lock(noisy=True, patient=True, dense=True), "fork.twins": 10}
    trained = brief_run({**settings, **bank}).train()
    skilled = [twin for twin in all_twins(trained) if "skill" in twin]
    assert skilled and not any(twin.get("dropped") for twin in skilled)


def test_an_error_in_a_replay_is_counted_and_reported(brief_run):
    outage = {**FORK, **game("Outage", "fork_games.py", patient=True), "env.workers": 1}
    trained = brief_run(outage).train()
    metrics = trained.metrics()[0]
    assert metrics["fork/errors"] == metrics["fork/twins"] > metrics["fork/dropped"] > 0
    assert "twins ended in an error" in trained.stderr


def cupboards(**options):
    settings = {"rollout.tasks": 24, "rollout.group": 2, "env.max_turns": 8, "fork.skills": 0}
    return {**FORK, **game("Cupboards", "fork_games.py", **options), **settings}


@pytest.fixture(scope="module")
def ransacked(brief_run):
    """Groups that ran out of turns, with nothing to tell where they went wrong."""
    groups = groups_of(brief_run(cupboards(n=26)).train().episodes())
    return [group for group in groups if twins_of(group)]


def actions_of(episode, group):
    return [turn["action"] for turn in replayed_turns(episode, group) + episode["turns"]]


def test_with_no_clue_a_wave_is_spread_over_early_states_and_tries_new_actions(ransacked):
    assert len(ransacked) > 6
    for group in ransacked:
        wave = twins_of(group)[:8]
        places = collections.Counter(twin["turns"][0]["observation"] for twin in wave)
        assert list(places.values()) == [2] * 4 and all(twin["turn"] <= 4 for twin in wave)
        taken = {action for episode in group for action in actions_of(episode, group)}
        assert not any(taken & set(twin["options"]) for twin in wave)


def test_of_twins_that_succeed_only_the_latest_forks_win(ransacked):
    n_early = 0
    for group in ransacked:
        found = [twin for twin in twins_of(group) if twin["success"]]
        latest = max(twin["turn"] for twin in found)
        for twin in found:
            assert twin["won"] == (twin["turn"] == latest) == (twin["turns"][0]["advantage"] > 0)
            n_early += not twin["won"]
    assert n_early


def test_a_twin_stops_when_it_comes_back_to_a_named_state(ransacked):
    n_stopped = 0
    for group in ransacked:
        assert all(len(episode["turns"]) == 8 for episode in group)
        for twin in twins_of(group):
            actions = actions_of(twin, group)
            is_back = [actions[t] in actions[:t] for t in range(twin["turn"], len(actions))]
            assert not any(is_back[:-1])
            assert is_back[-1] or twin["success"] or len(actions) == 8
            n_stopped += is_back[-1] and len(actions) < 8
    assert n_stopped


def test_a_twin_cannot_win_by_stopping_where_turns_cost(brief_run):
    twins = all_twins(brief_run(cupboards(cost=0.125)).train())
    lost = [twin for twin in twins if not twin["success"]]
    assert lost and all(t["turn"] + len(t["turns"]) == 8 and not t["won"] for t in lost)


@pytest.mark.parametrize("cost", [0, 0.125])
def test_a_group_of_wins_is_trained_only_if_their_returns_differ(brief_run, cost):
    groups = groups_of(brief_run(cupboards(n=3, cost=cost)).train().episodes())
    uneven = [
        [turn["advantage"] for episode in group for turn in episode["turns"]]
        for group in groups
        if all(episode["success"] for episode in group)
        and len({len(episode["turns"]) for episode in group}) > 1
    ]
    assert uneven and all(any(advantages) == bool(cost) for advantages in uneven)


def test_a_chat_s_prefixes_are_computed_once(brief_run):
    settings = {**cupboards(n=26, cost=0.125), "rollout.history": "chat", "rollout.tasks": 1}
    settings |= {"rollout.group": 4, "env.max_turns": 24, "rollout.max_prompt_tokens": 1000}
    settings |= {"train.microbatch_tokens": 4096, "train.minibatch_turns": 128}
    line = brief_run(settings).train().metrics()[0]
    assert line["tokens/total"] > 2 * 4096 and line["policy/updates"] == 1


@pytest.mark.parametrize("window", [0, 2])
def test_a_move_whose_effect_is_hidden_is_not_trained_against(brief_run, window):
    settings = {**game("Door", "fork_games.py"), "rollout.window": window, "rollout.group": 32}
    episodes = brief_run({**FORK, **settings, "env.max_turns": 2}).train().episodes()
    firsts = {episode["turns"][0]["action"]: 0 for episode in episodes}
    for episode in episodes:
        firsts[episode["turns"][0]["action"]] += episode["turns"][0]["advantage"]
    assert firsts["take"] > 0 > max(firsts["open"], firsts["look"])


def test_actions_that_win_by_luck_lose_on_average(brief_run):
    settings = {**game("Casino", "fork_games.py"), "rollout.tasks": 200, "rollout.group": 2}
    groups = groups_of(brief_run({**FORK, **settings}).train().episodes())
    careful = [group for group in groups if all(episode["reward"] == 0.5 for episode in group)]
    bets = [twin["turns"][0]["advantage"] for group in careful for twin in twins_of(group)]
    assert max(bets) > 0 > sum(bets)


@pytest.mark.parametrize("fragile", [False, True])
def test_with_unknown_success_a_twin_wins_by_its_return_alone(brief_run, fragile):
    settings = {**game("Scores", "fork_games.py", fragile=fragile), "rollout.group": 2}
    trained = brief_run({**FORK, **settings, "rollout.tasks": 12, "fork.width": 10}).train()
    for group in groups_of(trained.episodes()):
        best = max(episode["reward"] for episode in group)
        assert [twin["won"] for twin in twins_of(group)] == [
            t["reward"] > best for t in twins_of(group)
        ]
        assert all(t["turns"][0]["advantage"] > 0 for t in twins_of(group) if t["reward"] == 9)
    assert trained.metrics()[0]["fork/wins"] > 6
    n_errors = sum("error" in twin for twin in all_twins(trained))
    assert trained.metrics()[0]["fork/errors"] == n_errors and bool(n_errors) == fragile
    assert ("twins ended in an error. The first: " in trained.stderr) == fragile


def test_free_text_is_forked_with_skills_first_and_then_sampled_again(brief_run, tmp_path):
    bank = starting_from(bank_file(["Find it."]), tmp_path)
    settings = {**lock(listed=False), **bank, "rollout.constrain": False, "fork.twins": 4}
    trained = brief_run({**settings, "rollout.max_response_tokens": 2}).train()
    for group in groups_of(trained.episodes()):
        first, *_, last = twins = twins_of(group)
        assert "skill" in first and "Take long strides." in first["turns"][0]["prompt"]
        assert "skill" not in last and "Hints" not in last["turns"][0]["prompt"]
        assert len(twins) == 4 and not any("options" in twin for twin in twins)


@pytest.fixture(scope="module")
@torch.no_grad()
def reasoner(tmp_path_factory):
    """A model whose layers do nothing, and whose embeddings lead through one text."""
    folder = write_model(tmp_path_factory.mktemp("reasoner"), "qwen2", tie_word_embeddings=False)
    model, ids = load_decoder(folder), AutoTokenizer.from_pretrained(folder).encode("Hm <action>")
    assert len(set(ids)) == len(ids)
    for name, weight in model.named_parameters():
        weight.fill_("norm" in name)
    model.model.embed_tokens.weight[:, 0] = 1
    for place, token in enumerate(ids):
        model.lm_head.weight[token, place] = 100
        model.model.embed_tokens.weight[token] = torch.eye(model.config.hidden_size)[place + 1]
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("constrain", [True, False])
def test_a_twin_that_reasons_is_told_its_options_and_trained_without_them(
    brief_run, reasoner, constrain
):
    settings = {"model": reasoner, "rollout.response": "reasoning", "rollout.constrain": constrain}
    settings |= {"rollout.max_response_tokens": 24, "rollout.tasks": 3}
    trained = brief_run({**lock(dense=True), **settings}).train()
    for twin in all_twins(trained):
        assert (
            f"The next action is one of: {'; '.join(twin['options'])}\n"
            in twin["turns"][0]["prompt"]
        )
        assert twin["turns"][0]["action"] in twin["options"]
    assert any(twin["won"] and twin["turns"][0]["advantage"] > 0 for twin in all_twins(trained))


# Three letters leave a skill twin a chance, and a group enough of them to be without a win.
WITH_SKILLS = {
    **lock(letters=3, patient=True, dense=True),
    "rollout.tasks": 12,
    "rollout.group": 2,
    "rollout.temperature": 1.5,
    "fork.twins": 2,
    "fork.distil": 0.7,
    "skills.reflect_groups": 0,
}
ONE_UPDATE = {
    "fork.updates": 1,
    "train.minibatch_turns": 1000,
    "train.beta1": 0.0,
    "train.beta2": 0.999,
    "train.eps": 1e-8,
    "train.weight_decay": 0.01,
    "train.max_grad_norm": 0,
    "train.clip_low": 0.2,
    "train.clip_high": 0.2,
    "train.dual_clip": 3,
    "train.kl": 0.3,
    "train.entropy": 0.1,
}


@torch.no_grad()
def example_of_twin_s_turn(turn, learner, tokenizer):
    """On the bare prompt and among all actions, with a ratio of 1, or with the skill as teacher."""
    example = make_example(
        {**turn, "prompt": without_memory(turn["prompt"])}, learner, tokenizer, False
    )
    if turn.get("distilled"):
        example |= {"loss": "distillation", "weight": WITH_SKILLS["fork.distil"]}
        hinted = {**example, "prompt": tokenizer.encode(turn["prompt"])}
        for token, allowed, logprobs in learner.distributions(learner.model, hinted):
            pairs = zip(allowed, logprobs.tolist(), strict=True)
            token["teacher"] = [{"id": number, "logprob": value} for number, value in pairs]
    return example


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_step_has_pytorch_s_gradient(new_run, tiny_model, tmp_path, device):
    folder = tiny_model("qwen3")
    adapter = write_adapter(tmp_path / "init", folder, spread=0.02)
    plans = {"task_skills": bank_file(["Find it.", "Try."])["step_skills"], "step_skills": []}
    bank = starting_from(plans, tmp_path)
    trained = new_run({**WITH_SKILLS, **ONE_UPDATE, **bank, "lora.init": adapter, "device": device})
    trained.train(**({"program": emulated()} if device == "cuda" else {}))
    model, reference = (
        PeftModel.from_pretrained(load_decoder(folder), adapter, is_trainable=True)
        for _ in range(2)
    )
    tokenizer = AutoTokenizer.from_pretrained(folder)
    learner = Learner(model, reference, len(tokenizer), trained.settings)
    twins = all_twins(trained)
    turns = [turn for episode in [*trained.episodes(), *twins] for turn in episode["turns"]]
    needed = [turn for turn in turns if turn["advantage"] or turn.get("distilled")]
    batch = [example_of_twin_s_turn(turn, learner, tokenizer) for turn in needed]
    assert len(needed) < len(turns) and all(map(unforced, batch))
    assert any(turn.get("distilled") for turn in needed)
    assert {"skill" in twin for twin in twins if twin["won"]} == {False, True}
    gradient = load_file(trained.checkpoint(1) / "moment1.safetensors")
    assert worst_error(gradient, learner.backward(batch)["grads"]) < (
        1e-4 if device == "cpu" else 0.1
    )


def test_a_skill_is_credited_with_its_twin_s_lead(brief_run, tmp_path):
    bank = starting_from(bank_file(["Find it.", "Try harder."]), tmp_path)
    settings = {**lock(letters=2, patient=True), "rollout.tasks": 16, "rollout.group": 2}
    trained = brief_run(
        {**settings, **bank, "fork.twins": 0, "skills.reflect_groups": 0, "skills.prune_every": 0}
    ).train()
    expected = {}
    for twin in all_twins(trained):
        utility, count = expected.get(twin["skill"], (0, 0))
        expected[twin["skill"]] = ((utility + twin["success"]) / 2, count + 1)
    skills = [*trained.bank(1)["task_skills"], *trained.bank(1)["step_skills"]]
    assert {s["skill_id"]: (s["utility"], s["retrieval_count"]) for s in skills} == expected
    assert any(utility > 0 for utility, _ in expected.values())


def test_each_group_has_an_update_of_its_own(searched, brief_run):
    assert searched.metrics()[0]["policy/updates"] >= 8
    settings = {**lock(), "train.minibatch_turns": 1000}
    assert brief_run(settings).train().metrics()[0]["policy/updates"] == 6
    assert brief_run({**settings, "fork.updates": 2}).train().metrics()[0]["policy/updates"] == 2
    assert (
        brief_run({**settings, "train.minibatch_turns": 1}).train().metrics()[0]["policy/updates"]
        > 6
    )


def test_a_run_resumes_bit_for_bit_and_is_the_same_on_three_ranks(brief_run):
    settings = {**FORK, **game("Kitchen", "fork_games.py"), "run.steps": 3, "train.eps": 1e-3}
    settings |= {"rollout.group": 2, "fork.twins": 3, "skills.prune_every": 0}
    whole = brief_run(settings).train()
    assert whole.metrics()[-1]["fork/skill_twins"] > 0
    assert brief_run(settings).train({"run.steps": 2}).train().results() == whole.results()
    assert brief_run({**settings, "rollout.max_episodes": 1}).train().episodes() == whole.episodes()

    shared = brief_run(settings).train({"run.steps": 2}).train({"gpus": 3})
    assert shared.episodes() == whole.episodes() and shared.bank(3) == whole.bank(3)
    for key, value in whole.metrics()[-1].items():
        if key.startswith(("fork/", "skills/", "policy/updates")):
            assert shared.metrics()[-1][key] == value, key
    moments = (load_file(one.checkpoint(3) / "moment1.safetensors") for one in (shared, whole))
    assert worst_error(*moments) < 1e-3


def test_alfworld_s_state_is_the_same_after_a_look_around(brief_run, alfworld_data):
    """So what was tried after one is not tried again at the start."""
    settings = {"env.name": "alfworld", "env.data": alfworld_data, "env.max_turns": 2}
    settings |= {"rollout.max_prompt_tokens": 2000, "rollout.tasks": 4, "rollout.group": 8}
    settings |= {"rollout.temperature": 100, "fork.width": 2}
    trained = brief_run({**FORK, **settings}).train()
    n_only_later = 0
    for group in groups_of(trained.episodes()):
        played = [[turn["action"] for turn in episode["turns"]] for episode in group]
        later = {second for first, second in played if first in ("look", "inventory", "help")}
        n_only_later += len(later - {first for first, _ in played})
        at_start = {a for t in twins_of(group) if t["turn"] == 0 for a in t.get("options", [])}
        assert at_start and not later & at_start
    assert n_only_later and trained.metrics()[0]["fork/dropped"] == 0


def test_validation_and_the_export_go_without_the_bank(brief_run, tmp_path):
    settings = {**FORK, **game("Kitchen", "fork_games.py"), "eval.every": 1}
    trained = brief_run(settings).train()
    assert trained.bank(1)["task_skills"]
    lines = (trained.folder / "validation/step-000001.jsonl").read_text().splitlines()
    assert len(lines) == 2 and not any(
        "Hints" in line or "twins" in json.loads(line) for line in lines
    )
    run("export", trained.folder, tmp_path / "out")
    assert not any(
        b"led to success" in path.read_bytes() for path in (tmp_path / "out").rglob("*.*")
    )
