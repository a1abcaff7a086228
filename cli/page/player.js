// The block diagram, the timeline and the controls that move through the run's frames.

const frames = run.frames;
const frameCount = frames.cycles.length;
const jobCycles = total(frames.cycles);
const PLAY_SECONDS = 25;
const TIMELINE_BARS = 200;

const coreColumns = Array.from({ length: run.chip.cores }, (_, core) => frames[`core${core}`]);
const added = (columns) => frames.cycles.map((_, frame) => total(columns.map((c) => c[frame])));
const lines = (count) => `${number(count * run.bytes.line)} B`;

// `counts` has a block's events in each frame, and `most` is how many fit into a cycle.
const BLOCKS = {
  dram: {
    name: "DRAM", box: [1, 1, 418, 43], most: 0.4, says: lines,
    counts: added([frames.kernel_lines, frames.source_lines, frames.result_lines]),
  },
  control: {
    name: "ControlDMA", box: [1, 76, 98, 46], most: 1, counts: frames.words,
    says: (count) => counted(count, "word"),
  },
  kernel: {
    name: "KernelDMA", box: [108, 76, 98, 46], most: 0.4, counts: frames.kernel_lines, says: lines,
  },
  source: {
    name: "TileDMASrc", box: [214, 76, 98, 46], most: 0.4, counts: frames.source_lines, says: lines,
  },
  result: {
    name: "TileDMADst", box: [321, 76, 98, 46], most: 0.4, counts: frames.result_lines, says: lines,
  },
  registers: { name: "Registers", box: [1, 154, 98, 46], most: 1, counts: frames.words },
  l2: {
    name: "L2", box: [214, 154, 205, 46], most: 4, counts: frames.l2_granules,
    says: (count) => `${number(count * run.bytes.granule)} B`,
  },
  cores: { name: "Cores", box: [1, 232, 311, 139], most: run.chip.cores, counts: added(coreColumns) },
  planar: { name: "Planar engine", box: [321, 232, 98, 139], most: 1, counts: frames.planar },
};

// What a cycle went on, and the block that holds the chip up meanwhile.
const CAUSES = {
  compute: { text: "Computing" },
  descriptor: { text: "Waiting for ControlDMA to fetch and decode a task", block: "control" },
  kernel: { text: "Waiting for weights from KernelDMA", block: "kernel" },
  source: { text: "Waiting for input from TileDMASrc", block: "source" },
  operand: { text: "Waiting for operands from L2", block: "l2" },
  drain: { text: "Waiting for finished sums to leave the cores", block: "cores" },
  write: { text: "Waiting for DRAM to take the result", block: "result" },
};

const taskStarts = [0];
for (const task of run.tasks) taskStarts.push(taskStarts.at(-1) + task.cycles);
const taskAt = (elapsed) => taskStarts.findLastIndex((start) => start <= elapsed);

function drawBlock(id, name, [x, y, width, height], { middle = y + height / 2, kind = "" } = {}) {
  const group = svg("g", { id, class: `block ${kind}` },
    svg("rect", { x, y, width, height, rx: 4 }),
    svg("text", { x: x + width / 2, y: middle }, name),
    svg("text", { x: x + width / 2, y: middle + 14, class: "amount" }));
  return byId("chip").appendChild(group);
}

function drawChip() {
  for (const [key, block] of Object.entries(BLOCKS)) {
    const [, y, , height] = block.box;
    const heading = `${run.chip.cores} cores, each with KMem and ${run.chip.lanes} lanes`;
    const middle = key === "cores" ? y + 16 : y + height / 2 - (block.says ? 5 : 0);
    block.element = drawBlock(`block-${key}`, key === "cores" ? heading : block.name, block.box, { middle });
  }
  return coreColumns.map((_, core) => {
    const box = [10 + 37 * (core % 8), 264 + 51 * Math.floor(core / 8), 33, 47];
    return drawBlock(`core-${core}`, core, box, { kind: "core" });
  });
}

function timelineRow(label, counts, most, kind = "") {
  const perBar = Math.ceil(frameCount / TIMELINE_BARS);
  let path = "";
  for (let frame = 0; frame < frameCount; frame += perBar) {
    const [events, cycles] = [counts, frames.cycles].map((c) => total(c.slice(frame, frame + perBar)));
    const height = Math.min(Math.max(events / (most * cycles), 0.2), 1).toFixed(2);
    if (events) path += `M${frame} 1v-${height}h${perBar}V1z`;
  }
  const bars = svg("svg", { viewBox: `0 0 ${frameCount} 1`, preserveAspectRatio: "none", class: kind },
    svg("path", { d: path }));
  const share = kind === "stall" ? percent(total(counts) / jobCycles) : "";
  return [html("span", {}, label), bars, html("span", {}, share)];
}

function taskRow() {
  const bands = run.tasks.map(({ cycles }, task) =>
    svg("rect", { x: taskStarts[task], width: cycles, height: 1, class: task % 2 ? "odd" : "" }));
  const bars = svg("svg", { viewBox: `0 0 ${jobCycles} 1`, preserveAspectRatio: "none", class: "tasks" }, bands);
  return [html("span", {}, counted(run.tasks.length, "task")), bars, html("span")];
}

