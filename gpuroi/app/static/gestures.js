// The mouse, the trackpad and fingers on the viewer.

import { byId, within } from "./page.js";
import * as viewer from "./viewer.js";

const CLICK_PX = 5;
const GLIDE_MS = 140;

/** With `click(point)` a click marks. With `drawn(points)` the left button draws, and any other moves. */
export const tool = { click: null, drawn: null };
/** The level-0 points of the line that is being drawn. */
export let stroke = null;

const canvas = byId("slide");
const pointers = new Map();
let drag = null;

const pointOf = (event) => [event.offsetX, event.offsetY];

canvas.oncontextmenu = (event) => event.preventDefault();

canvas.onpointerdown = (event) => {
  if (!viewer.slide) return;
  canvas.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, pointOf(event));
  const isPlain = event.button === 0 && pointers.size === 1 && !event.shiftKey;
  drag = { isPlain, travelled: 0, speed: [0, 0], at: event.timeStamp };
  stroke = isPlain && tool.drawn ? [viewer.onSlide(...pointOf(event))] : null;
  viewer.moveTo(viewer.camera, false);
};

canvas.onpointermove = (event) => {
  const [before, now] = [pointers.get(event.pointerId), pointOf(event)];
  if (!before) return;
  pointers.set(event.pointerId, now);
  const moved = [now[0] - before[0], now[1] - before[1]];
  drag.travelled += Math.hypot(...moved);
  const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
  if (other) {
    const apart = ([x, y]) => Math.max(1, Math.hypot(x - other[0], y - other[1]));
    viewer.zoomBy(apart(now) / apart(before), other, false);
  } else if (stroke) {
    stroke.push(viewer.onSlide(...now));
    viewer.redraw();
  } else {
    const elapsed = Math.max(8, event.timeStamp - drag.at);
    drag.speed = moved.map((part, axis) => (part / elapsed + drag.speed[axis]) / 2);
    drag.at = event.timeStamp;
    viewer.panBy(...moved, false);
  }
};

canvas.onpointerup = canvas.onpointercancel = (event) => {
  if (!pointers.delete(event.pointerId)) return;
  const points = stroke;
  stroke = null;
  viewer.redraw();
  if (event.type === "pointercancel" || pointers.size || drag.travelled < CLICK_PX) return;
  if (points) tool.drawn?.(points);
  else if (event.timeStamp - drag.at < 40) viewer.panBy(...drag.speed.map((part) => part * GLIDE_MS));
};

canvas.onclick = (event) => {
  // The second click of a double one would answer the next square.
  if (!viewer.slide || !drag?.isPlain || drag.travelled >= CLICK_PX || event.detail > 1) return;
  const [x, y] = viewer.onSlide(...pointOf(event));
  if (x >= 0 && y >= 0 && x < viewer.slide.width && y < viewer.slide.height) tool.click?.([x, y]);
};
canvas.ondblclick = (event) => tool.click || viewer.zoomBy(2, pointOf(event));

canvas.onwheel = (event) => {
  event.preventDefault();
  // A pinch on a trackpad comes as a wheel with Ctrl, in small steps.
  const pixels = event.deltaY * (event.deltaMode ? 32 : 1) * (event.ctrlKey ? 4 : 1);
  viewer.zoomBy(2 ** (-within(pixels, -200, 200) / 220), pointOf(event));
};
