// The view of one key: its state, its open runs, and a timeline of its history and scheduled timers.

import { fetchJson } from "./api.js";
import {
  formatTimestamp,
  h,
  renderCard,
  renderHeading,
  renderJson,
  renderKeyLink,
  renderPlaceholder,
  renderProperties,
  renderRefreshButton,
  renderRelativeTime,
  renderTag,
} from "./components.js";

const SUCCESS_OUTCOMES = ["success", "completed"];

const hasEntries = (values) => Object.keys(values ?? {}).length > 0;
const formatStepPrefix = (entry) => (entry.step ? `${entry.step}: ` : "");
const formatAttempt = (entry) => (entry.attempt > 1 ? `, attempt ${entry.attempt} ` : " ");

// Maps each kind of history entry to a function that returns [status, ...content].
const ENTRY_FORMATTERS = {
  step: (entry) => ["muted", entry.step],
  call: (entry) => ["info", entry.activity, formatAttempt(entry), renderJson(entry.input)],
  result: (entry) => [
    entry.failure ? "failure" : "success",
    entry.activity,
    " ",
    renderJson(entry.failure ?? entry.value),
  ],
  retry: (entry) => ["warning", `${formatStepPrefix(entry)}attempt ${entry.attempt} at ${formatTimestamp(entry.due)}`],
  error: (entry) => ["failure", `${formatStepPrefix(entry)}${entry.error.message} (${entry.error.code})`],
  undo: (entry) => ["warning", entry.undo, " ", renderJson(entry.input)],
  wait: (entry) => [
    "warning",
    formatStepPrefix(entry) +
      [entry.events?.join(" or "), entry.until && `until ${formatTimestamp(entry.until)}`].filter(Boolean).join(", "),
  ],
  emit: (entry) => [
    "info",
    entry.type ?? entry.topic,
    entry.to && entry.to !== entry.key && [" to ", renderKeyLink(String(entry.to))],
    " ",
    renderJson(entry.data),
  ],
  timer: (entry) => ["warning", `${entry.name} ${entry.action}`, entry.due && `, due ${formatTimestamp(entry.due)}`],
  change: (entry) => [
    "success",
    entry.part && `${entry.part}: `,
    entry.dropped && "dropped",
    entry.from !== entry.state && h("b", [entry.from, entry.state].filter(Boolean).join(" → "), " "),
    [entry.fields, entry.gates].filter(hasEntries).map(renderJson),
    hasEntries(entry.removed) && ` removed ${entry.removed.join(", ")}`,
  ],
  outcome: (entry) => [SUCCESS_OUTCOMES.includes(entry.outcome) ? "success" : "warning", entry.outcome],
  note: (entry) => ["muted", formatStepPrefix(entry), entry.name, " ", hasEntries(entry.data) && renderJson(entry.data)],
  dead_letter: (entry) => ["failure", `${entry.reason}: ${entry.message}`],
  end: (entry) => [
    entry.error ? "failure" : "success",
    h("b", entry.outcome),
    " ",
    renderJson(entry.error ?? entry.result),
  ],
};

function formatGenericEntry(entry) {
  const { time, kind, key, run, flow, step, ...details } = entry;
  return ["muted", formatStepPrefix(entry), hasEntries(details) && renderJson(details)];
}

function renderEntry(entry) {
  const [status, ...content] = (ENTRY_FORMATTERS[entry.kind] ?? formatGenericEntry)(entry);
  return h(`div.entry.status-${status}`, h("span", entry.kind.replace("_", " ")), h("div", content));
}

// Starts a new group at each input and at each new timestamp, and omits errors that were only re-raised.
function groupEntries(entries) {
  const groups = [];
  for (const entry of entries) {
    const previous = groups.at(-1)?.at(-1);
    const isReraised =
      entry.kind === "error" && previous?.kind === "error" && previous.error.message === entry.error.message;
    if (isReraised) continue;
    if (entry.kind === "input" || entry.time !== groups.at(-1)?.[0].time) groups.push([]);
    groups.at(-1).push(entry);
  }
  return groups;
}

function renderEntryGroup(group) {
  const [first] = group;
  const hasFailed = group.some((entry) => entry.kind === "dead_letter" || entry.outcome === "failed");
  const isInput = first.kind === "input";
  const content = first.text ?? first.data;
  const title = isInput ? first.type : (first.activity ?? first.name ?? first.flow ?? first.kind);
  return h(
    `li.status-${hasFailed ? "failure" : isInput ? "info" : "muted"}`,
    h("div.timeline-heading", h("b", title), first.time && h("time", formatTimestamp(first.time))),
    isInput && content != null && h("div.entry.status-muted", h("span", "data"), renderJson(content)),
    group.slice(isInput ? 1 : 0).map(renderEntry),
  );
}

function renderScheduledTimers(state) {
  const timers = [state, ...Object.values(state.parts)].flatMap((entity) => entity.timers);
  const waits = state.runs.flatMap((run) => run.waits).filter((wait) => wait.until);
  return [...timers, ...waits.map((wait) => ({ name: `${wait.flow}: ${wait.step}`, due: wait.until }))]
    .sort((left, right) => new Date(right.due) - new Date(left.due))
    .map((timer) =>
      h(
        "li.scheduled.status-warning",
        h("div.timeline-heading", h("span", timer.name, " is due"), renderRelativeTime(timer.due)),
      ),
    );
}

function renderEntity(title, entity) {
  const sections = ["gates", "arrivals", "loops"].map(
    (name) => hasEntries(entity[name]) && [h("h2", name), renderProperties(entity[name])],
  );
  return renderCard([title, " ", entity.state && renderTag(entity.state)], renderProperties(entity.fields), sections);
}

function renderRun({ id, flow, started, waits, attention }) {
  const actionLinks = attention.map(({ reason }) =>
    reason === "human"
      ? h("a", { href: "#/decisions" }, "Decide")
      : h("a", { href: "#/attention" }, "Needs attention"),
  );
  const waitDescriptions = waits.map((wait) =>
    h("p", "at ", h("b", wait.step ?? wait.flow), ", for ", wait.activity ?? (wait.events?.join(" or ") || wait.for)),
  );
  const metadata = h("p.metadata", `${flow}, started `, renderRelativeTime(started));
  return renderCard(`Run ${id}`, metadata, waitDescriptions, actionLinks);
}

export async function loadKeyView(key, _, reloadView) {
  const state = await fetchJson("api/state", { key });
  const timeline = h("ol.timeline", renderScheduledTimers(state));
  const footnote = renderPlaceholder("Reading the journal…");
  fetchJson("api/history", { key }).then(
    ({ entries, more: hasMore }) => {
      timeline.append(...groupEntries(entries).map(renderEntryGroup).reverse());
      footnote.textContent = hasMore ? "Run streamflow history for older entries." : "This key has no history.";
      footnote.hidden = entries.length > 0 && !hasMore;
    },
    (error) => footnote.replaceWith(h("p.error-message", error.message)),
  );
  const stateCards = [
    (state.state || hasEntries(state.fields)) && renderEntity("Fields", { ...state, state: null }),
    Object.entries(state.parts).map(([name, part]) => renderEntity(name, part)),
    state.runs.map(renderRun),
  ]
    .flat()
    .filter(Boolean);
  return {
    content: [
      renderHeading(key, state.state && renderTag(state.state), renderRefreshButton(reloadView)),
      h(
        "div.columns.wide",
        renderCard("Timeline, newest first (UTC)", timeline, footnote),
        h("div", stateCards.length ? stateCards : renderCard("State", renderPlaceholder("This key has no state."))),
      ),
    ],
  };
}
