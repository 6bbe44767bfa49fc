"""The page that `report` writes, in a real browser."""

import json
import re

import pytest
from browser import Page, chromium
from program import full_only, run, short_and_long
from report_runs import bank, curve, episode, group, report, skill, write_run
from runs import arguments, game, scripted_tasks
from trail_runs import bank_file, starting_from

HOSTILE = (
    "</script><!--<script>window.ran=1</script><img src=x onerror=window.ran=1>"
    "\"'&amp;{{script}}\N{LINE SEPARATOR}é"
)


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def show(browser, tmp_path):
    """Opens the runs' report. No test may leave an error in the console, or cause a request."""
    pages = []

    def check():
        if pages:
            page = pages.pop()
            page.settle()
            assert page.requests() == [page.url]

    def open_report(*folders):
        check()
        report(*folders, "--out", tmp_path / "report.html")
        pages.append(Page(browser, tmp_path / "report.html"))
        return pages[-1]

    yield open_report
    check()


def recorded(metrics, key):
    return [(line["step"], line[key]) for line in metrics if key in line]


def column(rows, title):
    return [row[title] for row in rows]


@pytest.fixture(scope="module")
def trained(brief_run, tmp_path_factory):
    """A run of each method. In those that play, some episodes end in errors."""
    settings = {**scripted_tasks("plain", "raises"), "rollout.tasks": 2, "run.steps": 4}
    settings |= {"tips.share": 0.5, "tips.min_similarity": -1, "tips.max_tokens": 8}
    settings |= {"skills.reflect_below": 2}
    methods = ["grpo", "d2skill", "hybrid", "empo2"]
    runs = {method: brief_run({**settings, "method": method}).train() for method in methods}
    chats = tmp_path_factory.mktemp("chats") / "chats.jsonl"
    messages = [{"role": role, "content": "hello"} for role in ("user", "assistant")]
    chats.write_text(json.dumps({"messages": messages}))
    runs["sft"] = brief_run({"sft.data": chats, "eval.every": 0})
    run("sft", runs["sft"].config, *arguments(runs["sft"].settings))
    return runs


def test_charts_plot_what_training_recorded(show, trained):
    page = show(*[one.folder for one in trained.values()])
    metrics = {method: one.metrics() for method, one in trained.items()}
    assert column(page.table("#runs"), "Series") == list(trained)
    for title, key in {
        "Validation success": "val/success",
        "Training success": "train/success",
        "Supervised loss": "sft/loss",
        "Entropy": "policy/entropy",
        "Episodes lost to errors": "train/errors",
        "Seconds in a step": "time/step",
        "Tips held": "tips/stored",
    }.items():
        expected = [points for m in metrics.values() if (points := recorded(m, key))]
        assert [drawn["line"] for drawn in page.curves(title)] == expected, title

    d2skill = metrics["d2skill"]
    ends = [(m["step"], m[f"val/success_{e}"]) for m in d2skill[::2] for e in ("low", "high")]
    assert page.curves("Validation success")[1]["whiskers"] == ends
    for title, subtitle, keys in [
        ("Success in training", "d2skill", ["train/success_baseline", "train/success_skill"]),
        ("Skills held", "", ["skills/task", "skills/step"]),
        ("Mean utility", "", ["skills/task_utility", "skills/step_utility"]),
    ]:
        lines = [drawn["line"] for drawn in page.curves(title, subtitle)[:2]]
        assert lines == [recorded(d2skill, key) for key in keys], title

    page.resize(360)
    assert page.browser.execute_script("return document.documentElement.scrollWidth") <= 360
    assert page.curves("Entropy")[1]["line"] == recorded(d2skill, "policy/entropy")
    page.resize(1280)


