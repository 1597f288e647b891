"""Training the later blocks of the ResNet trunk on labelled crops, in PyTorch.

The trunk is computed as `ops.resnet` does it, under a throwaway head shaped like the model's own. Batch
normalization follows the crops, so `quantize_resnet` can still read each channel's range from it.
"""

import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.nn import functional

from gpuroi.errors import UsageError
from gpuroi.ops.arrays import Device, HostArray
from gpuroi.ops.cpu.threads import thread_count
from gpuroi.ops.resnet import BLOCKS, CHANNELS
from gpuroi.settings.encoders import IMAGENET

_TUNED = "layer2.", "layer3.0."
_NORM_PARTS = "running_mean", "running_var", "weight", "bias"
_UNITS = 64
_LABEL_STEP_PX = 4
_UNKNOWN = 255
_RATE, _DECAY, _WARM_UP = 2e-3, 0.05, 0.1
_log = logging.getLogger("gpuroi")


def _replicated(values: Any, reach: int, first: int = 0) -> Any:
    """Padded for a filter whose first center is pixel `first`."""
    return functional.pad(values, 2 * (reach - first, reach), "replicate") if reach or first else values


def _tent_means(values: Any, reach: int, stride: int = 1) -> Any:
    side = reach + 1 - torch.arange(-reach, reach + 1, device=values.device).abs()
    tent = (torch.outer(side, side) / side.sum() ** 2).expand(values.shape[1], 1, -1, -1)
    return functional.conv2d(_replicated(values, reach, stride - 1), tent, None, stride, groups=len(tent))


def trunk_features(rgb: Any, weights: Mapping[str, Any], learning: bool = False) -> Any:
    """(N, CHANNELS, rows, columns) for uint8 (N, H, W, 3), whose sides are whole cells."""

    def layer(values: Any, conv: str, norm: str, stride: int = 1, first: int = 0) -> Any:
        taps = weights[f"{conv}.weight"]
        sums = functional.conv2d(_replicated(values, taps.shape[-1] // 2, first), taps, None, stride)
        parts = {name: weights[f"{norm}.{name}"] for name in _NORM_PARTS}
        return functional.batch_norm(sums, **parts, training=learning and norm.startswith(_TUNED))

    mean, spread = 255 * torch.tensor(IMAGENET, device=rgb.device)
    colors = ((rgb - mean) / spread).permute(0, 3, 1, 2)
    values, features = functional.max_pool2d(layer(colors, "conv1", "bn1", 2).relu_(), 3, 2, 1), []
    for block in BLOCKS:
        name, place = block.name, (block.stride, block.first)
        inner = layer(values, f"{name}.conv1", f"{name}.bn1", *place).relu_()
        if block.stride > 1:
            values = layer(values, f"{name}.downsample.0", f"{name}.downsample.1", *place)
        values = (values + layer(inner, f"{name}.conv2", f"{name}.bn2")).relu_()
        if block.cell:
            features.append((_tent_means(values, 2 * block.cell - 1, block.cell) + 1e-3).sqrt())
    return torch.cat(features, 1)


def _logits(features: Any, head: Any) -> Any:
    """From each cell, its neighborhood and its whole crop, at every _LABEL_STEP_PX."""
    standard = functional.batch_norm(features, None, None, training=True)
    own, near, wide = head[0](standard).chunk(3, 1)
    units = own + _tent_means(near, 3) + wide.mean((2, 3), keepdim=True)
    return head[1](functional.interpolate(units, scale_factor=16 // _LABEL_STEP_PX, mode="bilinear").relu())


def tune(
    pretrained: Mapping[str, HostArray],
    batches: Iterable[tuple[HostArray, HostArray]],
    steps: int,
    classes: int,
    device: Device,
    seed: int,
) -> dict[str, HostArray]:
    """The trunk's float weights after `steps` batches of uint8 crops and their uint8 classes."""
    # This is the client, which may lack the GPU that a cluster's workers have.
    device = device if torch.cuda.is_available() else "cpu"
    _log.info("Fine-tuning for %d steps on the %s.", steps, "GPU" if device == "cuda" else "CPU")
    torch.set_num_threads(thread_count())
    weights = {
        name: torch.tensor(values, dtype=torch.float32, device=device)
        for name, values in pretrained.items()
        if name.startswith(("conv1.", "bn1.", "layer1.", *_TUNED)) and values.ndim
    }
    tuned = {name: values for name, values in weights.items() if name.startswith(_TUNED)}
    learned = [values.requires_grad_() for name, values in tuned.items() if "running" not in name]
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        layers = torch.nn.Conv2d(CHANNELS, 3 * _UNITS, 1), torch.nn.Conv2d(_UNITS, classes, 1)
    head = torch.nn.ModuleList(layers).to(device)
    optimizer = torch.optim.AdamW([*learned, *head.parameters()], _RATE, weight_decay=_DECAY)
    middles = slice(_LABEL_STEP_PX // 2, None, _LABEL_STEP_PX)
    for step, (rgb, truth) in enumerate(batches):
        falling = 0.5 + 0.5 * math.cos(math.pi * step / steps)
        optimizer.param_groups[0]["lr"] = _RATE * min((step + 1) / (_WARM_UP * steps), falling)
        logits = _logits(trunk_features(torch.tensor(rgb, device=device), weights, learning=True), head)
        target = torch.tensor(truth[:, middles, middles], dtype=torch.int64, device=device)
        losses = functional.cross_entropy(logits, target, ignore_index=_UNKNOWN, reduction="sum")
        optimizer.zero_grad()
        (losses / (target != _UNKNOWN).sum().clamp(min=1)).backward()
        optimizer.step()
    if not all(values.isfinite().all() for values in weights.values()):
        raise UsageError("fine-tuning ended in numbers that are not finite", "try another {seed=}")
    return {**pretrained, **{name: values.detach().cpu().numpy() for name, values in tuned.items()}}
