"""A baseline JPEG without subsampling or restarts, by the formulas of ITU-T T.81 in floating point."""

import numpy as np

ZIGZAG = sorted(np.ndindex(8, 8), key=lambda at: (sum(at), at[1 - sum(at) % 2]))
COSINES = np.cos(np.outer(np.arange(8), 2 * np.arange(8) + 1) * np.pi / 16) / np.sqrt([[8], *[[4]] * 7])
TO_RGB = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])


def _codes(table):
    codes, code, symbols = {}, 0, iter(table[16:])
    for length, count in enumerate(table[:16], 1):
        codes |= {f"{code + i:0{length}b}": next(symbols) for i in range(count)}
        code = 2 * (code + count)
    return codes


def _symbol(bits, codes):
    code = next(bits)
    while code not in codes:
        code += next(bits)
    return codes[code]


def _value(bits, size):
    value = int("0" + "".join(next(bits) for _ in range(size)), 2)
    return value if 2 * value >= 2**size else value + 1 - 2**size


def decoded(jpeg):
    """Each table has a segment of its own, and luma has the first of each kind."""
    segments, at = {}, 2
    while 0xDA not in segments:
        stop = at + 2 + int.from_bytes(jpeg[at + 2 : at + 4])
        segments.setdefault(jpeg[at + 1], []).append(jpeg[at + 5 : stop])
        at = stop
    height, width = np.frombuffer(segments[0xC0][0][:4], ">u2").tolist()
    codes = list(map(_codes, segments[0xC4]))
    bits = iter("".join(f"{byte:08b}" for byte in jpeg[at:].replace(b"\xff\0", b"\xff")))
    planes, dc = np.empty((height, width, 3)), [0, 0, 0]
    for row, column, component in np.ndindex(height // 8, width // 8, 3):
        own, block, k = min(component, 1), np.zeros((8, 8)), 1
        dc[component] += _value(bits, _symbol(bits, codes[2 * own]))
        block[0, 0] = dc[component] * segments[0xDB][own][0]
        while k < 64 and (symbol := _symbol(bits, codes[2 * own + 1])):
            k += symbol >> 4
            block[ZIGZAG[k]] = _value(bits, symbol & 15) * segments[0xDB][own][k]
            k += 1
        planes[8 * row : 8 * row + 8, 8 * column : 8 * column + 8, component] = COSINES.T @ block @ COSINES
    return (planes.clip(-128, 127) @ TO_RGB.T + 128).clip(0, 255)
