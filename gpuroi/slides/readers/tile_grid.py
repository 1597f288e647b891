"""Where a level's tiles lie, for the readers that keep a table with an entry for each."""

from typing import NamedTuple

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray


class TileGrid(NamedTuple):
    extent: Box
    tile_shape: tuple[int, int]

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of columns."""
        rows, columns = self.under(self.extent)
        return rows.stop, columns.stop

    def under(self, box: Box) -> tuple[slice, slice]:
        """The rows and columns of the tiles that `box` touches."""
        height, width = self.tile_shape
        return slice(box.y0 // height, -(-box.y1 // height)), slice(box.x0 // width, -(-box.x1 // width))

    def tile(self, row: int, column: int) -> Box:
        height, width = self.tile_shape
        return Box(column * width, row * height, (column + 1) * width, (row + 1) * height).clipped(
            self.extent
        )

    def fullest(self, sizes: HostArray) -> Box:
        """The tile with the most bytes."""
        return self.tile(*divmod(int(sizes.argmax()), sizes.shape[1]))
