import numpy as np
import pytest

from gpuroi.errors import UsageError
from gpuroi.measuring.ihc.scores import GradeCounts, allred, counts_by, grades_of, scores_of
from gpuroi.settings.ihc import IhcOptions

CUTS = (0.2, 0.4, 0.6)
SCORE_NAMES = {
    "nuclear": ("percent_positive", "h_score", "allred", "mean_density"),
    "area": ("positive_area_fraction", "mean_density"),
}


def test_a_density_on_a_cut_has_the_higher_grade():
    dab = np.array([0, 199, 200, 399, 400, 599, 600, 65535], np.uint16)
    assert grades_of(dab, CUTS).tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


def test_scores_of_known_counts():
    counts = GradeCounts.of(np.repeat([50, 300, 500, 900], [40, 10, 20, 30]), CUTS)
    nuclear, area = scores_of(counts, "nuclear"), scores_of(counts + counts + counts, "area")
    assert [nuclear[name] for name in SCORE_NAMES["nuclear"]] == [60, 140, 6, 0.42]
    assert (nuclear["positive"], nuclear["negative"], nuclear["note"]) == (60, 40, None)
    assert (area["positive_area_fraction"], area["mean_density"]) == (0.6, 0.42)
    assert GradeCounts.from_scores(nuclear) == counts


@pytest.mark.parametrize(
    ("positive", "proportion"), [(2, 1), (3, 2), (30, 2), (31, 3), (100, 3), (101, 4), (200, 4), (201, 5)]
)
def test_allred_proportions(positive, proportion):
    assert allred(GradeCounts(300 - positive, weak=positive)) == proportion + 1
    assert allred(GradeCounts(300 - positive, strong=positive)) == proportion + 3


@pytest.mark.parametrize(("positive", "score"), [(0, 0), (4, 0), (5, 4)])
def test_allred_is_zero_under_half_a_percent(positive, score):
    assert allred(GradeCounts(1000 - positive, strong=positive)) == score


@pytest.mark.parametrize(
    ("grades", "intensity"), [((35, 65, 0), 1), ((33, 67, 0), 2), ((0, 67, 33), 2), ((0, 66, 34), 3)]
)
def test_allred_s_intensity_steps_at_five_and_seven_thirds(grades, intensity):
    assert allred(GradeCounts(0, *grades)) == 5 + intensity


def test_a_few_unsettled_cells_keep_the_score_and_pool_with_their_counts():
    few, many = GradeCounts(90, 10, unsettled=2), GradeCounts(90, 10, unsettled=40)
    assert scores_of(few, "nuclear")["percent_positive"] == 10
    pooled = few + GradeCounts.from_scores(scores_of(many, "nuclear"))
    assert scores_of(pooled, "nuclear")["percent_positive"] is None


@pytest.mark.parametrize(("mode", "words"), [("nuclear", "too few cells"), ("area", "too little area")])
@pytest.mark.parametrize("counts", [GradeCounts(), GradeCounts(9, 10)])
def test_too_few_give_no_score_and_say_so(mode, words, counts):
    scores = scores_of(counts, mode)
    assert {scores[name] for name in SCORE_NAMES[mode]} == {None}
    assert words in scores["note"] and GradeCounts.from_scores(scores) == counts


def test_groups_pool_to_the_whole():
    rng = np.random.default_rng(0)
    groups, dab = rng.integers(0, 99, 5000, np.uint8), rng.integers(0, 900, 5000, np.uint16)
    counts = counts_by(groups, 100, dab, CUTS)
    assert counts[98] == GradeCounts.of(dab[groups == 98], CUTS) and counts[99] == GradeCounts()
    assert sum(counts, GradeCounts()) == GradeCounts.of(dab, CUTS)


@pytest.mark.parametrize("cuts", [0.2, (0.2, 0.4), (0.4, 0.2, 0.6), (0.2, 0.2, 0.6), (20, 40, 60), "0.2"])
def test_wrong_cuts_are_refused(cuts):
    with pytest.raises(UsageError, match=r"dab.cuts"):
        IhcOptions("nuclear", dab_cuts=cuts)


def test_only_the_cell_size_changes_what_is_stored():
    stored = IhcOptions("nuclear").pixel_settings
    assert IhcOptions("nuclear", dab_cuts=[0.1, 0.5, 0.9]).pixel_settings == stored
    assert IhcOptions("nuclear", cell_size=6).pixel_settings != stored


def test_the_default_cuts_are_fixed_and_giving_them_is_the_same_setting():
    assert IhcOptions("nuclear").scoring == IhcOptions("nuclear", dab_cuts=[0.15, 0.4, 0.6]).scoring
