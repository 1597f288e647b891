"""Which kernels a GPU uses. test_convolve.py and test_dense.py compare them with the references."""

from functools import partial
from unittest import mock

import numpy as np
import pytest

from gpuroi.ops.convolve import convolve, stem
from gpuroi.ops.cuda import trials
from gpuroi.ops.cuda.launch import launch
from gpuroi.ops.dense import dense
from tests.ops.test_convolve import drawn_filters, with_filters
from tests.parity import assert_both_give


@pytest.fixture
def launched(cupy, monkeypatch):
    """The launches on tensor cores, of a GPU that has not been tried yet."""
    if int(cupy.cuda.Device().compute_capability) < trials.TENSOR_CORE_CAPABILITY:
        pytest.skip("this GPU has none")
    monkeypatch.setattr(trials, "verdicts", {})
    on_tensor_cores = mock.Mock(wraps=partial(launch, "tensor_cores"))

    def noted(operation, *arguments):
        (on_tensor_cores if operation == "tensor_cores" else partial(launch, operation))(*arguments)

    for module in ("convolve", "dense"):
        monkeypatch.setattr(f"gpuroi.ops.{module}.launch", noted)
    return on_tensor_cores


def assert_all_equal_the_cpus(cupy):
    rng = np.random.default_rng(0)
    rgb, values = rng.integers(0, 256, (67, 131, 3), np.uint8), rng.integers(0, 128, (35, 9, 128), np.int8)
    first, second = drawn_filters(rng, 7, 4, 64), drawn_filters(rng, 3, 128, 128)
    weights, added = rng.integers(-(2**15), 2**15, (48, 128), np.int16), values[::2, ::2] - np.int8(64)
    assert_both_give(stem(rgb, first), cupy, with_filters(stem, first), rgb)
    layer, strided = (2, 1, added, -128), with_filters(convolve, second)
    assert_both_give(strided(values, *layer), cupy, strided, values, *layer)
    assert_both_give(dense(values, weights), cupy, dense, values, weights)


def test_they_are_tried_once_and_then_used(cupy, launched):
    assert_all_equal_the_cpus(cupy)
    assert list(trials.verdicts.values()) == [True, True]
    launched.reset_mock()
    assert_all_equal_the_cpus(cupy)
    assert [call.args[0] for call in launched.call_args_list] == ["stem_mma", "convolve_mma", "dense_mma"]


def test_older_cards_use_dot_products(cupy, launched, monkeypatch):
    monkeypatch.setattr(trials, "TENSOR_CORE_CAPABILITY", int(cupy.cuda.Device().compute_capability) + 1)
    assert_all_equal_the_cpus(cupy)
    launched.assert_not_called()


def test_one_wrong_bit_ends_the_trust_and_changes_no_result(cupy, launched, caplog):
    def spoiled(*arguments):
        launch("tensor_cores", *arguments)
        arguments[-1].reshape(-1)[-1:] ^= 1

    launched.side_effect = spoiled
    assert_all_equal_the_cpus(cupy)
    launched.reset_mock()
    assert_all_equal_the_cpus(cupy)
    launched.assert_not_called()
    assert caplog.text.count("gave a wrong product") == 2


def test_the_trials_results_are_varied(cupy, monkeypatch):
    monkeypatch.setattr(trials, "verdicts", {})
    assert_all_equal_the_cpus(cupy)
    assert len(trials.verdicts) == 2
    for trial, *_ in trials.verdicts:
        _, counts = np.unique(trial(cupy.empty(1), False).get(), return_counts=True)
        assert len(counts) > 100
        assert counts.max() < 0.2 * counts.sum()
