// `gpuroi label`: one square after another, and the model's map to correct.

import { slideLayer } from "./layers.js";
import { MapView } from "./map.js";
import { byId, classButton, counted, css, element, keepAsking, latest, onKeys } from "./page.js";
import { isSaving, request, save, tab, toast, undo } from "./page.js";
import { showScore } from "./score.js";
import { Viewer, corners, outline, within } from "./viewer.js";

const SQUARE_SHARES = [0.2, 0.3]; // Of the screen's height. Coarse pixels get the lower, and are less blurred.
const MOST_OFF_CENTER = 0.4;
const UNSURE_COLOR = [155, 162, 181];

const project = await request("project");
const viewer = new Viewer(byId("stage"));
const map = new MapView(viewer, project.slides, refresh);
const thumbnails = new Map();

let state;
let square = null;

const sceneOf = ({ slide }) => ({ ...slide, layers: [slideLayer(slide)] });
const colorOf = (label) => state.classes.find(({ name }) => name === label)?.color ?? UNSURE_COLOR;
const isDropped = () => square && !square.label && !state.queue.some(({ id }) => id === square.id);
const nameOf = (label) => (label === project.unsure ? "Unsure" : label);

/** Near the slide's edge, the square leaves the middle a little, to make room for tissue. */
function cameraFor({ box, slide }) {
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
  if (map.isShown) return;
  const canShow = square && !square.slide.problem;
  viewer.show(canShow ? sceneOf(square) : null, () => cameraFor(next));
  byId("stage").dataset.square = square?.id ?? "";
  byId("name").textContent = square?.slide.name ?? "";
  byId("question").textContent = square?.label
    ? `Change the answer ${nameOf(square.label)}?`
    : "What fills the square?";
}

function waitingMessage({ status }) {
  if (status.is_exhausted) return "Every square is answered. Check the map, or finish.";
  if (status.is_growing && !status.answers)
    return `Sampling the slides: ${status.sampled_slides} of ${status.slides}…`;
  return "Choosing the next squares…";
}

/** The square on the screen is never swapped unasked, since a key may be on its way. */
function take(answer) {
  const isNew = (key) => JSON.stringify(state?.[key]) !== JSON.stringify(answer[key]);
  const [hasNewClasses, hasNewCounts, hasNewAnswers] = ["classes", "counts", "recent"].map(isNew);
  state = answer;
  const isOpen = !square || square.slide.problem || (isDropped() && !viewer.hasShownTissue);
  if (isOpen) showSquare(state.queue[0]);
  if (hasNewClasses || hasNewCounts) showButtons();
  if (hasNewClasses) byId("class-list").replaceChildren(...state.classes.map(classForm));
  if (hasNewAnswers) showRecent();
  byId("count").textContent = counted(
    state.counts.reduce((sum, [, count]) => sum + count, 0),
    "answer",
  );
  showScore(state);
  map.take(state);
  if (map.isShown) return;
  viewer.say(square ? square.slide.problem : (state.status.error ?? waitingMessage(state)));
  const ahead = state.queue.filter(({ id, slide }) => id !== square?.id && !slide.problem).slice(0, 3);
  viewer.fetchAhead(ahead.map((next) => ({ scene: sceneOf(next), camera: cameraFor(next) })));
}

async function refresh() {
  take(await latest(`state/${tab}`));
  await map.pen.load();
  return [...state.problems, ...state.queue.map(({ slide }) => slide.problem)];
}

function showButtons() {
  const counts = new Map(state.counts);
  const button = (own, label = own.name) =>
    classButton(own, { onclick: () => answer(label) }, counts.get(label));
  byId("answers").replaceChildren(
    ...state.classes.map((own) => button(own)),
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
    const button = element(
      "button.answered",
      { title, onclick },
      thumbnails.get(id),
      element("span", {}, nameOf(label)),
    );
    button.style.setProperty("--class", css(colorOf(label)));
    return button;
  });
  byId("recent").replaceChildren(...buttons);
  byId("recently").hidden = !buttons.length || map.isShown;
  for (const id of thumbnails.keys()) if (!state.recent.some((own) => own.id === id)) thumbnails.delete(id);
}

