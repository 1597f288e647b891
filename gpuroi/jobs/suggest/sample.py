"""A bounded sample of every slide's tissue, which is encoded once and then stays on disk."""

import logging
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from gpuroi.errors import InputError, UsageError
from gpuroi.files.cache import Cache, short_hash
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.labelled.window_choice import seed_for
from gpuroi.jobs.suggest.encoding import (
    Encoding,
    PatchTask,
    encode_patch,
    encode_squares,
    patch_grid,
    rows_in,
)
from gpuroi.jobs.survey import Surveys, for_each_slide
from gpuroi.models.answers.rows import SquareRows
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.resample import resampled_extent
from gpuroi.runtime.pool import Stopped, WorkerPool
from gpuroi.runtime.workers import open_workers
from gpuroi.slides.finding import SlideRef

MOST_SQUARES = 24_000
PATCHES = 256
"""For the whole cohort, though every slide gets at least one."""
_FIRST_STAGE, _LARGEST_STAGE = 24, 192
"""In patches."""
_STUDIED_EVERY = 10
_log = logging.getLogger("gpuroi")


class Patch(NamedTuple):
    key: str
    """Of its arrays in the sample's cache."""
    boxes: HostArray
    """Its squares, in level-0 pixels."""


class Sample:
    """It grows in stages, over the slides in a shuffled order, so that every stage stands for the cohort."""

    def __init__(
        self,
        root: Path,
        refs: Sequence[SlideRef],
        surveys: Surveys,
        wanted: Encoding,
        check: Callable[[SlideRef], None] = lambda ref: None,
        patches: int = PATCHES,
    ) -> None:
        """`check` raises InputError for a surveyed slide that is not to be used."""
        self.root, self.surveys, self._wanted, self._check = root, surveys, wanted, check
        self.refs = sorted(refs, key=lambda ref: seed_for(ref.name))
        self._ranks = {ref: rank for rank, ref in enumerate(self.refs)}
        self.encoding = wanted
        """Final once `is_ready`."""
        self.is_ready = self.is_complete = False
        self.patches: dict[SlideRef, list[Patch]] = {}
        """It is replaced, and never changed, so other threads may read it."""
        self.failed: dict[str, str] = {}
        self.workers: WorkerPool | None = None
        self._surveyed: set[str] = set()
        self._patches_per_slide = max(1, patches // len(refs))

    @property
    def folder(self) -> Path:
        return self.root / self.encoding.key

    @property
    def cache(self) -> Cache:
        return Cache(self.folder)

    def canvas(self, ref: SlideRef) -> SlideCanvas:
        return self.surveys.canvas(ref, self.encoding.mpp)

    def _key(self, ref: SlideRef, part: object) -> str:
        # The fingerprint reads only parts of a large file, so the date counts too.
        survey = self.surveys[ref]
        return (
            f"{short_hash(survey.fingerprint, survey.modified, survey.mpp, self.surveys.run.reader)}-{part}"
        )

    def _most_patches(self, ref: SlideRef) -> int:
        found = self.surveys[ref]
        extent = resampled_extent(found.info.width, found.info.height, found.scale_for(self.encoding.mpp))
        return min(self._patches_per_slide, patch_grid(extent, self.encoding.side_px)[1].area)

    def _survey(self, refs: Sequence[SlideRef], workers: Callable[[], WorkerPool]) -> None:
        self._fail({name: str(error) for name, error in self.surveys.update(refs, workers).items()})
        if not self.is_ready and (
            found := [self.surveys[ref] for ref in refs if ref.name not in self.failed]
        ):
            self.encoding, self.is_ready = self._wanted.suited_to(found), True
        for ref in refs:
            try:
                if ref.name not in self.failed:
                    self._check(ref)
                    self.surveys[ref].scale_for(self.encoding.mpp)
            except InputError as error:
                self._fail({ref.name: str(error)})
            self._surveyed.add(ref.name)

    def _fail(self, messages: dict[str, str]) -> None:
        for message in messages.values():
            _log.error("%s", message)
        self.failed = self.failed | messages

    def _encode(self, wanted: Sequence[tuple[SlideRef, int]], workers: Callable[[], WorkerPool]) -> bool:
        """Whether there was anything to do."""
        wanted = [(ref, n) for ref, n in wanted if self._may_have(ref, n)]
        boxes = {}
        for ref, place in wanted:
            if entry := self.cache.get(self._key(ref, place)):
                boxes[ref, place] = entry.arrays["boxes"]
        missing, tasks = [each for each in wanted if each not in boxes], []
        for ref, place in missing:
            most = max(8, MOST_SQUARES // len(self.refs) // self._most_patches(ref))
            rank, seed = self._ranks[ref], seed_for(self.surveys[ref].fingerprint)
            is_studied = rank + place < 2 or (rank + place) % _STUDIED_EVERY == 0
            task = PatchTask(self.encoding, self.canvas(ref), seed, place, most, is_studied)
            tasks.append((ref.path, partial(encode_patch, task)))
        results = for_each_slide("Sampling tissue", tasks, workers()) if tasks else ()
        for (ref, place), result in zip(missing, results, strict=True):
            if not isinstance(result, InputError):
                self.cache.put(self._key(ref, place), result)
                boxes[ref, place] = result["boxes"]
            elif ref.name not in self.failed:
                self._fail({ref.name: str(result)})
        patches = dict(self.patches)
        for ref, place in wanted:
            if ref.name not in self.failed:
                patches[ref] = [*patches.get(ref, ()), Patch(self._key(ref, place), boxes[ref, place])]
        self.patches = {ref: own for ref, own in patches.items() if ref.name not in self.failed}
        return bool(missing)

    def _may_have(self, ref: SlideRef, place: int) -> bool:
        return ref.name not in self.failed and (
            ref.name not in self._surveyed or place < self._most_patches(ref)
        )

    def grow(self, stop: threading.Event | None = None) -> Generator[None, None, None]:
        """Complete the sample. It yields after each stage that took work, unless that was the last."""
        plan = [(ref, place) for place in range(self._patches_per_slide) for ref in self.refs]
        with ExitStack() as stack:

            @cache
            def workers() -> WorkerPool:
                self.workers = stack.enter_context(
                    open_workers(
                        self.surveys.run, [ref.path for ref in self.refs], self._wanted.trainer.settings
                    )
                )
                self.workers.stopping = bool(stop and stop.is_set())
                return self.workers

            size = _FIRST_STAGE
            while plan:
                if stop and stop.is_set():
                    raise Stopped
                stage, plan, size = plan[:size], plan[size:], min(2 * size, _LARGEST_STAGE)
                self._survey([ref for ref, place in stage if not place], workers)
                has_grown = self._encode(stage, workers)
                plan = [(ref, place) for ref, place in plan if self._may_have(ref, place)]
                if has_grown and plan and self.patches:
                    yield
        if len(self.failed) == len(self.refs):
            raise UsageError(f"no slide can be used; {next(iter(self.failed.values()))}")
        self.is_complete = True

    def rows_at(self, ref: SlideRef, boxes: HostArray) -> SquareRows:
        """Encode (N, 4) boxes of working pixels that the sample does not hold: here, and only once."""
        if entry := self.cache.get(key := self._key(ref, short_hash(boxes.tolist()))):
            return rows_in(entry.arrays)
        arrays = encode_squares(self.encoding, self.canvas(ref), boxes, "cpu")
        self.cache.put(key, arrays)
        return rows_in(arrays)
