// summary.js: the table of runs, and their settings.

const lastOf = (run, key) => [...curveOf(run, key)].at(-1) ?? [];
const lastStep = (run) => Math.max(0, most(run.curves.map((curve) => curve.steps.at(-1))));
const runName = (run) => html("span.run", swatch(run.series), run.name);
const aside = (text) => html("span.note", ` ${text}`);

// The earliest of equals.
function bestValidation(run) {
  const results = [...curveOf(run, "val/success")];
  return results.length ? results.reduce((a, b) => (b[1] > a[1] ? b : a)) : [];
}

const RUN_COLUMN = {
  title: "Run",
  text: true,
  value: (run) => run.name,
  show: (_, run) => runName(run),
};
const hasMemory = (run) => !["grpo", "sft"].includes(run.settings.method);

const SUMMARY_COLUMNS = [
  RUN_COLUMN,
  { title: "Series", text: true, value: (run) => run.series.label },
  { title: "Seed", value: (run) => run.settings.seed, show: String },
  {
    title: "Step",
    value: lastStep,
    show: (step, run) => [String(step), aside(`of ${run.settings.run.steps}`)],
  },
  {
    title: "Validation",
    hint: "The last val/success, and its step",
    value: (run) => lastOf(run, "val/success")[1],
    show: (value, run) =>
      [html("b", fixedPercent(value)), aside(`at ${lastOf(run, "val/success")[0]}`)],
  },
  {
    title: "Without memory",
    hint: "The last val/success_no_memory",
    value: (run) => (hasMemory(run) ? lastOf(run, "val/success_no_memory")[1] : undefined),
    show: fixedPercent,
  },
  {
    title: "Best",
    hint: "The highest val/success, and the first step that reached it",
    value: (run) => bestValidation(run)[1],
    show: (value, run) => [fixedPercent(value), aside(`at ${bestValidation(run)[0]}`)],
  },
  { title: "Score", hint: "The last val/score", value: (run) => lastOf(run, "val/score")[1] },
  {
    title: "Training",
    hint: "The last step's train/success",
    value: (run) => lastOf(run, "train/success")[1],
    show: fixedPercent,
  },
  { title: "Loss", hint: "The last step's sft/loss", value: (run) => lastOf(run, "sft/loss")[1] },
  { title: "Bank", hint: "Skills or tips held now", value: (run) => run.bank?.total },
  {
    title: "Errors",
    hint: "Episodes lost to errors, in training and validation",
    value: (run) => totalOf(run, "train/errors") + totalOf(run, "val/errors") || undefined,
  },
  {
    title: "Time",
    hint: "Of all steps and validations",
    value: (run) => totalOf(run, "time/step") + totalOf(run, "time/validation"),
    show: duration,
  },
];

const usedColumns = (columns, rows) =>
  columns.filter((column) => rows.some((row) => column.value(row) !== undefined));

function settingsTables(runs) {
  const settings = runs.map((run) => run.flat);
  const differing = differingKeys(settings);
  const common = [...new Map(settings.flatMap((flat) => [...flat]))]
    .filter(([key]) => !differing.includes(key) && !isAmong(key, ["version", "bench."]));
  const columns = differing.filter((key) => key !== "run.dir")
    .map((key) => ({ title: key, text: true, value: (run) => run.flat.get(key) }));
  return [
    columns.length > 0 &&
      folded("Settings that differ", sortableTable([RUN_COLUMN, ...columns], runs)),
    folded(runs.length > 1 ? "Settings in common" : "Settings",
      html("div.settings", common.map(([key, value]) => html("div", aside(`${key} `), value)))),
  ];
}

function summarySection(runs) {
  return [
    sortableTable(usedColumns(SUMMARY_COLUMNS, runs), runs),
    runs.map((run) => run.faults.map((fault) => html("p.fault", `Left out: ${fault}`))),
    html("div.folds", settingsTables(runs)),
  ];
}
