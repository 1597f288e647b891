"""The scanners' own formats, through OpenSlide: MRXS, SCN, Philips, BIF, VMS, and some NDPI and DICOM."""

import math
import re
import struct
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import openslide

from gpuroi.box import Box
from gpuroi.errors import NotASlideError
from gpuroi.ops.arrays import HostArray
from gpuroi.slides.parts import VENDOR_SUFFIXES
from gpuroi.slides.readers.base import Level, SlideInfo
from gpuroi.slides.readers.color import from_ycbcr, on_white
from gpuroi.slides.readers.dicom import is_ycbcr_in_openslide
from gpuroi.slides.readers.dicom_series import DicomLevel, are_as_in_openslide, spaced_levels
from gpuroi.slides.readers.holes import SparseSlide, points_in
from gpuroi.slides.readers.metadata import MAIN_PLANE, believable_mpp
from gpuroi.slides.readers.timeouts import broken, damage_reported, read_one, unsupported

# OpenSlide interpolates where a region starts between a level's pixels, so regions start on a fixed grid.
_CHUNK_PX = 512
_MOST_LEAD_PX = 64
_USUAL_TILE_PX = 256
_MOST_SCANNED_PX = 16_000_000
_MIRAX_VERSION_BYTES = 5
_VENDORS_WITH_Z_STACKS = ("hamamatsu", "leica", "mirax", "ventana", "dicom", "zeiss", "sakura")
_NOT_DAMAGE = re.compile(
    r"unsupported|not supported|n't support|bad direction attribute|subblock dimension \"[A-Z]\"",
    re.IGNORECASE,
)


def _mirax_entries(index: bytes, root_at: int, level: int) -> Iterator[HostArray]:
    """A level's entries, as rows of image number, offset, length and part."""
    (root,) = struct.unpack_from("<i", index, root_at)
    (page,), seen = struct.unpack_from("<i", index, root + 4 * level), set()
    while page and page not in seen:
        seen.add(page)
        count, following = struct.unpack_from("<2i", index, page)
        yield np.frombuffer(index, "<i4", 4 * count, page + 8).reshape(-1, 4)
        page = following


def _check_mirax(path: Path, stated: Mapping[str, str]) -> None:
    """Check an MRXS's parts and index, as OpenSlide decodes whatever image an entry points to."""
    folder = path.with_suffix("")
    for key, part in stated.items():
        if re.fullmatch(r"mirax\.DATAFILE\.FILE_\d+", key) and not (folder / part).exists():
            raise broken(path, f"its part {path.stem}/{part} is missing")
    index = (folder / stated["mirax.HIERARCHICAL.INDEXFILE"]).read_bytes()
    root_at = _MIRAX_VERSION_BYTES + len(stated["mirax.GENERAL.SLIDE_ID"])
    count = int(stated["openslide.level-count"])
    levels = [np.concatenate([*_mirax_entries(index, root_at, level)]) for level in range(count)]
    _, offsets, lengths, parts = np.concatenate(levels).astype(np.int64).T
    order = np.argsort(starts := (parts << 32) + offsets)
    starts, stops = starts[order], (starts + lengths)[order]
    overlap = (starts[1:] < stops[:-1]) & ((starts[1:] != starts[:-1]) | (stops[1:] != stops[:-1]))
    is_repeated = any(len(np.unique(entries[:, 0])) < len(entries) for entries in levels)
    if is_repeated or overlap.any() or not lengths.all() or not len(levels[0]):
        raise broken(path, "its table of tiles is damaged")


def _regions(stated: Mapping[str, str]) -> Iterator[Box]:
    for name in (key[:-1] for key in stated if re.fullmatch(r"openslide\.region\[\d+\]\.x", key)):
        x, y, width, height = (int(stated[name + part]) for part in ("x", "y", "width", "height"))
        yield Box(x, y, x + width, y + height)


def _handle(path: Path, entry: Path) -> openslide.OpenSlide:
    try:
        return openslide.OpenSlide(entry)
    except openslide.OpenSlideUnsupportedFormatError:
        if path.suffix.lower() == ".mrxs":
            raise broken(path, f"{path.stem}/Slidedat.ini is missing beside it") from None
        raise NotASlideError(f"{path}: OpenSlide does not know this file; export it as OME-TIFF") from None
    except openslide.OpenSlideError as error:
        if _NOT_DAMAGE.search(str(error)):
            raise unsupported(path, f"this variant of its format ({error})") from None
        raise


