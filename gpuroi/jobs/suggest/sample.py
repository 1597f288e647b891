"""A bounded sample of every slide's tissue, which is encoded once and then stays on disk."""

import logging
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.errors import InputError, UsageError
from gpuroi.files.cache import Cache, short_hash
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.labelled.labelled_slides import seed_for
from gpuroi.jobs.suggest.encoding import (
    SAVED,
    Encoding,
    PatchTask,
    encode_patch,
    encode_squares,
    patch_grid,
    rows_in,
)
from gpuroi.jobs.survey import Surveys, for_each_slide
from gpuroi.models.answers.classifier import Placed
from gpuroi.models.answers.rows import SquareRows
from gpuroi.models.answers.space import Space
from gpuroi.models.slic.features import SlicRecipe, recipe_for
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
_SQUARES_FOR_SPACE = 1500
_COHORT_KEY = "cohort"
_STORED = "space.mean", "space.axes", "vectors", "prior"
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


def _arrays(cache: Cache, key: str) -> dict[str, HostArray]:
    if not (entry := cache.get(key)):
        raise UsageError(f"{cache.path(key)}: it was removed or damaged just now; run the command again")
    return entry.arrays


def _some_of(cache: Cache, keys: Sequence[str]) -> Iterator[tuple[dict[str, HostArray], SquareRows]]:
    """Patches from all of a sample, each with the few of its rows that a space is fitted to."""
    keys = keys[:: len(keys) // _SQUARES_FOR_SPACE + 1]
    for key in keys:
        rows = rows_in(arrays := _arrays(cache, key))
        # Taking by indices copies, which frees the rest of the patch.
        yield arrays, rows.take(np.arange(len(rows.prior))[: -(-_SQUARES_FOR_SPACE // len(keys))])


def _fitted_space(cache: Cache, keys: Sequence[str], recipe: SlicRecipe) -> Space:
    parts, shifts, copies = [], [], []
    for arrays, some in _some_of(cache, keys):
        parts.append(some)
        shifts += [arrays["shifts"]] if "shifts" in arrays else []
        if SAVED + "prior" in arrays:
            copies.append(
                (rows_in(arrays).take(np.arange(len(arrays[SAVED + "prior"]))), rows_in(arrays, SAVED))
            )
    return Space.fitted(SquareRows.joined(parts), recipe, np.mean(shifts, axis=0) if shifts else None, copies)


def _placed(space: Space, rows: SquareRows) -> Placed:
    return Placed(space.place(rows), rows.prior)


def _space_and_places(sample: Sample, counts: Sequence[tuple[str, int]]) -> tuple[Space, Placed]:
    """For the first so many squares of each patch. Those of a whole sample are kept for later calls."""
    recipe, cache = recipe_for(sample.encoding.trainer.settings), sample.cache
    if entry := cache.get(_COHORT_KEY, counts):
        mean, axes, vectors, prior = (entry.arrays.pop(name) for name in _STORED)
        return Space(recipe, mean, axes, entry.arrays), Placed(vectors, prior)
    space = _fitted_space(cache, [key for key, _ in counts], recipe)
    placed = Placed.joined(
        [_placed(space, rows_in(_arrays(cache, key)).take(slice(count))) for key, count in counts]
    )
    if sample.is_complete:
        arrays = space.arrays | dict(zip(_STORED, (space.mean, space.axes, *placed), strict=True))
        cache.put(_COHORT_KEY, arrays, sources=counts)
    return space, placed


class Cohort:
    """The sample so far, in memory: some hundred numbers for each square, however wide the encoders are."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.patches = sample, sample.patches
        files = [(ref, *patch) for ref, own in self.patches.items() for patch in own if len(patch.boxes)]
        if not files:
            raise UsageError("the slides have no tissue that fills a square", "check them, and {mpp=}")
        # A slide keeps its larger sample when others join it later.
        share = min(1.0, MOST_SQUARES / sum(len(boxes) for *_, boxes in files))
        files = [(ref, key, boxes[: max(1, int(share * len(boxes)))]) for ref, key, boxes in files]
        self.space, self.placed = _space_and_places(sample, [(key, len(boxes)) for _, key, boxes in files])
        self.squares = [(ref, Box(*box)) for ref, _, boxes in files for box in boxes.tolist()]
        self.index = {(ref.name, box): place for place, (ref, box) in enumerate(self.squares)}
        self._outside: dict[tuple[str, Box], Placed] = {}

    @cached_property
    def some_rows(self) -> SquareRows:
        keys = [patch.key for own in self.patches.values() for patch in own if len(patch.boxes)]
        return SquareRows.joined([rows for _, rows in _some_of(self.sample.cache, keys)])

    def at(self, ref: SlideRef, box: Box) -> Placed:
        """One square, in the sample or not. Raises InputError if that needs a slide which cannot be read."""
        key = ref.name, box
        if (place := self.index.get(key)) is not None:
            return self.placed.take(slice(place, place + 1))
        if key not in self._outside:
            canvas = self.sample.canvas(ref)
            low = np.rint(np.divide(box[:2], canvas.scale)).clip(0, np.subtract(canvas.extent[2:], 1))
            high = np.rint(np.divide(box[2:], canvas.scale)).clip(low + 1, canvas.extent[2:])
            rows = self.sample.rows_at(ref, np.hstack([low, high]).astype(int)[None])
            self._outside[key] = _placed(self.space, rows)
        return self._outside[key]

    def joined(self, squares: Sequence[Placed]) -> Placed:
        return Placed.joined([self.placed.take(slice(0)), *squares])
