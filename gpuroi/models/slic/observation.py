"""What a worker keeps of one labelled window."""

from typing import NamedTuple

import numpy as np

from gpuroi.models.base import LabelledWindow
from gpuroi.models.fitting.sampling import Samples, choose_samples
from gpuroi.models.slic import magnification
from gpuroi.models.slic.copies import as_saved, drawn_copy
from gpuroi.models.slic.drift import Drift
from gpuroi.models.slic.features import Features, as_seen, extract
from gpuroi.models.slic.further_classes import ClassShares
from gpuroi.models.slic.recipe import SlicRecipe, recipe_for
from gpuroi.ops.arrays import Array, HostArray, array_module, to_host
from gpuroi.ops.descriptor import Superpixels
from gpuroi.ops.pool import gaussian_taps, interpolate, pool
from gpuroi.ops.transfer import BroadcastArrays, downloaded, table, uploaded
from gpuroi.settings.slic import SlicSettings

_SAMPLES_PER_VIEW = 125
_SAMPLES_PER_DRIFT = 16
TEXTURE_STEPS = 2
"""Pooled texture is kept as uint8, at this many steps for each of a cell's."""


class View(NamedTuple):
    """The window as it is, or restained. Each has samples of its own."""

    samples: Samples
    superpixels: Superpixels
    texture: HostArray
    """uint8 (samples, windows * bins)."""
    drift: Drift | None = None


class SlicObservation(NamedTuple):
    views: list[View]
    """The first is the window as it is."""
    features: Features | None
    magnified: HostArray | None
    """What `magnification.shifts` gives."""
    classes: ClassShares | None = None


def used_cell_values(recipe: SlicRecipe) -> HostArray:
    starts = np.cumsum([0, *(encoder.width for encoder in recipe.on_cells)])
    return np.concatenate([start + each.used for start, each in zip(starts, recipe.on_cells, strict=False)])


def pooled_texture(features: Features, recipe: SlicRecipe, slots: HostArray) -> HostArray:
    if features.cells is None:
        return np.empty((len(slots), 0), np.uint8)
    xp, [chosen] = array_module(features.cells), uploaded(features.cells, slots)
    points = features.cell_points()[chosen]
    grid = features.cells.astype(np.int32)
    grid *= TEXTURE_STEPS * 16
    pooled = xp.empty((len(slots), len(recipe.windows), grid.shape[2]), np.uint8)
    for place, sigma in enumerate(recipe.windows):
        values = interpolate(pool(grid, table(grid, gaussian_taps, sigma), features.sampled_in_cells), points)
        values += 8
        values >>= 4
        pooled[:, place] = values
    texture, used = to_host(pooled), used_cell_values(recipe)
    if len(used) < grid.shape[2]:
        texture = texture.take(used, 2)
    return texture.reshape(len(slots), len(recipe.windows) * len(used))


def _drift(view: View, saved: Features, recipe: SlicRecipe, count: int, rng: np.random.Generator) -> Drift:
    some = rng.permutation(len(view.texture))[:count]
    slots = view.samples.slots[some]
    descriptor = to_host(saved.superpixels.descriptor) - view.superpixels.descriptor
    texture = pooled_texture(saved, recipe, slots).astype(np.int16) - view.texture[some]
    return Drift(descriptor.reshape(-1, descriptor.shape[2])[slots], texture)


def observe(
    window: LabelledWindow, settings: SlicSettings, backbone: BroadcastArrays, count: int, replayable: bool
) -> SlicObservation:
    rng, rgb = np.random.default_rng(window.seed), window.rgb
    original = extract(
        seen := as_seen(rgb, settings), window.interior, settings, backbone, origin=window.origin
    )
    grid = original.label_grid

    # The fewer the images, the larger their share of the samples, and the more they gain from copies.
    copies = min(settings.restainings, max(count // _SAMPLES_PER_VIEW - 1, 2), count - 1)

    def tallies_of(shown: LabelledWindow) -> HostArray:
        tallies = shown.tallies(original.labels, original.interior_in_labels, grid.width * grid.height)
        return tallies.reshape(*grid.shape, -1)[original.described_labels].reshape(-1, tallies.shape[1])

    as_labelled = tallies_of(window)

    def view_of(features: Features, shown: LabelledWindow) -> View:
        tallies = as_labelled if shown.truth is window.truth else tallies_of(shown)
        superpixels = Superpixels(*downloaded(*features.superpixels))
        share = -(-count // (1 + copies))
        samples = choose_samples(tallies, superpixels.area.ravel(), share, rng)
        samples = samples._replace(weight=samples.weight * window.weight)
        return View(samples, superpixels, pooled_texture(features, recipe_for(settings), samples.slots))

    def of_copy(pixels: Array, quarter_turns: int = 0) -> Features:
        shared = original.labels, quarter_turns, window.origin, original.cells
        return extract(pixels, window.interior, settings, backbone, *shared)

    views = [view_of(original, window)]
    if copies and settings.hidden_units:
        saved = of_copy(as_seen(as_saved(rgb, rng), settings))
        drift = _drift(views[0], saved, recipe_for(settings), -(-count // _SAMPLES_PER_DRIFT), rng)
        views[0] = views[0]._replace(drift=drift)
    for copy in range(1, copies + 1):
        changed = drawn_copy(window, settings.dab == "fade", rng)
        views.append(view_of(of_copy(changed.rgb, copy % 4), changed))
    magnified = magnification.shifts(seen, original, views[0].samples.slots, recipe_for(settings), backbone)
    return SlicObservation(
        views, original.on_host() if replayable else None, magnified, ClassShares.of(window, original)
    )
