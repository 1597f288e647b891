"""A bounded sample of every slide's tissue, which is encoded once and then stays on disk."""

import logging
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from threading import Event
from typing import NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.errors import InputError, UsageError
from gpuroi.files.cache import Cache, short_hash
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.labelled.labelled_slides import seed_for
from gpuroi.jobs.suggest.encoding import SAVED, Encoding, patch_grid, places_of, rows_in
from gpuroi.jobs.suggest.project import Project
from gpuroi.jobs.survey import Surveys, for_each_slide
from gpuroi.labels.recorded import check_same_slide
from gpuroi.models.answers.classifier import Placed
from gpuroi.models.answers.space import Space, SquareRows
from gpuroi.models.fitting import taught
from gpuroi.models.slic import appearance
from gpuroi.models.slic.features import SlicRecipe, recipe_for
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.resample import resampled_extent
from gpuroi.runtime.pool import Stopped, WorkerPool
from gpuroi.runtime.workers import open_workers
from gpuroi.slides.finding import SlideRef

MOST_SQUARES = 24_000
PATCHES = 256
"""For the whole cohort. Every slide gets one, and at least half as many are shared out by tissue."""
FIRST_STAGE, _LARGEST_STAGE = 24, 192
"""In patches."""
_STUDIED_EVERY = 10
_SQUARES_FOR_SPACE = 1500
_COHORT_KEY, _KEY_LENGTH = "placed", 16
_STORED = "space.mean", "space.axes", *Placed._fields
_log = logging.getLogger("gpuroi")


class Patch(NamedTuple):
    key: str
    """Of its arrays in the sample's cache."""
    boxes: HostArray
    """Its squares, in level-0 pixels."""


