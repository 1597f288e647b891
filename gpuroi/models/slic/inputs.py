"""The classifier's inputs for every training sample: descriptor, then context, then texture."""

from collections.abc import Callable, Sequence
from copy import copy
from itertools import product

import numpy as np

from gpuroi.encoders.superpixels import COLOR_STEPS, quantized
from gpuroi.models.fitting.backend import fit_kmeans
from gpuroi.models.fitting.familiarity import fit_familiarity
from gpuroi.models.fitting.holdout import require_both_classes
from gpuroi.models.fitting.sampling import Samples
from gpuroi.models.slic import magnification
from gpuroi.models.slic.drift import Drift, drifting
from gpuroi.models.slic.features import surroundings
from gpuroi.models.slic.observation import TEXTURE_STEPS, SlicObservation, used_cell_values
from gpuroi.models.slic.recipe import recipe_for
from gpuroi.ops.arrays import Array, Device, HostArray, array_module, to_device, to_host
from gpuroi.ops.descriptor import FEATURES
from gpuroi.ops.rings import ring_histograms
from gpuroi.ops.texture import CELL_PX
from gpuroi.ops.words import STEPS_PER_DEVIATION
from gpuroi.settings.slic import SlicSettings

_STATISTICS_SAMPLES = 20_000
_CONTEXT_SPREAD = 0.5
_DESCRIPTOR_SPREAD = 3.0
"""Beside thousands of texture values, two dozen would hardly be heard."""
_TEXTURE_SPREAD = 1.5
_WINDOWS_FOR_HALF_TRUST = 3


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
        spread = descriptor.std(axis=0, dtype=np.float64)
        self.arrays = {
            "descriptor_mean": descriptor.mean(axis=0, dtype=np.float64).astype(np.float32),
            "descriptor_scale": (STEPS_PER_DEVIATION / np.where(spread > 1e-6, spread, 1)).astype(np.float32),
        }
        self.descriptor = quantized(descriptor, self.arrays)
        typical = np.sort(rng.permutation(len(descriptor))[:_STATISTICS_SAMPLES])
        if settings.context == "rgb-rings":
            self._use_color_words()
        elif self.context:
            codebook = fit_kmeans(self.descriptor[typical], settings.words, device, seed)
            self.arrays |= {
                "word_scale": self.arrays["descriptor_scale"],
                "codebook": np.rint(codebook).astype(np.int8),
            }
        self.arrays |= fit_familiarity(self._read_neighborhoods(observations), seed)
        if self._shifts:
            self._fit_magnification(np.mean(self._shifts, axis=0), typical)
        self._standardize(typical)

    def _fit_magnification(self, shifts: HostArray, typical: HostArray) -> None:
        windows, used = self.recipe.windows, used_cell_values(self.recipe)
        pooled = self.texture.reshape(len(self.texture), len(windows), -1)[typical, np.argmax(windows)]
        self.arrays |= magnification.fit(
            pooled / np.float32(TEXTURE_STEPS), self.original[typical], shifts, used, self.recipe.cell_width
        )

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
                parts.append((*view.samples, *constants, cells * self.settings.cell_px, descriptors))
                texture += view.texture.tobytes()
        *samples, self.window, self.original, self.position_px, descriptor = map(
            np.concatenate, zip(*parts, strict=True)
        )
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
            self.scale[self.context_columns] = _CONTEXT_SPREAD / (
                np.sqrt(np.mean(spread[self.context_columns] ** 2)) + 1e-4
            )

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
        for name in (
            "descriptor",
            "texture",
            "mean",
            "scale",
            *("counts", "members", "merges") * bool(self.context),
        ):
            setattr(moved, name, to_device(getattr(self, name), device))
        return moved

    def raw_rows(self, indices: Array) -> Array:
        blocks = [self.descriptor[indices], self.texture[indices]]
        if self.context:
            shares = self.counts[indices] / self.members[indices][:, None]
            merged = self.merges @ shares.reshape(len(indices), self.context.rings.count, -1)
            blocks.insert(1, merged.reshape(len(indices), -1))
        return array_module(self.descriptor).concatenate(blocks, axis=1, dtype=np.float32)

    def rows_to_fit(self, seed: int) -> Callable[[Array], Array]:
        if not self._drifts:
            return self.rows
        return drifting(self.rows, self._drifts, self.arrays["descriptor_scale"], to_host(self.scale), seed)

    def rows(self, indices: Array) -> Array:
        rows = self.raw_rows(indices)
        rows -= self.mean
        rows *= self.scale
        return rows
