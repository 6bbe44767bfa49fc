"""Memory and file descriptors stay flat over a long run."""

import fcntl
import os
import re
import subprocess
from pathlib import Path

import pytest
from program import short_and_long, unsanitized
from runs import scripted_tasks

pytestmark = unsanitized  # which holds on to freed memory

SOAK = {"run.steps": 999_999, "run.save_every": 4, "run.keep": 2, "eval.every": 5}
# Without these, the heap grows in strides that would hide a short run's leak.
EXACT_HEAP = {"MALLOC_TOP_PAD_": "0", "MALLOC_TRIM_THRESHOLD_": "0"}
# Bytes a step. The worker's texts repeat. Those of chores do not, and add about 1,200 to the cache
# of embeddings, which is far from its limit of 32 MiB in a run this short.
WORKER_ALLOWANCE, CHORES_ALLOWANCE = 1000, 2000

LEAK = r"""
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *volatile lost;

int rename(const char *from, const char *to) {
    if (strstr(to, "/episodes/")) lost = malloc(2000);
    if (strstr(to, "/episodes/") && strstr(to, "0.jsonl")) open("/dev/null", O_RDONLY);
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
"""


def use_of(pid):
    """The bytes that a process has asked for, whether it has touched them or not, and its files."""
    kb = re.search(r"VmData:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
    return 1024 * int(kb), len(os.listdir(f"/proc/{pid}/fd"))


def growth(trial, n_steps, **environment):
    """In bytes a step and in descriptors, from the least use in the run's second quarter to the
    least in its last. The least is what is held between steps."""
    samples = []
    with trial.started(env={**os.environ, **EXACT_HEAP, **environment}) as process:
        fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)  # so that it cannot run far ahead
        for line in process.stderr:
            if line.startswith("step "):
                samples.append(use_of(process.pid))
            if len(samples) == n_steps:
                break
    assert len(samples) == n_steps, line
    quarter = n_steps // 4
    early, late = (
        [min(column) for column in zip(*samples[at : at + quarter], strict=True)]
        for at in (quarter, 3 * quarter)
    )
    return (late[0] - early[0]) / (2 * quarter), late[1] - early[1]


@short_and_long("n_steps", 200, 1000)
@pytest.mark.parametrize(
    ("env", "allowance"),
    [({}, CHORES_ALLOWANCE), (scripted_tasks("a", "b", "prints"), WORKER_ALLOWANCE)],
    ids=["chores", "worker"],
)
def test_memory_and_descriptors_stay_flat(brief_run, env, allowance, n_steps):
    trial = brief_run({**SOAK, **env})
    n_bytes, n_descriptors = growth(trial, n_steps)
    assert n_bytes < allowance and n_descriptors == 0
    assert len(trial.saved_steps()) <= 4  # two, the best, and one that was not yet pruned


@short_and_long("n_steps", 200, 1000)
def test_a_planted_leak_is_seen(brief_run, tmp_path, n_steps):
    library = tmp_path / "leak.so"
    compiler = ["cc", "-shared", "-fPIC", "-o", library, "-xc", "-"]
    subprocess.run(compiler, input=LEAK, text=True, check=True)
    n_bytes, n_descriptors = growth(brief_run(SOAK), n_steps, LD_PRELOAD=str(library))
    assert n_bytes > CHORES_ALLOWANCE and n_descriptors > 0
