"""Fine-tuning the ResNet's trunk on labelled pixels, which wait on disk and are drawn as changed crops.

A trunk remembers its labels, so each held-out half is scored through a trunk of its own.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from gpuroi.box import Box
from gpuroi.encoders.backbone import pretrained_weights, quantize_resnet
from gpuroi.errors import UsageError, worded
from gpuroi.files.scratch import open_spool
from gpuroi.jobs.labelled.observing import TrainingSet
from gpuroi.labels.classes import UNKNOWN
from gpuroi.models.base import LabelledWindow, Model, Trainer
from gpuroi.models.fitting.holdout import Apart, Folds, split_folds
from gpuroi.models.slic.observation import COUNTERSTAINS
from gpuroi.models.slic.training import SlicTrainer
from gpuroi.ops.arrays import HostArray, to_host
from gpuroi.ops.restain import Restaining, fade_dab, restain
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.runtime.progress import track

CROP_SIDE_PX = 192
CROPS_PER_STEP = 8
_PIECE_PX = 256
_PX_PER_SAMPLE = 16 * 16
SHARE_RESTAINED = 0.8
_HALVES = 2
_PX_PER_VOTE = 64 * 64


class Piece(NamedTuple):
    rgb: HostArray
    truth: HostArray
    """As a window's, but further classes count on from 2."""
    own: Box
    """Where its crops are centered. The rest is their margin."""

    @property
    def areas(self) -> HostArray:
        """The pixels of each value of `truth`."""
        return np.bincount(self.truth[self.own.slices].ravel(), minlength=UNKNOWN + 1)[:UNKNOWN]


