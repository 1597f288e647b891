"""The client's part: a thread for each slide under way holds its lock, hands out its tasks and commits it.

Enough slides are under way to keep the workers busy. The client touches no pixel and no outline.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from typing import Any

from gpuroi.box import Box
from gpuroi.errors import ClusterLostError, DeviceError, EncoderError, InputError, OutputError, worded
from gpuroi.jobs.predict.finish import FinishTask, finish_into
from gpuroi.jobs.predict.ihc_tile import Dab
from gpuroi.jobs.predict.plan import PlanTask, SlidePlan, Workload, plan_slide
from gpuroi.jobs.predict.resume import USE_LESS, SlideJob, Work
from gpuroi.jobs.predict.tile import TileTask, predict_tile
from gpuroi.measuring.areas import class_areas
from gpuroi.measuring.doubts import focus_step_px
from gpuroi.results.folder import LOCK_POLL_SECONDS
from gpuroi.results.probability import ProbabilityMap, stored_maps
from gpuroi.results.result import FAILED, NO_TISSUE, Manifest, Result
from gpuroi.runtime.pool import TaskHandle, WorkerPool
from gpuroi.runtime.progress import Advance, track
from gpuroi.runtime.workers import likely_tiles
from gpuroi.settings.ihc import AREA
from gpuroi.settings.run import TILE_STEP_PX
from gpuroi.slides.finding import pixel_size

_SHARE_OF_THE_TILES = 0.97
_SMALL_TILE_PX = 1024
_MOST_SLIDES_UNDER_WAY = 32
_log = logging.getLogger("gpuroi")


class SlideRun:
    def __init__(self, job: SlideJob, batch: "_Batch") -> None:
        self._job, self._request, self._batch, self._workers = job, job.request, batch, batch.workers
        self._workload, self._started = batch.workload(job.request.run.tile_px), time.monotonic()
        self.tiles_left: float = batch.tiles[job]
        described = job.request.described()
        self._result = Result(job.ref.name, str(job.ref.path), manifest=Manifest(job.keys), **described)

    def __call__(self) -> Result:
        """Do what is left of the slide, and unlock it. Whatever goes wrong with it becomes its result."""
        job = self._job
        try:
            job.folder.recover()
            earlier = job.folder.read()
            self._result = replace(self._result, **job.patient_and_marker(earlier))
            work = job.work_left(earlier)
            if earlier and work is Work.NONE:
                if (result := job.brought_up_to_date(earlier)) != earlier:
                    job.folder.replace_result(result)
                job.note_place_and_date(result)
                return result
            job.check_can_replace(earlier)
            if earlier and earlier.ihc and not self._request.ihc.ihc:
                _log.warning(
                    worded(
                        "%s: it is predicted again without {ihc=}, so it loses its IHC scores", job.ref.name
                    )
                )
            return self._predict(None if work is Work.ALL else earlier, work)
        except (ClusterLostError, DeviceError, EncoderError):
            raise
        except Exception as error:
            self._workers.check_running()
            return job.record_failure(self._timed(self._result), error)
        finally:
            job.bytes.stop_reading()
            job.folder.unlock()
            self._advance(self.tiles_left)

    def _advance(self, tiles: float) -> None:
        self.tiles_left -= tiles
        self._batch.advance(tiles)

    def _timed(self, result: Result) -> Result:
        return replace(result, seconds=round(time.monotonic() - self._started, 2))

    def _predict(self, reused: Result | None, work: Work) -> Result:
        """`reused` is an earlier result whose probabilities still hold."""
        job, request = self._job, self._request
        if not reused:
            job.bytes.start_reading()
        kept = job.kept_files(reused) if reused else {}
        ihc = reused.ihc if reused and work is Work.OUTLINES else None
        task = PlanTask(request, job.ref, job.regions, kept, ihc, self._workload)
        plan = self._workers.run(plan_slide, task)
        info = plan.survey.info
        mpp, source = pixel_size(job.ref, info, request.run.mpp, aloud=True)
        self._result = replace(self._result, width=info.width, height=info.height, mpp=mpp, mpp_source=source)
        result = replace(self._result, reader=info.reader, plane=info.plane, bounds_offset=info.bounds_offset)
        result = replace(result, colors=info.colors)
        result = replace(result, scale=plan.canvas.scale * request.map_step_px, stain=plan.stain.name)
        result = result.flagged(*plan.stain.flags)
        if reused:
            result = replace(result, unfamiliar=reused.unfamiliar, out_of_focus=reused.out_of_focus)
            result = replace(result, device=reused.device, pictures=reused.pictures)
        tile_of = partial(self._tile, plan, stored_maps(job.folder.path, request.classes) if reused else None)
        finish, interiors = FinishTask(request, plan, result, kept), plan.interiors
        is_small = len(interiors) == 1 and max(interiors[0].shape) <= min(_SMALL_TILE_PX, self._batch.tile_px)
        if is_small and not request.run.scheduler:
            try:
                return self._commit(finish._replace(own_tiles=[tile_of(*interiors)]), reused)
            except MemoryError as error:
                self._shrink_tiles(error, interiors[0])
        return self._commit(finish, reused, *self._tiles(interiors, tile_of))

    def _commit(self, task: FinishTask, reused: Result | None, *tiles: TaskHandle[Any]) -> Result:
        with self._job.folder.staging() as root:
            result = finish_into(root, task, self._workers, *tiles)
            result = self._timed(replace(result, manifest=self._job.with_kept_files(result.manifest, reused)))
            self._job.folder.commit(result)
        self._job.note_place_and_date(result)
        return result

    def _shrink_tiles(self, error: MemoryError, interior: Box) -> None:
        """After memory has run out once, all of the batch's slides take smaller tiles."""
        if self._request.chunk_px:  # Chunks are part of the method.
            raise error
        steps = max(interior.in_cells(TILE_STEP_PX).shape)
        if steps == 1:
            raise InputError("memory ran out even for the smallest tile", USE_LESS)
        if (smaller := -(-steps // 2) * TILE_STEP_PX) < self._batch.tile_px:
            self._batch.tile_px = smaller
            _log.warning("memory ran out; going on with tiles of %d px", smaller)

    def _stored_dab(self, plan: SlidePlan, interior: Box) -> Dab | Callable[[], Dab] | None:
        """This machine's workers read it themselves, since a task stays in memory until its slide ends."""
        if not plan.ihc or plan.ihc.calibration:
            return None
        read = partial(plan.ihc.stored, self._job.folder.path, plan.canvas, interior)
        return read() if self._request.run.scheduler else read

    def _tile(self, plan: SlidePlan, stored: list[ProbabilityMap] | None, interior: Box) -> TileTask:
        request, step = self._request, focus_step_px(plan.survey.mpp, plan.canvas.scale)
        box = interior.in_cells(request.map_step_px)
        blocks = None if stored is None else [plane.blocks(box) for plane in stored]
        dab = self._stored_dab(plan, interior)
        return TileTask(request.model, plan.canvas, request.level, interior, blocks, step, plan.ihc, dab)

    def _tiles(self, interiors: list[Box], tile_of: Callable[[Box], TileTask]) -> Iterator[TaskHandle[Any]]:
        batch, waiting, is_chunked = self._batch, deque(interiors), bool(self._request.chunk_px)
        tiles_per_px = _SHARE_OF_THE_TILES * self.tiles_left / max(1, sum(box.area for box in waiting))

        def tasks() -> Iterator[TileTask]:
            while waiting:
                interior = waiting.popleft()
                if not is_chunked and max(interior.aligned(TILE_STEP_PX).shape) > batch.tile_px:
                    waiting.extendleft(interior.tiles(batch.tile_px))
                else:
                    yield tile_of(interior)

        while waiting:
            for tile in self._workers.start_each(predict_tile, tasks()):
                interior = tile.item.interior
                try:
                    self._workers.wait(tile)
                except MemoryError as error:
                    self._shrink_tiles(error, interior)
                    waiting.appendleft(interior)
                else:
                    self._advance(tiles_per_px * interior.area)
                    yield tile


def _areas(result: Result) -> list[str]:
    if not result.model:
        area = f"{result.tissue_area_mm2:.3g} mm²" if result.mpp else f"{result.tissue_area_px:,.0f} px"
        return [f"{area} of tissue"]
    return [
        f"{own['fraction'] or 0:.1%} {name}" + (f", {own['area_mm2']:.3g} mm²" if result.mpp else "")
        for name, own in class_areas(result.measured).items()
    ]


def _scores(result: Result) -> list[str]:
    if not (ihc := result.ihc) or ihc["note"]:
        return []
    where = ihc["inside"].lower()
    if ihc["mode"] == AREA:
        return [f"{ihc['positive_area_fraction']:.1%} of the {where} positive"]
    cells = f"{ihc['positive'] + ihc['negative']:,} cells in the {where}"
    return [f"{ihc['percent_positive']:.1f}% positive of {cells}, H-score {ihc['h_score']:.0f}"]


class _Batch:
    def __init__(self, tiles: dict[SlideJob, int], workers: WorkerPool, advance: Advance) -> None:
        """`tiles` has the slides, with how many tiles each is likely to have."""
        self.tiles, self.workers, self.advance, self._waiting = tiles, workers, advance, deque(tiles)
        run, model = self._waiting[0].request.run, self._waiting[0].request.model
        self._may_double = bool(workers.is_roomy and not run.tile_size and model and model.may_double_tiles)
        self.tile_px = run.tile_px * (1 + self._may_double)
        self._running: dict[Future[Result], SlideRun] = {}
        self._results: dict[str, Result] = {}

    def _has_room(self) -> bool:
        """Slides overlap, so that one's tiles run while another is surveyed or finished."""
        slots = self.workers.slots
        load = sum(min(run.tiles_left, slots) for run in self._running.values())
        return load < 2 * slots and len(self._running) < _MOST_SLIDES_UNDER_WAY

    def workload(self, tile_px: int) -> Workload | None:
        if not self._may_double:
            return None
        later = sum(map(self.tiles.__getitem__, self._waiting))
        return Workload(max(1, self.workers.slots // 2), later * tile_px**2)

    def _start_slides(self, threads: ThreadPoolExecutor) -> None:
        """A slide that another run holds goes to the back. If that run dies, this one takes over."""
        for _ in range(len(self._waiting)):
            if not self._has_room():
                return
            job = self._waiting.popleft()
            try:
                if job.folder.try_lock():
                    run = SlideRun(job, self)
                    self._running[threads.submit(run)] = run
                else:
                    self._waiting.append(job)
            except OutputError as error:
                self._finish(Result(job.ref.name, str(job.ref.path), error=str(error)))

    def _finish(self, result: Result) -> None:
        self._results[result.slide] = result
        if result.status == FAILED:
            _log.error("%s", result.error)
        elif result.status == NO_TISSUE:
            _log.info("%s: no tissue", result.slide)
        else:
            _log.info("%s: %s", result.slide, "; ".join([*_areas(result), *_scores(result), *result.flags]))

    def run(self, threads: ThreadPoolExecutor) -> dict[str, Result]:
        has_said_so = False
        while self._waiting or self._running:
            self._start_slides(threads)
            if self._waiting and not self._running:
                if not has_said_so:
                    _log.info("Waiting for another run, which is at work on %s.", self._waiting[0].ref.name)
                has_said_so = True
                time.sleep(LOCK_POLL_SECONDS)
            for future in wait(self._running, LOCK_POLL_SECONDS, FIRST_COMPLETED).done:
                del self._running[future]
                self._finish(future.result())
        return self._results


def run_batch(jobs: Sequence[SlideJob], workers: WorkerPool) -> dict[str, Result]:
    """Each slide's result, by its name."""
    tiles = {job: likely_tiles(job.ref.path) for job in jobs}
    with (
        track("Predicting" if jobs[0].request.model else "Measuring", sum(tiles.values())) as advance,
        ThreadPoolExecutor(_MOST_SLIDES_UNDER_WAY, thread_name_prefix="gpuroi-slide") as threads,
    ):
        try:
            return _Batch(tiles, workers, advance).run(threads)
        except BaseException:
            workers.stopping = True
            raise
