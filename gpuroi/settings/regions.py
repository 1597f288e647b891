"""Which parts of a slide to work in, and what to call them."""

from dataclasses import dataclass
from pathlib import Path

from gpuroi.errors import UsageError, worded
from gpuroi.settings.fields import check_fields, setting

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
class RegionOptions:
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
        check_fields(self)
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
