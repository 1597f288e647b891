"""cells.npy: every nucleus of a slide, in bands from the top down and from left to right within each.

That order is the file's only index, and does not depend on how the slide was tiled.
"""

import json
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpuroi.box import Box
from gpuroi.files.atomic import atomic_path
from gpuroi.measuring.ihc.own_brown import CELL_RECORD
from gpuroi.measuring.ihc.scores import GRADE_NAMES, PER_DENSITY, grades_of
from gpuroi.ops.arrays import HostArray
from gpuroi.results.report.class_colors import GRADE_COLORS
from gpuroi.results.result import CELL_OUTLINES_FILE, CELLS_FILE, Result
from gpuroi.settings.classes import ONLY_TUMOR, TISSUE_CLASS, TUMOR_CLASS
from gpuroi.settings.ihc import AREA

BAND_PX = 256
STORED_CELL = np.dtype([*CELL_RECORD.descr, ("label", np.uint8)])
"""With x and y in the slide's pixels at the calibration's scale."""
OTHER_LABEL = "Other"

_BATCH_CELLS = 50_000
_READ_CELL = np.dtype(
    [
        *(("x", np.float64), ("y", np.float64), ("dab", np.float32), ("hematoxylin", np.float32)),
        *(("area_um2", np.float32), ("grade", np.uint8), ("label", np.uint8), ("scored", bool)),
        ("outline", np.float32, (8, 2)),
    ]
)
_RING = ",".join(["[%.1f,%.1f]"] * 9)
_FEATURE = (
    f'{{"type":"Feature","geometry":{{"type":"Polygon","coordinates":[[{_RING}]]}},'
    '"properties":{"objectType":"detection","classification":%s,'
    '"measurements":{"dab":%.3f,"hematoxylin":%.3f,"area_um2":%.1f}}}'
)


def recast(cells: HostArray, dtype: np.dtype[Any]) -> HostArray:
    """With the fields of `dtype`, of which those that the cells lack are zero."""
    new = np.zeros(len(cells), dtype)
    for name in set(cells.dtype.names or ()) & set(dtype.names or ()):
        new[name] = cells[name]
    return new


def write_cells(path: Path, bands: Iterable[HostArray]) -> None:
    header = np.lib.format.header_data_from_array_1_0(np.empty(0, STORED_CELL))
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        count = sum(file.write(band.tobytes()) for band in bands) // STORED_CELL.itemsize
        file.seek(0)  # NumPy pads a header so that the first axis can grow in place.
        np.lib.format.write_array_header_1_0(file, header | {"shape": (count,)})


