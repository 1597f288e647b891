"""Bringing a finished slide's files from a worker to the output folder."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpuroi.errors import OutputError
from gpuroi.jobs.predict.finish import Finished, FinishTask, finish_slide
from gpuroi.jobs.predict.tile import TileTask, predict_tile
from gpuroi.ops.arrays import Device
from gpuroi.results.result import Result
from gpuroi.runtime.spilled import SpilledResult

HANDED_BACK_BYTES = 8 << 20


class Delivery(NamedTuple):
    finish: FinishTask
    root: Path
    """A folder of the worker's machine."""
    own_tiles: Sequence[TileTask]
    """Those too small to be worth a task of their own."""


def finish_and_deliver(delivery: Delivery, device: Device, *tiles: SpilledResult) -> Result:
    try:
        own = (predict_tile(task, device) for task in delivery.own_tiles)
        finished = finish_slide(delivery.finish, device, *tiles, *own)
    except OutputError as error:
        raise OutputError(str(error)) from None  # With a cause, it would be blamed on the output folder.
    for name, file in finished.files.files.items():
        (delivery.root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, delivery.root / name)
    return finished.result


def hand_back(start: int, _device: Device, finished: Finished) -> tuple[Result, dict[str, bytes]]:
    """The result, and HANDED_BACK_BYTES of its files, laid end to end, from `start` on."""
    parts, room = {}, HANDED_BACK_BYTES
    for name, record in finished.result.manifest.files.items():
        if room and start < record["bytes"]:
            with (finished.files.path / name).open("rb") as file:
                file.seek(start)
                parts[name] = file.read(room)
            room -= len(parts[name])
        start = max(0, start - record["bytes"])
    return finished.result, parts
