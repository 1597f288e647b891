"""A slide at any pixel size, read from its best level in strips of bounded size."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, Device, HostArray, module_for
from gpuroi.ops.copies import copy_into
from gpuroi.ops.resample import resample_window, resampled_extent, source_box
from gpuroi.slides.opening import WHITE, Slide, SlideInfo

_STRIP_WIDTH_PX = 4096
_STRIP_PX = 4096 * 1024
_JPEG_STRIP_PX = {"cpu": 4096 * 4096, "cuda": 8192 * 8192}
"""Of JPEG tiles only a strip's last row is cached, so these strips are large. A GPU waits once for each."""
_JPEG_WIDTH_PX = 20_480
_ENLARGE_AT_MOST = 1.02

Wanted = Callable[[HostArray, HostArray], HostArray]
"""Given spans (start, stop) of rows and of columns, says which of their crossings hold a wanted pixel."""


def best_level(info: SlideInfo, scale: float) -> int:
    """The coarsest level that is, within rounding, as fine as `scale`."""
    fine_enough = [i for i in info.used_levels if info.levels[i].downsample <= scale * _ENLARGE_AT_MOST]
    return max(fine_enough, default=0)


def strips(
    box: Box, step: float, least_width: int, most_px: int = _STRIP_PX, overhang: int = 0
) -> Iterator[Box]:
    """Cut `box` into parts that each draw on a bounded piece of a level, at `step` of its pixels to one.

    They run down one column after another, so the tiles that two parts share are still cached. `overhang`
    is how many of the level's columns are decoded beside a part, because they lie in its tiles.
    """
    width = min(box.width, max(1, int(max(_STRIP_WIDTH_PX, least_width, math.isqrt(most_px)) / step)))
    height = max(1, int(most_px / max(step, 1) ** 2 / (width + overhang / max(step, 1))))
    for x in range(box.x0, box.x1, width):
        for y in range(box.y0, box.y1, height):
            yield Box(x, y, x + width, y + height).clipped(box)


class SlideView:
    """`slide` with `scale` level-0 pixels to a pixel. No pixel depends on the box that is read.

    With `may_halve`, a level twice too fine is decoded at half its size, which changes pixels slightly.
    Colors are converted to sRGB before they are resampled, unless they are wanted `as_stored`.
    """

    def __init__(self, slide: Slide, scale: float, may_halve: bool = False, as_stored: bool = False) -> None:
        self.slide, self.scale, self._as_stored = slide, scale, as_stored
        self.extent = resampled_extent(slide.info.width, slide.info.height, scale)
        self.level = best_level(slide.info, scale)
        level = slide.info.levels[self.level]
        is_too_fine = 2 * level.downsample <= scale * _ENLARGE_AT_MOST
        self._shrink = 2 if may_halve and is_too_fine and slide.decodes_halved(self.level) else 1
        self._source_extent = level.extent.in_cells(self._shrink)
        self._step = scale / (level.downsample * self._shrink)
        if abs(self._step - 1) * max(level.width, level.height) < 0.75:  # the drift at the far corner
            self._step = 1.0

    def read(self, box: Box, wanted: Wanted | None = None, device: Device = "cpu") -> Array:
        """(H, W, 3) uint8 RGB on the device, white outside the slide.

        Stored tiles that bear on no `wanted` pixel are not decoded. The wanted pixels are exact.
        """
        inside = box.clipped(self.extent)
        parts = [] if inside.is_empty else self.strips(inside, device)
        if parts == [box]:
            return self._read_strip(box, wanted, device)
        pixels = module_for(device).empty((*box.shape, 3), np.uint8)
        if inside != box:
            pixels.fill(WHITE)
        for strip in parts:
            copy_into(pixels[strip.relative_to(box).slices], self._read_strip(strip, wanted, device))
        return pixels

    def strips(self, box: Box, device: Device, finer: "SlideView | None" = None) -> list[Box]:
        """`box` in parts of bounded size, in this view and in a `finer` one that is read along with it."""
        view = finer or self
        step = max(view._step, 1) * self.scale / view.scale if finer else self._step
        width = self.slide.chunk_shape(view.level)[1]
        if not self.slide.jpeg_tiles(view.level):
            return list(strips(box, step, width, _STRIP_PX))
        # A finer view has halos of its own, which squares keep small.
        return list(strips(box, step, width if finer else _JPEG_WIDTH_PX, _JPEG_STRIP_PX[device], width))

    def _reach(self, start: int, stop: int, chunk: int) -> HostArray:
        """Along one axis, the span of pixels that each chunk from `start` to `stop` bears on."""
        edges = np.arange(start - start % chunk, stop + chunk, chunk)
        margin = 0.0 if self._step >= 1 else 0.5
        low, high = np.floor((edges[:-1] - margin) / self._step), np.ceil((edges[1:] + margin) / self._step)
        return np.column_stack([low - 1, high + 1]).astype(int)

    def _read_strip(self, strip: Box, wanted: Wanted | None, device: Device) -> Array:
        if not wanted and device == "cpu" and self._shrink == 1:
            color = self.slide.flat_value(self.level, source_box(strip, self._step, self._source_extent))
            if color is not None:
                return np.tile(color if self._as_stored else self.slide.in_srgb(color), (*strip.shape, 1))
        return read_strips([(self, strip, wanted)], device)[0]


def read_strips(reads: Sequence[tuple[SlideView, Box, Wanted | None]], device: Device) -> list[Array]:
    """Strips of one place in several views of a slide. Those that draw on one level share its decoding."""
    slide, level, shrink = reads[0][0].slide, reads[0][0].level, reads[0][0]._shrink
    if any((view.level, view._shrink) != (level, shrink) for view, _, _ in reads):
        return [read_strips([read], device)[0] for read in reads]
    box = reduce(Box.joined, (source_box(strip, view._step, view._source_extent) for view, strip, _ in reads))
    height, width = (side // shrink for side in slide.chunk_shape(level))
    chunks: HostArray | bool = False
    for view, _, wanted in reads:
        chunks |= not wanted or wanted(
            view._reach(box.y0, box.y1, height), view._reach(box.x0, box.x1, width)
        )
    if not np.any(chunks):
        return [module_for(device).full((*strip.shape, 3), WHITE, np.uint8) for _, strip, _ in reads]
    stored, held = slide.read_stored(level, box, chunks, device, shrink)
    srgb = stored if all(view._as_stored for view, _, _ in reads) else slide.in_srgb(stored)
    return [
        resample_window(stored if view._as_stored else srgb, held, view._source_extent, view._step, strip)
        for view, strip, _ in reads
    ]
