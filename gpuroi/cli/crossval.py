"""`gpuroi crossval`."""

from typing import Annotated, Any

import typer

from gpuroi.cli.labelled import Groups, print_scores, with_training_options
from gpuroi.cli.options import OutputFolder, Slides
from gpuroi.runtime.workers import preparing_workers


@with_training_options
def crossval(
    images: Slides,
    output: OutputFolder,
    groups: Groups = None,
    folds: Annotated[int, typer.Option(help="With fewer patients than this, each is left out in turn.")] = 8,
    **options: Any,
) -> None:
    """Score a method by cross-validation over patients.

    The options from --working-mpp on are settings of the method, and default to those of its preset.
    """
    with preparing_workers("gpuroi.jobs.scores.crossval", images, options):
        from gpuroi.jobs.scores.crossval import crossval as run

        print_scores(run(images, output, groups=groups, folds=folds, **options), output)
