"""How much of a slide is a close call, looks unlike the training data or is out of focus, and where."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.measuring.base import Doubt
from gpuroi.models.base import UNFAMILIAR_STEP_PX, probes_in
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.sharpness import OCTAVES
from gpuroi.tissue.regions import Region

_STEP_UM = 1.1
_MOST_FINE_SHARE, _MOST_MIDDLE_SHARE = 0.15, 0.22
"""Of the next octave's energy. The second catches a blur so wide that the first sees only JPEG's noise."""
_FINE_SHARE_PER_UM = 0.115
"""Over a shorter span, as little detail takes a slighter blur."""
_UNKNOWN_SPAN_UM = 0.8
_LEAST_SQUARES = 4
"""Of 3 × 3. Where a few sharp edges are all there is, the samples of one or two may miss them."""
_LEAST_ENERGY = 16 * 3**2
"""With less there is nothing to be in or out of focus."""
_PLACE_SAMPLES = 8
"""A place is made of squares this many samples wide, whose tissue is mostly in doubt."""
_LEAST_SAMPLES = 24
_UNTAUGHT_PLACE_SAMPLES, _LEAST_UNTAUGHT_SAMPLES = 4, 4
"""Those of untaught tumor are smaller, as tumor fills only a part of its tissue."""
_MOST_PLACES = 100
CLOSE_CALL = 0.15
"""A probability this near the threshold."""


def focus_step_px(mpp: float | None, scale: float) -> int:
    """The finest span in working pixels: about a micron, and no less than a pixel of the slide."""
    return max(1, round(max(_STEP_UM / mpp, 1) / scale)) if mpp else 1


def _is_blurred(detail: HostArray, squares: int, span_um: float) -> HostArray:
    """Tell blur from smooth tissue, by how detail grows with its scale rather than by how much there is.

    When the span of a second difference doubles, its square grows twofold at a sharp edge and about threefold
    in tissue, but sixteenfold where all is blurred. Noise adds the same at every span, so the finest span's
    energy is taken off the others.
    """
    fine, middle, coarse = (detail[..., octave] - detail[..., 0] for octave in (1, 2, 3))
    most_fine = min(_FINE_SHARE_PER_UM * span_um, _MOST_FINE_SHARE)
    lacks_detail = (fine < most_fine * middle) | (middle < _MOST_MIDDLE_SHARE * coarse)
    return np.asarray(lacks_detail & (coarse > squares * _LEAST_ENERGY))


def _summed(squares: HostArray) -> HostArray:
    values = squares.astype(np.int32, copy=False)
    return cv2.boxFilter(values, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT)


def out_of_focus(detail: HostArray, mpp: float | None, scale: float) -> HostArray:
    """Booleans, from a whole slide's `ops.sharpness`, with zeros where there is no tissue.

    One square has too few samples to go by. But 3 × 3 squares pass for sharp if any of them is, so those
    on the rim of a blurred patch answer for themselves.
    """
    span_um = focus_step_px(mpp, scale) * scale * mpp if mpp else _UNKNOWN_SPAN_UM
    blurred = _is_blurred(detail, 1, span_um)
    patches = _is_blurred(_summed(detail), 9, span_um) & (_summed(blurred) >= _LEAST_SQUARES)
    return np.asarray(patches | blurred & (_summed(patches) > 0))


class TileProbes(NamedTuple):
    """What a tile has found at the points of `probes_in(interior)`."""

    interior: Box
    judged: HostArray
    """Whether each lies on tissue that was measured."""
    unfamiliar: HostArray
    untaught: HostArray
    """Whether each is unlike the taught tumor, whatever the model calls it."""
    detail: HostArray
    """What `ops.sharpness` gives."""
    probability: HostArray | None
    """Of the model's first class, as uint8."""


