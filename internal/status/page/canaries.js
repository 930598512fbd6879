import { badge, el, table } from "./dom.js";
import { age, count, latency } from "./format.js";

const share = value => (value == null ? "–" : `${+(100 * value).toFixed(1)}%`);
const verdict = word => badge(word, { pass: "good", worse: "bad" }[word]);
const figure = (measure, value) => (measure.latency ? latency(value) : share(value));

function difference(measure, value) {
  if (value == null) return "–";
  return measure.latency ? `${value.toFixed(2)}×` : `${value < 0 ? "" : "+"}${share(value)}`;
}

const columns = [
  ["", ({ label }) => label[0].toUpperCase() + label.slice(1), "wrap"],
  ["Canary", measure => figure(measure, measure.canary), "n"],
  ["Rest", measure => figure(measure, measure.rest), "n"],
  ["95% interval", measure => (measure.low == null ? "–" : `${difference(measure, measure.low)} to ${difference(measure, measure.high)}`), "n extra"],
  ["Tolerance", measure => difference(measure, measure.tolerance), "n extra"],
  ["Verdict", measure => verdict(measure.verdict)],
];

function card(canary) {
  const title = { share: `Canary ${canary.name}`, mirror: `Mirror ${canary.name}`, split: `Model ${canary.name} of ${canary.alias}` }[canary.kind];
  return el("article", { class: "card" },
    el("div", { class: "bar" }, el("h2", {}, `${title} at ${share(canary.share)}`), verdict(canary.verdict)),
    el("p", { class: "reason" }, canary.reason, " ", el("small", {}, `${count(canary.requests)} against ${count(canary.rest_requests)} requests in ${age(canary.span_ms)}`)),
    table(columns, canary.measures));
}

export const canaries = status => status.canaries.map(card);
