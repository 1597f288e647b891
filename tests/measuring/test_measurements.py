"""One entry among the measurements reaches every table and page."""

import pytest
import shapely

import gpuroi
from gpuroi.app.review_items import items_of
from gpuroi.labels.formats import qupath_properties, read_annotations, write_geojson
from gpuroi.measuring.base import Column, Measurement
from gpuroi.measuring.measurements import MEASUREMENTS
from gpuroi.results.result import is_unedited, read_results
from gpuroi.runtime.pool import in_this_process
from tests.jobs.predicting import MPP, blotched, darkness_model, result_in, slide_at, summary_of


class Border(Measurement):
    fields = ("border_mm",)
    columns = (Column("border_mm", "Border", ".3f", " mm", has_spread=True),)

    def compute(self, part):
        tumor = shapely.union_all([polygon for batch in part.polygons["Tumor"] for polygon in batch])
        inside = tumor & part.region.outline if part.region else tumor
        return {"border_mm": round(inside.length * part.areas.mpp / 1000, 6)}

    def pool(self, parts):
        return {"border_mm": sum(part["border_mm"] for part in parts)}


@pytest.fixture
def border(monkeypatch):
    monkeypatch.setattr("gpuroi.jobs.predict.command.open_workers", lambda *_, **__: in_this_process("cpu"))
    MEASUREMENTS.append(Border())
    yield
    MEASUREMENTS.pop()


def test_a_new_measurement_is_declared_in_one_place(tmp_path, border):
    slide_at(tmp_path / "a.tif", rgb=blotched(300, 400))
    boxes = {"A-1": shapely.box(0, 0, 190, 300), "A-2": shapely.box(210, 0, 400, 300)}
    cores = [(box, qupath_properties("Tissue", name=name)) for name, box in boxes.items()]
    write_geojson(tmp_path / "a.geojson", cores, (0, 0))
    (tmp_path / "list.csv").write_text("path,patient\na.tif,P1\n")
    out = tmp_path / "out"
    gpuroi.predict(tmp_path / "list.csv", darkness_model(), out, regions=tmp_path / "a.geojson", device="cpu")

    outlines = read_annotations(out / "a/tumor.geojson").outlines
    length = pytest.approx(sum(outline.geometry.length for outline in outlines) * MPP / 1000, rel=1e-3)
    stored = result_in(out / "a")
    of_cores = [row["border_mm"] for row in stored["regions"]]
    assert min(of_cores) > 0 and stored["border_mm"] == length and sum(of_cores) == length
    assert is_unedited(out / "a")
    for table, key, expected in (
        ("summary.csv", "slide", [stored["border_mm"]]),
        ("cases.csv", "case", [stored["border_mm"]]),
        ("cores.csv", "core", of_cores),
        ("a/regions.csv", "name", of_cores),
    ):
        assert [float(row["border_mm"]) for row in summary_of(out, table, key).values()] == expected
    assert float(summary_of(out, "cases.csv", "case")["P1"]["border_mm_max"]) == stored["border_mm"]
    assert (out / "report.html").read_text("utf-8").count("Border mm") == 3  # Slides, cores and cases.
    shown = [item.described()["values"]["Border"] for item in items_of(read_results(out))]
    assert shown == [stored["border_mm"], *of_cores]
    pytest.importorskip("pandas")
    assert gpuroi.load_results(out).cores()["border_mm"].tolist() == of_cores
