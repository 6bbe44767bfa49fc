"""Checks the built kernels' PTX for races with SentryWard. See tools/check-ptx.

The emulator runs a kernel case and records its launches. Each kernel is then analysed at its first
launch, with the same sizes, scalars and index arrays, for all schedules and all other data.
"""

import argparse
import json
import os
import re
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# Small cases of tests/kernels. The first three take their kernels' loops round more than once.
CASES = [
    "tree_attention: {1, 1, 64}, .n = 65",
    "paged_attention: {1, 1, 64}, .keys = {70}",
    "fused_mlp: .n = 3,",
    "linear: .n = 1, .in = 8,",
    "paged_attention: {1, 1, 64}, .keys = {1}",
    "span_attention: {1, 1, 8}",
    "gated_norm: {1, 1, 64",
    "gradients: .n = 1,",
    "delta_conv: {1, 1, 64",
    "delta_rule: {1, 1, 64, 64}, .n = 1",
    "layernorm: .n = 3,",
    "head: .n = 1,",
    "rope: .n = 1,",
    "rope_store: .n = 1,",
    "gates: .n = 1,",
    "gate: .n = 1,",
    "gelu: .n = 1,",
    "gather: .n = 1,",
    "pool: .n = 1,",
    "sample: .n = 1,",
    "top_logprobs: .n = 2,",
    "score: .n = 1,",
    "adamw: .n = 1003",
    "advantages: .groups = 1, .size = 1,",
    "matrix_pack: .n_out = 1,",
    "floats_shift: .n = 8",
]
PASSED, FAILED = "race_free", "FAILED"
FINDINGS = {"potential_race", "not_wellsynced", "invalid_lifecycle"}
BARRIER = re.compile(r"^\s*bar\.sync\s+0;$", re.MULTILINE)


def output_of(*command: str | Path, **options: Any) -> str:
    return str(
        subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout
    )


def short_name(demangled: str) -> str:
    """With its template's arguments, and without its result and parameters."""
    return re.sub(r"^(?:void )?([\w:]+(?:<.*?>)?)\(.*", r"\1", demangled)


def expand_bit_insert(match: re.Match[str]) -> str:
    to, field, base, start, length = match.groups()
    mask = ((1 << int(length)) - 1) << int(start) & 0xFFFFFFFF
    return (
        f"shl.b32 %field, {field}, {start};\nand.b32 %field, %field, {mask};\n"
        f"and.b32 {to}, {base}, {mask ^ 0xFFFFFFFF};\nor.b32 {to}, {to}, %field;"
    )


def expand_permutation(match: re.Match[str]) -> str:
    to, low, high, selector = match.groups()
    if int(selector, 0) & 0x8888:  # it extends a sign, which no address does
        return match[0]
    lines = ["mov.b32 %bytes, 0;"]
    for place in range(4):
        byte = int(selector, 0) >> 4 * place & 7
        lines += [
            f"shr.u32 %field, {high if byte >= 4 else low}, {byte % 4 * 8};",
            "and.b32 %field, %field, 255;",
            f"shl.b32 %field, %field, {8 * place};",
            "or.b32 %bytes, %bytes, %field;",
        ]
    return "\n".join([*lines, f"mov.b32 {to}, %bytes;"])


def simplify(entry: str) -> str:
    """nvcc uses `bfi` and `prmt` for some multiply-adds, which SentryWard cannot follow."""
    entry = entry.replace(".reg ", ".reg .b32 %field;\n.reg .b32 %bytes;\n.reg ", 1)
    entry = re.sub(r"bfi\.b32\s+(\S+), (\S+), (\S+), (\d+), (\d+);", expand_bit_insert, entry)
    return re.sub(
        r"prmt\.b32\s+(\S+), (\S+), (\S+), (0x[0-9a-fA-F]+|\d+);", expand_permutation, entry
    )


def read_kernels(build: Path) -> dict[str, str]:
    """Each kernel's name, and a module of PTX with that kernel alone."""
    cuobjdump = next(Path(sys.prefix).glob("lib/*/site-packages/nvidia/*/bin/cuobjdump"))
    kernels = {}
    for unit in sorted(build.glob("kernels/cuda/*.cu.o")):
        text = output_of(cuobjdump, "-ptx", unit)
        header, *entries = re.split(r"^(?:\.visible )?\.entry ", text, flags=re.MULTILINE)
        for entry in entries:
            name = short_name(output_of("c++filt", entry[: entry.index("(")]).strip())
            kernels[name] = f"{header[header.index('.version') :]}.entry {simplify(entry)}"
    return kernels


def trace_launches(program: Path, cases: list[str], folder: Path) -> dict[str, Json]:
    """The first launch of each kernel."""
    trace = folder / "launches.jsonl"
    for case in cases:
        output_of(program, case, env={**os.environ, "TWINROLL_EMULATOR_TRACE": str(trace)})
    symbols = re.findall(r"^(\w+) [tTW] (.*)$", output_of("nm", "-C", program), re.MULTILINE)
    names = {int(address, 16): short_name(name) for address, name in symbols}
    launches: dict[str, Json] = {}
    for launch in map(json.loads, trace.read_text().splitlines()):
        launches.setdefault(names[launch["kernel"]], launch)
    return launches


