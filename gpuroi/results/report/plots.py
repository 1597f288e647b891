"""The pictures of an evaluation, and of the agreement with a reader."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gpuroi.files.atomic import atomic_path
from gpuroi.ops.arrays import HostArray
from gpuroi.results.report.class_colors import class_colors
from gpuroi.settings.classes import TUMOR_CLASS

PANEL_SIDE_PX = 400

_MODEL, _REFERENCE = "#b2182b", "#555555"
_CALIBRATION_BINS = 16
_UNKNOWN = (190, 205, 225)
_CAPTION_PX, _GAP_PX = 24, 6


@contextmanager
def _plot(path: Path, title: str, x_label: str, y_label: str) -> Iterator[Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.8, 4.2), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    yield axes
    axes.legend(frameon=False)
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=130)


def plot_precision_recall(
    path: Path, precision: HostArray, recall: HostArray, outlines: tuple[float, float], prevalence: float
) -> None:
    """`outlines` is the (precision, recall) that the threshold gave."""
    with _plot(path, "Precision and recall", "recall", "precision") as axes:
        axes.plot(recall, precision, color=_MODEL, label="every threshold")
        axes.plot(outlines[1], outlines[0], "o", color=_MODEL, label="the outlines", clip_on=False)
        axes.axhline(prevalence, color=_REFERENCE, linestyle="--", label="everything is tumor")
        axes.set(xlim=(0, 1.01), ylim=(0, 1.01))


def plot_calibration(path: Path, by_probability: HostArray) -> None:
    """`by_probability` counts non-tumor and tumor pixels at each of the 256 probabilities."""
    pixels, tumor, expected = (
        counts.reshape(_CALIBRATION_BINS, -1).sum(1)
        for counts in (by_probability.sum(0), by_probability[1], by_probability.sum(0) * np.arange(256) / 255)
    )
    seen, width = pixels > 0, 1 / _CALIBRATION_BINS
    with _plot(path, "Calibration", "predicted probability", "share that is tumor") as axes:
        starts = np.arange(_CALIBRATION_BINS) * width
        axes.bar(starts, pixels / pixels.sum(), width, align="edge", color="#dddddd", label="share of pixels")
        axes.plot((0, 1), (0, 1), "--", color=_REFERENCE, label="ideal")
        axes.plot(
            expected[seen] / pixels[seen], tumor[seen] / pixels[seen], "o-", color=_MODEL, label="model"
        )
        axes.set(xlim=(0, 1.01), ylim=(0, 1.01))


def plot_boundary_distance(path: Path, by_distance: HostArray, bin_px: int, mpp: float | None) -> None:
    """`by_distance` counts right and wrong pixels by bin; its last bin is everything further away."""
    edges = np.arange(by_distance.shape[1]) * bin_px * (mpp or 1)
    x_label = f"distance to the annotation's boundary ({'µm' if mpp else 'pixels'})"
    with _plot(path, "Where the errors lie", x_label, "share of pixels") as axes:
        for name, counts, style in (
            ("wrong pixels", by_distance[1], {"fill": True, "color": _MODEL, "alpha": 0.7}),
            ("all pixels", by_distance.sum(0), {"color": "black"}),
        ):
            share = counts / max(1, counts.sum())
            axes.stairs(share[:-1], edges, label=f"{name} ({share[-1]:.0%} lie further)", **style)


def _dots(axes: Any, x: HostArray, y: HostArray) -> None:
    """Grades and rounded readings coincide, so a dot's area grows with the pairs that it stands for."""
    places, counts = np.unique(np.column_stack([x, y]), axis=0, return_counts=True)
    areas = counts * min(22, 900 / counts.max())
    axes.scatter(*places.T, areas.clip(8), _MODEL, alpha=0.6, linewidths=0, zorder=3)
    axes.margins(0.08)