class VendorSlide(SparseSlide):
    def __init__(self, path: Path, entry: Path | None = None) -> None:
        """`entry` is one file of a slide that is a folder. OpenSlide finds the others."""
        self._entry = entry or path
        self._reopening = threading.Lock()
        self._handle = _handle(path, self._entry)
        handle, stated = self._handle, dict(self._handle.properties)
        if stated["openslide.vendor"] == "generic-tiff" and path.suffix.lower() in VENDOR_SUFFIXES:
            raise broken(path, "the scanner's description of its layout is damaged")
        if stated["openslide.vendor"] == "mirax":
            _check_mirax(path, stated)
        mpp = believable_mpp(path, *(float(stated.get(f"openslide.mpp-{axis}", 0)) for axis in "xy"))
        x, y = (int(stated.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        self._own_downsamples = handle.level_downsamples
        sizes = zip(handle.level_dimensions, self._own_downsamples, strict=True)
        levels = tuple(Level(*size, downsample) for size, downsample in sizes)
        self.icc_profile = handle._profile or b""  # `color_profile` would raise for a damaged one.
        self._tile_px = int(stated.get("openslide.level[0].tile-height", _USUAL_TILE_PX))
        plane = MAIN_PLANE if stated["openslide.vendor"] in _VENDORS_WITH_Z_STACKS else None
        info = SlideInfo(path, *handle.dimensions, mpp, levels, "openslide", (x, y), plane)
        if stated["openslide.vendor"] == "zeiss":
            if 8 < (bits := int(stated.get("zeiss.Information.Image.ComponentBitCount", 8))) < 16:
                raise unsupported(path, f"a depth of {bits} bits")
            info = replace(info, scenes=tuple(_regions(stated)))
        super().__init__(info, [(_CHUNK_PX, _CHUNK_PX)] * len(levels))

    def scanned(self) -> tuple[HostArray, tuple[float, float]] | None:
        coarsest = len(self.info.levels) - 1
        width, height, downsample = self.info.levels[coarsest]
        if width * height > _MOST_SCANNED_PX:
            return None
        with damage_reported(self.info.path, "its smallest level cannot be decoded"):
            region = self._handle.read_region((0, 0), coarsest, (width, height))
        return np.asarray(region.getchannel("A")) > 0, (downsample, downsample)

    def _rgba(self, level: int, box: Box) -> HostArray:
        corner = [math.floor(edge * self._own_downsamples[level] + 0.5) for edge in box[:2]]
        handle = self._handle
        try:
            return np.asarray(handle.read_region((corner[0], corner[1]), level, (box.width, box.height)))
        except openslide.OpenSlideError:
            with self._reopening:  # after one error, a handle fails for good
                if handle is self._handle:
                    self._handle = openslide.OpenSlide(self._entry)
            raise

    def _stored(self, level: int, box: Box) -> tuple[HostArray, HostArray]:
        rgba = self._rgba(level, box)
        hole = rgba[..., 3] == 0
        return self._blank(box.shape) if hole.all() else on_white(rgba), hole

    def _is_in_finer_level(self, level: int, chunk: Box, hole: HostArray) -> bool:
        """OpenSlide lists no tiles, so each of the next level's is asked for one pixel, and level 0 too."""
        finer = max(index for index in self.info.used_levels if index < level)
        pitch = max(32, int(min(self._tile_px, _CHUNK_PX) / self.info.ratio(level, finer)))
        for x, y in points_in(chunk, hole, pitch):
            for index in {finer, 0}:
                at = self.info.box_in(index, Box(x, y, 0, 0), level)
                if VendorSlide._rgba(self, index, Box(at.x0, at.y0, at.x0 + 1, at.y0 + 1))[0, 0, 3]:
                    return True
        return False

    def sample(self, level: int, box: Box) -> HostArray:
        return read_one(self.info.path, lambda: self._decoded(level, box))


class VendorDicomSlide(VendorSlide):
    """It mends what OpenSlide overlooks in a series: each level's spacing and true colors."""

    def __init__(self, folder: Path, series: list[DicomLevel]) -> None:
        finest = series[0].parts[0].file
        if series[0].plane or series[0].parts[0].stack != (1, 1):  # It takes the first, or the last.
            raise unsupported(folder, "reading several focal planes or optical paths with OpenSlide")
        super().__init__(folder, finest)
        if self.info.levels[0][:2] != series[0].size:
            raise broken(folder, f"its part {finest.name} cannot be read")
        by_size = {level.size: level for level in series}
        own = [by_size[level[:2]] for level in self.info.levels]
        self._is_ycbcr = [is_ycbcr_in_openslide(level.parts[0]) for level in own]
        levels = spaced_levels(own)
        self.info = replace(self.info, levels=levels, openslide_levels=are_as_in_openslide(levels))

    def _lead(self, level: int, edge: int) -> int:
        """How many pixels earlier a region starts on a whole level-0 pixel, by OpenSlide's reckoning."""
        starts = (edge - np.arange(min(edge, _MOST_LEAD_PX) + 1)) * self._own_downsamples[level]
        return int(np.abs(starts - starts.round()).round(3).argmin())

    def _rgba(self, level: int, box: Box) -> HostArray:
        x, y = (0, 0) if self.info.openslide_levels else (self._lead(level, max(0, edge)) for edge in box[:2])
        rgba = super()._rgba(level, box._replace(x0=box.x0 - x, y0=box.y0 - y))[y:, x:]
        if self._is_ycbcr[level]:
            return np.dstack([from_ycbcr(rgba[..., :3]), rgba[..., 3]])
        return rgba