def read_scalar(data: bytes, kind: str) -> Json:
    value = struct.unpack("<f", data)[0] if kind == "f32" else int.from_bytes(data, "little")
    return {"type": kind, "value": value}


def list_fields(launch: Json, kinds: list[str]) -> Iterator[tuple[str, Json]]:
    """Every byte of the arguments, as a record for one of the input's lists."""
    for parameter, (digits, kind) in enumerate(zip(launch["arguments"], kinds, strict=True)):
        data, offset = bytes.fromhex(digits), 0
        while offset < len(data):
            place, field = {"parameter": parameter, "offset": offset}, data[offset : offset + 8]
            address = str(int.from_bytes(field, "little"))
            indices = launch["pointers"].get(address) if offset % 8 == 0 else None
            if indices:
                shapes = [[index & 0xFFFFFFFF for index in indices]]
                yield "shape_arrays", {**place, "element_type": "u32", "shapes": shapes}
            elif indices is not None:
                pointer = {"type": "pointer", "space": "global", "object": f"at_{address}"}
                yield "declarations", {**place, **pointer}
            elif kind == "align":  # a struct
                field = field[:4]
                yield "arguments", {**place, **read_scalar(field, f"b{8 * len(field)}")}
            else:
                yield "arguments", {**place, **read_scalar(field, kind)}
            offset += len(field)


def describe(launch: Json, ptx: str) -> Json:
    sizes = {"grid_dim": launch["grid"], "block_dim": launch["block"]}
    described: Json = {
        "schema": "spverify.kernel-input/v1",
        "launch": {**sizes, "dynamic_shared_bytes": launch["shared"]},
    }
    for key, record in list_fields(launch, re.findall(r"^\.param \.(\w+) .*_param_", ptx, re.M)):
        described.setdefault(key, []).append(record)
    return described


@dataclass
class Verifier:
    folder: Path
    seconds: float

    def run(self, ptx: str, launch: Json, one_path: bool) -> Json:
        """With `one_path`, a branch on data goes just one way."""
        assumptions = dict.fromkeys(
            ["representative_branches", "bounded_computation_loops"], one_path
        )
        kernel, inputs = self.folder / "kernel.ptx", self.folder / "input.json"
        kernel.write_text(ptx)
        inputs.write_text(json.dumps({**describe(launch, ptx), "assumptions": assumptions}))
        sentryward = import_module("sentryward")
        return dict(sentryward.verify(kernel, input=inputs, timeout_seconds=self.seconds))

    def check(self, name: str, ptx: str, launch: Json) -> str:
        """Prints the verdict, and returns its kind."""
        report = self.run(ptx, launch, one_path=False)
        one_path = "control_predicate_not_static" in json.dumps(report)
        if one_path:
            report = self.run(ptx, launch, one_path=True)
        result, diagnostics = report["result"], report.get("diagnostics", [])
        if result == PASSED:
            kind, reason = "free of races" + one_path * " on one path", ""
        elif result in FINDINGS:
            kind, reason = FAILED, json.dumps(diagnostics, indent=1)
        else:
            kind, reason = "undecided", ", ".join(sorted({item["code"] for item in diagnostics}))
        print(f"{name}: {kind}" + (f" ({result}: {reason})" if reason else ""), flush=True)
        return kind

    def catches_removals(self, ptx: str, launch: Json) -> bool:
        """Some barriers are needed only at other sizes, so one that is missed is no failure."""
        mutants = [ptx[: found.start()] + ptx[found.end() :] for found in BARRIER.finditer(ptx)]
        n_caught = sum(
            self.run(text, launch, one_path=False)["result"] in FINDINGS for text in mutants
        )
        print(f"    with each barrier removed in turn, {n_caught} of {len(mutants)} are caught")
        return n_caught > 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/check-ptx", description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="patterns of kernel cases")
    parser.add_argument("--kernels", default="", help="only those that match this expression")
    parser.add_argument(
        "--plant",
        default="query_grad|gate_forward_kernel<32>",
        help="remove the barriers of those that match this, to test the check",
    )
    parser.add_argument("--seconds", type=float, default=300, help="limit for each analysis")
    options = parser.parse_args()
    build = Path(os.environ["TWINROLL_BUILD"])
    kernels = read_kernels(build)
    verdicts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        verifier = Verifier(Path(folder), options.seconds)
        launches = trace_launches(build / "test_kernels_emulated", options.cases, Path(folder))
        for name in filter(re.compile(options.kernels).search, launches):
            kind = verifier.check(name, kernels[name], launches[name])
            plants = kind == "free of races" and re.search(options.plant, name)
            if plants and not verifier.catches_removals(kernels[name], launches[name]):
                kind = FAILED
            verdicts[kind] += 1
    print(
        ", ".join(f"{count} {kind}" for kind, count in verdicts.most_common())
        or "No kernel matches"
    )
    return int(FAILED in verdicts or set(verdicts) <= {"undecided"})


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error}\n{error.stdout}{error.stderr}")
