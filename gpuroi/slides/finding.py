"""From the files, folders and lists on the command line to slides, each once."""

import glob
import logging
import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from gpuroi.errors import UsageError, worded
from gpuroi.files.tables import check_id, read_records, read_text
from gpuroi.settings.fields import Paths, several
from gpuroi.slides import parts
from gpuroi.slides.parts import SLIDE_SUFFIXES, fingerprint, match_by_name, name_key, without_slide_suffix
from gpuroi.slides.readers.base import SlideInfo

__all__ = ["Skipped", "SlideRef", "find_slides", "fingerprint", "match_by_name", "pixel_size", "read_groups"]

_LIST_SUFFIXES = {".txt", ".csv", ".tsv", ".lst", ".list", ".xlsx", ".xls", ".ods"}
_LABEL_FOLDERS = {"mask", "masks", "label", "labels", "annotations"}
_NUMBERED = ("", "_id", "id", "_no", "no", "_nr", "nr", "_number", "number", "_num", "_code", "_identifier")
_PATIENT_WORDS = ("patient", "pat", "pt", "case", "subject", "participant", "donor")
PATIENT_COLUMNS = tuple(word + ending for word in _PATIENT_WORDS for ending in _NUMBERED)
"""Headings as `column_key` gives them. Of several in one table, the first here is used."""
_SLIDE_WORDS = ("slide", "image", "file")
SLIDE_COLUMNS = (
    "path",
    *(word + ending for ending in ("", "_path", "name", "_name") for word in _SLIDE_WORDS),
    "name",
    *(word + ending for word in _SLIDE_WORDS for ending in _NUMBERED),
    "id",
)
NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}

_log = logging.getLogger("gpuroi")


@dataclass(frozen=True)
class SlideRef:
    path: Path
    """Absolute, so that a worker elsewhere finds it."""
    name: str
    """The file's name without its suffix. No two in a run are alike."""
    mpp: float | None = None
    """From the slide list; it overrides the file's."""
    unlabeled: str | None = None
    group: str | None = None
    """What is held out together in training: a list's group, or else its patient."""
    patient: str | None = None
    marker: str | None = None
    source: Path | None = field(default=None, compare=False)
    """The list or folder that named it."""
    columns: tuple[str, ...] = field(default=(), compare=False)
    """The headings of that list, if it is a table."""

    @classmethod
    def of(cls, path: Path | str) -> "SlideRef":
        path = Path(os.path.abspath(path))  # noqa: PTH100, a link keeps its own name
        if parts.is_dicom_file(path):
            path = path.parent
        is_dicom = os.path.isdir(path) and not parts.is_slide_folder(path)  # noqa: PTH112
        return cls(path, path.name if is_dicom else without_slide_suffix(path.name))


class Skipped(NamedTuple):
    path: Path
    reason: str


def _is_mrxs_data(folder: Path) -> bool:
    return parts.holds(folder, "Slidedat.ini")


def _mrxs_of(folder: Path) -> Path:
    folder = folder.absolute()
    found = folder.parent.glob(f"{glob.escape(folder.name)}.[mM][rR][xX][sS]")
    return next(found, folder.with_name(f"{folder.name}.mrxs"))


def _is_slide_in_disguise(file: Path) -> bool:
    """An archive of a slide that is not also there unpacked, or a TIFF that has lost its suffix."""
    if inner := parts.packed_slide(file):
        return not inner.exists()
    is_readable = not file.suffix[1:].isalpha() and file.is_file() and os.access(file, os.R_OK)
    return is_readable and parts.is_tiff(file)


def _why_not_searched(folder: Path, excluded: Collection[Path]) -> str | None:
    if folder.resolve() in excluded or folder.name.lower() in _LABEL_FOLDERS:
        return "a folder of labels or results"
    if _is_mrxs_data(folder) and _mrxs_of(folder).exists():
        return "the data folder of an MRXS slide"
    if parts.holds(folder, "result.json"):
        return "results of gpuroi"
    if parts.holds(folder, "project.qpproj") and not _by_name(folder.iterdir()):
        return "a QuPath project"
    return None


