"""The layering of docs/architecture.md, checked on the product's #include lines."""

import functools
import graphlib
import posixpath
import re

import pytest
from program import ROOT

# From the bottom up. Folders on one line are siblings, and know nothing of each other.
LAYERS = [
    ["kernels"],
    ["kernels/cpu", "kernels/cuda"],
    ["engine/base"],
    ["engine/config", "engine/trajectory"],
    ["engine/text"],
    ["engine/model", "engine/cluster", "engine/serve"],
    ["engine/inference", "engine/learn"],
    ["engine/rollout"],
    ["engine/run"],
    ["engine/train"],
    ["skillbank", "envs"],
    ["tools/twinroll"],
]
HEIGHTS = {folder: height for height, folders in enumerate(LAYERS) for folder in folders}
BACK_ENDS = {"kernels/cpu", "kernels/cuda"}
WITHOUT_DEVICE = {"skillbank", "envs"}
STEP_LOOP = {"engine/rollout", "engine/learn", "engine/inference", "engine/run", "engine/train"}

C, CUDA = (".c", ".h"), (".cu", ".cuh")
CPP = (".cpp", ".cc", ".cxx", ".hpp", ".hh", ".hxx")
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">]+)', re.MULTILINE)
STRING_OR_COMMENT = re.compile(
    r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|/\*.*?\*/|//[^\n]*""", re.S
)
NVIDIA_HEADER = re.compile("cuda|cublas|nccl|nvtx|nvml")
METHOD = re.compile(r"grpo|d2skill|empo[2²]|hybrid|->method\b", re.IGNORECASE)


@functools.cache
def product():
    """The text of each source file, by its path."""
    return {
        path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
        for top in {folder.split("/")[0] for folder in HEIGHTS}
        for path in (ROOT / top).rglob("*")
        if path.suffix in C + CUDA + CPP
    }


@functools.cache
def without_comments(text):
    return STRING_OR_COMMENT.sub(lambda match: match[1] or " ", text)


def layer_of(path):
    return max((f for f in HEIGHTS if path.startswith(f"{f}/")), key=len, default=None)


def read_includes(path, sources):
    """The files of this repository that a source includes, and then all other headers."""
    ours, foreign = [], []
    for name in INCLUDE.findall(without_comments(sources[path])):
        places = map(posixpath.normpath, [posixpath.join(posixpath.dirname(path), name), name])
        if found := next((p for p in places if p in sources or (ROOT / p).is_file()), None):
            ours.append(found)
        else:
            foreign.append(name)
    return ours, foreign


def check_order(path, headers):
    layer = layer_of(path)
    for header in headers:
        other = layer_of(header)
        if other is None:
            yield f"includes {header}, which is in no layer"
        elif other != layer and HEIGHTS[other] >= HEIGHTS[layer]:
            yield f"includes {header}, which is not below {layer}"
        elif other != layer and other in BACK_ENDS:
            yield f"includes {header}, which is private to its back end"


def check_language(path, ours, foreign):
    if path.endswith(CPP):
        yield "is C++ outside a .cu or .cuh file"
    if path.endswith(CUDA) and layer_of(path) != "kernels/cuda":
        yield "is CUDA outside kernels/cuda"
    for header in ours + foreign:
        if path.endswith(C) and (header.endswith(CUDA + CPP) or "." not in header):
            yield f"includes {header}, which is C++"
    for header in foreign:
        if NVIDIA_HEADER.match(header) and layer_of(path) != "kernels/cuda":
            yield f"includes {header}, which is for kernels/cuda alone"


def check_no_device(path, graph):
    routes = {path: [path]}
    for file in (queue := [path]):
        if file.startswith("kernels/"):
            yield f"reaches a device header: {' > '.join(routes[file])}"
            return
        for header in set(graph.get(file, ())) - routes.keys():
            routes[header] = [*routes[file], header]
            queue.append(header)


