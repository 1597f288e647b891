"""`gpuroi label`: answering squares in the browser, while the model is refitted.

The page never learns a square's kind or the model's guess for it, which keeps the random squares blind.
"""

import math
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, fields
from functools import lru_cache, partial
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from gpuroi.app import pages, tiles
from gpuroi.app.server import NotServedError, Server, Site, TileImage, by_name, serving
from gpuroi.app.tiles import OpenSlides, SlideTiles, Tile, jpeg, numbered
from gpuroi.box import Box
from gpuroi.errors import InputError, UsageError
from gpuroi.files.record import Tab, Undone
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.suggest.command import open_labelling
from gpuroi.jobs.suggest.labelling import Labelling, Status
from gpuroi.jobs.suggest.project import Square
from gpuroi.labels.squares import UNSURE, AnsweredError
from gpuroi.models.base import Model, probability_level
from gpuroi.models.score import Score, advice, coverage, score_lines
from gpuroi.ops.arrays import Device, HostArray
from gpuroi.results.probability import LEVEL_STEP
from gpuroi.results.report.class_colors import Color, class_colors
from gpuroi.runtime.worker_side import chosen_device
from gpuroi.settings.fields import Paths
from gpuroi.settings.run import TILE_STEP_PX, ServerOptions, split_options
from gpuroi.slides.finding import pixel_size
from gpuroi.tissue.overview import shrunk
from gpuroi.tissue.regions import MISSING, Region
from gpuroi.tissue.tma.cores import find_slide_cores

_SQUARES_AHEAD = 5
_RECENT_ANSWERS = 8
_CLAIM_S = 600
_LEAST_CORES = 4
"""Fewer round pieces are a biopsy's."""
_LARGEST_CROP_PX = 2048
_BLOCK_PX = 1024
_FINE_BLOCKS_KEPT = 48
"""More than a screen shows. The coarser levels of every block stay, at a fifteenth of its size."""

_Model = Model | Path | str | None


class LiveMap:
    """A model's map of a slide, predicted a block at a time where the user looks, and zero elsewhere.

    It is for one thread.
    """

    levels = 5

    def __init__(self, model: Model, canvas: SlideCanvas, device: Device) -> None:
        self.model, self.scale, self._canvas, self._device = model, canvas.scale, canvas, device
        self._fine: OrderedDict[Box, list[HostArray]] = OrderedDict()
        self._coarse: dict[Box, list[list[HostArray]]] = {}
        self._interiors: dict[Box, Box | None] = {}

    def _blocks(self, level: int, box: Box) -> list[Box]:
        inside = box.scaled(LEVEL_STEP**level).clipped(self._canvas.extent)
        return [] if inside.is_empty else list(inside.aligned(_BLOCK_PX).tiles(_BLOCK_PX))

    def _interior(self, block: Box) -> Box | None:
        """The part that holds its tissue."""
        if block not in self._interiors:
            inside = block.clipped(self._canvas.extent)
            tissue = self._canvas.mask.bounds(inside, self.scale)
            self._interiors[block] = tissue and tissue.aligned(TILE_STEP_PX).clipped(inside)
        return self._interiors[block]

    def advance(self, level: int, box: Box) -> bool:
        """Predict the missing block that is nearest to the box's middle. True if no other is missing."""
        done = self._coarse if level else self._fine
        missing = [block for block in self._blocks(level, box) if block not in done and self._interior(block)]
        if missing:
            middle = box.scaled(LEVEL_STEP**level)
            self._predict(min(missing, key=lambda block: math.dist(block, middle)))
        return len(missing) < 2

    def _predict(self, block: Box) -> None:
        interior = self._interior(block)
        assert interior
        predicted = self._canvas.predict(self.model, interior, self._device)
        tissue = self._canvas.tissue(interior)
        pyramid = [[np.zeros(block.shape, np.uint8) for _ in predicted]]
        for plane, part in zip(pyramid[0], predicted, strict=True):
            plane[interior.relative_to(block).slices] = part * tissue
        for _ in range(1, self.levels):
            pyramid.append([shrunk(plane, LEVEL_STEP) for plane in pyramid[-1]])
        self._fine[block], *self._coarse[block] = pyramid
        if len(self._fine) > _FINE_BLOCKS_KEPT:
            self._fine.popitem(last=False)

    def read(self, level: int, box: Box) -> list[HostArray]:
        planes = [np.zeros(box.shape, np.uint8) for _ in self.model.classes]
        for block in self._blocks(level, box):
            if block in (self._coarse if level else self._fine):
                held = block.in_cells(LEVEL_STEP**level)
                shared = held.clipped(box)
                parts = self._coarse[block][level - 1] if level else self._fine[block]
                for plane, part in zip(planes, parts, strict=True):
                    plane[shared.relative_to(box).slices] = part[shared.relative_to(held).slices]
                if not level:
                    self._fine.move_to_end(block)
        return planes


