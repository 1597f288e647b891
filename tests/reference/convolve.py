import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def windows(values, size, stride, first=0):
    """(rows, columns, channels, size, size), with the edges replicated."""
    reach = size // 2
    padded = np.pad(values, ((reach, reach + first), (reach, reach + first), (0, 0)), "edge")
    return sliding_window_view(padded, (size, size), (0, 1))[first::stride, first::stride]


def convolve(values, filters, stride=1, first=0, added=0, lowest=0):
    size, count = len(filters.weights), len(filters.biases)
    weights = filters.weights.transpose(2, 4, 0, 1, 3).reshape(-1, size, size, count)
    sums = np.tensordot(windows(values.astype(float), size, stride, first), weights, 3) + filters.biases
    return (sums // 2.0**filters.shifts + added).clip(lowest, 127).astype(np.int8)


def stem(rgb, filters):
    filtered = convolve(np.pad(rgb // 2, ((0, 0), (0, 0), (0, 1))), filters, 2)
    return windows(filtered, 3, 2).max(axis=(3, 4))


def root_means(values, cell):
    tent = np.bartlett(4 * cell + 1)[1:-1] / (2 * cell)
    return np.floor(np.sqrt(127 * (windows(values, len(tent), cell, cell - 1) @ tent @ tent)) + 0.5)
