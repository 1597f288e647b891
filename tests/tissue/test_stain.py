import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data as pictures

from gpuroi.jobs.demo.synthetic import MPP, smooth_noise
from gpuroi.slides.opening import open_slide
from gpuroi.tissue.appearance import find_stain
from gpuroi.tissue.mask import find_tissue
from gpuroi.tissue.stain import HE, HE_OR_IHC, IHC, NOT_HISTOLOGY, OTHER, RED_IHC, Stain, accepts, distinct
from tests.stains import EOSIN, photograph, section, with_chromogen


@pytest.fixture
def found(tmp_path):
    def stain_in(rgb):
        Image.fromarray(rgb).save(tmp_path / "a.png", compress_level=0)
        with open_slide(tmp_path / "a.png", "auto") as slide:
            return find_stain(find_tissue(slide, MPP), MPP)

    return stain_in


@pytest.mark.parametrize("glass", [(243, 243, 243), (225, 226, 240), (243, 234, 243), (185, 185, 185)])
@pytest.mark.parametrize(
    ("stain", "name"),
    [
        ("H&E", HE),
        ("positive", IHC),
        ("negative", IHC),
        ("trichrome", OTHER),
        ("alcian blue", OTHER),
        ("giemsa", OTHER),
        ("silver", OTHER),
    ],
)
def test_a_stain_is_named_whatever_the_glass(found, stain, name, glass):
    assert found(np.rint(section(stain)[0] * np.divide(glass, 243)).astype(np.uint8)).name == name


@pytest.mark.parametrize("part", [np.s_[:], np.s_[40:-40, 40:-40]], ids=["on glass", "full"])
@pytest.mark.parametrize("stain", ["faded", "faded eosin", "faded hematoxylin"])
def test_faded_he_is_he(found, stain, part):
    assert accepts([Stain(HE)], found(section(stain)[0][part]))


@pytest.mark.parametrize(
    "cast", [(1, 0.88, 0.96), (0.84, 0.93, 1), (1, 0.96, 0.82)], ids=["pink", "blue", "yellow"]
)
@pytest.mark.parametrize(("stain", "name"), [("H&E", HE), ("positive", IHC), ("negative", IHC)])
def test_a_cast_does_not_change_the_stain_of_a_field_without_glass(found, stain, name, cast):
    assert found(np.rint(section(stain)[0][40:-40, 40:-40] * cast).astype(np.uint8)).name == name


@pytest.mark.parametrize(
    ("dye", "name"),
    [((0.35, 1.4, 0.8), RED_IHC), ((0.3, 1.5, 0.55), RED_IHC), ((0.5, 0.9, 1.3), IHC), ((0.6, 2, 1.9), IHC)],
)
def test_a_red_chromogen_is_neither_dab_nor_eosin(found, dye, name):
    stain = found(with_chromogen(dye))
    assert (stain.name, stain.may_be_ihc, accepts([Stain(HE)], stain)) == (name, name == IHC, False)


def test_a_model_for_a_red_chromogen_takes_its_negative_slides(found):
    known = distinct([found(with_chromogen((0.35, 1.4, 0.8)))])
    assert accepts(known, found(section("negative")[0])) and not accepts(known, found(section("H&E")[0]))


def test_pale_eosin_without_a_gap_is_not_taken_for_a_pink_lamp(found):
    rgb = section("negative")[0][40:-40, 40:-40]
    fibers = 1 + 0.2 * smooth_noise(*rgb.shape[:2], 3, np.random.default_rng(0))
    rgb = rgb * np.exp(-0.2 * fibers[..., None] * EOSIN)
    assert accepts([Stain(HE)], found(np.rint(rgb).astype(np.uint8)))


def test_a_field_full_of_blurred_he_is_he(found):
    assert found(cv2.GaussianBlur(section("H&E")[0][40:-40, 40:-40], (0, 0), 4)).name == HE


def test_red_and_blue_side_by_side_are_no_he(found):
    rgb = np.hstack([section("H&E")[0], section("alcian blue")[0]])
    assert found(rgb).name == OTHER


@pytest.mark.parametrize(
    "colors",
    [
        [(60, 110, 50), (120, 160, 215), (50, 45, 40)],
        [(150, 110, 70), (90, 110, 160), (45, 40, 40)],
        [(200, 120, 170), (110, 50, 130), (170, 70, 120)],
    ],
    ids=["green", "the colors of IHC", "the colors of H&E"],
)
def test_a_drawn_photograph_is_not_histology(found, colors):
    assert found(photograph(colors)).name == NOT_HISTOLOGY


@pytest.mark.parametrize("name", ["astronaut", "coffee", "rocket", "hubble_deep_field", "chelsea", "retina"])
def test_no_photograph_passes_for_he_or_for_glass(found, name):
    stain = found(getattr(pictures, name)())
    assert stain and not accepts([Stain(HE)], stain)


@pytest.mark.parametrize("glass", [(255, 255, 255), (243, 234, 243), (130, 128, 126), (0, 0, 1)])
def test_blank_glass_has_no_stain(found, glass):
    shading = np.linspace(0.95, 1, 400)[:, None] + np.random.default_rng(0).normal(0, 0.003, (300, 400, 1))
    assert found((shading * glass).clip(0, 255).astype(np.uint8)) is None


def test_unscanned_black_is_no_shadow(found):
    assert found(np.pad(section("H&E")[0], ((0, 500), (300, 0), (0, 0)))).name == HE


def test_stains_without_a_name_are_told_apart_by_hue(found):
    known = distinct([found(section("trichrome")[0])])
    verdicts = {
        stain: accepts(known, found(section(stain, 1)[0])) for stain in ("trichrome", "H&E", "positive")
    }
    assert verdicts == {"trichrome": True, "H&E": False, "positive": False}
    assert not accepts(known, found(photograph([(60, 130, 110), (30, 60, 50)])))


def test_one_faded_slide_does_not_make_a_model_take_ihc():
    assert distinct([Stain(HE_OR_IHC), None, Stain(HE, (1, 2)), Stain(HE, (2, 1))]) == (Stain(HE),)
