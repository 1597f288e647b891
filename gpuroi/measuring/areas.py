"""What is measured of each polygon, in level-0 pixels."""

from collections.abc import Sequence
from typing import Any

from gpuroi.geometry.traced_polygon import TracedBatch


def in_mm2(area_px: float, mpp: float | None, decimals: int = 10) -> float | None:
    return round(area_px * mpp**2 / 1e6, decimals) if mpp else None


def measurements(batch: TracedBatch, mpp: float | None, offset: Sequence[int]) -> dict[str, Any]:
    """Each is an array, with a value for each polygon."""
    (x0, y0, x1, y1), areas = batch.bounds.T, batch.areas
    box = {"bbox_x": x0 - offset[0], "bbox_y": y0 - offset[1], "bbox_width": x1 - x0, "bbox_height": y1 - y0}
    return {
        "area_mm2": (areas * mpp**2 / 1e6).round(10) if mpp else None,
        "area_px": areas.round(4),
        "mean_probability": batch.means.round(5),
        **{name: values.round(2) for name, values in box.items()},
    }
