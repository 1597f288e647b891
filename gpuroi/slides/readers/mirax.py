"""The parts and the index of an MRXS slide. OpenSlide decodes whatever image an entry points to."""

import re
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.slides.readers.timeouts import broken

_VERSION_BYTES = 5


def _pages(index: bytes, root_at: int, level: int) -> Iterator[HostArray]:
    """A level's entries, as rows of image number, offset, length and part."""
    (root,) = struct.unpack_from("<i", index, root_at)
    (page,), seen = struct.unpack_from("<i", index, root + 4 * level), set()
    while page and page not in seen:
        seen.add(page)
        count, following = struct.unpack_from("<2i", index, page)
        yield np.frombuffer(index, "<i4", 4 * count, page + 8).reshape(-1, 4)
        page = following


def check_mirax(path: Path, stated: Mapping[str, str]) -> None:
    """`stated` are OpenSlide's properties."""
    folder = path.with_suffix("")
    for key, part in stated.items():
        if re.fullmatch(r"mirax\.DATAFILE\.FILE_\d+", key) and not (folder / part).exists():
            raise broken(path, f"its part {path.stem}/{part} is missing")
    index = (folder / stated["mirax.HIERARCHICAL.INDEXFILE"]).read_bytes()
    root_at = _VERSION_BYTES + len(stated["mirax.GENERAL.SLIDE_ID"])
    levels = [
        np.concatenate([*_pages(index, root_at, n)]) for n in range(int(stated["openslide.level-count"]))
    ]
    _, offsets, lengths, parts = np.concatenate(levels).astype(np.int64).T
    order = np.argsort(starts := (parts << 32) + offsets)
    starts, stops = starts[order], (starts + lengths)[order]
    overlap = (starts[1:] < stops[:-1]) & ((starts[1:] != starts[:-1]) | (stops[1:] != stops[:-1]))
    is_repeated = any(len(np.unique(entries[:, 0])) < len(entries) for entries in levels)
    if is_repeated or overlap.any() or not lengths.all() or not len(levels[0]):
        raise broken(path, "its table of tiles is damaged")
