import re

import numpy as np
import pytest

from gpuroi.models.fitting import estimators, holdout
from gpuroi.models.fitting.network import fit_network
from gpuroi.models.fitting.sampling import choose_samples


def test_no_group_is_split_between_folds():
    rng, groups = np.random.default_rng(0), [f"patient {index // 2}" for index in range(20)]
    window = rng.integers(20, size=900)
    folds = holdout.split_folds(groups, window, rng.integers(999, size=(900, 2)), rng.random(900) < 0.3, 4, 0)
    assert (folds.split, set(folds.of_sample)) == ("groups", {0, 1, 2, 3})
    assert all(len(set(folds.of_sample[window // 2 == patient])) == 1 for patient in range(10))


def test_blocks_are_held_out_where_one_group_has_all_the_tumor():
    window, position = np.arange(200) % 2, np.random.default_rng(0).integers(999, size=(200, 2))
    assert holdout.split_folds("ab", window, position, window == 1, 4, 0).split.startswith("blocks")


def test_calibration_recovers_the_true_line_and_follows_the_weights():
    rng = np.random.default_rng(0)
    score = rng.normal(size=40_000)
    tumor = rng.random(len(score)) < holdout.logistic(2 * score - 1)
    assert holdout.calibrate(score, tumor, np.ones(len(score))) == pytest.approx((2, -1), abs=0.08)
    assert holdout.calibrate(score, tumor, np.where(tumor, np.e, 1)) == pytest.approx((2, 0), abs=0.08)


def test_the_threshold_lies_midway_between_separate_classes():
    probability, tumor = np.array([0.1, 0.2, 0.6, 0.9]), np.array([False, False, True, True])
    assert holdout.best_threshold(probability, tumor, np.ones(4)) == pytest.approx(0.4, abs=0.01)


def test_the_network_learns_what_no_line_can():
    points = np.random.default_rng(0).normal(size=(60_000, 2)).astype(np.float32)
    target = points[:, 0] * points[:, 1] > 0
    network = fit_network(points.__getitem__, target, np.ones(len(points)), 32, 1.0, 0)
    assert ((network.score(points) > 0) == target).mean() > 0.95


def test_a_small_outline_is_sampled_whole_and_the_weights_keep_the_prevalence():
    tallies = np.tile([256, 0, 0], (4000, 1))
    tallies[:6], tallies[6] = (0, 256, 7), (0, 3, 8)
    samples = choose_samples(tallies, np.full(4000, 256), 200, np.random.default_rng(0))
    tumor = samples.tumor_share > 0.5
    assert sorted(samples.slots[tumor]) == list(range(7))
    assert (samples.weight[tumor].sum(), samples.weight[~tumor].sum()) == pytest.approx((1539, 3993 * 256))
    assert samples.emphasis[tumor].min() > 5 * samples.emphasis[~tumor].max()


@pytest.mark.parametrize("source", ["raise RuntimeError('no driver')", "import os; os._exit(139)"])
def test_a_cuml_that_cannot_run_starts_only_for_a_large_fit_and_gives_way(
    tmp_path, monkeypatch, source, caplog
):
    (tmp_path / "cuml").mkdir()
    (tmp_path / "cuml/__init__.py").touch()
    (tmp_path / "cuml/cluster.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    estimators.stop_cuml()
    points = np.random.default_rng(0).normal(size=(estimators.LEAST_SAMPLES_FOR_CUML, 2))
    estimators.fit_kmeans(points[1:], 3, "cuda", 0)
    assert not caplog.text
    for _ in range(2):
        np.testing.assert_equal(*(estimators.fit_kmeans(points, 3, device, 0) for device in ("cuda", "cpu")))
    assert (
        len(
            re.findall(
                r"cuML cannot be used \((RuntimeError: no driver|it crashed its process.*)\)", caplog.text
            )
        )
        == 1
    )
    estimators.stop_cuml()


def test_the_cuml_process_returns_results():
    assert estimators.call_cuml(divmod, 7, 2) == (3, 1)
    estimators.stop_cuml()
