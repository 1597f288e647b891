"""How right the areas are, and how well the outlines follow the tissue.

python -m bench accuracy.outlines [--model FILE]

The measures take plain arrays: `called` is boolean, and `truth` is 1 tumor, 0 other or UNKNOWN.
"""

import argparse
from collections import Counter
from io import BytesIO
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import shapely
from PIL import Image
from scipy.ndimage import binary_fill_holes
from skimage.measure import find_contours

import gpuroi
from bench.common import data_folder, print_table
from bench.data.labelled_sets import SETS
from bench.data.ocelot import UNKNOWN, fields, patients_first
from gpuroi.box import Box
from gpuroi.geometry.raster import Edges
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.predict.outlining import outlines_within
from gpuroi.jobs.survey import survey_slide
from gpuroi.models.base import probability_level
from gpuroi.ops.resample import resample
from gpuroi.settings.run import RunOptions
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.opening import Level, SlideInfo
from gpuroi.tissue.mask import TissueMask

BOUNDARY_UM = 8
SIMPLIFIED_UM = 2
AXIS_DEGREES = 5
RIM_UM = 60
SCAN_MPP = 0.25
"""Of the breast regions and the IHC cores."""


def _boundary(mask, known):
    """The mask's pixels that have a known neighbor outside it."""
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    return mask & known & (cv2.dilate((~mask & known).view(np.uint8), cross) > 0)


def boundary_counts(called, truth, mpp):
    """Our boundary's pixels and the drawn one's, and how many of each lie near the other."""
    ours, drawn = (_boundary(mask, truth != UNKNOWN) for mask in (called, truth == 1))

    def near(boundary):
        distance = cv2.distanceTransform((~boundary).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        return distance * mpp <= BOUNDARY_UM

    return {
        "ours": ours.sum(),
        "ours_near": (ours & near(drawn)).sum(),
        "drawn": drawn.sum(),
        "drawn_near": (drawn & near(ours)).sum(),
    }


def axis_lengths(called, mpp):
    """The simplified outline's length, and that near an axis. The image's edge is no outline."""
    lines = [shapely.LineString(line) for line in find_contours(called, 0.5)]
    xy, line = shapely.get_coordinates(shapely.simplify(lines, SIMPLIFIED_UM / mpp), return_index=True)
    steps = np.abs(np.diff(xy, axis=0)[np.diff(line) == 0])
    lengths = np.hypot(*steps.T)
    along = steps.min(axis=1) <= np.tan(np.radians(AXIS_DEGREES)) * steps.max(axis=1)
    return {"length": lengths.sum(), "along": lengths[along].sum()}


def field_counts(called, truth, mpp):
    """What `pooled` adds up."""
    tumor, found = truth == 1, called & (truth != UNKNOWN)
    counts = {"hits": (found & tumor).sum(), "found": found.sum(), "tumor": tumor.sum()}
    return counts | axis_lengths(called, mpp) | (boundary_counts(called, truth, mpp) if tumor.any() else {})


def pooled(fields_counts):
    total = Counter()
    for counts in fields_counts:
        total.update(counts)
    precision, recall = (total[f"{side}_near"] / max(total[side], 1) for side in ("ours", "drawn"))
    return {
        "F1": 2 * total["hits"] / (total["found"] + total["tumor"]),
        "area ratio": total["found"] / total["tumor"],
        "boundary F": 2 * precision * recall / (precision + recall or 1),
        "along the axes": total["along"] / (total["length"] or 1),
    }


def outlined(model, rgb, mpp):
    """The image's pixels that lie in the outlines of `predict`, were it all tissue."""
    (height, width), scale = rgb.shape[:2], model.scale_for(mpp)
    working, step = resample(rgb, scale), model.map_step_px
    info = SlideInfo(Path(), width, height, mpp, (Level(width, height, 1),), "", (0, 0))
    canvas = SlideCanvas(
        info, scale, TissueMask.of(np.ones((1, 1), bool), width, height, max(width, height), 0)
    )
    plane = model.map_tile(working, canvas.extent, canvas.extent).probability
    level = probability_level(model.threshold)
    [polygons] = outlines_within(canvas, step, level, [plane], Box.of_shape(plane.shape))
    return Edges(polygons, 1).crossings(0, height).fill(info.extent).view(bool)


def scored(model, name, split="test"):
    """`pooled` on one of SETS."""
    mpp = SETS[name].mpp
    return pooled(
        field_counts(outlined(model, rgb, mpp), truth, mpp) for rgb, truth in SETS[name].fields(split)
    )


def rim_shares(called, tissue, mpp):
    """The tumor share of the tissue within RIM_UM of a core's outer edge, and that of the rest."""
    core = np.pad(binary_fill_holes(tissue), 1).view(np.uint8)
    rim = cv2.distanceTransform(core, cv2.DIST_L2, 5)[1:-1, 1:-1] * mpp <= RIM_UM
    return called[tissue & rim].mean(), called[tissue & ~rim].mean()


def core_rims(model):
    for path in sorted((data_folder() / "ihc-cores").glob("*.jpg")):
        scale = model.scale_for(SCAN_MPP)
        called = model.predict_working(resample(np.array(Image.open(path)), scale)) >= 255 * model.threshold
        mask = survey_slide(SlideRef(path, path.stem), RunOptions(mpp=SCAN_MPP)).tissue
        tissue = mask.read(Box.of_shape(called.shape), scale)
        yield path.stem, *(f"{share:.3f}" for share in rim_shares(called, tissue, model.mpp))


def saved_as_jpeg(rgb, quality=70, subsampling="4:2:0"):
    file = BytesIO()
    Image.fromarray(rgb).save(file, "JPEG", quality=quality, subsampling=subsampling)
    return np.array(Image.open(file))


def chroma_shift(model):
    """The summed absolute change of the breast regions' tumor areas when saved at 1 µm/px, as a share."""
    areas = []
    for path in sorted((data_folder() / "breast/images").iterdir()):
        rgb = np.array(Image.open(path))
        both = (rgb, SCAN_MPP), (saved_as_jpeg(resample(rgb, 1 / SCAN_MPP)), 1.0)
        areas.append([(model.predict(image, mpp) >= model.threshold).sum() * mpp**2 for image, mpp in both])
    before, after = np.transpose(areas)
    return np.abs(after - before).sum() / before.sum()


def eight_fields(draws=5):
    for seed in range(draws):
        images = [field.path for field in islice(patients_first(fields("train"), seed), 8)]
        yield scored(gpuroi.train(**SETS["ocelot"].options("train") | {"images": images}), "ocelot")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a default model trained on ocelot/train, instead of training one")
    path = parser.parse_args().model
    models = {"ocelot": gpuroi.load_model(path)} if path else {}
    models |= {name: gpuroi.train(**SETS[name].options("train")) for name in SETS if name not in models}
    scores = {name: scored(model, name) for name, model in models.items()}
    scores |= {f"eight OCELOT fields, draw {seed}": each for seed, each in enumerate(eight_fields())}
    rows = [(name, *(f"{value:.3f}" for value in each.values())) for name, each in scores.items()]
    print_table("On the test sets", ["", *scores["ocelot"]], rows)
    print_table("Tumor share in IHC cores", ["core", "rim", "inside"], core_rims(models["ocelot"]))
    print(f"\nSaving as JPEG moves the breast regions' areas by {chroma_shift(models['ocelot']):.1%}.")


if __name__ == "__main__":
    main()
