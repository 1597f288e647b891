"""Small RISP models, fitted on synthetic images."""

from dataclasses import replace
from functools import cache

import numpy as np

from gpuroi.box import Box
from gpuroi.jobs.demo.synthetic import stained_image
from gpuroi.jobs.doctor.self_check import synthetic_trainer
from gpuroi.models.base import LabelledWindow
from gpuroi.models.slic.training import SlicTrainer
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.settings.slic import PRESETS

SMALL_DEFAULT = replace(PRESETS["default"], backbone="resnet18", dab="keep", hidden_units=16, restainings=1)
SMALL_IHC = replace(SMALL_DEFAULT, dab="fade")
SMALL_PAPER = replace(PRESETS["paper"], words=20)


drawn_backbone = cache(lambda: synthetic_trainer("risp").backbone)


def trainer_of(settings):
    return SlicTrainer(settings, BroadcastArrays() if settings.backbone == "none" else drawn_backbone())


def labelled(seed, size=384):
    rgb, tumor = stained_image(size, size, seed=seed)
    return LabelledWindow(rgb, Box(0, 0, size, size), tumor.astype(np.uint8), None, seed)


def observed(settings, windows, samples=800):
    return [trainer_of(settings).observe(window, samples, True) for window in windows]


@cache
def trained(settings):
    observations = observed(settings, map(labelled, range(3)))
    return trainer_of(settings).fit(observations, "abc", 0.778, "cpu", 0)
