"""All of one slide's labels, laid over each other."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.errors import Message, worded
from gpuroi.labels.classes import OTHER, TUMOR, UNKNOWN, UNSAID_CLASS, Role, number_of, truth_of
from gpuroi.labels.drawn import Shapes
from gpuroi.labels.formats import NO_CLASS
from gpuroi.labels.masks import MaskLabels
from gpuroi.labels.squares import Mark
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.resample import resampled_extent
from gpuroi.settings.classes import TUMOR_CLASS

_UNPAINTED = 254
_COVERAGE_SAMPLES = 4_000_000
_MOST_SAMPLES_PER_SIDE = 16
_MOST_BOXES = 200
_TRACE = 1e-6


def _area_text(area_px: float, mpp: float | None) -> str:
    return f"{area_px:,.0f} px" if mpp is None else f"{area_px * mpp**2 / 1e6:.3g} mm²"


def _mark_borders(shares: HostArray, shapes: Shapes, cell_size: float) -> None:
    """Give a trace to the cells that an outline passes through, which sampling can miss."""
    for plane, chosen in zip(shares, (shapes.values != UNKNOWN, shapes.values == TUMOR), strict=True):
        xy = shapely.get_coordinates(shapely.segmentize(shapes.geometries[chosen], cell_size / 16))
        columns, rows = np.floor(xy / cell_size).astype(np.int64).T
        inside = (rows >= 0) & (rows < plane.shape[0]) & (columns >= 0) & (columns < plane.shape[1])
        at = rows[inside], columns[inside]
        plane[at] = np.maximum(plane[at], _TRACE)


@dataclass(frozen=True, eq=False)
class SlideLabels:
    """A `box` is on a grid of `scale` level-0 pixels, and a pixel takes the label at its center."""

    name: str
    width: int
    height: int
    rule: str
    """What tissue outside every label is: "negative" or "ignore"; "mask" where a mask covers the slide."""
    reason: str
    layers: tuple[Shapes | MaskLabels, ...]
    """Later ones win."""
    areas_px: dict[tuple[str, Role], float]
    skipped: Counter[str]
    first_class: str = TUMOR_CLASS
    """What `read` and `coverage` take for the tumor."""
    rest_class: str = UNSAID_CLASS
    """The class of the non-tumor that is only implied."""
    class_areas_px: Counter[str] = field(default_factory=Counter)
    first_drawn: frozenset[str] = frozenset()
    """The classes that it has without its later labels."""
    later: Sequence[Mark] = ()
    """What the last `later_layers` say."""
    later_layers: int = 0

    @property
    def has_tumor(self) -> bool:
        return self.first_class in self.class_areas_px

    @property
    def smallest_boxes(self) -> list[list[int]]:
        """Around its smallest outlines, from which `check` knows whether its points were learned."""
        drawn = (layer.geometries for layer in self.layers if isinstance(layer, Shapes))
        shapes = sorted((shape for own in drawn for shape in own if shape.area), key=shapely.area)
        return [[round(edge) for edge in shape.bounds] for shape in shapes[:_MOST_BOXES]]

    @property
    def _background(self) -> int:
        return truth_of(self.rest_class, self.first_class) if self.rule == "negative" else UNKNOWN

    def read(self, box: Box, scale: float, classes: Sequence[str] = ()) -> HostArray:
        """uint8: 0 other, 1 tumor, 255 unknown. With `classes`, each pixel's `number_of`, or unknown."""
        truth = np.full(box.shape, UNKNOWN, np.uint8)
        inside = box.clipped(resampled_extent(self.width, self.height, scale))
        if inside.is_empty:
            return truth
        plane = truth[inside.relative_to(box).slices]
        is_implied = classes and self._background != UNKNOWN
        plane.fill(number_of(self.rest_class, classes) if is_implied else self._background)
        for layer in self.layers:
            if isinstance(layer, Shapes):
                layer.paint(plane, inside, scale, layer.numbers(classes) if classes else layer.values)
            else:
                masked = layer.read(inside, scale, classes)
                np.copyto(plane, masked, where=masked != UNKNOWN)
        return truth

    def outlines(self, box: Box, scale: float) -> HostArray | None:
        """int32: which outline gave each pixel its label, 0 for none. None if the slide has no outlines."""
        if not any(isinstance(layer, Shapes) for layer in self.layers):
            return None
        ids = np.zeros(box.shape, np.int32)
        for layer in self.layers:
            if isinstance(layer, Shapes):
                layer.paint(ids, box, scale, layer.ids)
            elif ids.any():
                ids[layer.read(box, scale) != UNKNOWN] = 0
        return ids

    def within(self, box: Box, scale: float) -> "SlideLabels":
        """The same labels for reading inside `box`, without the outlines elsewhere, to send to a worker."""
        layers = [layer.within(box, scale) if isinstance(layer, Shapes) else layer for layer in self.layers]
        return replace(self, layers=tuple(layers), later=())

    def without_later(self) -> "SlideLabels":
        """What a model is trained on before `later` adjusts it. What that leaves out stays left out."""
        first = len(self.layers) - self.later_layers
        drawn = (layer for layer in self.layers[first:] if isinstance(layer, Shapes))
        ignored = [layer.where(layer.values == UNKNOWN) for layer in drawn if UNKNOWN in layer.values]
        return replace(self, layers=(*self.layers[:first], *ignored), later=(), later_layers=0)

    def coverage(self, scale: float, cell_px: int) -> tuple[HostArray, HostArray]:
        """Estimates of the labelled and the tumor share of each cell, above 0 wherever there is any."""
        cells = resampled_extent(self.width, self.height, scale).in_cells(cell_px)
        cell_size = cell_px * scale
        samples = int(
            np.clip((_COVERAGE_SAMPLES / cells.width / cells.height) ** 0.5, 1, _MOST_SAMPLES_PER_SIDE)
        )
        shares = np.zeros((2, *cells.shape), np.float32)
        if self._background == OTHER:
            sides = [
                np.clip(size / cell_size - np.arange(count), _TRACE, 1)
                for size, count in zip((self.height, self.width), cells.shape, strict=True)
            ]
            shares[0] = np.outer(*sides)
        for layer in self.layers:
            if isinstance(layer, Shapes):
                plane = np.full(cells.scaled(samples).shape, _UNPAINTED, np.uint8)
                layer.paint(plane, cells.scaled(samples), cell_size / samples, layer.values)
                blocks = plane.reshape(cells.height, samples, cells.width, samples)
                kept = np.maximum((blocks == _UNPAINTED).mean(axis=(1, 3)), _TRACE)
                added = np.array([(blocks <= TUMOR).mean(axis=(1, 3)), (blocks == TUMOR).mean(axis=(1, 3))])
                _mark_borders(added, layer, cell_size)
            else:
                added = layer.coverage(cells, cell_size)
                kept = np.maximum(1 - added[0], _TRACE)
            shares = np.minimum(shares * kept + added, 1).astype(np.float32)
        return shares[0], shares[1]

    def describe(self, mpp: float | None = None) -> str:
        """The class areas, the rule for the rest and what was skipped, in one line."""
        areas = [
            f"{label} ({role.value}) {_area_text(px, mpp)}" for (label, role), px in self.areas_px.items()
        ]
        parts = [", ".join(areas) or "no outlines"]
        if self.rule != "mask":
            implied = "non-tumor and of no class" if self.rest_class == NO_CLASS else "non-tumor"
            rest = implied if self.rule == "negative" else "unknown"
            parts.append(worded("the rest is %s (%s)", rest, self.reason))
        if self.skipped:
            counts = (what + f": {count}" for what, count in self.skipped.items())
            parts.append("skipped " + Message(", ").join(counts))
        return f"{self.name}: " + Message("; ").join(parts)
