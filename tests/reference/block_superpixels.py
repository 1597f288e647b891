"""MROID's energy, the paper's sequential queue and the parallel phases, all written plainly."""

from collections import Counter, deque
from functools import cache
from itertools import pairwise, product

import numpy as np
from scipy import ndimage

RGB_AXES = 16 * np.eye(3, dtype=int)
OPPONENT_AXES = np.array([[4, 8, 4], [40, -40, 0], [20, 20, -40]])
SIDES = (-1, 0), (0, 1), (1, 0), (0, -1)
RING = tuple(step for step in product((-1, 0, 1), repeat=2) if any(step))


def pixel_values(rgb, energy):
    """Each pixel's color and center, in sixteenths, and the weights of their squared deviations."""
    y, x = np.indices(rgb.shape[:2])
    color = rgb.astype(int) @ (OPPONENT_AXES if energy.opponent else RGB_AXES).T
    return np.dstack([color, 16 * x + 8, 16 * y + 8]), np.array([4096] * 3 + [energy.position] * 2)


def rounded_mean(sums, area):
    return (sums + area // 2) // area


def per_pixel(labels, grid):
    return labels.repeat(np.diff(grid.y_edges), 0).repeat(np.diff(grid.x_edges), 1)


def total_energy(rgb, pixel_labels, energy):
    values, weights = pixel_values(rgb, energy)
    area = np.bincount(pixel_labels.ravel())
    sums = np.zeros((len(area), 5), int)
    np.add.at(sums, pixel_labels, values)
    deviations = ((values - rounded_mean(sums, area[:, None])[pixel_labels]) ** 2).sum(axis=(0, 1))
    length = np.count_nonzero(np.diff(pixel_labels, axis=0)) + np.count_nonzero(np.diff(pixel_labels, axis=1))
    return sum(int(d) * int(w) for d, w in zip(deviations, weights, strict=True)) + energy.boundary * int(
        length
    )


@cache
def stay_joined(own_steps):
    """Whether the neighbors at `own_steps` that touch a block's sides are one piece without it."""
    own = np.zeros((3, 3), bool)
    for dy, dx in own_steps:
        own[1 + dy, 1 + dx] = True
    pieces = ndimage.label(own)[0]
    return len({pieces[1 + dy, 1 + dx] for dy, dx in SIDES} - {0}) == 1


class Blocks:
    """The superpixels of one level."""

    def __init__(self, rgb, pixel_labels, grid, energy, floors):
        values, self.weights = pixel_values(rgb, energy)
        self.energy, self.floors, self.grid = energy, floors, grid
        self.area = np.bincount(pixel_labels.ravel()).tolist()
        self.sums = np.zeros((len(self.area), 5), int)
        np.add.at(self.sums, pixel_labels, values)
        rows, columns = ([slice(*span) for span in pairwise(edges.tolist())] for edges in grid)
        places = {at: (rows[at[0]], columns[at[1]]) for at in np.ndindex(grid.shape)}
        self.pixels = {at: values[place] for at, place in places.items()}
        self.labels = {at: pixel_labels[place].item(0) for at, place in places.items()}

    def near(self, at, steps=SIDES):
        return [there for dy, dx in steps if (there := (at[0] + dy, at[1] + dx)) in self.pixels]

    def size(self, at):
        return self.pixels[at].size // 5

    def on_boundary(self, at):
        return any(self.labels[there] != self.labels[at] for there in self.near(at))

    def may_leave(self, at):
        own = self.labels[at]
        return stay_joined(
            tuple((dy, dx) for dy, dx in RING if self.labels.get((at[0] + dy, at[1] + dx)) == own)
        )

    def boundary_cost(self, at, label):
        height, width = self.pixels[at].shape[:2]
        strangers = [there for there in self.near(at) if self.labels[there] != label]
        return self.energy.boundary * sum(height if there[0] == at[0] else width for there in strangers)

    def move(self, at, label):
        for changed, sign in ((self.labels[at], -1), (label, 1)):
            self.area[changed] += sign * self.size(at)
            self.sums[changed] += sign * self.pixels[at].sum(axis=(0, 1))
        self.labels[at] = label

    def run_queue(self):
        """Algorithm 1 of the paper: each trial recomputes both superpixels' means."""

        def growth(label, sums, size):
            """What more pixels add to a superpixel's squared deviations, less their own sum of squares."""
            before, after = self.sums[label], self.sums[label] + sums
            return (
                before * before / self.area[label] - after * after / (self.area[label] + size)
            ) @ self.weights

        queue = deque(at for at in self.pixels if self.on_boundary(at))
        while queue:
            at = queue.popleft()
            own = self.labels[at]
            others = {self.labels[there] for there in self.near(at)} - {own}
            if not others or self.area[own] - self.size(at) < self.floors[own] or not self.may_leave(at):
                continue
            sums, size = self.pixels[at].sum(axis=(0, 1)), self.size(at)
            leaving = growth(own, -sums, -size) - self.boundary_cost(at, own)
            changes = {new: leaving + growth(new, sums, size) + self.boundary_cost(at, new) for new in others}
            best = min(changes, key=changes.get)
            if changes[best] < 0:
                self.move(at, best)
                queue.extend(self.near(at))

    def run_phases(self, sweeps, movable):
        def cost(at, label):
            deviations = self.pixels[at] - rounded_mean(self.sums[label], self.area[label])
            return int((deviations**2).sum(axis=(0, 1)) @ self.weights) + self.boundary_cost(at, label)

        pending = set(self.pixels)
        for _, parity in product(range(sweeps), np.ndindex(2, 2)):
            visited = {at for at in pending if (at[0] % 2, at[1] % 2) == parity}
            pending -= visited
            moves, leaving = {}, Counter()
            for at in visited:
                own = self.labels[at]
                others = sorted(label for there in self.near(at) if movable[label := self.labels[there]])
                if movable[own] and set(others) - {own} and self.may_leave(at):
                    best = min([own, *others], key=lambda label, at=at: cost(at, label))
                    if best != own:
                        moves[at] = best
                        leaving[own] += self.size(at)
            refused = {label for label in leaving if self.area[label] - leaving[label] < self.floors[label]}
            for at, label in moves.items():
                if self.labels[at] not in refused:
                    self.move(at, label)
                    pending |= set(self.near(at, RING))


def superpixels(rgb, cells, blocks_px, energy, run):
    """Pixel labels after `run(blocks)` on every level."""
    labels = per_pixel(np.arange(cells.areas_px.size).reshape(cells.shape), cells)
    floors, grid = cells.areas_px.ravel() / 4, cells
    for block_px in blocks_px:
        grid = grid.cut(block_px)
        blocks = Blocks(rgb, labels, grid, energy, floors)
        run(blocks)
        labels = per_pixel(np.reshape(list(blocks.labels.values()), grid.shape), grid)
    return labels
