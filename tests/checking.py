"""Answering the points of `check` as QuPath would."""

import json

import numpy as np

from tests.jobs.predicting import blotched


def points_in(folder):
    """Each one's slide, x and y."""
    files = sorted((folder / "check").glob("*.geojson"))
    features = [(file.stem, each) for file in files for each in json.loads(file.read_text())["features"]]
    return [(name, *map(int, each["geometry"]["coordinates"])) for name, each in features]


def answer_points(folder, class_at):
    """`class_at(slide, x, y)` gives a class, or None to leave the point as it is."""
    for file in (folder / "check").glob("*.geojson"):
        document = json.loads(file.read_text())
        for feature in document["features"]:
            if name := class_at(file.stem, *map(int, feature["geometry"]["coordinates"])):
                feature["properties"]["classification"] = {"name": name}
        file.write_text(json.dumps(document))


def blotches(seed):
    """The true tumor of a slide: its dark blotches, but for a strip on the left, where the model errs."""
    tumor = blotched(seed=seed)[..., 1] < 105
    tumor[:, :140] = False
    return tumor


def holds(figure, truth):
    return figure["low"] <= truth <= figure["high"]


def width(figure):
    return np.round(figure["high"] - figure["low"], 4)
