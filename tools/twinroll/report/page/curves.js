// curves.js: the learning curves, the skill arm against the baseline, and forks.
//
// A `view` is what the reader has chosen: {series, runs, axis, smoothing, metric}.

const anyOf = (runs, key) => runs.some((run) => run.metrics.has(key));

const lacksSuccess = (run) => outcomeKey(run, "val") === "val/reward";

// `when` says which runs make a chart worth having. `alarm` marks a metric that is best at zero.
const LEARNING_CHARTS = [
  { title: "Validation success", key: "val/success", format: percent },
  { title: "Without memory", key: "val/success_no_memory", format: percent, when: hasMemory },
  { title: "Validation reward", key: "val/reward", when: lacksSuccess },
  {
    title: "Reward without memory",
    key: "val/reward_no_memory",
    when: (run) => lacksSuccess(run) && hasMemory(run),
  },
  { title: "Validation score", key: "val/score" },
  { title: "Training success", key: "train/success", format: percent },
  { title: "Supervised loss", key: "sft/loss" },
  { title: "Reward", key: "train/reward" },
  { title: "Turns in an episode", key: "train/turns" },
  { title: "Discarded groups", key: "filter/discarded" },
  { title: "Entropy", key: "policy/entropy" },
  { title: "Gradient norm", key: "policy/grad_norm" },
  { title: "KL from the reference", key: "policy/kl", alarm: true },
  { title: "Invalid turns", key: "train/invalid", format: percent, alarm: true },
  { title: "Inadmissible actions", key: "train/inadmissible", format: percent, alarm: true },
  { title: "Invalid in validation", key: "val/invalid", format: percent, alarm: true },
  { title: "Inadmissible in validation", key: "val/inadmissible", format: percent, alarm: true },
  { title: "Cut-off responses", key: "train/cut_off", format: percent, alarm: true },
  { title: "Episodes lost to errors", key: "train/errors", alarm: true },
  { title: "Forfeited episodes", key: "train/forfeits", alarm: true },
  { title: "Errors in validation", key: "val/errors", alarm: true },
  { title: "Groups with unlike starts", key: "train/mixed_starts", alarm: true },
  { title: "Log-probability gap", key: "policy/logprob_gap", alarm: true },
];

const MAX_INFO_CHARTS = 12; // the menu has the rest

