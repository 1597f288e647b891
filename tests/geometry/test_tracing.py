import io
import math

import numpy as np
import pytest
import shapely
from scipy import ndimage

from gpuroi.box import Box
from gpuroi.geometry.tracing import along_pixels, joined, pixel_edges, spooled, trace


def regions_of(probability, boxes=None, level=128, scale=1.0, size=None):
    height, width = probability.shape
    tiles = [trace(probability[box.slices], level, box) for box in boxes or [Box(0, 0, width, height)]]
    if boxes:
        spool = io.BytesIO()
        tiles = [spooled(tile, spool) for tile in tiles]
    size = size or (math.ceil(width * scale), math.ceil(height * scale))
    edges = pixel_edges(width, scale, size[0]), pixel_edges(height, scale, size[1])
    return [region for batch in joined(tiles, width) for region in along_pixels(batch, *edges)]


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
    [region] = regions_of(probability, list(Box(0, 0, 8, 8).tiles(4)))
    assert region.polygon().wkt == "POLYGON ((3 2, 7 2, 7 6, 3 6, 3 2))"
    assert region.mean_probability == 0.8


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
    regions = regions_of(drawn(*rows), scale=0.5037)
    assert [len(region.polygon().interiors) for region in regions] == holes
    for region in regions:
        assert region.polygon().is_valid
        assert shapely.transform(region.polygon(), lambda xy: xy.round(2)) == region.polygon()


def test_a_last_pixel_that_barely_lies_on_the_slide_keeps_a_width():
    [region] = regions_of(drawn("..#"), scale=1.499, size=(3, 1))
    assert region.polygon().is_valid
    assert region.polygon().bounds == (2.99, 0, 3, 1)


@pytest.mark.parametrize("seed", range(12))
def test_noise_gives_its_exact_components_under_any_tiling(seed):
    rng = np.random.default_rng(seed)
    probability = rng.integers(0, 256, rng.integers(1, 40, 2), np.uint8)
    level = int(rng.integers(40, 160))
    regions = regions_of(probability, level=level)
    labels, count = ndimage.label(probability >= level)
    y, x = np.indices(probability.shape) + 0.5
    assert len(regions) == count
    for label, region in enumerate(regions, 1):
        assert region.polygon().is_valid
        assert np.array_equal(shapely.contains_xy(region.polygon(), x, y), labels == label)
        assert region.mean_probability == pytest.approx(probability[labels == label].mean() / 255)
    boxes = random_boxes(Box.of_shape(probability.shape), rng)
    tiled = regions_of(probability, [boxes[i] for i in rng.permutation(len(boxes))], level)
    assert [(r.polygon(), r.mean_probability) for r in tiled] == [
        (r.polygon(), r.mean_probability) for r in regions
    ]


@pytest.mark.parametrize("scale", [1, 0.5037, 3.112, 50_000.01])
def test_rings_agree_with_shapely(scale):
    for rings in regions_of(np.random.default_rng(0).integers(0, 256, (30, 40), np.uint8), None, 90, scale):
        polygon = rings.polygon()
        assert (rings.area, rings.bounds) == (pytest.approx(polygon.area), polygon.bounds)
        moved = shapely.transform(polygon, lambda xy: xy - (7, 2))
        [text] = rings.as_batch().coordinates((7, 2))
        assert shapely.from_geojson(b'{"type":"Polygon","coordinates":[%b]}' % text).equals_exact(moved, 1e-6)
        [thinned] = rings.as_batch().thinned(4 * scale)
        assert len(thinned.xy) <= len(rings.xy)
        assert thinned.polygon().hausdorff_distance(polygon) <= 4 * scale
