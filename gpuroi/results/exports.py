"""The outlines of tumor or tissue as other tools take them: ASAP's XML, a mask, or patches' coordinates."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import tifffile
from imagecodecs import deflate_encode

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.files.atomic import atomic_path, write_atomically
from gpuroi.geometry.raster import BatchedEdges, vertical_spans
from gpuroi.labels.formats import Geometry
from gpuroi.labels.formats.reading import PREDICTED_NAME
from gpuroi.labels.masks import PREDICTED_DESCRIPTION
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.resample import resampled_extent
from gpuroi.settings.classes import TISSUE_CLASS, TUMOR_CLASS
from gpuroi.settings.run import ExportOptions
from gpuroi.slides.opening import SlideInfo, as_in_openslide
from gpuroi.slides.view import best_level

PATCH_EXPORTS = {"clam", "trident"}
_EdgesAt = Callable[[float], BatchedEdges]
"""The outlines' edges on a grid of this many level-0 pixels."""
_COLORS = {TUMOR_CLASS: "#C80000", TISSUE_CLASS: "#009682", "Exclusion": "#3C64DC"}
_TILE_PX = 512
_BLOCK_PX = 16 * _TILE_PX
_LEVEL_STEP = 4
_MPP_AT_1X = 10.0
_NOMINAL_MAGNIFICATIONS = (5, 10, 20, 40, 60, 80)
_NOMINAL_WITHIN = 0.02
_SAMPLES_PER_SIDE = 64


