// The table of layers, the roofline and the energy.

function drawLayers() {
  const headings = Object.keys(run.layers[0].cells);
  const rows = run.layers.map(({ cells: { Layer, ...others }, tasks }) => {
    const buttons = tasks.flatMap((task) => [link(task, `Fields of task ${task}`, () => showTask(task)), " "]);
    return html("tr", {}, cells([Layer[1], buttons, ...Object.values(others).map(([, text]) => text)]));
  });

  function sortBy(heading, header) {
    const key = (index) => run.layers[index].cells[heading][0];
    const before = header.getAttribute("aria-sort");
    const isAmount = heading !== "Layer" && typeof key(0) === "number";
    const rising = before ? before === "descending" : !isAmount;
    const order = [...rows.keys()].sort((a, b) => ((key(a) > key(b)) - (key(a) < key(b))) * (rising ? 1 : -1));
    for (const each of header.parentNode.children) each.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", rising ? "ascending" : "descending");
    filled(byId("layers").querySelector("tbody"), {}, order.map((index) => rows[index]));
  }

  const [first, ...rest] = headings.map((heading) =>
    html("button", { type: "button", click: ({ target }) => sortBy(heading, target.parentNode) }, heading));
  byId("layers").append(table([first, "Tasks", ...rest], rows));
  first.parentNode.setAttribute("aria-sort", "ascending");
}

// Whole decades that cover `values`, mapped onto the pixels from `start` to `end`.
function logAxis(values, start, end) {
  const [low, high] = [Math.floor(Math.log10(smallest(values))), Math.ceil(Math.log10(largest(values)))];
  const place = (value) => start + ((end - start) * (Math.log10(value) - low)) / (high - low);
  const decades = Array.from({ length: high - low + 1 }, (_, step) => Number(`1e${low + step}`));
  return { place, decades };
}

function drawRoofline() {
  const { tops, gbps } = run.roofline;
  const ridge = (1000 * tops) / gbps;
  const roof = (intensity) => Math.min(tops, (intensity * gbps) / 1000);
  const short = (value) => number(Number(value.toPrecision(3)));
  const points = run.layers.filter((layer) => layer.tops > 0);
  const [left, right, top, bottom] = [62, 400, 10, 220];
  const x = logAxis([ridge / 20, 2 * ridge, ...points.map((each) => each.intensity)], left, right);
  const y = logAxis([roof(x.decades[0]), 2 * tops, ...points.map((each) => each.tops)], bottom, top);
  const corners = [x.decades[0], ridge, x.decades.at(-1)];
  const sparse = (decades) => decades.filter((_, index) => decades.length < 8 || index % 2 === 0);

  const about = `Each dot is a layer that multiplies. Below ${short(ridge)} operations a byte, DRAM's ` +
    `${short(gbps)} GB/s limit it; above that, the FP16 lanes' ${short(tops)} TOP/s do.`;
  const explain = (text) => () => (byId("pointed").textContent = text);
  const dot = ({ cells: { Layer, Share }, tasks, intensity, tops: speed }) => {
    const text = `${Layer[1]}: ${speed.toPrecision(3)} TOP/s at ${short(intensity)} operations a byte.`;
    return svg("circle", {
      cx: x.place(intensity), cy: y.place(speed), r: 3 + 6 * Math.sqrt(Share[0]), role: "img",
      "aria-label": text, pointerenter: explain(text), pointerleave: explain(about),
      click: () => showTask(tasks[0]),
    });
  };
  filled(byId("roofline"), {}, [
    x.decades.map((at) => svg("path", { class: "grid", d: `M${x.place(at)} ${top}V${bottom}` })),
    y.decades.map((at) => svg("path", { class: "grid", d: `M${left} ${y.place(at)}H${right}` })),
    sparse(x.decades).map((at) => svg("text", { x: x.place(at), y: bottom + 12 }, at)),
    sparse(y.decades).map((at) => svg("text", { x: left - 5, y: y.place(at), class: "end" }, at)),
    svg("text", { x: (left + right) / 2, y: bottom + 31 }, "operations per byte of DRAM traffic"),
    svg("text", { transform: `translate(7 ${(top + bottom) / 2}) rotate(-90)` }, "TOP/s"),
    svg("polyline", { points: corners.map((at) => `${x.place(at)},${y.place(roof(at))}`).join(" ") }),
    points.map(dot),
  ]);
  explain(about)();
}

function drawEnergy() {
  const most = largest(run.energy.map(([, joules]) => joules));
  for (const [name, joules, text] of run.energy) {
    const bar = html("span", { class: "bar", style: `width: ${(100 * joules) / most}%` });
    byId("energy").append(html("span", {}, name), bar, html("span", {}, text));
  }
}

drawLayers();
drawRoofline();
drawEnergy();
