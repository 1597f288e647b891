"""Making every superpixel one 4-connected piece, by a rule that is local and ignores scan order.

1. A label keeps the largest of its pieces that touch its home cell. On a tie, the piece with the first
   pixel of the home cell wins. Its other pixels are strays.
2. A cell without a kept pixel becomes the superpixel of its own label, which kept nothing.
3. In synchronous rounds, each stray takes the lowest label among its four neighbors in the same cell.
   At first it accepts only labels whose color is near its own, by each of COLOR_LIMITS in turn, for at most
   as many rounds as a cell has pixels to a side. Then it accepts any.
"""

from gpuroi.ops.arrays import Array, twin

OWN_CELL = 5
"""A pixel's choice is 4 * row + column among the 3 × 3 cells around its own, so choices sort like labels."""

COLOR_LIMITS = (16, 32, 64)
"""On 2 |ΔL| + |Δa| + |Δb|, which is the sum of absolute differences of the packed bytes."""


def connect(choices: Array, lab: Array, colors: Array, cell_px: int) -> Array:
    """Connected int32 labels from uint8 `choices`. `colors` has each cell's center, packed like `lab`.

    `choices` is spoiled, and the labels take over the memory of `lab`, which saves touching fresh pages.
    """
    twin("connectivity", choices).connect(choices, lab, colors, cell_px)
    return lab
