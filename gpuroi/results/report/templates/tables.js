// Tables that sort and filter, and the reader's place. Users' text enters the page through textContent and title only.

const collator = new Intl.Collator(undefined, { numeric: true });
const MOST_LISTED = 1000;
const WORDS = { ok: "", no_tissue: "no tissue", off_grid: "off the grid" };
const meanings = new Map([...document.querySelectorAll("#meanings dt")].map((term) => [term.textContent, term.nextSibling.textContent]));

function add(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

// What is chosen, filtered and sorted stands in the address, so Back, a reload and a link all return to it.

const placeOf = (name) => new URLSearchParams(location.hash.slice(1)).get(name) ?? "";

function setPlace(changes, isStep = false) {
  const place = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(changes)) {
    if (value) place.set(name, value);
    else place.delete(name);
  }
  if (`#${place}` !== (location.hash || "#")) history[isStep ? "pushState" : "replaceState"](null, "", `#${place}`);
}

const matches = (text, wanted) => text.toLowerCase().includes(wanted.trim().toLowerCase());

// `name` is the table's in the address. A row has its `keys` by column, its `text`, and `make()`, which gives its
// element. Only the first `most` are made. Gives the function that shows the table as the address has it.
function manage(name, table, rows, filter, most = Infinity) {
  const headings = [...table.tHead.rows[0].cells];
  function fill() {
    const [wanted, sorted] = [placeOf(`${name}-filter`), Number(placeOf(`${name}-order`))];
    const [found, column, sign] = [rows.filter(({ text }) => matches(text, wanted)), Math.abs(sorted) - 1, Math.sign(sorted)];
    headings.forEach((heading, at) => { heading.ariaSort = at !== column ? null : sign > 0 ? "ascending" : "descending"; });
    const order = headings[column]?.classList.contains("number") ? (a, b) => a - b : collator.compare;
    const compare = (a, b) => (a === "") - (b === "") || sign * order(a, b); // Empty cells go last either way.
    if (headings[column]) found.sort((a, b) => compare(a.keys[column], b.keys[column]));
    if (filter) filter.value = wanted;
    table.tBodies[0].replaceChildren(...found.slice(0, most).map((row) => row.make()));
    const tooMany = found.length > most ? `The first ${most} of ${found.length} rows.` : "";
    table.createCaption().textContent = wanted && !found.length ? "Nothing matches the filter." : tooMany;
  }
  headings.forEach((heading, column) => heading.querySelector("button")?.parentElement.addEventListener("click", () => {
    setPlace({ [`${name}-order`]: (heading.ariaSort === "ascending" ? -1 : 1) * (column + 1) });
    fill();
  }));
  filter?.addEventListener("input", () => {
    setPlace({ [`${name}-filter`]: filter.value });
    fill();
  });
  return fill;
}

// Calls `choose` with the row that is clicked, or stepped to with the arrow keys.
function makeChoosable(body, choose) {
  body.addEventListener("focusin", ({ target }) => choose(target.closest("tr")));
  body.addEventListener("click", ({ target }) => target.closest("tr").focus());
  body.addEventListener("keydown", (event) => {
    const side = { ArrowUp: "previousElementSibling", ArrowDown: "nextElementSibling" }[event.key];
    if (!side) return;
    event.target[side]?.focus();
    event.preventDefault();
  });
}

// Cores, regions and cases come as packed rows.

function unpack(element) {
  const packed = JSON.parse(element.dataset.packed);
  const columns = packed.columns.map(([label, key, form, full]) => ({ label, key, form, full }));
  const rows = packed.rows.map((values) => Object.fromEntries(packed.keys.map((key, at) => [key, values[at]])));
  return { ...packed, columns, rows, headline: columns.find(({ full }) => full) ?? columns.find(({ form }) => form) };
}

function formatted(value, form) {
  if (value === null) return "–";
  if (!form) return value;
  const digits = Number(form.at(-2));
  return form.endsWith("%") ? `${(100 * value).toFixed(digits)}%` : value.toFixed(digits);
}

const statusOf = (row) => WORDS[row.status] ?? row.status.replace("_", " ");
const flagsOf = (row) => row.flags?.split("; ").filter(Boolean) ?? [];
const wordsOf = (row) => [row.name, row.case, row.marker, statusOf(row), row.review, row.flags, row.flags && "flagged"].join("\n");

function addTags(parent, row) {
  if (statusOf(row)) add(parent, "span", "tag", statusOf(row));
  if (row.review) add(parent, "span", `tag ${row.review.split(" ")[0]}`, row.review);
  for (const flag of flagsOf(row)) add(parent, "span", "tag flag", flag);
}

function explain(parent, flags) {
  for (const flag of flags.filter((own) => meanings.has(own))) {
    const line = add(parent, "p", "sentence");
    add(line, "span", "tag flag", flag);
    line.append(" ", meanings.get(flag));
  }
}

// The notes come before the numbers, which may run off the screen. Each row gets its element as its `line`.
function listRows(name, parent, { columns, rows }, filter) {
  const shown = columns.filter(({ key }) => key !== "flags" && key !== "review");
  const hasNotes = rows.some((row) => statusOf(row) || row.review || row.flags);
  if (hasNotes) shown.splice(shown.findLastIndex(({ form }) => !form) + 1, 0, { label: "Notes", key: "flags" });
  const table = add(add(parent, "div", "scroll"), "table");
  const head = add(add(table, "thead"), "tr");
  const body = add(table, "tbody");
  for (const { label, form } of shown) add(add(head, "th", form ? "number" : ""), "button", "", label);
  function make(row) {
    const line = add(body, "tr", row.review === "rejected" ? "rejected" : "");
    for (const { key, form } of shown) {
      if (key === "flags") addTags(add(line, "td", "tags"), row);
      else add(line, "td", form ? "number" : "name", formatted(row[key], form));
    }
    return Object.assign(line, { row, tabIndex: 0 });
  }
  const keysOf = (row) => shown.map(({ key }) => row[key] ?? "");
  const listed = rows.map((row) => ({ keys: keysOf(row), text: wordsOf(row), make: () => (row.line ??= make(row)) }));
  return { body, fill: manage(name, table, listed, filter, MOST_LISTED) };
}
