// The deep-zoom viewer: a camera that glides, a small map of the slide, magnifications and a scale bar.

import { layersOf, showSwitches } from "./layers.js";
import { byId, element, within } from "./page.js";
import { cache, isCurrent, levelFor, paintTile, tilesInView, topLevel, topTile, want } from "./tiles.js";

const GLIDE_MS = 70;
const REPAINT_MS = 120;
const UM_PER_PX_AT_1X = 10;
const UNLOADED_COLOR = "#34323d";
const NAVIGATOR_PX = 140;
const UM_PER_PX_AT_POINTS = 0.7;
const CROSS_PX = [7, 26];

const [stage, navigator, notice] = ["stage", "navigator", "notice"].map(byId);

/** { number, width, height, mpp }, and maybe `version` and `overlays`. Null while none can be shown. */
export let slide = null;
export let camera = { x: 0, y: 0, step: 1 };
export let size;
/** Whether this view has been on the screen, so that it can be judged. */
export let hasShownTissue = false;
export let hasProblem = false;
/** Functions that draw over the layers, in CSS pixels. */
export const decorations = [];

let target = camera;
let home = null;
let isAtHome = false;
let isBare = false; // While the space bar is held, only the tissue shows.
let message = null;
let ahead = [];
let tilesShown = [];
let repainting = null;
let isScheduled = false;
let movedAt = 0;

/** The camera that shows a level-0 box, or the whole slide, on this share of the screen. */
export function framing(box, share = 0.9, whole = slide) {
  const [x0, y0, x1, y1] = box ?? [0, 0, whole.width, whole.height];
  const step = Math.max((x1 - x0) / size.width, (y1 - y0) / size.height) / share;
  return { x: (x0 + x1) / 2, y: (y0 + y1) / 2, step };
}

/** The camera in which a level-0 point can be judged. Coarse pixels are enlarged twofold at most. */
export function closeTo({ mpp }, [x, y]) {
  return { x, y, step: Math.max(0.5, mpp ? UM_PER_PX_AT_POINTS / mpp : 1) };
}

/** Go to another view at once. `fit()` gives Fit's camera. Without it, there is only the message. */
export function show(next, fit) {
  [slide, home, hasShownTissue, hasProblem] = [fit ? next : null, fit, false, false];
  update(next);
  size = stage.getBoundingClientRect();
  goHome(false);
}

/** The same view, with another version or other overlays. */
export function update(next) {
  slide &&= next;
  showSwitches(next?.overlays ?? [], startLoading);
  startLoading();
}

/** A message over the slide, until the next. */
export function say(text) {
  if (text !== message) redraw();
  message = text;
}

/** Views that will soon be shown, each as [slide, camera]. They load when the screen is complete. */
export function fetchAhead(views) {
  ahead = views;
  if (!isScheduled) wantTiles();
}

function goHome(glides) {
  if (slide) moveTo(home(), glides);
  isAtHome = true;
  redraw();
}

/** Bring a level-0 box into view, unless it can be seen already. */
export function reveal(box) {
  if (!slide) return;
  const { x, y, step } = target;
  const isInside = ([across, down]) =>
    Math.abs(across - x) < (size.width * step) / 2 && Math.abs(down - y) < (size.height * step) / 2;
  const isSeen = isInside(box) && isInside(box.slice(2)) && step < framing(box, 0.02).step;
  moveTo(isSeen ? target : framing(box, 0.25));
}

function allowed(step) {
  const widest = Math.max(home().step, framing(null, 0.6).step);
  return within(step, Math.min(widest, 0.125, slide.mpp ? 0.1 / slide.mpp : 1), widest);
}

/** What is not given stays as it is. */
export function moveTo({ x = target.x, y = target.y, step = target.step }, glides = true) {
  isAtHome &&= x === target.x && y === target.y && step === target.step;
  target = { x: within(x, 0, slide.width), y: within(y, 0, slide.height), step: allowed(step) };
  if (!glides || matchMedia("(prefers-reduced-motion)").matches) camera = target;
  movedAt = performance.now();
  startLoading();
}

export function panBy(right, down, glides) {
  moveTo({ x: target.x - right * target.step, y: target.y - down * target.step }, glides);
}

/** The slide stays put under the point `around`. */
export function zoomBy(factor, around = [size.width / 2, size.height / 2], glides = true) {
  if (!slide) return;
  const change = target.step - allowed(target.step / factor);
  const [right, down] = [around[0] - size.width / 2, around[1] - size.height / 2];
  moveTo({ x: target.x + right * change, y: target.y + down * change, step: target.step - change }, glides);
}

