"""The figures of published worked examples, and whether the intervals hold."""

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from gpuroi.measuring.agreement import agreement, bias_and_limits, icc, kappa, share_of

# Bland and Altman (1986): peak flow by the large Wright meter and by the small one.
LARGE = [494, 395, 516, 434, 476, 557, 413, 442, 650, 433, 417, 656, 267, 478, 178, 423, 427]
SMALL = [512, 430, 520, 428, 500, 600, 364, 380, 658, 445, 432, 626, 260, 477, 259, 350, 451]


def numbers(figure):
    return figure["estimate"], figure["low"], figure["high"]


def test_bland_and_altman_s_peak_flow_meters():
    bias, lower, upper = map(numbers, bias_and_limits(np.subtract(LARGE, SMALL)))
    assert bias == pytest.approx((-2.1, -22.0, 17.8), abs=0.05)
    assert (lower[0], upper[0]) == pytest.approx((-78.1, 73.9), abs=0.05)
    # The paper rounds 1.96 to 2, so its intervals have the same width around other middles.
    assert lower[2] - lower[1] == pytest.approx(114.3 - 45.1, abs=0.2)
    assert upper[2] - upper[1] == pytest.approx(110.1 - 40.9, abs=0.2)


def test_shrout_and_fleiss_s_four_judges():
    """The interval is the one that `icc` in R's irr prints."""
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert numbers(icc(np.array(ratings))) == pytest.approx((0.290, 0.019, 0.761), abs=0.0005)


@pytest.mark.parametrize(
    ("costs", "published"), [(1 - np.eye(3), 0.492), ([[0, 1, 3], [1, 0, 6], [3, 6, 0]], 0.348)]
)
def test_cohen_s_diagnoses_of_1968(costs, published):
    """As the help of `cohen.kappa` in R's psych quotes them."""
    counts = np.array([[88, 14, 18], [10, 40, 10], [2, 6, 12]])
    assert kappa(counts, np.array(costs))["estimate"] == pytest.approx(published, abs=0.0005)


@pytest.mark.parametrize(
    ("costs", "printed"),
    [
        (1 - np.eye(3), (0.4842, 0.2137, 0.7547)),
        ([[0, 1, 2], [1, 0, 1], [2, 1, 0]], (0.4701, 0.1845, 0.7558)),
    ],
)
def test_kappa_s_interval_is_the_one_that_sas_prints(costs, printed):
    """As test_inter_rater.py of statsmodels quotes it."""
    counts = np.array([[0, 4, 1], [0, 8, 0], [0, 1, 5]])
    assert numbers(kappa(counts, np.array(costs))) == pytest.approx(printed, abs=0.0001)


def test_newcombe_s_example_of_wilson_s_interval():
    assert numbers(share_of(81, 263))[1:] == pytest.approx((0.2553, 0.3662), abs=0.0001)


def test_weights_go_by_the_grades_distance_though_some_are_never_given():
    graded = np.random.default_rng(0).choice([0, 2, 3, 8], (40, 2))
    figures = agreement(graded, graded, np.arange(40))
    for name, weights in (("kappa", "quadratic"), ("linear_kappa", "linear")):
        expected = cohen_kappa_score(*graded.T, labels=range(9), weights=weights)
        assert figures[name]["estimate"] == pytest.approx(expected, abs=1e-6)


def test_a_few_pairs_that_all_agree_prove_little_and_equal_values_nothing():
    few, many = (kappa(count * np.eye(2), 1 - np.eye(2)) for count in (3, 100))
    assert few["estimate"] == 1 and few["low"] < 0.2 and many["low"] > 0.95
    figures = agreement(np.ones((5, 2)), np.ones((5, 2)), np.arange(5))
    assert (figures["icc"], figures["kappa"], numbers(figures["bias"])) == (None, None, (0, 0, 0))


def test_the_icc_s_interval_holds_the_truth_for_two_readers():
    rng, truth = np.random.default_rng(0), 9 / (9 + 1)
    found = [icc(rng.normal(0, 3, (20, 1)) + rng.normal(0, 1, (20, 2))) for _ in range(500)]
    assert 0.92 < np.mean([own["low"] < truth < own["high"] for own in found]) < 0.98


def test_more_cores_of_the_same_patients_do_not_narrow_an_interval():
    values = np.random.default_rng(0).normal(50, 10, (20, 2))
    once = agreement(values, None, np.arange(20))["bias"]
    again = agreement(np.tile(values, (9, 1)), None, np.tile(np.arange(20), 9))["bias"]
    assert again["high"] - again["low"] == pytest.approx(once["high"] - once["low"], rel=0.2)
