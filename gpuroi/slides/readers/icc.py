"""From a slide's stored colors to sRGB, by its ICC profile. littleCMS fills a table for both devices."""

import threading
from functools import lru_cache
from io import BytesIO
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms

from gpuroi.errors import BrokenSlideError
from gpuroi.ops.arrays import Array, HostArray
from gpuroi.ops.recolor import recolor
from gpuroi.ops.transfer import BroadcastArrays

_TABLES_KEPT = 2
"""Each takes 50 MB."""
_PROBES = np.array(list(product(range(0, 256, 17), repeat=3)), np.uint8).reshape(64, 64, 3)
_ROUNDING = 1
_LEAST_CONTRAST = 128


class ColorProfile:
    """Raises OSError or PyCMSError for a damaged profile."""

    def __init__(self, stored: bytes) -> None:
        if int.from_bytes(stored[:4]) > len(stored):
            raise OSError("it is truncated")
        profile = ImageCms.ImageCmsProfile(BytesIO(stored))
        self._table: BroadcastArrays | None = None
        self._filling = threading.Lock()
        self.changes_colors = False
        if (space := profile.profile.xcolor_space.strip()) in ("GRAY", "CMYK"):
            self.description = f"ignored, since it is for {space} and the pixels are RGB"
            return
        self._transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), "RGB", "RGB")
        probes = self._converted(_PROBES).astype(int)
        if (probes[-1, -1] - probes[0, 0]).min() < _LEAST_CONTRAST:
            raise OSError("its white is hardly lighter than its black")
        self.changes_colors = bool(abs(probes - _PROBES).max() > _ROUNDING)
        name = (profile.profile.profile_description or "").strip() or "a profile without a name"
        self.description = f"converted from {name}" if self.changes_colors else "sRGB"

    def _converted(self, rgb: HostArray) -> HostArray:
        return np.asarray(self._transform.apply(Image.fromarray(rgb)))

    def _all_colors(self) -> HostArray:
        colors, plane = np.empty((256, 256, 256, 3), np.uint8), np.empty((256, 256, 3), np.uint8)
        plane[..., 1], plane[..., 2] = np.ogrid[:256, :256]
        for red in range(256):
            plane[..., 0] = red
            colors[red] = self._converted(plane)
        colors[0, 0, 0], colors[-1, -1, -1] = 0, 255  # These stand for what was not scanned.
        return colors

    def to_srgb(self, rgb: Array) -> Array:
        with self._filling:
            self._table = self._table or BroadcastArrays({"colors": self._all_colors()})
        return recolor(rgb, self._table.beside(rgb)["colors"])


_parsed = lru_cache(_TABLES_KEPT)(ColorProfile)


def read_profile(path: Path, stored: bytes) -> ColorProfile:
    """A scanner's slides share one profile, and so its table."""
    try:
        return _parsed(stored)
    except (OSError, ValueError, ImageCms.PyCMSError) as error:
        raise BrokenSlideError(
            f"{path}: its ICC profile is damaged or not for RGB ({error}), so its colors are unknown; "
            "copy the file again, or export it without the profile"
        ) from error
