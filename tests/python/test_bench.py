"""`twinroll bench`: the work that it reports is the work that it did. No speed is asserted."""

import json
import os

import pytest
from program import BUILD, run

PARTS = ["kernels", "prefill", "decode", "train", "step"]
LENGTH, BATCH, CONTEXT, PASSES = 16, 4, 8, 3
GROUPS, GROUP, TURNS, PROMPT, SHARED, RESPONSE, UPDATES = 3, 2, 3, 12, 5, 4, 2
SMALL = {
    "device": "cpu",
    "cpu.threads": 1,
    "lora.rank": 8,
    "rollout.group": GROUP,
    "rollout.batch_tokens": 2 * LENGTH,
    "train.microbatch_tokens": 7 * LENGTH,
    "bench.repeats": 1,
    "bench.length": LENGTH,
    "bench.batch": BATCH,
    "bench.context": CONTEXT,
    "bench.passes": PASSES,
    "bench.groups": GROUPS,
    "bench.turns": TURNS,
    "bench.prompt_tokens": PROMPT,
    "bench.shared_tokens": SHARED,
    "bench.response_tokens": RESPONSE,
    "bench.updates": UPDATES,
}
SIZES = [f"{key}={value}" for key, value in SMALL.items()]
TINY = [*SIZES, "bench.shape=tiny"]
N_TURNS = GROUPS * GROUP * TURNS
OWN_TOKENS = N_TURNS * (PROMPT - SHARED + RESPONSE - 1)


def bench(*args, **options):
    return json.loads(run("bench", "--json", *args, **options).stdout)


def check_step(step, n_moves=0):
    assert step["tokens"] == N_TURNS * (PROMPT + RESPONSE)
    assert step["sampled_tokens"] == N_TURNS * RESPONSE
    assert step["sampler_tokens"] == OWN_TOKENS + GROUPS * SHARED
    # The groups are too small to be cut, but for the one where two mini-batches meet. Turns
    # that move to another rank repeat their prefix too.
    assert step["tree_tokens"] == OWN_TOKENS + (GROUPS + UPDATES - 1 + n_moves) * SHARED
    assert step["updates"] == UPDATES


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    report = bench(*TINY, cwd=folder, env={**os.environ, "TMPDIR": str(folder)})
    assert not list(folder.iterdir())
    return report


def test_the_tokens_are_those_that_were_asked_for(report):
    assert [key for key in report if key in PARTS] == PARTS
    assert report["prefill"]["tokens"] == 2 * LENGTH
    assert report["decode"]["tokens"] == BATCH * PASSES
    assert report["train"]["tokens"] == 7 * LENGTH
    check_step(report["step"])
    assert report["step"]["logprob_gap"] == 0


@pytest.mark.parametrize(
    ("part", "phases"),
    [
        ("prefill", {"prefill"}),
        ("decode", {"decode"}),
        ("train", {"train", "optimiser"}),
        ("step", {"prefill", "decode", "reference", "train", "optimiser"}),
    ],
)
def test_a_part_s_time_is_divided_among_its_phases(report, part, phases):
    row = report[part]
    assert {name for name, seconds in row["phases"].items() if seconds} - {"other"} == phases
    assert sum(row["phases"].values()) == pytest.approx(row["seconds"])
    assert row["tokens_per_s"] == pytest.approx(row["tokens"] / row["seconds"])
    for share, cost in (("flops_share", "flops"), ("bandwidth_share", "bytes")):
        peak = report[f"peak_{cost}_per_s"]
        assert 0 < row[share] == pytest.approx(row[cost] / row["seconds"] / peak)
    assert row["memory_bytes"] > 1 << 20


def test_the_counted_arithmetic_is_the_model_s(report):
    weights = 2 * 64 * (256 + 128 + 256 + 128)
    adapter = 2 * 8 * ((3 * 64 + 256) + (128 + 64) + (2 * 64 + 256) + (128 + 64))
    attention, head = 2 * 4 * 128 * LENGTH * (LENGTH + 1) // 2, 2 * 300 * 64
    # Only the tokens that are scored go through the last MLP.
    mlp, mlp_adapter = 64 * (256 + 128), 8 * ((2 * 64 + 256) + (128 + 64))
    products = LENGTH * (weights + adapter) - (LENGTH - 1) * (mlp + mlp_adapter)
    assert report["prefill"]["flops"] == 2 * (2 * products + attention + head)
    sequence = LENGTH * (4 * weights + 6 * adapter) + 3.5 * attention + 2 * head * LENGTH / 4
    sequence -= LENGTH * 3 / 4 * (4 * mlp + 6 * mlp_adapter)
    assert report["train"]["flops"] == 7 * sequence


