// What both pages share: requests, undo, elements, keys and messages. Text is only ever set as text.

export const byId = (id) => document.getElementById(id);
export const css = (color) => `rgb(${color.join(" ")})`;
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const within = (value, least, most) => Math.max(least, Math.min(most, value));

export function element(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = Object.assign(document.createElement(tag), properties);
  made.classList.add(...classes);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

export const swatch = (color, kind = "i.swatch") => element(kind, { style: `background: ${css(color)}` });

/** A button that its `key` presses too, while it can be seen. */
export function keyButton({ name, color, key }, properties, count) {
  const label = [element("kbd", {}, key.toUpperCase()), color && swatch(color), element("span", {}, name)];
  const own = { title: name, ariaKeyShortcuts: key, ...properties };
  return element("button.wide", own, ...label, count && element("small", {}, count));
}

const lastSeen = new Map();

/** Elements that are replaced without need lose the focus, a selection, or a click that is under way. */
export function hasChanged(name, value) {
  const before = lastSeen.get(name);
  lastSeen.set(name, JSON.stringify(value));
  return lastSeen.get(name) !== before;
}

export function showLines(id, kind, lines) {
  if (hasChanged(id, lines)) byId(id).replaceChildren(...lines.map((line) => element(kind, {}, line)));
}

let toastTimer;

export function toast(message, isError = false) {
  Object.assign(byId("toast"), { textContent: message, hidden: false, className: isError ? "error" : "" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), isError ? 8000 : 2000);
}

let hasFinished = false;

/** A GET, or with a body a POST. It throws the server's message. */
export async function request(path, body) {
  const options = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => null);
  const isGone = !response || response.status === 403;
  byId("gone").hidden = !isGone || hasFinished;
  if (isGone)
    throw new Error(body ? "That was not saved: gpuroi cannot be reached." : "gpuroi cannot be reached.");
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// A duplicated tab gets a copy of the storage, so the number is kept there only while the page reloads.
export const tab = Number(sessionStorage.tab ?? Math.floor(Math.random() * 1e9));
sessionStorage.removeItem("tab");
window.addEventListener("pageshow", () => sessionStorage.removeItem("tab"));
window.addEventListener("pagehide", () => sessionStorage.setItem("tab", tab));

let lastSave = Promise.resolve();
let actsUnderWay = 0;

/** While it is, the screen is about to change, and a key would land on the wrong square or core. */
export const isSaving = () => actsUnderWay > 0;

/** Sends one of this tab's acts, once the one before it has arrived. */
export function save(path, body) {
  actsUnderWay++;
  const saved = lastSave.then(() => request(path, { tab, ...body })).finally(() => actsUnderWay--);
  lastSave = saved.catch(() => {});
  return saved;
}

/** A GET whose answer holds all that this tab has saved. */
export async function latest(path) {
  const before = lastSave;
  await before;
  const answer = await request(path);
  return lastSave === before ? answer : latest(path);
}

/** The server takes this tab's last act back, and `showPlace` is given where that was. */
export async function undo(showPlace, path = "undo") {
  const { message, place, is_refused } = await save(path);
  toast(message, is_refused);
  if (!place) return;
  actsUnderWay++;
  await showPlace(place).finally(() => actsUnderWay--);
}

/** The message of a request that failed. A fault of the page itself also goes to the console. */
function messageOf(error) {
  if (error instanceof TypeError || error instanceof ReferenceError) reportError(error);
  return error.message;
}

window.addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  toast(messageOf(event.reason), true);
});

/** Keeps the page in step with other tabs and with the files. `ask()` gives the problems to show. */
export async function keepAsking(ask, pauseMs) {
  for (let isFirst = true; !hasFinished; isFirst = false) {
    if (isFirst || !document.hidden) {
      const problems = await ask().catch((error) => [byId("gone").hidden && messageOf(error)]);
      const shown = [...new Set(problems.filter(Boolean))].slice(0, 20);
      byId("problems").hidden = !shown.length || hasFinished;
      showLines("problem-list", "p.warning", shown);
    }
    await new Promise((resolve) => setTimeout(resolve, pauseMs()));
  }
}

async function stopServer() {
  await request("stop", {});
  hasFinished = true;
  byId("ending").classList.add("ended");
  byId("ending").addEventListener("close", () => byId("ending").showModal());
}

export async function offerToStop() {
  const showClosing = ({ lines, command = "" }) => {
    showLines("summary", "p", lines);
    byId("command").firstChild.textContent = command;
    byId("copy").textContent = "Copy";
  };
  showClosing({ lines: ["One moment…"] });
  byId("ending").showModal();
  showClosing(await request("finish", {}).catch((error) => ({ lines: [error.message] })));
}

/** What a key does through the button in sight that has it. */
function buttonAction(key) {
  const buttons = [...document.querySelectorAll("[aria-keyshortcuts]")];
  return buttons.find((button) => button.ariaKeyShortcuts === key && button.offsetParent)?.onclick;
}

/** `actions()` gives a function for each further key. Only the arrows repeat while they are held. */
export function onKeys(actions) {
  window.addEventListener("keydown", (event) => {
    // By place, the digits also work on keyboards that need Shift for them.
    const digit = event.key !== "+" && event.key !== "-" && /^Digit(\d)$/.exec(event.code)?.[1];
    const key = digit || event.key.toLowerCase();
    const isArrow = key.startsWith("arrow");
    if (event.repeat && key === "enter") event.preventDefault(); // It would press its button again.
    if (document.querySelector("dialog[open]")) return;
    if (event.target.matches(isArrow ? "input, select" : "[type=search]")) return;
    const action = key === "?" ? () => byId("help").showModal() : (actions()[key] ?? buttonAction(key));
    if (!action || event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
    event.preventDefault();
    if (!event.repeat || isArrow) action();
  });
}

/** A double click counts once, as its second half would land on the next square or core. */
function filterClick(event) {
  // A button that kept the focus after a click would take the next key too.
  if (event.detail) event.target.closest("button")?.blur();
  if (event.detail < 2 || !event.target.closest("button, canvas")) return;
  event.stopPropagation();
  event.preventDefault();
}

window.addEventListener("click", filterClick, { capture: true });
byId("copy").onclick = async () => {
  await navigator.clipboard.writeText(byId("command").firstChild.textContent);
  byId("copy").textContent = "Copied";
};
byId("stop").onclick = stopServer;
byId("finish").onclick = offerToStop;
byId("help-button").onclick = () => byId("help").showModal();
