"""Corrections on drawn tissue: a new lab's slides have a paler look-alike of tumor, which is none."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
import shapely
from PIL import Image

import gpuroi
from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.jobs.demo.synthetic import MPP, stained_image
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.models.fitting.taught import PROTOTYPES
from gpuroi.results.result import read_results
from gpuroi.results.reviews import Reviews
from tests.checking import answer_points, points_in
from tests.labelled import without_a_cluster, write_labelled

SETTINGS = {"mpp": MPP, "backbone": "none", "samples": 6000, "restainings": 2}
GLANDS = Box(60, 60, 260, 260), Box(420, 400, 620, 600)
SPOT = GLANDS[0].grown(-45)


@cache
def new_slide(seed):
    """Its pixels and its true tumor."""
    glands = np.zeros((700, 700), bool)
    for box in GLANDS:
        glands[box.slices] = True
    tumor = stained_image(700, 700, seed)[1]
    for box in GLANDS:
        tumor[box.grown(50).slices] = False
    rgb = stained_image(700, 700, seed, tumor=tumor | glands)[0] * np.array([0.93, 1, 1.03])
    rgb[glands] *= 1.15, 1.05, 1.0
    return rgb.clip(0, 255).astype(np.uint8), tumor


def called(model, seed):
    return model.predict(new_slide(seed)[0], MPP) >= model.threshold


def write_corrections(path, *classes_and_boxes):
    write_geojson(path, [(shapely.box(*box), qupath_properties(name)) for name, box in classes_and_boxes])
    return path.parent


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    without_a_cluster(monkeypatch)


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A folder with images, masks and the new slides, and the model of the masks."""
    folder = tmp_path_factory.mktemp("taught")
    images, masks = write_labelled(folder, [0, 1], (512, 512))
    (folder / "study").mkdir()
    for seed in (10, 11):
        Image.fromarray(new_slide(seed)[0]).save(folder / f"study/{seed}.png", compress_level=1)
    with pytest.MonkeyPatch.context() as monkeypatch:
        without_a_cluster(monkeypatch)
        return folder, gpuroi.train(images, labels=masks, **SETTINGS)


def trained(taught, corrections, **options):
    folder, _ = taught
    slides = [folder / "images", folder / "study/10.png"]
    return gpuroi.train(slides, labels=[folder / "masks", corrections], **SETTINGS | options)


def test_a_correction_mends_its_place_and_spares_the_tumor_beside_it(taught, tmp_path):
    before = called(taught[1], 10)
    model = trained(taught, write_corrections(tmp_path / "fixes/10.geojson", ("Stroma", SPOT)))
    after, tumor = called(model, 10), new_slide(10)[1]
    assert before[SPOT.slices].mean() > 0.9 and after[SPOT.slices].mean() < 0.3
    assert after[tumor].mean() > before[tumor].mean() - 0.02
    assert (model.settings, model.classes, model.threshold) == (
        taught[1].settings,
        ("Tumor",),
        taught[1].threshold,
    )
    # Tissue of the first lab is nothing like it.
    rgb = stained_image(512, 512, 99)[0]
    assert np.abs(model.predict(rgb, MPP) - taught[1].predict(rgb, MPP)).max() < 0.02
    # On another slide, a like gland moves towards the correction, and the true tumor does not.
    rgb, tumor = new_slide(11)
    fall = taught[1].predict(rgb, MPP) - model.predict(rgb, MPP)
    assert fall[SPOT.slices].mean() > 0.05 > 0.005 > abs(fall[tumor]).mean()


def test_a_correction_does_not_teach_the_look_of_its_slide(taught, tmp_path):
    """The slide differs much from the first lab's, and its false place only a little from its tumor."""
    gland, tumor = np.zeros((700, 700), bool), stained_image(700, 700, 10)[1]
    gland[GLANDS[0].slices], tumor[GLANDS[0].grown(50).slices] = True, False
    rgb = stained_image(700, 700, 10, tumor=tumor | gland)[0] * np.array([0.8, 1.1, 1.05])
    rgb[gland] *= 1.08, 1.03, 1.0
    rgb = cv2.GaussianBlur(rgb, (0, 0), 1.2).clip(0, 255).astype(np.uint8)
    Image.fromarray(rgb).save(slide := tmp_path / "10.png")
    (folder, first), fixes = taught, write_corrections(tmp_path / "fixes/10.geojson", ("Stroma", SPOT))
    model = gpuroi.train([folder / "images", slide], labels=[folder / "masks", fixes], **SETTINGS)
    before, after = (each.predict(rgb, MPP) >= each.threshold for each in (first, model))
    assert before[SPOT.slices].mean() > 0.9 and after[SPOT.slices].mean() < 0.3
    assert after[tumor].mean() > before[tumor].mean() - 0.01


def test_a_sparse_mask_corrects_as_an_outline_does_whatever_unlabeled_says(taught, tmp_path):
    mask = np.full((700, 700), 9, np.uint8)
    mask[SPOT.slices] = 0
    (tmp_path / "fixes").mkdir()
    Image.fromarray(mask).save(tmp_path / "fixes/10.png")
    outline = write_corrections(tmp_path / "drawn/10.geojson", ("Stroma", SPOT))
    by_mask = called(trained(taught, tmp_path / "fixes", ignore=9), 10)
    assert by_mask[SPOT.slices].mean() < 0.3
    assert (by_mask == called(trained(taught, outline, unlabeled="negative"), 10)).mean() > 0.99


