"""The files that make up a slide, and the name that it goes by."""

import hashlib
import os
import re
import unicodedata
from pathlib import Path

from gpuroi.slides.readers.timeouts import damage_reported

VENDOR_SUFFIXES = {".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".czi"}
TIFF_SUFFIXES = {".svs", ".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".ptif", ".ptiff"}
PLAIN_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".jp2", ".j2k", ".jpx", ".jpf"}
UNREAD_SUFFIXES = {
    ".isyntax", ".i2syntax", ".vsi", ".kfb", ".sdpc", ".nd2", ".lif", ".mds", ".mdsx", ".tmap", ".tron",
    ".ibl", ".csp", ".zyp", ".zvi", ".oir", ".oib", ".ims", ".im3", ".dzi", ".szi", ".ozx", ".n5", ".avs",
    ".zif", ".jxr", ".jxl", ".heic", ".avif",
}  # fmt: skip
"""Slides that no reader here opens. They count as slides so that they fail by name."""

SLIDE_SUFFIXES = VENDOR_SUFFIXES | TIFF_SUFFIXES | PLAIN_SUFFIXES | UNREAD_SUFFIXES | {".zarr"}

_ARCHIVE = re.compile(r"(\.tar)?\.(zip|gz|tgz|tar|7z|bz2|xz|zst|rar)$", re.IGNORECASE)
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ZARR_HEADERS = (".zattrs", ".zarray", "zarr.json")
_DICOM_MAGIC_AT = 128
_SAMPLES = 256
_SAMPLE_BYTES = 65_536


def without_slide_suffix(name: str) -> str:
    stem, suffix = os.path.splitext(name)  # noqa: PTH122
    if suffix.lower() not in SLIDE_SUFFIXES:
        return name
    return stem[:-4] if stem.lower().endswith(".ome") and len(stem) > 4 else stem


def name_key(name: str) -> str:
    """Equal for names that differ only in letter case, or in how the file system stores accents."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in _TIFF_MAGIC


def is_slide_folder(path: Path) -> bool:
    """Whether all that is in the folder is one slide, as in OME-Zarr."""
    return path.suffix.lower() in (".zarr", ".n5") or any(
        os.path.exists(path / name)  # noqa: PTH110, which does not raise for a locked folder
        for name in (".zgroup", "zarr.json")
    )


def packed_slide(path: Path) -> Path | None:
    """The slide in an archive that is named like `a.svs.zip`."""
    inner = path.parent / _ARCHIVE.sub("", path.name)
    return inner if inner != path and inner.suffix.lower() in SLIDE_SUFFIXES - PLAIN_SUFFIXES else None


def is_dicom_file(path: Path) -> bool:
    if path.name.startswith(".") or not os.path.isfile(path):  # noqa: PTH113, which does not raise
        return False
    if path.suffix.lower() in (".dcm", ".dicom"):
        return True
    if path.suffix[1:].isalpha() or path.suffix.lower() in SLIDE_SUFFIXES or path.name == "DICOMDIR":
        return False
    try:
        with path.open("rb") as file:
            return file.read(_DICOM_MAGIC_AT + 4)[_DICOM_MAGIC_AT:] == b"DICM"
    except OSError:
        return False


def dicom_files(folder: Path) -> list[Path]:
    return sorted(filter(is_dicom_file, folder.iterdir()))


def parts_of(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(filter(Path.is_file, path.rglob("*"))) if is_slide_folder(path) else dicom_files(path)
    if path.suffix.lower() == ".mrxs" and path.with_suffix("").is_dir():
        folder = path.with_suffix("")
        return [path, *sorted(part for part in folder.iterdir() if part.suffix.lower() in (".dat", ".ini"))]
    return [path]


def sampled_parts(path: Path) -> list[Path]:
    """The slide's files if `fingerprint` reads only samples of them, and otherwise none."""
    parts = parts_of(path)
    is_sampled = len(parts) >= _SAMPLES or any(
        part.stat().st_size > _SAMPLES * _SAMPLE_BYTES for part in parts
    )
    return parts if is_sampled else []


def fingerprint(path: Path) -> str:
    """Identifies a slide by content, whatever its name or date. Files over 16 MB are sampled evenly."""
    digest = hashlib.sha256()
    with damage_reported(path, "it cannot be read"):
        parts = parts_of(path)
        stride = len(parts) // _SAMPLES + 1 if is_slide_folder(path) else 1
        for index, part in enumerate(parts):
            size = part.stat().st_size
            digest.update(size.to_bytes(8))
            # A pipe has no size, and opening it would block.
            if not size or (index % stride and part.name not in _ZARR_HEADERS):
                continue
            with part.open("rb") as file:
                if size <= _SAMPLES * _SAMPLE_BYTES:
                    digest.update(file.read())
                    continue
                for sample in range(_SAMPLES):
                    file.seek((size - _SAMPLE_BYTES) * sample // (_SAMPLES - 1))
                    digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:32]
