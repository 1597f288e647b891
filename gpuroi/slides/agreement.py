"""Comparing a slide's levels on their pixels, so that a padded, shifted or mis-colored one is not used.

Level 0 defines the coordinates. Each other level is compared with the next finer one that has passed, at a
few spots that are chosen on the overview.
"""

from enum import Enum, auto

import cv2
import numpy as np

from gpuroi.box import Box
from gpuroi.errors import BrokenSlideError
from gpuroi.ops.arrays import HostArray
from gpuroi.slides.opening import WHITE, Slide
from gpuroi.slides.readers.color import has_misread_glass
from gpuroi.slides.readers.timeouts import broken

Spot = tuple[float, float]
"""(x, y) in level-0 pixels."""

_SKETCH_SIDE_PX = 256
_WHOLE_PX, _WHOLE_JPEG_PX = 600_000, 2_500_000
"""Levels up to this size cost so little that they are looked at all over."""
_PATCH_PX, _LEAST_PATCH_PX = 32, 12
_MOST_FINER_PX = 1536
_NEAR_PX, _FAR_PX = 4, 192
"""How far a patch is looked for at first, and once it is not where it belongs."""
_DETAIL, _FAINT, _FLAT = 6.0, 3.0, 1.5
"""Standard deviations of grey."""
_GAMMAS = np.geomspace(1 / 1.5, 1.5, 21)
_COLOR_TOLERANCE, _HUE_TOLERANCE = 9, 14
_BLOT = 30
"""A difference of grey over an area that no resampling or gamma makes."""
_DARKEST_BLANK = 215
_SQUARE = np.ones((3, 3), np.uint8)


class Match(Enum):
    SAME = auto()
    FAULTY = auto()
    """The coarser level is shifted, blank or of another brightness, which casts no doubt on the finer."""
    LOST = auto()
    """The finer level is blank."""
    OTHER = auto()
    UNCLEAR = auto()
    """Only the fine detail differs, as it does where a level was shrunk by picking pixels."""


def _grey(rgb: HostArray) -> HostArray:
    """Blurred, since levels are sharpened and resampled in many ways."""
    return cv2.GaussianBlur(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32), (0, 0), 0.8)


def _color_error(rgb: HostArray, other: HostArray) -> HostArray:
    """The difference of their mean colors that no gamma explains."""
    counts = np.stack([np.bincount(channel, minlength=256) for channel in rgb.reshape(-1, 3).T], axis=1)
    means = 255 * (np.arange(256) / 255) ** _GAMMAS[:, None] @ counts / counts[:, 0].sum()
    errors = means - cv2.mean(other)[:3]
    return np.asarray(errors[np.abs(errors).max(axis=1).argmin()])


def _is_swapped(rgb: HostArray, other: HostArray) -> bool:
    """Whether red and blue have changed places, which hardly changes the mean of pink and purple."""
    warmth, own = (cv2.blur(each[..., 0].astype(np.float32) - each[..., 2], (3, 3)) for each in (rgb, other))
    return bool(np.abs(warmth - own).mean() > 3 + 1.5 * np.abs(warmth + own).mean())


def _has_same_hue(rgb: HostArray, other: HostArray) -> bool:
    return bool(np.ptp(_color_error(rgb, other)) <= _HUE_TOLERANCE) and not _is_swapped(rgb, other)


def _has_same_colors(rgb: HostArray, other: HostArray) -> bool:
    return bool(np.abs(_color_error(rgb, other)).max() <= _COLOR_TOLERANCE) and not _is_swapped(rgb, other)


def _patch(slide: Slide, finer: int, level: int, spot: Spot, side: int) -> Box:
    """A box of `level` near the spot, off the slide's edge, and over one of the finer tiles if it can be."""
    info, corner = slide.info, []
    ratio, downsample = info.ratio(level, finer), info.levels[level].downsample
    for axis, tile in enumerate(slide.chunk_shape(finer)[::-1]):
        middle, tile_px = spot[axis] / downsample, tile / ratio
        start, first = middle - side / 2, middle // tile_px * tile_px
        if tile_px >= side:
            start = np.clip(start, np.ceil(first), first + tile_px - side)
        size = min(info.levels[level][axis], info.levels[0][axis] / downsample)
        corner.append(int(np.clip(start, 2, size - side - 2)))
    return Box(corner[0], corner[1], corner[0] + side, corner[1] + side)


