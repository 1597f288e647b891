// The deep-zoom viewer: a camera that glides, a small map of the slide, magnifications and a scale bar.

import { listenForGestures } from "./gestures.js";
import { element } from "./page.js";
import { paintLayer, showsAt, tilesInView, topLevel, topTile } from "./painting.js";
import { Tiles } from "./tiles.js";

const GLIDE_MS = 70;
const REPAINT_MS = 120;
const UM_PER_PX_AT_1X = 10;
const MAGNIFICATIONS = [2, 5, 10, 20, 40];
const UNLOADED_COLOR = "#34323d";
const NAVIGATOR_PX = 140;

export class Viewer {
  scene = null;
  camera = { x: 0, y: 0, step: 1 };
  tool = null;
  stroke = null;
  /** Draws over the layers, in CSS pixels. */
  decorate = () => {};
  /** While the space bar is held, only the tissue shows. */
  isBare = false;
  /** Whether this view has been on the screen, so that it can be judged. */
  hasShownTissue = false;
  hasProblem = false;

  #target = this.camera;
  #home = null;
  #isAtHome = false;
  #ahead = [];
  #cache = new Tiles((path) => this.#takeTile(path));
  #onScreen = [];
  #repainting = null;
  #isScheduled = false;
  #movedAt = 0;

