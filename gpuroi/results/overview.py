"""The files that span every result in an output folder: its tables and its report."""

import errno
import hashlib
import json
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

from gpuroi.errors import OutputError, UsageError, worded
from gpuroi.files.atomic import write_atomically
from gpuroi.files.keeping import FileRecord, is_as_recorded, is_as_written, replacing_in
from gpuroi.files.tables import csv_bytes, write_csv
from gpuroi.results.check.figures import CHECK_FILE, UNCHECKED, Figures, folder_figures, was_checked
from gpuroi.results.folder import ResultFolder, clear_abandoned
from gpuroi.results.privacy import for_passing_on
from gpuroi.results.report.page import write_predictions_page
from gpuroi.results.result import (
    CORES_FILE,
    OTHER_MODEL_FLAG,
    REGIONS_FILE,
    SUMMARY_FILE,
    Manifest,
    Result,
    is_unedited,
    read_results,
)
from gpuroi.results.tables import CASES_FILE, case_table, core_table, own_region_table, slide_table
from gpuroi.results.verdicts import Verdicts

_REVIEWED = "reviewed"
"""Marks a manifest, so that its regions.csv is cleared if the file of verdicts is deleted."""
_log = logging.getLogger("gpuroi")


def check_writable(folder: Path) -> None:
    """Refuse an output folder before any work, and without making it."""
    try:
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        kind = OutputError if error.errno in (errno.ENOSPC, errno.EDQUOT) else UsageError
        raise kind(f"{folder}: cannot write there ({error.strerror})", "choose another {output=}") from error


def write_views(folder: Path, results: list[Result], into: Path) -> Figures | None:
    """Write the tables and the page over the results of `folder`. None of them is given a path."""
    figures = folder_figures(folder, results, verdicts := Verdicts(folder))
    if was_checked(folder):
        write_atomically(into / CHECK_FILE, json.dumps(figures or UNCHECKED, indent=1) + "\n")
    results = [for_passing_on(result, folder) for result in results]
    slides, cases = slide_table(results, verdicts), case_table(results, verdicts)
    write_csv(into / SUMMARY_FILE, *slides)
    # A table of ours that has lost its rows is emptied, so that it does not stay out of date.
    has_cores = any(result.has_cores for result in results)
    if has_cores or is_as_written(folder, CORES_FILE):
        write_csv(into / CORES_FILE, *core_table(results if has_cores else [], verdicts))
    if cases.rows or is_as_written(folder, CASES_FILE):
        write_csv(into / CASES_FILE, *cases)
    write_predictions_page(into, results, verdicts, slides, cases, figures)
    return figures


def _show_verdicts(place: ResultFolder, verdicts: Verdicts) -> None:
    """In a slide's regions.csv, and so in the record of that file in its result.json. Edited ones stay."""
    name = f"{place.name}/{REGIONS_FILE}"
    if not (result := place.read()) or not result.regions or name not in result.manifest.files:
        return
    table = csv_bytes(*own_region_table(result, verdicts))
    record = FileRecord(bytes=len(table), sha256=hashlib.sha256(table).hexdigest())
    # A run that holds the lock writes the overview when it ends.
    if record != result.manifest.files[name] and place.try_lock():
        try:
            is_ours = is_as_recorded(place.root / name, record, result.manifest.files[name])
            if is_ours and place.read() == result and is_unedited(place.path):
                write_atomically(place.root / name, table)
                manifest = Manifest(
                    result.manifest.keys | {_REVIEWED: True}, result.manifest.files | {name: record}
                )
                place.replace_result(replace(result, manifest=manifest))
        finally:
            place.unlock()


def write_overview(folder: Path, warns: bool = True) -> Figures | None:
    """Under a lock, so that of several runs the last to write has seen every result and verdict.

    Gives the figures of its check, if it holds predictions.
    """
    if not folder.is_dir():
        return None
    clear_abandoned(folder)
    with replacing_in(folder) as replacement:
        verdicts = Verdicts(folder)
        results = read_results(folder)
        figures = write_views(folder, results, replacement.staged) if results else None
        for result in results:
            if result.regions and (result.slide in verdicts.slides or _REVIEWED in result.manifest.keys):
                _show_verdicts(ResultFolder(folder, result.slide), verdicts)
    if warns and (lapsed := verdicts.lapsed_rejections(results)):
        text = "%s: %d rejected slide(s) or core(s) have changed since, and count again"
        _log.warning(worded(text + "; judge them with {review()}", folder, lapsed))
    if warns and any(OTHER_MODEL_FLAG in result.flags for result in results):
        _log.warning("%s holds results from different models; its summary flags them", folder)
    return figures
