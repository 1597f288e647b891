"""`gpuroi evaluate`."""

from typing import Any

from gpuroi.cli.labelled import Groups, print_scores
from gpuroi.cli.options import EncoderFolder, ModelFile, OutputFolder, Slides, with_options
from gpuroi.runtime.workers import preparing_workers
from gpuroi.settings.labels import LabelRules
from gpuroi.settings.run import OutputOptions, RunOptions


@with_options(LabelRules, OutputOptions, RunOptions)
def evaluate(
    images: Slides,
    model: ModelFile,
    output: OutputFolder,
    groups: Groups = None,
    encoder_folder: EncoderFolder = None,
    **options: Any,
) -> None:
    """Score a model's outlines against labels."""
    with preparing_workers("gpuroi.jobs.scores.evaluate", images, options):
        from gpuroi.jobs.scores.evaluate import evaluate as run

        scores = run(images, model, output, groups=groups, encoder_folder=encoder_folder, **options)
        print_scores(scores, output)
