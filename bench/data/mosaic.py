"""Pyramidal JPEG TIFFs of any size, assembled from OCELOT fields on glass. A mosaic is not a real slide.

    python -m bench data.mosaic 0.1 --glass 0.9 --scattered

Fields come from GPUROI_DATA. Mosaics are kept in GPUROI_SCRATCH (default: the temporary folder) and reused.
Each has a mask beside it, NAME_mask.tif, for `--tumor 2 --ignore 255`.
"""

import argparse
import math
import os
import tempfile
from functools import cache
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from gpuroi.box import Box
from gpuroi.files.atomic import atomic_path

FIELD_MPP = 0.778
FIELD_PX = 1024
TILE_PX = 256
GLASS, OTHER, TUMOR = 243, 1, 2
ENLARGED_FIELDS = 12


def scratch_folder() -> Path:
    return Path(os.environ.get("GPUROI_SCRATCH") or Path(tempfile.gettempdir()) / "gpuroi-bench")


def _field_files():
    folder = Path(os.environ["GPUROI_DATA"]) / "ocelot" / "test"
    return list(zip(sorted((folder / "images").iterdir()), sorted((folder / "masks").iterdir()), strict=True))


def _shuffled(fields):
    return [fields[index] for index in np.random.default_rng(0).permutation(len(fields))]


def enlarged_field_files() -> list[Path]:
    """The images and masks that a mosaic at 0.5 µm/px or finer is made of."""
    return [file for pair in _shuffled(_field_files())[:ENLARGED_FIELDS] for file in pair]


def _fields(most_tumor):
    """(image, mask) of the test fields, without those richest in tumor until the rest is within the share."""
    fields = [tuple(np.asarray(Image.open(path)) for path in pair) for pair in _field_files()]
    if most_tumor is not None:
        shares = np.array([np.mean(mask == TUMOR) for _, mask in fields])
        order = np.argsort(shares, kind="stable")
        fitting = np.cumsum(shares[order]) <= most_tumor * np.arange(1, len(order) + 1)
        fields = [fields[index] for index in order[fitting]]
    return _shuffled(fields)


def _as_core(field):
    y, x = np.indices((FIELD_PX, FIELD_PX)) - FIELD_PX / 2
    inside = np.hypot(x, y) < 0.48 * FIELD_PX
    return np.where(inside[..., None], field[0], GLASS), np.where(inside, field[1], OTHER)


def _layout(rows, columns, tissue_share, scattered, field_count):
    """Which field lies in each cell; -1 is glass."""
    count = max(1, round(rows * columns * tissue_share))
    if scattered:
        rank = np.random.default_rng(0).random((rows, columns))
    else:
        y, x = np.indices((rows, columns))
        rank = np.maximum(abs(y - rows // 2), abs(x - columns // 2))
    layout = np.full(rows * columns, -1)
    layout[np.sort(np.argsort(rank, axis=None, kind="stable")[:count])] = np.arange(count) % field_count
    return layout.reshape(rows, columns)


def _level_tiles(planes, layout, side, extent, blank, encode):
    """The encoded tiles of a level whose fields are `side` pixels wide. Equal tiles are encoded once."""
    is_image = planes[0].ndim == 3
    smooth = cv2.INTER_AREA if side < FIELD_PX else cv2.INTER_CUBIC

    @cache
    def resized(index):
        return cv2.resize(
            planes[index], (side, side), interpolation=smooth if is_image else cv2.INTER_NEAREST
        )

    @cache
    def encoded(parts):
        pixels = np.full((TILE_PX, TILE_PX, *planes[0].shape[2:]), blank, np.uint8)
        for index, source, target in parts:
            pixels[target.slices] = resized(index)[source.slices]
        return bytes(encode(pixels))

    for tile in extent.tiles(TILE_PX):
        parts = []
        for part in tile.tiles(side):
            if (index := layout[part.y0 // side, part.x0 // side]) >= 0:
                parts.append((index, part.relative_to(part.aligned(side)), part.relative_to(tile)))
        yield encoded(tuple(parts))


def _write_pyramid(path, planes, layout, side, extent, mpp):
    if planes[0].ndim == 3:
        blank, options = GLASS, {"compression": "jpeg", "photometric": "ycbcr", "subsampling": (2, 2)}
        encode = lambda pixels: imagecodecs.jpeg8_encode(pixels, level=85, subsampling="420")  # noqa: E731
    else:
        blank, options, encode = OTHER, {"compression": "adobe_deflate"}, imagecodecs.deflate_encode
    with atomic_path(path) as partial, tifffile.TiffWriter(partial, bigtiff=True) as tiff:
        for shrink in (1, 4, 16, 64, 256):
            level = extent.in_cells(shrink)
            tiff.write(
                _level_tiles(planes, layout, side // shrink, level, blank, encode),
                shape=(*level.shape, *planes[0].shape[2:]),
                dtype=np.uint8,
                tile=(TILE_PX, TILE_PX),
                resolution=(1e4 / (mpp * shrink),) * 2,
                resolutionunit="centimeter",
                subfiletype=int(shrink > 1),
                metadata=None,
                **options,
            )
            if max(level.shape) <= 2048:
                break


def mosaic(gigapixels=0.1, *, size=None, glass=0.0, scattered=False, mpp=FIELD_MPP, most_tumor=None) -> Path:
    """The path of a mosaic, which is built unless it is there already.

    gigapixels: its size at level 0, as a square of whole fields; or `size`, (width, height).
    glass: the share without tissue. The rest is one block or, if `scattered`, round cores.
    mpp: a finer size enlarges a few fields by the nearest whole factor.
    most_tumor: take only the fields poorest in tumor, up to this share of tumor overall.
    """
    side = FIELD_PX * round(FIELD_MPP / mpp)
    width, height = size or (side * round(math.sqrt(gigapixels * 1e9) / side),) * 2
    name = f"mosaic-{width}x{height}-{mpp:g}um-glass{glass:g}" + "-cores" * scattered
    path = scratch_folder() / (name + (f"-tumor{most_tumor:g}" if most_tumor is not None else "") + ".tif")
    if path.exists():
        return path
    fields = _fields(most_tumor)[: ENLARGED_FIELDS if side > FIELD_PX else None]
    tissue_share = 1 - glass
    if scattered:
        fields, tissue_share = list(map(_as_core, fields)), min(1, tissue_share / (math.pi * 0.48**2))
    extent = Box(0, 0, width, height)
    layout = _layout(*extent.in_cells(side).shape, tissue_share, scattered, len(fields))
    images, masks = zip(*fields, strict=True)
    _write_pyramid(mask_of(path), masks, layout, side, extent, mpp)
    _write_pyramid(path, images, layout, side, extent, mpp)
    return path


def mask_of(path: Path) -> Path:
    return path.with_name(f"{path.stem}_mask.tif")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("gigapixels", type=float)
    parser.add_argument("--glass", type=float, default=0.0, help="the share without tissue")
    parser.add_argument("--scattered", action="store_true", help="round cores instead of one block")
    parser.add_argument("--mpp", type=float, default=FIELD_MPP)
    parser.add_argument("--most-tumor", type=float, help="the largest share of tumor")
    print(mosaic(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
