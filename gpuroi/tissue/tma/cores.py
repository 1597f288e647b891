"""The named cores of a tissue microarray, found as discs of unknown size on an overview."""

import re
from itertools import product
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely

from gpuroi.errors import InputError
from gpuroi.ops.arrays import HostArray
from gpuroi.slides.opening import Slide
from gpuroi.tissue.detect import Staining, measure_staining
from gpuroi.tissue.glass import GLASS
from gpuroi.tissue.overview import finest_pyramid_step, read_overview, step_for_side
from gpuroi.tissue.planes import closed, roughness
from gpuroi.tissue.regions import MISSING, OFF_GRID, OK, Region
from gpuroi.tissue.tma.grid import Cell, Grid, fit_grid

_RING_WIDTH = 0.3
_SEARCH_RADIUS_PX = 6
_LEAST_RADIUS_PX = 3.0
_LEAST_SPACING = 1.5
_OVERSIZED = 1.7
_LEAST_FILL = 0.05
MOST_CORES = 3000
UNCERTAIN_POSITION = "position uncertain"

_OVERVIEW_SIDE_PX = 2400
_ASSUMED_PIXEL_UM = 25.0
_LEAST_WHOLE_FILL = 0.3
_FRAGMENT_TOLERANCE = 0.45
_LEAST_GHOST_FILL = 0.12
_USUAL_DARKNESS = 22
_REACH = 1.45
_CORE_NAME = re.compile(r"([A-Z]{1,2})[-_ ]?0*([1-9]\d{0,2})", re.IGNORECASE | re.ASCII)


class Discs(NamedTuple):
    radius: float
    """The common radius of the cores."""
    centers: HostArray
    """(N, 2) x and y, with pixel i covering [i, i + 1)."""
    fills: HostArray
    """The share of each disc that is tissue."""
    contrasts: HostArray
    """That share less the share in a ring around the disc: low on a streak or inside a sheet."""
    radii: HostArray
    """`radius`, but for pieces far larger than a core."""


def find_discs(tissue: HostArray, radius: float) -> Discs:
    """Cover a tissue mask with discs of one size, best fit first."""
    # Working at a fixed radius makes the cost and the tolerances independent of the overview's size.
    zoom = min(1.0, 2 * _SEARCH_RADIUS_PX / radius)
    cover = _zoomed(tissue, zoom)
    around = _ring_mean(cover, radius * zoom)
    large = _take_oversized(cover, radius * zoom)
    found = [*_take_cores(cover, radius * zoom), *large]
    x, y, fills, radii = np.array(found).reshape(-1, 4).T
    rings = around[np.rint(y).astype(int), np.rint(x).astype(int)]
    contrasts = np.where(radii > radius * zoom, fills, fills - rings)
    return Discs(radius, (np.column_stack([x, y]) + 0.5) / zoom, fills, contrasts, radii / zoom)


def common_radius(tissue: HostArray) -> float | None:
    """The radius at which most tissue looks like full discs in empty rings. None if nothing is round."""
    best_score, best_radius = 0.0, None
    octave_radius = _LEAST_RADIUS_PX
    while octave_radius < min(tissue.shape) / 2:
        zoom = min(1.0, _SEARCH_RADIUS_PX / octave_radius)
        cover = _zoomed(tissue, zoom)
        for radius in octave_radius * 2 ** (np.arange(8) / 8):
            contrast = _disc_mean(cover, radius * zoom) - _ring_mean(cover, radius * zoom)
            window = np.ones((2 * round(radius * zoom) + 1,) * 2, np.uint8)
            peaks = (contrast > 0.45) & (contrast == cv2.dilate(contrast, window))
            # A disc wider than its core fits equally well in many places, which must count as one.
            ties = cv2.boxFilter(peaks.view(np.uint8), cv2.CV_32F, window.shape, normalize=False)[peaks]
            # Weighing by radius, not area, keeps one large control tissue from outvoting the cores.
            score = radius**1.3 * np.sum(contrast[peaks] ** 4 / ties)
            if score > best_score:
                best_score, best_radius = score, float(radius)
        octave_radius *= 2
    return best_radius


def _take_oversized(cover: HostArray, radius: float) -> list[tuple[float, ...]]:
    """Remove solid pieces far wider than a core, which would otherwise pass for several."""
    solid = (cover > 0.5).view(np.uint8)
    depth = cv2.distanceTransform(np.pad(solid, 1), cv2.DIST_L2, 5)[1:-1, 1:-1]
    count, labels = cv2.connectedComponents((depth > 0.8 * radius).view(np.uint8))
    found: list[tuple[float, ...]] = []
    for label in np.unique(labels[depth > _OVERSIZED * radius]) if count > 1 else ():
        heart = (labels == label).view(np.uint8)
        (x, y), heart_radius = cv2.minEnclosingCircle(cv2.findNonZero(heart))
        cover[cv2.distanceTransform(1 - heart, cv2.DIST_L2, 5) < 1.3 * radius] = 0
        found.append((x, y, 1.0, heart_radius + radius))
    return found


