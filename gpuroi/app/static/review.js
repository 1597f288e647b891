// `gpuroi review`: stepping through slides or cores, judging each, and marking corrections.

import { showGrid } from "./grid.js";
import { LayerSwitches } from "./layers.js";
import { List } from "./list.js";
import { byId, counted, element, keepAsking, offerToStop, onKeys, request, toast } from "./page.js";
import { Pen } from "./pen.js";
import { Viewer, corners, outline } from "./viewer.js";

const VERDICT_COLORS = { accepted: "#4fd58b", rejected: "#ff7a70" };
const byName = new Intl.Collator("en", { numeric: true }).compare;

const { title, slides, items, measures } = await request("results");
for (const measure of measures) {
  const digits = { minimumFractionDigits: measure.digits, maximumFractionDigits: measure.digits };
  measure.text = (value) => `${value.toLocaleString("en", digits)}${measure.unit}`;
}
for (const item of items) item.slide = slides[item.slide];

const scores = measures.filter((measure) => measure.most);
const hasRegions = items.some((item) => item.region !== null);
const viewer = new Viewer(byId("stage"));
const switches = new LayerSwitches(showLayers, "Outlines", "Cells");
const pen = new Pen(viewer, { add: addMark, remove: removeMark, draws: true });
const list = new List(describe, show);
const undoing = [];

let current = null;
let listsRegions = hasRegions;
let place = null;
let isJudging = false;
let changes = 0;

const isJudged = (item) => item.verdict in VERDICT_COLORS;
const canBeJudged = (item) => item.status !== "failed" && item.status !== "missing";
const wholeOf = ({ slide }) => items.find((item) => item.slide === slide && item.region === null);
const score = () => scores[byId("score").selectedIndex];
const fullName = (item) => (item.region === null ? item.name : `${item.slide.name} ${item.name}`);
const cameraFor = ({ bounds, slide }) =>
  viewer.framing(bounds ?? slide.details.tissue ?? [0, 0, slide.width, slide.height], 0.88);

// The list