def _no_model(status: Status) -> str:
    return f"There is no model yet: {status.needs or 'it is being fitted'}."


def _notes(score: Score | None) -> list[str]:
    """What the page says under the score: its baseline, what it covers, and advice."""
    if not score:
        return [advice(score)]
    return [
        f"Calling nothing {score.class_name} would get an accuracy of {score.baseline:.0%}.",
        f"From {score.squares} random squares, with 95% intervals.",
        coverage(score) or "The score covers all the project's slides.",
        advice(score),
    ]


class LabelPage:
    def __init__(self, work: Labelling) -> None:
        self._work, self._project, self._run = work, work.project, work.project.surveys.run
        self._refs = list(work.project.slides.values())
        self._numbers = {ref.name: number for number, ref in enumerate(self._refs)}
        self._claims: dict[Tab, tuple[str, float]] = {}
        """For each tab: the square that it shows, and when it last said so."""
        self._slides, self._map = OpenSlides(), lru_cache(2)(self._new_map)
        self._cores = lru_cache(16)(self._find_cores)

    def site(self) -> Site:
        project = self._project
        writes: dict[str, Any] = {
            "add_class": lambda tab, name: {"name": project.add_class(name)},
            "rename_class": lambda tab, name, new_name: project.rename_class(name, new_name, tab),
            "remove_class": lambda tab, name: project.remove_class(name, tab),
        }
        return Site(
            "label",
            project.folder,
            reads=by_name(self.project, self.state, self.slide_with_tissue, self.marks),
            writes=writes
            | by_name(self.answer, self.click, self.clear, self.undo, self.mark, self.erase, self.finish),
            tiles=by_name(self.pixels, self.crop),
            predictions=by_name(self.outlines, self.heat),
        )

    def _tiles(self, number: int) -> SlideTiles:
        return self._slides.get(numbered(self._refs, number).path, self._run.reader)

    def slide(self, number: int) -> dict[str, Any]:
        """From its survey, if it has one, so that an answer does not wait for a slide to open."""
        ref = numbered(self._refs, number)
        found = self._project.surveys.get(ref) if ref.path.exists() else None
        try:
            info = found.info if found else self._tiles(number).info
        except InputError as error:
            return {"number": number, "name": ref.name, "problem": str(error)}
        mpp, _ = pixel_size(ref, info, self._run.mpp)
        return {"number": number, "name": ref.name, "width": info.width, "height": info.height, "mpp": mpp}

    def slide_with_tissue(self, number: int) -> dict[str, Any]:
        described, surveys, bounds = self.slide(number), self._project.surveys, None
        if "problem" not in described and (found := surveys.get(self._refs[number])):
            cells = found.tissue.bounds(Box.of_shape(found.tissue.shape), found.tissue.step)
            bounds = cells and cells.scaled(found.tissue.step).clipped(found.info.extent)
        return described | {"tissue": bounds}

    def project(self) -> dict[str, Any]:
        return {"slides": list(self._numbers), "unsure": UNSURE}

    def _described(self, square: Square) -> dict[str, Any]:
        slide = self.slide(self._numbers[square.slide])
        described = {"id": square.id, "box": square.box, "label": square.label, "slide": slide}
        return described | {"is_point": square.kind == "point"}

    def _queue(self, tab: Tab, pending: list[Square]) -> list[Square]:
        """A tab keeps its square. Another tab's comes last, and one that cannot be shown only if alone."""
        now = time.monotonic()
        holders = {square: own for own, (square, at) in list(self._claims.items()) if now - at < _CLAIM_S}

        def is_missing(square: Square) -> bool:
            return "problem" in self.slide(self._numbers[square.slide])

        ranks = {tab: 0, None: 1}
        ordered = sorted(pending, key=lambda square: ranks.get(holders.get(square.id), 2))
        queue = list(islice(filterfalse(is_missing, ordered), _SQUARES_AHEAD)) or ordered[:1]
        if queue:
            self._claims[tab] = queue[0].id, now
        return queue

    def _colors(self, model: Model) -> dict[str, Color]:
        """Those of the page's own classes, whatever their order in the model."""
        colors = class_colors(dict.fromkeys((*self._project.classes(), *model.classes)))
        return {name: colors[name] for name in model.classes}

    def _overlays(self, model: Model) -> list[tiles.Overlay]:
        live = {"version": model.hash, "slow": True, "hint": "Predicting this view…"}
        return [overlay | live for overlay in tiles.overlays_for(self._colors(model), model.classes)]

    def state(self, tab: Tab) -> dict[str, Any]:
        """All that may change while the page is open."""
        squares = [square for square in self._project.squares() if square.slide in self._numbers]
        answered = [square for square in squares if square.label is not None]
        asked = sorted((s for s in answered if s.kind != "correction"), key=lambda s: -(s.answered_at or 0))
        pending = [square for square in squares if square.label is None]
        fit, status = self._work.fit, self._work.status()
        return {
            "queue": list(map(self._described, self._queue(tab, pending))),
            "recent": list(map(self._described, asked[:_RECENT_ANSWERS])),
            "first": self._project.first_class,
            "classes": pages.pens(self._project.class_places()),
            "counts": list(Counter(square.label for square in answered).items()),
            "slide_counts": Counter(self._numbers[square.slide] for square in answered),
            "unscored": [self._numbers[name] for name in status.unscored if name in self._numbers],
            "status": status._asdict(),
            "problems": [status.error, *status.problems.values(), *status.warnings],
            "overlays": self._overlays(fit.model) if fit else [],
            "score": fit and fit.score and asdict(fit.score),
            "notes": _notes(fit.score) if fit else [_no_model(status)],
        }

    def _after(self, act: Callable[[], object], tab: Tab, square: str) -> dict[str, Any]:
        """If another tab has answered it otherwise, that answer stays, and the page shows it `instead`."""
        try:
            act()
        except AnsweredError:
            theirs = next(own for own in self._project.squares() if own.id == square)
            return self.state(tab) | {"instead": self._described(theirs)}
        return self.state(tab)

    def answer(self, tab: Tab, square: str, label: str, replacing: str | None) -> dict[str, Any]:
        return self._after(partial(self._project.answer, square, label, replacing, tab), tab, square)

    def click(self, tab: Tab, square: str, point: list[float], replacing: str | None) -> dict[str, Any]:
        x, y = point
        return self._after(partial(self._project.click, square, x, y, replacing, tab), tab, square)

    def _find_cores(self, number: int) -> list[Region]:
        with suppress(InputError):  # It is no TMA.
            return find_slide_cores(self._tiles(number).slide, self.slide(number)["mpp"])[0]
        return []

    def clear(self, tab: Tab, slide: int, point: list[float]) -> dict[str, Any]:
        """No tumor on the slide or, if that is a TMA, in the core at this point."""
        name, outline = numbered(self._refs, slide).name, shapely.box(*self._tiles(slide).info.extent)
        whole = f"the slide {name}"
        if len(cores := [core for core in self._cores(slide) if core.status != MISSING]) >= _LEAST_CORES:
            core = min(cores, key=lambda core: core.outline.distance(shapely.Point(point)))
            if not core.outline.contains(shapely.Point(point)):
                raise UsageError(f"{name} is a TMA, and this place lies in none of its cores")
            outline, whole = core.outline & outline, f"core {core.name} of {name}"
        self._project.clear(name, outline, whole, tab)
        return self.state(tab) | {"message": f"No tumor in {whole}. Z takes that back."}

    def undo(self, tab: Tab) -> dict[str, Any]:
        def place_of(act: Undone) -> dict[str, Any] | None:
            if act.slide not in self._numbers:
                return None
            place = {"slide": self._numbers[act.slide], "box": act.box}
            for square in self._project.squares():
                if act.kind == "answer" and (square.slide, square.box) == (act.slide, act.box):
                    self._claims[tab] = square.id, time.monotonic()
                    return place | {"square": self._described(square)}
            return place

        return pages.undo_last(partial(self._project.undo_last, tab), place_of)

    def _answered_on(self, slide: int) -> list[Square]:
        name = numbered(self._refs, slide).name
        return [
            square for square in self._project.squares() if square.slide == name and square.label is not None
        ]

    def marks(self, slide: int) -> dict[str, Any]:
        return pages.described_marks(square.mark for square in self._answered_on(slide))

    def mark(self, tab: Tab, slide: int, label: str, points: list[list[float]], step: float) -> Any:
        x, y = points[0]
        self._project.correct(numbered(self._refs, slide).name, x, y, label, tab)
        return self.marks(slide)

    def erase(self, tab: Tab, slide: int, point: list[float], step: float) -> dict[str, Any]:
        ids = {square.mark: square.id for square in self._answered_on(slide)}
        if touched := pages.mark_at(list(ids), point, step):
            self._project.withdraw(ids[touched], tab)
        return self.marks(slide)

    def pixels(self, slide: int, level: int, column: int, row: int) -> TileImage:
        return jpeg(self._tiles(slide).read(Tile(level, column, row)))

    def crop(self, slide: int, x0: int, y0: int, x1: int, y1: int) -> TileImage:
        if (box := Box(x0, y0, x1, y1)).is_empty or max(box.shape) > _LARGEST_CROP_PX:
            raise NotServedError("that is no square")
        opened = self._tiles(slide).slide
        return jpeg(opened.in_srgb(opened.read(0, box)))

    def _new_map(self, number: int, model: Model) -> LiveMap:
        return LiveMap(model, self._work.canvas(self._refs[number].name), chosen_device(self._run.device)[0])

    def _advanced_map(self, number: int, tile: Tile) -> tuple[LiveMap, bool]:
        """The slide's map with one more of the tile's blocks, and whether it now has them all."""
        if not (fit := self._work.fit):
            raise UsageError("there is no model yet; answer some squares first")
        info, live = self._tiles(number).info, self._map(number, fit.model)
        window = tiles.Window.of(live, tile.within(info.extent))
        return live, live.advance(window.level, window.box)

    def outlines(self, slide: int, level: int, column: int, row: int) -> TileImage:
        live, is_complete = self._advanced_map(slide, tile := Tile(level, column, row))
        colors, least = list(self._colors(live.model).values()), probability_level(live.model.threshold)
        drawing = tiles.class_outlines(live, tile, colors, least)
        return tiles.inked(drawing)._replace(is_complete=is_complete)

    def heat(self, slide: int, place: int, level: int, column: int, row: int) -> TileImage:
        live, is_complete = self._advanced_map(slide, tile := Tile(level, column, row))
        return tiles.heat(live, tile, place % len(live.model.classes))._replace(is_complete=is_complete)

    def finish(self) -> pages.Closing:
        self._work.catch_up()
        return closing_of(self._work)


def closing_of(work: Labelling) -> pages.Closing:
    """The model's score and place, and the command that uses it."""
    if not (fit := work.fit):
        return pages.Closing(lines=[_no_model(work.status())])
    lines = [*score_lines(fit.score), f"The model is {work.project.model_path}. To measure the slides, run:"]
    return pages.Closing(lines=lines, command=work.predict_command())


@contextmanager
def open_label(slides: Paths, output: Path | str, model: _Model = None, **options: Any) -> Iterator[Server]:
    """Serve the page while the block runs. `options` are those of the server and of `open_labelling`."""
    own = {each.name: options.pop(each.name, None) for each in fields(ServerOptions)}
    [settings] = split_options(own, ServerOptions)
    with (
        ExitStack() as at_the_end,  # Also after Ctrl-C. By then the model has learned the last answer.
        open_labelling(slides, output, model, **options) as work,
        serving(LabelPage(work).site(), settings) as server,
    ):
        at_the_end.callback(pages.print_closing, partial(closing_of, work))
        yield server
