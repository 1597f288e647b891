"""What the jobs need from a model and its trainer. Boxes are in working pixels, from the slide's origin."""

import hashlib
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from gpuroi.box import Box
from gpuroi.encoders.base import ArrayShapes
from gpuroi.errors import UsageError, called_from_python
from gpuroi.ops.arrays import Array, Device, HostArray, array_module, to_host
from gpuroi.ops.copies import contiguous
from gpuroi.ops.paint import tally
from gpuroi.ops.resample import resample, sample_nearest
from gpuroi.ops.transfer import BroadcastArrays, uploaded
from gpuroi.settings.classes import ONLY_TUMOR, TUMOR_CLASS
from gpuroi.tissue.stain import Stain

UNFAMILIAR_STEP_PX = 64
"""A tile says whether it looks unlike the training data where x and y are multiples of this."""


def probes_in(box: Box) -> Box:
    """The multiples of UNFAMILIAR_STEP_PX that lie in `box`, in those steps."""
    return Box(*(-(-edge // UNFAMILIAR_STEP_PX) for edge in box))


def probability_level(threshold: float) -> int:
    """The lowest uint8 whose probability, value / 255, is at least `threshold`."""
    return max(1, math.ceil(threshold * 255 - 1e-9))


def working_scale(working_mpp: float | None, mpp: float | None, is_pyramid: bool = False) -> float:
    """An image's pixels per working pixel. Raises UsageError if its pixel size does not suit the model's."""
    if working_mpp is None:
        if mpp or is_pyramid:
            found = f"it has {mpp:g} µm/px" if mpp else "it is a pyramidal slide"
            raise UsageError(f"{found}, but the model knows no pixel size", "train again with {mpp=}")
        return 1.0
    if mpp is None:
        raise UsageError(
            f"no pixel size, and the model works at {working_mpp:g} µm/px", "give it with {mpp=}"
        )
    if not 0 < mpp <= 2 * working_mpp:
        cause = f"{mpp:g} µm/px is not within twice the model's {working_mpp:g} µm/px"
        raise UsageError(cause, "check {mpp=}, or train with a larger {working_mpp=}")
    return working_mpp / mpp


class TileResult(NamedTuple):
    probability: Array
    """uint8 over the tile's interior; 255 is certain tumor."""
    unfamiliar: Array
    """Booleans, over `probes_in(interior)`."""
    further: Sequence[Array] = ()
    """Like `probability`, which is that of the model's first class, for each of the others."""
    untaught: Array | None = None
    """Like `unfamiliar`: where the tissue is unlike the taught tumor, if the model `knows_taught_tumor`."""

    @property
    def planes(self) -> list[Array]:
        return [self.probability, *self.further]


def model_hash(described: dict[str, Any], arrays: dict[str, HostArray]) -> str:
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Model(ABC):
    """Superpixels, encoders and a head: plain arrays, and the settings that they were fitted under."""

    method: ClassVar[str]

    settings: Any
    arrays: BroadcastArrays
    mpp: float | None
    """The working pixel size in µm; None for a model that works in pixels."""
    threshold: float
    """The probability from which a pixel is tumor."""
    training: dict[str, Any] = field(default_factory=dict)
    """A JSON summary. `held_out` has the scores, as docs/evaluation.md lists them."""
    classes: tuple[str, ...] = ONLY_TUMOR
    """What it gives a probability for. The threshold is that of the first, which is the tumor if any is."""
    stains: tuple[Stain, ...] = ()
    """What it was trained on. Without any, it takes every slide."""
    encoder_folder: Path | None = field(default=None, kw_only=True)
    """Where this machine has its encoder's files, if not from the hub. It is no part of the model's file."""

    def __repr__(self) -> str:
        size = f"{self.mpp:g} µm/px" if self.mpp else "in pixels"
        about = [self.method, " + ".join(self.classes), size, f"threshold {self.threshold:.2f}"]
        if "f1" in (held_out := self.training.get("held_out") or {}):
            kind = "training" if held_out["split"].startswith("none") else "held-out"
            about.append(f"{kind} F1 {held_out['f1']:.3f} (baseline {held_out['baseline_f1']:.3f})")
        elif "accuracy" in held_out:
            about.append("accuracy {:.2f} ({:.2f} to {:.2f})".format(*held_out["accuracy"]))
        return f"<Model {self.hash}: {', '.join(about)}>"

    @property
    def has_tumor(self) -> bool:
        return self.classes[0] == TUMOR_CLASS

    @property
    def knows_taught_tumor(self) -> bool:
        """Whether it can tell that what it calls tumor is unlike the tumor that it was taught."""
        return False

    @cached_property
    def hash(self) -> str:
        """Identifies everything that a prediction depends on."""
        return model_hash(self.described(), self.arrays)

    def described(self) -> dict[str, Any]:
        """All but the arrays that a prediction depends on, for JSON."""
        about = {"method": self.method, "mpp": self.mpp, "threshold": self.threshold}
        if not (settings := asdict(self.settings))["applies_icc"]:
            del settings["applies_icc"]  # So a model of format 3 has the same hash when it is written again.
        return about | {"classes": self.classes, "stains": self.stains, "settings": settings}

    @abstractmethod
    def check_arrays(self) -> None:
        """Raise ValueError unless the arrays have the names, types, shapes and ranges that kernels assume."""

    def find_encoders(self, download: bool = True) -> None:  # noqa: B027
        """Raise EncoderError unless all that prediction needs besides the arrays is at hand."""

    def _check_shapes(self, expected: ArrayShapes) -> None:
        if not expected.items() <= {name: (str(a.dtype), a.shape) for name, a in self.arrays.items()}.items():
            raise ValueError("its arrays do not fit its settings")

    @property
    def chunk_px(self) -> int | None:
        """The side of its tiles, where no halo could make them exact and so they are part of the method."""
        return None

    @property
    def may_double_tiles(self) -> bool:
        """Whether a tile twice the default side saves on halos, and still takes only about 2 GB."""
        return False

    @property
    def map_step_px(self) -> int:
        """The working pixels between the points at which it computes its probabilities."""
        return 1

    @abstractmethod
    def window(self, interior: Box, extent: Box) -> Box:
        """The pixels that `predict_tile` needs around `interior`."""

    @abstractmethod
    def predict_tile(self, rgb: Array, window: Box, interior: Box) -> TileResult:
        """`rgb` holds `window`. Without `chunk_px`, `interior` starts at multiples of UNFAMILIAR_STEP_PX."""

    def map_tile(self, rgb: Array, window: Box, interior: Box) -> TileResult:
        """Like `predict_tile`, with planes over `interior.in_cells(map_step_px)`, as in the stored map."""
        return self.predict_tile(rgb, window, interior)

    def predict_region(
        self, rgb: Array, held: Box, interior: Box, extent: Box, on_map: bool = False
    ) -> TileResult:
        """Predict `interior`, at every pixel or `on_map`. `rgb` holds `held`, which covers its `window`."""
        window = self.window(interior, extent)
        pixels = contiguous(rgb[window.relative_to(held).slices])
        return (self.map_tile if on_map else self.predict_tile)(pixels, window, interior)

    def predict_working(self, rgb: Array) -> Array:
        """uint8 probabilities of a whole image that is already at the working pixel size."""
        return self._planes(rgb)[0]

    def _planes(self, rgb: Array) -> list[Array]:
        xp, extent = array_module(rgb), Box.of_shape(rgb.shape)
        rgb = xp.ascontiguousarray(rgb)
        planes = [xp.empty(extent.shape, np.uint8) for _ in self.classes]
        for interior in extent.tiles(self.chunk_px or max(extent.shape)):
            result = self.predict_region(rgb, extent, interior, extent)
            for plane, part in zip(planes, result.planes, strict=True):
                plane[interior.slices] = part
        return planes

    def scale_for(self, mpp: float | None) -> float:
        """Input pixels per working pixel, for an input of `mpp` µm per pixel."""
        return working_scale(self.mpp, mpp) if self.mpp else 1.0

    def predict(self, rgb: Array, mpp: float | None = None) -> Array:
        """The tumor probability of every pixel of an image in memory, without a tissue mask.

        Parameters
        ----------
        rgb : (H, W, 3) uint8, NumPy or CuPy
        mpp : the image's µm per pixel

        Returns
        -------
        (H, W) float32 from 0 to 1, where `rgb` lives.
        """
        if not self.has_tumor:
            raise UsageError(f"the model knows no tumor, only {', '.join(self.classes)}; use predict_classes")
        return self._at_own_size(rgb, mpp, 1)[0]

    def predict_classes(self, rgb: Array, mpp: float | None = None) -> dict[str, Array]:
        """Like `predict`, for each of `classes`. What they leave of 1 is the probability of none of them."""
        return dict(zip(self.classes, self._at_own_size(rgb, mpp, len(self.classes)), strict=True))

    def _at_own_size(self, rgb: Array, mpp: float | None, count: int) -> list[Array]:
        if getattr(rgb, "dtype", None) != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
            raise UsageError("the image must be a uint8 array of shape (height, width, 3)")
        with called_from_python():
            scale = self.scale_for(mpp)
            planes = self._planes(rgb if scale == 1 else resample(rgb, scale))[:count]
        if scale != 1:
            planes = [sample_nearest(plane, 1 / scale, rgb.shape[:2]) for plane in planes]
        return [plane.astype(np.float32) / np.float32(255) for plane in planes]


class LabelledWindow(NamedTuple):
    """One piece of a training slide."""

    rgb: Array
    """The pixels of `Trainer.window(interior, extent)`, contiguous, on the device that is to work on them."""
    interior: Box
    """The labelled part, in the coordinates of `rgb`."""
    truth: HostArray
    """uint8 over `interior`: 0 other, 1 tumor, 255 unknown or not tissue."""
    outlines: HostArray | None
    """int32 over `interior`: which drawn outline gave each pixel its label, 0 for none."""
    seed: int
    """Fixed by the run's seed, the slide's name and the window's place."""
    weight: float = 1.0
    """How many of the slide's labelled windows this one stands for."""
    classes: HostArray | None = None
    """uint8 over `interior`, for several classes: each pixel's place among them, or the next for none."""
    origin: tuple[int, int] = (0, 0)
    """Where `rgb` starts on the slide."""

    def tallies(self, labels: Array, interior: Box, count: int) -> HostArray:
        """`tally` for `count` superpixels, whose `labels` hold this window's interior at `interior`."""
        outlines = np.zeros(self.truth.shape, np.int32) if self.outlines is None else self.outlines
        truth, ids = uploaded(labels, self.truth, outlines)
        return to_host(tally(labels, interior, truth, ids, count))


class Trainer(Protocol):
    """Turns labelled windows into a model. It pickles, and holds nothing that was fitted to them."""

    def suited_to(self, ihc_share: float) -> "Trainer":
        """The trainer for a set in which this share of the slides is IHC."""

    def window(self, interior: Box, extent: Box) -> Box:
        """The pixels that `observe` needs around `interior`."""

    def observe(self, window: LabelledWindow, samples: int, replayable: bool) -> Any:
        """Do the pixel work, on a worker, and keep about `samples` examples.

        A replayable observation also holds what `replay` needs, and is several times larger.
        """

    def fit(
        self,
        observations: Sequence[Any],
        groups: Sequence[str],
        mpp: float | None,
        device: Device,
        seed: int,
    ) -> Model:
        """Fit everything, holding out whole groups (one name for each observation) where there are several.

        `observations` may load each item from disk when it is asked for.
        """

    def replay(self, model: Any, observation: Any) -> list[HostArray]:
        """The planes that `Model.map_tile` gives for the window's interior, without reading it again."""
