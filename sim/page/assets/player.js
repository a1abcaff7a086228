// The block diagram, and the controls that move it through the recorded cycles.

const PLAY_SECONDS = 25;

// What a cycle went on, and the block that holds the chip up meanwhile.
const WAITS = {
  compute: { text: "Computing" },
  descriptor: { text: "Waiting for ControlDMA to fetch and decode a task", block: "control" },
  kernel: { text: "Waiting for weights from KernelDMA", block: "kernel" },
  source: { text: "Waiting for input from TileDMASrc", block: "source" },
  operand: { text: "Waiting for operands from L2", block: "l2" },
  drain: { text: "Waiting for finished sums to leave the cores", block: "cores" },
  write: { text: "Waiting for DRAM to take the result", block: "result" },
};

// `counts` has a block's events in each frame, and `most` is how many fit into a cycle.
function chipBlocks() {
  const added = (columns) => frames.cycles.map((_, frame) => total(columns.map((c) => c[frame])));
  const lines = { most: 0.4, says: (count) => `${number(count * data.bytes.line)} B` };
  const cores = Array.from({ length: data.chip.cores }, (_, core) => ({
    name: core, kind: "core", box: [10 + 37 * (core % 8), 262 + 41 * Math.floor(core / 8), 33, 37],
    most: 1, counts: frames[`core${core}`],
  }));
  return {
    dram: {
      name: "DRAM", box: [1, 1, 418, 43], ...lines,
      counts: added([frames.kernel_lines, frames.source_lines, frames.result_lines]),
    },
    control: {
      name: "ControlDMA", box: [1, 76, 98, 46], most: 1, counts: frames.words,
      says: (count) => counted(count, "word"),
    },
    kernel: { name: "KernelDMA", box: [108, 76, 98, 46], ...lines, counts: frames.kernel_lines },
    source: { name: "TileDMASrc", box: [214, 76, 98, 46], ...lines, counts: frames.source_lines },
    result: { name: "TileDMADst", box: [321, 76, 98, 46], ...lines, counts: frames.result_lines },
    registers: { name: "Registers", box: [1, 154, 98, 46], most: 1, counts: frames.words },
    l2: {
      name: "L2", box: [214, 154, 205, 46], most: 4, counts: frames.l2_granules,
      says: (count) => `${number(count * data.bytes.granule)} B`,
    },
    cores: {
      name: "Cores", box: [1, 232, 311, 159], most: cores.length, counts: added(cores.map(({ counts }) => counts)),
      heading: `${counted(cores.length, "core")}, each with KMem and ${data.chip.lanes} lanes`,
    },
    ...Object.fromEntries(cores.map((core) => [`core${core.name}`, core])),
    table: { name: "Activation table", kind: "inner", box: [10, 348, 292, 34], most: 16, counts: frames.lookups },
    planar: { name: "Planar engine", box: [321, 232, 98, 159], most: 1, counts: frames.planar },
  };
}

function drawBlock(key, { name, heading, kind = "", says, box: [x, y, width, height] }) {
  const middle = heading ? y + 15 : y + height / 2 - (says ? 5 : 0);
  return byId("chip").appendChild(svg("g", { id: `block-${key}`, class: `block ${kind}` },
    svg("rect", { x, y, width, height, rx: 4 }),
    svg("text", { x: x + width / 2, y: middle }, heading ?? name),
    svg("text", { x: x + width / 2, y: middle + 14, class: "amount" })));
}

const blocks = data.stride ? chipBlocks() : {};
const stops = []; // of the slider: each frame, and each job's end, which has no frame
let now = 0; // the cycle that the controls and the diagram show
let animation = null;

const firstCycle = (task) => data.tasks[task].job.doorbell + data.tasks[task].after;
const followed = data.journey?.stages.flatMap(({ events }) => events) ?? [];

function activity({ frame, job, closing }) {
  const name = jobs.length > 1 ? job.title : "The job";
  if (frame === undefined) {
    const next = job === jobs.at(-1) ? "" : " The host takes its turn, and then starts the next job.";
    return { told: [`${name} is done, after ${counted(job.cycles, "cycle")}: the chip has raised its interrupt.${next}`] };
  }
  if (closing) return { told: ["The last task has ended, and the chip is about to raise its interrupt."] };
  const cycles = frames.cycles[frame];
  const causes = Object.keys(WAITS).filter((cause) => frames[cause][frame])
    .sort((a, b) => frames[b][frame] - frames[a][frame]);
  const told = causes.slice(0, 3).map((cause) =>
    WAITS[cause].text + (cycles > 1 ? `: ${percent(frames[cause][frame] / cycles)}.` : "."));
  if (frames.macs[frame]) told.push(`The lanes add ${counted(frames.macs[frame], "product")}.`);
  if (frames.saturated[frame]) told.push(`Overflowed sums read out: ${number(frames.saturated[frame])}.`);
  return { told, awaited: WAITS[causes[0]].block };
}

