"""Runs agents and reward functions side by side, for envs/agent/jobs.c.

After the handshake, a `start` is answered when its job ends, and any other request at once.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
import threading
import time
import traceback
from collections import deque
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path

from twinroll_functions import load_functions
from twinroll_slots import CommandSlot, FunctionSlot, Slot
from twinroll_worker import (
    InputError,
    Message,
    claim_standard_streams,
    encode,
    error_message,
    greet,
)

POLL_S = 0.01
LEAST_TICKS = 8  # in which a job runs out of time
LEAST_FREE_MEMORY = 0.1  # of the machine's, for one more process


def point_clients_at(base_url: str) -> None:
    """The Agents SDK would send its traces to OpenAI, and a proxy would get the keys."""
    os.environ.update(OPENAI_BASE_URL=base_url, OPENAI_API_BASE=base_url, OPENAI_API_KEY="none-yet")
    os.environ.setdefault("OPENAI_AGENTS_DISABLE_TRACING", "1")
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    exempt = listed if listed == "*" else ",".join(filter(None, [listed, "127.0.0.1"]))
    os.environ.update(no_proxy=exempt, NO_PROXY=exempt)


def list_connections() -> set[str]:
    """Open files, sockets and devices, which forks would share."""
    names = set()
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if link.stat().st_ino != os.fstat(2).st_ino:
                names.add(os.readlink(link))
    return names - {f"/proc/{os.getpid()}/fd", "/dev/urandom"}


def has_free_memory() -> bool:
    lines = map(str.split, Path("/proc/meminfo").read_text().splitlines())
    sizes = {name: int(size) for name, size, *_ in lines}
    return sizes["MemAvailable:"] > LEAST_FREE_MEMORY * sizes["MemTotal:"]


@dataclass
class Job:
    request: Message
    slot: Slot
    left_s: float | None  # None while it waits for the model


class Runner:
    def __init__(self) -> None:
        self.requests, self.replies = claim_standard_streams()
        self.settings: Message = {}
        self.start_method = "fork"
        self.queued: deque[Message] = deque()
        self.jobs: dict[int, Job] = {}
        self.idle: list[Slot] = []
        self.n_cores = len(os.sched_getaffinity(0))
        self.grown_at = self.charged_at = 0.0

    def reply(self, request: Message, message: Message) -> None:
        self.replies.write(encode({"id": request["id"], **message}))
        self.replies.flush()

    def load(self, settings: Message) -> Message:
        """A fork starts at once and shares memory, but only plain data survives one."""
        self.settings = settings
        if settings["base_url"]:
            point_clients_at(settings["base_url"])
        if settings["function"]:
            before = list_connections()
            load_functions(settings["function"])
            if threading.active_count() > 1 or list_connections() - before:
                self.start_method = "spawn"
        elif not shutil.which(settings["command"][0]):
            raise InputError(f"env.command: there is no program {settings['command'][0]}")
        return {}

    def shake_hands(self, request: Message) -> Message:
        greeting = greet(request, self.load)
        if not self.settings["function"]:
            program, *arguments = self.settings["command"]
            greeting["sources"] = list(
                map(os.path.abspath, filter(os.path.isfile, [*arguments, program]))
            )[:1]
        return greeting

    def follow(self, request: Message) -> None:
        op, job = request["op"], self.jobs.get(request.get("job", -1))
        if op == "start":
            self.queued.append(request)
            return
        if job and op == "cancel":
            self.finish(job, job.slot.fail("cancelled"))
        elif job:
            job.left_s = self.settings["timeout_s"] if op == "resume" else None
        elif op == "tick":
            self.charge_time()
        for start in [
            start for start in self.queued if op == "cancel" and start["job"] == request["job"]
        ]:
            self.queued.remove(start)
            self.reply(start, {"error": "cancelled"})
        self.reply(request, self.shake_hands(request) if op == "hello" else {})

    def finish(self, job: Job, result: Message) -> None:
        del self.jobs[job.request["job"]]
        self.idle += [job.slot] * job.slot.is_reusable
        self.reply(job.request, result)

    def charge_time(self) -> None:
        """At the engine's ticks. While it is busy or stopped, jobs may be waiting for it."""
        now, timeout_s = time.monotonic(), self.settings["timeout_s"]
        elapsed, self.charged_at = min(now - self.charged_at, timeout_s / LEAST_TICKS), now
        for job in self.jobs.values():
            if job.left_s is not None:
                job.left_s -= elapsed

    def count_room(self) -> int:
        """For more jobs. Those that compute get a core each, and those that sleep overlap."""
        limit = self.settings["workers"] or sys.maxsize
        if len(self.jobs) < self.n_cores or self.idle:
            return min(max(self.n_cores - len(self.jobs), len(self.idle)), limit - len(self.jobs))
        if time.monotonic() < self.grown_at + POLL_S or not has_free_memory():
            return 0
        self.grown_at = time.monotonic()
        n_computing = sum(
            job.left_s is not None and job.slot.is_computing() for job in self.jobs.values()
        )
        return min(self.n_cores - n_computing, limit - len(self.jobs))

    def start(self, request: Message) -> None:
        if self.idle:
            slot = self.idle.pop()
        elif self.settings["function"]:
            slot = FunctionSlot(self.settings, self.start_method)
        else:
            slot = CommandSlot(self.settings)
        slot.begin(request)
        self.jobs[request["job"]] = Job(request, slot, self.settings["timeout_s"])

    def tend_jobs(self, ready: set[object], polls_all: bool) -> None:
        for job in list(self.jobs.values()):
            is_late = job.left_s is not None and job.left_s < 0
            result = (
                job.slot.poll()
                if polls_all or is_late or ready & set(job.slot.list_pipes())
                else None
            )
            if result is None and is_late:
                result = job.slot.fail(
                    f"no reply within {self.settings['timeout_s']:g} s (env.timeout_s)"
                )
            if result is not None:
                self.finish(job, result)
        for _ in range(min(len(self.queued), self.count_room() if self.queued else 0)):
            request = self.queued.popleft()
            try:
                self.start(request)
            except (InputError, OSError) as error:
                if self.jobs:  # which will give back the descriptors or processes that it lacks
                    self.queued.appendleft(request)
                    return
                self.reply(request, {**error_message(error), "outage": True})

    def run(self) -> None:
        """Until the engine hangs up."""
        unread, polled_at = b"", 0.0
        while True:
            pipes = [pipe for job in self.jobs.values() for pipe in job.slot.list_pipes()]
            ready = set(
                wait([self.requests.fileno(), *pipes], POLL_S if self.jobs or self.queued else None)
            )
            if self.requests.fileno() in ready:
                if not (block := os.read(self.requests.fileno(), 1 << 20)):
                    return
                *lines, unread = (unread + block).split(b"\n")
                for request in map(json.loads, lines):
                    try:
                        self.follow(request)
                    except Exception as error:
                        self.reply(request, error_message(error))
            polls_all = time.monotonic() > polled_at + POLL_S
            polled_at = time.monotonic() if polls_all else polled_at
            self.tend_jobs(set(ready), polls_all)


if __name__ == "__main__":
    try:
        Runner().run()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # which waits for no job: their lifelines end them
