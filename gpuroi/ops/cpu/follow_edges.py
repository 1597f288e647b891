import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import banded
from gpuroi.ops.follow_edges import FAINTEST_EDGE, GAIN_QUARTERS, NARROW_TAPS, NODE_TAPS, WIDE_TAPS

_NODE, _WIDE, _NARROW = (np.array(taps, np.int32) for taps in (NODE_TAPS, WIDE_TAPS, NARROW_TAPS))
_LEAD = 6
_REACH = 5


@banded
def node_means(
    start: int, stop: int, image: HostArray, box: tuple[int, ...], channel: int, means: HostArray
) -> None:
    x0, y0, x1, y1 = box
    step, lines = image.shape[2], image.reshape(len(image), -1)
    down = np.empty((x1 - x0) * step, np.uint16)
    padded = np.empty(4 * means.shape[1] + 2 * _LEAD, np.int32)
    for row in range(start, stop):
        down[:] = 0
        for tap in range(len(_NODE)):
            line, weight = lines[min(max(y0 + 4 * row + tap - _LEAD, y0), y1 - 1), x0 * step :], _NODE[tap]
            for at in range(len(down)):
                down[at] += weight * line[at]
        for x in range(len(padded)):
            padded[x] = down[np.uint32(min(max(x - _LEAD, 0), x1 - x0 - 1) * step + channel)]
        for column in range(means.shape[1]):
            total = 2048
            for tap in range(len(_NODE)):
                total += _NODE[tap] * padded[np.uint32(4 * column + tap)]
            means[row, column] = total >> 12


@banded
def regress(start: int, stop: int, values: HostArray, shades: HostArray, nodes: HostArray) -> None:
    rows, columns = values.shape
    down, sums = np.empty((5, columns + 2 * _REACH), np.int32), np.empty((5, columns), np.int32)
    for row in range(start, stop):
        down[:], sums[:] = 0, 0
        for tap in range(len(_WIDE)):
            y, wide, narrow = min(max(row + tap - _REACH, 0), rows - 1), _WIDE[tap], _NARROW[tap]
            for x in range(columns):
                value, shade = np.int32(values[y, x]), np.int32(shades[y, x])
                down[0, x + _REACH] += narrow * value
                down[1, x + _REACH] += wide * value
                down[2, x + _REACH] += wide * shade
                down[3, x + _REACH] += wide * shade * value
                down[4, x + _REACH] += wide * shade * shade
        for moment in range(5):
            line, total = down[moment], sums[moment]
            line[:_REACH], line[-_REACH:] = line[_REACH], line[-_REACH - 1]
            for tap in range(len(_WIDE)):
                weight, shifted = _WIDE[tap] if moment else _NARROW[tap], line[tap:]
                for x in range(columns):
                    total[x] += weight * shifted[x]
        for x in range(columns):
            mean_value, mean_shade = np.int64(sums[1, x]), np.int64(sums[2, x])
            covariance = (np.int64(sums[3, x]) << 12) - mean_shade * mean_value
            variance = (np.int64(sums[4, x]) << 12) - mean_shade * mean_shade + (FAINTEST_EDGE**2 << 24)
            product = covariance * ((np.int64(shades[row, x]) << 12) - mean_shade >> 4) * GAIN_QUARTERS
            change = np.sign(product) * np.int64(np.uint64(abs(product)) // np.uint64(variance))
            nodes[row, x] = min(max(4 * change + sums[0, x] + 128 >> 8, 0), 4080)


@banded
def enlarge(start: int, stop: int, nodes: HostArray, x0: int, y0: int, pixels: HostArray) -> None:
    rows, columns = nodes.shape
    line = np.empty(4 * columns + 4, np.uint8)
    for y in range(start, stop):
        row, share = y0 + y - 2 >> 2, (y0 + y - 2 & 3) * 2 + 1
        upper, lower = nodes[max(row, 0)], nodes[min(row + 1, rows - 1)]
        left = upper[0] * (8 - share) + lower[0] * share
        for column in range(columns + 1):
            at = np.uint32(min(column, columns - 1))
            right = upper[at] * (8 - share) + lower[at] * share
            for part in range(4):
                mixed = left * (7 - 2 * part) + right * (2 * part + 1)
                line[np.uint32(4 * column + part)] = mixed + 512 >> 10
            left = right
        source, target = line[x0 + 2 :], pixels[y]
        for x in range(len(target)):
            target[x] = source[x]
