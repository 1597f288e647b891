"""`gpuroi predict`; `gpuroi measure`, which is the same without a model; and repeating a folder's calls."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import fields
from os import PathLike
from pathlib import Path
from threading import Timer
from typing import Any, NamedTuple

from gpuroi.errors import ClusterLostError, GpuroiError, InputError, UsageError, worded
from gpuroi.files.atomic import write_atomically
from gpuroi.files.keeping import replacing_in
from gpuroi.jobs.predict.client import run_batch
from gpuroi.jobs.predict.identity import contents_of, find_renames, match_results, warn_of_second_scans
from gpuroi.jobs.predict.plan import checked_scale
from gpuroi.jobs.predict.request import Request
from gpuroi.jobs.predict.resume import SlideJob, describe_failure
from gpuroi.jobs.predict.stain_check import try_stain
from gpuroi.jobs.predict.teaching import warn_of_untaught_tumor
from gpuroi.measuring.regions import RegionFiles, find_region_files, found_cores, load_regions
from gpuroi.models.base import Model
from gpuroi.models.model_file import load_model, model_bytes, with_encoder_folder
from gpuroi.ops.arrays import Device
from gpuroi.results.check.figures import Figures, check_lines
from gpuroi.results.folder import ResultFolder, kept_model
from gpuroi.results.overview import check_writable, write_overview
from gpuroi.results.report.page import prepare_predictions_page
from gpuroi.results.result import FAILED, Result, read_result, stored_results
from gpuroi.runtime.pool import WorkerPool
from gpuroi.runtime.workers import open_workers
from gpuroi.settings.fields import Paths
from gpuroi.settings.ihc import IhcOptions
from gpuroi.settings.run import ExportOptions, OutputOptions, RegionOptions, RunOptions, split_options
from gpuroi.slides.finding import SlideRef, find_slides, pixel_size
from gpuroi.slides.opening import SlideInfo, open_slide

_Results = list[dict[str, Any]]
_SETTINGS = RunOptions, OutputOptions, ExportOptions, RegionOptions, IhcOptions
_FINGERPRINT_THREADS = 8
_FIRST_TASKS_SECONDS = 0.1
"""By then the client has handed them out, and has time to spare."""
_log = logging.getLogger("gpuroi")


def predict(slides: Paths, model: Model | Path | str, output: Path | str, **options: Any) -> _Results:
    """Outline the tumor in slides, and write the results, a summary and a report to a folder.

    Slides that are finished there already are skipped. A slide that fails raises nothing: see its result."""
    request = request_for(model, options)
    return run_request(request, _found(request, slides, output), output)


def request_for(model: Model | Path | str, options: dict[str, Any]) -> Request:
    encoder_folder = options.pop("encoder_folder", None)
    settings = split_options(options, *_SETTINGS)
    return Request(loaded(model, encoder_folder, settings[0]), *settings)


def measure(slides: Paths, output: Path | str, **options: Any) -> _Results:
    """Like `predict` without a model: the tissue, its cores or regions, and their IHC scores.

    Exports are of the tissue.
    """
    request = Request(None, *split_options(options, *_SETTINGS))
    return run_request(request, _found(request, slides, output), output)


def _found(request: Request, slides: Paths, output: Path | str) -> list[SlideRef]:
    refs, skipped = find_slides(slides, exclude=[output])
    if request.run.dry_run:
        for path, reason in skipped:
            _log.info("Skipped %s: %s", path, reason)
    elif skipped:
        _log.info(worded("Ignoring %d other files or folders; {dry_run=True} lists them.", len(skipped)))
    return refs


def _write_folder_files(folder: Path, model: Model | None) -> Figures | None:
    if model and folder.is_dir() and not kept_model(folder, model.hash).exists():
        with replacing_in(folder) as replacement:
            write_atomically(kept_model(replacement.staged, model.hash), model_bytes(model))
    return write_overview(folder)


def run_request(request: Request, refs: Sequence[SlideRef], output: Path | str) -> _Results:
    folder = Path(output).absolute()
    if request.run.dry_run:
        return [result.as_dict() for result in _dry_run(request, refs, folder)]
    try:
        results = predict_slides(request, refs, folder)
    except (KeyboardInterrupt, SystemExit, ClusterLostError):
        with suppress(GpuroiError):
            _write_folder_files(folder, request.model)
        raise
    figures = _write_folder_files(folder, request.model)
    warn_of_second_scans(folder, results)
    for line in check_lines(figures) if figures and request.model else ():
        _log.info("%s", line)
    counts = [f"{count} {status}" for status, count in Counter(result.status for result in results).items()]
    _log.info("%s. The results are in %s", ", ".join(counts), output)
    warn_of_untaught_tumor(request, refs, results, folder)
    return [result.as_dict() for result in results]


def loaded(model: Model | PathLike[str] | str, encoder_folder: Path | None, run: RunOptions) -> Model:
    """With all that it needs at hand. A dry run downloads nothing."""
    model = with_encoder_folder(model if isinstance(model, Model) else load_model(model), encoder_folder)
    model.find_encoders(download=not run.dry_run)
    return model


def _check_apart(refs: Sequence[SlideRef], folder: Path) -> None:
    """A folder that holds a result is no longer searched for slides."""
    taken = set()
    for ref in refs:
        path = ref.path.parent.resolve() / ref.path.name
        taken |= {path.with_suffix("") if path.suffix.lower() == ".mrxs" else path, *path.parents}
    for ref in refs:
        if (own := folder.resolve() / ref.name) in taken:
            raise UsageError(
                f"{own}: it holds a slide, so it cannot hold results too", "choose another {output=}"
            )


def _check_unpredicted(refs: Sequence[SlideRef], folder: Path) -> None:
    for ref in refs:
        if (earlier := read_result(folder / ref.name)) and earlier.model and earlier.status != FAILED:
            raise UsageError(
                f"{folder / ref.name}: it holds a prediction, which measuring without a model would replace",
                "choose another {output=}",
            )


def _jobs(request: Request, refs: Sequence[SlideRef], folder: Path) -> list[SlideJob]:
    """One for each slide. Unless it is a dry run, the folder's results are first matched to the slides."""
    check_writable(folder)
    _check_apart(refs, folder)
    regions = find_region_files(refs, request.regions)
    with ThreadPoolExecutor(_FINGERPRINT_THREADS) as threads:
        contents = dict(zip(refs, threads.map(contents_of, (ref.path for ref in refs)), strict=True))
        if not request.run.dry_run:
            match_results(folder, contents)
        if not request.model:
            _check_unpredicted(refs, folder)
        jobs = [(request, ref, contents[ref], folder, regions.get(ref.name)) for ref in refs]
        return list(threads.map(lambda given: SlideJob(*given), jobs))


