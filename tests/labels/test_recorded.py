import gzip
import json
import shutil

import pytest
import shapely

from gpuroi.box import Box
from gpuroi.errors import InputError
from gpuroi.files.record import ChangedError
from gpuroi.labels import views
from gpuroi.labels.formats import qupath_properties, read_annotations, write_geojson
from gpuroi.labels.recorded import RecordedMarks
from gpuroi.labels.squares import UNSURE, mark_at, marks_in
from gpuroi.labels.views import KnownSlide
from tests.answering import box_of, edit_features

FIRST, SECOND = Box(110, 120, 160, 170), Box(200, 200, 250, 250)
SLIDE = KnownSlide("a", "f" * 32, (100, 20), Box(0, 0, 900, 900))


def give(folder, box, label, slide=SLIDE):
    with folder.record.writing():
        folder.marks(slide)
        folder.change("answer" if label else "offer", "it", {slide: [mark_at(box, label, 1.0)]}, 1)


def undo(folder, tab):
    with folder.record.writing():
        return folder.undo(folder.record.last_act(tab), [SLIDE])


@pytest.fixture
def empty(tmp_path):
    return RecordedMarks(tmp_path / "corrections")


@pytest.fixture
def folder(empty):
    for box in FIRST, SECOND:
        give(empty, box, None)
    return empty


def labels(folder):
    return {mark.box: mark.label for mark in folder.marks(SLIDE)}


def features(folder):
    return json.loads((folder.folder / "a.geojson").read_text())["features"]


def export(folder, features, name="a.geojson"):
    (folder.folder / name).write_text(json.dumps(features))


def answered(feature, name):
    return feature | {"properties": feature["properties"] | {"classification": {"name": name}}}


def in_the_file(folder):
    """As any reader of labels finds them."""
    return marks_in([read_annotations(folder.folder / "a.geojson", SLIDE.offset)])


def labels_at(folder, x, y):
    return [mark.label for mark in in_the_file(folder) if shapely.contains_xy(mark.geometry, x, y)]


def test_the_file_is_in_qupaths_coordinates(folder):
    assert box_of(features(folder)[0]) == (10, 100, 60, 150)
    assert labels(folder) == {FIRST: None, SECOND: None}


def test_whatever_else_the_user_saved_stays(folder):
    point = {"type": "Feature", "id": "x", "geometry": {"type": "Point", "coordinates": [1.234, 5]}}
    saved = [*features(folder), point]
    saved[0] |= {"id": "uuid"}
    saved[0]["properties"] |= {"name": "ask Ngọc", "isLocked": True}
    (folder.folder / "a.geojson").write_bytes(
        b"\xef\xbb\xbf" + json.dumps(saved, ensure_ascii=False).encode()
    )
    assert labels(folder)[FIRST] is None  # A name is no answer.
    give(folder, FIRST, "Tumor")
    first, *others = features(folder)
    assert others == saved[1:]
    assert (first["id"], first["properties"]["name"], first["properties"]["isLocked"]) == (
        "uuid",
        "ask Ngọc",
        True,
    )


def test_a_save_in_the_middle_of_a_change_is_not_lost(folder, monkeypatch):
    def saving(_path):
        monkeypatch.undo()
        edit_features(folder.folder / "a.geojson", lambda f: f.append(answered(f.pop(), "Stroma")))

    monkeypatch.setattr(views, "flush", saving)
    give(folder, FIRST, "Tumor")
    assert labels(folder) == {FIRST: "Tumor", SECOND: "Stroma"}


def test_copies_from_a_second_import_or_export_are_one_square(folder):
    first, second = features(folder)
    copies = [answered(first, "tumour"), first, answered(second, "Tumor"), answered(second, "Stroma")]
    export(folder, copies, "a.svs.geojson")
    assert labels(folder) == {FIRST: "Tumor", SECOND: UNSURE}
    give(folder, FIRST, None)
    give(folder, SECOND, "Stroma")
    assert labels(folder) == {FIRST: None, SECOND: "Stroma"}


@pytest.mark.parametrize("dropped", [(), ("metadata",), ("measurements",), ("metadata", "measurements")])
def test_qupath_may_change_its_mind_but_not_by_an_older_export(folder, dropped):
    def as_exported(label):
        feature = answered(features(folder)[0], label)
        return [
            feature | {"properties": {k: v for k, v in feature["properties"].items() if k not in dropped}}
        ]

    session = {label: as_exported(label) for label in ("Tumor", "Stroma")}
    for label in ("Tumor", "Stroma", "Tumor"):
        export(folder, session[label])
        assert labels(folder) == {FIRST: label, SECOND: None}
    give(folder, FIRST, "Fat")
    for older in session.values():
        export(folder, older)
        assert labels(folder)[FIRST] == "Fat"
    export(folder, as_exported(UNSURE))
    assert labels(folder)[FIRST] == UNSURE


