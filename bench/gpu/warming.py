"""Filling Numba's and CuPy's caches, and making the inputs, once for all parts of the GPU check.

Each share runs in a process of its own. The default model is fitted after the others have compiled its twins.
"""

import re
from functools import partial
from importlib import import_module

import numpy as np

import gpuroi
from bench.gpu import timings
from bench.gpu.inputs import SMALL_SLIDE_PX
from bench.gpu.missing import FOR_COMMANDS, lacking
from bench.gpu.whole_slides import large_slide
from gpuroi.encoders.backbone import quantize_resnet
from gpuroi.jobs.demo import compiling
from gpuroi.jobs.doctor.self_check import drawn_resnet_weights
from gpuroi.ops.cuda import launch
from gpuroi.ops.resnet import resnet
from tests.emulator.nvrtc import OPERATIONS


def _model(method, inputs):
    """Fit it, and take a slide through the CPU's path with it."""
    model = inputs.model_file(method)
    if not lacking(*FOR_COMMANDS):
        gpuroi.predict(inputs.slide(SMALL_SLIDE_PX), model, inputs.folder / f"warm-{method}", device="cpu")


def _as_the_demo_does(share, _inputs):
    share()


def _backbone(_inputs):
    resnet(np.zeros((64, 64, 3), np.uint8), quantize_resnet(drawn_resnet_weights()))


def _slides(inputs):
    inputs.slide(6000)
    if not lacking(*FOR_COMMANDS):
        large_slide(inputs)


def _kernel_files(_inputs):
    for operation in OPERATIONS:
        first = re.search(timings.KERNEL_HEAD, launch.kernel_source(operation))[1]
        launch._module(import_module("cupy"), operation, ()).get_function(first)


SHARES = {
    "default-model": partial(_model, "risp"),
    "mroid-model": partial(_model, "mroid"),
    **{
        f"twins-{number}": partial(_as_the_demo_does, share)
        for number, share in enumerate(compiling.SHARES, 1)
    },
    "backbone": _backbone,
    "slides": _slides,
    "kernel-files": _kernel_files,
}
