import numpy as np
import pytest
from PIL import Image
from skimage.data import immunohistochemistry

import gpuroi
from gpuroi.jobs.demo.synthetic import MPP, stained_image
from gpuroi.jobs.survey import survey_slide
from gpuroi.ops.restain import INTENSITY, STAINS
from gpuroi.ops.texture import DENSITY
from gpuroi.settings.run import RunOptions
from gpuroi.slides.finding import SlideRef
from gpuroi.tissue.appearance import find_stain
from tests.labelled import QUICK, without_a_cluster, write_labelled


def as_ihc(rgb, brown):
    """The nuclei where `brown` is true take DAB."""
    hematoxylin = DENSITY[rgb[..., 0], None]
    nuclei = (hematoxylin - 450).clip(0) * np.expand_dims(brown, -1)
    density = (hematoxylin - 0.5 * nuclei) * STAINS[0] + 1.8 * nuclei * STAINS[2]
    return INTENSITY[density.clip(0, 4095).astype(int)]


def seems_ihc(path):
    stain = find_stain(survey_slide(SlideRef.of(path), RunOptions()).tissue, None)
    return bool(stain) and stain.may_be_ihc


def test_ihc_is_told_from_other_images(tmp_path):
    rgb, tumor = stained_image(300, 300)
    ihc = immunohistochemistry(), as_ihc(rgb, tumor), as_ihc(rgb, False)
    others = rgb, rgb[..., [1, 1, 1]], np.full_like(rgb, 255)
    for number, image in enumerate(ihc + others):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    assert [seems_ihc(tmp_path / f"{number}.png") for number in range(6)] == 3 * [True] + 3 * [False]


def test_real_slides_are_told_apart(data):
    assert all(map(seems_ihc, (data / "slides/tma" / name for name in ("158867.png", "ABC_105_1_010_1.png"))))
    stained = "aperio/CMU-1-Small-Region.svs", "tma/histoprep-tma_spots.jpeg", "pen/tcga-green-pen.png"
    assert not any(seems_ihc(data / "slides" / name) for name in stained)


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Trains on drawn images, of which the first `ihc` have brown tumor."""
    without_a_cluster(monkeypatch)

    def trained(ihc, count, **options):
        images, masks = write_labelled(tmp_path, range(count))
        for seed in range(ihc):
            Image.fromarray(as_ihc(*stained_image(320, 384, seed))).save(images / f"{seed}.png")
        return gpuroi.train(images, labels=masks, mpp=MPP, device="cpu", **QUICK | options)

    return trained


@pytest.mark.parametrize(("ihc", "count", "dab"), [(0, 1, "keep"), (1, 5, "keep"), (1, 3, "fade")])
def test_the_training_slides_decide(train, ihc, count, dab):
    assert train(ihc, count).settings.dab == dab


def test_negative_tumor_scores_like_the_positive_tumor_that_was_trained_on(train):
    rgb, tumor = stained_image(320, 384, 9)

    def lead_of_brown(**options):
        model = train(3, 3, restainings=6, texture="full", **options)
        return (model.predict(as_ihc(rgb, tumor), MPP) - model.predict(as_ihc(rgb, False), MPP))[tumor].mean()

    assert abs(lead_of_brown()) < 0.05 < lead_of_brown(dab="keep")
