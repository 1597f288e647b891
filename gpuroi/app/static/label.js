// `gpuroi label`: one square after another, the model's score, and its map to correct.

import { tool } from "./gestures.js";
import * as list from "./list.js";
import { byId, counted, css, element, hasChanged, keepAsking, keyButton, latest, onKeys } from "./page.js";
import { isSaving, request, save, showLines, tab, toast, undo, within } from "./page.js";
import * as pen from "./pen.js";
import * as viewer from "./viewer.js";

const SQUARE_SHARES = [0.2, 0.3]; // Of the screen's height. Coarse pixels get the lower, and are less blurred.
const MOST_OFF_CENTER = 0.4;
const UNSURE_COLOR = [155, 162, 181];

const project = await request("project");
const thumbnails = new Map();

let state;
let square = null;
let isMap = false;
let undoneCount = 0;
let mapped = null; // The slide on the map.

const colorOf = (label) => state.classes.find(({ name }) => name === label)?.color ?? UNSURE_COLOR;
const isDropped = () => square && !square.label && !state.queue.some(({ id }) => id === square.id);
const middleOf = ([x0, y0, x1, y1]) => [(x0 + x1) / 2, (y0 + y1) / 2];
const nameOf = (label) => (label === project.unsure ? "Unsure" : label);

/** Near the slide's edge, the square leaves the middle a little, to make room for tissue. */
function cameraFor({ box, slide, is_point }) {
  if (is_point) return viewer.closeTo(slide, middleOf(box));
  const [far, near] = SQUARE_SHARES.map((share) => viewer.framing(box, share));
  const step = Math.max(near.step, Math.min(0.5, far.step));
  const inward = (middle, side) => {
    const [half, length] = [(viewer.size[side] * step) / 2, slide[side]];
    const filled = 2 * half > length ? length / 2 : within(middle, half, length - half);
    return within(filled, middle - MOST_OFF_CENTER * half, middle + MOST_OFF_CENTER * half);
  };
  return { x: inward(near.x, "width"), y: inward(near.y, "height"), step };
}

function showSquare(next) {
  square = next ?? null;
  if (isMap) return;
  viewer.show(square?.slide, square && !square.slide.problem && (() => cameraFor(next)));
  byId("stage").dataset.square = square?.id ?? "";
  byId("name").textContent = square?.slide.name ?? "";
  const question = square?.is_point ? "What lies at the middle of the cross?" : "What fills the square?";
  byId("question").textContent = square?.label ? `Change the answer ${nameOf(square.label)}?` : question;
}

function waitingMessage({ status }) {
  if (status.is_exhausted) return "Every square is answered. Check the map, or finish.";
  if (status.is_growing && !status.answers)
    return `Sampling the slides: ${status.sampled_slides} of ${status.slides}…`;
  return "Choosing the next squares…";
}

/** The square on the screen is never swapped unasked, since a key may be on its way. */
function take(answer) {
  state = answer;
  const isOpen = !square || square.slide.problem || (isDropped() && !viewer.hasShownTissue);
  if (isOpen) showSquare(state.queue[0]);
  if (hasChanged("buttons", [state.classes, state.counts])) showButtons();
  if (hasChanged("forms", state.classes)) byId("class-list").replaceChildren(...state.classes.map(classForm));
  if (hasChanged("recent", [state.classes, state.recent])) showRecent();
  if (hasChanged("overlays", state.overlays) && mapped) viewer.update(withOverlays(mapped));
  byId("recently").hidden = !state.recent.length || isMap;
  showScore(state);
  pen.offer(isMap ? state.classes : []);
  if (!isMap) tool.click = clickInSquare;
  byId("first").textContent = state.first;
  byId("clearing").hidden = state.first !== "Tumor";
  list.refresh();
  const upcoming = state.queue.filter(({ id, slide }) => id !== square?.id && !slide.problem).slice(0, 3);
  viewer.fetchAhead(isMap ? [] : upcoming.map((next) => [next.slide, cameraFor(next)]));
  if (isMap) viewer.say(mapped?.problem ?? (state.overlays.length ? null : "There is no model to show yet."));
  else viewer.say(square ? square.slide.problem : (state.status.error ?? waitingMessage(state)));
}

async function refresh() {
  take(await latest(`state/${tab}`));
  await pen.load();
  return [...state.problems, ...state.queue.map(({ slide }) => slide.problem)];
}

