"""The sample in memory: some hundred numbers for each square, however wide the encoders are."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.files.cache import Cache
from gpuroi.jobs.suggest.encoding import SAVED, rows_in
from gpuroi.jobs.suggest.sample import MOST_SQUARES, Sample
from gpuroi.models.answers.classifier import Placed
from gpuroi.models.answers.rows import SquareRows
from gpuroi.models.answers.space import Space
from gpuroi.models.slic.recipe import SlicRecipe, recipe_for
from gpuroi.ops.arrays import HostArray
from gpuroi.slides.finding import SlideRef

_SQUARES_FOR_SPACE = 1500
_COHORT_KEY = "cohort"
_STORED = "space.mean", "space.axes", "vectors", "prior"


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
    """What the sample held when this was made."""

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