function drawTimeline() {
  const working = ["control", "kernel", "source", "l2", "cores", "planar", "result"]
    .map((key) => timelineRow(BLOCKS[key].name, BLOCKS[key].counts, BLOCKS[key].most));
  const stalls = Object.keys(CAUSES).filter((cause) => CAUSES[cause].block)
    .map((cause) => timelineRow(`stall: ${cause}`, frames[cause], 1, "stall"));
  const overflows = total(frames.saturated) ? [timelineRow("overflows", frames.saturated, 0, "bad")] : [];
  const rows = [taskRow(), ...working, ...stalls, ...overflows];
  const seek = (event) => {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    if (event.buttons) jumpTo(run.firstCycle + (jobCycles * (event.clientX - left)) / width);
  };
  const cursor = html("div", { id: "cursor", pointerdown: seek, pointermove: seek });
  cursor.style.gridRow = `1 / span ${rows.length}`;
  byId("timeline").append(...rows.flat(), cursor);
}

function light(element, share) {
  element.classList.toggle("busy", share > 0);
  element.style.setProperty("--share", run.stride === 1 ? 1 : Math.min(share, 1));
}

function showFrame(frame) {
  const cycles = frames.cycles[frame];
  const cycle = run.firstCycle + frame * run.stride;
  const causes = Object.keys(CAUSES).filter((cause) => frames[cause][frame])
    .sort((a, b) => frames[b][frame] - frames[a][frame]);
  for (const [key, { element, counts, most, says }] of Object.entries(BLOCKS)) {
    const count = counts[frame];
    light(element, key === "cores" ? 0 : count / (most * cycles));
    element.classList.toggle("awaited", CAUSES[causes[0]].block === key);
    element.lastChild.textContent = count && says ? says(count) : "";
    for (const wire of document.querySelectorAll(`[data-of=${key}]`)) wire.classList.toggle("busy", count > 0);
  }
  coreElements.forEach((element, core) => light(element, coreColumns[core][frame] / cycles));

  const told = causes.slice(0, 3).map((cause) =>
    CAUSES[cause].text + (cycles > 1 ? `: ${percent(frames[cause][frame] / cycles)}.` : "."));
  if (frames.macs[frame]) told.push(`The lanes add ${counted(frames.macs[frame], "product")}.`);
  if (frames.saturated[frame]) told.push(`Overflowed sums read out: ${number(frames.saturated[frame])}.`);
  const overflow = run.journey?.overflow;
  if (cycle <= overflow && overflow < cycle + cycles) told.push("Core 0's lane 0 overflows.");
  byId("status").textContent = told.join(" ");

  const span = cycles > 1 ? `Cycles ${cycle} to ${cycle + cycles - 1}` : `Cycle ${cycle}`;
  showWhen(span, taskAt(frame * run.stride));
  byId("scrubber").value = frame;
  byId("scrubber").setAttribute("aria-valuetext", `${span}. ${told.join(" ")}`);
  byId("cycle").value = cycle;
  byId("cursor").style.setProperty("--at", `${(100 * (frame + 0.5)) / frameCount}%`);
}

// The task's button is kept from frame to frame, so that it can be pressed during play.
function showWhen(span, task) {
  const when = byId("when");
  if (when.dataset.task !== String(task)) {
    when.dataset.task = task;
    const button = link(`task ${task}`, `Fields of task ${task}`, () => showTask(task));
    when.replaceChildren(html("strong"), " · ", button, " ", run.tasks[task].layer ?? "");
  }
  when.firstChild.textContent = span;
}

let animation = null;

function pause() {
  cancelAnimationFrame(animation);
  animation = null;
  byId("play").textContent = "Play";
}

function play() {
  const from = Number(byId("scrubber").value) % (frameCount - 1);
  const started = performance.now();
  const advance = () => {
    const frame = from + Math.floor((frameCount * (performance.now() - started)) / (1000 * PLAY_SECONDS));
    showFrame(Math.min(frame, frameCount - 1));
    if (frame < frameCount - 1) animation = requestAnimationFrame(advance);
    else pause();
  };
  byId("play").textContent = "Pause";
  advance();
}

function jumpTo(cycle) {
  pause();
  const frame = Math.floor((cycle - run.firstCycle) / run.stride);
  showFrame(Math.min(Math.max(frame, 0), frameCount - 1));
}

function cycleLink(cycle) {
  return link(cycle, `Show cycle ${cycle}`, () => {
    jumpTo(cycle);
    byId("controls").scrollIntoView();
    byId("scrubber").focus({ preventScroll: true });
  });
}

const coreElements = drawChip();
drawTimeline();
filled(byId("play"), { click: () => (animation === null ? play() : pause()) }, []);
filled(byId("scrubber"), {
  max: frameCount - 1,
  input: ({ target }) => jumpTo(run.firstCycle + target.value * run.stride),
}, []);
filled(byId("cycle"), {
  min: run.firstCycle,
  max: run.firstCycle + jobCycles - 1,
  step: run.stride,
  focus: pause,
  change: ({ target }) => jumpTo(Number(target.value)),
}, []);
byId("resolution").textContent =
  `Cycles count from power-up, as in a waveform. The doorbell rang in cycle ${run.firstCycle}.` +
  (run.stride > 1 ? ` Each step of the slider covers ${number(run.stride)} cycles.` : "");

// Opens on an overflow if there is one, or else where the chip is busiest.
const telling = [frames.saturated, frames.macs, frames.planar, frames.cycles].find(total);
jumpTo(run.journey?.overflow ?? run.firstCycle + run.stride * telling.indexOf(largest(telling)));
