// The labelling page's map: the current model over any slide, and clicks where it is wrong.

import { LayerSwitches } from "./layers.js";
import { List } from "./list.js";
import { byId, counted, request } from "./page.js";
import { Pen } from "./pen.js";

export class MapView {
  isShown = false;
  #slide = null;
  #number = 0;
  #state = null;

  constructor(viewer, names, onChange) {
    this.viewer = viewer;
    this.switches = new LayerSwitches(() => this.#showLayers(), "Outlines");
    this.pen = new Pen(viewer, onChange, { draws: false });
    const describe = (number) => {
      const count = this.#state?.slide_counts[number];
      const about = this.#state?.unscored.includes(number) ? "not in the score yet" : "";
      return { name: names[number], about, value: count ? counted(count, "answer") : "" };
    };
    this.list = new List(describe, (number) => this.show(number));
    const matches = (number) => names[number].toLowerCase().includes(byId("filter").value.toLowerCase());
    byId("filter").oninput = () => this.list.fill([...names.keys()].filter(matches));
    this.list.fill([...names.keys()]);
  }

  get keys() {
    return { ...this.switches.keys, ...this.pen.keys, ...this.list.keys };
  }

  setShown(isShown) {
    this.isShown = isShown;
    this.#slide = null;
    this.pen.load(null);
    this.pen.offer(isShown ? this.#state.classes : []);
    this.switches.show([]);
    this.viewer.fetchAhead([]);
    this.viewer.show(null);
  }

  async show(number = this.#number) {
    this.list.select((this.#number = number));
    const slide = await request(`slide/${number}`);
    if (number !== this.#number || !this.isShown) return;
    if (this.#slide?.problem || this.#slide?.number !== number) {
      this.#slide = slide;
      byId("map-name").textContent = slide.name;
      const home = () => this.viewer.framing(slide.tissue ?? [0, 0, slide.width, slide.height]);
      this.viewer.show(slide.problem ? null : this.#scene(), home);
      this.#showLayers();
    }
    await this.pen.load(number);
  }

  take(state) {
    const before = this.#state;
    this.#state = state;
    if (!this.isShown) return;
    if (JSON.stringify(state.classes) !== JSON.stringify(before.classes)) this.pen.offer(state.classes);
    this.list.refresh();
    if (this.#slide && state.model?.version !== before.model?.version) this.#showLayers();
  }

  #scene() {
    const { model } = this.#state;
    return this.switches.scene({ ...this.#slide, overlays: model?.overlays ?? [] }, model?.version);
  }

  #showLayers() {
    const { model } = this.#state;
    this.switches.show(model?.overlays ?? []);
    this.viewer.changeLayers(this.#scene());
    this.viewer.say(this.#slide.problem ?? (model ? null : "There is no model to show yet."));
  }
}
