"""MROID's energy, the paper's sequential queue and the parallel phases, all written plainly."""

from collections import Counter, deque
from itertools import pairwise, product

import numpy as np
from scipy import ndimage

RGB_AXES = 16 * np.eye(3, dtype=int)
OPPONENT_AXES = np.array([[4, 8, 4], [40, -40, 0], [20, 20, -40]])
SIDES = (-1, 0), (0, 1), (1, 0), (0, -1)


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


class Blocks:
    """The superpixels of one level."""

    def __init__(self, rgb, pixel_labels, grid, energy, floors):
        self.values, self.weights = pixel_values(rgb, energy)
        self.energy, self.floors, self.grid = energy, floors, grid
        self.labels = pixel_labels[np.ix_(grid.y_edges[:-1], grid.x_edges[:-1])]
        self.area = np.bincount(pixel_labels.ravel())
        self.sums = np.zeros((len(self.area), 5), int)
        np.add.at(self.sums, pixel_labels, self.values)
        rows, columns = ([slice(*span) for span in pairwise(edges)] for edges in grid)
        self.pixels = {at: self.values[rows[at[0]], columns[at[1]]] for at in np.ndindex(grid.shape)}

    def near(self, at, steps=SIDES):
        return [there for dy, dx in steps if (there := (at[0] + dy, at[1] + dx)) in self.pixels]

    def size(self, at):
        return self.pixels[at][..., 0].size

    def on_boundary(self, at):
        return any(self.labels[there] != self.labels[at] for there in self.near(at))

    def may_leave(self, at):
        """Whether its neighbors of the same label stay joined without it, within the 3 × 3 blocks."""
        own = np.zeros((3, 3), bool)
        for there in self.near(at, product((-1, 0, 1), repeat=2)):
            own[there[0] - at[0] + 1, there[1] - at[1] + 1] = (
                there != at and self.labels[there] == self.labels[at]
            )
        pieces = ndimage.label(own)[0]
        return len({pieces[1 + dy, 1 + dx] for dy, dx in SIDES} - {0}) == 1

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

        def spread(labels):
            # The squared deviations of these superpixels, less the sum of squares that no move changes.
            return sum(-(self.sums[label] ** 2.0 @ self.weights) / self.area[label] for label in labels)

        queue = deque(at for at in self.pixels if self.on_boundary(at))
        while queue:
            at = queue.popleft()
            own = self.labels[at]
            others = {self.labels[there] for there in self.near(at)} - {own}
            if not others or self.area[own] - self.size(at) < self.floors[own] or not self.may_leave(at):
                continue
            changes = {}
            for other in others:
                before = spread((own, other)) + self.boundary_cost(at, own)
                self.move(at, other)
                changes[other] = spread((own, other)) + self.boundary_cost(at, other) - before
                self.move(at, own)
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
                    pending |= set(self.near(at, product((-1, 0, 1), repeat=2))) - {at}


def superpixels(rgb, cells, blocks_px, energy, run):
    """Pixel labels after `run(blocks)` on every level."""
    labels = per_pixel(np.arange(cells.areas_px.size).reshape(cells.shape), cells)
    floors, grid = cells.areas_px.ravel() / 4, cells
    for block_px in blocks_px:
        grid = grid.cut(block_px)
        blocks = Blocks(rgb, labels, grid, energy, floors)
        run(blocks)
        labels = per_pixel(blocks.labels, grid)
    return labels