def _scores(rgb: HostArray, grey: HostArray) -> HostArray:
    """The correlation with `grey` at each place in `rgb`."""
    return cv2.matchTemplate(_grey(rgb)[1:-1, 1:-1], grey[1:-1, 1:-1], cv2.TM_CCOEFF_NORMED)


def _with_holes_of(expected: HostArray, own: HostArray) -> HostArray:
    """Where a finer level has nothing, and so is white, a coarser one may have glass or black."""
    darkest, brightest = own.min(axis=2), own.max(axis=2)
    holes = cv2.dilate((expected.min(axis=2) == WHITE).view(np.uint8), _SQUARE)
    blank = cv2.dilate(((darkest > 195) | (brightest < 24)).view(np.uint8), _SQUARE)
    return np.where(np.logical_and(holes, blank)[..., None], own, expected)


def _mismatch(expected: HostArray, own: HostArray) -> Match:
    grey, own_grey = (cv2.blur(_grey(rgb), (9, 9)) for rgb in (expected, own))
    differs = np.abs(grey - own_grey) > _BLOT
    for blank, match in ((own, Match.FAULTY), (expected, Match.LOST)):
        if np.mean(differs & (cv2.erode(blank.min(axis=2), _SQUARE) > _DARKEST_BLANK)) > 0.15:
            return match
    return Match.OTHER if differs.mean() > 0.15 or not _has_same_hue(expected, own) else Match.UNCLEAR


def _match(slide: Slide, finer: int, level: int, box: Box) -> Match:
    extent = slide.info.levels[level].extent
    around = box.grown(_NEAR_PX).clipped(extent)
    source, rgb = slide.sample(finer, slide.info.box_in(finer, box, level)), slide.sample(level, around)
    at = box.relative_to(around)
    expected = _with_holes_of(cv2.resize(source, box.shape, interpolation=cv2.INTER_AREA), rgb[at.slices])
    grey = _grey(expected)
    scores = _scores(rgb, grey)
    detail, own_detail = grey.std(), _grey(rgb[at.slices]).std()
    near = scores[at.y0 - 1 : at.y0 + 2, at.x0 - 1 : at.x0 + 2].max()
    if detail < _FLAT and own_detail > 2 * _DETAIL:
        return Match.LOST
    if detail > _DETAIL and own_detail < _FLAT:
        return Match.FAULTY
    in_place = detail < _FAINT or (near > 0.4 and 1 - near < 2 * (1 - scores.max()) + 0.04)
    beside = (at.relative_to(Box(x, y, 0, 0)) for x, y in ((0, 0), (-1, -1), (1, 1), (-1, 1), (1, -1)))
    same_colors = any(_has_same_colors(expected, rgb[moved.slices]) for moved in beside)
    if in_place and same_colors:
        return Match.SAME
    if in_place and detail > _DETAIL and _has_same_hue(expected, rgb[at.slices]):
        return Match.FAULTY
    mismatch = _mismatch(expected, rgb[at.slices])
    if mismatch is Match.LOST and scores.max() < 0.9:  # the edge of a blank would be found anywhere
        return mismatch
    far = slide.sample(level, box.grown(_FAR_PX).clipped(extent))
    _, best, _, (x, y) = cv2.minMaxLoc(_scores(far, grey))
    if detail > _FAINT and best > 0.8 and _has_same_hue(expected, far[y : y + box.height, x : x + box.width]):
        return Match.FAULTY
    return Match.SAME if same_colors and detail < _DETAIL else mismatch  # JPEG can wipe out faint detail


def _sketch(rgb: HostArray, step: float, cell: float, shape: tuple[int, int]) -> HostArray:
    """An image with `step` level-0 pixels to a pixel, at `cell` to a pixel."""
    covered = rgb[: round(shape[0] * cell / step), : round(shape[1] * cell / step)]
    return cv2.resize(covered, shape[::-1], interpolation=cv2.INTER_AREA)


