// The dialog with one task's descriptor.

const OPEN_BLOCKS = ["Common", "NE", "PE"];

// Only a recorded run has its descriptors.
const taskLink = (task, text = task) =>
  data.descriptors ? link(text, `Fields of task ${task}`, () => showTask(task)) : text;

function fieldRow([path, value]) {
  const name = path.slice(path.indexOf(".") + 1);
  return html("tr", {}, cells([html("code", {}, name), html("code", {}, value), data.descriptors.meanings[path]]));
}

function showTask(index) {
  const { layer, cycles } = data.tasks[index];
  const fields = data.descriptors.tasks[index].map((setting) => data.descriptors.settings[setting]);
  const blockOf = ([path]) => path.split(".")[0];
  const groups = [...new Set(fields.map(blockOf))].map((block) =>
    html("details", OPEN_BLOCKS.includes(block) ? { open: "" } : {},
      html("summary", {}, block),
      table(["Field", "Value", "Meaning"], fields.filter((f) => blockOf(f) === block).map(fieldRow))));
  const start = cycleLink(firstCycle(index));
  start.addEventListener("click", () => byId("task").close(), { capture: true });

  const { name } = data.layers[layer];
  byId("task-title").textContent = name === `task ${index}` ? `Task ${index}` : `Task ${index}: ${name}`;
  refill(byId("fields"),
    html("p", {}, `It takes ${counted(cycles, "cycle")}, from cycle `, start, ". Fields that are not listed are zero."),
    groups);
  byId("task").showModal();
}

filled(byId("close"), { click: () => byId("task").close() });