class PieceCutter:
    """Reads windows in a trainer's place, and keeps pixels."""

    def window(self, interior: Box, extent: Box) -> Box:
        return interior.grown(CROP_SIDE_PX // 2).clipped(extent)

    def observe(self, window: LabelledWindow, samples: int, replayable: bool) -> list[Piece]:
        """About the area of `samples` superpixels, and a piece for each class at least."""
        rgb, rng = to_host(window.rgb), np.random.default_rng(window.seed)
        truth = np.full(rgb.shape[:2], UNKNOWN, np.uint8)
        truth[window.interior.slices] = window.truth
        if window.classes is not None:
            further = (window.truth == 0) & (window.classes != UNKNOWN)
            truth[window.interior.slices][further] = window.classes[further] + 1
        pieces = []
        for tile in window.interior.tiles(_PIECE_PX):
            box = self.window(tile, Box.of_shape(rgb.shape))
            pieces.append(Piece(rgb[box.slices], truth[box.slices], tile.relative_to(box)))
        areas = np.array([piece.areas for piece in pieces])
        labelled = rng.permutation(np.flatnonzero(areas.any(axis=1)))
        before = np.cumsum([0, *(pieces[index].own.area for index in labelled[:-1])])
        kept = set(labelled[before < samples * _PX_PER_SAMPLE])
        for area in areas.T[areas.any(axis=0)]:
            if not area[list(kept)].any():
                kept.add(area.argmax())
        return [pieces[index] for index in sorted(kept)]


def _crop(piece: Piece, value: int, fading: bool, rng: np.random.Generator) -> tuple[HostArray, HostArray]:
    """Around a pixel of that class: restained, turned and mirrored at random."""
    center = rng.choice(np.argwhere(piece.truth[piece.own.slices] == value)) + piece.own[1::-1]
    moved = center - rng.integers(CROP_SIDE_PX // 4, 3 * CROP_SIDE_PX // 4, 2)
    y, x = moved.clip(0, np.maximum(np.subtract(piece.truth.shape, CROP_SIDE_PX), 0))
    box = Box(x, y, x + CROP_SIDE_PX, y + CROP_SIDE_PX)
    short = [(0, CROP_SIDE_PX - side) for side in piece.truth[box.slices].shape]
    rgb = np.pad(piece.rgb[box.slices], [*short, (0, 0)], "edge")
    truth = np.pad(piece.truth[box.slices], short, constant_values=UNKNOWN)
    if fading:
        rgb = fade_dab(rgb, int(rng.integers(*COUNTERSTAINS)))
    if rng.random() < SHARE_RESTAINED:
        rgb = restain(rgb, Restaining.drawn(rng))
    turns, step = int(rng.integers(4)), rng.choice([-1, 1])
    return np.rot90(rgb, turns)[::step], np.rot90(truth, turns)[::step]


class PieceIndex:
    """How much of each class every piece holds. The pieces themselves are read when they are drawn."""

    def __init__(self, windows: Sequence[list[Piece]]) -> None:
        self.windows = windows
        rows = []
        for window, pieces in enumerate(windows):
            rows += [(window, place, piece.areas) for place, piece in enumerate(pieces)]
        self.window, self.place, areas = map(np.array, zip(*rows, strict=True))
        self.areas = areas[:, : max(np.flatnonzero(areas.any(axis=0))[-1] + 1, 2)]

    def batches(
        self, among: HostArray, steps: int, fading: bool, seed: int
    ) -> Iterator[tuple[HostArray, HostArray]]:
        """From the windows that are `among`. A class is drawn by the square root of its area."""
        rng, areas = np.random.default_rng(seed), self.areas * among[self.window, None]
        chance = (areas / np.sqrt(np.maximum(areas.sum(axis=0), 1))).ravel()
        for drawn in rng.choice(len(chance), (steps, CROPS_PER_STEP), p=chance / chance.sum()):
            crops = [
                _crop(self.windows[self.window[row]][self.place[row]], value, fading, rng)
                for row, value in zip(*np.unravel_index(drawn, areas.shape), strict=True)
            ]
            rgb, truth = map(np.stack, zip(*crops, strict=True))
            yield np.ascontiguousarray(rgb), np.ascontiguousarray(truth)


def _halves(index: PieceIndex, groups: Sequence[str], seed: int) -> Folds:
    """Each window's half: by group if that leaves both classes in each half."""
    piece, value = np.nonzero(index.areas)
    votes = -(-index.areas[piece, value] // _PX_PER_VOTE)
    window, tumor = index.window[piece].repeat(votes), (value == 1).repeat(votes)
    folds = split_folds(groups, window, np.zeros((len(window), 2), int), tumor, _HALVES, seed)
    if folds.of_sample[0] < 0:
        raise UsageError(
            worded("{fine_tune=True} needs tumor and non-tumor on at least two slides, or in two distant ")
            + "parts of one, to hold out labels that the network has not seen; label more, or leave it out"
        )
    return folds.among(np.unique(window, return_index=True)[1])


def fine_tuned(training: TrainingSet, stack: ExitStack) -> TrainingSet:
    """With a trunk tuned on all its slides, and with what a fit needs to hold some of them out."""
    from gpuroi.encoders.tuning import tune

    trainer, seed, device = training.trainer, training.request.run.seed, training.workers.device
    assert isinstance(trainer, SlicTrainer)
    pretrained = pretrained_weights(training.request.training.backbone_file)
    steps, fading = trainer.settings.tuning_steps, trainer.settings.dab == "fade"
    with open_spool() as pieces:
        observed = replace(training, trainer=cast(Trainer, PieceCutter())).observe(pieces, warn=False)
        index = PieceIndex(pieces)
        halves = _halves(index, [training.slides[window.slide].group for window in observed], seed)
        # Half the labels get half the steps, so that every trunk meets its labels equally often.
        plans = [(halves.of_sample != half, -(-steps // _HALVES)) for half in range(_HALVES)]
        plans.append((np.ones(len(observed), bool), steps))
        with track("Fine-tuning", sum(count for _, count in plans)) as advance:

            def batches(among: HostArray, count: int) -> Iterator[tuple[HostArray, HostArray]]:
                for batch in index.batches(among, count, fading, seed):
                    yield batch
                    advance(1)

            classes = index.areas.shape[1]
            trunks = [tune(pretrained, batches(*plan), plan[1], classes, device, seed) for plan in plans]
    *blind, final = (replace(trainer, backbone=BroadcastArrays(quantize_resnet(trunk))) for trunk in trunks)
    spools = [stack.enter_context(open_spool()) for _ in blind]
    for each, spool in zip(blind, spools, strict=True):
        replace(training, trainer=each).observe(spool, warn=False)
    return replace(training, trainer=final, apart=Apart(halves, spools))


def tuned_model(training: TrainingSet) -> tuple[Trainer, Model]:
    """All of training, from the pretrained trunk, for one fold of a cross-validation."""
    with ExitStack() as stack, open_spool() as spool:
        tuned = fine_tuned(training, stack)
        return tuned.trainer, tuned.fit(spool, tuned.observe(spool))
