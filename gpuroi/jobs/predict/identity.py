"""Matching a folder's results to a run's slides by their contents, before any work.

A result follows its slide to a new name, and a failure goes once nothing names its slide any more.
"""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from gpuroi.errors import InputError, OutputError, UsageError, worded
from gpuroi.files.atomic import writing_in
from gpuroi.files.locks import FolderLock
from gpuroi.results.folder import ResultFolder, clear_abandoned, side_name
from gpuroi.results.result import FAILED, Result, id_key, stored_results
from gpuroi.results.reviews import adopt_reviews
from gpuroi.slides.finding import SlideRef, read_list
from gpuroi.slides.opening import open_with_timeout
from gpuroi.slides.parts import fingerprint, name_key

Contents = str | InputError
"""A slide's fingerprint, or why it has none."""

_MOST_NAMED = 10
_log = logging.getLogger("gpuroi")


def contents_of(path: Path) -> Contents:
    try:
        return open_with_timeout(path, fingerprint)
    except InputError as error:
        return error


def find_renames(
    root: Path, slides: Mapping[SlideRef, Contents], stored: list[Result]
) -> dict[str, SlideRef]:
    """By the name of a finished result, its slide under a new name. A copy is no rename."""
    results = {result.slide: result for result in stored if result.status != FAILED}
    held = {name: result.contents for name, result in results.items()}
    refs, now = {ref.name: ref for ref in slides}, {ref.name: slides[ref] for ref in slides}
    in_run = set(slides.values())
    for name in [name for name in held if held[name] in in_run and name not in refs]:
        # What lies in its old place may be the original of a copy, or the other half of a swap.
        refs[name] = SlideRef(old := Path(ResultFolder(root, name).last_seen(results[name])), name)
        now[name] = contents_of(old) if os.path.exists(old) else InputError("it is gone")  # noqa: PTH110
    renames: dict[str, SlideRef] = {}
    for name in (name for name in refs if name in held and held[name] != now[name]):
        heirs = [ref for ref in refs.values() if now[ref.name] == held[name]]
        lacking = [ref for ref in heirs if ref not in renames.values() and held.get(ref.name) != held[name]]
        if heirs:
            renames[name] = (lacking or heirs)[0]

    def is_taken(ref: SlideRef) -> bool:
        folder = ResultFolder(root, ref.name)
        return ref.name not in renames and folder.is_anothers(folder.read(), ref.path, now[ref.name])

    while refused := [name for name, ref in renames.items() if is_taken(ref)]:
        renames = {name: ref for name, ref in renames.items() if name not in refused}
    return renames


def _follow(root: Path, renames: Mapping[str, SlideRef]) -> None:
    folders = {name: ResultFolder(root, name) for name in renames}
    wanted = {name_key(ref.name) for ref in renames.values()}
    for name in (name for name in renames if name_key(name) in wanted):  # As in a swap.
        folders[name] = folders[name].rename(side_name(name, "renamed"))
    for name, ref in renames.items():
        _log.info("%s is now called %s, and its result goes with it.", name, ref.name)
        target = ResultFolder(root, ref.name)
        there, own = target.read(), folders[name].read()
        if there and own and there.status != FAILED and there.contents == own.contents:
            folders[name].remove()
        else:
            target.remove()
            folders[name].rename(ref.name, ref.path)


def _is_mended(failure: Result, others: list[str], slides: Mapping[SlideRef, Contents]) -> bool:
    """Whether the run has this slide under another name or path. `others` are other lists that name it."""
    if os.path.exists(failure.path):  # noqa: PTH110
        return any(str(ref.path) == failure.path for ref in slides)
    is_orphan, file = not any(map(os.path.exists, others)), Path(failure.path).name
    return any(
        contents == failure.contents
        or (ref.patient == failure.patient and (is_orphan or ref.path.name == file))
        for ref, contents in slides.items()
    )


def _rows_of(listing: str) -> list[SlideRef]:
    """No rows for a folder, or for a list that has gone or cannot be read."""
    with suppress(UsageError):
        return [row for row in read_list(Path(listing), (), aloud=False) if isinstance(row, SlideRef)]
    return []


