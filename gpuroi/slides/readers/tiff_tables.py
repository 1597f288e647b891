"""Telling a damaged table of tiles from one that leaves glass out, by the bytes that nothing points to."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import COMPRESSION, TIFF

from gpuroi.ops.arrays import HostArray
from gpuroi.slides.readers.timeouts import broken

_HEADER_BYTES = 8
_PADDING_BYTES = 16
_SIGNATURE_BYTES = {COMPRESSION.NONE: 0, COMPRESSION.PACKBITS: 0, COMPRESSION.LZW: 1}


def _all_pages(pages: Any) -> Iterator[Any]:
    for page in pages or ():
        yield (page := page.aspage())
        yield from _all_pages(None if page.is_subifd else page.pages)


def _claimed(tiff: Any) -> HostArray:
    """The (start, stop) of everything that the file's directories point to."""
    form, spans = tiff.tiff, [np.array([[0, _HEADER_BYTES]])]
    for page in _all_pages(tiff.pages):
        own = [(page.offset, form.tagnosize + len(page.tags) * form.tagsize + form.offsetsize)]
        values = [(tag.valueoffset, tag.valuebytecount) for tag in page.tags]
        tiles = np.column_stack([page.dataoffsets, page.databytecounts])
        spans.append(np.concatenate([own, values, tiles]).astype(np.int64).cumsum(axis=1))
    claimed = np.concatenate(spans)
    return np.asarray(claimed[claimed[:, 1] > claimed[:, 0]])


def _has_stray_tile(page: Any, claimed: HostArray, starts: HostArray, stops: HostArray) -> bool:
    """Whether unclaimed bytes beside one of the page's tiles begin as its tiles do."""
    file = page.parent.filehandle

    def beginning(offset: int) -> bytes:
        file.seek(offset)
        return bytes(file.read(2 * _PADDING_BYTES).lstrip(b"\0")[: _SIGNATURE_BYTES.get(page.compression, 2)])

    claimed = claimed[np.argsort(claimed[:, 0], kind="stable")]
    gaps = np.column_stack([np.maximum.accumulate(claimed[:, 1]), np.append(claimed[1:, 0], file.size)])
    least = _PADDING_BYTES if _SIGNATURE_BYTES.get(page.compression, 2) else (stops - starts).min() // 2
    gaps = gaps[gaps[:, 1] - gaps[:, 0] > least]
    beside = gaps[np.isin(gaps[:, 0], stops) | np.isin(gaps[:, 1], starts), 0]
    return beginning(int(starts[0])) in map(beginning, beside.tolist())


def has_longer_strips(page: Any, first: bytes) -> bool:
    """Whether there are more pixels than the header says. tifffile drops those, which shears the image."""
    if any(page.tags.valueof("StripByteCounts", ())[len(page.databytecounts) :]):
        return True
    if page.compression in TIFF.IMAGE_COMPRESSIONS or page.bitspersample % 8 or page.fillorder != 1:
        return False
    expected = math.prod(page.chunks) * page.bitspersample // 8
    return bool(len(TIFF.DECOMPRESSORS[page.compression](first)) >= expected + max(page.rowsperstrip, 16))


def check_table(path: Path, page: Any, offsets: HostArray, sizes: HostArray, is_finest: bool) -> None:
    """A coarser level may lose tiles, since they are made again from the finest."""
    stored = sizes > 0
    order = np.argsort(offsets[stored], kind="stable")
    starts, stops = offsets[stored][order], (offsets + sizes)[stored][order]
    is_bare = page.compression == COMPRESSION.NONE
    is_damaged = starts[0] < _HEADER_BYTES or sizes.min() < 0
    if is_bare or (starts[1:] < stops[:-1]).any() or (is_finest and not stored.all()):
        claimed = _claimed(page.parent)
        is_damaged |= _has_stray_tile(page, claimed, starts, stops)
        if is_bare:  # any bytes pass for pixels, so a tile must not share them with something else
            begun, ended = (np.sort(edges) for edges in claimed.T)
            is_damaged |= (np.searchsorted(begun, starts) > np.searchsorted(ended, starts, "right")).any()
            inside = np.searchsorted(begun, stops) > np.searchsorted(begun, starts, "right")
            # Some programs count a short last strip as a whole one.
            is_damaged |= inside[: -1 if len(starts) > 1 and not page.is_tiled else None].any()
    if is_damaged:
        raise broken(path, "its table of tiles is damaged: it does not point to all the pixels in the file")
