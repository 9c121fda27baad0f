// The overview, and the view of one flow's diagram with live counts.

import { fetchJson } from "./api.js";
import {
  buildViewUrl,
  createSvgElement,
  formatCount,
  formatInteger,
  h,
  renderCard,
  renderHeading,
  renderPlaceholder,
  renderTable,
  renderTag,
} from "./components.js";

const SPARKLINE_SIZE = { width: 200, height: 44 };
const STATUS_BY_OUTCOME = {
  success: "success",
  completed: "success",
  failed: "failure",
  kill: "failure",
  reject: "warning",
  escalate: "warning",
};

function renderSparkline(values) {
  if (values.length < 2) return null;
  const { width, height } = SPARKLINE_SIZE;
  const axisMax = Math.max(...values, 1) * 1.1;
  const points = values
    .map((value, index) => `${(index * width) / (values.length - 1)},${(height - 1) * (1 - value / axisMax)}`)
    .join(" ");
  return createSvgElement(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    ["polygon", { points: `0,${height} ${points} ${width},${height}` }],
    ["polyline", { points }],
  );
}

function renderTile(name, value, unit, series = []) {
  const caption = h("div", h("h2", name), h("b", value), h("small", unit));
  return h("div.tile", { "data-metric": name }, caption, renderSparkline(series));
}

function renderTiles(statistics, samples) {
  const rates = samples.map((sample) => sample.rate);
  const lags = samples.map((sample) => sample.lag);
  const eventCount = Object.values(statistics.events).reduce((sum, count) => sum + count, 0);
  const totalLag = statistics.shards.reduce((sum, shard) => sum + shard.lag, 0);
  return [
    renderTile("Throughput", rates.length ? formatInteger(rates.at(-1)) : "–", "events/s", rates),
    renderTile("Lag", formatInteger(totalLag), "records", lags),
    renderTile("Applied", formatCount(eventCount), "events"),
    renderTile("Open", formatCount(statistics.runs), "runs"),
  ];
}

async function loadDiagram(flow) {
  const { drawing, nodes } = await fetchJson("api/picture", { flow });
  const element = createSvgElement(...drawing);
  const nodeElements = [...element.querySelectorAll("[data-node]")];
  const container = h("div.diagram", element);
  const zoomButton = h("button.zoom", { click: () => container.classList.toggle("actual-size") }, "Fit / actual size");
  return { nodes, nodeElements, content: [zoomButton, container] };
}

// Sets a count badge on a node: `kind` "current" at the upper right corner, and "started" at the lower right.
function updateBadge(nodeElement, kind, count) {
  nodeElement.querySelector(`.badge.${kind}`)?.remove();
  if (!count) return;
  const text = formatCount(count);
  const width = 14 + 6.5 * text.length;
  const x = Number(nodeElement.dataset.right) + Math.max(width / 2 - 14, 0);
  const y = (Number(nodeElement.dataset.top) - 2) * (kind === "current" ? 1 : -1);
  const background = ["rect", { x: -width / 2, y: -9, width, height: 18, rx: 9 }];
  const attributes = { class: `badge ${kind}`, transform: `translate(${x} ${y})` };
  nodeElement.append(createSvgElement("g", attributes, background, ["text", { y: 4 }, text]));
}

function renderBarChart(rows, placeholder) {
  if (!rows.length) return [renderPlaceholder(placeholder)];
  const maxCount = Math.max(...rows.map(([, count]) => count), 1);
  return rows.map(([name, count, status]) =>
    h(
      `div.bar.status-${status ?? "info"}`,
      h("span", name),
      h("b", formatInteger(count)),
      h("progress", { max: maxCount, value: count }),
    ),
  );
}

export async function loadOverview(_, app) {
  const { nodes, nodeElements, content } = await loadDiagram();
  const tiles = h("div.tiles");
  const shardTable = h("div");
  // In the overview, the id of a flow's node is the flow's index in app.flows.
  const flows = nodes.map((node) => app.flows[node.id]);
  nodeElements.forEach((nodeElement, index) => {
    if (!flows[index]) return;
    const link = createSvgElement("a", { href: buildViewUrl("flow", flows[index].id) });
    nodeElement.replaceWith(link);
    link.append(nodeElement);
  });
  return {
    content: [
      renderHeading(app.name, renderTag(app.log)),
      tiles,
      h("div.columns", renderCard("Events between flows", content), h("div", renderCard("Shards", shardTable))),
    ],
    update(statistics, samples) {
      tiles.replaceChildren(...renderTiles(statistics, samples));
      nodeElements.forEach((element, index) => updateBadge(element, "current", statistics.open[nodes[index].id]));
      const rows = statistics.shards.map(({ shard, worker, lag }) => [shard, worker, formatInteger(lag)]);
      shardTable.replaceChildren(renderTable(["Shard", "Worker", "#Lag"], rows));
    },
  };
}

export async function loadFlowView(name, app) {
  const { nodes, nodeElements, content } = await loadDiagram(name ?? "");
  const flow = app.flows.find(({ id }) => id === name);
  const tiles = h("div.tiles");
  const currentChart = h("div");
  const outcomeChart = h("div");
  const hasStates = flow.language === "nodes";
  const legend = h(
    "p.legend",
    h("span.current", hasStates ? "keys in this state" : "runs waiting at this step"),
    !hasStates && h("span.started", "executions since worker start"),
  );
  return {
    flow: name,
    content: [
      renderHeading(name, renderTag(flow.language), flow.description && h("p", flow.description)),
      tiles,
      h(
        "div.columns",
        renderCard(null, legend, content),
        h(
          "div",
          renderCard(hasStates ? "Keys by state" : "Waiting runs", currentChart),
          renderCard("Outcomes", outcomeChart),
        ),
      ),
    ],
    update(statistics, samples) {
      tiles.replaceChildren(...renderTiles(statistics, samples));
      const currentRows = [];
      statistics.flow.nodes.forEach((counts, index) => {
        const [currentCount, startedCount] = counts ?? [];
        updateBadge(nodeElements[index], "current", currentCount);
        updateBadge(nodeElements[index], "started", startedCount);
        if (currentCount) currentRows.push([nodes[index].id, currentCount]);
      });
      const outcomeRows = statistics.flow.outcomes.map(([outcome, count]) => [
        outcome,
        count,
        STATUS_BY_OUTCOME[outcome],
      ]);
      currentChart.replaceChildren(...renderBarChart(currentRows, "None."));
      outcomeChart.replaceChildren(...renderBarChart(outcomeRows, "None since the workers started."));
    },
  };
}
