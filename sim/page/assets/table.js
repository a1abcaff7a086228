// The table of layers. A cell of the data is what to sort by, and what to show.

let tableOrder = [...data.layers.keys()];

// `decorate` may add to a cell's text, given the layer and the heading.
function drawTable(decorate = () => []) {
  const region = byId("layers");
  const headings = Object.keys(data.layers[0]?.cells ?? {});
  const names = data.layers.map(({ name, label }) => html("button", { type: "button", title: name }, breakable(label)));
  const isText = (heading) => typeof data.layers[0].cells[heading]?.[0] === "string";
  const rows = data.layers.map((layer, index) =>
    html("tr", { click: () => choose(index) },
      html("th", { scope: "row" }, names[index]),
      headings.map((heading) => {
        const [, text] = layer.cells[heading] ?? [0, ""];
        return html("td", isText(heading) ? { class: "text" } : {}, decorate(layer, heading), text);
      })));

  function sortBy(heading, header) {
    const key = (index) => data.layers[index].cells[heading]?.[0] ?? index;
    const before = header.getAttribute("aria-sort");
    const rising = before ? before === "descending" : heading === "Layer" || isText(heading);
    tableOrder = [...rows.keys()].sort((a, b) => ((key(a) > key(b)) - (key(a) < key(b))) * (rising ? 1 : -1));
    for (const each of header.parentNode.children) each.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", rising ? "ascending" : "descending");
    refill(region.querySelector("tbody"), tableOrder.map((index) => rows[index]));
    region.scrollTop = 0;
    if (chosen === null) mark(null); // so that Tab stops at the new top row
  }

  const sorters = ["Layer", ...headings].map((heading) =>
    html("button", { type: "button", click: ({ target }) => sortBy(heading, target.parentNode) }, heading));
  region.append(table(sorters, rows));
  sorters[0].parentNode.setAttribute("aria-sort", "ascending");
  headings.forEach((heading, at) => sorters[at + 1].parentNode.classList.toggle("text", isText(heading)));

  offer(names, () => tableOrder);
  choiceWatchers.push(() => {
    rows.forEach((row, layer) => row.classList.toggle("chosen", layer === chosen));
    if (chosen === null) return;
    // Only the table scrolls, so that the view in which the layer was chosen stays put.
    const { offsetTop, offsetHeight } = rows[chosen];
    const lowest = offsetTop + offsetHeight - region.clientHeight;
    region.scrollTop = clamp(region.scrollTop, lowest, offsetTop - region.querySelector("thead").offsetHeight);
  });
}
