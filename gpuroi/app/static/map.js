// The labelling page's map: the current model over any slide, and clicks where it is wrong.

import { LayerSwitches } from "./layers.js";
import { List } from "./list.js";
import { byId, counted, request, toast } from "./page.js";
import { Pen } from "./pen.js";

export class MapView {
  isShown = false;
  #slide = null;
  #number = 0;
  #state = null;
  #undoing = [];

  constructor(viewer, names, tab, onChange) {
    Object.assign(this, { viewer, tab, onChange });
    this.switches = new LayerSwitches(() => this.#showLayers(), "Outlines");
    this.pen = new Pen(viewer, {
      add: async (label, [point]) => {
        const id = await this.#correct(this.#number, label, point);
        this.#undoing.push(() => this.#save("undo", { tab, square: id }));
      },
      remove: async ({ id, label, box, is_asked }) => {
        const [number, middle] = [this.#number, [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2]];
        await this.#save("undo", { tab, square: id });
        this.#undoing.push(() =>
          is_asked ? this.#save("answer", { tab, square: id, label }) : this.#correct(number, label, middle),
        );
      },
    });
    const describe = (number) => {
      const count = this.#state?.slide_counts[number];
      return { name: names[number], value: count ? counted(count, "answer") : "" };
    };
    this.list = new List(describe, (number) => this.show(number));
    const matches = (number) => names[number].toLowerCase().includes(byId("filter").value.toLowerCase());
    byId("filter").oninput = () => this.list.fill([...names.keys()].filter(matches));
    this.list.fill([...names.keys()]);
  }

  get keys() {
    const z = () => (this.#undoing.length ? this.#undoing.pop()() : toast("Nothing to undo"));
    return { ...this.switches.keys, ...this.pen.keys, ...this.list.keys, z };
  }

  setShown(isShown) {
    this.isShown = isShown;
    this.#slide = null;
    this.pen.offer(isShown ? this.#state.classes : []);
    this.switches.show([]);
    this.viewer.fetchAhead([]);
    this.viewer.show(null);
  }

  async show(number = this.#number) {
    this.list.select((this.#number = number));
    const slide = await request(`slide/${number}`);
    if (number !== this.#number || !this.isShown) return;
    [this.#slide, this.pen.marks] = [slide, []];
    byId("map-name").textContent = slide.name;
    const home = () => this.viewer.framing(slide.tissue ?? [0, 0, slide.width, slide.height]);
    this.viewer.show(slide.problem ? null : this.#scene(), home);
    this.#showLayers();
    await this.#loadMarks();
  }

  take(state) {
    const before = this.#state;
    this.#state = state;
    if (!this.isShown) return;
    if (state.classes.length !== before.classes.length) this.pen.offer(state.classes);
    this.list.refresh();
    if (this.#slide && state.model?.version !== before.model?.version) this.#showLayers();
  }

  decorate(context) {
    this.pen.draw(context);
  }

  #scene() {
    const { model } = this.#state;
    return this.switches.scene({ ...this.#slide, overlays: model?.overlays ?? [] }, model?.version);
  }

  #showLayers() {
    const { model, status } = this.#state;
    this.switches.show(model?.overlays ?? []);
    this.viewer.changeLayers(this.#scene());
    this.viewer.say(
      this.#slide.problem ??
        (model ? null : `There is no model yet: ${status.needs ?? "it is being fitted"}.`),
    );
  }

  async #loadMarks() {
    const number = this.#number;
    const { marks } = await request(`marks/${number}`);
    if (number === this.#number) this.pen.marks = marks;
    this.viewer.redraw();
  }

  async #correct(slide, label, [x, y]) {
    return (await this.#save("correct", { slide, label, x, y })).id;
  }

  async #save(path, body) {
    const answer = await request(path, body);
    await Promise.all([this.#loadMarks(), this.onChange()]);
    return answer;
  }
}
