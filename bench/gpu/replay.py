"""Real results for a worker under the stub driver, whose kernels give only zeros.

The first time that a tile comes, the CPU predicts it. From then on the tile takes its whole way through CuPy,
and the CPU's overview, probabilities and nuclei stand in for what is downloaded.
"""

import threading

import numpy as np

from gpuroi.jobs import survey
from gpuroi.jobs.predict import tile
from gpuroi.measuring.ihc.calibration import IhcCalibration
from gpuroi.ops import nuclei
from gpuroi.ops.cpu import nuclei as cpu_nuclei
from gpuroi.slides import view

_recorded, _thread = {}, threading.local()
_predicted, _cells, _read_on_gpu = tile._predicted, IhcCalibration.cells, survey._read_on_gpu
_measure_on_cpu, _measure_on_gpu = cpu_nuclei.measure, nuclei._launch_nuclei


def _replayed_overview(whole):
    if (key := (whole.extent, whole.scale)) not in _recorded:
        _recorded[key] = survey.read_whole(whole)
    _read_on_gpu(whole)
    return _recorded[key]


def _replayed_tile(task, device):
    if (key := (task.canvas.extent, task.interior)) not in _recorded:
        _recorded[key] = _predicted(task, "cpu")[:-1]
    return [*_recorded[key], _predicted(task, device)[-1]]


def _noting_the_place(calibration, rgb, window, interior):
    _thread.place = window, interior
    return _cells(calibration, rgb, window, interior)


def _recorded_nuclei(*arguments):
    found = _measure_on_cpu(*arguments)
    _recorded[_thread.place] = np.random.default_rng(0).permutation(found)  # A GPU lists them in no order.
    return found


def _replayed_nuclei(*arguments):
    _measure_on_gpu(*arguments)
    return _recorded[_thread.place].copy()


def start_replaying(_item, _device):
    """A task, which also forgets the slide before."""
    _recorded.clear()
    view._JPEG_STRIP_PX["cpu"] = view._JPEG_STRIP_PX["cuda"]
    tile._predicted, IhcCalibration.cells = _replayed_tile, _noting_the_place
    survey._read_on_gpu = _replayed_overview
    cpu_nuclei.measure, nuclei._launch_nuclei = _recorded_nuclei, _replayed_nuclei
