"""Mask images, read as one value for each pixel by the readers of plain images and of TIFF."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.ops.arrays import Device, HostArray
from gpuroi.slides.opening import open_with_timeout
from gpuroi.slides.parts import is_tiff
from gpuroi.slides.readers.plain import PlainImage
from gpuroi.slides.readers.tiff import TiffSlide
from gpuroi.slides.readers.tiff_layout import check_whole

PREDICTED_DESCRIPTION = "gpuroi predicted Tumor"

_COLOR = 1 << 24
"""Added to 0xRRGGBB, so that a color differs from every grey value."""

_MOST_GREY_IN_JPEG = 0.1


def value_name(value: int) -> str:
    return f"#{value - _COLOR:06x}" if value >= _COLOR else str(value)


def named_value(name: str) -> int | None:
    """The mask value that an option names, as a number or as #rrggbb. None for a class name."""
    name = name.strip()
    try:
        if name.startswith("#") and len(name) == 7:
            return int(_values(np.array([[list(bytes.fromhex(name[1:]))]], np.uint8))[0, 0])
        return int(name)
    except ValueError:
        return None


def _values(samples: HostArray) -> HostArray:
    """From (H, W, channels). A transparent pixel is 0."""
    channels = samples.shape[2]
    values = samples[..., 0]
    if channels >= 3:
        grey = (values == samples[..., 1]) & (values == samples[..., 2])
        if not grey.all():
            red, green, blue = (samples[..., channel].astype(np.uint32) for channel in range(3))
            values = np.where(grey, red, _COLOR | red << 16 | green << 8 | blue)
    return values * (samples[..., -1] > 0) if channels in (2, 4) else values


def _background_is_not_first(image: Image.Image) -> bool:
    """Programs that shrink a PNG number its colors in any order, so such indices are no classes."""
    strip = image.resize((2, 1))
    strip.putdata([0, 1])
    first, second = np.asarray(strip.convert("RGBA"))[0]
    return len(image.getpalette() or ()) == 6 and bool(first[3] and not (second[3] and second[:3].any()))


def _cut_at_mid_grey(grey: HostArray) -> HostArray:
    return (grey >= 128) * np.uint8(255)


def _check_black_and_white(path: Path, grey: HostArray) -> None:
    if 0 < grey.max() < 128 or np.mean((grey > 48) & (grey < 208)) > _MOST_GREY_IN_JPEG:
        raise UsageError(f"{path}: a JPEG mask must be black and white, and this is not; save it as PNG")


class PlainMask(PlainImage):
    _dtype: type[np.integer[Any]] = np.uint8
    _painted_on_clear = False
    predicted = white_is_zero = False

    def _check_mode(self, path: Path, mode: str) -> None:
        self._dtype = np.uint8 if mode in ("1", "L", "LA") or self.is_jpeg else np.uint32

    def _blank(self, shape: tuple[int, int], device: Device = "cpu") -> HostArray:
        return np.zeros(shape, self._dtype)

    def _convert(self, image: Image.Image) -> HostArray:
        palette = np.reshape(image.getpalette() or (), (-1, 3))
        if self.is_jpeg or image.mode == "1" or (image.mode == "P" and np.ptp(palette, axis=1).max() == 0):
            image = image.convert("LA" if "transparency" in image.info else "L")
        elif image.mode == "P" and _background_is_not_first(image):
            image = image.convert("RGBA")
        samples = np.atleast_3d(np.asarray(image))
        if samples.shape[2] in (2, 4):
            self._painted_on_clear |= bool(samples[..., -1].any() and not samples[..., -1].all())
        return _values(samples)

    def _decode(self, level: int, chunk: Box, into: HostArray | None) -> HostArray:
        values = self._by_pillow(chunk)
        if self._painted_on_clear and not values.any():
            raise UsageError(f"{self.info.path}: it is black on transparent; save it as white on black")
        if not self.is_jpeg:
            return values
        _check_black_and_white(self.info.path, values)
        return _cut_at_mid_grey(values)


class TiffMask(TiffSlide):
    def _check_samples(self, path: Path, page: Any, channels: int) -> None:
        if channels > 1 or page.samplesperpixel > 4 or (page.samplesperpixel > 1 and page.dtype != np.uint8):
            raise UsageError(f"{path}: a mask has one value or one 8-bit color for each pixel; save it so")
        self.predicted = page.description == PREDICTED_DESCRIPTION
        self.is_jpeg = page.compression == COMPRESSION.JPEG
        # tifffile stores True as 1 under this tag, and other programs store white as 0.
        self.white_is_zero = page.bitspersample == 1 and page.photometric == PHOTOMETRIC.MINISWHITE
        self.white_is_zero &= not page.software.startswith("tifffile")
        self._dtype = np.uint8 if page.samplesperpixel == 1 and page.dtype in (bool, np.uint8) else np.int64

    def _blank(self, shape: tuple[int, int], device: Device = "cpu") -> HostArray:
        return np.zeros(shape, self._dtype)

    def _marked(self, rgb: HostArray, where: HostArray) -> HostArray:
        return np.asarray(where & (rgb != 0))

    def _convert(self, samples: HostArray, page: Any) -> HostArray:
        if self.is_jpeg:
            return _cut_at_mid_grey(samples.max(axis=2))
        if samples.dtype.kind == "f" and (samples != np.round(samples)).any():
            raise UsageError(
                f"{self.info.path}: a mask holds whole numbers, not fractions; threshold it first"
            )
        return _values(samples).astype(self._dtype, copy=False)


def _open(path: Path) -> PlainMask | TiffMask:
    if not is_tiff(path):
        return PlainMask(path)
    with TiffFile(path) as tiff:
        check_whole(path, tiff)
        return TiffMask(path, tiff)


def open_mask(path: Path) -> PlainMask | TiffMask:
    """A slide whose `read` gives (H, W) integers, with 0 for tiles that the file leaves out."""
    return open_with_timeout(path, _open)
