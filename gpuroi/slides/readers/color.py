"""From stored samples to brightfield RGB, and the refusals for what is not that."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gpuroi.errors import NotASlideError
from gpuroi.ops.arrays import HostArray

_DIMMEST_HIGHLIGHT = 64
_DIMMEST_BRIGHTFIELD = 100
_PRIMARIES = (("r", "red", "ff0000"), ("g", "green", "00ff00"), ("b", "blue", "0000ff"))


class GreyscaleError(NotASlideError):
    """The image is no slide, though it may be a mask."""


def on_white(rgba: HostArray, premultiplied: bool = False) -> HostArray:
    color, alpha = rgba[..., :3], rgba[..., 3:4]
    if alpha.min() == 255:
        return np.ascontiguousarray(color)
    covered = color if premultiplied else (color * alpha.astype(np.uint16) + 127) // 255
    return np.asarray(np.minimum(covered, alpha) + (255 - alpha), np.uint8)


def from_ycbcr(samples: HostArray) -> HostArray:
    from PIL import Image

    return np.asarray(Image.frombytes("YCbCr", samples.shape[1::-1], samples.tobytes()).convert("RGB"))


def significant_bits(stated: int | str | None, samples: HostArray) -> int:
    """Of 16-bit samples: as the file states, unless its values were scaled up to all 16 after all."""
    bits = int(stated or 16)
    are_beyond = (samples >> min(bits, 15) > 0) & (samples < 0xFFFF)  # The highest may fill unscanned areas.
    return bits if 8 <= bits < 16 and are_beyond.mean() < 0.01 else 16


def to_8_bits(samples: HostArray, bits: int) -> HostArray:
    return samples if samples.itemsize == 1 else np.minimum(samples >> bits - 8, 255).astype(np.uint8)


def not_brightfield(path: Path, kind: str, error: type[NotASlideError] = NotASlideError) -> NotASlideError:
    return error(f"{path}: it is {kind}, and gpuroi needs brightfield color; export it as 8-bit RGB")


def check_uses_16_bits(path: Path, high_bytes: HostArray) -> None:
    """Cameras put 10 to 14 bits into 16, and not every file says which value is white."""
    if high_bytes.max() < _DIMMEST_HIGHLIGHT:
        raise not_brightfield(path, "a 16-bit image that uses only the low part of its range")


def rgb_order(*labelings: Sequence[str]) -> list[int] | None:
    """Which of three channels are red, green and blue, if their names or else their RRGGBB colors say so."""
    for labels in labelings:
        order = [i for primary in _PRIMARIES for i, label in enumerate(labels) if label.lower() in primary]
        if sorted(order) == [0, 1, 2] and len({label.lower() for label in labels}) == 3:
            return order
    return None


def check_is_brightfield(path: Path, pixels: HostArray, named_rgb: bool) -> None:
    """Of three separate channels, a stain darkens all in a bright field, and a dye lights one."""
    pixels = pixels[(pixels.max(axis=1) > 0) & (pixels.min(axis=1) < 255)]  # not the unscanned
    if len(pixels) < 2 or np.median(pixels.min(axis=1)) >= 2 * _DIMMEST_BRIGHTFIELD:
        return
    together = named_rgb or (pixels.std(axis=0).all() and np.corrcoef(pixels.T).min() > 0.3)
    if not together or np.median(pixels.mean(axis=1)) < _DIMMEST_BRIGHTFIELD:
        raise not_brightfield(path, "a fluorescence or multichannel image (3 channels)")


def has_misread_glass(rgb: HostArray) -> bool:
    """Glass is (243, 128, 128) where YCbCr is taken for RGB, and (255, 121, 255) the other way round."""
    red, green, blue = rgb.reshape(-1, 3).T.astype(np.int16)
    salmon = (red > 200) & (abs(green - 128) < 7) & (abs(blue - 128) < 7)
    magenta = (np.minimum(red, blue) > 250) & (abs(green - 121) < 12)
    neutral = (np.minimum(np.minimum(red, green), blue) > 200) & (green < 255)
    return bool(max(salmon.mean(), magenta.mean()) > 0.03 + 5 * neutral.mean())


def check_upright(path: Path, orientation: int) -> None:
    if orientation > 1:
        raise NotASlideError(
            f"{path}: it has an EXIF rotation (orientation {int(orientation)}), which some viewers apply "
            "and others do not, so outlines could land in the wrong place; save it again upright"
        )
