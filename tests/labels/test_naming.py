from collections import Counter

import numpy as np
import pytest
from PIL import Image

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.jobs.labelled.observing import classes_of
from gpuroi.labels.classes import UNKNOWN, UNSAID
from gpuroi.settings.labels import LabelRules
from tests.drawn import rectangle, write_features

ALL = Box(0, 0, 100, 100)
TUMOR = rectangle("Tumor", 0, 0, 40, 40)
FIELD = rectangle("Region*", 0, 0, 100, 50)


def square(label, place, **properties):
    return rectangle(label, 50 + 10 * place, 0, 60 + 10 * place, 10, **properties)


def areas(labels, **options):
    classes = classes_of([labels], LabelRules(**options))
    names = dict(enumerate([*classes, "none"])) | {UNSAID: "unsaid"}
    found = Counter(labels.read(ALL, 1, classes).ravel().tolist())
    return {names[number]: count for number, count in found.items() if number != UNKNOWN}


@pytest.mark.parametrize(
    ("features", "options", "expected"),
    [
        ([], {}, {"unsaid": 8400}),
        ([square("Stroma", 0), square("Necrosis", 1)], {}, {"Stroma": 100, "Necrosis": 100}),
        ([square("Stroma: Positive", 0), square("Stroma 2", 1), square("stroma", 2)], {}, {"Stroma": 300}),
        ([square("Gleason 3", 0), square("Gleason 4", 1)], {}, {"Gleason 3": 100, "Gleason 4": 100}),
        ([square(None, 0, name="Fat 1"), square(None, 1, name="Fat 2")], {}, {"Fat": 200}),
        ([square("Tumor 2", 0), square("Tissue", 1), square("Ignore*", 2)], {},
         {"Tumor": 1700, "unsaid": 8200}),
        ([square("Fat", 0), rectangle("Exclusion", 0, 0, 10, 10)], {},
         {"Tumor": 1500, "Fat": 100, "unsaid": 100}),
        ([square("Fat", 0), square("Stroma", 1)], {"classes": "stroma,tumour"}, {"stroma": 100, "none": 100}),
        ([square("Fat", 0), square("Bone", 1)], {"classes": "Tumor,Rest=Fat,Rest=Bone"}, {"Rest": 200}),
        ([square("Fat", 0), square("Bone", 1)], {"ignore": "Bone"}, {"Fat": 100}),
        ([square("Immune: T", 0), square("Immune: B", 1)], {"classes": "Tumor,Immune,Immune: T"},
         {"Immune: T": 100, "Immune": 100}),
        ([FIELD], {}, {"unsaid": 3400}),
        ([FIELD, square("Fat", 0)], {}, {"Fat": 100, "none": 3300}),
        ([FIELD, square("Stroma", 0)], {}, {"Stroma": 100, "unsaid": 3300}),
        ([FIELD, rectangle("Stroma", 40, 0, 100, 50)], {}, {"Stroma": 3000, "none": 400}),
        ([square("Fat", 0)], {"unlabeled": "negative"}, {"Fat": 100, "none": 8300}),
    ],
)  # fmt: skip
def test_the_classes_that_outlines_teach(tmp_path, load, features, options, expected):
    write_features(tmp_path / "a.geojson", TUMOR, *features)
    assert areas(load(**options), **options) == {"Tumor": 1600} | expected


def test_without_tumor_the_first_class_is_told_from_the_rest(tmp_path, load):
    write_features(tmp_path / "a.geojson", TUMOR, square("Fat", 0), square("Bone", 1), square("Exclusion", 2))
    labels = load(classes="Fat,Bone")
    assert areas(labels, classes="Fat,Bone") == {"Fat": 100, "Bone": 100, "none": 1600}
    assert np.bincount(labels.read(ALL, 1).ravel())[:2].tolist() == [1700, 100]


def test_a_tumor_model_s_corrections_make_no_class_unless_asked(tmp_path, load):
    first = write_features(tmp_path / "a.geojson", TUMOR)
    write_features(tmp_path / "fixes/a.geojson", square("Necrosis", 0))
    labels = load(labels=(first, tmp_path / "fixes"))
    assert classes_of([labels], LabelRules()) == ("Tumor",)
    assert classes_of([labels], LabelRules(classes="Tumor,Necrosis")) == ("Tumor", "Necrosis")


@pytest.fixture
def bands(tmp_path):
    """A mask with 1000, 2000, 3000 and 4000 pixels of 0, 1, 2 and 3."""
    values = np.repeat(np.arange(4, dtype=np.uint8), [1000, 2000, 3000, 4000]).reshape(100, 100)
    Image.fromarray(values).save(tmp_path / "a_mask.png")


@pytest.mark.parametrize(
    ("options", "expected", "first_px"),
    [
        ({"classes": "Stroma=1,Tumor=0"}, {"Tumor": 1000, "Stroma": 2000, "none": 7000}, 1000),
        ({"classes": {"Tumor": 2, "Fat": 0}, "ignore": 3}, {"Tumor": 3000, "Fat": 1000, "none": 2000}, 3000),
        ({"classes": "Tumor,Fat=0,Fat=1", "tumor": 3}, {"Tumor": 4000, "Fat": 3000, "none": 3000}, 4000),
        ({"classes": "Bone=1,Fat=3"}, {"Bone": 2000, "Fat": 4000, "none": 4000}, 2000),
        ({"tumor": 1}, {"Tumor": 2000, "unsaid": 8000}, 2000),
    ],
)
def test_the_classes_that_a_mask_teaches(load, bands, options, expected, first_px):
    labels = load(**options)
    assert areas(labels, **options) == expected
    assert (labels.read(ALL, 1) == 1).sum() == first_px


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"classes": "Tumor=0,Stroma"}, "Stroma=VALUE"),
        ({"classes": "Tumor=0,Stroma=7"}, "no label has that class"),
        ({"classes": "Tumor,Stroma=1"}, "no tumor"),
        ({"classes": "Tumor=1,Stroma=1"}, "to both"),
        ({"classes": "Tumor,Stroma=1", "tumor": 1}, "to both"),
        ({"classes": "Tumor=0, Stroma=1"}, "give names as"),
        ({"classes": "=1"}, "give names as"),
    ],
)
def test_classes_that_the_labels_cannot_give_are_refused(load, bands, options, cause):
    with pytest.raises(UsageError, match=cause):
        load(**options)
