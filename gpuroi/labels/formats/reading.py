"""Opening an annotation file within the limits, and telling its format from its contents."""

import gzip
import json
import zlib
from itertools import chain
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree
from shapely.errors import GEOSException

from gpuroi.errors import InputError
from gpuroi.labels.formats.dsa import read_dsa
from gpuroi.labels.formats.outline import Annotations
from gpuroi.labels.formats.qupath import GEOJSON_TYPES, read_qupath
from gpuroi.labels.formats.xml_files import read_asap, read_layers
from gpuroi.settings import limits

_FORMATS = "QuPath GeoJSON, the XML of ASAP, Aperio or HALO, or DSA JSON"
_XML_SUFFIXES = (".xml", ".xml.gz", ".annotations")
_NESTING = frozenset((dict, list, Element))
_HALO_TILE_PX = 256


def _too_large(path: Path) -> InputError:
    return InputError(
        f"{path}: annotations may have {limits.ANNOTATION_BYTES // 10**6} MB at most; "
        "export them without detections"
    )


def _too_deep(path: Path) -> InputError:
    return InputError(
        f"{path}: it is nested more than {limits.ANNOTATION_NESTING} levels deep; export it again"
    )


def _contents(path: Path) -> bytes:
    if path.stat().st_size > limits.ANNOTATION_BYTES:
        raise _too_large(path)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    with gzip.open(path) as file:
        if file.seek(limits.ANNOTATION_BYTES + 1) > limits.ANNOTATION_BYTES:  # unpacks, but keeps nothing
            raise _too_large(path)
        file.seek(0)
        return file.read()


def _check_nesting(path: Path, document: Any) -> None:
    level = [document]
    for _ in range(limits.ANNOTATION_NESTING):
        children = (node.values() if isinstance(node, dict) else node for node in level)
        level = [child for child in chain.from_iterable(children) if type(child) in _NESTING]
        if not level:
            return
    raise _too_deep(path)


def _read_xml(path: Path, contents: bytes, bounds_offset: tuple[int, int]) -> Annotations:
    root = ElementTree.fromstring(contents)
    _check_nesting(path, root)
    has_layers = all(layer.find("Regions") is not None for layer in root.iter("Annotation"))
    if root.tag == "ASAP_Annotations" or root.find(".//Coordinates") is not None:
        read_asap(root, found := Annotations(path, "asap"))
    elif root.tag == "Annotations" and has_layers:
        if root.find(".//V") is None:
            found = Annotations(path, "aperio")
        else:  # HALO starts a slide with a bounds offset at the tile that holds it
            x, y = (edge - edge % _HALO_TILE_PX for edge in bounds_offset)
            found = Annotations(path, "halo", (x, y))
        read_layers(root, found)
    else:
        raise InputError(
            f"{path}: this XML (<{root.tag[:40]}>) is neither ASAP's, Aperio's nor HALO's; export {_FORMATS}"
        )
    return found


def _read_json(path: Path, contents: bytes, bounds_offset: tuple[int, int]) -> Annotations:
    document = json.loads(contents)
    _check_nesting(path, [document])
    first = document[0] if isinstance(document, list) and document else document
    if first in ([], {}):
        return Annotations(path, "qupath")
    if isinstance(first, dict) and first.get("type") in GEOJSON_TYPES:
        read_qupath(document, found := Annotations(path, "qupath", bounds_offset))
    elif isinstance(first, dict) and first.keys() & {"annotation", "elements"}:
        read_dsa(document, found := Annotations(path, "dsa"))
    else:
        raise InputError(f"{path}: this JSON is neither GeoJSON nor DSA's; export {_FORMATS}")
    return found


def read_annotations(path: Path | str, bounds_offset: tuple[int, int] = (0, 0)) -> Annotations:
    """The outlines of a QuPath, ASAP, Aperio, HALO or DSA file, in level-0 pixels."""
    path = Path(path)
    try:
        contents = _contents(path)
        is_xml = path.name.lower().endswith(_XML_SUFFIXES)
        if not contents.strip(b" \t\r\n\0\xef\xbb\xbf\xff\xfe"):  # also a byte-order mark alone
            raise InputError(
                f"{path}: it is empty, as a failed export is; export it again, or for a tumor-free slide "
                f"write {'<Annotations/>' if is_xml else '[]'} in it"
            )
        found = (_read_xml if is_xml else _read_json)(path, contents, bounds_offset)
    except RecursionError:
        raise _too_deep(path) from None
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