def predict_slides(
    request: Request, refs: Sequence[SlideRef], folder: Path, workers: WorkerPool | None = None
) -> list[Result]:
    """Each slide's files and result, without the folder's summary and report."""
    jobs = _jobs(request, refs, folder)
    results = {job.ref.name: result for job in jobs if (result := job.finished_result())}
    if results:
        _log.info("Skipping %d of %d slides, which are finished already.", len(results), len(jobs))
    if left := [job for job in jobs if job.ref.name not in results]:
        # A batch keeps its workers even for one last slide, which may be the one that crashes its reader.
        paths, isolate = [job.ref.path for job in left], len(jobs) > 1
        settings = request.model and request.model.settings
        with nullcontext(workers) if workers else open_workers(request.run, paths, settings, isolate) as pool:
            (preparing := Timer(_FIRST_TASKS_SECONDS, prepare_predictions_page)).start()
            try:
                results |= run_batch(left, pool)
            finally:
                preparing.cancel()
    return [results[job.ref.name] for job in jobs]


def check_slide(asked: tuple[Request, SlideRef, RegionFiles | None], _device: Device) -> SlideInfo:
    request, ref, files = asked
    with open_slide(ref.path, request.run.reader) as slide:
        checked_scale(request, ref, slide.info)
        try_stain(request, ref)
        if files:
            mpp, _ = pixel_size(ref, slide.info, request.run.mpp)
            load_regions(slide, found_cores(slide, mpp, files), files)
        return slide.info


