"""The first five blocks of ResNet-18 (He et al., CVPR 2016), in integers, as features of 16 px cells."""

from collections.abc import Mapping
from typing import NamedTuple

from gpuroi.ops.arrays import Array, array_module
from gpuroi.ops.convolve import Filters, convolve, root_means, stem
from gpuroi.ops.copies import joined

CELL_PX = 16
HALO_CELLS = 6
"""Cells further than this from a cut edge are exact: a filter sees 73 px each way, and smoothing 16."""


class ResidualBlock(NamedTuple):
    name: str
    channels_in: int
    channels: int
    first: int = 0
    """The first pixel that a block which halves the image keeps."""
    cell: int = 0
    """The side of a cell in its result, if that is a feature."""

    @property
    def stride(self) -> int:
        return self.channels // self.channels_in


# Starting the last block from pixel 1 puts its filters in the middle of the cells.
BLOCKS = (
    ResidualBlock("layer1.0", 64, 64),
    ResidualBlock("layer1.1", 64, 64),
    ResidualBlock("layer2.0", 64, 128, cell=2),
    ResidualBlock("layer2.1", 128, 128),
    ResidualBlock("layer3.0", 128, 256, first=1, cell=1),
)
CHANNELS = sum(block.channels for block in BLOCKS if block.cell)


def array_shapes() -> dict[str, tuple[str, tuple[int, ...]]]:
    """The type and shape of each array that `resnet` takes."""
    layers = {"stem": (7, 4, BLOCKS[0].channels_in)}
    for name, channels_in, channels, *_ in BLOCKS:
        layers |= {f"{name}.conv1": (3, channels_in, channels), f"{name}.conv2": (3, channels, channels)}
        if channels != channels_in:
            layers[f"{name}.shortcut"] = 1, channels_in, channels
    shapes: dict[str, tuple[str, tuple[int, ...]]] = {}
    for layer, (size, channels_in, channels) in layers.items():
        kinds = ("int8", (size, size, channels_in // 4, channels, 4)), *2 * [("int32", (channels,))]
        shapes.update(zip(array_names(layer), kinds, strict=True))
    return shapes


def array_names(layer: str) -> list[str]:
    return [f"resnet.{layer}.{part}" for part in Filters._fields]


def resnet(rgb: Array, arrays: Mapping[str, Array]) -> Array:
    """int8 (rows, columns, CHANNELS): the square root of each channel's mean around a cell.

    `arrays` live where `rgb` does.
    """

    def filters(layer: str) -> Filters:
        return Filters(*(arrays[name] for name in array_names(layer)))

    values, features = stem(rgb, filters("stem")), []
    for block in BLOCKS:
        inner = convolve(values, filters(f"{block.name}.conv1"), block.stride, block.first)
        if block.stride > 1:
            shortcut = filters(f"{block.name}.shortcut")
            values = convolve(values, shortcut, block.stride, block.first, lowest=-128)
        convolve(inner, filters(f"{block.name}.conv2"), add_to=values)
        del inner  # These are the largest arrays of a tile.
        if block.cell:
            features.append(root_means(values, block.cell))
    return joined(features)


def turned_resnet(rgb: Array, arrays: Mapping[str, Array], quarter_turns: int) -> Array:
    """The features that each cell would have if the slide had been laid down turned."""
    if not quarter_turns:
        return resnet(rgb, arrays)
    xp = array_module(rgb)
    whole_cells = xp.pad(rgb, [*((0, -side % CELL_PX) for side in rgb.shape[:2]), (0, 0)], "edge")
    return xp.rot90(resnet(xp.rot90(whole_cells, quarter_turns), arrays), -quarter_turns)
