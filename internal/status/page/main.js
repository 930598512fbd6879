import { canaries } from "./canaries.js";
import { latencyChart, lengthChart } from "./charts.js";
import { $, replace } from "./dom.js";
import { about, headline, pools, trouble } from "./fleet.js";
import { clock } from "./format.js";
import { notice, notices } from "./notices.js";
import { requestList, requestStory } from "./requests.js";

const INTERVAL_MS = 2000, PATIENCE_MS = 5000, LISTED = 20;

let shown; // the last status and history
let listed = { requests: [] }; // the requests in the table, with their query and time
let only = "", paused = false, failure, held, pointer, timer, round = 0;
const pages = []; // for each step to older requests, the number that they lie below
const opened = new Set(); // the lists of replicas that are shown whole

async function get(path) {
  const token = sessionStorage.getItem("token");
  // A header holds bytes, and the gateway compares UTF-8.
  const headers = token ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` } : {};
  const response = await fetch(`api/${path}`, { headers, signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => {
    throw new Error("The gateway does not answer.");
  });
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  throw Object.assign(new Error(body?.error?.message ?? `The gateway answered ${response.status}.`), { status: response.status });
}

function selectedIn() {
  const selection = getSelection();
  return selection.isCollapsed ? null : selection.anchorNode;
}

function say(where, message) {
  where.textContent = message;
  where.hidden = !message;
}

function drawCharts() {
  if (!shown) return;
  const { status, history } = shown;
  for (const kind of ["ttft", "tpot"]) {
    replace($(`#${kind}`), latencyChart($(`#${kind}`).clientWidth, history, kind, status.objectives[`${kind}_ms`]));
  }
  replace($("#lengths"), lengthChart($("#lengths").clientWidth, history, status.routing.fp8_min_tokens));
}

function open(request) {
  $("#request-id").textContent = request.id;
  replace($("#request"), requestStory(request));
  $("dialog").showModal();
}

function drawNotices() {
  replace($("#notice"), notices(shown?.status, { failure, paused }), held && !paused && !failure &&
    notice("held", `The list of requests stands still while you point at it or select in it. It is from ${clock(listed.time)}.`));
}

function drawFleet() {
  const { status } = shown;
  $("#about").textContent = about(status);
  replace($("#trouble"), trouble(status, opened));
  replace($("#headline"), headline(status));
  replace($("#canaries"), canaries(status));
  replace($("#pools"), pools(status, opened));
}

// Rows must not move from under a pointer that is about to click one. Nothing else on the page ever stands still.
function drawRequests(requests, query) {
  const list = $("#requests");
  const pointed = pointer === "mouse" && list.querySelector("tbody:hover");
  held = query === listed.query && (pointed || list.contains(selectedIn()));
  if (held) return;
  listed = { requests: requests.slice(0, LISTED), query, time: shown.status.time };
  replace(list, requestList(listed.requests));
  $("#newer").disabled = pages.length === 0;
  $("#older").disabled = requests.length <= LISTED;
}

function draw(query, status, history, requests) {
  shown = { status, history };
  $("#login").hidden = true;
  $("main").hidden = $("#pause").hidden = false;
  drawFleet();
  drawCharts();
  drawRequests(requests, query);
}

function askForToken() {
  replace($("#notice"), sessionStorage.getItem("token") && notice("bad", "The gateway refused this token."));
  sessionStorage.removeItem("token");
  $("main").hidden = $("#pause").hidden = true;
  $("#login").hidden = false;
  $("#token").focus();
}

// refresh supersedes any earlier call that is still waiting for its replies.
async function refresh() {
  clearTimeout(timer);
  const own = ++round;
  const query = `requests?limit=${LISTED + 1}&only=${only}${pages.length > 0 ? `&before=${pages.at(-1)}` : ""}`;
  try {
    const replies = await Promise.all([get("status"), get("history"), get(query)]);
    if (own !== round) return;
    failure = null;
    draw(query, ...replies);
  } catch (error) {
    if (own !== round) return;
    if (error.status === 401) return askForToken();
    failure = error.message;
  }
  $("main").classList.toggle("stale", failure != null);
  drawNotices();
  if (!paused && !document.hidden) timer = setTimeout(refresh, INTERVAL_MS);
}

$("#login").addEventListener("submit", event => {
  event.preventDefault();
  sessionStorage.setItem("token", $("#token").value.trim());
  $("#token").value = "";
  refresh();
});

$("#find").addEventListener("submit", event => {
  event.preventDefault();
  say($("#unfound"), "");
  get(`requests/${encodeURIComponent($("#wanted").value.trim())}`).then(open).catch(error => say($("#unfound"), error.message));
});

for (const button of $("#filters").children) {
  button.addEventListener("click", () => {
    for (const other of $("#filters").children) other.ariaPressed = other === button;
    only = button.value;
    pages.length = 0;
    refresh();
  });
}

$("#older").addEventListener("click", () => {
  const last = listed.requests.at(-1).number;
  if (last !== pages.at(-1)) pages.push(last);
  refresh();
});

$("#newer").addEventListener("click", () => {
  pages.pop();
  refresh();
});

$("main").addEventListener("click", ({ target }) => {
  const list = target.dataset.list, row = target.closest(".opens");
  if (row && !row.contains(selectedIn())) open(listed.requests.find(request => request.number === Number(row.dataset.number)));
  if (list == null) return;
  if (!opened.delete(list)) opened.add(list);
  drawFleet();
});

$("#pause").addEventListener("click", () => {
  $("#pause").ariaPressed = paused = !paused;
  $("#pause").textContent = paused ? "Paused" : "Pause";
  refresh();
});

$("#close").addEventListener("click", () => $("dialog").close());
document.addEventListener("visibilitychange", () => document.hidden || paused || refresh());
addEventListener("pointerover", event => { pointer = event.pointerType; }); // After a touch, :hover stays for good.
addEventListener("resize", drawCharts);
refresh();
