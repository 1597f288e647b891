"""Where a slide's few full-resolution crops are taken. No threshold and no cut has a say in it."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from gpuroi.box import Box
from gpuroi.measuring.doubts import Probes
from gpuroi.ops.arrays import HostArray
from gpuroi.results.result import Result
from gpuroi.tissue.mask import TissueMask
from gpuroi.tissue.overview import shrunk

_THUMBNAIL_SHRINK = 8
_EVEN_ODDS = 127.5
_FULL_ENOUGH = 0.9
_PALEST_SHARE = 0.15
"""Of the tissue, which is mostly fat and lumen, and would show nothing."""


def _brightness(tissue: TissueMask, centers: HostArray) -> HostArray:
    gray = shrunk(cv2.cvtColor(tissue.thumbnail_pixels, cv2.COLOR_RGB2GRAY), _THUMBNAIL_SHRINK)
    x, y = (centers // (tissue.thumbnail_step * _THUMBNAIL_SHRINK)).astype(int).T
    return np.asarray(cv2.blur(gray, (3, 3))[y.clip(0, len(gray) - 1), x.clip(0, gray.shape[1] - 1)], float)


def _wanted(
    result: Result, centers: HostArray, is_full: HostArray, brightness: HostArray, probability: Any
) -> Iterator[tuple[str, HostArray]]:
    """Each crop's caption, and how badly each center suits it."""
    if probability is None:
        for caption, share in (("Dark tissue", 0.1), ("Typical tissue", 0.5), ("Pale tissue", 0.8)):
            yield (
                caption,
                np.where(is_full, abs(brightness - np.quantile(brightness[is_full], share)), np.inf),
            )
    else:
        shows_much = is_full & (brightness <= np.quantile(brightness[is_full], 1 - _PALEST_SHARE))
        yield "Highest probability", np.where(is_full, -probability, np.inf)
        yield "Closest call", np.where(is_full, abs(probability - _EVEN_ODDS), np.inf)
        yield "Lowest probability", np.where(shows_much, probability, np.inf)
    for caption, summary in (
        ("Unlike the training data", result.unfamiliar),
        ("Out of focus", result.out_of_focus),
    ):
        if summary and summary["places"]:
            middle = np.reshape(summary["places"][0], (2, 2)).mean(axis=0)
            yield caption, abs(centers - middle).sum(axis=1)


def choose_crops(result: Result, tissue: TissueMask, probes: Probes, side_px: int) -> list[tuple[str, Box]]:
    """Captions and level-0 squares that lie on the slide and do not overlap."""
    rows, columns = np.nonzero(probes.judged)
    if not len(rows):
        return []

    def around(plane: HostArray) -> HostArray:
        window = (max(2, round(side_px / probes.step_px) - 1) | 1,) * 2
        sums = cv2.boxFilter(plane, cv2.CV_32S, window, normalize=False, borderType=cv2.BORDER_CONSTANT)
        return np.asarray(sums[rows, columns])

    counts = around(probes.judged.view(np.uint8))
    centers = np.column_stack([columns, rows]) * probes.step_px
    corners = (centers - side_px / 2).clip(0, (tissue.width - side_px, tissue.height - side_px)).astype(int)
    probability = None if probes.probability is None else around(probes.probability) / counts
    is_full, is_free, crops = counts >= _FULL_ENOUGH * counts.max(), np.ones(len(rows), bool), []
    for caption, cost in _wanted(result, centers, is_full, _brightness(tissue, centers), probability):
        if np.isfinite((cost := np.where(is_free, cost, np.inf))[best := cost.argmin()]):
            x, y = corners[best].tolist()
            crops.append((caption, Box(x, y, x + side_px, y + side_px)))
            is_free &= abs(corners - (x, y)).max(axis=1) >= side_px
    return crops
