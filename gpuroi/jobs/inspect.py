"""What gpuroi sees in one file."""

from pathlib import Path
from typing import Any

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.settings.labels import LabelRules
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.opening import SlideInfo, open_slide
from gpuroi.slides.parts import is_annotation_file
from gpuroi.slides.readers.color import GreyscaleError


def _image_facts(info: SlideInfo) -> dict[str, Any]:
    return {
        "width": info.width,
        "height": info.height,
        "mpp": info.mpp,
        "levels": len(info.levels),
        "level_sizes": [[level.width, level.height] for level in info.levels],
        "level_downsamples": [level.downsample for level in info.levels],
        "reader": info.reader,
        "bounds_offset": list(info.bounds_offset),
        "plane": info.plane,
        "colors": info.colors,
        "scenes": [list(scene) for scene in info.scenes],
    }


def _mask_facts(path: Path) -> dict[str, Any]:
    from gpuroi.labels.masks import mask_labels, open_mask

    info = open_mask(path).info
    counts = mask_labels(path, info, LabelRules(tumor=("1",), trust_predicted=True)).counts
    values = {str(value): counts[value] for value in sorted(counts)}
    return {"kind": "mask", **_image_facts(info), "values": values}


def _slide_facts(path: Path) -> dict[str, Any]:
    try:
        slide = open_slide(SlideRef.of(path).path)
    except GreyscaleError:
        return _mask_facts(path)
    slide.read(len(slide.info.levels) - 1, Box(0, 0, 1, 1))  # a header can outlive its pixels
    return {"kind": "slide", **_image_facts(slide.info)}


def _annotation_facts(path: Path) -> dict[str, Any]:
    from gpuroi.labels.classes import role_of
    from gpuroi.labels.formats import read_annotations
    from gpuroi.labels.predictions import is_predicted

    found, rules = read_annotations(path), LabelRules()
    return {
        "kind": "annotations",
        "format": found.format,
        "classes": found.classes(),
        "roles": {outline.label: role_of(outline, found.format, rules).value for outline in found.outlines},
        "predicted": sum(map(is_predicted, found.outlines)),
        "skipped": dict(found.skipped),
    }


def _model_facts(path: Path) -> dict[str, Any]:
    from dataclasses import asdict

    from gpuroi.models.model_file import load_model

    model = load_model(path)
    return {
        "kind": "model",
        "method": model.method,
        "mpp": model.mpp,
        "classes": list(model.classes),
        "stains": [stain.name for stain in model.stains],
        "threshold": model.threshold,
        "hash": model.hash,
        "held_out": model.training.get("held_out"),
        "settings": asdict(model.settings),
    }


def inspect_file(path: Path) -> dict[str, Any]:
    """The facts about a slide, a mask, an annotation file or a model, ready for JSON."""
    if not path.exists():
        raise UsageError(f"{path}: there is no such file or folder")
    if path.suffix.lower() == ".safetensors":
        return _model_facts(path)
    return _annotation_facts(path) if is_annotation_file(path) else _slide_facts(path)
