"""Many slides at once: enough under way to keep the workers busy, each under its own lock."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from gpuroi.errors import OutputError
from gpuroi.jobs.predict.one_slide import SlideRun, TileSize
from gpuroi.jobs.predict.resume import SlideJob
from gpuroi.jobs.predict.tiling import Workload
from gpuroi.measuring.measurements import class_areas
from gpuroi.results.folder import LOCK_POLL_SECONDS
from gpuroi.results.result import FAILED, NO_TISSUE, Result
from gpuroi.runtime.pool import WorkerPool
from gpuroi.runtime.progress import Advance, track
from gpuroi.runtime.workers import likely_tiles
from gpuroi.settings.ihc import AREA

_MOST_SLIDES_UNDER_WAY = 32
_log = logging.getLogger("gpuroi")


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


def _announce(result: Result) -> None:
    if result.status == FAILED:
        _log.error("%s", result.error)
    elif result.status == NO_TISSUE:
        _log.info("%s: no tissue", result.slide)
    else:
        _log.info("%s: %s", result.slide, "; ".join([*_areas(result), *_scores(result), *result.flags]))


class _Batch:
    def __init__(self, jobs: Sequence[SlideJob], workers: WorkerPool) -> None:
        self._workers = workers
        run, model = jobs[0].request.run, jobs[0].request.model
        self._may_double = bool(workers.is_roomy and not run.tile_size and model and model.may_double_tiles)
        self._tile_size = TileSize(run.tile_px * (1 + self._may_double))
        self.tiles = {job: likely_tiles(job.ref.path) for job in jobs}
        self._waiting = deque(jobs)
        self._tiles_left: dict[SlideJob, float] = dict(self.tiles)
        self._running: dict[Future[Result], SlideJob] = {}
        self.results: dict[SlideJob, Result] = {}

    def _has_room(self) -> bool:
        """Slides overlap, so that one's tiles run while another is surveyed or finished."""
        slots = self._workers.slots
        load = sum(min(self._tiles_left[job], slots) for job in self._running.values())
        return load < 2 * slots and len(self._running) < _MOST_SLIDES_UNDER_WAY

    def _workload(self, job: SlideJob) -> Workload | None:
        if not self._may_double:
            return None
        later = sum(map(self.tiles.__getitem__, self._waiting))
        return Workload(max(1, self._workers.slots // 2), later * job.request.run.tile_px**2)

    def _lead(self, job: SlideJob, workload: Workload | None, advance: Advance) -> Result:
        def spend(share: float) -> None:
            self._tiles_left[job] -= share * self.tiles[job]
            advance(share * self.tiles[job])

        try:
            return SlideRun(job, self._workers, self._tile_size, workload, spend)()
        finally:
            job.folder.unlock()

    def _start_slides(self, threads: ThreadPoolExecutor, advance: Advance) -> None:
        """A slide that another run holds goes to the back. If that run dies, this one takes over."""
        for _ in range(len(self._waiting)):
            if not self._has_room():
                return
            job = self._waiting.popleft()
            try:
                if job.folder.try_lock():
                    self._running[threads.submit(self._lead, job, self._workload(job), advance)] = job
                else:
                    self._waiting.append(job)
            except OutputError as error:
                self._finish(job, Result(job.ref.name, str(job.ref.path), error=str(error)))

    def _finish(self, job: SlideJob, result: Result) -> None:
        self.results[job] = result
        _announce(result)

    def run(self, threads: ThreadPoolExecutor, advance: Advance) -> None:
        has_said_so = False
        while self._waiting or self._running:
            self._start_slides(threads, advance)
            if self._waiting and not self._running:
                if not has_said_so:
                    _log.info("Waiting for another run, which is at work on %s.", self._waiting[0].ref.name)
                has_said_so = True
                time.sleep(LOCK_POLL_SECONDS)
            for future in wait(self._running, LOCK_POLL_SECONDS, FIRST_COMPLETED).done:
                self._finish(self._running.pop(future), future.result())


def run_batch(jobs: Sequence[SlideJob], workers: WorkerPool) -> dict[SlideJob, Result]:
    batch, title = _Batch(jobs, workers), "Predicting" if jobs[0].request.model else "Measuring"
    with (
        track(title, sum(batch.tiles.values())) as advance,
        ThreadPoolExecutor(_MOST_SLIDES_UNDER_WAY, thread_name_prefix="gpuroi-slide") as threads,
    ):
        try:
            batch.run(threads, advance)
        except BaseException:
            workers.stopping = True
            raise
    return batch.results