def _spots(slide: Slide, overview: HostArray, step: int, source: int) -> list[Spot]:
    """Detail at both ends of the slide, where a wrong scale shows most, and what the small levels dispute."""
    info = slide.info
    cell = step * -(-max(overview.shape[:2]) // _SKETCH_SIDE_PX)
    shape = max(1, info.height // cell), max(1, info.width // cell)
    sketch = _sketch(overview, step, cell, shape)
    grey = cv2.cvtColor(sketch, cv2.COLOR_RGB2GRAY).astype(np.float32)
    # The least roughness around a place is high inside tissue, and low along an edge or a pen stroke.
    detail = cv2.erode(cv2.blur(np.abs(cv2.Laplacian(grey, -1)), (3, 3)), _SQUARE)
    rows, columns = np.nonzero(detail >= detail.max() / 3)
    places = [(rows[i], columns[i]) for i in ((rows + columns).argmin(), (rows + columns).argmax())]
    places.append(divmod(detail.argmax(), shape[1]))
    for index, level in enumerate(info.levels):
        is_small = level.extent.area <= (_WHOLE_JPEG_PX if slide.jpeg_tiles(index) else _WHOLE_PX)
        if is_small and index != source and level.downsample <= 4 * cell:
            other = _sketch(slide.read(index, level.extent), level.downsample, cell, shape)
            difference = cv2.absdiff(cv2.blur(other, (5, 5)), cv2.blur(sketch, (5, 5))).max(axis=2)
            if (blots := cv2.blur(difference, (5, 5))).max() > _BLOT:
                places.append(divmod(blots.argmax(), shape[1]))
    spots = [(float(column + 0.5) * cell, float(row + 0.5) * cell) for row, column in places]
    if fullest := slide.fullest_chunk():  # the overview's own level may be blank
        spots.append(((fullest.x0 + fullest.x1) / 2, (fullest.y0 + fullest.y1) / 2))
    return spots


def _matches(slide: Slide, finer: int, level: int, spots: list[Spot]) -> list[Match] | None:
    """None if the level is too small, or too far from the finer one, to be compared."""
    info = slide.info
    room = min(*info.levels[level][:2], min(info.extent.shape) / info.levels[level].downsample) - 5
    side = int(min(_PATCH_PX, room, _MOST_FINER_PX / info.ratio(level, finer)))
    if side < _LEAST_PATCH_PX:
        return None
    boxes = {_patch(slide, finer, level, spot, side) for spot in spots}
    return [_match(slide, finer, level, box) for box in boxes]


def compare_levels(slide: Slide, overview: HostArray, step: int, source: int) -> None:
    """Leave out the levels that contradict a finer one, and fail if it may be the finer one that is wrong.

    `overview` is the slide at `step` level-0 pixels to a pixel, from the level `source`.
    """
    count, finer = len(slide.info.levels), 0
    spots = _spots(slide, overview, step, source) if count > 1 else []
    unused: dict[int, list[Match]] = {}
    for level in range(1, count):
        matches = _matches(slide, finer, level, spots)
        if matches is None and not unused:
            continue
        if matches and set(matches) == {Match.SAME}:
            finer = level
        else:
            unused[level] = matches or []
    first = min(unused, default=0)
    matches = unused.get(first, [])
    is_alone = finer == 0 and (Match.OTHER in matches or 2 * matches.count(Match.UNCLEAR) > len(matches))
    in_doubt = Match.FAULTY not in matches and (is_alone or Match.LOST in matches)
    if in_doubt and not has_misread_glass(slide.scattered(first)):
        raise broken(
            slide.info.path, f"its level {first} shows another picture or other colors than the finer ones"
        )
    slide.leave_out(frozenset(unused))
    slide.is_compared = True


def check_colors(slide: Slide, overview: HostArray) -> None:
    """For a mistake that all levels share."""
    stride = max(overview.shape[:2]) // _SKETCH_SIDE_PX + 1
    if has_misread_glass(overview[::stride, ::stride]):
        raise BrokenSlideError(
            f"{slide.info.path}: its glass is pink, as when a file mixes up YCbCr and RGB; export it again"
        )
