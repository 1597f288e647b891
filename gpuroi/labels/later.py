"""What a further `--labels` says, as marks that adjust a model."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.labels.classes import UNKNOWN, UNSAID_CLASS
from gpuroi.labels.drawn import DrawnLabels
from gpuroi.labels.formats import NO_CLASS, Geometry
from gpuroi.labels.masks import MaskLabels
from gpuroi.labels.squares import UNSURE, Mark, mark_at
from gpuroi.ops.resample import resampled_extent
from gpuroi.settings.classes import ONLY_TUMOR
from gpuroi.slides.opening import SlideInfo

_LARGEST_SHARE = 0.25
_STEP_PX, _BLOCK_STEPS = 2, 256


def adjusts(file: DrawnLabels | MaskLabels) -> bool:
    """A mask that labels much of its slide is no correction, and trains as the first labels do."""
    return isinstance(file, DrawnLabels) or bool(file.shares[0].mean() < 255 * _LARGEST_SHARE)


def _areas_of(mask: MaskLabels, info: SlideInfo) -> Iterator[tuple[Geometry, str]]:
    step, classes = _STEP_PX * mask.pixel_size[0], [*ONLY_TUMOR, *mask.rule.named.values()]
    extent, names = resampled_extent(info.width, info.height, step), dict(enumerate([*classes, NO_CLASS]))
    runs: dict[str, list[Geometry]] = defaultdict(list)
    shares = mask.coverage(extent.in_cells(_BLOCK_STEPS), _BLOCK_STEPS * step)[0]
    for row, column in np.argwhere(shares > 0).tolist():
        block = Box(column, row, column + 1, row + 1).scaled(_BLOCK_STEPS).clipped(extent)
        numbers = mask.read(block, step, classes)
        for number in set(np.unique(numbers).tolist()) - {UNKNOWN}:
            y, x = np.nonzero(np.diff(numbers == number, prepend=False, append=False))
            edges = np.column_stack([x[::2], y[::2], x[1::2], y[::2] + 1]) + block[:2] * 2
            runs[names.get(number, UNSAID_CLASS)].extend(shapely.box(*edges.T * step))
    for name, own in runs.items():
        yield from ((part, name) for part in shapely.get_parts(shapely.union_all(own)))


def marks_of(file: DrawnLabels | MaskLabels, info: SlideInfo) -> list[Mark]:
    """Where they overlap, the later one wins."""
    if isinstance(file, MaskLabels):
        areas, offered = list(_areas_of(file, info)), frozenset[Box]()
    else:
        names = np.where(file.shapes.values == UNKNOWN, UNSURE, file.shapes.names)
        areas, offered = list(zip(file.shapes.geometries, names, strict=True)), file.offered
    marks = (mark_at(area, label) for area, label in areas)
    return [mark._replace(is_correction=mark.box not in offered) for mark in marks]
