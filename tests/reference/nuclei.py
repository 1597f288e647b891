"""Finding nuclei, one candidate and one ray at a time."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gpuroi.ops.blobs import TAPS
from gpuroi.ops.nuclei import FOUND, RULES, SEARCHES

BORDER = 32
ANGLES = [2 * math.pi * ray / 16 for ray in range(16)]


class Claim(NamedTuple):
    rank: int
    radii: int
    y_in_bin: int
    x_in_bin: int
    search: int


def filtered(planes, taps):
    taps = np.asarray(taps, np.int64)
    return ndimage.correlate(planes.astype(np.int64), np.outer(taps, taps)[..., None], mode="constant")


def stain_planes(rgb, table):
    values = np.pad(table[rgb[..., 0], rgb[..., 2]], ((BORDER, BORDER), (BORDER, BORDER), (0, 0)))
    return ((filtered(values, [1, 4, 6, 4, 1]) + 128) // 256).astype(np.uint8)


def blobs(planes):
    smoothed = [filtered(planes[::2, ::2], [*taps[:0:-1], *taps]) for taps in TAPS]
    inside = slice(BORDER // 2, -BORDER // 2)
    return (np.diff(smoothed, axis=0) // 1024)[:, inside, inside].astype(np.int16)


class Dyes:
    """Of the pixel that is nearest to a place."""

    def __init__(self, rgb, y, x, densities):
        pixel = rgb[min(max(y, 0), len(rgb) - 1), min(max(x, 0), rgb.shape[1] - 1)]
        self.red, self.green, self.blue = red, green, blue = densities[[0, 1, 2], pixel].tolist()
        self.dab = (9 * red - 62 * green + 125 * blue) // 64
        self.is_cold = 7 * max(green, blue) < 8 * red + 80
        self.is_red = 6 * green > 5 * (red + blue)


def along(y, x, angle, step):
    return y + round(step * math.sin(angle)), x + round(step * math.cos(angle))


def rays(planes, y, x, index):
    """Each ray's fall, length and radius."""
    y, x, plane, search = y + BORDER, x + BORDER, index % 2, SEARCHES[index]
    levels = (planes[y - 3 : y + 4 : 3, x - 3 : x + 4 : 3].sum(axis=(0, 1)) // 9).tolist()
    level = levels[plane]
    ripple = search.ripple + level * search.ripple_share // 256
    falls, lengths = [], []
    for angle in ANGLES:
        values, clear, fallen_steps, climbs = [], [level], 0, False
        for step in range(1, search.reach_px + 1):
            both = planes[along(y, x, angle, step)].tolist()
            values.append(value := both[plane])
            if both[1] <= levels[1] + RULES.denser:
                clear.append(value)
            lowest = min(level, *values)
            fallen_steps += level - lowest > ripple
            climbs = climbs or (value - lowest > ripple and (fallen_steps or value - level > 2 * ripple))
            if (climbs and step > 1) or fallen_steps > RULES.slope_px:
                break
        falls.append(level - min(clear))
        edge = level - max((level - lowest) // 2, ripple + 1)
        lengths.append(next((step for step, v in enumerate(values[1:], 2) if v <= edge), len(values)))
    most = np.max([np.roll(lengths, 1), np.roll(lengths, -1), np.roll(lengths, 8) * 3 // 4], axis=0) + 1
    return np.array(falls), np.array(lengths), np.minimum(lengths, most)


def peaks(planes):
    responses = blobs(planes)
    for index, search in enumerate(SEARCHES):
        response = responses[index // 2, ..., index % 2]
        for row, column in (np.argwhere(response[1:-1, 1:-1] >= search.least_peak) + 1).tolist():
            is_peak = response[row - 1 : row + 2, column - 1 : column + 2].argmax() == 4
            if is_peak and planes[2 * row + BORDER, 2 * column + BORDER, index % 2] >= search.least_level:
                yield int(response[row, column]), np.array([2 * row, 2 * column]), index


def claims(planes, shape):
    """The best claim of each bin, by its place."""
    bins = {}
    for peak, start, index in peaks(planes):
        place, search = start, SEARCHES[index]
        for _ in range(3):
            falls, lengths, radii = rays(planes, *place.tolist(), index)
            pulls = np.rint(64 * np.array([np.sin(ANGLES), np.cos(ANGLES)])) @ radii
            last, place = place, place + np.floor(pulls / 512 + 0.5).astype(int)
            place = place.clip(start - 16, start + 16).clip(0, np.array(shape[:2]) - 1)
            if abs(place - last).max() <= 1:
                break
        diameters = radii[:8] + radii[8:] - 1
        cost = RULES.lopsided_cost * abs(lengths - np.roll(lengths, 8)).sum() // lengths.sum()
        cost += RULES.slender_cost * np.ptp(diameters) // diameters.max()
        cost += search.open_cost * np.sum(lengths == search.reach_px)
        contrast = np.minimum(falls, np.roll(falls, 8)).sum() + peak * RULES.peak_share // 256
        contrast, size, (y, x) = int(contrast * (256 - cost) // 256), int(radii.sum()), place.tolist()
        if size >= RULES.least_radii and contrast >= search.least_contrast:
            rank = contrast * search.weight * (RULES.largest_radii - size) // 2**15
            claim = Claim(rank, size, y % 4, x % 4, index)
            bins[y // 4, x // 4] = max(claim, bins.get((y // 4, x // 4), claim))
    return {(4 * i + claim.y_in_bin, 4 * j + claim.x_in_bin): claim for (i, j), claim in bins.items()}


def beats(place, claim, other_place, other):
    spacing = min(max((claim.radii + other.radii) * RULES.spacing_share // 1024, RULES.closest_px), 16)
    return math.dist(place, other_place) < spacing and (claim, other_place) > (other, place)


def measured_ray(pixels, radius):
    """Its share of the sums, and its own values. `pixels` starts in the middle."""
    dab = [0 if own.is_red else min(max((own.dab + 4) // 8, 0), 255) for own in pixels]
    outer = max((3 * radius - 2) // 4, 1) + 1
    inner = list(enumerate(pixels))[1:outer]
    sums = [
        *sum(step * np.array([1, own.red, own.green, own.blue]) for step, own in inner),
        sum(step * own.blue**2 // 64 for step, own in inner),
        sum(own.is_cold and min(own.blue, 8 * dab[step]) >= 500 for step, own in inner),
        sum(own.blue >= max(500, own.red + 250) for own in pixels[1 : radius + 2]),
    ]
    gap = min((dab[step - 1] + dab[step]) // 2 for step in range(radius, radius + 6))
    warm = [0 if own.is_cold else amount for own, amount in zip(pixels, dab, strict=True)]
    ring, around = max(warm[outer : radius + 4]), sum(dab[radius + 2 : radius + 6]) // 4
    return sums, (radius, gap, ring, around, max(warm[outer:]))


def find_nuclei(rgb, levels, densities):
    planes, found = stain_planes(rgb, levels), []
    claimed = claims(planes, rgb.shape)
    for (y, x), claim in sorted(claimed.items()):
        if any(beats(*rival, (y, x), claim) for rival in claimed.items()):
            continue
        each = [
            measured_ray(
                [Dyes(rgb, *along(y, x, angle, step), densities) for step in range(radius + 9)], radius
            )
            for angle, radius in zip(ANGLES, rays(planes, y, x, claim.search)[2].tolist(), strict=True)
        ]
        sums, values = zip(*each, strict=True)
        found.append((x, y, claim.rank, claim.search, tuple(np.sum(sums, axis=0)), *np.transpose(values)))
    return np.array(found, FOUND)
