import pytest
import shapely

import gpuroi
from gpuroi.errors import UsageError
from gpuroi.jobs.predict.command import earlier_calls, predict_again
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.models.model_file import model_bytes
from gpuroi.results.folder import kept_model
from gpuroi.results.result import read_results
from tests.jobs.predicting import (
    darkness_model,
    files_of,
    result_in,
    small_slide_at,
    summary_of,
    without_a_cluster,
)


@without_a_cluster()
def test_another_model_repeats_the_calls_of_a_folder_from_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("abcd"):
        small_slide_at(tmp_path / f"{name}.tif", seed)
    write_geojson(tmp_path / "r.geojson", [(shapely.box(0, 0, 99, 99), qupath_properties(None, "A-1"))])
    (tmp_path / "map.csv").write_text("P9\n")
    (tmp_path / "list.csv").write_text("path,patient,marker,mpp\na.tif,P1,ER,0.5\nb.tif,P1,,\n")
    regions = {"regions": "r.geojson", "tma_map": "map.csv", "threshold": 0.7}
    runs = {
        "list.csv": {"export": "asap,clam", "patch_size": 32, "min_area": 50},
        "c.tif": regions,
        "d.tif": regions,
    }
    other = darkness_model(3)
    vars(other)["threshold"] = 0.5
    for folder, model in {"out": darkness_model(), "fresh": other}.items():
        for slides, options in runs.items():
            gpuroi.predict(slides, model, folder, device="cpu", **options)

    monkeypatch.chdir(out := tmp_path / "out")
    predict_again(earlier_calls(out, read_results(out)), other, out, device="cpu")
    assert files_of(out) == files_of(tmp_path / "fresh")
    assert [row["threshold"] for row in summary_of(out).values()] == ["0.5", "0.5", "0.7", "0.7"]
    for model in (darkness_model(), other):
        assert kept_model(out, model.hash).read_bytes() == model_bytes(model)

    (tmp_path / "map.csv").unlink()
    with pytest.raises(UsageError, match=r"map\.csv: c was measured with it"):
        earlier_calls(out, read_results(out))


def test_slides_that_have_moved_are_found_by_their_contents(tmp_path):
    slide, out = small_slide_at(tmp_path / "a.tif", 0), tmp_path / "out"
    gpuroi.predict(slide, darkness_model(), out, device="cpu", marker="ER")
    moved = slide.rename(tmp_path / "b.tif")
    predict_again(earlier_calls(out, read_results(out), [moved]), darkness_model(3), out, device="cpu")
    assert list(summary_of(out)) == ["b"]
    assert [result_in(out / "b")[name] for name in ("marker", "model_hash")] == ["ER", darkness_model(3).hash]
