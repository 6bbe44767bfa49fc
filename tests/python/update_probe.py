"""Runs tests/engine/update_probe.c, which makes the engine's updates on given mini-batches."""

import json

import pytest
from program import BUILD, parse_lines, run
from safetensors.torch import load_file


def read_tensors(out, kind, index):
    tensors = load_file(out / f"{kind}-{index}.safetensors")
    return {name: tensor.clone() for name, tensor in tensors.items()}


def probe_updates(out, batches, settings, *overrides, device="cpu"):
    """Each update's statistics with its `grads` and `weights`, and the program's log."""
    for stale in out.glob("*.safetensors"):
        stale.unlink()
    path = out / "batches.json"
    path.write_text(json.dumps(batches))
    assignments = [f"{key}={value}" for key, value in {**settings, "device": device}.items()]
    program = "update_probe" if device == "cpu" else "update_probe_emulated"
    if device == "cuda" and not (BUILD / program).exists():
        pytest.skip("the CUDA emulator needs the CUDA Toolkit's headers")
    result = run(path, out, *assignments, *overrides, program=program)
    updates = parse_lines(result.stdout)
    assert len(updates) == len(batches)
    for index, update in enumerate(updates, 1):
        update.update({kind: read_tensors(out, kind, index) for kind in ["grads", "weights"]})
    return updates, result.stderr
