"""Stopping `train` where tumor was outlined only in part, since the rest would be learned as non-tumor.

The model itself is no evidence: it learns to tell the outlined tumor from the rest by any small difference.
So a blunt linear score judges each superpixel, by its own look alone and from labels that lie elsewhere.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuroi.errors import UsageError
from gpuroi.files.scratch import open_spool
from gpuroi.jobs.labelled.labelled_slides import WindowedSlide, in_windows
from gpuroi.jobs.labelled.observing import Observed, TrainingRequest, TrainingSet
from gpuroi.models.slic.features import recipe_for
from gpuroi.models.slic.observation import SlicObservation
from gpuroi.models.slic.training import SlicTrainer
from gpuroi.ops.arrays import HostArray
from gpuroi.settings.run import TrainingOptions
from gpuroi.settings.slic import DEFAULT, SlicSettings


class _Limit(NamedTuple):
    """How much unoutlined tissue may look like tumor. It is too much if it exceeds a multiple and a share."""

    passing: float
    """The share of the outlined tumor that passes the score's cut."""
    times_outlined: float
    share_of_tissue: float
    share_by_a_small_outline: float
    """Such an outline says little about how tumor looks."""


# No fully outlined training field of OCELOT or GlaS exceeds these, nor did any set drawn from them.
_WITH_A_NETWORK = _Limit(0.85, 1.35, 0.12, 0.33), _Limit(0.5, 0.6, 0.12, 0.18)
_BY_TEXTURE = _Limit(0.85, 2.0, 0.33, 0.36), _Limit(0.3, 0.8, 0.12, 0.2)
_SMALL_PX, _LEAST_PX = 50_000, 25_000
_LEAST_SAMPLES = 8
_WINDOWS_OF_A_SLIDE = 4
"""Images with fewer are judged together."""
_MOST_WINDOWS, _MOST_SAMPLES = 48, 8000
_FOLDS, _BLOCK_CELLS, _RIDGE = 3, 8, 0.05
_TEXTURE_ONLY = replace(DEFAULT, backbone="none", dab="keep", restainings=0, windows_px=(8,))


class _Samples(NamedTuple):
    looks: HostArray
    is_outlined: HostArray
    area_px: HostArray
    block: HostArray
    """The window, row and column of the square that is held out with it."""


