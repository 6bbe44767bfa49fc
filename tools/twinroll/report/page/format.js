// format.js: numbers as text, and a little arithmetic on lists of any length.

const sum = (values) => values.reduce((a, b) => a + b, 0);
const mean = (values) => sum(values) / values.length;
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const distinct = (values) => [...new Set(values)];

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const withMinus = (text) => text.replace(/^-/, "−");

// Three significant digits, and all of a large number's whole part.
function number(value) {
  const size = Math.abs(value);
  if (size >= 1e15 || (size > 0 && size < 1e-3)) {
    return withMinus(Number(value.toPrecision(3)).toExponential());
  }
  if (size >= 100) return withMinus(Math.round(value).toLocaleString("en"));
  return withMinus(String(Number(value.toPrecision(3))));
}

// Short enough for an axis: 25k, 1.5M.
function compact(value) {
  const size = Math.abs(value);
  if (size < 1e4 || size >= 1e15) return number(value);
  return withMinus(value.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 }));
}

const percent = (share) => `${number(100 * share)}%`;
const fixedPercent = (share) => `${(100 * share).toFixed(1)}%`; // for columns
const points = (share) => `${share > 1e-9 ? "+" : ""}${number(Math.round(1e4 * share) / 100)}`;
const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

// The unit in which that many seconds are a handy number, and the seconds in it.
function timeUnit(seconds) {
  return seconds >= 7200 ? ["h", 3600] : seconds >= 120 ? ["min", 60] : ["s", 1];
}

function duration(seconds) {
  if (seconds > 0 && seconds < 1e-3) return "< 1 ms";
  const [unit, size] = timeUnit(seconds);
  return `${number(seconds / size)} ${unit}`;
}
