"""Tissue is told from ink and glass by its texture, whatever the colors and the size of the pixels."""

import cv2
import numpy as np
import pytest

from gpuroi.tissue.detect import detect_tissue, measure_staining, tissue_in
from gpuroi.tissue.tma.cores import find_cores
from tests.sections import PENS, SECTION, SHAPE, STAINS, dyes, fat, ink, only, scanned, section, stroke
from tests.tmas import draw, lattice, named


def tissue_and_pen(rgb, pixel_um):
    staining = measure_staining(rgb, pixel_um)
    return tissue_in(staining, pixel_um), staining.pen


def is_the_section(tissue):
    return (tissue != only(SECTION)).sum() < 0.02 * only(SECTION).sum()


@pytest.mark.parametrize("pixel_um", [2, 8, 32])
@pytest.mark.parametrize("stain", STAINS)
def test_a_special_stain_is_tissue(stain, pixel_um):
    tissue, pen = tissue_and_pen(scanned(section(STAINS[stain])), pixel_um)
    assert is_the_section(tissue)
    assert not pen.any()


@pytest.mark.parametrize("pixel_um", [2, 8, 32])
@pytest.mark.parametrize("color", PENS)
def test_a_stroke_beside_tissue_is_measured_as_pen(color, pixel_um):
    tissue, pen = tissue_and_pen(scanned(section() + ink(PENS[color], stroke())), pixel_um)
    assert is_the_section(tissue)
    assert (pen != stroke()).sum() < 0.1 * stroke().sum()


@pytest.mark.parametrize("pixel_um", [1, 8])
@pytest.mark.parametrize("color", PENS)
def test_a_slide_with_nothing_but_pen_is_empty(color, pixel_um):
    assert not detect_tissue(scanned(ink(PENS[color], stroke())), pixel_um).any()


@pytest.mark.parametrize("color", ["pink", "red", "blue"])
def test_a_dot_of_pen(color):
    dot = stroke((200, 42), (200, 42), 60)
    assert is_the_section(detect_tissue(scanned(section() + ink(PENS[color], dot)), 8))


@pytest.mark.parametrize(
    ("stain", "color"), [("Alcian blue", "blue"), ("green trichrome", "green"), ("PAS", "pink")]
)
def test_pen_beside_a_stain_of_its_own_color(stain, color):
    assert is_the_section(detect_tissue(scanned(section(STAINS[stain]) + ink(PENS[color], stroke())), 8))


@pytest.mark.parametrize("color", ["red", "violet", "blue", "green", "black"])
def test_a_stroke_across_tissue_takes_only_what_it_covers(color):
    across = stroke((190, 0), (210, 300), 20)
    tissue = detect_tissue(scanned(section() + ink(PENS[color], across)), 8)
    assert tissue[across].mean() < 0.02
    assert tissue[only(SECTION) & ~stroke((190, 0), (210, 300), 32)].mean() > 0.99


@pytest.mark.parametrize("blur_px", [1, 3])
def test_a_biopsy_out_of_focus_is_no_stroke(blur_px):
    biopsy = np.s_[20:65, 20:380]
    blurred = cv2.GaussianBlur(section(where=biopsy), (0, 0), blur_px)
    tissue, pen = tissue_and_pen(scanned(section() + blurred), 4)
    assert tissue[biopsy].all()
    assert not pen.any()


def test_colloid_is_tissue():
    density = section()
    density[150:190, 90:310] = (0.1, 0.6, 0.27)
    assert is_the_section(detect_tissue(scanned(density), 8))


def test_unscanned_black_and_a_coverslip_edge_are_no_pen():
    rgb = scanned(section() + ink((50, 50, 52), stroke((0, 50), (400, 58), 8)))
    rgb[:30, 100:250] = 0
    tissue, pen = tissue_and_pen(rgb, 8)
    assert is_the_section(tissue)
    assert not pen.any()


@pytest.mark.parametrize("glass", [(243, 234, 243), (240, 220, 235), (225, 230, 245), (245, 235, 200)])
def test_tinted_glass_is_glass(glass):
    rgb = scanned(section(), glass)
    assert is_the_section(detect_tissue(rgb, 4))
    rgb[:60] = 255
    assert is_the_section(detect_tissue(rgb, 4))
    assert not detect_tissue(scanned(np.zeros(3), glass), 4).any()


def test_an_uneven_tint_is_glass():
    tint = np.linspace(0, 1, SHAPE[1])[:, None] * (0, 0.06, 0)
    assert is_the_section(detect_tissue(scanned(section() + tint), 4))


@pytest.mark.parametrize("strength", [1, 0.15])
def test_a_field_without_glass_is_all_tissue_however_faded(strength):
    assert detect_tissue(scanned(strength * section(where=np.s_[:])), 2).all()


@pytest.mark.parametrize("pixel_um", [0.5, 2])
def test_black_nuclei_in_a_pale_field_are_tissue(pixel_um):
    rng = np.random.default_rng(0)
    positive, negative = np.zeros((2, *SHAPE), np.uint8)
    for index, center in enumerate(rng.integers(0, 400, (260, 2)).tolist()):
        cv2.circle(negative if index % 4 else positive, center, 11, 1, -1)
    dab, hematoxylin = (cv2.GaussianBlur(plane * 1.0, (0, 0), 2)[..., None] for plane in (positive, negative))
    density = dab * (3, 5, 7) + hematoxylin * (0.22, 0.17, 0.08) + 0.04 * dyes()[..., 1:]
    tissue, pen = tissue_and_pen(scanned(density, (222, 218, 206)), pixel_um)
    assert tissue[(positive | negative) > 0].mean() > 0.98
    assert not pen.any()


@pytest.mark.parametrize("pixel_um", [4, 16])
def test_stroma_without_any_color_is_tissue_but_a_shadow_as_dark_is_not(pixel_um):
    density = section(((0.012,) * 3, (0.03,) * 3))
    density[10:70, 60:340] = 0.03
    assert is_the_section(detect_tissue(scanned(density, (234, 233, 242)), pixel_um))


def test_fat_is_tissue():
    tissue = detect_tissue(scanned(fat()), 8)
    assert tissue[SECTION].mean() > 0.95
    assert not tissue[~only(SECTION)].any()


@pytest.mark.parametrize("stain", ["green trichrome", "Alcian blue"])
def test_the_cores_of_a_special_stain_are_found(stain):
    drawn, centers = draw(lattice(np.ones((4, 6))))
    height, width = drawn.shape[:2]
    cores = np.pad(drawn.min(axis=2) < 234, ((0, SHAPE[0] - height), (0, SHAPE[1] - width)))
    rgb = scanned(section(STAINS[stain], cores))
    assert named(find_cores(rgb), centers) == {name: name for name in centers}
