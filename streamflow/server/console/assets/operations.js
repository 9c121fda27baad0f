// The operator's views: pending decisions, runs that need attention, and dead letters.

import { fetchJson } from "./api.js";
import {
  buildViewUrl,
  formatInteger,
  formatTimestamp,
  h,
  renderCard,
  renderCollapsibleText,
  renderHeading,
  renderKeyLink,
  renderPlaceholder,
  renderProperties,
  renderRefreshButton,
  renderRelativeTime,
  renderTable,
  renderTag,
} from "./components.js";

const TEXT_PORT_TYPES = ["string", "date", "dateTime"];
const ATTENTION_REASONS = {
  unknown_outcome: {
    title: "Outcome unknown",
    advice: "A non-idempotent call has no recorded result. Check whether it took effect, and if so, enter its result.",
  },
  undo_failed: {
    title: "Undo failed",
    advice: "Retry the undo step, or compensate manually and mark it as resolved.",
  },
  awaiting_reconciliation: {
    title: "Awaiting reconciliation",
    advice: "The run continues when its resume event is sent to this key.",
  },
};
const REPAIR_CONFIRMATIONS = {
  cancel: "The run was cancelled.",
  retry: "The step was retried.",
  resolve: "The step was resolved.",
};

function renderRunCard(run, title, ...content) {
  const metadata = [renderKeyLink(run.key), ` · ${run.flow} · run ${run.id} · started `, renderRelativeTime(run.started)];
  return h("section.card.item", h("h3", title), h("p.metadata", metadata), content);
}

// `onSubmit(formData, buttonValue)` returns a confirmation that replaces the form, or null to keep the form.
function renderForm(onSubmit, ...content) {
  const errorMessage = h("p.error-message", { role: "alert" });
  const fields = h("fieldset", content);
  async function handleSubmit(event) {
    event.preventDefault();
    const formData = new FormData(event.target);
    fields.disabled = true;
    try {
      const confirmation = await onSubmit(formData, event.submitter.value);
      if (confirmation) event.target.replaceWith(h("p.success-message", { role: "status" }, confirmation));
    } catch (error) {
      errorMessage.textContent = error.message;
    }
    fields.disabled = false;
  }
  return h("form", { submit: handleSubmit }, fields, errorMessage);
}

async function loadRunList({ path, title, placeholder, renderItem, reloadView }) {
  const { runs, more: hasMore } = await fetchJson(path);
  const items = runs.flatMap((run) => run.attention.map((attentionItem) => renderItem(run, attentionItem)));
  return {
    content: [
      renderHeading(title, renderRefreshButton(reloadView)),
      h("div.items", items.length ? items : renderCard(null, renderPlaceholder(placeholder))),
      hasMore && renderPlaceholder(`The list is limited to ${runs.length} runs. Handle these to see the others.`),
    ],
  };
}

function renderPortField([name, port]) {
  const attributes = { name, required: port.required };
  const isText = TEXT_PORT_TYPES.includes(port.type);
  const input =
    port.type === "boolean"
      ? h(
          "select",
          attributes,
          h("option"),
          h("option", { value: "true" }, "yes"),
          h("option", { value: "false" }, "no"),
        )
      : h("input", { ...attributes, placeholder: isText ? null : `${port.type ?? "any value"}, as JSON` });
  return h("label", port.required ? name : `${name} (optional)`, input);
}

// Builds the JSON text by concatenation, because parsing and serializing would round large integers.
function serializeDecision(formData, ports) {
  const filledFields = [...formData].filter(([, text]) => text !== "");
  const members = filledFields.map(([name, text]) => {
    const stringMember = `${JSON.stringify(name)}: ${JSON.stringify(text)}`;
    if (TEXT_PORT_TYPES.includes(ports[name].type)) return stringMember;
    try {
      JSON.parse(text);
      return `${JSON.stringify(name)}: ${text}`;
    } catch {
      return stringMember; // The server rejects the decision if the port does not accept a string.
    }
  });
  return `{${members.join(", ")}}`;
}

