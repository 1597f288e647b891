"""OME-Zarr folders, through zarr: one image, or bioformats2raw's series."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from defusedxml.ElementTree import parse

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.slides.readers import metadata
from gpuroi.slides.readers.base import SlideInfo, check_untiled_size, stated_level
from gpuroi.slides.readers.color import (
    check_is_brightfield,
    not_brightfield,
    rgb_order,
    significant_bits,
    to_8_bits,
)
from gpuroi.slides.readers.holes import GriddedSlide
from gpuroi.slides.readers.metadata import MICRONS_PER_UNIT, Picture
from gpuroi.slides.readers.timeouts import broken, unsupported


def _attributes(group: Any) -> dict[str, Any]:
    return dict(group.attrs.get("ome", group.attrs))


class ZarrImage:
    """One multiscale image."""

    stated_bits: str | None = None

    def __init__(self, group: Any) -> None:
        self.attributes = _attributes(group)
        self._stated = stated = self.attributes["multiscales"][0]
        axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in stated.get("axes", "tczyx")]
        self.axes = ["c" if axis.get("type") == "channel" else axis["name"].lower() for axis in axes]
        self._units = [MICRONS_PER_UNIT.get(axis.get("unit", ""), 0.0) for axis in axes]
        self.arrays = [group[dataset["path"]] for dataset in stated["datasets"]]

    def plane_of(self, values: Any) -> tuple[Any, Any]:
        """The x and y of values that are given for every axis."""
        return values[self.axes.index("x")], values[self.axes.index("y")]

    def scale(self, level: int) -> HostArray:
        """Zeros where the file states none."""
        own, shared = (
            [step["scale"] for step in owner.get("coordinateTransformations", ()) if "scale" in step]
            for owner in (self._stated["datasets"][level], self._stated)
        )
        return np.asarray(np.prod(own + shared, axis=0) if own else np.zeros(len(self.axes)))

    @property
    def spacing(self) -> tuple[float, float]:
        return self.plane_of((self.scale(0) * self._units).tolist())

    def picture(self, name: str | None) -> Picture:
        size = self.plane_of(self.arrays[0].shape)
        return Picture(name or self._stated.get("name") or "", *size, self.spacing[0], len(self.arrays) > 1)


def _main_image(path: Path) -> tuple[ZarrImage, str | None]:
    if not any((path / name).exists() for name in (".zgroup", ".zarray", "zarr.json")):
        raise broken(path, "its .zgroup or zarr.json is missing, as when hidden files are not copied")
    root: Any = zarr.open(path, mode="r")
    if "multiscales" in _attributes(root):
        return ZarrImage(root), None
    numbered = sorted((entry.name for entry in path.iterdir() if entry.name.isdigit()), key=int)
    if "bioformats2raw.layout" not in _attributes(root) or "plate" in _attributes(root) or not numbered:
        raise unsupported(path, "a Zarr folder that does not describe one OME image")
    images, names = [ZarrImage(root[name]) for name in numbered], []
    if (described := path / "OME" / "METADATA.ome.xml").exists():
        ome = parse(described)
        names = [image.get("Name") for image in ome.findall("{*}Image")]
        for image, pixels in zip(images, ome.findall("{*}Image/{*}Pixels"), strict=False):
            image.stated_bits = pixels.get("SignificantBits")
    if len(names) > len(images):
        raise broken(path, "one of its images is missing")
    pictures = [image.picture(name) for image, name in itertools.zip_longest(images, names)]
    main = metadata.largest(pictures)
    return images[main], metadata.check_one_scene(path, pictures.pop(main), pictures)


def _check_blosc(chunk: Path) -> None:
    """The decoder reads on past the end of a chunk that was cut short."""
    with chunk.open("rb") as file:
        if int.from_bytes(file.read(16)[12:], "little") != chunk.stat().st_size:
            raise ValueError(f"{chunk.name} is not as long as it says")


class ZarrSlide(GriddedSlide):
    def __init__(self, path: Path) -> None:
        self._image, note = _main_image(path)
        image, full = self._image, self._image.arrays[0]
        counts = {axis: n for axis, n in zip(image.axes, full.shape, strict=True) if axis not in ("x", "y")}
        if counts.pop("c", 1) != 3 or full.dtype.kind != "u" or full.dtype.itemsize > 2:
            raise not_brightfield(path, "a greyscale, fluorescence or multichannel image")
        depth = counts.pop("z", 1)
        if max(counts.values(), default=1) > 1:
            raise metadata.several_planes(path)
        sizes = [image.plane_of(array.shape) for array in image.arrays]
        scales = [image.plane_of(image.scale(level))[0] for level in range(len(sizes))]
        levels = tuple(
            stated_level(size, sizes[0], scales[0] and scale / scales[0], max(array.chunks))
            for array, size, scale in zip(image.arrays, sizes, scales, strict=True)
        )
        plane = metadata.middle_plane_name(depth) or note
        mpp = metadata.believable_mpp(path, *image.spacing)
        info = SlideInfo(path, *sizes[0], mpp, levels, "zarr", plane=plane, openslide_levels=False)
        super().__init__(info, [image.plane_of(array.chunks)[::-1] for array in image.arrays])
        check_untiled_size(path, *image.plane_of(full.chunks), 3 * full.dtype.itemsize)
        channels = image.attributes.get("omero", {}).get("channels", ())
        order = rgb_order(*([str(channel.get(key)) for channel in channels] for key in ("label", "color")))
        self._order, self._bits = order or [0, 1, 2], 16
        if image.stated_bits and full.dtype.itemsize > 1:
            chunks = self.chunks(last := len(levels) - 1, levels[-1].extent)
            self._bits = significant_bits(image.stated_bits, self._samples(last, chunks[len(chunks) // 2]))
        check_is_brightfield(path, self.scattered(), order is not None)

    def _spans(self, level: int, box: Box) -> list[tuple[int, int]]:
        """Along each axis, what is read for `box`."""
        spans = {"x": (box.x0, box.x1), "y": (box.y0, box.y1), "c": (0, 3)}
        sizes = zip(self._image.axes, self._image.arrays[level].shape, strict=True)
        return [spans.get(axis, (size // 2, size // 2 + 1)) for axis, size in sizes]

    def _files(self, level: int, chunk: Box) -> list[Path]:
        array = self._image.arrays[level]
        sides = zip(self._spans(level, chunk), array.shards or array.chunks, strict=True)
        cells = itertools.product(*(range(start // side, -(-stop // side)) for (start, stop), side in sides))
        return [self.info.path / array.path / array.metadata.encode_chunk_key(at) for at in cells]

    def _has_all(self, level: int, chunk: Box) -> bool:
        """Zarr gives a lost file the fill value, as it does to one that was never written."""
        return all(file.exists() for file in self._files(level, chunk))

    def _has_any(self, level: int, box: Box) -> bool:
        return any(self._has_all(level, chunk) for chunk in self.chunks(level, box))

    def _decode(self, level: int, chunk: Box, into: HostArray | None) -> HostArray:
        if not self._has_all(level, chunk):
            if len(self.info.used_levels) == 1:
                where = f"the chunk at x={chunk.x0}, y={chunk.y0}"
                raise broken(self.info.path, f"{where} is missing, and no other level has its place")
            return self._left_out(level, chunk)
        array = self._image.arrays[level]
        if not array.shards and any("Blosc" in type(codec).__name__ for codec in array.compressors[-1:]):
            for file in self._files(level, chunk):
                _check_blosc(file)
        return np.ascontiguousarray(to_8_bits(self._samples(level, chunk), self._bits))

    def _samples(self, level: int, chunk: Box) -> HostArray:
        stored = self._image.arrays[level][tuple(slice(*span) for span in self._spans(level, chunk))]
        last = np.moveaxis(stored, [self._image.axes.index(axis) for axis in "yxc"], (-3, -2, -1))
        return np.asarray(last.reshape(*chunk.shape, 3)[..., self._order])
