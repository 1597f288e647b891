"""What a worker keeps of one labelled window, and of the changed copies that it makes of it."""

from io import BytesIO
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpuroi.models.base import LabelledWindow
from gpuroi.models.fitting.sampling import Samples, choose_samples
from gpuroi.models.slic import magnification
from gpuroi.models.slic.features import Features, SlicRecipe, as_seen, extract, pooled_texture, recipe_for
from gpuroi.ops.arrays import Array, HostArray, to_host
from gpuroi.ops.copies import contiguous
from gpuroi.ops.descriptor import Superpixels
from gpuroi.ops.masking import CoarseMask, fill_below
from gpuroi.ops.resample import resample
from gpuroi.ops.restain import Restaining, fade_dab, restain
from gpuroi.ops.transfer import BroadcastArrays, downloaded, uploaded
from gpuroi.settings.classes import MOST_CLASSES
from gpuroi.settings.slic import SlicSettings

COUNTERSTAINS = (77, 282)
"""How much hematoxylin DAB hides differs between labs, so each copy draws it from these 256ths."""
_SAVED_SHARE = 0.6
_QUALITIES = (50, 96)
_SUBSAMPLINGS = ("4:2:0", "4:2:0", "4:2:2", "4:4:4")
_FINEST_LEVEL = 0.65
"""In working pixels. The artifacts of a still finer level are averaged away."""
_CUT_SHARE = 0.35
_GLASS_SHARE = 0.3
_GLASS_GRAIN_PX = 192
_UNKNOWN = 255
_SAMPLES_PER_VIEW = 125
_SAMPLES_PER_DRIFT = 16


def drawn_copy(window: LabelledWindow, fading: bool, rng: np.random.Generator) -> LabelledWindow:
    """The window as another lab might have cut, stained, scanned and saved it."""
    if rng.random() < _CUT_SHARE:
        window = with_glass(window, rng)
    rgb = fade_dab(window.rgb, int(rng.integers(*COUNTERSTAINS))) if fading else window.rgb
    rgb = restain(rgb, Restaining.drawn(rng))
    return window._replace(rgb=as_saved(rgb, rng) if rng.random() < _SAVED_SHARE else rgb)