def _why_not_a_slide(file: Path, images: dict[str, list[Path]]) -> str | None:
    """`images` are those that were found with it, by name."""
    suffix, stem = file.suffix.lower(), name_key(without_slide_suffix(file.name))
    if suffix not in SLIDE_SUFFIXES:
        return None if _is_slide_in_disguise(file) else "not a slide or image file"
    if stem.endswith(parts.MASK_ENDINGS) and suffix in parts.MASK_SUFFIXES:
        return "a mask"
    for other in images.get(without_slide_suffix(stem), []) if suffix in parts.PLAIN_SUFFIXES else ():
        is_beside = other != file and other.parent == file.parent
        if is_beside and (suffix == ".png" or other.suffix.lower() not in parts.PLAIN_SUFFIXES):
            return f"a mask or preview of {other.name}" if other.suffix.lower() != suffix else None
    return None


def _search(folder: Path, excluded: Collection[Path], seen: set[Path]) -> Iterator[SlideRef | Skipped]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    if owner := parts.data_folder_of(folder.absolute()):
        yield Skipped(folder, f"the data folder of {owner}")
        return
    if parts.is_slide_folder(folder) or _is_mrxs_data(folder):
        yield SlideRef.of(folder if parts.is_slide_folder(folder) else _mrxs_of(folder))
        return
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise UsageError(f"{folder}: cannot list it: {error.strerror}") from error
    images = _by_name(entries)
    in_qupath_project = folder / "project.qpproj" in entries
    has_dicom = False
    for entry in entries:
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found"):
            yield Skipped(entry, "hidden, or a system file")
        elif entry.is_dir():
            reason = "a QuPath project" if in_qupath_project and entry.name == "data" else None
            reason = reason or _why_not_searched(entry, excluded)
            yield from [Skipped(entry, reason)] if reason else _search(entry, excluded, seen)
        elif parts.is_dicom_file(entry):
            has_dicom = True
        else:
            reason = _why_not_a_slide(entry, images)
            yield Skipped(entry, reason) if reason else SlideRef.of(entry)
    if has_dicom:
        yield SlideRef.of(folder)


def _listed_mpp(where: str, text: str) -> float | None:
    if text.lower() in NO_VALUE:
        return None
    try:
        mpp = float(text.replace(",", "."))
    except ValueError:
        mpp = math.nan
    if not 0 < mpp < 1000:
        raise UsageError(f"{where}: the mpp {text!r} is not a pixel size; write µm per pixel, such as 0.25")
    return mpp


def first_column(columns: Collection[str], headings: Iterable[str]) -> str:
    """The first of `headings` that a table has, or else ""."""
    return next((heading for heading in headings if heading in columns), "")


def name_unused_columns(table: Path, columns: Iterable[str], used: Collection[str]) -> None:
    if unused := [column for column in columns if column and column not in used]:
        _log.warning("%s: these columns are not used: %s", table, ", ".join(unused))


def _listed_text(where: str, row: dict[str, str], column: str) -> str | None:
    """None for a blank, however it is spelled."""
    if not column or row.get(column, "").lower() in NO_VALUE:
        return None
    check_id(where, row[column])
    return row[column]


def _listed_path(listing: Path, text: str) -> Path:
    """Relative to the list, or else to the working folder. Backslashes and accents differ between systems."""
    slashed = text.replace("\\", "/")
    forms = [text, *(unicodedata.normalize(accents, slashed) for accents in ("NFC", "NFD"))]
    written = [Path(os.path.expanduser(form)) for form in forms]  # noqa: PTH111
    candidates = [base / path for path in written for base in (listing.parent, Path())]
    # Without slashes, a missing slide would be named after its folders, which are often patients'.
    return next(filter(os.path.exists, candidates), listing.parent / os.path.expanduser(slashed))  # noqa: PTH111


