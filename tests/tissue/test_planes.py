import numpy as np
import pytest
from scipy import ndimage

from gpuroi.tissue.planes import dilated, eroded, pieces, pieces_where, widened


@pytest.mark.parametrize("radius_px", [0, 3, 20, 21, 39, 70])
@pytest.mark.parametrize("width", [170, 128, 189])
def test_dilating_takes_the_pixels_within_a_disc_or_a_square(radius_px, width):
    mask = np.random.default_rng(radius_px).random((150, width)) < 3e-4
    mask[40, 0] = mask[120, -1] = True
    offsets = np.moveaxis(np.indices(mask.shape), 0, -1)[:, :, None] - np.argwhere(mask)
    expected = np.linalg.norm(offsets, axis=-1).min(axis=-1) <= radius_px + 0.5
    np.testing.assert_array_equal(dilated(mask, radius_px), expected)
    np.testing.assert_array_equal(eroded(~mask, radius_px), ~expected)
    np.testing.assert_array_equal(
        widened(mask, radius_px), abs(offsets).max(axis=-1).min(axis=-1) <= radius_px
    )
    assert not dilated(np.zeros_like(mask), radius_px).any()


@pytest.mark.parametrize("share", [0.1, 0.4, 0.9])
def test_pieces_are_8_connected(share):
    mask, other = np.random.default_rng(0).random((2, 60, 70)) < share
    labels, count = ndimage.label(mask, np.ones((3, 3)))
    found = np.zeros_like(labels)
    for label, (window, piece) in enumerate(pieces(mask, margin_px=2), 1):
        found[window] += label * piece
    np.testing.assert_array_equal(found, labels)
    areas, counts = (ndimage.sum_labels(each, labels, range(count + 1)) for each in (mask, other))
    expected = mask & (counts > share * areas)[labels]
    np.testing.assert_array_equal(pieces_where(mask, lambda a, c: c > share * a, other), expected)
