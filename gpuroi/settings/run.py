"""Options of a run that are no part of a model."""

from dataclasses import dataclass, fields
from typing import Any

from gpuroi.errors import UsageError, worded
from gpuroi.settings.fields import check_fields, setting

TILE_STEP_PX = 256
"""Tiles start at multiples of this, which is also the tile size of the probability file."""
_TILE_PX = 4096

OF_A_MODEL = ("threshold", "min_area")
"""The options that mean nothing without one."""


@dataclass(frozen=True)
class RunOptions:
    mpp: float | None = setting(
        None, "The input's µm per pixel, for files that state no believable one.", between=(0.01, 100)
    )
    device: str = setting("auto", "Where the kernels run.", choices=("auto", "cpu", "cuda"))
    workers: int | None = setting(
        None,
        "Worker processes. Default: up to one per core, as far as memory allows. GPUs are shared among them.",
        between=(1, 1024),
    )
    tile_size: int | None = setting(
        None,
        f"A tile's side in working pixels, rounded up to {TILE_STEP_PX}. "
        f"Default: {_TILE_PX}, or twice that where memory and the amount of work allow.",
        between=(1, 16384),
    )
    reader: str = setting(
        "auto",
        "What reads the slides. With cucim on a GPU, the pixels may differ slightly.",
        choices=("auto", "cucim", "tifffile", "openslide"),
    )
    scheduler: str | None = setting(None, "A running Dask scheduler: its address or its scheduler file.")
    seed: int = setting(0, "The seed of every random choice.", between=(0, 2**31 - 1))
    dry_run: bool = setting(False, "Say what would be done, and write nothing.")

    def __post_init__(self) -> None:
        check_fields(self)
        if self.scheduler and self.workers:
            raise UsageError(
                worded("{workers=} starts local workers, and {scheduler=} brings its own; give only one")
            )

    @property
    def tile_px(self) -> int:
        return -(-(self.tile_size or _TILE_PX) // TILE_STEP_PX) * TILE_STEP_PX


@dataclass(frozen=True)
class OutputOptions:
    """Which slides get outlines, and how. Changing these reuses the stored probabilities."""

    threshold: float | None = setting(
        None, "The probability from which a pixel is tumor. Default: the model's.", between=(0.001, 1)
    )
    min_area: float = setting(
        0.0, "Drop tumor regions under this many µm² (px² without a pixel size).", between=(0, 1e12)
    )
    allow_unfamiliar: bool = setting(
        False, "Measure and flag slides of an unexpected stain, instead of failing them."
    )

    def __post_init__(self) -> None:
        check_fields(self)


def split_options(options: dict[str, Any], *classes: type[Any]) -> tuple[Any, ...]:
    """One instance of each settings class, from keyword arguments that may belong to any of them.

    None stands for the default.
    """
    names = [{declared.name for declared in fields(settings)} for settings in classes]
    if unknown := options.keys() - set().union(*names):
        raise UsageError(f"unknown option: {', '.join(sorted(unknown))}")
    return tuple(
        settings(**{name: value for name, value in options.items() if name in own and value is not None})
        for settings, own in zip(classes, names, strict=True)
    )
