"""PNG, JPEG and other untiled images, through Pillow. They are decoded whole, on the first read."""

import re
import threading
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from gpuroi.box import Box
from gpuroi.errors import NotASlideError
from gpuroi.ops.arrays import HostArray
from gpuroi.slides.readers import color
from gpuroi.slides.readers.base import Level, Slide, SlideInfo, check_untiled_size
from gpuroi.slides.readers.jpeg import check_jpeg, check_jpeg2000, decode_jpeg
from gpuroi.slides.readers.metadata import MICRONS_PER_INCH, believable_mpp
from gpuroi.slides.readers.timeouts import broken

_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "JPEG2000", "GIF")
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"\0\0\0\x0cjP  ", bytes(8))
_EXIF_ORIENTATION = 0x0112
_BAND_PX = 4_000_000
_guard_lock = threading.Lock()


def open_image(path: Path) -> ImageFile.ImageFile:
    """Pillow's own size guard is lower than our limit, and is put back for the rest of the process."""
    with _guard_lock:
        guard, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(path, formats=_FORMATS)
        except UnidentifiedImageError:
            with path.open("rb") as file:
                if file.read(8).startswith(_SIGNATURES):
                    raise broken(path, "its header is damaged") from None
            raise NotASlideError(
                f"{path}: not an image of a kind that is supported; export it as OME-TIFF or PNG"
            ) from None
        finally:
            Image.MAX_IMAGE_PIXELS = guard


def _jp2_profile(path: Path) -> bytes:
    """From the box that says by which method the colors are given."""
    with path.open("rb") as file:
        if not (box := re.search(rb"(....)colr[\2\3]..", file.read(256), re.DOTALL)):
            return b""
        file.seek(box.end())
        return file.read(int.from_bytes(box[1]) - len(box[0]))


class PlainImage(Slide):
    def __init__(self, path: Path) -> None:
        self._decoding = threading.Lock()
        with open_image(path) as image:
            width, height = image.size
            self.is_jpeg = image.format in ("JPEG", "MPO")
            self._check_mode(path, image.mode)
            check_untiled_size(path, width, height, 1 if image.mode in ("1", "L") else 4)
            if "exif" in image.info:
                color.check_upright(path, image.getexif().get(_EXIF_ORIENTATION, 1))
            # Pillow gives None for one that it cannot put together.
            stored = image.info.get("icc_profile", _jp2_profile(path) if image.format == "JPEG2000" else b"")
            self.icc_profile = b"damaged" if stored is None else stored
            dpi = image.info.get("dpi", (0, 0))
            mpp = believable_mpp(path, *(MICRONS_PER_INCH / float(dots) if dots else None for dots in dpi))
            plane = "frame 1" if not self.is_jpeg and getattr(image, "is_animated", False) else None
        info = SlideInfo(path, width, height, mpp, (Level(width, height, 1.0),), "pillow", plane=plane)
        super().__init__(info, [(height, width)])

    def _check_mode(self, path: Path, mode: str) -> None:
        if mode == "CMYK":
            raise color.not_brightfield(path, "a CMYK image")
        if mode not in ("RGB", "RGBA", "P", "PA"):
            raise color.not_brightfield(path, "a greyscale image", color.GreyscaleError)

    def _convert(self, image: Image.Image) -> HostArray:
        if image.has_transparency_data:
            return color.on_white(np.asarray(image.convert("RGBA")))
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))

    def _cached(self, level: int, chunk: Box) -> HostArray:
        with self._decoding:
            return super()._cached(level, chunk)

    def _decode(self, level: int, chunk: Box, into: HostArray | None) -> HostArray:
        return decode_jpeg(self.info.path.read_bytes()) if self.is_jpeg else self._by_pillow(chunk)

    def _by_pillow(self, chunk: Box) -> HostArray:
        path = self.info.path
        with open_image(path) as image:  # Pillow decodes damaged data without a word
            if self.is_jpeg:  # A mask's.
                check_jpeg(path.read_bytes())
            elif image.format == "JPEG2000":
                check_jpeg2000(path.read_bytes())
            else:
                image.verify()
        with open_image(path) as image:
            deep_color = any(str(tile[3]).startswith(("RGB;16", "RGBA;16")) for tile in image.tile)
            pixels = self._blank(chunk.shape)
            rows = max(1, _BAND_PX // chunk.width)
            for y in range(0, chunk.height, rows):
                pixels[y : y + rows] = self._convert(image.crop((0, y, chunk.x1, min(y + rows, chunk.y1))))
        if deep_color:
            color.check_uses_16_bits(path, pixels)
        return pixels
