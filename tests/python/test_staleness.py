"""rollout.max_staleness, and how groups and trees are spread over ranks."""

import json
import random
import shutil
import signal
import struct
import sys
from collections import Counter
from pathlib import Path

import pytest
from program import run
from runs import game, wait_until
from test_checkpoints import checksum
from test_update import Trial

STALE = {
    "rollout.max_staleness": 1,
    "method": "grpo",
    "env.max_turns": 6,
    "rollout.tasks": 3,
    "run.steps": 4,
    "train.minibatch_turns": 24,
    "train.lr": 0.03,
}


@pytest.fixture(scope="module")
def walk(brief_run):
    def make(settings=None, name="Walk", **options):
        return brief_run({**STALE, **game(name, "long_games.py", **options), **(settings or {})})

    return make


@pytest.fixture(scope="module")
def straight(walk):
    return walk().train()


def actions(trained, step=None):
    return [
        (episode["task_id"], [turn["action"] for turn in episode["turns"]])
        for episode in trained.episodes(step)
    ]


def column(trained, key):
    return [line.get(key) for line in trained.metrics() if line["step"]]


@pytest.mark.parametrize("staleness", [1, 2, 7])
def test_with_unchanged_weights_it_plays_the_synchronous_episodes(walk, staleness):
    frozen = {"train.lr": 0}
    plain = walk({**frozen, "rollout.max_staleness": 0}).train()
    early = walk({**frozen, "rollout.max_staleness": staleness}).train()
    assert early.episodes() == plain.episodes()
    assert column(early, "stale/weight")[1:] == pytest.approx([1] * 3, abs=1e-5)
    assert column(early, "policy/grad_norm") == pytest.approx(
        column(plain, "policy/grad_norm"), rel=1e-4
    )
    assert not any(key.startswith("stale/") for line in plain.metrics() for key in line)


def test_the_first_half_of_each_episode_is_a_step_old(straight):
    assert min(column(straight, "stale/carried")) > 0
    shares = column(straight, "stale/tokens")
    assert shares[0] == 0
    assert all(0.4 < share < 1 for share in shares[1:])
    assert all(abs(weight - 1) > 1e-4 for weight in column(straight, "stale/weight")[1:])
    assert max(column(straight, "policy/logprob_gap")) < 1e-5


def test_a_carried_episode_is_not_played_twice(walk, tmp_path):
    trained = walk({"eval.every": 0}, log=str(tmp_path / "log")).train()
    calls = Counter((tmp_path / "log").read_text().split())
    assert calls["reset"] == 5 * 3 * 4
    assert 0 < calls["step"] - len(trained.turns()) <= 3 * 4 * 3  # those of step 5


def test_episodes_of_one_turn_are_not_sampled_early(walk):
    trained = walk({"env.max_turns": 50}, name="Brief").train()
    assert column(trained, "stale/tokens") == [0, 1, 0, 0]  # step 1 knew no lengths yet


def test_an_action_that_breaks_the_environment_is_not_repeated_at_every_step(walk, tmp_path):
    settings = {"rollout.max_staleness": 3, "eval.every": 0, "train.lr": 0}
    trained = walk(settings, name="Brittle", log=str(tmp_path / "log")).train()
    n_broken = (tmp_path / "log").read_text().count("broken")
    assert n_broken == sum(column(trained, "train/forfeits")) > 3


def test_a_worker_that_is_full_gets_its_paused_episodes_back(walk):
    script = Path(__file__).with_name("crowded_worker.py")
    worker = {"env.name": "worker", "env.class": "", "env.options": [], "env.workers": 1}
    crowded, roomy = (
        walk({**worker, "env.command": [sys.executable, str(script), str(room)]})
        for room in (4, 99)
    )
    assert "has no room for them" in crowded.train(timeout=120).stderr
    assert crowded.results() == roomy.train().results()


def test_the_order_of_replies_changes_nothing(walk, straight):
    assert walk({"env.workers": 4}, wait=0.004).train().results() == straight.results()


@pytest.mark.parametrize("room", [1, 5])
def test_without_room_episodes_are_replayed_to_the_same_end(walk, straight, room):
    cramped = walk({"rollout.max_episodes": room}).train()
    assert cramped.stderr.count("raise rollout.max_episodes") == 1
    assert "replayed" not in straight.stderr
    assert cramped.results() == straight.results()


def test_episodes_that_expire_in_their_pause_are_replayed(walk, straight, tmp_path):
    trained = walk(name="Expiring", log=str(tmp_path / "log")).train()
    assert "expired" in (tmp_path / "log").read_text()
    assert trained.results() == straight.results()


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "d2skill", "rollout.max_staleness": 2},
        {"method": "hybrid", "rollout.history": "chat"},
        {"method": "empo2", "tips.share": 0.7, "tips.max_tokens": 4, "tips.min_similarity": -1},
        {"method": "fork"},
        {"train.filter_groups": True, "train.max_num_gen_batches": 2},
        {"rollout.constrain": False, "rollout.max_response_tokens": 5, "train.weights": "all"},
        {"method": "d2skill", "gpus": 2},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_it_resumes_bit_for_bit(walk, settings):
    whole, parts = walk({"eval.every": 0, **settings}).train(), walk({"eval.every": 0, **settings})
    for step in [1, 3, 4]:
        parts.train({"run.steps": step})
    assert parts.results() == whole.results()
    assert min(column(whole, "stale/tokens")[1:]) > 0


