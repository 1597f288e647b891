"""Annotations whose place depends on the slide: NDP.view's, and QuPath's on a CZI with several scenes."""

import pytest

from gpuroi.errors import InputError
from gpuroi.jobs.inspect import inspect_file
from gpuroi.labels.classes import OTHER, TUMOR, UNKNOWN
from gpuroi.labels.formats import read_for_slide
from gpuroi.labels.loading import load_labels
from gpuroi.settings.labels import LabelRules
from gpuroi.slides.finding import SlideRef, match_by_name
from gpuroi.slides.opening import open_slide
from tests.drawn import rectangle, textured, write_features
from tests.slides.vendor_files import write_czi, write_jpeg_ndpi


def on_glass(x, y):
    """Of 256 × 128 pixels of 0.5 µm, whose middle is 4 mm left of the glass's and 1.5 mm below."""
    return f"<x>{500 * (x - 128) - 4_000_000}</x><y>{500 * (y - 64) + 1_500_000}</y>"


def write_ndpa(path):
    corners = "".join(f"<point>{on_glass(*at)}</point>" for at in [(10, 20), (110, 20), (110, 70), (10, 70)])
    drawn = {
        "Tumor": f'type="freehand"><closed>1</closed><pointlist>{corners}</pointlist>',
        "Stroma": f'type="circle">{on_glass(200, 60)}<radius>10000</radius>',
        "": f'type="freehand"><closed>0</closed><pointlist>{corners}</pointlist>',
        "Here": f'type="pin">{on_glass(5, 5)}',
    }
    states = (
        f"<ndpviewstate><title>{title}</title><coordformat>nanometers</coordformat>{on_glass(0, 0)}"
        f"<annotation {shape}</annotation></ndpviewstate>"
        for title, shape in drawn.items()
    )
    path.write_text(f"<annotations>{''.join(states)}</annotations>")
    return path


def test_ndpa_is_placed_by_its_slide_s_tags(tmp_path):
    slide = open_slide(write_jpeg_ndpi(tmp_path / "a.ndpi", textured(128, 256)))
    found = read_for_slide(write_ndpa(tmp_path / "elsewhere.ndpa"), slide.info)
    assert [(own.label, own.kind, own.geometry.bounds) for own in found.outlines] == [
        ("Tumor", "area", (10, 20, 110, 70)),
        ("Stroma", "area", (180, 40, 220, 80)),
        ("(none)", "line", (10, 20, 110, 70)),
    ]
    assert found.skipped == {"points": 1}
    facts = inspect_file(write_ndpa(tmp_path / "a.ndpi.ndpa"))
    assert (facts["format"], facts["classes"]["Tumor"]["area_px"]) == ("ndpa", 5000)


def test_ndpa_without_outlines_is_no_tumor_free_slide(tmp_path):
    write_jpeg_ndpi(tmp_path / "a.ndpi", textured(128, 256))
    (path := tmp_path / "a.ndpi.ndpa").write_text("<annotations/>")
    with pytest.raises(InputError, match="no outline"):
        inspect_file(path)


def test_ndpa_without_its_slide_is_named(tmp_path):
    with pytest.raises(InputError, match=r"annotations of Hamamatsu.*a\.ndpi is missing"):
        inspect_file(write_ndpa(tmp_path / "a.ndpi.ndpa"))


@pytest.fixture
def two_scenes(tmp_path):
    pytest.importorskip("pylibCZIrw")
    path = write_czi(tmp_path / "a.czi", {1: textured(128, 384)}, scene_at=lambda x: x // 256)
    return open_slide(path).info


def test_outlines_that_may_be_of_one_scene_are_refused(tmp_path, two_scenes):
    assert two_scenes.scenes == ((0, 0, 256, 128), (256, 0, 384, 128))
    write_features(path := tmp_path / "a.geojson", rectangle("Tumor", 10, 10, 100, 100))
    with pytest.raises(InputError, match="each of the 2 scenes"):
        read_for_slide(path, two_scenes)
    assert read_for_slide(path, two_scenes, is_origin_known=True).outlines
    write_features(path, rectangle("Tumor", 10, 10, 200, 100))
    assert read_for_slide(path, two_scenes).outlines


@pytest.mark.parametrize(
    ("name", "left"), [("a.czi - Scene #02", 266), ("a.czi.scene-1", 10), ("A.czi.scene-all", 10)]
)
def test_a_file_s_name_tells_its_scene(tmp_path, two_scenes, name, left):
    write_features(tmp_path / f"{name}.geojson", rectangle("Tumor", 10, 10, 100, 100))
    path = match_by_name([SlideRef.of(two_scenes.path)], tmp_path, [".geojson"])["a"]
    assert read_for_slide(path, two_scenes).outlines[0].geometry.bounds == (left, 10, left + 90, 100)


def test_labels_of_one_scene_say_nothing_of_the_others(tmp_path, two_scenes):
    write_features(tmp_path / "a.czi.scene-2.geojson", rectangle("Tumor", 10, 10, 100, 100))
    (labels,) = load_labels([SlideRef.of(two_scenes.path)], [two_scenes], LabelRules())
    row = labels.read(two_scenes.extent, 1)[50]
    assert row[[50, 300, 370]].tolist() == [UNKNOWN, TUMOR, OTHER]


@pytest.mark.parametrize(("number", "cause"), [(3, "are 1 to 2"), (2, "outside that scene")])
def test_a_wrong_scene_is_refused(tmp_path, two_scenes, number, cause):
    write_features(path := tmp_path / f"a.czi.scene-{number}.geojson", rectangle("Tumor", 150, 10, 200, 90))
    with pytest.raises(InputError, match=cause):
        read_for_slide(path, two_scenes)
