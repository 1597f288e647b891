// `gpuroi review`: stepping through slides or cores, judging each, and marking corrections.

import { showGrid } from "./grid.js";
import { LayerSwitches } from "./layers.js";
import { List } from "./list.js";
import { byId, counted, element, keepAsking, latest, offerToStop, onKeys } from "./page.js";
import { isSaving, request, save, toast, undo } from "./page.js";
import { Pen } from "./pen.js";
import { Viewer, corners, outline } from "./viewer.js";

const VERDICT_COLORS = { accepted: "#4fd58b", rejected: "#ff7a70" };
const byName = new Intl.Collator("en", { numeric: true }).compare;

const viewer = new Viewer(byId("stage"));
const switches = new LayerSwitches(showLayers, "Outlines", "Cells");
const pen = new Pen(viewer, showDetails, { draws: true });
const list = new List(describe, show);

let results = { items: [] };
let current = null;
let listsRegions = true;
let place = null;

const isJudged = (item) => item.verdict in VERDICT_COLORS;
const canBeJudged = (item) => item.status !== "failed" && item.status !== "missing";
const itemAt = (number, region) =>
  results.items.find((item) => item.slide.number === number && item.region === region);
const score = () => results.measures.find(({ name }) => name === byId("score").value);
const fullName = (item) => (item.region === null ? item.name : `${item.slide.name} ${item.name}`);
const cameraFor = ({ bounds, slide }) =>
  viewer.framing(bounds ?? slide.details.tissue ?? [0, 0, slide.width, slide.height], 0.88);
const holds = ({ bounds }, box) =>
  [0, 1].every((axis) => {
    const middle = (box[axis] + box[axis + 2]) / 2;
    return !bounds || (middle > bounds[axis] && middle < bounds[axis + 2]);
  });

// The list

function describe({ name, region, slide, flags, status, values, verdict, case: patient }) {
  const value = values[score()?.name];
  const slideName = region !== null && results.slides.length > 1 && slide.name;
  return {
    name,
    about: [slideName, patient, ...flags].filter(Boolean).join(" · "),
    value: status === "failed" ? "failed" : value === undefined ? "–" : score().text(value),
    verdict,
    isFlagged: flags.length > 0 || status === "failed",
  };
}

function showList() {
  const words = byId("filter").value.toLowerCase();
  const { name } = score() ?? {};
  const value = (item) => item.values[name];
  const orders = {
    doubt: (one, other) => other.doubt - one.doubt,
    name: (one, other) => byName(fullName(one), fullName(other)),
    high: (one, other) => (value(other) ?? -1) - (value(one) ?? -1),
    low: (one, other) => (value(one) ?? 1e9) - (value(other) ?? 1e9),
  };
  const belongs = (item) => (item.region === null ? !listsRegions || !item.slide.has_regions : listsRegions);
  const text = (item) => [fullName(item), item.case, item.verdict, ...item.flags].join(" ").toLowerCase();
  const listed = results.items.filter(
    (item) => belongs(item) && item.status !== "missing" && text(item).includes(words),
  );
  list.fill(listed.sort(orders[byId("order").value]));
  byId("of-regions").ariaPressed = listsRegions;
  byId("of-slides").ariaPressed = !listsRegions;
  showVerdicts();
}

function showVerdicts() {
  list.refresh();
  const wanted = list.entries.filter(canBeJudged);
  Object.assign(byId("progress"), { max: wanted.length || 1, value: wanted.filter(isJudged).length });
  byId("progress-text").textContent = `${byId("progress").value} of ${wanted.length} reviewed`;
  if (!current) return;
  for (const verdict of Object.keys(VERDICT_COLORS)) {
    Object.assign(byId(verdict), {
      ariaPressed: current.verdict === verdict,
      disabled: !canBeJudged(current),
    });
  }
  byId("outdated").textContent =
    current.verdict && !isJudged(current) ? `The numbers have ${current.verdict}.` : "";
  const cores = results.items.filter((item) => item.slide === current.slide && item.row !== null);
  byId("array").hidden = !cores.length;
  if (cores.length) showGrid(cores, score(), current, show);
  viewer.redraw();
}

/** All others that can be judged, from the next one on and then from the top. */
function following(item) {
  const at = list.entries.indexOf(item);
  return [...list.entries.slice(at + 1), ...list.entries.slice(0, Math.max(0, at))].filter(canBeJudged);
}

// One result

