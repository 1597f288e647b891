"""What may be nuclei, each with all that can be said of it without its neighbors."""

import numpy as np

from gpuroi.measuring.ihc.scores import PER_DENSITY
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.dab_samples import DAB_WEIGHTS
from gpuroi.ops.nuclei import DAB_STEP, RAYS

STAINED = 0.1
"""The `excess` from which a candidate is taken to have some brown of its own."""

_MEASURES = (
    # The mean densities inside, and how much blue's varies there, as a share of its mean.
    *("red", "green", "blue", "inside", "counterstain", "grain"),
    # How much opposite rays differ, as a share of their length, and on how many sides the brown runs on.
    *("lopsided", "arms"),
    # The contrast of a blue nucleus, or 0 for another.
    "blue_rank",
    # The least DAB just outside: on the clearest side, and on most sides. Then `inside` less that.
    *("clearest", "gap", "excess"),
    # The mean DAB 1 to 2.5 µm outside: on the palest quarter of the sides, the middle one and the brownest.
    *("least_around", "around", "most_around"),
    # The most DAB that nearly all sides reach within 1.5 µm, and that over half reach within 4 µm.
    *("ring", "membrane"),
)
_OUTLINE = [("x", "<i4"), ("y", "<i4"), ("area_px", "<u4"), ("radii", "u1", 8)]
CANDIDATE = np.dtype(
    [*_OUTLINE, *((name, "<f4") for name in _MEASURES), ("black_px", "<u2"), ("brown_px", "<u2")]
)

_STEP = np.float32(DAB_STEP / PER_DENSITY)


def _add_colors(cells: HostArray, sums: HostArray) -> None:
    weight = sums["weight"] * PER_DENSITY
    red, green, blue = (sums[name] / weight for name in ("red", "green", "blue"))
    dab = (DAB_WEIGHTS[0] * red + DAB_WEIGHTS[1] * green + DAB_WEIGHTS[2] * blue) / 64
    variance = sums["blue_squared"] / weight * (64 / PER_DENSITY) - blue**2
    cells["red"], cells["green"], cells["blue"] = red, green, blue
    cells["inside"] = dab.clip(0)
    cells["counterstain"] = (0.74 * (red + green) - 0.62 * dab).clip(0)
    cells["grain"] = np.sqrt(variance.clip(0)) / blue.clip(0.01)
    cells["black_px"], cells["brown_px"] = sums["black"], sums["brown"]


def _add_surroundings(cells: HostArray, found: HostArray) -> None:
    def from_palest(name: str) -> HostArray:
        return np.asarray(np.sort(found[name].astype(np.int32)).T)

    gaps, around = from_palest("gap"), from_palest("around")
    cells["clearest"] = _STEP * gaps[2]
    # A few brown neighbors must not pass for a background, so the gap stays near the middle side's.
    cells["gap"] = _STEP * np.minimum(gaps[12], gaps[8] + 10)
    cells["excess"] = cells["inside"] - cells["gap"]
    cells["least_around"], cells["around"], cells["most_around"] = _STEP * around[[3, 8, 12]]
    runs_on = (0.6 * cells["least_around"] + 0.4 * cells["inside"]) / _STEP < found["around"].T
    cells["arms"] = (runs_on & ~np.roll(runs_on, 1, axis=0)).sum(axis=0)
    cells["ring"], cells["membrane"] = _STEP * from_palest("ring")[2], _STEP * from_palest("membrane")[6]


def _add_outlines(cells: HostArray, radii: HostArray) -> None:
    """`radii` has a row for each ray."""
    before, after = np.roll(radii, 1, axis=0), np.roll(radii, -1, axis=0)
    cells["lopsided"] = 2 * abs(radii[: RAYS // 2] - radii[RAYS // 2 :]).sum(axis=0) / radii.sum(axis=0)
    cells["area_px"] = ((2 * radii - 1) ** 2).sum(axis=0) * 201 >> 12
    cells["radii"] = (before + 2 * radii + after - 2)[::2].T


def candidates(found: HostArray) -> HostArray:
    """CANDIDATE records from the kernel's FOUND ones."""
    cells = np.zeros(len(found), CANDIDATE)
    cells["x"], cells["y"] = found["x"], found["y"]
    cells["blue_rank"] = found["rank"] * (found["search"] == 0)
    _add_colors(cells, found["sums"])
    _add_surroundings(cells, found)
    _add_outlines(cells, np.ascontiguousarray(found["radii"].T, np.int32))
    return cells
