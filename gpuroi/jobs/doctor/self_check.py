"""Comparing the GPU's results with the CPU's, on a drawn image."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from gpuroi.box import Box
from gpuroi.encoders.backbone import quantize_resnet
from gpuroi.jobs.demo.synthetic import MPP, stained_image
from gpuroi.models.base import LabelledWindow, Model, Trainer
from gpuroi.models.recipes import choose_settings, trainer_for
from gpuroi.models.slic.training import SlicTrainer
from gpuroi.ops.arrays import HostArray, to_device, to_host
from gpuroi.ops.block_superpixels import block_superpixels
from gpuroi.ops.resnet import BLOCKS
from gpuroi.ops.slic import slic
from gpuroi.ops.transfer import BroadcastArrays


def drawn_resnet_weights() -> dict[str, HostArray]:
    """Random weights under ResNet-18's names. They do the same work, and need no download."""
    rng, weights = np.random.default_rng(0), {}
    layers = [("conv1", "bn1", (BLOCKS[0].channels_in, 3, 7, 7))]
    for name, channels_in, channels, *_ in BLOCKS:
        layers.append((f"{name}.conv1", f"{name}.bn1", (channels, channels_in, 3, 3)))
        layers.append((f"{name}.conv2", f"{name}.bn2", (channels, channels, 3, 3)))
        if channels != channels_in:
            layers.append((f"{name}.downsample.0", f"{name}.downsample.1", (channels, channels_in, 1, 1)))
    for conv, norm, shape in layers:
        weights[f"{conv}.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for part, middle in (("weight", 1), ("bias", 0), ("running_var", 1), ("running_mean", 0)):
            weights[f"{norm}.{part}"] = middle + rng.uniform(-0.3, 0.3, shape[0])
    return weights


def synthetic_trainer(method: str) -> Trainer:
    settings = choose_settings(method, "default", {})
    if method == "risp":
        return SlicTrainer(
            replace(settings, backbone="resnet18", dab="keep"),
            BroadcastArrays(quantize_resnet(drawn_resnet_weights())),
        )
    return trainer_for(method, settings)


def synthetic_model(method: str, side_px: int = 512) -> Model:
    """The method's default preset, fitted on the CPU to one drawn image."""
    trainer = synthetic_trainer(method)
    rgb, tumor = stained_image(side_px, side_px)
    window = LabelledWindow(rgb, Box.of_shape(rgb.shape), tumor.view(np.uint8), None, 0)
    return trainer.fit([trainer.observe(window, 1000, False)], ["drawn"], MPP, "cpu", 0)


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
