"""Small RISP models, fitted on synthetic images."""

from dataclasses import replace
from functools import cache

import numpy as np

from gpuroi.box import Box
from gpuroi.jobs.synthetic import stained_image
from gpuroi.methods.base import LabelledWindow
from gpuroi.methods.risp.training import RispTrainer
from gpuroi.settings.risp import PRESETS

SMALL_DEFAULT = replace(PRESETS["default"], hidden_units=16, restainings=1)
SMALL_PAPER = replace(PRESETS["paper"], words=20)


def labelled(seed, size=384):
    rgb, tumor = stained_image(size, size, seed=seed)
    return LabelledWindow(rgb, Box(0, 0, size, size), tumor.astype(np.uint8), None, seed)


def observed(settings, windows, samples=800):
    return [RispTrainer(settings).observe(window, samples, "cpu", True) for window in windows]


@cache
def trained(settings):
    observations = observed(settings, map(labelled, range(3)))
    return RispTrainer(settings).fit(observations, "abc", 0.778, "cpu", 0)
