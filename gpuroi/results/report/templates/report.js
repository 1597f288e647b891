"use strict";
// Users' text enters the page through textContent and title only.

const detail = document.getElementById("detail");
const slides = document.getElementById("slides").tBodies[0];
const collator = new Intl.Collator(undefined, { numeric: true });
const MOST_LISTED = 1000;
const [SHEET_COLUMNS, SHEET_PICTURES] = [{{ close_ups.SHEET_COLUMNS }}, {{ close_ups.SHEET_PICTURES }}];
const SCORE_KEYS = ["percent_positive", "h_score", "allred", "positive_area_fraction", "hot_spot_percent_positive"];
const WORDS = { ok: "", no_tissue: "no tissue", off_grid: "off the grid" };
const chosen = {};

function add(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

// Sorts by a click on a heading, and filters. A row has its `keys` by column, its `text`, and `make()`, which
// gives its element. Only the first `most` are made.
function manage(table, rows, filter, most = Infinity) {
  const headings = [...table.tHead.rows[0].cells];
  function fill() {
    const wanted = filter?.value.trim().toLowerCase() ?? "";
    const found = rows.filter(({ text }) => text.toLowerCase().includes(wanted));
    table.tBodies[0].replaceChildren(...found.slice(0, most).map((row) => row.make()));
    table.createCaption().textContent = found.length > most ? `The first ${most} of ${found.length} rows.` : "";
  }
  headings.forEach((heading, column) => heading.querySelector("button")?.parentElement.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const order = heading.classList.contains("number") ? (a, b) => a - b : collator.compare;
    const compare = (a, b) => (a === "") - (b === "") || sign * order(a, b); // Empty cells go last either way.
    rows.sort((a, b) => compare(a.keys[column], b.keys[column]));
    fill();
  }));
  filter?.addEventListener("input", fill);
  return fill;
}

// A slide's cores or regions, and the cases: grids, pictures and tables, made from packed rows.

function unpack(element) {
  const packed = JSON.parse(element.dataset.packed);
  const columns = packed.columns.map(([label, key, form, full]) => ({ label, key, form, full }));
  const rows = packed.rows.map((values) => Object.fromEntries(packed.keys.map((key, at) => [key, values[at]])));
  return { ...packed, columns, rows };
}

function formatted(value, form) {
  if (value === null) return "–";
  if (!form) return value;
  const digits = Number(form.at(-2));
  return form.endsWith("%") ? `${(100 * value).toFixed(digits)}%` : value.toFixed(digits);
}

const statusOf = (row) => WORDS[row.status] ?? row.status.replace("_", " ");

function addTags(parent, row) {
  if (statusOf(row)) add(parent, "span", "tag", statusOf(row));
  if (row.review) add(parent, "span", `tag ${row.review.split(" ")[0]}`, row.review);
  for (const flag of row.flags?.split("; ").filter(Boolean) ?? []) add(parent, "span", "tag flag", flag);
}

// `name` is its key in `chosen`, which holds from slide to slide. `draw` is given the choice, now and at each change.
function addChoice(parent, name, label, options, draw) {
  const select = add(parent, "select");
  select.ariaLabel = label;
  for (const [key, text] of options) add(select, "option", "", text).value = key;
  if (options.some(([key]) => key === chosen[name])) select.value = chosen[name];
  select.addEventListener("change", () => draw((chosen[name] = select.value)));
  draw(select.value);
}

function listRows(parent, { columns, rows }, filter) {
  const shown = columns.filter(({ key }) => key !== "flags" && key !== "review");
  const table = add(add(parent, "div", "scroll"), "table");
  const head = add(add(table, "thead"), "tr");
  const body = add(table, "tbody");
  for (const { label, form } of shown) add(add(head, "th", form ? "number" : ""), "button", "", label);
  add(head, "th", "", "Notes");
  function make(row) {
    const line = add(body, "tr", row.review === "rejected" ? "rejected" : "");
    for (const { key, form } of shown) add(line, "td", form ? "number" : "", formatted(row[key], form));
    addTags(add(line, "td", "tags"), row);
    return line;
  }
  const keysOf = (row) => shown.map(({ key }) => row[key] ?? "");
  const textOf = (row) => `${row.case} ${statusOf(row)} ${row.flags}`;
  const listed = rows.map((row) => ({ keys: keysOf(row), text: textOf(row), make: () => make(row) }));
  manage(table, listed, filter, MOST_LISTED)();
}