@pytest.mark.parametrize(
    "method", ["grpo", "d2skill", "empo2", "sft", pytest.param("hybrid", marks=full_only)]
)
def test_each_method_gets_the_sections_that_suit_it(show, trained, method):
    page = show(trained[method].folder)
    assert page.sections() == {
        "grpo": ["Runs", "Learning", "Time", "Episodes"],
        "sft": ["Runs", "Learning", "Time"],
    }.get(method, ["Runs", "Learning", "Arms", "Time", "Bank", "Skills", "Episodes"])
    if method in ("grpo", "sft"):
        return
    held = trained[method].bank(4)
    if method == "empo2":
        ids = [f"tip_{tip['id']:06}" for buffer in held["tip_buffers"] for tip in buffer["tips"]]
    else:
        ids = [one["skill_id"] for one in held["task_skills"] + held["step_skills"]]
    listed = column(page.table("#skills"), "Id")
    assert len(listed) == min(len(ids), 10) and set(listed) <= set(ids)
    shown = page.texts(".shown li")
    assert shown and not any("in no bank" in text for text in shown)


def test_runs_that_have_barely_begun(show, tmp_path):
    page = show(write_run(tmp_path / "new"))
    assert page.sections() == ["Runs", "Learning"]
    assert page.texts("#learning p") == ["No step has finished yet."]
    assert page.table("#runs")[0]["Step"] == "0 of 160"

    judged = write_run(tmp_path / "judged", {"seed": 1}, [{"step": 0, "val/success": 0}])
    unjudged = write_run(tmp_path / "unjudged", {"seed": 2}, curve("train/success", [1, None]))
    page = show(tmp_path / "new", judged, unjudged)
    assert column(page.table("#runs"), "Validation") == ["–", "0.0% at 0", "–"]
    assert page.curves("Validation success")[0]["line"] == [(0, 0)]
    page.choose("[name='X axis']", "time")


def test_a_run_without_a_reference_pass_is_not_shown_to_stay_at_the_reference(show, tmp_path):
    free = write_run(tmp_path / "free", {"train.kl": 0}, curve("policy/kl", [0, 0]))
    held = write_run(tmp_path / "held", {"train.kl": 0.1}, curve("policy/kl", [0, 0.5]))
    drawn = show(free, held).curves("KL from the reference")
    assert [one["line"] for one in drawn] == [[(1, 0), (2, 0.5)]]


def test_seeds_form_a_band(show, tmp_path):
    values = [[0.1, 0.2, 0.9], [0.2, 0.6, 0.5], [0.6, 0.1]]
    folders = [
        write_run(
            tmp_path / f"seed{seed}",
            {"seed": seed, "run.steps": 5 + seed, "cpu.threads": seed},
            curve("train/success", successes),
        )
        for seed, successes in enumerate(values)
    ]
    alone = write_run(tmp_path / "alone", {"method": "grpo"}, curve("train/success", [0.4] * 4))
    page = show(*folders, alone)
    assert page.texts("button.series") == ["d2skill (3 runs)", "grpo (1 run)"]
    seeds, single = page.curves("Training success")
    assert seeds["line"] == [(1, 0.3), (2, 0.3), (3, 0.7)]
    assert seeds["band"] == [(1, 0.6), (2, 0.6), (3, 0.9), (3, 0.5), (2, 0.1), (1, 0.1)]
    assert single["band"] == []
    readings = page.hover(page.chart("Training success"))
    assert readings == ["d2skill", "30%", "step 2, 3 runs: 10% to 60%", "grpo", "40%", "step 2"]

    page.reveal(page.find("button.series")).click()
    page.settle()
    assert [drawn["line"] for drawn in page.curves("Training success")] == [
        [(step, 0.4) for step in range(1, 5)]
    ]


@pytest.mark.parametrize(
    ("settings", "labels"),
    [
        (
            [{"skills.beta": 0.1}, {}, {"method": "grpo", "skills.beta": 0.9, "tips.share": 1}],
            ["d2skill, skills.beta=0.1", "d2skill, skills.beta=0.5", "grpo"],
        ),
        ([{"method": "grpo"}, {"method": "grpo", "seed": 1, "skills.beta": 0}], ["grpo", "grpo"]),
        (
            [{}, {"skills.pools": "task"}, {"skills.baseline": False}],
            ["d2skill", "d2skill, skills.pools=task", "d2skill, skills.baseline=false"],
        ),
        ([{"gpus": 1}, {"gpus": 8}], ["d2skill, gpus=1", "d2skill, gpus=8"]),
        (
            [
                {"model": name, "lora.rank": n, "train.kl": n, "train.lr": n}
                for n, name in enumerate("ab", 1)
            ],
            ["d2skill, model=a", "d2skill, model=b"],
        ),
    ],
)
def test_series_are_labelled_by_the_settings_that_differ(show, tmp_path, settings, labels):
    page = show(*[write_run(tmp_path / str(r), one) for r, one in enumerate(settings)])
    assert column(page.table("#runs"), "Series") == labels
    assert len(page.texts("button.series")) == len(set(labels))


