"""Giving the strays a label, one cell at a time.

A cell is copied to flat 16-bit planes, with an empty column between its lines. A label is one bit, at its
choice, so a round is the OR of four neighbors, masked by the labels that the pixel accepts.
"""

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.connectivity import COLOR_LIMITS, OWN_CELL
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import compiled, inlined

KEPT = 16
"""Set in a kept pixel's choice. Other bands go on reading the bits below it, which never change."""

_STRIP = 16
_LANES = 32
_AHEAD_PX = 64

# The planes: labels before and after a round, the three channels, and what each stage accepts.
_CHANNELS, _ACCEPTED, _ANY, _PLANES = 2, 5, 8, 9


@compiled
def make_planes(height: int, width: int) -> HostArray:
    return np.zeros((_PLANES, ((height + 2) * (width + 1) // _LANES + 3) * _LANES), np.int16)


@inlined
def _copy_cell(
    choices: HostArray, lab: HostArray, corner: int, height: int, width: int, planes: HostArray, first: int
) -> int:
    """Gives the number of strays."""
    plane, strays = planes.shape[1], 0
    for y in range(height):
        for x in range(0, width, _STRIP):
            pixel, at = corner + y * lab.shape[1] + x, first + y * (width + 1) + x
            simd.prefetch(lab, pixel + _AHEAD_PX)
            choice = simd.convert(simd.load_within(choices, pixel, _STRIP), np.int16)
            inside = simd.iota(np.int16, _STRIP) < min(width - x, _STRIP)
            stray = inside & (choice < KEPT)
            strays += simd.count_ones(simd.to_bits(stray))
            simd.store(planes, at, simd.select(inside ^ stray, 1 << (choice & 15), 0))
            simd.store(planes, _ANY * plane + at, -simd.convert(stray, np.int16))
            color = simd.load_within(lab, pixel, _STRIP)
            for channel in range(3):
                simd.store(
                    planes,
                    (_CHANNELS + channel) * plane + at,
                    simd.convert(color >> 8 * channel & 255, np.int16),
                )
    return strays


@inlined
def _find_accepted(
    colors: HostArray, row: int, column: int, planes: HostArray, first: int, size: int
) -> None:
    plane = planes.shape[1]
    for at in range(first, first + size, _LANES):
        lightness = simd.load(planes, _CHANNELS * plane + at, _LANES)
        a = simd.load(planes, (_CHANNELS + 1) * plane + at, _LANES)
        b = simd.load(planes, (_CHANNELS + 2) * plane + at, _LANES)
        near = middle = far = simd.splat(np.int16(0), _LANES)
        for down in range(3):
            for across in range(3):
                center_row = min(max(row + down - 1, 0), colors.shape[0] - 1)
                color = colors[center_row, min(max(column + across - 1, 0), colors.shape[1] - 1)]
                distance = simd.absolute(lightness - (color & 255)) + simd.absolute(a - (color >> 8 & 255))
                distance += simd.absolute(b - (color >> 16))
                label = 1 << 4 * down + across
                near = simd.select(distance <= COLOR_LIMITS[0], near | label, near)
                middle = simd.select(distance <= COLOR_LIMITS[1], middle | label, middle)
                far = simd.select(distance <= COLOR_LIMITS[2], far | label, far)
        stray = simd.load(planes, _ANY * plane + at, _LANES)
        simd.store(planes, _ACCEPTED * plane + at, near & stray)
        simd.store(planes, (_ACCEPTED + 1) * plane + at, middle & stray)
        simd.store(planes, (_ACCEPTED + 2) * plane + at, far & stray)


@inlined
def _round(planes: HostArray, here: int, there: int, accepted: int, pitch: int, size: int) -> int:
    """Gives the number of pixels that took a label."""
    taken = 0
    for at in range(0, size, _LANES):
        old = simd.load(planes, here + at, _LANES)
        around = simd.load(planes, here + at - 1, _LANES) | simd.load(planes, here + at + 1, _LANES)
        around |= simd.load(planes, here + at - pitch, _LANES) | simd.load(planes, here + at + pitch, _LANES)
        around &= simd.load(planes, accepted + at, _LANES)
        takes = (old == 0) & (around != 0)
        simd.store(planes, there + at, simd.select(takes, around & -around, old))
        taken += simd.count_ones(simd.to_bits(takes))
    return taken


@compiled
def grow_cells(
    choices: HostArray, lab: HostArray, colors: HostArray, cell: int, row: int, planes: HostArray
) -> None:
    """Replace one row of cells in `lab` with their labels."""
    image_height, image_width = lab.shape
    columns, plane = colors.shape[1], planes.shape[1]
    height = min(cell, image_height - row * cell)
    first = (min(cell, image_width) // _LANES + 1) * _LANES
    for column in range(columns):
        width = min(cell, image_width - column * cell)
        corner, pitch = row * cell * image_width + column * cell, width + 1
        if column in (0, columns - 1):
            planes[:] = 0
        strays = _copy_cell(choices, lab, corner, height, width, planes, first)
        here, there = first, plane + first
        if 0 < strays < height * width:
            _find_accepted(colors, row, column, planes, first, height * pitch)
            for stage in range(_ACCEPTED, _PLANES):
                rounds, taken = 0, 1
                while strays and taken and (rounds < cell or stage == _ANY):
                    taken = _round(planes, here, there, stage * plane + first, pitch, height * pitch)
                    here, there, rounds, strays = there, here, rounds + 1, strays - taken

        first_label = (row - 1) * columns + column - 1
        for y in range(height):
            for x in range(0, width, _STRIP):
                bit = simd.convert(simd.load(planes, here + y * pitch + x, _STRIP), np.int32)
                choice = simd.select(bit == 0, OWN_CELL, simd.count_ones(bit - 1))
                label = (choice >> 2) * columns + (choice & 3) + first_label
                simd.store_first(lab, corner + y * image_width + x, label, width - x)
