"""What a user sees of a run: TensorBoard, the live bar or plain lines, and warnings."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time
import urllib.request
from collections import defaultdict

import numpy as np
import pytest
from program import BUILD, full_only
from runs import scripted_tasks, wait_until
from terminal import on_terminal, read_until, screen


def rounded(lines):
    return [{key: float(np.float32(value)) for key, value in line.items()} for line in lines]


@pytest.fixture(scope="module")
def trained(brief_run):
    start = time.time()
    trained = brief_run({"run.steps": 4}).train()
    trained.span = start, time.time()
    return trained


def test_tensorboard_reads_every_metric_with_its_time(trained):
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

    assert trained.scalars() == rounded(trained.metrics()) and len(trained.scalars()) == 5
    (path,) = trained.folder.glob("tensorboard/*")
    times = [event.wall_time for event in EventFileLoader(str(path)).Load()]
    assert trained.span[0] < times[0] < times[-1] < trained.span[1]


def repeat_steps(brief_run):
    """Steps 3 and 4 are played twice, the second time otherwise, and the first file is torn."""
    again = brief_run({"run.steps": 4}).train()
    first = again.metrics()
    for step in 3, 4:
        shutil.rmtree(again.checkpoint(step))
    (path,) = again.folder.glob("tensorboard/*")
    path.write_bytes(path.read_bytes()[:-9])
    again.train({"rollout.temperature": 0.1, "run.steps": 5})
    assert again.metrics()[3]["policy/entropy"] != first[3]["policy/entropy"]
    return again


def test_tensorboard_forgets_the_steps_that_a_resumed_run_repeats(brief_run):
    again = repeat_steps(brief_run)
    assert again.scalars() == rounded(again.metrics())


@full_only
def test_tensorboards_server_shows_a_resumed_run(brief_run):
    again = repeat_steps(brief_run)
    expected = [[line["step"], line["policy/entropy"]] for line in rounded(again.metrics())[1:]]
    command = [sys.executable, "-m", "tensorboard.main", "--host=127.0.0.1", "--port=0"]
    with subprocess.Popen(
        [*command, "--logdir", again.folder], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            found = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in server.stderr)
            url = next(match for match in found if match)[0]
            url += "/data/plugin/scalars/scalars?run=tensorboard&tag=policy/entropy"

            def is_shown():
                try:
                    with urllib.request.urlopen(url) as answer:
                        return [point[1:] for point in json.load(answer)] == expected
                except urllib.error.HTTPError:  # not loaded yet
                    return False

            wait_until(is_shown, server)
        finally:
            server.terminate()


def test_a_log_file_gets_plain_lines(trained):
    assert re.findall(r"^step (\d)/4 ", trained.stderr, re.M) == list("1234")
    assert "\x1b" not in trained.stderr and "[..." not in trained.stderr


def show_training(trial, **options):
    with on_terminal([BUILD / "twinroll", *trial.command()], **options) as (process, terminal):
        written = read_until(terminal)
        assert process.wait() == 0, written
    return written


def test_a_terminal_gets_a_bar_that_leaves_the_same_lines(brief_run, trained):
    written = show_training(brief_run({"run.steps": 4}), columns=50)
    bars = re.findall(r"(\[[#.]{20}\] .*?)\x1b\[K\r", written)
    assert max(map(len, bars)) == 49
    for start in (
        "[....................] 0/4  validating 0/4",
        "[....................] 1/4  playing 0/4",
        "[##########..........] 3/4  updating 0/",
    ):
        assert any(bar.startswith(start) for bar in bars), start

    def words(lines):
        return [line.split()[:1] for line in lines]

    assert words(screen(written)) == words(trained.stderr.split("\n"))


def test_a_dumb_terminal_gets_no_bar(brief_run):
    assert "\x1b" not in show_training(brief_run({"run.steps": 1}), term="dumb")


def test_an_interrupt_leaves_no_bar_behind(brief_run):
    command = [BUILD / "twinroll", *brief_run({"run.steps": 10000, "run.keep": 1}).command()]
    with on_terminal(command) as (process, terminal):
        written = read_until(terminal, "3/10000  playing")
        process.send_signal(signal.SIGINT)
        written += read_until(terminal)
        assert process.wait() == 75
    assert re.search(r"playing .* \d+:\d\d:\d\d left\x1b", written)
    assert not any("[...." in line for line in screen(written))


def test_an_environments_text_cannot_steer_the_terminal(brief_run):
    worker = ["sh", "-c", r"printf '\033[2Jwiped\r\302\2332J' >&2; exit 1"]
    stderr = brief_run({"env.name": "worker", "env.command": worker}).train(status=2).stderr
    assert "?[2Jwiped" in stderr and not re.search("[\x1b\x9b]", stderr)


def test_varied_groups_counts_those_whose_rewards_differ(brief_run):
    settings = {"method": "grpo", "rollout.tasks": 3, **scripted_tasks("flat", "plain", "raises")}
    trial = brief_run(settings).train()
    for line in trial.metrics()[1:]:
        rewards = defaultdict(set)
        for episode in trial.episodes(line["step"]):
            rewards[episode["group"]].add(episode.get("forfeit", False) or str(episode["reward"]))
        assert line["train/varied_groups"] == sum(len(seen) > 1 for seen in rewards.values()) / 3
    assert any(line["train/varied_groups"] for line in trial.metrics()[1:])
    assert "in a row" not in trial.stderr
    assert re.search(r"^validation at step 0: success \S+ on \d+ tasks$", trial.stderr, re.M)


def test_a_babbling_policy_is_warned_of_also_after_a_resume(brief_run):
    babble = {"rollout.response": "reasoning", "rollout.constrain": False, "method": "grpo"}
    trial = brief_run({**babble, "rollout.max_response_tokens": 4, "run.steps": 2}).train()
    assert trial.stderr.count("warning") == trial.stderr.count("no validation beat step 0") == 1
    warnings = re.findall(r"warning: 3 steps in a row: (.*)", trial.train({"run.steps": 5}).stderr)
    starts = [
        "no reward variance",
        "100% of responses are invalid",
        "100% of responses are cut off",
    ]
    assert len(warnings) == 3 and all(map(str.startswith, warnings, starts)), trial.stderr
