"""Labels from a mask image, which may be as large as the slide, and is read by the slides' own readers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.geometry.tracing import outline_of
from gpuroi.labels.classes import TUMOR, UNKNOWN, UNSAID, UNSAID_CLASS, Role, number_of, truth_of
from gpuroi.labels.formats import NO_CLASS
from gpuroi.labels.squares import UNSURE, Mark, mark_at
from gpuroi.ops.arrays import Device, HostArray
from gpuroi.ops.resample import nearest_indices, resampled_extent
from gpuroi.settings.classes import TUMOR_CLASS
from gpuroi.settings.labels import LabelRules
from gpuroi.slides.opening import Slide, SlideInfo, open_with_timeout
from gpuroi.slides.parts import is_tiff
from gpuroi.slides.readers.base import level_of
from gpuroi.slides.readers.plain import PlainImage
from gpuroi.slides.readers.tiff import TiffSlide
from gpuroi.slides.readers.tiff_layout import check_whole
from gpuroi.slides.view import strips

PREDICTED_DESCRIPTION = "gpuroi predicted Tumor"

_COLOR = 1 << 24
"""Added to 0xRRGGBB, so that a color differs from every grey value."""
_MOST_GREY_IN_JPEG = 0.1
_MOST_VALUES = 256
_SUMMARY_CELLS = 256
_SMALLEST_CELL_PX = 16
_LEAST_REDUCTION = 1.1
_ROLES = {TUMOR_CLASS: Role.TUMOR, UNSURE: Role.IGNORE}
_LARGEST_CORRECTED_SHARE = 0.25
_MARK_STEP_PX, _MARK_BLOCK_STEPS = 2, 256


def value_name(value: int) -> str:
    return f"#{value - _COLOR:06x}" if value >= _COLOR else str(value)


def named_value(name: str) -> int | None:
    """The mask value that an option names, as a number or as #rrggbb. None for a class name."""
    name = name.strip()
    try:
        if name.startswith("#") and len(name) == 7:
            return int(_values(np.array([[list(bytes.fromhex(name[1:]))]], np.uint8))[0, 0])
        return int(name)
    except ValueError:
        return None


def _values(samples: HostArray) -> HostArray:
    """From (H, W, channels). A transparent pixel is 0."""
    channels = samples.shape[2]
    values = samples[..., 0]
    if channels >= 3:
        grey = (values == samples[..., 1]) & (values == samples[..., 2])
        if not grey.all():
            red, green, blue = (samples[..., channel].astype(np.uint32) for channel in range(3))
            values = np.where(grey, red, _COLOR | red << 16 | green << 8 | blue)
    return values * (samples[..., -1] > 0) if channels in (2, 4) else values


def _background_is_not_first(image: Image.Image) -> bool:
    """Programs that shrink a PNG number its colors in any order, so such indices are no classes."""
    strip = image.resize((2, 1))
    strip.putdata([0, 1])
    first, second = np.asarray(strip.convert("RGBA"))[0]
    return len(image.getpalette() or ()) == 6 and bool(first[3] and not (second[3] and second[:3].any()))


def _cut_at_mid_grey(grey: HostArray) -> HostArray:
    return (grey >= 128) * np.uint8(255)


def _check_black_and_white(path: Path, grey: HostArray) -> None:
    if 0 < grey.max() < 128 or np.mean((grey > 48) & (grey < 208)) > _MOST_GREY_IN_JPEG:
        raise UsageError(f"{path}: a JPEG mask must be black and white, and this is not; save it as PNG")


class PlainMask(PlainImage):
    _dtype: type[np.integer[Any]] = np.uint8
    _painted_on_clear = False
    predicted = white_is_zero = False

    def _check_mode(self, path: Path, mode: str) -> None:
        self._dtype = np.uint8 if mode in ("1", "L", "LA") or self.is_jpeg else np.uint32

    def _blank(self, shape: tuple[int, int], device: Device = "cpu") -> HostArray:
        return np.zeros(shape, self._dtype)

    def _convert(self, image: Image.Image) -> HostArray:
        palette = np.reshape(image.getpalette() or (), (-1, 3))
        if self.is_jpeg or image.mode == "1" or (image.mode == "P" and np.ptp(palette, axis=1).max() == 0):
            image = image.convert("LA" if "transparency" in image.info else "L")
        elif image.mode == "P" and _background_is_not_first(image):
            image = image.convert("RGBA")
        samples = np.atleast_3d(np.asarray(image))
        if samples.shape[2] in (2, 4):
            self._painted_on_clear |= bool(samples[..., -1].any() and not samples[..., -1].all())
        return _values(samples)

    def _decode(self, level: int, chunk: Box, into: HostArray | None) -> HostArray:
        values = self._by_pillow(chunk)
        if self._painted_on_clear and not values.any():
            raise UsageError(f"{self.info.path}: it is black on transparent; save it as white on black")
        if not self.is_jpeg:
            return values
        _check_black_and_white(self.info.path, values)
        return _cut_at_mid_grey(values)