def test_a_tree_saves_its_shared_fraction(report):
    kernels = report["kernels"]
    assert kernels["tree_attention/forward"]["shared"] == pytest.approx(12 * 13 / (16 * 17) / GROUP)
    for kind, cost in (("forward", "flops"), ("backward", "flops"), ("decode", "bytes")):
        plain, tree = kernels[f"attention/{kind}"], kernels[f"tree_attention/{kind}"]
        assert plain["shared"] == 0 and tree["tokens"] == plain["tokens"]
        assert tree[cost] == pytest.approx(plain[cost] * (1 - tree["shared"]))


def test_ranks_divide_the_step_and_repeat_the_rest(tmp_path):
    report = bench("train", "step", *TINY, "gpus=2", cwd=tmp_path)
    assert report["ranks"] == 2 and report["train"]["tokens"] == 2 * 7 * LENGTH
    check_step(report["step"], n_moves=UPDATES)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not (BUILD / "twinroll_emulated").exists(), reason="built without CUDA")
def test_every_part_runs_on_cuda():
    report = bench(*TINY, "device=cuda", program="twinroll_emulated")
    assert set(PARTS) <= set(report) and report["step"]["memory_bytes"] > 0
    check_step(report["step"])
    assert report["step"]["logprob_gap"] < 0.05


def test_the_table_of_a_real_model(tiny_model):
    table = run("bench", "decode", "step", *SIZES, f"model={tiny_model('qwen2')}").stdout
    rows = {line.split()[0]: line.split()[1] for line in table.splitlines() if line}
    assert rows["decode"] == str(BATCH * PASSES) and "prefill" not in rows
    assert "Measured peak" in table and "step, seconds by phase: prefill" in table


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_saving_weights_replaces_no_model(tmp_path, name):
    (tmp_path / name).write_text("mine")
    result = run("bench", "bench.shape=tiny", "--save-model", tmp_path, status=2)
    assert "need a new folder" in result.stderr
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: "mine"}


def test_saved_weights_are_those_that_are_timed(tmp_path):
    run("bench", "bench.shape=tiny", "--save-model", tmp_path / "model")
    saved = [*SIZES, f"model={tmp_path / 'model'}", "chat.format=chatml"]
    batches = []
    for name, arguments in (("saved", saved), ("compact", TINY)):
        run("bench", "decode", *arguments, f"bench.outputs={tmp_path / name}")
        batches.append(json.loads((tmp_path / name / "decode/work.json").read_text())["batches"])
    assert batches[0] == batches[1] and len(batches[0][0]) == BATCH


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["prefil"], 'unknown part "prefil"'),
        (["--table"], "unknown option --table"),
        (["bench.shape=qwen9"], "must be one of auto, tiny"),
        (["model=some/model"], "either model or bench.shape"),
        (["step", f"bench.shared_tokens={PROMPT}"], "must be below bench.prompt_tokens"),
        (["step", "bench.groups=4096", "bench.turns=10000"], "lower bench.groups"),
        (["decode", "rollout.kv_tokens=24"], "hold only 2 such sequences"),
        (["prefill", "bench.length=40000"], "only 32768 positions"),
        (["train", "train.microbatch_tokens=8"], "token limits from bench.length"),
        (["train", "memory.limit_gb=0.0001"], "does not fit"),
        (["gpus=2", "bench.outputs=out"], "for one rank only"),
        (["step", "--save-model", "model"], "takes no part"),
        (["bench.shape=auto", "--save-model", "model"], "needs a bench.shape"),
    ],
)
def test_bad_input_is_refused(tmp_path, arguments, words):
    result = run("bench", *TINY, *arguments, status=2, cwd=tmp_path)
    assert words in result.stderr and not result.stdout


def test_a_part_that_fails_leaves_the_figures_of_those_before_it():
    arguments = ["decode", "step", "--json", *TINY, f"bench.shared_tokens={PROMPT}"]
    result = run("bench", *arguments, status=2)
    report = json.loads(result.stdout)
    assert report["decode"]["tokens"] == BATCH * PASSES and "step" not in report
    assert "bench.shared_tokens" in result.stderr
