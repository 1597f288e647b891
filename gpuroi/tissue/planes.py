"""Small operations on an overview's planes and boolean masks. What lies outside a mask has no say."""

import math
from collections.abc import Callable, Iterator

import cv2
import numpy as np

from gpuroi.box import Box
from gpuroi.geometry.tracing import connected_runs
from gpuroi.ops.arrays import HostArray
from gpuroi.tissue.overview import shrunk

Window = tuple[slice, slice]
_WORD_PX = 64
_LEAST_SIDE_PX = 96


def extremes(rgb: HostArray) -> tuple[HostArray, HostArray]:
    """Each pixel's lightest and darkest channel."""
    red, green, blue = cv2.split(rgb)
    return cv2.max(cv2.max(red, green), blue), cv2.min(cv2.min(red, green), blue)


def roughness(plane: HostArray) -> HostArray:
    """The range of values in each 3 × 3 neighborhood."""
    return cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))


def enlarged(plane: HostArray, factor: int, shape: tuple[int, ...]) -> HostArray:
    """A plane that was shrunk by `factor`, back on the grid of `shape`."""
    if factor == 1:
        return plane
    return cv2.resize(plane, None, fx=factor, fy=factor)[: shape[0], : shape[1]]


def depth_in(mask: HostArray) -> HostArray:
    """How far each pixel is from the nearest one outside the mask."""
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3)


def spread(seeds: HostArray, allowed: HostArray, steps: int) -> HostArray:
    """The seeds, and what they reach through `allowed` in so many steps."""
    window = _bounds(seeds, steps)
    grown, allowed = seeds[window].view(np.uint8), (allowed[window] | seeds[window]).view(np.uint8)
    for _ in range(steps if grown.size else 0):
        grown = cv2.dilate(grown, np.ones((3, 3), np.uint8)) & allowed
    reached = np.zeros(seeds.shape, bool)
    reached[window] = grown
    return reached


def pieces_where(mask: HostArray, chosen: Callable[..., HostArray], *counted: HostArray) -> HostArray:
    """The connected pieces that are `chosen(areas, *counts)`, given their pixel counts in each mask."""
    if not mask.any():
        return mask
    runs = connected_runs(mask)
    edges = _edges(runs, 0, 0, mask.shape[1])
    counts = (np.add.reduceat(np.append(other, False), edges, dtype=np.int32)[::2] for other in counted)
    keep = chosen(*(np.bincount(runs[:, 3], values) for values in (runs[:, 2] - runs[:, 1], *counts)))
    return _painted(runs[keep[runs[:, 3]]], np.s_[0 : mask.shape[0], 0 : mask.shape[1]])


def reached(seeds: HostArray, mask: HostArray) -> HostArray:
    """The connected pieces of the mask that hold a seed."""
    return pieces_where(mask, lambda _, held: held > 0, seeds)


def without_specks(mask: HostArray, least_area_px: float) -> HostArray:
    return pieces_where(mask, lambda areas: areas >= min(least_area_px, mask.size / 4))


def pieces(
    mask: HostArray, least_side_px: float = 0, margin_px: int = 0
) -> Iterator[tuple[Window, HostArray]]:
    """A window around each connected piece that is longer than `least_side_px`, and the piece in it."""
    if not mask.any():
        return
    runs = connected_runs(mask)
    runs = runs[np.argsort(runs[:, 3], kind="stable")]
    firsts = np.flatnonzero(np.diff(runs[:, 3], prepend=-1))
    ys, xs = np.minimum.reduceat(runs[:, :2], firsts).T
    heights = np.maximum.reduceat(runs[:, 0], firsts) + 1 - ys
    widths = np.maximum.reduceat(runs[:, 2], firsts) - xs
    found = np.column_stack([firsts, np.append(firsts[1:], len(runs)), xs, ys, widths, heights])
    for first, stop, x, y, width, height in found[np.maximum(widths, heights) > least_side_px].tolist():
        window = _window(mask, x, y, width, height, margin_px)
        yield window, _painted(runs[first:stop], window)


