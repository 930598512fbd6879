import { latencyChart, lengthChart } from "./charts.js";
import { $, replace } from "./dom.js";
import { about, headline, pools } from "./fleet.js";
import { clock } from "./format.js";
import { requestList, requestStory } from "./requests.js";

const INTERVAL_MS = 2000, PATIENCE_MS = 8000, LISTED = 20;

let shown; // the last status and history
let only = "", paused = false, timer, round = 0;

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

function draw(status, history, requests) {
  shown = { status, history };
  $("#login").hidden = true;
  $("main").hidden = $("#pause").hidden = false;
  $("main").classList.remove("stale");
  say($("#notice"), "");
  $("#about").textContent = about(status);
  replace($("#headline"), headline(status));
  replace($("#pools"), pools(status));
  drawCharts();
  // Rows must not move from under a pointer that is about to click one.
  const list = $("#requests");
  if (list.dataset.only !== only || !(matchMedia("(hover: hover)").matches && list.querySelector("tbody:hover"))) {
    list.dataset.only = only;
    replace(list, requestList(requests, open));
  }
}

function askForToken() {
  say($("#notice"), sessionStorage.getItem("token") ? "The gateway refused this token." : "");
  sessionStorage.removeItem("token");
  $("main").hidden = $("#pause").hidden = true;
  $("#login").hidden = false;
  $("#token").focus();
}

// refresh supersedes any earlier call that is still waiting for its replies.
async function refresh() {
  clearTimeout(timer);
  const own = ++round;
  try {
    const replies = await Promise.all([get("status"), get("history"), get(`requests?limit=${LISTED}&only=${only}`)]);
    if (own !== round) return;
    draw(...replies);
  } catch (error) {
    if (own !== round) return;
    if (error.status === 401) return askForToken();
    say($("#notice"), shown ? `${error.message} What you see is from ${clock(shown.status.time)}.` : error.message);
    $("main").classList.add("stale");
  }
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
    refresh();
  });
}

$("#pause").addEventListener("click", () => {
  $("#pause").ariaPressed = paused = !paused;
  $("#pause").textContent = paused ? "Paused" : "Pause";
  refresh();
});

$("#close").addEventListener("click", () => $("dialog").close());
document.addEventListener("visibilitychange", () => document.hidden || paused || refresh());
addEventListener("resize", drawCharts);
refresh();
