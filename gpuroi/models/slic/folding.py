"""A fitted classifier as the integer arrays that prediction applies."""

import numpy as np

from gpuroi.encoders.base import Arrays
from gpuroi.models.fitting.holdout import logistic
from gpuroi.models.fitting.network import Network
from gpuroi.models.slic.inputs import Inputs
from gpuroi.models.slic.observation import TEXTURE_STEPS, used_cell_values
from gpuroi.models.slic.recipe import SlicRecipe
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.dense import LOGIT_RANGE, LOGIT_SHIFT, LOGIT_STEPS, MAX_PRODUCT, PRODUCT_SHIFT, UNIT_GROUP

_MAX_UNIT_SCALE = 2**20
_PER_LOGIT = LOGIT_STEPS * 2**LOGIT_SHIFT
_AXIS_OF_UNITS = {"descriptor_weights": 0, "texture_weights": 1, "biases": 0, "outputs": 1}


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
        matrices["texture_weights"][..., used_cell_values(recipe)] = (
            by_window * TEXTURE_STEPS * 2**PRODUCT_SHIFT
        )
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
        biases += np.einsum("wub,wb->u", lost[..., used_cell_values(recipe)], means)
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
    by_window = arrays[head + "texture_weights"][..., used_cell_values(recipe)] / TEXTURE_STEPS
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
