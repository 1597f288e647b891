// The list of slides and the list of cases, and what each shows of the one that is chosen.

const detail = document.getElementById("detail");
const slides = [...document.getElementById("slides").tBodies[0].rows];
const nameOf = (slide) => slide.querySelector(".name").textContent;
const restorers = [];

// Gives whether it was not the current one before.
function makeCurrent(row, rows) {
  if (row?.ariaCurrent) return false;
  for (const other of rows) if (other) other.ariaCurrent = other === row ? "true" : null;
  return true;
}

function showSlide(slide) {
  if (!slide || !makeCurrent(slide, slides)) return;
  detail.replaceChildren(slide.querySelector("template").content.cloneNode(true));
  showSwitches();
  const flags = [...slide.querySelectorAll(".flag")].map((tag) => tag.textContent);
  const explained = add(detail, "div", "explained");
  explain(explained, flags);
  detail.firstElementChild.after(explained);
  const packed = regionsOf(slide);
  if (!packed) return;
  drawArray(detail.querySelector(".array"), packed);
  drawRegions(detail.querySelector(".regions"), packed);
}

function goToSlide(slide) {
  enlarged.close();
  setPlace({ slide: nameOf(slide), "slides-filter": "", "cores-filter": "" }, true);
  restore();
  detail.scrollIntoView();
}

function showSwitches() {
  for (const toggle of document.querySelectorAll(".switch input")) toggle.checked = !document.body.classList.contains("without-overlay");
}

function slideTile(slide, row, headline) {
  function draw(tile) {
    const { content } = slide.querySelector("template");
    const [frame, pictures] = [add(tile, "div", "frame whole-slide"), content.querySelectorAll(".picture img")];
    frame.append(...[...pictures].map((picture) => document.importNode(picture)));
    if (!pictures.length) frame.append(content.querySelector(".error")?.textContent ?? "");
  }
  return tileOf(row, headline, [nameOf(slide)], draw, () => goToSlide(slide));
}

// A case's `parts` are its cores, as the number of the slide and the core's name, and its slides, with their own row.
function showCase(panel, row, headline) {
  panel.replaceChildren();
  if (!row) return add(panel, "p", "sentence muted", "Choose a case to see its cores and slides.");
  add(panel, "h3", "", [row.case, row.marker].filter(Boolean).join(" · "));
  explain(panel, [statusOf(row), ...flagsOf(row)]);
  const [gallery, unpacked] = [add(panel, "div", "gallery"), {}];
  for (const [number, part] of row.parts) {
    if (typeof part === "string") {
      const packed = (unpacked[number] ??= regionsOf(slides[number]));
      gallery.append(coreTile(packed.rows.find(({ name }) => name === part), packed, nameOf(slides[number])));
    } else gallery.append(slideTile(slides[number], part, headline));
  }
}

for (const card of document.querySelectorAll("#cases")) {
  const packed = unpack(card);
  const { body, fill } = listRows("cases", card, packed, card.querySelector("[type=search]"));
  const panel = Object.assign(add(card, "div"), { id: "case" });
  function showChosen() {
    const row = packed.rows.find((own) => own.case === placeOf("case") && (own.marker ?? "") === placeOf("marker"));
    if (makeCurrent(row?.line, packed.rows.map(({ line }) => line))) showCase(panel, row, packed.headline);
    return row?.line;
  }
  makeChoosable(body, ({ row }) => {
    setPlace({ case: row.case, marker: row.marker });
    showChosen();
  });
  restorers.push(fill, () => scrollWithinTo(showChosen()));
}

for (const table of document.querySelectorAll("table.sortable")) {
  const keysOf = (row) => [...row.cells].map((cell) => cell.dataset.value ?? cell.textContent.trim());
  const textOf = (row) => [row.textContent, row.dataset.words, row.querySelector(".flag") && "flagged"].join("\n");
  const rows = [...table.tBodies[0].rows].map((row) => ({ keys: keysOf(row), text: textOf(row), make: () => row }));
  restorers.push(manage(table.id || "other", table, rows, table.closest(".card").querySelector("input")));
}

// Only its table scrolls, so that the browser can put the page back where it was.
function scrollWithinTo(row) {
  const box = row?.closest(".scroll");
  if (box) box.scrollTop = row.offsetTop - box.clientHeight / 2;
}

function restore() {
  for (const own of restorers) own();
  const slide = slides.find((own) => nameOf(own) === placeOf("slide")) ?? slides[0];
  showSlide(slide);
  scrollWithinTo(slide);
}

makeChoosable(document.getElementById("slides").tBodies[0], (slide) => {
  setPlace({ slide: nameOf(slide), "cores-filter": "" });
  showSlide(slide);
});
document.addEventListener("change", ({ target }) => {
  if (!target.matches(".switch input")) return;
  document.body.classList.toggle("without-overlay", !target.checked);
  showSwitches();
});
document.addEventListener("mouseover", ({ target }) => {
  if (target.matches(".tag")) target.title = meanings.get(target.textContent) ?? "";
});
for (const link of document.querySelectorAll("nav a[href^='#']")) {
  link.onclick = (event) => { // Following it would lose the place.
    event.preventDefault();
    document.querySelector(link.hash).scrollIntoView();
  };
}
addEventListener("popstate", restore);
restore();
