// table.js: tables that sort by any column and show a page of rows at a time.

const PAGE_ROWS = 10;
const collator = new Intl.Collator("en", { numeric: true });

// A column has a `title` and a `value(row)`: a text, a number, or undefined for none. It may have
// `show(value, row)` for its cell, `text` if it is not of numbers, `wide`, and a `hint`.
function sortRows(rows, column, direction) {
  const keyed = rows.map((row) => [column.value(row), row]);
  keyed.sort(([a], [b]) => {
    if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
    return direction * (column.text ? collator.compare(a, b) : a - b);
  });
  return keyed.map(([, row]) => row);
}

const cellClass = (column) => (column.wide ? "wide" : column.text ? "text" : "number");

function tableCell(column, row) {
  const value = column.value(row);
  const show = column.show ?? (column.text ? String : number);
  return html(`td.${cellClass(column)}`, value === undefined ? "–" : show(value, row));
}

// Returns the table's node, whose `setRows` replaces the rows and keeps the order.
function sortableTable(columns, rows, { sortedBy, pageRows = Infinity } = {}) {
  let direction = -1;
  let limit = pageRows;
  const body = html("tbody");
  const footer = html("div.controls");
  const heads = columns.map((column) => {
    const sort = button("button", column.title, () => {
      direction = sortedBy === column ? -direction : column.text ? 1 : -1;
      sortedBy = column;
      draw();
    });
    if (column.hint) sort.title = column.hint;
    return html(`th.${cellClass(column)}`, sort);
  });

  function draw() {
    const order = direction > 0 ? "ascending" : "descending";
    heads.forEach((th, c) =>
      th.setAttribute("aria-sort", columns[c] === sortedBy ? order : "none"));
    const shown = (sortedBy ? sortRows(rows, sortedBy, direction) : rows).slice(0, limit);
    fill(body, shown.map((row) => html("tr", columns.map((column) => tableCell(column, row)))));
    const showMore = () => {
      limit *= 4;
      draw();
    };
    fill(footer, shown.length < rows.length && [
      button("button.more", "Show more", showMore),
      note(`${number(shown.length)} of ${number(rows.length)} rows`),
    ]);
  }

  draw();
  const table = html("table", html("thead", html("tr", heads)), body);
  const node = html("div", html("div.scrolls", table), footer);
  node.setRows = (others) => {
    rows = others;
    draw();
  };
  return node;
}
