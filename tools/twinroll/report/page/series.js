// series.js: runs, the series that their seeds form, and a series' mean and range of a metric.

// A key that ends in a dot stands for all below it.
const NEVER_COMPARED = ["version", "seed", "run.dir", "bench."];
// These say where and for how long a run trains, and not what it learns.
const INCIDENTAL = [
  "run.", "device", "gpus", "cpu.", "cuda.", "cluster.", "memory.", "env.workdir", "env.workers",
  "search.index", "api.key_env", "api.concurrency", "rollout.max_episodes", "rollout.batch_tokens",
  "rollout.kv_tokens", "train.microbatch_tokens", "train.recompute", "sft.digest",
  "eval.samples", "hook.python", "hook.timeout_s",
];
// The first match decides. Any other key is used by every method.
const USED_BY = [
  [["skills.init", "skills.frozen", "skills.embedder"], ["d2skill", "hybrid", "empo2", "fork"]],
  [["skills.", "api."], ["d2skill", "hybrid", "fork"]],
  [["fork."], ["fork"]],
  [["tips.", "novelty."], ["empo2"]],
  [["off_policy."], ["empo2", "hybrid"]],
  [["sft."], ["sft"]],
];
const MAX_LABEL_KEYS = 3;
const DASHES = ["", "7 3", "2 3"]; // for when the colours run out

const isAmong = (key, keys) => keys.some((k) => (k.endsWith(".") ? key.startsWith(k) : key === k));

const settingText = (value) => (value && typeof value === "string" ? value : JSON.stringify(value));

// From dotted key to the value as text, without the keys that the method does not use.
function flattenSettings(settings) {
  const isSection = (value) => typeof value === "object" && !Array.isArray(value);
  const isUsed = (key) =>
    USED_BY.find(([keys]) => isAmong(key, keys))?.[1].includes(settings.method) ?? true;
  return new Map(Object.entries(settings)
    .flatMap(([name, value]) => isSection(value)
      ? Object.entries(value).map(([key, inner]) => [`${name}.${key}`, inner]) : [[name, value]])
    .filter(([key]) => isUsed(key))
    .map(([key, value]) => [key, settingText(value)]));
}

// A point stands for the `count` values in a bin of `width` steps, of which `step` is the last.
// In all but a long curve, that is one value. `last` and `best` are those of single steps.
function prepareCurve({ steps, values, width = 1, lows, highs, counts, last, best }, bestStep) {
  const points = steps.map((step, i) => ({
    step,
    y: values[i],
    low: (lows ?? values)[i],
    high: (highs ?? values)[i],
    count: counts?.[i] ?? 1,
  }));
  return counts ? { width, points, last, best }
    : { width, points, last: values.at(-1), best: values[steps.indexOf(bestStep)] };
}

const NO_CURVE = { width: 1, points: [] };
const isZero = (curve) => curve.points.every(({ low, high }) => low === 0 && high === 0);
const countOf = (points) => sum(points.map((point) => point.count));
const sumOf = (points) => sum(points.map((point) => point.y * point.count));

const curvesByKey = (run, curves) =>
  new Map(curves.map((curve) => [curve.key, prepareCurve(curve, run.bestStep)]));

// With train.kl=0 there is no reference pass, and the zeros that are recorded measure nothing.
function measuredCurves(run) {
  const metrics = curvesByKey(run, run.curves);
  const hasReference = run.settings.train.kl > 0 || !isZero(metrics.get("policy/kl") ?? NO_CURVE);
  if (!hasReference) metrics.delete("policy/kl");
  return metrics;
}

// Each run gets a `name`: its path below the folder that holds them all. `metrics` and `leads` map
// keys to curves.
function prepareRuns(runs) {
  const paths = runs.map((run) => run.path.split("/"));
  let shared = 0;
  while (paths.every((path) => shared < path.length - 1 && path[shared] === paths[0][shared])) {
    shared++;
  }
  return runs.map((run, r) => ({
    ...run,
    name: paths[r].slice(shared).join("/"),
    flat: flattenSettings(run.settings),
    metrics: measuredCurves(run),
    leads: curvesByKey(run, run.leads),
  }));
}

const curveOf = (run, key) => run.metrics.get(key) ?? NO_CURVE;
const totalOf = (run, key) => sumOf(curveOf(run, key).points);
const valuesByStep = (curve) => new Map(curve.points.map(({ step, y }) => [step, y]));