function drawGrid(parent, { rows, letters }, measure) {
  const cores = rows.filter((row) => row.row !== null);
  const columns = Math.max(...cores.map((core) => core.column)) + 1;
  const grid = add(parent, "div", columns > 16 ? "cores dense" : "cores");
  parent.classList.toggle("stained", SCORE_KEYS.includes(measure.key));
  grid.style.gridTemplateColumns = `20px repeat(${columns}, minmax(16px, 64px))`;
  const place = (element, row, column) => { element.style.gridArea = `${row + 2} / ${column + 2}`; };
  for (let column = 0; column < columns; column++) place(add(grid, "span", "muted", column + 1), -1, column);
  letters.forEach((letter, row) => place(add(grid, "span", "muted", letter), row, -1));
  const full = measure.full ?? Math.max(...cores.map((core) => core[measure.key]));
  const short = (value) => (measure.full ? Math.round(value * (full === 1 ? 100 : 1)) : value.toFixed(2));
  for (const core of cores) {
    const isRejected = core.review === "rejected";
    const disc = add(grid, "div", `core ${core.status}${core.flags ? " flagged" : ""}${isRejected ? " rejected" : ""}`);
    const value = core[measure.key];
    place(disc, core.row, core.column);
    disc.title = [core.name, core.case, formatted(value, measure.form), statusOf(core), core.review, core.flags]
      .filter(Boolean).join(" · ");
    disc.addEventListener("click", () => core.tile?.focus());
    if (isRejected) disc.textContent = "×";
    else if (value === null) disc.textContent = core.status === "ok" ? "–" : "";
    else if (core.status !== "no_tissue") {
      disc.textContent = short(value);
      disc.style.background = `color-mix(in srgb, var(--most) ${100 * value / full}%, var(--least))`;
      disc.style.color = value > 0.55 * full ? "white" : "";
    }
  }
  const legend = add(parent, "p", "legend");
  const marks = [["ramp", `0 to ${short(full)}`], ["missing", "Missing or empty"], ["flagged", "Flagged"]];
  for (const [mark, text] of marks) {
    const entry = add(legend, "span");
    add(entry, "i", mark);
    entry.append(text);
  }
  if (cores.some((core) => core.review === "rejected")) add(legend, "span", "", "× Rejected");
}

function drawArray(parent, packed) {
  const scaled = packed.columns.filter((column) => column.full);
  const measures = [...scaled, ...packed.columns.filter(({ key }) => key === "tissue_area_mm2")];
  if (!measures.length || !packed.letters.length) return;
  const heading = add(parent, "h3", "", "Cores by ");
  const holder = add(parent, "div");
  addChoice(heading, "measure", "Color the cores by", measures.map(({ key, label }) => [key, label]), (key) => {
    holder.replaceChildren();
    drawGrid(holder, packed, measures.find((measure) => measure.key === key));
  });
}

