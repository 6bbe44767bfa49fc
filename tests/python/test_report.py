"""`report` as a command: where it writes, what it refuses, and how much it reads."""

import os
import resource
import signal

import pytest
from program import unsanitized
from report_runs import bank, curve, embedded_runs, episode, group, report, skill, write_run


@pytest.fixture
def folder(tmp_path):
    return write_run(tmp_path / "my run é", metrics=curve("train/success", [0.25, 0.5]))


def test_the_page_goes_in_the_first_run_and_replaces_an_earlier_one(folder, tmp_path):
    other = write_run(tmp_path / "other")
    path = folder / "report.html"
    assert report(folder).stdout == f"{path}\n"
    assert report(folder, other, f"{folder}/.").stdout == f"{path}\n"
    assert [run["path"] for run in embedded_runs(path)] == [str(folder), str(other)]
    assert report("--out", "page.html", other, cwd=tmp_path).stdout == "page.html\n"
    assert len(embedded_runs(tmp_path / "page.html")) == 1
    assert not (other / "report.html").exists()


def test_a_failed_write_leaves_the_earlier_page(folder):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    report(folder)
    before = (folder / "report.html").read_bytes(), sorted(folder.iterdir())
    assert "cannot write" in report(folder, status=1, preexec_fn=limit_files).stderr
    assert ((folder / "report.html").read_bytes(), sorted(folder.iterdir())) == before


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "name a run's folder"),
        ([".", "--output", "x"], "unknown option --output"),
        ([".", "--out"], "--out needs a value"),
        ([".", "--out="], "--out needs a value"),
        ([".", "absent"], "cannot read absent: No such file"),
        ([".", "skills"], "skills is not a run's folder: it has no config.json"),
        ([".", "model"], "model is not a run's folder: model/config.json"),
        ([".", "--out", "absent/page.html"], "there is no folder absent"),
        ([".", "--out", "absent/"], "--out needs a file, not absent/"),
        ([".", "--out", "metrics.jsonl"], "metrics.jsonl exists and is not a report"),
        ([".", "--out", "skills"], "skills exists and is not a report"),
        ([".", "--out", "pipe"], "pipe exists and is not a report"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(folder, args, cause):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    (folder / "model").mkdir()
    (folder / "model/config.json").write_text('{"hidden_size": 8}')
    os.mkfifo(folder / "pipe")
    before = contents()
    result = report(*args, cwd=folder, status=2)
    assert cause in result.stderr
    assert not result.stdout
    assert contents() == before


@pytest.mark.parametrize("ending", [b'{"step":3,"train/success":0.7', b"\0" * 99, b"[1]\n{}\n"])
def test_a_torn_last_line_is_passed_over(folder, ending):
    with (folder / "metrics.jsonl").open("ab") as metrics:
        metrics.write(ending)
    assert report(folder).stderr == ""
    (run,) = embedded_runs(folder / "report.html")
    assert run["curves"] == [{"key": "train/success", "steps": [1, 2], "values": [0.25, 0.5]}]


def test_only_the_start_of_a_few_files_is_read(tmp_path):
    """All else is damaged, and would be warned of."""
    groups = [row for g in range(4) for row in group(g, *[episode(["go"] * 50)] * 8)]
    sampled = [40, 80, 120, 160]
    folder = write_run(
        tmp_path / "run",
        banks={160: bank([skill("task_001")])},
        episodes=dict.fromkeys(sampled, groups),
    )
    for step in range(1, 161):
        with (folder / f"episodes/step-{step:06}.jsonl").open("a") as episodes:
            episodes.write("damaged\n")
        if step < 160:
            (folder / f"skills/step-{step:06}.json").write_text("damaged")
    assert report(folder).stderr == ""
    pairs = embedded_runs(folder / "report.html")[0]["pairs"]
    assert [(p["step"], p["group"]) for p in pairs] == [(s, g) for s in sampled for g in range(3)]


def test_steps_with_a_skill_arm_are_preferred(tmp_path):
    pair = group(0, episode("a"), episode("b"))
    metrics = [{"step": step, "train/success_skill": 0} for step in (2, 7)]
    folder = write_run(tmp_path / "run", {}, metrics, episodes=dict.fromkeys(range(1, 13), pair))
    report(folder)
    assert [p["step"] for p in embedded_runs(folder / "report.html")[0]["pairs"]] == [2, 7]


def test_the_pairs_kept_are_those_with_most_to_show(tmp_path):
    same, other, shown = episode("ab"), episode("ac"), episode("ac", ["step_001"])
    won = episode("ad", success=True)
    rows = [
        *group(0, won, {**shown, "error": "lost"}),
        *group(1, same, same),
        *group(2, same, other),
        *group(3, same, shown),
        *group(4, same, won, shown, shown),
        *group(5, same, won),
    ]
    folder = write_run(tmp_path / "run", episodes={1: rows})
    report(folder)
    pairs = embedded_runs(folder / "report.html")[0]["pairs"]
    chosen = [(pair["group"], *[e["rollout"] for e in pair["episodes"]]) for pair in pairs]
    assert chosen == [(4, 1, 3), (3, 0, 1), (5, 0, 1)]


def test_long_text_loses_its_middle_between_characters(tmp_path):
    text = "a" + "é" * 50_000 + "z"
    folder = write_run(tmp_path / "run", banks={1: bank([skill("task_001", principle=text)])})
    report(folder)
    (entry,) = embedded_runs(folder / "report.html")[0]["bank"]["entries"]
    assert entry["text"] == f"a{'é' * 499} […98002 bytes left out…] {'é' * 500}z"


def test_a_run_of_100_000_steps_gives_a_small_page_with_its_peaks(tmp_path):
    """Its bank and its episodes are far beyond a page too."""
    text = "<p>" * 1000
    skills = [skill(f"task_{i}", principle=text, when_to_apply=text) for i in range(2000)]
    long = episode([text] * 100, [one["skill_id"] for one in skills[:5]])
    pairs = [row for g in range(3) for row in group(g, long, long)]
    folder = write_run(
        tmp_path / "run", banks={4: bank(skills)}, episodes=dict.fromkeys(range(1, 5), pairs)
    )
    others = "".join(f'"other/{i}":{i / 7e5},' for i in range(150))
    with (folder / "metrics.jsonl").open("w") as metrics:
        for step in range(1, 100_001):
            norm = {31_337: 900, 77_777: -5}.get(step, step % 2)
            line = f'"step":{step},"policy/grad_norm":{norm}'
            metrics.write(f"{{{others if step % 50 == 0 else ''}{line}}}\n")
    report(folder)
    assert (folder / "report.html").stat().st_size < 5e6
    (run,) = embedded_runs(folder / "report.html")
    assert len(run["pairs"]) == 4 and len(run["curves"]) == 151 and run["bank"]["total"] == 2000
    norms = run["curves"][0]
    assert len(norms["steps"]) > 100 and sum(norms["counts"]) == norms["steps"][-1] == 100_000
    for step, value, side in [(31_337, 900, "highs"), (77_777, -5, "lows")]:
        assert norms[side][(step - 1) // norms["width"]] == value
    assert norms["values"][0] == 0.5 and norms["last"] == 0


@unsanitized
def test_metrics_are_read_a_line_at_a_time(folder):
    line = f'{{"step": 3, "note": "{"a" * 100_000}"}}\n'
    with (folder / "metrics.jsonl").open("a") as metrics:
        metrics.writelines([line] * 1000)
    report(folder, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (60 << 20,) * 2))