// The keys on which those of `settings` that have them disagree, the method first.
function differingKeys(settings) {
  const keys = distinct(["method", ...settings.flatMap((flat) => [...flat.keys()])]);
  const valuesOf = (key) => settings.filter((flat) => flat.has(key)).map((flat) => flat.get(key));
  return keys.filter((key) => distinct(valuesOf(key)).length > 1);
}

// Groups of runs whose settings are equal but for `ignored`, each with those settings.
function groupRuns(runs, ignored) {
  const compared = (run) => [...run.flat].filter(([key]) => !isAmong(key, ignored));
  return [...groupBy(runs, (run) => JSON.stringify(compared(run))).values()]
    .map((group) => ({ runs: group, flat: new Map(compared(group[0])) }));
}

// Of many keys, only those that tell further series apart.
function labelKeys(series) {
  const keys = differingKeys(series.map((one) => one.flat));
  if (keys.length <= MAX_LABEL_KEYS) return keys;
  const countLabels = (some) =>
    distinct(series.map((one) => JSON.stringify(some.map((key) => one.flat.get(key))))).length;
  return keys.reduce((kept, key) =>
    (countLabels([...kept, key]) > countLabels(kept) ? [...kept, key] : kept), []);
}

// Labels leave out a value that most series have, so an ablation is named by its own change.
function isUsual(series, key, value) {
  const values = series.filter((one) => one.flat.has(key)).map((one) => one.flat.get(key));
  return 2 * values.filter((other) => other === value).length > values.length;
}

// Runs that share a seed are not a sample of seeds, so there the incidental settings count too.
function formSeries(runs) {
  const repeatsSeed = (group) =>
    distinct(group.runs.map((run) => run.settings.seed)).length < group.runs.length;
  const series = groupRuns(runs, [...NEVER_COMPARED, ...INCIDENTAL])
    .flatMap((group) => (repeatsSeed(group) ? groupRuns(group.runs, NEVER_COMPARED) : [group]));
  const keys = labelKeys(series).filter((key) => key !== "method");
  series.forEach((one, s) => {
    const named = keys
      .filter((key) => one.flat.has(key) && !isUsual(series, key, one.flat.get(key)))
      .map((key) => `${key}=${one.flat.get(key)}`);
    one.label = [one.flat.get("method"), ...named].join(", ");
    one.colour = colour(s);
    one.dashes = DASHES[Math.floor(s / N_COLOURS) % DASHES.length];
    for (const run of one.runs) run.series = one;
  });
  return series;
}

// Each value becomes the mean of those within a window of steps that is centred on it. A bin keeps
// its range.
function smoothed(curve, window) {
  if (window === 1) return curve;
  const values = valuesByStep(curve);
  const offsets = Array.from({ length: window }, (_, i) => i - (window - 1) / 2);
  const around = (step) => offsets.map((by) => values.get(step + by)).filter(Number.isFinite);
  const points = curve.points.map((point) => {
    const y = mean(around(point.step));
    return curve.width > 1 ? { ...point, y } : { ...point, y, low: y, high: y };
  });
  return { ...curve, points };
}

// In each of the widest bins, the mean and range of the `n` curves that have it.
function combine(curves) {
  const width = most(curves.map((curve) => curve.width));
  const parts = curves.flatMap(({ points }) =>
    [...groupBy(points, ({ step }) => Math.ceil(step / width))]);
  return [...groupBy(parts, ([bin]) => bin)].sort(([a], [b]) => a - b).map(([, entries]) => {
    const byCurve = entries.map(([, points]) => points);
    const all = byCurve.flat();
    return {
      step: most(all.map((point) => point.step)),
      y: mean(byCurve.map((points) => sumOf(points) / countOf(points))),
      low: least(all.map((point) => point.low)),
      high: most(all.map((point) => point.high)),
      count: mean(byCurve.map(countOf)),
      n: byCurve.length,
      width,
    };
  });
}

// From a step to the seconds of training up to it, for the series' mean run. Within a bin, steps
// count as equally long.
function elapsedSeconds(series) {
  let total = 0;
  const ends = combine(series.runs.map((run) => curveOf(run, "time/step")))
    .map((bin) => ({ ...bin, total: (total += bin.y * bin.count) }));
  return (step) => {
    if (step === 0) return 0;
    const end = ends.find((bin) => bin.step >= step);
    return end && end.step - step < end.width ? end.total - (end.step - step) * end.y : NaN;
  };
}