def _read_plain_list(listing: Path) -> list[tuple[int, dict[str, str]]]:
    lines = enumerate((line.strip().strip('"') for line in read_text(listing).split("\n")), 1)
    records = [(number, {"path": line}) for number, line in lines if line and not line.startswith("#")]
    if records and not any(os.path.exists(_listed_path(listing, row["path"])) for _, row in records):  # noqa: PTH110
        raise UsageError(
            f"{listing}: {records[0][1]['path'][:80]!r} is not a file; a slide list has one path a line, "
            "or a column named path"
        )
    return records


def read_list(listing: Path, excluded: Collection[Path], aloud: bool = True) -> Iterator[SlideRef | Skipped]:
    records = read_records(listing, ["path"])
    columns = tuple(records[0][1]) if records else ()
    mpp = min((name for name in columns if re.fullmatch(r"mpp(_x|_[uμ]m.*)?", name)), default="")
    unlabeled = first_column(columns, ["unlabeled", "unlabelled"])
    patient = first_column(columns, PATIENT_COLUMNS)
    if aloud:
        name_unused_columns(listing, columns, ("path", mpp, unlabeled, "group", patient, "marker"))
    for line, row in _read_plain_list(listing) if records is None else records:
        where = f"{listing}, line {line}"
        if not row["path"] or "\0" in row["path"]:
            raise UsageError(f"{where}: the path is empty or garbled; fill it in or delete the row")
        path = _listed_path(listing, row["path"])
        if row["path"].startswith("#") and not path.exists():
            continue
        rule = (_listed_text(where, row, unlabeled) or "").lower() or None
        if rule not in ("negative", "ignore", None):
            raise UsageError(f"{where}: unlabeled must be negative or ignore, not {rule!r}")
        stated: dict[str, Any] = {
            "mpp": _listed_mpp(where, row[mpp]) if mpp else None,
            "unlabeled": rule,
            "group": _listed_text(where, row, "group") or _listed_text(where, row, patient),
            "patient": _listed_text(where, row, patient),
            "marker": _listed_text(where, row, "marker"),
        }
        for found in _search(path, excluded, set()) if os.path.isdir(path) else [SlideRef.of(path)]:  # noqa: PTH112
            yield replace(found, columns=columns, **stated) if isinstance(found, SlideRef) else found


def _by_name(files: Iterable[Path]) -> dict[str, list[Path]]:
    images = defaultdict(list)
    for file in files:
        if file.suffix.lower() in SLIDE_SUFFIXES:
            images[name_key(without_slide_suffix(file.name))].append(file)
    return images


def _belongs_to_another(path: Path, images: dict[str, list[Path]]) -> str | None:
    """A shell pattern such as slides/* also names the slides' outlines, masks and parts."""
    if sum(map(len, images.values())) > 1 and (owner := parts.data_folder_of(path.absolute().parent.parent)):
        return f"a part of {owner}"
    for name in parts.names_served(path, (*parts.ANNOTATION_SUFFIXES, *SLIDE_SUFFIXES)):
        if any(other != path and other.parent == path.parent for other in images.get(name, [])):
            return _why_not_a_slide(path, images)
    return None


def _expand(inputs: Sequence[Path], excluded: Collection[Path]) -> Iterator[SlideRef | Skipped]:
    images = _by_name(inputs)
    for path in inputs:
        if not os.path.exists(path):  # noqa: PTH110
            raise UsageError(f"{path}: there is no such file or folder")
        if path.is_dir() or path.suffix.lower() in _LIST_SUFFIXES:
            source = path.resolve()
            for found in _search(path, excluded, set()) if path.is_dir() else read_list(path, excluded):
                yield replace(found, source=source) if isinstance(found, SlideRef) else found
        elif reason := _belongs_to_another(path, images):
            yield Skipped(path, reason)
        else:
            yield SlideRef.of(path)


