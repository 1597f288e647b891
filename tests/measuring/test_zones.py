"""Foci, beds and margins of shapes whose answers are known. A pixel is a micron."""

import math

import numpy as np
import pytest
import shapely
from shapely import affinity

from gpuroi.geometry.raster import shares_covered
from gpuroi.geometry.tracing import TracedBatch
from gpuroi.measuring.base import Foci
from gpuroi.measuring.bed_outlines import GAP_UM
from gpuroi.measuring.foci import with_foci_of
from gpuroi.measuring.slide_zones import SlideZones

TISSUE = shapely.box(0, 0, 10_000, 10_000)


def within_a_percent(value):
    return pytest.approx(value, rel=0.01)


def disc(x, y, radius):
    return shapely.Point(x, y).buffer(radius, quad_segs=128)


def batch_of(polygons):
    return TracedBatch.of(shapely.get_parts(shapely.set_precision(list(polygons), 0.01)))


def zones_of(tumor, tissue=TISSUE, margin_um=None, batches=1, **further):
    """The beds, and each zone by its name."""
    outlines = {"Tumor": [batch_of(tumor[at::batches]) for at in range(batches)]}
    outlines |= {name: [batch_of(own)] for name, own in further.items()}
    found = SlideZones(outlines, tissue, None, 1.0, 2.0, margin_um)
    [zones] = found.measured([sum(batch.areas.sum() for batch in outlines["Tumor"])], [])
    return found.beds, zones


def areas_of(zones):
    return [zones[name].areas.tissue for name in ("center", "inner_margin", "outer_margin")]


def scattered(seed, count=150):
    rng = np.random.default_rng(seed)
    discs = (disc(*rng.uniform(1000, 7000, 2), rng.uniform(10, 150)).simplify(0.5) for _ in range(count))
    return list(shapely.get_parts(shapely.union_all(list(discs))))


@pytest.mark.parametrize(
    ("shape", "diameter"),
    [
        (disc(3000, 3000, 1000), 2000),
        (affinity.rotate(affinity.scale(disc(3000, 3000, 300), 5, 1), 33), 3000),
        (shapely.box(1000, 1000, 1300, 1400), 500),
        (shapely.box(0, 0, 3000, 4000) - shapely.box(100, 100, 3000, 4000), 5000),
    ],
)
def test_a_focus_is_as_long_as_its_furthest_points_are_apart(shape, diameter):
    assert with_foci_of(batch_of([shape]), 1.0, Foci()) == (1, pytest.approx(diameter, rel=1e-4))


def test_the_longest_focus_need_not_have_the_largest_area_and_a_speck_may_be_it():
    thread, speck = shapely.box(0, 5000, 3000, 5010), disc(100, 100, 20)
    assert with_foci_of(batch_of([disc(2000, 2000, 1000), thread, speck]), 1.0, Foci()) == (
        2,
        within_a_percent(3000),
    )
    assert with_foci_of(batch_of([speck]), 1.0, Foci()) == (0, within_a_percent(40))
    assert with_foci_of(batch_of([speck]), 2.0, Foci(3, 99.0)) == (4, 99.0)


@pytest.mark.parametrize("radius", [40, 150, 2000])
def test_a_round_tumor_is_its_own_bed(radius):
    [bed], zones = zones_of([disc(5003, 4007, radius)])
    assert bed.areas.tissue == zones["tumor_bed"].areas.tissue == within_a_percent(math.pi * radius**2)
    assert bed.areas.of("Tumor")["fraction"] == within_a_percent(1)


def test_nests_share_a_bed_whose_stroma_is_counted_and_a_far_focus_has_its_own():
    nests = [
        shapely.box(x, y, x + 200, y + 200) for x in range(1000, 4000, 400) for y in range(1000, 3000, 400)
    ]
    stroma = shapely.box(0, 0, 2500, 10_000) - shapely.union_all(nests)
    beds, zones = zones_of([*nests, disc(8000, 8000, 500), disc(8000, 2000, 20)], Stroma=[stroma])
    group, far = sorted((bed.areas for bed in beds), key=lambda areas: -areas.tissue)
    assert (group.tissue, group.classes["Tumor"]) == within_a_percent((3000 * 1800, 40 * 200**2))
    assert far.tissue == within_a_percent(math.pi * 500**2)
    in_the_beds = zones["tumor_bed"].areas.classes
    assert in_the_beds["Tumor"] == pytest.approx(40 * 200**2 + disc(0, 0, 500).area, rel=1e-5)
    assert in_the_beds["Stroma"] == within_a_percent(1500 * 1800 - 20 * 200**2)


def test_a_bed_takes_in_what_the_tumor_encloses_but_no_glass():
    ring, lumen = disc(5000, 5000, 3000) - disc(5000, 5000, 2500), disc(5000, 5000, 1000)
    [bed], zones = zones_of([ring], TISSUE - lumen, 500)
    assert bed.areas.tissue == within_a_percent(math.pi * (3000**2 - 1000**2))
    assert zones["inner_margin"].areas.tissue == within_a_percent(ring.area)


