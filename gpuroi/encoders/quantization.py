"""ResNet-18's published weights as the integers that `ops.resnet` takes.

No image is needed: batch normalization says how large each channel's values get.
"""

from collections.abc import Mapping

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.resnet import BLOCKS, array_names
from gpuroi.settings.encoders import IMAGENET

_COLOR_MEAN, _COLOR_SPREAD = 255 * np.array(IMAGENET)
_DEVIATIONS = 4.0
"""How far above its mean a channel is clipped."""


def quantize_resnet(weights: Mapping[str, HostArray]) -> dict[str, HostArray]:
    """`weights` are named as timm and torchvision name them."""
    arrays: dict[str, HostArray] = {}

    def read(name: str) -> HostArray:
        return weights[name].astype(np.float64)

    def step_of(*norms: str) -> HostArray:
        """What one integer step is worth in each channel of the sum of these normalizations."""
        means = np.cumsum([read(f"{norm}.bias") for norm in norms], axis=0).max(axis=0)
        spread = np.sqrt(sum(read(f"{norm}.weight") ** 2 for norm in norms))
        limit = np.maximum(means, 0) + _DEVIATIONS * spread
        return np.asarray(np.maximum(limit, limit.mean() / 16) / 127)

    def add(
        layer: str, conv: str, norm: str, step_in: HostArray, step: HostArray, zero: HostArray | float = 0
    ) -> None:
        """`zero` is the integer input that stands for 0."""
        gain = read(f"{norm}.weight") / np.sqrt(read(f"{norm}.running_var") + 1e-5)
        real = read(f"{conv}.weight").transpose(2, 3, 0, 1) * np.outer(gain / step, step_in)
        largest = np.maximum(np.abs(real).max(axis=(0, 1, 3)), 1e-9)
        shifts = np.log2(127 / largest).clip(0, 20).astype(np.int32)
        whole = np.rint(real * 2.0 ** shifts[:, None]).clip(-127, 127)
        offset = (read(f"{norm}.bias") - gain * read(f"{norm}.running_mean")) / step
        biases = np.rint((offset + 0.5) * 2.0**shifts - (whole * zero).sum(axis=(0, 1, 3)))
        whole = np.pad(whole, (*3 * [(0, 0)], (0, -len(step_in) % 4)))
        quads = whole.reshape(*whole.shape[:3], -1, 4).swapaxes(2, 3).astype(np.int8, order="C")
        arrays.update(zip(array_names(layer), (quads, biases.astype(np.int32), shifts), strict=True))

    def stage_step(first_norm: str, channels: int) -> HostArray:
        """The blocks of a stage add to one running sum, so they share its steps."""
        return step_of(first_norm, *(f"{block.name}.bn2" for block in BLOCKS if block.channels == channels))

    step = stage_step("bn1", BLOCKS[0].channels)
    add("stem", "conv1", "bn1", 2 / _COLOR_SPREAD, step, (_COLOR_MEAN - 0.5) / 2)
    for block in BLOCKS:
        name, inner_step = block.name, step_of(f"{block.name}.bn1")
        add(f"{name}.conv1", f"{name}.conv1", f"{name}.bn1", step, inner_step)
        if block.stride > 1:
            step_in, step = step, stage_step(f"{name}.downsample.1", block.channels)
            add(f"{name}.shortcut", f"{name}.downsample.0", f"{name}.downsample.1", step_in, step)
        add(f"{name}.conv2", f"{name}.conv2", f"{name}.bn2", inner_step, step)
    return arrays
