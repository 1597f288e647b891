"""Where a slide's tissue is unlike the tumor that the model was taught: a picture with a pixel a probe."""

from pathlib import Path

import cv2
import numpy as np

from gpuroi.errors import InputError
from gpuroi.files.atomic import write_atomically
from gpuroi.measuring.artifacts import MUCH_UNTAUGHT, UNLIKE_FLAG, share_in_doubt
from gpuroi.models.base import UNFAMILIAR_STEP_PX
from gpuroi.ops.arrays import HostArray
from gpuroi.results.result import Result

UNTAUGHT_FILE = "untaught.png"
_CALLED_TUMOR, _OTHER = 255, 64
"""Both are unlike the taught tumor. With the second, a new threshold can do without the slide's pixels."""


def write_untaught(folder: Path, is_unlike: HostArray, is_tumor: HostArray) -> None:
    picture = np.where(is_tumor, np.uint8(_CALLED_TUMOR), np.uint8(_OTHER)) * is_unlike
    write_atomically(folder / UNTAUGHT_FILE, cv2.imencode(".png", picture)[1].tobytes())


def decoded(contents: bytes) -> HostArray | None:
    return cv2.imdecode(np.frombuffer(contents, np.uint8), cv2.IMREAD_GRAYSCALE) if contents else None


def probe_step_px(result: Result) -> float:
    """The level-0 pixels between two probes."""
    return UNFAMILIAR_STEP_PX * (result.scale or 1) / result.map_step_px


def untaught_points(slide_folder: Path, result: Result) -> HostArray:
    """(N, 2) level-0 x and y: the probes that are called tumor, and are unlike the taught tumor."""
    if not result.untaught:
        return np.empty((0, 2))
    file = slide_folder / UNTAUGHT_FILE
    if not file.is_file() or (picture := decoded(file.read_bytes())) is None:
        raise InputError(f"{file}: it is missing or damaged", "run {predict()} again")
    return np.argwhere(picture == _CALLED_TUMOR)[:, ::-1] * probe_step_px(result)


def is_flagged_as_untaught(result: Result) -> bool:
    """Whether the slide, or any of its regions, is flagged and has much untaught tumor."""
    parts = [(None, result.flags), *((row["name"], row["flags"]) for row in result.regions or ())]
    flagged = (name for name, flags in parts if UNLIKE_FLAG in flags)
    untaught = result.untaught
    return bool(untaught and any(share_in_doubt(untaught, name) >= MUCH_UNTAUGHT for name in flagged))
