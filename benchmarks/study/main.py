"""The study: methods race for the CPU time that GRPO takes, on three seeds."""

import argparse
import re
import signal
from pathlib import Path

from contests import CONTESTS, PACE, SEEDS, Contest
from jobs import Jobs
from plot import draw
from program import Program, Record
from race import Race, judge
from tables import Result, write_tables
from warm_starts import warm_start


def hold(jobs: Jobs, name: str, contest: Contest, n_steps: int) -> Result:
    shared = {**contest.settings, **({"lora.init": contest.start} if contest.start else {})}
    runs: dict[str, list[Record]] = {}

    def work(case: tuple[str, int]) -> Record:
        arm, seed = case
        label = "-".join([name, *re.findall(r"\w+", arm.lower()), str(seed)])
        race = Race(
            jobs, label, {**shared, **contest.settings_of(arm), "seed": seed}, contest.marks
        )
        result = jobs.once(
            label,
            {**race.settings, "pace": n_steps},
            lambda: (
                race.set_pace(n_steps)
                if arm == PACE
                else race.keep_pace(runs[PACE][SEEDS.index(seed)]["seconds"])
            ),
        )
        race.delete_checkpoints()
        return result

    start = jobs.once(name, shared, lambda: {"success": judge(jobs, name, shared)})
    for arms in [PACE], [arm for arm in contest.arms if arm != PACE]:
        results = iter(jobs.side_by_side(work, [(arm, seed) for arm in arms for seed in SEEDS]))
        runs |= {arm: [next(results) for _ in SEEDS] for arm in arms}
    return Result(contest.title, contest.marks, start["success"], runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for every command")
    parser.add_argument("--only", action="append", choices=CONTESTS, help="hold this contest")
    parser.add_argument("--steps", type=int, help="of GRPO, in place of each contest's own number")
    parser.add_argument("--items", type=int, default=2400, help="the most in a warm start's data")
    args = parser.parse_args()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    args.folder.mkdir(parents=True, exist_ok=True)

    results = []
    for name in args.only or CONTESTS:
        contest = CONTESTS[name]
        jobs = Jobs(Program(contest.config, tuple(args.overrides)), args.folder)
        if contest.start:
            warm_start(jobs, contest.start, args.items)
        results.append(hold(jobs, name, contest, args.steps or contest.n_steps))
    tables = write_tables(results)
    (args.folder / "study.md").write_text(tables, encoding="utf-8")
    draw(results, args.folder / "study.svg")
    print(tables)


if __name__ == "__main__":
    main()