def plot_agreement(
    scatter: Path,
    differences: Path,
    pairs: HostArray,
    lines: Sequence[Mapping[str, float]],
    cutoffs: Sequence[float],
) -> None:
    """`pairs` has our value and the reader's. `lines` are the lower limit, the bias and the upper limit."""
    ours, theirs = pairs.T
    with _plot(scatter, "Each pair", "reader", "gpuroi") as axes:
        _dots(axes, theirs, ours)
        axes.plot(ends := (pairs.min(), pairs.max()), ends, "--", color=_REFERENCE, label="equal")
        for place, cutoff in enumerate(cutoffs):
            axes.axhline(cutoff, color=_REFERENCE, linestyle=":", label="" if place else "cutoff")
            axes.axvline(cutoff, color=_REFERENCE, linestyle=":")
    with _plot(differences, "Bland-Altman", "mean of the two", "gpuroi less reader") as axes:
        _dots(axes, (ours + theirs) / 2, ours - theirs)
        for line, style, label in zip(lines, ("--", "-", "--"), ("", "bias", "limits"), strict=True):
            axes.axhline(line["estimate"], color=_REFERENCE, linestyle=style, label=label)
            axes.axhspan(line["low"], line["high"], color=_REFERENCE, alpha=0.1, linewidth=0)


def _with_unknown(grey: HostArray, is_unknown: HostArray) -> Image.Image:
    picture = Image.fromarray(grey).convert("RGB")
    picture.paste(_UNKNOWN, mask=Image.fromarray(is_unknown))
    return picture


def _class_views(classes: Sequence[str], truth: HostArray, called: HostArray) -> dict[str, Image.Image]:
    colors, palette = class_colors(classes), np.full((256, 3), _UNKNOWN, np.uint8)
    palette[: len(classes) + 1] = *colors.values(), (255, 255, 255)
    legend = Image.new("RGB", (PANEL_SIDE_PX, max(1, PANEL_SIDE_PX * len(truth) // truth.shape[1])), "white")
    step = max(2, min(legend.height // (len(classes) + 1), legend.height // 3, 36))
    for place, (name, color) in enumerate(colors.items()):
        top, draw = step * place + step // 2, ImageDraw.Draw(legend)
        draw.rectangle((step // 2, top, 5 * step // 4, top + 3 * step // 4), color)
        draw.text((3 * step // 2, top), name, "black", ImageFont.load_default(max(1, 0.6 * step)))
    return {
        "Classes (white: none, pale blue: not said)": legend,
        "Annotated classes": Image.fromarray(palette[truth]),
        "Predicted classes": Image.fromarray(palette[called]),
        "Wrong class (black)": _with_unknown((truth == called) * np.uint8(255), truth > len(classes)),
    }


@cache
def _caption(text: str) -> Image.Image:
    strip = Image.new("RGB", (PANEL_SIDE_PX, _CAPTION_PX), "white")
    ImageDraw.Draw(strip).text((0, 2), text, "black", ImageFont.load_default(15))
    return strip


def draw_panel(
    image: Image.Image,
    truth: HostArray,
    probability: HostArray,
    called: HostArray,
    classes: Sequence[str] = (),
    class_planes: Sequence[HostArray] = (),
) -> bytes:
    """A JPEG: four views of the same area, and a row for the classes. What has no label is pale blue."""
    first = classes[0] if classes and classes[0] != TUMOR_CLASS else "tumor"
    difference = np.full(truth.shape, 128, np.uint8)
    difference[called & (truth == 0)], difference[~called & (truth == 1)] = 255, 0
    annotation = _with_unknown((truth == 1) * np.uint8(255), truth > 1)
    views = {
        "Image": image,
        f"Annotation (white: {first}, blue: no label)": annotation,
        f"{first[0].upper()}{first[1:]} probability": Image.fromarray(probability),
        "Difference (white: false, black: missed)": _with_unknown(difference, truth > 1),
    } | (_class_views(classes, *class_planes) if classes else {})
    width, height = (max(1, side * PANEL_SIDE_PX // max(truth.shape)) for side in truth.shape[::-1])
    row_px = _CAPTION_PX + height
    panel = Image.new("RGB", (4 * PANEL_SIDE_PX + 3 * _GAP_PX, len(views) // 4 * row_px), "white")
    for place, (caption, view) in enumerate(views.items()):
        left, top = place % 4 * (PANEL_SIDE_PX + _GAP_PX), place // 4 * row_px + _CAPTION_PX
        panel.paste(_caption(caption), (left, top - _CAPTION_PX))
        shown = cv2.resize(np.asarray(view), (width, height), interpolation=cv2.INTER_LINEAR)
        panel.paste(Image.fromarray(shown), (left, top))
        ImageDraw.Draw(panel).rectangle((left, top, left + width - 1, top + height - 1), outline="grey")
    panel.save(jpeg := BytesIO(), "JPEG", quality=88)
    return jpeg.getvalue()
