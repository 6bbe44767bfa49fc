"""Short training runs of a tiny model, and what they leave in their folders."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

from memory_files import read_memory
from program import BUILD, ROOT, parse_lines, run

QUICKSTART = ROOT / "configs/quickstart.json"
SMALL = {
    "method": "d2skill",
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
# For tests that need many runs or steps. Skills are added and pruned at almost every step.
BRIEF = {
    "env.max_turns": 2,
    "eval.tasks": 2,
    "rollout.tasks": 1,
    "train.minibatch_turns": 4,
    "lora.rank": 1,
    "skills.prune_every": 1,
    "skills.capacity": 2,
    "skills.protect_steps": 0,
}


def scripted_tasks(*tasks):
    """The settings for those tasks of scripted_worker.py."""
    worker = Path(__file__).with_name("scripted_worker.py")
    return {"env.name": "worker", "env.command": [sys.executable, str(worker), *tasks]}


def game(name, file="games.py", **options):
    """The settings for a class of that file."""
    return {
        "env.name": "python",
        "env.class": f"{Path(__file__).with_name(file)}:{name}",
        "env.command": [sys.executable],
        "env.options": [f"{key}={json.dumps(value)}" for key, value in options.items()],
    }


def wait_until(condition, process=None):
    """Fails if `process` ends first. The deadline only keeps a broken test from hanging."""
    start = time.monotonic()
    while not condition():
        assert process is None or process.poll() is None, process.stderr.read()
        waited = time.monotonic() - start
        assert waited < 300
        time.sleep(0.0002 + waited / 100)


def arguments(settings):
    return [
        f"{key}={json.dumps(value) if isinstance(value, bool | list) else value}"
        for key, value in settings.items()
    ]


def untimed(lines):
    """Metrics without those that differ between two runs of one seed."""
    varying = ("time/", "tokens/sampler", "cluster/")
    return [{k: v for k, v in line.items() if not k.startswith(varying)} for line in lines]


class Run:
    def __init__(self, folder, settings, config=QUICKSTART):
        self.folder, self.config = folder, config
        self.settings = {**SMALL, "run.dir": folder, **settings}

    def command(self, more=None):
        return ["train", self.config, *arguments({**self.settings, **(more or {})})]

    def train(self, more=None, **options):
        self.stderr = run(*self.command(more), **options).stderr
        return self

    @contextlib.contextmanager
    def started(self, more=None, **options):
        """Gives the training process, and kills it at the end if it is still there."""
        command = [BUILD / "twinroll", *self.command(more)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def checkpoint(self, step):
        return self.folder / f"checkpoints/step-{step:06}"

    def saved_steps(self):
        return sorted(int(path.name[-6:]) for path in self.folder.glob("checkpoints/step-??????"))

    def last_step(self):
        """The last that has a whole line of metrics, or -1. Training may be under way."""
        path = self.folder / "metrics.jsonl"
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        return json.loads(lines[-1])["step"] if lines else -1

    def metrics(self):
        return parse_lines((self.folder / "metrics.jsonl").read_text(encoding="utf-8"))

    def episodes(self, step=None):
        pattern = f"step-{step:06}.jsonl" if step else "*"
        paths = sorted((self.folder / "episodes").glob(pattern))
        return parse_lines("".join(path.read_text(encoding="utf-8") for path in paths))

    def turns(self):
        return [turn for episode in self.episodes() for turn in episode["turns"]]

    def bank(self, step):
        return read_memory(self.folder, step)

    def reflections(self, step):
        path = self.folder / f"reflections/step-{step:06}.jsonl"
        return parse_lines(path.read_text(encoding="utf-8"))

    def scalars(self):
        """What TensorBoard's own reader finds, laid out as metrics() is."""
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        events = EventAccumulator(str(self.folder / "tensorboard"), {"scalars": 0}).Reload()
        lines = {}
        for tag in events.Tags()["scalars"]:
            for event in events.Scalars(tag):
                line = lines.setdefault(event.step, {"step": event.step})
                assert tag not in line
                line[tag] = event.value
        return [lines[step] for step in sorted(lines)]

    def results(self):
        """All that must be the same in two runs of one seed."""
        last = self.checkpoint(self.saved_steps()[-1])
        paths = [*self.folder.glob("episodes/*"), *self.folder.glob("skills/*"), *last.iterdir()]
        files = {str(path.relative_to(self.folder)): path.read_bytes() for path in paths}
        return files, untimed(self.metrics())

    def files(self):
        """Every name in the folder, hidden ones too, with its bytes or its link's target."""

        def content(path):
            return path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()

        return {str(p.relative_to(self.folder)): content(p) for p in self.folder.rglob("*")}

    def everything(self):
        """The whole folder, but for its own path, the times, and what tells of its restarts."""
        config = json.loads((self.folder / "config.json").read_bytes())
        del config["run"]["dir"]
        apart = ("tensorboard/", "replaced", "settings-history.jsonl", ".stop-seconds")
        files = {name: x for name, x in self.files().items() if not name.startswith(apart)}
        return {
            **files,
            "config.json": config,
            "metrics.jsonl": self.results()[1],
            "tensorboard": untimed(self.scalars()),
        }
