"""What subcommands print, and their exit status. One that is missing here only calls its Python function."""

import json
import logging
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuroi.api import commands as api
from gpuroi.models.score import held_out_text, score_lines
from gpuroi.runtime.workers import preparing_workers


def _print_classes(pooled: dict[str, Any]) -> None:
    def row(name: str, cells: Iterable[str]) -> None:
        print(f"  {name:<{width}}" + "".join(f"{cell:>{width + 2}}" for cell in cells))

    width, keys = max(map(len, pooled["confusion"])), ("f1", "iou", "precision", "recall", "area_error")
    mean = "" if pooled["mean_iou"] is None else f", with a mean IoU of {pooled['mean_iou']:.3f}"
    print(f"By class{mean}:")
    row("", ("F1", "IoU", "precision", "recall", "area error"))
    for name, own in pooled["classes"].items():
        row(name, ("-" if own[key] is None else f"{own[key]:.3f}" for key in keys))
    print("What each labelled class was called:")
    row("", next(iter(pooled["confusion"].values())))
    for name, counts in pooled["confusion"].items():
        if pixels := sum(counts.values()):
            row(name, (f"{count / pixels:.1%}" for count in counts.values()))


def _print_scores(scores: dict[str, Any]) -> None:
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
    yield from ((name, facts[name]) for name in ("plane", "colors") if facts[name])
    if len(facts["scenes"]) > 1:
        for number, (x0, y0, x1, y1) in enumerate(facts["scenes"], 1):
            yield f"scene {number}", f"{x1 - x0} × {y1 - y0} px, from {x0}, {y0}"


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


def _exit_if_any_failed(results: list[Any]) -> None:
    if any(result["status"] == "failed" for result in results):
        raise typer.Exit(1)


def _end_with_scores(scores: dict[str, Any] | None, folder: Path) -> None:
    if scores is not None:
        _print_scores(scores)
        print(f"Report: {folder / 'report.html'}")
        _exit_if_any_failed(scores["images"])


def suggest(**given: Any) -> None:
    found = api.suggest(**given)
    if found and found.model and found.answers:
        print("\n".join(score_lines(found.score)))
    if found and found.failed:
        raise typer.Exit(1)


def train(**given: Any) -> None:
    """The options from --working-mpp on are settings of the method, and default to those of its preset."""
    with preparing_workers("gpuroi.jobs.train.command", given["images"], given):
        from gpuroi.jobs.train.command import train

        if model := train(**given):
            print("\n".join(held_out_text(model.training["held_out"])))


def predict(**given: Any) -> None:
    _exit_if_any_failed(api.predict(**given))


def measure(**given: Any) -> None:
    _exit_if_any_failed(api.measure(**given))


def agree(**given: Any) -> None:
    print(api.agree(**given))


def check(**given: Any) -> None:
    from gpuroi.results.check.figures import check_lines

    print("\n".join(check_lines(api.check(**given))))


def evaluate(**given: Any) -> None:
    _end_with_scores(api.evaluate(**given), given["output"])


def crossval(**given: Any) -> None:
    """The options from --working-mpp on are settings of the method, and default to those of its preset."""
    _end_with_scores(api.crossval(**given), given["output"])


def report(**given: Any) -> None:
    logging.getLogger("gpuroi").info("Wrote %s.", api.report(**given))


def inspect(
    *, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False, **given: Any
) -> None:
    facts = api.inspect(**given)
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    lines = {"slide": _slide_lines, "mask": _mask_lines, "annotations": _annotation_lines}
    for name, text in lines.get(facts["kind"], _model_lines)(facts):
        print(f"{name:<14} {text}")


def doctor() -> None:
    """The exit status is 1 only if the GPU's results differ from the CPU's."""
    from gpuroi.jobs.doctor.command import examine, remedies

    findings = []
    for finding in examine():
        findings.append(finding)
        print(finding, flush=True)
    for step in remedies(findings):
        print(step)
    if any(finding[:2] == ("kernels", "fails") for finding in findings):
        raise typer.Exit(1)
