"""What a file states, and whether to believe it: its pixel size, and which image and plane is the slide."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpuroi.errors import NotASlideError

MICRONS_PER_INCH = 25_400.0
MICRONS_PER_UNIT = {
    "nm": 1e-3, "µm": 1.0, "μm": 1.0, "um": 1.0, "\\u00b5m": 1.0, "micron": 1.0, "microns": 1.0,
    "mm": 1e3, "cm": 1e4, "m": 1e6,
    "nanometer": 1e-3, "micrometer": 1.0, "millimeter": 1e3, "centimeter": 1e4, "meter": 1e6,
}  # fmt: skip

# Screens and printers start at 21 µm (1,200 dpi), and programs write their figures into any image.
_BELIEVABLE_MPP = (0.02, 20.0)
_SQUARE_WITHIN = 0.02

MAIN_PLANE = "the main focal plane, if there are several"
"""What is recorded for a format that can hold z-stacks, unless more is known."""

_SIDE_WORDS = r"(slide ?)?(label|macro|overview|thumbnail|preview|map)([ _]?image)?"
_SIDE_NAME = re.compile(rf"(.* - |.*\[|.*\.\w+ )?{_SIDE_WORDS}\]?", re.IGNORECASE)
_SIDE_ENDING = re.compile(rf".*[\W_]{_SIDE_WORDS}\W*", re.IGNORECASE)
_SMALLEST_SCENE_PX = 2048 * 2048


def believable_mpp(path: Path, mpp_x: float | None, mpp_y: float | None) -> float | None:
    if not mpp_x or not _BELIEVABLE_MPP[0] <= mpp_x <= _BELIEVABLE_MPP[1]:
        return None
    mpp_y = mpp_y or mpp_x
    if abs(mpp_y / mpp_x - 1) > _SQUARE_WITHIN:
        raise NotASlideError(
            f"{path}: its pixels are not square ({mpp_x:.4g} × {mpp_y:.4g} µm); export it with square ones"
        )
    return float(f"{(mpp_x * mpp_y) ** 0.5:.7g}")


def aperio_mpp(description: str) -> float | None:
    """Other makers write Aperio's description under their own names."""
    stated = re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", description)
    return float(stated[1].replace(",", ".")) if stated else None


def middle_plane_name(depth: int) -> str | None:
    """What is recorded for a z-stack, of which the middle plane is read."""
    return f"z plane {depth // 2 + 1} of {depth}" if depth > 1 else None


def several_planes(path: Path, count: int | str = "several") -> NotASlideError:
    return NotASlideError(f"{path}: it holds {count} planes of one size; export the one to use by itself")


class Picture(NamedTuple):
    """One of a file's images. A second scene must never pass for a label or a thumbnail."""

    name: str
    width: int
    height: int
    mpp: float | None
    is_pyramid: bool

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def is_side_picture(self) -> bool:
        return bool(
            _SIDE_NAME.fullmatch(self.name) or (_SIDE_ENDING.fullmatch(self.name) and not self.is_pyramid)
        )

    def is_reduction_of(self, full: "Picture") -> bool:
        if self.width * 1.2 > full.width:
            return False
        ratio = full.width / self.width if full.width >= full.height else full.height / self.height
        return max(abs(full.width / ratio - self.width), abs(full.height / ratio - self.height)) < 2


def largest(pictures: Sequence[Picture]) -> int:
    return max(range(len(pictures)), key=lambda i: (not pictures[i].is_side_picture, pictures[i].area))


def check_one_scene(path: Path, main: Picture, others: Sequence[Picture]) -> str | None:
    """Refuse a file with a second scene. Of other images that have no telling name, it gives a note."""
    others = [other for other in others if main.is_side_picture or not other.is_side_picture]
    for other in others:
        same_scale = main.mpp and other.mpp and math.isclose(main.mpp, other.mpp, rel_tol=0.05)
        is_large = other.area >= min(_SMALLEST_SCENE_PX, main.area // 4)
        if same_scale or other.is_pyramid or (is_large and not other.is_reduction_of(main)):
            raise NotASlideError(f"{path}: it holds several scenes; export each one as a file of its own")
    return f"the largest of {len(others) + 1} images" if others else None
