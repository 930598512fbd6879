// Elements are only ever built here, from nodes and text: no string is parsed as markup.

export const $ = selector => document.querySelector(selector);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "width%") element.style.width = `${value}%`;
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

// replace redraws a part by changing only what differs, so that a selection, the focus and scrolling survive.
export function replace(part, ...children) {
  const next = children.flat().filter(Boolean), old = [...part.childNodes];
  next.forEach((node, i) => (old[i] ? patch(old[i], node) : part.append(node)));
  old.slice(next.length).forEach(node => node.remove());
}

function patch(old, next) {
  if (old.isEqualNode(next)) return;
  if (old.nodeName !== next.nodeName || old.nodeType !== Node.ELEMENT_NODE) return old.replaceWith(next);
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) {
    if (name === "style") old.style.cssText = value; // The page's policy forbids setting it as an attribute.
    else old.setAttribute(name, value);
  }
  replace(old, ...next.childNodes);
}
