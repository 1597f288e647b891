"""MROID as a screen: where on a slide a slower model is worth running."""

import math
from functools import partial

import numpy as np

from gpuroi.errors import UsageError
from gpuroi.methods.base import Canvas, Model, Workers
from gpuroi.methods.mroid.chunks import predict_chunks
from gpuroi.methods.mroid.model import MroidModel, least_probability
from gpuroi.ops.arrays import HostArray
from gpuroi.tissue.mask import TissueMask

_FINEST_STEP_PX = 8
_MOST_PIXELS = 5_000_000


def _cells(start: int, stop: int, per_pixel: float) -> tuple[slice, HostArray]:
    """The mask's cells under a run of working pixels, and where in the run each of them starts."""
    cells, starts = np.unique(((np.arange(start, stop) + 0.5) * per_pixel).astype(int), return_index=True)
    return slice(cells[0], cells[-1] + 1), starts


def screened_regions(
    screen_model: Model, canvas: Canvas, workers: Workers, threshold: float | None = None, *, scale: float
) -> TissueMask:
    """A coarse mask, in level-0 terms, over all that has a probability of at least `threshold`.

    `canvas` is the slide at the screen model's pixel size, of `scale` level-0 pixels. The model's own
    threshold is the one that kept 0.97 of the held-out tumor in training.
    """
    if not isinstance(screen_model, MroidModel):
        raise UsageError("--screen takes a model from `gpuroi train --method mroid`")
    threshold = screen_model.screen_threshold if threshold is None else threshold
    height, width = (math.ceil(size * scale) for size in canvas.extent.shape)
    step = math.ceil(max(_FINEST_STEP_PX * scale, math.sqrt(height * width / _MOST_PIXELS)))
    kept = np.zeros((-(-height // step), -(-width // step)), bool)
    predict = partial(screen_model.predict_window, threshold)
    for piece in predict_chunks(predict, screen_model.settings, canvas, workers):
        rows, row_starts = _cells(piece.box.y0, piece.box.y1, scale / step)
        columns, column_starts = _cells(piece.box.x0, piece.box.x1, scale / step)
        highest = np.maximum.reduceat(
            np.maximum.reduceat(piece.probability, row_starts), column_starts, axis=1
        )
        kept[rows, columns] |= highest >= least_probability(threshold)
    return TissueMask.of(kept, width, height, step, margin_px=0)
