// dom.js: elements, controls and the tooltip. Text only ever becomes a text node.

// A child may be a node, a text, a list of those, or false or undefined for nothing.
function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child !== false && child !== undefined) node.append(child);
  }
  return node;
}

// `tag` may carry classes, as in "p.note".
function html(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name);
  node.classList.add(...classes);
  return fill(node, children);
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return fill(node, children);
}

const note = (...children) => html("p.note", children);
const folded = (summary, ...children) => html("details", html("summary", summary), children);

function button(tag, content, onClick) {
  const node = html(tag, content);
  node.addEventListener("click", onClick);
  return node;
}

// A labelled menu of `items`. Calls `onChoice` at each change.
function menu(label, items, nameOf, chosen, onChoice) {
  const select = html("select", items.map((item) => html("option", nameOf(item))));
  select.name = label;
  select.selectedIndex = items.indexOf(chosen);
  select.addEventListener("change", () => onChoice(items[select.selectedIndex]));
  return html("label", label, select);
}

// A menu above `view(item)` of the item that is chosen in it.
function chooser(label, items, nameOf, view, first = items[0]) {
  const body = html("div.chosen", view(first));
  const choose = (item) => fill(body, view(item));
  return html("div.chooser", menu(label, items, nameOf, first, choose), body);
}

const N_COLOURS = 8; // as in page.css
const colour = (index) => `var(--colour-${index % N_COLOURS})`;
const GREY = "var(--grey)";

// A sample of a line, for legends.
function swatch({ colour, dashes = "" }) {
  const line = { x1: 0, x2: 20, y1: 5, y2: 5, stroke: colour, "stroke-dasharray": dashes };
  return svg("svg", { class: "swatch", width: 20, height: 10 }, svg("line", line));
}

function chip(colour) {
  const node = html("span.chip");
  node.style.background = colour;
  return node;
}

const tooltip = document.getElementById("tooltip");

function hideTooltip() {
  tooltip.hidden = true;
}

// Shows `content(event)` beside the pointer while it is on `node`.
function explainOnHover(node, content) {
  const show = (event) => {
    fill(tooltip, content(event)).hidden = false;
    tooltip.style.left = "0"; // or the window's edge would narrow it
    const { clientWidth, clientHeight } = document.documentElement;
    const place = (at, size, room) => Math.max(4, at + size + 20 < room ? at + 16 : at - size - 16);
    tooltip.style.left = `${place(event.clientX, tooltip.offsetWidth, clientWidth)}px`;
    tooltip.style.top = `${place(event.clientY, tooltip.offsetHeight, clientHeight)}px`;
  };
  node.addEventListener("pointermove", show);
  node.addEventListener("pointerdown", show);
  node.addEventListener("pointerleave", (event) => event.pointerType === "touch" || hideTooltip());
  return node;
}

addEventListener("scroll", hideTooltip);
