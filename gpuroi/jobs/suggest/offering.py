"""The next squares of a project: typical or doubtful ones of the sample, and random ones of all tissue."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from gpuroi.box import Box
from gpuroi.jobs.labelled.window_choice import seed_for
from gpuroi.jobs.suggest.encoding import grid_boxes, on_level_0, tissue_points
from gpuroi.jobs.suggest.learning import Learner
from gpuroi.jobs.suggest.project import Project, Square
from gpuroi.jobs.suggest.sample import Sample
from gpuroi.labels.project_state import Kind, Offer
from gpuroi.models.answers import choice
from gpuroi.ops.arrays import Device
from gpuroi.slides.finding import SlideRef

RANDOM_EVERY = 5
_LEAST_TYPICAL = 32
_TRIES_PER_RANDOM = 20

_Place = tuple[str, Box]


def _random_offers(
    sample: Sample, refs: Sequence[SlideRef], taken: set[_Place], count: int, rng: np.random.Generator
) -> tuple[list[Offer], dict[str, float]]:
    """At points drawn evenly from the whole tissue, and each slide's chance.

    Squares from the sample would lie beside answered ones, where the model is better than elsewhere.
    """
    side_px, mpp = sample.encoding.side_px, sample.encoding.mpp
    areas = np.array(
        [sample.surveys[ref].tissue_px / sample.surveys[ref].scale_for(mpp) ** 2 for ref in refs]
    )
    offers: list[Offer] = []
    canvas_of = lru_cache(4)(sample.canvas)
    for index in (
        rng.choice(len(refs), count * _TRIES_PER_RANDOM, p=areas / areas.sum()) if areas.any() else ()
    ):
        canvas = canvas_of(refs[index])
        if len(points := np.argwhere(tissue_points(canvas, side_px))):
            place = points[rng.integers(len(points)), None, :2]
            box = Box(*on_level_0(grid_boxes(place, side_px), canvas)[0].tolist())
            if (refs[index].name, box) not in taken:
                taken.add((refs[index].name, box))
                offers.append(Offer(refs[index].name, box, "random"))
        if len(offers) == count:
            break
    return offers, {ref.name: len(offers) / float(areas.sum()) for ref in refs if offers}


def offer_squares(project: Project, learner: Learner, count: int, device: Device) -> list[Square]:
    """Add up to `count` squares to the label files."""
    cohort, state, squares = learner.cohort, project.state, project.squares()
    rng = np.random.default_rng(seed := seed_for(state.seed, len(state.offers)))
    taken = {offer[:2] for offer in state.offers} | {(square.slide, square.box) for square in squares}
    refs = [ref for ref in cohort.patches if ref.name not in project.unreadable and ref.path.exists()]
    due = (len(state.offers) + count) // RANDOM_EVERY - len(state.offers) // RANDOM_EVERY
    offers, chances = _random_offers(cohort.sample, refs, taken, due, rng)

    usable = {ref.name for ref in refs}
    free = np.array([at for key, at in cohort.index.items() if key not in taken and key[0] in usable], int)
    asked = cohort.placed.take(
        np.array(sorted(cohort.index[key] for key in taken & cohort.index.keys()), int)
    )
    has_typical = sum(offer.kind == "typical" for offer in state.offers) >= _LEAST_TYPICAL
    kind: Kind = "doubtful"
    if learner.classifier and (has_typical or cohort.sample.encoding.start):
        chosen = choice.doubtful(cohort.placed, free, asked, count - len(offers), learner.classifier, seed)
    else:
        kind, chosen = (
            "typical",
            choice.typical(cohort.placed, free, asked, count - len(offers), device, seed),
        )
    # Each random square goes in at a random place, so that the order does not give it away.
    mixed = [Offer(cohort.squares[at][0].name, cohort.squares[at][1], kind) for at in chosen]
    for offer in offers:
        mixed.insert(int(rng.integers(len(mixed) + 1)), offer)
    return project.offer(mixed, chances) if mixed else []
