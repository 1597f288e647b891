"""Scoring nuclei from decoded pixels, beside the same steps in scikit-image, on one thread.

python -m bench speed.ihc

The images are a mosaic of the Ki-67 fields and the middle of a negative core, both at 0.5 µm/px.
"""

import time

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import color, feature, filters, measure, segmentation

from bench.common import best_seconds, data_folder, print_table
from gpuroi.box import Box
from gpuroi.measuring.ihc.calibration import IhcCalibration
from gpuroi.measuring.ihc.own_brown import judged
from gpuroi.measuring.ihc.scores import GradeCounts
from gpuroi.measuring.ihc.stains import estimate_glass, lookup_tables
from gpuroi.ops.cpu.threads import set_thread_count
from gpuroi.settings.ihc import DEFAULT_CUTS, NUCLEAR

SIDE_PX, SAMPLE_PX = 1920, 888
"""The sample has as many pixels as a slide's glass is estimated from."""


def images():
    def halved(path):
        return np.asarray(Image.open(path).convert("RGB").reduce(2))

    fields = list(map(halved, sorted((data_folder() / "ki67" / "images").glob("*.png"))))
    mosaic = np.vstack([np.hstack(fields[first : first + 4]) for first in range(0, 16, 4)])
    yield "Ki-67 mosaic", np.tile(mosaic, (2, 2, 1))[:SIDE_PX, :SIDE_PX].copy()
    core = halved(data_folder() / "ihc-cores" / "negative-glands.jpg")
    start = (len(core) - SIDE_PX) // 2
    yield "negative core", core[start : start + SIDE_PX, start : start + SIDE_PX].copy()


def with_gpuroi(rgb, glass):
    box = Box.of_shape(rgb.shape)
    cells = judged(IhcCalibration(NUCLEAR, 1, 0.5, glass).cells(rgb, box, box), NUCLEAR)
    return GradeCounts.of(cells["dab"], DEFAULT_CUTS).total


def with_glass(rgb):
    lookup_tables.cache_clear()
    return with_gpuroi(rgb, estimate_glass(rgb[:SAMPLE_PX, :SAMPLE_PX]))


def with_scikit_image(rgb):
    """Deconvolution, a watershed of the distance map, and each region's center, area and mean DAB."""
    hematoxylin, dab, _ = np.moveaxis(color.separate_stains(rgb, color.hdx_from_rgb), -1, 0)
    stained = filters.gaussian(np.sqrt(hematoxylin + dab), 1.5)
    inside = stained > np.quantile(stained[::8, ::8], 0.7)
    distance = ndimage.distance_transform_edt(inside)
    peaks = feature.peak_local_max(distance, min_distance=5, threshold_abs=3)
    markers = np.zeros(inside.shape, np.int32)
    markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    labels = segmentation.watershed(-distance, markers, mask=inside)
    return len(measure.regionprops_table(labels, dab, ("centroid", "area", "intensity_mean"))["area"])


def rows():
    for name, rgb in images():
        glass, peer_ms = estimate_glass(rgb), None
        for what, score, repeats in (
            ("scikit-image", with_scikit_image, 2),
            ("gpuroi", lambda rgb, glass=glass: with_gpuroi(rgb, glass), 7),
            ("gpuroi, with the estimate of the glass", with_glass, 7),
        ):
            ms = 1e9 * best_seconds(lambda f=score, rgb=rgb: f(rgb), repeats, time.process_time) / SIDE_PX**2
            peer_ms = peer_ms or ms
            yield name, what, score(rgb), f"{ms:.1f}", f"{peer_ms / ms:.0f}"


if __name__ == "__main__":
    set_thread_count(1)
    cv2.setNumThreads(1)
    print_table(
        "Nuclear IHC on one thread", ("image", "by", "cells", "ms for a Mpx", "times as fast"), rows()
    )
