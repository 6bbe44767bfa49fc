// bank.js: how the bank grew, and a table of the skills or tips that it holds now.

const POOLS = ["task", "step"];

// A line for each series and pool. `keyOf(pool)` names the metric.
function poolsChart(view, spec, keyOf) {
  const legend = POOLS.map((pool, p) =>
    ({ label: `${pool} skills`, colour: GREY, dashes: p ? "4 3" : "" }));
  const lines = view.series.flatMap((series) => POOLS.map((pool, p) => ({
    ...metricLine(view, series, keyOf(pool)),
    label: `${series.label}: ${legend[p].label}`,
    dashes: legend[p].dashes,
  })));
  return chartIn(view, { ...spec, legend }, lines);
}

function bankSection(view) {
  const charts = [
    poolsChart(view, { title: "Skills held" }, (pool) => `skills/${pool}`),
    poolsChart(view, { title: "Mean utility" }, (pool) => `skills/${pool}_utility`),
    metricChart(view, { title: "Turns with a skill", key: "skills/retrieved", format: percent }),
    metricChart(view, { title: "Tips held", key: "tips/stored" }),
    metricChart(view, { title: "Turns with a tip", key: "tips/retrieved", format: percent }),
    metricChart(view, { title: "Novelty reward", key: "novelty/reward" }),
  ].filter(Boolean);
  return charts.length > 0 && chartGrid(charts);
}

const advice = ({ title, text }) =>
  [title !== "" && html("b", title, /[.!?:]$/.test(title) ? " " : ": "), text];
const utility = (value) =>
  html(value > 0 ? "span.good" : value < 0 ? "span.bad" : "span", withMinus(value.toFixed(3)));

function entryColumns(bank) {
  const showAdvice = (_, entry) => [
    html("div", advice(entry)),
    entry.when === "" ? html("div.note", entry.key)
      : folded(entry.when, html("div.note", `Retrieved by: ${entry.key}`)),
  ];
  const columns = [
    { title: "Id", text: true, value: (entry) => entry.id },
    bank.tips ? { title: "Score", value: (entry) => entry.value }
      : { title: "Utility", value: (entry) => entry.value, show: utility },
    {
      title: bank.tips ? "Tip" : "Skill",
      text: true,
      wide: true,
      value: (entry) => entry.title + entry.text,
      show: showAdvice,
    },
    { title: bank.tips ? "Buffer" : "Pool", text: true, value: (entry) => entry.pool },
    { title: "Added", hint: "At this step", value: (entry) => entry.created },
  ];
  return bank.tips ? columns : [
    ...columns,
    { title: "Uses", hint: "Times that it was credited", value: (entry) => entry.uses },
    { title: "Last used", hint: "At this step", value: (entry) => entry.lastUsed || undefined },
  ];
}

function entryTable(bank) {
  const columns = entryColumns(bank);
  const table = sortableTable(columns, bank.entries, { sortedBy: columns[1], pageRows: PAGE_ROWS });
  const search = Object.assign(html("input"), { type: "search", name: "Filter" });
  search.addEventListener("input", () => {
    const words = search.value.toLowerCase().split(/\s+/);
    table.setRows(bank.entries.filter(({ id, pool, title, text, when, key }) => {
      const all = [id, pool, title, text, when, key].join("\n").toLowerCase();
      return words.every((word) => all.includes(word));
    }));
  });
  return html("div.main", html("div.controls", html("label", "Filter", search)), table);
}

function utilityHistogram(bank) {
  const stacks = POOLS.map((pool, p) =>
    ({ label: `${pool} skills`, colour: `var(--phase-${p})`, counts: bank.histogram[pool] }));
  const nUsed = sum(stacks.map((stack) => sum(stack.counts)));
  const half = (stacks[0].counts.length - 1) / 2;
  const centres = stacks[0].counts.map((_, bin) => (bin - half) / half);
  const subtitle = `of the ${counted(nUsed, "skill")} used so far`;
  const spec = { title: "Utilities", subtitle, xLabel: "utility" };
  return nUsed > 0 && histogram(spec, centres, stacks);
}

function bankContents({ bank }) {
  const noun = bank.tips ? "tip" : "skill";
  const extremes = bank.tips ? "scores" : "utilities, the most used,";
  return [
    note(`${counted(bank.total, noun)} after step ${bank.step}.`,
      bank.entries.length < bank.total && ` The table holds ${number(bank.entries.length)}: ` +
        `the highest and lowest ${extremes} and the newest.`),
    bank.total > 0 && html("div.beside", entryTable(bank), utilityHistogram(bank)),
  ];
}

function skillsSection(runs) {
  const withBank = runs.filter((run) => run.bank);
  return withBank.length > 0 && chooser("Run", withBank, (run) => run.name, bankContents);
}
