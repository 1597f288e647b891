"""Whether labels lie where they were drawn. Programs disagree on the origin of a slide scanned in part."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from gpuroi.errors import UsageError
from gpuroi.geometry.tracing import outline_of
from gpuroi.labels.classes import Role, role_of
from gpuroi.labels.formats import Annotations, Geometry
from gpuroi.labels.masks import MaskLabels
from gpuroi.ops.arrays import HostArray
from gpuroi.settings.labels import LabelRules
from gpuroi.slides.opening import Slide, SlideInfo
from gpuroi.tissue.mask import find_tissue

_MOST_OUTLINES, _SAMPLES_PER_SIDE = 200, 12
_GOOD_FIT, _LEAST_GAIN = 0.8, 0.25
"""Shares of the outlines' area that lie on tissue."""


class Ground(NamedTuple):
    """Where labels can lie on a slide that was scanned in part."""

    scanned: Geometry
    corner: tuple[int, int]
    """The bounds offset: the top left of the scanned part, at which some programs crop the slide."""
    tissue: Geometry | None
    """None if that corner is the image's own."""


def ground_of(slide: Slide, mpp: float | None) -> Ground | None:
    """None for a slide that was scanned all over."""
    found, info = slide.scanned(), slide.info
    if found is not None and found[0].any() and not found[0].all():
        cells, (height, width) = found
        edges = np.arange(cells.shape[1] + 1) * width, np.arange(cells.shape[0] + 1) * height
        scanned = outline_of(cells, *edges)
    elif any(info.bounds_offset):
        scanned = shapely.box(*info.bounds_offset, info.width, info.height)
    else:
        return None
    # OpenSlide also gives one to a TIFF with tiles left out, which another reader serves, but not to DICOM.
    x, y = info.bounds_offset if info.reader in ("openslide", "dicom") else map(round, scanned.bounds[:2])
    return Ground(scanned, (x, y), find_tissue(slide, mpp).outline() if x or y else None)


def _samples(shape: Geometry) -> HostArray:
    steps = (np.arange(_SAMPLES_PER_SIDE) + 0.5) / _SAMPLES_PER_SIDE
    low, high = np.reshape(shape.bounds, (2, 2))
    xy = low + (high - low) * np.dstack(np.meshgrid(steps, steps)).reshape(-1, 2)
    return np.vstack([xy[shapely.contains_xy(shape, xy)], shapely.get_coordinates(shape.point_on_surface())])


def _check_origin(found: Annotations, shapes: Sequence[Geometry], info: SlideInfo, ground: Ground) -> None:
    samples = [_samples(shape) for shape in shapes[:: len(shapes) // _MOST_OUTLINES + 1]]
    shapely.prepare(ground.tissue)

    def fit(origin: tuple[int, int]) -> float:
        shift = np.subtract(origin, found.origin)
        return float(np.mean([shapely.contains_xy(ground.tissue, xy + shift).mean() for xy in samples]))

    option, other = ("image", (0, 0)) if any(found.origin) else ("scan", ground.corner)
    if fit(other) >= max(_GOOD_FIT, fit(found.origin) + _LEAST_GAIN):
        raise UsageError(
            f"{found.path}: its outlines fit the tissue of {info.path.name} only "
            f"{'with' if any(other) else 'without'} the bounds offset {ground.corner}, where some programs "
            f"crop the slide; give --label-origin {option} if they were drawn so"
        )


def _unscanned(path: Path, what: str, info: SlideInfo, way_out: str) -> UsageError:
    return UsageError(
        f"{path}: {what} lies on unscanned glass of {info.path.name}; "
        f"check that it was drawn on this slide, {way_out}"
    )


def place_outlines(found: Annotations, info: SlideInfo, ground: Ground, rules: LabelRules) -> None:
    """Move the outlines as --label-origin says, and refuse them if they are misplaced."""
    if rules.label_origin != "auto":
        x, y = ground.corner if rules.label_origin == "scan" else (0, 0)
        found.move_by(x - found.origin[0], y - found.origin[1])
    roles = [(outline.geometry, role_of(outline, found.format, rules)) for outline in found.outlines]
    # Other classes may well be drawn on glass, so they are judged only in want of tumor, and all together.
    tumor, other = ([shape for shape, role in roles if role is kind] for kind in (Role.TUMOR, Role.OTHER))
    if not (shapes := tumor or other):
        return
    if rules.label_origin == "auto" and ground.tissue is not None:
        _check_origin(found, shapes, info, ground)
    shapely.prepare(ground.scanned)
    stray = ~shapely.intersects(ground.scanned, shapes)
    if stray.any() if tumor else stray.all():
        x, y = shapely.get_coordinates(shapes[stray.argmax()].centroid)[0] - info.bounds_offset
        raise _unscanned(
            found.path, f"the outline at ({x:.0f}, {y:.0f})", info, "and --label-origin, or delete it"
        )


def check_mask_place(mask: MaskLabels, info: SlideInfo, ground: Ground) -> None:
    """A mask of the scanned part alone can pass for a reduced one of the whole slide."""
    rows, columns = np.nonzero(mask.shares[1])
    low = np.column_stack([columns, rows]) * mask.cell_px * np.array(mask.pixel_size)
    cells = shapely.box(*low.T, *(low + mask.cell_px * np.array(mask.pixel_size)).T)
    shapely.prepare(ground.scanned)
    if 2 * shapely.intersects(ground.scanned, cells).sum() < len(cells):
        raise _unscanned(mask.path, "most of its tumor", info, f"whole and not cropped at {ground.corner}")
