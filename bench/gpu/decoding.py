"""The part decoding: the JPEG kernels beside cuCIM and nvJPEG, on the same tiles and the same GPU."""

import os
import sys
import time
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from bench.common import print_table
from bench.gpu.missing import FOR_SLIDES, require
from bench.gpu.timings import NOT_MEASURED
from bench.gpu.whole_slides import large_slide
from gpuroi.box import Box
from gpuroi.ops.arrays import to_host
from gpuroi.slides.opening import open_slide
from gpuroi.slides.readers.jpeg import decode_on_gpu, gpu_decodes

SIDE_PX, EMULATED_SIDE_PX = 8192, 512
REPEATS = 3


def _best_seconds(work):
    """The first call is left out."""
    synchronize, seconds = import_module("cupy").cuda.runtime.deviceSynchronize, []
    for _ in range(1 + REPEATS):
        started = time.perf_counter()
        work()
        synchronize()
        seconds.append(time.perf_counter() - started)
    return min(seconds[1:])


def _nvjpeg(slide, box):
    """One batch through torchvision, of tiles that are in memory already."""
    torch, tiles = import_module("torch"), slide.jpeg_tiles(0)
    coded = [
        torch.frombuffer(bytearray(tiles.whole(chunk)), dtype=torch.uint8) for chunk in slide.chunks(0, box)
    ]
    return partial(import_module("torchvision.io").decode_jpeg, coded, device="cuda")


def _cucim(slide, box):
    """From the file, without the check of each tile that `--reader cucim` adds."""
    image, workers = import_module("cucim").CuImage(str(slide.info.path)), len(os.sched_getaffinity(0))
    return lambda: import_module("cupy").asarray(
        image.read_region(box[:2], box[2:], 0, workers, device="cuda")
    )


PEERS = (("nvJPEG, from memory", "torchvision", _nvjpeg), ("cuCIM, from the file", "cucim", _cucim))


def decoding(inputs):
    require(*FOR_SLIDES)
    slide = open_slide(large_slide(inputs))
    box, tiles = Box(0, 0, 1, 1).scaled(EMULATED_SIDE_PX if inputs.emulated else SIDE_PX), slide.jpeg_tiles(0)
    cells = box.in_cells(tiles.shape[0])
    ours = partial(decode_on_gpu, slide.info.path, tiles, cells, np.ones(cells.area, bool), 1)
    rgb, refused = ours()
    if refused.any() or not np.array_equal(
        to_host(rgb).ravel(), slide.read_stored(0, box, True, "cpu")[0].ravel()
    ):
        sys.exit(f"{refused.sum()} of {cells.area} tiles were refused, or the pixels differ from the CPU's")
    if not (gpu_decodes(tiles, 1) and gpu_decodes(tiles, 2)):
        sys.exit("the decoder failed its trial")
    if inputs.emulated:
        return NOT_MEASURED
    own = _best_seconds(ours)

    def figures(seconds):
        return f"{1000 * seconds:.1f}", f"{box.area / 1e9 / seconds:.2f}", f"{seconds / own:.1f}"

    def rows():
        yield "gpuroi, from the file", *figures(own)
        for name, package, prepare in PEERS:
            try:
                yield (
                    name,
                    *(
                        figures(_best_seconds(prepare(slide, box)))
                        if find_spec(package)
                        else (f"no {package}", "", "")
                    ),
                )
            except Exception as error:  # A peer that does not run is no fault of ours.
                yield name, f"failed: {type(error).__name__}", "", ""

    print_table(
        f"Decoding {cells.area} tiles of {slide.info.path.name}", ("by", "ms", "Gpx/s", "times ours"), rows()
    )
    return f"{figures(own)[1]} Gpx/s on one stream"
