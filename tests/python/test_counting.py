"""`count_step`: the counts of a step at a real model's shape, on the emulator."""

import json

import pytest
from program import BUILD, run

pytestmark = pytest.mark.skipif(not (BUILD / "count_step").exists(), reason="built without CUDA")

PHASES = ["prefill", "decode", "reference", "train"]
N_LAYERS, KEY_BYTES = 28, 2 * 8 * 128 * 2  # Qwen3-0.6B's, for one layer
GROUPS, GROUP, SHARED, RESPONSE = 2, 8, 200, 20


def count(*settings):
    sizes = [f"bench.groups={GROUPS}", "bench.turns=1", f"bench.response_tokens={RESPONSE}"]
    options = ["--json", "bench.shape=qwen3-0.6b", "lora.rank=8", *sizes, *settings]
    return json.loads(run(*options, program="count_step").stdout)


@pytest.fixture(scope="module")
def counts():
    return count()


def test_a_step_computes_little_more_than_it_needs(counts):
    assert 0.999 < sum(counts[phase]["flops"] for phase in PHASES) / counts["needed_flops"] < 1.1


def test_the_host_waits_about_once_a_pass(counts):
    rows = [row for row in counts.values() if isinstance(row, dict)]
    assert 0 < sum(row["waits"] for row in rows) < 1.5 * sum(row["passes"] for row in rows)


def test_a_groups_prefix_is_read_once_in_decoding(counts):
    apart = count("cuda.shared_prefix=false")["decode"]
    most_saved = apart["passes"] * N_LAYERS * GROUPS * (GROUP - 1) * SHARED * KEY_BYTES
    assert 0.85 < (apart["bytes"] - counts["decode"]["bytes"]) / most_saved <= 1


def test_fusion_saves_kernels_in_every_phase_with_an_adapter(counts):
    plain = count("cuda.fusion=false")
    for phase in ("prefill", "decode", "train"):
        assert counts[phase]["kernels"] < plain[phase]["kernels"]


def test_a_ranks_share_of_the_groups_divides_the_arithmetic_but_not_the_decode_passes(counts):
    share = count(f"bench.groups={GROUPS // 2}")
    for phase in ("reference", "train"):
        assert share[phase]["flops"] == pytest.approx(counts[phase]["flops"] / 2, rel=0.05)
    assert share["decode"]["passes"] == pytest.approx(counts["decode"]["passes"], abs=2)
    assert share["decode"]["bytes"] > 0.55 * counts["decode"]["bytes"]
