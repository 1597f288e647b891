// Correcting a map: a slide's marks, a pen for each class, and an eraser.
//
// A mark is { label, rings }, in level-0 pixels. What a later mark covers is already cut away.

import { stroke, tool } from "./gestures.js";
import { byId, css, hasChanged, keyButton, latest, save } from "./page.js";
import * as viewer from "./viewer.js";

const ERASER = { name: "Erase", key: "e" };
const OTHER_COLOR = [255, 255, 255];

/** With `draws`, a drag makes an outline. Without, it moves the slide. `onChange` is given the marks. */
export const options = { draws: false, onChange: null };

let slide = null;
let marks = [];
let classes = [];
let held = null;
let undoneBox = null;

export function offer(offered) {
  if (!hasChanged("pens", offered)) return;
  classes = offered;
  hold(held === ERASER ? held : classes.find(({ name }) => name === held?.name));
}

/** A pen's button takes it, or puts it down if it is held. */
export function hold(pen) {
  held = classes.length ? pen : null;
  const buttons = [...classes, ERASER].map((own) =>
    keyButton(own, { onclick: () => hold(own === held ? null : own), ariaPressed: own === held }),
  );
  byId("pens").replaceChildren(...buttons);
  const add = (points) => change("mark", { label: held.name, points });
  const click = (point) => (held === ERASER ? change("erase", { point }) : add([point]));
  tool.click = held ? click : null;
  tool.drawn = held && held !== ERASER && options.draws ? add : null;
  byId("slide").classList.toggle("marking", Boolean(held));
}

/** Fetch the marks of the slide with this number, or of the same one again. With null, show none. */
export async function load(number = slide) {
  if (number !== slide) [slide, marks, undoneBox] = [number, [], null];
  await take(number, number === null ? [] : (await latest(`marks/${number}`)).marks);
}

/** Show where a mark was taken back or has come back. */
export function pointAt(box) {
  undoneBox = box;
  viewer.reveal(box);
}

function take(number, found) {
  if (number !== slide) return;
  marks = found;
  if (!hasChanged("marks", [slide, marks])) return;
  viewer.redraw();
  return options.onChange(marks);
}

async function change(path, what) {
  undoneBox = null;
  await take(slide, (await save(path, { slide, step: viewer.camera.step, ...what })).marks);
}

viewer.decorations.push((context) => {
  for (const { label, rings } of marks) {
    const color = css(classes.find(({ name }) => name === label)?.color ?? OTHER_COLOR);
    const path = viewer.path(rings);
    Object.assign(context, { fillStyle: color, globalAlpha: 0.12 }).fill(path, "evenodd");
    context.globalAlpha = 1;
    viewer.outline(context, path, color, 2.5);
  }
  if (stroke) viewer.outline(context, viewer.path([stroke]), css(held?.color ?? OTHER_COLOR));
  if (undoneBox) viewer.frame(context, undoneBox, "#fff", 1);
});
