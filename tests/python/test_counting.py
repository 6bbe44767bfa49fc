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


def test_a_groups_prefix_is_read_once_in_decoding():
    """Without splits, whose partial results have traffic of their own."""
    together = count("cuda.split_keys=false")["decode"]
    apart = count("cuda.split_keys=false", "cuda.shared_prefix=false")["decode"]
    most_saved = apart["passes"] * N_LAYERS * GROUPS * (GROUP - 1) * SHARED * KEY_BYTES
    assert 0.85 < (apart["bytes"] - together["bytes"]) / most_saved <= 1


def test_fusion_saves_kernels_and_traffic_in_every_phase_with_an_adapter(counts):
    plain = count("cuda.fusion=false")
    for phase in ("prefill", "decode", "train"):
        assert counts[phase]["kernels"] < plain[phase]["kernels"]
        assert counts[phase]["bytes"] < plain[phase]["bytes"]


def test_a_ranks_share_of_the_groups_divides_the_arithmetic_but_not_the_decode_passes(counts):
    share = count(f"bench.groups={GROUPS // 2}")
    for phase in ("reference", "train"):
        assert share[phase]["flops"] == pytest.approx(counts[phase]["flops"] / 2, rel=0.05)
    assert share["decode"]["passes"] == pytest.approx(counts["decode"]["passes"], abs=2)
    assert share["decode"]["bytes"] > 0.55 * counts["decode"]["bytes"]


@pytest.mark.parametrize("weights", ["lora", "all"])
def test_a_hybrid_model_s_delta_rule_is_counted(weights):
    hybrid = count("bench.shape=qwen3.5-0.8b", f"train.weights={weights}")
    assert 0.999 < sum(hybrid[phase]["flops"] for phase in PHASES) / hybrid["needed_flops"] < 1.1
    n_delta_layers, state_bytes = 18, 16 * 128 * 128 * 4
    states = hybrid["decode"]["passes"] * GROUPS * GROUP * n_delta_layers * state_bytes
    assert hybrid["decode"]["bytes"] > 2 * states + hybrid["decode"]["passes"] * 1.5e9


def test_staleness_halves_the_decode_passes_of_ranks_that_play_the_same_turns(tmp_path):
    lengths = tmp_path / "lengths.json"
    lengths.write_text(json.dumps([[6, 3, 2, 2, 6, 1, 2, 3]]))

    def estimate(*settings):
        sizes = ["bench.shape=tiny", f"bench.groups={GROUPS}", f"bench.response_tokens={RESPONSE}"]
        return json.loads(
            run(lengths, *sizes, "run.steps=2", *settings, program="count_scaling").stdout
        )

    alone, shared = estimate(), estimate("gpus=2")
    stale = estimate("gpus=2", "rollout.max_staleness=1")
    assert alone["turns"] == shared["turns"] == stale["turns"] == GROUPS * 25
    assert shared["decode_passes"] == pytest.approx(6 * RESPONSE, rel=0.1)
    assert stale["decode_passes"] == pytest.approx(3 * RESPONSE, rel=0.1)
    assert alone["waited_s"] == 0 < shared["waited_s"]
    assert alone["floor_s"] / 2 < shared["floor_s"] < alone["floor_s"]
