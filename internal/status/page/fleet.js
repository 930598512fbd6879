import { badge, el, figure, poolName, table, tint } from "./dom.js";
import { age, brief, count, latency, percent, rate } from "./format.js";

const KV_PRESSURE = 0.9, SLOW = 1.5, LISTED = 8;

const over = (value, limit) => (limit != null && value > limit ? "bad" : null);
const filled = ({ working_set_tokens: tokens, capacity_tokens: capacity }) => (capacity == null ? null : tokens / capacity);
const metKind = share => (share == null || share >= 0.99 ? null : share >= 0.9 ? "warn" : "bad");

export function about({ routing, time, started }) {
  const preference = routing.fp8_min_tokens == null ? "FP8 only for overflow" : `FP8 from ${count(routing.fp8_min_tokens)} tokens`;
  return `Policy ${routing.policy} · ${preference} · up ${age(Date.parse(time) - Date.parse(started))}`;
}

export function headline({ last_minute: minute, objectives, replicas, routing, conversations, quarantined, cluster }) {
  const healthy = replicas.filter(replica => replica.state === "healthy").length;
  const down = replicas.filter(replica => replica.state === "down").length;
  const inFlight = replicas.reduce((sum, replica) => sum + replica.in_flight, 0);
  const misses = minute.cache_misses;
  const aim = limit => (limit == null ? "no objective" : `objective ${latency(limit)}`);
  return [
    ["Requests/s", rate(minute.requests_per_second), null, "over the last minute"],
    ["Objectives met", percent(minute.met_share), metKind(minute.met_share), `${count(minute.errors)} failed or rejected`],
    ["TTFT p95", latency(minute.p95_ttft_ms), over(minute.p95_ttft_ms, objectives.ttft_ms), aim(objectives.ttft_ms)],
    ["TPOT p95", latency(minute.p95_tpot_ms), over(minute.p95_tpot_ms, objectives.tpot_ms), aim(objectives.tpot_ms)],
    ["In flight", count(inFlight), routing.queued > 0 ? "warn" : null, `${count(routing.queued)} more queued`],
    ["Conversations", count(conversations.seated), conversations.waiting > 0 ? "warn" : null, `seated, and ${count(conversations.waiting)} waiting for room`],
    ["Working set", percent(filled(conversations)), null, `of ${brief(conversations.capacity_tokens)} tokens`],
    ["Evicted turns", count(misses.evicted), null, `other misses: ${count(misses.new)} new, ${count(misses.elsewhere)} sent elsewhere`],
    ["Healthy replicas", `${healthy} of ${replicas.length}`, healthy === 0 ? "bad" : down > 0 ? "warn" : null,
      quarantined > 0 ? `${count(quarantined)} in quarantine` : `${down} down, ${replicas.length - healthy - down} draining`],
    ...(cluster ? [["Gateways", cluster.sharing ? count(cluster.peers + 1) : "alone", cluster.sharing ? null : "warn", cluster.reason ?? "sharing through Valkey"]] : []),
  ].map(([label, value, kind, note]) => el("div", { class: "card" }, figure(label, value, kind), el("small", {}, note)));
}

function kvMeter({ kv_usage: usage, kv_tokens: tokens }) {
  return el("div", { class: "meter", title: usage == null ? "The replica reports no KV usage" : `Room for ${brief(tokens)} tokens` },
    el("div", {}, el("i", { "width%": 100 * (usage ?? 0), class: usage >= KV_PRESSURE ? "full" : null })), el("span", {}, percent(usage)));
}

function noteOn({ reason, slowdown, kv_usage: usage, waiting }) {
  if (reason) return reason;
  if (slowdown >= SLOW) return `${slowdown.toFixed(1)} times slower than its pool`;
  return usage >= KV_PRESSURE && waiting > 0 ? "its KV cache is full, and requests wait" : null;
}

// severity is 0 for a replica that is in no trouble.
const severity = replica => (replica.state === "down" ? 3 : replica.state === "draining" ? 1 : noteOn(replica) ? 2 : 0);
const worstFirst = replicas => replicas.toSorted((a, b) => severity(b) - severity(a));

