"""What every annotation format is read into."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import shapely

from gpuroi.ops.arrays import HostArray
from gpuroi.settings import limits

NO_CLASS = "(none)"
_ELLIPSE_POINTS = 256

Geometry = Any
Kind = Literal["area", "line", "core", "point"]
_Key = TypeVar("_Key")


@dataclass(frozen=True)
class Outline:
    geometry: Geometry
    """Valid, in level-0 pixels with no bounds offset."""
    label: str
    """Its class, or NO_CLASS."""
    name: str | None = None
    kind: Kind = "area"
    predicted: bool = False
    """Whether gpuroi wrote it, with this class."""
    mark: str | None = None
    """The text of gpuroi's mark, for this class or another. It may hold the outline as it was written."""
    aliases: tuple[str, ...] = ()
    """Other names by which an option may choose it: its layer, its parent groups."""
    square: str | None = None
    """On a square to answer, or a correction from the browser: when it was answered there, if it was."""
    feature: dict[str, Any] | None = field(default=None, compare=False, repr=False)
    """The object in a GeoJSON file's `document` that it was read from."""


@dataclass
class Annotations:
    path: Path
    format: str
    origin: tuple[int, int] = (0, 0)
    """The level-0 pixel that the format calls (0, 0)."""
    document: Any = field(default=None, repr=False)
    outlines: list[Outline] = field(default_factory=list)
    points: list[Outline] = field(default_factory=list)
    """Those of a GeoJSON file. They outline nothing, so they are also among the `skipped`."""
    skipped: Counter[str] = field(default_factory=Counter)
    """How many objects are not outlines, by what they are."""

    def add(self, outline: Outline) -> None:
        if outline.geometry.is_empty:
            self.skipped["shapes without an area"] += 1
        else:
            (self.points if outline.kind == "point" else self.outlines).append(outline)

    def move_by(self, x: int, y: int) -> None:
        for own in (self.outlines, self.points) if x or y else ():
            moved = shapely.transform([outline.geometry for outline in own], lambda xy: xy + np.array([x, y]))
            own[:] = [replace(outline, geometry=shape) for outline, shape in zip(own, moved, strict=True)]

    def classes(self) -> dict[str, dict[str, float]]:
        """For each class, its count of outlines and the area of their union."""
        areas = union_areas((outline.label, outline.geometry) for outline in self.outlines)
        counts = Counter(outline.label for outline in self.outlines)
        return {label: {"regions": counts[label], "area_px": round(areas[label], 2)} for label in areas}


def union_areas(shapes: Iterable[tuple[_Key, Geometry]]) -> dict[_Key, float]:
    """The area that each key's shapes cover together."""
    by_key: dict[_Key, list[Geometry]] = {}
    for key, shape in shapes:
        by_key.setdefault(key, []).append(shape)
    return {key: shapely.disjoint_subset_union_all(own).area for key, own in by_key.items()}


def class_name(*candidates: Any) -> str:
    """The first candidate that has any text, without what cannot be seen in it."""
    spaced = (" ".join(str(candidate).split()) for candidate in candidates if candidate is not None)
    texts = ("".join(filter(str.isprintable, text)).strip() for text in spaced)
    return next(filter(None, texts), NO_CLASS)


def vertices(points: Any) -> HostArray:
    if not len(points):
        return np.empty((0, 2))
    xy = np.array(points, np.float64)
    if xy.ndim != 2 or xy.shape[1] < 2:
        raise ValueError("a shape's points are not pairs of numbers")
    if not (np.abs(xy[:, :2]) <= 10 * limits.SLIDE_SIDE_PX).all():
        raise ValueError("a coordinate is not a number, or lies far outside any slide")
    return xy[:, :2]


def polygon(shell: Any, holes: Any = ()) -> Geometry:
    """A valid area from rings that may be open or cross themselves."""
    outer, *inner = (vertices(ring) for ring in (shell, *holes))
    if len(outer) < 3:
        return shapely.Polygon()
    drawn = shapely.Polygon(outer, [ring for ring in inner if len(ring) >= 3])
    return drawn if drawn.is_valid else shapely.make_valid(drawn, method="structure", keep_collapsed=False)


def line(points: Any) -> Geometry:
    xy = vertices(points)
    return shapely.LineString(xy if len(xy) > 1 else None)


def ellipse_points(radius_x: float, radius_y: float) -> HostArray:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)
    return np.column_stack([radius_x * np.cos(angles), radius_y * np.sin(angles)])
