"""Accuracy from one-click answers, which are simulated from masks, through `suggest` and `train`.

With --coverage: how often the intervals of the score hold the truth.
"""

import argparse
import shutil
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.common import print_table
from bench.data.answers import MaskedCohort
from bench.data.labelled_sets import SETS
from bench.data.mosaic import scratch_folder
from gpuroi.jobs.suggest.command import suggest
from gpuroi.jobs.suggest.project import Project
from gpuroi.jobs.train.command import train
from gpuroi.models.score import from_held_out

ROUND = 50
MEASURES = "f1", "area_ratio", "false_share"


def simulated(cohort, counts, seed, wrong_share=0.0, clicks="counted", **options):
    """After each of `counts` answers: the measures, the score that the user saw, and the share unsure."""
    # The sample does not depend on the seed, so all runs start from one encoded cohort.
    encoded = (
        scratch_folder() / f"answers-{cohort.set.name}-{cohort.images.parent.name}{'-model' * bool(options)}"
    )
    if not seed:
        suggest(cohort.images, encoded, count=0, **cohort.run, **options)
    rng = np.random.default_rng(seed)
    with TemporaryDirectory(dir=scratch_folder()) as folder:
        project = shutil.copytree(
            encoded, Path(folder, "project"), copy_function=lambda a, b: Path(b).hardlink_to(a)
        )
        for answers in range(ROUND, max(counts) + 1, ROUND):
            cohort.answer_up_to(project, ROUND, wrong_share, rng, clicks, seed=seed)
            if answers in counts:
                model = train(cohort.images, labels=project / "labels", **cohort.run)
                squares = Project(project).squares()
                unsure = np.mean(
                    [square.label == "Ignore*" for square in squares if square.kind != "correction"]
                )
                yield cohort.score(model, squares), from_held_out(model.training["held_out"]), unsure


def _spread(values):
    return "" if np.isnan(values).any() else f"{np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def accuracy_rows(cohort, arguments):
    options = {"model": arguments.model} if arguments.model else {}
    for wrong_share in arguments.wrong:
        runs = [
            list(simulated(cohort, arguments.answers, seed, wrong_share, arguments.clicks, **options))
            for seed in range(arguments.seeds)
        ]
        for answers, own in zip(arguments.answers, zip(*runs, strict=True), strict=True):
            unsure = np.mean([share for *_, share in own])
            for place, name in enumerate(cohort.classes[1:]):
                cells = [_spread([measures[each][place] for measures, *_ in own]) for each in MEASURES]
                yield cohort.set.name, answers, f"{wrong_share:.0%}", name, *cells, f"{unsure:.0%}"


def coverage_rows(cohort, arguments):
    runs = [list(simulated(cohort, arguments.answers, seed)) for seed in range(arguments.coverage)]
    for answers, own in zip(arguments.answers, zip(*runs, strict=True), strict=True):
        for name in ("accuracy", "area_ratio"):
            stated = [(measures[name][0], getattr(score, name)) for measures, score, _ in own]
            truth, value, low, high = np.array([(true, *estimate) for true, estimate in stated if estimate]).T
            held = f"{np.sum((low <= truth) & (truth <= high))} of {len(truth)}"
            yield (
                cohort.set.name,
                answers,
                name,
                held,
                *(f"{each.mean():.3f}" for each in (truth, value, low, high)),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS), help="of " + ", ".join(SETS))
    parser.add_argument("--split", default="test", choices=("train", "test"), help="tune on train only")
    parser.add_argument(
        "--answers", type=int, nargs="+", default=[100, 200, 400], help=f"multiples of {ROUND}, rising"
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--wrong", type=float, nargs="+", default=[0, 0.1], help="the shares of wrong answers"
    )
    parser.add_argument(
        "--clicks",
        default="counted",
        choices=("counted", "free", "none"),
        help="a click in a mixed square is a further answer, as in QuPath, or takes the key's place",
    )
    parser.add_argument("--classes", action="store_true", help="answer with all the classes of the masks")
    parser.add_argument("--model", type=Path, help="a model to start from")
    parser.add_argument("--coverage", type=int, metavar="RUNS", help="check the intervals in so many runs")
    arguments = parser.parse_args()
    if arguments.coverage:
        header, rows = ("of", "held the truth", "truth", "estimate", "lower end", "upper end"), coverage_rows
    else:
        header, rows = ("wrong", "class", "F1", "area ratio", "false share", "unsure"), accuracy_rows
    with ExitStack() as stack:
        cohorts = (MaskedCohort(name, arguments.split, stack, arguments.classes) for name in arguments.sets)
        table = (row for cohort in cohorts for row in rows(cohort, arguments))
        print_table(
            f"Simulated answers on the {arguments.split} parts", ("cohort", "answers", *header), table
        )


if __name__ == "__main__":
    main()
