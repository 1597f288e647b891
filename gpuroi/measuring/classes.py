"""From the probabilities of several classes to each pixel's class, and from their areas to a ratio."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpuroi.measuring.areas import in_mm2
from gpuroi.ops.arrays import HostArray
from gpuroi.settings.classes import STROMA_IDENTITY, TUMOR_CLASS, class_identity

RATIO = "tumor_stroma_ratio"


def called_classes(is_first: HostArray, planes: Sequence[HostArray]) -> HostArray:
    """Each pixel's place among the uint8 `planes`, or the next for none.

    The first class goes by its threshold. Elsewhere the likeliest wins, and on a tie the earlier.
    """
    best = 255 - sum(planes[1:], planes[0])
    called = np.full(best.shape, len(planes), np.uint8)
    for place in range(len(planes) - 1, 0, -1):
        np.copyto(called, np.uint8(place), where=(planes[place] >= best) & (planes[place] > 0))
        np.maximum(best, planes[place], out=best)
    called *= ~is_first
    return called


def class_lead(planes: Sequence[HostArray], place: int, level: int) -> HostArray:
    """By how many half levels a class wins, as `called_classes` has it. The first has only its `level`."""
    if not place:
        return np.asarray(2 * planes[0].astype(np.int16) - (2 * level - 1))
    rivals = [255 - sum(planes[1:], planes[0]), *planes[1:place], *planes[place + 1 :]]
    return np.asarray(2 * (planes[place].astype(np.int16) - np.max(rivals, axis=0)))


def stroma_among(classes: Sequence[str]) -> str | None:
    """Its name, if there is a tumor-stroma ratio."""
    found = (name for name in classes if class_identity(name) == STROMA_IDENTITY and TUMOR_CLASS in classes)
    return next(found, None)


def class_measures(
    areas_px: Mapping[str, float], tissue_px: float, mpp: float | None, decimals: int = 10
) -> dict[str, Any]:
    """The fields that a slide's result and a region's row gain."""
    classes = {
        name: {
            "area_mm2": in_mm2(area, mpp, decimals),
            "fraction": round(min(1.0, area / tissue_px), 6) if tissue_px else None,
        }
        for name, area in areas_px.items()
    }
    stroma = stroma_among(list(areas_px))
    both = areas_px[TUMOR_CLASS] + areas_px[stroma] if stroma else 0
    return {"classes": classes, RATIO: round(areas_px[TUMOR_CLASS] / both, 6) if both else None}
