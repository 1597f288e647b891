"""Predictions go through the edits that QuPath makes, and come back as labels."""

import json
from functools import cache
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from scipy.ndimage import gaussian_filter
from shapely.affinity import rotate, translate
from skimage.measure import find_contours

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.geometry.raster import vertical_spans
from gpuroi.geometry.tracing import TracedBatch, along_pixels, joined, pixel_edges, trace
from gpuroi.jobs.predict.outlining import outlines_within
from gpuroi.labels.classes import OTHER, TUMOR, UNKNOWN
from gpuroi.labels.formats import Outline, qupath_properties, write_geojson
from gpuroi.labels.formats.signature import stamp_of, stamped_if_valid
from gpuroi.labels.predictions import with_predictions_known
from gpuroi.results.exports import write_asap
from tests.drawn import write_features
from tests.geometry.test_smoothing import canvas_of, noise, outlines_of
from tests.rasterized import rasterize

SIDE = 900
ALL = Box(0, 0, SIDE, SIDE)
MERGED = {"classification": {"name": "Tumor"}}
GRIDS = {"default": (0.2527, 1.1 / 0.2527), "2.2": (0.5, 2.2), "pixels": (None, 1.0), "own": (0.5, 1.7)}
"""The slide's pixel size, and its pixels to one of the model's."""


@cache
def traced(scale):
    """A ragged disc with a hole at (250, 450), and one without at (650, 450)."""
    count = int(np.ceil(SIDE / scale))
    y, x = (np.indices((count, count)) + 0.5) * scale
    noise = gaussian_filter(np.random.default_rng(0).normal(size=x.shape), 6 / scale)
    left, right = (np.hypot(x - center, y - 450) + 3 * noise / noise.std() for center in (250, 650))
    mask = ((left < 150) & (left > 30)) | (right < 150)
    edges = pixel_edges(count, scale, SIDE)
    [batch] = joined([trace(mask.view(np.uint8), 1, Box.of_shape(mask.shape))], count)
    return [region for region in along_pixels(batch, edges, edges).polygons() if region.area > 5000]


@cache
def smooth(scale):
    """The same discs, as a model with a grid of four pixels has them, with their stamps."""
    canvas = canvas_of(SIDE, SIDE, scale)
    y, x = (np.indices(canvas.extent.in_cells(4).shape) + 0.5) * 4 * scale
    noise = gaussian_filter(np.random.default_rng(0).normal(size=x.shape), 6 / (4 * scale))
    left, right = (np.hypot(x - center, y - 450) + 3 * noise / noise.std() for center in (250, 650))
    depth = np.maximum(np.minimum(150 - left, left - 30), 150 - right)
    plane = (128 + 5 * depth).clip(0, 255).astype(np.uint8)
    return outlines_within(canvas, 4, 128, [plane], Box.of_shape(plane.shape))[0]


def brush(*points, radius=30):
    """QuPath's brush snaps to whole pixels."""
    return shapely.set_precision(shapely.set_precision(shapely.LineString(points).buffer(radius), 1), 0)


def feature(area, properties):
    area = shapely.transform(area, lambda xy: xy.astype(np.float32).astype(float).round(2))
    return {"type": "Feature", "geometry": shapely.geometry.mapping(area), "properties": properties}


class Round:
    """One slide's prediction, smooth or in steps, as this release or 0.2.0 writes it."""

    def __init__(self, folder, load, grid, old=False, within=None, label="Tumor"):
        self.path, self.load = folder / "a.geojson", load
        self.mpp, scale = GRIDS[grid.removeprefix("smooth ")]
        is_smooth, name = grid.startswith("smooth ") and not old, within and "A-1"
        pieces = smooth(scale) if is_smooth else traced(scale)
        if within:
            pieces = shapely.set_precision(shapely.intersection(pieces, within, grid_size=0.01), 0)
        if is_smooth:
            pieces = [
                stamped_if_valid(TracedBatch.of([piece]), stamp_of(label), 4 * scale) for piece in pieces
            ]
        elif not old:
            pieces = [TracedBatch.of([shapely.transform(piece, lambda xy: xy.round(2))]) for piece in pieces]
        properties = qupath_properties(label, name, predicted=True)
        write_geojson(self.path, [(piece, {} if old else properties) for piece in pieces])
        features = json.loads(self.path.read_text())["features"]
        self.left, self.right = sorted(
            (shapely.geometry.shape(found["geometry"]) for found in features), key=lambda area: area.bounds
        )
        if features[0]["geometry"] != json.loads(shapely.to_geojson(self.left)):
            features.reverse()
        self.left_mark, self.right_mark = (properties if old else found["properties"] for found in features)
        self.both = self.left | self.right

    def taught(self, *outlines, **options):
        stroma = feature(shapely.box(0, 0, 10, 10), {"classification": "Stroma"})
        write_features(self.path, stroma, *(feature(*outline) for outline in outlines))
        return self.read(**options)

    def read(self, numbered=(), **options):
        self.path.with_name("b.geojson").write_text(json.dumps(feature(shapely.box(0, 0, 9, 9), MERGED)))
        labels = self.load("ab", (SIDE, SIDE), mpp=self.mpp, column={"b": "ignore"}, **options)[0]
        truth = labels.read(ALL, 1, numbered)
        truth[:10, :10] = UNKNOWN
        return truth


