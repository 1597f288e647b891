"""Smooth outlines, as `predict` makes them from a map: on the right side of every point, valid, and apart."""

from functools import reduce
from io import BytesIO
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from scipy import ndimage
from skimage.measure import find_contours

from gpuroi.box import Box
from gpuroi.files.scratch import Spool
from gpuroi.geometry import tracing
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.predict import outlining
from gpuroi.jobs.predict.outlining import TOLERANCE_PX, Outliner, at_points, called_classes, traced_classes
from gpuroi.labels.formats.signature import TUMOR_STAMP, Ringed, stamped
from gpuroi.tissue.mask import TISSUE, TissueMask
from tests.geometry.test_tracing import random_boxes

STEP = 4


def canvas_of(width, height, scale, tissue=None, tissue_step=16):
    shape = Box(0, 0, width, height).in_cells(tissue_step).shape
    mask = TissueMask.of(
        np.ones(shape, bool) if tissue is None else tissue(shape), width, height, tissue_step, 1
    )
    return SlideCanvas(SimpleNamespace(width=width, height=height), scale, mask)


def on_tissue(canvas, plane):
    grades, rows, columns = at_points(canvas.mask.over(canvas.extent, canvas.scale), STEP)
    return (plane * (grades == TISSUE)[np.ix_(rows, columns)]).astype(np.uint8)


def outlines_of(canvas, planes, level=128, boxes=None):
    """Each class's polygons, with their stamps."""
    boxes = boxes or [canvas.extent.in_cells(STEP)]
    tiles = [traced_classes([plane[box.slices] for plane in planes], level, box) for box in boxes]
    padded = [np.pad(plane, (0, 1)) for plane in planes]
    samplers = [lambda points, plane=plane: plane[points[..., 1], points[..., 0]] for plane in padded]
    outliner = Outliner(canvas, STEP, level, samplers, Spool(BytesIO(), []))
    return [
        [
            polygon
            for batch in outliner.batches(place, own)
            for polygon in stamped(batch, TUMOR_STAMP, outliner.pitch, may_be_cut=False).polygons()
        ]
        for place, own in enumerate(zip(*tiles, strict=True))
    ]


def noise(rng, shape, sigma):
    values = ndimage.gaussian_filter(rng.normal(size=shape), sigma)
    return (values / (values.std() or 1)).clip(-9, 9)


def drawn_case(seed):
    """A slide of any size and scale, with one to four classes of noise. Some hover at the threshold."""
    rng = np.random.default_rng(seed)
    scale = rng.choice([0.5, 0.5037, 1, 1.4139, 2.2, 4.353, 17])
    width, height = (max(1, int(side * scale)) for side in rng.integers(1, 160, 2))
    tissue = None if seed % 3 else lambda shape: noise(rng, shape, rng.uniform(0, 2)) > -0.8
    canvas = canvas_of(width, height, scale, tissue, int(rng.choice([1, 4, 16])))
    shape, sigma, level = (
        canvas.extent.in_cells(STEP).shape,
        rng.choice([0, 0.7, 2]),
        int(rng.integers(1, 256)),
    )
    first = np.rint(level + rng.choice([1, 40, 300]) * noise(rng, shape, sigma)).clip(0, 255)
    if seed % 4 == 0:
        first = rng.choice([0, level - 1, level, 255], shape)
    odds = np.exp([rng.choice([0.02, 3]) * noise(rng, shape, sigma) for _ in range(rng.integers(1, 5))])
    further = np.floor((255 - first) * odds / odds.sum(axis=0))[:-1]
    return canvas, [on_tissue(canvas, plane) for plane in (first, *further)], level, rng


def check_case(seed):
    canvas, planes, level, rng = drawn_case(seed)
    classes, slide = (
        outlines_of(canvas, planes, level),
        shapely.box(0, 0, canvas.info.width, canvas.info.height),
    )
    polygons = np.array([polygon for own in classes for polygon in own], object)
    assert shapely.is_valid(polygons).all() and shapely.covers(slide, polygons).all()
    first, second = shapely.STRtree(polygons).query(polygons, "intersects")
    assert (first == second).all(), "polygons touch"

    boxes = random_boxes(Box.of_shape(planes[0].shape), rng)
    assert outlines_of(canvas, planes, level, [boxes[at] for at in rng.permutation(len(boxes))]) == classes
    assert outlines_of(canvas, planes[:1], level) == classes[:1]


@pytest.mark.parametrize("first_seed", range(0, 240, 40))
def test_noise_gives_valid_polygons_that_keep_apart_under_any_tiling(first_seed):
    for seed in range(first_seed, first_seed + 40):
        check_case(seed)


