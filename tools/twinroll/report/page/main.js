// main.js: lays out the sections, and draws the charts again when the reader changes the view.

const SMOOTHING_WINDOWS = [1, 3, 9, 25];

function toolbar(allSeries, view, onChange) {
  const change = (update) => {
    Object.assign(view, update);
    view.runs = view.series.flatMap((series) => series.runs);
    onChange();
  };
  const toggle = (series) => {
    const label = [swatch(series), series.label, aside(`(${counted(series.runs.length, "run")})`)];
    const node = button("button.series", label, () => {
      const show = !view.series.includes(series);
      node.setAttribute("aria-pressed", show);
      change({ series: allSeries.filter((s) => (s === series ? show : view.series.includes(s))) });
    });
    node.setAttribute("aria-pressed", true);
    node.title = "Show or hide this series";
    return node;
  };
  const nameWindow = (window) => (window === 1 ? "none" : `${window} steps`);
  return html("div.toolbar",
    html("div.controls", allSeries.map(toggle)),
    html("div.controls",
      menu("X axis", ["step", "time"], String, view.axis, (axis) => change({ axis })),
      menu("Smoothing", SMOOTHING_WINDOWS, nameWindow, view.smoothing,
        (smoothing) => change({ smoothing }))));
}

// Returns the section's node, whose `draw` fills it. It is hidden while `content()` is false.
function section(id, shortTitle, title, content) {
  const node = Object.assign(html("section"), { id });
  const link = Object.assign(html("a", shortTitle), { href: `#${id}` });
  document.querySelector("nav").append(link);
  node.draw = () => {
    const body = content();
    fill(node, html("h2", title), body);
    node.hidden = link.hidden = !body;
  };
  node.draw();
  return node;
}

function showReport(runs) {
  const allSeries = formSeries(runs);
  const view = { series: allSeries, runs, axis: "step", smoothing: 1 };
  const summary = section("runs", "Runs", "Runs", () => summarySection(runs));
  const evals = section("evals", "Evaluations", "Evaluations", () => evalsSection(runs));
  const charted = [
    section("learning", "Learning", "Learning", () =>
      (view.series.length ? learningSection(view) : note("Every series is hidden."))),
    section("arms", "Arms", "Skill arm against baseline", () => armsSection(view)),
    section("forks", "Forks", "Forked twins", () => forksSection(view)),
    section("time", "Time", "Where the time went", () => timeSection(view)),
    section("bank", "Bank", "The bank over time", () => bankSection(view)),
  ];
  const redraw = () => charted.forEach((node) => node.draw());
  fill(document.querySelector("main"),
    summary,
    evals,
    html("div", toolbar(allSeries, view, redraw), charted),
    section("skills", "Skills", "What the bank holds", () => skillsSection(runs)),
    section("episodes", "Episodes", "Episodes side by side", () => episodesSection(runs)));
  const others = runs.length > 1 ? ` and ${runs.length - 1} more` : "";
  document.title = `${runs[0].name}${others} · twinroll`;
}

showReport(prepareRuns(JSON.parse(document.getElementById("data").textContent)));