def _samples_of(observation: SlicObservation, window: int, most: int, settings: SlicSettings) -> _Samples:
    samples, superpixels, texture, *_ = observation.views[0]
    step = len(texture) // most + 1
    rows, columns = np.unravel_index(samples.slots[::step], superpixels.area.shape)
    unpooled = texture[::step, : texture.shape[1] // len(recipe_for(settings).windows)]
    return _Samples(
        np.hstack([superpixels.descriptor[rows, columns], unpooled], dtype=np.float32),
        samples.tumor_share[::step] >= 0.5,
        samples.weight[::step] * step,
        np.column_stack([np.full(len(rows), window), rows // _BLOCK_CELLS, columns // _BLOCK_CELLS]),
    )


def _held_out_scores(samples: _Samples) -> HostArray | None:
    """Fisher's discriminant: 1 at the outlined tumor's mean, 0 at the rest's. None for too few labels."""
    looks, is_outlined, area_px, block = samples
    looks = (looks - looks.mean(axis=0)) / (looks.std(axis=0) + 0.5)
    spread = looks.T @ looks / len(looks)
    spread += np.eye(len(spread)) * (_RIDGE * np.trace(spread) + 1e-6)
    unit = np.unique(block, axis=0, return_inverse=True)[1].ravel()
    fold = (np.argsort(np.argsort(np.bincount(unit, is_outlined), kind="stable")) % _FOLDS)[unit]
    scores = np.empty(len(looks))
    for held in range(_FOLDS):
        weights = [area_px * ((fold != held) & among) for among in (is_outlined, ~is_outlined)]
        if not all(weight.any() for weight in weights):
            return None
        tumor, rest = ((weight / weight.sum()).astype(np.float32) @ looks for weight in weights)
        direction = np.linalg.solve(spread, tumor - rest)
        scores[fold == held] = (looks[fold == held] - rest) @ direction / ((tumor - rest) @ direction + 1e-12)
    return scores


def _excess_share(observations: Sequence[SlicObservation], settings: SlicSettings) -> float:
    """The share of the tissue that is not outlined and yet looks like tumor, if that is too much; else 0."""
    most = _MOST_SAMPLES // len(observations)
    parts = [_samples_of(each, window, most, settings) for window, each in enumerate(observations)]
    _, is_outlined, area_px, _ = samples = _Samples(*map(np.concatenate, zip(*parts, strict=True)))
    if is_outlined.sum() < _LEAST_SAMPLES or (scores := _held_out_scores(samples)) is None:
        return 0.0
    ranked = np.flatnonzero(is_outlined)[np.argsort(-scores[is_outlined])]
    outlined_px, tissue_px = area_px[ranked].sum(), area_px.sum()
    limits = _WITH_A_NETWORK if settings.backbone != "none" or settings.encoder else _BY_TEXTURE
    for passing, multiple, share, small_share in limits:
        least_share = share if outlined_px > _SMALL_PX else small_share
        cut = scores[ranked[np.searchsorted(np.cumsum(area_px[ranked]), passing * outlined_px)]]
        # Of the tumor outside the outlines, too, only that share passes.
        alike_px = min(area_px[~is_outlined & (scores >= cut)].sum() / passing, tissue_px - outlined_px)
        if alike_px > max(multiple * outlined_px, least_share * tissue_px, _LEAST_PX):
            return float(alike_px / tissue_px)
    return 0.0


def _spread_out(items: list[Any]) -> list[Any]:
    return items[:: len(items) // (_MOST_WINDOWS + 1) + 1]


def _is_guessed(slide: WindowedSlide, request: TrainingRequest) -> bool:
    """Whether tissue outside its outlines is non-tumor only because nothing but tumor was drawn."""
    is_said = slide.ref.unlabeled or request.rules.unlabeled
    return slide.labels.rule == "negative" and slide.labels.has_tumor and not is_said


def _check(training: TrainingSet, observed: Sequence[Observed], observations: Sequence[Any]) -> None:
    assert isinstance(training.trainer, SlicTrainer)
    slides, settings = training.slides, training.trainer.settings
    judged: defaultdict[int | None, list[int]] = defaultdict(list)
    for place, (index, _) in enumerate(observed):
        if _is_guessed(slides[index], training.request):
            judged[index if len(slides[index].windows) >= _WINDOWS_OF_A_SLIDE else None].append(place)
    for places in judged.values():
        if share := _excess_share([observations[place] for place in _spread_out(places)], settings):
            first, *others = dict.fromkeys(slides[observed[place].slide].ref.path for place in places)
            where = f"{first} and {len(others)} more" if others else first
            raise UsageError(
                f"{where}: about {share:.0%} of the tissue lies outside the outlines but looks like what is "
                "inside them, and would be learned as non-tumor",
                "outline all the tumor, or outline some non-tumor too and give {unlabeled=ignore}; "
                "if no tumor is missing, give {unlabeled=negative}",
            )


def check_outlined(training: TrainingSet, observed: Sequence[Observed], observations: Sequence[Any]) -> None:
    """Raise UsageError if much tissue that is only presumed to be non-tumor looks like the outlined tumor."""
    request, trainer = training.request, training.trainer
    if isinstance(trainer, SlicTrainer) and recipe_for(trainer.settings).on_cells and not request.fine_tunes:
        _check(training, observed, observations)
    elif guessed := _spread_out([slide for slide in training.slides if _is_guessed(slide, request)]):
        # These methods' own features are too weak for it, or have learned the outlines by heart.
        sizes = [slide.mpp for slide in guessed if slide.mpp]
        mpp = max(DEFAULT.working_mpp, *sizes) if sizes else None
        slides = in_windows(guessed, mpp, training.surveys, training.workers)
        request = replace(request, training=TrainingOptions(windows_per_slide=8), classes=request.classes[:1])
        plain = TrainingSet(request, slides, SlicTrainer(_TEXTURE_ONLY), training.workers, training.surveys)
        with open_spool() as spool:
            _check(plain, plain.observe(spool, warn=False), spool)
