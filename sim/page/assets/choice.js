// The chosen layer, which every view marks, and the address that keeps it.

let chosen = null; // an index into `data.layers`
const choiceWatchers = [];
const addressWatchers = [];

const address = () => new URLSearchParams(location.hash.slice(1));

function remember(key, value) {
  if (location.protocol === "about:") return; // a notebook's frame has no address
  const entries = address();
  if (value === null) entries.delete(key);
  else entries.set(key, value);
  history.replaceState(null, "", `#${entries}`);
}

function mark(layer) {
  chosen = layer;
  for (const watcher of choiceWatchers) watcher(layer);
}

function choose(layer) {
  mark(layer);
  remember("layer", data.layers[layer]?.name ?? null);
  dispatchEvent(new Event("choose"));
}

function followAddress() {
  const read = () => {
    const layer = data.layers.findIndex(({ name }) => name === address().get("layer"));
    mark(layer < 0 ? null : layer);
    for (const watcher of addressWatchers) watcher(address());
  };
  read();
  addEventListener("hashchange", read);
  addEventListener("pageshow", read); // a browser may have put old values back into the controls
}

// Makes one view's elements, by layer, into one stop for Tab, within which the arrow keys choose.
// `order` gives the layers as the view shows them.
function offer(elements, order = () => [...elements.keys()].filter((layer) => elements[layer])) {
  const keydown = (layer) => (event) => {
    const layers = order();
    const at = layers.indexOf(layer);
    const to = {
      ArrowLeft: at - 1, ArrowUp: at - 1, ArrowRight: at + 1, ArrowDown: at + 1,
      Home: 0, End: layers.length - 1, Enter: at, " ": at,
    }[event.key];
    if (to === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    choose(layers[clamp(to, 0, layers.length - 1)]);
    elements[chosen].focus();
  };
  elements.forEach((element, layer) => filled(element, {
    role: "button", "data-layer": layer, "aria-label": data.layers[layer].name, keydown: keydown(layer),
  }));
  choiceWatchers.push(() => {
    const stop = elements[chosen] ? chosen : order()[0];
    elements.forEach((element, layer) =>
      filled(element, { "aria-pressed": layer === chosen, tabindex: layer === stop ? 0 : -1 }));
  });
}

addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && !document.querySelector("dialog[open]")) choose(null);
});
