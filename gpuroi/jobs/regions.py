"""What `--regions` and `--tma` add to a prediction: named parts of a slide, each with its own areas."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from gpuroi.errors import InputError, UsageError
from gpuroi.io.annotations import NO_CLASS, qupath_properties, read_annotations, write_geojson
from gpuroi.io.inputs import SlideRef, match_by_name
from gpuroi.io.names import ANNOTATION_SUFFIXES
from gpuroi.io.results import FAILED, Result
from gpuroi.io.slide import Slide
from gpuroi.io.tables import write_csv
from gpuroi.io.tma_maps import MAP_SUFFIXES, read_tma_map
from gpuroi.ops.arrays import HostArray
from gpuroi.settings.regions import RegionOptions
from gpuroi.tissue.cores import core_name, find_slide_cores, parse_core_name
from gpuroi.tissue.mask import TissueMask
from gpuroi.tissue.regions import MISSING, NO_TISSUE, OFF_GRID, Region
from gpuroi.tissue.tma_map import assign_cases

REGIONS_FILE = "regions.csv"
CORE_OUTLINES_FILE = "cores.geojson"
CORES_FILE = "cores.csv"
REGION_FILES = (REGIONS_FILE, CORE_OUTLINES_FILE)

_AREA_COLUMNS = ("tissue_area_mm2", "tumor_area_mm2", "tumor_fraction")
_REGION_COLUMNS = ("name", "x", "y", "status", *_AREA_COLUMNS, "block", "case", "flags")
CORE_COLUMNS = ("slide", "block", "core", "case", "status", *_AREA_COLUMNS, "x", "y", "flags")
_OFF_GRID_NAME = re.compile(r"off-grid-\d+")


@dataclass(frozen=True)
class RegionFiles:
    """One slide's inputs. Without `outlines`, its cores are to be found."""

    outlines: Path | None
    tma_map: Path | None
    orientation: str | None
    key: str
    """Changes with the area that is predicted."""
    map_key: str
    """Changes with the cases."""


def find_region_files(refs: Sequence[SlideRef], options: RegionOptions) -> dict[str, RegionFiles]:
    """Each slide's outlines and map, by its name. A slide without one stops the run before it starts."""
    if not options.active:
        return {}
    outlines = _file_for_each(refs, options.regions, ANNOTATION_SUFFIXES, "outlines")
    maps = _file_for_each(refs, options.tma_map, MAP_SUFFIXES, "TMA map")
    files = {}
    for name in (ref.name for ref in refs):
        cases = [read_tma_map(maps[name], way).tolist() for way in (False, True)] if maps else None
        try:
            key = _digest(outlines[name].read_bytes()) if outlines else "tma"
        except OSError as error:
            raise UsageError(f"{outlines[name]}: cannot read it: {error.strerror}") from error
        map_key = _digest(repr((cases, options.tma_orientation)).encode())
        files[name] = RegionFiles(outlines.get(name), maps.get(name), options.tma_orientation, key, map_key)
    return files


def _file_for_each(
    refs: Sequence[SlideRef], where: Path | None, suffixes: Sequence[str], what: str
) -> dict[str, Path]:
    if where is None:
        return {}
    found = match_by_name(refs, where, suffixes)
    if lacking := [ref.name for ref in refs if ref.name not in found]:
        others = f" and {len(lacking) - 1} more" if len(lacking) > 1 else ""
        raise UsageError(
            f"{where}: no {what} for {lacking[0]}{others}; "
            f"give a folder with a file for each slide, like {lacking[0]}{suffixes[0]}"
        )
    return found


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:16]


