"""The study's results as Markdown."""

from dataclasses import dataclass
from statistics import mean

from contests import PACE
from program import Record


@dataclass(frozen=True)
class Result:
    """Of a contest."""

    title: str
    marks: tuple[float, ...]
    start: float  # success before training
    runs: dict[str, list[Record]]  # by arm, one for each seed

    def at(self, arm: str, mark: int, key: str) -> list[float]:
        return [run["marks"][mark][key] for run in self.runs[arm]]

    def points(self, arm: str, mark: int) -> list[float]:
        return [100 * success for success in self.at(arm, mark, "success")]

    @property
    def seconds(self) -> float:
        return float(mean(run["seconds"] for run in self.runs[PACE]))


def spread(values: list[float]) -> str:
    return f"{mean(values):.0f} ({min(values):.0f}\N{EN DASH}{max(values):.0f})"


def write_table(result: Result) -> str:
    times = [f"At {mark * result.seconds:.0f} s" for mark in result.marks]
    head = ["Method", *times, "Steps", "Environment steps"]
    rows = [
        [
            arm,
            *(spread(result.points(arm, mark)) for mark in range(len(result.marks))),
            *(f"{mean(result.at(arm, -1, key)):,.0f}" for key in ("steps", "environment_steps")),
        ]
        for arm in result.runs
    ]
    lines = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)]
    start = f"Before training: {100 * result.start:.0f}%."
    return "\n".join([f"## {result.title}", "", start, "", *lines, ""])


def write_tables(results: list[Result]) -> str:
    key = "Success in % on held-out tasks with no memory, as the mean and range of the seeds.\n"
    return "\n".join([key, *map(write_table, results)])
