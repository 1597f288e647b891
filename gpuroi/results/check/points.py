"""A folder's points as they stand today: which count, what was answered, and what the model calls them.

Points are drawn in rounds. The record's entry for one holds the tissue that it was drawn from, and each
point's band and weight. Slides are known by their fingerprints, so neither a name nor a model matters.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from gpuroi.box import Box
from gpuroi.errors import InputError, UsageError
from gpuroi.files.cache import Cache
from gpuroi.labels.points import CHECK_FOLDER, RecordedPoints
from gpuroi.models.model_file import load_model
from gpuroi.ops.arrays import HostArray
from gpuroi.results.check.tissue import CountedSlide, counted_slides, first_class
from gpuroi.results.folder import kept_model
from gpuroi.results.result import Result
from gpuroi.results.verdicts import Verdicts
from gpuroi.settings.classes import TUMOR_CLASS
from gpuroi.slides.parts import name_key

ROUND = "round"
_LEAST_COVERED = 0.8
"""Of a core's bounds, for it to be one that a round was drawn from."""
_CHANCE = 0.01


class Round(TypedDict):
    first_class: str
    models: list[str]
    """The hashes of those whose bands these are."""
    thresholds: list[float]
    density: float
    """Points to the µm²."""
    boxes: dict[str, list[Box]]
    """By fingerprint: the cores, regions or whole slide."""
    points: list[tuple[str, int, int, int, float]]
    """Each one's fingerprint, x, y, band, and the level-0 pixels that it stands for."""


class Point(NamedTuple):
    slide: CountedSlide
    x: int
    y: int
    part: int
    """Its place in the slide's `parts`."""
    label: str | None
    is_called: bool
    round: int
    """Its place in `rounds`."""
    band: int
    weight: float
    """The area that it stands for in its round."""


def _is_beyond_chance(count: int, expected: float) -> bool:
    """Whether so many are unlikely, by Poisson's distribution."""
    expected = max(expected, 1e-9)
    chances = (math.exp(k * math.log(expected) - expected - math.lgamma(k + 1)) for k in range(count))
    return 1 - sum(chances) < _CHANCE


def _taught_at(folder: Path, model_hash: str) -> set[tuple[str, Box]]:
    """The fingerprint and box of each answer and correction that a model of the folder has learned."""
    try:
        boxes = load_model(kept_model(folder, model_hash)).training.get("taught_at", {})
    except UsageError:
        return set()
    return {(fingerprint, Box(*box)) for fingerprint in boxes for box in boxes[fingerprint]}


def _was_learned(drawn: Round, taught: set[tuple[str, Box]]) -> bool:
    """Whether a model was taught at more of these points than chance would have it.

    Then none of them can judge it: those that it was not taught are the ones that it had right.
    """
    weights, small = [weight for *_, weight in drawn["points"]], defaultdict(list)
    least_px, most_px = min(weights), max(weights)
    for own, box in taught:
        # A mark that is larger than the tissue for which a point stands mends that much in fact.
        if own in drawn["boxes"] and box.area < most_px:
            small[own].append(box)
    hits = sum(
        any(box.x0 <= x <= box.x1 and box.y0 <= y <= box.y1 for box in small[own])
        for own, x, y, *_ in drawn["points"]
    )
    expected = sum(min(1, box.area / least_px) for own in small.values() for box in own)
    return _is_beyond_chance(hits, expected)


class CheckPoints:
    """Reading them takes in QuPath's answers. Raises UsageError if the record is damaged."""

    def __init__(
        self, folder: Path, results: Iterable[Result], verdicts: Verdicts, marks: RecordedPoints | None = None
    ) -> None:
        self.folder, self.marks = folder, marks or RecordedPoints(folder / CHECK_FOLDER)
        self.slides = counted_slides(folder, results, verdicts)
        self.first = first_class(self.slides[0].result) if self.slides else TUMOR_CLASS
        self.marks.slide_keys = {name_key(slide.known.name) for slide in self.slides}
        self.problems: list[str] = []
        """With files that could not be read."""
        self._taught = cache(partial(_taught_at, folder))
        self.every_round: list[Round] = [own[ROUND] for own in self.marks.record.entries() if ROUND in own]
        alike = [own for own in self.every_round if own["first_class"] == self.first]
        self.rounds = [own for own in alike if not self._has_learned(own)]
        """Those that can judge today's model."""
        self.learned = sum(len(own["points"]) for own in alike if own not in self.rounds)
        self.strays = 0
        """Points with a class that were never drawn."""
        self._unread: set[CountedSlide] = set()
        self.points = self._points()

    def _has_learned(self, drawn: Round) -> bool:
        later = {str(slide.result.model_hash) for slide in self.slides}.difference(drawn["models"])
        if not (taught := set().union(*map(self._taught, later))):
            return False
        return _was_learned(drawn, taught.difference(*map(self._taught, drawn["models"])))

    def _points(self) -> list[Point]:
        drawn, points, files = defaultdict(list), [], self.marks.files()
        for number, own in enumerate(self.rounds):
            for fingerprint, x, y, band, weight in own["points"]:
                drawn[fingerprint].append((x, y, number, band, weight))
        known = Cache(self.marks.record.own_folder / "calls")
        for slide in self.slides:
            try:
                marks = self.marks.marks(slide.known, files)
            except InputError as error:
                self.problems.append(str(error))
                marks = self.marks.recorded(slide.known)
            self.strays += sum(mark.is_correction for mark in marks)
            labels = {mark.box[:2]: mark.label for mark in marks}
            if not (rows := drawn[slide.known.fingerprint]):
                continue
            places = np.array([row[:2] for row in rows])
            try:
                calls = slide.calls(places, known)
            except InputError as error:
                self.problems.append(str(error))
                self._unread.add(slide)
                continue
            for (x, y, number, band, weight), part, call in zip(
                rows, slide.part_at(places), calls, strict=True
            ):
                if not np.isnan(call):
                    about = labels.get((x, y)), bool(call), number, band, weight * slide.pixel_area
                    points.append(Point(slide, x, y, part, *about))
        return points

    def passed_over(self) -> set[tuple[int, CountedSlide]]:
        """Each round and slide whose points all wait, if there are more such slides than chance would leave.

        In QuPath people answer slide by slide, and the first slides say nothing of the others.
        """
        found = set()
        for number in range(len(self.rounds)):
            points = [point for point in self.points if point.round == number]
            drawn = Counter(point.slide for point in points)
            untouched = drawn.keys() - {point.slide for point in points if point.label}
            share_waiting = sum(point.label is None for point in points) / max(len(points), 1)
            if _is_beyond_chance(len(untouched), sum(share_waiting**count for count in drawn.values())):
                found |= {(number, slide) for slide in untouched}
        return found

    def densities(self, slide: CountedSlide, shares: HostArray | None = None) -> HostArray:
        """For each of its parts: the points to the µm² of all rounds, or of these `shares` of each."""
        own, found = np.array([part.box for part in slide.parts])[:, None], np.zeros(len(slide.parts))
        for number, drawn in enumerate(self.rounds):
            if (boxes := drawn["boxes"].get(slide.known.fingerprint)) and slide not in self._unread:
                sides = np.minimum(own, boxes)[..., 2:] - np.maximum(own, boxes)[..., :2]
                shared = sides.clip(0).prod(axis=2).max(axis=1)
                is_covered = shared >= _LEAST_COVERED * np.array([part.box.area for part in slide.parts])
                found += is_covered * drawn["density"] * (1 if shares is None else shares[number])
        return found