def _without_holes(area: Geometry) -> Iterator[Geometry]:
    """Pieces that together are `area`, made by cutting it through its holes."""
    for part in shapely.get_parts(area):
        if part.geom_type != "Polygon" or part.is_empty:
            continue
        if not part.interiors:
            yield part
            continue
        x0, y0, x1, y1 = part.bounds
        holes = shapely.bounds(shapely.get_rings(part)[1:])
        x = np.sort(holes[:, 0] + holes[:, 2])[len(holes) // 2] / 2
        for side in (shapely.box(x0, y0, x, y1), shapely.box(x, y0, x1, y1)):
            yield from _without_holes(part.intersection(side))


def _shells(polygons: Sequence[Geometry]) -> Any:
    return shapely.polygons(shapely.get_exterior_ring(shapely.get_parts(polygons)))


def _rings(
    label: str, polygons: Sequence[Geometry], nearby: Iterable[Sequence[Geometry]]
) -> Iterator[tuple[str, Geometry]]:
    """No exclusion covers tumor, so a reader that subtracts them all keeps the islands within holes."""
    parts = shapely.get_parts(polygons)
    holes = [shapely.polygons(shapely.get_rings(part)[1:]) for part in parts]
    index, inside = shapely.STRtree(np.concatenate(holes)), [np.empty(0, object)]
    for shells in map(_shells, nearby if len(index) else ()):
        inside.append(shells[np.unique(index.query(shells, "covered_by")[0])])
    index = shapely.STRtree(shells := np.concatenate(inside))
    for shell, own in zip(_shells(parts), holes, strict=True):
        yield label, shell
        for hole in own:
            islands = shells[index.query(hole, "covers")]
            pieces = _without_holes(hole.difference(shapely.union_all(islands))) if islands.size else [hole]
            for piece in pieces:
                yield "Exclusion", piece


def write_asap(path: Path, batches: Sequence[Any], spans: HostArray, label: str = TUMOR_CLASS) -> None:
    """ASAP's outlines have no holes, so those become outlines of the group Exclusion."""
    nearby = (np.flatnonzero((spans[:, 0] < bottom) & (spans[:, 1] > top)) for top, bottom in spans)
    neighbors = (map(batches.__getitem__, indices.tolist()) for indices in nearby)
    rings = map(partial(_rings, label), batches, neighbors)
    with atomic_path(path) as new, new.open("w", encoding="utf-8") as file:
        file.write('<?xml version="1.0"?>\n<ASAP_Annotations>\n<Annotations>\n')
        for number, (group, ring) in enumerate(chain.from_iterable(rings), 1):
            file.write(
                f'<Annotation Name="{PREDICTED_NAME} {group} {number}" Type="Polygon" PartOfGroup="{group}" '
                f'Color="{_COLORS[group]}"><Coordinates>\n'
            )
            points = enumerate(shapely.get_coordinates(ring)[:-1].round(3).tolist())
            file.writelines(f'<Coordinate Order="{order}" X="{x}" Y="{y}"/>\n' for order, (x, y) in points)
            file.write("</Coordinates></Annotation>\n")
        file.write("</Annotations>\n<AnnotationGroups>\n")
        for group in (label, "Exclusion"):
            color = _COLORS[group]
            file.write(f'<Group Name="{group}" PartOfGroup="None" Color="{color}"><Attributes/></Group>\n')
        file.write("</AnnotationGroups>\n</ASAP_Annotations>\n")


def _encoded_tiles(edges: BatchedEdges, extent: Box) -> Iterator[bytes]:
    blank, full = bytes(_TILE_PX**2), b"\xff" * _TILE_PX**2
    encoded_blank, encoded_full = bytes(deflate_encode(blank)), bytes(deflate_encode(full))
    width = extent.aligned(_TILE_PX).width
    for y in range(0, extent.height, _TILE_PX):
        crossings = edges.crossings(y, y + _TILE_PX)
        left, right = crossings.columns.min(initial=width), crossings.columns.max(initial=0)
        for x in range(0, width, _BLOCK_PX):
            block = Box(x, y, min(x + _BLOCK_PX, width), y + _TILE_PX)
            if block.x1 <= left or block.x0 >= right:
                yield from [encoded_blank] * (block.width // _TILE_PX)
                continue
            for view in np.hsplit(crossings.fill(block, 255), block.width // _TILE_PX):
                tile = view.tobytes()
                if tile in (blank, full):
                    yield encoded_full if tile[0] else encoded_blank
                else:
                    yield bytes(deflate_encode(tile, level=1))


def _write_mask(path: Path, info: SlideInfo, mpp: float | None, edges_at: _EdgesAt) -> None:
    """A pyramidal TIFF of the slide's size, 255 on 0, drawn a few tiles at a time."""
    downsamples = [1]
    while max(info.width, info.height) > _TILE_PX * downsamples[-1]:
        downsamples.append(downsamples[-1] * _LEVEL_STEP)
    with atomic_path(path) as new, tifffile.TiffWriter(new, bigtiff=True) as tiff:
        for downsample in downsamples:
            extent = resampled_extent(info.width, info.height, downsample)
            tiff.write(
                _encoded_tiles(edges_at(downsample), extent),
                shape=extent.shape,
                dtype=np.uint8,
                tile=(_TILE_PX, _TILE_PX),
                compression="zlib",
                photometric="minisblack",
                subfiletype=int(downsample > 1),
                resolution=(1e4 / mpp / downsample,) * 2 if mpp else None,
                resolutionunit="CENTIMETER" if mpp else None,
                description=PREDICTED_DESCRIPTION,
                metadata=None,
            )


def magnification_of(mpp: float) -> float:
    """A scanner's nominal figure where that is true to its pixel size, since patches must cover equal µm."""
    true = _MPP_AT_1X / mpp
    return next((n for n in _NOMINAL_MAGNIFICATIONS if abs(n / true - 1) <= _NOMINAL_WITHIN), true)


def _tumor_patches(info: SlideInfo, edges_at: _EdgesAt, side_px: int, least_share: float) -> HostArray:
    """(N, 2) top-left corners of the whole patches, on a grid from the origin, that hold enough tumor."""
    samples = min(_SAMPLES_PER_SIDE, side_px)
    edges = edges_at(side_px / samples)
    columns, corners = info.width // side_px, [np.empty((0, 2), np.int64)]
    for row in range(info.height // side_px if columns else 0):
        band = Box(0, row, columns, row + 1).scaled(samples)
        inside = edges.crossings(band.y0, band.y1).fill(band).sum(axis=0, dtype=np.uint8)
        shares = inside.reshape(columns, samples).sum(axis=1) / samples**2
        chosen = np.flatnonzero((shares >= least_share) & (shares > 0))
        corners.append(np.column_stack([chosen, np.full_like(chosen, row)]) * side_px)
    return np.concatenate(corners)


def _write_coords(path: Path, corners: HostArray, attributes: Mapping[str, object]) -> None:
    import h5py

    contents = io.BytesIO()  # HDF5 itself reports a full disk badly, and locks files
    with h5py.File(contents, "w") as file:
        file.create_dataset("coords", data=corners, track_times=False).attrs.update(attributes)
    write_atomically(path, contents.getvalue())


def _clam_attributes(info: SlideInfo, side_px: int, patch_size: int) -> dict[str, object]:
    """CLAM reads `patch_size` pixels at `patch_level`, so the size gives way where no level fits."""
    info = as_in_openslide(info)
    index = best_level(info, side_px / patch_size)
    level = info.levels[index]
    return {
        "patch_size": round(side_px / level.downsample),
        "patch_level": index,
        "downsample": (level.downsample, level.downsample),
        "downsampled_level_dim": (level.width, level.height),
        "level_dim": (level.width, level.height),
    }


def _write_patches(
    folder: Path, info: SlideInfo, mpp: float, edges_at: _EdgesAt, options: ExportOptions
) -> None:
    """In CLAM's and TRIDENT's HDF5 layouts, which lie beside the slide's `folder`."""
    root, name, size, target = folder.parent, folder.name, options.patch_size, options.patch_magnification
    side_px = round(size * magnification_of(mpp) / target)
    if side_px < 8:
        cause = f"a patch would be {side_px} pixels of a slide at {mpp:g} µm/px"
        raise UsageError(cause, "lower {patch_magnification=}")
    corners = _tumor_patches(info, edges_at, side_px, options.patch_min_tumor)
    storable_name = name.encode(errors="replace").decode()
    if "clam" in options.export:
        attributes = _clam_attributes(info, side_px, size) | {"name": storable_name}
        _write_coords(root / "clam" / "patches" / f"{name}.h5", corners, attributes)
    if "trident" in options.export:
        attributes = {
            "patch_size": size,
            "patch_size_level0": side_px,
            "level0_magnification": magnification_of(mpp),
            "target_magnification": int(target) if target == int(target) else target,
            "overlap": 0,
            "name": storable_name,
            "level0_width": info.width,
            "level0_height": info.height,
        }
        layout = f"trident/{target:g}x_{size}px_0px_overlap/patches"
        _write_coords(root / layout / f"{name}_patches.h5", corners, attributes)


def write_exports(
    folder: Path,
    info: SlideInfo,
    mpp: float | None,
    batches: Sequence[Any],
    options: ExportOptions,
    label: str,
) -> None:
    """Write what `options` asks for into a slide's `folder` of results, and beside it.

    The polygons are in level-0 pixels and do not overlap. Only the batches near one another are held at once.
    """
    spans = vertical_spans(batches)
    edges_at = partial(BatchedEdges, batches, spans)
    if "asap" in options.export:
        write_asap(folder / f"{label.lower()}.xml", batches, spans, label)
    if "mask" in options.export:
        _write_mask(folder / f"{label.lower()}_mask.tif", info, mpp, edges_at)
    if mpp is not None and PATCH_EXPORTS.intersection(options.export):
        _write_patches(folder, info, mpp, edges_at, options)
