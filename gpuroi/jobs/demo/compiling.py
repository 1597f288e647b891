"""Compiling the demo's slowest kernels side by side, into Numba's cache. One process does one at a time."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from gpuroi.box import Box
from gpuroi.child_python import ChildPython
from gpuroi.measuring.ihc.stains import lookup_tables
from gpuroi.ops.cpu.threads import load_numba, thread_count
from gpuroi.ops.dense import dense
from gpuroi.ops.descriptor import describe
from gpuroi.ops.follow_edges import follow_edges, shades_of
from gpuroi.ops.nuclei import find_nuclei
from gpuroi.ops.resample import resample
from gpuroi.ops.restain import Restaining, restain
from gpuroi.ops.sharpness import sharpness
from gpuroi.ops.slic import grid_superpixels
from gpuroi.ops.texture import texture
from gpuroi.ops.words import nearest_words
from gpuroi.results.probability import encode_blocks
from gpuroi.runtime.processes import collect_rarely

_BOX = Box(0, 0, 64, 64)
_RGB = np.zeros((*_BOX.shape, 3), np.uint8)


def _superpixels() -> None:
    grid_superpixels(_RGB, 16, 50.0, 2)
    resample(restain(_RGB, Restaining.drawn(np.random.default_rng(0))), 2)
    sharpness(_RGB, _BOX, 1)


def _descriptors() -> None:
    describe(_RGB, np.zeros(_BOX.shape, np.int32), 32, _BOX.in_cells(32))
    follow_edges(_RGB[..., 0].copy(), shades_of(_RGB, _BOX), _BOX, on_nodes=True)
    encode_blocks(np.ones(_BOX.shape, np.uint8), _BOX)
    dense(points := np.zeros((1, 8), np.int8), np.zeros((16, 8), np.int16))
    nearest_words(points, points)


def _texture_and_nuclei() -> None:
    texture(_RGB, True)
    tables = lookup_tables((245, 245, 245))
    find_nuclei(_RGB, _BOX, *tables.values())


SHARES = _superpixels, _descriptors, _texture_and_nuclei


def _compile(share: int) -> None:
    collect_rarely()
    SHARES[share]()


def _would_help(device: str | None) -> bool:
    cache = load_numba.stats.cache_path  # type: ignore[attr-defined]
    is_on_cpu = device == "cpu" or not find_spec("cupy")
    return bool(is_on_cpu and thread_count() > 1 and cache and not any(Path(cache).glob("connectivity.*")))


@contextmanager
def compiling_meanwhile(device: str | None) -> Iterator[None]:
    """Waits for them at its end. Whatever they leave is compiled when it is needed."""
    with ExitStack() as stack:
        children = [stack.enter_context(closing(ChildPython())) for _ in SHARES if _would_help(device)]
        for share, child in enumerate(children):
            child.start(_compile, share)
        yield
        for child in children:
            with suppress(ChildProcessError):
                child.result()
