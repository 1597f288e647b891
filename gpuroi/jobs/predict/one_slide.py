"""One slide's way through the workers, led by a thread of the client that holds the slide's lock.

The client hands out the survey, the tiles and the finish, and commits the files. It touches no pixel and no
outline.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Final

from gpuroi.box import Box
from gpuroi.errors import (
    ClusterLostError,
    DeviceError,
    EncoderError,
    GpuroiError,
    InputError,
    OutputError,
    UnfamiliarError,
    changed,
    worded,
)
from gpuroi.jobs.predict.delivery import HANDED_BACK_BYTES, Delivery, finish_and_deliver, hand_back
from gpuroi.jobs.predict.finish import Finished, FinishTask, finish_slide
from gpuroi.jobs.predict.ihc_tile import Dab
from gpuroi.jobs.predict.plan import PlanTask, SlidePlan, plan_slide
from gpuroi.jobs.predict.resume import RERUN_FLAG, SlideJob, Work
from gpuroi.jobs.predict.stain_check import NotIhcError
from gpuroi.jobs.predict.tile import TileTask, predict_tile
from gpuroi.jobs.predict.tiling import Workload
from gpuroi.measuring.focus import focus_step_px
from gpuroi.results.folder import ResultFolder, side_name
from gpuroi.results.probability import ProbabilityMap, stored_maps
from gpuroi.results.result import FAILED, Manifest, Result
from gpuroi.runtime.pool import TaskHandle, WorkerPool
from gpuroi.runtime.progress import Advance
from gpuroi.runtime.spilled import SpilledResult
from gpuroi.settings.run import TILE_STEP_PX
from gpuroi.slides.finding import SlideRef, pixel_size

_SHARE_OF_THE_TILES = 0.97
_SMALL_TILE_PX = 1024
_USE_LESS: Final = "free some, or use fewer {workers=}"
_log = logging.getLogger("gpuroi")


@dataclass
class TileSize:
    """Shared by the slides of a batch, so that after memory has run out once they all take smaller tiles."""

    px: int

    def shrink_below(self, interior: Box) -> None:
        steps = max(interior.in_cells(TILE_STEP_PX).shape)
        if steps == 1:
            raise InputError("memory ran out even for the smallest tile", _USE_LESS)
        if (smaller := -(-steps // 2) * TILE_STEP_PX) < self.px:
            self.px = smaller
            _log.warning("memory ran out; going on with tiles of %d px", smaller)


class SlideRun:
    def __init__(
        self,
        job: SlideJob,
        workers: WorkerPool,
        tile_size: TileSize,
        workload: Workload | None,
        advance: Advance,
    ) -> None:
        self._workload = workload
        self._job, self._request, self._workers, self._tile_size = job, job.request, workers, tile_size
        self._advance, self._share_left, self._started = advance, 1.0, time.monotonic()
        self._result = Result(
            job.ref.name, str(job.ref.path), manifest=Manifest(job.keys), **job.request.described()
        )

    def __call__(self) -> Result:
        """Do what is left of the slide. Whatever goes wrong with it becomes its result."""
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
                    worded("%s: it is done anew without {ihc=}, so it loses its IHC scores", job.ref.name)
                )
            return self._predict(None if work is Work.ALL else earlier, work)
        except (ClusterLostError, DeviceError, EncoderError):
            raise
        except Exception as error:
            return self._failed(error, job.folder.read())
        finally:
            job.bytes.stop_reading()
            self._advance(self._share_left)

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
        result = replace(result, scale=plan.canvas.scale * request.map_step_px, stain=plan.stain.name)
        result = result.flagged(*plan.stain.flags)
        if reused:
            result = replace(result, unfamiliar=reused.unfamiliar, out_of_focus=reused.out_of_focus)
            result = replace(result, device=reused.device, pictures=reused.pictures)
        tile_of = partial(self._tile, plan, stored_maps(job.folder.path, request.classes) if reused else None)
        return self._finish(FinishTask(request, plan, result, kept), tile_of, reused)

    def _finish(self, task: FinishTask, tile_of: Callable[[Box], TileTask], reused: Result | None) -> Result:
        job, interiors, workers = self._job, task.plan.interiors, self._workers

        def committed(own: list[TileTask], *tiles: TaskHandle[SpilledResult]) -> Result:
            with job.folder.staging() as root:
                if self._request.run.scheduler:
                    result = self._receive(workers.start(finish_slide, task, *tiles), root)
                else:
                    result = workers.run(finish_and_deliver, Delivery(task, root, own), *tiles)
                result = self._timed(replace(result, manifest=job.with_kept_files(result.manifest, reused)))
                job.folder.commit(result)
            job.note_place_and_date(result)
            return result

        is_small = len(interiors) == 1 and max(interiors[0].shape) <= min(_SMALL_TILE_PX, self._tile_size.px)
        if is_small and not self._request.run.scheduler:
            try:
                return committed([tile_of(*interiors)])
            except MemoryError as error:
                self._shrink_after(error, interiors[0])
        return committed([], *self._tiles(interiors, tile_of))

    def _shrink_after(self, error: MemoryError, interior: Box) -> None:
        if self._request.chunk_px:  # Chunks are part of the method.
            raise error
        self._tile_size.shrink_below(interior)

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

    def _tiles(
        self, interiors: list[Box], tile_of: Callable[[Box], TileTask]
    ) -> Iterator[TaskHandle[SpilledResult]]:
        size, waiting, is_chunked = self._tile_size, deque(interiors), bool(self._request.chunk_px)
        share = _SHARE_OF_THE_TILES / max(1, sum(interior.area for interior in waiting))

        def tasks() -> Iterator[TileTask]:
            while waiting:
                interior = waiting.popleft()
                if not is_chunked and max(interior.in_cells(TILE_STEP_PX).shape) * TILE_STEP_PX > size.px:
                    waiting.extendleft(interior.tiles(size.px))
                else:
                    yield tile_of(interior)

        while waiting:
            for tile in self._workers.start_each(predict_tile, tasks()):
                interior = tile.item.interior
                try:
                    self._workers.wait(tile)
                except MemoryError as error:
                    self._shrink_after(error, interior)
                    waiting.appendleft(interior)
                else:
                    self._share_left -= share * interior.area
                    self._advance(share * interior.area)
                    yield tile

    def _receive(self, finished: TaskHandle[Finished], root: Path) -> Result:
        """A cluster's workers need not see the output folder, so their files come through here, in parts."""
        for start in count(0, HANDED_BACK_BYTES):
            result, parts = self._workers.run(hand_back, start, finished)
            for name, part in parts.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                with (root / name).open("ab") as file:
                    file.write(part)
            if start + HANDED_BACK_BYTES >= sum(record["bytes"] for record in result.manifest.files.values()):
                break
        return result

    def _failed(self, error: Exception, earlier: Result | None) -> Result:
        """Record the failure, as far as that takes nothing from an earlier result."""
        self._workers.check_running()
        job = self._job
        sources = {str(job.ref.source)} if job.ref.source else set()
        if earlier and earlier.path == self._result.path:
            sources.update(earlier.named_in)
        failed = replace(self._result, error=describe_failure(job.ref, error), named_in=sorted(sources))
        stored = failed = self._timed(failed)
        if job.is_name_taken(earlier):
            beside = ResultFolder(job.folder.root, side_name(failed.slide, failed.path))
            with suppress(OutputError), beside.locked():
                beside.replace_result(replace(failed, slide=beside.name))
            return failed
        if job.folder.is_being_replaced:
            return failed
        # A refusal holds for what the same model measured before.
        is_void = isinstance(error, UnfamiliarError) and earlier and earlier.model_hash == failed.model_hash
        if isinstance(error, NotIhcError):  # Its areas were never in doubt.
            is_void = bool(earlier and earlier.ihc)
        holds = earlier and not is_void and job.may_be_unchanged(earlier)
        if earlier and earlier.status != FAILED and holds:
            stored = replace(
                earlier.flagged(RERUN_FLAG), error=failed.error, **job.patient_and_marker(earlier)
            )
        elif earlier:
            last_good = earlier.earlier if earlier.status == FAILED else earlier.as_dict()
            stored = replace(failed, manifest=Manifest(job.keys, earlier.manifest.files), earlier=last_good)
            with suppress(OutputError):
                job.folder.withdraw(earlier)
        with suppress(OutputError):
            job.folder.replace_result(stored)
        return failed


def describe_failure(ref: SlideRef, error: Exception) -> str:
    text = changed(str(error), lambda said: " ".join(said.split()))
    if isinstance(error, MemoryError):
        text = "memory ran out; " + worded(_USE_LESS)
    elif not isinstance(error, GpuroiError):
        _log.debug("%s failed", ref.path, exc_info=error)
        text = f"unexpected {type(error).__name__}: {text}"
    is_named = isinstance(error, InputError | OutputError) and (
        ref.name in text[: max(0, text.find(": "))] or str(error).startswith(str(ref.path))
    )
    return text if is_named else f"{ref.path}: " + text
