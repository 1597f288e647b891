import numpy as np
import pytest

from gpuroi.jobs.suggest.learning import called_unseen
from gpuroi.models.answers.classifier import Classifier, Placed, Start, Taught
from gpuroi.models.answers.score import estimated
from gpuroi.models.score import Estimate, Score, advice, as_held_out, from_held_out, score_lines


def placed(vectors):
    return Placed(
        np.repeat(vectors[:, None], 4, axis=1).astype(np.float32),
        *np.zeros((2, len(vectors), 4, 0), np.uint8),
        np.zeros(len(vectors), int),
    )


def test_a_square_is_never_scored_by_a_fit_that_learned_from_it():
    rng = np.random.default_rng(0)
    squares, is_tumor = placed(rng.normal(0, 0.4, (120, 24))), rng.random(120) < 0.5
    scored = np.arange(60)

    def classifier(is_tumor):
        labels = np.where(is_tumor, "Tumor", "Stroma").astype(object)
        return Classifier(Taught.of(squares, labels, np.ones(120)), "Tumor", Start())

    def unseen(fitted):
        return called_unseen(fitted, squares.take(scored), scored[:, None], squares)

    called = unseen(fitted := classifier(is_tumor))
    # The answers are noise, which the fit knows by heart.
    assert np.mean((fitted.logits(squares)[:, 0] > 0) == is_tumor) > 0.95
    assert np.mean(called == is_tumor[scored]) < 0.65
    is_tumor[7] ^= True
    assert unseen(classifier(is_tumor))[7] == called[7]


@pytest.mark.parametrize(("squares", "false", "missed"), [(20, 0.02, 0.05), (80, 0.2, 0.05)])
def test_the_intervals_hold_the_truth(squares, false, missed):
    rng, held = np.random.default_rng(0), []
    accuracy, ratio = 1 - 0.6 * false - 0.4 * missed, (0.4 * (1 - missed) + 0.6 * false) / 0.4
    for _ in range(40):
        truth = rng.random(squares) < 0.4
        called = truth ^ (rng.random(squares) < np.where(truth, missed, false))
        score = estimated(called * 1.0, truth * 1.0, np.ones(squares))
        bias = score.area_ratio or Estimate(1, 0, np.inf)
        held.append([score.accuracy.low <= accuracy <= score.accuracy.high, bias.low <= ratio <= bias.high])
    assert np.mean(held, axis=0).min() >= 0.85


def test_unsure_and_unevenly_drawn_squares_widen_the_interval():
    truth, even = np.tile([1.0, 0], 20), np.ones(40)
    sure = estimated(truth, truth, even)
    assert sure.accuracy.value == sure.area_ratio.value == 1
    assert 0.85 < sure.accuracy.low < 0.95
    assert (
        estimated(truth, np.where(np.arange(40) < 12, np.nan, truth), even).accuracy.low < sure.accuracy.low
    )
    assert estimated(truth, truth, np.repeat([1, 20], [34, 6])).accuracy.low < sure.accuracy.low


def test_too_few_squares_give_no_number():
    assert estimated(np.ones(7), np.ones(7), np.ones(7)) is None
    assert estimated(np.zeros(30), np.zeros(30), np.ones(30)).area_ratio is None


def test_a_score_is_stored_and_put_in_words():
    score = Score(40, 5, Estimate(0.9, 0.8, 0.95), Estimate(1.3, 1.1, 1.6))
    assert from_held_out(as_held_out(score)) == score
    assert from_held_out(as_held_out(None)) is None
    assert "90% (95%: 80% to 95%)" in score_lines(score)[1]
    assert "too large" in score_lines(score)[-1]


def test_the_advice_follows_the_intervals():
    def advised(accuracy, ratio):
        return advice(Score(10, 0, Estimate(*accuracy), Estimate(*ratio), baseline=0.74))

    assert advised((0.92, 0.8, 0.97), (1.1, 0.89, 1.39)) == (
        "The true area may be 28% smaller or 12% larger. About 150 more answers would halve that."
    )
    assert "no better than calling nothing tumor" in advised((0.65, 0.41, 0.83), (1.1, 0.89, 1.39))
    assert "too small: the true one is 25% to 100% larger" in advised((0.92, 0.8, 0.97), (0.6, 0.5, 0.8))


def test_the_accuracy_stands_beside_that_of_calling_nothing_tumor():
    truth = np.tile([1.0, 0, 0, 0], 10)
    assert "Calling nothing tumor gets 75%" in score_lines(estimated(truth, truth, np.ones(40)))[1]
