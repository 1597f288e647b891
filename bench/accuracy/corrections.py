"""What true corrections do to a model: to the corrected patches, to their fields, and to all the others.

A correction is a disc from the masks, on a field of its own, where the model is mostly wrong.
"""

import argparse
from contextlib import ExitStack
from itertools import islice

import cv2
import numpy as np
import shapely

import gpuroi
from bench.common import print_table
from bench.data.answers import MaskedCohort
from bench.data.mosaic import FIELD_MPP, scratch_folder
from bench.data.ocelot import UNKNOWN, fields, ocelot, patients_first
from gpuroi.jobs.survey import Surveys
from gpuroi.jobs.train.command import adjusted
from gpuroi.labels.squares import mark_at
from gpuroi.models.base import probability_level
from gpuroi.settings.run import RunOptions
from gpuroi.slides.finding import SlideRef

RADIUS_UM = 40
LEAST_PURE, LEAST_WRONG = 0.9, 0.75
ANSWERS = 150


def models(cohort, sizes):
    """Each with its name, and the slides that `train` would be given besides the corrected ones."""
    training, folder = ocelot("train"), scratch_folder() / f"corrections-{cohort.images.parent.name}"
    folder.mkdir(parents=True, exist_ok=True)
    for size in sizes:
        paths = [field.path for field in islice(patients_first(fields("train"), 0), size)]
        if not (file := folder / f"{size}.safetensors").exists():
            gpuroi.train(**training | {"images": paths}, output=file)
        yield f"{size} outlined fields", gpuroi.load_model(file), paths
    if not (file := folder / "answers.safetensors").exists():
        for _ in range(ANSWERS // 50):
            gpuroi.suggest(cohort.images, folder / "project", count=50, **cohort.run)
            cohort.answer(folder / "project", 0, np.random.default_rng(0))
        gpuroi.train(cohort.images, file, labels=folder / "project/labels", **cohort.run)
    yield f"{ANSWERS} answers", gpuroi.load_model(file), sorted(cohort.images.iterdir())


def called_in(cohort, model):
    """For each field: its name, where tumor is called, its truth, and its scale."""
    for name, features, scale, tissue, truth in cohort.observed(model):
        yield (
            name,
            tissue & (model.tumor_probability(features) >= probability_level(model.threshold)),
            truth,
            scale,
        )


def disc(scale):
    radius = round(RADIUS_UM / FIELD_MPP / scale)
    return np.hypot(*np.mgrid[-radius : radius + 1, -radius : radius + 1]) <= radius


def mistakes(called, truth, scale):
    """The (x, y, class) of every disc that would be a true correction, in working pixels."""
    kernel = (disc(scale) / disc(scale).sum()).astype(np.float32)

    def share(plane):
        return cv2.filter2D(plane.astype(np.float32), -1, kernel, borderType=cv2.BORDER_CONSTANT)

    fits = cv2.erode(np.ones(truth.shape, np.uint8), np.ones(kernel.shape), borderValue=0) > 0
    return [
        (x, y, right)
        for right in (0, 1)
        for y, x in 8
        * np.argwhere(
            (fits & (share(truth == right) > LEAST_PURE) & (share(called != right) > LEAST_WRONG))[::8, ::8]
        )
    ]


def counts(called, truth):
    """Twice the true positives, and those with the errors: F1 is their ratio."""
    return np.array(
        [2 * (called & (truth == 1)).sum(), (called & (truth != UNKNOWN)).sum() + (truth == 1).sum()]
    )


def f1(by_field, names):
    return np.divide(*np.maximum(sum(by_field[name] for name in names), (0, 1)))


def trial(cohort, model, others, before, places, count, seed):
    """The share mended, and the change in F1 on the corrected fields, on all, and on the uncorrected."""
    rng, paths = np.random.default_rng([count, seed]), {path.stem: path for path in cohort.images.iterdir()}
    names = rng.choice(sorted(places), count, replace=False).tolist()
    chosen = {name: places[name][0][rng.integers(len(places[name][0]))] for name in names}
    marks = {}
    for name, (x, y, right) in chosen.items():
        outline = shapely.Point(np.array([x, y]) * places[name][1]).buffer(RADIUS_UM / FIELD_MPP)
        marks[SlideRef.of(paths[name])] = [
            mark_at(outline, "Tumor" if right else "Other", is_correction=True)
        ]
    new = adjusted(model, marks, list(map(SlideRef.of, others)), Surveys(None, RunOptions(**cohort.run)))
    after, mended = {}, []
    for name, called, truth, scale in called_in(cohort, new):
        after[name] = counts(called, truth)
        if name in chosen:
            (x, y, right), radius = chosen[name], len(disc(scale)) // 2
            inside = called[y - radius : y + radius + 1, x - radius : x + radius + 1][disc(scale)]
            mended.append(np.mean(inside == right))
    groups = names, list(before), before.keys() - set(names)
    return np.mean(mended), *(f1(after, group) - f1(before, group) for group in groups)


def rows(cohort, arguments):
    for title, model, others in models(cohort, arguments.fields):
        before, places = {}, {}
        for name, called, truth, scale in called_in(cohort, model):
            before[name] = counts(called, truth)
            if found := mistakes(called, truth, scale):
                places[name] = found, scale
        for count in arguments.corrections:
            mended, own, whole, other = np.transpose(
                [trial(cohort, model, others, before, places, count, seed) for seed in range(arguments.draws)]
            )
            changes = (f"{each.mean():+.4f} ({each.min():+.4f})" for each in (own, whole, other))
            yield title, f"{f1(before, before):.3f}", count, f"{mended.mean():.0%}", *changes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="test", choices=("train", "test"), help="tune on train only")
    parser.add_argument("--fields", type=int, nargs="*", default=[8, 14, 160])
    parser.add_argument("--corrections", type=int, nargs="+", default=[1, 3, 10])
    parser.add_argument("--draws", type=int, default=5)
    arguments = parser.parse_args()
    header = "model", "F1", "corrections", "mended", "corrected fields", "all fields", "uncorrected fields"
    with ExitStack() as stack:
        table = rows(MaskedCohort("ocelot", arguments.split, stack), arguments)
        print_table("Corrections: the mean change in F1, and the worst", header, table)


if __name__ == "__main__":
    main()
