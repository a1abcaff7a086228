// Puts the page of a run together, from the parts that its data allows.

const layerLink = (layer) => link(data.layers[layer].label, `Choose ${data.layers[layer].name}`, () => choose(layer));
const spaced = (items, gap) => items.flatMap((item, at) => (at ? [gap, item] : [item]));

// In the table: a layer's cycles by cause, on the scale of the slowest layer.
const layerCycles = data.layers.map(({ causes }) => total(Object.values(causes ?? {})));
const mostCycles = largest(layerCycles);
const causeBar = ({ causes }, heading) => heading !== "Share" || !causes ? [] :
  html("span", { class: "stack" }, Object.keys(data.causes).filter((cause) => causes[cause]).map((cause) =>
    html("span", { class: `bar ${cause}`, style: `width: ${(100 * causes[cause]) / mostCycles}%` })));

function cardOf(layer) {
  const note = (...children) => html("p", { class: "quiet" }, children);
  if (!layer) {
    const slowest = mostCycles > 0 && data.layers.length > 1;
    return cardParts(data.whole, slowest ? { Time: note("The slowest layer: ", layerLink(layerCycles.indexOf(mostCycles))) } : {});
  }
  const tasks = layer.tasks.map((task) => taskLink(task));
  return cardParts(layer.card, {
    Placement: tasks.length ? note(tasks.length > 1 ? "Tasks " : "Task ", spaced(tasks, ", ")) : [],
    Time: layer.point ? note(layer.point.text) : [],
  });
}

const turnOf = ({ on, title, text, layers = [], steps = [] }) =>
  html("li", { class: on },
    html("strong", {}, title), `: ${text}`, layers.length ? [", for ", spaced(layers.map(layerLink), ", ")] : [],
    steps.length ? html("details", { class: "quiet" }, html("summary", {}, "Steps"), list(steps.map((step) => html("code", {}, step)))) : []);

function timelineRows() {
  const working = ["control", "kernel", "source", "l2", "cores", "planar", "result"].map((key) => blocks[key]);
  const overflows = total(frames.saturated) ? [["Overflows", frames.saturated, 0, "bad"]] : [];
  return [...working.map(({ name, counts, most }) => [name, counts, most]), ...overflows];
}

byId("origin").textContent = data.origin;
filled(byId("verdict"), {}, verdictOf(data));
filled(byId("figures"), {}, Object.entries(data.figures).map(([name, value]) =>
  html("div", {}, html("dt", {}, name), html("dd", {}, value))));
for (const [heading, ...details] of data.findings) {
  reveal("findings", html("div", { class: "finding" }, html("h3", {}, heading), list(details)));
}

drawTable(causeBar);
if (data.withoutTasks.length) {
  reveal("without-tasks",
    html("summary", {}, `${counted(data.withoutTasks.length, "more layer")} without a task`),
    list(data.withoutTasks.map(([name, operator, why]) => `${name} (${operator}): ${why}`)));
}
drawCard("The whole run", cardOf);
if (frames) {
  layOut();
  drawRoofline();
  if (data.stride) {
    drawTimeline(timelineRows(), seek);
    drawPlayer();
    if (data.journey) drawJourney();
  } else {
    drawTimeline([], () => {});
  }
}
if (data.turns.length > jobs.length) reveal("turns", html("ol", {}, data.turns.map(turnOf)));
if (data.assumptions.length) reveal("assumptions", list(data.assumptions));
