"""Named parts of a slide, from `--regions`, `--tma` and `--tma-map`, each with its own areas and case."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from gpuroi.errors import InputError, UsageError
from gpuroi.files.cache import digest, short_hash
from gpuroi.labels.formats import NO_CLASS, Annotations, read_for_slide
from gpuroi.labels.predictions import is_predicted
from gpuroi.measuring.base import Areas, Part, RegionRow, TumorShape
from gpuroi.measuring.ihc.scores import Grades
from gpuroi.measuring.measurements import measured
from gpuroi.ops.arrays import HostArray
from gpuroi.settings.run import RegionOptions
from gpuroi.slides.finding import SlideRef, match_by_name
from gpuroi.slides.opening import Slide
from gpuroi.slides.parts import ANNOTATION_SUFFIXES
from gpuroi.tissue.regions import MISSING, NO_TISSUE, OFF_GRID, Region
from gpuroi.tissue.tma.cases import MAP_SUFFIXES, SKIPPED_LETTERS, assign_cases, read_tma_map
from gpuroi.tissue.tma.cores import core_name, find_slide_cores, parse_core_name

AREA_DECIMALS = 8
"""Of a region's or a zone's areas in mm²."""
_OFF_GRID_NAME = re.compile(r"off-grid-\d+")


@dataclass(frozen=True)
class SlideRegions:
    regions: tuple[Region, ...]
    found_here: bool
    """Whether these are cores that gpuroi found, as opposed to the user's outlines."""
    larger_wins: bool = False

    @property
    def present(self) -> list[Region]:
        return [region for region in self.regions if region.status != MISSING]

    @property
    def flags(self) -> list[str]:
        flags = {flag for region in self.regions for flag in region.flags}
        if any(region.status == OFF_GRID for region in self.regions):
            flags.add("cores off the grid")
        return sorted(flags)

    def clip(self, tissue_outline: Any) -> Any:
        inside = shapely.union_all([region.outline for region in self.present])
        pieces = _pieces_inside(shapely.STRtree(shapely.get_parts(tissue_outline)), inside)
        return shapely.MultiPolygon([piece for _, piece in pieces])

    @cached_property
    def _owned(self) -> list[tuple[str, Any]]:
        """Where regions overlap, the smaller one has the tumor, unless `larger_wins`."""
        regions, owned = self.present, []
        outlines = shapely.STRtree([region.outline for region in regions])
        for index, region in enumerate(regions):
            own = region.outline
            for other in sorted(outlines.query(own, predicate="intersects")):
                is_smaller = (regions[other].outline.area, other) < (region.outline.area, index)
                if other != index and is_smaller != self.larger_wins:
                    own = own.difference(regions[other].outline)
            owned.append((region.name, own))
        return owned

    def cut(self, tumor: Sequence[Any]) -> list[tuple[str, Any]]:
        """The tumor inside each region, with its name, in the order of the polygons."""
        tree = shapely.STRtree(tumor)
        pieces = [(at, name, piece) for name, own in self._owned for at, piece in _pieces_inside(tree, own)]
        return [(name, piece) for _, name, piece in sorted(pieces, key=lambda found: found[0])]

    @cached_property
    def overlapped(self) -> "SlideRegions":
        """Those that `cut` gives less than all of their tumor."""
        owned = zip(self.present, self._owned, strict=True)
        return replace(
            self, regions=tuple(whole for whole, (_, own) in owned if own.area < whole.outline.area)
        )

    @cached_property
    def outermost(self) -> "SlideRegions":
        """The same regions, of which none cuts a larger one."""
        return replace(self, larger_wins=True)

    def apart(self, tissue: Any) -> Any:
        """Its pieces. Cores that touch are still different patients' tissue."""
        pieces = list(shapely.get_parts(tissue))
        if not (cores := tuple(own for own in self.present if own.row is not None or own.status == OFF_GRID)):
            return pieces
        in_cores = [piece for _, piece in replace(self, regions=cores).cut(pieces)]
        if len(cores) == len(self.present):
            return in_cores
        return [*in_cores, *shapely.get_parts(tissue - shapely.union_all([core.outline for core in cores]))]

    def pieces_inside(self, polygons: Sequence[Any]) -> list[list[Any]]:
        """What lies in each region."""
        tree = shapely.STRtree(polygons)
        return [[piece for _, piece in _pieces_inside(tree, region.outline)] for region in self.regions]

    def areas_inside(self, polygons: Sequence[Any]) -> Any:
        """An array of their area in each region."""
        return np.array([sum(piece.area for piece in pieces) for pieces in self.pieces_inside(polygons)])

    def rows(
        self,
        slide: Part,
        areas_px: Mapping[str, Any],
        shapes: Sequence[TumorShape | None],
        grades: Sequence[Grades],
        flags: Sequence[str],
    ) -> list[RegionRow]:
        """Measure each region. `areas_px` has each class's `areas_inside`; `flags` go to all present."""
        rows, tissue_areas = [], self.areas_inside(shapely.get_parts(slide.tissue)).tolist()
        for index, (region, tissue_px) in enumerate(zip(self.regions, tissue_areas, strict=True)):
            if is_there := region.status != MISSING:
                classes = {name: own[index].item() for name, own in areas_px.items()}
                areas = Areas(tissue_px, classes, slide.areas.mpp, AREA_DECIMALS)
            else:
                areas = Areas(0, dict.fromkeys(areas_px, 0), None)
            shape, scored = shapes[index] if is_there else None, grades[index] if grades else None
            part = slide._replace(region=region, areas=areas, tumor=shape, grades=scored)
            own, center = measured(part), region.outline.centroid
            is_empty = not tissue_px and region.status not in (MISSING, OFF_GRID)
            row: RegionRow = {
                "name": region.name,
                "x": round(center.x, 1),
                "y": round(center.y, 1),
                "bounds": [round(edge, 1) for edge in region.outline.bounds],
                "status": NO_TISSUE if is_empty else region.status,
                "block": region.block,
                "row": region.row,
                "column": region.column,
                "case": region.case,
                **own,
                "flags": [*region.flags, *own["flags"], *(flags if is_there else ())],
            }
            rows.append(row)
        return rows


