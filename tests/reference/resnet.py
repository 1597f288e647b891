"""The first five blocks of ResNet-18 in floats, from its published weights."""

import numpy as np

from tests.reference.convolve import windows


def resnet(rgb, weights):
    def layer(values, conv, norm, stride=1, first=0):
        taps = weights[f"{conv}.weight"].transpose(1, 2, 3, 0)
        sums = np.tensordot(windows(values, taps.shape[1], stride, first), taps, 3)
        standard = (sums - weights[f"{norm}.running_mean"]) / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        return standard * weights[f"{norm}.weight"] + weights[f"{norm}.bias"]

    def block(values, name, stride=1, first=0):
        inner = layer(values, f"{name}.conv1", f"{name}.bn1", stride, first).clip(0)
        if stride > 1:
            values = layer(values, f"{name}.downsample.0", f"{name}.downsample.1", stride, first)
        return (values + layer(inner, f"{name}.conv2", f"{name}.bn2")).clip(0)

    colors = (rgb / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    pooled = windows(layer(colors, "conv1", "bn1", 2).clip(0), 3, 2).max(axis=(3, 4))
    second = block(block(block(pooled, "layer1.0"), "layer1.1"), "layer2.0", 2)
    third = block(block(second, "layer2.1"), "layer3.0", 2, 1)
    wide, narrow = np.array([1, 2, 3, 4, 3, 2, 1]) / 16, np.array([1, 2, 1]) / 4
    return np.sqrt(
        np.dstack([windows(second, 7, 2, 1) @ wide @ wide, windows(third, 3, 1) @ narrow @ narrow])
    )
