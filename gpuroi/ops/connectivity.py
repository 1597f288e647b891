"""Making every superpixel one 4-connected piece, by a rule that is local and ignores scan order.

1. A label keeps the largest of its pieces that touch its home cell. On a tie, the piece with the first
   pixel of the home cell wins. Its other pixels are strays.
2. A cell without a kept pixel becomes the superpixel of its own label, which kept nothing.
3. In synchronous rounds, each stray takes the highest label among its four neighbors in the same cell.
"""

from gpuroi.ops.arrays import Array, twin

OWN_CELL = 5
"""A pixel's choice is 4 * row + column among the 3 × 3 cells around its own, so choices sort like labels."""


def connect(choices: Array, cell_px: int, labels: Array) -> None:
    """Turn uint8 `choices`, which are spoiled, into connected int32 `labels` of the same shape."""
    twin("connectivity", choices).connect(choices, cell_px, labels)
