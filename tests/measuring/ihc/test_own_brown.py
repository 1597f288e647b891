"""Each way in which brown can be another's, or a nucleus be missed, on drawn pixels."""

import numpy as np
import pytest

from gpuroi.box import Box
from gpuroi.measuring.ihc.calibration import IhcCalibration
from gpuroi.measuring.ihc.own_brown import judged
from gpuroi.measuring.ihc.scores import GradeCounts, scores_of
from gpuroi.settings.ihc import DEFAULT_CUTS
from tests.drawn_nuclei import BLACK, FAST_RED, GLASS, GREEN, HEMATOXYLIN, drawn_nuclei, dyed, granules

SIDE_PX = 256
BOX = Box(0, 0, SIDE_PX, SIDE_PX)
RIM = 0.5 * np.exp(-np.arange(-16, SIDE_PX - 16).clip(0) / 30)[:, None]
LYMPHOCYTES = {"dab": (0,), "radii_px": (5.5, 7), "counterstain": 0.6}
OVERLAYS = {
    "a faint background": lambda rgb: dyed(rgb, 0.15),
    "a deep background": lambda rgb: dyed(rgb, 0.3),
    "a rim": lambda rgb: dyed(rgb, RIM),
    "carbon": lambda rgb: dyed(rgb, 1.5 * granules(SIDE_PX, clumps=10), BLACK),
    "dim light": lambda rgb: dyed(rgb, 0.25, BLACK),
    "red cytoplasm": lambda rgb: dyed(rgb, 0.4, FAST_RED),
}


def drawn(**look):
    return drawn_nuclei(SIDE_PX, **{"grain": 0.05} | look)


def cell_scores(rgb, mode="nuclear"):
    cells = judged(IhcCalibration(mode, 1, 0.5, GLASS).cells(rgb, BOX, BOX), mode)
    return scores_of(GradeCounts.of(cells["dab"], DEFAULT_CUTS, cells["unsettled"]), mode)


def area_scores(rgb):
    samples = IhcCalibration("area", 1, 0.5, GLASS).samples(rgb, BOX, BOX)[1]
    return scores_of(GradeCounts.of((samples[samples > 0] - 1) * np.uint16(10), DEFAULT_CUTS), "area")


def assert_scores_are_true(rgb, dab):
    found, true = cell_scores(rgb), scores_of(GradeCounts.of(1000 * dab, DEFAULT_CUTS), "nuclear")
    assert found["percent_positive"] == pytest.approx(true["percent_positive"], abs=3)
    assert found["h_score"] == pytest.approx(true["h_score"], abs=8)
    assert found["positive"] + found["negative"] == pytest.approx(len(dab), rel=0.1)


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_what_lies_over_the_tissue_makes_no_nucleus_positive_and_hides_none(overlay):
    assert cell_scores(OVERLAYS[overlay](drawn(dab=(0,)).rgb))["percent_positive"] < 1
    mixed = drawn()
    assert_scores_are_true(OVERLAYS[overlay](mixed.rgb), mixed.dab)


@pytest.mark.parametrize("brown", [{"brown_cytoplasm": 0.3}, {"membranes": (0, 0.6, 0.6)}], ids=str)
def test_brown_cytoplasm_and_membranes_are_not_the_nucleus_s(brown):
    assert cell_scores(drawn(dab=(0,), gap_px=6, **brown).rgb)["percent_positive"] < 1
    mixed = drawn(dab=(0, 0.5, 0.8), gap_px=6, **brown)
    assert_scores_are_true(mixed.rgb, mixed.dab)


@pytest.mark.parametrize("dye", [FAST_RED, GREEN], ids=["red", "green"])
def test_nuclei_with_another_chromogen_are_negative(dye):
    brown, other = drawn(dab=(0, 0.7)), drawn(dab=(0, 0.7), dyes=(HEMATOXYLIN, dye))
    rgb = np.hstack([brown.rgb[:, :128], other.rgb[:, 128:]])
    assert_scores_are_true(rgb, brown.dab * (brown.middles[:, 0] < 128))


@pytest.mark.parametrize(
    "look",
    [
        {"radii_px": (17, 20), "stretches": (1, 1.1)},
        {"radii_px": (5, 20)},
        {"radii_px": (7, 9), "stretches": (1.8, 2.1), "gap_px": 10},
        {"radii_px": (5, 6), "pitch_px": 13, "counterstain": 0.7, "dab": (0, 0, 0, 0.7)},
        {"radii_px": (5.5, 6), "pitch_px": 13, "dab": (0, 0.5, 0.7, 0.9)},
        {"dab": (0, 0.22, 1.2, 1.4)},
    ],
    ids=["large", "of all sizes", "long", "packed", "packed and mostly brown", "weak among strong"],
)
def test_nuclei_of_every_size_and_shape_are_scored(look):
    own = drawn(**look)
    assert_scores_are_true(own.rgb, own.dab)


