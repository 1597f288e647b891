"""Getting the pretrained network that training builds on. A trained model carries its own copy."""

import logging
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from gpuroi.encoders import requirements
from gpuroi.encoders.quantization import quantize_resnet
from gpuroi.errors import OutputError, UsageError, worded
from gpuroi.files.atomic import atomic_path
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.resnet import array_shapes
from gpuroi.settings.encoders import IMAGENET

_REPOSITORY, _FILE = "timm/resnet18.a1_in1k", "model.safetensors"
_REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
_ADDRESS = f"https://huggingface.co/{_REPOSITORY}/resolve/{_REVISION}/{_FILE}"
_WAYS_OUT = "fetch %s and give it with {backbone_file=}, or train a less accurate model with {backbone=none}"
_LUMA, _SPREAD = np.array([(0.299, 0.587, 0.114), IMAGENET[1]])[..., None, None]
_COLOR_BLUR_PX = 2.0
_log = logging.getLogger("gpuroi")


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
