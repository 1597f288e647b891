"""`gpuroi report`: a folder's tables and page again, and an archive of what may be passed on."""

import logging
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

from gpuroi.errors import UsageError
from gpuroi.files.keeping import replacing_file
from gpuroi.files.scratch import ScratchFolder
from gpuroi.jobs.scores.files import pictures_of, read_scores, rewrite_scores, write_score_views
from gpuroi.results.folder import ResultFolder, clear_abandoned, listed_files
from gpuroi.results.overview import check_writable, write_overview, write_views
from gpuroi.results.report.page import PREDICTIONS_FOLDER, REPORT_FILE, SCORES_FILE
from gpuroi.results.result import FAILED, Result, read_results
from gpuroi.slides.parts import side_pictures

_log = logging.getLogger("gpuroi")


def rebuild_report(folder: Path) -> Path:
    """Write the tables and the page of a folder of predictions or scores again."""
    clear_abandoned(folder)
    if _holds_predictions(folder):
        check_writable(folder)
        write_overview(folder)
    else:
        rewrite_scores(folder)
        if read_results(folder / PREDICTIONS_FOLDER):
            rebuild_report(folder / PREDICTIONS_FOLDER)
    return folder / REPORT_FILE


def _holds_predictions(folder: Path) -> bool:
    if not (results := read_results(folder)) and not (folder / SCORES_FILE).is_file():
        raise UsageError(f"{folder}: no results here; give a folder that predict, evaluate or crossval wrote")
    return bool(results)


def _without_label_pictures(results: list[Result]) -> list[Result]:
    """Before 0.3.0, the picture of a slide's label, which often shows a name, was taken for a slide."""
    paths = [Path(result.path.replace("\\", "/")) for result in results]
    pictures, kept = side_pictures(paths), []
    for result, path in zip(results, paths, strict=True):
        if path in pictures and result.written_by.startswith(("gpuroi 0.1.", "gpuroi 0.2.")):
            _log.warning("%s is %s, so it is left out", path.name, pictures[path])
        else:
            kept.append(result)
    return kept


def _to_pass_on(folder: Path, views: Path) -> Iterator[Path]:
    """Write the tables and pages afresh under `views`, and name the files of `folder` that go with them."""
    if _holds_predictions(folder):
        write_views(folder, results := _without_label_pictures(read_results(folder)), views)
        for result in results:
            place = ResultFolder(folder, result.slide)
            for name in listed_files(result) if result.status != FAILED else ():
                if place.is_as_written(name, result):
                    yield folder / name
                else:
                    _log.warning("%s is missing or was edited, so it is left out", folder / name)
    else:
        write_score_views(folder, scores := read_scores(folder), views)
        yield from filter(Path.is_file, (folder / name for name in pictures_of(scores)))
        if read_results(folder / PREDICTIONS_FOLDER):
            yield from _to_pass_on(folder / PREDICTIONS_FOLDER, views / PREDICTIONS_FOLDER)


def zip_report(folder: Path, archive: Path) -> Path:
    """Pack what holds no path. It goes by what gpuroi wrote, so nothing that was put there slips in."""
    if os.path.lexists(archive):
        raise UsageError(
            f"{archive}: it exists, so it is not replaced", "delete it, or give {zip=} another name"
        )
    with ScratchFolder() as views:
        files = {file.relative_to(folder): file for file in _to_pass_on(folder, views)}
        files |= {file.relative_to(views): file for file in views.rglob("*") if file.is_file()}
        with (
            replacing_file(archive, is_own=lambda _: False) as new,
            zipfile.ZipFile(
                new, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
            ) as packed,
        ):
            for name, file in sorted(files.items()):
                packed.write(file, os.fsencode(name).decode(errors="replace"))
    return archive
