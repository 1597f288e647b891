"""Outlines drawn in QuPath, ASAP, ImageScope, HALO, NDP.view or HistomicsUI, and GeoJSON for QuPath."""

from gpuroi.labels.formats.outline import NO_CLASS, Annotations, Geometry, Outline
from gpuroi.labels.formats.qupath import qupath_properties, write_geojson
from gpuroi.labels.formats.reading import read_annotations, read_for_slide, scene_of

__all__ = [
    "NO_CLASS",
    "Annotations",
    "Geometry",
    "Outline",
    "qupath_properties",
    "read_annotations",
    "read_for_slide",
    "scene_of",
    "write_geojson",
]
