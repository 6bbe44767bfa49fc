"""The study's picture: held-out success against CPU time."""

from pathlib import Path
from statistics import mean

import matplotlib
from contests import ARMS
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from tables import Result

COLOURS = ("C0", "C9", "C2", "C8", "C4", "C7", "C1", "C3")


def draw_contest(axes: Axes, result: Result) -> None:
    marks = range(len(result.marks))
    for arm, colour in zip(ARMS, COLOURS, strict=True):
        if arm not in result.runs:
            continue
        seconds = [0, *(mean(result.at(arm, mark, "seconds")) for mark in marks)]
        points = [[100 * result.start], *(result.points(arm, mark) for mark in marks)]
        axes.plot(seconds, [mean(seeds) for seeds in points], ".-", color=colour, label=arm)
        lows, highs = ([bound(seeds) for seeds in points] for bound in (min, max))
        axes.fill_between(seconds, lows, highs, color=colour, alpha=0.1, linewidth=0)
    axes.set(title=result.title, xlabel="CPU seconds", ylabel="Held-out success, %", ylim=(0, 102))


def draw(results: list[Result], path: Path) -> None:
    n_columns = min(len(results), 2)
    n_rows = -(-len(results) // n_columns)
    figure = Figure(figsize=(5 * n_columns, 3.2 * n_rows + 0.6), layout="constrained")
    for place, result in enumerate(results, 1):
        draw_contest(figure.add_subplot(n_rows, n_columns, place), result)
    lines = {line.get_label(): line for axes in figure.axes for line in axes.get_lines()}
    figure.legend(handles=list(lines.values()), loc="outside lower center", ncols=4, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "study"}):
        figure.savefig(path, metadata={"Date": None})
