"""Small images that stress superpixels."""

import numpy as np
from scipy.ndimage import gaussian_filter


def make_image(kind, height, width, seed=0):
    noise = np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)
    if kind == "noise":
        return noise
    if kind == "flat":
        return np.full_like(noise, 255)
    if kind == "extremes":
        return (noise >> 7) * np.uint8(255)
    smooth = gaussian_filter(noise - 127.5, (2.5, 2.5, 0))
    if kind == "maze":
        return np.where(smooth[..., :1] > 0, 230, 30).astype(np.uint8).repeat(3, axis=2)
    assert kind == "blobs"
    return (128 + 6 * smooth + (noise & 7)).clip(0, 255).astype(np.uint8)


# kind, height, width, cell
CASES = [
    ("noise", 1, 1, 16),
    ("blobs", 5, 11, 16),
    ("blobs", 1, 70, 16),
    ("noise", 70, 1, 16),
    ("blobs", 64, 80, 16),
    ("blobs", 67, 83, 16),
    ("noise", 49, 65, 16),
    ("flat", 40, 50, 16),
    ("extremes", 40, 50, 16),
    ("maze", 70, 90, 16),
    ("noise", 21, 43, 4),
    ("blobs", 9, 275, 4),
    ("blobs", 45, 52, 7),
    ("maze", 75, 95, 17),
    ("maze", 100, 110, 23),
    ("blobs", 130, 125, 40),
    ("maze", 150, 200, 64),
]
