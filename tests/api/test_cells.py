"""Scored nuclei as a table, and in the plot."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import gpuroi
from gpuroi.errors import UsageError
from tests.jobs.predict.test_ihc import CUTS, GRADES, drawn, nuclei, ramp
from tests.jobs.predicting import slide_at
from tests.labelled import without_a_cluster
from tests.slides.vendor_files import write_scn


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """One slide that was scanned in part, with a model and without, and one without a score."""
    folder = tmp_path_factory.mktemp("study")
    for name in ("007", "NA"):
        write_scn(folder / f"{name}.scn", drawn())
    options = {"output": folder / "out", "device": "cpu"}
    with pytest.MonkeyPatch.context() as monkeypatch:
        without_a_cluster(monkeypatch)
        gpuroi.predict(folder / "007.scn", ramp(("Tumor", "Stroma")), ihc="nuclear", dab_cuts=CUTS, **options)
        gpuroi.measure(folder / "NA.scn", ihc="nuclear", dab_cuts=np.array(CUTS), **options)
        gpuroi.measure(slide_at(folder / "plain.tif"), **options)
    return gpuroi.load_results(folder / "out")


def test_the_scored_rows_give_each_slides_counts(results):
    cells = results.cells()
    for result in results[:2]:
        own = cells[(cells["slide"] == result["slide"]) & cells["scored"]]
        assert np.bincount(own["grade"]).tolist() == [result["ihc"][name] for name in GRADES]
        assert set(own["class_name"]) == {result["ihc"]["inside"]}
        assert f"{result['ihc']['percent_positive']:.1f}% positive" in repr(result)
    assert set(cells["class_name"]) == {"Tumor", "Stroma", "Other", "Tissue"}
    assert cells.memory_usage(deep=True).sum() < 34 * len(cells)
    with pytest.raises(UsageError, match=r'^plain: it has no cells; .* ihc="nuclear"'):
        results.cells("plain")


def test_cells_lie_where_they_were_drawn_and_inside_their_class(results):
    cells = results.cells("007", outlines=True)
    assert cells[["x", "y"]].mean().tolist() == pytest.approx(np.mean(nuclei()[:2], axis=1) + 0.5, abs=0.5)
    assert np.hypot(cells.centroid.x - cells["x"], cells.centroid.y - cells["y"]).max() < 2
    left = results.outlines("007").query("class_name == 'Tumor'").total_bounds[0]
    assert ((cells["x"] > left) == cells["scored"]).all()


def test_the_plot_outlines_the_scored_cells_by_grade(results):
    ax = results.plot("007", ax=Figure().add_subplot())
    rings = {lines.get_label(): lines.get_segments() for lines in ax.collections}
    assert [len(rings[name]) for name in ("Negative", "1+", "2+", "3+")] == [
        results[0]["ihc"][n] for n in GRADES
    ]
    strong = results.cells("007").query("scored and grade == 3")
    assert np.mean(rings["3+"], axis=(0, 1)) == pytest.approx(strong[["x", "y"]].mean().tolist(), abs=1.5)
    assert len(results.plot("007", cells=False, ax=Figure().add_subplot()).collections) == 3


def test_a_cell_s_polygon_has_its_stated_area(results):
    cells = results.cells("NA", outlines=True)
    assert (cells.area * results["NA"]["mpp"] ** 2).tolist() == pytest.approx(
        cells["area_um2"].tolist(), 1e-3
    )
    assert cells.area.mean() == pytest.approx(np.pi * 9.5**2, rel=0.1)
