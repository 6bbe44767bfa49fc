// chart.js: line charts with bands, and histograms, drawn in SVG at the width that they are given.

const CHART_HEIGHT = 210; // as in page.css
const MARGIN = { left: 52, right: 14, top: 8, bottom: 36 };
const MAX_DOTS = 20;

// Round values that span `low` to `high` in about `n` steps.
function roundTicks(low, high, n, minStep = 0) {
  const rough = Math.max((high - low || 1) / n, minStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.floor(low / step + 1e-9);
  const count = Math.max(1, Math.ceil((high > low ? high : low + 1) / step - 1e-9) - first);
  return Array.from({ length: count + 1 }, (_, i) => (first + i) * step);
}

function linearScale(low, high, from, to) {
  return (value) => Number((from + ((value - low) / (high - low)) * (to - from)).toFixed(2));
}

// Axes and a grid. `x` is {low, high, label, minStep}, and `y` {low, high, format, minStep}.
function drawFrame(width, x, y) {
  const [left, right] = [MARGIN.left, width - MARGIN.right];
  const bottom = CHART_HEIGHT - MARGIN.bottom;
  const yTicks = roundTicks(y.low, y.high, 5, y.minStep);
  const xTicks = roundTicks(x.low, x.high, (right - left) / 45, x.minStep)
    .filter((tick) => tick >= x.low && tick <= x.high);
  const toX = linearScale(x.low, x.high, left, right);
  const toY = linearScale(yTicks[0], yTicks.at(-1), bottom, MARGIN.top);
  const across = (at) => ({ x1: left, x2: right, y1: at, y2: at });
  const node = svg("svg", { width, height: CHART_HEIGHT, role: "img" },
    yTicks.map((tick) => [
      svg("line", { class: tick ? "grid" : "axis", ...across(toY(tick)) }),
      svg("text", { class: "y-tick", x: left - 7, y: toY(tick) }, y.format(tick)),
    ]),
    xTicks.map((tick) => [
      svg("line", { class: "axis", x1: toX(tick), x2: toX(tick), y1: bottom, y2: bottom + 4 }),
      svg("text", { class: "x-tick", x: toX(tick), y: bottom + 17 }, compact(tick)),
    ]),
    svg("text", { class: "x-label", x: (left + right) / 2, y: CHART_HEIGHT - 4 }, x.label));
  return { node, toX, toY, bottom };
}

// A titled figure, which calls `draw(width)` whenever its width changes.
function figure({ title, subtitle }, legend, draw) {
  const plot = html("div.plot");
  new ResizeObserver(() => {
    if (!plot.clientWidth) return;
    fill(plot, draw(plot.clientWidth)).firstChild.setAttribute("aria-label", title);
  }).observe(plot);
  const caption = html("figcaption", html("b", title), subtitle && html("span.note", subtitle));
  return html("figure", caption, plot, legend && html("div.legend", legend));
}

function drawLine(line, { toX, toY }) {
  const along = (key, of = line.points) => of.map((p) => `${toX(p.x)},${toY(p[key])}`).join(" ");
  const hasBins = line.points[0].width > 1;
  const hasBand = hasBins || line.points.some((p) => p.n > 1);
  const rim = () => `${along("high")} ${along("low", [...line.points].reverse())}`;
  const hasDots = line.points.length <= MAX_DOTS;
  const whisker = ({ x, interval: [low, high] }) =>
    svg("line", { class: "whisker", x1: toX(x), x2: toX(x), y1: toY(low), y2: toY(high) });
  return svg("g", { class: "curve", color: line.colour },
    hasBand && svg("polygon", { class: hasBins ? "bins" : "", points: rim() }),
    !hasBand && hasDots && line.points.filter((p) => p.interval).map(whisker),
    svg("polyline", { points: along("y"), "stroke-dasharray": line.dashes ?? "" }),
    hasDots && line.points.map((p) => svg("circle", { cx: toX(p.x), cy: toY(p.y), r: 2.5 })));
}

function describePoint(line, point, format) {
  const span = ([low, high]) => `${format(low)} to ${format(high)}`;
  const range = span([point.low, point.high]);
  const spread = point.n > 1 ? `, ${point.n} runs: ${range}` : point.width > 1 ? `: ${range}`
    : point.interval ? `, 95% interval ${span(point.interval)}` : "";
  const first = Math.max(0, (Math.ceil(point.step / point.width) - 1) * point.width + 1);
  const steps = first < point.step ? `steps ${first} to ${point.step}` : `step ${point.step}`;
  return html("div.reading", swatch(line), html("span", line.label), html("b", format(point.y)),
    html("span.note", `${steps}${spread}`));
}

// Marks each line's point that is nearest to the pointer, and gives their values.
function followPointer(frame, lines, format) {
  const marks = svg("g", { class: "marks" });
  frame.node.append(marks);
  frame.node.addEventListener("pointerleave", () => fill(marks));
  explainOnHover(frame.node, (event) => {
    const at = event.clientX - frame.node.getBoundingClientRect().left;
    const distance = (point) => Math.abs(frame.toX(point.x) - at);
    const nearest = lines.map((line) =>
      [line, line.points.reduce((a, b) => (distance(b) < distance(a) ? b : a))]);
    fill(marks, nearest.map(([line, { x, y }]) =>
      svg("circle", { cx: frame.toX(x), cy: frame.toY(y), r: 4.5, fill: line.colour })));
    return nearest.map(([line, point]) => describePoint(line, point, format));
  });
}

// A line is {label, colour, dashes, points}, and a point {step, width, x, y, n, low, high,
// interval}.
// `spec` has the titles, `xLabel`, the values' `format`, and a `legend`, which is a list of
// {label, colour, dashes}, if the series' colours do not say enough.
// Returns undefined if there is nothing to draw.
function lineChart(spec, allLines) {
  const lines = allLines.filter((line) => line.points.length);
  if (!lines.length) return undefined;
  const all = lines.flatMap((line) => line.points);
  const values = all.flatMap((p) => [p.low, p.high, ...(p.interval ?? [])]);
  const format = spec.format ?? number;
  const wholeIf = (numbers) => (numbers.every(Number.isInteger) ? 1 : 0);
  const xs = all.map((p) => p.x);
  const x = { low: 0, high: most(xs) || 1, label: spec.xLabel, minStep: wholeIf(xs) };
  const y = { low: Math.min(0, least(values)), high: Math.max(0, most(values)), format };
  if (format === number) Object.assign(y, { format: compact, minStep: wholeIf(values) });
  const legend = spec.legend?.map((line) => html("span", swatch(line), line.label));
  return figure(spec, legend, (width) => {
    const frame = drawFrame(width, x, y);
    frame.node.append(...lines.map((line) => drawLine(line, frame)));
    followPointer(frame, lines, format);
    return frame.node;
  });
}

// Stacked bars at `centres`, which are evenly spaced. A stack is {label, colour, counts}.
function histogram(spec, centres, stacks) {
  const step = centres[1] - centres[0];
  const totals = centres.map((_, bin) => sum(stacks.map((stack) => stack.counts[bin])));
  const x = { low: centres[0] - step / 2, high: centres.at(-1) + step / 2, label: spec.xLabel };
  const y = { low: 0, high: most(totals), format: compact, minStep: 1 };
  const legend = stacks.map((stack) => html("span", chip(stack.colour), stack.label));
  return figure(spec, legend, (width) => {
    const { node, toX, toY, bottom } = drawFrame(width, x, y);
    centres.forEach((centre, bin) => {
      const place = { x: toX(centre - 0.45 * step), width: 0.9 * (toX(step) - toX(0)) };
      let below = 0;
      const bars = stacks.map(({ colour, counts }) => {
        const from = toY(below);
        below += counts[bin];
        return svg("rect", { ...place, y: toY(below), height: from - toY(below), fill: colour });
      });
      const target = svg("rect", { ...place, y: 0, height: bottom, fill: "transparent" });
      node.append(explainOnHover(svg("g", { class: "bin" }, bars, target), () => [
        html("b", `${spec.xLabel} about ${number(centre)}`),
        stacks.map(({ colour, label, counts }) =>
          html("div.reading", chip(colour), html("span", label), html("b", number(counts[bin])))),
      ]));
    });
    return node;
  });
}

const chartGrid = (...charts) => html("div.charts", charts);