def test_the_lead_can_be_smoothed_and_set_against_time(show, tmp_path):
    arms = [(0.5, 0.2), (0.1, 0.4), (0.9, 0.3)]
    metrics = [
        {"step": s, "train/success_skill": a, "train/success_baseline": b, "time/step": 10 * s}
        for s, (a, b) in enumerate(arms, 1)
    ]
    page = show(write_run(tmp_path / "run", metrics=metrics))
    title = "Skill arm's lead in training"
    assert page.curves(title)[0]["line"] == [(1, 30), (2, -30), (3, 60)]
    page.choose("[name=Smoothing]", "3 steps")
    page.choose("[name='X axis']", "time")
    assert page.curves(title)[0]["line"] == [(10, 0), (30, 20), (60, 15)]


def test_a_long_run_keeps_its_peaks_its_totals_and_its_last_figures(show, tmp_path):
    def line(step):
        arms = {"train/success_baseline": step % 2, "train/success_skill": step % 2 or step == 778}
        figures = {"policy/grad_norm": 9 if step == 1234 else 1, "train/errors": step == 5}
        figures |= {"val/success": 0.75 if step == 99 else step / 8000, "val/reward": 0}
        figures |= {"val/tasks": 8000, "val/episodes": 8000, "time/step": 0.06}
        return {"step": step} | {key: float(value) for key, value in (arms | figures).items()}

    lines = [line(step) for step in range(1, 4001)]
    long = write_run(tmp_path / "long", {"seed": 1}, lines)
    page = show(long)
    (row,) = page.table("#runs")
    assert (row["Validation"], row["Best"]) == ("50.0% at 4000", "75.0% at 99")
    assert (row["Errors"], row["Time"]) == ("1", "4 min")
    (norms,) = page.curves("Gradient norm")
    assert len(norms["line"]) == 500 and (1240, 2) in norms["line"] and (1240, 9) in norms["band"]
    assert (784, 100) in page.curves("Skill arm's lead in training")[0]["band"]
    assert re.fullmatch(r"steps \d+ to \d+: 1 to 1", page.hover(page.chart("Gradient norm"))[-1])
    page.choose("[name='X axis']", "time")
    assert (1240 * 0.06 / 60, 9) in page.curves("Gradient norm")[0]["band"]

    short = write_run(tmp_path / "short", {"seed": 2}, curve("policy/grad_norm", [3] * 15 + [11]))
    (norms,) = show(long, short).curves("Gradient norm")
    assert norms["line"][:3] == [(8, 2), (16, 2.5), (24, 1)] and (16, 11) in norms["band"]


def test_no_second_is_counted_twice(show, tmp_path):
    seconds = {"step": 80, "rollout": 30, "recall": 5, "score": 1, "review": 6, "memory": 2}
    seconds |= {"update": 40, "prefill": 12, "decode": 10, "embed": 3, "train": 36, "cpu": 150}
    times = {f"time/{name}": value for name, value in {**seconds, "idle": 9}.items()}
    metrics = [{"step": 0, "time/validation": 40}, {"step": 1, **times}, {"step": 2, **times}]
    page = show(write_run(tmp_path / "run", metrics=metrics))
    assert page.texts(".bars .number") == ["100 s", "80 s"]
    by_phase = {"rollout": 25, "retrieval": 5, "scoring": 1, "reflection": 8, "update": 40}
    by_phase |= {"validation": 20, "other": 1}
    by_device = {"prefill": 12, "decode": 10, "embed": 3, "train": 36, "host and waiting": 19}
    bars = page.browser.find_elements("css selector", ".bar")
    for bar, parts in zip(bars, [by_phase, by_device], strict=True):
        cells = page.hover(bar)
        assert dict(zip(cells[::3], cells[1::3], strict=True)) == {
            label: f"{value} s" for label, value in parts.items()
        }
        width, whole = bar.rect["width"], sum(parts.values())
        widths = [piece.rect["width"] for piece in bar.find_elements("tag name", "div")]
        assert widths == pytest.approx([width * part / whole for part in parts.values()], abs=1)


