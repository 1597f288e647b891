"""What a worker keeps of one labelled window."""

from typing import NamedTuple

import numpy as np

from gpuroi.methods.base import LabelledWindow
from gpuroi.methods.fitting.sampling import Samples, choose_samples
from gpuroi.methods.risp.features import Features, extract
from gpuroi.methods.risp.layout import window_taps
from gpuroi.ops.arrays import Device, HostArray, array_module, to_device, to_host
from gpuroi.ops.descriptor import Superpixels
from gpuroi.ops.pool import interpolate, pool
from gpuroi.ops.restain import Restaining, restain
from gpuroi.ops.tally import tally
from gpuroi.ops.texture import BINS, PATTERN_BINS
from gpuroi.settings.risp import RispSettings

_SAMPLES_PER_VIEW = 125
TEXTURE_STEPS = 2
"""Pooled texture is kept as uint8, at this many steps for each of a cell's."""


class View(NamedTuple):
    """The window as it is, or restained. Each has samples of its own."""

    samples: Samples
    superpixels: Superpixels
    texture: HostArray
    """uint8 (samples, windows * bins)."""


class Observation(NamedTuple):
    views: list[View]
    """The first is the window as it is."""
    features: Features | None


def texture_bins(settings: RispSettings) -> HostArray:
    return PATTERN_BINS if settings.texture == "patterns" else np.arange(BINS)


def pooled_texture(features: Features, settings: RispSettings, slots: HostArray) -> HostArray:
    if features.texture is None:
        return np.empty((len(slots), 0), np.uint8)
    xp = array_module(features.texture)
    points = features.texture_points()[xp.asarray(slots)]
    grid = features.texture.astype(np.int32)
    grid *= TEXTURE_STEPS * 16
    windows = (
        to_host(interpolate(pool(grid, xp.asarray(taps), features.sampled_in_texture), points))
        for taps in window_taps(settings)
    )
    return np.hstack([(values[:, texture_bins(settings)] + 8 >> 4).astype(np.uint8) for values in windows])


def observe(
    window: LabelledWindow, settings: RispSettings, count: int, device: Device, replayable: bool
) -> Observation:
    rng = np.random.default_rng(window.seed)
    rgb = to_device(np.ascontiguousarray(window.rgb), device)
    original = extract(rgb, window.core, settings)
    outlines = np.zeros(window.truth.shape, np.int32) if window.outlines is None else window.outlines
    truth, ids = (to_device(np.ascontiguousarray(plane), device) for plane in (window.truth, outlines))
    grid = original.label_grid
    tallies = to_host(tally(original.labels, original.core_in_labels, truth, ids, grid.width * grid.height))
    tallies = tallies.reshape(*grid.shape, -1)[original.described_labels].reshape(-1, tallies.shape[1])

    # The fewer the images, the larger their share of the samples, and the more they gain from copies.
    copies = min(settings.restainings, max(count // _SAMPLES_PER_VIEW - 1, 2), count - 1)

    def view_of(features: Features) -> View:
        superpixels = Superpixels(*map(to_host, features.superpixels))
        samples = choose_samples(
            tallies, superpixels.area.ravel(), -(-count // (1 + copies)), window.original_outlines, rng
        )
        samples = samples._replace(weight=samples.weight * window.weight)
        return View(samples, superpixels, pooled_texture(features, settings, samples.slots))

    views = [view_of(original)]
    for _ in range(copies):
        views.append(
            view_of(extract(restain(rgb, Restaining.drawn(rng)), window.core, settings, original.labels))
        )
    return Observation(views, original.on_host() if replayable else None)