class Probes:
    """The tiles' probes together: a grid of points `step_px` level-0 pixels apart, from the origin on."""

    def __init__(self, extent: Box, scale: float) -> None:
        self._extent, self._scale, self.step_px = extent, scale, UNFAMILIAR_STEP_PX * scale
        shape = extent.in_cells(UNFAMILIAR_STEP_PX).aligned(_PLACE_SAMPLES).shape
        self.judged, self._unfamiliar = np.zeros(shape, bool), np.zeros(shape, bool)
        self.untaught = np.zeros(shape, bool)
        self._detail = np.zeros((*shape, OCTAVES), np.int32)
        self.probability: HostArray | None = None

    def add(self, tile: TileProbes) -> None:
        samples = probes_in(tile.interior).slices
        self.judged[samples], self._unfamiliar[samples] = tile.judged, tile.judged & tile.unfamiliar
        self.untaught[samples] = tile.judged & tile.untaught
        self._detail[samples] = tile.detail * tile.judged[..., None]
        if tile.probability is not None:
            if self.probability is None:
                self.probability = np.zeros(self.judged.shape, np.uint8)
            self.probability[samples] = tile.probability * tile.judged

    def _places(self, doubted: HostArray, among: HostArray, samples: int, least: int) -> list[list[int]]:
        """Boxes around the squares of `samples` a side in which most of `among` is doubted."""
        rows, columns = (side // samples for side in among.shape)
        among, doubted = (
            plane.reshape(rows, samples, columns, samples).sum((1, 3)) for plane in (among, doubted)
        )
        squares = (doubted >= least) & (2 * doubted > among)
        found = cv2.connectedComponentsWithStats(squares.view(np.uint8))[2][1:].tolist()
        found.sort(key=lambda place: (-place[cv2.CC_STAT_AREA], place))
        side = samples * UNFAMILIAR_STEP_PX
        boxes = (Box(x, y, x + w, y + h).scaled(side).clipped(self._extent) for x, y, w, h, _ in found)
        return [[round(edge * self._scale) for edge in box] for box in boxes][:_MOST_PLACES]

    def _share_inside(self, doubted: HostArray, among: HostArray, outline: Any) -> float | None:
        x0, y0, x1, y1 = (max(0, int(edge // self.step_px)) for edge in outline.bounds)
        near = Box(x0, y0, x1 + 1, y1 + 1)
        y, x = np.nonzero(among[near.slices])
        inside = shapely.contains_xy(outline, (x + x0) * self.step_px, (y + y0) * self.step_px)
        return round(float(doubted[near.slices][y, x][inside].mean()), 4) if inside.any() else None

    def _shares(self, doubted: HostArray, among: HostArray, regions: Sequence[Region]) -> Doubt:
        return {
            "share": round(int(doubted.sum()) / max(1, int(among.sum())), 4),
            "regions": {
                region.name: self._share_inside(doubted, among, region.outline) for region in regions
            },
        }

    def summaries(self, regions: Sequence[Region], mpp: float | None) -> list[Doubt]:
        """Of what is unfamiliar, then of what is out of focus: its shares, and its largest places."""
        return [
            {
                **self._shares(doubted, self.judged, regions),
                "places": self._places(doubted, self.judged, _PLACE_SAMPLES, _LEAST_SAMPLES),
            }
            for doubted in (self._unfamiliar, self.judged & out_of_focus(self._detail, mpp, self._scale))
        ]

    def close_calls(self, regions: Sequence[Region], level: int) -> Doubt | None:
        """The shares of the tissue whose probability is near the threshold, which is `level` of 255."""
        if self.probability is None:
            return None
        is_close = abs(self.probability.astype(np.int16) - level) < 255 * CLOSE_CALL
        return self._shares(self.judged & is_close, self.judged, regions)

    def inner_tumor(self, level: int) -> HostArray:
        """The probes from the probability `level` on, whose four neighbors lie on tissue too.

        Any tissue's rim is unlike the taught tumor, for the glass beside it.
        """
        if self.probability is None:
            return np.zeros_like(self.judged)
        cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
        inner = cv2.erode(self.judged.view(np.uint8), cross, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
        return np.asarray(inner.view(bool) & (self.probability >= level))

    def untaught_tumor(self, regions: Sequence[Region], level: int) -> Doubt:
        """The shares of what is called tumor that are unlike the taught tumor, and its largest places."""
        tumor = self.inner_tumor(level)
        doubted = tumor & self.untaught
        places = self._places(doubted, tumor, _UNTAUGHT_PLACE_SAMPLES, _LEAST_UNTAUGHT_SAMPLES)
        return {**self._shares(doubted, tumor, regions), "places": places}
