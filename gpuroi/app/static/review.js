// `gpuroi review`: stepping through slides or cores, judging each, and marking corrections.

import * as list from "./list.js";
import { byId, counted, element, keepAsking, latest, offerToStop, onKeys } from "./page.js";
import { isSaving, request, save, toast, undo } from "./page.js";
import * as pen from "./pen.js";
import * as viewer from "./viewer.js";

const VERDICT_COLORS = { accepted: "#4fd58b", rejected: "#ff7a70" };
const byName = new Intl.Collator("en", { numeric: true }).compare;

let results = { items: [] };
let current = null;
let listsRegions = true;
let place = null;

const isJudged = (item) => item.verdict in VERDICT_COLORS;
const canBeJudged = (item) => item.status !== "failed" && item.status !== "missing";
const itemAt = (number, region) =>
  results.items.find((item) => item.slide.number === number && item.region === region);
const score = () => byId("score").value;
const joined = (...parts) => parts.filter(Boolean).join(" · ");
const fullName = (item) => (item.region === null ? item.name : `${item.slide.name} ${item.name}`);
const cameraFor = ({ bounds, slide }) => viewer.framing(bounds ?? slide.details.tissue, 0.88, slide);
const holds = ({ bounds }, box) =>
  [0, 1].every((axis) => {
    const middle = (box[axis] + box[axis + 2]) / 2;
    return !bounds || (middle > bounds[axis] && middle < bounds[axis + 2]);
  });

// The list

function describe({ name, region, slide, flags, status, texts, verdict, case: patient }) {
  const slideName = region !== null && results.slides.length > 1 && slide.name;
  return {
    name,
    about: joined(slideName, patient, ...flags),
    value: status === "failed" ? "failed" : (texts[score()] ?? "–"),
    verdict: verdict ? verdict.split(" ")[0] : "none",
    isFlagged: flags.length > 0 || status === "failed",
  };
}

function showList() {
  const words = byId("filter").value.toLowerCase();
  const name = score();
  const value = (item) => item.values[name];
  const orders = {
    doubt: (one, other) => other.doubt - one.doubt,
    reader: (one, other) => (other.reader?.size ?? -1) - (one.reader?.size ?? -1),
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
    byId(verdict).ariaPressed = current.verdict === verdict;
    byId(verdict).disabled = !canBeJudged(current);
  }
  byId("outdated").textContent =
    current.verdict && !isJudged(current) ? `The numbers have ${current.verdict}.` : "";
  const cores = results.items.filter((item) => item.slide === current.slide && item.row !== null);
  byId("array").hidden = !cores.length;
  if (cores.length) showGrid(cores, results.scores[score()]);
  viewer.redraw();
}

/** A TMA's cores in their rows and columns, colored by the chosen score, of which `most` is the highest. */
function showGrid(cores, most) {
  const discs = cores.map((core) => {
    const [share, text] = [core.values[score()] / most, core.texts[score()]];
    const disabled = core.status === "missing";
    const scored = text ? `${score()} ${text}` : disabled ? "missing" : "no score";
    const title = joined(core.name, core.case, scored, core.verdict, ...core.flags);
    const style = `grid-area: ${core.row + 1} / ${core.column + 1}; --share: ${share}`;
    return element(
      !text ? "button.core.unscored" : share > 0.65 ? "button.core.pale" : "button.core",
      { title, ariaLabel: title, disabled, style, ariaCurrent: core === current, onclick: () => show(core) },
      { accepted: "✓", rejected: "✕" }[core.verdict],
    );
  });
  const count = (side) => Math.max(...cores.map((core) => core[side])) + 1;
  byId("grid").style = `--columns: ${count("column")}; --rows: ${count("row")}`;
  byId("grid").replaceChildren(...discs);
  byId("grid-most").textContent = most === 1 ? "100%" : (most ?? "");
}

/** All others that can be judged, from the next one on and then from the top. */
function following(item) {
  const at = list.entries.indexOf(item);
  return [...list.entries.slice(at + 1), ...list.entries.slice(0, Math.max(0, at))].filter(canBeJudged);
}

// One result

function showFigures(item) {
  const { name, region, slide, case: patient, marker, flags, texts, note, grades, zones, reader } = item;
  const figure = ([label, text]) => element("div", {}, element("dt", {}, label), element("dd", {}, text));
  const row = (cells, at) => element("tr", {}, ...cells.map((cell) => element(at ? "td" : "th", {}, cell)));
  byId("name").textContent = name;
  byId("about").textContent = joined(region !== null && slide.name, patient, marker);
  byId("flags").replaceChildren(...flags.map((flag) => element("span.flag", { title: results.meanings[flag] ?? "" }, flag)));
  byId("figures").replaceChildren(...Object.entries(texts).map(figure));
  byId("grades").replaceChildren(...grades.map(row));
  byId("zones").replaceChildren(...zones.map(row));
  byId("reader").textContent = reader?.text ?? "";
  byId("inside").textContent = note ?? "";
}

