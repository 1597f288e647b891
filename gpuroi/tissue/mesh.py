"""Tissue that has too little color to be found by it."""

import cv2
import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.tissue.glass import GLASS
from gpuroi.tissue.overview import shrunk
from gpuroi.tissue.planes import dilated, enlarged, eroded, opened, pieces_where, widened, without_specks
from gpuroi.tissue.texture import shrink_factor, shrunk_mask

_MESH_PIXEL_UM = 4
_LEAST_MARK = 3
_LEAST_UNSTAINED_PX = 400
_HOLE_UM = 130


def mesh(grey: HostArray, stained: HostArray, artifact: HostArray, pixel_um: float) -> HostArray:
    """Solid patches of fine dark marks, whatever their color: pale nuclei, fibers, the walls of fat cells."""
    factor = shrink_factor(grey, _MESH_PIXEL_UM / pixel_um)
    small = shrunk(grey, factor)
    stained, artifact = shrunk_mask(stained, factor), shrunk_mask(artifact, factor)
    ground = cv2.medianBlur(small, 5)
    noise = _noise(small, ground)
    # The ripples of dried mountant are shallow beside the shadow that they lie in.
    needed = np.clip((GLASS - np.arange(256)) / 3, max(_LEAST_MARK, 4 * noise), 12)
    depth = cv2.subtract(ground.clip(max=int(GLASS)), small)
    marks = depth >= cv2.LUT(ground, needed.round().astype(np.uint8))
    # JPEG leaves ripples beside every strong edge.
    body = opened(stained, 3)
    clean = ~dilated(artifact, 3)
    marks &= clean & ~dilated(body, 1)
    haze = clean & _haze(small, ground, body, noise)
    patches = eroded(without_holes(dilated(marks | haze, 2), factor * pixel_um), 2)
    patches |= body | dilated(body, 1) & dilated(patches, 2)
    patches = opened(without_holes(patches, factor * pixel_um), 5)
    patches = pieces_where(patches, _is_tissue, stained, haze, marks & (ground < 225)) & ~body
    # What is dark and lies between such patches is part of them, marks or not.
    patches |= ~widened(~widened(patches, 6), 6) & clean & ~body & (ground < 215)
    return np.asarray(enlarged(patches.view(np.uint8) * np.uint8(255), factor, grey.shape) > 127)


def without_holes(tissue: HostArray, pixel_um: float) -> HostArray:
    """Lumens and fat cells belong to the tissue around them; the glass around a small image's does not."""
    return ~without_specks(~tissue, min((_HOLE_UM / pixel_um) ** 2, tissue.size / 20))


def _is_tissue(areas: HostArray, in_stain: HostArray, in_haze: HostArray, in_black: HostArray) -> HostArray:
    """Dirt has marks too, but no stain among them. Only a silver stain has as little color."""
    is_large = areas > _LEAST_UNSTAINED_PX
    is_stained = (in_stain > 0.1 * areas) | is_large & (in_haze > 0.6 * areas)
    is_grey = ~is_stained & is_large & (in_black > 0.08 * areas)
    return np.asarray(is_stained | is_grey & (4 * areas[is_grey].sum() > areas[is_stained].sum()))


def _haze(grey: HostArray, ground: HostArray, body: HostArray, noise: float) -> HostArray:
    """Unstained stroma on coarse pixels: a faint shade, still far less even than the glass."""
    shade = opened((ground <= GLASS - 4) & ~body, 2)
    detail = cv2.boxFilter(cv2.absdiff(grey, ground).clip(max=3), -1, (5, 5), normalize=False)
    haze = shade & (ground >= GLASS - 13) & (detail >= 25 * max(0.4, 3 * noise))
    # Most of an air pocket is darker or smoother than that.
    return haze & pieces_where(shade, lambda areas, hazy: hazy > 0.6 * areas, haze)


def _noise(grey: HostArray, ground: HostArray) -> float:
    """The mean detail in the quietest glass, judged by what is brighter than its ground: no mark is."""
    above = shrunk(cv2.convertScaleAbs(cv2.subtract(grey, ground), alpha=32), 8)
    glass = above[abs(shrunk(ground, 8) - GLASS) <= 3]
    return float(np.quantile(glass, 0.1)) / 16 if glass.size else 0
