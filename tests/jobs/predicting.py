"""A quick stand-in for a trained model, slides for it, and ways to compare output folders."""

import csv
import json
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import cv2
import numpy as np

from gpuroi.cli.main import main
from gpuroi.jobs.demo.synthetic import GLASS, smooth_noise, write_pyramid
from gpuroi.jobs.predict.client import SlideRun
from gpuroi.models.base import UNFAMILIAR_STEP_PX, Model, TileResult
from gpuroi.ops.arrays import array_module, to_host
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.runtime.pool import in_this_process

MPP = 0.778
STROMA, TUMOR, ODD = (225, 160, 200), (110, 50, 150), (190, 140, 90)


@dataclass(frozen=True)
class DarknessSettings:
    radius_px: int = 8
    applies_icc: bool = True


@dataclass(frozen=True, eq=False)
class DarknessModel(Model):
    """Calls dark tissue tumor, and brown tissue unfamiliar.

    `training`, which is no part of a model's hash, plants faults: `most_pixels` that fit in memory,
    and a `gate`, for which every tile of a slide but the first waits.
    """

    method = "darkness"

    def check_arrays(self):
        pass

    def predict_working(self, rgb):
        side = 2 * self.settings.radius_px + 1
        sums = cv2.boxFilter(255 - rgb[..., 1], cv2.CV_32S, (side, side), normalize=False)
        return (sums // side**2).astype(np.uint8)

    def window(self, core, extent):
        return core.grown(self.settings.radius_px).clipped(extent)

    def predict_tile(self, pixels, window, core):
        faults = self.training
        if window.area > faults.get("most_pixels", np.inf):
            raise MemoryError
        if "gate" in faults and core[:2] != (0, 0):
            wait_at(Path(faults["gate"]))
        rgb, inside = to_host(pixels), core.relative_to(window).slices
        samples = rgb[inside][::UNFAMILIAR_STEP_PX, ::UNFAMILIAR_STEP_PX]
        results = self.predict_working(rgb)[inside], samples[..., 2] < samples[..., 1]
        return TileResult(*(array_module(pixels).asarray(np.ascontiguousarray(array)) for array in results))


def darkness_model(radius_px=8, mpp=MPP, **faults):
    return DarknessModel(DarknessSettings(radius_px), BroadcastArrays(), mpp, 0.6, faults)


def command_line(arguments):
    """`gpuroi predict`, with the stand-in for a model: --model gives the path of its gate.

    A slide named `gated` starts once the one named `early` is finished.
    """
    lead = SlideRun.__call__

    def after_the_early_one(run):
        if run._job.ref.name == "gated":
            wait_for((run._job.folder.root / "early/result.json").exists)
        return lead(run)

    with (
        mock.patch("gpuroi.jobs.predict.command.load_model", lambda gate: darkness_model(gate=str(gate))),
        mock.patch.object(SlideRun, "__call__", after_the_early_one),
    ):
        return main(["predict", *map(str, arguments)])


def without_a_cluster():
    """A patch that keeps a batch in this process, which spares the seconds that workers take to start."""
    return mock.patch("gpuroi.jobs.predict.command.open_workers", lambda *_, **__: in_this_process("cpu"))


def wait_at(gate):
    """Leave this process's id beside the gate, and wait until the gate exists."""
    gate.with_name(f"waiting-{os.getpid()}").touch()
    wait_for(gate.exists)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def waiting_process(gate):
    return int(wait_for(lambda: list(gate.parent.glob("waiting-*")))[0].name.partition("-")[2])


def crash_on_opening(name):
    """Make this process's reader die, as a C library would, on the slide of this name."""
    from gpuroi.slides import opening as slide

    open_for_real = slide._open

    def open_or_crash(path, reader):
        if path.stem == name:
            os.kill(os.getpid(), signal.SIGKILL)
        return open_for_real(path, reader)

    slide._open = open_or_crash


def blotched(height=600, width=700, seed=0, tissue=None):
    """Pink tissue with dark blotches, on glass outside the boolean plane `tissue`."""
    rng = np.random.default_rng(seed)
    rgb = np.where(smooth_noise(height, width, 90, rng)[..., None] > 0.3, TUMOR, STROMA)
    rgb = rgb + np.rint(9 * smooth_noise(height, width, 5, rng))[..., None].clip(-25, 25)
    return (rgb if tissue is None else np.where(tissue[..., None], rgb, GLASS)).astype(np.uint8)


def slide_at(path, seed=0, mpp=MPP, rgb=None):
    write_pyramid(path, blotched(seed=seed) if rgb is None else rgb, mpp)
    return path


def small_slide_at(path, seed=0):
    return slide_at(path, rgb=blotched(150, 160, seed))


def files_of(folder):
    """The contents of every slide's files, timings aside. The folder's copies of its models are left out."""
    files = {}
    for path in sorted(folder.glob("*/**/*")):
        if path.is_file() and path.parent != folder / "models":
            is_result = path.name == "result.json"
            contents = json.loads(path.read_text()) | {"seconds": 0} if is_result else path.read_bytes()
            files[path.relative_to(folder).as_posix()] = contents
    return files


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


def summary_of(folder, name="summary.csv", key="slide"):
    with (folder / name).open(encoding="utf-8-sig", newline="") as file:
        return {row[key]: row for row in csv.DictReader(file)}
