// The page's data, and helpers that build elements. A string always becomes text, never markup.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function filled(element, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function refill(element, ...children) {
  element.replaceChildren();
  filled(element, {}, children);
}

function reveal(id, ...children) {
  filled(byId(id), {}, children).hidden = false;
}

const link = (text, label, click) =>
  html("button", { type: "button", class: "link", "aria-label": label, click }, text);

const table = (headings, rows) =>
  html("table", {},
    html("thead", {}, html("tr", {}, headings.map((each) => html("th", { scope: "col" }, each)))),
    html("tbody", {}, rows));

// A name that breaks after its slashes, if it must break.
const breakable = (name) => name.split(/(?<=.\/)/).flatMap((part) => [part, html("wbr")]);

const cells = (contents) => contents.map((each) => html("td", {}, each));
const list = (items) => html("ul", {}, items.map((item) => html("li", {}, item)));

// Rows of a label, a length, that in words, and a class for its colour.
function bars(rows) {
  const most = largest(rows.map(([, length]) => length)) || 1;
  return html("div", { class: "bars" }, rows.map(([label, length, text, kind = ""]) => [
    html("span", {}, label),
    html("span", { class: `bar ${kind}`, style: `width: ${(100 * length) / most}%` }),
    html("span", {}, text),
  ]));
}

const verdictOf = ({ verdict, grounds }) =>
  [html("strong", { class: "verdict", "data-verdict": verdict }, verdict), " ", grounds];

const number = (value) => value.toLocaleString("en");
const short = (value) => Number(value.toPrecision(3)).toLocaleString("en", { maximumSignificantDigits: 3 });
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(100 * share)}%`;
const total = (values) => values.reduce((sum, value) => sum + value, 0);
const largest = (values) => values.reduce((most, value) => Math.max(most, value), -Infinity);
const smallest = (values) => -largest(values.map((value) => -value));
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

document.title = `${data.title} · anesim`;
byId("title").textContent = data.title;