function showFigures(item) {
  byId("name").textContent = item.name;
  byId("about").textContent = [item.region !== null && item.slide.name, item.case, item.marker]
    .filter(Boolean)
    .join(" · ");
  byId("flags").replaceChildren(...item.flags.map((flag) => element("span.flag", {}, flag)));
  const figures = results.measures.filter(({ name }) => name in item.values);
  byId("figures").replaceChildren(
    ...figures.map(({ name, text }) =>
      element("div", {}, element("dt", {}, name), element("dd", {}, text(item.values[name]))),
    ),
  );
  byId("inside").textContent = item.note ?? "";
  byId("grades").replaceChildren(...(item.grades ? gradeRows(item.grades) : []));
}

/** What an H-score can be checked with: each grade's cut, count and share. */
function gradeRows({ unit, counts, cuts }) {
  const total = counts.reduce((sum, { count }) => sum + count, 0);
  const row = (kind, ...cells) => element("tr", {}, ...cells.map((cell) => element(kind, {}, cell)));
  const rows = counts.map(({ name, count }, grade) => {
    const cut = cuts && (grade ? `≥ ${cuts[grade - 1]}` : `< ${cuts[0]}`);
    const share = (100 * count) / (total || 1);
    return row("td", name, cut, count.toLocaleString("en"), `${share.toFixed(1)}%`);
  });
  return [row("th", "grade", "DAB", unit, "share"), ...rows];
}

async function show(item, { keepsView } = {}) {
  [current, place] = [item, null];
  if ((item.region !== null) !== listsRegions && item.slide.has_regions) {
    listsRegions = item.region !== null;
    showList();
  }
  list.select(item);
  history.replaceState(null, "", `#${item.number}`);
  showFigures(item);
  byId("correcting").hidden = !item.slide.classes.length;
  pen.offer(item.slide.classes);
  const marksLoaded = pen.load(item.slide.classes.length ? item.slide.number : null);

  if (!keepsView || item.status === "failed") viewer.show(null);
  showDetails();
  showVerdicts();
  switches.show(item.slide.overlays);
  if (item.slide.status === "failed") return;
  await loadDetails(item.slide);
  if (item !== current) return;
  if (!viewer.scene) viewer.show(switches.scene(item.slide), () => cameraFor(item));
  showDetails();
  await Promise.all([showLayers(), marksLoaded]);
}

async function showLayers() {
  switches.show(current.slide.overlays);
  viewer.changeLayers(switches.scene(current.slide));
  const next = following(current).slice(0, 2);
  await Promise.all(next.map((item) => loadDetails(item.slide)));
  viewer.fetchAhead(next.map((item) => ({ scene: switches.scene(item.slide), camera: cameraFor(item) })));
}

/** A slide with a problem is asked about again, since its drive may be back. */
async function loadDetails(slide) {
  const instead = (error) => ({ problem: error.message, rings: {}, places: [] });
  if (!slide.details || slide.details.problem)
    slide.details = await request(`details/${slide.number}`).catch(instead);
}

const placesOf = (item) =>
  (item.slide.details?.places ?? []).filter(({ box }) => holds(item, box)).slice(0, 12);

function showDetails() {
  viewer.say(current.slide.error ?? current.slide.details?.problem);
  const places = placesOf(current);
  byId("places").hidden = !places.length;
  byId("places-text").textContent = place
    ? `${places.indexOf(place) + 1} of ${places.length}: ${place.why}`
    : counted(places.length, "doubtful place");
  viewer.redraw();
  byId("mark-count").textContent = pen.marks.length ? `${pen.marks.length} on this slide` : "";
}

function nextPlace() {
  const places = placesOf(current);
  place = places[places.indexOf(place) + 1];
  if (viewer.scene) viewer.moveTo(place ? viewer.framing(place.box, 0.45) : cameraFor(current));
  showDetails();
}

viewer.decorate = (context) => {
  for (const item of results.items) {
    if (item.slide !== current.slide || !item.bounds || item.status === "missing") continue;
    const [[left, top], [right]] = [
      viewer.onScreen(...item.bounds),
      viewer.onScreen(...item.bounds.slice(2)),
    ];
    const ring = current.slide.details?.rings[item.name];
    const color = VERDICT_COLORS[item.verdict] ?? (item === current ? "#fff" : "#b9aefc");
    const line =
      item === current
        ? { strokeStyle: "#6752e0", lineWidth: 2 }
        : { strokeStyle: "#6752e070", lineWidth: 1 };
    if (ring) Object.assign(context, line).stroke(viewer.path(ring));
    if (right - left < 36) continue;
    Object.assign(context, {
      font: "600 12px system-ui, sans-serif",
      textAlign: "center",
      fillStyle: "#15161ccc",
    });
    const width = context.measureText(item.name).width + 10;
    context.fillRect((left + right - width) / 2, top - 9, width, 18);
    Object.assign(context, { fillStyle: color }).fillText(item.name, (left + right) / 2, top + 4);
  }
  if (place) outline(context, viewer.path(corners(place.box)), "#fff", 1);
  pen.draw(context);
};

