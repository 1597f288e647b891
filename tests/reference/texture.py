"""Texture histograms with whole-array NumPy and SciPy calls."""

import numpy as np
from scipy.ndimage import correlate

TRIANGLE = [1, 2, 3, 4, 3, 2, 1]
RING = [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)]


def shifted(plane, dy, dx):
    return np.pad(plane, 1, "edge")[1 + dy : 1 + dy + len(plane), 1 + dx : 1 + dx + plane.shape[1]]


def block_sums(plane, side):
    return plane.reshape(len(plane) // side, side, -1, side).sum((1, 3))


def window(cells, taps):
    return correlate(cells.astype(np.int64), np.outer(taps, taps), mode="nearest")


def smoothed(plane):
    return (window(plane, [1, 4, 6, 4, 1]) + 128) // 256


def uniform_code(bits):
    bits = np.array(bits)
    return np.where((bits != np.roll(bits, 1, 0)).sum(0) <= 2, bits.sum(0), 9)


def length(x, y):
    return np.maximum(abs(x), abs(y)) + 3 * np.minimum(abs(x), abs(y)) // 8


def rank(value, *edges):
    return sum(value > edge for edge in edges)


def plane_codes(plane, smooth, step, mean, unit):
    differences = [shifted(plane, *offset) - plane for offset in RING]
    nw, n, ne, e, se, s, sw, w = (shifted(smooth, *offset) for offset in RING)
    trace = rank(4 * (n + e + s + w - 4 * smooth), -6 * unit, -3 * unit, -unit, unit, 3 * unit)
    anisotropy = rank(length(4 * (e + w - n - s), 2 * (nw + se - ne - sw)), 5 * unit // 4, 3 * unit)
    slope = rank(2 * length(e - w, s - n), 5 * unit // 4, 2.5 * unit, 5 * unit)
    return [
        (uniform_code([d > 0 for d in differences]), 10),
        (uniform_code([d > step for d in differences]), 10),
        (uniform_code([d < -step for d in differences]), 10),
        (3 * trace + anisotropy, 18),
        (4 * slope + rank(smooth - mean, -2 * unit, 0, 3 * unit), 16),
    ]


def coherence_bins(smooth, side):
    gx, gy = shifted(smooth, 0, 1) - shifted(smooth, 0, -1), shifted(smooth, 1, 0) - shifted(smooth, -1, 0)
    parts = [block_sums(p, side) for p in (abs(gx) - abs(gy), abs(gx + gy) - abs(gx - gy), length(gx, gy))]
    for taps, edges in ([16], (9, 19, 32, 51)), ([4, 8, 4], (6, 13, 22, 35)), (TRIANGLE, (4, 9, 13, 20, 28)):
        straight, diagonal, total = (abs(window(part, taps)) for part in parts)
        aligned = (straight // 16) ** 2 + (diagonal * 181 // 4096) ** 2
        code = rank(aligned * 64**2, *((edge * (total // 16)) ** 2 for edge in edges))
        yield from (256 * (code == value) for value in range(len(edges) + 1))


def texture(rgb):
    for axis, size in enumerate(rgb.shape[:2]):
        index = np.arange(-(-size // 16) * 16)
        rgb = rgb.take(np.minimum(index, 2 * size - 1 - index).clip(0), axis)
    density = np.rint(-1024 * np.log((rgb + 8.0) / 263)).astype(np.int64)
    share = ((density[..., 0] + 51) * 4096).astype(np.float32) / (density.sum(-1) + 154).astype(np.float32)
    counts, coherence = [], []
    for channel, (plane, step, floor) in enumerate([(density[..., 0], 61, 26), (share.astype(int), 49, 15)]):
        levels = [plane]
        for _ in range(3):
            levels.append((block_sums(smoothed(levels[-1]), 2) + 2) // 4)
        total, squares = (window(block_sums(levels[1] ** power, 8), TRIANGLE) for power in (1, 2))
        spread = np.sqrt((squares * 2**14 - total**2) // 2**28).astype(int)
        for level, values in enumerate(levels):
            side = 16 >> level
            mean, unit = (
                cells.repeat(side, 0).repeat(side, 1)
                for cells in (total // 2**14, (spread + floor) * 41 // 128)
            )
            for codes, bins in plane_codes(values, smoothed(values), step, mean, unit):
                counts += [block_sums(codes == code, side) * 4**level for code in range(bins)]
            if channel == 0:
                coherence += coherence_bins(smoothed(values), side)
    shares = np.stack([window(cells, [1, 2, 1]) for cells in counts + coherence], -1) / 4096
    return np.floor(127 * np.sqrt(shares) + 0.5).astype(np.int8)
