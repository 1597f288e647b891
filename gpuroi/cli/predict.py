"""`gpuroi predict`."""

from typing import Any

import typer

from gpuroi.cli.options import EncoderFolder, ModelFile, OutputFolder, Slides, with_options
from gpuroi.runtime.workers import preparing_workers
from gpuroi.settings.exports import ExportOptions
from gpuroi.settings.ihc import IhcOptions
from gpuroi.settings.regions import RegionOptions
from gpuroi.settings.run import OutputOptions, RunOptions


@with_options(OutputOptions, IhcOptions, RegionOptions, ExportOptions, RunOptions)
def predict(
    slides: Slides,
    model: ModelFile,
    output: OutputFolder,
    encoder_folder: EncoderFolder = None,
    **options: Any,
) -> None:
    """Outline the tumor in slides. Slides that are finished already are skipped."""
    with preparing_workers("gpuroi.jobs.predict.command", slides, options):
        from gpuroi.jobs.predict.command import predict as run

        exit_if_any_failed(run(slides, model, output, encoder_folder=encoder_folder, **options))


def exit_if_any_failed(results: list[dict[str, Any]]) -> None:
    from gpuroi.results.result import FAILED

    if any(result["status"] == FAILED for result in results):
        raise typer.Exit(1)
