"""The hot spot against a search of every group."""

import numpy as np
import pytest
import shapely

from gpuroi.measuring.ihc.hot_spot import GROUP_CELLS, ScoredNuclei
from tests.reference.hot_spot import hottest

BAND_PX = 256


def in_stored_order(xy, is_positive):
    order = np.lexsort((xy[:, 1], xy[:, 0], xy[:, 1] // BAND_PX))
    return xy[order], is_positive[order]


def found(xy, is_positive, outlines=(), scale=1.0):
    nuclei = ScoredNuclei(scale, BAND_PX)
    for band in np.unique(bands := xy[:, 1] // BAND_PX):
        nuclei.add(*xy[bands == band].T, is_positive[bands == band])
    return nuclei.hot_spots(outlines)


def layout(kind, rng):
    if kind == "lattice":  # Many nuclei are equally far from each.
        return np.mgrid[0:900:18, 0:900:18].reshape(2, -1).T
    if kind == "clusters":
        middles, spreads = rng.uniform(0, 60_000, (9, 1, 2)), rng.uniform(30, 600, (9, 1, 1))
        return np.unique(
            abs(middles + spreads * rng.normal(size=(9, 260, 2))).reshape(-1, 2).astype(int), axis=0
        )
    return np.unique(rng.integers(0, (40, 30_000) if kind == "strip" else 1500, (2500, 2)), axis=0)


@pytest.mark.parametrize("kind", ["even", "lattice", "clusters", "strip"])
@pytest.mark.parametrize("share", [0.3, 0, 0.01, 0.97, 1, "rising"])
def test_it_equals_a_search_of_every_group(kind, share):
    xy = layout(kind, rng := np.random.default_rng(len(kind)))
    chance = xy[:, 1] / xy[:, 1].max() if share == "rising" else share
    xy, is_positive = in_stored_order(xy, rng.random(len(xy)) < chance)
    center, positives, radius = hottest(xy, is_positive, GROUP_CELLS)
    x, y = 2 * xy[center] + 1
    expected = {"percent_positive": positives / 5, "cells": 500, "x": x, "y": y, "radius_px": 2 * radius}
    assert found(xy, is_positive, scale=2.0) == [pytest.approx(expected, abs=0.006)]


def test_a_region_s_group_stays_within_it_and_too_few_nuclei_have_none():
    xy = layout("even", rng := np.random.default_rng(0))
    xy, is_positive = in_stored_order(xy, rng.random(len(xy)) < np.where(xy[:, 0] < 700, 0.9, 0.1))
    outlines = [shapely.box(700, 200, 1500, 1400), shapely.box(0, 0, 300, 300), shapely.box(0, 9000, 9, 9999)]
    whole, right, small, empty = found(xy, is_positive, outlines)
    is_inside = shapely.contains_xy(outlines[0], *(xy + 0.5).T)
    assert right["percent_positive"] == hottest(xy[is_inside], is_positive[is_inside], 500)[1] / 5 < 20
    assert whole["percent_positive"] > 90 and small is empty is None
