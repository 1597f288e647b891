import io
import math

import numpy as np
import pytest
import shapely
from scipy import ndimage

from gpuroi.box import Box
from gpuroi.geometry.tracing import TracedBatch, along_pixels, joined, pixel_edges, spooled, trace


def regions_of(probability, boxes=None, level=128, scale=1.0, size=None):
    height, width = probability.shape
    tiles = [trace(probability[box.slices], level, box) for box in boxes or [Box(0, 0, width, height)]]
    if boxes:
        spool = io.BytesIO()
        tiles = [spooled(tile, spool) for tile in tiles]
    size = size or (math.ceil(width * scale), math.ceil(height * scale))
    edges = pixel_edges(width, scale, size[0]), pixel_edges(height, scale, size[1])
    return TracedBatch.together([along_pixels(batch, *edges) for batch in joined(tiles, width)])


def drawn(*rows):
    return np.array([[255 * (mark == "#") for mark in row] for row in rows], np.uint8)


def random_boxes(box, rng):
    if box.width < 2 or box.height < 2 or rng.random() < 0.15:
        return [box]
    if rng.random() < 0.5:
        cut = int(rng.integers(box.x0 + 1, box.x1))
        halves = box._replace(x1=cut), box._replace(x0=cut)
    else:
        cut = int(rng.integers(box.y0 + 1, box.y1))
        halves = box._replace(y1=cut), box._replace(y0=cut)
    return [part for half in halves for part in random_boxes(half, rng)]


def test_a_tumor_across_the_corner_of_four_tiles_is_one_rectangle():
    probability = np.zeros((8, 8), np.uint8)
    probability[2:6, 3:7] = 204
    regions = regions_of(probability, list(Box(0, 0, 8, 8).tiles(4)))
    assert [region.wkt for region in regions.polygons()] == ["POLYGON ((3 2, 7 2, 7 6, 3 6, 3 2))"]
    assert regions.means.tolist() == [0.8]


@pytest.mark.parametrize(
    ("rows", "holes"),
    [
        (["#.", ".#"], [0, 0]),
        (["###", "#.#", "##."], [1]),
        (["###", "#.#", ".##"], [1]),
        (["####", "#.##", "##.#", "####"], [2]),
        ([".#...", "####.", ".#.##"], [0]),
        (["#####", "#...#", "#.#.#", "#...#", "#####"], [1, 0]),
        (["..", ".."], []),
    ],
)
def test_diagonal_contacts_spurs_and_holes_at_the_edge_stay_valid_after_rounding(rows, holes):
    regions = regions_of(drawn(*rows), scale=0.5037).polygons()
    assert [len(region.interiors) for region in regions] == holes
    for region in regions:
        assert region.is_valid
        assert shapely.transform(region, lambda xy: xy.round(2)) == region


def test_a_last_pixel_that_barely_lies_on_the_slide_keeps_a_width():
    [region] = regions_of(drawn("..#"), scale=1.499, size=(3, 1)).polygons()
    assert region.is_valid
    assert region.bounds == (2.99, 0, 3, 1)


@pytest.mark.parametrize("seed", range(12))
def test_noise_gives_its_exact_components_under_any_tiling(seed):
    rng = np.random.default_rng(seed)
    probability = rng.integers(0, 256, rng.integers(1, 40, 2), np.uint8)
    level = int(rng.integers(40, 160))
    regions = regions_of(probability, level=level)
    labels, count = ndimage.label(probability >= level)
    y, x = np.indices(probability.shape) + 0.5
    assert len(regions) == count
    for label, region in enumerate(regions.polygons(), 1):
        assert region.is_valid
        assert np.array_equal(shapely.contains_xy(region, x, y), labels == label)
        assert regions.means[label - 1] == pytest.approx(probability[labels == label].mean() / 255)
    boxes = random_boxes(Box.of_shape(probability.shape), rng)
    tiled = regions_of(probability, [boxes[i] for i in rng.permutation(len(boxes))], level)
    assert list(tiled.polygons()) == list(regions.polygons())
    assert list(tiled.means) == list(regions.means)


@pytest.mark.parametrize("scale", [1, 0.5037, 3.112, 50_000.01])
def test_rings_agree_with_shapely(scale):
    batch = regions_of(np.random.default_rng(0).integers(0, 256, (30, 40), np.uint8), None, 90, scale)
    polygons, thinned = batch.polygons(), batch.thinned(4 * scale)
    assert batch.areas == pytest.approx(shapely.area(polygons))
    assert np.array_equal(batch.bounds, shapely.bounds(polygons))
    texts = [b'{"type":"Polygon","coordinates":[%b]}' % text for text in batch.coordinates((7, 2))]
    moved = shapely.transform(polygons, lambda xy: xy - (7, 2))
    assert shapely.equals_exact(shapely.from_geojson(texts), moved, 1e-6).all()
    assert len(thinned.xy) < len(batch.xy)
    assert shapely.hausdorff_distance(thinned.polygons(), polygons).max() <= 4 * scale
