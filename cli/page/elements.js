// The run, and helpers that build elements. A string always becomes text, never markup.

const byId = (id) => document.getElementById(id);
const run = JSON.parse(byId("run").textContent);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS(byId("chip").namespaceURI, tag), attributes, children);

const link = (text, label, click) =>
  html("button", { type: "button", class: "link", "aria-label": label, click }, text);

const table = (headings, rows) =>
  html("table", {},
    html("thead", {}, html("tr", {}, headings.map((each) => html("th", { scope: "col" }, each)))),
    html("tbody", {}, rows));

const cells = (contents) => contents.map((each) => html("td", {}, each));
const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(100 * share)}%`;
const total = (values) => values.reduce((sum, value) => sum + value, 0);
const largest = (values) => values.reduce((most, value) => Math.max(most, value), -Infinity);
const smallest = (values) => -largest(values.map((value) => -value));
