// The switches for what is drawn over a slide, and their opacity.

import { byId, css, element } from "./page.js";

const HEAT_OPACITY = 0.6; // At the slider's end, so that some tissue always shows through.

/** The first layer of a scene. */
export function slideLayer({ number, version }) {
  return { path: `pixels/${number}`, finest: 0, opacity: 1, version };
}

/**
 * A slide's `overlays` are each { name, key, path, legend }, and may be a `fill` or have `classes` to choose
 * from. A switch holds from slide to slide.
 */
export class LayerSwitches {
  #isOn;
  #overlays = [];
  #chosenClass = null;
  #shown = "";

  constructor(onChange, ...switchedOn) {
    this.onChange = onChange;
    this.#isOn = new Set(switchedOn);
    byId("opacity").oninput = onChange;
  }

  get keys() {
    return Object.fromEntries(this.#overlays.map(({ key, name }) => [key, () => this.#toggle(name)]));
  }

  #toggle(name) {
    if (!this.#isOn.delete(name)) this.#isOn.add(name);
    this.onChange();
  }

  #place(overlay) {
    return Math.max(0, overlay.classes.indexOf(this.#chosenClass));
  }

  scene(slide, version = slide.version) {
    const opacity = byId("opacity").valueAsNumber / 100;
    const layers = slide.overlays.map((overlay) => ({
      ...overlay,
      path: `${overlay.path}/${slide.number}${overlay.classes ? `/${this.#place(overlay)}` : ""}`,
      finest: -6,
      opacity: this.#isOn.has(overlay.name) * opacity * (overlay.fill ? HEAT_OPACITY : 1),
      version,
    }));
    layers.sort((one, other) => Boolean(other.fill) - Boolean(one.fill));
    return { ...slide, layers: [slideLayer(slide), ...layers] };
  }

  show(overlays) {
    // A list that is replaced would lose the focus, and pass its arrow keys on.
    if (this.#shown === (this.#shown = JSON.stringify([overlays, ...this.#isOn]))) return;
    this.#overlays = overlays;
    byId("layers").hidden = !overlays.length;
    byId("switches").replaceChildren(
      ...overlays.map(({ name, key }) => {
        const properties = { onclick: () => this.#toggle(name), ariaPressed: this.#isOn.has(name) };
        return element("button", properties, element("kbd", {}, key.toUpperCase()), name);
      }),
    );
    const shown = overlays.filter(({ name }) => this.#isOn.has(name));
    byId("legend").replaceChildren(...shown.map((overlay) => element("div", {}, ...this.#legend(overlay))));
  }

  #legend(overlay) {
    if (!overlay.classes) {
      return overlay.legend.map(([name, color]) => {
        const mark = element(overlay.path === "outlines" ? "i.line" : "i.swatch");
        mark.style.background = css(color);
        return element("span", {}, mark, name);
      });
    }
    const ramp = element("i.ramp");
    ramp.style.background = `linear-gradient(to right, ${overlay.legend.map(css)})`;
    const onchange = (event) => {
      this.#chosenClass = event.target.value;
      this.onChange();
    };
    const options = overlay.classes.map(
      (name, place) => new Option(name, name, false, place === this.#place(overlay)),
    );
    const choice = options[1]
      ? element("select", { onchange, ariaLabel: "Class" }, ...options)
      : overlay.classes[0];
    return [element("span", {}, choice), element("span", {}, "0", ramp, "1")];
  }
}
