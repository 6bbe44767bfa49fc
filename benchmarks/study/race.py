"""Trains for a given CPU time, and judges the weights at shares of it, with no memory."""

import itertools
import shutil
from dataclasses import dataclass

from jobs import Jobs
from program import Record, Settings, read_lines

NO_MEMORY = {"method": "grpo"}


def judge(jobs: Jobs, name: str, settings: Settings) -> float:
    (result,) = jobs.run(name, jobs.program.command("eval", {**settings, **NO_MEMORY}))
    return float(result["val/success"])


@dataclass(frozen=True)
class Race:
    jobs: Jobs
    name: str
    settings: Settings
    marks: tuple[float, ...]

    def step_seconds(self) -> list[float]:
        """Of the engine's process: rollouts, forks, reflection and updates."""
        path = self.jobs.folder / self.name / "metrics.jsonl"
        lines = read_lines(path.read_text()) if path.exists() else []
        return [line["time/cpu"] for line in lines]

    def train(self, n_steps: int, save_every: int = 0) -> None:
        run = {"run.dir": self.name, "run.steps": n_steps, "run.save_every": save_every}
        settings = {**self.settings, **run, "run.keep": 0}
        self.jobs.run(self.name, self.jobs.program.command("train", settings))

    def train_until(self, seconds: float) -> None:
        """In ever shorter stages, each of which ends in a checkpoint."""
        if not self.step_seconds():
            self.train(1)
        while True:
            spent = self.step_seconds()
            n_left = int((seconds - sum(spent)) / max(spent[-3:]))
            if n_left < 1:
                return
            self.train(len(spent) + (n_left + 1) // 2)

    def count_environment_steps(self, n_steps: int) -> int:
        """A twin's replay counts too."""
        paths = sorted((self.jobs.folder / self.name).glob("episodes/*.jsonl"))[:n_steps]
        rollouts = [episode for path in paths for episode in read_lines(path.read_text())]
        twins = [twin for episode in rollouts for twin in episode.get("twins", [])]
        return sum(episode.get("turn", 0) + len(episode["turns"]) for episode in rollouts + twins)

    def judge_at(self, seconds: float) -> Record:
        """The last checkpoint that took no longer, or the start."""
        spent = [0.0, *itertools.accumulate(self.step_seconds())]
        saved = (self.jobs.folder / self.name).glob("checkpoints/step-??????")
        steps = [int(path.name[-6:]) for path in saved]
        step = max((n for n in steps if spent[n] <= seconds + 1e-6), default=0)
        weights = {"lora.init": f"{self.name}/checkpoints/step-{step:06}"} if step else {}
        return {
            "steps": step,
            "seconds": spent[step],
            "environment_steps": self.count_environment_steps(step),
            "success": judge(self.jobs, self.name, {**self.settings, **weights}),
        }

    def finish(self, seconds: float) -> Record:
        return {"seconds": seconds, "marks": [self.judge_at(mark * seconds) for mark in self.marks]}

    def set_pace(self, n_steps: int) -> Record:
        self.train(n_steps, save_every=1)
        return self.finish(sum(self.step_seconds()))

    def keep_pace(self, seconds: float) -> Record:
        for mark in self.marks:
            self.train_until(mark * seconds)
        return self.finish(seconds)

    def delete_checkpoints(self) -> None:
        """They take gigabytes."""
        shutil.rmtree(self.jobs.folder / self.name / "checkpoints", ignore_errors=True)
