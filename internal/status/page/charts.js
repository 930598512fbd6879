import { el, poolName, svg, tint } from "./dom.js";
import { brief, clock, count, latency } from "./format.js";

const HEIGHT = 168;
const TOP = 18, BOTTOM = HEIGHT - 22, LEFT = 52, RIGHT = 8;

const text = (x, y, anchor, content, kind) => svg("text", { x, y, "text-anchor": anchor, class: kind }, content);
const line = (x1, y1, x2, y2, kind) => svg("line", { x1, y1, x2, y2, class: kind });
const nothing = () => el("p", { class: "empty" }, "Nothing measured yet.");

// frame draws a grid from zero to a round number above peak, and returns the y of a value.
function frame(width, label, peak, format) {
  const magnitude = 10 ** Math.floor(Math.log10(peak / 3));
  const step = [1, 2, 5, 10].map(n => n * magnitude).find(step => step * 4 >= peak);
  const lines = Math.ceil(peak / step);
  const y = value => BOTTOM - (BOTTOM - TOP) * value / (lines * step);
  const chart = svg("svg", { width, height: HEIGHT, role: "img", "aria-label": label });
  for (let i = 0; i <= lines; i++) {
    chart.append(line(LEFT, y(i * step), width - RIGHT, y(i * step), "grid"), text(LEFT - 8, y(i * step) + 4, "end", format(i * step)));
  }
  return [chart, y];
}

const legend = pools => el("div", { class: "legend" }, pools.map(pool => poolName(pool.name)));

// trace joins neighbouring steps. A lone one becomes a dot, by the line's round cap.
function trace(values, x, y) {
  return values.map((value, i) => (value == null ? "" : `${values[i - 1] == null ? "M" : "L"}${x(i).toFixed(1)} ${y(value).toFixed(1)}h0`)).join("");
}

// latencyChart draws each pool's p95 and median of "ttft" or "tpot". The objective shows once it is near.
export function latencyChart(width, history, kind, objective) {
  const valuesOf = (pool, quantile) => pool.steps.map(step => step[`${quantile}_${kind}_ms`]);
  const pools = history.pools.filter(pool => valuesOf(pool, "p95").some(value => value != null));
  if (pools.length === 0) return nothing();
  const peak = Math.max(...pools.flatMap(pool => valuesOf(pool, "p95")));
  const near = objective != null && objective < 2 * peak;
  const [chart, y] = frame(width, `${kind} over time`, near ? Math.max(peak, objective) : peak, latency);

  const steps = pools[0].steps.length, last = Math.max(steps - 1, 1);
  const x = i => LEFT + (width - LEFT - RIGHT) * i / last;
  const timeOf = i => clock(Date.parse(history.start) + i * history.step_ms);
  chart.append(text(LEFT, HEIGHT - 5, "start", timeOf(0)), text(x(last / 2), HEIGHT - 5, "middle", timeOf(last / 2)), text(x(last), HEIGHT - 5, "end", timeOf(last)));
  if (near) chart.append(line(LEFT, y(objective), x(last), y(objective), "limit"), text(x(last), y(objective) - 5, "end", `objective ${latency(objective)}`, "mark"));
  for (const pool of pools) {
    for (const quantile of ["p50", "p95"]) chart.append(svg("path", { d: trace(valuesOf(pool, quantile), x, y), class: `${quantile} ${tint(pool.name)}` }));
  }
  const span = x(1) - x(0);
  for (let i = 0; i < steps; i++) {
    const readings = pools.map(({ name, steps }) => `${name}: p95 ${latency(steps[i][`p95_${kind}_ms`])}, median ${latency(steps[i][`p50_${kind}_ms`])}`);
    chart.append(svg("rect", { x: x(i) - span / 2, y: TOP, width: span, height: BOTTOM - TOP, class: "probe" }, svg("title", {}, [timeOf(i), ...readings].join("\n"))));
  }
  return [chart, legend(pools)];
}

// lengthChart stacks the pools' requests on a logarithmic axis of prompt tokens. breakEven may be null.
export function lengthChart(width, history, breakEven) {
  const pools = history.pools.filter(pool => pool.lengths.length > 0);
  if (pools.length === 0) return nothing();
  const stacks = new Map();
  const bars = pools.flatMap(pool => pool.lengths.map(bin => {
    const base = stacks.get(bin.from) ?? 0;
    stacks.set(bin.from, base + bin.requests);
    return { ...bin, base, pool: pool.name };
  }));
  const [chart, y] = frame(width, "Requests by prompt length", Math.max(4, ...stacks.values()), brief);
  const least = Math.min(...bars.map(bar => bar.from), (breakEven ?? Infinity) / 4) / 1.2;
  const most = Math.max(...bars.map(bar => bar.to), (breakEven ?? 0) * 4, least * 12) * 1.2;
  const x = tokens => LEFT + (width - LEFT - RIGHT) * Math.log(tokens / least) / Math.log(most / least);
  for (let tokens = 1; tokens < most; tokens *= 10) {
    if (tokens >= least) chart.append(text(x(tokens), HEIGHT - 5, "middle", brief(tokens)));
  }
  for (const { from, to, requests, base, pool } of bars) {
    chart.append(svg("rect", { x: x(from) + 0.5, width: Math.max(1, x(to) - x(from) - 1), y: y(base + requests), height: y(base) - y(base + requests), class: `column ${tint(pool)}` },
      svg("title", {}, `${pool}: ${count(requests)} of ${count(from)} to ${count(to - 1)} tokens`)));
  }
  if (breakEven != null) {
    const label = Math.min(Math.max(x(breakEven), LEFT + 50), width - 56);
    chart.append(line(x(breakEven), TOP - 3, x(breakEven), BOTTOM, "limit"), text(label, TOP - 7, "middle", `break-even ${count(breakEven)}`, "mark"));
  }
  return [chart, legend(pools)];
}
