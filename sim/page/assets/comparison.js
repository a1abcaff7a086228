// Two runs side by side.

const SIDES = ["A", "B"];
const sideTitle = (side) =>
  html("h2", {}, html("span", { class: `swatch side${side}` }), ` ${SIDES[side]}`,
    data.sides[side].name === SIDES[side] ? "" : `: ${data.sides[side].name}`);

const measures = (all) => html("div", { class: "measures" }, all.map(({ title, sides, change: [by, text] }) =>
  html("div", {},
    html("h4", {}, title, " ", html("span", { class: by > 0 ? "bad" : by < 0 ? "good" : "quiet" }, text)),
    bars(sides.map(([length, amount], side) => [SIDES[side], length, amount, `side${side}`])))));

filled(byId("sides"), {}, data.sides.map((each, side) =>
  html("div", {}, sideTitle(side), html("p", {}, verdictOf(each)), html("p", { class: "quiet" }, each.origin))));
byId("drift").textContent = data.drift.length
  ? `The drift is how far B's output is from A's: ${data.drift.map(([name, by]) => `${by} for output ${name}`).join(", ")}.`
  : "The models have no output in common.";
if (data.total.length) reveal("total", measures(data.total));
for (const each of data.operators) reveal("operators", html("h3", {}, each.name), measures(each.measures));

drawTable();
drawCard("The whole runs", (layer) => html("div", { class: "pair" }, data.sides.map((each, side) => {
  const parts = layer ? layer.cards[side] : each.card;
  return html("div", {}, sideTitle(side),
    parts ? cardParts(parts) : html("p", { class: "quiet" }, "No task or step has this name here."));
})));
