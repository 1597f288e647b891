import gzip
import json
import math

import pytest
import shapely

from gpuroi.errors import InputError
from gpuroi.labels.formats import qupath_properties, read_annotations, write_geojson
from gpuroi.settings import limits
from tests.drawn import rectangle, write_features

ASAP = """<?xml version="1.0"?>
<ASAP_Annotations><Annotations><Annotation Name="ä" Type="Spline" PartOfGroup="DCIS"><Coordinates>
<Coordinate Order="0" X="0,5" Y="0"/><Coordinate Order="2" X="10,5" Y="20"/>
<Coordinate Order="1" X="10,5" Y="0"/><Coordinate Order="3" X="0,5" Y="20"/>
</Coordinates></Annotation></Annotations>
<AnnotationGroups><Group Name="DCIS" PartOfGroup="Tumor"/></AnnotationGroups></ASAP_Annotations>"""


def areas(path):
    return {name: found["area_px"] for name, found in read_annotations(path).classes().items()}


def written(path, contents):
    path.write_bytes(contents if isinstance(contents, bytes) else json.dumps(contents).encode())
    return path


def test_real_files_have_their_known_areas(data):
    expected = json.loads((data / "annotations/areas.json").read_text())
    # These two name their outlines by an attribute and by `name`, which the table of areas does not.
    expected["aperio/histoqc-TCGA-EJ-5518-01Z-00-DX1.xml"] |= {
        "CaP": expected["aperio/histoqc-TCGA-EJ-5518-01Z-00-DX1.xml"].pop("layer 1")
    }
    named = expected.pop("qupath/dlup-qupath05.geojson")["(none)"]
    assert sum(areas(data / "annotations/qupath/dlup-qupath05.geojson").values()) == pytest.approx(
        named, 2e-3
    )
    for name, classes in expected.items():
        assert areas(data / "annotations" / name) == pytest.approx(classes, rel=2e-3)


def test_qupath_containers_and_class_forms(tmp_path):
    feature = rectangle("Tumor", 0, 0, 10, 20)
    collection = {"type": "FeatureCollection", "features": [feature]}
    parent = {
        "type": "Feature",
        "geometry": None,
        "properties": {"objectType": "root", "childObjects": [feature]},
    }
    for document in (feature, [feature], collection, parent):
        assert areas(written(tmp_path / "a.json", document)) == {"Tumor": 200}
    text = json.dumps(collection, indent=1).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        assert areas(written(tmp_path / "a.GEOJSON", text.encode(encoding))) == {"Tumor": 200}
    assert areas(written(tmp_path / "a.geojson.gz", gzip.compress(text.encode()))) == {"Tumor": 200}
    forms = [{"classification": "\u200b a \0"}, {"classification": {"names": ["a", "b"]}}, {"name": "c"}, {}]
    path = write_features(tmp_path / "a.geojson", *(rectangle(None, 0, 0, 1, 1, **form) for form in forms))
    assert list(areas(path)) == ["a", "a: b", "c", "(none)"]