def test_the_later_of_two_corrections_wins_and_one_that_is_right_already_changes_nothing(taught, tmp_path):
    first = write_corrections(tmp_path / "first/10.geojson", ("Stroma", SPOT))
    second = write_corrections(tmp_path / "second/10.geojson", ("Tumor", SPOT.grown(10)))
    folder, model = taught
    slides = [folder / "images", folder / "study/10.png"]
    new = gpuroi.train(slides, labels=[folder / "masks", first, second], **SETTINGS)
    # Only that the place is known for taught tumor from now on.
    as_it_was = type(new.arrays)(new.arrays | {PROTOTYPES: model.arrays[PROTOTYPES]})
    assert replace(new, arrays=as_it_was).hash == model.hash


def test_a_correction_gives_its_place_a_further_class(tmp_path):
    images, masks = write_labelled(tmp_path, [0, 1], (512, 512))
    for path in masks.iterdir():
        values = np.where(np.asarray(Image.open(path)) > 0, 1, 2).astype(np.uint8)
        rgb = np.array(Image.open(images / path.name))
        values[:160], rgb[:160] = 3, rgb[:160] // 3 + 160
        Image.fromarray(values).save(path)
        Image.fromarray(rgb).save(images / path.name)
    stroma = np.asarray(Image.open(masks / "0.png")) == 2
    spots = (Box(x, y, x + 64, y + 64) for x in range(0, 448, 16) for y in range(224, 448, 16))
    spot = max(spots, key=lambda box: stroma[box.slices].mean())
    fixes = write_corrections(tmp_path / "fixes/0.geojson", ("Fat", spot))
    model = gpuroi.train(images, labels=[masks, fixes], classes="Tumor=1,Stroma=2,Fat=3", **SETTINGS)
    planes = model.predict_classes(np.array(Image.open(images / "0.png")), MPP)
    is_fat = planes["Fat"] > planes["Stroma"]
    assert is_fat[spot.slices].mean() > 0.7 and is_fat[stroma].mean() < 0.25 and is_fat[:140].mean() > 0.95


def test_refit_needs_no_first_labels_keeps_the_earlier_model_and_forgets_what_is_erased(taught, tmp_path):
    (folder, first), out = taught, tmp_path / "results"
    gpuroi.predict(folder / "study", first, out, mpp=MPP, min_area=500)
    with pytest.raises(UsageError, match="no corrections"):
        gpuroi.refit(out)
    before, reviews = read_results(out), Reviews(out)
    reviews.correct(before[0], [shapely.box(*SPOT)], "Other")
    model, after = gpuroi.refit(out), read_results(out)
    assert called(model, 10)[SPOT.slices].mean() < 0.3
    assert [(each.model_hash, each.settings) for each in after] == [
        (model.hash, each.settings) for each in before
    ]
    assert after[0].tumor_area_px < before[0].tumor_area_px - 0.7 * SPOT.area
    assert {gpuroi.load_model(path).hash for path in out.glob("models/*.safetensors")} == {
        first.hash,
        model.hash,
    }

    assert reviews.erase(after[0], SPOT.x0 + 5, SPOT.y0 + 5)
    assert gpuroi.refit(out).hash == first.hash
    assert [each.tumor_area_px for each in read_results(out)] == [each.tumor_area_px for each in before]


def test_a_mistake_that_is_corrected_on_three_slides_lessens_on_a_fourth(taught, tmp_path):
    folder, first = taught
    for seed in (12, 13, 14):
        Image.fromarray(new_slide(seed)[0]).save(tmp_path / f"{seed}.png", compress_level=1)
        fixes = write_corrections(tmp_path / f"fixes/{seed}.geojson", ("Stroma", SPOT))
    slides = [folder / "images", *tmp_path.glob("*.png")]
    model = gpuroi.train(slides, labels=[folder / "masks", fixes], **SETTINGS)
    rgb, tumor = new_slide(11)
    fall = first.predict(rgb, MPP) - model.predict(rgb, MPP)
    assert fall[SPOT.slices].mean() > 0.2 > 0.005 > abs(fall[tumor]).mean()


def test_points_cannot_judge_a_model_that_was_corrected_at_them(taught, tmp_path):
    gpuroi.predict(taught[0] / "study/10.png", taught[1], tmp_path, mpp=MPP)
    gpuroi.check(tmp_path, count=30)
    answer_points(tmp_path, lambda _, x, y: "Tumor" if new_slide(10)[1][y, x] else "Other")
    [result] = read_results(tmp_path)
    Reviews(tmp_path).correct(result, [SPOT], "Other")
    gpuroi.refit(tmp_path)
    assert gpuroi.check(tmp_path, count=0)["answers"] == 30
    at_points = [Box(x, y, x, y).grown(10) for _, x, y in points_in(tmp_path) if not new_slide(10)[1][y, x]]
    Reviews(tmp_path).correct(result, at_points[:8], "Other")
    gpuroi.refit(tmp_path)
    figures = gpuroi.check(tmp_path, count=10)
    assert [figures[name] for name in ("answers", "learned_from", "waiting", "recall")] == [0, 30, 10, None]

    # The same holds for a model that is trained on outlines around them.
    rings = [(shapely.Point(x, y).buffer(12), new_slide(10)[1][y, x]) for _, x, y in points_in(tmp_path)]
    drawn = [(ring, qupath_properties("Tumor" if is_tumor else "Stroma")) for ring, is_tumor in rings]
    write_geojson(labels := tmp_path / "10.geojson", drawn)
    model = gpuroi.train(taught[0] / "study/10.png", labels=labels, **SETTINGS)
    gpuroi.predict(taught[0] / "study/10.png", model, tmp_path, mpp=MPP)
    assert gpuroi.check(tmp_path, count=0)["learned_from"] == 40
