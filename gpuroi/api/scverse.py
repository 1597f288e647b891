"""Results as the scverse's AnnData and SpatialData, in the coordinates of the GeoJSON files."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from anndata import AnnData
from pandas import Categorical, DataFrame

from gpuroi.api import frames
from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.dab_samples import SAMPLE_STEP_PX
from gpuroi.results.cells import has_cells
from gpuroi.results.outlines import reading
from gpuroi.results.probability import ProbabilityMap, map_file
from gpuroi.results.report.overlay import read_thumbnail
from gpuroi.results.result import DENSITY_FILE, Result
from gpuroi.settings.classes import ONLY_TUMOR

if TYPE_CHECKING:
    from spatialdata import SpatialData

_STAINS, _PLACE = ["dab", "hematoxylin"], ["x", "y"]
_OUTLINES = {"outlines": "classes", "tissue": "tissue", "cores": "cores", "zones": "zones"}
_CELLS = "cells"
_CHUNK_PX = 2048


def cell_table(cells: DataFrame) -> AnnData:
    """From the rows of `frames.cells`."""
    obs = cells.drop(columns=_STAINS + _PLACE)
    obs.index = obs.index.astype(str).astype(object)  # AnnData does not write pandas's strings by default.
    var, obsm = DataFrame(index=np.array(_STAINS, object)), {"spatial": cells[_PLACE].to_numpy()}
    return AnnData(cells[_STAINS].to_numpy(np.float32), obs, var, obsm=obsm)


def _lazy_planes(file: Path, count: int) -> Any:
    """A Dask array of (plane, y, x)."""
    from dask.array import map_blocks
    from dask.array.core import normalize_chunks

    with reading(file):
        planes = [ProbabilityMap(file, place) for place in range(count)]

    def read(block_info: Any) -> HostArray:
        (place, _), (y0, y1), (x0, x1) = block_info[None]["array-location"]
        return np.expand_dims(planes[place].read(Box(x0, y0, x1, y1)), 0)

    chunks = normalize_chunks((1, _CHUNK_PX, _CHUNK_PX), (count, *planes[0].extent.shape))
    return map_blocks(read, chunks=chunks, meta=np.empty((0, 0, 0), np.uint8))


def _images(folder: Path, result: Result) -> dict[str, Any]:
    from spatialdata.models import Image2DModel
    from spatialdata.transformations import Affine

    def placed(planes: Any, names: Any, scale: Any) -> Any:
        x, y = result.bounds_offset or (0, 0)
        place = {"global": Affine([[scale, 0, -x], [0, scale, -y], [0, 0, 1]], ("x", "y"), ("x", "y"))}
        return Image2DModel.parse(planes, ("c", "y", "x"), list(names), place)

    thumbnail, step = read_thumbnail(folder, result)
    images = {"thumbnail": placed(thumbnail.transpose(2, 0, 1), "rgb", step)}
    if result.model_hash:
        classes = tuple(result.classes or ONLY_TUMOR)
        planes = _lazy_planes(folder / result.slide / map_file(classes), len(classes))
        images["probability"] = placed(planes, classes, result.scale)
    if result.ihc and not has_cells(result):
        planes = _lazy_planes(folder / result.slide / DENSITY_FILE, 1)
        images["dab"] = placed(planes, ["DAB"], SAMPLE_STEP_PX * result.ihc["scale"])
    return images


def spatial_data(folder: Path, result: Result) -> "SpatialData":
    """What the slide has none of is left out, since SpatialData takes no empty element."""
    from spatialdata import SpatialData
    from spatialdata.models import ShapesModel, TableModel

    shapes, tables = {name: frames.outlines(folder, [result], of) for name, of in _OUTLINES.items()}, {}
    if has_cells(result) and len(cells := frames.cells(folder, [result], with_outlines=True)):
        shapes[_CELLS], table = cells[["geometry"]], cell_table(DataFrame(cells.drop(columns="geometry")))
        table.obs["element"], table.obs["cell"] = Categorical([_CELLS] * len(cells)), cells.index
        tables["table"] = TableModel.parse(table, _CELLS, "element", "cell")
    shapes = {name: ShapesModel.parse(own) for name, own in shapes.items() if len(own)}
    about = {"gpuroi": {"slide": result.slide, "mpp": result.mpp}}
    return SpatialData(_images(folder, result), shapes=shapes, tables=tables, attrs=about)
