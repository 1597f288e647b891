"""SLIC and its connectivity rule, written plainly."""

import numpy as np
from skimage.measure import label as number_pieces

from gpuroi.ops.connectivity import COLOR_LIMITS
from gpuroi.ops.slic import SPATIAL_CAP, SUBDIVISIONS


def home_labels(shape, cell):
    y, x = np.indices(shape)
    return y // cell * -(-shape[1] // cell) + x // cell


def unpacked(lab):
    """2 L, a + 128 and b + 128."""
    return np.stack([lab >> shift & 255 for shift in (0, 8, 16)], axis=-1)


def cluster(lab, cell, compactness, iterations):
    """Labels before they are connected, and the color of each label's center."""
    y, x = np.indices(lab.shape)
    rows, columns = (-(-size // cell) for size in lab.shape)
    points = np.dstack(
        [unpacked(lab) * [SUBDIVISIONS // 2, SUBDIVISIONS, SUBDIVISIONS], x * SUBDIVISIONS, y * SUBDIVISIONS]
    )
    weight = np.float32((compactness / cell) ** 2)
    labels = home_labels(lab.shape, cell)
    centers = np.zeros((rows * columns, 5), np.int64)
    for _ in range(iterations):
        for label in np.unique(labels):
            members = points[labels == label]
            centers[label] = (members.sum(axis=0) + len(members) // 2) // len(members)
        nearest = np.full(lab.shape, np.inf)
        for down, across in np.ndindex(3, 3):
            row, column = y // cell + down - 1, x // cell + across - 1
            candidate = row.clip(0, rows - 1) * columns + column.clip(0, columns - 1)
            offset = points - centers[candidate]
            spatial = np.minimum(offset[..., 3:].astype(np.float32) ** 2 * weight, SPATIAL_CAP).astype(
                np.int64
            )
            distance = (offset[..., :3] ** 2).sum(axis=-1) + spatial.sum(axis=-1)
            labels = np.where(distance < nearest, candidate, labels)
            nearest = np.minimum(distance, nearest)
    steps = np.array([SUBDIVISIONS // 2, SUBDIVISIONS, SUBDIVISIONS])
    return labels, (centers[:, :3] + steps // 2) // steps


def grow(block, pixels, colors, limit):
    """One round. Says whether any stray took a label."""
    padded = np.pad(block, 1, constant_values=-1)
    around = np.array([padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]])
    accepted = (around >= 0) & (np.abs(colors[around] - pixels).sum(axis=-1) <= limit)
    takes = (block < 0) & accepted.any(axis=0)
    block[takes] = np.where(accepted, around, len(colors)).min(axis=0)[takes]
    return takes.any()


def connect(labels, colors, lab, cell):
    home = home_labels(labels.shape, cell)
    pieces = number_pieces(labels + 1, connectivity=1)
    areas = np.bincount(pieces.ravel())
    kept = []
    for label in np.unique(labels[labels == home]):
        at_home = pieces[(labels == label) & (home == label)]
        kept.append(at_home[areas[at_home].argmax()])
    result = np.where(np.isin(pieces, kept), labels, -1)
    for top in range(0, labels.shape[0], cell):
        for left in range(0, labels.shape[1], cell):
            box = np.s_[top : top + cell, left : left + cell]
            block, pixels = result[box], unpacked(lab[box])
            if block.max() < 0:
                block[:] = home[top, left]
            for limit in COLOR_LIMITS:
                for _ in range(cell):
                    if not grow(block, pixels, colors, limit):
                        break
            while block.min() < 0:
                grow(block, pixels, colors, np.inf)
    return result
