"""The files that make up a slide, the name that it goes by, and the files that are named after it.

Those are its labels, and the pictures that scanners save beside it, which often show the patient's name.
"""

import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Protocol

from gpuroi.errors import UsageError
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
DICOM_MAGIC_AT = 128
_SAMPLES = 256
_SAMPLE_BYTES = 65_536
MASK_ENDINGS = ("_mask", "-mask", ".mask", "_labels", "-labels")
MASK_SUFFIXES = (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp")
ANNOTATION_SUFFIXES = (
    ".geojson",
    ".json",
    ".xml",
    ".annotations",
    ".ndpa",
    ".geojson.gz",
    ".json.gz",
    ".xml.gz",
)
_SCENE = re.compile(r"(?<=\.czi)[ ._-]+scene[ #_-]*(?P<scene>\d+|all)\.(geo)?json(\.gz)?$")
_PICTURE_SUFFIXES = {*PLAIN_SUFFIXES, ".tif", ".tiff"}
_WITH_THE_LABEL = ("label", "barcode", "macro")
_KIND = r"(?P<kind>label|barcode|macro|thumbnail|thumb|overview|preview|map)"
_PICTURE = rf"(slide[ _-]?)?{_KIND}([ _-]?(image|img))?"
_PICTURE_NAMES = (
    re.compile(rf"((?P<slide>.*?)[ _.(\[-]+)?{_PICTURE}[ _-]?\d{{0,2}}[)\]]?"),
    re.compile(rf"{_PICTURE}[ _.-]+(?P<slide>.+)"),
)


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


def holds(folder: Path, name: str) -> bool:
    return os.path.exists(folder / name)  # noqa: PTH110, which does not raise for a locked folder


def is_slide_folder(path: Path) -> bool:
    """Whether all that is in the folder is one slide, as in OME-Zarr."""
    return path.suffix.lower() in (".zarr", ".n5") or holds(path, ".zgroup") or holds(path, "zarr.json")


def data_folder_of(folder: Path) -> str | None:
    """The VSI or Deep Zoom file whose pixels lie in this folder. Some of those are ordinary images."""
    if (named := re.fullmatch(r"_(.+)_", folder.name)) and any(folder.glob("stack[0-9]*/frame_t*")):
        return f"{named[1]}.vsi"
    deep_zoom = f"{folder.name.removesuffix('_files')}.dzi"
    return deep_zoom if folder.name.endswith("_files") and holds(folder.parent, deep_zoom) else None


def exported(slides: Iterable[Path]) -> dict[Path, str]:
    """Those of `slides` that no reader opens and whose export is there too, each with that as the reason.

    An export lies in the same folder or below it, and is named like `a.ome.tif` or `a.vsi - 20x.ome.tif`.
    """
    slides, reasons = list(slides), {}
    unread = [path for path in slides if path.suffix.lower() in UNREAD_SUFFIXES]
    exports = [path for path in slides if path.suffix.lower() not in UNREAD_SUFFIXES | PLAIN_SUFFIXES]
    names = [name_key(without_slide_suffix(path.name)) for path in exports] if unread else []
    for path in unread:
        whole, stem = name_key(path.name), name_key(without_slide_suffix(path.name))
        for export, name in zip(exports, names, strict=True):
            if (name == stem or name.startswith(whole)) and export.is_relative_to(path.parent):
                reasons[path] = f"exported as {export.name}"
    return reasons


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
            return file.read(DICOM_MAGIC_AT + 4)[DICOM_MAGIC_AT:] == b"DICM"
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
    are_large = (part.stat().st_size > _SAMPLES * _SAMPLE_BYTES for part in parts)
    return parts if len(parts) >= _SAMPLES or any(are_large) else []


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


class Named(Protocol):
    @property
    def path(self) -> Path: ...

    @property
    def name(self) -> str: ...


def is_annotation_file(path: Path) -> bool:
    return path.name.lower().endswith((*ANNOTATION_SUFFIXES, ".gz"))


def names_served(file: Path, suffixes: Collection[str]) -> list[str]:
    """The slide names that a file could belong to, the most literal first."""
    name = name_key(file.name)
    suffix = max((suffix for suffix in suffixes if name.endswith(suffix)), key=len, default=None)
    if suffix is None or name.startswith("."):
        return []
    stem = name.removesuffix(suffix).removesuffix(".ome")
    stems = [stem, *(stem.removesuffix(ending) for ending in MASK_ENDINGS)]
    if named_scene(file):
        stems.append(_SCENE.sub("", name))
    return [form for stem in stems for form in (stem, without_slide_suffix(stem))]


def named_scene(file: Path) -> str | None:
    """The number in `a.czi - Scene #2.geojson` or `a.czi.scene-2.geojson`, or "all" in place of it."""
    return found["scene"] if (found := _SCENE.search(name_key(file.name))) else None


def files_by_slide(
    slides: Sequence[Named], folder: Path, suffixes: Collection[str], subfolders: bool
) -> dict[str, list[Path]]:
    """For each slide's name, the files in `folder` that are named after it. No slide is among them."""
    names = {name_key(slide.name): slide.name for slide in slides}
    own = {slide.path.resolve() for slide in slides}
    found = defaultdict(list)
    try:
        for file in sorted(folder.rglob("*") if subfolders else folder.iterdir()):
            name = next((names[key] for key in names_served(file, suffixes) if key in names), None)
            hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
            if name is not None and not hidden and not file.is_dir() and file.resolve() not in own:
                found[name].append(file.absolute())
    except OSError as error:
        raise UsageError(f"{folder}: cannot list it: {error.strerror}") from error
    return found


def only_file(name: str, files: Sequence[Path]) -> Path:
    """NDP.view's file lies beside its slide and may hold mere remarks, so any other one wins."""
    files = [file for file in files if file.suffix.lower() != ".ndpa"] or files
    if len(files) > 1:
        raise UsageError(f"{files[0]} and {files[1]} both belong to {name}; move one of them away")
    return files[0]


def match_by_name(slides: Sequence[Named], where: Path | str, suffixes: Collection[str]) -> dict[str, Path]:
    """For each slide's name, its file in the folder `where`. Slides without one are left out.

    Slide `a.svs` gets `a.geojson`, `a.svs.geojson` or `a_mask.png`, in any letter case, if `suffixes` has
    that ending. Where `where` is one file, it serves the only slide, or else the slide it is named after.
    """
    where = Path(where)
    if not where.exists():
        raise UsageError(f"{where}: there is no such file or folder")
    if where.is_dir():
        found = files_by_slide(slides, where, suffixes, subfolders=True)
        return {name: only_file(name, files) for name, files in found.items()}
    served = names_served(where, [*suffixes, where.suffix.lower()])
    matches = [slide for key in served for slide in slides if name_key(slide.name) == key]
    if not matches and len(slides) != 1:
        raise UsageError(
            f"{where}: it is named after none of the {len(slides)} slides; name it like its slide, "
            "or give a folder with a file for each"
        )
    return {(matches or slides)[0].name: where.absolute()}


def _slides_in(folder: Path, given: set[str]) -> dict[str, list[str]]:
    listed = os.listdir(folder) if os.access(folder, os.R_OK) else ()  # noqa: PTH208
    slides = defaultdict(list)
    for name in sorted(given.union(listed)):
        if Path(name).suffix.lower() in {*SLIDE_SUFFIXES, ".dcm"} or os.path.isdir(folder / name):  # noqa: PTH112
            slides[name_key(without_slide_suffix(name))].append(name)
    return slides


def side_pictures(files: Iterable[Path]) -> dict[Path, str]:
    """Those of `files` that show a slide's label or the like, each with the reason to give for skipping it.

    All of `files` count as lying in their folders, even if they are no longer on disk.
    """
    files = list(files)
    found, folders, given = {}, {}, defaultdict(set)
    for file in files:
        given[file.parent].add(file.name)
    for file in files:
        stem = name_key(without_slide_suffix(file.name))
        matches = [match for name in _PICTURE_NAMES if (match := name.fullmatch(stem))]
        if not matches or file.suffix.lower() not in _PICTURE_SUFFIXES:
            continue
        if file.parent not in folders:
            beside = _slides_in(file.parent, given[file.parent])
            suffixes = {Path(name).suffix.lower() for names in beside.values() for name in names}
            folders[file.parent] = beside, bool(suffixes & {*SLIDE_SUFFIXES, ".dcm"} - PLAIN_SUFFIXES)
        beside, has_scans = folders[file.parent]
        for match in matches:
            kind, slide = match["kind"], without_slide_suffix(match["slide"] or "")
            is_unnamed = not slide and len(beside) > 1
            is_stray = kind in _WITH_THE_LABEL and has_scans and file.suffix.lower() in PLAIN_SUFFIXES
            if slide in beside or is_unnamed or (is_stray and match.re is _PICTURE_NAMES[0]):
                found[file] = f"the {kind} picture of {beside[slide][0] if slide in beside else 'a slide'}"
    return found
