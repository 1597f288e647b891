"""The keywords that each command takes, and how they come into its signature and its help.

Editors and type checkers read the classes. A test compares their names and choices with the settings.
"""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import Field
from difflib import get_close_matches
from functools import wraps
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict, dataclass_transform, get_args, get_type_hints

from gpuroi.errors import UnknownKeywordError, called_from_python, in_python
from gpuroi.settings import mroid, slic
from gpuroi.settings.fields import AnyPath, option_fields, plain_path, several
from gpuroi.settings.ihc import IhcOptions
from gpuroi.settings.labels import LabelRules
from gpuroi.settings.run import (
    AgreeOptions,
    ExportOptions,
    OutputOptions,
    RegionOptions,
    RunOptions,
    SampleOptions,
    ServerOptions,
    SuggestOptions,
    TrainingOptions,
)

_Export: TypeAlias = Literal["asap", "mask", "clam", "trident", "cells", "dissection"]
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
    results: AnyPath | None


class SuggestKeywords(_Features, _Slides, total=False):
    count: int | None
    classes: str | Iterable[str] | None
    results: AnyPath | None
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
    ihc: Literal["nuclear", "cell", "area"] | None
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


class PredictKeywords(_Outlines, MeasureKeywords, total=False):
    margin: float | None


class RefitKeywords(_Tiles, DeviceKeywords, total=False):
    scheduler: str | None


class EvaluateKeywords(_Labels, _Outlines, _Tiles, _Slides, total=False):
    allow_unfamiliar: bool | None


class AgreeKeywords(_Keywords, total=False):
    by: Literal["case", "core", "slide"] | None
    ids: str | Iterable[str] | None
    marker: str | None
    cutoffs: float | Iterable[float] | None
    fit_cuts: bool | None


SETTINGS: dict[Any, tuple[type[Any], ...]] = {
    DeviceKeywords: (RunOptions,),
    ReviewKeywords: (ServerOptions,),
    LabelKeywords: (SampleOptions, ServerOptions, RunOptions),
    SuggestKeywords: (SuggestOptions, SampleOptions, RunOptions),
    TrainKeywords: (LabelRules, TrainingOptions, RunOptions, slic.SlicSettings, mroid.MroidSettings),
    MeasureKeywords: (IhcOptions, RegionOptions, ExportOptions, OutputOptions, RunOptions),
    PredictKeywords: (OutputOptions, IhcOptions, RegionOptions, ExportOptions, RunOptions),
    RefitKeywords: (RunOptions,),
    AgreeKeywords: (AgreeOptions,),
    EvaluateKeywords: (LabelRules, OutputOptions, RunOptions),
}
"""Where the keywords are declared, with their defaults and descriptions, in the order that help shows."""


_DOC_WIDTH = 96
_METHODS: dict[type[Any], str] = {slic.SlicSettings: "risp", mroid.MroidSettings: "mroid"}
_PRESETS = {"risp": slic.PRESETS["default"], "mroid": mroid.PRESETS["default"]}


def paths(name: str, given: AnyPath | Iterable[AnyPath] | None) -> list[Path]:
    return [] if given is None else [plain_path(name, path) for path in several(given)]


def settings_of(function: Callable[..., Any]) -> Iterator[tuple[Field[Any], str | None]]:
    """The settings that a function takes, each with the method that it belongs to. Both may declare one."""
    for keywords in get_args(function.__annotations__.get("options")):
        for settings in SETTINGS[keywords]:
            for declared in option_fields(settings):
                if declared.name in function.__annotations__ or declared.name in keywords.__annotations__:
                    yield declared, _METHODS.get(settings)


def _description(declared: Field[Any], method: str | None) -> str:
    text: str = in_python(declared.metadata["help"])
    if between := declared.metadata["between"]:
        text += " From {:,.15g} to {:,.15g}.".format(*between)
    default = declared.default
    if method:
        text, default = f"({method}) {text}", getattr(_PRESETS[method], declared.name)
    return text if default in (None, ()) or "Default:" in text else f"{text} Default: {default!r}."


def _docstring(written: str, descriptions: Mapping[str, list[str]]) -> str:
    """The parameters go before the first heading."""
    head, rule, rest = inspect.cleandoc(written).partition("\n\nReturns\n")
    lines = [head, "", "Parameters", "----------"] if descriptions else [head]
    for name, texts in descriptions.items():
        lines += [name, *(textwrap.indent(textwrap.fill(text, _DOC_WIDTH), "    ") for text in texts)]
    return "\n".join(lines) + rule + rest


def made_public(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of `api.commands` as `import gpuroi` gives it."""
    from numpy import ndarray

    hints = get_type_hints(function, localns={"ndarray": ndarray}, include_extras=True)
    own = inspect.signature(function).parameters
    parameters, descriptions = {}, {}
    for name, parameter in own.items():
        if parameter.kind != parameter.VAR_KEYWORD:
            kind, *texts = get_args(hints[name])
            parameters[name], descriptions[name] = parameter.replace(annotation=kind), [" ".join(texts)]
    for declared, method in settings_of(function):
        if (name := declared.name) not in own:
            default = None if method else declared.default
            keyword = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            parameters[name] = keyword.replace(annotation=get_args(hints["options"])[0].__annotations__[name])
            descriptions.setdefault(name, []).append(_description(declared, method))

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for name in sorted(keywords.keys() - parameters.keys()):
            alike = "".join(f"; did you mean {near}?" for near in get_close_matches(name, parameters, 1))
            raise UnknownKeywordError(f"{function.__name__}() has no keyword {name}{alike}")
        with called_from_python():
            return function(*arguments, **keywords)

    signature = inspect.Signature(list(parameters.values()), return_annotation=hints["return"])
    vars(checked).update(__signature__=signature)
    checked.__annotations__ = {name: each.annotation for name, each in parameters.items()}
    checked.__annotations__["return"] = hints["return"]
    checked.__doc__ = function.__doc__ and _docstring(function.__doc__, descriptions)
    checked.__module__ = "gpuroi"  # Where pickle looks for it.
    return checked
