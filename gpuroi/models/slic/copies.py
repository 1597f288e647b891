"""Training copies: a window as another lab might have cut, stained, scanned and saved it."""

from io import BytesIO

import numpy as np
from PIL import Image

from gpuroi.models.base import LabelledWindow
from gpuroi.ops.arrays import Array, HostArray
from gpuroi.ops.copies import contiguous
from gpuroi.ops.fade_dab import fade_dab
from gpuroi.ops.masking import CoarseMask, fill_below
from gpuroi.ops.resample import resample
from gpuroi.ops.restain import Restaining, restain
from gpuroi.ops.transfer import downloaded, uploaded

COUNTERSTAINS = (77, 282)
"""How much hematoxylin DAB hides differs between labs, so each copy draws it from these 256ths."""
_SAVED_SHARE = 0.6
_QUALITIES = (50, 96)
_SUBSAMPLINGS = ("4:2:0", "4:2:0", "4:2:2", "4:4:4")
_FINEST_LEVEL = 0.65
"""In working pixels. The artifacts of a still finer level are averaged away."""
_CUT_SHARE = 0.35
_GLASS_SHARE = 0.3
_GLASS_GRAIN_PX = 192
_UNKNOWN = 255


def drawn_copy(window: LabelledWindow, fading: bool, rng: np.random.Generator) -> LabelledWindow:
    if rng.random() < _CUT_SHARE:
        window = with_glass(window, rng)
    rgb = fade_dab(window.rgb, int(rng.integers(*COUNTERSTAINS))) if fading else window.rgb
    rgb = restain(rgb, Restaining.drawn(rng))
    return window._replace(rgb=as_saved(rgb, rng) if rng.random() < _SAVED_SHARE else rgb)


def with_glass(window: LabelledWindow, rng: np.random.Generator) -> LabelledWindow:
    """Tissue of every class gets a rim, so that having one says nothing."""
    height, width = window.rgb.shape[:2]
    heights = rng.random((height // _GLASS_GRAIN_PX + 2, width // _GLASS_GRAIN_PX + 2), np.float32)
    relief = np.asarray(Image.fromarray(heights).resize((width, height), Image.Resampling.BICUBIC))
    glass = relief < np.quantile(relief[::8, ::8], _GLASS_SHARE)
    rgb, indices = window.rgb.copy(), (np.arange(side, dtype=np.int32) for side in glass.shape)
    tissue = CoarseMask(*uploaded(rgb, (~glass).view(np.uint8), *indices))
    fill_below(rgb, tissue, 1, min(int(rng.integers(230, 270)), 255))
    truth = np.where(glass[window.interior.slices], np.uint8(_UNKNOWN), window.truth)
    return window._replace(rgb=rgb, truth=truth)


def as_saved(rgb: Array, rng: np.random.Generator) -> Array:
    """As read from a level of JPEG tiles. The host encodes, so that every device gets the same pixels."""
    level = min(rng.uniform(_FINEST_LEVEL, 1.2), 1.0)
    stored = _through_jpeg(downloaded(resample(rgb, level))[0], rng)
    read = resample(uploaded(rgb, stored)[0], 1 / level)
    return contiguous(read[: rgb.shape[0], : rgb.shape[1]])


def _through_jpeg(rgb: HostArray, rng: np.random.Generator) -> HostArray:
    file, quality = BytesIO(), int(rng.integers(*_QUALITIES))
    Image.fromarray(rgb).save(file, "JPEG", quality=quality, subsampling=str(rng.choice(_SUBSAMPLINGS)))
    return np.array(Image.open(file))
