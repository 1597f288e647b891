// `gpuroi review`, while points of `gpuroi check` wait: one after another, on the bare tissue.

import { byId, hasChanged, isSaving, keepAsking, keyButton, latest, offerToStop, onKeys } from "./page.js";
import { request, save, toast, undo } from "./page.js";
import * as viewer from "./viewer.js";

const POINTS_AHEAD = 3;

let state = { points: [] };
let point = null;
const postponed = [];
const problems = new Map(); // By slide: why its own pixels cannot be shown, or null. Unset until it is asked.

const idOf = ({ slide, x, y }) => `${slide} ${x} ${y}`;
const slideOf = (own) => state.slides[own.slide];
const middleOf = ({ x, y }) => [x + 0.5, y + 0.5];
const cameraFor = (own) => viewer.closeTo(slideOf(own), middleOf(own));

function waiting() {
  const rank = (own) => (problems.get(own.slide) ? 1e9 : postponed.lastIndexOf(idOf(own)));
  return state.points.filter(({ label }) => label === null).sort((one, other) => rank(one) - rank(other));
}

/** A slide that has moved would be shown by its thumbnail, on which no point can be judged. */
async function lookFor(slide) {
  if (problems.has(slide)) return;
  problems.set(slide, undefined);
  const asked = await request(`slide_problem/${slide}`).catch((error) => ({ problem: error.message }));
  problems.set(slide, asked.problem);
  if (asked.problem && point?.slide === slide) show(waiting()[0]);
}

function show(next) {
  point = next ?? null;
  const problem = point && problems.get(point.slide);
  viewer.show(point && slideOf(point), point && !problem && (() => cameraFor(next)));
  viewer.say(point ? (problem ?? null) : "Every point is answered.");
  byId("stage").dataset.point = point ? idOf(point) : "";
  showProgress();
}

function showProgress() {
  const [left, total] = [waiting(), state.points.length];
  Object.assign(byId("progress"), { max: total, value: total - left.length });
  byId("progress-text").textContent = `${total - left.length} of ${total} points answered`;
  const upcoming = left.filter((own) => idOf(own) !== byId("stage").dataset.point).slice(0, POINTS_AHEAD);
  for (const own of [point, ...upcoming]) if (own) lookFor(own.slide);
  viewer.fetchAhead(upcoming.map((own) => [slideOf(own), cameraFor(own)]));
}

function showButtons() {
  const name = state.class === "Tumor" ? "tumor" : state.class;
  const names = [state.class, `Not ${name}`, "Cannot tell"];
  const button = (label, at) => keyButton({ name: names[at], key: "12u"[at] }, { onclick: () => answer(label) });
  byId("question").textContent = `Is this point ${name}?`;
  byId("answers").replaceChildren(...state.labels.map(button));
}

/** The point on the screen is never swapped unasked while it counts, since a key may be on its way. */
async function refresh() {
  state = await latest("points");
  if (hasChanged("labels", state.labels)) showButtons();
  if (point && state.points.some((own) => idOf(own) === idOf(point))) showProgress();
  else show(waiting()[0]);
  return [...state.problems, ...problems.values()];
}

/** The next point shows only when the server has this answer on disk. */
async function answer(label) {
  if (isSaving() || !point || !viewer.hasShownTissue || viewer.hasProblem) return;
  if (problems.get(point.slide) !== null) return;
  const { slide, x, y } = point;
  const saved = await save("answer_point", { slide, x, y, label });
  for (const own of state.points) if (idOf(own) === idOf({ slide, x, y })) own.label = saved.label;
  if (saved.label !== label) toast("That point was answered elsewhere meanwhile, and that answer stays.", true);
  show(waiting()[0]);
  if (!point) await offerToStop();
}

function postpone() {
  if (isSaving() || !point) return;
  postponed.push(idOf(point));
  show(waiting()[0]);
}

async function showUndone(place) {
  await refresh();
  show(state.points.find((own) => idOf(own) === idOf(place)) ?? waiting()[0]);
}

const z = () => undo(showUndone, "undo_point");
byId("undo").onclick = z;
byId("later").onclick = postpone;
viewer.decorations.push((context) => viewer.cross(context, middleOf(point)));
onKeys(() => ({ ...viewer.keys, z, backspace: z, l: postpone }));
keepAsking(refresh, () => 5000);
