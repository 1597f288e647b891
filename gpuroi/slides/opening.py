"""Opening any slide or image with the reader that suits it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

from gpuroi.errors import BrokenSlideError, InputError, NotASlideError, worded
from gpuroi.slides import parts
from gpuroi.slides.readers.base import WHITE, Level, Slide, SlideInfo
from gpuroi.slides.readers.timeouts import broken, damage_reported, extra_needed, read_one, unsupported

__all__ = ["WHITE", "Level", "Slide", "SlideInfo", "as_in_openslide", "kept_open", "open_slide"]

_Opened = TypeVar("_Opened")
_SLIDES_KEPT_OPEN = 3


def open_with_timeout(path: Path, opener: Callable[[Path], _Opened]) -> _Opened:
    """`opener(path)` under the time limit, with every failure as an InputError."""

    def attempt() -> _Opened:
        with damage_reported(path, "it cannot be opened"):
            if not path.exists():
                raise BrokenSlideError(f"{path}: there is no such file; check the path")
            if not path.is_dir() and not path.is_file():
                raise NotASlideError(f"{path}: not a regular file; give the slide's own path")
            if path.is_file() and not path.stat().st_size:
                raise broken(path, "the file is empty")
            try:
                return opener(path)
            except PermissionError:
                raise InputError(f"{path}: permission denied; ask for the right to read it") from None

    return read_one(path, attempt)


def _open_with_openslide(path: Path) -> Slide:
    from gpuroi.slides.readers.vendor import VendorSlide

    return VendorSlide(path)


def _open_dicom(folder: Path, reader: str) -> Slide:
    from gpuroi.slides.readers.dicom import open_dicom
    from gpuroi.slides.readers.dicom_series import dicom_levels

    series = dicom_levels(folder)
    if reader != "openslide" and (slide := open_dicom(folder, series)):
        return slide

    from gpuroi.slides.readers.vendor import VendorDicomSlide

    return VendorDicomSlide(folder, series)


def _open_czi(path: Path) -> Slide:
    """OpenSlide needs no extra, but lacks JPEG XR, focal planes and depths between 8 and 16 bits."""
    try:
        return _open_with_openslide(path)
    except NotASlideError as error:
        if not re.search("compression|dimension|depth", str(error).removeprefix(str(path))):
            raise
    with extra_needed(path, "czi"):
        from gpuroi.slides.readers.czi import CziSlide
    return CziSlide(path)


def _open(path: Path, reader: str) -> Slide:
    suffix = path.suffix.lower()
    if suffix in parts.UNREAD_SUFFIXES:
        raise unsupported(path, f"the format {path.suffix}")
    if parts.packed_slide(path):
        raise NotASlideError(f"{path}: an archive is not supported; unpack it")
    if path.is_dir() and parts.is_slide_folder(path):
        with extra_needed(path, "zarr"):
            from gpuroi.slides.readers.ome_zarr import ZarrSlide
        return ZarrSlide(path)
    if path.is_dir():
        return _open_dicom(path, reader)
    if suffix == ".czi":
        return _open_czi(path)
    if suffix in parts.VENDOR_SUFFIXES and not (suffix == ".ndpi" and parts.is_tiff(path)):
        return _open_with_openslide(path)
    if parts.is_dicom_file(path):
        return _open_dicom(path.absolute().parent, reader)
    if not parts.is_tiff(path):
        from gpuroi.slides.readers.plain import PlainImage

        return PlainImage(path)

    from tifffile import COMPRESSION, TiffFile

    from gpuroi.slides.readers.cucim_tiff import CucimSlide
    from gpuroi.slides.readers.ndpi import huge_offsets_reported, open_ndpi
    from gpuroi.slides.readers.tiff import TiffSlide
    from gpuroi.slides.readers.tiff_layout import check_whole

    with huge_offsets_reported(path), TiffFile(path) as tiff:
        if not tiff.pages or not tiff.is_ndpi:  # whose offsets are not those of a TIFF file
            check_whole(path, tiff)
        # These have padded levels, overlapping tiles or several placed images, which OpenSlide lays out.
        is_vendors = tiff.is_philips or tiff.is_scn or tiff.is_bif
        if reader == "openslide" or is_vendors or tiff.pages.first.software.startswith("MedScan"):
            return _open_with_openslide(path)
        if tiff.is_ndpi and tiff.pages.first.compression != COMPRESSION.JPEGXR_NDPI:
            return open_ndpi(path, tiff) or _open_with_openslide(path)
        return (CucimSlide if reader == "cucim" else TiffSlide)(path, tiff)


def open_slide(path: Path | str, reader: str = "auto") -> Slide:
    """Open a slide file, a plain image or a folder of DICOM files. Every failure is an InputError."""
    slide = open_with_timeout(Path(path), partial(_open, reader=reader))
    if reader not in ("auto", slide.info.reader):
        raise NotASlideError(
            worded("%s: {reader=%s} cannot read this kind of file; leave the option out", path, reader)
        )
    if slide.icc_profile.strip(b"\0"):  # De-identification may blank it.
        from gpuroi.slides.readers.icc import read_profile

        profile = read_profile(slide.info.path, slide.icc_profile)
        slide.info = replace(slide.info, colors=profile.description)
        slide.to_srgb = profile.to_srgb if profile.changes_colors else None
    return slide


def as_in_openslide(info: SlideInfo) -> SlideInfo:
    """The slide with the levels that a program can ask OpenSlide for, under OpenSlide's numbers."""
    if info.openslide_levels:
        return info
    if info.path.suffix.lower() == ".ndpi" and not info.unused_levels:  # It adds levels between those stored.
        with suppress(InputError), open_slide(info.path, "openslide") as slide:
            return slide.info
    return replace(info, levels=info.levels[:1])


@contextmanager
def kept_open(path: Path, reader: str) -> Iterator[Slide]:
    """The slide, kept open for this process's next tasks unless its file changes or a read fails."""
    status = open_with_timeout(path, Path.stat)
    try:
        yield _kept(path, reader, status.st_size, status.st_mtime_ns)
    except InputError:
        _kept.cache_clear()
        raise


@lru_cache(_SLIDES_KEPT_OPEN)
def _kept(path: Path, reader: str, *_version: int) -> Slide:
    return open_slide(path, reader)
