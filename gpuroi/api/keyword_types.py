"""The settings that each command takes, with the types that they have in Python.

Editors and type checkers read these. A test compares their names and choices with the settings classes.
"""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias, TypedDict, dataclass_transform

from gpuroi.settings.ihc import IhcOptions
from gpuroi.settings.labels import LabelRules
from gpuroi.settings.mroid import MroidSettings
from gpuroi.settings.run import (
    ExportOptions,
    OutputOptions,
    RegionOptions,
    RunOptions,
    SampleOptions,
    ServerOptions,
    SuggestOptions,
    TrainingOptions,
)
from gpuroi.settings.slic import SlicSettings

AnyPath: TypeAlias = str | os.PathLike[str]
_Export: TypeAlias = Literal["asap", "mask", "clam", "trident", "cells"]
_Turn: TypeAlias = Literal["as-is", "rotate-90", "rotate-180", "rotate-270"]
_Orientation: TypeAlias = Literal[_Turn, "flip-horizontal", "flip-vertical", "transpose", "transverse"]


@dataclass_transform(kw_only_default=True)
class _Keywords(TypedDict):
    """For Jedi, as in Spyder, which ignores `Unpack` but follows `**options` into a call of such a class.

    So a command passes its options through their class. Only a class's last base may derive from this.
    """


class DeviceKeywords(_Keywords, total=False):
    device: Literal["auto", "cpu", "cuda"] | None
    workers: int | None


class _Slides(DeviceKeywords, total=False):
    mpp: float | None
    reader: Literal["auto", "cucim", "tifffile", "openslide"] | None
    scheduler: str | None
    seed: int | None


class _Tiles(TypedDict, total=False):
    tile_size: int | None
    dry_run: bool | None


class _Labels(TypedDict, total=False):
    tumor: str | int | Iterable[str | int] | None
    ignore: str | int | Iterable[str | int] | None
    unlabeled: Literal["negative", "ignore"] | None
    label_origin: Literal["auto", "image", "scan"] | None
    trust_predicted: bool | None
    classes: str | Iterable[str] | Mapping[str, str | int] | None


class _Features(TypedDict, total=False):
    working_mpp: float | None
    backbone: Literal["auto", "resnet18", "none"] | None
    backbone_file: AnyPath | None
    dab: Literal["auto", "fade", "keep"] | None
    encoder: AnyPath | None
    encoder_folder: AnyPath | None


class _Outlines(TypedDict, total=False):
    threshold: float | None
    min_area: float | None


class _Server(TypedDict, total=False):
    port: int | None
    browser: bool | None


class ReviewKeywords(_Server, _Keywords):
    pass


class LabelKeywords(_Features, _Server, _Slides, total=False):
    classes: str | Iterable[str] | None


class SuggestKeywords(_Features, _Slides, total=False):
    count: int | None
    classes: str | Iterable[str] | None
    dry_run: bool | None


class TrainKeywords(_Labels, _Features, _Tiles, _Slides, total=False):
    method: Literal["risp", "mroid"] | None
    preset: Literal["default", "paper"] | None
    samples: int | None
    windows_per_slide: int | None
    keep_coarser_mpp: bool | None
    cell_px: int | None
    compactness: float | None
    iterations: int | None
    outlines: Literal["tissue", "superpixels"] | None
    context: Literal["sf", "bos", "sbos", "risp", "correlogram", "rgb-rings"] | None
    radius_px: int | None
    words: int | None
    rings: int | None
    levels: int | None
    ring_growth: int | None
    texture: Literal["none", "patterns", "coarse", "full"] | None
    fine_tune: bool | None
    tuning_steps: int | None
    windows_px: int | Iterable[int] | None
    hidden_units: int | None
    cost: float | None
    restainings: int | None
    blocks_px: int | Iterable[int] | None
    smoothness: float | None
    color_space: Literal["opponent", "rgb"] | None
    sweeps: int | None
    patch_px: int | None
    patch_overlap: float | None
    pooling: Literal["inside", "overlap"] | None
    context_px: int | None
    positive: Literal["majority", "any"] | None
    classifier: Literal["svm", "forest"] | None
    stain_weight: float | None


class MeasureKeywords(_Tiles, _Slides, total=False):
    allow_unfamiliar: bool | None
    ihc: Literal["nuclear", "area"] | None
    cell_size: float | None
    dab_cuts: float | Iterable[float] | None
    marker: str | None
    regions: AnyPath | None
    tma: bool | None
    tma_map: AnyPath | None
    tma_orientation: _Orientation | None
    export: _Export | Iterable[_Export] | None
    patch_size: int | None
    patch_magnification: float | None
    patch_min_tumor: float | None


class PredictKeywords(_Outlines, MeasureKeywords):
    pass


class RefitKeywords(_Tiles, DeviceKeywords, total=False):
    scheduler: str | None


class EvaluateKeywords(_Labels, _Outlines, _Tiles, _Slides, total=False):
    allow_unfamiliar: bool | None


SETTINGS: dict[Any, tuple[type[Any], ...]] = {
    DeviceKeywords: (RunOptions,),
    ReviewKeywords: (ServerOptions,),
    LabelKeywords: (SampleOptions, ServerOptions, RunOptions),
    SuggestKeywords: (SuggestOptions, SampleOptions, RunOptions),
    TrainKeywords: (LabelRules, TrainingOptions, RunOptions, SlicSettings, MroidSettings),
    MeasureKeywords: (IhcOptions, RegionOptions, ExportOptions, OutputOptions, RunOptions),
    PredictKeywords: (OutputOptions, IhcOptions, RegionOptions, ExportOptions, RunOptions),
    RefitKeywords: (RunOptions,),
    EvaluateKeywords: (LabelRules, OutputOptions, RunOptions),
}
"""Where the keywords are declared, with their defaults and descriptions, in the order that help shows."""
