"""Which extra files predict writes for other tools."""

from dataclasses import dataclass

from gpuroi.errors import UsageError, worded
from gpuroi.settings.fields import check_fields, setting

EXPORTS = ("asap", "mask", "clam", "trident", "cells")


@dataclass(frozen=True)
class ExportOptions:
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
        object.__setattr__(self, "export", tuple(self.export))
        check_fields(self)

    @property
    def has_outlines(self) -> bool:
        """Whether any of these is made from the outlines of the tumor, or without a model of the tissue."""
        return bool(set(self.export) - {"cells"})

    def check_pixel_size(self, mpp: float | None) -> None:
        if mpp is None and {"clam", "trident"} & set(self.export):
            raise UsageError("patch coordinates need a pixel size", "give it with {mpp=}")
