"""Every tile of every JPEG slide in GPUROI_DATA, whole and halved, by the GPU's decoder and the CPU's.

Without a GPU it takes the emulator.
"""

import sys
from collections import Counter

import numpy as np

from bench.common import data_folder, print_table
from gpuroi.box import Box
from gpuroi.ops.device import choose_device
from gpuroi.slides.readers.jpeg import decode_on_gpu
from tests.slides.jpeg_cases import jpeg_levels

EQUAL, DAMAGED = "equal", "refused by both"


def _outcomes(slide, tiles, shrink):
    height, width = tiles.shape
    expected = np.empty((height // shrink, width // shrink, 3), np.uint8)
    for row, sizes in enumerate(tiles.sizes):
        rgb, refused = decode_on_gpu(
            slide.info.path, tiles, Box(0, row, len(sizes), row + 1), sizes > 0, shrink
        )
        rgb = rgb.get()
        for column in np.flatnonzero(sizes).tolist():
            chunk = Box(column * width, row * height, (column + 1) * width, (row + 1) * height)
            try:
                (tiles.decoded if shrink == 1 else tiles.halved)(chunk, expected)
            except ValueError:
                yield DAMAGED if refused[column] else "vouched for, though damaged"
            else:
                yield (
                    "left to the CPU"
                    if refused[column]
                    else EQUAL
                    if (rgb[column] == expected).all()
                    else "wrong"
                )


def main():
    device, name = choose_device()
    if device == "cpu":
        from tests.emulator import cupy

        sys.modules["cupy"], name = cupy, "the emulator"
    counts, slides = {1: Counter(), 2: Counter()}, set()
    for slide, _, tiles in jpeg_levels(data_folder()):
        slides.add(slide.info.path)
        for shrink, counted in counts.items():
            counted.update(_outcomes(slide, tiles, shrink))
    outcomes = list(counts[1] + counts[2])
    rows = ((outcome, counts[1][outcome], counts[2][outcome]) for outcome in outcomes)
    print_table(f"The tiles of {len(slides)} slides on {name}", ("outcome", "whole", "halved"), rows)
    sys.exit(bool(set(outcomes) - {EQUAL, DAMAGED}))


if __name__ == "__main__":
    main()
