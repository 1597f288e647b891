import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import banded
from gpuroi.ops.fade_dab import stain_matrices
from gpuroi.ops.restain import INTENSITY
from gpuroi.ops.texture import DENSITY

_MATRICES = stain_matrices()


@banded
def fade_dab(start: int, stop: int, rgb: HostArray, counterstain: int, faded: HostArray) -> None:
    for y in range(start, stop):
        for x in range(rgb.shape[1]):
            hematoxylin = eosin = dab = 0
            for channel in range(3):
                density = DENSITY[rgb[y, x, channel]]
                hematoxylin += _MATRICES[0, channel] * density
                eosin += _MATRICES[1, channel] * density
                dab += _MATRICES[2, channel] * density
            shown, hidden = max(hematoxylin >> 10, 0), max(dab >> 10, 0) * counterstain >> 8
            filled = np.int64(np.sqrt(np.float32(shown * shown + hidden * hidden)))
            for channel in range(3):
                mixed = _MATRICES[3, channel] * filled + _MATRICES[4, channel] * (eosin >> 10) >> 10
                faded[y, x, channel] = INTENSITY[min(max(mixed, 0), 4095)]