// The numbers that an environment reports of its own.
const infoCharts = (runs) => distinct(runs.flatMap((run) => [...run.metrics.keys()]))
  .filter((key) => /^(train|val)\/info\//.test(key)).slice(0, MAX_INFO_CHARTS)
  .map((key) => ({ title: key.replace(/^[a-z]+\/info\//, ""), key }));

// The x axis: its label, and from a series to a function that places its steps.
function xAxis(view) {
  if (view.axis === "step") return { label: "step", placer: () => (step) => step };
  const longest = most(view.runs.map((run) => totalOf(run, "time/step")));
  const [unit, size] = timeUnit(longest);
  const placer = (series) => {
    const elapsed = elapsedSeconds(series);
    return (step) => elapsed(step) / size;
  };
  return { label: `training time, ${unit}`, placer };
}

// The series' line through `curve(run)`. Validations are too far apart to smooth.
function seriesLine(view, series, curve, isValidation) {
  const place = xAxis(view).placer(series);
  const window = isValidation ? 1 : view.smoothing;
  const points = combine(series.runs.map((run) => smoothed(curve(run), window)))
    .map((point) => ({ ...point, x: place(point.step) }))
    .filter((point) => Number.isFinite(point.x));
  return { label: series.label, colour: series.colour, dashes: series.dashes, points };
}

// A single run shows its validations' own intervals, unless they are in bins.
function metricLine(view, series, key) {
  const isValidation = key.startsWith("val/");
  const line = seriesLine(view, series, (run) => curveOf(run, key), isValidation);
  if (!isValidation || series.runs.length > 1 || line.points[0]?.width > 1) return line;
  const bounds = ["_low", "_high"].map((ending) =>
    valuesByStep(curveOf(series.runs[0], key.replace(/^val\/[^/]*/, (name) => name + ending))));
  for (const point of line.points) {
    if (bounds.every((bound) => bound.has(point.step))) {
      point.interval = bounds.map((bound) => bound.get(point.step));
    }
  }
  return line;
}

const chartIn = (view, spec, lines) => lineChart({ xLabel: xAxis(view).label, ...spec }, lines);

function metricChart(view, spec) {
  const lines = view.series.map((series) => metricLine(view, series, spec.key));
  return chartIn(view, { subtitle: spec.key, ...spec }, lines);
}

function anyMetric(view) {
  const keys = distinct(view.runs.flatMap((run) => [...run.metrics.keys()])).sort();
  const show = (key) => {
    view.metric = key;
    return metricChart(view, { title: key, subtitle: undefined, key });
  };
  const first = [view.metric, "tokens/response", keys[0]].find((key) => keys.includes(key));
  return html("div.any-metric", chooser("Any metric", keys, String, show, first));
}

function learningSection(view) {
  if (!view.runs.some((run) => run.metrics.size)) return note("No step has finished yet.");
  const specs = [...LEARNING_CHARTS, ...infoCharts(view.runs)].filter((spec) =>
    anyOf(view.runs, spec.key) && view.runs.some(spec.when ?? (() => true)));
  const isQuiet = (spec) => spec.alarm && view.runs.every((run) => isZero(curveOf(run, spec.key)));
  const quiet = specs.filter(isQuiet).map((spec) => spec.key);
  const sizes = view.series.map((series) => series.runs.length);
  return [
    note(
      most(sizes) > 1 && "A line is the mean of a series' runs, and a band their range. ",
      view.runs.some((run) => run.curves.some((curve) => curve.width > 1)) &&
        "A long curve shows the mean of each bin of steps, and as a band its range. ",
      !anyOf(view.runs, "val/success") && !anyOf(view.runs, "val/reward")
        ? "No validation has been run. "
        : least(sizes) === 1 && "Whiskers are a single run's 95% intervals. ",
      quiet.length > 0 && `Zero throughout: ${quiet.join(", ")}.`),
    chartGrid(
      specs.filter((spec) => !isQuiet(spec)).map((spec) => metricChart(view, spec)),
      anyMetric(view)),
  ];
}

function armsChart(view, series) {
  const arm = (key, look) => ({ ...metricLine(view, series, key), ...look });
  const key = outcomeKey(series.runs[0], "train");
  const lines = [
    arm(`${key}_baseline`, { label: "baseline", colour: GREY, dashes: "4 3" }),
    arm(`${key}_skill`, { label: "skill arm" }),
  ].filter((line) => line.points.length);
  const spec = key === "train/success"
    ? { title: "Success in training", format: percent } : { title: "Reward in training" };
  return chartIn(view, { ...spec, subtitle: series.label, legend: lines }, lines);
}

function armsSection(view) {
  const series = view.series.filter((one) => hasMemory(one.runs[0]));
  const leadChart = (title, key) => {
    const lead = (run) => run.leads.get(key) ?? NO_CURVE;
    const lines = series.map((one) => seriesLine(view, one, lead, key.startsWith("val/")));
    const unit = key.includes("/success")
      ? { subtitle: "% points", format: points } : { subtitle: "reward" };
    return chartIn(view, { title, ...unit }, lines);
  };
  const byReward = (prefix) =>
    series.some((one) => outcomeKey(one.runs[0], prefix) === `${prefix}/reward`);
  const charts = [
    ...series.map((one) => armsChart(view, one)),
    leadChart("Skill arm's lead in training", "train/success_skill"),
    leadChart("Memory's lead in validation", "val/success"),
    byReward("train") && leadChart("Skill arm's lead in training", "train/reward_skill"),
    byReward("val") && leadChart("Memory's lead in validation", "val/reward"),
  ].filter(Boolean);
  return charts.length > 0 && [
    series.some((one) => one.flat.get("method") === "empo2") &&
      note("A step of empo2 is all with tips or all without, so its arms are on different steps."),
    chartGrid(charts),
  ];
}

const FORK_TITLES = new Map([
  ["fork/groups", "Groups forked"],
  ["fork/rescued", "Groups that a twin solved"],
  ["fork/twins", "Twins played"],
  ["fork/wins", "Twins that did better"],
  ["fork/skill_twins", "Twins with a skill"],
  ["fork/skill_wins", "Twins that did better with a skill"],
  ["fork/dropped", "Replays that differed"],
  ["fork/errors", "Twins that ended in an error"],
  ["fork/turns", "Turns that twins played"],
  ["fork/replayed", "Turns replayed"],
]);

function forksSection(view) {
  const recorded = view.runs.flatMap((run) => [...run.metrics.keys()]);
  const charts = distinct([...FORK_TITLES.keys(), ...recorded])
    .filter((key) => key.startsWith("fork/"))
    .map((key) => metricChart(view, { title: FORK_TITLES.get(key) ?? key, key }))
    .filter(Boolean);
  return charts.length > 0 && chartGrid(charts);
}
