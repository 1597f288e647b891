"""A color for each class and grade, the same in every picture and in QuPath."""

from collections.abc import Iterable

from gpuroi.settings.classes import TUMOR_CLASS

Color = tuple[int, int, int]

# Green occurs in neither H&E nor DAB.
TUMOR_COLOR: Color = (0, 225, 90)
GRADE_COLORS: tuple[Color, ...] = ((40, 110, 255), (255, 215, 0), (255, 130, 0), (230, 0, 40))
"""Negative, 1+, 2+ and 3+, in the hues that QuPath's users know."""
UNSCORED_COLOR, TISSUE_COLOR = (120, 120, 120), (60, 64, 72)
REGION_COLOR, MISSING_COLOR, OFF_GRID_COLOR = (30, 70, 160), (140, 140, 140), (210, 40, 30)
_FURTHER = [
    (red, green, blue)
    for red, green, blue in map(
        bytes.fromhex,
        [
            "ffc400",
            "0090ff",
            "ff4d00",
            "202020",
            "00e5e5",
            "8000ff",
            "8a5a00",
            "ff00c8",
            "0000b4",
            "b4f000",
            "006e64",
            "a00028",
            "8c9bb4",
            "6e7800",
            "ffaa82",
            "b996ff",
        ],
    )
]
COLORS = (
    *(TISSUE_COLOR, REGION_COLOR, MISSING_COLOR, OFF_GRID_COLOR),
    *(UNSCORED_COLOR, *GRADE_COLORS, *_FURTHER, TUMOR_COLOR),
)
"""All that can be drawn, of which there may be 31."""


def class_colors(classes: Iterable[str]) -> dict[str, Color]:
    further = iter(_FURTHER)
    return {name: TUMOR_COLOR if name == TUMOR_CLASS else next(further) for name in classes}


def casing_of(color: Color) -> Color:
    """What borders a line of this color: black, or white if the line is dark itself."""
    red, green, blue = color
    return (255, 255, 255) if 0.3 * red + 0.59 * green + 0.11 * blue < 72 else (0, 0, 0)
