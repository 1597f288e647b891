"""Where a prediction found tumor. A sample of a large slide would mostly miss those places."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from gpuroi.errors import UsageError, worded
from gpuroi.models.base import probability_level
from gpuroi.ops.arrays import HostArray
from gpuroi.results.outlines import reading
from gpuroi.results.probability import LEVEL_STEP, ProbabilityMap, map_file
from gpuroi.results.result import OK, Result, read_results
from gpuroi.results.untaught import probe_step_px, untaught_points
from gpuroi.settings.classes import ONLY_TUMOR

_MOST_PLACES = 96
_PLACE_PROBES = 8
"""A place's side, which is about that of a patch."""
_UNTAUGHT_WEIGHT = 4
_LEVEL = 1


def _places(folder: Path, result: Result) -> tuple[HostArray, HostArray]:
    """A level-0 point in each place with tumor, and the place's amount of it, from the largest down."""
    assert result.scale and result.model
    path = folder / map_file(tuple(result.classes or ONLY_TUMOR))
    level = min(_LEVEL, ProbabilityMap(path).levels - 1)
    stored, step_px = ProbabilityMap(path, level=level), result.scale * LEVEL_STEP**level
    least, probe_px = probability_level(result.settings["threshold"]), probe_step_px(result)
    stride = max(1, round(probe_px / step_px))
    parts = [untaught_points(folder, result)] * _UNTAUGHT_WEIGHT
    for window in stored.extent.tiles(1024 * stride):
        is_tumor = stored.read(window)[::stride, ::stride] >= least
        parts.append((np.argwhere(is_tumor)[:, ::-1] * stride + window[:2]) * step_px)
    points = np.concatenate(parts)
    _, first, amounts = np.unique(points // (_PLACE_PROBES * probe_px), True, False, True, axis=0)
    order = np.argsort(-amounts, kind="stable")
    return points[first[order]].astype(int), amounts[order]


def _is_large(result: Result) -> bool:
    """A smaller image is sampled whole."""
    return max(result.width or 0, result.height or 0) > 2 * _PLACE_PROBES * probe_step_px(result)


def found_places(folder: Path, fingerprints: Collection[str]) -> dict[str, list[list[int]]]:
    """By fingerprint, the x and y to sample. Every slide's largest comes before any slide's second."""
    results = [result for result in read_results(folder) if result.contents in fingerprints]
    if not any(result.model for result in results):
        raise UsageError(worded("%s: {results=} has no prediction of any of these slides", folder))
    turns = []
    for result in results:
        if result.model and result.status == OK and _is_large(result):
            with reading(folder / result.slide):
                points, amounts = _places(folder / result.slide, result)
            own = zip(range(_MOST_PLACES), amounts.tolist(), points.tolist(), strict=False)
            turns += [(turn, -amount, result.contents, point) for turn, amount, point in own]
    found: dict[str, list[list[int]]] = {}
    for *_, fingerprint, point in sorted(turns)[:_MOST_PLACES]:
        found.setdefault(fingerprint, []).append(point)
    return found
