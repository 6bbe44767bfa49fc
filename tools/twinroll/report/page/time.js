// time.js: where the time went. The host's phases and the device's work are two ways to divide
// the same seconds, so each has bars of its own, and no second is in two parts of one bar.

// A phase is [label, what it is, its seconds from a run's total of each `time/` metric].
const HOST_PHASES = [
  ["rollout", "Sampling and the environment, less retrieval", (t) => t("rollout") - t("recall")],
  ["retrieval", "Finding skills or tips during rollouts", (t) => t("recall")],
  ["scoring", "Rewards and advantages", (t) => t("score")],
  ["reflection", "Writing and storing skills or tips", (t) => t("review") + t("memory")],
  // A step of sft is all update, and has no phases.
  ["update", "Training passes and the optimiser", (t) => t("update") || t("step")],
  ["validation", "Held-out tasks, spread over the steps", (t) => t("validation")],
];
const DEVICE_PHASES = [
  ["prefill", "Sampling passes that hold some of a prompt", (t) => t("prefill")],
  ["decode", "Other sampling passes", (t) => t("decode")],
  ["embed", "The embedder", (t) => t("embed")],
  ["reference", "The reference policy, for the KL term", (t) => t("reference")],
  ["train", "Forward and backward", (t) => t("train")],
  ["optimiser", "AdamW", (t) => t("optimiser")],
];

// A run's mean seconds a step in each phase, and then in the rest of `wholeOf(totals)`.
function divideTime(run, phases, wholeOf, rest) {
  const totals = (name) => totalOf(run, `time/${name}`);
  const parts = phases.map(([label, meaning, secondsOf], p) =>
    ({ label, meaning, colour: `var(--phase-${p})`, total: secondsOf(totals) }));
  const left = Math.max(0, wholeOf(totals) - sum(parts.map((part) => part.total)));
  return [...parts, { ...rest, colour: GREY, total: left }]
    .map((part) => ({ ...part, seconds: part.total / countOf(curveOf(run, "time/step").points) }));
}

function timeBar(parts, longest) {
  const whole = sum(parts.map((part) => part.seconds));
  const bar = html("div.bar", parts.filter((part) => part.seconds > 0).map((part) => {
    const fits = part.seconds > 0.12 * longest;
    const piece = html("div", fits && `${Math.round((100 * part.seconds) / whole)}%`);
    piece.style.width = `${(100 * part.seconds) / longest}%`;
    piece.style.background = part.colour;
    return piece;
  }));
  const reading = (part) => html("div.reading", chip(part.colour), html("span", part.label),
    html("b", duration(part.seconds)),
    html("span.note", `${fixedPercent(part.seconds / whole)}, ${duration(part.total)} in all`));
  explainOnHover(bar, () => parts.filter((part) => part.seconds > 0).map(reading));
  return [bar, html("span.number", duration(whole))];
}

function timeBars(title, subtitle, runs, divide) {
  const divided = runs.map(divide);
  const longest = most(divided.map((parts) => sum(parts.map((part) => part.seconds))));
  const legend = divided[0].filter((_, p) => divided.some((parts) => parts[p].seconds > 0))
    .map(({ colour, label, meaning }) =>
      Object.assign(html("span", chip(colour), label), { title: meaning }));
  return html("figure",
    html("figcaption", html("b", title), html("span.note", subtitle)),
    html("div.bars", runs.map((run, r) => [runName(run), timeBar(divided[r], longest)])),
    html("div.legend", legend));
}

function timeSection(view) {
  const runs = view.runs.filter((run) => totalOf(run, "time/step") > 0);
  const byHost = (run) => divideTime(run, HOST_PHASES, (t) => t("step") + t("validation"),
    { label: "other", meaning: "The rest of the step" });
  const byDevice = (run) => divideTime(run, DEVICE_PHASES, (t) => t("step"),
    { label: "host and waiting", meaning: "The device is idle, or waits for other ranks" });
  return runs.length > 0 && html("div.beside",
    html("div.main",
      timeBars("A mean step, by phase", "with validation", runs, byHost),
      timeBars("A mean step, by the device's work", "without validation", runs, byDevice)),
    metricChart(view, { title: "Seconds in a step", key: "time/step" }));
}
