"""Results as pandas and GeoPandas tables. They are made from values, so that a name like 007 stays text."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely
from pandas import Categorical, DataFrame, concat

from gpuroi.box import Box
from gpuroi.errors import in_python
from gpuroi.results.cells import cell_batches, cell_labels, read_cells
from gpuroi.results.outlines import MEASURES, outline_rows, reading
from gpuroi.results.privacy import for_passing_on
from gpuroi.results.result import CELLS_FILE, Result, read_results
from gpuroi.results.tables import case_table, core_table, region_table, slide_table
from gpuroi.results.verdicts import Verdicts
from gpuroi.results.zones import read_zones

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


_CELL_MEASURES = ("scored", "grade", "dab", "hematoxylin", "area_um2")
_OFTEN_EMPTY_TEXT = ("case", "patient", "error", "review")
_TABLES = {"slides": slide_table, "cores": core_table, "regions": region_table, "cases": case_table}


def table(folder: Path, name: str) -> DataFrame:
    """The values of a CSV file, made afresh from the folder's results and verdicts."""
    results = [for_passing_on(result, folder) for result in read_results(folder)]
    results = [replace(result, error=in_python(result.error)) for result in results]
    columns, rows = _TABLES[name](results, Verdicts(folder))
    frame = DataFrame(rows, columns=columns)
    unmeasured = [
        column for column in columns if frame[column].isna().all() and column not in _OFTEN_EMPTY_TEXT
    ]
    return frame.astype(dict.fromkeys(unmeasured if rows else (), float))


def _with_geometry(frame: DataFrame) -> "GeoDataFrame":
    from geopandas import GeoDataFrame

    return GeoDataFrame(frame, geometry="geometry")


def outlines(folder: Path, results: Iterable[Result], of: str) -> "GeoDataFrame":
    if of == "zones":
        return _zones(folder, results)
    rows = [{"slide": result.slide} | row for result in results for row in outline_rows(folder, result, of)]
    frame = DataFrame(rows, columns=["slide", "class_name", "region", *MEASURES, "geometry"])
    return _with_geometry(frame.astype(dict.fromkeys(MEASURES, float)))


def _zones(folder: Path, results: Iterable[Result]) -> "GeoDataFrame":
    rows = [
        {"slide": result.slide, "class_name": kind, "region": region, **measures, "geometry": geometry}
        for result in results
        for kind, region, geometry, measures in read_zones(folder, result)
    ]
    columns = dict.fromkeys(chain(("slide", "class_name", "region", "area_mm2"), *rows, ("geometry",)))
    return _with_geometry(DataFrame(rows, columns=list(columns)))


def cells(folder: Path, results: Sequence[Result], with_outlines: bool) -> DataFrame:
    """Names are categories, which take a byte a cell."""
    slides = [result.slide for result in results]
    classes = list(dict.fromkeys(name for result in results for name in cell_labels(result)))
    parts = []
    for place, result in enumerate(results):
        x, y = result.bounds_offset or (0, 0)
        codes = np.array([classes.index(name) for name in cell_labels(result)])
        with reading(folder / result.slide / CELLS_FILE):
            # The empty box gives the columns of a slide without any cell.
            nothing = read_cells(folder / result.slide, result, Box(0, 0, 0, 0))
            for batch in chain([nothing], cell_batches(folder / result.slide, result)):
                columns = {
                    "slide": Categorical.from_codes(np.full(len(batch), place), slides),
                    "x": batch["x"] - x,
                    "y": batch["y"] - y,
                    "class_name": Categorical.from_codes(codes[batch["label"]], classes),
                    **{name: batch[name] for name in _CELL_MEASURES},
                }
                if with_outlines:
                    columns["geometry"] = shapely.polygons(batch["outline"] - (x, y))
                parts.append(DataFrame(columns))
    frame = concat(parts, ignore_index=True)
    return _with_geometry(frame) if with_outlines else frame
