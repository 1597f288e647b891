"""Labels from a mask image, which may be as large as the slide."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.labels.classes import OTHER, TUMOR, UNKNOWN, UNSAID, UNSAID_CLASS, Role, number_of
from gpuroi.labels.formats import NO_CLASS
from gpuroi.labels.mask_files import named_value, open_mask, value_name
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.resample import nearest_indices
from gpuroi.settings.classes import ONLY_TUMOR, TUMOR_CLASS
from gpuroi.settings.labels import LabelRules
from gpuroi.slides.opening import Slide, SlideInfo
from gpuroi.slides.readers.base import level_of
from gpuroi.slides.view import strips

_MOST_VALUES = 256
_SUMMARY_CELLS = 256
_SMALLEST_CELL_PX = 16
_LEAST_REDUCTION = 1.1
_ROLES = {TUMOR: Role.TUMOR, OTHER: Role.OTHER, UNKNOWN: Role.IGNORE}


@dataclass(frozen=True)
class ValueRule:
    tumor: tuple[int, ...]
    ignore: tuple[int, ...]
    named: dict[int, str]
    """The values of the further classes."""
    first_class: str

    @classmethod
    def of(cls, rules: LabelRules, is_jpeg: bool) -> "ValueRule":
        tumor, ignore = (
            tuple(value for name in names if (value := named_value(name)) is not None)
            for names in (rules.tumor, rules.ignore)
        )
        named = {
            255 if is_jpeg and value else value: name
            for name, sources in rules.chosen.items()
            for value in map(named_value, sources)
            if value is not None and name != TUMOR_CLASS
        }
        if is_jpeg:
            tumor, ignore = (0,) if 0 in tumor else (255,) if tumor and named else (), ()
        return cls(tumor, ignore, {value: named[value] for value in named.keys() - tumor}, rules.first_class)

    @property
    def is_guessed(self) -> bool:
        """Where no value is named, every one but 0 is tumor."""
        return not (self.tumor or self.named)

    def numbers(self, values: HostArray, classes: Sequence[str]) -> HostArray:
        """Once any further class is named, a value without a name is of none."""
        truth = self.tumor_truth(values)
        numbers = np.full(values.shape, len(classes) if self.named else UNSAID, np.uint8)
        for value, name in self.named.items():
            numbers[values == value] = number_of(name, classes)
        numbers[truth == TUMOR] = number_of(TUMOR_CLASS, classes)
        numbers[truth == UNKNOWN] = UNKNOWN
        return numbers

    def truth(self, values: HostArray) -> HostArray:
        if self.first_class == TUMOR_CLASS:
            return self.tumor_truth(values)
        numbers = self.numbers(values, [self.first_class])
        return np.where(numbers < UNSAID, numbers == 0, np.uint8(UNKNOWN))

    def tumor_truth(self, values: HostArray) -> HostArray:
        tumor = values != 0 if self.is_guessed else np.zeros(values.shape, bool)
        for value in self.tumor:
            tumor |= values == value
        truth = tumor.view(np.uint8)
        for value in self.ignore:
            truth[values == value] = UNKNOWN
        return truth


@lru_cache(maxsize=2)
def _opened(path: Path, modified_ns: int) -> Slide:
    return open_mask(path)


def _overlaps(cells: int, cell: float, parts: int, part: float, size: int) -> HostArray:
    """The share of each cell that each part of a row of `size` pixels covers."""
    edges = np.minimum(np.arange(parts + 1) * part, size)
    return np.asarray(np.diff(np.clip(edges / cell - np.arange(cells)[:, None], 0, 1)))


@dataclass(frozen=True, eq=False)
class MaskLabels:
    path: Path
    modified_ns: int
    extent: Box
    pixel_size: tuple[float, float]
    """Level-0 pixels to one of the mask's, across and down."""
    rule: ValueRule
    counts: dict[int, int]
    cell_px: int
    shares: HostArray
    """(2, rows, columns) uint8: the labelled and the tumor share of each cell in 255ths, rounded up."""

    @property
    def areas_px(self) -> dict[tuple[str, Role], float]:
        values = sorted(self.counts)
        return {
            (value_name(value), _ROLES[truth]): self.counts[value] * self.pixel_size[0] * self.pixel_size[1]
            for value, truth in zip(values, self.rule.tumor_truth(np.array(values)).tolist(), strict=True)
        }

    @property
    def class_areas_px(self) -> Counter[str]:
        names = [*ONLY_TUMOR, *self.rule.named.values()]
        areas: Counter[str] = Counter()
        numbers = self.rule.numbers(np.array(list(self.counts)), names).tolist()
        for number, count in zip(numbers, self.counts.values(), strict=True):
            name = [*names, NO_CLASS][number] if number < UNSAID else UNSAID_CLASS
            areas[name] += round(count * self.pixel_size[0] * self.pixel_size[1])
        return areas

    def read(self, box: Box, scale: float, classes: Sequence[str] = ()) -> HostArray:
        mask = _opened(self.path, self.modified_ns)
        step_x, step_y = (scale / size for size in self.pixel_size)
        truth = np.empty(box.shape, np.uint8)
        for strip in strips(box, step_x, mask.chunk_shape(0)[1]):
            columns = nearest_indices(strip.x0, strip.x1, step_x, self.extent.width)
            rows = nearest_indices(strip.y0, strip.y1, step_y, self.extent.height)
            held = Box(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)
            values = mask.flat_value(0, held)
            if values is None:
                values = mask.read(0, held).take(rows - held.y0, axis=0).take(columns - held.x0, axis=1)
            values = np.atleast_2d(values)
            truth[strip.relative_to(box).slices] = (
                self.rule.numbers(values, classes) if classes else self.rule.truth(values)
            )
        return truth

    def coverage(self, cells: Box, cell_size: float) -> HostArray:
        """(2, rows, columns): the labelled and the tumor share of cells of `cell_size` level-0 pixels."""
        _, rows, columns = self.shares.shape
        across = _overlaps(
            cells.width, cell_size / self.pixel_size[0], columns, self.cell_px, self.extent.width
        )
        down = _overlaps(cells.height, cell_size / self.pixel_size[1], rows, self.cell_px, self.extent.height)
        return np.asarray(down @ (self.shares / 255) @ across.T, np.float32)


