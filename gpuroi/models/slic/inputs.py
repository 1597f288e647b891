"""A classifier's inputs (descriptor, context, texture), and its weights on them as integer arrays."""

from collections.abc import Sequence
from copy import copy
from itertools import product

import numpy as np

from gpuroi.encoders.base import Arrays
from gpuroi.encoders.builtin import COLOR_STEPS, quantized
from gpuroi.models.fitting.estimators import fit_kmeans
from gpuroi.models.fitting.familiarity import fit_familiarity
from gpuroi.models.fitting.holdout import logistic, require_both_classes
from gpuroi.models.fitting.network import Network, Rows
from gpuroi.models.fitting.sampling import Samples
from gpuroi.models.slic import magnification
from gpuroi.models.slic.features import TEXTURE_STEPS, SlicRecipe, recipe_for, surroundings
from gpuroi.models.slic.observation import Drift, SlicObservation
from gpuroi.ops.arrays import Array, Device, HostArray, array_module, to_device, to_host
from gpuroi.ops.dense import LOGIT_RANGE, LOGIT_SHIFT, LOGIT_STEPS, MAX_PRODUCT, PRODUCT_SHIFT, UNIT_GROUP
from gpuroi.ops.descriptor import FEATURES
from gpuroi.ops.rings import ring_histograms
from gpuroi.ops.texture import CELL_PX
from gpuroi.ops.transfer import uploaded
from gpuroi.ops.words import STEPS_PER_DEVIATION
from gpuroi.settings.slic import SlicSettings

_DRIFTS_KEPT = 4096
"""In a shuffled order, so that a batch can take a run of them."""
_STATISTICS_SAMPLES = 20_000
_CONTEXT_SPREAD = 0.5
_DESCRIPTOR_SPREAD = 3.0
"""Beside thousands of texture values, two dozen would hardly be heard."""
_TEXTURE_SPREAD = 1.5
_WINDOWS_FOR_HALF_TRUST = 3
_MAX_UNIT_SCALE = 2**20
_PER_LOGIT = LOGIT_STEPS * 2**LOGIT_SHIFT
_AXIS_OF_UNITS = {"descriptor_weights": 0, "texture_weights": 1, "biases": 0, "outputs": 1}


def descriptor_scaling(descriptor: HostArray) -> dict[str, HostArray]:
    """The arrays by which these descriptors, along the last axis, are `quantized`."""
    axes = tuple(range(descriptor.ndim - 1))
    mean, spread = descriptor.mean(axes, np.float64), descriptor.std(axes, np.float64)
    scale = STEPS_PER_DEVIATION / np.where(spread > 1e-6, spread, 1)
    return {"descriptor_mean": mean.astype(np.float32), "descriptor_scale": scale.astype(np.float32)}


def drifting(
    rows: Rows, drifts: Sequence[Drift], descriptor_scale: HostArray, scale: HostArray, seed: int
) -> Rows:
    """`rows` with drift. They have the `scale`, start with the descriptor and end with the texture.

    Saved copies alone leave a bias, since each is classified well enough while all lean one way. So every
    sample is also fitted with the drift of some other superpixel added, at a random strength and sign.
    Magnifying it further steadies areas a little more, at a clear cost in accuracy.
    """
    descriptor, texture = map(np.concatenate, zip(*drifts, strict=True))
    rng = np.random.default_rng(seed)
    some = np.resize(rng.permutation(len(texture)), _DRIFTS_KEPT)
    table = np.zeros((_DRIFTS_KEPT, len(scale)), np.float32)
    table[:, : descriptor.shape[1]] = (descriptor[some] * descriptor_scale).clip(-127, 127)
    table[:, len(scale) - texture.shape[1] :] = texture[some]
    table *= scale
    [table] = uploaded(rows(np.arange(1)), table)

    def drifted(indices: Array) -> Array:
        values, first = rows(indices), rng.integers(_DRIFTS_KEPT - len(indices))
        [amounts] = uploaded(values, rng.standard_normal((len(indices), 1), np.float32))
        values += amounts * table[first : first + len(indices)]
        return values

    return drifted


