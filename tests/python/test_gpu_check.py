"""The parts of tools/gpu-check that take settings, on the emulator and a tiny shape."""

import os
import re
import subprocess
import sys

import pytest
from bench_rig import TINY, wrap_twinroll
from program import BUILD, ROOT, full_only, unsanitized

pytestmark = [
    unsanitized,
    pytest.mark.skipif(not (BUILD / "twinroll_emulated").exists(), reason="built without CUDA"),
]

SWITCHES = ["fusion", "pipelining", "split_keys", "shared_prefix", "graphs", "overlap"]
PEER_ON_THE_CPU = 'work["settings"]["device"] = "cpu"'
ATTENTION = [f"{x}attention/{way}" for x in ("", "tree_") for way in ("forward", "backward")]


class Machine:
    def __init__(self, folder):
        self.folder = wrap_twinroll(folder, PEER_ON_THE_CPU, "twinroll_emulated")
        for name in ("test_kernels", "test_training"):
            (folder / f"{name}_cuda").symlink_to(BUILD / f"{name}_emulated")

    def check(self, *words, status=0, script=ROOT / "tools/gpu-check"):
        """Gives what it printed."""
        variables = {"TWINROLL_BUILD": str(self.folder), "TWINROLL_PYTHON": sys.executable}
        result = subprocess.run(
            [script, *words],
            cwd=self.folder,
            env={**os.environ, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert result.returncode == status, result.stdout
        return result.stdout

    def record(self):
        return (self.folder / "gpu-check.md").read_text()

    def benches(self):
        lines = (self.folder / "calls").read_text().splitlines()
        return [line.split() for line in lines if "--save-model" not in line]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    ("part", "figures"),
    [
        ("timings", []),
        ("decode", ["decode"]),
        ("paper-step", ["step", "train", "reference", "prefill", "decode"]),
        ("fit-7b", ["memory"]),
        pytest.param("training", ["training"], marks=full_only),
        pytest.param("attention", ATTENTION, marks=full_only),
    ],
)
def test_a_part_shows_its_figures_beside_their_targets(machine, part, figures):
    printed = machine.check(part, *TINY, "cuda.fusion=false")
    pattern = r"^    ([\w/]+).*: (\S+) .*; target at (least|most) (\S+): (met|MISSED)$"
    found = re.findall(pattern, machine.record(), re.MULTILINE)
    assert [name for name, *_ in found] == figures
    assert found == re.findall(pattern, printed, re.MULTILINE)
    for _, value, side, target, verdict in found:
        assert float(value) > 0
        assert (verdict == "met") == ((float(value) > float(target)) == (side == "least"))
    assert ("PyTorch bf16" in machine.record()) == (part in ("training", "attention"))
    assert machine.benches()
    assert all({"device=cuda", "cuda.fusion=false"} <= set(call) for call in machine.benches())


@full_only
def test_each_optimisation_is_switched_off_in_turn(machine):
    machine.check("switches", *TINY)
    off = [re.findall(r"cuda\.(\w+)=false", " ".join(call)) for call in machine.benches()]
    assert off == [[], *([name] for name in SWITCHES), SWITCHES]
    assert re.findall(r"(\w+) off: .* gap", machine.record()) == ["none", *SWITCHES, "all"]
    assert re.findall(r"`cuda\.(\w+)`", (ROOT / "docs/settings.md").read_text()) == SWITCHES


@pytest.mark.parametrize("part", ["kernels", "learn", "timings", "decode", "switches"])
def test_a_misspelt_switch_reaches_the_part_and_fails_it(machine, part):
    machine.check(part, *TINY, "cuda.fusoin=false", status=1)
    heading, output = machine.record().split(": FAILED")
    assert "cuda.fusoin" in heading and "cuda.fusion" in output
    assert ("bench.shape" in heading) == (part not in ("kernels", "learn"))


def test_a_part_that_the_call_has_no_time_for_is_left(machine):
    script = machine.folder / "package/tools/gpu-check"
    script.parent.mkdir(parents=True)
    (machine.folder / "package/benchmarks").symlink_to(ROOT / "benchmarks")
    script.write_text((ROOT / "tools/gpu-check").read_text().replace("CALL_S=580", "CALL_S=500"))
    script.chmod(0o755)
    printed = machine.check("timings", "paper-step", "decode", *TINY, status=75, script=script)
    assert "Left for another call: paper-step\n" in printed
    assert re.findall(r"## (\S+) .*: passed", machine.record()) == ["timings", "decode"]


def test_a_call_without_parts_repeats_the_failures_in_the_record(machine):
    parts = machine.check("?", status=2).split("parts: ")[1].split()
    record = machine.folder / "gpu-check.md"
    record.write_text("".join(f"## {part}: passed\n" for part in parts))
    machine.check()
    record.write_text(record.read_text().replace("nccl: passed", "nccl: FAILED"))
    assert "Failed: nccl\n" in machine.check(status=1)


def test_an_unknown_part_is_refused(machine):
    assert 'unknown part "decoed"' in machine.check("decoed", status=2)
