from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import banded


@banded
def fill_below(
    start: int, stop: int, rows: HostArray, spans: HostArray, low: HostArray, value: int, lines: HostArray
) -> None:
    for y in range(start, stop):
        for column in range(low.shape[1]):
            if low[rows[y], column]:
                lines[y, spans[column] : spans[column + 1]] = value