export function onSlide(left, top) {
  return [camera.x + (left - size.width / 2) * camera.step, camera.y + (top - size.height / 2) * camera.step];
}

export function onScreen(x, y) {
  return [(x - camera.x) / camera.step + size.width / 2, (y - camera.y) / camera.step + size.height / 2];
}

/** Lines of level-0 points as a path on the screen. A ring ends with its first point. */
export function path(lines) {
  const made = new Path2D();
  for (const points of lines) {
    made.moveTo(...onScreen(...points[0]));
    for (const point of points) made.lineTo(...onScreen(...point));
  }
  return made;
}

export function redraw() {
  if (!isScheduled) requestAnimationFrame(draw);
  isScheduled = true;
}

function startLoading() {
  stage.ariaBusy = "true";
  redraw();
}

/** Without a graphics card, a repaint for each tile would take longer than loading them. */
function takeTile(loaded) {
  if (!tilesShown.some((tile) => tile.path === loaded)) return;
  const isUrgent = (tile) => tile.level !== undefined && !tile.layer.slow; // Not the small map's.
  if (tilesShown.filter(isUrgent).every(isCurrent)) redraw();
  else repainting ??= setTimeout(redraw, REPAINT_MS);
}

/** The same share of the way in place and in step, which keeps the point under the pointer still. */
function glide() {
  const [from, to, now] = [camera, target, performance.now()];
  const share = 1 - Math.exp(-Math.max(16, now - movedAt) / GLIDE_MS);
  const leftPx = Math.hypot(to.x - from.x, to.y - from.y, (to.step - from.step) * 400) / to.step;
  const between = (key) => from[key] + (to[key] - from[key]) * share;
  movedAt = now;
  camera = leftPx < 1.5 ? to : { x: between("x"), y: between("y"), step: between("step") };
  if (camera !== to) redraw();
}

const tilesOf = (own, view) => layersOf(own).flatMap((layer) => tilesInView(own, layer, view, size));

function wantTiles() {
  const later = ahead.flatMap(([own, view]) => [...tilesOf(own, view), topTile(own)]);
  want([...tilesShown, ...later], takeTile);
}

function draw() {
  clearTimeout(repainting);
  [isScheduled, repainting, size] = [false, null, stage.getBoundingClientRect()];
  glide();
  const inView = slide ? tilesOf(slide, target) : [];
  tilesShown = slide ? [...inView, topTile(slide)] : [];
  wantTiles();
  showProgress(inView);
  const context = cleared(byId("slide"), size);
  navigator.hidden = byId("zoom").hidden = !slide;
  if (!slide) return;

  // Edges on whole device pixels leave no seam between tiles.
  const onCanvas = (x, y) => onScreen(x, y).map((part) => Math.round(part * devicePixelRatio));
  const [[left, top], [right, bottom]] = [onCanvas(0, 0), onCanvas(slide.width, slide.height)];
  context.save();
  context.rect(left, top, right - left, bottom - top);
  context.clip();
  Object.assign(context, { fillStyle: UNLOADED_COLOR }).fill();
  for (const tile of tilesOf(slide, camera)) {
    context.globalAlpha = tile.layer.opacity;
    if (tile.layer.isTissue || !isBare) paintTile(context, slide, tile, onCanvas);
  }
  context.restore();
  context.scale(devicePixelRatio, devicePixelRatio);
  if (!isBare) decorations.forEach((decorate) => decorate(context));
  drawNavigator();
  drawScale();
}

/** Whether the view is complete, and if not, why. */
function showProgress(inView) {
  const errorOf = (tile) => cache.get(tile.path).error;
  const missing = inView.filter((tile) => !isCurrent(tile));
  const problem = message ?? missing.map(errorOf).find(Boolean);
  const tooFar = slide && layersOf(slide).find((own) => levelFor(slide, own, target.step) > own.coarsest);
  const tissue = inView.filter((tile) => tile.layer.isTissue && !errorOf(tile));
  hasShownTissue ||= tissue.length > 0 && tissue.every(isCurrent);
  hasProblem = Boolean(problem);
  notice.textContent = problem ?? tooFar?.hint ?? missing.find((tile) => tile.layer.slow)?.layer.hint ?? "";
  notice.classList.toggle("hint", !problem);
  stage.ariaBusy = String(slide ? missing.length > 0 || camera !== target : !message);
}

