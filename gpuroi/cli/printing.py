"""Scores, and what `inspect` finds, as lines for a terminal."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

from gpuroi.models.fitting.held_out_text import held_out_text


def _print_classes(pooled: dict[str, Any]) -> None:
    def row(name: str, cells: Iterable[str]) -> None:
        print(f"  {name:<{width}}" + "".join(f"{cell:>{width + 2}}" for cell in cells))

    width, keys = max(map(len, pooled["confusion"])), ("f1", "iou", "precision", "recall", "area_error")
    print(
        "By class:"
        if pooled["mean_iou"] is None
        else f"By class, with a mean IoU of {pooled['mean_iou']:.3f}:"
    )
    row("", ("F1", "IoU", "precision", "recall", "area error"))
    for name, own in pooled["classes"].items():
        row(name, ("-" if own[key] is None else f"{own[key]:.3f}" for key in keys))
    print("What each labelled class was called:")
    row("", next(iter(pooled["confusion"].values())))
    for name, counts in pooled["confusion"].items():
        if pixels := sum(counts.values()):
            row(name, (f"{count / pixels:.1%}" for count in counts.values()))


def print_scores(scores: dict[str, Any]) -> None:
    statuses = [image["status"] for image in scores["images"]]
    if learned := statuses.count("training"):
        print(f"{learned} image(s) were used in training, and are left out of the pooled scores.")
    if failed := statuses.count("failed"):
        print(f"{failed} image(s) failed, and are left out of the pooled scores.")
    if pooled := scores["pooled"]:
        print(f"Pooled over {pooled['images']} image(s) of {pooled['groups']} group(s):")
        for name, title in (
            ("f1", "F1"),
            ("baseline_f1", "F1 if everything is tumor"),
            ("tissue_baseline_f1", "F1 if all tissue is tumor"),
            ("iou", "IoU"),
            ("precision", "precision"),
            ("recall", "recall"),
            ("average_precision", "average precision"),
            ("tumor_area_error", "relative error in tumor area"),
            ("false_area_mm2", "false area in mm²"),
        ):
            if pooled[name] is not None:
                interval = (pooled["interval"] or {}).get(name)
                spread = f"  (95%: {interval[0]:.3f} to {interval[1]:.3f})" if interval else ""
                print(f"  {title:<29}{pooled[name]:6.3f}{spread}")
        if "classes" in pooled:
            _print_classes(pooled)


def _slide_lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "size", f"{facts['width']} × {facts['height']} px"
    yield "pixel size", f"{facts['mpp']:g} µm" if facts["mpp"] else "not in the file; give it with --mpp"
    for level, (width, height) in enumerate(facts["level_sizes"]):
        yield f"level {level}", f"{width} × {height} px, downsample {facts['level_downsamples'][level]:g}"
    yield "reader", facts["reader"]
    if any(facts["bounds_offset"]):
        yield "bounds offset", "{}, {} px".format(*facts["bounds_offset"])
    if facts["plane"]:
        yield "plane", facts["plane"]


def _mask_lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "greyscale", "it can be a mask, but not a slide"
    yield from _slide_lines(facts)
    yield "values", ", ".join(f"{value} ({count:,} px)" for value, count in facts["values"].items())


def _annotation_lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "format", facts["format"]
    for name, found in facts["classes"].items():
        yield (
            "class",
            f"{name!r} ({facts['roles'][name]}): {found['regions']} region(s), {found['area_px']:,.0f} px²",
        )
    if facts["predicted"]:
        yield "predicted", f"{facts['predicted']} outline(s); they are labels only with --trust-predicted"
    for what, count in facts["skipped"].items():
        yield "skipped", f"{what}: {count}"


def _model_lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in facts.items():
        if name == "held_out":
            yield from zip_longest(["score"], held_out_text(value) if value else ["none"], fillvalue="")
            continue
        text = ", ".join(f"{key}={part}" for key, part in value.items()) if isinstance(value, dict) else value
        yield name.replace("_", " "), str(text)


def print_facts(facts: dict[str, Any]) -> None:
    lines = {"slide": _slide_lines, "mask": _mask_lines, "annotations": _annotation_lines}
    for name, text in lines.get(facts["kind"], _model_lines)(facts):
        print(f"{name:<14} {text}")