def test_holes_crossings_lines_points_and_detections(tmp_path):
    shapes = [
        {
            "type": "Polygon",
            "coordinates": [[[0, 0], [9, 0], [9, 9], [0, 9]], [[1, 1], [3, 1], [3, 3], [1, 3]]],
        },
        {"type": "Polygon", "coordinates": [[[0, 0], [20, 20], [20, 0], [0, 20], [0, 0]]]},
        {"type": "LineString", "coordinates": [[0, 0], [5, 5]]},
        {"type": "MultiPoint", "coordinates": [[0, 0], [5, 5]]},
        {"type": "Polygon", "coordinates": [[[0, 0], [5, 5], [0, 0]]]},
    ]
    features = [{"type": "Feature", "geometry": shape} for shape in shapes]
    found = read_annotations(
        write_features(tmp_path / "a.json", *features, rectangle("a", 0, 0, 1, 1, objectType="cell"))
    )
    assert [(outline.kind, outline.geometry.area) for outline in found.outlines] == [
        ("area", 77),
        ("area", 200),
        ("line", 0),
    ]
    assert found.skipped == {"points": 2, "shapes without an area": 1, "detections": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_asap_goes_by_order_with_decimal_commas_and_no_offset(tmp_path, encoding):
    (outline,) = read_annotations(written(tmp_path / "a.XML", ASAP.encode(encoding)), (500, 500)).outlines
    assert outline.geometry.equals(shapely.box(0.5, 0, 10.5, 20))
    assert (outline.label, outline.aliases) == ("DCIS", ("Tumor",))


def test_what_is_no_outline_is_counted_under_its_formats_own_types(tmp_path):
    asap = ASAP.replace("Spline", "Dot")
    aperio = '<Annotations><Annotation><Regions><Region Type="4"/></Regions></Annotation></Annotations>'
    for text, skipped in ((asap, {"points": 1}), (aperio, {"rulers": 1})):
        assert read_annotations(written(tmp_path / "a.xml", text.encode())).skipped == skipped


def test_aperio_shapes_cuts_and_names(tmp_path):
    def region(kind, x0, y0, x1, y1, more=""):
        corners = f'<Vertex X="{x0}" Y="{y0}"/><Vertex X="{x1}" Y="{y1}"/>'
        return f'<Region Type="{kind}" {more}><Vertices>{corners}</Vertices></Region>'

    first = (
        region(1, 0, 0, 100, 100) + region(1, 10, 10, 50, 50, 'NegativeROA="1"') + region(1, 20, 20, 30, 30)
    )
    second = region(2, 0, 0, 200, 100) + region(1, 0, 0, 5, 5, 'Text="fat"') + region(4, 0, 0, 5, 5)
    text = (
        f'<Annotations><Annotation Id="1" Name="Tumor"><Regions>{first}</Regions></Annotation>'
        f'<Annotation Id="7" Name=""><Regions>{second}</Regions></Annotation></Annotations>'
    )
    expected = {"Tumor": 8500, "layer 7": math.pi * 5000, "fat": 25}
    assert areas(written(tmp_path / "a.xml", text.encode())) == pytest.approx(expected, rel=2e-4)


@pytest.mark.parametrize("name", ["a.xml", "a.Annotations"])
def test_halo_shapes_cuts_and_offset(tmp_path, name):
    def region(kind, *xy, negative=0, endcaps=0):
        points = "".join(f'<V X="{x}" Y="{y}"/>' for x, y in zip(xy[::2], xy[1::2], strict=True))
        stated = f'Type="{kind}" HasEndcaps="{endcaps}" NegativeROA="{negative}"'
        return f"<Region {stated}><Vertices>{points}</Vertices><Comments/></Region>"

    layers = {
        "Tumor": region("Polygon", 0, 0, 300, 0, 300, 200, 0, 200, 0, 0)
        + region("Rectangle", 60, 60, 10, 10, negative=1)
        + region("Ellipse", 100, 50, 200, 100, negative=1),
        "Fat": region("Ellipse", 200, 100, 0, 0) + region("Ruler", 0, 0, 9, 9) + region("Pin", 5, 5),
        "Margin": region("Polygon", 0, 0, 50, 0, 50, 50, endcaps=1)
        + region("Rectangle", 70, 70, 80, 80, negative=1),
    }
    text = "".join(
        f'<Annotation Name="{key}"><Regions>{body}</Regions></Annotation>' for key, body in layers.items()
    )
    path = written(tmp_path / name, f"<Annotations>{text}</Annotations>".encode())
    expected = {"Tumor": 57_500 - math.pi * 1250, "Fat": math.pi * 5000, "Margin": 0}
    assert areas(path) == pytest.approx(expected, rel=2e-4)
    found = read_annotations(path, (300, 600))
    assert (found.format, found.outlines[0].geometry.bounds) == ("halo", (256, 512, 556, 712))
    assert found.skipped == {"rulers": 1, "points": 1, "negative regions that cut nothing in their layer": 1}


def test_dsa_shapes_rotation_and_names(tmp_path):
    square = [[0, 0, 0], [10, 0, 0], [10, 10, 0], [0, 10, 0]]
    elements = [
        {"type": "polyline", "points": square, "holes": [[[1, 1, 0], [3, 1, 0], [3, 3, 0]]], "group": "a"},
        {"type": "Circle ", "center": [0, 0, 0], "radius": 10, "label": {"value": "b"}},
        {"type": "rectangle", "center": [50, 50, 0], "width": 40, "height": 2, "rotation": math.pi / 4},
        {"type": "polyline", "points": square, "closed": False, "group": "d"},
        {"type": "point", "center": [0, 0, 0]},
    ]
    annotation = {"name": "c", "elements": elements}
    for document in (annotation, {"annotation": annotation}, [{"annotation": annotation}]):
        path = written(tmp_path / "a.json", document)
        assert areas(path) == pytest.approx({"a": 98, "b": math.pi * 100, "c": 80, "d": 0}, rel=2e-4)
    assert read_annotations(path).outlines[2].geometry.contains(shapely.Point(60, 60))


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("a.xml", b'<!DOCTYPE a [<!ENTITY b "c">]><Annotations>&b;</Annotations>', "entities"),
        ("a.xml", b"<a>" * 99 + b"</a>" * 99, "nested"),
        ("a.json", b"[" * 99 + b"]" * 99, "nested"),
        ("a.json", b"[" * 100_000, "nested"),
        ("a.json", b" " * 200_001, "at most"),
        ("a.json.gz", gzip.compress(b" " * 200_001), "at most"),
        ("a.json.gz", gzip.compress(b"[]")[:-5], "cannot read"),
        ("a.xml", ASAP.encode()[:200], "cut short"),
        ("a.xml", ASAP.replace('Y="20"', 'Y="nan"').encode(), "not a number"),
        ("a.xml", b"<html/>", "neither"),
        ("a.json", b'{"shapes": []}', "neither"),
        ("a.json", b'{"type": "Feature"}', "'geometry' is missing"),
        ("a.json", b'[{"type": "Polygon", "coordinates": [[1, 2, 3]]}]', "malformed"),
        ("a.json", b'[{"type": "Feature", "geometry": {"type": "polygon"}}]', "'polygon' is not a type"),
        ("a.json", b'{"elements": [{"type": "polyline."}]}', "'polyline.' is not a type"),
        ("a.json", b'["\xe9"]', "UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line(tmp_path, monkeypatch, name, contents, cause):
    monkeypatch.setattr(limits, "ANNOTATION_BYTES", 200_000)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_annotations(written(tmp_path / name, contents))


def test_geojson_is_shifted_by_the_bounds_offset_and_round_trips(tmp_path):
    ring = shapely.box(310, 220, 400, 300).difference(shapely.box(320, 230, 330, 240))
    properties = qupath_properties("Tumor", "A-1", {"Area": 2.5, "None": None, "NaN": math.nan})
    write_geojson(tmp_path / "a.geojson", iter([(ring, properties)]), (300, 200))
    (feature,) = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert shapely.geometry.shape(feature["geometry"]).bounds == (10, 20, 100, 100)
    assert feature["properties"] == {
        "objectType": "annotation",
        "name": "A-1",
        "classification": {"name": "Tumor", "color": [200, 0, 0]},
        "measurements": {"Area": 2.5},
    }
    assert read_annotations(tmp_path / "a.geojson", (300, 200)).outlines[0].geometry.equals(ring)


def test_written_polygons_are_valid_after_rounding(tmp_path):
    pinched = shapely.Polygon([(0, 0), (10, 0), (10, 9), (5, 0.001), (0, 9)])
    write_geojson(tmp_path / "a.geojson", [(pinched, {}), (shapely.box(0, 0, 0.001, 0.001), {})])
    (feature,) = json.loads((tmp_path / "a.geojson").read_text())["features"]
    shape = shapely.geometry.shape(feature["geometry"])
    assert shape.is_valid and shape.area == pytest.approx(45)


def test_the_predicted_mark_lasts_until_the_class_changes(tmp_path):
    properties = qupath_properties("Tumor", predicted=True)
    old_style = [{"name": name, "value": value} for name, value in properties["measurements"].items()]
    kept = [
        {"metadata": properties["metadata"]},
        {"measurements": properties["measurements"]},
        {"measurements": old_style},
    ]
    for label, predicted in (("Tumor", True), ("Stroma", False)):
        path = write_features(tmp_path / "a.json", *(rectangle(label, 0, 0, 1, 1, **part) for part in kept))
        assert [outline.predicted for outline in read_annotations(path).outlines] == [predicted] * 3
