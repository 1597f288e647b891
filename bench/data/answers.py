"""A simulated user, who answers a project's squares from masks, and the score of the model that results."""

import json
import math
from functools import cached_property

import numpy as np
import shapely.geometry
from PIL import Image
from scipy.ndimage import distance_transform_edt

from bench.data.labelled_sets import SETS
from bench.data.ocelot import UNKNOWN
from gpuroi.box import Box
from gpuroi.files.scratch import open_spool
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.predict.outlining import called_classes
from gpuroi.jobs.suggest.command import suggest
from gpuroi.jobs.survey import survey_slide
from gpuroi.labels.squares import UNSURE
from gpuroi.models.base import probability_level
from gpuroi.models.slic.features import as_seen, extract
from gpuroi.ops.resample import sample_nearest
from gpuroi.settings.run import RunOptions
from gpuroi.slides.finding import SlideRef

PURE_SHARE, LEAST_CLICKED = 0.75, 0.05
LARGEST_POINT_PX = 20
FURTHER_CLASSES = {"ocelot": {}, "colon": {"Benign": 3}, "lung": {"Normal": 2, "Stroma": 1}}


def dab_on(mask, box):
    depth = distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    y, x = np.unravel_index(depth.argmax(), depth.shape)
    dab = shapely.Point(box.x0 + x + 0.5, box.y0 + y + 0.5).buffer(3, 2)
    properties = {"objectType": "annotation", "classification": {"name": "Tumor"}}
    return {"type": "Feature", "geometry": shapely.geometry.mapping(dab), "properties": properties}


class MaskedCohort:
    def __init__(self, name, split, stack, with_classes=False):
        self.set, self._spool = SETS[name], stack.enter_context(open_spool())
        options = self.set.options(split)
        self.images, self.masks = options["images"], options["labels"]
        self.run = {"mpp": self.set.mpp}
        self._values = {"Tumor": self.set.tumor} | (FURTHER_CLASSES[name] if with_classes else {})
        self.classes = ["Other", *self._values]

    @cached_property
    def truths(self):
        """By name: each pixel's place in `classes`, or UNKNOWN."""
        places = np.zeros(256, np.uint8)
        places[[*self._values.values(), UNKNOWN]] = *range(1, len(self.classes)), UNKNOWN
        return {path.stem: places[np.asarray(Image.open(path))] for path in sorted(self.masks.iterdir())}

    def _class_in(self, truth, wrong_share, rng):
        shares = [np.mean(truth == place) for place in range(len(self.classes))]
        slip = rng.integers(1, len(shares)) * (rng.random() < wrong_share)
        return self.classes[(np.argmax(shares) + slip) % len(shares)] if max(shares) >= PURE_SHARE else UNSURE

    def truth_in(self, slide, box):
        return self.truths[slide][box.slices]

    def answer(self, project, wrong_share, rng, most_clicks=math.inf):
        """Give every open square a class, as QuPath would. Returns how many squares, and clicks.

        Under three quarters pure, a square is `Ignore*`, and gets a dab where it is deepest in any tumor.
        """
        squares = clicks = 0
        for path in sorted((project / "labels").glob("*.geojson")):
            features = (document := json.loads(path.read_text()))["features"]
            waiting = [each for each in features if "classification" not in each["properties"]]
            for feature in waiting:
                box = Box(*map(int, shapely.geometry.shape(feature["geometry"]).bounds))
                name = self._class_in(truth := self.truth_in(path.stem, box), wrong_share, rng)
                feature["properties"]["classification"] = {"name": name}
                shows_tumor = np.mean(truth == 1) > LEAST_CLICKED and box.width > LARGEST_POINT_PX
                if name == UNSURE and shows_tumor and clicks < most_clicks:
                    features.append(dab_on(truth == (0 if rng.random() < wrong_share else 1), box))
                    clicks += 1
            if waiting:
                squares += len(waiting)
                path.write_text(json.dumps(document))
        return squares, clicks

    def answer_up_to(self, project, count, wrong_share, rng, clicks="counted", **options):
        """Go through `suggest` until `count` more answers are given."""
        while count > 0:
            offered = math.ceil(count * (0.85 if clicks == "counted" else 1))
            suggest([], project, count=offered, **options)
            most_clicks = {"counted": count - offered, "free": math.inf, "none": 0}[clicks]
            squares, clicked = self.answer(project, wrong_share, rng, most_clicks)
            count -= (squares or count) + clicked * (clicks == "counted")

    def observed(self, model):
        """Every model of a cohort has the same encoders, so the pixel work of prediction is done once."""
        for path in () if self._spool else sorted(self.images.iterdir()):
            survey = survey_slide(SlideRef.of(path), RunOptions(**self.run))
            canvas = SlideCanvas(survey.info, model.scale_for(survey.mpp), survey.tissue)
            rgb, extent = canvas.read(canvas.extent)[0], canvas.extent
            features = extract(as_seen(rgb, model.settings), extent, model.settings, model.arrays)
            truth = sample_nearest(self.truths[path.stem], canvas.scale, extent.shape)
            self._spool.append((path.stem, features, canvas.scale, canvas.tissue(extent), truth))
        return self._spool

    def _called(self, model, features):
        planes = model.planes_of(features)
        places = np.array([*map(self.classes.index, model.classes), 0], np.uint8)
        return places[called_classes(planes[0] >= probability_level(model.threshold), planes)]

    def score(self, model, squares):
        """Over the labelled pixels outside all squares. Accuracy is over those that are tissue."""
        count = len(self.classes)
        counts, free = np.zeros((2, count, count)), np.zeros(count)
        for name, features, scale, tissue, truth in self.observed(model):
            scored = truth != UNKNOWN
            for square in (square for square in squares if square.slide == name):
                scored[Box(*(round(edge / scale) for edge in square.box)).slices] = False
            kinds = (tissue.view(np.uint8) * count + truth) * count + self._called(model, features) * tissue
            counts += (own := np.bincount(kinds[scored], minlength=counts.size).reshape(counts.shape))
            free += own.sum(axis=(0, 1)) * (not (truth == 1).any())
        pooled, on_tissue = counts.sum(axis=0), counts[1]
        errors = on_tissue[1].sum() + on_tissue[:, 1].sum() - 2 * on_tissue[1, 1]
        return {
            "f1": (2 * pooled.diagonal() / (pooled.sum(axis=0) + pooled.sum(axis=1)))[1:],
            "area_ratio": (pooled.sum(axis=0) / pooled.sum(axis=1))[1:],
            "false_share": [free[1] / free.sum() if free.any() else np.nan] + [np.nan] * (count - 2),
            "accuracy": [1 - errors / on_tissue.sum()],
        }
