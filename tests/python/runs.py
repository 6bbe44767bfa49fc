"""Short training runs of a tiny model, and what they leave in their folders."""

import json

from program import ROOT, parse_lines, run

QUICKSTART = ROOT / "configs/quickstart.json"
SMALL = {
    "device": "cpu",
    "cpu.threads": 1,
    "run.steps": 3,
    "run.save_every": 1,
    "run.keep": 0,
    "eval.every": 2,
    "eval.tasks": 8,
    "rollout.tasks": 3,
    "rollout.group": 4,
    "rollout.max_prompt_tokens": 600,
    "rollout.max_response_tokens": 32,
    "train.lr": 0.003,
    "train.kl": 0.01,
    "train.minibatch_turns": 16,
    "lora.rank": 4,
    "skills.min_similarity": -1,
}


def arguments(settings):
    return [
        f"{key}={json.dumps(value) if isinstance(value, bool | list) else value}"
        for key, value in settings.items()
    ]


class Run:
    def __init__(self, folder, settings, config=QUICKSTART):
        self.folder, self.config = folder, config
        self.settings = {**SMALL, "run.dir": folder, **settings}

    def command(self, more=None):
        return ["train", self.config, *arguments({**self.settings, **(more or {})})]

    def train(self, more=None, **options):
        self.stderr = run(*self.command(more), **options).stderr
        return self

    def metrics(self):
        return parse_lines((self.folder / "metrics.jsonl").read_text(encoding="utf-8"))

    def episodes(self, step=None):
        pattern = f"step-{step:06}.jsonl" if step else "*"
        paths = sorted((self.folder / "episodes").glob(pattern))
        return parse_lines("".join(path.read_text(encoding="utf-8") for path in paths))

    def turns(self):
        return [turn for episode in self.episodes() for turn in episode["turns"]]

    def bank(self, step):
        return json.loads((self.folder / f"skills/step-{step:06}.json").read_bytes())

    def results(self):
        """All that must be the same in two runs of one seed."""
        last = max((self.folder / "checkpoints").glob("step-*"))
        paths = [*self.folder.glob("episodes/*"), *self.folder.glob("skills/*"), *last.iterdir()]
        files = {str(path.relative_to(self.folder)): path.read_bytes() for path in paths}
        varying = ("time/", "tokens/sampler", "cluster/")
        return files, [
            {key: value for key, value in line.items() if not key.startswith(varying)}
            for line in self.metrics()
        ]