def test_skills_sort_by_clicks_and_filter(show, tmp_path):
    held = bank(
        [skill("task_9", utility=-0.5, retrieval_count=10, last_retrieval_step=3, unknown={})],
        [skill("step_10", utility=0.1), skill("step_2", utility=0.52, retrieval_count=9)],
    )
    page = show(write_run(tmp_path / "run", banks={1: bank(), 2: held}))
    assert column(page.table("#skills"), "Utility") == ["0.520", "0.100", "−0.500"]
    for title, ids in [
        ("Utility", ["task_9", "step_10", "step_2"]),
        ("Uses", ["task_9", "step_2", "step_10"]),
        ("Id", ["step_2", "step_10", "task_9"]),
        ("Id", ["task_9", "step_10", "step_2"]),
    ]:
        page.click("skills", title)
        assert column(page.table("#skills"), "Id") == ids
        assert page.texts("#skills th:not([aria-sort=none])") == [title]
    page.find("[name=Filter]").send_keys("OF step")
    assert column(page.table("#skills"), "Id") == ["step_10", "step_2"]
    assert page.texts("#skills figcaption .note") == ["of the 2 skills used so far"]
    bins = page.browser.find_elements("css selector", ".bin")
    assert page.hover(bins[15]) == ["utility about 0.5", "task skills", "0", "step skills", "1"]


@short_and_long("n_skills", 3_000, 100_000)
def test_a_large_bank_gives_a_small_page_with_its_extremes(show, tmp_path, n_skills):
    skills = [skill(f"step_{i}", retrieval_count=1, created_at_step=1) for i in range(n_skills)]
    extremes = [("utility", 0.9), ("utility", -0.9), ("retrieval_count", 7), ("created_at_step", 2)]
    for i, (member, value) in enumerate(extremes, 1000):
        skills[i][member] = value
    page = show(write_run(tmp_path / "run", banks={2: bank(step=skills)}))
    assert (tmp_path / "report.html").stat().st_size < 500_000
    assert f"{n_skills:,} skills after step 2. The table holds 2,000" in page.texts("#skills p")[0]
    assert page.texts("#skills figcaption .note") == [f"of the {n_skills:,} skills used so far"]
    assert page.table("#skills")[0]["Id"] == "step_1000"
    for i, title in enumerate(["Utility", "Uses", "Added"], 1001):
        page.click("skills", title)
        assert page.table("#skills")[0]["Id"] == f"step_{i}"
    page.click("skills", "Show more")
    assert len(page.table("#skills")) == 40


