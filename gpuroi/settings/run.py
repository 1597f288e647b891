"""Options of a run that are no part of a model."""

from dataclasses import dataclass, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

from gpuroi.errors import UsageError, worded
from gpuroi.settings.classes import MOST_CLASSES, TUMOR_CLASS
from gpuroi.settings.fields import Settings, setting
from gpuroi.settings.labels import LabelRules
from gpuroi.settings.slic import SlicSettings

TILE_STEP_PX = 256
"""Tiles start at multiples of this, which is also the tile size of the probability file."""
_TILE_PX = 4096

OF_A_MODEL = ("threshold", "min_area", "margin")
"""The options that mean nothing without one."""


@dataclass(frozen=True)
class RunOptions(Settings):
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
        super().__post_init__()
        if self.scheduler and self.workers:
            raise UsageError(
                worded("{workers=} starts local workers, and {scheduler=} brings its own; give only one")
            )

    @property
    def tile_px(self) -> int:
        return -(-(self.tile_size or _TILE_PX) // TILE_STEP_PX) * TILE_STEP_PX


@dataclass(frozen=True)
class OutputOptions(Settings):
    """Which slides get outlines, and how. Changing these reuses the stored probabilities."""

    threshold: float | None = setting(
        None, "The probability from which a pixel is tumor. Default: the model's.", between=(0.001, 1)
    )
    min_area: float = setting(
        0.0, "Drop tumor regions under this many µm² (px² without a pixel size).", between=(0, 1e12)
    )
    margin: float | None = setting(
        None,
        "Also measure the tumor bed's center, and bands of this many µm inside and outside its edge.",
        between=(10, 5000),
    )
    allow_unfamiliar: bool = setting(
        False, "Measure and flag slides of an unexpected stain, instead of failing them."
    )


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


ORIENTATIONS = (
    "as-is",
    "flip-horizontal",
    "flip-vertical",
    "rotate-90",
    "rotate-180",
    "rotate-270",
    "transpose",
    "transverse",
)
"""What is done to a TMA map to lay it over the image. Rotations are clockwise."""


@dataclass(frozen=True)
class RegionOptions(Settings):
    """Which parts of a slide to work in, and what to call them."""

    regions: Path | None = setting(
        None, "Work only inside these outlines: a file, or a folder of files named after the slides."
    )
    tma: bool = setting(False, "Find the cores of a tissue microarray and report each one.")
    tma_map: Path | None = setting(
        None, "A CSV or TSV grid of case ids, or a folder of them named after the slides."
    )
    tma_orientation: str | None = setting(
        None, "How to turn the map to lay it over the image (clockwise).", choices=ORIENTATIONS
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.regions and self.tma:
            raise UsageError(
                worded("{tma=True} finds the cores and {regions=} reads them from a file; give only one")
            )
        if self.tma_map and not self.active:
            raise UsageError(
                worded("{tma_map=} needs cores; add {tma=True}, or {regions=} with cores named like A-1")
            )
        if self.tma_orientation and not self.tma_map:
            raise UsageError(worded("{tma_orientation=} needs {tma_map=}"))

    @property
    def active(self) -> bool:
        return self.tma or self.regions is not None


EXPORTS = ("asap", "mask", "clam", "trident", "cells", "dissection")


@dataclass(frozen=True)
class ExportOptions(Settings):
    """Which extra files predict writes for other tools."""

    export: tuple[str, ...] = setting((), "Also write these, separated by commas.", choices=EXPORTS)
    patch_size: int = setting(
        256, worded("A patch's side, in pixels at {patch_magnification=}."), between=(16, 8192)
    )
    patch_magnification: float = setting(
        20.0, "The patches' magnification; 20 is 0.5 µm/px.", between=(0.5, 100)
    )
    patch_min_tumor: float = setting(
        0.5, "The least share of a patch that is tumor, or without a model tissue.", between=(0, 1)
    )

    def __post_init__(self) -> None:
        if isinstance(self.export, str):
            object.__setattr__(self, "export", tuple(filter(None, self.export.split(","))))
        super().__post_init__()

    @property
    def has_outlines(self) -> bool:
        """Whether any of these is made from the outlines of the tumor, or without a model of the tissue."""
        return bool(set(self.export) - {"cells", "dissection"})

    def check_pixel_size(self, mpp: float | None) -> None:
        if mpp is None and {"clam", "trident"} & set(self.export):
            raise UsageError("patch coordinates need a pixel size", "give it with {mpp=}")
        if mpp is None and "dissection" in self.export:
            raise UsageError("a page at true size needs a pixel size", "give it with {mpp=}")


METHODS = ("risp", "mroid")


@dataclass(frozen=True)
class TrainingOptions(Settings):
    method: str = setting(
        "risp", "risp classifies every superpixel; mroid refines only around tumor.", choices=METHODS
    )
    preset: str = setting(
        "default", "The method's settings, which other options then change.", choices=("default", "paper")
    )
    samples: int = setting(200_000, "About how many superpixels to learn from.", between=(100, 10_000_000))
    windows_per_slide: int = setting(
        32,
        "The most squares of 1024 working pixels to sample from a slide, besides one for each outline.",
        between=(2, 100_000),
    )
    backbone_file: Path | None = setting(None, "ResNet-18's weights as safetensors, instead of a download.")
    encoder_folder: Path | None = setting(None, worded("The files of {encoder=}, instead of a download."))


REST_CLASS = "Other"
"""The answer for tissue of none of the other classes. A model from answers gives no area for it."""
DEFAULT_CLASSES = TUMOR_CLASS, REST_CLASS

_SLIC = SlicSettings.__dataclass_fields__


@dataclass(frozen=True)
class SuggestOptions(Settings):
    count: int = setting(
        50, "How many squares to add. With 0, only the model is refitted.", between=(0, 1000)
    )


@dataclass(frozen=True)
class SampleOptions(Settings):
    """The options of `suggest` and `label` that a project remembers."""

    classes: tuple[str, ...] = setting(
        (), "The classes to answer with, as Tumor,Stroma. Default: Tumor,Other."
    )
    results: Path | None = setting(None, "A folder of predictions. Where they found tumor is sampled too.")
    working_mpp: float | None = setting(None, **_SLIC["working_mpp"].metadata)
    backbone: str | None = setting(None, **_SLIC["backbone"].metadata)
    backbone_file: Path | None = setting(None, "ResNet-18's weights as safetensors, instead of a download.")
    dab: str | None = setting(None, **_SLIC["dab"].metadata)
    encoder: str | None = setting(None, **_SLIC["encoder"].metadata)
    encoder_folder: Path | None = setting(None, worded("The files of {encoder=}, instead of a download."))

    def __post_init__(self) -> None:
        chosen = LabelRules(classes=self.classes).chosen
        if any(chosen.values()):
            raise UsageError(worded("{classes=} takes only names here, as Tumor,Stroma"))
        if len(chosen) > MOST_CLASSES:
            raise UsageError(
                worded("{classes=} names %s classes; a model has %s at most", len(chosen), MOST_CLASSES)
            )
        object.__setattr__(self, "classes", tuple(chosen))
        super().__post_init__()


@dataclass(frozen=True)
class AgreeOptions(Settings):
    """How a reader's table is compared with a folder of results."""

    by: str | None = setting(
        None, "What a row stands for. Default: found from the table.", choices=("case", "core", "slide")
    )
    ids: tuple[str, ...] = setting(
        (),
        "The column that names the rows, or two: a slide's and a core's. Default: found by their headings.",
    )
    marker: str | None = setting(None, "The marker to compare, if there are several.")
    cutoffs: tuple[float, ...] = setting(
        (),
        "Our values from which each further grade starts, such as 20 for Ki-67. Adds kappa.",
        between=(0, 1e9),
    )
    fit_cuts: bool = setting(False, "Fit the DAB cuts to the reader, and judge them by cross-validation.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(isinstance(name, str) for name in (*self.ids, self.marker or "")) or len(self.ids) > 2:
            raise UsageError(worded("{ids=} takes one or two headings, and {marker=} a name"))
        if any(low >= high for low, high in pairwise((0, *self.cutoffs))):
            raise UsageError(worded("{cutoffs=} takes rising values above 0"))


@dataclass(frozen=True)
class ServerOptions(Settings):
    """Where the pages of `label` and `review` are served."""

    port: int | None = setting(
        None, "The port on this machine's loopback address. Default: a free one.", between=(1, 65535)
    )
    browser: bool = setting(True, "Open the page in this machine's browser, where it has a screen.")
