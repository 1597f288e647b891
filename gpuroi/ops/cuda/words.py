import numpy as np

from gpuroi.ops.arrays import Array
from gpuroi.ops.cuda.launch import blocks_for, launch

_THREADS = 256
_THREADS_PER_POINT = 8


def quantize(values: Array, mean: Array, scale: Array, quantized: Array) -> None:
    sizes = np.int64(values.size), np.int32(len(mean))
    grid = (blocks_for(values.size, _THREADS),)
    launch("words", "quantize", grid, (_THREADS,), values, mean, scale, *sizes, quantized)


def nearest_words(points: Array, codebook: Array, words: Array, distances: Array) -> None:
    sizes = map(np.int32, (len(points), len(codebook), points.shape[1] // 4))
    grid = (blocks_for(len(points) * _THREADS_PER_POINT, _THREADS),)
    launch("words", "nearest_words", grid, (_THREADS,), points, codebook, *sizes, words, distances)
