import logging
from pathlib import Path
from typing import Annotated

import typer


def report(
    folder: Annotated[Path, typer.Argument(help="A folder that predict, evaluate or crossval wrote.")],
) -> None:
    """Build report.html again from a folder's results."""
    from gpuroi.report.page import write_report

    logging.getLogger("gpuroi").info("Wrote %s.", write_report(folder))
