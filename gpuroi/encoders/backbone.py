"""Getting the pretrained network that training builds on, as the integers that `ops.resnet` takes.

A trained model carries its own copy.
"""

import logging
import shutil
from collections.abc import Mapping
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from gpuroi.encoders import requirements
from gpuroi.errors import OutputError, UsageError, worded
from gpuroi.files.atomic import atomic_path
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.resnet import BLOCKS, array_names, array_shapes
from gpuroi.settings.encoders import IMAGENET

_REPOSITORY, _FILE = "timm/resnet18.a1_in1k", "model.safetensors"
_REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
_ADDRESS = f"https://huggingface.co/{_REPOSITORY}/resolve/{_REVISION}/{_FILE}"
_WAYS_OUT = "fetch %s and give it with {backbone_file=}, or train a less accurate model with {backbone=none}"
_LUMA, _SPREAD = np.array([(0.299, 0.587, 0.114), IMAGENET[1]])[..., None, None]
_COLOR_BLUR_PX = 2.0
_log = logging.getLogger("gpuroi")
_COLOR_MEAN, _COLOR_SPREAD = 255 * np.array(IMAGENET)
_DEVIATIONS = 4.0
"""How far above its mean a channel is clipped."""


def load_backbone(choice: str, path: Path | None = None) -> dict[str, HostArray]:
    """The arrays that `ops.resnet` takes; none where the model is to do without."""
    if choice == "none":
        if path:
            raise UsageError(worded("{backbone_file=} needs {backbone=resnet18}"))
        return {}
    return quantize_resnet(pretrained_weights(path))


def pretrained_weights(path: Path | None = None) -> dict[str, HostArray]:
    """ResNet-18 in floats, under timm's names, with a stem that is blind to fine detail of color."""
    weights = _published(path)
    return weights | {"conv1.weight": _with_blurred_color(weights["conv1.weight"])}


def _with_blurred_color(stem: HostArray) -> HostArray:
    """JPEG keeps brightness sharp and color blurred, by an amount that differs between scanners."""
    from scipy.ndimage import gaussian_filter

    of_brightness = (stem / _SPREAD).sum(axis=1, keepdims=True) * _LUMA * _SPREAD
    of_color = gaussian_filter(stem - of_brightness, _COLOR_BLUR_PX, axes=(2, 3))
    return np.asarray(of_brightness + of_color, np.float32)


def _published(path: Path | None) -> dict[str, HostArray]:
    if path:
        return _read(Path(path))
    from huggingface_hub import constants

    folder = "models--" + _REPOSITORY.replace("/", "--")
    cached = Path(constants.HF_HUB_CACHE, folder, "snapshots", _REVISION, _FILE)
    if cached.is_file():
        return _read(cached)
    if constants.HF_HUB_OFFLINE:
        raise _not_downloaded("HF_HUB_OFFLINE is set")
    return _download(cached)


def _unavailable(cause: str) -> UsageError:
    return UsageError(f"{cause}; " + worded(_WAYS_OUT, _ADDRESS))


def _not_downloaded(cause: str) -> UsageError:
    return _unavailable(f"ResNet-18 could not be downloaded ({cause})")


def _download(cached: Path) -> dict[str, HostArray]:
    """Not by `hf_hub_download`, which keeps asking a silent hub for over six minutes."""
    from huggingface_hub import hf_hub_url

    from gpuroi.files.scratch import ScratchFolder

    _log.info("Downloading %s from Hugging Face, once (47 MB).", _REPOSITORY)
    address = hf_hub_url(_REPOSITORY, _FILE, revision=_REVISION)
    with ScratchFolder() as folder:
        fetched = folder / _FILE
        try:
            response = requirements.ask_hub(lambda: urlopen(address, timeout=requirements.HUB_TIMEOUT_S))
            with response, fetched.open("wb") as file:
                shutil.copyfileobj(response, file)
            weights = _read(fetched)
        except UsageError as error:
            raise _not_downloaded("it came cut short, or another file came") from error
        except (OSError, HTTPException, ValueError) as error:
            raise _not_downloaded(requirements.download_failure(error)) from error
        try:
            with atomic_path(cached) as partial:
                shutil.copyfile(fetched, partial)
        except OutputError as error:
            _log.warning("%s; set HF_HOME to a folder where the download can be kept", error)
    return weights