/** The next square shows only when the server has this answer on disk. */
async function answer(label) {
  if (isSaving() || !square || !viewer.hasShownTissue) return;
  const saved = save("answer", { square: square.id, label, replacing: square.label });
  saved.catch(() => isDropped() && showSquare(state.queue[0]));
  const { instead, ...after } = await saved;
  showSquare(instead ?? after.queue[0]);
  take(after);
  if (!instead?.label) return;
  const theirs = nameOf(instead.label);
  toast(`That square has meanwhile been answered ${theirs}. Answer again to confirm or change it.`, true);
}

/** An answer's square is shown again, and a correction's place on the map. */
async function showUndone({ square: asked, slide, box }) {
  await refresh();
  if (asked) return showTab(false, asked);
  await (map.isShown ? map.show(slide) : showTab(true, { slide: { number: slide } }));
  map.pen.pointAt(box);
}

/** The squares from `first` on, or the map of its slide. */
async function showTab(isMap, first = isMap ? square : state?.queue[0]) {
  if (!state) return;
  map.setShown(isMap);
  byId("to-squares").ariaPressed = byId("slides").hidden = byId("correcting").hidden = !isMap;
  byId("to-map").ariaPressed = byId("asking").hidden = isMap;
  viewer.decorate = isMap ? (context) => map.pen.draw(context) : frameSquare;
  showRecent();
  if (!isMap) showSquare(first);
  take(state);
  if (isMap) await map.show(first?.slide.number);
}

/** The frame lies just outside the square, and hides none of it. */
function frameSquare(context) {
  const margin = 2 * viewer.camera.step;
  const frame = viewer.path(corners(square.box.map((edge, place) => edge + (place < 2 ? -margin : margin))));
  outline(context, frame, square.label ? css(colorOf(square.label)) : "#fff");
}

function editClasses() {
  byId("class-name").value = byId("class-error").textContent = "";
  byId("classes").showModal();
}

/** Resolves to whether the server took the change. */
async function changeClass(event, path, change) {
  event.preventDefault();
  byId("class-error").textContent = "";
  await save(path, change).then(take, (error) => (byId("class-error").textContent = error.message));
  return !byId("class-error").textContent;
}

function classForm({ name, key }) {
  const input = element("input", { type: "text", value: name, ariaLabel: name, required: true });
  const remove = (event) => changeClass(event, "remove-class", { name });
  return element(
    "form",
    { onsubmit: (event) => changeClass(event, "rename-class", { name, new_name: input.value }) },
    element("kbd", {}, key.toUpperCase()),
    input,
    element("button", {}, "Rename"),
    element("button", { type: "button", onclick: remove }, "Remove"),
  );
}

byId("class-form").onsubmit = async (event) => {
  if (await changeClass(event, "add-class", { name: byId("class-name").value })) byId("classes").close();
};

document.title = `${project.title} · gpuroi label`;
byId("title").textContent = project.title;
byId("to-squares").onclick = () => showTab(false);
byId("to-map").onclick = () => showTab(true);
byId("undo").onclick = () => undo(showUndone);
byId("add-class").onclick = editClasses;

viewer.decorate = frameSquare;
keepAsking(refresh, () => (square ? 1000 : 200));

onKeys(() => {
  if (!state) return {};
  const z = () => undo(showUndone);
  const shared = { ...viewer.keys, m: () => showTab(!map.isShown), n: editClasses, z };
  if (map.isShown) return { ...shared, ...map.keys };
  return {
    ...shared,
    ...Object.fromEntries(state.classes.map(({ name, key }) => [key, () => answer(name)])),
    u: () => answer(project.unsure),
    backspace: z,
    escape: () => square?.label && showTab(false),
  };
});
