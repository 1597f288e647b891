"""What gpuroi sees in one file."""

from pathlib import Path
from typing import Any

from gpuroi.errors import UsageError
from gpuroi.io.inputs import SlideRef
from gpuroi.io.names import is_annotation_file
from gpuroi.io.slide import open_slide


def _slide_facts(path: Path) -> dict[str, Any]:
    with open_slide(SlideRef.of(path).path) as slide:
        info, coarsest = slide.info, len(slide.info.levels) - 1
        slide.read(
            coarsest, info.levels[coarsest].extent._replace(x1=1, y1=1)
        )  # a header can outlive its pixels
    return {
        "kind": "slide",
        "width": info.width,
        "height": info.height,
        "mpp": info.mpp,
        "levels": len(info.levels),
        "level_sizes": [[level.width, level.height] for level in info.levels],
        "level_downsamples": [level.downsample for level in info.levels],
        "reader": info.reader,
        "bounds_offset": list(info.bounds_offset),
        "plane": info.plane,
    }


def _annotation_facts(path: Path) -> dict[str, Any]:
    from gpuroi.io.annotations import read_annotations
    from gpuroi.io.labels.classes import role_of
    from gpuroi.settings.labels import LabelRules

    found, rules = read_annotations(path), LabelRules()
    return {
        "kind": "annotations",
        "format": found.format,
        "classes": found.classes(),
        "roles": {outline.label: role_of(outline, found.format, rules).value for outline in found.outlines},
        "predicted": sum(outline.predicted for outline in found.outlines),
        "skipped": dict(found.skipped),
    }


def _model_facts(path: Path) -> dict[str, Any]:
    from dataclasses import asdict

    from gpuroi.methods.model_file import load_model

    model = load_model(path)
    return {
        "kind": "model",
        "method": model.method,
        "mpp": model.mpp,
        "threshold": model.threshold,
        "hash": model.hash,
        "held_out": model.training.get("held_out"),
        "settings": asdict(model.settings),
    }


def inspect_file(path: Path) -> dict[str, Any]:
    """The facts about a slide, an annotation file or a model, ready for JSON."""
    if not path.exists():
        raise UsageError(f"{path}: there is no such file or folder")
    if path.suffix.lower() == ".safetensors":
        return _model_facts(path)
    return _annotation_facts(path) if is_annotation_file(path) else _slide_facts(path)
