"""The workers of a run: threads of this process for one small image, a Dask cluster for anything else."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpuroi.runtime.pool import WorkerPool, in_this_process
from gpuroi.settings.run import RunOptions
from gpuroi.settings.slic import SlicSettings

_FILE_BYTES_PER_TILE = 16 << 20
_SLIDES_IN_MANY_FILES = (".dcm", ".mrxs", ".vms", ".vmu")
_MANY_TILES = 64


def likely_tiles(path: Path) -> int:
    """A guess at a slide's work from its size on disk, as opening it is left to the workers."""
    try:
        if path.is_dir() or path.suffix.lower() in _SLIDES_IN_MANY_FILES:
            return _MANY_TILES
        return 1 + path.stat().st_size // _FILE_BYTES_PER_TILE
    except OSError:
        return 1


@contextmanager
def open_workers(
    options: RunOptions, slides: Sequence[Path], settings: object = None, isolate: bool = False
) -> Iterator[WorkerPool]:
    """Start or join the workers for these slides, and say in one line which devices they chose.

    `settings` are the model's. With `isolate`, even one small image is opened outside this process.
    """
    tiles = sum(map(likely_tiles, slides))
    if tiles <= 1 and not (isolate or options.scheduler or options.workers):
        with in_this_process(options.device) as pool:
            yield pool
    else:
        from gpuroi.runtime.dask_workers import on_dask

        # The guess is rough for a large slide, and too few workers would leave GPUs idle.
        most_tasks = tiles if tiles == len(slides) else 4 * tiles
        with on_dask(
            options, most_tasks, isinstance(settings, SlicSettings) and bool(settings.encoder)
        ) as pool:
            yield pool
