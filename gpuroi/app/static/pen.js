// Correcting a map: a slide's marks, a pen for each class, and an eraser.
//
// A mark is { label, rings }, in level-0 pixels. What a later mark covers is already cut away.

import { byId, classButton, css, latest, save } from "./page.js";
import { corners, outline } from "./viewer.js";

const ERASER = Symbol("eraser");
const OTHER_COLOR = [255, 255, 255];

export class Pen {
  marks = [];
  #slide = null;
  #classes = [];
  #held = null;
  #undoneBox = null;

  /** With `draws`, a drag makes an outline. Without, it moves the slide. */
  constructor(viewer, onChange, { draws }) {
    Object.assign(this, { viewer, onChange, draws });
  }

  get keys() {
    const pens = this.#classes.map(({ name, key }) => [key, () => this.take(name)]);
    return { ...Object.fromEntries(pens), e: () => this.take(ERASER), escape: () => this.take(null) };
  }

  offer(classes) {
    this.#classes = classes;
    this.#hold(this.#held === ERASER || classes.some(({ name }) => name === this.#held) ? this.#held : null);
  }

  /** Taking the pen that is held puts it down. */
  take(pen) {
    this.#hold(pen === this.#held ? null : pen);
  }

  #hold(pen) {
    this.#held = this.#classes.length ? pen : null;
    const buttons = this.#classes.map((own) =>
      classButton(own, { onclick: () => this.take(own.name), ariaPressed: own.name === pen }),
    );
    const erasing = { onclick: () => this.take(ERASER), ariaPressed: pen === ERASER };
    byId("pens").replaceChildren(...buttons, classButton({ name: "Erase", key: "e" }, erasing));
    const add = (points) => this.#save("mark", { label: pen, points });
    const marking = { click: (point) => add([point]), drawn: this.draws && add };
    const eraser = { click: (point) => this.#save("erase", { point }) };
    this.viewer.tool = this.#held && (pen === ERASER ? eraser : marking);
    this.viewer.canvas.classList.toggle("marking", Boolean(this.#held));
  }

  /** Fetch the marks of the slide with this number, or of the same one again. With null, show none. */
  async load(slide = this.#slide) {
    if (slide !== this.#slide) [this.#slide, this.marks, this.#undoneBox] = [slide, [], null];
    if (slide !== null) this.#takeMarks(slide, await latest(`marks/${slide}`));
  }

  /** Show where a mark was taken back or has come back. */
  pointAt(box) {
    this.#undoneBox = box;
    this.viewer.reveal(box);
  }

  #takeMarks(slide, { marks }) {
    if (slide !== this.#slide || JSON.stringify(marks) === JSON.stringify(this.marks)) return;
    this.marks = marks;
    this.viewer.redraw();
    return this.onChange();
  }

  async #save(path, change) {
    const slide = this.#slide;
    this.#undoneBox = null;
    await this.#takeMarks(slide, await save(path, { slide, step: this.viewer.camera.step, ...change }));
  }

  draw(context) {
    const colorOf = (label) => css(this.#classes.find(({ name }) => name === label)?.color ?? OTHER_COLOR);
    for (const mark of this.marks) {
      const path = new Path2D();
      for (const ring of mark.rings) path.addPath(this.viewer.path(ring));
      Object.assign(context, { fillStyle: colorOf(mark.label), globalAlpha: 0.12 }).fill(path, "evenodd");
      context.globalAlpha = 1;
      outline(context, path, colorOf(mark.label), 2.5);
    }
    if (this.viewer.stroke)
      outline(context, this.viewer.path(this.viewer.stroke, false), colorOf(this.#held));
    if (this.#undoneBox) outline(context, this.viewer.path(corners(this.#undoneBox)), "#fff", 1);
  }
}
