import numpy as np
import pytest
from PIL import Image

import gpuroi
from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.jobs.demo.synthetic import stained_image
from gpuroi.labels.classes import TUMOR
from gpuroi.labels.loading import ground_of, load_labels
from gpuroi.settings.labels import LabelRules
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.opening import open_slide
from tests.drawn import rectangle, write_features, write_pyramid, write_sparse
from tests.labelled import without_a_cluster
from tests.slides.vendor_files import write_scn

RGB = stained_image(512, 512)[0]


@pytest.fixture
def sparse(tmp_path):
    """Scanned from (384, 384) to (896, 896). Its GeoJSON starts at (0, 0)."""
    tiles = {
        (3 + x, 3 + y): RGB[Box(x, y, x + 1, y + 1).scaled(128).slices] for x in range(4) for y in range(4)
    }
    return write_sparse(tmp_path / "a.tif", 1024, 1024, tiles, mpp=1, tile=128)


@pytest.fixture
def leica(tmp_path):
    """Scanned from (300, 200), where its GeoJSON starts."""
    write_scn(tmp_path / "a.scn", RGB)
    return tmp_path / "a.scn"


def tumor_corner(path, *features, **rules):
    slide, labels = open_slide(path), write_features(path.with_suffix(".geojson"), *features)
    grounds = [ground_of(slide, slide.info.mpp)]
    (found,) = load_labels([SlideRef.of(path)], [slide.info], LabelRules(labels, **rules), grounds=grounds)
    return tuple(np.argwhere(found.read(slide.info.extent, 1) == TUMOR)[0][::-1])


@pytest.mark.parametrize("box", [(50, 50, 250, 250), (200, 300, 500, 500)])
def test_outlines_drawn_on_the_cropped_slide_are_refused_until_that_is_said(sparse, box):
    with pytest.raises(
        UsageError, match=r"a\.geojson: .* only with the bounds offset \(384, 384\).*origin scan"
    ):
        tumor_corner(sparse, rectangle("Tumor", *box))
    assert tumor_corner(sparse, rectangle("Tumor", *box), label_origin="scan") == (box[0] + 384, box[1] + 384)


def test_outlines_drawn_on_the_uncropped_slide_are_refused_until_that_is_said(leica):
    outline = rectangle("Tumor", 500, 450, 800, 700)
    with pytest.raises(UsageError, match=r"only without the bounds offset \(300, 200\).*origin image"):
        tumor_corner(leica, outline)
    assert tumor_corner(leica, outline, label_origin="image") == (500, 450)
    assert tumor_corner(leica, rectangle("Tumor", 20, 30, 300, 300)) == (320, 230)


@pytest.mark.parametrize("box", [(400, 400, 500, 500), (300, 300, 950, 950), (0, 0, 1024, 1024)])
def test_outlines_may_spill_over_and_other_classes_may_lie_on_glass(sparse, box):
    glass = rectangle("Background", 950, 10, 1000, 90)
    assert tumor_corner(sparse, rectangle("Tumor", *box), glass) == box[:2]


def test_tumor_on_unscanned_glass_is_refused(sparse):
    with pytest.raises(UsageError, match=r"outline at \(850, 100\) lies on unscanned glass of a\.tif"):
        tumor_corner(sparse, rectangle("Tumor", 600, 600, 800, 800), rectangle("Tumor", 800, 50, 900, 150))


def test_a_slide_that_was_scanned_all_over_is_not_surveyed(tmp_path):
    assert ground_of(open_slide(write_pyramid(tmp_path / "a.tif", RGB)), 0.5) is None


def test_a_dry_run_refuses_a_mask_of_the_cropped_slide(sparse, monkeypatch):
    without_a_cluster(monkeypatch)
    mask = np.zeros((512, 512), np.uint8)
    mask[20:200, 20:200] = 1
    Image.fromarray(mask).save(sparse.with_name("a_mask.png"))
    with pytest.raises(UsageError, match=r"a_mask\.png: most of its tumor lies on unscanned glass"):
        gpuroi.train(sparse, dry_run=True)
    Image.fromarray(np.roll(mask, (200, 200), (0, 1))).save(sparse.with_name("a_mask.png"))
    assert gpuroi.train(sparse, dry_run=True) is None
