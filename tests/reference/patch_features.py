"""MROID's patch features and their pooling, in floating point, with NumPy and SciPy."""

import numpy as np
from scipy import ndimage

RING = (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1)
FULL = 255 * 255


def shifted(plane, dy, dx):
    return np.pad(plane, 1, "edge")[1 + dy :, 1 + dx :][: plane.shape[0], : plane.shape[1]]


def densities(rgb):
    return np.round(-1024 * np.log((rgb + 8.0) / 263)).astype(int)


def uniform_codes(bits):
    changes = (bits != np.roll(bits, 1, axis=0)).sum(axis=0)
    return np.where(changes <= 2, bits.sum(axis=0), 9)


def pattern_planes(rgb):
    """(level, codes) for each of the 24 histograms."""
    density = densities(rgb)
    planes = density[..., 0], 4096 * (density[..., 0] + 51) // (density + 51).sum(axis=2)
    for level in range(4):
        for plane, margin in zip(planes, (61, 49), strict=True):
            differences = np.array([shifted(plane, *step) - plane for step in RING])
            for bits in (differences > 0, differences > margin, differences < -margin):
                yield level, uniform_codes(bits)
        taps = np.outer([1, 3, 3, 1], [1, 3, 3, 1])
        planes = [
            (ndimage.correlate(p, taps, mode="nearest", origin=-1)[::2, ::2] + 32) // 64 for p in planes
        ]


def hue_saturation_density(rgb):
    density = densities(rgb)
    shares = (128 * (density + 51) // (density + 51).sum(axis=2, keepdims=True) + 0.5) / 128
    red, green = shares[..., 0], shares[..., 1]
    color = (3 * red - 1) + 1j * np.sqrt(3) * (green - (1 - red - green))
    hue = (np.degrees(np.angle(color)) + 90) % 360 / 360 * 256
    return [np.minimum(v, 255).astype(int) for v in (hue, 200 * abs(color), density.sum(axis=2) / 32)]


def sift(gradients):
    lengths = np.zeros((3, 4, 8))
    for channel, gradient in enumerate(gradients):
        lower, right = (
            2 * index >= size for index, size in zip(np.indices(gradient.shape), gradient.shape, strict=True)
        )
        quadrant = np.where(lower, 3 - right, right)
        octant = np.floor(np.angle(gradient) / (np.pi / 4) + 1e-9).astype(int) % 8
        short, long = np.sort([abs(gradient.real), abs(gradient.imag)], axis=0)
        np.add.at(lengths[channel], (quadrant, octant), long + short // 2)
    dominant = lengths.sum(axis=(0, 1)).argmax()
    turned = np.roll(lengths, (-(dominant // 2), -dominant), axis=(1, 2)).reshape(3, 32)
    return (FULL * turned / np.maximum(turned.sum(axis=1, keepdims=True), 1)).ravel()


def patch_features(rgb, patches):
    patterns = list(pattern_planes(rgb))
    even = np.pad(rgb, ((0, rgb.shape[0] % 2), (0, rgb.shape[1] % 2), (0, 0)), "edge").astype(int)
    half = (even.reshape(len(even) // 2, 2, -1, 2, 3).sum(axis=(1, 3)) + 2) // 4
    colors = hue_saturation_density(half)
    gradients = [
        shifted(plane, 0, 1) - shifted(plane, 0, -1) + 1j * (shifted(plane, 1, 0) - shifted(plane, -1, 0))
        for plane in (half @ axis for axis in ([1, -1, 0], [1, 1, -2], [1, 1, 1]))
    ]

    def one(ys, xs):
        def cut(plane, level):
            return plane[tuple(slice(start // 2**level, -(-stop // 2**level)) for start, stop in (ys, xs))]

        def shares(codes, bins):
            return FULL * np.bincount(codes.ravel(), minlength=bins) / codes.size

        parts = [shares(cut(codes, level), 10) for level, codes in patterns]
        for plane in (cut(color, 1) for color in colors):
            parts += [shares(plane * 14 // 256, 14), [plane.mean() ** 2, 4 * plane.var()]]
        return np.concatenate([*parts, sift([cut(gradient, 1) for gradient in gradients])])

    return np.array(
        [[one(ys, xs) for xs in patches.spans(rgb.shape[1])] for ys in patches.spans(rgb.shape[0])]
    )


def pooled(features, pixel_labels, label, pooling):
    step = pooling.patches.step_px
    center = (np.argwhere(pixel_labels == label).mean(axis=0) + 0.5).astype(int)
    indices = [np.arange(count) for count in features.shape[:2]]

    def tent(radius):
        return np.outer(
            *(
                np.maximum(radius - abs(i * step + step // 2 - c), 0)
                for i, c in zip(indices, center, strict=True)
            )
        )

    def root_mean(weights):
        return np.sqrt(np.tensordot(weights, features.astype(int)) / weights.sum()).astype(np.uint8)

    probed = pixel_labels[np.ix_(*map(pooling.probes, pixel_labels.shape))] == label
    hits = probed.reshape(len(features), 4, -1, 4).sum(axis=(1, 3))
    reach = pooling.reach_px
    hits *= np.outer(
        *(
            (i * step <= c + reach) & (c - reach < (i + 1) * step)
            for i, c in zip(indices, center, strict=True)
        )
    )
    own = (hits == 16).astype(int) if pooling.only_inside else hits
    parts = [root_mean(own if own.any() else tent(step))]
    return np.concatenate(parts + [root_mean(tent(max(pooling.context_px, step)))] * bool(pooling.context_px))
