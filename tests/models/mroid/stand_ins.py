"""Small trained models."""

from dataclasses import replace
from functools import cache

import numpy as np

from gpuroi.box import Box
from gpuroi.jobs.demo.synthetic import stained_image
from gpuroi.models.base import LabelledWindow
from gpuroi.models.mroid import MroidTrainer
from gpuroi.settings.mroid import PRESETS

SETTINGS = {
    "svm": PRESETS["default"],
    "forest": replace(PRESETS["default"], classifier="forest"),
    "small paper": replace(PRESETS["paper"], cell_px=36, blocks_px=(18, 5, 1), patch_px=20),
}
image = cache(stained_image)


def window_of(seed, **changes):
    rgb, tumor = image(512, 512, seed)
    return LabelledWindow(rgb, Box.of_shape(rgb.shape), tumor.astype(np.uint8), None, seed)._replace(
        **changes
    )


@cache
def trained(name="svm"):
    trainer = MroidTrainer(SETTINGS[name])
    observations = [trainer.observe(window_of(seed), 150, False) for seed in range(4)]
    return trainer.fit(observations, list("abcd"), 1.0, "cpu", 0)
