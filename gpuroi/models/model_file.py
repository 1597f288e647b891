"""The model file: one safetensors file of plain arrays, with JSON metadata. Nothing in it is executed."""

import json
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from gpuroi import __version__
from gpuroi.errors import UsageError, worded
from gpuroi.models.base import Model, model_hash
from gpuroi.models.fitting.familiarity import typical_places
from gpuroi.models.mroid import MroidModel
from gpuroi.models.slic.model import SlicModel
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.patch_features import COLOR_BINS, COLOR_START, COLOR_VALUES, DENSITY_OFFSET
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.settings.mroid import MroidSettings
from gpuroi.settings.slic import SlicSettings
from gpuroi.tissue.stain import HE, HE_OR_IHC, IHC, OTHER, Stain, density_of, distinct, stain_of

FORMAT_VERSION = 4
_METADATA_KEY = "gpuroi"
_CLASSES: dict[str, tuple[type[Model], Any]] = {
    "risp": (SlicModel, SlicSettings),
    "mroid": (MroidModel, MroidSettings),
}
_GLASS = 245
_LEAST_DENSITY = 0.25
"""The glass's own tint is unknown, and would decide the color of a paler place."""
_LEAST_SHARE = 0.15
"""Restained copies give a few places the color of a stain that training never saw."""


def _slic_places(arrays: dict[str, HostArray]) -> list[HostArray]:
    rgb = (typical_places(arrays) / arrays["descriptor_scale"] + arrays["descriptor_mean"])[:, :3]
    return [density[None] for density in density_of(rgb.clip(0, 255), _GLASS)]


def _mroid_places(arrays: dict[str, HostArray]) -> list[HostArray]:
    """Each place as pixels with its histogram of hues, and its mean saturation and density."""
    colors = typical_places(arrays)[:, COLOR_START:][:, : 3 * COLOR_VALUES] + 128
    places = []
    for hues, saturations, densities in colors.reshape(-1, 3, COLOR_VALUES):
        shares = np.cumsum(hues[:COLOR_BINS] ** 2 + 1e-6)
        bins = np.interp(np.linspace(0.01, 0.99, 50) * shares[-1], [0, *shares], range(COLOR_BINS + 1))
        color = saturations[COLOR_BINS] / 200 * np.exp(2j * np.pi * (bins / COLOR_BINS - 0.25))
        thirds = 1 + (color[:, None] * np.exp(-2j * np.pi * np.arange(3) / 3)).real
        total = 32 * densities[COLOR_BINS] + 3 * DENSITY_OFFSET
        places.append((thirds / 3 * total - DENSITY_OFFSET) / 1024)
    return places


def implied_stains(described: dict[str, Any], arrays: dict[str, HostArray]) -> tuple[Stain, ...]:
    """For the formats before 3, from the colors of typical places. In doubt, more stains, not fewer."""
    places = _slic_places(arrays) if described["method"] == "risp" else _mroid_places(arrays)
    places = [place for place in places if place.sum(axis=1).min() > _LEAST_DENSITY]
    names = [stain_of(place).name for place in places]
    stains = [Stain(name) for name in (HE, HE_OR_IHC, IHC) if names.count(name) > _LEAST_SHARE * len(names)]
    if described["settings"].get("dab") == "fade":
        stains.append(Stain(IHC))
    # What has no name is known by its hues: those of all places, or in a mixed set those that are not H&E.
    whole = stain_of(np.concatenate(places)) if places else None
    if whole and whole.name != HE and (whole.name == OTHER or names.count(OTHER) > _LEAST_SHARE * len(names)):
        others = [place for place, name in zip(places, names, strict=True) if name != HE] or places
        stains += [Stain(OTHER, whole.hues), Stain(OTHER, stain_of(np.concatenate(others)).hues)]
    return distinct(stains)


def upgrade(version: int, described: dict[str, Any], arrays: dict[str, HostArray]) -> None:
    """Bring what an older file holds up to today's format, in place."""
    is_slic = described["method"] == "risp"
    if version < 2 and is_slic:
        described["settings"] |= {"backbone": "none", "dab": "keep"}
    if version < 3:
        described["classes"] = ["Tumor"]
        described["stains"] = implied_stains(described, arrays)
        if is_slic:
            arrays["outputs"] = arrays["outputs"][None]
            described["settings"]["outlines"] = "superpixels"


def model_bytes(model: Model) -> bytes:
    """The contents of the model's file."""
    metadata = {
        "format": FORMAT_VERSION,
        "written_by": __version__,
        "hash": model_hash(model.described(), model.arrays),
        "model": model.described(),
        "training": model.training,
    }
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {name: np.asarray(array, order="C") for name, array in model.arrays.items()}
    return safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(metadata, sort_keys=True)})


def load_model(path: str | PathLike[str], encoder_folder: str | PathLike[str] | None = None) -> Model:
    """Read a model that `gpuroi train` wrote. `encoder_folder` has the files of its encoder, if any."""
    if not Path(path).is_file():
        raise UsageError(f"{path}: no such model file", "make one with {train()}")
    try:
        with safe_open(path, framework="numpy") as file:
            text = (file.metadata() or {}).get(_METADATA_KEY)
            if text is None:
                raise UsageError(f"{path}: not a gpuroi model", "make one with {train()}")
            metadata = json.loads(text)
            if metadata["format"] > FORMAT_VERSION:
                raise UsageError(
                    f"{path}: model format {metadata['format']} is newer than this gpuroi reads "
                    f"({FORMAT_VERSION}); upgrade gpuroi"
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        described = metadata["model"]
        if model_hash(described, arrays) != metadata["hash"]:
            raise ValueError("its contents do not match their checksum")
        upgrade(metadata["format"], described, arrays)
        model_class, settings_class = _CLASSES[described["method"]]
        settings = settings_class(**described["settings"])
        about = described["mpp"], described["threshold"], metadata["training"], tuple(described["classes"])
        stains = tuple(Stain(name, tuple(hues)) for name, hues in described["stains"])
        model = model_class(settings, BroadcastArrays(arrays), *about, stains)
        model.check_arrays()
        # Results name their model by this, and an upgrade would change it.
        vars(model)["hash"] = metadata["hash"]
    except UsageError:
        raise
    except (SafetensorError, OSError, AttributeError, ValueError, LookupError, TypeError) as error:
        raise UsageError(f"{path}: damaged model file ({error}); copy it again or train again") from error
    return with_encoder_folder(model, encoder_folder)


def with_encoder_folder(model: Model, folder: str | PathLike[str] | None) -> Model:
    if folder is None:
        return model
    if not getattr(model.settings, "encoder", None):
        cause = worded("{encoder_folder=} does nothing, as the model has no {encoder=}")
        raise UsageError(cause, "leave it out")
    return replace(model, encoder_folder=Path(folder).absolute())
