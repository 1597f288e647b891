"""`gpuroi measure`."""

from typing import Any

from gpuroi.cli.options import OutputFolder, Slides, with_options
from gpuroi.cli.predict import exit_if_any_failed
from gpuroi.runtime.workers import preparing_workers
from gpuroi.settings.exports import ExportOptions
from gpuroi.settings.ihc import IhcOptions
from gpuroi.settings.regions import RegionOptions
from gpuroi.settings.run import OF_A_MODEL, OutputOptions, RunOptions


@with_options(IhcOptions, RegionOptions, ExportOptions, OutputOptions, RunOptions, leave_out=OF_A_MODEL)
def measure(slides: Slides, output: OutputFolder, **options: Any) -> None:
    """Measure tissue, cores, regions and IHC without a model. Finished slides are skipped."""
    with preparing_workers("gpuroi.jobs.predict.command", slides, options):
        from gpuroi.jobs.predict.command import measure as run

        exit_if_any_failed(run(slides, output, **options))
