import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import banded, compiled, in_bands


@banded
def quantize(
    start: int, stop: int, values: HostArray, mean: HostArray, scale: HostArray, quantized: HostArray
) -> None:
    for row in range(start, stop):
        for index in range(len(mean)):
            value = np.floor((values[row, index] - mean[index]) * scale[index] + np.float32(0.5))
            quantized[row, index] = np.int32(min(max(value, np.float32(-127)), np.float32(127)))


@compiled
def _nearest(
    start: int, stop: int, points: HostArray, codebook: HostArray, words: HostArray, distances: HostArray
) -> None:
    point = np.empty(points.shape[1], np.int16)
    pairs = point.view(np.int32)
    for row in range(start, stop):
        for index in range(len(point)):
            point[index] = points[row, index]
        best, word = simd.splat(np.int32(2**31 - 1), 16), simd.splat(np.int32(0), 16)
        for group in range(len(codebook)):
            distance = simd.splat(np.int32(0), 16)
            for pair in range(len(pairs)):
                own = simd.bitcast(simd.splat(pairs[pair], 16), np.int16)
                difference = simd.load(codebook, (group * len(pairs) + pair) * 32, 32) - own
                distance = distance + simd.dot_pairs(difference, difference)
            word = simd.select(distance < best, simd.iota(np.int32, 16) + 16 * group, word)
            best = simd.minimum(best, distance)
        distances[row] = simd.min_lanes(best)
        words[row] = simd.min_lanes(simd.select(best == distances[row], word, 256))


def nearest_words(points: HostArray, codebook: HostArray, words: HostArray, distances: HostArray) -> None:
    # The padding repeats the last word, so it loses every tie.
    padded = np.pad(codebook, ((0, -len(codebook) % 16), (0, 0)), "edge")
    in_pairs = padded.reshape(len(padded) // 16, 16, -1, 2).swapaxes(1, 2).astype(np.int16, order="C")
    in_bands(_nearest, len(points), points, in_pairs, words, distances)
