// The run from left to right: its layers, what the cycles went on, and the blocks at work.

const TIMELINE_BARS = 240;
const BAND_LETTERS = 90; // about as many as fit across
const HOST_SHARE = 0.04; // of the width, for a turn of the host, whose time is not predicted

const frames = data.frames;
const jobs = data.turns.filter(({ on }) => on === "chip");

// Gives each task, frame and turn its cycles before it in its job, and its edges from 0 to 1.
function layOut() {
  const hosts = data.turns.length - jobs.length;
  const hostWidth = jobs.length ? Math.min(HOST_SHARE, 0.4 / hosts) : 1 / hosts;
  const perCycle = (1 - hosts * hostWidth) / total(data.tasks.map(({ cycles }) => cycles));
  let [left, frame] = [0, 0];
  for (const turn of data.turns) {
    turn.left = left;
    if (turn.on === "host") {
      turn.width = hostWidth;
    } else {
      turn.cycles = 0;
      for (const task of data.tasks.slice(...turn.tasks)) {
        Object.assign(task, {
          job: turn, after: turn.cycles, left: left + turn.cycles * perCycle, width: task.cycles * perCycle,
        });
        turn.cycles += task.cycles;
      }
      turn.width = turn.cycles * perCycle;
      turn.frames = [];
      for (let after = 0; after < turn.cycles; after += frames.cycles[frame++]) {
        turn.frames.push({ frame, after, left: left + after * perCycle, width: frames.cycles[frame] * perCycle });
      }
    }
    left += turn.width;
  }
}

// Stretches that belong to one layer. A turn of the host is divided evenly.
function stretches() {
  const all = [];
  for (const { on, tasks, layers, left, width } of data.turns) {
    if (on === "host") {
      const share = width / layers.length;
      layers.forEach((layer, at) => all.push({ layer, on, left: left + at * share, width: share }));
      continue;
    }
    data.tasks.slice(...tasks).forEach((task, at) => {
      if (at && all.at(-1).layer === task.layer) all.at(-1).width += task.width;
      else all.push({ layer: task.layer, on, left: task.left, width: task.width });
    });
  }
  return all;
}

// Neighbouring frames of a job, joined until they are wide enough to see.
function timelineBins() {
  return jobs.flatMap((job) => job.frames.reduce((bins, { frame, left, width }) => {
    if (!bins.length || bins.at(-1).width * TIMELINE_BARS >= 1) bins.push({ left, width: 0, frames: [] });
    bins.at(-1).width += width;
    bins.at(-1).frames.push(frame);
    return bins;
  }, []));
}

const placed = ({ left, width }) => `left: ${100 * left}%; width: ${100 * width}%`;

// `rows` are each a label, the count in each frame, and how many fit into a cycle.
// `seek` gets the place, from 0 to 1, that the pointer is at.
function drawTimeline(rows, seek) {
  const bins = timelineBins();
  const rate = (counts, bin) =>
    total(bin.frames.map((frame) => counts[frame])) / total(bin.frames.map((frame) => frames.cycles[frame]));
  const box = (bin, base, height) =>
    height ? `M${bin.left.toFixed(5)} ${(1 - base).toFixed(3)}v-${height.toFixed(3)}h${bin.width.toFixed(5)}v${height.toFixed(3)}z` : "";
  const track = (kind, paths) => svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", class: kind }, paths);

  const stacked = bins.map(() => 0);
  const causes = Object.keys(data.causes).map((cause) => svg("path", {
    class: cause,
    d: bins.map((bin, at) => {
      const share = rate(frames[cause], bin);
      stacked[at] += share;
      return box(bin, Math.max(stacked[at] - share, 0), share);
    }).join(""),
  }));
  const working = rows.map(([label, counts, most, kind = ""]) => {
    const heights = bins.map((bin) => rate(counts, bin) && clamp(rate(counts, bin) / most, 0.15, 1));
    const path = svg("path", { d: bins.map((bin, at) => box(bin, 0, heights[at])).join("") });
    return [html("span", {}, label), track(kind, path)];
  });

  const spans = stretches();
  const firsts = [];
  const band = html("div", { id: "band" }, spans.map((span, at) => {
    const { name, label } = data.layers[span.layer];
    span.element = html("div", { class: `${span.on} ${at % 2 ? "odd" : ""}`, style: placed(span), title: name },
      span.width * BAND_LETTERS > label.length ? label : "");
    firsts[span.layer] ??= span.element;
    return span.element;
  }));
  offer(firsts);

  const hosts = data.turns.filter(({ on }) => on === "host");
  const marks = html("div");
  const overlay = html("div", { id: "overlay", style: `grid-row: 1 / span ${rows.length + 2}` },
    hosts.map((turn) => html("div", { class: "host", style: placed(turn) })), marks, html("div", { id: "cursor" }));
  choiceWatchers.push(() => {
    for (const { element, layer } of spans) element.classList.toggle("chosen", layer === chosen);
    const own = spans.filter(({ layer }) => layer === chosen);
    refill(marks, own.map((span) => html("div", { class: "mark", style: placed(span) })));
  });

  const pointAt = ({ clientX, target }) => {
    const { left, width } = band.getBoundingClientRect();
    const at = (clientX - left) / width;
    const span = spans.find(({ element }) => element === target) ??
      spans.find((each) => each.left <= at && at < each.left + each.width);
    if (!span) return;
    if (span.layer !== chosen) choose(span.layer);
    if (span.on === "chip") seek(clamp(at, span.left, span.left + span.width), span.layer);
  };
  filled(byId("timeline"), { click: pointAt, pointermove: (event) => event.buttons && event.pointerType === "mouse" && pointAt(event) }, [
    html("span", {}, "Layers"), band, html("span", {}, "Time spent"), track("causes", causes), working, overlay,
  ]);

  const key = (kind, text) => html("span", {}, html("span", { class: `swatch ${kind}` }), ` ${text}`);
  filled(byId("causes"), {}, [
    Object.entries(data.causes).map(([cause, words]) => key(cause, words)),
    hosts.length ? key("host", "the host's turn, not to scale") : [],
  ]);
  reveal("time");
}