function showButtons() {
  const counts = new Map(state.counts);
  const button = (own, label) => keyButton(own, { onclick: () => answer(label) }, counts.get(label));
  const total = state.counts.reduce((sum, [, count]) => sum + count, 0);
  byId("count").textContent = counted(total, "answer");
  byId("answers").replaceChildren(
    ...state.classes.map((own) => button(own, own.name)),
    button({ name: "Mixed or unsure", key: "u" }, project.unsure),
  );
}

function showRecent() {
  const buttons = state.recent.map((answered) => {
    const { id, slide, box, label } = answered;
    const src = `crop/${slide.number}/${box.join("/")}`;
    if (!thumbnails.has(id) && !slide.problem)
      thumbnails.set(id, element("img", { src, alt: "", fetchPriority: "low" }));
    const title = `${nameOf(label)} on ${slide.name}. Click to change it.`;
    const onclick = () => {
      showSquare(answered);
      take(state);
    };
    const properties = { title, onclick, style: `--class: ${css(colorOf(label))}` };
    return element("button.answered", properties, thumbnails.get(id), element("span", {}, nameOf(label)));
  });
  byId("recent").replaceChildren(...buttons);
  for (const id of thumbnails.keys()) if (!state.recent.some((own) => own.id === id)) thumbnails.delete(id);
}

/** A figure with its interval. `place` puts a value on the track, from 0 to 1, and 1 gets a tick. */
function estimate(name, [value, low, high], text, place) {
  const at = (number) => `${100 * within(place(number), 0, 1)}%`;
  const style = `--value: ${at(value)}; --low: ${at(low)}; --high: ${at(high)}; --ideal: ${at(1)}`;
  const interval = element("small", {}, `${text(low)} to ${text(high)}`);
  const figure = element("dd", {}, element("b", {}, text(value)), interval);
  return element("div.estimate", {}, element("dt", {}, name), figure, element("dd.track", { style }));
}

function showScore({ score, overlays, status, notes }) {
  const { accuracy, area_ratio: ratio } = score ?? {};
  const percent = (share) => `${Math.round(100 * share)}%`;
  const times = (number) => `${number.toFixed(2)}×`;
  const estimates = [
    accuracy && estimate("Accuracy", accuracy, percent, (share) => 2 * share - 1),
    ratio && estimate("Area / true area", ratio, times, (number) => (Math.log2(number) + 1) / 2),
  ];
  byId("estimates").replaceChildren(...estimates.filter(Boolean));
  showLines("advice", "p.muted", notes);
  const learned = overlays.length ? `from ${counted(status.learned, "answer")}` : "";
  const sampled = `Sampled ${status.sampled_slides} of ${counted(status.slides, "slide")}`;
  byId("fitting").textContent = status.is_fitting ? "learning…" : learned;
  byId("sampling").textContent = status.is_growing ? sampled : "";
}

const isAsking = () => square && !isSaving() && viewer.hasShownTissue;
const answer = (label) => isAsking() && give("answer", { label });

/** A click on the first class answers that the square is mixed. */
function clickInSquare([x, y]) {
  if (!isAsking() || square.is_point) return;
  const [x0, y0, x1, y1] = square.box;
  if (x >= x0 && y >= y0 && x < x1 && y < y1) return give("click", { point: [x, y] });
}

/** No tumor in the whole slide or core: that of the square, or the one in the middle of the map. */
async function clear() {
  if (isMap ? isSaving() || !mapped : !isAsking()) return;
  const { x, y } = viewer.camera;
  const [slide, point] = isMap ? [mapped, [x, y]] : [square.slide, middleOf(square.box)];
  toast("Looking for cores…");
  const { message, ...after } = await save("clear", { slide: slide.number, point });
  if (!isMap) showSquare(after.queue[0]);
  take(after);
  toast(message);
  await pen.load();
}

/** The next square shows only when the server has this answer on disk. */
async function give(path, what) {
  const saved = save(path, { square: square.id, replacing: square.label, ...what });
  saved.catch(() => isDropped() && showSquare(state.queue[0]));
  const { instead, ...after } = await saved;
  showSquare(instead ?? after.queue[0]);
  take(after);
  if (!instead?.label) return;
  const theirs = nameOf(instead.label);
  toast(`That square has meanwhile been answered ${theirs}. Answer again to confirm or change it.`, true);
}

