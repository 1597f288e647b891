// What is drawn over a slide: a switch and a legend for each overlay, and their opacity.
//
// An overlay is { name, path, legend }, or has a `ramp` and `classes` to choose from. It may be a `fill`.

import { byId, css, element, hasChanged, keyButton, swatch } from "./page.js";

const FILL_OPACITY = 0.6; // At the slider's end, so that some tissue always shows through.
const KEYS = { outlines: "o", heat: "p", grades: "c", untaught: "n", zones: "b" };

// Both hold from slide to slide.
const switchedOn = new Set(["Outlines", "Cells", "Untaught", "Zones"]);
let chosenClass = null;

const placeIn = (classes) => Math.max(0, classes.indexOf(chosenClass));

export function tissueLayer({ number, version }) {
  return { path: `pixels/${number}`, isTissue: true, finest: 0, opacity: 1, version };
}

/** Those that can be seen, from the bottom up. */
export function layersOf(slide) {
  const layers = (slide.overlays ?? []).map((overlay) => ({
    version: slide.version,
    ...overlay,
    path: `${overlay.path}/${slide.number}${overlay.classes ? `/${placeIn(overlay.classes)}` : ""}`,
    finest: -6,
    opacity: (byId("opacity").value / 100) * (overlay.fill ? FILL_OPACITY : 1),
  }));
  layers.sort((one, other) => Boolean(other.fill) - Boolean(one.fill));
  return [tissueLayer(slide), ...layers.filter(({ name, opacity }) => switchedOn.has(name) && opacity)];
}

function legendOf({ path, legend, ramp, classes }, onChange) {
  const mark = ["outlines", "untaught", "zones"].includes(path) ? "i.line" : "i.swatch";
  if (legend) return legend.map(([name, color]) => element("span", {}, swatch(color, mark), name));
  const onchange = (event) => {
    chosenClass = event.target.value;
    onChange();
  };
  const options = classes.map((name, place) => new Option(name, name, false, place === placeIn(classes)));
  const choice = options[1] ? element("select", { onchange, ariaLabel: "Class" }, ...options) : classes[0];
  const bar = element("i.ramp", { style: `background: linear-gradient(to right, ${ramp.map(css)})` });
  return [element("span", {}, choice), element("span", {}, "0", bar, "1")];
}

export function showSwitches(overlays, onChange) {
  if (!hasChanged("switches", [overlays, ...switchedOn])) return;
  const switches = overlays.map(({ name, path }) => {
    const onclick = () => {
      if (!switchedOn.delete(name)) switchedOn.add(name);
      showSwitches(overlays, onChange);
      onChange();
    };
    return keyButton({ name, key: KEYS[path] }, { onclick, ariaPressed: switchedOn.has(name) });
  });
  const shown = overlays.filter(({ name }) => switchedOn.has(name));
  byId("layers").hidden = !overlays.length;
  byId("switches").replaceChildren(...switches);
  byId("legend").replaceChildren(...shown.map((own) => element("div", {}, ...legendOf(own, onChange))));
}
