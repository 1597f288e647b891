"""MROID's F1 on ocelot/test, and the paper's Table 1."""

import time
from collections import defaultdict
from dataclasses import replace

import numpy as np
from PIL import Image

import gpuroi
from bench.common import print_table
from bench.data.mosaic import OTHER, TUMOR
from bench.data.ocelot import evaluated, ocelot
from gpuroi.box import Box
from gpuroi.models.fitting.holdout import balanced
from gpuroi.models.mroid import WindowFeatures, fit_classifier, is_positive, refine_all
from gpuroi.ops.blocks import BlockGrid, labels_in, superpixel_totals
from gpuroi.ops.boundary_sweeps import first_level
from gpuroi.settings.mroid import PRESETS

MODELS = {"default": {}, "default, forest": {"classifier": "forest"}, "paper": {"preset": "paper"}}


def f1_row(name, **options):
    started = time.perf_counter()
    model = gpuroi.train(**ocelot("train"), method="mroid", **options)
    seconds = time.perf_counter() - started
    pooled = evaluated(model)["pooled"]
    scores = [f"{pooled[score]:.3f}" for score in ("f1", "precision", "recall", "baseline_f1")]
    interval = "{:.2f} to {:.2f}".format(*pooled["interval"]["f1"])
    return name, f"{seconds:.0f}", f"{model.training['held_out']['f1']:.3f}", *scores, interval


def superpixels(rgb, settings):
    cells = BlockGrid.of_cells(rgb.shape, settings.cell_px)
    refined, squares = refine_all(rgb, settings), first_level(rgb, cells, settings.cell_px)
    yield "MROID", labels_in(refined.labels, refined.grid, Box.of_shape(rgb.shape))
    yield "SLIC", gpuroi.slic(rgb, cells.areas_px.size)
    yield "squares", labels_in(squares.labels, squares.grid, Box.of_shape(rgb.shape))


def described(split, settings):
    """For each kind of superpixel: the descriptors of the labelled ones, and whether they are positive."""
    found = defaultdict(list)
    for path in sorted(ocelot(split)["images"].iterdir()):
        rgb = np.array(Image.open(path))
        mask = np.asarray(Image.open(ocelot(split)["labels"] / f"{path.stem}.png"))
        features, pixels = WindowFeatures(rgb, settings), BlockGrid.of_cells(rgb.shape, 1)
        for kind, labels in superpixels(rgb, settings):
            totals = superpixel_totals(rgb, *pixels, labels, labels.max() + 1)
            areas_px = np.column_stack(
                [np.bincount(labels[mask == value], minlength=len(totals)) for value in (OTHER, TUMOR)]
            )
            wanted = np.flatnonzero(areas_px.any(axis=1))
            found[kind].append(
                (features.describe(labels, pixels, totals, wanted), is_positive(areas_px[wanted], settings))
            )
    return {kind: tuple(map(np.concatenate, zip(*parts, strict=True))) for kind, parts in found.items()}


def table_one():
    settings = PRESETS["paper"]
    train, test = (described(split, settings) for split in ("train", "test"))
    for classifier in ("forest", "svm"):
        for kind, (descriptors, tumor) in train.items():
            chosen = balanced(tumor, np.arange(len(tumor)), 2 * len(tumor), np.random.default_rng(0))
            fitted = fit_classifier(
                descriptors[chosen], tumor[chosen], replace(settings, classifier=classifier), "cpu", 0
            )
            called, truth = fitted.decisions(test[kind][0]) > 0, test[kind][1]
            shares = (called != truth).mean(), truth[called].mean(), called[truth].mean(), truth.mean()
            yield classifier, kind, *(f"{share:.3f}" for share in shares), len(truth)


def main():
    print_table(
        "MROID on ocelot/test, by pixel",
        (
            "model",
            "training, s",
            "held-out F1",
            "F1",
            "precision",
            "recall",
            "all-tumor F1",
            "F1 interval",
        ),
        [f1_row(name, **options) for name, options in MODELS.items()],
    )
    print_table(
        "The paper's Table 1 on ocelot/test, by superpixel (paper preset; positive if it touches any tumor)",
        ("classifier", "superpixels", "error rate", "precision", "recall", "share positive", "count"),
        list(table_one()),
    )


if __name__ == "__main__":
    main()
