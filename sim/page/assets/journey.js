// The followed number, step by step.

function termTable(terms) {
  const rows = terms.map(([cycle, ...numbers], index) =>
    html("tr", cycle === data.journey.overflow ? { class: "bad" } : {},
      cells([cycleLink(cycle), index + 1, ...numbers])));
  return html("div", { id: "terms", class: "scrolls", role: "region", "aria-label": "Terms", tabindex: 0 },
    table(["Cycle", "Term", "x", "Weight", "Product", "Accumulator"], rows));
}

function knotPlot({ knots, pair, number: point }) {
  const scale = (axis, start, end) => {
    const [low, high] = [smallest, largest].map((extreme) => extreme(knots.map((knot) => knot[axis])));
    return { low, high, place: (value) => start + ((end - start) * (value - low)) / (high - low || 1) };
  };
  const [x, y] = [scale(0, 48, 325), scale(1, 115, 12)];
  const at = ([a, b]) => [x.place(a), y.place(b)];
  const dot = (kind, r) => (knot) => svg("circle", { class: kind, r, cx: at(knot)[0], cy: at(knot)[1] });
  return html("figure", {},
    svg("svg", { id: "knots", viewBox: "0 0 340 140", role: "img", "aria-label": "The table's knots" },
      svg("path", { class: "guide", d: `M${at(point)[0]} 121V${at(point)[1]}H42` }),
      svg("polyline", { points: knots.map(at).join(" ") }),
      knots.map(dot("knot", 1.8)), pair.map(dot("pair", 3.5)), dot("number", 2.5)(point),
      [x.low, x.high].map((value) => svg("text", { x: x.place(value), y: 131 }, short(value))),
      [y.low, y.high].map((value) => svg("text", { x: 38, y: y.place(value), class: "end" }, short(value)))),
    html("figcaption", { class: "quiet" }, "The table's knots, with the two that count, and the number between them."));
}

function stage({ title, events, terms, plot }) {
  const told = events.map(([cycle, text]) =>
    html("p", { class: cycle === data.journey.overflow ? "event bad" : "event", "data-cycle": cycle },
      cycleLink(cycle), html("span", {}, text)));
  return html("li", {}, html("h4", {}, title), told, terms ? termTable(terms) : [], plot ? knotPlot(plot) : []);
}

function drawJourney() {
  reveal("journey",
    html("p", { class: "quiet" }, `${data.journey.about} Choose a step's cycle to see it in the diagram.`),
    html("ol", {}, data.journey.stages.map(stage)));
  const overflowing = document.querySelector("#terms .bad");
  if (overflowing) byId("terms").scrollTop = overflowing.offsetTop - byId("terms").clientHeight / 2;
}
