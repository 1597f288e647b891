from typing import Any

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import banded, inlined
from gpuroi.ops.dab_samples import (
    BLACK,
    DAB_WEIGHTS,
    DULL,
    EMPTY,
    GREY,
    LEAK,
    OTHER_DYE,
    SAMPLE_STEP_PX,
    SCATTER,
)

_CLEAR, _FAINT, _DARK, _OPAQUE = 30, 100, 300, 1200


@inlined
def dab_of(red: Any, green: Any, blue: Any) -> Any:
    """Like the next two, it takes densities in thousandths, as numbers or as vectors."""
    return red * DAB_WEIGHTS[0] + green * DAB_WEIGHTS[1] + blue * DAB_WEIGHTS[2] >> 6


@inlined
def is_cold(red: Any, green: Any, blue: Any) -> Any:
    """Grey, blue or green. Any color with DAB in it lets more red through than one of the others."""
    return (green * 7 < red * 8 + 80) & (blue * 7 < red * 8 + 80)


@inlined
def is_red(red: Any, green: Any, blue: Any) -> Any:
    """Redder than any mixture of hematoxylin and DAB."""
    return green * 6 > (red + blue) * 5


@inlined
def _sample(red: int, green: int, blue: int) -> int:
    dab: int = dab_of(red, green, blue)
    if red + green + blue < _CLEAR:
        return EMPTY
    if LEAK * dab <= max(3 * (red + green) - 2 * dab >> 2, 0):
        return 0
    if dab < _FAINT:
        return (dab + 5) // 10
    if is_red(red, green, blue) or 3 * green < red + blue or 10 * red < blue:
        return OTHER_DYE
    if not is_cold(red, green, blue):
        return min(dab + 5, 2500) // 10 + (DULL if 5 * blue < 9 * red else 0)
    # Hematoxylin under a little DAB is cold too, but is bluish or purple.
    is_grey = blue >= _DARK and 10 * blue >= 9 * red and 21 * green <= 11 * (red + blue)
    return BLACK if blue >= _OPAQUE else GREY if is_grey else 0


@banded
def dab_samples(
    start: int, stop: int, rgb: HostArray, squares: Box, densities: HostArray, samples: HostArray
) -> None:
    for row in range(start, stop):
        for column in range(samples.shape[1]):
            mixed = ((squares.x0 + column) * SCATTER[0] + (squares.y0 + row) * SCATTER[1]) & 0xFFFFFFFF
            place = (mixed ^ mixed >> 15) * SCATTER[2] >> 28 & 15
            y, x = SAMPLE_STEP_PX * row + (place >> 2), SAMPLE_STEP_PX * column + (place & 3)
            down, across = np.uint64(min(y, len(rgb) - 1)), np.uint64(min(x, rgb.shape[1] - 1))
            red, green, blue = rgb[down, across, 0], rgb[down, across, 1], rgb[down, across, 2]
            samples[row, column] = _sample(densities[0, red], densities[1, green], densities[2, blue])
