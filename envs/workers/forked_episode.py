"""Copies of an episode, for engines that are slow to load and cannot copy their own state."""

from __future__ import annotations

import gc
import os
import signal
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

from twinroll_worker import Episode, Turn, describe


class ForkedEpisode(Episode):
    """Plays on from the present state of `original`, in a fork that shares its memory.

    The original is untouched, and a crash in the engine ends only this episode.
    """

    def __init__(self, original: Episode) -> None:
        self._connection, theirs = Pipe()
        self._pid = os.fork()
        if self._pid == 0:
            self._connection.close()
            _play(original, theirs)
        theirs.close()

    def step(self, action: str) -> Turn:
        """Waits for the fork to take the step."""
        try:
            self._connection.send(action)
            result: Turn | str = self._connection.recv()
        except (EOFError, OSError) as error:
            raise RuntimeError("the episode's process died") from error
        if isinstance(result, str):
            raise RuntimeError(result)
        return result

    def close(self) -> None:
        """Kills the fork, which would not see the connection close: later forks hold it open."""
        self._connection.close()
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)


def _play(episode: Episode, connection: Connection) -> NoReturn:
    gc.freeze()  # a collection would write to every shared page, and so copy it
    try:
        while True:
            connection.send(episode.step(connection.recv()))
    except Exception as error:
        connection.send(describe(error))
    finally:
        os._exit(0)
