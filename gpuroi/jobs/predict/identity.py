"""Matching a folder's results to a run's slides by their contents, before any work.

A result follows its slide to a new name, and a failure goes once nothing names its slide any more.
"""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuroi.errors import InputError, OutputError
from gpuroi.files.atomic import writing_in
from gpuroi.files.locks import FolderLock
from gpuroi.results.folder import ResultFolder, clear_abandoned, side_name
from gpuroi.results.result import FAILED, Result, stored_results
from gpuroi.results.reviews import adopt_reviews
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.opening import open_with_timeout
from gpuroi.slides.parts import fingerprint, name_key

Contents = str | InputError
"""A slide's fingerprint, or why it has none."""

_log = logging.getLogger("gpuroi")


def contents_of(path: Path) -> Contents:
    try:
        return open_with_timeout(path, fingerprint)
    except InputError as error:
        return error


def find_renames(root: Path, slides: Mapping[SlideRef, Contents]) -> dict[str, SlideRef]:
    """By the name of a finished result, its slide under a new name. A copy is no rename."""
    results = {result.slide: result for result in stored_results(root) if result.status != FAILED}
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


def _clear_failures(root: Path, slides: Mapping[SlideRef, Contents]) -> None:
    """A failure stands for as long as one of the lists or folders that named its slide still does."""
    given, named = {str(ref.source) for ref in slides}, {ref.name: ref for ref in slides}
    for failure in (result for result in stored_results(root) if result.status == FAILED):
        folder, ref = ResultFolder(root, failure.slide), named.get(failure.slide)
        others = [source for source in failure.named_in if source not in given]
        if ref and (str(ref.path) == failure.path or failure.earlier):
            continue  # It is tried again.
        with suppress(OutputError):  # Another user's failure must not hold up the run.
            if (failure.named_in and not others) or _is_mended(failure, others, slides):
                folder.remove()
            elif ref and others and ref.patient != failure.patient:  # It would be replaced by a stranger.
                folder.rename(side_name(failure.slide, failure.path))
            elif others != failure.named_in:
                with folder.locked():
                    folder.replace_result(replace(failure, named_in=others))


def match_results(root: Path, slides: Mapping[SlideRef, Contents]) -> None:
    """Under the output folder's lock, so that of several runs that start together only one moves anything."""
    if root.is_dir():
        clear_abandoned(root)
        adopt_reviews(root)
        with writing_in(root), FolderLock(root):
            _follow(root, find_renames(root, slides))
            _clear_failures(root, slides)
