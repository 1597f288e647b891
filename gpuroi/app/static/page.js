// What both pages share: requests, elements, keys and messages. Text is only ever set as text.

export const byId = (id) => document.getElementById(id);
export const css = (color) => `rgb(${color.join(" ")})`;
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function element(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = Object.assign(document.createElement(tag), properties);
  made.classList.add(...classes);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

export function swatch(color) {
  const dot = element("i.swatch");
  dot.style.background = css(color);
  return dot;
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

window.addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  if (event.reason instanceof TypeError || event.reason instanceof ReferenceError) reportError(event.reason);
  toast(event.reason.message, true);
});

/** Keeps the page in step with other tabs, and notices when the server has gone or is back. */
export async function keepAsking(ask, pauseMs) {
  while (!hasFinished) {
    await new Promise((resolve) => setTimeout(resolve, pauseMs()));
    if (!hasFinished && !document.hidden) await ask().catch(() => {});
  }
}

async function stopServer() {
  await request("stop", {});
  hasFinished = true;
  byId("ending").classList.add("ended");
  byId("ending").addEventListener("close", () => byId("ending").showModal());
}

function commandBox(command) {
  const copy = async () => {
    await navigator.clipboard.writeText(command);
    button.textContent = "Copied";
  };
  const button = element("button", { onclick: copy }, "Copy");
  return element("div.command", {}, element("code", {}, command), button);
}

export async function offerToStop() {
  byId("summary").replaceChildren(element("p.muted", {}, "One moment…"));
  byId("ending").showModal();
  const { lines, commands } = await request("finish", {}).catch((error) => ({
    lines: [error.message],
    commands: [],
  }));
  byId("summary").replaceChildren(
    ...lines.map((line) => element("p", {}, line)),
    ...commands.map(commandBox),
  );
}

/** `actions()` gives a function for each key. Only the arrows repeat while they are held. */
export function onKeys(actions) {
  window.addEventListener("keydown", (event) => {
    // By place, the digits also work on keyboards that need Shift for them.
    const digit = event.key !== "+" && event.key !== "-" && /^Digit(\d)$/.exec(event.code)?.[1];
    const key = digit || event.key.toLowerCase();
    const isArrow = key.startsWith("arrow");
    if (event.repeat && key === "enter") event.preventDefault(); // It would press its button again.
    if (document.querySelector("dialog[open]")) return;
    if (event.target.matches(isArrow ? "input, select" : "[type=search]")) return;
    const action = key === "?" ? () => byId("help").showModal() : actions()[key];
    if (!action || event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
    event.preventDefault();
    if (!event.repeat || isArrow) action();
  });
}

/** A double click counts once, as its second half would land on the next square or core. */
function filterClick(event) {
  // A button that kept the focus after a click would take the next key too.
  if (event.detail) event.target.closest("button")?.blur();
  if (event.detail > 1 && event.target.closest("button, canvas")) event.stopPropagation();
}

/** The digits, and then letters that nothing else uses. */
export const CLASS_KEYS = [..."1234567890qwtyig"];

export function classButton({ name, color }, place, onclick) {
  const key = element("kbd", {}, CLASS_KEYS[place].toUpperCase());
  return element("button.class", { onclick, title: name }, key, swatch(color), element("span", {}, name));
}

window.addEventListener("click", filterClick, { capture: true });
byId("filter").onkeydown = (event) => {
  if (event.key === "Enter") byId("list").querySelector("[role=option]")?.click();
  if (event.key === "Enter" || event.key === "Escape") event.target.blur();
};
byId("stop").onclick = stopServer;
byId("finish").onclick = offerToStop;
byId("help-button").onclick = () => byId("help").showModal();