def find_slides(inputs: Paths, exclude: Iterable[Path | str] = ()) -> tuple[list[SlideRef], list[Skipped]]:
    """The slides in files, folders and lists, and what was passed over. No slide is opened.

    `exclude` names folders not to search, such as those of the labels and the results.
    """
    paths = list(map(Path, several(inputs)))
    by_file: dict[str, SlideRef] = {}
    by_name: dict[str, SlideRef] = {}
    skipped = []
    everything = list(_expand(paths, {Path(path).resolve() for path in exclude}))
    is_one_file = len(paths) == 1 and paths[0].suffix.lower() in SLIDE_SUFFIXES
    beside = parts.side_pictures([] if is_one_file else [found.path for found in everything])
    beside |= parts.exported(
        ref.path for ref in everything if isinstance(ref, SlideRef) and ref.path not in beside
    )
    for found in everything:
        if isinstance(found, Skipped):
            skipped.append(found)
        elif found.path in beside:
            skipped.append(Skipped(found.path, beside[found.path]))
        elif (first := by_file.setdefault(os.path.realpath(found.path), found)) is not found:
            if replace(found, path=first.path, name=first.name) != first:
                raise UsageError(f"{found.path}: it is given twice with different columns; keep one row")
            skipped.append(Skipped(found.path, f"the same slide as {first.name}"))
        elif (first := by_name.setdefault(name_key(found.name), found)) is not found:
            raise UsageError(
                f"{first.path} and {found.path} have the same name, so their results and labels would be "
                "confused; rename one, or run them apart"
            )
    if not by_name:
        passed = f"; {skipped[0].path.name} is {skipped[0].reason}" if skipped else ""
        raise UsageError(f"{', '.join(map(str, paths))}: no slide or image was found{passed}")
    return list(by_name.values()), skipped


def pixel_size(
    ref: SlideRef, info: SlideInfo, option_mpp: float | None, aloud: bool = False
) -> tuple[float | None, str | None]:
    """A slide's µm per pixel and where that came from: the list, else the file, else the option."""
    if ref.mpp is not None:
        return ref.mpp, "list"
    if info.mpp is None:
        return option_mpp, None if option_mpp is None else "option"
    if aloud and option_mpp and not math.isclose(info.mpp, option_mpp, rel_tol=0.05):
        note = "%s: using the file's %g µm/px, not {mpp=}; a list's mpp column overrides it"
        _log.info(worded(note, ref.name, info.mpp))
    return info.mpp, "file"


def read_groups(table: Path | str | None, slides: Sequence[SlideRef]) -> list[str]:
    """Each slide's patient: from `table`, else from its row in a slide list, else the slide's own name."""
    if table is None:
        return [slide.group or slide.name for slide in slides]
    if not (records := read_records(Path(table), SLIDE_COLUMNS, ("group", *PATIENT_COLUMNS))):
        raise UsageError(
            f"{table}: it needs a column named slide (or path, name) and one named patient (or group)"
        )
    columns = records[0][1]
    group_column = first_column(columns, ("group", *PATIENT_COLUMNS))
    name_unused_columns(Path(table), columns, (*SLIDE_COLUMNS, group_column))
    names = {name_key(slide.name) for slide in slides}
    stated: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for line, row in records:
        where = f"{table}, line {line}"
        files = [PureWindowsPath(row[column]).name for column in SLIDE_COLUMNS if column in row]
        keys = [name_key(form) for file in files for form in (file, without_slide_suffix(file))]
        key = next((key for key in keys if key in names), None)
        if key is not None and (group := _listed_text(where, row, group_column)):
            group = spellings.setdefault(name_key(group), group)
            if stated.setdefault(key, group) != group:
                raise UsageError(f"{where}: {key} is in both {stated[key]} and {group}; keep one")
    if missing := [slide.name for slide in slides if name_key(slide.name) not in stated and not slide.group]:
        raise UsageError(
            f"{table}: no patient for {len(missing)} slide(s), such as {missing[0]}; add a row for each"
        )
    return [stated.get(name_key(slide.name)) or slide.group or slide.name for slide in slides]
