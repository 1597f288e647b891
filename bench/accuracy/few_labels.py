"""Accuracy from few images, and from a few small outlines.

python -m bench accuracy.few_labels
"""

import argparse
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import shapely
from PIL import Image

import gpuroi
from bench.accuracy.peers import pixel_forest
from bench.common import data_folder, print_table
from bench.data.mosaic import FIELD_MPP
from bench.data.ocelot import UNKNOWN, counts, counts_by_field, fields, ocelot, patients_first, scratch
from gpuroi.jobs.scores.measures import f1_of
from gpuroi.labels.formats import write_geojson
from gpuroi.ops.resample import resample

BREAST_MPP = 0.25
OUTLINES_PER_CLASS = 4
OUTLINE_RADIUS_UM = 25


def tumor_of(model, rgb, mpp=FIELD_MPP):
    return model.predict(rgb, mpp) >= model.threshold


def learning_curve(full_model):
    def f1(model):
        return f1_of(counts_by_field(lambda rgb: tumor_of(model, rgb), fields("test")).sum(axis=0))

    # Two fields without tumor teach nothing, so the smallest sets come from fields that have both classes.
    mixed = [field for field in fields("train") if 0.05 < (field.truth == 1).mean() < 0.95]
    for size, among in ((2, mixed), (8, fields("train")), (32, fields("train"))):
        draws = [[field.path for field in islice(patients_first(among, seed), size)] for seed in range(3)]
        scores = [f1(gpuroi.train(**ocelot("train") | {"images": images})) for images in draws]
        yield size, f"{np.mean(scores):.3f}", f"{min(scores):.3f} to {max(scores):.3f}"
    yield len(fields("train")), f"{f1(full_model):.3f}", ""


def discs_inside(mask, radius_px, count, rng):
    room = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
    return [(int(x), int(y)) for y, x in rng.choice(np.argwhere(room > radius_px), count)]


def write_discs(path, centers_by_class, radius_px):
    features = [
        (
            shapely.Point(center).buffer(radius_px),
            {"objectType": "annotation", "classification": {"name": name}},
        )
        for name, centers in centers_by_class.items()
        for center in centers
    ]
    write_geojson(path, features)


def few_outlines():
    """Discs are drawn at random inside each class of one region; the rest of that region is scored."""
    radius, scale = round(OUTLINE_RADIUS_UM / BREAST_MPP), FIELD_MPP / BREAST_MPP
    for path in sorted((data_folder() / "breast/images").iterdir()):
        rgb = np.array(Image.open(path))
        tumor = np.asarray(Image.open(data_folder() / "breast/masks" / path.name).convert("L")) > 127
        small, scores = resample(rgb, scale), []
        for seed in range(3):
            rng, drawn = np.random.default_rng(seed), np.full(tumor.shape, UNKNOWN, np.uint8)
            discs = {
                name: discs_inside(tumor == (name == "Tumor"), radius, OUTLINES_PER_CLASS, rng)
                for name in ("Stroma", "Tumor")
            }
            for value, centers in enumerate(discs.values()):
                for center in centers:
                    cv2.circle(drawn, center, radius, value, -1)
            with scratch() as folder:
                write_discs(Path(folder, f"{path.stem}.geojson"), discs, radius)
                model = gpuroi.train(path, labels=folder, mpp=BREAST_MPP)
            forest = pixel_forest([(small, drawn)], samples_per_image=100_000)(small)
            forest = cv2.resize(
                forest.view(np.uint8), tumor.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT
            )
            rest = np.where(drawn == UNKNOWN, tumor, UNKNOWN)
            scores.append(
                [f1_of(counts(called, rest)) for called in (tumor_of(model, rgb, BREAST_MPP), forest, 1)]
            )
        yield path.stem, *(f"{score:.3f}" for score in np.mean(scores, axis=0))


def leave_one_out():
    with scratch() as folder:
        breast = data_folder() / "breast"
        scores = gpuroi.crossval(breast / "images", folder, labels=breast / "masks", mpp=BREAST_MPP)
    for each in (*scores["images"], scores["pooled"] | {"name": "pooled"}):
        yield (each["name"], f"{each['f1']:.3f}", f"{each['baseline_f1']:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a default model trained on ocelot/train, instead of training one")
    path = parser.parse_args().model
    model = gpuroi.load_model(path) if path else gpuroi.train(**ocelot("train"))
    print_table(
        "Leave-one-out on the breast regions", ["region", "F1", "everything is tumor"], leave_one_out()
    )
    print_table(
        "A few outlines on one region",
        ["region", "gpuroi", "pixel forest", "everything is tumor"],
        few_outlines(),
    )
    print_table(
        "Learning curve", ["training fields", "F1 on ocelot/test", "over three draws"], learning_curve(model)
    )


if __name__ == "__main__":
    main()
