"""Which windows of a slide to learn from, when it has more than are needed."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.jobs.labelled.labelled_slides import WINDOW_PX, Window
from gpuroi.labels import UNKNOWN, SlideLabels
from gpuroi.labels.drawn import Shapes
from gpuroi.settings.run import TrainingOptions

_SAMPLES_PER_WINDOW = 100
_LEAST_WINDOWS = 4
_WINDOWS_FOR_OUTLINES = 256
"""Bounds the work on a slide with an outline around every cell."""


def seed_for(*parts: object) -> int:
    """The same on every machine, unlike `hash`."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


def window_limit(options: TrainingOptions, slides: int) -> int:
    """With many slides each gives fewer windows, as reading one for a handful of samples does not pay."""
    return min(
        options.windows_per_slide, max(_LEAST_WINDOWS, options.samples // _SAMPLES_PER_WINDOW // slides)
    )


def samples_per_window(options: TrainingOptions, windows: int) -> int:
    """The windows are counted to three bits, so that one more seldom changes all that is cached."""
    dropped = max(windows.bit_length() - 3, 0)
    return -(-options.samples // max(1, windows >> dropped << dropped))


def _outline_places(labels: SlideLabels, scale: float) -> Iterator[tuple[int, int]]:
    """A window's origin for each outline: the latest label file first, and in it the smallest outline."""
    for layer in reversed(labels.layers):
        if isinstance(layer, Shapes):
            areas = layer.geometries[layer.values != UNKNOWN]
            points = shapely.point_on_surface(areas[np.argsort(shapely.area(areas), kind="stable")])
            for x, y in (shapely.get_coordinates(points) / scale // WINDOW_PX * WINDOW_PX).tolist():
                yield int(x), int(y)
        elif len(labels.layers) > 1:
            # A mask that corrects other labels says little, and only that is worth a window.
            cells = Box(0, 0, int(labels.width / scale) + 1, int(labels.height / scale) + 1).in_cells(
                WINDOW_PX
            )
            places = np.argwhere(layer.coverage(cells, WINDOW_PX * scale)[0] > 0) * WINDOW_PX
            if 4 * len(places) <= cells.width * cells.height:
                yield from ((x, y) for y, x in places.tolist())


def choose_windows(
    windows: Sequence[Window], labels: SlideLabels, scale: float, limit: int, seed: int
) -> dict[Box, float]:
    """The chosen interiors, each with the number of windows that it stands for.

    Every outline gets a window. Of the other windows `limit` are drawn, half of them with tumor if possible.
    """
    usable = {window.interior[:2]: window for window in windows if window.has_tissue}
    if len(usable) <= limit:
        return {window.interior: 1.0 for window in usable.values()}
    places = dict.fromkeys(place for place in _outline_places(labels, scale) if place in usable)
    chosen = {usable.pop(place).interior: 1.0 for place in islice(places, _WINDOWS_FOR_OUTLINES)}
    tumor, other = ([w.interior for w in usable.values() if w.has_tumor == kind] for kind in (True, False))
    rng = np.random.default_rng(seed_for(seed, labels.name))
    tumor_count = min(len(tumor), max(limit // 2, limit - len(other)))
    for interiors, count in ((tumor, tumor_count), (other, min(len(other), limit - tumor_count))):
        chosen |= {
            interiors[index]: len(interiors) / count for index in rng.permutation(len(interiors))[:count]
        }
    return chosen