const withOverlays = (slide) => ({ ...slide, overlays: state.overlays });

async function showMap(number = list.current ?? 0) {
  list.select(number);
  const slide = await request(`slide_with_tissue/${number}`);
  if (number !== list.current || !isMap) return;
  if (mapped?.problem || mapped?.number !== number) {
    mapped = slide;
    byId("map-name").textContent = slide.name;
    viewer.show(withOverlays(slide), !slide.problem && (() => viewer.framing(slide.tissue)));
    take(state);
  }
  await pen.load(number);
}

function describeSlide(number) {
  const count = state?.slide_counts[number];
  const about = state?.unscored.includes(number) ? "not in the score yet" : "";
  return { name: project.slides[number], about, value: count ? counted(count, "answer") : "" };
}

function listSlides() {
  const words = byId("filter").value.toLowerCase();
  list.fill([...project.slides.keys()].filter((at) => project.slides[at].toLowerCase().includes(words)));
}

/** An answer's square is shown again, and a correction's place on the map. */
async function showUndone({ square: asked, slide, box }) {
  const turn = ++undoneCount;
  await refresh();
  if (turn < undoneCount) return; // A later undo shows its own place.
  if (asked) return showTab(false, asked);
  await (isMap ? showMap(slide) : showTab(true, { slide: { number: slide } }));
  pen.pointAt(box);
}

/** The squares from `first` on, or the map of its slide. */
async function showTab(toMap, first = toMap ? square : state?.queue[0]) {
  if (!state) return;
  [isMap, mapped] = [toMap, null];
  byId("to-squares").ariaPressed = byId("slides").hidden = byId("correcting").hidden = !isMap;
  byId("to-map").ariaPressed = byId("asking").hidden = isMap;
  pen.load(null);
  if (isMap) viewer.show(null);
  else showSquare(first);
  take(state);
  if (isMap) await showMap(first?.slide.number);
}

/** The frame lies just outside the square, and hides none of it. */
function frameSquare(context) {
  if (isMap) return;
  if (square.is_point) return viewer.cross(context, middleOf(square.box));
  const margin = 2 * viewer.camera.step;
  const box = square.box.map((edge, place) => edge + (place < 2 ? -margin : margin));
  viewer.frame(context, box, square.label ? css(colorOf(square.label)) : "#fff");
}

function editClasses() {
  byId("class-name").value = byId("class-error").textContent = "";
  byId("classes").showModal();
}

/** Resolves to whether the server took the change. */
async function changeClass(event, path, change) {
  event.preventDefault();
  byId("class-error").textContent = "";
  await save(path, change).then(refresh, (error) => (byId("class-error").textContent = error.message));
  return !byId("class-error").textContent;
}

function classForm({ name, key }) {
  const input = element("input", { type: "text", value: name, ariaLabel: name, required: true });
  const remove = (event) => changeClass(event, "remove_class", { name });
  return element(
    "form",
    { onsubmit: (event) => changeClass(event, "rename_class", { name, new_name: input.value }) },
    element("kbd", {}, key.toUpperCase()),
    input,
    element("button", {}, "Rename"),
    element("button", { type: "button", onclick: remove }, "Remove"),
  );
}

byId("class-form").onsubmit = async (event) => {
  if (await changeClass(event, "add_class", { name: byId("class-name").value })) byId("classes").close();
};

byId("filter").oninput = listSlides;
byId("to-squares").onclick = () => showTab(false);
byId("to-map").onclick = () => showTab(true);
byId("undo").onclick = () => undo(showUndone);
byId("clear").onclick = clear;
byId("add-class").onclick = editClasses;

Object.assign(list.options, { describe: describeSlide, onPick: showMap });
pen.options.onChange = () => isMap && refresh();
viewer.decorations.push(frameSquare);
listSlides();
keepAsking(refresh, () => (square ? 1000 : 200));

onKeys(() => {
  const z = () => undo(showUndone);
  const shared = { ...viewer.keys, m: () => showTab(!isMap), n: editClasses, z };
  if (state?.first === "Tumor") shared.x = clear;
  if (isMap) return { ...shared, ...list.keys, escape: () => pen.hold(null) };
  return { ...shared, backspace: z, escape: () => square?.label && showTab(false) };
});
