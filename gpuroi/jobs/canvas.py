"""Slides as the workers see them. Only workers open slides, so a file that crashes its reader ends no run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from gpuroi.box import Box
from gpuroi.models.base import Model
from gpuroi.ops.arrays import Array, Device, HostArray
from gpuroi.ops.masking import CoarseMask, fill_below
from gpuroi.ops.resample import resampled_extent
from gpuroi.ops.transfer import downloaded, uploaded
from gpuroi.runtime.worker_side import kernel_lane, reading_lane
from gpuroi.settings.mroid import MroidSettings
from gpuroi.settings.slic import SlicSettings
from gpuroi.slides.opening import WHITE, Slide, SlideInfo, kept_open
from gpuroi.slides.view import SlideView, Wanted, read_strips
from gpuroi.tissue.mask import NEAR, TissueMask

_Window = tuple[Array, CoarseMask]
Decoder = Callable[[Box, Device], Array]
"""Reads a box for a caller that measures something else in the same decoding."""


@dataclass(frozen=True)
class SlideCanvas:
    """A slide at the model's pixel size. It pickles small, and reads its pixels wherever it is used."""

    info: SlideInfo
    scale: float
    mask: TissueMask
    reader: str = "auto"
    may_halve: bool = False
    as_stored: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "mask", self.mask.without_thumbnail())

    @property
    def extent(self) -> Box:
        return resampled_extent(self.info.width, self.info.height, self.scale)

    def as_seen_by(self, settings: SlicSettings | MroidSettings) -> "SlideCanvas":
        """With the colors that a model of these settings was trained on."""
        return replace(self, as_stored=not settings.applies_icc)

    def _near_tissue(self, box: Box) -> Wanted:
        mask = self.mask.over(box, self.scale)
        return lambda rows, columns: mask.reaching(NEAR, rows - box.y0, columns - box.x0)

    @contextmanager
    def opened(self) -> Iterator[Slide]:
        with kept_open(self.info.path, self.reader) as slide:
            slide.leave_out(self.info.unused_levels)
            yield slide

    def _view(self, slide: Slide) -> SlideView:
        return SlideView(slide, self.scale, self.may_halve, self.as_stored)

    def whiten(self, rgb: Array, box: Box) -> CoarseMask:
        """Make the pixels of `box` white away from tissue, in place, and give the mask on their device."""
        beside = CoarseMask(*uploaded(rgb, *self.mask.over(box, self.scale)))
        fill_below(rgb, beside, NEAR, WHITE)
        return beside

    def _decode(self, box: Box, device: Device) -> Array:
        with self.opened() as slide:
            return self._view(slide).read(box, self._near_tissue(box), device)

    def read(self, box: Box, device: Device = "cpu", decode: Decoder | None = None) -> _Window:
        """RGB that is white away from tissue, and the mask over it, both on the device."""
        rgb = (decode or self._decode)(box, device)
        return rgb, self.whiten(rgb, box)

    @contextmanager
    def in_lane(self, box: Box, device: Device, decode: Decoder | None = None) -> Iterator[_Window]:
        """What `read` gives, during a turn at the kernels."""
        with reading_lane(device):
            window = self.read(box, device, decode)
            with kernel_lane(device):
                yield window

    def predict(self, model: Model, interior: Box, device: Device) -> list[HostArray]:
        """Each class's uint8 probabilities at every pixel of `interior`, on tissue or not."""
        window = model.window(interior, self.extent)
        with self.as_seen_by(model.settings).in_lane(window, device) as (rgb, _):
            return downloaded(*model.predict_region(rgb, window, interior, self.extent).planes)

    def tissue(self, box: Box) -> HostArray:
        return self.mask.read(box, self.scale)


def shared_strips(canvases: Sequence[SlideCanvas], box: Box, device: Device) -> list[Box]:
    """A box of the first canvas, in parts that are small enough to `read_together` in all of them."""
    with canvases[0].opened() as slide:
        finest = min(canvases, key=lambda canvas: canvas.scale)._view(slide)
        return canvases[0]._view(slide).strips(box, device, finest)


def read_together(reads: Sequence[tuple[SlideCanvas, Box]], device: Device) -> list[Array]:
    """One place of a slide at several pixel sizes, decoded once. Each is exact only after `whiten`."""
    with reads[0][0].opened() as slide:
        views = [(canvas._view(slide), box, canvas._near_tissue(box)) for canvas, box in reads]
        return read_strips(views, device)