def _take_cores(cover: HostArray, radius: float) -> list[tuple[float, ...]]:
    """Whole cores first, so that a torn one is placed among what its neighbors leave."""
    free = np.ones(cover.shape, np.uint8)
    found: list[tuple[float, ...]] = []
    for least_fill in (0.75, 0.45, 0.2, _LEAST_FILL):
        fill = _disc_mean(cover, radius)
        # A fragment fits a disc anywhere around it; the blur picks the middle.
        score = fill - 0.7 * _ring_mean(cover, radius) + 0.2 * cv2.GaussianBlur(fill, (0, 0), radius / 2)
        side = 2 * round(radius / 2) + 1
        peaks = (fill >= least_fill) & (score == cv2.dilate(score, np.ones((side, side), np.uint8)))
        rows, columns = np.nonzero(peaks)
        for index in np.argsort(-score[rows, columns], kind="stable"):
            x, y = int(columns[index]), int(rows[index])
            if free[y, x]:
                found.append((x + _vertex(score[y], x), y + _vertex(score[:, x], y), fill[y, x], radius))
                cv2.circle(free, (x, y), round(_LEAST_SPACING * radius), (0,), cv2.FILLED)
                cv2.circle(cover, (x, y), round(1.2 * radius), (0,), cv2.FILLED)
    return found


def _vertex(line: HostArray, peak: int) -> float:
    """How far from a peak's pixel the parabola through it and its neighbors has its top."""
    if not 0 < peak < len(line) - 1:
        return 0.0
    before, at, after = line[peak - 1 : peak + 2].tolist()
    return float((after - before) / max(1e-6, 2 * (2 * at - before - after)))


def _zoomed(mask: HostArray, zoom: float) -> HostArray:
    return cv2.resize(mask.astype(np.float32), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)


def _disc_mean(cover: HostArray, radius: float) -> HostArray:
    return _mean_between(cover, -1, radius)


def _ring_mean(cover: HostArray, radius: float) -> HostArray:
    return _mean_between(cover, radius, radius + max(1.5, _RING_WIDTH * radius))


def _mean_between(cover: HostArray, inner: float, outer: float) -> HostArray:
    offsets = np.arange(-int(outer) - 1, int(outer) + 2)
    distance = np.hypot(offsets, offsets[:, None])
    weights = (outer + 0.5 - distance).clip(0, 1) - (inner + 0.5 - distance).clip(0, 1)
    return cv2.filter2D(cover, -1, weights / weights.sum(), borderType=cv2.BORDER_CONSTANT)