// Results, verdicts and corrections

/** When a slide was measured again, the page stays on its item and keeps its view. */
async function loadResults() {
  const [loaded, before] = [await latest("results"), current];
  if (loaded.version === results.version) return;
  results = loaded;
  for (const measure of results.measures) {
    const digits = { minimumFractionDigits: measure.digits, maximumFractionDigits: measure.digits };
    measure.text = (value) => `${value.toLocaleString("en", digits)}${measure.unit}`;
  }
  for (const item of results.items) item.slide = results.slides[item.slide];
  const hasRegions = results.items.some((item) => item.region !== null);
  const scores = results.measures.filter((measure) => measure.most).map(({ name }) => name);
  const chosen = byId("score").value;
  listsRegions &&= hasRegions;
  document.title = `${results.title} · gpuroi review`;
  byId("title").textContent = results.title;
  byId("refit").hidden = !results.slides.some((slide) => slide.classes.length);
  byId("kinds").hidden = !hasRegions;
  byId("of-regions").textContent = results.items.some((item) => item.row !== null) ? "Cores" : "Regions";
  byId("score").replaceChildren(...scores.map((name) => new Option(name, name, false, name === chosen)));
  byId("score").hidden = !scores.length;

  current = before ? itemAt(before.slide.number, before.region) : results.items[location.hash.slice(1)];
  takeVerdicts(results.verdicts);
  showList();
  const first = list.entries.find((item) => canBeJudged(item) && !isJudged(item)) ?? list.entries[0];
  const isSameSize = (slide) => slide.width === before.slide.width && slide.height === before.slide.height;
  if (before && current && current.slide.version !== before.slide.version) toast("This is the new result");
  const keepsView = before && current && isSameSize(current.slide);
  await show(current ?? first ?? results.items[0], { keepsView });
}

function takeVerdicts(verdicts) {
  if (results.items.every((item) => item.verdict === verdicts[item.number])) return;
  for (const item of results.items) item.verdict = verdicts[item.number];
  showVerdicts();
}

async function take({ version, verdicts, refit }) {
  byId("refit").disabled = refit.is_running;
  byId("refitting").hidden = !refit.message;
  byId("refit-state").textContent = refit.message;
  byId("refit-state").className = refit.has_failed ? "warning" : "muted";
  if (version === results.version) takeVerdicts(verdicts);
  else await loadResults();
}

async function refresh() {
  const state = await latest("state");
  await take(state);
  await pen.load();
  return state.problems ?? [];
}

async function judge(verdict) {
  const [item, wasJudged] = [current, isJudged(current)];
  const isUnseen = verdict && !viewer.hasShownTissue && !viewer.hasProblem;
  if (isSaving() || isUnseen || !canBeJudged(item) || !(verdict || item.verdict)) return;
  if (item.region !== null && itemAt(item.slide.number, null).verdict === "rejected") {
    return toast("The whole slide is rejected. Take that back under Slides first.", true);
  }
  const judged = { slide: item.slide.number, region: item.region, verdict, basis: item.basis };
  await take(await save("judge", judged));
  if (!verdict || item !== current) return;
  const next = following(item).find((other) => !isJudged(other));
  toast(`${item.name} ${verdict}`);
  if (next) return show(next);
  if (!wasJudged) return offerToStop();
}

/** A verdict's slide or core, or for a correction the one that holds its box. */
async function showUndone({ slide, region, box }) {
  await refresh();
  const around = (item) => item.slide.number === slide && holds(item, box);
  const item = box ? [current, ...results.items.toReversed()].find(around) : itemAt(slide, region);
  if (item && item !== current) await show(item);
  if (box && current.slide.number === slide) pen.pointAt(box);
}

// The start

for (const control of ["order", "score", "filter"]) byId(control).oninput = showList;
byId("of-slides").onclick = () => show(itemAt(current.slide.number, null));
byId("of-regions").onclick = () => {
  listsRegions = true;
  showList();
  if (list.entries[0]) show(list.entries.find((item) => item.slide === current.slide) ?? list.entries[0]);
};
for (const verdict of Object.keys(VERDICT_COLORS)) {
  byId(verdict).onclick = () => judge(current.verdict === verdict ? null : verdict);
}
byId("places").onclick = nextPlace;
byId("refit").onclick = async () => take(await request("refit", {}));

onKeys(() => ({
  ...viewer.keys,
  ...switches.keys,
  ...pen.keys,
  ...list.keys,
  a: () => judge("accepted"),
  r: () => judge("rejected"),
  u: () => judge(null),
  d: nextPlace,
  z: () => undo(showUndone),
}));

keepAsking(refresh, () => 2000);