def _dry_run(request: Request, refs: Sequence[SlideRef], folder: Path) -> list[Result]:
    jobs, failures = _jobs(request, refs, folder), []
    renames = find_renames(folder, {job.ref: job.contents for job in jobs}, stored_results(folder))
    old_names = {ref: name for name, ref in renames.items()}
    with open_workers(request.run, [job.ref.path for job in jobs]) as workers:
        for job in jobs:
            earlier = None if job.ref.name in renames else job.folder.read()
            try:
                job.check_can_replace(earlier)
                info = workers.run(check_slide, (request, job.ref, job.regions))
            except (InputError, UsageError) as error:
                _log.error("%s", cause := describe_failure(job.ref, error))
                failures.append(Result(job.ref.name, str(job.ref.path), error=cause))
                continue
            mpp, source = pixel_size(job.ref, info, request.run.mpp, aloud=True)
            size = f"{mpp:g} µm/px (from the {source})" if mpp else "no pixel size"
            old_name = old_names.get(job.ref)
            work = f"renamed from {old_name}" if old_name else job.work_left(earlier).value
            work = work if request.model else work.replace("predict", "measure")
            _log.info("%s: %d × %d px, %s, %s", job.ref.path, info.width, info.height, size, work)
    _log.info("Dry run: nothing was written, and %d of %d slides would fail.", len(failures), len(jobs))
    return failures


class Call(NamedTuple):
    """A call that made some of a folder's results, so that another model can predict the same."""

    slides: list[SlideRef]
    options: dict[str, Any]
    """Keywords of `predict`."""


def _input_file(stored: str, result: Result, folder: Path) -> Path:
    """Earlier releases stored the path as it was typed, in a working folder that is no longer known."""
    bases = Path.cwd(), *folder.parents, *Path(result.path).parents
    if found := next(filter(Path.exists, (base / stored for base in bases)), None):
        return found
    raise UsageError(
        f"{stored}: {result.slide} was measured with it, and it is not there; "
        "put it back, or predict again with its new place"
    )


def _options(result: Result, folder: Path) -> dict[str, Any]:
    known = {declared.name for settings in _SETTINGS for declared in fields(settings)}
    options = {name: value for name, value in result.settings.items() if name in known}
    if result.model and options["threshold"] == result.model["threshold"]:
        del options["threshold"]
    if result.mpp_source == "option":
        options["mpp"] = result.mpp
    for name in filter(options.get, ("regions", "tma_map")):
        options[name] = _input_file(options[name], result, folder)
    return options


def earlier_calls(folder: Path, results: Iterable[Result], slides: Sequence[Path | str] = ()) -> list[Call]:
    """The calls of `predict` that give those of `results` that a model has finished.

    `slides` says where the slides are now, if they have moved or have other names.
    """
    folder = folder.absolute()
    given = [(ref, contents_of(ref.path)) for ref in find_slides(slides, [folder])[0]] if slides else []
    calls: dict[str, Call] = {}
    for result in (result for result in results if result.model and result.status != FAILED):
        same = [ref for ref, contents in given if contents == result.contents]
        last = SlideRef(Path(ResultFolder(folder, result.slide).last_seen(result)), result.slide)
        ref = min(same, key=lambda ref: ref.name != result.slide, default=last)
        listed_mpp = result.mpp if result.mpp_source == "list" else None
        options = _options(result, folder)
        has_own_file = any(isinstance(value, Path) and value.is_file() for value in options.values())
        key = json.dumps([options, has_own_file and ref.name], default=str, sort_keys=True)
        calls.setdefault(key, Call([], options)).slides.append(
            SlideRef(ref.path, ref.name, listed_mpp, patient=result.patient, marker=result.marker)
        )
    return list(calls.values())


def predict_again(calls: Iterable[Call], model: Model, folder: Path, **run: Any) -> list[dict[str, Any]]:
    """`run` has the options that shape no result, such as `device` and `workers`."""
    results = []
    for slides, options in calls:
        results += run_request(request_for(model, run | options), slides, folder)
    return results
