"""Reading an annotation file within the limits, in the format that its contents show."""

import gzip
import json
import zlib
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import shapely
from defusedxml import DefusedXmlException, ElementTree
from shapely.errors import GEOSException

from gpuroi.box import Box
from gpuroi.errors import InputError
from gpuroi.labels.formats import outline
from gpuroi.labels.formats.outline import Annotations, Geometry, Kind, Outline, class_name
from gpuroi.labels.formats.qupath import GEOJSON_TYPES, read_qupath
from gpuroi.settings import limits
from gpuroi.slides.parts import named_scene, without_slide_suffix
from gpuroi.slides.readers.base import SlideInfo

PREDICTED_NAME = "gpuroi predicted"
"""How the name of an exported outline starts; its group and a number follow. ASAP keeps names."""

_ASAP_AREAS = {"polygon", "spline", "rectangle"}
_ASAP_NOT_AREAS = {"dot": "points", "pointset": "points", "measurement": "rulers"}
_RECTANGLES, _ELLIPSES = ("1", "rectangle"), ("2", "ellipse")
_NOT_AREAS = {"3": "arrows", "4": "rulers", "5": "points", "ruler": "rulers", "pin": "points"}
_DSA_NOT_AREAS = {"point", "arrow", "rectanglegrid", "heatmap", "griddata", "image", "pixelmap"}
_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
_FORMATS = "QuPath GeoJSON, the XML of ASAP, Aperio or HALO, NDPA, or DSA JSON"
_XML_SUFFIXES = (".xml", ".xml.gz", ".annotations", ".ndpa")
_NESTING = frozenset((dict, list, Element))
_HALO_TILE_PX = 256
_NDPA_NOT_AREAS = {"pin": "points", "pointer": "arrows", "linearmeasure": "rulers"}


def _coordinates(points: Iterable[Element]) -> list[list[float]]:
    """The x and y of each. The decimal mark follows the computer's language."""
    return [[float(point.attrib[axis].replace(",", ".")) for axis in "XY"] for point in points]


def _read_asap(root: Element, found: Annotations) -> None:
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


def _region_shape(region: Element) -> tuple[Geometry, Kind]:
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


def _read_layers(root: Element, found: Annotations) -> None:
    """Read ImageScope's or HALO's layers of regions, of which the negative ones are holes."""
    for place, layer in enumerate(root.iter("Annotation"), 1):
        number = layer.get("Id", str(place))
        drawn, cuts = [], []
        for region in layer.iter("Region"):
            if _type(region) in _NOT_AREAS:
                found.skipped[_NOT_AREAS[_type(region)]] += 1
            elif _is_set(region, "NegativeROA"):
                cuts.append(_region_shape(region)[0])
            else:
                drawn.append((region, *_region_shape(region)))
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


def _dsa_shape(element: dict[str, Any]) -> tuple[Geometry, Kind] | None:
    kind = element["type"].strip().lower()
    if kind in _DSA_NOT_AREAS:
        return None
    if kind == "polyline":
        points = element["points"]
        if element.get("closed") is False and points[:1] != points[-1:]:
            return outline.line(points), "line"
        return outline.polygon(points, element.get("holes") or ()), "area"
    if kind not in ("rectangle", "ellipse", "circle"):  # To skip it might turn tumor into non-tumor.
        raise ValueError(f"{element['type']!r} is not a type of DSA's")
    if kind == "circle":
        half = [float(element["radius"])] * 2
    else:
        half = [float(element["width"]) / 2, float(element["height"]) / 2]
    angle = float(element.get("rotation") or 0)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    points = _CORNERS * half if kind == "rectangle" else outline.ellipse_points(*half)
    return outline.polygon(points @ turn + np.array(element["center"][:2], np.float64)), "area"


def _read_dsa(document: Any, found: Annotations) -> None:
    """The JSON of the Digital Slide Archive and HistomicsUI."""
    for entry in document if isinstance(document, list) else [document]:
        annotation = entry.get("annotation", entry)
        for element in annotation["elements"]:
            shape = _dsa_shape(element)
            if shape is None:
                found.skipped[f"{element['type']}s"] += 1
                continue
            caption = (element.get("label") or {}).get("value")
            label = class_name(element.get("group"), caption, annotation.get("name"))
            found.add(Outline(shape[0], label, None if caption is None else str(caption), shape[1]))