def _pixel_size(mask: SlideInfo, slide: SlideInfo) -> tuple[float, float]:
    whole = level_of(mask.width, mask.height, slide.width, slide.height).downsample
    across, down = slide.width / mask.width, slide.height / mask.height
    rounded = whole >= _LEAST_REDUCTION and abs(across - down) <= across / mask.width + down / mask.height
    if min(across, down) < 1 or not (rounded or across == down):
        raise UsageError(
            f"{mask.path}: the mask is {mask.width} × {mask.height} but {slide.path.name} is "
            f"{slide.width} × {slide.height}; a mask has its image's size, or a smaller one of the same shape"
        )
    return (whole, whole) if whole.is_integer() else (across, down)


def _count_values(values: HostArray) -> Counter[int]:
    flat = values.ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    distinct, which = np.unique(flat[starts], return_inverse=True)
    counts = np.bincount(which, np.diff(starts, append=flat.size))
    return Counter(dict(zip(distinct.tolist(), counts.astype(np.int64).tolist(), strict=True)))


def _cell_starts(start: int, stop: int, cell_px: int) -> HostArray:
    return np.maximum(np.arange(start - start % cell_px, stop, cell_px), start) - start


def _cell_areas(box: Box, cell_px: int) -> HostArray:
    heights = np.diff(_cell_starts(box.y0, box.y1, cell_px), append=box.height)
    return np.outer(heights, np.diff(_cell_starts(box.x0, box.x1, cell_px), append=box.width))


def _cell_sums(plane: HostArray, box: Box, cell_px: int) -> HostArray:
    bands = np.split(plane, _cell_starts(box.y0, box.y1, cell_px)[1:])
    rows = np.array([band.sum(axis=0, dtype=np.uint16) for band in bands])
    return np.add.reduceat(rows, _cell_starts(box.x0, box.x1, cell_px), axis=1, dtype=np.int64)


def mask_labels(path: Path, slide: SlideInfo, rules: LabelRules) -> MaskLabels:
    """Reads the whole mask once, for its values and for where they lie. Reduced levels may mix values."""
    with open_mask(path) as mask:
        if mask.predicted and not rules.trust_predicted:
            raise UsageError(f"{path}: gpuroi predicted this mask; --trust-predicted takes it as labels")
        pixel_size, extent = _pixel_size(mask.info, slide), mask.info.extent
        rule = ValueRule.of(rules, mask.is_jpeg)
        if mask.white_is_zero and rule.is_guessed:
            raise UsageError(
                f"{path}: it stores white as 0; give --tumor 0 if the tumor is white, "
                "or --tumor 1 if it is black"
            )
        cell_px = max(_SMALLEST_CELL_PX, -(-max(extent.shape) // _SUMMARY_CELLS))
        sums = np.zeros((2, *extent.in_cells(cell_px).shape), np.int64)
        counts: Counter[int] = Counter()
        for strip in strips(extent, 1, mask.chunk_shape(0)[1]):
            cells = strip.in_cells(cell_px).slices
            if (flat := mask.flat_value(0, strip)) is not None:
                counts[int(flat)] += strip.width * strip.height
                truth = rule.truth(np.atleast_2d(flat))
                sums[:, *cells] += np.array([truth != UNKNOWN, truth == TUMOR]) * _cell_areas(strip, cell_px)
                continue
            values = mask.read(0, strip)
            counts += _count_values(values)
            if len(counts) > _MOST_VALUES:
                raise UsageError(
                    f"{path}: it has over {_MOST_VALUES} values, so it is no mask; check --labels"
                )
            truth = rule.truth(values)
            sums[:, *cells] += [
                _cell_sums(plane, strip, cell_px) for plane in (truth != UNKNOWN, truth == TUMOR)
            ]
    shares = np.ceil(sums * 255 / _cell_areas(extent, cell_px)).astype(np.uint8)
    return MaskLabels(path, path.stat().st_mtime_ns, extent, pixel_size, rule, dict(counts), cell_px, shares)