def test_episodes_are_marked_where_they_part(show, tmp_path):
    guided = episode("abcdeXg", ["step_2", "step_9"], task_skills=["task_1"], success=True)
    elsewhere = episode("ab")
    elsewhere["turns"][1]["observation"] = "cellar"
    episodes = {
        1: group(0, episode("ab"), episode("ab")) + group(1, episode("ab"), elsewhere),
        2: group(0, episode("abcdefghijklmn"), guided),
        3: group(0, episode("ab"), episode("a", error="the worker died")),
        4: group(0, episode("a" * 120), episode("a" * 110 + "b")),
    }
    kept = skill("task_1", utility=0.25)
    banks = {1: bank([kept], [skill("step_2")]), 4: bank([kept])}
    page = show(write_run(tmp_path / "run", banks=banks, episodes=episodes))

    assert page.texts(".episode-head > b") == ["Baseline", "Skill arm"]
    assert page.texts(".episode-head .badge") == ["lost", "won"]
    assert page.texts(".parting") == ["They part at turn 6: the actions differ"]
    assert page.texts(".parting + .row .action") == ["f", "X"]
    assert page.texts(".parting + .row pre") == ["prompt 5"] * 2
    assert page.texts(".pair > details > summary") == ["2 earlier turns in common", "2 later turns"]
    left, right = [side.rect for side in page.browser.find_elements("css selector", ".parts .turn")]
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]
    assert page.texts(".episode-head li") == ["advice of task_1 (task_1, utility now 0.25)"]
    assert page.texts(".parts .turn:last-child li") == [
        "advice of step_2 (step_2, since dropped)",
        "step_9 is in no bank that was read",
    ]
    for pair, mark in {
        "step 1, group 0: baseline lost, skill lost": [],
        "step 1, group 1: baseline lost, skill lost": ["2: the observations differ"],
        "step 4, group 0: baseline lost, skill lost": ["111: beyond the turns shown"],
        "step 3, group 0: baseline lost, skill error": ["2: one has ended"],
    }.items():
        page.choose("[name=Pair]", pair)
        assert page.texts(".parting") == [f"They part at turn {text}" for text in mark]
    assert page.texts(".pair .fault") == ["the worker died"]


def twin(rollout, parent, turn, actions, **members):
    turns = episode("?" * turn + actions)["turns"][turn:]
    place = {"rollout": rollout, "parent": parent, "turn": turn}
    return {**place, "won": False, "success": False, "turns": turns, **members}


def test_a_twin_stands_beside_its_parent_from_where_they_part(show, tmp_path):
    winner = twin(4, 3, 4, "Z", won=True, success=True, options=[HOSTILE, "Z"], skill="step_1")
    family = [twin(2, 1, 0, "", dropped=True), twin(3, 1, 2, "XYW"), winner, twin(5, 1, 1, "Q")]
    broken = [twin(2, 2, 0, "x"), twin(3, 7, 0, "x"), twin(4, 0, 9, "x"), {"rollout": 5}, None]
    episodes = {
        1: group(0, episode("ab"), episode("abcde", twins=family)),
        2: group(0, episode("abc", twins=[twin(2, 0, 1, "bX")]), episode("ab"))
        + group(1, episode("ab", twins=broken), episode("ac")),
    }
    banks = {2: bank(step=[skill("step_1", utility=0.5)])}
    metrics = curve("fork/new", [3, 1])
    page = show(write_run(tmp_path / "run", {"method": "fork"}, metrics, banks, episodes))

    assert page.sections() == ["Runs", "Learning", "Forks", "Skills", "Episodes"]
    assert page.curves("fork/new")[0]["line"] == [(1, 3), (2, 1)]
    assert column(page.table("#skills"), "Id") == ["step_1"]
    assert page.texts(".episode-head > b") == ["Twin 3", "Twin 4"]
    assert page.texts(".episode-head .badge") == ["lost", "won", "did better"]
    assert page.texts(".task b") == ["walk"]
    assert page.texts(".options") == [f"It had to choose from: {HOSTILE}; Z"]
    assert page.texts("img") == []
    assert page.texts(".episode-head li") == ["advice of step_1 (step_1, utility now 0.5)"]
    assert page.texts(".pair > details > summary") == ["4 earlier turns in common"]
    assert "".join(page.texts(".pair > details .action")) == "aabbXXYY"
    assert page.texts(".pair > .row .action") == ["W", "Z"]

    page.choose("[name=Pair]", "step 2, group 0: parent lost, twin lost and did no better")
    assert page.texts(".episode-head > b") == ["Rollout 0", "Twin 2"]
    assert "Forked from rollout 0 at turn 2." in page.texts(".episode-head .note")[1]
    assert page.texts(".parting") == ["They part at turn 3: the actions differ"]
    page.choose("[name=Pair]", "step 2, group 1: baseline lost, skill lost")


