"""The places on a slide that most deserve a look."""

from typing import Any

import numpy as np

from gpuroi.app.review.stored_slide import StoredSlide
from gpuroi.measuring.doubts import CLOSE_CALL
from gpuroi.results.probability import LEVEL_STEP

_REASONS = {"unfamiliar": "unlike the training data", "out_of_focus": "out of focus"}
_SIDE_PX = 256
"""Of a place, in working pixels."""
_LEAST_CLOSE_SHARE = 0.2
_MOST_BLOCKS = 200
_MOST_PLACES = 400


def _close_calls(slide: StoredSlide) -> list[tuple[float, list[float]]]:
    """Squares with much tissue near the threshold, and how much. A large slide is sampled evenly."""
    step = slide.result.map_step_px
    level = min(1, slide.planes.levels - 1) if step == 1 else 0
    stored, side = slide.planes.maps[level][0], _SIDE_PX // (step * LEVEL_STEP**level)
    size, blocks, found = slide.planes.scale * LEVEL_STEP**level, stored.varied_blocks(), []
    for block in blocks[:: len(blocks) // _MOST_BLOCKS + 1]:
        values = slide.planes.read(level, block)[0].astype(np.int16)
        is_close = (abs(values - slide.level) < 255 * CLOSE_CALL) & (values > 0)
        for square in block.tiles(side):
            if (share := float(is_close[square.relative_to(block).slices].mean())) >= _LEAST_CLOSE_SHARE:
                found.append((share, [edge * size for edge in square.clipped(stored.extent)]))
    return sorted(found, reverse=True)[:_MOST_PLACES]


def doubtful_places(slide: StoredSlide) -> list[dict[str, Any]]:
    summaries = {why: getattr(slide.result, field) for field, why in _REASONS.items()}
    places = [{"why": why, "box": box} for why, own in summaries.items() if own for box in own["places"]]
    close_calls = _close_calls(slide) if slide.classes else []
    return places + [{"why": "a close call", "box": box} for _, box in close_calls]