def with_a_web(own, width_px):
    """Membranes midway between the nuclei."""
    rng, (y, x) = np.random.default_rng(0), np.indices((SIDE_PX, SIDE_PX))
    apart = np.sort(np.hypot(x[..., None] - own.middles[:, 0], y[..., None] - own.middles[:, 1]))
    web = np.exp(-(((apart[..., 1] - apart[..., 0]) / width_px) ** 2))
    return dyed(own.rgb, 0.1 + web * rng.uniform(0.5, 0.9, web.shape))


@pytest.mark.parametrize(("width_px", "gap_px"), [(2.5, 10), (3, 5), (4, 22), (6, 12)])
def test_no_web_of_membranes_makes_positive_nuclei(width_px, gap_px):
    rgb = with_a_web(drawn(dab=(0,), counterstain=0.3, radii_px=(7, 9), gap_px=gap_px), width_px)
    assert (cell_scores(rgb)["percent_positive"] or 0) < 1


def test_membranes_far_from_their_nuclei_give_no_score_of_cells():
    scores = cell_scores(with_a_web(drawn(dab=(0,), radii_px=(8, 11), gap_px=22), 4), "cell")
    assert scores["percent_positive"] is None and "--ihc area" in scores["note"]


def test_ink_that_is_brownish_in_places_is_not_positive():
    ink = 0.6 * granules(SIDE_PX, clumps=150)
    burned = dyed(
        dyed(drawn(dab=(0,), gap_px=20).rgb, ink, BLACK), 0.3 * ink * (np.arange(SIDE_PX) % 64 < 16)
    )
    assert area_scores(burned)["positive_area_fraction"] < 0.01
    assert (cell_scores(burned)["percent_positive"] or 0) < 1


def test_a_web_of_membranes_has_no_nuclear_score_and_says_why():
    rgb = with_a_web(drawn(dab=(0,), counterstain=0.12, cytoplasm=0.02, radii_px=(4, 5), gap_px=9), 5)
    scores = cell_scores(rgb)
    assert scores["percent_positive"] is scores["h_score"] is scores["allred"] is None
    assert "membranes" in scores["note"] and "--ihc area" in scores["note"]
    assert area_scores(rgb)["positive_area_fraction"] > 0.4


@pytest.mark.parametrize(
    "look",
    [
        {"membranes": (0, 0, 0.6), "gap_px": 10},
        {"membranes": (0, 0, 0.7), "pitch_px": 17},
        {"membranes": (0, 0.7, 0.7, 0.7), "pitch_px": 17},
        {"membranes": (0, 0.5), "membrane_px": 6, "gap_px": 14},
        {"membranes": (0,), "dab": (0, 0.7), "gap_px": 4},
    ],
    ids=["apart", "packed", "packed and mostly brown", "in cytoplasm", "brown nuclei only"],
)
def test_cells_are_counted_by_the_brown_around_their_nuclei(look):
    own = drawn(**LYMPHOCYTES | look)
    true_percent = 100 * np.mean(own.membranes > 0)
    assert cell_scores(own.rgb, "cell")["percent_positive"] == pytest.approx(true_percent, abs=3)


@pytest.mark.parametrize("overlay", ["a faint background", "carbon"])
def test_cells_are_not_positive_for_what_lies_over_them(overlay):
    rgb = OVERLAYS[overlay](drawn(**LYMPHOCYTES, gap_px=8).rgb)
    assert cell_scores(rgb, "cell")["percent_positive"] < 1


def test_cells_under_an_even_deep_brown_have_no_score():
    scores = cell_scores(dyed(drawn(**LYMPHOCYTES, gap_px=8).rgb, 0.3), "cell")
    assert scores["percent_positive"] is None and "background" in scores["note"]


@pytest.mark.parametrize(
    ("dye", "amount"), [(BLACK, 0.5), (BLACK, 3), (GREEN, 0.8), (FAST_RED, 0.8)], ids=str
)
def test_pigment_and_ink_are_no_positive_area(dye, amount):
    rgb = dyed(drawn(dab=(0,)).rgb, amount * granules(SIDE_PX, clumps=80), dye)
    assert area_scores(rgb)["positive_area_fraction"] < 0.01


def test_lumens_are_no_part_of_the_area():
    rgb = drawn(brown_cytoplasm=0.4, dab=(0.4,)).rgb
    rgb[60:200, 60:200] = GLASS
    assert area_scores(rgb)["positive_area_fraction"] > 0.97


def test_dab_that_is_black_with_strength_stays_positive():
    strong, moderate = (area_scores(drawn(dab=(dab,), membranes=(1.3,), gap_px=8).rgb) for dab in (6, 1))
    assert strong["positive_area_fraction"] == pytest.approx(moderate["positive_area_fraction"], abs=0.03)
