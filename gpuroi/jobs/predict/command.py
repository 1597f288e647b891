"""`gpuroi predict`, and `gpuroi measure`, which is the same without a model."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from os import PathLike
from pathlib import Path
from threading import Timer
from typing import Any

from gpuroi.errors import ClusterLostError, GpuroiError, InputError, UsageError
from gpuroi.jobs.predict.batch import run_batch
from gpuroi.jobs.predict.one_slide import describe_failure
from gpuroi.jobs.predict.plan import checked_scale
from gpuroi.jobs.predict.request import Request
from gpuroi.jobs.predict.resume import SlideJob, Work
from gpuroi.jobs.predict.stain_check import try_stain
from gpuroi.measuring.region_files import RegionFiles, find_region_files, found_cores, load_regions
from gpuroi.models.base import Model
from gpuroi.models.model_file import load_model, with_encoder_folder
from gpuroi.ops.arrays import Device
from gpuroi.results.folder import ResultFolder
from gpuroi.results.overview import adopt_overview, check_writable, write_overview
from gpuroi.results.report.predictions import prepare_predictions_page
from gpuroi.results.result import FAILED, Result, read_result
from gpuroi.runtime.pool import WorkerPool
from gpuroi.runtime.workers import open_workers
from gpuroi.settings.exports import ExportOptions
from gpuroi.settings.ihc import IhcOptions
from gpuroi.settings.regions import RegionOptions
from gpuroi.settings.run import OutputOptions, RunOptions, split_options
from gpuroi.slides.finding import Skipped, SlideRef, find_slides, pixel_size
from gpuroi.slides.opening import SlideInfo, open_slide

_SETTINGS = RunOptions, OutputOptions, ExportOptions, RegionOptions, IhcOptions
_FINGERPRINT_THREADS = 8
_FIRST_TASKS_SECONDS = 0.1
"""By then the client has handed them out, and has time to spare."""
_log = logging.getLogger("gpuroi")


def predict(
    slides: Iterable[str | PathLike[str]] | str | PathLike[str],
    model: Model | str | PathLike[str],
    output: str | PathLike[str],
    **options: Any,
) -> list[dict[str, Any]]:
    """Outline the tumor in slides, and write the results, a summary and a report to a folder.

    Slides that are finished there already are skipped. A slide that fails raises nothing: see its result."""
    encoder_folder = options.pop("encoder_folder", None)
    settings = split_options(options, *_SETTINGS)
    return _run(Request(loaded(model, encoder_folder, settings[0]), *settings), slides, output)


def measure(
    slides: Iterable[str | PathLike[str]] | str | PathLike[str], output: str | PathLike[str], **options: Any
) -> list[dict[str, Any]]:
    """Like `predict` without a model: the tissue, its cores or regions, and their IHC scores.

    Exports are of the tissue.
    """
    return _run(Request(None, *split_options(options, *_SETTINGS)), slides, output)


def _run(
    request: Request, slides: Iterable[str | PathLike[str]] | str | PathLike[str], output: str | PathLike[str]
) -> list[dict[str, Any]]:
    folder = Path(output).absolute()
    paths = [Path(slides)] if isinstance(slides, str | PathLike) else list(map(Path, slides))
    refs, skipped = find_slides(paths, exclude=[folder])
    if request.run.dry_run:
        return [result.as_dict() for result in _dry_run(_jobs(request, refs, folder), skipped)]
    if skipped:
        _log.info("Passing over %d other files or folders; --dry-run lists them.", len(skipped))
    try:
        results = predict_slides(request, refs, folder)
    except (KeyboardInterrupt, SystemExit, ClusterLostError):
        with suppress(GpuroiError):
            write_overview(folder)
        raise
    write_overview(folder)
    counts = Counter(result.status for result in results)
    _log.info(
        "%s. The results are in %s",
        ", ".join(f"{count} {status}" for status, count in counts.items()),
        output,
    )
    return [result.as_dict() for result in results]


def loaded(model: Model | str | PathLike[str], encoder_folder: Path | None, run: RunOptions) -> Model:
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
            raise UsageError(f"{own}: it holds a slide, so it cannot hold results too; choose another -o")


def _check_unpredicted(refs: Sequence[SlideRef], folder: Path) -> None:
    for ref in refs:
        if (earlier := read_result(folder / ref.name)) and earlier.model and earlier.status != FAILED:
            raise UsageError(
                f"{folder / ref.name}: it holds a prediction, which measuring without a model would replace; "
                "choose another -o"
            )


def _jobs(request: Request, refs: Sequence[SlideRef], folder: Path) -> list[SlideJob]:
    _check_apart(refs, folder)
    if not request.model:
        _check_unpredicted(refs, folder)
    region_files = find_region_files(refs, request.regions)

    def job_for(ref: SlideRef) -> SlideJob:
        return SlideJob(request, ref, ResultFolder(folder, ref.name), region_files.get(ref.name))

    threads = ThreadPoolExecutor(_FINGERPRINT_THREADS)
    try:
        return list(threads.map(job_for, refs))
    finally:
        threads.shutdown(cancel_futures=True)


def predict_slides(
    request: Request, refs: Sequence[SlideRef], folder: Path, workers: WorkerPool | None = None
) -> list[Result]:
    """Each slide's files and result, without the folder's summary and report."""
    check_writable(folder)
    jobs = _jobs(request, refs, folder)
    adopt_overview(folder)
    results = {}
    for job in jobs:
        earlier = job.folder.read()
        if earlier and job.work_left(earlier) is Work.NONE and job.brought_up_to_date(earlier) == earlier:
            results[job] = earlier
            job.note_if_moved(earlier)
    if results:
        _log.info("Skipping %d of %d slides, which are finished already.", len(results), len(jobs))
    if left := [job for job in jobs if job not in results]:
        # A batch keeps its workers even for one last slide, which may be the one that crashes its reader.
        paths = [job.ref.path for job in left]
        with (
            nullcontext(workers)
            if workers
            else open_workers(
                request.run, paths, request.model and request.model.settings, isolate=len(jobs) > 1
            ) as pool
        ):
            (preparing := Timer(_FIRST_TASKS_SECONDS, prepare_predictions_page)).start()
            try:
                results |= run_batch(left, pool)
            finally:
                preparing.cancel()
    return [results[job] for job in jobs]


def check_slide(asked: tuple[Request, SlideRef, RegionFiles | None], _device: Device) -> SlideInfo:
    request, ref, files = asked
    with open_slide(ref.path, request.run.reader) as slide:
        checked_scale(request, ref, slide.info)
        try_stain(request, ref)
        if files:
            load_regions(
                slide, found_cores(slide, pixel_size(ref, slide.info, request.run.mpp)[0], files), files
            )
        return slide.info


def _dry_run(jobs: Sequence[SlideJob], skipped: Sequence[Skipped]) -> list[Result]:
    request, failures = jobs[0].request, []
    check_writable(jobs[0].folder.root)
    for path, reason in skipped:
        _log.info("Skipped %s: %s", path, reason)
    with open_workers(request.run, [job.ref.path for job in jobs]) as workers:
        for job in jobs:
            try:
                job.check_can_replace(earlier := job.folder.read())
                info = workers.run(check_slide, (request, job.ref, job.regions))
            except (InputError, UsageError) as error:
                failures.append(
                    Result(job.ref.name, str(job.ref.path), error=describe_failure(job.ref, error))
                )
                _log.error("%s", failures[-1].error)
                continue
            mpp, source = pixel_size(job.ref, info, request.run.mpp, aloud=True)
            size = f"{mpp:g} µm/px (from the {source})" if mpp else "no pixel size"
            work = job.work_left(earlier).value
            work = work if request.model else work.replace("predict", "measure")
            _log.info("%s: %d × %d px, %s, %s", job.ref.path, info.width, info.height, size, work)
    _log.info("Dry run: nothing was written, and %d of %d slides would fail.", len(failures), len(jobs))
    return failures