def length_and_breadth(piece: HostArray) -> tuple[float, float]:
    """The sides of the smallest rectangle around a piece, at any angle."""
    outlines, _ = cv2.findContours(piece.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    sides = cv2.minAreaRect(np.vstack(outlines))[1]
    return max(sides), min(sides)


def _edges(runs: HostArray, top: int, left: int, width: int) -> HostArray:
    """Where the runs start and stop, in turn, in a flattened window."""
    return np.asarray(((runs[:, :1] - top) * width + runs[:, 1:3] - left).ravel())


def _painted(runs: HostArray, window: Window) -> HostArray:
    height, width = (span.stop - span.start for span in window)
    lengths = np.diff(_edges(runs, window[0].start, window[1].start, width), prepend=0, append=height * width)
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(height, width)


def _window(mask: HostArray, x: int, y: int, width: int, height: int, margin_px: int) -> Window:
    return Box(x, y, x + width, y + height).grown(margin_px).clipped(Box.of_shape(mask.shape)).slices


def _bounds(mask: HostArray, margin_px: int) -> Window:
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return _window(mask, x, y, width, height, margin_px if width else 0)


def _swept(mask: HostArray, radius_px: int) -> HostArray:
    """The mask dilated by a disc, 64 pixels to a word, from the disc's outermost column inwards."""
    height, width = mask.shape
    # The blank end of each row takes what spills over, so all rows can be shifted as one.
    across = -(-(width + radius_px) // _WORD_PX)
    packed = np.zeros((height + 2 * radius_px, across * 8), np.uint8)
    packed[radius_px : radius_px + height, : -(-width // 8)] = np.packbits(mask, axis=1, bitorder="little")
    words, count = packed.view("<u8").ravel(), height * across
    tall, grown, rows_taken = words[radius_px * across :][:count].copy(), np.zeros(count, "<u8"), 0
    for column in range(radius_px, -1, -1):
        half_height = int(math.sqrt((radius_px + 0.5) ** 2 - column**2))
        for row in range(rows_taken + 1, half_height + 1):
            tall |= words[(radius_px - row) * across :][:count]
            tall |= words[(radius_px + row) * across :][:count]
        rows_taken = half_height
        grown |= tall
        if column:
            wider = grown | grown << 1 | grown >> 1
            wider[1:] |= grown[:-1] >> _WORD_PX - 1
            wider[:-1] |= grown[1:] << _WORD_PX - 1
            grown = wider
    rows = grown.view(np.uint8).reshape(height, -1)
    return np.unpackbits(rows, axis=1, count=width, bitorder="little").view(bool)


def dilated(mask: HostArray, radius_px: int) -> HostArray:
    return _swept(mask, radius_px) if mask.any() else np.zeros(mask.shape, bool)


def widened(mask: HostArray, radius_px: int) -> HostArray:
    """Dilated by a square, which is quicker than a large disc."""
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * radius_px + 1,) * 2, np.uint8)).view(bool)


def eroded(mask: HostArray, radius_px: int) -> HostArray:
    return ~_swept(~mask, radius_px) if mask.any() else np.zeros(mask.shape, bool)


def opened(mask: HostArray, radius_px: int) -> HostArray:
    return dilated(eroded(mask, radius_px), radius_px)


def closed(mask: HostArray, radius_px: int) -> HostArray:
    return eroded(dilated(mask, radius_px), radius_px)


def shrunk_mask(mask: HostArray, factor: int) -> HostArray:
    return mask if factor == 1 else np.asarray(shrunk(mask.view(np.uint8) * np.uint8(255), factor) > 127)


def shrink_factor(plane: HostArray, wanted: float) -> int:
    """The factor nearest to the one wanted that leaves enough pixels to judge by."""
    return max(1, min(round(wanted), max(plane.shape) // _LEAST_SIDE_PX))


def enlarged_mask(mask: HostArray, factor: int, shape: tuple[int, ...]) -> HostArray:
    return mask if factor == 1 else enlarged(mask.view(np.uint8) * np.uint8(255), factor, shape) > 127
