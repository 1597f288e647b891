"""JPEG tiles to RGB on a GPU, by kernels/jpeg.cu. The twin is libjpeg-turbo, in slides/readers/jpeg.py."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gpuroi.ops.arrays import Array, HostArray, module_for
from gpuroi.ops.cuda.launch import blocks_for, launch
from gpuroi.ops.transfer import staging

LEAST_SIDE_PX = 8
"""Of smaller tiles, libjpeg would make the half in another way."""
LONGEST_SIDE_PX = 65_500
"""libjpeg's own limit."""
MOST_TILE_PX = 2048 * 2048
MOST_TILE_BYTES = 4 << 20
"""One warp decodes a tile, so a larger one could hold up the GPU for seconds."""

_WARP = 32
_DCT_THREADS = 128
_RGB_ROWS = 8
_WORDS_AHEAD = 4
_FRAME_INTS = 4 + 3 * 64
_SPAN_BYTES = 3 * 8
_launch = partial(launch, "jpeg")


class CodedTiles:
    """Compressed tiles in pinned memory, on their way up. Fill `contents`, and then call `decoded`."""

    def __init__(self, prefix: bytes, count: int, byte_count: int, are_intervals: bool = False) -> None:
        """`prefix` takes the place of each tile's start marker, or is all the header of restart intervals."""
        self._prefix_size, self._are_intervals = len(prefix), are_intervals
        self._table_bytes = count * _SPAN_BYTES
        self._packed = staging((self._table_bytes + len(prefix) + byte_count,), "cuda")
        header, self.contents = np.split(self._packed[self._table_bytes :], [len(prefix)])
        header[:] = np.frombuffer(prefix, np.uint8)

    @classmethod
    def decode(
        cls,
        prefix: bytes,
        tiles: Sequence[bytes],
        shape: tuple[int, int],
        shrink: int = 1,
        are_intervals: bool = False,
    ) -> tuple[Array, Array]:
        """As `decoded`, of tiles that are in memory already."""
        sizes = np.array(list(map(len, tiles)))
        coded = cls(prefix, len(tiles), int(sizes.sum()), are_intervals)
        coded.contents[:] = np.frombuffer(b"".join(tiles), np.uint8)
        return coded.decoded(sizes.cumsum() - sizes, sizes, shape, shrink)

    def decoded(
        self, starts: HostArray, sizes: HostArray, shape: tuple[int, int], shrink: int = 1
    ) -> tuple[Array, Array]:
        """The tiles of this `shape` at these places in `contents`, and for each whether it was refused.

        They are uint8 (count, height, width, 3), with half the height and width if `shrink` is 2. A tile of
        no bytes is white. One that is not refused equals libjpeg-turbo's, which has no warning for it.
        """
        cupy, count, (height, width) = module_for("cuda"), len(sizes), shape
        words = sizes // 4 + _WORDS_AHEAD
        table = starts + self._prefix_size, sizes, words.cumsum() - words
        self._packed[: self._table_bytes].view(np.int64)[:] = np.column_stack(table).ravel()
        packed = cupy.asarray(self._packed, blocking=False)
        spans, data = packed[: self._table_bytes], packed[self._table_bytes :]

        # Enough for each kind of subsampling, which only the kernels learn.
        blocks = max(
            blocks_for(width, 8 * across) * blocks_for(height, 8 * down) * (across * down + 2)
            for across, down in ((1, 1), (2, 1), (2, 2))
        )
        coefficients = cupy.empty((count, blocks, 64), np.int16)
        frames, refused = cupy.empty((count, _FRAME_INTS), np.int32), cupy.empty(count, np.bool_)
        rgb = cupy.empty((count, height // shrink, width // shrink, 3), np.uint8)
        sides, halves = (height, width, blocks), shrink == 2

        inputs = data, spans, self._prefix_size, self._are_intervals, *sides
        unstuffed = cupy.empty(int(words.sum()), np.uint32)
        _launch("read_coefficients", (count,), (_WARP,), *inputs, unstuffed, coefficients, frames, refused)
        grid = count, blocks_for(blocks, _DCT_THREADS)
        _launch("inverse_dct", grid, (_DCT_THREADS,), frames, *sides, halves, coefficients, refused)
        decoded = frames, coefficients, width, blocks, halves, *rgb.shape[1:3]
        _launch("to_rgb", (count * blocks_for(rgb.shape[1], _RGB_ROWS),), (_WARP, _RGB_ROWS), *decoded, rgb)
        return rgb, refused
