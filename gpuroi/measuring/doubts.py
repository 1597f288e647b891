"""How much of a slide is a close call, looks unlike the training data or is out of focus, and where."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.measuring.focus import out_of_focus
from gpuroi.measuring.measurements import Doubt
from gpuroi.models.base import UNFAMILIAR_STEP_PX, probes_in
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.sharpness import OCTAVES
from gpuroi.tissue.regions import Region

_PLACE_SAMPLES = 8
"""A place is made of squares this many samples wide, whose tissue is mostly in doubt."""
_LEAST_SAMPLES = 24
_MOST_PLACES = 100
CLOSE_CALL = 0.15
"""A probability this near the threshold."""


class Probes(NamedTuple):
    """A grid of points over a slide, from its origin on."""

    step_px: float
    """In level-0 pixels."""
    judged: HostArray
    """Whether each lies on tissue that was measured."""
    probability: HostArray | None
    """Of the model's first class, as uint8."""


class Doubts:
    def __init__(self, extent: Box, scale: float) -> None:
        self._extent, self._scale = extent, scale
        shape = extent.in_cells(UNFAMILIAR_STEP_PX).aligned(_PLACE_SAMPLES).shape
        self._judged, self._unfamiliar = np.zeros(shape, bool), np.zeros(shape, bool)
        self._detail = np.zeros((*shape, OCTAVES), np.int32)
        self._probability: HostArray | None = None

    def add(
        self,
        interior: Box,
        judged: HostArray,
        unfamiliar: HostArray,
        detail: HostArray,
        probability: HostArray | None,
    ) -> None:
        samples = probes_in(interior).slices
        self._judged[samples], self._unfamiliar[samples] = judged, unfamiliar
        self._detail[samples] = detail * judged[..., None]
        if probability is not None:
            if self._probability is None:
                self._probability = np.zeros(self._judged.shape, np.uint8)
            self._probability[samples] = probability * judged

    @property
    def probes(self) -> Probes:
        return Probes(UNFAMILIAR_STEP_PX * self._scale, self._judged, self._probability)

    def _places(self, doubted: HostArray) -> list[list[int]]:
        rows, columns = (side // _PLACE_SAMPLES for side in self._judged.shape)
        judged, doubted = (
            plane.reshape(rows, _PLACE_SAMPLES, columns, _PLACE_SAMPLES).sum((1, 3))
            for plane in (self._judged, doubted)
        )
        squares = (doubted >= _LEAST_SAMPLES) & (2 * doubted > judged)
        found = cv2.connectedComponentsWithStats(squares.view(np.uint8))[2][1:].tolist()
        found.sort(key=lambda place: (-place[cv2.CC_STAT_AREA], place))
        side = _PLACE_SAMPLES * UNFAMILIAR_STEP_PX
        boxes = (Box(x, y, x + w, y + h).scaled(side).clipped(self._extent) for x, y, w, h, _ in found)
        return [[round(edge * self._scale) for edge in box] for box in boxes][:_MOST_PLACES]

    def _share_inside(self, doubted: HostArray, outline: Any) -> float | None:
        step = UNFAMILIAR_STEP_PX * self._scale
        x0, y0, x1, y1 = (max(0, int(edge // step)) for edge in outline.bounds)
        near = Box(x0, y0, x1 + 1, y1 + 1)
        y, x = np.nonzero(self._judged[near.slices])
        inside = shapely.contains_xy(outline, (x + x0) * step, (y + y0) * step)
        return round(float(doubted[near.slices][y, x][inside].mean()), 4) if inside.any() else None

    def _shares(self, doubted: HostArray, regions: Sequence[Region]) -> Doubt:
        return {
            "share": round(int(doubted.sum()) / max(1, int(self._judged.sum())), 4),
            "regions": {region.name: self._share_inside(doubted, region.outline) for region in regions},
        }

    def summaries(self, regions: Sequence[Region], mpp: float | None) -> list[Doubt]:
        """Of what is unfamiliar, then of what is out of focus: its shares, and its largest places."""
        return [
            {**self._shares(doubted, regions), "places": self._places(doubted)}
            for doubted in (self._unfamiliar, self._judged & out_of_focus(self._detail, mpp, self._scale))
        ]

    def close_calls(self, regions: Sequence[Region], level: int) -> Doubt | None:
        """The shares of the tissue whose probability is near the threshold, which is `level` of 255."""
        if self._probability is None:
            return None
        is_close = abs(self._probability.astype(np.int16) - level) < 255 * CLOSE_CALL
        return self._shares(self._judged & is_close, regions)
