import { badge, el, figure, poolName, table } from "./dom.js";
import { clock, count, latency } from "./format.js";

const TERMS = [
  ["wait_s", "Wait", "for prompts that are ahead"],
  ["prefill_s", "Prefill", "of what is not cached"],
  ["decode_s", "Decode", "of the expected answer"],
  ["others_s", "Others", "delay to the replica's other requests"],
  ["cache_s", "Cache", "recomputing what another replica holds"],
  ["memory_s", "Memory", "KV cache overflow"],
  ["risk_s", "Risk", "objectives likely to be missed"],
  ["preference_s", "Preference", "the precision that this length does not prefer"],
];

const words = code => code.replaceAll("_", " ");
const seconds = s => latency(1000 * s);

function outcome({ outcome, met_objectives: met, missed }) {
  if (outcome === "ok") return met ? badge("ok", "good") : badge("slow", "warn");
  return badge(outcome === "cancelled" && missed ? "gave up" : words(outcome), missed ? "bad" : "");
}

function notes(request) {
  return [request.reason && words(request.reason), request.resumes > 0 ? "resumed" : request.split ? "split" : request.attempts > 1 && "retried", request.spilled && "spilled",
    request.meant_for && "fell back", request.held_ms > 0 && "waited for room", { evicted: "evicted", elsewhere: "cached elsewhere" }[request.cache_miss]]
    .filter(Boolean).map(note => badge(note));
}

export function requestList(requests) {
  if (requests.length === 0) return el("p", { class: "empty" }, "No such request has ended lately.");
  return table([
    ["Arrived", request => clock(request.time), "extra"],
    ["Request", request => el("button", { type: "button", class: "link mono" }, request.id)],
    ["Outcome", outcome],
    ["Pool", request => poolName(request.pool)],
    ["Replica", request => request.replica, "mono extra"],
    ["Prompt", request => count(request.prompt_tokens), "n extra"],
    ["Cached", request => count(request.cached_tokens), "n extra"],
    ["Output", request => count(request.output_tokens), "n extra"],
    ["TTFT", request => latency(request.ttft_ms), "n"],
    ["TPOT", request => latency(request.tpot_ms), "n extra"],
    ["Notes", notes, "extra"],
  ], requests, request => ({ class: "opens", "data-number": request.number }));
}

function candidates(all) {
  const name = [["Replica", (candidate, i) => [el("span", { class: "mono" }, candidate.replica), i === 0 && badge("chosen", "good")]],
    ["Cached", candidate => count(candidate.cached_tokens), "n"]];
  const terms = TERMS.filter(([key]) => all.some(candidate => candidate[key] > 0));
  if (terms.length === 0) return table([...name, ["Score, lower is better", candidate => `${+candidate.cost.toPrecision(4)}`, "n"]], all);
  const dearest = Math.max(...all.map(candidate => candidate.cost));
  const shade = term => `term-${TERMS.indexOf(term)}`;
  const stack = candidate => el("div", { class: "stack" }, terms.map(term => el("i", { class: shade(term), "width%": 100 * candidate[term[0]] / dearest })));
  return table([
    ...name, ["Cost", candidate => el("b", {}, seconds(candidate.cost)), "n"], ["", stack, "extra"],
    ...terms.map(term => [el("span", { class: `pool ${shade(term)}`, title: term[2] }, term[1]), candidate => seconds(candidate[term[0]]), "n"]),
  ], all);
}

export function requestStory(request) {
  const placed = request.attempts > 0;
  const facts = [["Arrived", clock(request.time)], ["Model", request.model], ["Tenant", request.tenant], ["Replica", request.replica_url],
    ["Trace", request.trace_id]].filter(([, value]) => value);
  const result = attempt => [
    attempt.failure ? badge(words(attempt.failure), "bad") : attempt.leg === "prefill" ? badge("computed the prompt") : outcome(request),
    attempt.resumed && badge("continued the answer"), attempt.salted && badge("fresh cache_salt"),
    attempt.error && el("small", { class: "note" }, attempt.error),
  ];
  return [
    el("p", { class: "facts" }, el("span", {}, outcome(request), notes(request)), facts.map(([label, value]) => el("span", {}, el("small", {}, label), " ", value))),
    !request.met_objectives && el("p", { class: "decision ending" }, request.summary[0].toUpperCase(), request.summary.slice(1), ".",
      request.error && el("small", { class: "note" }, request.error)),
    el("p", { class: "decision" }, request.decision),
    el("div", { class: "figures" },
      figure("Router's queue", latency(request.queue_ms)), figure("TTFT", latency(request.ttft_ms)), figure("TPOT", latency(request.tpot_ms)),
      figure("Longest stall", latency(request.longest_itl_ms)), figure("Duration", latency(request.duration_ms)), figure("Output tokens", count(request.output_tokens))),
    placed && el("section", {}, el("h3", {}, request.attempts > 1 ? "Candidates for the last attempt" : "Candidates"), candidates(request.candidates)),
    placed && el("div", { class: "pair" },
      el("section", {}, el("h3", {}, "Predicted against actual"), table([["", row => row[0]], [request.attempts > 1 ? "Predicted, last attempt" : "Predicted", row => row[1], "n"], ["Actual", row => row[2], "n"]], [
        ["Prompt tokens", count(request.predicted_prompt_tokens), count(request.exact_tokens ? request.prompt_tokens : null)],
        ["Cached tokens", count(request.predicted_cached_tokens), count(request.cached_tokens)],
        ["TTFT", latency(request.predicted_ttft_ms), latency(request.ttft_ms)],
      ])),
      el("section", {}, el("h3", {}, "Attempts"),
        table([["Replica", attempt => [el("span", { class: "mono" }, attempt.replica), el("small", { class: "note" }, attempt.url)], "wrap"], ["Pool", attempt => poolName(attempt.pool)], ["Result", result, "wrap"]], request.history))),
  ];
}
