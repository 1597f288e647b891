"""Which of a file's images is the slide. A second scene must never pass for a label or a thumbnail."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpuroi.errors import NotASlideError

MAIN_PLANE = "the main focal plane, if there are several"
"""What is recorded for a format that can hold z-stacks, unless more is known."""

_SIDE_WORDS = r"(slide ?)?(label|macro|overview|thumbnail|preview|map)([ _]?image)?"
_SIDE_NAME = re.compile(rf"(.* - |.*\[|.*\.\w+ )?{_SIDE_WORDS}\]?", re.IGNORECASE)
_SIDE_ENDING = re.compile(rf".*[\W_]{_SIDE_WORDS}\W*", re.IGNORECASE)
_SMALLEST_SCENE_PX = 2048 * 2048


class Picture(NamedTuple):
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
