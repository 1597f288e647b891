"""From an image's crops to its cells, on the device that holds the image."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any

import torch
from torch.nn import functional

from gpuroi.encoders.base import Place
from gpuroi.encoders.transformer.crops import CROP_PX, CropLine, crop_lines
from gpuroi.encoders.transformer.network import TokenNetwork
from gpuroi.errors import EncoderError
from gpuroi.ops.arrays import Array, array_module, on_device
from gpuroi.ops.cpu.threads import thread_count

_CROPS_AT_ONCE = {"cpu": 1, "cuda": 32}
"""A product's rounding depends on its size, and a processor gains little from a larger one."""
_GAIN, _STEPS = 1.5, 20
"""A cell holds 64 + _STEPS * asinh(_GAIN * value), which is fine near 0 and has room for outliers."""


@contextmanager
def _beside(rgb: Array) -> Iterator[Any]:
    """The image as a tensor, without a copy. PyTorch then works on the lane's stream."""
    if not on_device(rgb):
        torch.set_num_threads(thread_count())
        yield torch.from_numpy(rgb if rgb.flags.writeable else rgb.copy())
        return
    if not torch.cuda.is_available():
        raise EncoderError(
            "this PyTorch cannot use the GPU; install its build for your CUDA, or use --device cpu"
        )
    lane = torch.cuda.ExternalStream(array_module(rgb).cuda.get_current_stream().ptr, rgb.device.id)
    try:
        with torch.cuda.stream(lane):
            yield torch.from_dlpack(rgb)
    except torch.OutOfMemoryError as error:
        raise MemoryError from error


def _in_half_precision(device: Any) -> bool:
    return bool(device.type == "cuda")


class TokenReader:
    """A network, and its copy on each device. Threads share it."""

    def __init__(self, network: TokenNetwork) -> None:
        self.network, self._lock = network, threading.Lock()
        self._modules = {torch.device("cpu"): network.module}

    def _module_on(self, device: Any) -> Any:
        with self._lock:
            if device not in self._modules:
                moved = {
                    id(each): torch.nn.Parameter(each.to(device), False)
                    for each in self.network.module.parameters()
                }
                self._modules[device] = copy.deepcopy(self.network.module, moved).to(device)
                # Other lanes will read it without waiting for this one.
                torch.cuda.current_stream().synchronize()
            return self._modules[device]

    def tokens(self, crops: Any) -> Any:
        """(N, rows, columns, width), each of unit variance, for uint8 (N, CROP_PX, CROP_PX, 3)."""
        network, device, side = self.network, crops.device, CROP_PX // self.network.patch_px
        mean, spread = 255 * torch.tensor(network.normalization).to(device, non_blocking=True)
        colors = ((crops - mean) / spread).permute(0, 3, 1, 2)
        with torch.autocast(device.type, torch.float16, enabled=_in_half_precision(device)):
            patches = network.call(self._module_on(device), colors)[:, -side * side :]
        return functional.layer_norm(patches.float(), [network.width]).unflatten(1, (side, side))

    def cells(self, rgb: Array, place: Place) -> Array:
        """int8 over `place.wanted`, where `rgb` lives."""
        with _beside(rgb) as image, torch.no_grad():
            blended = self._blended(image, place)
            if not blended.sum().isfinite():
                raise EncoderError(
                    "the encoder gives numbers that are not finite; try --device cpu, or another"
                )
            steps = blended.mul_(_GAIN).asinh_().mul_(_STEPS).add_(64).round_().clamp_(0, 127)
            return array_module(rgb).from_dlpack(steps.to(torch.int8))

    def _blended(self, image: Any, place: Place) -> Any:
        def lines(origin_px: int, length_px: int, first: int, stop: int) -> list[CropLine]:
            found = crop_lines(origin_px, length_px, first, stop, self.network.patch_px)
            return [CropLine(moved(pixels), cells, moved(shares)) for pixels, cells, shares in found]

        def moved(array: Any) -> Any:
            return torch.from_numpy(array).to(image.device, non_blocking=True)

        def crop(row: CropLine, column: CropLine) -> Any:
            return image[row.pixels[:, None], column.pixels]

        wanted = place.wanted
        rows = lines(place.y, image.shape[0], wanted.y0, wanted.y1)
        pairs = list(product(rows, lines(place.x, image.shape[1], wanted.x0, wanted.x1)))
        # Glass is whitened, so its crops are all alike.
        is_white = (torch.stack([crop(*pair).min() for pair in pairs]) == 255).tolist()
        white = self.tokens(crop(*pairs[is_white.index(True)])[None])[0] if any(is_white) else None

        def on_tissue() -> Iterator[Any]:
            left = [pair for pair, blank in zip(pairs, is_white, strict=True) if not blank]
            count = _CROPS_AT_ONCE[image.device.type]
            for start in range(0, len(left), count):
                yield from self.tokens(torch.stack([crop(*pair) for pair in left[start : start + count]]))

        blended, others = torch.zeros((*wanted.shape, self.network.width), device=image.device), on_tissue()
        for (row, column), blank in zip(pairs, is_white, strict=True):
            across = column.shares @ (white if blank else next(others))
            blended[row.cells, column.cells] += torch.tensordot(row.shares, across, 1)
        return blended
