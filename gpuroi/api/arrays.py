"""Images and masks in memory. They become lossless temporary files, which the workers read as any others."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from gpuroi.api.keywords import paths
from gpuroi.errors import UsageError, called_from_python
from gpuroi.files.scratch import ScratchFolder, writing_scratch
from gpuroi.files.tables import write_csv
from gpuroi.ops.arrays import HostArray, to_host
from gpuroi.ops.slic import as_rgb_bytes
from gpuroi.settings.fields import plain_path

_TILE_PX = 512
_MISSING = object()


def _is_array(given: Any) -> bool:
    return hasattr(given, "__array__") or hasattr(given, "__array_interface__") or hasattr(given, "ndim")


def _items(name: str, given: Any, dimensions: int) -> tuple[Iterator[Any], bool]:
    """One by one, and whether they are arrays. `dimensions` are those of a single array."""
    if isinstance(given, Mapping):
        raise UsageError(f"{name} must be a list, not a dict; give its values in the images' order")
    is_one = isinstance(given, str | os.PathLike) or not isinstance(given, Iterable)
    is_one = is_one or 1 < getattr(given, "ndim", 0) <= dimensions
    items = iter(() if given is None else [given] if is_one else given)
    first = list(islice(items, 1))
    return chain(first, items), any(_is_array(item) and not isinstance(item, str) for item in first)


def _image(name: str, given: Any) -> HostArray:
    try:
        return np.asarray(as_rgb_bytes(to_host(given)))
    except UsageError as error:
        raise UsageError(f"{name}: " + str(error)) from None


def _mask(name: str, given: Any, shape: tuple[int, ...]) -> HostArray:
    mask = to_host(given)
    if mask.shape != shape:
        raise UsageError(f"{name}: a mask has its image's height and width, {shape}, not {mask.shape}")
    if mask.dtype.kind not in "biuf" or (mask.dtype.kind == "f" and not np.all(mask % 1 == 0)):
        raise UsageError(f"{name}: a mask holds booleans or whole numbers; threshold it first")
    return mask.astype(np.uint8 if 0 <= mask.min() <= mask.max() <= 255 else np.int64, copy=False)


def _write(path: Path, array: HostArray) -> None:
    kind = "rgb" if array.ndim == 3 else "minisblack"
    tile = [min(_TILE_PX, side + -side % 16) for side in array.shape[:2]]
    with writing_scratch():
        path.parent.mkdir(exist_ok=True)
        tifffile.imwrite(path, array, tile=tile, photometric=kind, metadata=None)


def _write_all(folder: Path, images: Iterator[Any], masks: Iterator[Any]) -> list[Path]:
    written = []
    for index, (image, mask) in enumerate(zip_longest(images, masks, fillvalue=_MISSING)):
        if image is _MISSING or mask is _MISSING:
            more, fewer = ("labels", "images") if image is _MISSING else ("images", "labels")
            raise UsageError(f"there are more {more} than the {index} {fewer}; give one mask for each image")
        rgb = _image(f"images[{index}]", image)
        for name, array in (("images", rgb), ("labels", _mask(f"labels[{index}]", mask, rgb.shape[:2]))):
            _write(path := folder / name / f"image-{index:06}.tif", array)
        written.append(folder / "images" / path.name)
    return written


def _write_groups(path: Path, images: list[Path], groups: Any) -> Path:
    is_listed = isinstance(groups, Iterable) and not isinstance(groups, str | Mapping)
    if not is_listed or len(groups := list(groups)) != len(images):
        raise UsageError(f"with arrays, groups must be a list of each image's patient, {len(images)} in all")
    rows = ({"slide": image.stem, "patient": group} for image, group in zip(images, groups, strict=True))
    write_csv(path, ("slide", "patient"), rows)
    return path


def _as_arguments(folder: Path, message: str) -> str:
    """With images[3] in place of that array's file."""
    file = re.escape(str(folder)) + r".(images|labels).image-0*(\d+)\.tif"
    return re.sub(file, r"\1[\2]", message).replace(str(folder / "groups.csv"), "groups")


@contextmanager
def as_files(images: Any, labels: Any, groups: Any, scheduler: str | None) -> Iterator[dict[str, Any]]:
    """The first three arguments by name, as files: the caller's own, or arrays written one at a time."""
    (images, are_arrays), (labels, are_masks) = _items("images", images, 3), _items("labels", labels, 2)
    if are_arrays != are_masks:
        raise UsageError(
            "images in memory need masks in memory; give labels= an array for each"
            if are_arrays
            else "masks in memory need images in memory; give the images as arrays too, or labels= as files"
        )
    if not are_arrays:
        table = None if groups is None else plain_path("groups", groups)
        yield {"images": paths("images", images), "labels": paths("labels", labels), "groups": table}
        return
    if scheduler:
        raise UsageError("a cluster's workers cannot see arrays", "leave out {scheduler=}, or give files")
    with ScratchFolder() as folder, called_from_python(partial(_as_arguments, folder)):
        written = _write_all(folder, images, labels)
        table = None if groups is None else _write_groups(folder / "groups.csv", written, groups)
        yield {"images": written, "labels": [folder / "labels"], "groups": table}
