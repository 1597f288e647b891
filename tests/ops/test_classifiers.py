import numpy as np
from sklearn.ensemble import RandomForestClassifier

from gpuroi.models.fitting import estimators
from gpuroi.models.mroid import FULL_VOTE, forest_arrays
from gpuroi.ops.arrays import to_host
from gpuroi.ops.classifiers import forest_scores, linear_scores


def check(place):
    rng = np.random.default_rng(0)
    descriptors = rng.integers(0, 256, (203, 768), np.uint8)
    descriptors[0] = 255
    for weights in (rng.integers(-32767, 32768, 768, np.int16), np.full(768, 32767, np.int16)):
        scores = linear_scores(place(descriptors), place(weights))
        np.testing.assert_array_equal(to_host(scores), descriptors.astype(int) @ weights)

    seen, tumor = descriptors[:100], descriptors[:100, 5] > descriptors[:100, 700]
    forest = forest_arrays(estimators.fit_by(estimators.forest, "cpu", seen, tumor, 40, 6, 2, 1))
    expected = RandomForestClassifier(40, max_depth=6, min_samples_leaf=2, random_state=1).fit(seen, tumor)
    votes = to_host(forest_scores(place(descriptors), place(forest["nodes"]), place(forest["roots"])))
    np.testing.assert_allclose(
        votes / (40 * FULL_VOTE), expected.predict_proba(descriptors)[:, 1], atol=1 / FULL_VOTE
    )


def test_scores_match_numpy_and_scikit_learn():
    check(np.asarray)


def test_cuda_scores_match_numpy_and_scikit_learn(cupy):
    check(cupy.asarray)
