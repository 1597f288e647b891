"""JPEG tiles of every kind that the GPU's decoder takes, and accidents that befall them."""

import io
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpuroi.errors import InputError
from gpuroi.ops.cuda.jpeg import CodedTiles
from gpuroi.slides.opening import open_slide
from gpuroi.slides.readers.jpeg import END, RESTARTS, decode_halved, decode_jpeg, tile_prefix, whole_tile
from tests.drawn import section

SUBSAMPLINGS = "4:4:4", "4:2:2", "4:2:0"
KINDS = {
    "own tables": {},
    "fitted tables": {"optimize": True},
    "shared tables": {"streamtype": 2},
    "restart markers": {"restart_marker_blocks": 3},
    "a restart for each row": {"restart_marker_rows": 1},
    "RGB": {"keep_rgb": True},
    "RGB as Aperio's": {"keep_rgb": True, "streamtype": 2},
    "an interval as NDPI's": {},
}


class Tile(NamedTuple):
    prefix: bytes
    data: bytes
    shape: tuple[int, int]
    is_interval: bool = False

    def on_cpu(self, shrink):
        """None if the strict decoder refuses it."""
        into = np.empty((self.shape[0] // shrink, self.shape[1] // shrink, 3), np.uint8)
        if self.is_interval and not self.data.endswith((*RESTARTS, END)):
            return None
        try:
            whole = (
                self.prefix + self.data[:-2] + END if self.is_interval else whole_tile(self.prefix, self.data)
            )
            return (decode_jpeg if shrink == 1 else decode_halved)(whole, into)
        except (ValueError, KeyError):
            return None

    def on_gpu(self, shrink):
        """None if the kernels refuse it."""
        rgb, refused = CodedTiles.decode(self.prefix, [self.data], self.shape, shrink, self.is_interval)
        return None if refused.get()[0] else rgb.get()[0]


def jpeg_levels(data):
    """(slide, level, its JpegTiles) for every slide in the folder that opens."""
    files = (file for file in sorted(data.rglob("*")) if file.suffix in (".svs", ".tif", ".tiff", ".ndpi"))
    for path in (*files, *sorted({file.parent for file in data.rglob("*.dcm")})):
        with suppress(InputError):
            slide = open_slide(path)
            yield from (
                (slide, n, tiles) for n in range(len(slide.info.levels)) if (tiles := slide.jpeg_tiles(n))
            )


def encoded(rgb, **options):
    Image.fromarray(rgb).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def scan_start(jpeg):
    return jpeg.index(b"\xff\xda\x00\x0c") + 14


def picture(shape, random):
    """Tissue beside glass, with some noise or a great deal."""
    noise = random.normal(0, random.choice([0, 6, 60]), (*shape, 3))
    return (section(*shape, seed=random.integers(100)) + noise).clip(0, 255).astype(np.uint8)


def tile_of(rgb, kind, subsampling, quality):
    options = {"quality": quality, "subsampling": "4:4:4" if "RGB" in kind else subsampling} | KINDS[kind]
    data, shape = encoded(rgb, **options), rgb.shape[:2]
    if "NDPI" in kind:
        return Tile(data[: scan_start(data)], data[scan_start(data) : -1] + b"\xd5", shape, True)
    tables = encoded(rgb, **options | {"streamtype": 1}) if "streamtype" in options else None
    if "Aperio" in kind:  # Nothing in its tiles says that they are RGB.
        data = re.sub(rb"(?s)\xff\xee\x00\x0e.{12}", b"", data, count=1)
        data = re.sub(rb"(?s)R(\x11.)G(\x11.)B", b"\0\\1\1\\2\2", data, count=1)
        data = re.sub(rb"(?s)(\x00\x0c\x03)R(.)G(.)B", b"\\1\0\\2\1\\3\2", data, count=1)
    return Tile(tile_prefix(tables, "Aperio" in kind), data, shape)


def _damaged(data, header_bytes, random):
    """Half of the accidents strike the header."""
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 1, 2, 5])):
        at = random.integers(max(1, header_bytes if header_bytes and random.random() < 0.5 else len(data)))
        count, own = int(random.choice([1, 2, 8, 64])), data[at] if at < len(data) else 0
        markers = [found.start() for found in re.finditer(rb"\xff[^\0]", data)] or [0]
        kinds = (
            (at, 1, [own ^ 1 << random.integers(8)]),
            (at, 1, [(own + random.choice([1, 255])) % 256]),
            (at, count, random.bytes(count)),
            (at, count, [random.choice([0, 255])] * count),
            (at, count, b""),
            (at, 0, random.bytes(count)),
            (at, 0, data[max(0, at - count) : at]),
            (at, random.choice([0, 2]), [255, random.integers(0xC0, 0x100)]),
            (at, len(data), [b"", b"\xff\xd9"][random.integers(2)]),
            (
                random.choice(markers) + random.integers(1, 16),
                1,
                [random.choice([0, 1, 2, 3, 4, 17, 18, 33, 34, 255])],
            ),
            (random.choice(markers), 0, data[random.choice(markers) : random.choice(markers)]),
        )
        start, replaced, replacement = kinds[random.integers(len(kinds))]
        data[start : start + replaced] = bytes(replacement)
    return bytes(data)


def damaged_tile(seed):
    """The tile, and by how much it is to be shrunk."""
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(8, random.choice([24, 48, 96]), 2).tolist())
    kind = list(KINDS)[random.integers(len(KINDS))]
    tile = tile_of(
        picture(shape, random), kind, random.choice(SUBSAMPLINGS).item(), int(random.integers(5, 101))
    )
    if len(tile.prefix) > 100 and random.random() < 0.3:
        tile = tile._replace(prefix=_damaged(tile.prefix, 0, random))
    else:
        tile = tile._replace(
            data=_damaged(tile.data, 0 if tile.is_interval else scan_start(tile.data), random)
        )
    return tile, 1 if shape[0] % 2 or shape[1] % 2 or random.random() < 0.3 else 2


def fuzzed(seeds):
    """How often each outcome came about. Only the strict decoder's own pixels may be vouched for."""
    outcomes = Counter()
    for seed in seeds:
        tile, shrink = damaged_tile(seed)
        expected, found = tile.on_cpu(shrink), tile.on_gpu(shrink) if tile.data else None
        if found is None:
            outcomes["refused by both" if expected is None else "left to the CPU, which decodes it"] += 1
        else:
            assert np.array_equal(expected, found), f"seed {seed} is vouched for, and wrong"
            outcomes["decoded alike"] += 1
    return outcomes
