"""benchmarks/compare on a tiny shape. No speed is asserted."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from bench_rig import TINY, wrap_twinroll
from program import BUILD, ROOT, cached_model, full_only, unsanitized

pytestmark = unsanitized


def compare(*words, status=0, programs=BUILD, command=()):
    result = subprocess.run(
        [ROOT / "benchmarks/compare", *command, "--rounds=1", *words],
        env={**os.environ, "TWINROLL_PYTHON": sys.executable, "TWINROLL_BUILD": str(programs)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == status, result.stderr
    return result


def read_table(text):
    """The cells after the first two, by work and side."""
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    return {(row[0], row[1]): row[2:] for row in rows if row}


def test_json_is_one_object_of_ratios():
    result = compare("--json", *TINY)
    ratios = json.loads(result.stdout)
    assert list(ratios) == ["prefill", "decode", "train", "step"]
    speeds = dict(line.split(": ") for line in result.stderr.splitlines())
    assert len(speeds) == 2 * len(ratios)
    for row, ratio in ratios.items():
        ours, peer = (int(speeds[f"{row}, {x} fp32"].split()[0]) for x in ("twinroll", "PyTorch"))
        assert (ours - 0.5) / (peer + 0.5) - 0.001 <= ratio <= (ours + 0.5) / (peer - 0.5) + 0.001


def test_all_the_weights_of_a_hybrid_model_agree():
    settings = [*TINY, "bench.shape=tiny-hybrid", "train.weights=all"]
    ratios = json.loads(compare("--json", "decode", "step", "delta_rule", *settings).stdout)
    assert list(ratios)[:3] == ["decode", "step", "delta_rule/forward"]


SHIFT_A_LOGPROB = 'work["batches"][0][0]["logprobs"][0] += 0.01'
SCALE_THE_GRADIENT = """
from safetensors.numpy import load_file, save_file
path = folder / "gradient.safetensors"
save_file({name: 1.01 * values for name, values in load_file(path).items()}, path)
"""


@pytest.mark.parametrize(
    ("row", "edit", "what"),
    [
        ("decode", SHIFT_A_LOGPROB, "logprobs"),
        pytest.param("prefill", SHIFT_A_LOGPROB, "logprobs", marks=full_only),
        pytest.param("step", SHIFT_A_LOGPROB, "logprobs", marks=full_only),
        pytest.param("train", 'work["loss"] += 0.01', "logprobs", marks=full_only),
        pytest.param("train", SCALE_THE_GRADIENT, "gradient", marks=full_only),
        pytest.param("step", SCALE_THE_GRADIENT, "gradient", marks=full_only),
    ],
    ids=lambda value: value if value.isalpha() else "",
)
def test_no_ratio_is_given_for_results_that_disagree(tmp_path, row, edit, what):
    result = compare("--json", row, *TINY, status=1, programs=wrap_twinroll(tmp_path, edit))
    assert f"{row}: twinroll and PyTorch in fp32 disagree on the {what}" in result.stderr
    assert not result.stdout


@full_only
def test_the_step_has_the_paper_s_lengths_with_one_group_and_four_turns(tmp_path):
    kept = tmp_path / "work.json"
    programs = wrap_twinroll(tmp_path, f"Path({str(kept)!r}).write_text(json.dumps(work))")
    compare("--json", "step", "bench.shape=tiny", programs=programs)
    work = json.loads(kept.read_text())
    turns = [turn for batch in work["batches"] for turn in batch]
    assert len(work["batches"]) == 4 and len(turns) == 8 * 4
    assert {(len(turn["prompt"]), len(turn["response"])) for turn in turns} == {(750, 150)}
    common = [len(set(column)) == 1 for column in zip(*(t["prompt"] for t in turns), strict=True)]
    assert common.index(False) == 200
    assert work["settings"]["lora"]["rank"] == 32 and work["settings"]["train"]["kl"] > 0


@full_only
def test_the_table_shows_pytorch_in_both_precisions():
    table = read_table(compare("train", *TINY).stdout)
    assert float(table["train", "twinroll fp32"][3]) > 0
    for precision in ("fp32", "bf16"):
        *_, lead, memory, errors = table["train", f"PyTorch {precision}"]
        assert float(lead) > 0 and float(memory) > 0 and "gradient" in errors


@full_only
def test_the_table_keeps_the_rows_before_one_that_fails():
    result = compare("prefill", "step", *TINY, "bench.shared_tokens=100000", status=2)
    assert {work for work, side in read_table(result.stdout) if "PyTorch" in side} == {"prefill"}
    assert "must be below bench.prompt_tokens" in result.stderr


@full_only
@pytest.mark.skipif(not shutil.which("llama-batched-bench"), reason="llama.cpp is not on PATH")
def test_llama_cpp_joins_prefill_and_decode():
    table = read_table(compare("prefill", "decode", *TINY).stdout)
    for row in ("prefill", "decode"):
        for weights in ("bf16", "f32"):
            sides = [side for work, side in table if work == row and f"llama.cpp {weights}" in side]
            assert len(sides) == 1 and float(table[row, sides[0]][0]) > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["prefil"], 'unknown row "prefil"'),
        (["--rounds=0"], "--rounds must be at least 1"),
        (["--table"], "unrecognized arguments: --table"),
        (["gpus=2"], "gpus cannot be set in a comparison"),
        (["device=auto"], "device must be cpu or cuda"),
        (["bench.lenght=4"], "bench.length"),
        (["bench.shape=qwen9"], "must be one of auto, tiny"),
    ],
)
def test_bad_words_are_refused(words, message):
    result = compare(*TINY, *words, status=2)
    assert message in result.stderr and "Traceback" not in result.stderr and not result.stdout


def test_a_missing_program_is_named(tmp_path):
    stderr = compare(status=2, programs=tmp_path).stderr
    assert f"there is no {tmp_path}/twinroll: run tools/build" in stderr


@full_only
def test_the_servers_answer_the_same_chats():
    cached_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    result = compare("--clients=2", "--turns=2", "--tokens=3", command=["serve"])
    _, _, *rows = read_table(result.stdout).items()
    assert len(rows) == 1 + bool(shutil.which("llama-server"))
    assert rows[0][0][0] == "twinroll fp32" and all(cells[-1] == "100%" for _, cells in rows)
