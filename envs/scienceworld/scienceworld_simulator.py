"""Many independent ScienceWorld games in one JVM, on the official simulator.

The official wrapper starts a JVM for each game, because the simulator keeps three things in static
variables: its random generator, the counter that numbers objects, and the simplifications. Here
each world keeps its own copy of the first two, and all worlds of a JVM have the same third.
"""

# mypy: disable-error-code="import-not-found"
from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway
from py4j.protocol import Py4JError
from scienceworld.constants import BASEPATH, JAR_PATH
from twinroll_worker import InputError

# The simulator walks sets of objects in the order of their identity hashes, so two resets of one
# variation describe a room differently. Mode 2 makes every such hash 1, and the order fixed.
JAVA_OPTIONS = ["-XX:+UnlockExperimentalVMOptions", "-XX:hashCode=2", "-XX:+UseSerialGC"]
SEED_SCRAMBLER = 0x5DEECE66D  # java.util.Random.setSeed(x) makes the state x ^ this


class Simulator:
    """The JVM, for the variations of one task."""

    def __init__(self, task: str, simplifications: str) -> None:
        if not shutil.which("java"):
            raise InputError("ScienceWorld needs java: run `tools/setup-env scienceworld`")
        port, self._process = launch_gateway(
            classpath=JAR_PATH,
            javaopts=JAVA_OPTIONS,
            cwd=BASEPATH,
            die_on_exit=True,
            return_proc=True,
        )
        jvm = JavaGateway(gateway_parameters=GatewayParameters(port=port)).jvm
        self.task, self.simplifications = task, simplifications
        self.new_interface = jvm.scienceworld.runtime.pythonapi.PythonInterface
        self._byte_stream = jvm.java.io.ByteArrayOutputStream
        self._object_stream = jvm.java.io.ObjectOutputStream
        self._random = _scala_object(jvm.scala.util, "Random").self()
        self._counter = _scala_object(jvm.util, "UniqueIdentifier")

    def read_statics(self) -> tuple[int, int]:
        """The generator's state is private, but is the last member of its serialised form."""
        serialised = self._byte_stream()
        writer = self._object_stream(serialised)
        writer.writeObject(self._random)
        writer.flush()
        return int.from_bytes(serialised.toByteArray()[-9:-1], "big"), self._counter.count()

    def write_statics(self, state: int, n_objects: int) -> None:
        """Undoes all that has happened to them since read_statics() gave these."""
        self._random.setSeed(state ^ SEED_SCRAMBLER)
        getattr(self._counter, "count_$eq")(n_objects)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Ends the worker if its JVM has died, so that twinroll starts another."""
        try:
            yield
        except (Py4JError, OSError):
            try:
                self._counter.count()
            except (Py4JError, OSError):
                sys.exit(f"ScienceWorld's JVM has died (exit status {self._process.poll()})")
            raise


class World:
    """One game, from the start of a variation."""

    def __init__(self, simulator: Simulator, variation: int, *, solve: bool = False) -> None:
        self._simulator = simulator
        with simulator.watched():
            self.interface = simulator.new_interface()
            error = self.interface.load(simulator.task, variation, simulator.simplifications, solve)
            if error:
                raise InputError(error)
            self.task: str = self.interface.getTaskDescription()
            self._statics = simulator.read_statics()

    def step(self, action: str) -> tuple[str, int, bool]:
        """The observation, the score from -100 to 100, and whether the game is over."""
        with self._in_turn():
            observation = self.interface.step(action)
            score = round(100 * self.interface.getScore())
            return observation, score, score < 0 or self.interface.getCompleted()

    def valid_actions(self) -> list[str]:
        """Every action that the parser would accept now, often thousands."""
        with self._in_turn():
            listing = json.loads(self.interface.getValidActionObjectCombinationsJSON())
        return [entry["action"] for entry in listing["validActions"]]

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        with self._simulator.watched():
            self._simulator.write_statics(*self._statics)
            yield
            self._statics = self._simulator.read_statics()


def _scala_object(package: Any, name: str) -> Any:
    return getattr(getattr(package, f"{name}$"), "MODULE$")
