"""Named parts of a slide: TMA cores, or outlines that the user drew."""

from dataclasses import dataclass
from typing import Any

OK = "ok"
MISSING = "missing"
"""A grid position without a core."""
OFF_GRID = "off_grid"
"""A core that fits no grid position."""
NO_TISSUE = "no_tissue"


@dataclass(frozen=True)
class Region:
    name: str
    outline: Any
    """A Shapely polygon in level-0 pixels. For a missing core, where it would be."""
    status: str = OK
    row: int | None = None
    """With `column`, a core's place in the slide's grid, from 0."""
    column: int | None = None
    block: int | None = None
    """Which group of cores, set apart by aisles, it lies in, from 1."""
    case: str | None = None
    flags: tuple[str, ...] = ()
