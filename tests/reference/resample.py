"""Resampling in floating point, one result pixel at a time along each axis."""

import numpy as np


def _weights(size, count, scale):
    weights = np.zeros((count, size))
    for index in range(count):
        center, half = (index + 0.5) * scale, max(scale, 1) / 2
        for source in range(size):
            weights[index, source] = max(0, min(center + half, source + 1) - max(center - half, source))
    return weights / weights.sum(axis=1, keepdims=True)


def resample(rgb, scale, shape):
    down, across = _weights(rgb.shape[0], shape[0], scale), _weights(rgb.shape[1], shape[1], scale)
    return np.stack([down @ rgb[..., channel] @ across.T for channel in range(3)], axis=2)
