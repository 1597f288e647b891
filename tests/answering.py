"""Drawn slides, and answers to their squares as QuPath would save them."""

import json
from functools import cache
from io import BytesIO

import numpy as np
import shapely.geometry
from PIL import Image

from gpuroi.box import Box
from gpuroi.jobs.demo.synthetic import MPP, stained_image
from gpuroi.labels.recorded import RecordedMarks
from gpuroi.labels.views import KnownSlide
from gpuroi.slides.parts import fingerprint

NAMES = "a", "b", "c"


@cache
def drawn(name):
    return stained_image(720, 810, seed=ord(name))


@cache
def scanned(name):
    """As it is read from a slide."""
    Image.fromarray(drawn(name)[0]).save(file := BytesIO(), "JPEG", quality=90)
    return np.array(Image.open(file))


def box_of(feature):
    return Box(*map(round, shapely.geometry.shape(feature["geometry"]).bounds))


def true_class(name, box):
    share = drawn(name)[1][box.slices].mean()
    return "Tumor" if share > 0.7 else "Other" if share < 0.3 else "Ignore*"


def edit_features(path, change):
    document = json.loads(path.read_text())
    change(document["features"])
    path.write_text(json.dumps(document, indent=1))


def answer_all(project, class_at=true_class):
    for path in (project / "labels").glob("*.geojson"):

        def answer(features, name=path.stem):
            for feature in features:
                feature["properties"]["classification"] = {"name": class_at(name, box_of(feature))}

        edit_features(path, answer)


def correct(folder, slide, shape, label):
    """As the review page does. `folder` is named corrections, or is a project's labels."""
    known = KnownSlide(slide.stem, fingerprint(slide), (0, 0), Box(0, 0, 10**6, 10**6))
    RecordedMarks(folder).correct(known, [shape], label)


def f1_and_area_ratio(model, name="d"):
    rgb, tumor = scanned(name), drawn(name)[1]
    called = model.predict(rgb, MPP) >= model.threshold
    return 2 * (called & tumor).sum() / (called.sum() + tumor.sum()), called.sum() / tumor.sum()
