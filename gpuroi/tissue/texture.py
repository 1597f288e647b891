"""Tissue that has too little color to be found by it: pale IHC, a silver stain, fat."""

import cv2
import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.tissue.glass import darkness_of
from gpuroi.tissue.overview import shrunk
from gpuroi.tissue.planes import (
    closed,
    dilated,
    enlarged_mask,
    eroded,
    extremes,
    opened,
    pieces_where,
    roughness,
    shrink_factor,
    shrunk_mask,
    spread,
    without_specks,
)

_PIXEL_UM = 4
"""Finer pixels add noise, and set the nuclei too far apart."""
_LEAST_MARK, _LEAST_DETAIL = 3, 0.6
_LEAST_UNSTAINED_PX = 200
_HOLE_UM = 130
_FAT_RADIUS_UM, _DARKEST_FAT, _LEAST_WALL_SHARE = 70, 8, 0.012
_AIR_RADIUS_UM, _PALEST_AIR, _AIR = 600, 10, 14
"""Air under the coverslip reflects up to 8% of the light, which is more than unstained stroma takes."""


def find_textured(
    rgb: HostArray, pixel_um: float, noise: float, glare: HostArray, colored: HostArray, artifact: HostArray
) -> HostArray:
    """Solid patches of fine dark marks, whatever their color: pale nuclei, fibers, the walls of fat cells.

    A mark must stand out from the glass's `noise`, and from the `glare` at its place. What is `colored` is
    known to be tissue, and supports the patches beside it.
    """
    factor = shrink_factor(rgb, _PIXEL_UM / pixel_um)
    small, pixel_um = shrunk(rgb, factor), pixel_um * factor
    colored, artifact = shrunk_mask(colored, factor), shrunk_mask(artifact, factor)
    body, air = opened(colored, 2), _air(small, pixel_um)
    beside_body = dilated(body, 1)
    marks, shade = _marks(small, noise / factor, shrunk(glare, factor), air)
    marks &= ~beside_body & ~dilated(artifact, 3)

    patches = eroded(without_holes(dilated(marks, 2), pixel_um), 2)
    patches |= body | beside_body & dilated(patches, 2)
    patches = opened(without_holes(patches, pixel_um), 5)
    patches = pieces_where(patches, _is_tissue, colored, dilated(air | artifact, 15))
    patches |= _fat(marks & ~opened(shade >= _DARKEST_FAT, 3), patches | body, pixel_um)
    return enlarged_mask(patches & ~body, factor, rgb.shape)


def without_holes(tissue: HostArray, pixel_um: float) -> HostArray:
    """Lumens and fat cells belong to the tissue around them; the glass around a small image's does not."""
    return ~without_specks(~tissue, min((_HOLE_UM / pixel_um) ** 2, tissue.size / 20))


def _marks(rgb: HostArray, noise: float, glare: HostArray, air: HostArray) -> tuple[HostArray, HostArray]:
    """The pixels that are darker than the ground around them, and the darkness of that ground."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    ground = cv2.medianBlur(grey, 5)
    shade = darkness_of(ground)
    depth, needed = (
        cv2.subtract(darkness_of(grey), shade),
        glare.clip(max(_LEAST_MARK, round(4.5 * noise)), 255),
    )
    # On coarse pixels marks blend to a haze, which is still less even than the glass.
    detail = cv2.boxFilter(cv2.absdiff(grey, ground).clip(0, _LEAST_MARK), -1, (5, 5), normalize=False)
    haze = (shade > needed) & (detail >= round(5 * 5 * max(_LEAST_DETAIL, 2 * noise)))
    return (depth >= needed) & (~air | (depth > _AIR)) | haze & ~air, shade


def _is_tissue(areas: HostArray, colored: HostArray, near_artifacts: HostArray) -> HostArray:
    """Dirt has marks too, but no stain among them. It is small, or gathers at the coverslip's edge."""
    return np.asarray((colored > areas / 10) | (areas > _LEAST_UNSTAINED_PX) & (near_artifacts < areas / 3))


def _fat(walls: HostArray, tissue: HostArray, pixel_um: float) -> HostArray:
    """Marks that lie a fat cell apart over a field of many cells, and the gap up to the other `tissue`."""
    cell = max(4, round(_FAT_RADIUS_UM / max(pixel_um, _PIXEL_UM)))
    side = 2 * cell + 1
    count = cv2.boxFilter(walls.view(np.uint8), -1, (side, side), normalize=False)
    # The padding keeps what lies near the picture's border from being joined to it.
    fat = closed(np.pad(walls & (count > int(_LEAST_WALL_SHARE * side**2)), side), cell)
    fat = opened(without_holes(fat, pixel_um), 3 * cell)
    if fat.any():
        gaps = ~closed(fat | np.pad(tissue, side), cell)
        fat = dilated(fat, 4 * cell) & ~without_specks(gaps, (4 * cell) ** 2)
    return fat[side:-side, side:-side]


def _air(rgb: HostArray, pixel_um: float) -> HostArray:
    """Broad, even, grey sheets. The mountant that dried in them has ripples, which are no marks."""
    factor = 4
    lightest, darkest = extremes(cv2.medianBlur(shrunk(rgb, factor), 5))
    darkness, radius = darkness_of(darkest), max(6, round(_AIR_RADIUS_UM / (factor * pixel_um)))
    grey = (darkness >= _PALEST_AIR) & (lightest - darkest <= 3)
    sheets = opened(grey & (roughness(darkest) <= 4), radius)
    sheets = pieces_where(sheets, lambda areas, dark: dark > areas / 4, darkness >= _AIR)
    return enlarged_mask(dilated(spread(sheets, grey, 4 * radius), 3), factor, rgb.shape)