def check_file(path, sources, graph, foreign):
    layer = layer_of(path)
    if layer is None:
        yield "is in no layer: add its folder to LAYERS and to docs/architecture.md"
        return
    yield from check_order(path, graph[path])
    yield from check_language(path, graph[path], foreign)
    if layer in WITHOUT_DEVICE:
        yield from check_no_device(path, graph)
    if layer in STEP_LOOP and (method := METHOD.search(without_comments(sources[path]))):
        yield f"names a method: {method[0]}"


def find_violations(sources):
    includes = {path: read_includes(path, sources) for path in sources}
    graph = {path: ours for path, (ours, _) in includes.items()}
    violations = [
        f"{path} {fault}"
        for path, (_, foreign) in sorted(includes.items())
        for fault in check_file(path, sources, graph, foreign)
    ]
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as cycle:
        violations.append(f"headers include each other: {' < '.join(cycle.args[1])}")
    return violations


def test_the_product_keeps_its_layers():
    assert {layer_of(path) for path in product()} >= HEIGHTS.keys()
    violations = find_violations(product())
    assert not violations, "\n".join(violations)


def violations_added_by(path, line):
    sources = {**product(), path: f"{line}\n{product().get(path, '')}"}
    return set(find_violations(sources)) - set(find_violations(product()))


@pytest.mark.parametrize(
    ("path", "line", "words"),
    [
        ("engine/base/x.c", '#include "engine/text/chat.h"', "is not below engine/base"),
        ("engine/base/x.c", '# include "../text/chat.h"', "is not below engine/base"),
        ("engine/train/x.c", "#include <envs/envs.h>", "is not below engine/train"),
        ("kernels/cpu/x.c", '#include "engine/base/alloc.h"', "is not below kernels/cpu"),
        ("kernels/x.h", '#include "kernels/cpu/cpu.h"', "is not below kernels"),
        ("engine/model/x.c", '#include "engine/cluster/wire.h"', "is not below engine/model"),
        ("engine/learn/x.c", '#include "engine/rollout/episode.h"', "is not below engine/learn"),
        ("engine/learn/x.c", '#include "engine/inference/scheduler.h"', "not below engine/learn"),
        ("envs/search/x.c", '#include "skillbank/d2skill/bank.h"', "is not below envs"),
        ("engine/model/x.c", '#include "kernels/cpu/cpu.h"', "private to its back end"),
        ("tools/twinroll/x.c", '#include "tests/engine/rig.h"', "rig.h, which is in no layer"),
        ("envs/x.c", '#include "benchmarks/alfworld_speed.c"', "speed.c, which is in no layer"),
        ("engine/new/x.c", "", "x.c is in no layer"),
        ("engine/base/error.h", '#include "engine/base/text.h"', "include each other"),
        ("skillbank/x.c", '#include "engine/inference/scheduler.h"', "reaches a device header"),
        ("engine/rollout/env.h", '#include "kernels/device.h"', "reaches a device header"),
        ("envs/x.c", "#include <cuda_runtime.h>", "for kernels/cuda alone"),
        ("engine/text/x.cpp", "", "is C++ outside"),
        ("engine/model/x.cu", "", "is CUDA outside"),
        ("kernels/cuda/x.h", '#include "kernels/cuda/context.cuh"', "which is C++"),
        ("engine/base/x.h", "#include <vector>", "which is C++"),
        ("engine/train/step.c", 'bool b = text_equal(name, "d2skill");', "names a method"),
        ("engine/learn/x.c", "char c = *settings->method;", "names a method"),
    ],
)
def test_a_planted_violation_is_found(path, line, words):
    assert any(words in violation for violation in violations_added_by(path, line))


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("tools/twinroll/new/x.c", '#include "envs/envs.h"\n#include "skillbank/d2skill/bank.h"'),
        ("engine/train/x.c", '/* As in GRPO:\n#include "envs/envs.h" */'),
    ],
)
def test_what_is_allowed_passes(path, line):
    assert not violations_added_by(path, line)
