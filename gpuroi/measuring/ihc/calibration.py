"""Measuring DAB on one slide: what is settled once, and what each tile then gives."""

from dataclasses import dataclass

import numpy as np

from gpuroi.box import Box
from gpuroi.errors import InputError, worded
from gpuroi.measuring.ihc.candidates import candidates
from gpuroi.measuring.ihc.stained_area import CONTEXT_SQUARES, own_dab
from gpuroi.measuring.ihc.stains import Color, estimate_glass, lookup_tables
from gpuroi.ops.arrays import Array, HostArray
from gpuroi.ops.dab_samples import SAMPLE_STEP_PX, dab_samples
from gpuroi.ops.nuclei import BIN_PX, HALO_PX, NUCLEUS_PX, find_nuclei
from gpuroi.ops.transfer import downloaded
from gpuroi.settings.ihc import AREA, IhcOptions
from gpuroi.slides.opening import Slide, SlideInfo
from gpuroi.slides.view import SlideView
from gpuroi.tissue.glass import GLASS, glass_color
from gpuroi.tissue.mask import TISSUE, TissueMask

_AREA_MPP = 0.5
_COARSEST = 2.3
"""Times the pixel size wanted. A nucleus is then seven pixels wide."""
_NEAR_ENOUGH = 1.1
_PATCH_PX, _PATCHES = 128, 48
_EDGE_PX = 3
"""What has its middle this close to the slide's edge is the lesser part of a nucleus."""


@dataclass(frozen=True)
class IhcCalibration:
    """Boxes are in pixels of `scale` level-0 pixels, or `mpp` µm. No result depends on the tiling."""

    mode: str
    scale: float
    mpp: float
    glass: Color

    def window(self, interior: Box, extent: Box) -> Box:
        """The pixels that `cells` or `samples` needs."""
        if self.mode == AREA:
            return interior.grown(CONTEXT_SQUARES * SAMPLE_STEP_PX).aligned(SAMPLE_STEP_PX).clipped(extent)
        return interior.grown(HALO_PX).aligned(BIN_PX).clipped(extent)

    def cells(self, rgb: Array, window: Box, interior: Box) -> HostArray:
        """The CANDIDATE records whose middles are in `interior`, by row and then column."""
        tables, interior = lookup_tables(self.glass).beside(rgb), interior.clipped(window.grown(-_EDGE_PX))
        cells = candidates(find_nuclei(rgb, interior.relative_to(window), *tables.values()))
        cells["x"] += window.x0
        cells["y"] += window.y0
        return cells

    def samples(self, rgb: Array, window: Box, interior: Box) -> tuple[Box, HostArray]:
        """The squares that start in `interior`, and the `own_dab` of each."""
        [found] = downloaded(dab_samples(rgb, window, lookup_tables(self.glass).beside(rgb)["densities"]))
        squares = Box(*(-(-edge // SAMPLE_STEP_PX) for edge in interior))
        return squares, own_dab(found)[squares.relative_to(window.in_cells(SAMPLE_STEP_PX)).slices]


def _wanted_mpp(options: IhcOptions) -> float:
    return _AREA_MPP if options.ihc == AREA else options.cell_size / NUCLEUS_PX


def check_pixel_size(mpp: float | None, options: IhcOptions) -> float:
    """Give `mpp` back if DAB can be scored at it."""
    asked = worded("{ihc=%s}", options.ihc)
    if mpp is None:
        raise InputError(worded("it states no pixel size, which %s needs; give {mpp=}", asked))
    if mpp > (coarsest := _COARSEST * _wanted_mpp(options)):
        raise InputError(
            worded("it has %g µm/px, and %s needs %.3g or finer; scan it at 20×", mpp, asked, coarsest)
        )
    return mpp


def _scale(info: SlideInfo, wanted: float) -> float:
    """A level that is a little too coarse is taken as it is: the next finer one has four times the pixels."""
    stored = (info.levels[level].downsample for level in info.used_levels)
    return next((scale for scale in stored if wanted <= scale <= _NEAR_ENOUGH * wanted), wanted)


def _patches(mask: TissueMask, extent: Box, scale: float) -> list[Box]:
    """Spread evenly over the tissue. A small slide is taken whole."""
    if extent.area <= _PATCHES * _PATCH_PX**2:
        return [extent]
    spans = (np.arange(0, side, _PATCH_PX)[:, None] + [0, _PATCH_PX] for side in extent.shape)
    touched = np.argwhere(mask.over(extent, scale).reaching(TISSUE, *spans))
    touched = touched if len(touched) else np.zeros((1, 2), int)
    # Steps of the golden ratio do not fall in with the rows of patches, or with those of a TMA.
    chosen = np.unique((np.arange(_PATCHES) * 0.618034 % 1 * len(touched)).astype(int))
    return [Box(x, y, x + 1, y + 1).scaled(_PATCH_PX) for y, x in touched[chosen].tolist()]


def find_calibration(
    slide: Slide, mpp: float | None, mask: TissueMask, options: IhcOptions
) -> IhcCalibration:
    """`mpp` is level 0's pixel size, and `mask` the whole slide's, with its thumbnail."""
    mpp = check_pixel_size(mpp, options)
    scale = _scale(slide.info, _wanted_mpp(options) / mpp)
    view, bare = SlideView(slide, scale), glass_color(mask.thumbnail_pixels)
    rgb = np.vstack([view.read(patch) for patch in _patches(mask, view.extent, scale)])
    glass = estimate_glass(rgb, bare if (bare != GLASS).any() else None)
    return IhcCalibration(str(options.ihc), scale, scale * mpp, glass)
