"""What a model on SLIC superpixels is made of.

The default is "descriptor, texture, ResNet-18, a hidden layer"; RISP is "descriptor, word rings, SVM".
"""

from functools import cache
from pathlib import Path

from gpuroi.encoders.base import CellEncoder, SuperpixelEncoder
from gpuroi.encoders.cells import Resnet, Texture
from gpuroi.encoders.superpixels import Descriptor, WordRings
from gpuroi.encoders.transformer.encoder import Transformer
from gpuroi.ops.dense import UNIT_GROUP
from gpuroi.ops.texture import CELL_PX
from gpuroi.settings.slic import SlicSettings


class SlicRecipe:
    def __init__(self, settings: SlicSettings) -> None:
        self.descriptor = Descriptor(settings.cell_px)
        self.context = None if settings.context == "sf" else WordRings(settings)
        self.on_superpixels: list[SuperpixelEncoder] = [self.descriptor, *filter(None, [self.context])]
        self.on_cells: list[CellEncoder] = []
        if settings.texture != "none":
            self.on_cells.append(Texture(settings.texture))
        if settings.backbone != "none":
            self.on_cells.append(Resnet())
        if settings.encoder:
            pin = settings.encoder_revision, settings.encoder_checksum, settings.encoder_width
            self.on_cells.append(Transformer(settings.encoder, *pin))
        self.encoders = *self.on_superpixels, *self.on_cells
        self.cell_width = sum(encoder.width for encoder in self.on_cells)
        self.windows = [sigma / CELL_PX for sigma in (1, *settings.windows_px)] if self.on_cells else []
        """The standard deviations, in cells, of the head's windows. The first takes each cell as it is."""
        self.units = -(-max(settings.hidden_units, 1) // UNIT_GROUP) * UNIT_GROUP

    def load(self, encoder_folder: Path | None) -> None:
        for encoder in self.on_cells:
            encoder.load(encoder_folder)


recipe_for = cache(SlicRecipe)
