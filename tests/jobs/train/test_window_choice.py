from collections import Counter

import pytest
import shapely

from gpuroi.box import Box
from gpuroi.files.scratch import open_spool
from gpuroi.jobs.labelled.labelled_slides import WINDOW_PX, Window, choose_windows, window_limit
from gpuroi.labels.classes import OTHER, TUMOR
from gpuroi.labels.drawn import Shapes
from gpuroi.labels.slide_labels import SlideLabels
from gpuroi.settings.run import TrainingOptions

SLIDE = Box(0, 0, 40, 40).scaled(WINDOW_PX)


def labels_of(*layers):
    return SlideLabels("slide", SLIDE.width, SLIDE.height, "negative", "", layers, {}, Counter(), 0)


def windows_with(tumor):
    return [Window(core, not core.clipped(tumor).is_empty, core.y0 > 0) for core in SLIDE.tiles(WINDOW_PX)]


def test_rare_tumor_gets_half_of_the_windows_and_weights_restore_its_share():
    tumor = Box(10, 10, 15, 15).scaled(WINDOW_PX)
    chosen = choose_windows(windows_with(tumor), labels_of(), 1, 16, seed=0)
    in_tumor = [weight for core, weight in chosen.items() if not core.clipped(tumor).is_empty]
    assert (len(chosen), len(in_tumor)) == (16, 8)
    assert (sum(chosen.values()), sum(in_tumor)) == pytest.approx((39 * 40, 25))
    assert all(core.y0 > 0 for core in chosen)


def test_a_correction_gets_its_window_whatever_else_is_drawn():
    cells = [shapely.Point(core.x0 + 9, core.y0 + 9).buffer(3) for core in SLIDE.tiles(WINDOW_PX)]
    correction = Shapes.of([shapely.box(39_000, 38_000, 39_050, 38_050)], [OTHER], ["Stroma"], 9000)
    labels = labels_of(Shapes.of(cells, [TUMOR] * len(cells), ["Tumor"] * len(cells), 1), correction)
    chosen = choose_windows(windows_with(SLIDE), labels, 1, 4, seed=0)
    assert chosen[Box(38, 37, 39, 38).scaled(WINDOW_PX)] == 1
    assert len(chosen) < 300


def test_many_slides_each_give_fewer_windows():
    assert [window_limit(TrainingOptions(), slides) for slides in (1, 200, 5000)] == [32, 10, 4]


def test_the_spool_gives_back_what_it_was_given():
    with open_spool() as spool:
        for item in ("a", {"b": 2}, None):
            spool.append(item)
            assert spool[0] == "a"
        assert list(spool) == ["a", {"b": 2}, None]
        assert list(spool.subset([2, 0])) == [None, "a"]
