"""Supervised warm starts, which all the arms of a contest share."""

import json
from collections.abc import Callable

from contests import EXPERT, HINTS
from jobs import Jobs
from program import Record, Settings
from workshop import make_items

SFT: dict[str, Settings] = {HINTS: {"sft.epochs": 1, "sft.batch": 6, "sft.lr": 1e-3}, EXPERT: {}}


def warm_start(jobs: Jobs, name: str, n_items: int) -> None:
    """Makes the run folder `name`, from at most that many items."""

    def play(split: str) -> list[Record]:
        games = {"env.max_turns": 50, "env.train_split": split}
        return jobs.run(name, jobs.program.command("expert", games))

    sources: dict[str, Callable[[], list[Record]]] = {
        HINTS: lambda: make_items(n_items),
        EXPERT: lambda: (play("train") + play("valid_train"))[:n_items],
    }

    def work() -> Record:
        lines = (json.dumps(item) + "\n" for item in sources[name]())
        (jobs.folder / f"{name}.jsonl").write_text("".join(lines))
        run = {"sft.data": f"{name}.jsonl", "run.dir": name, "run.save_every": 40, "cpu.threads": 0}
        jobs.run(name, jobs.program.command("sft", {**SFT[name], **run}))
        return {}

    jobs.once(name, {**SFT[name], "items": n_items}, work)
