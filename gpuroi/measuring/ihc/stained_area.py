"""From sampled pixels to the DAB of an area, without its lumens, pigment and ink."""

import cv2
import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.dab_samples import BLACK, DULL, EMPTY, GREY

_BESIDE, _AROUND = 3, 16
CONTEXT_SQUARES = _BESIDE + _AROUND
"""How far from a sample the others that bear on it lie."""
_BROWN, _DEEP_BROWN, _SATURATED = 15, 80, 160
"""In hundredths of a density."""
_BROWN_PER_INK = 10


def _count(is_so: HostArray, reach: int) -> HostArray:
    window = (2 * reach + 1,) * 2
    return cv2.boxFilter(
        is_so.view(np.uint8), cv2.CV_16U, window, normalize=False, borderType=cv2.BORDER_CONSTANT
    )


def own_dab(samples: HostArray) -> HostArray:
    """uint8: 1 more than the DAB of each of `dab_samples`, in hundredths, or 0 if it does not count."""
    kinds = samples.astype(np.uint8)
    dab = (kinds + 1) * (kinds < BLACK)
    # Saturated DAB is grey or black too, but has deep brown beside it.
    is_dark, in_deep_brown = (kinds == BLACK) | (kinds == GREY), _count(dab > _DEEP_BROWN, _BESIDE) > 0
    # Ink is brownish where it has run or burned, but never a clear brown.
    is_brown = dab > _BROWN
    is_inked = _BROWN_PER_INK * _count(is_dark & ~in_deep_brown, _AROUND) > _count(is_brown, _AROUND)
    dab[(kinds == BLACK) & in_deep_brown & ~is_inked] = _SATURATED
    dab[is_brown & (samples >= DULL) & is_inked] = 0
    is_empty = kinds == EMPTY
    is_lumen = cv2.morphologyEx(is_empty.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)).view(bool)
    return np.asarray(dab + (is_empty & ~is_lumen))
