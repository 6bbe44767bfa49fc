"""The variations of one ScienceWorld task, with EMPO²'s splits."""

# mypy: disable-error-code="import-not-found"
from __future__ import annotations

import itertools
import re

from scienceworld.constants import ID2TASK
from scienceworld_simulator import Simulator, World
from twinroll_settings import choose_options
from twinroll_worker import (
    Environment,
    Episode,
    InputError,
    Settings,
    Start,
    Turn,
    UnknownTaskError,
    serve,
)

FULL_SCORE = 100
REPLY_CHARACTERS = 80
MAX_STEPS_WITH_REPLIES = 30  # two longer examples would leave little of a 4,500-token prompt

RULES = (
    "You do a science experiment in a text game, one command a turn. The commands are: {formats}. "
    "Put the name of a thing or a room in place of each OBJ. Look around when you enter a room. "
    '"focus on" hands in an answer: use it only on what the task names, and on the thing itself '
    "rather than its container, or you lose at once."
)


class Experiment(Episode):
    """Pays each change of the score, so the rewards sum to the final score."""

    def __init__(self, world: World, corrects_actions: bool) -> None:
        self._world, self._corrects_actions, self._paid = world, corrects_actions, 0

    def step(self, action: str) -> Turn:
        """Only the full score is a success."""
        if self._corrects_actions:
            action = nearest_action(action, self._world.valid_actions())
        observation, score, done = self._world.step(action)
        reward, self._paid = score - self._paid, score
        return Turn(observation, (), reward, done, done and score >= FULL_SCORE, score)


def nearest_action(action: str, valid: list[str]) -> str:
    """The valid action with the largest share of words in common, the first of them on a tie."""
    if action in valid:
        return action
    words = set(action.split())

    def overlap(other: str) -> float:
        return len(words.intersection(other.split())) / len(words.union(other.split()))

    return max(valid, key=overlap, default=action)


def worked_example(simulator: Simulator, variation: int) -> str | None:
    """The official solver's game, or None if it loses. Idle steps go, and repeats are counted."""
    world = World(simulator, variation, solve=True)
    steps, score = [], 0
    for action in list(world.interface.getGoldActionSequence()):
        reply, score, done = world.step(action)
        if "already open" not in reply and not action.startswith("examine"):
            steps.append((action, reply.partition("\n")[0].strip()[:REPLY_CHARACTERS]))
        if done:
            break
    runs = [list(run) for _, run in itertools.groupby(steps, key=lambda step: step[0])]
    lines = [f"An example. {world.task}"]
    for run in runs:
        action, reply = run[-1]
        lines.append(f"> {action}" + (f" ({len(run)} times)" if len(run) > 1 else ""))
        if len(runs) <= MAX_STEPS_WITH_REPLIES:
            lines.append(reply)
    return "\n".join(lines) if score >= FULL_SCORE else None


def read_split(key: str, text: str, official: dict[str, list[int]]) -> list[int]:
    match = re.fullmatch("(train|dev|test)(?::([1-9][0-9]{0,8}))?", text)
    if not match:
        raise InputError(f"{key}: {text!r} is not train, dev or test, with :N for its first N")
    return official[match[1]][: int(match[2]) if match[2] else None]


class ScienceWorld(Environment):
    """A task's id is the task's name and a variation, such as find-animal/3."""

    def __init__(self, settings: Settings) -> None:
        options = choose_options(
            settings,
            examples=("2", "1", "0"),
            correct_actions=("false", "true"),
            simplified=("true", "false"),
        )
        self._name = settings.scienceworld_task
        if self._name not in ID2TASK.values():
            names = ", ".join(sorted(ID2TASK.values()))
            raise InputError(f"scienceworld.task is {self._name!r}, and must be one of {names}")
        if settings.train_split.startswith("test"):
            raise InputError("env.train_split: test is for evaluation; use train or dev")
        self._corrects_actions = options["correct_actions"] == "true"
        self._simulator = Simulator(self._name, "easy" if options["simplified"] == "true" else "")

        interface = World(self._simulator, 0).interface
        official = {
            "train": list(interface.getVariationsTrain()),
            "dev": list(interface.getVariationsDev()),
            "test": list(interface.getVariationsTest()),
        }
        self._splits = {
            "train": read_split("env.train_split", settings.train_split or "train:5", official),
            "validation": read_split("env.val_split", settings.val_split or "test:20", official),
        }
        self._variations = {
            f"{self._name}/{n}": n for n in range(interface.getTaskMaxVariations(self._name))
        }
        # Neighbouring variations are much alike, so the examples come from both ends.
        spare = official["dev"][:1] + official["dev"][:0:-1] + official["train"][::-1]
        spare = [variation for variation in spare if variation not in self._splits["validation"]]
        solved = filter(None, (worked_example(self._simulator, variation) for variation in spare))
        examples = list(itertools.islice(solved, int(options["examples"])))
        rules = RULES.format(formats=", ".join(interface.getPossibleActions()))
        self.instructions = "\n\n".join([rules, *examples, "Now it is your turn."])

    def tasks(self, split: str) -> list[str]:
        """In the official order."""
        return [f"{self._name}/{variation}" for variation in self._splits[split]]

    def reset(self, task_id: str, seed: int) -> Start:
        """A variation is its own seed. As in the official wrapper, the game begins with a look."""
        if task_id not in self._variations:
            raise UnknownTaskError(
                f"unknown task {task_id!r}: the ids are {self._name}/0 to "
                f"{self._name}/{len(self._variations) - 1}"
            )
        world = World(self._simulator, self._variations[task_id])
        room, score, _ = world.step("look around")
        episode = Experiment(world, self._corrects_actions)
        return Start(episode, world.task, Turn(room, score=score), self._name)


if __name__ == "__main__":
    serve(ScienceWorld)