  constructor(stage) {
    const zoom = (times) => this.moveTo({ ...this.#target, step: UM_PER_PX_AT_1X / times / this.scene.mpp });
    this.stage = stage;
    this.canvas = element("canvas.slide");
    this.navigator = element("canvas.navigator.floating", { title: "Click to go there" });
    this.lenses = MAGNIFICATIONS.map((times) =>
      element("button", { onclick: () => zoom(times) }, `${times}×`),
    );
    this.bar = element("span.scale-bar");
    this.notice = element("p.notice.floating", { role: "status", hidden: true });
    const fit = element("button", { onclick: () => this.goHome(), title: "F" }, "Fit");
    this.zoom = element("div.zoom.floating", {}, fit, ...this.lenses, this.bar);
    stage.prepend(this.canvas, this.navigator, this.zoom, this.notice);

    listenForGestures(this, this.canvas);
    this.navigator.onpointerdown = this.navigator.onpointermove = (event) => {
      const step = this.scene.width / this.navigator.clientWidth;
      if (event.buttons) this.moveTo({ ...this.#target, x: event.offsetX * step, y: event.offsetY * step });
    };
    const showBare = (isBare) => {
      this.isBare = isBare;
      this.redraw();
    };
    this.keys = {
      "+": () => this.zoomBy(2),
      "=": () => this.zoomBy(2),
      "-": () => this.zoomBy(0.5),
      f: () => this.goHome(),
      " ": () => showBare(true),
    };
    window.addEventListener("keyup", (event) => event.key === " " && showBare(false));
    window.addEventListener("blur", () => showBare(false));
    new ResizeObserver(() => (this.#isAtHome ? this.goHome(false) : this.redraw())).observe(stage);
  }

  get size() {
    return { width: this.stage.clientWidth, height: this.stage.clientHeight };
  }

  /** The camera that shows a level-0 box on this share of the screen. */
  framing([x0, y0, x1, y1], share = 0.9) {
    const step = Math.max((x1 - x0) / this.size.width, (y1 - y0) / this.size.height) / share;
    return { x: (x0 + x1) / 2, y: (y0 + y1) / 2, step };
  }

  /** Go to another view at once. `home()` gives Fit's camera. Without a scene, there is only the message. */
  show(scene, home) {
    [this.scene, this.#home, this.hasShownTissue, this.hasProblem] = [scene, home, false, false];
    this.stage.ariaBusy = "true";
    this.goHome(false);
  }

  /** The same view with other layers. */
  changeLayers({ layers }) {
    if (this.scene) this.scene = { ...this.scene, layers };
    this.stage.ariaBusy = "true";
    this.redraw();
  }

  /** A message over the slide, until the next. */
  say(message) {
    if (message !== this.message) this.redraw();
    this.message = message;
  }

  /** Views that will soon be shown, each as { scene, camera }. They load when the screen is complete. */
  fetchAhead(views) {
    this.#ahead = views;
    if (!this.#isScheduled) this.#want();
  }

  goHome(glides = true) {
    if (this.scene) this.moveTo(this.#home(), glides);
    this.#isAtHome = true;
    this.redraw();
  }

  /** Bring a level-0 box into view, unless it can be seen already. */
  reveal(box) {
    if (!this.scene) return this.redraw();
    const [{ x, y, step }, { width, height }] = [this.#target, this.size];
    const isInside = ([across, down]) =>
      Math.abs(across - x) < (width * step) / 2 && Math.abs(down - y) < (height * step) / 2;
    const isSeen = corners(box).every(isInside) && step < this.framing(box, 0.02).step;
    this.moveTo(isSeen ? this.#target : this.framing(box, 0.25));
  }

  #allowed(step) {
    const { width, height, mpp } = this.scene;
    const widest = Math.max(this.#home().step, this.framing([0, 0, width, height], 0.6).step);
    return Math.min(widest, Math.max(step, Math.min(0.125, mpp ? 0.1 / mpp : 1)));
  }

  moveTo({ x, y, step }, glides = true) {
    this.#isAtHome &&= x === this.#target.x && y === this.#target.y && step === this.#target.step;
    this.#target = {
      x: within(x, 0, this.scene.width),
      y: within(y, 0, this.scene.height),
      step: this.#allowed(step),
    };
    if (!glides || matchMedia("(prefers-reduced-motion)").matches) this.camera = this.#target;
    this.stage.ariaBusy = "true";
    this.#movedAt = performance.now();
    this.redraw();
  }

  panBy(right, down, glides) {
    const { x, y, step } = this.#target;
    this.moveTo({ x: x - right * step, y: y - down * step, step }, glides);
  }

  /** The slide stays put under the point `around`. */
  zoomBy(factor, around = [this.size.width / 2, this.size.height / 2], glides = true) {
    if (!this.scene) return;
    const { x, y, step } = this.#target;
    const change = step - this.#allowed(step / factor);
    const [right, down] = [around[0] - this.size.width / 2, around[1] - this.size.height / 2];
    this.moveTo({ x: x + right * change, y: y + down * change, step: step - change }, glides);
  }

  onSlide(left, top) {
    const { x, y, step } = this.camera;
    return [x + (left - this.size.width / 2) * step, y + (top - this.size.height / 2) * step];
  }

  isOnSlide(left, top) {
    const [x, y] = this.onSlide(left, top);
    return x >= 0 && y >= 0 && x < this.scene.width && y < this.scene.height;
  }

  onScreen(x, y) {
    const { camera, painted } = this;
    return [
      (x - camera.x) / camera.step + painted.width / 2,
      (y - camera.y) / camera.step + painted.height / 2,
    ];
  }

  /** A ring of level-0 points as a path on the screen. */
  path(ring, isClosed = true) {
    const path = new Path2D();
    for (const point of ring) path.lineTo(...this.onScreen(...point));
    if (isClosed) path.closePath();
    return path;
  }

  redraw() {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    requestAnimationFrame(() => {
      this.#isScheduled = false;
      this.#glide();
      this.#draw();
    });
  }

  /** Without a graphics card, a repaint for each tile would take longer than loading them. */
  #takeTile(path) {
    if (!this.#onScreen.some((tile) => tile.path === path)) return;
    const isUrgent = (tile) => tile.level !== undefined && !tile.layer.slow; // Not the small map's.
    if (this.#onScreen.filter(isUrgent).every((tile) => this.#cache.isCurrent(tile))) this.redraw();
    else this.#repainting ??= setTimeout(() => this.redraw(), REPAINT_MS);
  }

  /** The same share of the way in place and in step, which keeps the point under the pointer still. */
  #glide() {
    const [from, to, now] = [this.camera, this.#target, performance.now()];
    const share = 1 - Math.exp(-Math.max(16, now - this.#movedAt) / GLIDE_MS);
    const leftPx = Math.hypot(to.x - from.x, to.y - from.y, (to.step - from.step) * 400) / to.step;
    const between = (key) => from[key] + (to[key] - from[key]) * share;
    this.#movedAt = now;
    this.camera = leftPx < 1.5 ? to : { x: between("x"), y: between("y"), step: between("step") };
    if (this.camera !== to) this.redraw();
  }

  #tilesOf(scene, camera) {
    const { size } = this;
    return (scene?.layers ?? []).flatMap((layer) =>
      layer.opacity ? tilesInView(scene, layer, camera, size) : [],
    );
  }

  #want() {
    const ahead = this.#ahead.flatMap(({ scene, camera }) => [
      ...this.#tilesOf(scene, camera),
      topTile(scene),
    ]);
    this.#cache.want([...this.#onScreen, ...ahead]);
  }

  #draw() {
    const { scene, camera, canvas } = this;
    const size = (this.painted = this.size);
    const context = cleared(canvas, size);
    clearTimeout(this.#repainting);
    this.#repainting = null;
    this.navigator.hidden = this.zoom.hidden = !scene;
    const inView = this.#tilesOf(scene, this.#target);
    this.#onScreen = scene ? [...inView, topTile(scene)] : [];
    this.#want();

    const missing = inView.filter((tile) => !this.#cache.isCurrent(tile));
    const error = missing.map(({ path }) => this.#cache.error(path)).find(Boolean);
    const isTooFar = (layer) => layer.opacity && !showsAt(scene, layer, this.#target.step);
    const hint = scene?.layers.find(isTooFar)?.hint ?? missing.find((tile) => tile.layer.slow)?.layer.hint;
    this.notice.textContent = this.message ?? error ?? hint ?? "";
    this.notice.hidden = !this.notice.textContent;
    this.hasProblem = Boolean(this.message ?? error);
    this.notice.classList.toggle("hint", !this.hasProblem);
    this.stage.ariaBusy = String(scene ? missing.length > 0 || camera !== this.#target : !this.message);
    if (!scene) return;

    context.save();
    context.beginPath();
    const corner = this.onScreen(0, 0).map((part) => part * devicePixelRatio);
    context.rect(
      ...corner,
      ...[scene.width, scene.height].map((side) => (side / camera.step) * devicePixelRatio),
    );
    context.clip();
    Object.assign(context, { fillStyle: UNLOADED_COLOR }).fill();
    for (const layer of this.isBare ? scene.layers.slice(0, 1) : scene.layers) {
      context.globalAlpha = layer.opacity;
      if (layer.opacity) paintLayer(context, this.#cache, scene, layer, camera, size);
    }
    context.restore();
    const tissue = inView.filter((tile) => tile.layer === scene.layers[0] && !this.#cache.error(tile.path));
    this.hasShownTissue ||= tissue.length > 0 && tissue.every((tile) => this.#cache.isCurrent(tile));
    context.scale(devicePixelRatio, devicePixelRatio);
    if (!this.isBare) this.decorate(context);
    this.#drawNavigator();
    this.#drawScale();
  }

  #drawNavigator() {
    const { scene, camera, navigator, painted } = this;
    const step = Math.max(scene.width, scene.height) / NAVIGATOR_PX;
    const size = { width: Math.ceil(scene.width / step), height: Math.ceil(scene.height / step) };
    const [width, height] = [(painted.width * camera.step) / step, (painted.height * camera.step) / step];
    const bitmap = this.#cache.bitmap(topTile(scene).path);
    navigator.hidden = !bitmap || (width >= size.width && height >= size.height);
    if (navigator.hidden) return;
    navigator.style.width = `${size.width}px`;
    const context = cleared(navigator, size);
    context.scale(devicePixelRatio, devicePixelRatio);
    context.imageSmoothingQuality = "high";
    const side = (bitmap.width * 2 ** topLevel(scene)) / step;
    context.drawImage(bitmap, 0, 0, side, side);
    const [across, down] = [Math.max(5, width), Math.max(5, height)];
    const frame = new Path2D();
    frame.rect(camera.x / step - across / 2, camera.y / step - down / 2, across, down);
    outline(context, frame, "#ffe14d", 1.5);
  }

  #drawScale() {
    const { mpp } = this.scene;
    const unitsPerPx = this.camera.step * (mpp ?? 1);
    const power = 10 ** Math.floor(Math.log10(110 * unitsPerPx));
    const length = [5, 2, 1].find((digit) => digit * power <= 110 * unitsPerPx) * power;
    this.bar.style.width = `${length / unitsPerPx}px`;
    this.bar.textContent = !mpp ? `${length} px` : length < 1000 ? `${length} µm` : `${length / 1000} mm`;
    this.lenses.forEach((lens, place) => {
      lens.hidden = !mpp;
      lens.ariaPressed = Math.abs(Math.log2((MAGNIFICATIONS[place] * unitsPerPx) / UM_PER_PX_AT_1X)) < 0.25;
    });
  }
}

function cleared(canvas, size) {
  for (const side of ["width", "height"]) {
    const pixels = Math.round(size[side] * devicePixelRatio);
    if (canvas[side] !== pixels) canvas[side] = pixels;
  }
  const context = canvas.getContext("2d");
  context.resetTransform();
  context.clearRect(0, 0, canvas.width, canvas.height);
  return context;
}

/** A line with a dark rim, which shows on glass and on any stain. */
export function outline(context, path, color, width = 2) {
  context.lineJoin = "round";
  for (const [strokeStyle, lineWidth] of [
    ["#000a", width + 2],
    [color, width],
  ]) {
    Object.assign(context, { strokeStyle, lineWidth }).stroke(path);
  }
}

export const within = (value, least, most) => Math.max(least, Math.min(most, value));
export const corners = ([x0, y0, x1, y1]) => [
  [x0, y0],
  [x1, y0],
  [x1, y1],
  [x0, y1],
];
