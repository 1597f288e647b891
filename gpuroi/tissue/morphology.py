"""Dilating and eroding boolean masks. What lies outside a mask has no say."""

import math

import cv2
import numpy as np

from gpuroi.ops.arrays import HostArray

_WORD_PX = 64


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
