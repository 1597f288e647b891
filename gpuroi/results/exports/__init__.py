"""The outlines of tumor or tissue in the forms that other tools take."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gpuroi.geometry.raster import BatchedEdges, vertical_spans
from gpuroi.labels.formats import Geometry
from gpuroi.results.exports.asap import write_asap
from gpuroi.results.exports.mask import write_mask
from gpuroi.results.exports.patches import patch_side_px, tumor_patches, write_clam, write_trident
from gpuroi.settings.classes import TUMOR_CLASS
from gpuroi.settings.run import ExportOptions
from gpuroi.slides.opening import SlideInfo


def write_exports(
    root: Path,
    name: str,
    info: SlideInfo,
    mpp: float | None,
    batches: Sequence[Sequence[Geometry]],
    options: ExportOptions,
    label: str = TUMOR_CLASS,
) -> None:
    """Write what `options` asks for under the results folder `root`.

    The polygons are in level-0 pixels and do not overlap. Only the batches near one another are held at once.
    """
    spans = vertical_spans(batches)
    edges_at = partial(BatchedEdges, batches, spans)
    if "asap" in options.export:
        write_asap(root / name / f"{label.lower()}.xml", batches, spans, label)
    if "mask" in options.export:
        write_mask(root / name / f"{label.lower()}_mask.tif", info, mpp, edges_at)
    if mpp is not None and {"clam", "trident"} & set(options.export):
        side_px = patch_side_px(mpp, options)
        corners = tumor_patches(info, edges_at, side_px, options.patch_min_tumor)
        if "clam" in options.export:
            write_clam(root, name, info, side_px, corners, options)
        if "trident" in options.export:
            write_trident(root, name, info, mpp, corners, options)
