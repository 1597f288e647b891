"""Tissue is told from ink and glass by its texture, whatever the colors and the size of the pixels."""

import cv2
import numpy as np
import pytest

from gpuroi.jobs.demo.synthetic import smooth_noise
from gpuroi.tissue.detect import detect_tissue, measure_staining, tissue_in
from gpuroi.tissue.tma.cores import find_cores
from tests.sections import (
    H_AND_E,
    PALE_IHC,
    PENS,
    SECTION,
    SHAPE,
    STAINS,
    dyes,
    fat,
    flare,
    ink,
    only,
    recompressed,
    scanned,
    section,
    slope,
    stroke,
    vignette,
)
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


@pytest.mark.parametrize("color", ["red", "blue", "green", "black"])
def test_a_blot_within_tissue_is_pen(color):
    blot = stroke((200, 180), (200, 180), 90)
    tissue, pen = tissue_and_pen(scanned(section() + ink(PENS[color], blot)), 8)
    assert not tissue[blot].any()
    assert pen.sum() == pytest.approx(blot.sum(), rel=0.15)
    assert tissue[only(SECTION) & ~stroke((200, 180), (200, 180), 102)].mean() > 0.99


@pytest.mark.parametrize(
    "where", [np.s_[130:230, 120:280], np.s_[90:270, 60:160]], ids=["within", "at the edge"]
)
@pytest.mark.parametrize(
    "color",
    [(220, 60, 80), (190, 35, 55), (190, 50, 120), (235, 110, 160)],
    ids=["blood", "clot", "chromogen", "eosin"],
)
def test_what_is_red_by_its_own_dye_is_tissue(color, where):
    density = section()
    cells = 1 + 0.15 * smooth_noise(*SHAPE, 2, np.random.default_rng(3))
    density[where] = np.log(243 / np.array(color)) * cells[where][..., None]
    tissue, pen = tissue_and_pen(scanned(density), 8)
    assert is_the_section(tissue)
    assert not pen.any()


@pytest.mark.parametrize("stain", [H_AND_E, PALE_IHC], ids=["H&E", "pale IHC"])
@pytest.mark.parametrize(
    "light",
    [
        slope((0.2, 0.2, 0.2)),
        slope((0.02, 0.06, 0.14)),
        vignette((0, 0.08, 0.02)),
        np.array([0.2, 0.08, -0.03]),
    ],
    ids=["dimming", "tan", "pink corners", "blue lamp"],
)
def test_the_outline_follows_the_edge_in_any_light(stain, light):
    assert is_the_section(detect_tissue(scanned(section(stain) + light), 8))


def test_flare_and_jpeg_leave_no_rim_of_glass():
    tissue = detect_tissue(recompressed(scanned(section() + flare(section())), 90), 8)
    assert tissue[SECTION].all()
    assert tissue.sum() < 1.03 * only(SECTION).sum()


@pytest.mark.parametrize("color", [(60, 60, 62), (150, 130, 100)], ids=["dark", "glue"])
def test_a_coverslip_edge_that_touches_the_section_is_left_out(color):
    edge = stroke((0, 80), (400, 86), 8)
    tissue, pen = tissue_and_pen(scanned(section() + ink(color, edge)), 8)
    assert tissue[edge].mean() < 0.1
    assert tissue[100:270, 60:340].mean() > 0.99
    assert not pen.any()


@pytest.mark.parametrize("stain", [PALE_IHC, ((0.012,) * 3, (0.03,) * 3), STAINS["Alcian blue"]])
def test_a_core_keeps_its_mask_whatever_its_neighbors(stain):
    core, others = stroke((80, 150), (80, 150), 110), stroke((240, 80), (320, 220), 110)
    masks = [
        detect_tissue(scanned(section(stain, core) + beside), 8)[:, :160]
        for beside in (0, section(where=others), 3 * section(where=others), ink(PENS["blue"], others))
    ]
    assert all((mask != masks[0]).sum() < 0.005 * core.sum() for mask in masks)
    assert masks[0].sum() == pytest.approx(core.sum(), rel=0.03)


def test_fat_with_only_scraps_of_its_walls_is_tissue_but_dust_is_not():
    rng = np.random.default_rng(0)
    scraps = (rng.random(SHAPE) < np.where(only(SECTION), 0.04, 0.002))[..., None]
    tissue = detect_tissue(scanned(0.05 * scraps), 8)
    assert tissue[SECTION].mean() > 0.9
    assert tissue[~only(SECTION)].mean() < 0.03