def _pieces_inside(tree: Any, outline: Any) -> list[tuple[int, Any]]:
    """The tree's polygons cut to an outline, on the 0.01 px grid that QuPath snaps to, by their index."""
    # By bounds alone: with a predicate, GEOS takes gigabytes over a polygon that runs through many regions.
    touching = tree.geometries[indices := np.sort(tree.query(outline))]
    shapely.prepare(outline)
    crossing = ~shapely.covers(outline, touching)
    touching[crossing] = shapely.intersection(touching[crossing], outline, grid_size=0.01)
    pieces, owners = shapely.get_parts(touching, return_index=True)
    return [(at, piece) for at, piece in zip(indices[owners], pieces, strict=True) if piece.area > 0]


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
            key = digest(outlines[name].read_bytes()) if outlines else "tma"
        except OSError as error:
            raise UsageError(f"{outlines[name]}: cannot read it: {error.strerror}") from error
        map_key = short_hash(cases, options.tma_orientation)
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


def named_outlines(found: Annotations) -> dict[str, list[Any]]:
    """The polygons of each region in a file, in level-0 pixels."""
    path, outlines = found.path, found.outlines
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
    return parts


def _read_regions(path: Path, slide: Slide) -> list[Region]:
    parts, frame = named_outlines(read_for_slide(path, slide.info)), shapely.box(*slide.info.extent)
    if not any(frame.intersects(geometries).any() for geometries in parts.values()):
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


def _row_letters(places: HostArray, centers: HostArray) -> list[int]:
    """Each row's place in the alphabet. A letter such as I is skipped if the cores leave no room for it."""

    def misfit(letters: list[int]) -> float:
        own = np.column_stack([np.searchsorted(letters, places[:, 0]), places[:, 1]])
        return float(np.var(centers - own @ _steps(own, centers), axis=0).sum())

    letters = list(range(places[:, 0].max() + 1))
    for unused in sorted({rank - 1 for rank in SKIPPED_LETTERS} - set(places[:, 0].tolist())):
        without = [letter for letter in letters if letter != unused]
        letters = without if misfit(without) < misfit(letters) / 2 else letters
    return letters


def _as_grid(regions: Sequence[Region]) -> list[Region]:
    """Outlines named like cores, with the positions that none of them names marked as missing."""
    cores = {place: region for region in regions if (place := parse_core_name(region.name))}
    places = np.array(list(cores))
    centers = shapely.get_coordinates([core.outline.centroid for core in cores.values()])
    letters = _row_letters(places, centers)
    places[:, 0] = np.searchsorted(letters, places[:, 0])
    steps = _steps(places, centers)
    radius = np.sqrt(np.median([core.outline.area for core in cores.values()]) / np.pi)
    grid = []
    for row, column in product(*map(range, (places.max(axis=0) + 1).tolist())):
        if core := cores.get((letters[row], column)):
            grid.append(Region(core.name, core.outline, row=row, column=column, block=1))
        else:
            center = centers.mean(axis=0) + ((row, column) - places.mean(axis=0)) @ steps
            outline = shapely.Point(center).buffer(radius)
            grid.append(Region(core_name(letters[row], column), outline, MISSING, row, column, block=1))
    for region in regions:
        if not parse_core_name(region.name):
            grid.append(replace(region, status=OFF_GRID) if _OFF_GRID_NAME.fullmatch(region.name) else region)
    return grid