function transfers({ role, connector, done, failed, paused }) {
  const state = connector ? `${count(done)} transfers over ${connector}, ${count(failed)} failed${paused ? ", paused" : ""}` : "no connector";
  return el("small", { class: connector && !paused ? "note" : "note warn" }, `Role ${role}: ${state}`);
}

function identity(replica) {
  const note = noteOn(replica);
  return [
    el("span", { class: "mono" }, replica.id), " ", el("small", {}, replica.url.replace("http://", "")),
    note && el("small", { class: replica.state === "down" ? "note bad" : "note warn" }, note),
    replica.transfers && transfers(replica.transfers),
  ];
}

function cacheIndex({ cache_index: { source, error, problem } }) {
  return el("span", { class: problem ? "warn" : null, title: problem ?? "How the gateway knows this cache, and how far off it has been" },
    source.replace("_", " "), error != null && ` ±${percent(error)}`);
}

function workingSet({ conversations, host_cache_tokens: host }) {
  const title = `${brief(conversations.working_set_tokens)} of ${brief(conversations.capacity_tokens)} tokens${host == null ? "" : ", in host memory"}`;
  return el("span", { title }, percent(filled(conversations)));
}

const replicaColumns = [
  ["Replica", identity, "wrap"],
  ["State", ({ state }) => badge(state, { healthy: "good", down: "bad", draining: "warn" }[state])],
  ["KV cache", kvMeter],
  ["Seated", replica => count(replica.conversations.seated), "n extra"],
  ["Working set", workingSet, "n extra"],
  ["In flight", replica => count(replica.in_flight), "n"],
  ["Waiting", replica => count(replica.waiting), "n extra"],
  ["Backlog", replica => latency(replica.backlog_ms), "n extra"],
  ["Cache index", cacheIndex, "extra"],
];

// replicaTable shows the first few replicas, unless the reader has opened the list of this name.
function replicaTable(columns, replicas, name, opened) {
  const whole = opened.has(name);
  return [
    table(columns, whole ? replicas : replicas.slice(0, LISTED)),
    replicas.length > LISTED && el("button", { type: "button", class: "more", "data-list": name }, whole ? "Show fewer" : `Show all ${replicas.length}`),
  ];
}

export function trouble({ replicas }, opened) {
  const troubled = worstFirst(replicas.filter(severity)), [who, state] = replicaColumns;
  return troubled.length > 0 && el("div", { class: "card" },
    el("h2", {}, `${troubled.length} of ${replicas.length} replicas ${troubled.length === 1 ? "needs" : "need"} a look`),
    replicaTable([who, ["Pool", replica => poolName(replica.pool)], state], troubled, "trouble", opened));
}

function poolCard(pool, { replicas, objectives }, opened) {
  const members = replicas.filter(replica => replica.pool === pool.name), minute = pool.last_minute;
  const [model, ...more] = pool.models;
  return el("article", { class: `card ${tint(pool.name)}` },
    el("div", { class: "bar" },
      el("h2", {}, poolName(pool.name)),
      pool.precision && badge(`${pool.precision.toUpperCase()} KV`),
      pool.share != null && badge(`share ${+(100 * pool.share).toFixed(2)}%`),
      pool.mirror != null && badge(`mirror ${+(100 * pool.mirror).toFixed(2)}%`),
      el("small", { class: "models", title: [model, ...more].join("\n") }, model, more.length > 0 && ` and ${more.length} more`)),
    el("div", { class: "figures" },
      figure("Requests/s", rate(minute.requests_per_second)),
      figure("Met", percent(minute.met_share), metKind(minute.met_share)),
      figure("TTFT p95", latency(minute.p95_ttft_ms), over(minute.p95_ttft_ms, objectives.ttft_ms)),
      figure("TPOT p95", latency(minute.p95_tpot_ms), over(minute.p95_tpot_ms, objectives.tpot_ms)),
      figure("Mean queue", latency(minute.mean_queue_ms)),
      figure("Cache hits", percent(minute.cached_share))),
    members.length > 0 ? replicaTable(replicaColumns, worstFirst(members), `pool ${pool.name}`, opened) : el("p", { class: "empty" }, `No replica. Demand: ${count(pool.demand)}.`));
}

export const pools = (status, opened) => status.pools.map(pool => poolCard(pool, status, opened));
