"""Starts the native program that this package holds."""

from __future__ import annotations

import importlib.util
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PREFIX = Path(__file__).parent
PROGRAM = PREFIX / "bin/twinroll"
DRIVER = "TWINROLL_DRIVER"
KEPT_LINES = 20


class TwinrollError(RuntimeError):
    """The program failed. `status` is 2 for bad input, and 75 for a run that can be resumed."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message or f"twinroll exited with status {status}")
        self.status = status


def list_variables(arguments: Sequence[str]) -> dict[str, str]:
    """Workers run in this Python, and NVIDIA's wheels come after the user's own libraries."""
    variables = {"TWINROLL_PYTHON": sys.executable, **os.environ}
    if "doctor" not in arguments[:1]:
        variables.setdefault("TWINROLL_DOWNLOADS", "1")
    nvidia = importlib.util.find_spec("nvidia")
    roots = (nvidia and nvidia.submodule_search_locations) or []
    if folders := [str(lib) for root in roots for lib in sorted(Path(root).glob("*/lib"))]:
        variables["LD_LIBRARY_PATH"] = ":".join(
            filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders])
        )
    return variables


def _spawn(arguments: Sequence[str]) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [PROGRAM, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**list_variables(arguments), DRIVER: str(os.getpid())},
        encoding="utf-8",
        errors="replace",
    )


class Process:
    """A command under way. What it logs goes to sys.stderr, where a notebook shows it too."""

    def __init__(self, *arguments: str) -> None:
        if DRIVER in os.environ:
            raise RuntimeError(
                "a worker imported the script that starts twinroll: "
                'put that under `if __name__ == "__main__":`'
            )
        # The program ends with the thread that started it, so that is one which lasts.
        self._thread = ThreadPoolExecutor(1)
        self.popen = self._thread.submit(_spawn, arguments).result()
        assert self.popen.stdout
        self.stdout = self.popen.stdout
        self._last_lines: deque[str] = deque(maxlen=KEPT_LINES)
        self._thread.submit(self._relay_log)

    def _relay_log(self) -> None:
        assert self.popen.stderr
        with self.popen.stderr as log:
            for line in log:
                self._last_lines.append(line)
                sys.stderr.write(line)

    def finish(self) -> str:
        """Waits, and returns the rest of its stdout."""
        try:
            output = self.stdout.read()
            status = self.popen.wait()
        finally:
            self.stop()
        if status:
            log = "".join(self._last_lines)
            raise TwinrollError(status, log[max(log.rfind("twinroll: "), 0) :].strip())
        return output

    def stop(self) -> None:
        """Asks it to end, and waits while it saves."""
        self.popen.terminate()
        self.popen.wait()
        self._thread.shutdown()
        self.stdout.close()


def main() -> None:
    """The `twinroll` command. It becomes the program, so that signals and launchers reach that."""
    for ignored in signal.SIGPIPE, signal.SIGXFSZ:  # by Python, which a new program would inherit
        signal.signal(ignored, signal.SIG_DFL)
    os.execve(PROGRAM, [str(PROGRAM), *sys.argv[1:]], list_variables(sys.argv[1:]))