def overlap(truth, value, area):
    """The share of `area` that has the label, and the share of the label that lies in `area`."""
    inside, labelled = rasterize(area, ALL, 1), truth == value
    return (inside & labelled).sum() / inside.sum(), (inside & labelled).sum() / max(labelled.sum(), 1)


@pytest.fixture
def predict(tmp_path, load):
    return lambda *arguments, **options: Round(tmp_path, load, *arguments, **options)


SMOOTH = [f"smooth {grid}" for grid in GRIDS]
each_grid = pytest.mark.parametrize("grid", [*GRIDS, *SMOOTH])
each_known_grid = pytest.mark.parametrize(
    ("grid", "old"), [*((grid, False) for grid in (*GRIDS, *SMOOTH)), ("default", True), ("2.2", True)]
)


@pytest.mark.parametrize("grid", GRIDS)
def test_the_signature_changes_no_shape_and_adds_little(tmp_path, predict, grid):
    signed = predict(grid)
    size = signed.path.stat().st_size
    assert signed.both.equals(predict(grid, old=True).both)
    assert size < 1.25 * signed.path.stat().st_size + 500


@pytest.mark.parametrize("grid", GRIDS)
def test_the_stamps_of_a_smooth_outline_lie_just_inside_it(predict, grid):
    signed, plain = predict(f"smooth {grid}").both, shapely.MultiPolygon(list(smooth(GRIDS[grid][1])))
    assert (signed - plain).area < 1e-2 and shapely.hausdorff_distance(signed, plain) <= 0.011
    assert shapely.get_num_coordinates(signed) < 1.15 * shapely.get_num_coordinates(plain)


@pytest.mark.parametrize("grid", ["default", "2.2", "smooth default", "smooth 2.2"])
def test_pieces_without_a_mark_or_a_stamp_are_known_by_their_grid(predict, grid):
    made = predict(grid)
    for area in (made.right.simplify(1), made.right.simplify(0.1) & shapely.box(0, 0, 900, 331)):
        assert (made.taught((area, MERGED)) == UNKNOWN).all()


@pytest.mark.parametrize("grid", SMOOTH)
def test_a_smooth_merger_that_left_its_grid_teaches_nothing_wrong(predict, grid):
    made, added = predict(grid), brush((250, 330), (260, 200)) | brush((300, 330), (380, 250))
    moved = translate(made.both, 1.37, 2.91)
    truth = made.taught((moved | added, MERGED))
    assert (truth[~rasterize(added, ALL, 1)] == UNKNOWN).all()


@pytest.mark.parametrize("grid", SMOOTH)
def test_a_dragged_vertex_is_found_without_the_packed_copy(predict, grid):
    made = predict(grid)
    xy = shapely.get_coordinates(made.right)[:-1]
    xy[at := xy[:, 0].argmax()] += 60.123, 0.456
    truth = made.taught((dragged := shapely.Polygon(xy), MERGED))
    assert overlap(truth, TUMOR, dragged - made.right)[0] > 0.99
    assert overlap(truth, TUMOR, shapely.Polygon(xy[at - 1 : at + 2]))[1] > 0.99


@each_known_grid
def test_merged_predictions_teach_nothing_unless_trusted(predict, grid, old):
    made = predict(grid, old)
    assert (made.taught((made.both, MERGED)) == UNKNOWN).all()
    assert overlap(made.taught((made.both, MERGED), trust_predicted=True), TUMOR, made.both)[0] > 0.999
    write_features(made.path, feature(made.both, MERGED))
    with pytest.raises(UsageError, match="only outlines that gpuroi predicted"):
        made.read()


@each_known_grid
@pytest.mark.parametrize(
    "stroke", [[(250, 330), (260, 200)], [(380, 440), (520, 470)], [(450, 800), (600, 810)]], ids=str
)
def test_of_a_merger_only_what_was_drawn_is_learned(predict, grid, old, stroke):
    made = predict(grid, old)
    truth = made.taught((made.both | brush(*stroke), MERGED))
    assert min(overlap(truth, TUMOR, brush(*stroke) - made.both)) > 0.85
    assert not (truth == OTHER).any()


