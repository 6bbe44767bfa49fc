"""Learning-rate schedules, against transformers' own."""

import pytest
import torch
from program import run
from runs import arguments, game
from transformers import TrainingArguments, get_scheduler

PEAK = 0.01
BASE = {**game("Digits"), "method": "grpo", "eval.every": 0, "train.lr": PEAK, "env.workers": 1}


def expected_rates(name, warmup, n_steps):
    optimiser = torch.optim.AdamW([torch.zeros(1, requires_grad=True)], lr=PEAK)
    settings = type("Arguments", (), {"warmup_steps": warmup})
    n_warmup = TrainingArguments.get_warmup_steps(settings, n_steps)
    scheduler = get_scheduler(name, optimiser, n_warmup, n_steps)
    rates = []
    for _ in range(n_steps):
        rates += scheduler.get_last_lr()
        optimiser.step()
        scheduler.step()
    return pytest.approx(rates, rel=1e-12)


def rates(trained):
    return [line["policy/lr"] for line in trained.metrics()]


@pytest.mark.parametrize(
    ("name", "warmup"),
    [
        ("constant", 0),
        ("constant_with_warmup", 3),
        ("linear", 0),
        ("linear", 2),
        ("linear", 7),
        ("cosine", 0),
        ("cosine", 0.3),
    ],
)
def test_the_rates_are_those_of_transformers(brief_run, name, warmup):
    schedule = {"train.lr_scheduler_type": name, "train.warmup_steps": warmup, "run.steps": 7}
    assert rates(brief_run({**BASE, **schedule}).train()) == expected_rates(name, warmup, 7)


def test_the_optimiser_takes_the_rate_that_is_reported(brief_run):
    scheduled = brief_run({**BASE, "train.lr_scheduler_type": "cosine", "train.warmup_steps": 1})
    by_hand = brief_run(BASE)
    for step, rate in enumerate(rates(scheduled.train()), 1):
        by_hand.train({"run.steps": step, "train.lr": rate})
    assert by_hand.results() == scheduled.results()
    assert brief_run(BASE).train().results()[0] != scheduled.results()[0]


def test_more_steps_stretch_the_schedule_unless_its_length_is_set(brief_run):
    linear = {**BASE, "train.lr_scheduler_type": "linear", "run.steps": 4}
    stretched = brief_run(linear).train({"run.steps": 2}).train()
    assert rates(stretched) == pytest.approx([PEAK, PEAK / 2, PEAK / 2, PEAK / 4])
    assert "now spans 4 steps, so step 3 trains at 0.005" in stretched.stderr

    staged = brief_run({**linear, "train.schedule_steps": 4}).train({"run.steps": 2}).train()
    assert staged.results() == brief_run(linear).train().results()
    assert "now spans" not in staged.stderr
    assert "is 0 after step 4" in staged.train({"run.steps": 5}, status=2).stderr


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"train.warmup_steps": 2.5}, "a whole number, or a share below 1, not 2.5"),
        ({"train.warmup_steps": 2, "train.lr_scheduler_type": "constant"}, "constant_with_warmup"),
    ],
)
def test_a_bad_schedule_is_refused(brief_run, settings, cause):
    refused = brief_run({**BASE, **settings}).train(status=2)
    assert cause in refused.stderr and not refused.folder.exists()
    assert cause in run("doctor", refused.config, *arguments(refused.settings), status=1).stdout