def _read_ndpa(root: Element, found: Annotations, slide: Path) -> None:
    """The XML of Hamamatsu's NDP.view, in nanometers from the middle of the glass."""
    from gpuroi.slides.readers.ndpi import place_on_glass

    if not (placed := place_on_glass(slide)):
        raise InputError(
            f"{found.path}: these annotations of Hamamatsu's NDP.view (NDPA) are placed by the tags of their "
            f"NDPI slide, and {slide.name} is missing or has none; use them with the scanner's own file"
        )
    corner_nm, pixel_nm = placed

    def place(point: Element) -> Any:
        return (np.array([point.findtext(axis, "") for axis in "xy"], np.float64) - corner_nm) / pixel_nm

    for state in root.iter("ndpviewstate"):
        if (unit := state.findtext("coordformat", "nanometers").strip()) != "nanometers":
            raise ValueError(f"its unit is {unit}")
        title = state.findtext("title", "").strip() or None
        for drawn in state.iter("annotation"):
            kind, points = drawn.attrib["type"].lower(), list(map(place, drawn.iter("point")))
            if kind == "circle":
                radii = float(drawn.findtext("radius", "")) / pixel_nm
                points = list(outline.ellipse_points(*radii) + place(drawn))
            if kind not in ("circle", "freehand"):
                found.skipped[_NDPA_NOT_AREAS.get(kind, f"objects of type {kind}")] += 1
            elif kind == "freehand" and drawn.findtext("closed", "1").strip() == "0":
                found.add(Outline(outline.line(points), class_name(title), title, "line"))
            else:
                found.add(Outline(outline.polygon(points), class_name(title), title))
    if not found.outlines:  # Nobody exports this file, so its being there says nothing of the slide.
        raise InputError(
            f"{found.path}: this file of NDP.view's has no outline; a tumor-free slide needs a .geojson "
            "file that holds []"
        )


def _contents(path: Path) -> bytes:
    is_packed, most = path.suffix.lower() == ".gz", limits.ANNOTATION_BYTES
    with gzip.open(path) if is_packed else path.open("rb") as file:
        # Seeking unpacks, but keeps nothing.
        if path.stat().st_size > most or (is_packed and file.seek(most + 1) > most):
            raise InputError(
                f"{path}: annotations may have {most // 10**6} MB at most; export them without detections"
            )
        file.seek(0)
        return file.read()


def _check_nesting(document: Any) -> None:
    level = [document]
    for _ in range(limits.ANNOTATION_NESTING):
        children = (node.values() if isinstance(node, dict) else node for node in level)
        level = [child for child in chain.from_iterable(children) if type(child) in _NESTING]
    if level:
        raise RecursionError


def _read_xml(path: Path, contents: bytes, bounds_offset: tuple[int, int], slide: Path | None) -> Annotations:
    root = ElementTree.fromstring(contents)
    _check_nesting(root)
    has_layers = all(layer.find("Regions") is not None for layer in root.iter("Annotation"))
    if root.tag == "ASAP_Annotations" or root.find(".//Coordinates") is not None:
        _read_asap(root, found := Annotations(path, "asap"))
    elif root.tag == "annotations" and all(state.tag == "ndpviewstate" for state in root):
        beside = path.with_name(f"{without_slide_suffix(path.stem)}.ndpi")
        _read_ndpa(root, found := Annotations(path, "ndpa"), slide or beside)
    elif root.tag == "Annotations" and has_layers:
        if root.find(".//V") is None:
            found = Annotations(path, "aperio")
        else:  # HALO starts a slide with a bounds offset at the tile that holds it
            x, y = (edge - edge % _HALO_TILE_PX for edge in bounds_offset)
            found = Annotations(path, "halo", (x, y))
        _read_layers(root, found)
    else:
        raise InputError(
            f"{path}: this XML (<{root.tag[:40]}>) is neither ASAP's, Aperio's nor HALO's; export {_FORMATS}"
        )
    return found


