// The parts that are sentences: the heading, the findings, the followed number and the assumptions.

function reveal(id, children) {
  byId(id).append(...children);
  byId(id).hidden = false;
}

const list = (items) => html("ul", {}, items.map((item) => html("li", {}, item)));

function termTable(terms) {
  const rows = terms.map(([cycle, ...numbers], index) =>
    html("tr", cycle === run.journey.overflow ? { class: "bad" } : {},
      cells([cycleLink(cycle), index + 1, ...numbers])));
  return html("div", { id: "terms", class: "scrolls", role: "region", "aria-label": "Terms", tabindex: 0 },
    table(["Cycle", "Term", "x", "Weight", "Product", "Accumulator"], rows));
}

function stage({ title, events, terms }) {
  const told = events.map(([cycle, text]) =>
    html("p", { class: cycle === run.journey.overflow ? "event bad" : "event" },
      cycleLink(cycle), html("span", {}, text)));
  return html("li", {}, html("h3", {}, title), told, terms ? termTable(terms) : []);
}

document.title = `${run.title} · anesim`;
for (const id of ["title", "origin", "verdict"]) byId(id).textContent = run[id];
for (const [name, value] of Object.entries(run.figures)) {
  byId("figures").append(html("div", {}, html("dt", {}, name), html("dd", {}, value)));
}
for (const [heading, ...details] of run.findings) {
  reveal("findings", [html("div", { class: "finding" }, html("h3", {}, heading), list(details))]);
}
if (run.journey) {
  if (run.stride > 1) byId("assumptions").before(byId("journey")); // a long run's layers matter more
  reveal("journey", [
    html("p", {}, `${run.journey.about} Each step begins with its cycle, which leads to the diagram.`),
    html("ol", {}, run.journey.stages.map(stage)),
  ]);
  const overflowing = document.querySelector("#terms .bad");
  if (overflowing) byId("terms").scrollTop = overflowing.offsetTop - byId("terms").clientHeight / 2;
}
if (run.assumptions.length) reveal("assumptions", [list(run.assumptions)]);