function renderDecisionItem(run, { detail, step }) {
  const path = [detail.event.replace(/\.decided$/, ""), run.key].map(encodeURIComponent).join("/");
  async function submitDecision(formData) {
    await fetchJson(`../v1/decisions/${path}`, {}, serializeDecision(formData, detail.outputs));
    return "The decision is stored.";
  }
  const deadline = run.waits.find((wait) => wait.step === step)?.until;
  return renderRunCard(
    run,
    [detail.name, deadline && renderTag(["times out ", renderRelativeTime(deadline)], "warning")],
    renderProperties(detail.inputs),
    renderForm(submitDecision, Object.entries(detail.outputs).map(renderPortField), h("button.primary", "Decide")),
  );
}

export function loadDecisionsView(_, app, reloadView) {
  return loadRunList({
    path: "api/decisions",
    title: "Decisions",
    placeholder: "No run is waiting for a decision.",
    renderItem: renderDecisionItem,
    reloadView,
  });
}

function renderAttentionItem(run, { reason, step, detail }) {
  const { title, advice } = ATTENTION_REASONS[reason];
  const isOutcomeUnknown = reason === "unknown_outcome";
  async function submitRepair(formData, action) {
    if (action === "cancel" && !confirm(`Cancel run ${run.id}? Its completed steps will be undone.`)) return null;
    if (action === "retry" && isOutcomeUnknown && !confirm("Retry the call? It may already have taken effect.")) {
      return null;
    }
    await fetchJson(`api/runs/${run.id}/${action}`, {}, formData.get("result") ?? "");
    return REPAIR_CONFIRMATIONS[action];
  }
  const repairControls = reason !== "awaiting_reconciliation" && [
    isOutcomeUnknown && h("label", "result", h("input", { name: "result", placeholder: "as JSON" })),
    h("button.primary", { value: "resolve" }, "Resolve"),
    h("button", { value: "retry" }, "Retry"),
  ];
  const events = run.waits.find((wait) => wait.step === step)?.events;
  const properties = detail?.constructor === Object ? detail : { reason: detail };
  return renderRunCard(
    run,
    [title, step && renderTag(step, "failure")],
    h("p", advice),
    renderProperties(events ? { ...properties, events } : properties),
    renderForm(submitRepair, repairControls, h("button.danger", { value: "cancel" }, "Cancel run")),
  );
}

export function loadAttentionView(_, app, reloadView) {
  return loadRunList({
    path: "api/attention",
    title: "Needs attention",
    placeholder: "No run needs attention.",
    renderItem: renderAttentionItem,
    reloadView,
  });
}

function renderDeadLetterRow(letter) {
  return [
    h("time", formatTimestamp(letter.time)),
    [
      renderTag(letter.reason, "failure"),
      letter.redriven && [" ", renderTag("redriven", "success")],
      h("p", letter.message),
    ],
    [letter.type, letter.topic && h("p", `${letter.topic}[${letter.partition}] at ${letter.offset}`)],
    letter.key ? renderKeyLink(letter.key) : "–",
    letter.value === null ? "–" : renderCollapsibleText(letter.value),
  ];
}

export async function loadDeadLettersView(selectedReason, app, reloadView) {
  const { letters, reasons } = await fetchJson("api/dead-letters", { reason: selectedReason });
  const totalCount = reasons.reduce((sum, [, count]) => sum + count, 0);
  const matchingCount = reasons.find(([reason]) => reason === selectedReason)?.[1] ?? totalCount;
  const renderFilterLink = ([reason, count]) =>
    h(
      "a",
      {
        href: reason ? buildViewUrl("dead-letters", reason) : "#/dead-letters",
        "aria-current": reason === selectedReason && "true",
      },
      `${reason ?? "all"} `,
      h("b", formatInteger(count)),
    );
  const rows = letters.map(renderDeadLetterRow);
  return {
    content: [
      renderHeading("Dead letters", renderRefreshButton(reloadView)),
      totalCount > 0 && h("div.filters", [[null, totalCount], ...reasons].map(renderFilterLink)),
      h(
        "section.card.dead-letters",
        rows.length
          ? renderTable(["Time (UTC)", "Reason", "Event", "Key", "Value"], rows)
          : renderPlaceholder("There are no dead letters."),
      ),
      rows.length > 0 &&
        matchingCount > rows.length &&
        renderPlaceholder(`Only the newest ${rows.length} are shown. Run streamflow dlq list for all of them.`),
    ],
  };
}