function tileOf(region, index, { pictured, grades }, headline, path) {
  const tile = Object.assign(document.createElement("figure"), { tabIndex: -1 });
  const sheet = Math.floor(index / SHEET_PICTURES);
  const place = index % SHEET_PICTURES;
  const frame = add(tile, "div", "frame");
  tile.classList.toggle("rejected", region.review === "rejected");
  frame.style.setProperty("--across", Math.min(SHEET_COLUMNS, pictured - sheet * SHEET_PICTURES));
  frame.style.setProperty("--column", place % SHEET_COLUMNS);
  frame.style.setProperty("--row", Math.floor(place / SHEET_COLUMNS));
  for (const [suffix, className, alt] of [["jpg", "", region.name], ["png", "marks", ""]]) {
    const src = `${path}/{{ close_ups.CORES_SHEET }}-${sheet + 1}.${suffix}`;
    Object.assign(add(frame, "img", className), { loading: "lazy", alt, src });
  }
  if (grades.length) {
    const bar = add(tile, "div", "grades");
    const colors = detail.querySelectorAll(".beside .grades i");
    grades.forEach((key, at) => Object.assign(add(bar, "i").style, { flex: region[key], color: colors[at].style.color }));
    bar.title = `Negative, 1+, 2+ and 3+: ${grades.map((key) => region[key]).join(", ")}`;
  }
  const caption = add(tile, "figcaption");
  add(caption, "b", "", region.name);
  add(caption, "span", "muted", region.case ?? "");
  if (headline) add(caption, "span", "number", formatted(region[headline.key], headline.form)).title = headline.label;
  addTags(add(tile, "div", "tags"), region);
  return tile;
}

function drawPictures(parent, packed) {
  const present = packed.rows.filter((row) => row.status !== "missing").slice(0, packed.pictured);
  if (!present.length) return;
  const headline = packed.columns.find((column) => column.full) ?? packed.columns.find((column) => column.form);
  present.forEach((region, index) => { region.tile = tileOf(region, index, packed, headline, parent.dataset.path); });
  const kind = packed.letters.length ? "core" : "region";
  const heading = add(parent, "h3", "", `Each ${kind}${headline ? `, with its ${headline.label}` : ""} `);
  const gallery = add(parent, "div", "gallery");
  const orders = {
    position: ["in order", () => 0],
    case: ["by case", (a, b) => collator.compare(a.case ?? "", b.case ?? "")],
    doubt: ["the most doubtful first", (a, b) => b.doubt - a.doubt],
    value: ["the highest first", (a, b) => (b[headline?.key] ?? -1) - (a[headline?.key] ?? -1)],
  };
  const options = Object.entries(orders).map(([key, [text]]) => [key, text]);
  addChoice(heading, "order", "Order of the pictures", options, (order) => {
    gallery.replaceChildren(...[...present].sort(orders[order][1]).map(({ tile }) => tile));
  });
}

function choose(row) {
  slides.querySelector("[aria-current]")?.removeAttribute("aria-current");
  row.ariaCurrent = "true";
  detail.replaceChildren(row.querySelector("template").content.cloneNode(true));
  const toggle = document.getElementById("overlay-switch");
  if (toggle) toggle.checked = !detail.classList.contains("without-overlay");
  const regions = detail.querySelector(".regions");
  if (!regions) return;
  const packed = unpack(regions);
  drawArray(detail.querySelector(".array"), packed);
  drawPictures(regions, packed);
  listRows(regions, packed);
}

detail.addEventListener("change", ({ target }) => {
  if (target.id === "overlay-switch") detail.classList.toggle("without-overlay", !target.checked);
});
slides.addEventListener("focusin", ({ target }) => choose(target.closest("tr")));
slides.addEventListener("click", ({ target }) => target.closest("tr").focus());
slides.addEventListener("keydown", (event) => {
  const side = { ArrowUp: "previousElementSibling", ArrowDown: "nextElementSibling" }[event.key];
  if (!side) return;
  event.target[side]?.focus();
  event.preventDefault();
});
for (const table of document.querySelectorAll("table.sortable")) {
  const keysOf = (row) => [...row.cells].map((cell) => cell.dataset.value ?? cell.textContent.trim());
  const rows = [...table.tBodies[0].rows].map((row) => ({ keys: keysOf(row), text: row.textContent, make: () => row }));
  manage(table, rows, table.closest(".card").querySelector("input"));
}
for (const card of document.querySelectorAll("#cases")) listRows(card, unpack(card), card.querySelector("input"));
if (slides.rows.length) choose(slides.rows[0]);
