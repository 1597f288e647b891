from pathlib import Path
from typing import Annotated

import typer

from gpuroi.settings.run import RunOptions


def dearray(
    slide: Annotated[Path, typer.Argument(help="A TMA slide, or an overview image of one.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The GeoJSON file for the cores.")],
    mpp: Annotated[float | None, typer.Option(help="µm per pixel, if the file has none. Optional.")] = None,
) -> None:
    """Find and name the cores of a tissue microarray."""
    from gpuroi.jobs.dearray import dearray

    dearray(slide, output, RunOptions(mpp=mpp).mpp)
