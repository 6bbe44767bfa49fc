"""The parts of tools/gpu-check that take settings, on the emulator and a tiny shape."""

import json
import os
import re
import subprocess
import sys

import pytest
from bench_rig import TINY, wrap_twinroll
from program import BUILD, ROOT, SHARED, cached_model, full_only, run, run_lines, unsanitized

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
        pytest.param("full-training", ["unshared", "trees"], marks=full_only),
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
    assert ("PyTorch bf16" in machine.record()) == part.endswith(("training", "attention"))
    assert machine.benches()
    assert all({"device=cuda", "cuda.fusion=false"} <= set(call) for call in machine.benches())


def test_a_hybrid_model_takes_a_step(machine):
    machine.check("hybrid", *TINY, "bench.shape=tiny-hybrid")
    assert re.search(r"tiny-hybrid on .*\n.* tokens/s .*; gap", machine.record())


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


def test_the_first_call_trains_d2skill_on_alfworld(machine, alfworld_data):
    parts = machine.check("?", status=2).split("parts: ")[1].split()
    assert parts[:2] == ["machine", "alfworld"]
    done = "".join(f"## {part}: passed\n" for part in ("machine", "nccl"))
    # The rest of the call is left out, by a record that has it.
    short = ["bench.shape=tiny", "rollout.show_actions=false", "rollout.window=0", "train.kl=0"]
    done += "".join(f"## {x}: passed\n## {x} with {' '.join(short)}: passed\n" for x in parts[2:])
    (machine.folder / "gpu-check.md").write_text(done)
    printed = machine.check(*short, f"env.data={SHARED}/data/alfworld/games.tar.xz")
    assert "alfworld: passed" in printed and "on cuda: emulated GPU" in printed
    step = printed.split("    step: ")[1]
    assert all(line.strip() in machine.record() for line in step.splitlines()[:5])
    seconds = dict(re.findall(r"(\w+) ([\d.e-]+)[,\n]", step))
    assert all(float(seconds[name]) > 0 for name in ("prefill", "decode", "embed", "train"))
    stages = sum(float(seconds[x]) for x in ("rollout", "score", "review", "update", "memory"))
    assert stages == pytest.approx(float(step.split()[0]), rel=0.05)
    assert "shown on 100%" in step


def test_alfworld_fails_without_its_games(machine, tmp_path, monkeypatch):
    for name in ("TWINROLL_SHARED", "ALFWORLD_DATA"):
        monkeypatch.setenv(name, str(tmp_path / "nothing"))
    printed = machine.check("alfworld", "bench.shape=tiny", status=1)
    assert "Nothing was trained" in printed and "setup-env alfworld" in printed
    for given in (tmp_path, tmp_path / "none.tar.xz"):
        printed = machine.check("alfworld", "bench.shape=tiny", f"env.data={given}", status=1)
        assert str(given) in printed and "alfworld: FAILED" in printed
    assert not [call for call in machine.benches() if call[0] == "train"]


def test_random_weights_get_prompts_of_a_real_length(alfworld_data, tmp_path, monkeypatch):
    from tokenizers import Tokenizer

    monkeypatch.syspath_prepend(ROOT / "benchmarks/comparison")
    from alfworld_step import fit_tokenizer, read_games

    real = Tokenizer.from_file(
        str(cached_model("HuggingFaceTB/SmolLM2-135M-Instruct") / "tokenizer.json")
    )
    run("bench", "bench.shape=tiny", "--save-model", tmp_path / "model")
    tokenizer = json.loads((tmp_path / "model/tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary |= {f"t{index}": index for index in range(len(vocabulary), 15000)}
    text = read_games(str(alfworld_data))
    fit_tokenizer(tokenizer, text, 150)
    assert sum(token.endswith("<action>") for token in vocabulary) == 100
    (tmp_path / "model/tokenizer.json").write_text(json.dumps(tokenizer))
    (fitted,) = run_lines("tokenize", "--model", tmp_path / "model", rows=[{"text": text}])
    assert len(fitted["ids"]) == pytest.approx(len(real.encode(text)), rel=0.1)