def stored_cells(path: Path, box: Box) -> HostArray:
    """Those in a box of IHC pixels."""
    cells = np.asarray(np.load(path, mmap_mode="r"))
    xs, ys = cells["x"], cells["y"]

    def first_from(band: int, x: int) -> int:
        return bisect_left(range(len(cells)), (band, x), key=lambda at: (ys.item(at) // BAND_PX, xs.item(at)))

    bands = box.clipped(Box(0, 0, box.x1, int(ys[-1]) + BAND_PX if len(ys) else 0)).in_cells(BAND_PX)
    parts = [cells[first_from(band, box.x0) : first_from(band, box.x1)] for band in range(bands.y0, bands.y1)]
    found = np.concatenate([cells[:0], *parts])
    return np.asarray(found[(found["y"] >= box.y0) & (found["y"] < box.y1)])


def has_cells(result: Result) -> bool:
    return bool(result.ihc and result.ihc["mode"] != AREA)


def cell_labels(result: Result) -> tuple[str, ...]:
    """What a cell's `label` counts through: the model's classes, and then the rest of the tissue."""
    return (*(result.classes or ONLY_TUMOR), OTHER_LABEL) if result.model else (TISSUE_CLASS,)


def outlines_of(cells: HostArray, scale: float) -> HostArray:
    """(N, 8, 2): x and y of each nucleus's corners at level 0. `scale` is the calibration's.

    Each is sized to its nucleus's area, of which the stored radii would cut off the curves.
    """
    radii = cells["radii"].clip(1).astype(np.float32)
    angles = np.arange(radii.shape[1]) * (turn := 2 * np.pi / radii.shape[1])
    enclosed = (radii * np.roll(radii, 1, axis=1)).sum(axis=1) * np.sin(turn) / 2
    reaches = radii * np.sqrt(cells["area_px"] / enclosed)[:, None]
    middles = np.column_stack([cells["x"], cells["y"]])[:, None] + 0.5
    return np.asarray(
        scale * (middles + reaches[..., None] * np.column_stack([np.cos(angles), np.sin(angles)]))
    )


def _graded(stored: HostArray, result: Result) -> HostArray:
    assert result.ihc and result.mpp
    cells, scale = recast(stored, _READ_CELL), result.ihc["scale"]
    for axis in "xy":
        cells[axis] = (stored[axis] + 0.5) * scale
    for stain in ("dab", "hematoxylin"):
        cells[stain] = stored[stain] / PER_DENSITY
    cells["area_um2"] = stored["area_px"] * (scale * result.mpp) ** 2
    cells["grade"] = grades_of(stored["dab"], result.ihc["cuts"])
    cells["scored"] = stored["label"] == 0 if result.ihc["inside"] == TUMOR_CLASS else True
    cells["outline"] = outlines_of(stored, scale)
    return cells


def cell_batches(slide_folder: Path, result: Result) -> Iterator[HostArray]:
    """What `read_cells` gives of the whole slide, a bounded number at a time."""
    with (slide_folder / CELLS_FILE).open("rb") as file:
        np.lib.format.read_magic(file)
        *_, dtype = np.lib.format.read_array_header_1_0(file)
        while len(stored := np.fromfile(file, dtype, _BATCH_CELLS)):
            yield _graded(stored, result)


def read_cells(slide_folder: Path, result: Result, box: Box | None = None) -> HostArray:
    """The cells whose centers lie in a box, graded by the result's cuts. Positions are in level-0 pixels."""
    if not result.ihc or not has_cells(result):
        return np.empty(0, _READ_CELL)
    if box is None:
        return np.concatenate([np.empty(0, _READ_CELL), *cell_batches(slide_folder, result)])
    pixels = Box(*np.ceil(np.divide(box, result.ihc["scale"]) - 0.5).astype(int).tolist())
    return _graded(stored_cells(slide_folder / CELLS_FILE, pixels), result)


def _classifications(result: Result) -> Iterator[str]:
    """For each label, its four grades. Cells that the score leaves out are paler."""
    assert result.ihc
    for label in cell_labels(result):
        is_pale = result.ihc["inside"] == TUMOR_CLASS != label
        for grade, color in zip(GRADE_NAMES, GRADE_COLORS, strict=True):
            named = {"name": grade} if label == TISSUE_CLASS else {"names": [label, grade]}
            shown = [(value + 255) // 2 if is_pale else value for value in color]
            yield json.dumps(named | {"color": shown}, separators=(",", ":"))


def write_cell_outlines(slide_folder: Path, result: Result) -> None:
    """The nuclei as QuPath's detections, with the classes that its own positive cell detection gives."""
    classes = np.array(list(_classifications(result)), object).reshape(-1, len(GRADE_NAMES))
    with atomic_path(slide_folder / CELL_OUTLINES_FILE) as new, new.open("w", encoding="utf-8") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for batch, cells in enumerate(cell_batches(slide_folder, result)):
            rings = cells["outline"][:, [*range(8), 0]] - np.array(result.bounds_offset or (0, 0))
            columns = (*rings.reshape(len(cells), -1).T, classes[cells["label"], cells["grade"]])
            columns += cells["dab"], cells["hematoxylin"], cells["area_um2"]
            rows = zip(*(column.tolist() for column in columns), strict=True)
            file.write((",\n" if batch else "\n") + ",\n".join(map(_FEATURE.__mod__, rows)))
        file.write("\n]}\n")