def with_glass(window: LabelledWindow, rng: np.random.Generator) -> LabelledWindow:
    """Tissue of every class gets a rim, so that having one says nothing."""
    height, width = window.rgb.shape[:2]
    heights = rng.random((height // _GLASS_GRAIN_PX + 2, width // _GLASS_GRAIN_PX + 2), np.float32)
    relief = np.asarray(Image.fromarray(heights).resize((width, height), Image.Resampling.BICUBIC))
    glass = relief < np.quantile(relief[::8, ::8], _GLASS_SHARE)
    rgb, indices = window.rgb.copy(), (np.arange(side, dtype=np.int32) for side in glass.shape)
    tissue = CoarseMask(*uploaded(rgb, (~glass).view(np.uint8), *indices))
    fill_below(rgb, tissue, 1, min(int(rng.integers(230, 270)), 255))
    truth = np.where(glass[window.interior.slices], np.uint8(_UNKNOWN), window.truth)
    return window._replace(rgb=rgb, truth=truth)


def as_saved(rgb: Array, rng: np.random.Generator) -> Array:
    """As read from a level of JPEG tiles. The host encodes, so that every device gets the same pixels."""
    level = min(rng.uniform(_FINEST_LEVEL, 1.2), 1.0)
    stored = _through_jpeg(downloaded(resample(rgb, level))[0], rng)
    read = resample(uploaded(rgb, stored)[0], 1 / level)
    return contiguous(read[: rgb.shape[0], : rgb.shape[1]])


def _through_jpeg(rgb: HostArray, rng: np.random.Generator) -> HostArray:
    file, quality = BytesIO(), int(rng.integers(*_QUALITIES))
    Image.fromarray(rgb).save(file, "JPEG", quality=quality, subsampling=str(rng.choice(_SUBSAMPLINGS)))
    return np.array(Image.open(file))


class Drift(NamedTuple):
    """For a few superpixels of a window: their values once it is saved, less those before."""

    descriptor: HostArray
    texture: HostArray


class View(NamedTuple):
    """The window as it is, or restained. Each has samples of its own."""

    samples: Samples
    superpixels: Superpixels
    texture: HostArray
    """uint8 (samples, windows * bins)."""
    class_shares: HostArray
    drift: Drift | None = None


class SlicObservation(NamedTuple):
    views: list[View]
    """The first is the window as it is."""
    features: Features | None
    magnified: HostArray | None
    """What `magnification.shifts` gives."""


def _class_shares(window: LabelledWindow, features: Features) -> HostArray:
    """uint8: the share of a slot's labelled pixels that has each number of `LabelledWindow.classes`."""
    if window.classes is None:
        return np.empty((features.layout.described.area, 0), np.uint8)
    known, grid, width = window.truth <= 1, features.label_grid, MOST_CLASSES + 2
    labels = to_host(features.labels)[features.interior_in_labels.slices][known]
    # The last column is for non-tumor that may be of any class.
    columns = np.minimum(window.classes[known], width - 1)
    counts = np.bincount(labels * width + columns, minlength=grid.area * width)
    counts = counts.reshape(*grid.shape, width)[features.described_labels].reshape(-1, width)
    return np.asarray(np.rint(255 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)), np.uint8)


def _drift(view: View, saved: Features, recipe: SlicRecipe, count: int, rng: np.random.Generator) -> Drift:
    some = rng.permutation(len(view.texture))[:count]
    slots = view.samples.slots[some]
    descriptor = to_host(saved.superpixels.descriptor) - view.superpixels.descriptor
    texture = pooled_texture(saved, recipe, slots).astype(np.int16) - view.texture[some]
    return Drift(descriptor.reshape(-1, descriptor.shape[2])[slots], texture)


def observe(
    window: LabelledWindow, settings: SlicSettings, backbone: BroadcastArrays, count: int, replayable: bool
) -> SlicObservation:
    rng, rgb, recipe = np.random.default_rng(window.seed), window.rgb, recipe_for(settings)
    original = extract(seen := as_seen(rgb, settings), window.interior, settings, backbone, window.origin)
    grid, class_shares = original.label_grid, _class_shares(window, original)

    # The fewer the images, the larger their share of the samples, and the more they gain from copies.
    copies = min(settings.restainings, max(count // _SAMPLES_PER_VIEW - 1, 2), count - 1)

    def tallies_of(shown: LabelledWindow) -> HostArray:
        tallies = shown.tallies(original.labels, original.interior_in_labels, grid.area)
        return tallies.reshape(*grid.shape, -1)[original.described_labels].reshape(-1, tallies.shape[1])

    as_labelled = tallies_of(window)

    def view_of(features: Features, shown: LabelledWindow) -> View:
        tallies = as_labelled if shown.truth is window.truth else tallies_of(shown)
        superpixels = Superpixels(*downloaded(*features.superpixels))
        share = -(-count // (1 + copies))
        samples = choose_samples(tallies, superpixels.area.ravel(), share, rng)
        samples = samples._replace(weight=samples.weight * window.weight)
        texture = pooled_texture(features, recipe, samples.slots)
        return View(samples, superpixels, texture, class_shares[samples.slots])

    def of_copy(pixels: Array, quarter_turns: int = 0) -> Features:
        return extract(pixels, window.interior, settings, backbone, window.origin, original, quarter_turns)

    views = [view_of(original, window)]
    if copies and settings.hidden_units:
        saved = of_copy(as_seen(as_saved(rgb, rng), settings))
        drift = _drift(views[0], saved, recipe, -(-count // _SAMPLES_PER_DRIFT), rng)
        views[0] = views[0]._replace(drift=drift)
    for copy in range(1, copies + 1):
        changed = drawn_copy(window, settings.dab == "fade", rng)
        views.append(view_of(of_copy(changed.rgb, copy % 4), changed))
    magnified = magnification.shifts(seen, original, views[0].samples.slots, recipe, backbone)
    return SlicObservation(views, original.on_host() if replayable else None, magnified)
