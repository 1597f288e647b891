"""Finding and naming a TMA's cores, for checking and correcting before a prediction."""

import logging
import os
from collections import Counter
from pathlib import Path

from gpuroi.errors import InputError, UsageError
from gpuroi.files.keeping import replacing_in
from gpuroi.measuring.regions import is_listed
from gpuroi.results.outlines import write_cores
from gpuroi.results.report.overlay import draw_regions, enlarged, write_picture
from gpuroi.slides.finding import SlideRef, pixel_size
from gpuroi.slides.opening import open_slide
from gpuroi.tissue.regions import MISSING, OFF_GRID, OK, Region
from gpuroi.tissue.tma.cores import find_slide_cores

_log = logging.getLogger("gpuroi")


def dearray(path: Path, output: Path, mpp: float | None = None) -> list[Region]:
    """Write the cores that have tissue to `output`, and a picture with their names beside it."""
    if output.suffix.lower() not in (".geojson", ".json"):
        raise UsageError(f"{output}: the cores are written as GeoJSON; give a name that ends in .geojson")
    if not path.exists():
        raise UsageError(f"{path}: there is no such file")
    with open_slide(path) as slide:
        info = slide.info
        regions, overview, step = find_slide_cores(
            slide, pixel_size(SlideRef.of(path), info, mpp, aloud=True)[0]
        )
    if not regions:
        raise InputError(f"{path}: found no tissue on it")
    regions = list(filter(is_listed, regions))

    # Not the bare stem: the overview itself may be a JPEG of that name.
    picture = output.with_name(f"{output.stem}.names.jpg")
    rgb, picture_step = enlarged(overview, step)
    draw_regions(rgb, picture_step, regions)
    present = [region for region in regions if region.status != MISSING]
    with replacing_in(output.parent, is_shared=False) as replacement:
        write_picture(replacement.staged / picture.name, rgb)
        write_cores(replacement.staged, present, info.bounds_offset, output.name)
        # Set aside, corrected cores would be safe, but the next prediction would go without them.
        if os.path.lexists(output) and not replacement.is_own(output.name):
            raise UsageError(
                f"{output}: it may hold corrections, so it is not replaced",
                "delete it, or choose another {output=}",
            )

    counts = Counter(region.status for region in regions)
    rows = max(region.row or 0 for region in regions) + 1
    columns = max(region.column or 0 for region in regions) + 1
    _log.info(
        "%d cores in %d rows × %d columns; %d missing, %d off the grid.",
        *(counts[OK], rows, columns, counts[MISSING], counts[OFF_GRID]),
    )
    if uncertain := [region.name for region in regions if region.flags]:
        _log.warning("The block from %s lies between its neighbor's lines; check its names.", uncertain[0])
    _log.info("Wrote %s and %s.", output, picture)
    return regions
