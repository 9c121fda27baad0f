// DOM builders and formatters that the views share. Data from the server enters the page only as text nodes.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const MAX_INLINE_CHARACTERS = 160;

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

// Creates an HTML element in hyperscript notation: h("a.key", {href: "#/", click: listener}, "text", [child]).
export function h(selector, ...children) {
  const [tagName, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const element = document.createElement(tagName);
  return populateElement(element, { class: classes.join(" ") || null, ...attributes }, children);
}

// Creates an SVG element. A child that is an array holds the arguments of a nested call.
export function createSvgElement(tagName, attributes, ...children) {
  const childNodes = children.map((child) => (Array.isArray(child) ? createSvgElement(...child) : child));
  return populateElement(document.createElementNS(SVG_NAMESPACE, tagName), attributes, childNodes);
}

export const formatInteger = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const formatCompact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
export const formatCount = (count) => (count < 100_000 ? formatInteger(count) : formatCompact(count));

export const buildViewUrl = (view, name) => `#/${view}?${new URLSearchParams({ name })}`;
export const renderKeyLink = (key) => h("a.key", { href: buildViewUrl("key", key) }, key);
export const renderTag = (text, status = "info") => h(`span.tag.status-${status}`, text);
export const renderPlaceholder = (text) => h("p.empty", text);
export const renderHeading = (title, ...siblings) => h("header", h("h1", title), siblings);
export const renderCard = (title, ...content) => h("section.card", title && h("h2", title), content);
export const renderRefreshButton = (reloadView) => h("button", { click: reloadView }, "Refresh");

// A column whose title starts with "#" is numeric and right-aligned.
export function renderTable(columns, rows) {
  const getCellClass = (index) => (columns[index].startsWith("#") ? ".number" : "");
  const headerCells = columns.map((title, index) => h(`th${getCellClass(index)}`, title.replace("#", "")));
  const renderCell = (cell, index) => h(`td${getCellClass(index)}`, {}, cell);
  const bodyRows = rows.map((row) => h("tr", row.map(renderCell)));
  return h("table", h("thead", h("tr", headerCells)), h("tbody", bodyRows));
}

// Text longer than MAX_INLINE_CHARACTERS is truncated, and expands to `expandedText`.
export function renderCollapsibleText(text, expandedText = text) {
  if (text.length <= MAX_INLINE_CHARACTERS) return h("code", text);
  return h("details", h("summary", h("code", `${text.slice(0, MAX_INLINE_CHARACTERS)}…`)), h("pre", expandedText));
}

export function renderJson(value) {
  const indented = JSON.stringify(value, null, 2);
  const singleLine = indented.replace(/(?<=[[{])\n *|\n *(?=[\]}])/g, "").replace(/\n */g, " ");
  return renderCollapsibleText(singleLine, indented);
}

export function renderProperties(values) {
  return h(
    "dl",
    Object.entries(values).map(([name, value]) => [h("dt", name), h("dd", renderJson(value))]),
  );
}

const UNIT_MS = { day: 86_400_000, hour: 3_600_000, minute: 60_000, second: 1000 };
const relativeTimeFormat = new Intl.RelativeTimeFormat("en");

export function formatTimestamp(time) {
  return new Date(time).toISOString().replace("T", " ").slice(0, -5);
}

export function renderRelativeTime(time) {
  const offsetMs = new Date(time) - Date.now();
  const unit = Object.keys(UNIT_MS).find((name) => Math.abs(offsetMs) >= 2 * UNIT_MS[name]) ?? "second";
  const text = relativeTimeFormat.format(Math.round(offsetMs / UNIT_MS[unit]), unit);
  return h("time", { title: `${formatTimestamp(time)} UTC` }, text);
}
