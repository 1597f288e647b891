"""`--fine-tune`. A trunk remembers its labels, so each held-out half is scored through a trunk of its own."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, cast

import numpy as np

from gpuroi.encoders.backbone import pretrained_weights
from gpuroi.encoders.quantization import quantize_resnet
from gpuroi.errors import UsageError
from gpuroi.files.spool import open_spool
from gpuroi.jobs.labelled.labelled_slides import WindowedSlide
from gpuroi.jobs.labelled.observing import TrainingRequest, fit_model, observe_slides
from gpuroi.models.base import Model, Trainer
from gpuroi.models.fitting.holdout import Apart, Folds, split_folds
from gpuroi.models.slic.pieces import PieceCutter, PieceIndex
from gpuroi.models.slic.training import SlicTrainer
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.runtime.pool import WorkerPool
from gpuroi.runtime.progress import track

_HALVES = 2
_PX_PER_VOTE = 64 * 64


def _halves(index: PieceIndex, groups: Sequence[str], seed: int) -> Folds:
    """Each window's half: by group if that leaves both classes in each half."""
    piece, value = np.nonzero(index.areas)
    votes = -(-index.areas[piece, value] // _PX_PER_VOTE)
    window, tumor = index.window[piece].repeat(votes), (value == 1).repeat(votes)
    folds = split_folds(groups, window, np.zeros((len(window), 2), int), tumor, _HALVES, seed)
    if folds.of_sample[0] < 0:
        raise UsageError(
            "--fine-tune needs tumor and non-tumor on at least two slides, or in two distant parts of one, "
            "to hold out labels that the network has not seen; label more, or leave it out"
        )
    return folds.among(np.unique(window, return_index=True)[1])


def fine_tuned(
    slides: Sequence[WindowedSlide],
    request: TrainingRequest,
    trainer: Trainer[Any],
    workers: WorkerPool,
    stack: ExitStack,
) -> tuple[Trainer[Any], Apart | None]:
    """The trainer with a trunk tuned on all these slides, and what its `fit` needs to hold some out."""
    if not request.fine_tunes:
        return trainer, None
    from gpuroi.encoders.tuning import tune

    assert isinstance(trainer, SlicTrainer)
    pretrained, seed = pretrained_weights(request.training.backbone_file), request.run.seed
    steps, fading = trainer.settings.tuning_steps, trainer.settings.dab == "fade"
    with open_spool() as pieces:
        cutter = cast(Trainer[Any], PieceCutter())
        observed = observe_slides(slides, request, cutter, workers, pieces, warn=False)
        index = PieceIndex(pieces)
        halves = _halves(index, [slides[window.slide].group for window in observed], seed)
        # Half the labels get half the steps, so that every trunk meets its labels equally often.
        plans = [(halves.of_sample != half, -(-steps // _HALVES)) for half in range(_HALVES)]
        plans.append((np.ones(len(observed), bool), steps))
        with track("Fine-tuning", sum(count for _, count in plans)) as advance:

            def batches(among: HostArray, count: int) -> Iterator[tuple[HostArray, HostArray]]:
                for batch in index.batches(among, count, fading, seed):
                    yield batch
                    advance(1)

            trunks = [
                tune(pretrained, batches(among, count), count, index.areas.shape[1], workers.device, seed)
                for among, count in plans
            ]
    *blind, final = (replace(trainer, backbone=BroadcastArrays(quantize_resnet(trunk))) for trunk in trunks)
    spools = [stack.enter_context(open_spool()) for _ in blind]
    for each, spool in zip(blind, spools, strict=True):
        observe_slides(slides, request, each, workers, spool, warn=False)
    return final, Apart(halves, spools)


def tuned_model(
    slides: Sequence[WindowedSlide],
    request: TrainingRequest,
    trainer: Trainer[Any],
    mpp: float | None,
    workers: WorkerPool,
) -> tuple[Trainer[Any], Model]:
    """All of training, from the pretrained trunk, for one fold of a cross-validation."""
    with ExitStack() as stack:
        trainer, apart = fine_tuned(slides, request, trainer, workers, stack)
        spool = stack.enter_context(open_spool())
        sources = [slides[each.slide] for each in observe_slides(slides, request, trainer, workers, spool)]
        return trainer, fit_model(spool, sources, request, trainer, mpp, workers.device, apart)
