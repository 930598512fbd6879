// Elements are only ever built here, from nodes and text: no string is parsed as markup.

export const $ = selector => document.querySelector(selector);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name === "width%") element.style.width = `${value}%`;
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(2).filter(child => child != null && child !== false && child !== ""));
  return element;
}

export const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// A column is [heading, cell(row), class]; "n" sets numbers right, "extra" yields on a narrow screen.
export function table(columns, rows, attributesOf = () => ({})) {
  return el("div", { class: "scroll" }, el("table", {},
    el("thead", {}, el("tr", {}, columns.map(([heading, , kind]) => el("th", { class: kind, scope: "col" }, heading)))),
    el("tbody", {}, rows.map((row, i) => el("tr", attributesOf(row, i), columns.map(([, cell, kind]) => el("td", { class: kind }, cell(row, i))))))));
}

export const figure = (label, value, kind) => el("div", { class: "figure" }, el("span", {}, label), el("b", { class: kind }, value));

export const badge = (text, kind = "") => el("span", { class: `badge ${kind}` }, text);

// A pool keeps its color for as long as the page is open.
const tints = new Map();

export function tint(pool) {
  if (pool === "") return "tint-none";
  if (!tints.has(pool)) tints.set(pool, `tint-${tints.size % 6}`);
  return tints.get(pool);
}

export const poolName = pool => el("span", { class: `pool ${tint(pool)}` }, pool || "none");

// replace redraws a part, unless text in it is selected, and keeps its focus and sideways scrolling.
export function replace(part, ...children) {
  const selection = getSelection();
  if (!selection.isCollapsed && part.contains(selection.anchorNode)) return;
  const focused = part.contains(document.activeElement) && document.activeElement.dataset.key;
  const offsets = [...part.querySelectorAll(".scroll")].map(box => box.scrollLeft);
  part.replaceChildren(...children.flat().filter(Boolean));
  part.querySelectorAll(".scroll").forEach((box, i) => { box.scrollLeft = offsets[i] ?? 0; });
  [...part.querySelectorAll("[data-key]")].find(element => element.dataset.key === focused)?.focus({ preventScroll: true });
}
