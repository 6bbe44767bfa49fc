// summary.js: the tables of runs, of their settings, and of what `eval` found.

const lastOf = (run, key) => [curveOf(run, key).points.at(-1)?.step, curveOf(run, key).last];
const lastStep = (run) => Math.max(0, most(run.curves.map((curve) => curve.steps.at(-1))));
const runName = (run) => html("span.run", swatch(run.series), run.name);
const aside = (text) => html("span.note", ` ${text}`);

// Where an environment states no success, its reward stands in. `prefix` is "val" or "train".
const outcomeKey = (run, prefix) =>
  (lastOf(run, `${prefix}/reward`)[0] ?? -1) > (lastOf(run, `${prefix}/success`)[0] ?? -1)
    ? `${prefix}/reward` : `${prefix}/success`;
const showOutcome = (key, value) =>
  (key.includes("/success") ? fixedPercent(value) : `reward ${number(value)}`);
const lastValidation = (run, ending = "") => lastOf(run, outcomeKey(run, "val") + ending);
const showValidation = (value, run) => showOutcome(outcomeKey(run, "val"), value);

const RUN_COLUMN = {
  title: "Run",
  text: true,
  value: (run) => run.name,
  show: (_, run) => runName(run),
};
// One that validation sees. A fork run shows its bank to twins alone.
const hasMemory = (run) => !["grpo", "sft", "fork"].includes(run.settings.method);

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
    hint: "The last val/success, or else val/reward, and its step",
    value: (run) => lastValidation(run)[1],
    show: (value, run) =>
      [html("b", showValidation(value, run)), aside(`at ${lastValidation(run)[0]}`)],
  },
  {
    title: "Without memory",
    hint: "The same validation without the skills or tips",
    value: (run) => (hasMemory(run) ? lastValidation(run, "_no_memory")[1] : undefined),
    show: showValidation,
  },
  {
    title: "Best",
    hint: "The best of the validations that are like the last, and the first step that reached it",
    value: (run) => curveOf(run, outcomeKey(run, "val")).best,
    show: (value, run) => [showValidation(value, run), aside(`at ${run.bestStep}`)],
  },
  { title: "Score", hint: "The last val/score", value: (run) => lastOf(run, "val/score")[1] },
  {
    title: "Training",
    hint: "The last step's train/success, or else train/reward",
    value: (run) => lastOf(run, outcomeKey(run, "train"))[1],
    show: (value, run) => showOutcome(outcomeKey(run, "train"), value),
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
    runs.map((run) => run.noGain && html("p.bad", `${run.name}: ${run.noGain}.`)),
    runs.map((run) => run.faults.map((fault) => html("p.fault", `Left out: ${fault}`))),
    html("div.folds", settingsTables(runs)),
  ];
}

// A row is {run, result}, the latter a line of evals.jsonl.
const figureOf = (row, key) => (Number.isFinite(row.result[key]) ? row.result[key] : undefined);

function evalColumn(title, name, format, when = () => true) {
  const show = (value, row) => {
    const [low, high] = ["low", "high"].map((end) => figureOf(row, `val/${name}_${end}`));
    const hasInterval = low !== undefined && high !== undefined;
    return [format(value), hasInterval && aside(`${format(low)} to ${format(high)}`)];
  };
  const value = (row) => (when(row) ? figureOf(row, `val/${name}`) : undefined);
  return { title, hint: `val/${name}`, value, show };
}

const sawMemory = (row) => "val/retrieved" in row.result;
const evalColumns = (rows) => [
  { ...RUN_COLUMN, value: (row) => row.run.name, show: (_, row) => runName(row.run) },
  { title: "Step", value: (row) => figureOf(row, "step"), show: String },
  { title: "Trial", value: (row) => figureOf(row, "trial") },
  evalColumn("Success", "success", fixedPercent),
  evalColumn("Without memory", "success_no_memory", fixedPercent, sawMemory),
  ...passColumns(rows),
  evalColumn("Reward", "reward", number),
  evalColumn("Reward without memory", "reward_no_memory", number, sawMemory),
  evalColumn("Score", "score", number),
  evalColumn("Tasks", "tasks", number),
  { title: "Errors", value: (row) => figureOf(row, "val/errors") || undefined },
  {
    title: "Overrides",
    text: true,
    wide: true,
    value: (row) => Object.entries(row.result.overrides ?? {})
      .map(([key, value]) => `${key}=${settingText(value)}`).join(" ") || undefined,
  },
  { title: "Date", text: true, value: (row) => row.result.date && String(row.result.date) },
];

// A column for each k that some evaluation has. pass@1 is the success.
const passColumns = (rows) => distinct(rows.flatMap((row) => Object.keys(row.result)))
  .map((key) => Number(/^val\/pass@(\d+)$/.exec(key)?.[1])).filter((k) => k > 1)
  .sort((a, b) => a - b).map((k) => evalColumn(`pass@${k}`, `pass@${k}`, fixedPercent));

function evalsSection(runs) {
  const rows = runs.flatMap((run) => run.evals.map((result) => ({ run, result })));
  return rows.length > 0 && [
    note("From the eval command, with 95% intervals. These are in no curve, and rank nothing."),
    sortableTable(usedColumns(evalColumns(rows), rows), rows),
  ];
}
