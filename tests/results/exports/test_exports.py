from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import openslide
import pytest
import shapely

from gpuroi.errors import UsageError
from gpuroi.labels.formats import read_annotations
from gpuroi.labels.loading import load_labels
from gpuroi.results.exports import write_exports
from gpuroi.settings.labels import LabelRules
from gpuroi.settings.run import ExportOptions
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.opening import Level, SlideInfo
from tests.rasterized import rasterize


def disc(radius, x=700, y=600):
    return shapely.Point(x, y).buffer(radius)


RINGS = [
    disc(500).difference(disc(400)),
    disc(300).difference(disc(200)),
    disc(50),
    disc(20, 1050),
    disc(90, 9000),
]


def info_of(width=9300, height=1300, downsamples=(1, 4), **more):
    levels = tuple(Level(width // factor, height // factor, factor) for factor in downsamples)
    return SlideInfo(Path("a.svs"), width, height, None, levels, "", **more)


def exported(root, name, info, mpp, polygons, options):
    """With each polygon in a batch of its own, so that an island and its hole are in different ones."""
    write_exports(root / name, info, mpp, [[polygon] for polygon in polygons], options, "Tumor")
    return sorted(path for path in root.rglob("*") if path.is_file())


def coords_of(path):
    with h5py.File(path) as file:
        return file["coords"][:], dict(file["coords"].attrs)


@pytest.mark.parametrize("kind", ["asap", "mask"])
def test_outlines_with_holes_and_islands_come_back_as_labels_only_when_trusted(tmp_path, kind):
    info, slides = info_of(bounds_offset=(300, 200)), [SlideRef.of("a.svs")]
    (path,) = exported(tmp_path, "a", info, 0.5, RINGS, ExportOptions(kind))
    (labels,) = load_labels(slides, [info], LabelRules(path, trust_predicted=True))
    assert (labels.read(info.extent, 1) != rasterize(RINGS, info.extent, 1)).sum() < 20
    with pytest.raises(UsageError, match="--trust-predicted"):
        load_labels(slides, [info], LabelRules(path))


def test_asap_has_the_area_as_tumor_less_exclusions_and_declares_its_groups(tmp_path):
    (path,) = exported(tmp_path, "a", info_of(), None, RINGS, ExportOptions("asap"))
    classes, root = read_annotations(path).classes(), ElementTree.parse(path)
    area = classes["Tumor"]["area_px"] - classes["Exclusion"]["area_px"]
    assert area == pytest.approx(shapely.area(RINGS).sum(), rel=1e-5)
    assert {group.get("Name") for group in root.iter("Group")} == set(classes)
    for points in root.iter("Coordinates"):
        assert [int(point.get("Order")) for point in points] == list(range(len(points)))


def test_the_mask_is_a_pyramid_that_openslide_reads(tmp_path):
    (path,) = exported(tmp_path, "a", info_of(), 0.5, RINGS, ExportOptions("mask"))
    mask = openslide.OpenSlide(path)
    assert mask.level_dimensions == ((9300, 1300), (2325, 325), (582, 82), (146, 21))
    assert float(mask.properties["openslide.mpp-x"]) == 0.5
    level = np.asarray(mask.read_region((0, 0), 1, (2325, 325)))[..., 0]
    assert set(np.unique(level)) == {0, 255}
    assert (level > 0).sum() * 16 == pytest.approx(shapely.area(RINGS).sum(), rel=5e-3)


@pytest.mark.parametrize(
    ("mpp", "downsamples", "magnification", "clam_level", "clam_size"),
    [
        (0.5, (1, 4), 20, 0, 256),
        (0.5, (1, 4), 5, 1, 256),
        (0.25, (1, 4), 20, 0, 512),
        (0.2527, (1, 2, 4), 20, 1, 256),
        (0.778, (1,), 10, 0, 329),
    ],
)
def test_patches_cover_the_same_microns_on_every_scanner(
    tmp_path, mpp, downsamples, magnification, clam_level, clam_size
):
    side_um = 256 * 10 / magnification
    tumor = shapely.box(*np.array([1, 2, 3.4, 3]) * side_um / mpp)
    options = ExportOptions("clam,trident", patch_magnification=magnification)
    paths = exported(tmp_path, "a", info_of(9000, 9000, downsamples), mpp, [tumor], options)
    assert [str(path.relative_to(tmp_path)) for path in paths] == [
        "clam/patches/a.h5",
        f"trident/{magnification}x_256px_0px_overlap/patches/a_patches.h5",
    ]
    (corners, clam), (same_corners, trident) = map(coords_of, paths)
    side = trident["patch_size_level0"]
    assert side * mpp == pytest.approx(side_um, rel=0.02)
    assert side == round(
        trident["patch_size"] * trident["level0_magnification"] / trident["target_magnification"]
    )
    assert (clam["patch_level"], clam["patch_size"]) == (clam_level, clam_size)
    assert corners.dtype == np.int64 and corners.tolist() == same_corners.tolist() == [
        [side, 2 * side],
        [2 * side, 2 * side],
    ]


def test_the_least_tumor_share_picks_the_patches(tmp_path):
    for share, count in ((0, 6), (0.3, 4), (0.5, 2), (1, 2)):
        options = ExportOptions("clam", patch_size=100, patch_min_tumor=share)
        (path,) = exported(tmp_path, "a", info_of(), 0.5, [shapely.box(90, 100, 240, 300)], options)
        assert len(coords_of(path)[0]) == count


def test_clam_stays_on_level_0_where_openslide_sees_no_other(tmp_path):
    options = ExportOptions("clam", patch_magnification=5)
    (path,) = exported(tmp_path, "a", info_of(openslide_levels=False), 0.5, RINGS, options)
    assert [coords_of(path)[1][key] for key in ("patch_level", "patch_size")] == [0, 1024]


def test_a_slide_without_tumor_has_empty_exports_and_patches_need_a_pixel_size(tmp_path):
    options = ExportOptions("asap,mask,clam,trident")
    asap, _, clam, trident = exported(tmp_path, "a", info_of(), 0.5, [], options)
    assert not read_annotations(asap).outlines
    assert coords_of(clam)[0].shape == coords_of(trident)[0].shape == (0, 2)
    with pytest.raises(UsageError, match="--mpp"):
        ExportOptions("clam").check_pixel_size(None)