def test_a_fork_run_shows_what_training_recorded(show, brief_run, tmp_path):
    settings = {**game("Digits"), **starting_from(bank_file(["Pick."]), tmp_path), "method": "fork"}
    forked = brief_run({**settings, "rollout.group": 2, "rollout.tasks": 4}).train()
    page = show(forked.folder)
    assert "Arms" not in page.sections() and "Without memory" not in page.table("#runs")[0]
    assert "step_001" in column(page.table("#skills"), "Id")
    for title, key in {"Twins played": "fork/twins", "Twins that did better": "fork/wins"}.items():
        assert page.curves(title)[0]["line"] == recorded(forked.metrics(), key)
    assert page.texts(".episode-head .badge") == ["lost", "won", "did better"]
    parents, twins = page.texts(".parts .action")
    assert parents != twins and len(set(page.texts(".parts .observation"))) == 1


def test_a_run_with_no_success_is_shown_by_its_reward(show, tmp_path):
    metrics = [
        {"step": step, "val/reward": reward, "val/reward_no_memory": -2, "train/reward": 0.5}
        | {"train/inadmissible": 0.25, "train/info/coins": step}
        for step, reward in enumerate([-3, -1, -1.5])
    ]
    pair = [
        episode(a, success=None, reward=r, last_observation=f"after {a}")
        for a, r in [("ab", 0.1), ("ac", 0.7)]
    ]
    pair[1]["turns"][1]["reward"] = 0.7
    broken = episode("a", error="no such door", forfeit=True)
    episodes = {1: group(0, *pair), 2: group(0, broken, broken)}
    folder = write_run(tmp_path / "run", metrics=metrics, episodes=episodes)
    result = {"step": 2, "val/reward": 4, "val/tasks": 9, "overrides": {"eval.tasks": 9}}
    (folder / "evals.jsonl").write_text(json.dumps(result))
    page = show(folder)
    row = page.table("#runs")[0]
    titles = ["Validation", "Without memory", "Best", "Training"]
    expected = ["reward −1.5 at 2", "reward −2", "reward −1 at 1", "reward 0.5"]
    assert [row[title] for title in titles] == expected
    assert page.table("#evals") == [
        {"Run": "run", "Step": "2", "Reward": "4", "Tasks": "9", "Overrides": "eval.tasks=9"}
    ]
    for title, values in {
        "Validation reward": [-3, -1, -1.5],
        "Memory's lead in validation": [-1, 1, 0.5],
        "Inadmissible actions": [0.25] * 3,
        "coins": [0, 1, 2],
    }.items():
        assert page.curves(title)[0]["line"] == list(enumerate(values)), title
    assert page.texts(".episode-head .badge") == ["reward 0.1", "reward 0.7"]
    assert page.texts(".pair .good, .pair .bad") == []
    assert page.texts(".action .badge") == ["reward 0.7"]
    assert page.texts(".end .observation") == ["after ab", "after ac"]
    page.choose("[name=Pair]", "step 2, group 0: baseline forfeit, skill forfeit")
    assert page.texts(".pair .fault") == ["no such door"] * 2


def test_evaluations_show_pass_at_k(show, tmp_path):
    folder = write_run(tmp_path / "run")
    result = {"step": 2, "val/pass@1": 0.1, "val/pass@16": 0.75, "val/pass@2": 0.25}
    (folder / "evals.jsonl").write_text(json.dumps({**result, "val/pass@4/kind": 1}) + "\n")
    [row] = show(folder).table("#evals")
    assert row == {"Run": "run", "Step": "2", "pass@2": "25.0%", "pass@16": "75.0%"}


def test_the_best_is_among_like_validations(show, brief_run):
    unchanged = brief_run(
        {"method": "grpo", "run.steps": 1, "eval.every": 1, "train.lr": 0}
    ).train()
    page = show(unchanged.folder)
    assert page.table("#runs")[0]["Best"].endswith(" at 0")
    assert "no validation beat step 0" in page.texts("#runs p.bad")[0]
    page = show(unchanged.train({"run.steps": 2, "eval.tasks": 3}).folder)
    assert page.table("#runs")[0]["Best"].endswith(" at 2")