def test_a_packed_export_is_read_and_is_set_aside_once_it_is_wrong(folder):
    packed = gzip.compress(json.dumps([answered(features(folder)[0], "Tumor")]).encode())
    (folder.folder / "a.geojson.gz").write_bytes(packed)
    assert labels(folder)[FIRST] == "Tumor"
    give(folder, FIRST, "Stroma")
    assert labels(folder)[FIRST] == "Stroma"
    assert [path.read_bytes() for path in folder.folder.glob("*.kept-*")] == [packed]


def test_a_file_serves_only_the_slide_that_it_names_best(folder):
    folder.slide_keys = {"a", "a-labels"}
    give(folder, FIRST, "Tumor", SLIDE._replace(name="a-labels", fingerprint="0" * 32))
    assert labels(folder) == {FIRST: None, SECOND: None}


def test_a_prediction_that_was_exported_with_the_squares_is_no_answer(folder):
    predicted = shapely.box(300, 300, 400, 400), qupath_properties("Tumor", predicted=True)
    write_geojson(folder.folder / "a.json", [predicted])
    assert labels(folder) == {FIRST: None, SECOND: None}


def test_a_damaged_file_or_another_slides_is_not_written_over(folder):
    shutil.copy(path := folder.folder / "a.geojson", folder.folder / "b.geojson")
    with pytest.raises(InputError, match="on another slide"):
        folder.marks(SLIDE._replace(name="b", fingerprint="0" * 32))
    path.write_text(cut := path.read_text()[:50])
    with pytest.raises(InputError, match="cut short"):
        give(folder, FIRST, "Tumor")
    assert path.read_text() == cut


def test_the_eraser_goes_by_the_true_shape(empty):
    (mark,) = empty.correct(SLIDE, [shapely.Point(300.505, 200).buffer(40)], "Stroma", 1)
    assert mark.geometry.area == pytest.approx(5020, rel=0.01)
    assert not empty.erase(SLIDE, mark.box.x0 + 2, mark.box.y0 + 2, 1)
    assert empty.erase(SLIDE, 300, 200, 1)
    assert list(empty.folder.iterdir()) == []
    assert undo(empty, 1).box == mark.box
    assert empty.marks(SLIDE) == [mark]
    assert [(each.place, each.is_correction) for each in in_the_file(empty)] == [(mark.place, True)]


@pytest.mark.parametrize(
    ("later", "is_some_left"),
    [
        (FIRST, False),
        (Box(120, 130, 170, 180), False),
        (Box(130, 140, 140, 150), True),
        (shapely.Point(135, 145).buffer(90), False),
    ],
)
def test_the_later_correction_wins_and_undo_brings_back_the_earlier(empty, later, is_some_left):
    earlier = empty.correct(SLIDE, [FIRST], "Stroma", 1)
    empty.correct(SLIDE, [later], "Tumor", 2)
    assert labels_at(empty, 135, 145) == ["Tumor"]
    assert ("Stroma" in labels_at(empty, 112, 122)) == is_some_left
    with pytest.raises(ChangedError):
        undo(empty, 1)
    undo(empty, 2)
    assert empty.marks(SLIDE) == earlier
    assert labels_at(empty, 135, 145) == ["Stroma"]


def test_an_outline_from_qupath_is_kept_until_it_is_reshaped_or_drawn_over(empty):
    def outline(radius, label, name):
        shape = shapely.Point(200, 200).buffer(radius).__geo_interface__
        return {"type": "Feature", "id": name, "geometry": shape, "properties": qupath_properties(label)}

    empty.folder.mkdir()
    for saved, expected in (
        ([outline(80, "Tumor", "x")], [(160, "Tumor")]),
        ([], [(160, "Tumor")]),
        ([outline(50, "Tumor", "x")], [(100, "Tumor")]),
        ([outline(60, "Stroma", "y")], [(120, "Stroma")]),
    ):
        export(empty, saved)
        assert [(mark.box.width, mark.label) for mark in empty.marks(SLIDE)] == expected
        assert [(mark.box.width, mark.label) for mark in in_the_file(empty)] == expected


def test_an_outline_from_qupath_wins_over_the_browsers_though_that_is_still_in_the_file(empty):
    empty.correct(SLIDE, [FIRST], "Stroma", 1)
    around = {"type": "Feature", "geometry": shapely.box(0, 0, 300, 300).__geo_interface__, "properties": {}}
    export(empty, [*features(empty), answered(around, "Tumor")])
    assert list(labels(empty).values()) == labels_at(empty, 135, 145) == ["Tumor"]


def test_outlines_outside_the_slide_are_not_recorded(folder):
    outside = {
        "type": "Feature",
        "geometry": shapely.box(950, 0, 990, 40).__geo_interface__,
        "properties": {},
    }
    export(folder, [answered(outside, "Tumor")])
    with pytest.raises(InputError, match="outside"):
        labels(folder)
    (folder.folder / "a.geojson").unlink()
    assert labels(folder) == {FIRST: None, SECOND: None}