def _is_corrected(
    earlier: list[SlideRef], failure: Result, results: list[Result], listed: Mapping[SlideRef, Contents]
) -> bool:
    """Whether the slides `listed` in this run are an `earlier` list, corrected and saved under another name.

    They are if they hold all of its finished slides, or some of them and a new one for the failure's patient.
    A list that finished nothing is known by its patients.
    """
    failed = {result.path for result in results if result.status == FAILED}
    done = {result.slide: result.contents for result in results if result.status != FAILED}
    finished = [ref for ref in earlier if ref.name in done and str(ref.path) not in failed]
    if not finished:
        before, now = (Counter((ref.patient, ref.marker) for ref in refs) for refs in (earlier, listed))
        return bool(failure.patient) and before == now
    paths, contents = {ref.path for ref in listed}, set(listed.values())
    are_kept = [ref.path in paths or done[ref.name] in contents for ref in finished]
    added = paths - {ref.path for ref in earlier}
    gained = {ref.patient for ref in listed if ref.path in added and ref.marker in (None, failure.marker)}
    return all(are_kept) or (any(are_kept) and failure.patient in gained - {None})


def _clear_failures(root: Path, slides: Mapping[SlideRef, Contents], before: list[Result]) -> None:
    """A failure stands while a list or folder that named its slide still does, and has not been corrected.

    `before` has the results under the names by which earlier lists know them.
    """
    given, named = {str(ref.source) for ref in slides}, {ref.name: ref for ref in slides}
    lists, rows_of = set(filter(os.path.isfile, given)), cache(_rows_of)
    listed = {ref: contents for ref, contents in slides.items() if str(ref.source) in lists}
    for failure in (result for result in stored_results(root) if result.status == FAILED):
        folder, ref = ResultFolder(root, failure.slide), named.get(failure.slide)
        others = [source for source in failure.named_in if source not in given]
        if listed:
            others = [own for own in others if not _is_corrected(rows_of(own), failure, before, listed)]
        with suppress(OutputError):  # Another user's failure must not hold up the run.
            if ref and (str(ref.path) == failure.path or failure.earlier):  # It is tried again.
                others = [source for source in failure.named_in if source in given or source in others]
            elif (failure.named_in and not others) or _is_mended(failure, others, slides):
                folder.remove()
                continue
            elif ref and others and ref.patient != failure.patient:  # It would be replaced by a stranger.
                folder.rename(side_name(failure.slide, failure.path))
                continue
            if others != failure.named_in:
                with folder.locked() as still_there:
                    if still_there == failure:
                        folder.replace_result(replace(failure, named_in=others))


def match_results(root: Path, slides: Mapping[SlideRef, Contents]) -> None:
    """Under the output folder's lock, so that of several runs that start together only one moves anything."""
    if root.is_dir():
        clear_abandoned(root)
        adopt_reviews(root)
        with writing_in(root), FolderLock(root):
            before = stored_results(root)
            _follow(root, find_renames(root, slides, before))
            _clear_failures(root, slides, before)


def _cases_of(result: Result) -> set[tuple[str, str]]:
    cases = [row["case"] for row in result.regions or ()] if result.has_cases else [result.patient]
    return {(id_key(case), id_key(result.marker)) for case in cases if case and result.status != FAILED}


def warn_of_second_scans(root: Path, results: Sequence[Result]) -> None:
    """A slide with other pixels, another name and another place cannot be told from a further slide."""
    slide_of = {case: result.slide for result in results for case in _cases_of(result)}
    alike = []
    for other in stored_results(root, but={result.slide for result in results}) if slide_of else ():
        shared = sorted(_cases_of(other) & slide_of.keys())
        if shared and not os.path.exists(ResultFolder(root, other.slide).last_seen(other)):  # noqa: PTH110
            alike.append(f"{other.slide} beside {slide_of[shared[0]]}")
    if alike:
        warning = (
            "%s: %d result(s) whose slides are gone still count for this run's cases (%s); if a slide was "
            "scanned again, delete its earlier result's folder and run {report()}"
        )
        _log.warning(worded(warning, root, len(alike), ", ".join(alike[:_MOST_NAMED])))
