"""A vision transformer's patch tokens. A model holds its name and checksum; each process loads it once."""

import logging
import re
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuroi.box import Box
from gpuroi.encoders.base import Arrays, CellEncoder, Place
from gpuroi.encoders.requirements import require
from gpuroi.encoders.transformer.crops import CROP_PX
from gpuroi.encoders.transformer.files import EncoderFiles, from_hub, in_folder, unknown
from gpuroi.errors import EncoderError, worded
from gpuroi.ops.arrays import Array, array_module
from gpuroi.ops.dense import UNIT_GROUP
from gpuroi.ops.texture import CELL_PX
from gpuroi.settings.encoders import name_and_folder
from gpuroi.settings.slic import SlicSettings

_readers: dict[str, Any] = {}
"""By checksum."""
_loading = threading.Lock()
_log = logging.getLogger("gpuroi")


def _files(name: str, revision: str | None, folder: Path | None, download: bool) -> EncoderFiles | None:
    require(f"the encoder {name}", "transformers")
    if not folder and "/" not in name:
        cause = f"the model's encoder, {name}, came from a folder"
        raise EncoderError(cause, "give that with {encoder_folder=}")
    files = in_folder(name, folder) if folder else from_hub(name, revision, download)
    if files and files.is_timm:
        require(f"the encoder {name}", "timm")
    return files


def _reader(files: EncoderFiles) -> Any:
    from gpuroi.encoders.transformer.network import TokenReader, build

    if files.checksum not in _readers:
        precision = files.card.precision if files.card else "float16"
        _readers[files.checksum] = TokenReader(build(files), precision)
    return _readers[files.checksum]


def pinned(settings: SlicSettings, folder: Path | None) -> tuple[SlicSettings, Path | None]:
    """Settings that identify the encoder which they name, but not its folder; and that folder."""
    assert settings.encoder
    name, named_folder = name_and_folder(settings.encoder)
    if folder and named_folder:
        cause = worded("{encoder=%s} is a folder already", settings.encoder)
        raise EncoderError(cause, "leave out {encoder_folder=}")
    folder = Path(folder).absolute() if folder else named_folder
    if not named_folder and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise unknown(name)
    files = _files(name, None, folder, download=True)
    assert files
    with _loading:
        width = _reader(files).network.width
    if not files.card:
        note = "%s is not known by name, so it sees the model's pixel size; {working_mpp=} sets that."
        _log.info(worded(note, name))
    revision = None if folder else files.weights.parent.name
    pins = {"encoder_revision": revision, "encoder_checksum": files.checksum, "encoder_width": width}
    return replace(settings, encoder=name, **pins), folder


@dataclass(frozen=True)
class Transformer(CellEncoder):
    name: str
    revision: str | None
    checksum: str
    token_width: int
    stride_px, halo_cells, is_costly = CELL_PX, CROP_PX // CELL_PX, True

    def __post_init__(self) -> None:
        object.__setattr__(self, "width", -(-self.token_width // UNIT_GROUP) * UNIT_GROUP)

    @property
    def used(self) -> Array:
        return np.arange(self.token_width)

    def _own_files(self, folder: Path | None, download: bool = True) -> EncoderFiles | None:
        files = _files(self.name, self.revision, folder, download)
        if files and files.checksum != self.checksum:
            raise EncoderError(
                f"{files.weights.parent}: not the {self.name} that the model was trained with, as its "
                "checksum differs",
                "give that one's folder with {encoder_folder=}, or train again",
            )
        return files

    def find(self, folder: Path | None, download: bool) -> None:
        self._own_files(folder, download)

    def load(self, folder: Path | None) -> None:
        with _loading:
            if self.checksum not in _readers and (files := self._own_files(folder)):
                _reader(files)

    def encode(self, rgb: Array, arrays: Arrays, quarter_turns: int, place: Place | None = None) -> Array:
        self.load(None)
        grid = Box.of_shape(rgb.shape).in_cells(CELL_PX)
        place = place or Place(0, 0, grid)
        cells = array_module(rgb).zeros((*grid.shape, self.width), np.int8)
        cells[place.wanted.slices][..., : self.token_width] = _readers[self.checksum].cells(rgb, place)
        return cells