def _read_json(path: Path, contents: bytes, bounds_offset: tuple[int, int]) -> Annotations:
    document = json.loads(contents)
    _check_nesting([document])
    first = document[0] if isinstance(document, list) and document else document
    if first in ([], {}):
        return Annotations(path, "qupath")
    if isinstance(first, dict) and first.get("type") in GEOJSON_TYPES:
        read_qupath(document, found := Annotations(path, "qupath", bounds_offset, document))
    elif isinstance(first, dict) and first.keys() & {"annotation", "elements"}:
        _read_dsa(document, found := Annotations(path, "dsa"))
    else:
        raise InputError(f"{path}: this JSON is neither GeoJSON nor DSA's; export {_FORMATS}")
    return found


def read_annotations(
    path: Path | str, bounds_offset: tuple[int, int] = (0, 0), slide: Path | None = None
) -> Annotations:
    """The outlines of a file in any format, in level-0 pixels. NDPA needs its `slide`, given or beside it."""
    path = Path(path)
    try:
        contents = _contents(path)
        is_xml = path.name.lower().endswith(_XML_SUFFIXES)
        if not contents.strip(b" \t\r\n\0\xef\xbb\xbf\xff\xfe"):  # also a byte-order mark alone
            raise InputError(
                f"{path}: it is empty, as a failed export is; export it again, or for a tumor-free slide "
                f"write {'<Annotations/>' if is_xml else '[]'} in it"
            )
        found = (
            _read_xml(path, contents, bounds_offset, slide)
            if is_xml
            else _read_json(path, contents, bounds_offset)
        )
    except RecursionError:
        raise InputError(
            f"{path}: it is nested more than {limits.ANNOTATION_NESTING} levels deep; export it again"
        ) from None
    except DefusedXmlException:
        raise InputError(
            f"{path}: it declares XML entities, which are never expanded; export it again"
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: it is not UTF-8 text; export it again, or save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot read it: {getattr(error, 'strerror', None) or error}") from error
    except (ParseError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path}: it is cut short or malformed ({error}); export it again, as UTF-8"
        ) from error
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, GEOSException) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:120]
        raise InputError(f"{path}: an object in it is malformed ({cause}); export it again") from error
    found.skipped = +found.skipped
    found.move_by(*found.origin)
    return found


def scene_of(path: Path, info: SlideInfo) -> Box | None:
    """The scene of a CZI that an annotation file is named after."""
    if not (number := named_scene(path)) or number == "all" or not info.scenes:
        return None
    if not 1 <= int(number) <= len(info.scenes):
        raise InputError(f"{path}: the scenes of {info.path.name} are 1 to {len(info.scenes)}; rename it")
    return info.scenes[int(number) - 1]


def _may_be_of_a_scene(found: Annotations, info: SlideInfo) -> bool:
    """Whether QuPath's outlines would also fit a scene that does not start where the slide does."""
    are_ours = any(own.mark is not None or own.square is not None for own in found.outlines)
    if found.format != "qupath" or not found.outlines or are_ours or len(info.scenes) < 2:
        return False
    far = shapely.total_bounds([own.geometry for own in found.outlines])[2:] - found.origin
    others = (scene for scene in info.scenes if scene[:2] != found.origin)
    return any((far <= (scene.width + 1, scene.height + 1)).all() for scene in others)


def read_for_slide(path: Path, info: SlideInfo, is_origin_known: bool = False) -> Annotations:
    """As `read_annotations`, with what QuPath drew on one scene of a CZI moved to that scene."""
    if scene := scene_of(path, info):
        found = read_annotations(path, (scene.x0, scene.y0))
        if not shapely.intersects(shapely.box(*scene), [own.geometry for own in found.outlines]).all():
            raise InputError(f"{path}: it has outlines outside that scene; check the number in its name")
        return found
    found = read_annotations(path, info.bounds_offset, info.path)
    if not is_origin_known and not named_scene(path) and _may_be_of_a_scene(found, info):
        name = info.path.name
        raise InputError(
            f"{path}: QuPath opens each of the {len(info.scenes)} scenes of {name} as an image of its own, "
            f"and the file does not say on which it was drawn; name it like {name}.scene-2.geojson, or "
            f"{name}.scene-all.geojson if it is of the whole slide"
        )
    return found