class Inputs:
    """The samples as small integers, and in `arrays` the scaling and the codebook fitted on them."""

    def __init__(
        self, observations: Sequence[SlicObservation], settings: SlicSettings, device: Device, seed: int
    ) -> None:
        self.settings, self.recipe = settings, recipe_for(settings)
        self.context = self.recipe.context
        self._shifts: list[HostArray] = []
        rng = np.random.default_rng(seed)
        descriptor = self._read_samples(observations)
        require_both_classes(self.samples.tumor_share >= 0.5)
        self.arrays = descriptor_scaling(descriptor)
        self.descriptor = quantized(descriptor, self.arrays)
        typical = np.sort(rng.permutation(len(descriptor))[:_STATISTICS_SAMPLES])
        if settings.context == "rgb-rings":
            self._use_color_words()
        elif self.context:
            codebook = fit_kmeans(self.descriptor[typical], settings.words, device, seed)
            self.arrays["word_scale"] = self.arrays["descriptor_scale"]
            self.arrays["codebook"] = np.rint(codebook).astype(np.int8)
        self.arrays |= fit_familiarity(self._read_neighborhoods(observations), seed)
        if self._shifts:
            shifts, original = np.mean(self._shifts, axis=0), self.original[typical]
            self.arrays |= magnification.fit(self.texture, typical, original, shifts, self.recipe)
        self._standardize(typical)

    def _read_samples(self, observations: Sequence[SlicObservation]) -> HostArray:
        # The texture is most of training's memory, and a bytearray grows without a second copy.
        parts, texture = [], bytearray()
        self._drifts: list[Drift] = []
        for window, observation in enumerate(observations):
            if observation.magnified is not None:
                self._shifts.append(observation.magnified)
            self._drifts += filter(None, [observation.views[0].drift])
            for index, view in enumerate(observation.views):
                slots = view.samples.slots
                constants = np.full(len(slots), window), np.full(len(slots), index == 0)
                cells = np.column_stack(np.unravel_index(slots, view.superpixels.area.shape)[::-1])
                descriptors = view.superpixels.descriptor.reshape(-1, len(FEATURES))[slots]
                position_px = cells * self.settings.cell_px
                to_end_px = (view.superpixels.area.shape[::-1] - cells - 1) * self.settings.cell_px
                to_edge_px = np.minimum(position_px, to_end_px).min(axis=1)
                parts.append(
                    (*view.samples, *constants, position_px, to_edge_px, view.class_shares, descriptors)
                )
                texture += view.texture.tobytes()
        *columns, self.class_shares, descriptor = map(np.concatenate, zip(*parts, strict=True))
        *samples, self.window, self.original, self.position_px, self.to_edge_px = columns
        self.texture = np.frombuffer(texture, np.uint8).reshape(len(descriptor), view.texture.shape[1])
        self.samples = Samples(*samples)
        return np.asarray(descriptor)

    def _use_color_words(self) -> None:
        """Words that see only the mean color: a cube that spans two standard deviations each way."""
        is_color = np.arange(len(FEATURES)) < 3
        steps = np.linspace(-2, 2, COLOR_STEPS) * STEPS_PER_DEVIATION
        codebook = np.zeros((COLOR_STEPS**3, len(FEATURES)), np.int8)
        codebook[:, is_color] = np.rint(list(product(steps, repeat=3)))
        self.arrays |= {"word_scale": self.arrays["descriptor_scale"] * is_color, "codebook": codebook}

    def _read_neighborhoods(self, observations: Sequence[SlicObservation]) -> HostArray:
        """Count each sample's context, and return its mean surroundings."""
        around, counts, members = [], [], []
        for observation in observations:
            for samples, superpixels, *_ in observation.views:
                mean = surroundings(quantized(superpixels.descriptor, self.arrays))
                around.append(mean.reshape(-1, len(FEATURES))[samples.slots])
                if self.context:
                    words = self.context.encode(superpixels, self.arrays)
                    found, total = ring_histograms(words, self.context.rings, samples.slots)
                    counts.append(np.minimum(found, 2**16 - 1).astype(np.uint16))
                    members.append(total.astype(np.float32))
        if self.context:
            self.counts, self.members = np.concatenate(counts), np.concatenate(members)
            self.merges = self.context.merges
        return np.concatenate(around)

    def _standardize(self, typical: HostArray) -> None:
        raw = self.raw_rows(typical)
        self.context_columns = slice(len(FEATURES), raw.shape[1] - self.texture.shape[1])
        self.mean = raw.mean(axis=0, dtype=np.float64).astype(np.float32)
        spread = raw.std(axis=0)
        self.scale = 1 / (spread + 0.5)
        if self.recipe.on_cells:
            self.scale[: len(FEATURES)] *= _DESCRIPTOR_SPREAD
            self._scale_texture(self.scale[self.context_columns.stop :])
        if self.context:
            # Histograms stay sparse for the SVM, and share one scale, so that a rare word is not magnified.
            self.mean[self.context_columns] = 0
            usual_spread = np.sqrt(np.mean(spread[self.context_columns] ** 2))
            self.scale[self.context_columns] = _CONTEXT_SPREAD / (usual_spread + 1e-4)

    def _scale_texture(self, scale: HostArray) -> None:
        """A wide window varies little among few labels, and mostly by chance.

        So all windows take the first one's scale, less of it the fewer of them the labelled area would fill.
        """
        sides_px = 4.0 * CELL_PX * np.array(self.recipe.windows)
        filled = self.samples.weight[self.original].sum() / sides_px**2
        own = _TEXTURE_SPREAD * scale[: len(scale) // len(sides_px)]
        emphasis = np.concatenate([np.full(len(each.used), each.emphasis) for each in self.recipe.on_cells])
        own *= emphasis / emphasis.max()
        scale[:] = np.outer(filled / (filled + _WINDOWS_FOR_HALF_TRUST), own).ravel()

    def on(self, device: Device) -> "Inputs":
        """These inputs, with their rows made on the device. The samples go up once, as integers."""
        moved = copy(self)
        of_context = ("counts", "members", "merges") if self.context else ()
        for name in ("descriptor", "texture", "mean", "scale", *of_context):
            setattr(moved, name, to_device(getattr(self, name), device))
        return moved

    def raw_rows(self, indices: Array) -> Array:
        blocks = [self.descriptor[indices], self.texture[indices]]
        if self.context:
            shares = self.counts[indices] / self.members[indices][:, None]
            merged = self.merges @ shares.reshape(len(indices), self.context.rings.count, -1)
            blocks.insert(1, merged.reshape(len(indices), -1))
        return array_module(self.descriptor).concatenate(blocks, axis=1, dtype=np.float32)

    def rows_to_fit(self, seed: int) -> Rows:
        if not self._drifts:
            return self.rows
        return drifting(self.rows, self._drifts, self.arrays["descriptor_scale"], to_host(self.scale), seed)

    def rows(self, indices: Array) -> Array:
        rows = self.raw_rows(indices)
        rows -= self.mean
        rows *= self.scale
        return rows


def fold(network: Network, inputs: Inputs) -> dict[str, HostArray]:
    """`network` gives the logit from `inputs.rows`. Each unit gets the finest scale that fits its sums."""
    recipe, context = inputs.recipe, inputs.context_columns
    spare = (0, -len(network.biases) % UNIT_GROUP)
    weights = np.pad(network.weights * inputs.scale[:, None].astype(np.float64), ((0, 0), spare))
    biases = np.pad(network.biases, spare) - inputs.mean @ weights
    outputs = np.pad(np.atleast_2d(network.outputs.T), ((0, 0), spare))

    matrices = {"descriptor_weights": weights[: context.start].T * 2**PRODUCT_SHIFT}
    if windows := len(recipe.windows):
        by_window = weights[context.stop :].reshape(windows, -1, len(biases)).transpose(0, 2, 1)
        matrices["texture_weights"] = np.zeros((windows, len(biases), recipe.cell_width))
        matrices["texture_weights"][..., recipe.used] = by_window * TEXTURE_STEPS * 2**PRODUCT_SHIFT
    sizes = np.abs(np.hstack([m.swapaxes(0, -2).reshape(len(biases), -1) for m in matrices.values()]))
    loads = [sizes.max(axis=1) / 32_000, 128 * sizes.sum(axis=1) / MAX_PRODUCT, np.abs(biases) / 2**30]
    if recipe.context:
        rings, merges = recipe.context.rings, recipe.context.merges
        table = (merges.T @ weights[context].reshape(len(merges), -1)).reshape(-1, len(biases))
        candidates = (2 * recipe.context.halo_cells + 1) ** 2
        loads.append(np.abs(table).max(axis=0) * (candidates**2 / 2 if rings.pairs else candidates) / 2**30)
    scale = 1 / np.maximum(np.max(loads, axis=0), 1 / _MAX_UNIT_SCALE)

    logits = (np.arange(2 * LOGIT_RANGE * LOGIT_STEPS) + 0.5) / LOGIT_STEPS - LOGIT_RANGE
    arrays = {name: _rounded(matrix * scale[:, None], np.int16) for name, matrix in matrices.items()}
    if windows:
        # Cells are not centered, so the weights' rounding would shift every sum the same way.
        lost = matrices["texture_weights"] - arrays["texture_weights"] / scale[:, None]
        means = inputs.mean[context.stop :].reshape(windows, -1) / (TEXTURE_STEPS * 2**PRODUCT_SHIFT)
        biases += np.einsum("wub,wb->u", lost[..., recipe.used], means)
    if recipe.context:
        arrays["ring_weights"] = _rounded(table * scale, np.int32)
    return arrays | {
        "biases": _rounded(biases * scale, np.int32),
        "outputs": _rounded(outputs / scale * _PER_LOGIT, np.int32),
        "offset": _rounded(network.offset.ravel().astype(np.float64) * _PER_LOGIT, np.int64),
        "probabilities": _rounded(255 * logistic(logits), np.uint8),
    }


def unfold(arrays: Arrays, recipe: SlicRecipe, head: str) -> Network:
    """The logits of a head without a context, from the quantized descriptor and the pooled texture."""
    by_window = arrays[head + "texture_weights"][..., recipe.used] / TEXTURE_STEPS
    weights = np.hstack([arrays[head + "descriptor_weights"], *by_window]).T / 2**PRODUCT_SHIFT
    outputs, offset = (arrays[head + name].T / _PER_LOGIT for name in ("outputs", "offset"))
    return Network(weights, arrays[head + "biases"], outputs, offset)


def with_units(arrays: Arrays, added: Arrays, head: str) -> dict[str, HostArray]:
    """The arrays of such a head, with the hidden units of `added` after its own."""
    return {
        head + name: np.concatenate([arrays[head + name], added[name]], axis)
        for name, axis in _AXIS_OF_UNITS.items()
    }


def _rounded(values: HostArray, dtype: type[np.integer]) -> HostArray:
    return np.asarray(np.rint(values), dtype, order="C")