def _read(path: Path) -> dict[str, HostArray]:
    if not path.is_file():
        raise _unavailable(f"{path}: no such file")
    try:
        weights = load_file(path)
        if "layer1.2.conv1.weight" in weights:
            raise ValueError("it is deeper")
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise ValueError("some of its numbers are not finite")
        arrays = quantize_resnet(weights)
        if {name: (str(array.dtype), array.shape) for name, array in arrays.items()} != array_shapes():
            raise ValueError("its layers have other shapes")
    except (SafetensorError, OSError, AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise _unavailable(f"{path}: not a ResNet-18 as float32 safetensors ({cause})") from error
    return weights


def quantize_resnet(weights: Mapping[str, HostArray]) -> dict[str, HostArray]:
    """From weights under timm's names. It needs no image: batch normalization gives each channel's range."""
    arrays: dict[str, HostArray] = {}

    def read(name: str) -> HostArray:
        return weights[name].astype(np.float64)

    def step_of(*norms: str) -> HostArray:
        """What one integer step is worth in each channel of the sum of these normalizations."""
        means = np.cumsum([read(f"{norm}.bias") for norm in norms], axis=0).max(axis=0)
        spread = np.sqrt(sum(read(f"{norm}.weight") ** 2 for norm in norms))
        limit = np.maximum(means, 0) + _DEVIATIONS * spread
        return np.asarray(np.maximum(limit, limit.mean() / 16) / 127)

    def add(
        layer: str, conv: str, norm: str, step_in: HostArray, step: HostArray, zero: HostArray | float = 0
    ) -> None:
        """`zero` is the integer input that stands for 0."""
        gain = read(f"{norm}.weight") / np.sqrt(read(f"{norm}.running_var") + 1e-5)
        real = read(f"{conv}.weight").transpose(2, 3, 0, 1) * np.outer(gain / step, step_in)
        largest = np.maximum(np.abs(real).max(axis=(0, 1, 3)), 1e-9)
        shifts = np.log2(127 / largest).clip(0, 20).astype(np.int32)
        whole = np.rint(real * 2.0 ** shifts[:, None]).clip(-127, 127)
        offset = (read(f"{norm}.bias") - gain * read(f"{norm}.running_mean")) / step
        biases = np.rint((offset + 0.5) * 2.0**shifts - (whole * zero).sum(axis=(0, 1, 3)))
        whole = np.pad(whole, (*3 * [(0, 0)], (0, -len(step_in) % 4)))
        quads = whole.reshape(*whole.shape[:3], -1, 4).swapaxes(2, 3).astype(np.int8, order="C")
        arrays.update(zip(array_names(layer), (quads, biases.astype(np.int32), shifts), strict=True))

    def stage_step(first_norm: str, channels: int) -> HostArray:
        """The blocks of a stage add to one running sum, so they share its steps."""
        return step_of(first_norm, *(f"{block.name}.bn2" for block in BLOCKS if block.channels == channels))

    step = stage_step("bn1", BLOCKS[0].channels)
    add("stem", "conv1", "bn1", 2 / _COLOR_SPREAD, step, (_COLOR_MEAN - 0.5) / 2)
    for block in BLOCKS:
        name, inner_step = block.name, step_of(f"{block.name}.bn1")
        add(f"{name}.conv1", f"{name}.conv1", f"{name}.bn1", step, inner_step)
        if block.stride > 1:
            step_in, step = step, stage_step(f"{name}.downsample.1", block.channels)
            add(f"{name}.shortcut", f"{name}.downsample.0", f"{name}.downsample.1", step_in, step)
        add(f"{name}.conv2", f"{name}.conv2", f"{name}.bn2", inner_step, step)
    return arrays
