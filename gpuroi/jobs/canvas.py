"""Slides as the workers see them. Only workers open slides, so a file that crashes its reader ends no run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, Device, HostArray
from gpuroi.ops.masking import CoarseMask, fill_below
from gpuroi.ops.resample import resampled_extent
from gpuroi.ops.transfer import downloaded, uploaded
from gpuroi.runtime.worker_side import gpu_lane, kernel_lane, reading_lane
from gpuroi.settings.run import RunOptions
from gpuroi.slides.finding import SlideRef, pixel_size
from gpuroi.slides.opening import WHITE, Slide, SlideInfo, kept_open
from gpuroi.slides.view import SlideView, Wanted, read_strips
from gpuroi.tissue.mask import NEAR, TissueMask, find_tissue
from gpuroi.tissue.overview import read_whole

_LEAST_PX_FOR_A_GPU = 2_000_000


class Survey(NamedTuple):
    info: SlideInfo
    mpp: float | None
    mpp_source: str | None
    tissue: TissueMask


def _read_on_gpu(view: SlideView) -> HostArray:
    """The pixels of `read_whole`, which itself is quicker for a small level and for one with holes."""
    tiles, info = view.slide.jpeg_tiles(view.level), view.slide.info
    is_large = info.levels[view.level].extent.area >= _LEAST_PX_FOR_A_GPU
    if tiles and is_large and tiles.sizes.all() and info.reader != "cucim":
        with suppress(MemoryError), gpu_lane():
            return downloaded(view.read(view.extent, None, "cuda"))[0]
    return read_whole(view)


def survey_slide(ref: SlideRef, options: RunOptions, device: Device = "cpu") -> Survey:
    with kept_open(ref.path, options.reader) as slide:
        mpp, source = pixel_size(ref, slide.info, options.mpp)
        tissue = find_tissue(slide, mpp, _read_on_gpu if device == "cuda" else read_whole)
        return Survey(slide.info, mpp, source, tissue)  # by now it says which levels are not to be used


@dataclass(frozen=True)
class SlideCanvas:
    """A slide at the model's pixel size. It pickles small, and reads its pixels wherever it is used."""

    info: SlideInfo
    scale: float
    mask: TissueMask
    reader: str = "auto"
    may_halve: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "mask", self.mask.without_thumbnail())

    @property
    def extent(self) -> Box:
        return resampled_extent(self.info.width, self.info.height, self.scale)

    def _near_tissue(self, box: Box) -> Wanted:
        mask = self.mask.over(box, self.scale)
        return lambda rows, columns: mask.reaching(NEAR, rows - box.y0, columns - box.x0)

    @contextmanager
    def _opened(self) -> Iterator[Slide]:
        with kept_open(self.info.path, self.reader) as slide:
            slide.leave_out(self.info.unused_levels)
            yield slide

    def _view(self, slide: Slide) -> SlideView:
        return SlideView(slide, self.scale, self.may_halve)

    def whiten(self, rgb: Array, box: Box) -> CoarseMask:
        """Make the pixels of `box` white away from tissue, in place, and give the mask on their device."""
        beside = CoarseMask(*uploaded(rgb, *self.mask.over(box, self.scale)))
        fill_below(rgb, beside, NEAR, WHITE)
        return beside

    def read(self, box: Box, device: Device = "cpu") -> tuple[Array, CoarseMask]:
        """RGB that is white away from tissue, and the mask over it, both on the device."""
        with self._opened() as slide:
            rgb = self._view(slide).read(box, self._near_tissue(box), device)
        return rgb, self.whiten(rgb, box)

    @contextmanager
    def in_lane(self, box: Box, device: Device) -> Iterator[tuple[Array, CoarseMask]]:
        """What `read` gives, during a turn at the kernels."""
        with reading_lane(device):
            window = self.read(box, device)
            with kernel_lane(device):
                yield window

    def tissue(self, box: Box) -> HostArray:
        return self.mask.read(box, self.scale)


def shared_strips(canvases: Sequence[SlideCanvas], box: Box, device: Device) -> list[Box]:
    """A box of the first canvas, in parts that are small enough to `read_together` in all of them."""
    with canvases[0]._opened() as slide:
        finest = min(canvases, key=lambda canvas: canvas.scale)._view(slide)
        return canvases[0]._view(slide).strips(box, device, finest)


def read_together(reads: Sequence[tuple[SlideCanvas, Box]], device: Device) -> list[Array]:
    """One place of a slide at several pixel sizes, decoded once. Each is exact only after `whiten`."""
    with reads[0][0]._opened() as slide:
        views = [(canvas._view(slide), box, canvas._near_tissue(box)) for canvas, box in reads]
        return read_strips(views, device)
