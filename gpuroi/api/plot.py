"""A slide with its outlines, in Matplotlib."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import PathPatch
from matplotlib.path import Path as PlotPath
from matplotlib.patheffects import withStroke
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from gpuroi.box import Box
from gpuroi.errors import InputError, UsageError
from gpuroi.measuring.base import RegionRow
from gpuroi.measuring.ihc.scores import GRADE_NAMES
from gpuroi.ops.arrays import HostArray
from gpuroi.results.cells import has_cells, read_cells
from gpuroi.results.folder import ResultFolder
from gpuroi.results.outlines import outline_rows, reading
from gpuroi.results.report.class_colors import (
    BAND_COLORS,
    GRADE_COLORS,
    REGION_COLOR,
    TISSUE_COLOR,
    Color,
    casing_of,
    class_colors,
)
from gpuroi.results.report.overlay import read_thumbnail
from gpuroi.results.result import CELLS_FILE, Result
from gpuroi.results.zones import by_color, read_zones, zone_legend
from gpuroi.slides.finding import fingerprint
from gpuroi.slides.opening import open_slide
from gpuroi.slides.view import SlideView
from gpuroi.tissue.regions import MISSING, NO_TISSUE

_SIDE_PX = 1024
"""The least detail that is shown, where the slide has it."""
_SIDE_INCHES = 7
_MOST_SIDE_WITH_CELLS_UM = 2500
_REGION_MARGIN = 0.04
_CASING_PT = 0.8
_TINT = 0.2
_log = logging.getLogger("gpuroi")


def _regions(result: Result) -> dict[str, RegionRow]:
    """Those that have tissue, by name."""
    return {row["name"]: row for row in result.regions or () if row["status"] not in (MISSING, NO_TISSUE)}


def _region_box(result: Result, name: str) -> Sequence[float]:
    if name not in _regions(result):
        raise UsageError(f"{result.slide}: it has no region {name!r} with tissue; regions() lists them")
    x0, y0, x1, y1 = _regions(result)[name]["bounds"] - np.tile(result.bounds_offset or (0, 0), 2)
    margin = _REGION_MARGIN * max(x1 - x0, y1 - y0)
    return x0 - margin, y0 - margin, x1 + margin, y1 + margin


def _shown(result: Result, box: Sequence[float] | None) -> Box:
    """In level-0 pixels, with the bounds offset."""
    assert result.width and result.height
    whole, (x, y) = Box(0, 0, result.width, result.height), result.bounds_offset or (0, 0)
    if box is None:
        return whole
    try:
        shown = Box(*(round(edge + offset) for edge, offset in zip(box, (x, y, x, y), strict=True)))
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"box= takes four numbers, (x0, y0, x1, y1), not {box!r}") from None
    if shown.clipped(whole).is_empty:
        limits = -x, -y, whole.x1 - x, whole.y1 - y
        raise UsageError(f"{result.slide}: box= holds none of it; give (x0, y0, x1, y1) within {limits}")
    return shown.clipped(whole)


def _pixels(folder: Path, result: Result, shown: Box) -> tuple[HostArray, Box]:
    """A picture, and the level-0 box that it covers. The stored thumbnail serves wherever it can."""
    thumbnail, thumbnail_step = read_thumbnail(folder, result)
    if (step := max(1, max(shown.shape) // _SIDE_PX)) < thumbnail_step:
        path = Path(ResultFolder(folder, result.slide).last_seen(result))
        try:
            with open_slide(path) as slide:
                if fingerprint(path) != result.manifest.keys.get("slide"):
                    raise InputError(f"{path}: it has changed since it was measured")
                return SlideView(slide, step).read(shown.in_cells(step)), shown.aligned(step)
        except InputError as error:
            _log.warning("the plot shows the stored thumbnail, because of %s", error)
    cells = shown.in_cells(thumbnail_step).clipped(Box.of_shape(thumbnail.shape))
    return thumbnail[cells.slices], cells.scaled(thumbnail_step)


def _draw_rings(ax: Axes, rings: list[HostArray], label: str, color: Color, width: float) -> None:
    casing = withStroke(linewidth=width + _CASING_PT, foreground=np.divide(casing_of(color), 255), alpha=0.6)
    rgb = [np.divide(color, 255)]
    ax.add_collection(LineCollection(rings, colors=rgb, linewidths=width, label=label, path_effects=[casing]))


def _rings_in(view: Box, shapes: Sequence[Any]) -> list[HostArray]:
    """Holes run the other way round."""
    inside = np.array(shapes, object)[shapely.intersects(shapely.envelope(shapes), shapely.box(*view))]
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(inside)))
    return list(map(shapely.get_coordinates, rings))


def _tint(ax: Axes, rings: list[HostArray], color: Color, label: str | None = None) -> None:
    """By lines alone, a hole looks like an island."""
    path = PlotPath.make_compound_path(*(PlotPath(ring, closed=True) for ring in rings))
    rgb = tuple(np.divide(color, 255))
    ax.add_artist(PathPatch(path, facecolor=rgb, linewidth=0, alpha=_TINT, label=label))


def _draw_zones(ax: Axes, folder: Path, result: Result, view: Box) -> None:
    zones = by_color(read_zones(folder, result))
    for name, color in reversed(zone_legend(result).items()):
        if color in BAND_COLORS:
            _tint(ax, _rings_in(view, zones[color]), color, name)
        else:
            _draw_rings(ax, _rings_in(view, zones[color]), name, color, 1.2)


def _draw_cells(ax: Axes, folder: Path, result: Result, shown: Box) -> None:
    with reading(folder / result.slide / CELLS_FILE):
        cells = read_cells(folder / result.slide, result, shown)
    for grade, (name, color) in enumerate(zip(GRADE_NAMES, GRADE_COLORS, strict=True)):
        corners = cells["outline"][cells["scored"] & (cells["grade"] == grade)] - (
            result.bounds_offset or (0, 0)
        )
        _draw_rings(ax, list(np.concatenate([corners, corners[:, :1]], axis=1)), name, color, 1)


def _draw_names(ax: Axes, result: Result, view: Box) -> None:
    for name, row in _regions(result).items():
        x, y = np.subtract((row["x"], row["y"]), result.bounds_offset or (0, 0))
        if view.x0 <= x < view.x1 and view.y0 <= y < view.y1:
            ground = {"facecolor": np.divide(REGION_COLOR, 255), "linewidth": 0, "pad": 1}
            ax.text(
                x, y, name, color="white", bbox=ground, ha="center", va="center", size=7, parse_math=False
            )


def _draw_scale_bar(ax: Axes, view: Box, mpp: float) -> None:
    most_um = view.width * mpp / 4
    power = 10.0 ** math.floor(math.log10(most_um))
    length_um = max(digit * power for digit in (1, 2, 5) if digit * power <= most_um)
    text = f"{length_um / 1000:g} mm" if length_um >= 1000 else f"{length_um:g} µm"
    ax.add_artist(AnchoredSizeBar(ax.transData, length_um / mpp, text, "lower left", pad=0.4, sep=4))


def plot_result(
    folder: Path,
    result: Result,
    region: str | None,
    box: Sequence[float] | None,
    cells: bool,
    zones: bool,
    ax: Axes | None,
) -> Axes:
    if region is not None and box is not None:
        raise UsageError("region= and box= both choose what is shown; give only one")
    tissue = [row["geometry"] for row in outline_rows(folder, result, "tissue")]
    shown = _shown(result, box if region is None else _region_box(result, region))
    x, y = result.bounds_offset or (0, 0)
    origin = Box(x, y, x, y)
    rgb, covered = _pixels(folder, result, shown)
    view, covered = shown.relative_to(origin), covered.relative_to(origin)
    if ax is None:
        height = _SIDE_INCHES * min(max(view.height / view.width, 0.4), 1)
        ax = pyplot.figure(figsize=(_SIDE_INCHES + 1.5, height + 0.6), layout="compressed").add_subplot()
    ax.imshow(rgb, extent=(covered.x0, covered.x1, covered.y1, covered.y0))

    _draw_rings(ax, _rings_in(view, tissue), "Tissue", TISSUE_COLOR, 0.6)
    if cells and has_cells(result) and max(shown.shape) * (result.mpp or 1) <= _MOST_SIDE_WITH_CELLS_UM:
        _draw_cells(ax, folder, result, shown)
    by_class = defaultdict(list)
    for row in outline_rows(folder, result, "classes"):
        by_class[row["class_name"]].append(row["geometry"])
    # The first class goes on top.
    for name, color in reversed(class_colors(dict.fromkeys([*(result.classes or ()), *by_class])).items()):
        _tint(ax, rings := _rings_in(view, by_class[name]), color)
        _draw_rings(ax, rings, name, color, 1)
    if zones:
        _draw_zones(ax, folder, result, view)
    if region is None:
        _draw_names(ax, result, view)

    ax.set(xlim=(view.x0, view.x1), ylim=(view.y1, view.y0))
    ax.set_title(result.slide if region is None else f"{result.slide}, {region}", parse_math=False)
    legend = ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, reverse=True)
    for text in legend.get_texts():
        text.set_parse_math(False)
    if result.mpp:
        _draw_scale_bar(ax, view, result.mpp)
    return ax
