"""The encoders without PyTorch: ResNet-18 and texture for cells, descriptor and words for superpixels."""

from dataclasses import dataclass

import numpy as np

from gpuroi.encoders.base import Arrays, ArrayShapes, CellEncoder, Place, SuperpixelEncoder
from gpuroi.ops import resnet, texture
from gpuroi.ops.arrays import Array, HostArray, array_module
from gpuroi.ops.dense import dense
from gpuroi.ops.descriptor import FEATURES, Superpixels
from gpuroi.ops.rings import Rings, WordMap, ring_sums
from gpuroi.ops.words import nearest_words, quantize
from gpuroi.settings.slic import SlicSettings

COLOR_STEPS = 6
"""The words of rgb-rings are a cube of mean colors with this many steps on each side."""

_CORRELOGRAM_BINS = 5


class Resnet(CellEncoder):
    stride_px, width, halo_cells = resnet.CELL_PX, resnet.CHANNELS, resnet.HALO_CELLS

    def array_shapes(self) -> ArrayShapes:
        return resnet.array_shapes()

    def check(self, arrays: Arrays) -> None:
        """Processors differ in what a shift beyond 32 bits gives."""
        for name in self.array_shapes():
            if name.endswith("shifts") and not 0 <= arrays[name].min() <= arrays[name].max() < 32:
                raise ValueError(f"{name} is out of range")

    def encode(self, rgb: Array, arrays: Arrays, quarter_turns: int, place: Place | None = None) -> Array:
        return resnet.turned_resnet(rgb, arrays, quarter_turns)


class Texture(CellEncoder):
    stride_px, halo_cells, emphasis = texture.CELL_PX, texture.HALO_CELLS, 0.5

    def __init__(self, choice: str) -> None:
        self.only_patterns, self.coarse = choice == "patterns", choice == "coarse"
        self.width = texture.bin_count(self.coarse)

    @property
    def used(self) -> HostArray:
        return texture.PATTERN_BINS if self.only_patterns else super().used

    def encode(self, rgb: Array, arrays: Arrays, quarter_turns: int, place: Place | None = None) -> Array:
        return texture.texture(rgb, self.coarse)  # Its patterns have no direction.


def quantized(descriptor: Array, arrays: Arrays, scale: str = "descriptor_scale") -> Array:
    return quantize(descriptor, arrays["descriptor_mean"], arrays[scale])


@dataclass(frozen=True)
class Descriptor(SuperpixelEncoder):
    stride_px: int
    width, halo_cells, weights = len(FEATURES), 0, "descriptor_weights"

    def array_shapes(self) -> ArrayShapes:
        return dict.fromkeys(("descriptor_mean", "descriptor_scale"), ("float32", (self.width,)))

    def encode(self, superpixels: Superpixels, arrays: Arrays) -> Array:
        return quantized(superpixels.descriptor, arrays)

    def project(self, encoded: Array, weights: Array) -> Array:
        return dense(encoded.reshape(-1, self.width), weights)

    def weights_shape(self, units: int) -> tuple[str, tuple[int, ...]]:
        return "int16", (units, self.width)


class WordRings(SuperpixelEncoder):
    """No histogram is built in prediction: the head's weights are looked up by ring and word."""

    weights = "ring_weights"

    def __init__(self, settings: SlicSettings) -> None:
        pyramid = [settings.ring_growth**level for level in range(settings.levels)]
        by_context = {"bos": [1], "risp": pyramid, "correlogram": [_CORRELOGRAM_BINS]}
        counts = by_context.get(settings.context, [settings.rings])
        words = COLOR_STEPS**3 if settings.context == "rgb-rings" else settings.words
        self.rings = Rings(settings.radius_px, counts[-1], words, pairs=settings.context == "correlogram")
        self.merges = np.concatenate([np.eye(n, dtype=np.float32).repeat(counts[-1] // n, 1) for n in counts])
        """(the context's rings, the finest rings): 1 where a ring holds one of the finest."""
        self.stride_px, self.width = settings.cell_px, counts[-1] * words
        self.halo_cells = self.rings.reach_cells(settings.cell_px)

    def array_shapes(self) -> ArrayShapes:
        values = len(FEATURES)
        return {"word_scale": ("float32", (values,)), "codebook": ("int8", (self.rings.words, values))}

    def encode(self, superpixels: Superpixels, arrays: Arrays) -> WordMap:
        words, _ = nearest_words(quantized(superpixels.descriptor, arrays, "word_scale"), arrays["codebook"])
        return WordMap(superpixels.centers, superpixels.area, words, self.stride_px)

    def project(self, encoded: WordMap, weights: Array) -> Array:
        slots = array_module(weights).arange(encoded.area.size, dtype=np.int32)
        return ring_sums(encoded, self.rings, slots, weights)

    def weights_shape(self, units: int) -> tuple[str, tuple[int, ...]]:
        return "int32", (self.width, units)
