"""benchmarks/compare trl on a tiny shape. No speed is asserted."""

import importlib
import json
import shlex

import pytest
from program import BUILD, ROOT, full_only, unsanitized
from test_compare import compare, read_table

pytestmark = unsanitized

# Enough tokens that, of a vocabulary of 300, some would be the stop token if it could be sampled.
TINY = ["--shape=tiny", "--threads=1", "--prompts=2", "--group=6", "--rank=4", "--steps=1"]
TINY += ["--prompt-tokens=20", "--completion-tokens=48"]


def compare_trl(*words, **options):
    return compare(*TINY, *words, command=["trl"], **options)


def with_setting(folder, setting):
    """Puts in `folder` a twinroll that trains with one more setting."""
    path = folder / "twinroll"
    program = shlex.quote(str(BUILD / "twinroll"))
    path.write_text(f'#!/bin/sh\n[ "$1" = train ] && set -- "$@" {setting}\nexec {program} "$@"\n')
    path.chmod(0o755)
    return folder


@pytest.fixture
def grpo(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks/comparison")
    return importlib.import_module("grpo")


@pytest.fixture
def work(grpo):
    sizes = {"steps": 1, "prompts": 2, "group": 4, "prompt_tokens": 9, "completion_tokens": 3}
    return grpo.Work("", "tiny", "fp32", threads=1, rank=4, kl=0, **sizes)


def test_json_is_trl_s_time_over_ours():
    result = compare_trl("--json")
    ours, theirs = (float(line.split()[-4]) for line in result.stderr.splitlines())
    assert result.stderr.startswith("twinroll: ")
    assert json.loads(result.stdout) == {"trl": pytest.approx(theirs / ours, rel=0.002, abs=0.001)}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("rollout.max_response_tokens=47", "step 1 has completion_tokens 564, not 576"),
        ("rollout.group=4", "step 1 has completions 8, not 12"),
        ("train.num_iterations=2", "step 1 has updates 2, not 1"),
        ("run.steps=1", "twinroll ran 1 steps, not 2"),
        pytest.param("lora.rank=2", "twinroll trained 4864 parameters", marks=full_only),
    ],
)
def test_no_ratio_is_given_for_other_work(tmp_path, setting, message):
    result = compare_trl("--json", status=1, programs=with_setting(tmp_path, setting))
    assert message in result.stderr and not result.stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"counts": [(8, 72, 24, 1), (8, 80, 24, 1)]}, "step 2 has prompt_tokens 80, not 72"),
        ({"prompts": ["abcdefghi"] * 16}, "sampled from other prompts"),
        ({"grad_norms": [1, 0]}, "gradients have the norms"),
        ({"grad_norms": [float("nan"), 1]}, "gradients have the norms"),
    ],
)
def test_trl_s_record_is_checked_too(grpo, work, monkeypatch, change, message):
    sides = importlib.import_module("grpo_sides")
    record = grpo.Record("", [1, 1], [(8, 72, 24, 1)] * 2, [1, 1], work.texts() * 4, 1)
    monkeypatch.setattr(sides, "call", lambda *_, **__: (json.dumps(vars(record)), 0))
    settings = grpo.TrlSettings(8, "dynamic", "sdpa", "keep", "off")
    sides.run_trl(work, settings)
    vars(record).update(change)
    with pytest.raises(grpo.Failure, match=message):
        sides.run_trl(work, settings)


def test_tuning_keeps_what_is_faster_and_passes_over_what_fails(grpo, work, monkeypatch):
    costs = {1: -3, 2: -2, 8: 1, "static": -1, "continuous": -2, "eager": 1, "default": 1}

    def run_trl(_, settings):
        if settings.compile == "on":
            raise grpo.Failure("no compiler")
        seconds = 10 + sum(costs.get(value, 0) for value in vars(settings).values())
        return grpo.Record("", [100 - 2 * seconds, seconds], [], [], [], 0)

    monkeypatch.setattr(grpo, "run_trl", run_trl)
    best = grpo.tune(work, grpo.TrlSettings(4, "dynamic", "sdpa", "keep", "off"))
    assert best == grpo.TrlSettings(1, "continuous", "sdpa", "keep", "off")


@full_only
@pytest.mark.parametrize(
    "words",
    [
        ["--trl-generation=dynamic", "--trl-attention=eager", "--trl-malloc=default", "--kl=0"],
        ["--trl-generation=continuous", "--trl-microbatch=3"],
        ["--shape=tiny-hybrid"],
    ],
    ids=" ".join,
)
def test_the_table_states_trl_s_settings(words):
    output = compare_trl(*words).stdout
    assert all(word in output for word in words if word.startswith("--trl-"))
    rows = {side: cells for (side, _), cells in read_table(output).items()}
    assert rows["twinroll"][-1] == "1.00" and float(rows["TRL"][-1]) > 0


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--steps=0", "must be at least 1"),
        ("--trl-microbatch=5", "must divide --prompts times --group"),
        ("--shape=qwen9", "must be one of auto, tiny"),
        ("--kl=-1", "train.kl"),
    ],
)
def test_bad_words_are_refused(word, message):
    result = compare_trl(word, status=2)
    assert message in result.stderr and "Traceback" not in result.stderr and not result.stdout
