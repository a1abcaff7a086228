// The card that tells all about the chosen layer, or else about the whole run.

// `extras` go under the notes of the part with their title.
const cardParts = (parts, extras = {}) => parts.map(({ title, total: sum, notes, bars: rows }) =>
  html("section", { "data-part": title },
    html("h3", {}, title, " ", html("span", {}, sum)),
    rows.length ? bars(rows) : [],
    notes.map((note) => html("p", { class: "quiet" }, note)),
    extras[title] ?? []));

// `contents` gives the elements for a layer, or for none.
function drawCard(wholeTitle, contents) {
  const step = (by) => () => {
    const at = chosen === null ? Math.min(by, 0) : tableOrder.indexOf(chosen) + by;
    choose(tableOrder.at(at % tableOrder.length) ?? null);
  };
  filled(byId("previous"), { click: step(-1) });
  filled(byId("next"), { click: step(1) });
  filled(byId("clear"), { click: () => choose(null) });
  choiceWatchers.push(() => {
    document.body.classList.toggle("following", chosen !== null);
    refill(byId("card-title"), breakable(data.layers[chosen]?.name ?? wholeTitle));
    refill(byId("parts"), contents(data.layers[chosen]));
  });
}