class Sample:
    """It grows in stages, over the slides in a shuffled order, so that every stage stands for the cohort."""

    def __init__(
        self, root: Path, refs: list[SlideRef], surveys: Surveys, wanted: Encoding, project: Project | None
    ) -> None:
        self.root, self.surveys, self.project = root, surveys, project
        self.refs = sorted(refs, key=lambda ref: seed_for(ref.name))
        self._ranks = {ref: rank for rank, ref in enumerate(self.refs)}
        self.encoding = wanted
        """Final once a slide is surveyed."""
        self.is_complete = False
        self.patches: dict[SlideRef, list[Patch]] = {}
        """It is replaced, and never changed, so other threads may read it."""
        self.failed: dict[str, str] = {}
        self.workers: WorkerPool | None = None
        self._surveyed: set[SlideRef] = set()
        self.further_patches = max(PATCHES - len(refs), PATCHES // 2)
        """Beyond each slide's first."""

    @property
    def cache(self) -> Cache:
        return Cache(self.root / self.encoding.key)

    @property
    def usable(self) -> list[SlideRef]:
        return [ref for ref in self.refs if ref.name not in self.failed]

    def unscored(self) -> list[str]:
        """The slides that the project's score does not cover."""
        return self.project.unscored([ref.name for ref in self.usable]) if self.project else []

    def clear_others(self) -> None:
        """Remove the samples of earlier settings. Only gpuroi's own files lie in folders of such a name."""
        for folder in self.root.glob("[0-9a-f]" * _KEY_LENGTH):
            if folder != self.cache.folder:
                shutil.rmtree(folder, ignore_errors=True)

    def canvas(self, ref: SlideRef) -> SlideCanvas:
        return self.surveys.canvas(ref, self.encoding.mpp)

    def _key(self, ref: SlideRef, part: object) -> str:
        # The fingerprint reads only parts of a large file, so the date counts too.
        survey = self.surveys[ref]
        slide = short_hash(survey.fingerprint, survey.modified, survey.mpp, self.surveys.run.reader)
        return f"{slide}-{part}"

    def _patches_beyond_the_first(self, ref: SlideRef) -> float:
        """Its tissue in patches, less that one. Patches at the tissue's edge are half empty."""
        found, side_px = self.surveys[ref], self.encoding.side_px
        scale = found.scale_for(self.encoding.mpp)
        side, grid = patch_grid(resampled_extent(found.info.width, found.info.height, scale), side_px)
        return min(grid.area - 1, 2 * found.tissue_px / (scale * side_px * side) ** 2)

    def _further_plan(self) -> list[tuple[SlideRef, int]]:
        """Where a prediction found tumor, and then by tissue, in an order that keeps to those shares."""
        refs, plan = self.usable, []
        known = self.project.state.slides if self.project else {}
        for ref in refs:
            if points := known.get(ref.name, {}).get("found"):
                about = self.canvas(ref), self.encoding.side_px, self.seed_of(ref)
                plan += [(ref, place) for place in places_of(points, *about) if place]
        sizes = np.array([self._patches_beyond_the_first(ref) for ref in refs])
        counts = np.ceil(sizes).clip(0, self.further_patches).astype(int).tolist()
        turns = [
            (place / sizes[at], at, place) for at in range(len(refs)) for place in range(1, counts[at] + 1)
        ]
        plan += [(refs[at], place) for _, at, place in sorted(turns)[: self.further_patches]]
        return list(dict.fromkeys(plan))

    def seed_of(self, ref: SlideRef) -> int:
        return seed_for(self.surveys[ref].fingerprint)

    def _survey(self, refs: Sequence[SlideRef], workers: Callable[[], WorkerPool]) -> None:
        for name, error in self.surveys.update(refs, workers).items():
            self._fail(name, error)
        found = {ref: self.surveys[ref] for ref in refs if ref.name not in self.failed}
        if found and not self._surveyed:
            self.encoding = self.encoding.suited_to(list(found.values()))
        self._surveyed.update(found)
        expected = self.project.labels.expected_fingerprints() if self.project and found else {}
        for ref, survey in found.items():
            try:
                check_same_slide(ref, survey.fingerprint, expected)
                survey.scale_for(self.encoding.mpp)
            except InputError as error:
                self._fail(ref.name, error)

    def _fail(self, name: str, error: InputError) -> None:
        _log.error("%s", error)
        self.failed = self.failed | {name: str(error)}

    def _encode(self, wanted: Sequence[tuple[SlideRef, int]], workers: Callable[[], WorkerPool]) -> bool:
        """Whether there was anything to do."""
        wanted = [(ref, place) for ref, place in wanted if ref.name not in self.failed]
        boxes = {}
        for ref, place in wanted:
            if entry := self.cache.get(self._key(ref, place)):
                boxes[ref, place] = entry.arrays["boxes"]
        missing, tasks = [each for each in wanted if each not in boxes], []
        for ref, place in missing:
            most = MOST_SQUARES if place else max(8, MOST_SQUARES // len(self.refs))
            rank, seed = self._ranks[ref], self.seed_of(ref)
            is_studied = rank + place < 2 or (rank + place) % _STUDIED_EVERY == 0
            about = self.canvas(ref), seed, place, most, is_studied
            tasks.append((ref.path, partial(self.encoding.encode_patch, *about)))
        results = for_each_slide("Sampling tissue", tasks, workers()) if tasks else ()
        for (ref, place), result in zip(missing, results, strict=True):
            if not isinstance(result, InputError):
                self.cache.put(self._key(ref, place), result)
                boxes[ref, place] = result["boxes"]
            elif ref.name not in self.failed:
                self._fail(ref.name, result)
        patches = dict(self.patches)
        for ref, place in wanted:
            if ref.name not in self.failed:
                patches[ref] = [*patches.get(ref, ()), Patch(self._key(ref, place), boxes[ref, place])]
        self.patches = {ref: own for ref, own in patches.items() if ref.name not in self.failed}
        return bool(missing)

    def grow(self, after_stage: Callable[[], None] | None = None, stop: Event | None = None) -> None:
        """Complete the sample. `after_stage` follows each stage that took work, unless that was the last."""
        plan, is_planned = [(ref, 0) for ref in self.refs], False
        paths, settings = [ref.path for ref in self.refs], self.encoding.trainer.settings
        with ExitStack() as stack:

            @cache
            def workers() -> WorkerPool:
                self.workers = stack.enter_context(open_workers(self.surveys.run, paths, settings))
                self.workers.stopping = bool(stop and stop.is_set())
                return self.workers

            size = FIRST_STAGE
            while plan:
                if stop and stop.is_set():
                    raise Stopped
                stage, plan, size = plan[:size], plan[size:], min(2 * size, _LARGEST_STAGE)
                self._survey([ref for ref, place in stage if not place], workers)
                if not plan and not is_planned:  # Now that every slide's tissue is known.
                    plan, is_planned, room = self._further_plan(), True, max(0, FIRST_STAGE - len(self.refs))
                    stage, plan = stage + plan[:room], plan[room:]
                has_grown = self._encode(stage, workers)
                if after_stage and has_grown and plan and self.patches:
                    after_stage()
        if not self.usable:
            raise UsageError("no slide can be used; " + next(iter(self.failed.values())))
        self.is_complete = True

    def rows_at(self, ref: SlideRef, boxes: HostArray) -> SquareRows:
        """Encode (N, 4) boxes of working pixels that the sample does not hold: here, and only once."""
        if entry := self.cache.get(key := self._key(ref, short_hash(boxes.tolist()))):
            return rows_in(entry.arrays)
        arrays = self.encoding.encode_squares(self.canvas(ref), boxes, "cpu")
        self.cache.put(key, arrays)
        return rows_in(arrays)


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
        self._counts = [(key, len(boxes)) for _, key, boxes in files]
        self._numbers = [sample.seed_of(ref) for ref, *_ in files]
        self.space, self.placed = self._space_and_places()
        self.squares = [(ref.name, Box(*box)) for ref, _, boxes in files for box in boxes.tolist()]
        self.index = {square: place for place, square in enumerate(self.squares)}
        self._slides = np.array([name for name, _ in self.squares], object)
        self._outside: dict[tuple[str, Box], Placed] = {}

    def _arrays(self, key: str) -> dict[str, HostArray]:
        if entry := self.sample.cache.get(key):
            return entry.arrays
        path = self.sample.cache.path(key)
        raise UsageError(f"{path}: it was removed or damaged just now; run the command again")

    def _some_patches(
        self, refs: Collection[SlideRef] = ()
    ) -> Iterator[tuple[dict[str, HostArray], SquareRows]]:
        """From these slides or from all, each with the few of its rows that a space is fitted to."""
        keys = [key for ref in refs for key, boxes in self.patches.get(ref, ()) if len(boxes)]
        keys = keys or [key for key, _ in self._counts]
        keys = keys[:: len(keys) // _SQUARES_FOR_SPACE + 1]
        for key in keys:
            rows = rows_in(arrays := self._arrays(key))
            # Taking by indices copies, which frees the rest of the patch.
            yield arrays, rows.take(np.arange(len(rows.prior))[: -(-_SQUARES_FOR_SPACE // len(keys))])

    def _fitted_space(self, recipe: SlicRecipe) -> Space:
        parts, shifts, copies = [], [], []
        for arrays, some in self._some_patches():
            parts.append(some)
            shifts += [arrays["shifts"]] if "shifts" in arrays else []
            if SAVED + "prior" in arrays:
                saved = rows_in(arrays, SAVED)
                copies.append((rows_in(arrays).take(np.arange(len(saved.prior))), saved))
        mean_shift = np.mean(shifts, axis=0) if shifts else None
        space = Space.fitted(SquareRows.joined(parts), recipe, mean_shift, copies)
        space.arrays |= self._whitening(parts, recipe)
        return space

    def _whitening(self, patches: Sequence[SquareRows], recipe: SlicRecipe) -> dict[str, HostArray]:
        """That of the starting model, if its taught tumor is to count."""
        if inherited := self.sample.encoding.taught_before:
            return {name: inherited[name] for name in taught.WHITENING}
        points = [np.concatenate(appearance.of_texture(rows.texture, recipe)) for rows in patches]
        patch = np.repeat(np.arange(len(points)), [len(own) for own in points])
        return taught.fit_whitening(np.concatenate(points), patch, 0)

    def _space_and_places(self) -> tuple[Space, Placed]:
        """Those of a whole sample are kept for later calls."""
        recipe, cache = recipe_for(self.sample.encoding.trainer.settings), self.sample.cache
        if entry := cache.get(_COHORT_KEY, self._counts):
            mean, axes, *stored = (entry.arrays.pop(name) for name in _STORED)
            return Space(recipe, mean, axes, entry.arrays), Placed(*stored)
        space = self._fitted_space(recipe)
        patches = (rows_in(self._arrays(key)).take(slice(count)) for key, count in self._counts)
        placed = Placed.joined(
            [Placed.of(rows, space, n) for rows, n in zip(patches, self._numbers, strict=True)]
        )
        if self.sample.is_complete:
            arrays = space.arrays | dict(zip(_STORED, (space.mean, space.axes, *placed), strict=True))
            cache.put(_COHORT_KEY, arrays, sources=self._counts)
        return space, placed

    def squares_of(self, ref: SlideRef) -> HostArray:
        return np.flatnonzero(self._slides == ref.name)

    def some_rows(self, refs: Collection[SlideRef] = ()) -> SquareRows:
        return SquareRows.joined([rows for _, rows in self._some_patches(refs)])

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
            self._outside[key] = Placed.of(rows, self.space, self.sample.seed_of(ref))
        return self._outside[key]
