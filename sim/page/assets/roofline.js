// Each layer's speed against the operations that it gets out of a byte.

// Maps `values`, from the decade below them on, onto the pixels from `start` to `end`.
function logAxis(values, start, end) {
  const [low, high] = [Math.floor(Math.log10(smallest(values))), Math.log10(2 * largest(values))];
  const decades = Array.from({ length: Math.floor(high) - low + 1 }, (_, step) => Number(`1e${low + step}`));
  const every = Math.ceil((30 * decades.length) / Math.abs(end - start));
  return {
    decades,
    labelled: decades.filter((_, step) => step % every === 0),
    place: (value) => start + ((end - start) * (Math.log10(value) - low)) / (high - low),
    value: (place) => 10 ** (low + ((high - low) * (place - start)) / (end - start)),
  };
}

// Returns a function that gives the nearest place to a wanted one which `allows` a dot and is free.
function spreader(gap, allows) {
  const taken = new Map();
  const cell = (x, y) => `${Math.floor(x / gap)} ${Math.floor(y / gap)}`;
  const isFree = (x, y) => [-gap, 0, gap].every((dx) => [-gap, 0, gap].every((dy) =>
    (taken.get(cell(x + dx, y + dy)) ?? []).every(([a, b]) => Math.hypot(a - x, b - y) >= gap)));
  const reached = new Map(); // how far the spiral round each cell has been searched
  return (wantedX, wantedY) => {
    const home = cell(wantedX, wantedY);
    for (let turn = reached.get(home) ?? 0; turn < 20000; turn++) {
      const [distance, angle] = [0.25 * gap * Math.sqrt(turn), 2.4 * turn];
      const [x, y] = [wantedX + distance * Math.cos(angle), wantedY + distance * Math.sin(angle)];
      if ((turn && !allows(x, y)) || !isFree(x, y)) continue;
      taken.set(cell(x, y), [...(taken.get(cell(x, y)) ?? []), [x, y]]);
      reached.set(home, turn);
      return [x, y];
    }
    return [wantedX, wantedY];
  };
}

