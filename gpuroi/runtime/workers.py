"""The workers of a run: threads of this process for one small image, a Dask cluster for anything else."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuroi.runtime.processes import fork_server
from gpuroi.settings.run import RunOptions
from gpuroi.settings.slic import SlicSettings
from gpuroi.slides.parts import dicom_files

if TYPE_CHECKING:
    from gpuroi.runtime.pool import WorkerPool

_FILE_BYTES_PER_TILE = 16 << 20
_SLIDES_IN_MANY_FILES = (".dcm", ".mrxs", ".vms", ".vmu")
_MANY_TILES = 64


def likely_tiles(path: Path) -> int:
    """A guess at a slide's work from its size on disk, as opening it is left to the workers."""
    try:
        files = dicom_files(path) if path.is_dir() else [path]
        if not files or path.suffix.lower() in _SLIDES_IN_MANY_FILES:
            return _MANY_TILES
        return 1 + sum(file.stat().st_size for file in files) // _FILE_BYTES_PER_TILE
    except OSError:
        return 1


def _worker_modules(device: str | None, *jobs: str) -> list[str]:
    return [f"{__package__}.dask_tasks", *jobs, *([] if device == "cpu" else ["cupy"])]


@contextmanager
def preparing_workers(job: str, slides: Sequence[Path], options: Mapping[str, Any]) -> Iterator[None]:
    """If this machine's workers are likely to be needed, have the module `job` imported for them meanwhile.

    Enter it before the client imports the job. `options` are the caller's, unchecked.
    """
    if options.get("scheduler") or not (options.get("workers") or sum(map(likely_tiles, slides)) > 1):
        yield
        return
    with fork_server(_worker_modules(options.get("device"), job)):
        yield


@contextmanager
def open_workers(
    options: RunOptions, slides: Sequence[Path], settings: object = None, isolate: bool = False
) -> Iterator["WorkerPool"]:
    """Start or join the workers for these slides, and say in one line which devices they chose.

    `settings` are the model's. With `isolate`, even one small image is opened outside this process.
    """
    from gpuroi.files.scratch import clear_dead_scratch  # It would slow `gpuroi --help`.

    clear_dead_scratch()
    tiles = sum(map(likely_tiles, slides))
    with ExitStack() as stack:
        if tiles <= 1 and not (isolate or options.scheduler or options.workers):
            from gpuroi.runtime.pool import in_this_process

            yield stack.enter_context(in_this_process(options.device))
            return
        if not options.scheduler:
            jobs = [name for name in list(sys.modules) if name.startswith("gpuroi.jobs.")]
            stack.enter_context(fork_server(_worker_modules(options.device, *jobs)))
        from gpuroi.runtime.dask_workers import on_dask

        # The guess is rough for a large slide, and too few workers would leave GPUs idle.
        most_tasks = tiles if tiles == len(slides) else 4 * tiles
        with_encoder = isinstance(settings, SlicSettings) and bool(settings.encoder)
        yield stack.enter_context(on_dask(options, most_tasks, with_encoder))