def test_a_stop_in_the_middle_of_a_step_loses_nothing(walk):
    stopped = walk({"eval.every": 0, "run.save_every": 1000}, wait=0.004)
    with stopped.started({"run.steps": 1000}) as process:
        wait_until(lambda: stopped.last_step() >= 1, process)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 75
    end = {"eval.every": 0, "run.steps": stopped.saved_steps()[-1] + 2}
    assert stopped.train(end).results() == walk(end).train().results()


def test_it_plays_the_same_on_any_ranks_and_resumes_on_others(walk, straight):
    moved = walk()
    for step, n_ranks in [(1, 3), (2, 2), (3, 1), (4, 2)]:
        moved.train({"run.steps": step, "gpus": n_ranks})
    assert actions(moved) == actions(straight)
    for key in ["policy/grad_norm", "stale/tokens", "stale/carried"]:
        assert column(moved, key) == pytest.approx(column(straight, key), rel=1e-3)


def test_a_replay_that_differs_goes_on_with_fresh_samples(walk):
    whole, parts = walk(name="Unrepeatable").train(), walk(name="Unrepeatable")
    parts.train({"run.steps": 2}).train()
    assert column(parts, "train/errors") == [0] * 4
    assert 0 < column(parts, "stale/tokens")[2] < column(whole, "stale/tokens")[2] * 0.7


def test_no_token_is_older_than_a_lowered_limit(walk):
    trained = walk({"rollout.max_staleness": 3}).train({"run.steps": 2})
    trained.train({"rollout.max_staleness": 1})
    assert "carried episodes start again" in trained.stderr
    assert column(trained, "stale/tokens")[2] == 0


def with_backlog(walk, straight, change):
    copy = walk()
    shutil.copytree(straight.folder, copy.folder, symlinks=True)
    path = copy.checkpoint(4) / "backlog.bin"
    path.write_bytes(change(path.read_bytes()))
    sums = path.with_name("checksums.json")
    sums.write_text(json.dumps({**json.loads(sums.read_bytes()), path.name: checksum(path)}))
    return copy


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: struct.pack("<Q", 2) + data[8:], "backlog.bin has format version 2"),
        (lambda data: data[:-9], "backlog.bin is cut short"),
    ],
)
def test_a_backlog_that_cannot_be_read_is_refused(walk, straight, change, message):
    copy = with_backlog(walk, straight, change)
    assert message in run(*copy.command({"run.steps": 5}), status=1).stderr
    assert copy.saved_steps()[-1] == 4


@pytest.mark.parametrize("seed", range(3))
def test_altered_records_cause_no_crash(walk, straight, seed):
    def alter(data):
        """Changes a byte in each episode's record, and none of the counts around them."""
        rng, data = random.Random(seed), bytearray(data)
        at = 4 * 8 + 7 * 4 + 2 * 8
        for _ in range(3):
            at += 2 * 8
            for _ in range(4):
                (size,) = struct.unpack_from("<Q", data, at)
                data[at + 8 + rng.randrange(size)] = rng.choice([1, 0x7F, 0xFF])
                at += 8 + size
        assert at == len(data)
        return data

    copy = with_backlog(walk, straight, alter).train({"run.steps": 5})
    assert column(copy, "train/errors")[4] == column(copy, "policy/skipped_updates")[4] == 0


def test_an_outside_agent_is_refused(walk, tmp_path):
    for split in ["train", "validation"]:
        (tmp_path / f"{split}.jsonl").write_text('{"question": "Why?"}\n')
    agent = {
        "env.name": "agent",
        "env.class": "",
        "env.command": ["true"],
        "env.data": tmp_path,
        "env.options": [],
    }
    assert "cannot pause" in run(*walk(agent).command(), status=2).stderr


@pytest.mark.parametrize("n_ranks", [1, 3])
def test_the_update_on_stale_turns_is_pytorch_s(tiny_model, tmp_path, n_ranks):
    def age(batch):
        for i, turn in enumerate(batch):
            turn["stale"] = i % 3 > 0
            if i % 3 == 2:
                turn["sampled_prompt"] = [5, 6, *turn["prompt"]]

    trial = Trial(tiny_model("qwen3"), tmp_path, {"train.importance_sampling_cap": 1.4}, edit=age)
    assert all(update["clipped"] for update in trial.check(f"gpus={n_ranks}"))


def test_trees_are_balanced_within_an_update(tiny_model, tmp_path):
    trial = Trial(tiny_model("qwen3"), tmp_path, n_updates=0)
    rng = random.Random(0)

    def turn(n):
        response = [{"id": rng.randrange(50), "allowed": [], "logprob": -5} for _ in range(n)]
        return {"prompt": [1, 2, 3], "response": response, "advantage": 1}

    batch = [turn(40 if i % 3 == 0 else 2) for i in range(60)]  # all long ones on rank 0
    (alone,), (shared,) = trial.probe([batch]), trial.probe([batch], "gpus=3")
    assert shared["most_nodes"] < 1.15 * alone["nodes"] / 3
    assert shared["loss"] == pytest.approx(alone["loss"], rel=1e-5)


def test_groups_go_to_ranks_by_the_lengths_of_their_tasks(walk, tmp_path):
    log = tmp_path / "log"
    settings = {"rollout.max_staleness": 0, "rollout.tasks": 4, "env.max_turns": 8, "gpus": 2}
    settings |= {"env.workers": 1, "eval.every": 0}
    trained = walk(settings, name="Lopsided", log=str(log)).train({"run.steps": 1})
    log.unlink()
    trained.train({"run.steps": 7})
    assert list(Counter(log.read_text().split()).values()) == [6 * 9 * 4] * 2
    orders = [[task[-1] in "01" for task, _ in actions(trained, step)[::4]] for step in range(2, 8)]
    assert any(order[0] == order[2] for order in orders)  # which round-robin would put together