def test_no_secret_is_on_the_page_yet_runs_are_told_apart(show, tmp_path):
    def write(name, password):
        options = [f"password={password}", 'auth={"token": "SECRET-j"}', "db=sql://me:SECRET-u@db"]
        settings = {"env.options": [*options, "pin=9753"], "search.url": "http://h/?key=SECRET-q"}
        settings |= {"env.command": ["serve", "--key=SECRET-c"], "api.url": "me:SECRET-a@host"}
        said = f"{password} SECRET-j SECRET-u SECRET-q SECRET-c"
        played = episode([said], task=said, error=f"{said} 9753", last_observation=said)
        played["turns"][0]["observation"] = "x" * 993 + password + "x" * 2000  # across the cut
        held = bank([skill("a", principle=said, retrieval_obs=said)])
        return write_run(tmp_path / name, settings, [], {1: held}, {1: group(0, played, played)})

    page = show(write("a", "SECRET-one"), write("b", "SECRET-two"), write("c", "SECRET-one"))
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "SECRET" not in text and "=9753" not in text
    assert page.texts(".pair .fault")[0] == " ".join(["(hidden)"] * 6)
    a, b, c = column(page.table("#runs"), "Series")
    assert a == c != b and "password=(hidden " in a + b


def test_damaged_records_are_named_and_the_rest_is_shown(show, tmp_path):
    pair = [episode("a"), episode("b")]
    rows = [*group(0, *pair), *group(1, *pair), {"group": 1, "turns": 3}]
    folder = write_run(
        tmp_path / "run", {}, curve("sft/loss", [2]), {1: {"version": 99}}, {1: rows}
    )
    page = show(folder)
    for text in (report(folder).stderr, "".join(page.texts("#runs .fault"))):
        assert "step-000001.json: the bank has format version 99" in text
        assert "step-000001.jsonl, line 5: an episode needs" in text
    assert page.sections() == ["Runs", "Learning", "Episodes"]
    assert len(page.texts("[name=Pair] option")) == 1


def test_text_stays_text(show, tmp_path):
    texts = dict.fromkeys(["title", "principle", "when_to_apply", "retrieval_obs"], HOSTILE)
    turn = dict.fromkeys(["observation", "prompt", "action"], HOSTILE)
    turn |= {"response": f"so {HOSTILE}", "step_skills": [HOSTILE, "__proto__", "constructor"]}
    played = episode([], turns=[turn], task=HOSTILE, task_id=HOSTILE, error=HOSTILE)
    folder = write_run(
        tmp_path / HOSTILE,
        {"env.class": HOSTILE},
        [{"step": 1, HOSTILE: 3, "__proto__": 4, "time/step": 1}],
        {1: bank(step=[skill(HOSTILE, **texts), skill("__proto__")])},
        {1: group(0, played, played)},
    )
    page = show(folder, write_run(tmp_path / "plain"))
    places = ["title", "#runs td", "button.series", ".bars .run", "#skills td", "#skills summary"]
    places += [".task b", ".task .note", ".observation", ".action", "pre", ".shown b", ".fault"]
    for selector in places:
        assert HOSTILE in page.texts(selector)[0], selector
    assert page.texts(".shown li")[1].startswith("advice of __proto__")
    assert page.texts("[name='Any metric'] option") == [HOSTILE, "__proto__", "time/step"]
    assert page.hover(page.chart(HOSTILE))[:2] == [f"d2skill, env.class={HOSTILE}", "3"]
    assert page.texts("img") == []
    assert len(page.texts("script")) == 2
    assert page.browser.execute_script("return window.ran") is None


def test_the_policy_forbids_loading_and_markup(browser, tmp_path):
    folder = write_run(tmp_path / "run")
    report(folder)
    Page(browser, folder / "report.html")
    violated = browser.execute_async_script("""
        const violated = [];
        addEventListener("securitypolicyviolation", (event) => {
          if (violated.push(event.effectiveDirective) === 4) arguments[0](violated.sort());
        });
        document.body.append(Object.assign(new Image(), { src: "config.json" }));
        document.body.setAttribute("style", "color: red");
        fetch("config.json").catch(() => {});
        try { document.body.innerHTML = "<b>markup</b>"; } catch {}
    """)
    assert violated == ["connect-src", "img-src", "require-trusted-types-for", "style-src-attr"]
    assert browser.get_log("browser")
