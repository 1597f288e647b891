"""How often the intervals of `check` hold the truth, and how wide they are beside those of points at random.

python -m bench accuracy.check [--split train] [--seeds 1000] [RESULTS ...]

Answers come from masks. The cohorts are predicted once, into the scratch folder. RESULTS stand in for them:
folders of OCELOT fields or of the whole slides that have a known truth. Where a cohort has the tissue of the
one before it, each is also judged by the other's points, as a later model is.
"""

import argparse
import copy
from pathlib import Path

import numpy as np
from PIL import Image

import gpuroi
from bench.common import data_folder, print_table
from bench.data.mosaic import FIELD_MPP, OTHER, TUMOR, scratch_folder
from bench.data.ocelot import fields, ocelot, patients_first
from gpuroi.jobs.check import candidates
from gpuroi.jobs.suggest.project import Project
from gpuroi.models.answers.score import Points, confusion, estimates
from gpuroi.results.check.bands import draw
from gpuroi.results.check.figures import FIGURES
from gpuroi.results.check.tissue import counted_slides
from gpuroi.results.result import read_results
from gpuroi.results.verdicts import Verdicts

TUMOR_FREE = "colon-he", "stomach-he"
SCARCE = "duodenum-chromogranin"


def truth_at(name, width, points):
    """1, 0, or NaN where the mask says unknown."""
    if name in TUMOR_FREE:
        return np.zeros(len(points))
    folders = data_folder() / "whole-masks", *data_folder().glob("ocelot/*/masks")
    [file] = (file for folder in folders if (file := folder / f"{name}.png").exists())
    mask = np.asarray(Image.open(file))
    x, y = (points // round(width / mask.shape[1])).clip(max=np.array(mask.shape[::-1]) - 1).T
    return np.select([mask[y, x] == TUMOR, mask[y, x] == OTHER], [1, 0], np.nan)


class Cohort:
    """All of a folder's candidate points, with their bands, calls and truths."""

    def __init__(self, folder):
        slides = counted_slides(folder, read_results(folder), Verdicts(folder))
        rows, self.areas = candidates({slide: np.ones(len(slide.parts), bool) for slide in slides})
        points = [(slide, rows[rows[:, 0] == at, 1:3]) for at, slide in enumerate(slides)]
        self.places, self.bands = rows[:, :3], rows[:, 3].astype(np.uint8)
        self.called = np.concatenate([slide.called(own) for slide, own in points]) * 1.0
        self.truth = np.concatenate([truth_at(s.result.slide, s.result.width, own) for s, own in points])
        self.totals = sum(slide.pixel_area * part.areas_px for slide in slides for part in slide.parts)
        counts = [[self.areas @ ((self.called == c) & (self.truth == t)) for t in (0, 1)] for c in (0, 1)]
        exact = estimates(np.array([counts, counts]))
        self.exact = {name: exact[name] and exact[name].value for name in FIGURES}

    def with_bands_of(self, other):
        later = copy.copy(self)
        later.bands = other.bands
        return later

    def by_bands(self, count, rng):
        chosen, weights = draw(self.bands, self.areas, count, rng)
        return self._estimates(chosen, weights, self.bands[chosen], self.totals)

    def at_random(self, count, rng):
        """With the same estimator, and so also with the outlined area known."""
        chosen = rng.integers(len(self.bands), size=count)
        return self._estimates(chosen, self.areas[chosen], np.zeros(count, int), self.totals)

    def _estimates(self, chosen, weights, strata, totals):
        return estimates(confusion(Points(weights, strata, self.called[chosen], self.truth[chosen]), totals))


def rows(title, cohort, count, seeds):
    runs = [
        [way(count, np.random.default_rng(seed)) for seed in range(seeds)]
        for way in (cohort.by_bands, cohort.at_random)
    ]
    for name, truth in cohort.exact.items():
        if truth is not None:
            # A figure that is undefined for a seed has missed.
            ours, random = (np.array([run[name] for run in own if run[name]]) for own in runs)
            held = np.sum((ours[:, 1] <= truth) & (truth <= ours[:, 2])) / seeds
            # A ratio has no upper end where hardly a point is tumor.
            widths = (f"±{np.mean((own[:, 2] - own[:, 1]).clip(max=10)) / 2:.3f}" for own in (ours, random))
            values = f"{truth:.3f}", f"{ours[:, 0].mean():.3f}", f"{held:.1%}"
            yield title, name.replace("_", " "), *values, *widths


def table(folders, count, seeds):
    title_before, before = None, None
    for title, folder in folders:
        cohort = Cohort(folder)
        yield from rows(title, cohort, count, seeds)
        if before and np.array_equal(before.places, cohort.places):
            yield from rows(
                f"{title}, by points of {title_before}", cohort.with_bands_of(before), count, seeds
            )
            yield from rows(
                f"{title_before}, by points of {title}", before.with_bands_of(cohort), count, seeds
            )
        title_before, before = title, cohort


def _model(name, images):
    if not (path := scratch_folder() / f"check-{name}.safetensors").exists():
        scratch_folder().mkdir(parents=True, exist_ok=True)
        gpuroi.train(output=path, **ocelot("train") | {"images": images})
    return path


def _from_answers(slide):
    """200 squares, each answered by the mask. Under three quarters pure, it is unsure."""
    project, width = scratch_folder() / "check-project", gpuroi.inspect(slide)["width"]
    if not (project / "model.safetensors").exists():
        for _ in range(4):
            gpuroi.suggest(slide, project, count=50)
            for square in (own := Project(project)).pending():
                mask = truth_at(slide.stem, width, np.mgrid[square.box.slices][::-1].reshape(2, -1).T)
                label = "Tumor" if mask.mean() >= 0.75 else "Other" if mask.mean() <= 0.25 else "Ignore*"
                own.answer(square.id, label)
        gpuroi.suggest(slide, project, count=0)
    return project / "model.safetensors"


def cohorts(split):
    """Each one's title and folder."""
    whole, eight = data_folder() / "whole", [field.path for field in patients_first(fields("train"), 0)][:8]
    full, images = _model("ocelot", ocelot("train")["images"]), ocelot(split)["images"]
    for title, slides, model, mpp in [
        ("OCELOT model", images, full, FIELD_MPP),
        ("eight fields", images, _model("eight", eight), FIELD_MPP),
        *((name, whole / f"{name}.tif", full, None) for name in TUMOR_FREE),
        (SCARCE, whole / f"{SCARCE}.tif", _from_answers(whole / f"{SCARCE}.tif"), None),
    ]:
        folder = scratch_folder() / f"check-{split}-{title.replace(' ', '-')}"
        yield title, gpuroi.predict(slides, model, folder, mpp=mpp).folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="*", type=Path, help="folders that are predicted already")
    parser.add_argument("--split", default="test", choices=("train", "test"), help="tune on train only")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=1000)
    given = parser.parse_args()
    folders = [(folder.name, folder) for folder in given.results] or cohorts(given.split)
    header = "cohort", "figure", "truth", "mean estimate", "held the truth", "by bands", "at random"
    print_table(
        f"{given.count} points, {given.seeds} seeds", header, table(folders, given.count, given.seeds)
    )


if __name__ == "__main__":
    main()
