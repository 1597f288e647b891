// The list beside the viewer. Only the rows in sight exist, so ten thousand cores are as quick as ten.

import { byId, element, hasChanged } from "./page.js";

const ROW_PX = 42; // app.css has the same.

/** `describe(entry)` gives a row's { name, about, value }, and may add `verdict` and `isFlagged`. */
export const options = { describe: null, onPick: null };
export let entries = [];
export let current = null;

const box = byId("list");
const rows = box.appendChild(element("div"));

export function fill(listed) {
  entries = listed;
  rows.style.height = `${entries.length * ROW_PX}px`;
  select(current);
}

export function select(entry) {
  current = entry;
  const top = entries.indexOf(entry) * ROW_PX;
  if (top >= 0) box.scrollTop = Math.min(top, Math.max(box.scrollTop, top + 2 * ROW_PX - box.clientHeight));
  refresh();
}

function step(by) {
  const at = entries.indexOf(current);
  const next = entries[at < 0 ? 0 : at + by];
  if (next !== undefined) options.onPick(next);
}

const [forward, back] = [() => step(1), () => step(-1)];
export const keys = { arrowright: forward, arrowdown: forward, arrowleft: back, arrowup: back };

function rowOf({ name, about, value, verdict, isFlagged, isCurrent }, at) {
  const title = `${name}\n${about}`.trim();
  return element(
    isFlagged ? "div.flagged" : "div",
    { role: "option", ariaSelected: isCurrent, title, onclick: () => options.onPick(entries[at]) },
    verdict && element(`i.verdict.${verdict}`),
    element("span.name", {}, name, element("small", {}, about)),
    element("span.value", {}, value),
  );
}

export function refresh() {
  const first = Math.floor(box.scrollTop / ROW_PX);
  const inSight = entries.slice(first, first + 2 + box.clientHeight / ROW_PX);
  const described = inSight.map((entry) => ({ ...options.describe(entry), isCurrent: entry === current }));
  if (!hasChanged("list", [first, described])) return;
  rows.style.paddingTop = `${first * ROW_PX}px`;
  rows.replaceChildren(...described.map((row, place) => rowOf(row, first + place)));
}

box.onscroll = refresh;
new ResizeObserver(refresh).observe(box);
byId("filter").onkeydown = (event) => {
  if (event.key === "Enter" && entries.length) options.onPick(entries[0]);
  if (event.key === "Enter" || event.key === "Escape") event.target.blur();
};
