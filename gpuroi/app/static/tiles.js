// Loading, keeping and painting tiles. One cache serves all slides, so a view can be fetched before it shows.
//
// A layer is { path, finest, coarsest, opacity }, and may have a `version` or be `slow`. A tile of an earlier
// version stays on the screen until the next is complete. An incomplete one is asked for again.
// A camera is { x, y, step }: the level-0 point in the middle, and level-0 pixels per CSS pixel. `size` is
// the canvas's, in CSS pixels.

import { tissueLayer } from "./layers.js";

const TILE_PX = 512;
const KEPT_TILES = 400;
const RETRY_MS = 3000;
const MOST_BLURRED_LEVELS = 2; // Beyond that, an enlarged line is a smear.

const freeConnections = { usual: 4, slow: 1 }; // A browser opens six, and answers must always find one.
let wanted = { tiles: [] };

/** By a tile's path: its { bitmap, version, isComplete }, or its `error`. The longest unused come first. */
export const cache = new Map();

const tilePath = (layer, level, column, row) => `${layer.path}/${level}/${column}/${row}`;

export function isCurrent({ layer, path }) {
  const entry = cache.get(path);
  return Boolean(entry?.isComplete && entry.version === layer.version);
}

/** The most urgent first. What is no longer wanted is never asked for. */
export function want(tiles, onLoaded) {
  wanted = { tiles, onLoaded };
  for (const { path } of tiles) {
    const entry = cache.get(path) ?? {};
    cache.delete(path);
    cache.set(path, entry);
  }
  for (const [path, entry] of cache) {
    if (cache.size <= Math.max(KEPT_TILES, tiles.length)) break;
    entry.bitmap?.close();
    cache.delete(path);
  }
  loadMore();
}

function loadMore() {
  for (const tile of wanted.tiles) {
    const [entry, lane] = [cache.get(tile.path), tile.layer.slow ? "slow" : "usual"];
    if (freeConnections[lane] && !entry.isBusy && !isCurrent(tile)) load(tile, entry, lane);
  }
}

async function load({ layer: { version }, path }, entry, lane) {
  entry.isBusy = true;
  freeConnections[lane]--;
  try {
    const response = await fetch(path);
    if (!response.ok) throw Object.assign(new Error(), { fromServer: (await response.json()).error });
    const bitmap = await createImageBitmap(await response.blob());
    const isComplete = response.headers.get("Is-Complete") === "yes";
    const isBetter = isComplete || !entry.isComplete;
    (isBetter ? entry.bitmap : bitmap)?.close();
    Object.assign(entry, { isBusy: false, error: null }, isBetter && { bitmap, version, isComplete });
  } catch (error) {
    entry.error = error.fromServer;
    setTimeout(() => {
      entry.isBusy = false;
      loadMore();
    }, RETRY_MS);
  }
  freeConnections[lane]++;
  loadMore();
  wanted.onLoaded(path);
}

export const topLevel = ({ width, height }) =>
  Math.max(0, Math.ceil(Math.log2(Math.max(width, height) / TILE_PX)));

/** The one that holds the whole slide. */
export function topTile(slide) {
  const layer = tissueLayer(slide);
  return { layer, path: tilePath(layer, topLevel(slide), 0, 0) };
}

export function levelFor(slide, layer, step) {
  // The tissue follows the screen's own pixels. Lines follow CSS pixels, and so keep their width.
  const exact = layer.isTissue ? Math.log2(step / devicePixelRatio) - 0.2 : Math.log2(step);
  return Math.min(topLevel(slide), Math.max(layer.finest, Math.round(exact)));
}

/** The tiles of a layer that are in view, from the middle outward. */
export function tilesInView(slide, layer, camera, size) {
  const level = levelFor(slide, layer, camera.step);
  if (level > layer.coarsest) return [];
  const side = TILE_PX * 2 ** level;
  const span = (middle, pixels, length) => [
    Math.max(0, Math.floor((middle - (pixels * camera.step) / 2) / side)),
    Math.ceil(Math.min(length, middle + (pixels * camera.step) / 2) / side),
  ];
  const [left, right] = span(camera.x, size.width, slide.width);
  const [top, bottom] = span(camera.y, size.height, slide.height);
  const tiles = [];
  for (let row = top; row < bottom; row++) {
    for (let column = left; column < right; column++) {
      const distance = Math.hypot((column + 0.5) * side - camera.x, (row + 0.5) * side - camera.y);
      tiles.push({ layer, level, column, row, distance, path: tilePath(layer, level, column, row) });
    }
  }
  return tiles.sort((one, other) => one.distance - other.distance);
}

/** Where it is missing, finer or coarser tiles stand in. `onCanvas` takes a level-0 x and y. */
export function paintTile(context, slide, { layer, level, column, row }, onCanvas) {
  /** Paint a tile's place from the tile `up` levels above it, if that is at hand. */
  function paint(level, column, row, up) {
    const bitmap = cache.get(tilePath(layer, level + up, column >> up, row >> up))?.bitmap;
    if (bitmap?.width > 1) {
      const [side, part] = [TILE_PX * 2 ** level, TILE_PX / 2 ** up];
      const [left, top] = onCanvas(column * side, row * side);
      const [right, bottom] = onCanvas((column + 1) * side, (row + 1) * side);
      const source = [(column % 2 ** up) * part, (row % 2 ** up) * part, part, part];
      context.drawImage(bitmap, ...source, left, top, right - left, bottom - top);
    }
    return Boolean(bitmap);
  }

  if (paint(level, column, row, 0)) return;
  const mostUp = layer.isTissue ? topLevel(slide) - level : MOST_BLURRED_LEVELS;
  for (const quarter of [0, 1, 2, 3]) {
    const child = [level - 1, 2 * column + (quarter & 1), 2 * row + (quarter >> 1)];
    for (let up = 0; up <= mostUp + 1 && !paint(...child, up); up++);
  }
}
