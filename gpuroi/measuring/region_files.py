"""A slide's regions and cases, from `--regions`, `--tma` and `--tma-map`."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from gpuroi.errors import InputError, UsageError
from gpuroi.labels.formats import NO_CLASS, read_annotations
from gpuroi.labels.predictions import is_predicted
from gpuroi.measuring.regions import SlideRegions
from gpuroi.ops.arrays import HostArray
from gpuroi.settings.run import RegionOptions
from gpuroi.slides.finding import SlideRef, match_by_name
from gpuroi.slides.opening import Slide
from gpuroi.slides.parts import ANNOTATION_SUFFIXES
from gpuroi.tissue.regions import MISSING, OFF_GRID, Region
from gpuroi.tissue.tma.cases import MAP_SUFFIXES, assign_cases, read_tma_map
from gpuroi.tissue.tma.cores import core_name, find_slide_cores, parse_core_name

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
        cases = [read_tma_map(maps[name], way, aloud=way).tolist() for way in (False, True)] if maps else None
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


def found_cores(slide: Slide, mpp: float | None, files: RegionFiles | None) -> list[Region]:
    """None are looked for where the user has outlined the regions. This alone reads pixels."""
    return find_slide_cores(slide, mpp)[0] if files and not files.outlines else []


def load_regions(slide: Slide, cores: list[Region], files: RegionFiles) -> SlideRegions:
    """The slide's outlines, or else its `found_cores`, with the map's cases."""
    regions = _read_regions(files.outlines, slide) if files.outlines else cores
    if files.tma_map and regions:
        if all(region.row is None for region in regions):
            raise InputError(f"{files.outlines}: a TMA map needs outlines that are named like A-1")
        cases = read_tma_map(files.tma_map, by_labels=not _named_as_they_lie(regions))
        try:
            regions = assign_cases(regions, cases, files.orientation)
        except InputError as error:
            raise InputError(f"{files.tma_map}: " + str(error)) from None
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
    outlines = [outline for outline in areas if not is_predicted(outline)] or areas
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