@each_known_grid
def test_a_rectangle_merged_into_a_prediction_is_learned(predict, grid, old):
    made, box = predict(grid, old), shapely.box(620, 150, 690, 340)
    assert min(overlap(made.taught((made.both | box, MERGED)), TUMOR, box - made.both)) > 0.9


@each_grid
@pytest.mark.parametrize(
    "eraser",
    [brush((650, 420), (660, 460)), brush((650, 250), (650, 650)), shapely.box(700, 0, 900, 900)],
    ids=["hole", "through", "straight"],
)
def test_the_brush_teaches_exactly_what_it_erased_and_added(predict, grid, eraser):
    made, added = predict(grid), brush((250, 330), (260, 200))
    truth = made.taught((made.left | added, made.left_mark), (made.right - eraser, made.right_mark))
    assert min(overlap(truth, OTHER, eraser & made.right)) > 0.99
    assert min(overlap(truth, TUMOR, added - made.left)) > 0.99


@each_known_grid
@pytest.mark.parametrize(
    "stroke", [[(650, 420), (660, 460)], [(650, 250), (650, 650)], [(650, 250), (640, 400)]], ids=str
)
def test_erasing_is_found_without_the_packed_copy(predict, grid, old, stroke):
    made, eraser = predict(grid, old), brush(*stroke)
    truth = made.taught((made.right - eraser, made.right_mark if old else MERGED))
    assert min(overlap(truth, OTHER, eraser & made.right)) > 0.9
    assert not (truth == TUMOR).any()


def test_a_tip_wiped_off_an_old_prediction_teaches_a_strip(predict):
    made, eraser = predict("2.2", old=True), rotate(shapely.box(740, 0, 1200, 900), 5)
    truth = made.taught((made.right - eraser, made.right_mark))
    assert overlap(truth, OTHER, eraser & made.right)[0] > 0.4 and overlap(truth, OTHER, eraser)[1] > 0.999


@each_known_grid
def test_deleting_moving_turning_splitting_and_simplifying_teach_nothing(predict, grid, old):
    made, half = predict(grid, old), shapely.box(0, 0, 650.5, 900)
    for areas in (
        [],
        [translate(made.right, 17, -40)],
        [rotate(made.right, 20, (600, 400))],
        [made.right & half, made.right - half],
        [made.right.simplify(1)],
    ):
        truth = made.taught((made.left, made.left_mark), *((area, made.right_mark) for area in areas))
        assert (truth == UNKNOWN).all()


def test_a_merger_that_keeps_one_mark_adds_no_other_prediction(predict):
    made = predict("pixels")
    assert (made.taught((made.both, made.left_mark)) == UNKNOWN).all()


@each_grid
@pytest.mark.parametrize(
    "region", [shapely.Point(450, 450).buffer(260), shapely.box(170, 350, 700, 800)], ids=["core", "box"]
)
def test_the_border_of_a_region_is_no_edit(predict, grid, region):
    made = predict(grid, within=region)
    assert (made.taught((made.left, made.left_mark), (made.right, made.right_mark)) == UNKNOWN).all()
    assert (made.taught((made.both, MERGED)) == UNKNOWN).all()
    made = predict(grid, old=True, within=region)
    assert (made.taught((made.left, made.left_mark), (made.right, made.right_mark)) == UNKNOWN).all()


def test_what_is_drawn_in_an_erased_place_wins_and_a_new_prediction_does_not(predict):
    made, eraser, own = predict("default"), brush((650, 420), (660, 460)), shapely.box(640, 420, 670, 450)
    newer = qupath_properties("Tumor", predicted=True)
    truth = made.taught((made.right - eraser, made.right_mark), (own, MERGED), (made.right, newer))
    assert overlap(truth, TUMOR, own) == (1, 1) and overlap(truth, OTHER, eraser - own) == (1, 1)


def test_a_prediction_with_another_class_is_the_user_s(predict):
    made = predict("default")
    truth = made.taught((made.left, made.left_mark | {"classification": "Stroma"}))
    assert min(overlap(truth, OTHER, made.left)) > 0.999


def test_an_old_merger_on_whole_pixels_is_known_by_its_marked_neighbor(predict):
    made = predict("pixels", old=True)
    assert (made.taught((made.left, made.left_mark), (made.right, MERGED)) == UNKNOWN).all()


