"""A level's JPEG tiles, decoded on a GPU. Only their compressed bytes go up."""

import os
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, HostArray, module_for, to_device
from gpuroi.ops.cpu.threads import thread_count
from gpuroi.ops.cuda.jpeg import LEAST_SIDE_PX, LONGEST_SIDE_PX, MOST_TILE_BYTES, MOST_TILE_PX, CodedTiles
from gpuroi.ops.cuda.trials import passes
from gpuroi.ops.transfer import downloaded
from gpuroi.slides.readers.jpeg import END, RESTARTS, JpegTiles, decode_halved, decode_jpeg, tile_prefix
from gpuroi.slides.readers.timeouts import read_each

_MOST_GAP_BYTES = 1024
"""Tiles that lie this close in the file are read as one run."""
_MOST_BYTES_PER_PX = 8
"""Twice what noise takes at the highest quality. A larger size comes from a damaged table."""
_MOST_HEADER_BYTES = 1 << 16
_MOST_FILE_BYTES = 1 << 60
_TRIAL_SHAPE = 72, 88
_DISTRUST = "The JPEG decoder gave wrong pixels on %s, so the CPU decodes."


def _drawn_tiles() -> list[bytes]:
    """Each kind of subsampling, with and without restart markers."""
    rng = np.random.default_rng(0)
    pixels = cv2.GaussianBlur(rng.integers(0, 256, (*_TRIAL_SHAPE, 3), np.uint8), (0, 0), 0.6)
    kinds = (
        [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, subsampling, cv2.IMWRITE_JPEG_RST_INTERVAL, interval]
        for subsampling in (
            cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
            cv2.IMWRITE_JPEG_SAMPLING_FACTOR_422,
            cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420,
        )
        for interval in (0, 7)
    )
    return [cv2.imencode(".jpg", pixels, kind)[1].tobytes() for kind in kinds]


def _trial(shrink: int, _like: Array, on_gpu: bool) -> Array:
    """The last tile lacks a part, so it is refused and stays white."""
    tiles = _drawn_tiles()
    if on_gpu:
        tiles.append(tiles[0][:-200] + tiles[0][-100:])
        return CodedTiles.decode(tile_prefix(None, False), tiles, _TRIAL_SHAPE, shrink)[0]
    pixels = np.full((len(tiles) + 1, *(side // shrink for side in _TRIAL_SHAPE), 3), 255, np.uint8)
    for tile, into in zip(tiles, pixels, strict=False):
        (decode_jpeg if shrink == 1 else decode_halved)(tile, into)
    return to_device(pixels, "cuda")


@cache
def _trial_for(shrink: int) -> partial[Array]:
    return partial(_trial, shrink)


def gpu_decodes(tiles: JpegTiles, shrink: int) -> bool:
    """Whether the kernels take tiles of this size, and have passed their trial on this GPU."""
    short, long = sorted(tiles.shape)
    fits = short >= LEAST_SIDE_PX and long <= LONGEST_SIDE_PX and short * long <= MOST_TILE_PX
    return fits and passes(_trial_for(shrink), module_for("cuda").empty(0), _DISTRUST)


def _runs(offsets: HostArray, sizes: HostArray) -> tuple[HostArray, HostArray]:
    """The runs of the file that hold the tiles, and where each tile starts once they are laid end to end.

    A run is (its offset in the file, its start, its stop).
    """
    order = np.argsort(offsets, kind="stable")
    firsts, ends = offsets[order], np.maximum.accumulate((offsets + sizes)[order])
    opens = firsts > np.append(-np.inf, ends[:-1] + _MOST_GAP_BYTES)
    lengths = ends[np.roll(opens, -1)] - firsts[opens]
    runs = np.column_stack([firsts[opens], lengths.cumsum() - lengths, lengths.cumsum()])
    starts = np.empty_like(offsets)
    starts[order] = firsts + (runs[:, 1] - runs[:, 0])[opens.cumsum() - 1]
    return runs, starts


def decode_on_gpu(
    path: Path, tiles: JpegTiles, cells: Box, wanted: HostArray, shrink: int
) -> tuple[Array, HostArray]:
    """The tiles of these `cells`, white where not `wanted`, and for each whether it is left to the CPU."""
    offsets, sizes = tiles.offsets[cells.slices].ravel(), tiles.sizes[cells.slices].ravel()
    most_bytes = min(MOST_TILE_BYTES, _MOST_HEADER_BYTES + _MOST_BYTES_PER_PX * np.prod(tiles.shape))
    lead, starts = len(END) * tiles.are_intervals, np.zeros_like(offsets)
    is_sent = wanted & (sizes > 0) & (sizes <= most_bytes) & (offsets >= lead) & (offsets < _MOST_FILE_BYTES)
    runs, starts[is_sent] = _runs(offsets[is_sent] - lead, sizes[is_sent] + lead)
    coded = CodedTiles(tiles.prefix, len(sizes), int(runs[:, 2].max(initial=0)), tiles.are_intervals)

    def read(run: list[int]) -> None:
        offset, start, stop = run
        with suppress(OSError):  # The CPU tries again, and reports it.
            start += os.preadv(tiles.descriptor, [coded.contents[start:stop].data], offset)
        if start < stop:
            is_sent[(starts < stop) & (starts + lead + sizes > start)] = False

    read_each(path, read, runs.tolist(), thread_count())
    if tiles.are_intervals:  # All but the level's first follow a marker, as `JpegTiles.interval` demands.
        before = coded.contents[starts[is_sent, None] + np.arange(lead)].view("S2").ravel()
        is_first = offsets[is_sent] == tiles.offsets[0, 0]
        is_sent[is_sent.copy()] = np.isin(before, RESTARTS) | is_first
    rgb, refused = coded.decoded(starts + lead, sizes * is_sent, tiles.shape, shrink)
    return rgb, wanted & (downloaded(refused)[0] | ~is_sent)
