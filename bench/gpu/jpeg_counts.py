"""The JPEG decoder's work, counted without a GPU, and the time that would follow from it on an H100.

The emulator counts the turns that each warp takes through the loop that decodes one Huffman code, on tiles
of real slides. nvdisasm gives the instructions of that loop and of the other two kernels. The speeds are
estimates.
"""

import ctypes
import re
import sys
from unittest import mock

import numpy as np

from bench.common import data_folder, print_table
from bench.data.mosaic import mosaic
from bench.gpu.machine_code import instructions, loops
from gpuroi.box import Box
from gpuroi.ops.cuda import launch
from gpuroi.ops.cuda.jpeg import CodedTiles
from gpuroi.slides.opening import open_slide
from tests.emulator import build, cupy

SLIDES = "whole/duodenum-he.tif", "slides/aperio/CMU-1-Small-Region.svs", "slides/tiff/CropBreastSlide.tiff"
TILES = 32
STRIP_PX = 8192**2
CYCLES_A_SECOND, SCHEDULERS, BYTES_A_SECOND = 1.7e9, 132 * 4, 2.5e12
CYCLES_AN_INSTRUCTION = 7
"""Assumed for a warp that waits on each of its own results. Arithmetic takes about 5, a load over 30."""

# Each code takes one funnel shift, and each round ends in a vote. A round lasts as long as its slowest lane.
_COUNTING = """#ifndef __CUDACC_RTC__
extern "C" { __attribute__((visibility("default"))) long long codes_and_turns[2] = {0, 0}; }
static int lane_codes[32] = {0};
static void end_round() {
    int own = lane_codes[threadIdx.x], most = __reduce_max_sync(~0u, own), all = __reduce_add_sync(~0u, own);
    lane_codes[threadIdx.x] = 0;
    if (threadIdx.x == 0 && most) codes_and_turns[0] = all, codes_and_turns[1] += most;
}
#define __funnelshift_l(...) (++lane_codes[threadIdx.x], __funnelshift_l(__VA_ARGS__))
#define __any_sync(...) (end_round(), __any_sync(__VA_ARGS__))
#endif
"""


def _counted(path, counters):
    """The pixels of a tile, and the bytes, codes and turns of tiles from the fuller half of a slide."""
    slide = open_slide(path)
    tiles = slide.jpeg_tiles(0)
    fuller = np.argwhere(tiles.sizes >= np.median(tiles.sizes))
    (height, width), counts = tiles.shape, []
    for row, column in fuller[:: len(fuller) // TILES + 1].tolist():
        counters[:] = 0, 0
        data = tiles.whole(Box(column * width, row * height, 0, 0))
        CodedTiles.decode(data[:2], [data], tiles.shape)
        counts.append((tiles.sizes[row, column], *counters))
    return height * width, np.array(counts)


def main():
    code = instructions("jpeg")
    decoding = [
        body for body in loops(code["read_coefficients"]) if any(re.search(r"SHF\.L\.W", i) for i in body)
    ]
    turn = max(len(body) for body in decoding if not any("SHFL" in i or "VOTE" in i for i in body))
    pixel, block = max(map(len, loops(code["to_rgb"]))), len(code["inverse_dct"])
    rows = (
        ("a turn of the Huffman loop, with its rare branches", turn),
        ("a block's inverse DCT, both sizes together", block),
        ("a pixel's chroma and colors", pixel),
    )
    print_table("The JPEG decoder's machine code for sm_90", ("work", "instructions"), rows)

    source, rows = _COUNTING + launch.kernel_source("jpeg"), []
    counters = (ctypes.c_int64 * 2).in_dll(build.kernel_library(source, ()), "codes_and_turns")
    with (
        mock.patch.dict(sys.modules, cupy=cupy),
        mock.patch.object(launch, "kernel_source", lambda _: source),
    ):
        slides = {"a mosaic": mosaic(0.01, mpp=0.5)} | {
            name.split("/")[-1]: data_folder() / name for name in SLIDES
        }
        for name, path in slides.items():
            area, counts = _counted(path, counters)
            size, codes, turns = counts.mean(axis=0)
            # Without subsampling, which is the most: three blocks for 64 pixels, which move 7 bytes a sample.
            issued = turns * turn / area + (3 * block / 64 + pixel) / 32
            busy = issued / SCHEDULERS / CYCLES_A_SECOND + 3 * 7 / BYTES_A_SECOND
            waiting = counts[:, 2].max() * turn * CYCLES_AN_INSTRUCTION / CYCLES_A_SECOND / STRIP_PX
            figures = size, codes, turns, 1e-9 / (busy + waiting), 1e-9 / busy
            rows.append((name, *(f"{figure:,.0f}" for figure in figures)))
    header = (
        "slide",
        "bytes a tile",
        "codes",
        "a warp's turns",
        "Gpx/s, one stream",
        "Gpx/s, if others fill its waits",
    )
    print_table("Decoding, counted under the emulator and estimated for an H100", header, rows)


if __name__ == "__main__":
    main()
