// A slide's cores or regions: their grid, their pictures, and one of them enlarged.

const [SHEET_COLUMNS, SHEET_PICTURES] = [{{ close_ups.SHEET_COLUMNS }}, {{ close_ups.SHEET_PICTURES }}];
const GRADE_COLORS = {{ grade_colors | map("css_color") | list | tojson }};
const SCORE_KEYS = ["percent_positive", "h_score", "allred", "positive_area_fraction", "hot_spot_percent_positive"];
const enlarged = document.getElementById("enlarged");
const chosen = {};

// `name` is its key in `chosen`, which holds from slide to slide. `draw` is given the choice, now and at each change.
function addChoice(parent, name, label, options, draw) {
  const select = add(parent, "select");
  select.ariaLabel = label;
  for (const [key, text] of options) add(select, "option", "", text).value = key;
  if (options.some(([key]) => key === chosen[name])) select.value = chosen[name];
  select.addEventListener("change", () => draw((chosen[name] = select.value)));
  draw(select.value);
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

// Those of a row in the list of slides, or null. Each that has a picture knows its number on the sheets.
function regionsOf(slide) {
  const element = slide.querySelector("template").content.querySelector(".regions");
  if (!element) return null;
  const packed = { ...unpack(element), path: element.dataset.path, slide };
  const present = packed.rows.filter((row) => row.status !== "missing").slice(0, packed.pictured);
  present.forEach((region, number) => { region.picture = number; });
  return packed;
}

function addPicture(parent, region, { pictured, grades, path }) {
  const frame = add(parent, "div", "frame");
  if (region.picture === undefined) return frame.append(region.status === "missing" ? "Missing" : "No picture");
  const [sheet, place] = [Math.floor(region.picture / SHEET_PICTURES), region.picture % SHEET_PICTURES];
  frame.style.setProperty("--across", Math.min(SHEET_COLUMNS, pictured - sheet * SHEET_PICTURES));
  frame.style.setProperty("--column", place % SHEET_COLUMNS);
  frame.style.setProperty("--row", Math.floor(place / SHEET_COLUMNS));
  for (const [suffix, className, alt] of [["jpg", "", region.name], ["png", "marks", ""]]) {
    const src = `${path}/{{ close_ups.CORES_SHEET }}-${sheet + 1}.${suffix}`;
    Object.assign(add(frame, "img", className), { loading: "lazy", alt, src });
  }
  if (!grades.length) return;
  const bar = add(parent, "div", "grades");
  grades.forEach((key, at) => Object.assign(add(bar, "i").style, { flex: region[key], color: GRADE_COLORS[at] }));
  bar.title = `Negative, 1+, 2+ and 3+: ${grades.map((key) => region[key]).join(", ")}`;
}

// A figure that acts as a button. `draw` adds its picture.
function tileOf(row, headline, [name, about], draw, onChoice) {
  const tile = Object.assign(document.createElement("figure"), { tabIndex: 0, onclick: onChoice });
  tile.onkeyup = ({ key }) => key === "Enter" && onChoice();
  tile.classList.toggle("rejected", row.review === "rejected");
  draw(tile);
  const caption = add(tile, "figcaption");
  add(caption, "b", "", name);
  add(caption, "span", "muted", about ?? "");
  if (headline) add(caption, "span", "number", formatted(row[headline.key] ?? null, headline.form)).title = headline.label;
  addTags(add(tile, "div", "tags"), row);
  return tile;
}

function coreTile(region, packed, about) {
  const draw = (tile) => addPicture(tile, region, packed);
  return tileOf(region, packed.headline, [region.name, about], draw, () => enlarge(region, packed));
}

function enlarge(region, packed) {
  const [picture, text] = [enlarged.querySelector("figure"), enlarged.querySelector(".about")];
  enlarged.querySelector("h2").textContent = [nameOf(packed.slide), region.name, region.case].filter(Boolean).join(" · ");
  picture.replaceChildren();
  text.replaceChildren();
  addPicture(picture, region, packed);
  addTags(add(text, "p", "sentence tags"), { ...region, flags: "" });
  explain(text, flagsOf(region));
  const facts = add(text, "dl");
  for (const { label, key, form } of packed.columns.filter((column) => column.form)) {
    const fact = add(facts, "div");
    add(fact, "dt", "", label);
    add(fact, "dd", "", formatted(region[key], form));
  }
  enlarged.querySelector("#to-slide").onclick = () => goToSlide(packed.slide);
  enlarged.showModal();
}

function drawPictures(parent, packed, filter) {
  const [present, { headline }] = [packed.rows.filter((row) => row.picture !== undefined), packed];
  if (!present.length) return;
  for (const region of present) region.tile = coreTile(region, packed, region.case);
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
  function fill() {
    const found = present.filter((region) => matches(wordsOf(region), filter.value));
    const [, order] = orders[chosen.order ?? "position"];
    gallery.replaceChildren(...found.sort(order).map(({ tile }) => tile));
  }
  filter.addEventListener("input", fill);
  addChoice(heading, "order", "Order of the pictures", options, fill);
}

function drawRegions(parent, packed) {
  const bar = add(parent, "div", "bar");
  add(bar, "h2", "", packed.letters.length ? "Cores" : "Regions");
  const about = { type: "search", placeholder: "Name, case, flag or “flagged”", ariaLabel: "Filter the cores" };
  const filter = Object.assign(add(bar, "input"), about, { value: placeOf("cores-filter") });
  drawPictures(parent, packed, filter);
  const { body, fill } = listRows("cores", parent, packed, filter);
  body.addEventListener("click", ({ target }) => enlarge(target.closest("tr").row, packed));
  fill();
}

enlarged.addEventListener("click", ({ target }) => target === enlarged && enlarged.close());