// A frame may cover many cycles and several tasks, so the cycle is kept exactly, and names the task.
function show(cycle) {
  now = clamp(Math.round(cycle), stops[0].cycle, stops.at(-1).cycle);
  const position = stops.findLastIndex((stop) => stop.cycle <= now);
  const { frame, job, cycle: first } = stops[position];
  const cycles = frames.cycles[frame] ?? 1;
  const { told, awaited } = activity(stops[position]);
  const events = followed.filter(([at]) => at === now);

  for (const [key, { element, counts, most, says }] of Object.entries(blocks)) {
    const count = counts[frame] ?? 0;
    const isFollowed = events.some(([, , block]) => block === key);
    element.classList.toggle("busy", isFollowed || (count > 0 && key !== "cores"));
    element.classList.toggle("followed", isFollowed);
    element.classList.toggle("awaited", key === awaited);
    element.style.setProperty("--share", cycles === 1 || isFollowed ? 1 : Math.min(count / (most * cycles), 1));
    element.lastChild.textContent = count && says ? says(count) : "";
    for (const wire of document.querySelectorAll(`[data-of=${key}]`)) wire.classList.toggle("busy", count > 0);
  }
  for (const each of document.querySelectorAll(".event")) each.classList.toggle("now", each.dataset.cycle === String(now));

  if (cycles > 1) told.unshift(`The diagram sums cycles ${first} to ${first + cycles - 1}.`);
  refill(byId("status"), told.join(" "), events.map(([, text]) => html("span", { class: "retold" }, ` ${text}`)));
  const [start, end] = job.tasks;
  showWhen(frame === undefined ? null : start + data.tasks.slice(start, end).findLastIndex(({ after }) => job.doorbell + after <= now));
  byId("scrubber").value = position;
  byId("scrubber").setAttribute("aria-valuetext", `Cycle ${now}. ${told.join(" ")}`);
  byId("cycle").value = now;
  byId("cursor").style.left = `${100 * (job.left + job.width * Math.min((now - job.doorbell) / job.cycles, 1))}%`;
}

// The task's button is kept from frame to frame, so that it can be pressed during play.
function showWhen(task) {
  const when = byId("when");
  if (when.dataset.task !== String(task)) {
    when.dataset.task = task;
    const label = data.layers[data.tasks[task]?.layer]?.label;
    refill(when, html("strong"), " · ",
      task === null ? "done" : [taskLink(task, `task ${task}`), label === `task ${task}` ? "" : ` of ${label}`]);
  }
  when.firstChild.textContent = `Cycle ${now}`;
}

function halt() {
  cancelAnimationFrame(animation);
  animation = null;
  byId("play").textContent = "Play";
}

function jumpTo(cycle) {
  halt();
  show(cycle);
  remember("cycle", now);
}

function play() {
  const from = Number(byId("scrubber").value) % (stops.length - 1);
  const started = performance.now();
  const advance = () => {
    const position = from + Math.floor((stops.length * (performance.now() - started)) / (1000 * PLAY_SECONDS));
    if (position >= stops.length - 1) return jumpTo(stops.at(-1).cycle);
    show(stops[position].cycle);
    animation = requestAnimationFrame(advance);
  };
  byId("play").textContent = "Pause";
  advance();
}

function cycleLink(cycle) {
  return link(cycle, `Show cycle ${cycle}`, () => {
    jumpTo(cycle);
    byId("diagram").scrollIntoView({ block: "nearest" });
  });
}

// To the cycle at a place on the timeline, among those of the layer that was pointed at.
function seek(at, layer) {
  const { tasks } = data.layers[layer];
  const task = tasks.findLast((each) => data.tasks[each].left <= at) ?? tasks[0];
  const { left, width, cycles } = data.tasks[task];
  jumpTo(firstCycle(task) + clamp(Math.floor((cycles * (at - left)) / width), 0, cycles - 1));
}

function drawPlayer() {
  for (const [key, block] of Object.entries(blocks)) block.element = drawBlock(key, block);
  jobs.forEach((job, at) => {
    job.doorbell = data.doorbells[at];
    // The counters give every cycle without a task to the descriptors, even those after the last.
    const last = job.frames.findLastIndex(({ frame }) => frames.descriptor[frame] < frames.cycles[frame]);
    job.frames.forEach(({ frame, after }, index) =>
      stops.push({ frame, job, cycle: job.doorbell + after, closing: index > last }));
    stops.push({ job, cycle: job.doorbell + job.cycles });
  });

  filled(byId("play"), { click: () => (animation === null ? play() : jumpTo(now)) });
  filled(byId("scrubber"), {
    max: stops.length - 1,
    input: ({ target }) => {
      halt();
      show(stops[target.value].cycle);
    },
    change: () => jumpTo(now),
  });
  filled(byId("cycle"), {
    min: stops[0].cycle,
    max: stops.at(-1).cycle,
    focus: () => animation !== null && jumpTo(now),
    change: ({ target }) => jumpTo(target.value === "" ? now : target.valueAsNumber),
  });
  byId("resolution").textContent =
    `Cycles count from power-up, as in a waveform. The doorbell first rang in cycle ${stops[0].cycle}.` +
    (data.stride > 1 ? ` Each step of the slider covers ${number(data.stride)} cycles.` : "");

  const ofChosen = () => data.layers[chosen]?.tasks.slice(0, 1).map(firstCycle)[0];
  addEventListener("choose", () => ofChosen() !== undefined && jumpTo(ofChosen()));

  // Unless the address says otherwise, it opens on an overflow, or else where the chip is busiest.
  const telling = [frames.saturated, frames.macs, frames.planar, frames.cycles].find(total);
  const busiest = telling.indexOf(largest(telling));
  const opening = data.journey?.overflow ?? stops.find(({ frame }) => frame === busiest).cycle;
  addressWatchers.push((entries) => {
    halt();
    show(parseInt(entries.get("cycle")) || (ofChosen() ?? opening));
  });
  reveal("player");
}