@pytest.mark.parametrize(("gap", "count"), [(GAP_UM - 75, 1), (GAP_UM + 75, 2)])
def test_foci_are_grouped_by_the_gap_between_them(gap, count):
    beds, _ = zones_of([shapely.box(1000, 1000, 2000, 3000), shapely.box(2000 + gap, 1000, 4000, 3000)])
    assert len(beds) == count


@pytest.mark.parametrize("width", [50, 500, 1000])
def test_the_bands_of_a_disc_are_rings(width):
    _, zones = zones_of([disc(5000, 5000, 2000)], margin_um=width)
    radii = np.array([0, 2000 - width, 2000, 2000 + width])
    assert areas_of(zones) == within_a_percent(math.pi * np.diff(radii**2))
    assert zones["inner_margin"].areas.of("Tumor")["fraction"] == within_a_percent(1)
    assert zones["outer_margin"].areas.of("Tumor")["fraction"] < 0.001


def test_a_small_bed_is_all_margin():
    _, zones = zones_of([disc(5000, 5000, 300)], margin_um=500)
    assert areas_of(zones) == within_a_percent([0, math.pi * 300**2, math.pi * (800**2 - 300**2)])


@pytest.mark.parametrize("rim", [0, 30])
def test_no_band_runs_along_glass_or_reaches_over_it(rim):
    """The tumor fills one end of a strip, but for a thin rim. Another strip lies just beside it."""
    strips = shapely.MultiPolygon([shapely.box(0, 0, 8000, 3000), shapely.box(0, 3100, 8000, 5000)])
    _, zones = zones_of([shapely.box(rim, rim, 4000, 3000 - rim)], strips, 500)
    height = 3000 - 2 * rim
    assert areas_of(zones) == within_a_percent([(3500 - rim) * height, 500 * height, 500 * 3000])


def test_a_band_stops_at_the_tissue_s_edge_and_tumor_without_a_border_has_none():
    _, zones = zones_of([disc(5000, 5000, 2000)], disc(5000, 5000, 2200), 500)
    assert zones["outer_margin"].areas.tissue == within_a_percent(math.pi * (2200**2 - 2000**2))
    _, zones = zones_of([whole := disc(5000, 5000, 2000)], whole, 500)
    assert areas_of(zones) == within_a_percent([whole.area, 0, 0])


def test_a_focus_at_a_corner_where_two_pieces_meet_belongs_to_one():
    pieces = [shapely.box(0, 0, 1000, 1000), shapely.box(1000, 1000, 3000, 3000)]
    for tumor in ([shapely.box(1000, 1000, 1500, 1500)], [shapely.box(1000, 1000, 1500, 1500), pieces[0]]):
        for tissue in map(shapely.MultiPolygon, (pieces, pieces[::-1])):
            beds, _ = zones_of(tumor, tissue, 200)
            assert [bed.areas.of("Tumor")["fraction"] for bed in beds] == within_a_percent([1] * len(tumor))


def test_specks_alone_have_no_bed():
    beds, zones = zones_of([disc(500, 500, 20)], margin_um=500)
    assert not beds and all(zone.areas.tissue == zone.areas.classes["Tumor"] == 0 for zone in zones.values())


@pytest.mark.parametrize("seed", range(4))
def test_any_tumor_lies_in_beds_whose_zones_fit_together_in_any_batches(seed):
    tissue = disc(4000, 4000, 3500) - shapely.box(3900, 0, 4050, 5000) - disc(2500, 5000, 400)
    tumor = list(shapely.get_parts(shapely.intersection(scattered(seed), tissue)))
    tumor = [own for own in tumor if not own.is_empty]
    beds, zones = zones_of(tumor, tissue, 300)
    bed, center, inner, outer = (zone.outline for zone in zones.values())
    assert shapely.is_valid([bed, center, inner, outer]).all()
    assert all((own - bed).area < 0.05 * own.area for own in tumor if own.area > 2500)
    assert (center | inner).symmetric_difference(bed).area < 1 and (center & inner).area < 1
    assert (outer & bed).area < 1 and ((outer | bed) - tissue).area < 1
    exact = [sum((own & zone.outline).area for own in tumor) for zone in zones.values()]
    assert [zone.areas.classes["Tumor"] for zone in zones.values()] == pytest.approx(exact, 0.01, 1500)
    assert sum(own.areas.classes["Tumor"] for own in beds) == within_a_percent(exact[0])
    assert areas_of(zones_of(tumor, tissue, 300, batches=3)[1]) == pytest.approx(areas_of(zones), rel=1e-3)


def test_shares_are_counted_without_drawing():
    areas = [shapely.box(0, 0, 100, 100), disc(300, 300, 80), shapely.MultiPolygon()]
    batches = [[shapely.box(50, -20, 300, 40)], [shapely.box(300, 200, 400, 400)], []]
    assert shares_covered(areas, batches, 1) == pytest.approx([0.2, 0.5, 0])
