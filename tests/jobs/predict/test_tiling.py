from pathlib import Path

import numpy as np
import pytest

from gpuroi.box import Box
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.predict.plan import Workload, tile_interiors
from gpuroi.slides.opening import SlideInfo
from gpuroi.tissue.mask import TissueMask
from tests.jobs.predicting import darkness_model

STEP = 32


def interiors_for(tissue, halo=400, tile_px=4096, workload=None):
    height, width = (side * STEP for side in tissue.shape)
    info = SlideInfo(Path("a.tif"), width, height, 1.0, (), "none")
    canvas = SlideCanvas(info, 1.0, TissueMask.of(tissue, width, height, STEP, 1))
    return tile_interiors(canvas, darkness_model(halo), tile_px, workload)


def with_tissue(*boxes, side=4096):
    tissue = np.zeros((side // STEP,) * 2, bool)
    for box in boxes:
        tissue[box.in_cells(STEP).slices] = True
    return tissue


def test_full_tiles_stay_whole():
    assert interiors_for(np.ones((128, 160), bool)) == [Box(0, 0, 4096, 4096), Box(4096, 0, 5120, 4096)]


def test_a_tile_shrinks_to_its_tissue_and_splits_where_that_pays():
    far = [Box(64, 128, 960, 1024), Box(3200, 3072, 3840, 3776)]
    assert interiors_for(with_tissue(*far)) == far
    near = [Box(0, 0, 1024, 1024), Box(1280, 0, 2048, 1024)]
    assert interiors_for(with_tissue(*near)) == [Box(0, 0, 2048, 1024)]


@pytest.mark.parametrize(
    ("workload", "count"),
    [(None, 16), (Workload(2, 0), 4), (Workload(16, 0), 16), (Workload(16, 10**10), 4)],
    ids=str,
)
def test_tiles_are_doubled_unless_that_leaves_workers_idle(workload, count):
    interiors = interiors_for(np.ones((448, 448), bool), workload=workload)
    assert len(interiors) == count and max(max(interior.shape) for interior in interiors) <= 8192
    assert sum(interior.area for interior in interiors) == (448 * STEP) ** 2


@pytest.mark.parametrize("workload", [None, Workload(1, 0), Workload(3, 0)], ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_interiors_hold_all_tissue_and_share_no_block(seed, workload):
    rng = np.random.default_rng(seed)
    tissue = rng.random((150, 170)) < 10 ** rng.uniform(-3.5, -2)
    covered, owners = np.zeros_like(tissue), np.zeros((19, 22), int)
    for interior in interiors_for(
        tissue, halo=int(rng.integers(400)), tile_px=256 * int(rng.integers(1, 17)), workload=workload
    ):
        assert interior.x0 % 64 == interior.y0 % 64 == 0
        covered[interior.in_cells(STEP).slices] = True
        owners[interior.in_cells(256).slices] += 1
    assert covered[tissue].all()
    assert owners.max() == 1
