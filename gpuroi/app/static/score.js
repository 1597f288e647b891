// The labelling page's account of the model: what it has learned, and its scores with their intervals.

import { byId, counted, element, showLines } from "./page.js";

const percent = (share) => `${Math.round(100 * share)}%`;
const times = (ratio) => `${ratio.toFixed(2)}×`;

/** `place` puts a value on the track, from 0 to 1. `ideal` gets a tick. */
function estimate(name, [value, low, high], text, place, ideal) {
  const at = (number) => `${100 * Math.max(0, Math.min(1, place(number)))}%`;
  const [span, dot, tick] = [element("i.span"), element("i.dot"), element("i.tick")];
  Object.assign(span.style, { left: at(low), right: `calc(100% - ${at(high)})` });
  [dot.style.left, tick.style.left] = [at(value), at(ideal)];
  const figure = element(
    "dd",
    {},
    element("b", {}, text(value)),
    element("small", {}, `${text(low)} to ${text(high)}`),
  );
  return element(
    "div.estimate",
    {},
    element("dt", {}, name),
    figure,
    element("dd.track", {}, tick, span, dot),
  );
}

export function showScore({ model, status, notes }) {
  const { accuracy, area_ratio: ratio } = model?.score ?? {};
  const estimates = [
    accuracy && estimate("Accuracy", accuracy, percent, (share) => 2 * share - 1, 1),
    ratio && estimate("Area / true area", ratio, times, (number) => (Math.log2(number) + 1) / 2, 1),
  ];
  byId("estimates").replaceChildren(...estimates.filter(Boolean));
  showLines(byId("advice"), "p.muted", notes);
  byId("fitting").textContent = status.is_fitting
    ? "learning…"
    : model
      ? `from ${counted(status.learned, "answer")}`
      : "";
  byId("sampling").textContent = status.is_growing
    ? `Sampled ${status.sampled_slides} of ${counted(status.slides, "slide")}`
    : "";
}