async function show(item, keepsView) {
  [current, place] = [item, null];
  if ((item.region !== null) !== listsRegions && item.slide.has_regions) {
    listsRegions = item.region !== null;
    showList();
  }
  list.select(item);
  history.replaceState(null, "", `#${results.items.indexOf(item)}`);
  showFigures(item);
  byId("correcting").hidden = !item.slide.classes.length;
  pen.offer(item.slide.classes);
  const marksLoaded = pen.load(item.slide.classes.length ? item.slide.number : null);

  if (keepsView && item.status !== "failed") viewer.update(item.slide);
  else viewer.show(item.slide);
  showDetails();
  showVerdicts();
  if (item.slide.status === "failed") return;
  await loadDetails(item.slide);
  if (item !== current) return;
  if (!viewer.slide) viewer.show(item.slide, () => cameraFor(item));
  showDetails();
  const upcoming = following(item).slice(0, 2);
  await Promise.all([marksLoaded, ...upcoming.map((next) => loadDetails(next.slide))]);
  viewer.fetchAhead(upcoming.map((next) => [next.slide, cameraFor(next)]));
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
  byId("hot-spot").hidden = !current.hot_spot;
  byId("places").hidden = !places.length;
  byId("places-text").textContent = place
    ? `${places.indexOf(place) + 1} of ${places.length}: ${place.why}`
    : counted(places.length, "doubtful place");
  viewer.redraw();
}

function nextPlace() {
  const places = placesOf(current);
  place = places[places.indexOf(place) + 1];
  if (viewer.slide) viewer.moveTo(place ? viewer.framing(place.box, 0.45) : cameraFor(current));
  showDetails();
}

function showHotSpot() {
  if (!current.hot_spot || !viewer.slide) return;
  const { x, y, radius_px: reach } = current.hot_spot;
  viewer.moveTo(viewer.framing([x - reach, y - reach, x + reach, y + reach], 0.8));
}

/** A core's ring, and over a core or region that is wide enough its name. */
function drawRegion(context, item) {
  context.strokeStyle = item === current ? "#6752e0" : "#6752e070";
  context.lineWidth = item === current ? 2 : 1;
  context.stroke(viewer.path(item.slide.details?.rings[item.name] ?? []));
  const [[left, top], [right]] = [viewer.onScreen(...item.bounds), viewer.onScreen(...item.bounds.slice(2))];
  if (right - left < 36) return;
  const width = context.measureText(item.name).width + 10;
  context.fillStyle = "#15161ccc";
  context.fillRect((left + right - width) / 2, top - 9, width, 18);
  context.fillStyle = VERDICT_COLORS[item.verdict] ?? (item === current ? "#fff" : "#b9aefc");
  context.fillText(item.name, (left + right) / 2, top + 4);
}

viewer.decorations.unshift((context) => {
  Object.assign(context, { font: "600 12px system-ui, sans-serif", textAlign: "center" });
  for (const item of results.items) {
    if (item.slide === current.slide && item.bounds && item.status !== "missing") drawRegion(context, item);
  }
  if (place) viewer.frame(context, place.box, "#fff", 1);
});

// Results, verdicts and corrections

/** When a slide was measured again, the page stays on its item and keeps its view. */
async function loadResults() {
  const [loaded, before] = [await latest("results"), current];
  if (loaded.version === results.version) return;
  results = loaded;
  for (const item of results.items) item.slide = results.slides[item.slide];
  const hasRegions = results.items.some((item) => item.region !== null);
  const options = Object.keys(results.scores).map((name) => new Option(name, name, false, name === score()));
  listsRegions &&= hasRegions;
  byId("refit").hidden = !results.slides.some((slide) => slide.classes.length);
  byId("by-reader").hidden = !results.items.some((item) => item.reader);
  byId("kinds").hidden = !hasRegions;
  byId("of-regions").textContent = results.items.some((item) => item.row !== null) ? "Cores" : "Regions";
  byId("score").replaceChildren(...options);
  byId("score").hidden = !options.length;

  current = before ? itemAt(before.slide.number, before.region) : results.items[location.hash.slice(1)];
  takeVerdicts(results.verdicts);
  showList();
  const first = list.entries.find((item) => canBeJudged(item) && !isJudged(item)) ?? list.entries[0];
  const isSameSize = (slide) => slide.width === before.slide.width && slide.height === before.slide.height;
  if (before && current && current.slide.version !== before.slide.version) toast("This is the new result");
  const keepsView = before && current && isSameSize(current.slide);
  await show(current ?? first ?? results.items[0], keepsView);
}

function takeVerdicts(verdicts) {
  if (results.items.every((item, at) => item.verdict === verdicts[at])) return;
  results.items.forEach((item, at) => (item.verdict = verdicts[at]));
  showVerdicts();
}

async function take({ version, verdicts, refit, has_points }) {
  byId("to-points").hidden = !has_points;
  byId("refit").disabled = refit.is_running;
  byId("refit-state").textContent = refit.news;
  if (version === results.version) takeVerdicts(verdicts);
  else await loadResults();
}

async function refresh() {
  const state = await latest("state");
  await take(state);
  await pen.load();
  return state.problems;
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

Object.assign(list.options, { describe, onPick: show });
pen.options.draws = true;
pen.options.onChange = (marks) =>
  (byId("mark-count").textContent = marks.length ? `${marks.length} on this slide` : "");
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
byId("hot-spot").onclick = showHotSpot;
byId("places").onclick = nextPlace;
byId("refit").onclick = async () => take(await request("refit", {}));

onKeys(() => ({
  ...viewer.keys,
  ...list.keys,
  a: () => judge("accepted"),
  r: () => judge("rejected"),
  u: () => judge(null),
  d: nextPlace,
  h: showHotSpot,
  escape: () => pen.hold(null),
  z: () => undo(showUndone),
}));

keepAsking(refresh, () => 2000);