class TiffMask(TiffSlide):
    def _check_samples(self, path: Path, page: Any, channels: int) -> None:
        if channels > 1 or page.samplesperpixel > 4 or (page.samplesperpixel > 1 and page.dtype != np.uint8):
            raise UsageError(f"{path}: a mask has one value or one 8-bit color for each pixel; save it so")
        self.predicted = page.description == PREDICTED_DESCRIPTION
        self.is_jpeg = page.compression == COMPRESSION.JPEG
        # tifffile stores True as 1 under this tag, and other programs store white as 0.
        self.white_is_zero = page.bitspersample == 1 and page.photometric == PHOTOMETRIC.MINISWHITE
        self.white_is_zero &= not page.software.startswith("tifffile")
        self._dtype = np.uint8 if page.samplesperpixel == 1 and page.dtype in (bool, np.uint8) else np.int64

    def _blank(self, shape: tuple[int, int], device: Device = "cpu") -> HostArray:
        return np.zeros(shape, self._dtype)

    def jpeg_tiles(self, level: int) -> None:
        """A mask's need converting as well as decoding."""

    def _marked(self, rgb: HostArray, where: HostArray) -> HostArray:
        return np.asarray(where & (rgb != 0))

    def _convert(self, samples: HostArray, page: Any) -> HostArray:
        if self.is_jpeg:
            return _cut_at_mid_grey(samples.max(axis=2))
        if samples.dtype.kind == "f" and (samples != np.round(samples)).any():
            raise UsageError(
                f"{self.info.path}: a mask holds whole numbers, not fractions; threshold it first"
            )
        return _values(samples).astype(self._dtype, copy=False)


def _open(path: Path) -> PlainMask | TiffMask:
    if not is_tiff(path):
        return PlainMask(path)
    with TiffFile(path) as tiff:
        check_whole(path, tiff)
        return TiffMask(path, tiff)


def open_mask(path: Path) -> PlainMask | TiffMask:
    """A slide whose `read` gives (H, W) integers, with 0 for tiles that the file leaves out."""
    return open_with_timeout(path, _open)


