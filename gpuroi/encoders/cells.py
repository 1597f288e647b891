"""The encoders that give values for each cell of a grid: a ResNet-18, and texture."""

from gpuroi.encoders.base import Arrays, ArrayShapes, CellEncoder, Place
from gpuroi.ops import resnet, texture
from gpuroi.ops.arrays import Array, HostArray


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
