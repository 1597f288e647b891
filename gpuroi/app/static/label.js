// `gpuroi label`: one square after another, and the model's map to correct.

import { slideLayer } from "./layers.js";
import { MapView } from "./map.js";
import {
  CLASS_KEYS,
  byId,
  classButton,
  counted,
  css,
  element,
  keepAsking,
  onKeys,
  request,
  toast,
} from "./page.js";
import { showScore } from "./score.js";
import { Viewer, corners, outline, within } from "./viewer.js";

const SQUARE_SHARES = [0.2, 0.3]; // Of the screen's height. Coarse pixels get the lower, and are less blurred.
const MOST_OFF_CENTER = 0.4;
const UNSURE_COLOR = [155, 162, 181];

const tab = (sessionStorage.tab ??= String(Math.floor(Math.random() * 1e9))) * 1;
const project = await request("project");
const viewer = new Viewer(byId("stage"));
const map = new MapView(viewer, project.slides, tab, refresh);
const thumbnails = new Map();
const undoing = [];

let state;
let square = null;
let isSaving = false;
let changes = 0;

const sceneOf = ({ slide }) => ({ ...slide, layers: [slideLayer(slide)] });
const colorOf = (label) => state.classes.find(({ name }) => name === label)?.color ?? UNSURE_COLOR;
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
  const [hasNewButtons, hasNewAnswers] = [isNew("classes") || isNew("counts"), isNew("recent")];
  state = answer;
  const isDropped = square && !square.label && !state.queue.some(({ id }) => id === square.id);
  const isOpen = !square || square.slide.problem || (isDropped && !viewer.hasShownTissue);
  if (isOpen) showSquare(state.queue[0]);
  if (hasNewButtons) showButtons();
  if (hasNewAnswers) showRecent();
  byId("count").textContent = counted(
    state.counts.reduce((sum, [, count]) => sum + count, 0),
    "answer",
  );
  const problems = [
    state.status.error,
    ...Object.values(state.status.problems),
    ...state.queue.map(({ slide }) => slide.problem),
  ];
  const shown = [...new Set(problems.filter(Boolean))];
  byId("problems").hidden = !shown.length;
  byId("problem-list").replaceChildren(
    ...shown.slice(0, 20).map((problem) => element("p.warning", {}, problem)),
  );
  showScore(state);
  map.take(state);
  if (map.isShown) return;
  viewer.say(square ? square.slide.problem : (state.status.error ?? waitingMessage(state)));
  const ahead = state.queue.filter(({ id, slide }) => id !== square?.id && !slide.problem).slice(0, 3);
  viewer.fetchAhead(ahead.map((next) => ({ scene: sceneOf(next), camera: cameraFor(next) })));
}

async function refresh() {
  const before = changes;
  const answer = await request(`state/${tab}`);
  if (changes === before && !isSaving) take(answer);
}

function showButtons() {
  const counts = new Map(state.counts);
  const withCount = (button, label) => {
    button.append(element("small", {}, counts.get(label) ?? ""));
    return button;
  };
  const unsure = element("button.class", { onclick: () => answer(project.unsure) }, element("kbd", {}, "U"));
  unsure.append(element("span", {}, "Mixed or unsure"));
  byId("answers").replaceChildren(
    ...state.classes.map((own, place) =>
      withCount(
        classButton(own, place, () => answer(own.name)),
        own.name,
      ),
    ),
    withCount(unsure, project.unsure),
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

/** The next square shows only when the server has this on disk. */
async function save(path, body, next = (answer) => answer.queue[0]) {
  isSaving = true;
  changes++;
  try {
    const answer = await request(path, { tab, ...body });
    showSquare(next(answer));
    take(answer);
  } finally {
    isSaving = false;
  }
}

async function answer(label) {
  if (isSaving || !square || !viewer.hasShownTissue) return;
  const given = square;
  try {
    await save("answer", { square: given.id, label, replacing: given.label });
    undoing.push({ ...given, replaced: given.label, label });
  } catch (error) {
    // Another tab has answered it otherwise. That answer stays, and one more key replaces it.
    const { marks } = await request(`marks/${given.slide.number}`).catch(() => ({}));
    const theirs = marks?.find(({ id }) => id === given.id)?.label;
    if (!theirs || theirs === given.label) {
      if (marks && !state.queue.some(({ id }) => id === given.id)) showSquare(state.queue[0]);
      throw error;
    }
    showSquare({ ...given, label: theirs });
    toast(
      `That square has meanwhile been answered ${nameOf(theirs)}. Answer again to confirm or change it.`,
      true,
    );
  }
}

async function undo() {
  const last = undoing.at(-1) ?? state.recent[0];
  if (isSaving) return;
  if (!last) return toast("Nothing to undo");
  const shown = () => ({ ...last, label: last.replaced ?? null });
  if (last.replaced)
    await save("answer", { square: last.id, label: last.replaced, replacing: last.label }, shown);
  else await save("undo", { square: last.id }, shown);
  undoing.pop();
  toast(`${nameOf(last.label)} is taken back`);
}

function showTab(isMap) {
  map.setShown(isMap);
  byId("to-squares").ariaPressed = byId("slides").hidden = byId("correcting").hidden = !isMap;
  byId("to-map").ariaPressed = byId("asking").hidden = isMap;
  viewer.decorate = isMap ? (context) => map.decorate(context) : frameSquare;
  showRecent();
  if (isMap) map.show(square?.slide.number);
  else showSquare(state.queue[0]);
  take(state);
}

/** The frame lies just outside the square, and hides none of it. */
function frameSquare(context) {
  const margin = 2 * viewer.camera.step;
  const frame = viewer.path(corners(square.box.map((edge, place) => edge + (place < 2 ? -margin : margin))));
  outline(context, frame, square.label ? css(colorOf(square.label)) : "#fff");
}

function askForClass() {
  byId("class-name").value = byId("class-error").textContent = "";
  byId("new-class").showModal();
}

byId("class-form").onsubmit = async (event) => {
  event.preventDefault();
  try {
    await save("add-class", { name: byId("class-name").value }, () => square);
    byId("new-class").close();
  } catch (error) {
    byId("class-error").textContent = error.message;
  }
};

document.title = `${project.title} · gpuroi label`;
byId("title").textContent = project.title;
byId("to-squares").onclick = () => showTab(false);
byId("to-map").onclick = () => showTab(true);
byId("undo").onclick = undo;
byId("add-class").onclick = askForClass;
byId("class-cancel").onclick = () => byId("new-class").close();

take(await request(`state/${tab}`));
showTab(false);
keepAsking(refresh, () => (square ? 1000 : 200));

onKeys(() => {
  const shared = { ...viewer.keys, m: () => showTab(!map.isShown), n: askForClass };
  if (map.isShown) return { ...shared, ...map.keys };
  const answers = state.classes.map(({ name }, place) => [CLASS_KEYS[place], () => answer(name)]);
  const back = () => square?.label && showTab(false);
  return {
    ...shared,
    ...Object.fromEntries(answers),
    u: () => answer(project.unsure),
    z: undo,
    backspace: undo,
    escape: back,
  };
});