@dataclass(frozen=True)
class SlideRegions:
    regions: tuple[Region, ...]
    found_here: bool
    """Whether these are cores that gpuroi found, as opposed to the user's outlines."""

    @property
    def present(self) -> list[Region]:
        return [region for region in self.regions if region.status != MISSING]

    @property
    def flags(self) -> list[str]:
        flags = {flag for region in self.regions for flag in region.flags}
        if any(region.status == OFF_GRID for region in self.regions):
            flags.add("cores off the grid")
        return sorted(flags)

    def restrict(self, tissue: TissueMask) -> TissueMask:
        return tissue.within(region.outline for region in self.present)

    def clip(self, tissue_outline: Any) -> Any:
        inside = shapely.union_all([region.outline for region in self.present])
        return shapely.MultiPolygon(
            _pieces_inside(shapely.STRtree(shapely.get_parts(tissue_outline)), inside)
        )

    def cut(self, tumor: Iterable[Any]) -> list[tuple[str, Any]]:
        """The tumor inside each region, by its name. Where regions overlap, the smaller one has it."""
        tree = shapely.STRtree(list(tumor))
        regions = self.present
        outlines = shapely.STRtree([region.outline for region in regions])
        pieces = []
        for index, region in enumerate(regions):
            own = region.outline
            for other in sorted(outlines.query(own, predicate="intersects")):
                if (regions[other].outline.area, other) < (region.outline.area, index):
                    own = own.difference(regions[other].outline)
            pieces += [(region.name, piece) for piece in _pieces_inside(tree, own)]
        return pieces

    def measure(self, tumor: Iterable[Any], tissue_outline: Any, mpp: float | None) -> list[dict[str, Any]]:
        """One row for each region, in order."""
        trees = [shapely.STRtree(list(tumor)), shapely.STRtree(shapely.get_parts(tissue_outline))]
        rows = []
        for region in self.regions:
            center = region.outline.centroid
            row: dict[str, Any] = {"name": region.name, "x": round(center.x, 1), "y": round(center.y, 1)}
            row |= {"status": region.status, **dict.fromkeys(_AREA_COLUMNS)}
            row |= {"block": region.block, "row": region.row, "column": region.column, "case": region.case}
            if region.status != MISSING:
                tumor_px, tissue_px = (sum(p.area for p in _pieces_inside(t, region.outline)) for t in trees)
                if mpp:
                    row["tissue_area_mm2"] = round(tissue_px * mpp**2 / 1e6, 8)
                    row["tumor_area_mm2"] = round(tumor_px * mpp**2 / 1e6, 8)
                if tissue_px:
                    row["tumor_fraction"] = round(min(1.0, tumor_px / tissue_px), 6)
                elif region.status != OFF_GRID:
                    row["status"] = NO_TISSUE
            rows.append(row | {"flags": list(region.flags)})
        return rows

    def write(self, folder: Path, rows: Sequence[dict[str, Any]], bounds_offset: tuple[int, int]) -> None:
        write_csv(folder / REGIONS_FILE, _REGION_COLUMNS, (_for_table(row, bounds_offset) for row in rows))
        if self.found_here:
            write_cores(folder / CORE_OUTLINES_FILE, self.present, bounds_offset)


def _pieces_inside(tree: Any, outline: Any) -> list[Any]:
    """The tree's polygons cut to an outline, on the 0.01 px grid that QuPath snaps to."""
    touching = tree.geometries[np.sort(tree.query(outline, predicate="intersects"))]
    shapely.prepare(outline)
    crossing = ~shapely.covers(outline, touching)
    touching[crossing] = shapely.intersection(touching[crossing], outline, grid_size=0.01)
    return [piece for piece in shapely.get_parts(touching) if piece.area > 0]


def _for_table(row: dict[str, Any], bounds_offset: Sequence[int]) -> dict[str, Any]:
    """Positions in tables are those of the GeoJSON files, which QuPath shows."""
    x, y = round(row["x"] - bounds_offset[0], 1), round(row["y"] - bounds_offset[1], 1)
    return row | {"x": x, "y": y, "core": row["name"], "flags": "; ".join(row["flags"])}


def write_cores(path: Path, cores: Iterable[Region], bounds_offset: tuple[int, int]) -> None:
    features = ((core.outline, qupath_properties("Tissue", name=core.name)) for core in cores)
    write_geojson(path, features, bounds_offset)


def write_cores_csv(folder: Path, results: Sequence[Result]) -> None:
    """Join the cores of all slides. A slide that failed has one row, so that its absence is seen."""
    if not any(map(_has_cores, results)) and not (folder / CORES_FILE).exists():
        return

    def rows() -> Iterator[dict[str, Any]]:
        for result in results:
            if result["status"] == FAILED:
                yield {"slide": result["slide"], "status": FAILED}
            elif _has_cores(result):
                mixed = [flag for flag in result["flags"] if flag.startswith("different ")]
                for row in result["regions"]:
                    row = row | {"slide": result["slide"], "flags": row["flags"] + mixed}
                    yield _for_table(row, result["bounds_offset"])

    write_csv(folder / CORES_FILE, CORE_COLUMNS, rows())


def _has_cores(result: Result) -> bool:
    return any(row["row"] is not None for row in result["regions"] or ())


