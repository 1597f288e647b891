"""`gpuroi train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gpuroi.cli.labelled import Groups, with_training_options
from gpuroi.cli.options import Slides
from gpuroi.models.fitting.held_out_text import held_out_text
from gpuroi.runtime.workers import preparing_workers


@with_training_options
def train(
    images: Slides,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    groups: Groups = None,
    **options: Any,
) -> None:
    """Train a model on labelled slides or images.

    The options from --working-mpp on are settings of the method, and default to those of its preset.
    """
    with preparing_workers("gpuroi.jobs.train.command", images, options):
        from gpuroi.jobs.train.command import train as run

        if model := run(images, output, groups=groups, **options):
            print("\n".join(held_out_text(model.training["held_out"])))
