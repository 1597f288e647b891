import numpy as np
import pytest

from gpuroi.models.fitting.holdout import logistic, unbiased_cut


def scored(prevalence, count=40_000):
    rng = np.random.default_rng(0)
    tumor = rng.random(count) < prevalence
    return rng.normal(2.0 * tumor - 1, 2**0.5), tumor, logistic(rng.normal(size=count))


@pytest.mark.parametrize("prevalence", [0.03, 0.3, 0.8])
def test_many_patients_give_the_labelled_area(prevalence):
    score, tumor, weight = scored(prevalence)
    called = score >= unbiased_cut(score, tumor, weight, 200)
    assert (weight @ called) / (weight @ tumor) == pytest.approx(1, abs=0.07)


def test_few_patients_move_the_cut_only_for_strong_evidence():
    score, tumor, weight = scored(0.5)
    assert unbiased_cut(score + 0.4, tumor, weight, 8) == pytest.approx(0, abs=0.01)
    assert unbiased_cut(*scored(0.03), 8) > 1


def test_a_gap_between_the_classes_is_cut_inside():
    tumor = np.arange(1000) < 300
    score = np.where(tumor, 9, 3) + np.linspace(0.5, -0.5, 1000)
    np.testing.assert_array_equal(score >= unbiased_cut(score, tumor, np.ones(1000), 50), tumor)