def core_name(row: int, column: int) -> str:
    """A-1 for the top left; the row after Z is AA."""
    letters = "" if row < 26 else chr(ord("A") + row // 26 - 1)
    return f"{letters}{chr(ord('A') + row % 26)}-{column + 1}"


def parse_core_name(name: str) -> tuple[int, int] | None:
    """The row and column that a name like A-1 or a1 stands for."""
    match = _CORE_NAME.fullmatch(name.strip())
    if not match:
        return None
    *high, low = (ord(letter) - ord("A") for letter in match[1].upper())
    return (26 * (high[0] + 1) if high else 0) + low, int(match[2]) - 1


def find_slide_cores(slide: Slide, mpp: float | None) -> tuple[list[Region], HostArray, int]:
    """What `find_cores` gives, the overview that it was given, and that overview's step."""
    step = max(step_for_side(slide, _OVERVIEW_SIDE_PX), finest_pyramid_step(slide))
    overview = read_overview(slide, step)
    try:
        return find_cores(overview, step, mpp), overview, step
    except InputError as error:
        raise InputError(f"{slide.info.path}: " + str(error)) from None


def find_cores(rgb: HostArray, step: float = 1.0, mpp: float | None = None) -> list[Region]:
    """Every position of the grid, row by row, and then the cores that fit none.

    `rgb` is an overview with `step` level-0 pixels per pixel. Positions between blocks have no `block`.
    """
    pixel_um = mpp * step if mpp else _ASSUMED_PIXEL_UM
    staining = measure_staining(rgb, pixel_um)
    if not staining.stained.any():
        return []
    no_array = InputError(
        f"found no array of up to {MOST_CORES} round cores", "outline them and use {regions=}"
    )
    radius = common_radius(closed(staining.stained, 1).view(np.uint8))
    if radius is None:
        raise no_array
    staining = measure_staining(_evened(staining, radius), pixel_um)
    tissue = closed(staining.stained, 1).view(np.uint8)
    discs = find_discs(tissue, radius)
    if not 0 < np.sum(discs.fills >= _LEAST_WHOLE_FILL) <= MOST_CORES:
        raise no_array
    whole, round_ = _whole_and_round(discs, staining)
    regular = round_ & (discs.radii <= discs.radius * 1.01)
    order = np.argsort(~regular, kind="stable")
    discs, whole = Discs(discs.radius, *(values[order] for values in discs[1:])), whole[order]
    grid = fit_grid(discs.centers[: max(1, regular.sum())], discs.radius)
    # Discs can be packed into any section. Cores stand free, or else fill an array.
    fills_array = len(grid.cells) > max(5, 0.8 * whole.sum(), 0.5 * np.prod(grid.shape))
    if not fills_array and not (whole.any() and np.median(discs.contrasts[whole]) > 0.55):
        raise no_array
    blocks = _block_of_each_cell(grid)
    cells = grid.cells | _fragments_in_empty_cells(grid, discs, blocks)

    ghosts = _ghosts(grid, discs, staining, tissue, sorted(blocks.keys() - set(cells.values())))
    cells |= dict(enumerate(ghosts, len(whole)))
    centers = np.vstack([discs.centers, *map(grid.position, ghosts)])
    radii = np.append(discs.radii, [discs.radius] * len(ghosts))
    kept = sorted(cells.keys() | set(np.flatnonzero(whole).tolist()))
    outlines = dict(zip(kept, _outlines(tissue, centers[kept], radii[kept], step), strict=True))
    core_at = {cell: core for core, cell in cells.items()}
    numbers: dict[int, int] = {}
    regions = []
    for row, column in product(*map(range, grid.shape)):
        core, block = core_at.get((column, row)), blocks.get((column, row))
        if core is None:
            outline = shapely.Point(grid.position((column, row)) * step).buffer(discs.radius * step)
        else:
            outline = outlines[core]
        status = MISSING if core is None else OK
        number = None if block is None else numbers.setdefault(block, len(numbers) + 1)
        flags = (UNCERTAIN_POSITION,) if block in grid.uncertain_blocks else ()
        regions.append(Region(core_name(row, column), outline, status, row, column, number, flags=flags))
    strays = sorted((core for core in kept if core not in cells), key=lambda core: centers[core, 1])
    return regions + [Region(f"off-grid-{n}", outlines[core], OFF_GRID) for n, core in enumerate(strays, 1)]


def _evened(staining: Staining, radius: float) -> HostArray:
    """The overview without shading broader than a core, a pale stain deepened as far as noise allows."""
    window = np.ones((2 * round(3 * radius) + 1,) * 2, np.uint8)
    shade = cv2.morphologyEx(cv2.blur(staining.darkness, (5, 5)), cv2.MORPH_OPEN, window).clip(0, 40)
    own = cv2.subtract(staining.darkness, shade)
    glass = ~staining.stained & ~staining.artifact
    noise = np.median(roughness(own)[glass]) if glass.any() else 0
    gain = min(_USUAL_DARKNESS / max(1, np.median(own[staining.stained])), 2.5, 5 / max(1, noise))
    lifted = cv2.add(staining.balanced, cv2.merge([shade] * 3))
    return cv2.addWeighted(lifted, max(1, gain), lifted, 0, GLASS * (1 - max(1, gain)))


def _in_disc(plane: HostArray, center: HostArray, radius: float) -> HostArray:
    top, left = np.maximum(center[::-1] - radius, 0).astype(int)
    window = plane[top : top + int(2 * radius) + 2, left : left + int(2 * radius) + 2]
    rows, columns = np.indices(window.shape) + 0.5
    return np.asarray(window[np.hypot(columns + left - center[0], rows + top - center[1]) <= radius])


def _whole_and_round(discs: Discs, staining: Staining) -> tuple[HostArray, HostArray]:
    """Which discs are cores wherever they lie, and which of those may shape the grid.

    The others are scraps, streaks, and smudges that are duller and smoother than cores.
    """
    across, down = (abs(slope) for slope in cv2.spatialGradient(staining.darkness))
    textures, chromas = np.zeros((2, len(discs.centers)))
    for core, center in enumerate(discs.centers):
        slopes = (_in_disc(slope, center, 0.8 * discs.radius) for slope in (across, down))
        textures[core] = min(map(np.median, slopes))
        chromas[core] = _in_disc(staining.chroma, center, 0.8 * discs.radius).mean()
    whole = discs.fills >= _LEAST_WHOLE_FILL
    typical_texture, typical_contrast = np.median(textures[whole]), np.median(discs.contrasts[whole])
    whole &= (textures >= typical_texture / 3) | (chromas > 8) & (discs.contrasts >= 0.85 * typical_contrast)
    round_ = whole & (discs.contrasts >= 0.4 * typical_contrast)
    return round_ | whole & (discs.fills > 0.8) & (textures >= typical_texture), round_


def _ghosts(grid: Grid, discs: Discs, staining: Staining, tissue: HostArray, empty: list[Cell]) -> list[Cell]:
    """The empty cells that hold a core too faint to find without knowing where to look, such as fat."""
    unclaimed = ~staining.artifact & (tissue == 0)
    traces = unclaimed & (staining.darkness >= 5) & (roughness(staining.darkness) >= 5)
    least_fill = _LEAST_GHOST_FILL + 2 * traces.sum() / max(1, unclaimed.sum())
    samples = {cell: _in_disc(traces, grid.position(cell), 0.8 * discs.radius) for cell in empty}
    return [cell for cell, sample in samples.items() if sample.sum() > least_fill * max(1, sample.size)]


def _block_of_each_cell(grid: Grid) -> dict[Cell, int]:
    blocks: dict[Cell, int] = {}
    for block in sorted(set(grid.blocks.values())):
        cells = np.array([cell for core, cell in grid.cells.items() if grid.blocks[core] == block])
        (left, top), (right, bottom) = cells.min(axis=0), cells.max(axis=0)
        blocks |= dict.fromkeys(product(range(left, right + 1), range(top, bottom + 1)), block)
    return blocks | {cell: grid.blocks[core] for core, cell in grid.cells.items()}


def _fragments_in_empty_cells(grid: Grid, discs: Discs, blocks: dict[Cell, int]) -> dict[int, Cell]:
    """A scrap of tissue is what is left of a core if it lies where one is expected; elsewhere it is dirt."""
    empty = sorted(blocks.keys() - set(grid.cells.values()))
    others = np.arange(len(grid.centers), len(discs.centers))
    found: dict[int, Cell] = {}
    for cell in empty if len(others) else ():
        offsets = discs.centers[others] - grid.position(cell)
        near = np.linalg.norm(offsets @ np.linalg.inv(grid.basis), axis=1) < _FRAGMENT_TOLERANCE
        near &= np.linalg.norm(offsets, axis=1) < 1.2 * discs.radius
        if near.any():
            found[int(others[near][discs.fills[others[near]].argmax()])] = cell
    return found


def _outlines(tissue: HostArray, centers: HostArray, radii: HostArray, step: float) -> list[Any]:
    """Each core's disc, stretched over its tissue and cut where a neighbor begins."""
    frame = shapely.box(0, 0, tissue.shape[1], tissue.shape[0])
    outlines = []
    for core, (center, radius) in enumerate(zip(centers, radii, strict=True)):
        territory = _territory(core, centers, radii).intersection(frame)
        left, top = np.maximum(center - _REACH * radius, 0).astype(int)
        right, bottom = (center + _REACH * radius + 1).astype(int)
        count, labels = cv2.connectedComponents(tissue[top:bottom, left:right])
        rows, columns = np.nonzero(labels)
        points = np.column_stack([columns + left, rows + top]) + 0.5
        distances = np.linalg.norm(points - center, axis=1)
        # Only pieces that lie mostly in the disc: the rest is dirt, or the rim of a neighbor.
        piece = labels[rows, columns].astype(np.intp)
        inside = np.bincount(piece, distances < radius, count) > 0.3 * np.bincount(piece, minlength=count)
        points = points[inside[piece] & (distances < _REACH * radius)]
        points = points[shapely.contains_xy(territory, points)]
        disc = shapely.get_coordinates(shapely.Point(center).buffer(radius, quad_segs=8))
        hull = shapely.convex_hull(shapely.linestrings(np.vstack([disc, points])))
        outline = hull.buffer(1 + 0.04 * radius, quad_segs=2).intersection(territory)
        outlines.append(shapely.transform(outline, lambda xy: np.round(xy * step, 2)))
    return outlines


def _territory(core: int, centers: HostArray, radii: HostArray) -> Any:
    """The convex area around a core that no neighbor has a better claim to."""
    center, reach = centers[core], 2 * radii[core]
    territory = shapely.box(*(center - reach), *(center + reach))
    distances = np.linalg.norm(centers - center, axis=1)
    for other in np.flatnonzero((distances > 0) & (distances < reach + 2 * radii)):
        border = center + (centers[other] - center) * radii[core] / (radii[core] + radii[other])
        away = (centers[other] - center) / distances[other] * 4 * reach
        along = np.array([-away[1], away[0]])
        territory &= shapely.Polygon(border + np.array([along, -along, -along - away, along - away]))
    return territory
