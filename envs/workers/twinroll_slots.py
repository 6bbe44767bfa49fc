"""The processes that jobs run in. Each has its own process group, which dies with the runner."""

from __future__ import annotations

import contextlib
import fcntl
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from multiprocessing.connection import Connection
from typing import Any
from weakref import WeakSet

from twinroll_functions import load_functions, read_result, run_function
from twinroll_worker import InputError, Message, ReplyError, error_message, list_threads

KEPT_STDERR_BYTES = 1000
KEPT_STDOUT_BYTES = 1 << 20
IDLE_IN = ("concurrent.futures.thread", "_worker")

_RUNNERS_ENDS: WeakSet[Connection] = WeakSet()  # of pipes, which a fork must not keep open


class Tail:
    """The end of what comes through a pipe."""

    def __init__(self, n_kept: int) -> None:
        self.reader, self.writer = multiprocessing.Pipe(duplex=False)
        os.set_blocking(self.reader.fileno(), False)
        self.n_kept, self.kept, self.is_open = n_kept, b"", True

    def read(self) -> str:
        with contextlib.suppress(BlockingIOError):
            block = os.read(self.reader.fileno(), KEPT_STDOUT_BYTES)
            self.kept, self.is_open = (self.kept + block)[-self.n_kept :], bool(block)
        return self.kept.decode(errors="replace").strip()


def _arm_lifeline(reader: Connection, group: int) -> None:
    """When the runner's end closes, even by SIGKILL, the kernel sends the group SIGKILL."""
    fcntl.fcntl(reader, fcntl.F_SETOWN, -group)
    fcntl.fcntl(reader, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)


class Slot(ABC):
    """Runs one job at a time."""

    pid: int
    is_reusable = False

    def __init__(self) -> None:
        self.stderr = Tail(KEPT_STDERR_BYTES)
        self._lifeline, self._lifeline_end = multiprocessing.Pipe(duplex=False)
        _RUNNERS_ENDS.add(self._lifeline_end)

    @abstractmethod
    def begin(self, job: Message) -> None:
        """Gives it the job."""

    @abstractmethod
    def poll(self) -> Message | None:
        """The job's result, once there is one."""

    def list_pipes(self) -> list[Connection]:
        """That become readable when it should be polled."""
        return [self.stderr.reader] * self.stderr.is_open

    def is_computing(self) -> bool:
        """Rather than sleeping."""
        return any(status[0] == "R" for status in list_threads(self.pid))

    def kill(self) -> None:
        """And all that it started."""
        self.is_reusable = False
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def fail(self, cause: str) -> Message:
        """Kills it, and gives the job's result."""
        self.kill()
        words = self.stderr.read()
        return {"error": cause + (f"; its stderr ends:\n{words}" if words else "")}


def _describe_exit(status: int | None) -> str:
    return f"died of signal {-status}" if status and status < 0 else f"exited with status {status}"


class CommandSlot(Slot):
    """env.command, for one episode."""

    def __init__(self, settings: Message) -> None:
        super().__init__()
        self._command, self._stdout = settings["command"], Tail(KEPT_STDOUT_BYTES)

    def begin(self, job: Message) -> None:
        with tempfile.TemporaryFile() as line:
            line.write(job["task"].encode() + b"\n")
            line.seek(0)
            try:
                self._process = subprocess.Popen(
                    self._command,
                    stdin=line,
                    stdout=self._stdout.writer.fileno(),
                    stderr=self.stderr.writer.fileno(),
                    env={
                        **os.environ,
                        "OPENAI_API_KEY": job["key"],
                        "TWINROLL_SEED": str(job["seed"]),
                    },
                    start_new_session=True,
                    pass_fds=[self._lifeline.fileno()],
                )
            except OSError as error:
                raise InputError(f"cannot run {self._command[0]}: {error.strerror}") from error
        self.pid = self._process.pid
        _arm_lifeline(self._lifeline, self.pid)
        for theirs in self._stdout.writer, self.stderr.writer, self._lifeline:
            theirs.close()

    def list_pipes(self) -> list[Connection]:
        return super().list_pipes() + [self._stdout.reader] * self._stdout.is_open

    def poll(self) -> Message | None:
        status = self._process.poll()
        self.stderr.read()
        last_line = self._stdout.read().rpartition("\n")[2]
        if status is None:
            return None
        if status:
            return self.fail(f"the agent {_describe_exit(status)}")
        self.kill()
        result: Any = last_line
        with contextlib.suppress(ValueError):
            result = json.loads(last_line)
        try:
            return read_result(result if isinstance(result, dict) else last_line)
        except ReplyError as error:
            return error_message(error)


def _list_busy_threads() -> set[int]:
    """All but a pool's idle ones."""
    frames = sys._current_frames()
    return {
        thread
        for thread, frame in frames.items()
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) != IDLE_IN
    }


def _serve_jobs(
    settings: Message, jobs: Connection, output: Connection, lifeline: Connection
) -> None:
    os.setsid()
    _arm_lifeline(lifeline, os.getpid())
    for end in _RUNNERS_ENDS:
        end.close()
    for descriptor in 1, 2:
        os.dup2(output.fileno(), descriptor)
    if "torch" in sys.modules:  # OpenMP's threads do not survive a fork
        sys.modules["torch"].set_num_threads(1)
    load_functions(settings["function"])
    at_import = _list_busy_threads()
    while True:
        job = jobs.recv()
        try:
            result = run_function(settings, job)
        except Exception as error:
            result = error_message(error)
        # A thread that an agent leaves behind would make its calls in the next episode.
        jobs.send((result, not settings["base_url"] or _list_busy_threads() <= at_import))


class FunctionSlot(Slot):
    """env.class, for one job after another."""

    is_reusable = True

    def __init__(self, settings: Message, start_method: str) -> None:
        super().__init__()
        self._jobs, theirs = multiprocessing.Pipe()
        _RUNNERS_ENDS.add(self._jobs)
        context: Any = multiprocessing.get_context(start_method)
        ends = (theirs, self.stderr.writer, self._lifeline)
        self._process = context.Process(target=_serve_jobs, args=(settings, *ends))
        self._process.start()
        self.pid = self._process.pid
        for end in ends:
            end.close()

    def begin(self, job: Message) -> None:
        self.stderr.kept = b""
        with contextlib.suppress(OSError):  # it has died, which the next poll reports
            self._jobs.send(job)

    def list_pipes(self) -> list[Connection]:
        return [*super().list_pipes(), self._jobs]

    def poll(self) -> Message | None:
        self.stderr.read()
        try:
            if not self._jobs.poll():
                return None
            result, is_clean = self._jobs.recv()
        except (EOFError, OSError):
            self._process.join(1)
            return self.fail(f"the function's process {_describe_exit(self._process.exitcode)}")
        if not is_clean:
            self.kill()
        return dict(result)

    def kill(self) -> None:
        super().kill()
        self._process.kill()  # it may not have its group yet
        self._process.join()