def test_every_point_of_the_grid_lies_in_its_own_class(monkeypatch):
    monkeypatch.setattr(outlining, "LEAST_AREA_PX", 0)
    for seed in range(120):
        canvas, planes, level, _ = drawn_case(seed)
        called = called_classes(planes[0] >= level, planes)
        y, x = (np.indices(called.shape) + 0.5) * STEP * canvas.scale
        is_on_slide = (x < canvas.info.width - 0.05) & (y < canvas.info.height - 0.05)
        for place, own in enumerate(outlines_of(canvas, planes, level)):
            inside = shapely.contains_xy(shapely.MultiPolygon(own), x, y)
            assert np.array_equal(inside & is_on_slide, (called == place) & is_on_slide)


def test_the_size_of_a_batch_changes_nothing(monkeypatch):
    cases = [drawn_case(seed)[:3] for seed in range(20)]
    expected = [outlines_of(*case) for case in cases]
    monkeypatch.setattr(tracing, "BATCH_PIXELS", 30)
    assert [outlines_of(*case) for case in cases] == expected


@pytest.mark.parametrize("scale", [0.5, 2.2])
def test_it_keeps_close_to_marching_squares_with_far_fewer_vertices(scale):
    y, x = np.indices((200, 200)) - 100
    values = 128 + 80 * noise(np.random.default_rng(0), x.shape, 3) - 9 * (np.hypot(x, y) - 60).clip(0)
    plane = values.clip(0, 255).astype(np.uint8)
    [polygons] = outlines_of(canvas_of(int(800 * scale), int(800 * scale), scale), [plane])
    rings = [(ring[:, ::-1] + 0.5) * STEP * scale for ring in find_contours(plane, 127.5)]
    rings = [ring for ring in map(shapely.Polygon, rings) if ring.area > scale**2]
    expected, found = reduce(shapely.symmetric_difference, rings), shapely.MultiPolygon(polygons)
    assert found.area == pytest.approx(expected.area, rel=0.005)
    assert shapely.hausdorff_distance(found.boundary, expected.boundary) < 1.2 * TOLERANCE_PX * scale
    assert shapely.get_num_coordinates(found) < 0.6 * shapely.get_num_coordinates(expected)


@pytest.mark.parametrize("size", [(1, 1), (5, 300), (880, 881), (883, 889)])
@pytest.mark.parametrize("value", [128, 255])
def test_a_slide_that_is_all_tumor_is_its_own_rectangle(size, value):
    canvas = canvas_of(*size, 0.55)
    [[polygon]] = outlines_of(canvas, [np.full(canvas.extent.in_cells(STEP).shape, value, np.uint8)])
    assert polygon.equals(shapely.box(0, 0, *size))
    assert len(polygon.exterior.coords) <= 7


def test_an_outline_meets_the_border_squarely():
    plane = np.tile(np.array([255, 255, 191, 0, 0], np.uint8), (6, 1))
    [[polygon]] = outlines_of(canvas_of(20, 24, 1), [plane])
    assert polygon.equals(shapely.box(0, 0, 11.33, 24))


@pytest.mark.parametrize(("value", "level"), [(255, 20), (130, 128)])
@pytest.mark.parametrize("scale", [1, 2.2, 4.353])
def test_tumor_ends_with_the_tissue_whatever_its_probability(value, level, scale):
    canvas = canvas_of(1600, 1600, scale, lambda shape: np.hypot(*(np.indices(shape) - 50)) < 30)
    plane = on_tissue(canvas, np.full(canvas.extent.in_cells(STEP).shape, value))
    [[polygon]], tissue = outlines_of(canvas, [plane], level), canvas.mask.outline()
    assert polygon.area == pytest.approx(tissue.area, rel=0.005)
    assert shapely.hausdorff_distance(polygon.boundary, tissue.boundary) < STEP * scale


def test_classes_that_share_all_the_tissue_leave_next_to_none():
    rng, canvas = np.random.default_rng(0), canvas_of(2000, 2000, 2.2)
    odds = np.exp([3 * noise(rng, canvas.extent.in_cells(STEP).shape, 4) for _ in range(3)])
    first, second, _ = np.floor(255 * odds / odds.sum(axis=0)).astype(np.uint8)
    classes = [
        shapely.MultiPolygon(own) for own in outlines_of(canvas, [first, second, 255 - first - second])
    ]
    assert 0.997 < sum(own.area for own in classes) / 2000**2 < 1
    assert not any(one.intersects(other) for one, other in combinations(classes, 2))
    counts = shapely.get_num_coordinates(classes)
    assert counts.max() < 1.5 * counts[0]
    assert all(Ringed.of(polygon).is_stamped for own in classes for polygon in own.geoms)
