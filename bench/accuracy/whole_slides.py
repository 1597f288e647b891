"""Answers on real whole slides, simulated and scored through `suggest` and `predict`.

python -m bench accuracy.whole_slides MODEL [--split train] [--only adapting|scarce]

Adapting: MODEL, from OCELOT's outlines, on OCELOT's fields together with two slides that have no tumor.
Scarce: from nothing, on a slide whose only tumor is its brown, against a mask that is computed from that.
"""

import argparse
import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import shapely
import shapely.geometry
from PIL import Image

import gpuroi
from bench.common import data_folder, print_table
from bench.data.answers import MaskedCohort
from bench.data.mosaic import scratch_folder
from gpuroi.box import Box
from gpuroi.jobs.suggest.project import Project

TUMOR_FREE, SCARCE = ("colon-he", "stomach-he"), "duodenum-chromogranin"
ROUND, ADAPTING_ANSWERS, SCARCE_ANSWERS = 50, 100, 200
MASK_STEP = 4


def whole(name):
    return data_folder() / "whole" / f"{name}.tif"


class WithWholeSlides(MaskedCohort):
    def __init__(self, split, stack):
        super().__init__("ocelot", split, stack)
        self.is_brown = np.asarray(Image.open(data_folder() / "whole-masks" / f"{SCARCE}.png")) == 2

    def truth_in(self, slide, box):
        if slide == SCARCE:
            rows, columns = (np.arange(span.start, span.stop) // MASK_STEP for span in box.slices)
            return self.is_brown.take(rows, 0, mode="clip").take(columns, 1, mode="clip").astype(np.uint8)
        return np.zeros(box.shape, np.uint8) if slide in TUMOR_FREE else super().truth_in(slide, box)


def fresh(name, slides, **options):
    """A project for each seed. They share one sample."""
    encoded, project = scratch_folder() / f"whole-{name}", scratch_folder() / f"whole-{name}-run"
    gpuroi.suggest(slides, encoded, count=0, **options)
    shutil.rmtree(project, ignore_errors=True)
    return shutil.copytree(encoded, project, copy_function=lambda a, b: Path(b).hardlink_to(a))


def answered(cohort, project, count, seed, clicks):
    rng = np.random.default_rng(seed)
    for _ in range(count // ROUND):
        cohort.answer_up_to(project, ROUND, 0, rng, clicks, seed=seed)
    return gpuroi.suggest([], project, count=0).model


def tumor_fractions(model, project):
    output = project / f"results-{model.hash}"
    gpuroi.predict(list(map(whole, TUMOR_FREE)), model, output)
    return [json.loads((output / name / "result.json").read_text())["tumor_fraction"] for name in TUMOR_FREE]


def adapting(cohort, arguments, seed):
    slides = [cohort.images, *map(whole, TUMOR_FREE)]
    project = fresh(f"adapting-{arguments.split}", slides, model=arguments.model, **cohort.run)
    model = answered(cohort, project, ADAPTING_ANSWERS, seed, arguments.clicks)
    for has_key in (False, True):
        if has_key:
            for name in TUMOR_FREE:
                about = gpuroi.inspect(whole(name))
                Project(project).clear(name, shapely.box(0, 0, about["width"], about["height"]), name)
            model = gpuroi.suggest([], project, count=0).model
        yield cohort.score(model, Project(project).squares())["f1"][0], *tumor_fractions(model, project)


def scarce(cohort, arguments, seed):
    """F1 and the area ratio, outside the squares."""
    model = answered(
        cohort, project := fresh("scarce", whole(SCARCE)), SCARCE_ANSWERS, seed, arguments.clicks
    )
    gpuroi.predict(whole(SCARCE), model, project / "results")
    features = json.loads((project / "results" / SCARCE / "tumor.geojson").read_text())["features"]
    shapely.prepare(tumor := shapely.union_all([shapely.geometry.shape(own["geometry"]) for own in features]))
    y, x = (np.indices(cohort.is_brown.shape) + 0.5) * MASK_STEP
    is_called, is_scored = shapely.contains_xy(tumor, x, y), np.ones(x.shape, bool)
    for square in Project(project).squares():
        is_scored[Box(*square.box).in_cells(MASK_STEP).slices] = False
    called, true = is_called[is_scored], cohort.is_brown[is_scored]
    return 2 * (called & true).sum() / (called.sum() + true.sum()), called.sum() / true.sum()


def spreads(runs, formats):
    columns = zip(np.transpose(runs), formats, strict=True)
    return [f"{own.mean():{form}} ({own.min():{form}} to {own.max():{form}})" for own, form in columns]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--split", default="test", choices=("train", "test"), help="tune on train only")
    parser.add_argument("--only", choices=("adapting", "scarce"))
    parser.add_argument("--clicks", default="counted", choices=("counted", "free", "none"))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        cohort, seeds = WithWholeSlides(arguments.split, stack), range(arguments.seeds)
        if arguments.only != "scarce":
            runs = zip(*(list(adapting(cohort, arguments, seed)) for seed in seeds), strict=True)
            titles = f"{ADAPTING_ANSWERS} answers", "and “no tumor” on both slides"
            rows = [(t, *spreads(own, (".3f", ".1%", ".1%"))) for t, own in zip(titles, runs, strict=True)]
            print_table("Adapting a model", ("taught", "F1 on the fields", *TUMOR_FREE), rows)
        if arguments.only != "adapting":
            row = (
                SCARCE_ANSWERS,
                *spreads([scarce(cohort, arguments, seed) for seed in seeds], (".3f", ".2f")),
            )
            print_table(SCARCE, ("answers", "F1", "area ratio"), [row])


if __name__ == "__main__":
    main()
