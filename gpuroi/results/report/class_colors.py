"""A color for each class and grade, the same in every picture and in QuPath."""

from collections.abc import Iterable

from gpuroi.settings.classes import TUMOR_CLASS
from gpuroi.tissue.regions import MISSING, OFF_GRID

Color = tuple[int, int, int]

# Green occurs in neither H&E nor DAB.
TUMOR_COLOR: Color = (0, 225, 90)
GRADE_COLORS: tuple[Color, ...] = ((40, 110, 255), (255, 215, 0), (255, 130, 0), (230, 0, 40))
"""Negative, 1+, 2+ and 3+, in the hues that QuPath's users know."""
UNSCORED_COLOR, TISSUE_COLOR = (120, 120, 120), (60, 64, 72)
UNTAUGHT_COLOR: Color = (255, 245, 0)
REGION_COLOR = (30, 70, 160)
STATUS_COLORS = {MISSING: (140, 140, 140), OFF_GRID: (210, 40, 30)}
BED_COLOR, HOT_SPOT_COLOR = (0, 0, 0), (255, 0, 255)
BAND_COLORS = INNER_COLOR, OUTER_COLOR = (255, 110, 0), (0, 130, 255)
_ZONE_COLORS = (BED_COLOR, HOT_SPOT_COLOR, *BAND_COLORS)
_FURTHER = (
    (255, 196, 0),
    (0, 144, 255),
    (255, 77, 0),
    (32, 32, 32),
    (0, 229, 229),
    (128, 0, 255),
    (138, 90, 0),
    (255, 0, 200),
    (0, 0, 180),
    (180, 240, 0),
    (0, 110, 100),
    (160, 0, 40),
    (140, 155, 180),
    (110, 120, 0),
    (255, 170, 130),
    (185, 150, 255),
)
_EDGE_COLORS = (TISSUE_COLOR, REGION_COLOR, *STATUS_COLORS.values())
COLORS = (*_EDGE_COLORS, UNSCORED_COLOR, *GRADE_COLORS, *_FURTHER, UNTAUGHT_COLOR, TUMOR_COLOR, *_ZONE_COLORS)
"""All that can be drawn, of which there may be 31."""


def class_colors(classes: Iterable[str]) -> dict[str, Color]:
    further = iter(_FURTHER)
    return {name: TUMOR_COLOR if name == TUMOR_CLASS else next(further) for name in classes}


def casing_of(color: Color) -> Color:
    """What borders a line of this color: black, or white if the line is dark itself."""
    red, green, blue = color
    return (255, 255, 255) if 0.3 * red + 0.59 * green + 0.11 * blue < 72 else (0, 0, 0)