@pytest.mark.parametrize(
    ("grid", "old"), [("default", False), ("default", True), *((each, False) for each in SMOOTH)]
)
def test_a_merger_saved_as_asap_xml_is_known_with_its_hole(predict, grid, old):
    made, added = predict(grid, old), brush((250, 330), (260, 200))
    made.path.unlink()
    batches = [[made.both | added]]
    write_asap(path := made.path.with_suffix(".xml"), batches, vertical_spans(batches))
    path.write_text(path.read_text().replace("gpuroi predicted", "Annotation"))
    truth = made.read()
    assert min(overlap(truth, TUMOR, added - made.both)) > 0.85 and not (truth == OTHER).any()


@pytest.mark.parametrize("mpp", [None, 0.25, 0.275, 0.5, 0.778, 1.1])
def test_a_user_s_own_outlines_are_never_taken_for_predictions(predict, mpp):
    made = predict("pixels")
    made.mpp = mpp
    masks = [traced(scale)[0] for scale in (1, 2, 4, 3.9996, 7.93)]
    wand = shapely.set_precision(masks[0].buffer(0.5), 1)
    boxes = [shapely.box(110, 220, 330, 440), shapely.box(100.5, 200.25, 300.75, 400.1)]
    for area in (*masks, translate(masks[1], 0.5, 0.5), wand, brush((99, 99), (400, 500)), *boxes):
        assert overlap(made.taught((area, MERGED), (made.right, made.right_mark)), TUMOR, area)[0] > 0.99


@pytest.mark.parametrize("mpp", [None, 0.25, 0.275, 0.2527, 0.5, 1.1])
def test_thousands_of_small_drawn_outlines_and_traced_masks_stay_the_user_s(mpp):
    rng, info = np.random.default_rng(0), SimpleNamespace(width=90_000, height=90_000, mpp=mpp)
    areas = [
        shapely.MultiPoint((rng.uniform(0, 80_000, 2) + rng.uniform(0, 200, (count, 2))).round(2)).convex_hull
        for count in rng.integers(3, 30, 3000)
    ]
    noise = gaussian_filter(np.pad(rng.normal(size=(100, 100)), 20), 3)
    for values, factor in product((noise, (noise > 0.05) * 0.1), (1, 4, 16)):
        areas += [shapely.Polygon((ring + 0.5) * factor) for ring in find_contours(values, 0.05)]
    known, *_ = with_predictions_known([Outline(area, "Tumor") for area in areas], info)
    assert not any(outline.predicted for outline in known)


@pytest.mark.parametrize("scale", [2.2, 1.7, 4.353])
def test_smooth_noise_that_lost_its_marks_is_known_and_has_no_edits(scale):
    side = int(1000 * scale)
    canvas, info = canvas_of(side, side, scale), SimpleNamespace(width=side, height=side, mpp=0.5)
    plane = (90 + 60 * noise(np.random.default_rng(0), (250, 250), 2)).clip(0, 255).astype(np.uint8)
    [areas] = outlines_of(canvas, [plane])
    outlines = [Outline(shapely.geometry.shape(feature(area, {})["geometry"]), "Tumor") for area in areas]
    known, added, erased = with_predictions_known(outlines, info)
    assert len(known) > 200 and all(outline.predicted for outline in known) and not added and not erased


NECROSIS = {"classification": {"name": "Necrosis"}}
CLASSES = ("Tumor", "Necrosis", "Fat")


@each_grid
def test_the_predictions_of_another_class_teach_nothing_unless_trusted(predict, grid):
    done = predict(grid, label="Necrosis")
    for outlines in ([(done.left, done.left_mark), (done.right, done.right_mark)], [(done.both, NECROSIS)]):
        assert (done.taught(*outlines) == UNKNOWN).all()
        implied = done.taught(*outlines, unlabeled="negative")
        assert overlap(implied, UNKNOWN, done.both)[0] == 1
        assert min(overlap(done.taught(*outlines, numbered=CLASSES, trust_predicted=True), 1, done.both)) == 1


@each_grid
def test_the_brush_adds_to_another_class_and_its_eraser_says_nothing(predict, grid):
    done, stroke = predict(grid, label="Necrosis"), brush((650, 400), (650, 200))
    edited = (done.right | stroke) - brush((650, 500), (650, 700))
    truth = done.taught((edited, done.right_mark), numbered=CLASSES)
    assert min(overlap(truth, 1, stroke - done.right)) > 0.95
    assert set(np.unique(truth)) == {1, UNKNOWN}


def test_merged_tumor_that_was_given_another_class_is_the_user_s(predict):
    done = predict("default")
    assert min(overlap(done.taught((done.both, NECROSIS), numbered=CLASSES), 1, done.both)) == 1
    done = predict("default", label="Necrosis")
    relabelled = done.left_mark | {"classification": {"name": "Fat"}}
    assert min(overlap(done.taught((done.left, relabelled), numbered=CLASSES), 2, done.left)) == 1