@dataclass(frozen=True)
class ValueRule:
    """The class of each of a mask's values."""

    named: dict[int, str]
    """UNSURE for a value that is left out."""
    rest: str
    first_class: str

    @classmethod
    def of(cls, rules: LabelRules, is_jpeg: bool) -> "ValueRule":
        """Once any further class is named, a value without a name is of none."""
        named = {}
        for name, sources in (*rules.chosen.items(), (TUMOR_CLASS, rules.tumor), (UNSURE, rules.ignore)):
            for value in map(named_value, sources):
                if value is not None and not (is_jpeg and name == UNSURE):
                    named[255 if is_jpeg and value else value] = name
        if is_jpeg and named.get(0) == named.get(255) == TUMOR_CLASS:
            del named[255]  # Only one of its two values can be the tumor.
        if not (classes := set(named.values()) - {UNSURE}):
            return cls({0: UNSAID_CLASS} | named, TUMOR_CLASS, rules.first_class)
        return cls(named, UNSAID_CLASS if classes == {TUMOR_CLASS} else NO_CLASS, rules.first_class)

    @property
    def is_guessed(self) -> bool:
        """Where no value is named, every one but 0 is tumor."""
        return self.rest == TUMOR_CLASS

    def labels(self, values: HostArray, classes: Sequence[str] = ()) -> HostArray:
        """As `SlideLabels.read` gives them."""

        def painted_as(name: str) -> int:
            if name == UNSURE:
                return UNKNOWN
            return number_of(name, classes) if classes else truth_of(name, self.first_class)

        rest = painted_as(self.rest)
        labels = np.full(values.shape, rest, np.uint8)
        for value, name in self.named.items():  # Quicker than assigning through a boolean index.
            labels ^= (values == value).view(np.uint8) * np.uint8(painted_as(name) ^ rest)
        return labels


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
    areas_px: dict[tuple[str, Role], float]
    class_areas_px: Counter[str]
    is_jpeg: bool
    drawn = "mask"

    @property
    def is_correction(self) -> bool:
        """A mask that labels much of its slide is none, and trains as the first labels do."""
        return bool(self.shares[0].mean() < 255 * _LARGEST_CORRECTED_SHARE)

    @property
    def nonzero_values(self) -> set[int]:
        """Those that it holds, and that are not left out."""
        return {value for value in self.counts if value and self.rule.named.get(value) != UNSURE}

    def marks(self, info: SlideInfo) -> Iterator[Mark]:
        """Its labelled areas, as corrections."""
        step, size = _MARK_STEP_PX * self.pixel_size[0], _MARK_BLOCK_STEPS
        classes = sorted({self.rule.rest, *self.rule.named.values()} - {UNSURE, UNSAID_CLASS})
        extent, pieces = resampled_extent(info.width, info.height, step), defaultdict(list)
        for row, column in np.argwhere(self.coverage(extent.in_cells(size), size * step)[0] > 0).tolist():
            block = Box(column, row, column + 1, row + 1).scaled(size).clipped(extent)
            numbers = self.read(block, step, classes)
            edges = np.arange(block.x0, block.x1 + 1) * step, np.arange(block.y0, block.y1 + 1) * step
            for number in set(np.unique(numbers).tolist()) - {UNKNOWN}:
                pieces[number].append(outline_of(numbers == number, *edges))
        for number, own in pieces.items():
            for part in shapely.get_parts(shapely.union_all(own)):
                yield mark_at(part, UNSAID_CLASS if number == UNSAID else classes[number], is_correction=True)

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
            truth[strip.relative_to(box).slices] = self.rule.labels(np.atleast_2d(values), classes)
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
            raise UsageError(
                f"{path}: gpuroi predicted this mask", "{trust_predicted=True} takes it as labels"
            )
        pixel_size, extent = _pixel_size(mask.info, slide), mask.info.extent
        rule = ValueRule.of(rules, mask.is_jpeg)
        if mask.white_is_zero and rule.is_guessed:
            raise UsageError(
                f"{path}: it stores white as 0",
                "give {tumor=0} if the tumor is white, or {tumor=1} if it is black",
            )
        cell_px = max(_SMALLEST_CELL_PX, -(-max(extent.shape) // _SUMMARY_CELLS))
        sums = np.zeros((2, *extent.in_cells(cell_px).shape), np.int64)
        counts: Counter[int] = Counter()
        for strip in strips(extent, 1, mask.chunk_shape(0)[1]):
            cells = strip.in_cells(cell_px).slices
            if (flat := mask.flat_value(0, strip)) is not None:
                counts[int(flat)] += strip.width * strip.height
                truth = rule.labels(np.atleast_2d(flat))
                sums[:, *cells] += np.array([truth != UNKNOWN, truth == TUMOR]) * _cell_areas(strip, cell_px)
                continue
            values = mask.read(0, strip)
            counts += _count_values(values)
            if len(counts) > _MOST_VALUES:
                raise UsageError(
                    f"{path}: it has over {_MOST_VALUES} values, so it is no mask", "check {labels=}"
                )
            truth = rule.labels(values)
            sums[:, *cells] += [
                _cell_sums(plane, strip, cell_px) for plane in (truth != UNKNOWN, truth == TUMOR)
            ]
    shares = np.ceil(sums * 255 / _cell_areas(extent, cell_px)).astype(np.uint8)
    areas, class_areas = {}, Counter[str]()
    for value in sorted(counts):
        name, area = rule.named.get(value, rule.rest), counts[value] * pixel_size[0] * pixel_size[1]
        areas[value_name(value), _ROLES.get(name, Role.OTHER)] = area
        class_areas[UNSAID_CLASS if name == UNSURE else name] += round(area)
    found = dict(counts), cell_px, shares, areas, class_areas, mask.is_jpeg
    return MaskLabels(path, path.stat().st_mtime_ns, extent, pixel_size, rule, *found)
