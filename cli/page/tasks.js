// The dialog with one task's descriptor.

const OPEN_BLOCKS = ["Common", "NE", "PE"];

function fieldRow([path, value]) {
  const name = path.slice(path.indexOf(".") + 1);
  return html("tr", {}, cells([html("code", {}, name), html("code", {}, value), run.meanings[path]]));
}

function showTask(index) {
  const { layer, cycles, settings } = run.tasks[index];
  const fields = settings.map((setting) => run.settings[setting]);
  const blockOf = ([path]) => path.split(".")[0];
  const blocks = [...new Set(fields.map(blockOf))].map((block) =>
    html("details", OPEN_BLOCKS.includes(block) ? { open: "" } : {},
      html("summary", {}, block),
      table(["Field", "Value", "Meaning"], fields.filter((f) => blockOf(f) === block).map(fieldRow))));
  const first = run.firstCycle + taskStarts[index];
  const start = cycleLink(first);
  start.addEventListener("click", () => byId("task").close(), { capture: true });

  byId("task-title").textContent = layer ? `Task ${index}: ${layer}` : `Task ${index}`;
  byId("fields").replaceChildren(
    html("p", {}, `It takes ${number(cycles)} cycles, from cycle `, start, ". Fields that are not listed are zero."),
    ...blocks);
  byId("task").showModal();
}