function drawRoofline() {
  const plot = byId("roofline");
  const { tops: floatTops, integerTops, gbps } = data.roof;
  const seconds = (layer) => data.layers[layer].cells.Time[0];
  const plotted = [...data.layers.keys()].filter((layer) => data.layers[layer].point).sort((a, b) => seconds(b) - seconds(a));
  const shelved = [...data.layers.keys()].filter((layer) => !data.layers[layer].point);
  const points = plotted.map((layer) => data.layers[layer].point);
  const tops = points.some((point) => point.tops > floatTops) ? integerTops : floatTops;
  const roof = (intensity, most = tops) => Math.min(most, (intensity * gbps) / 1000);
  const ridge = (most) => (1000 * most) / gbps;

  const about = "No layer can pass the roof. Under its slope DRAM is the limit, and under its flat part the lanes " +
    "are. A dot that would hide another is moved aside, with a line to its place.";
  const explain = (layer) => {
    const { label, point } = data.layers[layer] ?? {};
    byId("pointed").textContent = label === undefined ? about : `${label}: ${point?.text ?? "the lanes multiply nothing for it."}`;
  };
  const dots = data.layers.map(({ point, tasks }, layer) => svg("circle", {
    class: point ? "dot" : tasks.length ? "idle" : "host",
    pointerenter: () => explain(layer), pointerleave: () => explain(chosen),
  }));
  const backdrop = svg("g");
  const ring = svg("circle", { class: "ring" });
  const centre = (dot) => [dot.cx.baseVal.value, dot.cy.baseVal.value];

  // A finger is wider than a dot, so a touch nearby will do.
  const click = ({ clientX, clientY, target }) => {
    const { left, top } = plot.getBoundingClientRect();
    const distances = dots.map(centre).map(([x, y]) => Math.hypot(left + x - clientX, top + y - clientY));
    if (dots.includes(target)) choose(dots.indexOf(target));
    else if (smallest(distances) < 24) choose(distances.indexOf(smallest(distances)));
  };
  filled(plot, { click }, [backdrop, dots, ring]);
  offer(dots);

  function encircle() {
    ring.style.display = chosen === null ? "none" : "";
    if (chosen === null) return;
    const [cx, cy] = centre(dots[chosen]);
    filled(ring, { cx, cy, r: dots[chosen].r.baseVal.value + 4 });
  }

  function draw() {
    const width = plot.getBoundingClientRect().width;
    if (!width) return;
    const [left, right, top, bottom] = [52, width - 16, 8, 230];
    const radius = clamp(Math.sqrt(((right - left) * (bottom - top)) / (40 * points.length)), 1.5, 5);
    const x = logAxis([ridge(tops) / 10, 4 * ridge(tops), ...points.map((each) => each.intensity)], left, right);
    const y = logAxis([roof(x.decades[0]), 1.5 * tops, ...points.map((each) => each.tops)], bottom, top);
    const roofOf = (most, kind) => svg("polyline", {
      class: kind,
      points: [x.decades[0], ridge(most), x.value(right)].map((at) => `${x.place(at)},${y.place(roof(at, most))}`).join(" "),
    });
    const lanesLabel = (most, kind) =>
      svg("text", { x: right - 4, y: y.place(most) - 9, class: "end" }, `${kind} lanes: ${short(most)} TOP/s`);

    const spread = spreader(2 * radius + 1, (a, b) =>
      left <= a && a <= right && b <= bottom && b - radius >= y.place(roof(x.value(a))));
    const leaders = plotted.map((layer, at) => {
      const wanted = [x.place(points[at].intensity), y.place(points[at].tops)];
      const [cx, cy] = spread(...wanted);
      filled(dots[layer], { cx, cy, r: radius });
      return `M${wanted}L${cx},${cy}`;
    });

    const [pitch, shelf] = [shelved.length > 100 ? 10 : 16, bottom + 52];
    const perRow = Math.max(Math.floor((right - left) / pitch), 1);
    shelved.forEach((layer, at) => filled(dots[layer], {
      cx: left + pitch * ((at % perRow) + 0.5), cy: shelf + 18 + pitch * Math.floor(at / perRow), r: pitch / 3.2,
    }));
    plot.setAttribute("height", shelved.length ? shelf + 14 + pitch * Math.ceil(shelved.length / perRow) : bottom + 42);

    const [slopeX, slopeY] = [x.place(x.decades[0]), y.place(roof(x.decades[0]))];
    const slope = (180 / Math.PI) * Math.atan2(y.place(tops) - slopeY, x.place(ridge(tops)) - slopeX);
    const compact = (value) => value.toLocaleString("en", { notation: value < 1e-3 ? "scientific" : "compact" });
    refill(backdrop,
      x.decades.map((at) => svg("path", { class: "grid", d: `M${x.place(at)} ${top}V${bottom}` })),
      y.decades.map((at) => svg("path", { class: "grid", d: `M${left} ${y.place(at)}H${right}` })),
      x.labelled.map((at) => svg("text", { x: x.place(at), y: bottom + 12 }, compact(at))),
      y.labelled.map((at) => svg("text", { x: left - 5, y: y.place(at), class: "end" }, compact(at))),
      svg("text", { x: (left + right) / 2, y: bottom + 31 }, "operations per byte of DRAM traffic in its time"),
      svg("text", { transform: `translate(7 ${(top + bottom) / 2}) rotate(-90)` }, "TOP/s"),
      svg("text", { x: 10, y: -12, class: "start", transform: `translate(${slopeX} ${slopeY}) rotate(${slope})` },
        `DRAM: ${short(gbps)} GB/s`),
      roofOf(tops, "roof"),
      tops > floatTops ? [lanesLabel(tops, "INT8"), roofOf(floatTops, "lower")] : lanesLabel(tops, "FP16"),
      svg("path", { class: "leaders", d: leaders.join("") }),
      shelved.length ? svg("text", { x: left, y: shelf, class: "start" }, "Layers that multiply nothing on the chip:") : []);
    encircle();
  }

  reveal("roof");
  draw();
  addEventListener("resize", draw);
  choiceWatchers.push(explain, encircle);
}
