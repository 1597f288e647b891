"""The XML of ASAP, and that of Aperio ImageScope and HALO."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

import shapely

from gpuroi.labels.formats import outline
from gpuroi.labels.formats.outline import Annotations, Geometry, Kind, Outline, class_name

PREDICTED_NAME = "gpuroi predicted"
"""How the name of an exported outline starts; its group and a number follow. ASAP keeps names."""

_ASAP_AREAS = {"polygon", "spline", "rectangle"}
_ASAP_NOT_AREAS = {"dot": "points", "pointset": "points", "measurement": "rulers"}
_RECTANGLES, _ELLIPSES = ("1", "rectangle"), ("2", "ellipse")
_NOT_AREAS = {"3": "arrows", "4": "rulers", "5": "points", "ruler": "rulers", "pin": "points"}


def _coordinates(points: Iterable[Element]) -> list[list[float]]:
    """The x and y of each. The decimal mark follows the computer's language."""
    return [[float(point.attrib[axis].replace(",", ".")) for axis in "XY"] for point in points]


def read_asap(root: Element, found: Annotations) -> None:
    parents = {group.get("Name"): group.get("PartOfGroup") for group in root.iter("Group")}
    for annotation in root.iter("Annotation"):
        kind = annotation.attrib["Type"].strip().lower()
        if kind not in _ASAP_AREAS:
            found.skipped[_ASAP_NOT_AREAS.get(kind, f"objects of type {kind}")] += 1
            continue
        ordered = sorted(annotation.iter("Coordinate"), key=lambda point: int(point.get("Order", 0)))
        area = outline.polygon(_coordinates(ordered))
        groups = [annotation.get("PartOfGroup") or "None"]
        while (parent := parents.get(groups[-1])) and parent not in ("None", *groups):
            groups.append(parent)
        label, name = class_name(groups[0]), annotation.get("Name")
        predicted = (name or "").startswith(f"{PREDICTED_NAME} {label} ")
        mark = "" if (name or "").startswith(PREDICTED_NAME) else None
        found.add(Outline(area, label, name, "area", predicted, mark, tuple(groups[1:])))


def _type(region: Element) -> str:
    return region.get("Type", "0").strip().lower()


def _is_set(region: Element, attribute: str) -> bool:
    return region.get(attribute, "").strip().lower() in ("1", "true")


def _shape(region: Element) -> tuple[Geometry, Kind]:
    points = outline.vertices(
        _coordinates(vertex for vertex in region.iter() if vertex.tag in ("Vertex", "V"))
    )
    if len(points) == 2 and _type(region) in _ELLIPSES:
        points = outline.ellipse_points(*abs(points[1] - points[0]) / 2) + points.mean(axis=0)
    elif len(points) == 2 and _type(region) in _RECTANGLES:
        points = shapely.get_coordinates(shapely.box(*points.ravel()))
    elif _is_set(region, "HasEndcaps") and (points[:1] != points[-1:]).any():
        return outline.line(points), "line"
    return outline.polygon(points), "area"


def _attribute_names(element: Element) -> list[str | None]:
    """ImageScope gives every layer an attribute named Description, which says nothing by itself."""
    return [
        attribute.get("Value") if attribute.get("Name") == "Description" else attribute.get("Name")
        for attribute in element.findall("Attributes/Attribute")
    ]


def read_layers(root: Element, found: Annotations) -> None:
    """Read ImageScope's or HALO's layers of regions, of which the negative ones are holes."""
    for place, layer in enumerate(root.iter("Annotation"), 1):
        number = layer.get("Id", str(place))
        drawn, cuts = [], []
        for region in layer.iter("Region"):
            if _type(region) in _NOT_AREAS:
                found.skipped[_NOT_AREAS[_type(region)]] += 1
            elif _is_set(region, "NegativeROA"):
                cuts.append(_shape(region)[0])
            else:
                drawn.append((region, *_shape(region)))
        index, unused = shapely.STRtree(cuts), set(range(len(cuts)))
        for region, shape, kind in drawn:
            # A region drawn within a cut is an island in it.
            within = [i for i in index.query(shape, "intersects") if not cuts[i].covers(shape)]
            shape = shape.difference(shapely.union_all(index.geometries[within])) if within else shape
            unused.difference_update(within)
            names = layer.get("Name"), region.get("Text"), *_attribute_names(layer), f"layer {number}"
            aliases = (names[-1] or "",)
            found.add(Outline(shape, class_name(*names), region.get("Text") or None, kind, aliases=aliases))
        found.skipped["negative regions that cut nothing in their layer"] += len(unused)
