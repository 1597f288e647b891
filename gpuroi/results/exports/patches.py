"""The coordinates of tumor patches, in CLAM's and TRIDENT's HDF5 layouts."""

import io
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.files.atomic import write_atomically
from gpuroi.geometry.raster import BatchedEdges
from gpuroi.ops.arrays import HostArray
from gpuroi.settings.run import ExportOptions
from gpuroi.slides.opening import SlideInfo, as_in_openslide
from gpuroi.slides.view import best_level

_MPP_AT_1X = 10.0
_NOMINAL_MAGNIFICATIONS = (5, 10, 20, 40, 60, 80)
_NOMINAL_WITHIN = 0.02
_SAMPLES_PER_SIDE = 64


def magnification_of(mpp: float) -> float:
    """A scanner's nominal figure where that is true to its pixel size, since patches must cover equal µm."""
    true = _MPP_AT_1X / mpp
    return next((n for n in _NOMINAL_MAGNIFICATIONS if abs(n / true - 1) <= _NOMINAL_WITHIN), true)


def patch_side_px(mpp: float, options: ExportOptions) -> int:
    """In level-0 pixels."""
    side = round(options.patch_size * magnification_of(mpp) / options.patch_magnification)
    if side < 8:
        raise UsageError(
            f"a patch would be {side} pixels of a slide at {mpp:g} µm/px", "lower {patch_magnification=}"
        )
    return side


def tumor_patches(
    info: SlideInfo, edges_at: Callable[[float], BatchedEdges], side_px: int, least_share: float
) -> HostArray:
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


def write_clam(
    root: Path, name: str, info: SlideInfo, side_px: int, corners: HostArray, options: ExportOptions
) -> None:
    """CLAM reads `patch_size` pixels at `patch_level`, so the size gives way where no level fits."""
    info = as_in_openslide(info)
    index = best_level(info, side_px / options.patch_size)
    level = info.levels[index]
    attributes = {
        "patch_size": round(side_px / level.downsample),
        "patch_level": index,
        "downsample": (level.downsample, level.downsample),
        "downsampled_level_dim": (level.width, level.height),
        "level_dim": (level.width, level.height),
        "name": _storable(name),
    }
    _write_coords(root / "clam" / "patches" / f"{name}.h5", corners, attributes)


def write_trident(
    root: Path, name: str, info: SlideInfo, mpp: float, corners: HostArray, options: ExportOptions
) -> None:
    target = options.patch_magnification
    attributes = {
        "patch_size": options.patch_size,
        "patch_size_level0": patch_side_px(mpp, options),
        "level0_magnification": magnification_of(mpp),
        "target_magnification": int(target) if target == int(target) else target,
        "overlap": 0,
        "name": _storable(name),
        "level0_width": info.width,
        "level0_height": info.height,
    }
    folder = root / "trident" / f"{target:g}x_{options.patch_size}px_0px_overlap" / "patches"
    _write_coords(folder / f"{name}_patches.h5", corners, attributes)


def _storable(name: str) -> str:
    return name.encode(errors="replace").decode()
