"""scripted_worker.py, but it hangs when told to. Usage: stalling_worker.py TASK...

With STALL="TASK N FILE", its Nth reset of that task starts a helper process, writes both process
ids to the file, and never answers.
"""

import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "envs/workers"))

import twinroll_worker

serve = twinroll_worker.serve


def stall(path):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    helper = subprocess.Popen(["sleep", "600"])
    Path(path + ".new").write_text(f"{os.getpid()} {helper.pid}")
    os.rename(path + ".new", path)
    helper.wait()


def serve_until_told(environment):
    task, count, path = os.environ.get("STALL", "- 0 -").split(" ", 2)
    seen = []

    class Stalling(environment):
        def reset(self, task_id, seed):
            seen.append(task_id)
            if task_id == task and seen.count(task) == int(count):
                stall(path)
            return super().reset(task_id, seed)

    serve(Stalling)


twinroll_worker.serve = serve_until_told
runpy.run_path(str(Path(__file__).with_name("scripted_worker.py")))
