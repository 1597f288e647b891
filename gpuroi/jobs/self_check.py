"""Comparing the GPU's results with the CPU's, on a drawn image."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpuroi.box import Box
from gpuroi.jobs.method_choice import choose_settings, trainer_for
from gpuroi.jobs.synthetic import MPP, stained_image
from gpuroi.methods.base import LabelledWindow, Model
from gpuroi.ops.arrays import HostArray, to_device, to_host
from gpuroi.ops.block_superpixels import block_superpixels
from gpuroi.ops.slic import slic


def synthetic_model(method: str, side_px: int = 512) -> Model:
    """The method's default preset, fitted on the CPU to one drawn image."""
    trainer = trainer_for(method, choose_settings(method, "default", {}))
    rgb, tumor = stained_image(side_px, side_px)
    window = LabelledWindow(rgb, Box.of_shape(rgb.shape), tumor.view(np.uint8), None, 0)
    return trainer.fit([trainer.observe(window, 1000, "cpu", False)], ["drawn"], MPP, "cpu", 0)


def disagreements(models: Iterable[Model]) -> list[str]:
    """The names of the operations and methods whose results on the GPU break the promise of sameness."""
    rgb, _ = stained_image(301, 423, seed=1)

    def on_both(function: Any, **options: int) -> tuple[HostArray, HostArray]:
        return function(rgb, **options), to_host(function(to_device(rgb, "cuda"), **options))

    wrong = [
        function.__name__
        for function in (slic, block_superpixels)
        if not np.array_equal(*on_both(function, n_segments=500))
    ]
    for model in models:
        on_cpu, on_gpu = on_both(model.predict_working)
        if np.mean(on_cpu == on_gpu) < 0.999:
            wrong.append(model.method.upper())
    return wrong