function drawNavigator() {
  const step = Math.max(slide.width, slide.height) / NAVIGATOR_PX;
  const own = { width: Math.ceil(slide.width / step), height: Math.ceil(slide.height / step) };
  const [width, height] = [(size.width * camera.step) / step, (size.height * camera.step) / step];
  const { bitmap } = cache.get(topTile(slide).path);
  navigator.hidden = !bitmap || (width >= own.width && height >= own.height);
  if (navigator.hidden) return;
  navigator.style.width = `${own.width}px`;
  const context = cleared(navigator, own);
  context.scale(devicePixelRatio, devicePixelRatio);
  context.imageSmoothingQuality = "high";
  const side = (bitmap.width * 2 ** topLevel(slide)) / step;
  context.drawImage(bitmap, 0, 0, side, side);
  const [across, down] = [Math.max(5, width), Math.max(5, height)];
  const seen = new Path2D();
  seen.rect(camera.x / step - across / 2, camera.y / step - down / 2, across, down);
  outline(context, seen, "#ffe14d", 1.5);
}

function drawScale() {
  const [bar, { mpp }] = [byId("scale-bar"), slide];
  const unitsPerPx = camera.step * (mpp ?? 1);
  const power = 10 ** Math.floor(Math.log10(110 * unitsPerPx));
  const length = [5, 2, 1].find((digit) => digit * power <= 110 * unitsPerPx) * power;
  bar.style.width = `${length / unitsPerPx}px`;
  bar.textContent = !mpp ? `${length} px` : length < 1000 ? `${length} µm` : `${length / 1000} mm`;
  for (const lens of lenses) {
    lens.hidden = !mpp;
    lens.ariaPressed = Math.abs(Math.log2((lens.value * unitsPerPx) / UM_PER_PX_AT_1X)) < 0.25;
  }
}

function cleared(canvas, cssSize) {
  for (const side of ["width", "height"]) {
    const pixels = Math.round(cssSize[side] * devicePixelRatio);
    if (canvas[side] !== pixels) canvas[side] = pixels;
  }
  const context = canvas.getContext("2d");
  context.reset();
  return context;
}

/** A line with a dark rim, which shows on glass and on any stain. */
export function outline(context, line, color, width = 2) {
  Object.assign(context, { lineJoin: "round", strokeStyle: "#000a", lineWidth: width + 2 }).stroke(line);
  Object.assign(context, { strokeStyle: color, lineWidth: width }).stroke(line);
}

/** The outline of a level-0 box. */
export function frame(context, [x0, y0, x1, y1], color, width) {
  const line = new Path2D();
  line.rect(...onScreen(x0, y0), (x1 - x0) / camera.step, (y1 - y0) / camera.step);
  outline(context, line, color, width);
}

/** Around a level-0 point. Its arms stop short of the middle, and hide none of the cell there. */
export function cross(context, point) {
  const [[x, y], arms] = [onScreen(...point), new Path2D()];
  for (const [right, down] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
    arms.moveTo(x + right * CROSS_PX[0], y + down * CROSS_PX[0]);
    arms.lineTo(x + right * CROSS_PX[1], y + down * CROSS_PX[1]);
  }
  outline(context, arms, "#7dff5c", 2.5);
}

function showBare(isOn) {
  isBare = isOn;
  redraw();
}

export const keys = {
  "+": () => zoomBy(2),
  "=": () => zoomBy(2),
  "-": () => zoomBy(0.5),
  f: () => goHome(true),
  " ": () => showBare(true),
};

const lenses = [2, 5, 10, 20, 40].map((value) => {
  const onclick = () => moveTo({ step: UM_PER_PX_AT_1X / value / slide.mpp });
  return element("button", { value, onclick }, `${value}×`);
});
byId("fit").after(...lenses);
byId("fit").onclick = keys.f;
byId("opacity").oninput = startLoading;
navigator.onpointerdown = navigator.onpointermove = (event) => {
  const step = slide.width / navigator.clientWidth;
  if (event.buttons) moveTo({ x: event.offsetX * step, y: event.offsetY * step });
};
window.addEventListener("keyup", (event) => event.key === " " && showBare(false));
window.addEventListener("blur", () => showBare(false));
new ResizeObserver(() => {
  size = stage.getBoundingClientRect();
  if (isAtHome) goHome(false);
  else redraw();
}).observe(stage);