function describe({ name, region, slide, flags, status, values, verdict, case: patient }) {
  const value = values[score()?.name];
  return {
    name,
    about: [region !== null && slides[1] && slide.name, patient, ...flags].filter(Boolean).join(" · "),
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
  const listed = items.filter(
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
  const cores = items.filter((item) => item.slide === current.slide && item.row !== null);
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

async function show(item) {
  const isNewSlide = item.slide !== current?.slide;
  [current, place] = [item, null];
  if ((item.region !== null) !== listsRegions && item.slide.has_regions) {
    listsRegions = item.region !== null;
    showList();
  }
  list.select(item);
  history.replaceState(null, "", `#${item.number}`);

  byId("name").textContent = item.name;
  byId("about").textContent = [item.region !== null && item.slide.name, item.case]
    .filter(Boolean)
    .join(" · ");
  byId("flags").replaceChildren(...item.flags.map((flag) => element("span.flag", {}, flag)));
  const figures = measures.filter(({ name }) => name in item.values);
  byId("figures").replaceChildren(
    ...figures.map(({ name, text }) =>
      element("div", {}, element("dt", {}, name), element("dd", {}, text(item.values[name]))),
    ),
  );
  byId("inside").textContent = item.note ?? "";
  byId("correcting").hidden = !item.slide.classes.length;
  pen.offer(item.slide.classes);
  if (isNewSlide) pen.marks = [];

  viewer.show(null);
  showDetails();
  showVerdicts();
  switches.show(item.slide.overlays);
  if (item.slide.status === "failed") return;
  await loadDetails(item.slide);
  if (item !== current) return;
  viewer.show(switches.scene(item.slide), () => cameraFor(item));
  showDetails();
  await Promise.all([showLayers(), isNewSlide && loadMarks()]);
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

function showMarks(marks) {
  pen.marks = marks;
  showDetails();
}

async function loadMarks() {
  const [{ slide }, before] = [current, changes];
  if (!slide.classes.length) return;
  const { marks } = await request(`marks/${slide.number}`);
  if (slide !== current.slide || changes !== before) return;
  if (JSON.stringify(marks) !== JSON.stringify(pen.marks)) showMarks(marks);
}

function placesOf({ slide, bounds }) {
  const isInside = ({ box }) =>
    [0, 1].every((axis) => {
      const middle = (box[axis] + box[axis + 2]) / 2;
      return middle > bounds[axis] && middle < bounds[axis + 2];
    });
  return (slide.details?.places ?? []).filter((found) => !bounds || isInside(found)).slice(0, 12);
}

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
  for (const item of items) {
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

// Verdicts and corrections

function takeVerdicts({ verdicts }) {
  if (items.every((item) => item.verdict === verdicts[item.number])) return;
  for (const item of items) item.verdict = verdicts[item.number];
  showVerdicts();
}

async function save(item, verdict) {
  changes++;
  takeVerdicts(await request("judge", { item: item.number, verdict }));
  changes++;
}

async function judge(verdict) {
  const [item, before] = [current, isJudged(current) ? current.verdict : null];
  const isUnseen = verdict && !viewer.hasShownTissue && !viewer.hasProblem;
  if (isJudging || isUnseen || !canBeJudged(item)) return;
  if (item.region !== null && wholeOf(item).verdict === "rejected") {
    return toast("The whole slide is rejected. Take that back under Slides first.", true);
  }
  isJudging = true;
  await save(item, verdict).finally(() => (isJudging = false));
  undoing.push(() => save(item, before).then(() => show(item)));
  if (!verdict || item !== current) return;
  const next = following(item).find((other) => !isJudged(other));
  toast(`${item.name} ${verdict}`);
  if (next) return show(next);
  if (!before) return offerToStop();
}

async function changeMarks(path, slide, change) {
  changes++;
  const answer = await request(path, { slide: slide.number, ...change });
  changes++;
  if (slide === current.slide) showMarks(answer.marks);
  return answer;
}

async function addMark(label, points) {
  const { slide } = current;
  const { added } = await changeMarks("mark", slide, { label, points });
  undoing.push(async () => {
    for (const box of added) await changeMarks("unmark", slide, { box });
  });
}

async function removeMark({ box, label, ring }) {
  const { slide } = current;
  await changeMarks("unmark", slide, { box });
  undoing.push(() => changeMarks("mark", slide, { label, points: ring }));
}

// The start

document.title = `${title} · gpuroi review`;
byId("title").textContent = title;
byId("kinds").hidden = !hasRegions;
byId("of-regions").textContent = items.some((item) => item.row !== null) ? "Cores" : "Regions";
byId("score").append(...scores.map(({ name }) => new Option(name)));
byId("score").hidden = !scores.length;
for (const control of ["order", "score", "filter"]) byId(control).oninput = showList;
byId("of-slides").onclick = () => show(wholeOf(current));
byId("of-regions").onclick = () => {
  listsRegions = true;
  showList();
  if (list.entries[0]) show(list.entries.find((item) => item.slide === current.slide) ?? list.entries[0]);
};
for (const verdict of Object.keys(VERDICT_COLORS)) {
  byId(verdict).onclick = () => judge(current.verdict === verdict ? null : verdict);
}
byId("places").onclick = nextPlace;

onKeys(() => ({
  ...viewer.keys,
  ...switches.keys,
  ...pen.keys,
  ...list.keys,
  a: () => judge("accepted"),
  r: () => judge("rejected"),
  u: () => judge(null),
  d: nextPlace,
  z: () => (undoing.length ? undoing.pop()() : toast("Nothing to undo")),
}));

takeVerdicts(await request("verdicts"));
showList();
const linked = location.hash && items[location.hash.slice(1)];
show(
  linked || list.entries.find((item) => canBeJudged(item) && !isJudged(item)) || list.entries[0] || items[0],
);

keepAsking(
  async () => {
    const before = changes;
    const answer = await request("verdicts");
    if (changes === before) takeVerdicts(answer);
    await loadMarks();
  },
  () => 2000,
);