def load_regions(slide: Slide, mpp: float | None, files: RegionFiles) -> SlideRegions:
    """Read the slide's outlines or find its cores, and add the map's cases."""
    regions = _read_regions(files.outlines, slide) if files.outlines else find_slide_cores(slide, mpp)[0]
    if files.tma_map and regions:
        if all(region.row is None for region in regions):
            raise InputError(f"{files.outlines}: a TMA map needs outlines that are named like A-1")
        cases = read_tma_map(files.tma_map, by_labels=not _named_as_they_lie(regions))
        try:
            regions = assign_cases(regions, cases, files.orientation)
        except InputError as error:
            raise InputError(f"{files.tma_map}: {error}") from None
    return SlideRegions(tuple(filter(is_listed, regions)), found_here=files.outlines is None)


def _named_as_they_lie(regions: Sequence[Region]) -> bool:
    """Whether letters run down the image and numbers to its right. Other names are the lab's own."""
    cores = [region for region in regions if region.row is not None]
    places = np.array([(core.row, core.column) for core in cores])
    centers = shapely.get_coordinates([core.outline.centroid for core in cores])
    (row_x, row_y), (column_x, column_y) = _steps(places, centers)
    return bool(row_y >= abs(row_x) and column_x >= abs(column_y))


def _steps(places: HostArray, centers: HostArray) -> HostArray:
    """The x and y from one row to the next, and from one column to the next."""
    steps, *_ = np.linalg.lstsq(places - places.mean(axis=0), centers - centers.mean(axis=0))
    return np.asarray(steps.round(6))


def is_listed(region: Region) -> bool:
    """An empty position counts as a missing core inside a block, or where the map has a case."""
    return region.status != MISSING or region.block is not None or region.case is not None


def _read_regions(path: Path, slide: Slide) -> list[Region]:
    outlines = read_annotations(path, slide.info.bounds_offset).outlines
    areas = [outline for outline in outlines if outline.kind != "line"]
    # An export from QuPath may still hold an earlier prediction beside the regions.
    outlines = [outline for outline in areas if not outline.predicted] or areas
    if not outlines:
        raise InputError(f"{path}: it holds no area to work in")
    parts: dict[str, list[Any]] = {}
    unnamed: Counter[str] = Counter()
    for outline in outlines:
        name = outline.name
        if name is None:
            unnamed[label := "region" if outline.label == NO_CLASS else outline.label] += 1
            name = f"{label} #{unnamed[label]}"
        parts.setdefault(name, []).append(outline.geometry)

    frame = shapely.box(*slide.info.extent)
    if not any(frame.intersects(outline.geometry) for outline in outlines):
        raise InputError(
            f"{path}: every outline lies outside {slide.info.path.name}; is it for another slide?"
        )
    regions = [Region(name, shapely.union_all(geometries)) for name, geometries in parts.items()]
    places = [place for name in parts for _ in parts[name] if (place := parse_core_name(name))]
    # Names like T1 and T2 have the form of cores' names, but would leave a grid nearly empty.
    if not places or len(places) < 0.15 * np.prod(np.max(places, axis=0) + 1):
        return regions
    if repeated := [place for place, count in Counter(places).items() if count > 1]:
        raise InputError(f"{path}: two outlines are named {core_name(*repeated[0])}; rename or merge them")
    return _as_grid(regions)


def _as_grid(regions: Sequence[Region]) -> list[Region]:
    """Outlines named like cores, with the positions that none of them names marked as missing."""
    cores = {place: region for region in regions if (place := parse_core_name(region.name))}
    places = np.array(list(cores))
    centers = shapely.get_coordinates([core.outline.centroid for core in cores.values()])
    steps = _steps(places, centers)
    radius = np.sqrt(np.median([core.outline.area for core in cores.values()]) / np.pi)
    grid = []
    for row, column in product(*map(range, (places.max(axis=0) + 1).tolist())):
        if core := cores.get((row, column)):
            grid.append(Region(core.name, core.outline, row=row, column=column, block=1))
        else:
            center = centers.mean(axis=0) + ((row, column) - places.mean(axis=0)) @ steps
            outline = shapely.Point(center).buffer(radius)
            grid.append(Region(core_name(row, column), outline, MISSING, row, column, block=1))
    others = (region for region in regions if not parse_core_name(region.name))
    return grid + [
        Region(r.name, r.outline, OFF_GRID) if _OFF_GRID_NAME.fullmatch(r.name) else r for r in others
    ]
