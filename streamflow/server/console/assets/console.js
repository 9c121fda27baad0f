// The application shell: navigation, routing, and the polling loop that updates the live counts.

import { abortPendingRequests, fetchJson } from "./api.js";
import { buildViewUrl, formatCount, h, renderHeading } from "./components.js";
import { loadFlowView, loadOverview } from "./flows.js";
import { loadKeyView } from "./keys.js";
import { loadAttentionView, loadDeadLettersView, loadDecisionsView } from "./operations.js";

const POLL_INTERVAL_MS = 2000;
const MIN_SAMPLE_INTERVAL_MS = 500;
const MAX_SAMPLES = 90;
// A loader returns {content}. A view with live counts adds {update(statistics, samples)}, and {flow} if it needs
// the counts of one flow.
const VIEW_LOADERS = {
  "": loadOverview,
  flow: loadFlowView,
  key: loadKeyView,
  attention: loadAttentionView,
  decisions: loadDecisionsView,
  "dead-letters": loadDeadLettersView,
};

const main = document.querySelector("main");
const nav = document.querySelector("nav");
const errorBanner = document.querySelector("#error-banner");
const samples = [];
let app, currentView, previousPoll, pollTimer;

function renderNavLink(href, text) {
  return h("a", { href }, h("span", text), h("span.count"));
}

function renderShell() {
  document.title = `${app.name} · streamflow`;
  nav.replaceChildren(
    renderNavLink("#/", "Overview"),
    renderNavLink("#/decisions", "Decisions"),
    renderNavLink("#/attention", "Needs attention"),
    renderNavLink("#/dead-letters", "Dead letters"),
    h("h2", "Flows"),
    ...app.flows.map((flow) => renderNavLink(buildViewUrl("flow", flow.id), flow.id)),
  );
  document.querySelector("footer").replaceChildren(h("b", app.name), `${app.log} · ${app.version.slice(0, 8)}`);
}

function recordSample(statistics) {
  const timeMs = Date.now() - statistics.age_ms;
  if (previousPoll && timeMs - previousPoll.timeMs < MIN_SAMPLE_INTERVAL_MS) return;
  if (previousPoll) {
    // A new worker's first count is a cumulative total rather than a delta, so it adds nothing to the rate.
    const deltas = Object.entries(statistics.events).map(
      ([worker, count]) => count - (previousPoll.events[worker] ?? count),
    );
    const rate = deltas.reduce((sum, delta) => sum + Math.max(delta, 0), 0) / ((timeMs - previousPoll.timeMs) / 1000);
    samples.push({ rate, lag: statistics.shards.reduce((sum, shard) => sum + shard.lag, 0) });
    samples.splice(0, samples.length - MAX_SAMPLES);
  }
  previousPoll = { timeMs, events: statistics.events };
}

async function pollStatistics() {
  const view = currentView;
  try {
    const statistics = await fetchJson("api/pulse", { flow: view.flow });
    recordSample(statistics);
    const counts = [0, statistics.decisions, statistics.attention, statistics.dead_letters, ...statistics.open];
    nav.querySelectorAll(".count").forEach((badge, index) => {
      badge.textContent = counts[index] ? formatCount(counts[index]) : "";
    });
    view.update?.(statistics, samples);
    errorBanner.hidden = true;
  } catch (error) {
    if (error.name === "AbortError") return;
    showError(`The statistics are out of date: ${error.message}.`);
  }
  clearTimeout(pollTimer);
  if (!document.hidden) pollTimer = setTimeout(pollStatistics, POLL_INTERVAL_MS);
}

function showError(message) {
  errorBanner.textContent = message;
  errorBanner.hidden = false;
}

async function loadCurrentView() {
  const requestedHash = location.hash;
  const [, viewName = "", query] = requestedHash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  for (const link of nav.querySelectorAll("a")) {
    link.ariaCurrent = link.hash === (viewName === "flow" ? requestedHash : `#/${viewName}`) ? "page" : null;
  }
  main.ariaBusy = "true";
  clearTimeout(pollTimer);
  abortPendingRequests();
  let view;
  try {
    if (!Object.hasOwn(VIEW_LOADERS, viewName)) throw new Error(`unknown view "${viewName}"`);
    view = await VIEW_LOADERS[viewName](new URLSearchParams(query).get("name"), app, loadCurrentView);
  } catch (error) {
    if (error.name === "AbortError") return;
    view = { content: [renderHeading("The view failed to load"), h("p.error-message", error.message)] };
  }
  if (requestedHash !== location.hash) return;
  currentView = view;
  main.replaceChildren(h("div.view", currentView.content));
  main.ariaBusy = null;
  await pollStatistics();
}

document.querySelector("#search").addEventListener("submit", (event) => {
  event.preventDefault();
  const targetHash = buildViewUrl("key", event.target.elements.key.value);
  if (location.hash === targetHash) loadCurrentView();
  else location.hash = targetHash;
});

try {
  app = await fetchJson("api/app");
  renderShell();
  addEventListener("hashchange", loadCurrentView);
  document.addEventListener("visibilitychange", () => currentView && !document.hidden && pollStatistics());
  await loadCurrentView();
} catch (error) {
  showError(`The console failed to start: ${error.message}.`);
}
