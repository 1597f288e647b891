from pathlib import Path
from unittest import mock

import pytest
import shapely

import gpuroi
from gpuroi.cli.main import main
from gpuroi.jobs.demo import compiling
from gpuroi.jobs.demo.command import POSITIVE_SHARES, write_labelled_slide
from gpuroi.jobs.demo.synthetic import stained_image
from gpuroi.labels.formats import read_annotations
from gpuroi.ops.cpu import threads
from tests.jobs.predicting import files_of, summary_of
from tests.labelled import with_a_quick_default


def outlined(path):
    return shapely.union_all([outline.geometry for outline in read_annotations(path).outlines])


def test_a_model_from_one_patient_knows_more_of_the_same_tumor(tmp_path):
    """With the demo's own settings, whose wide windows leave few independent places."""
    for name, seed in (("taught", 1), ("new", 2)):
        write_labelled_slide(tmp_path / f"{name}.tif", *stained_image(768, 1024, seed))
    model = gpuroi.train(tmp_path / "taught.tif", backbone="none", restainings=0, device="cpu")
    [result] = gpuroi.predict(tmp_path / "new.tif", model, tmp_path / "out", device="cpu")
    assert result["untaught"]["share"] < 0.25 and not result["flags"]


def test_the_demo_finds_the_drawn_tumor_and_may_run_twice(tmp_path, capsys, monkeypatch):
    with_a_quick_default(monkeypatch)
    (tmp_path / "model.safetensors").write_text("the user's own")
    assert main(["demo", "-o", str(tmp_path), "--device", "cpu"]) == 0
    said, results = capsys.readouterr().err, tmp_path / "synthetic-results"
    assert "synthetic: " in said
    assert str(results / "report.html") in said
    for name in ("synthetic-section", "synthetic-tma"):
        assert str(results / name / "overlay.jpg") in said
        true, found = (
            outlined(tmp_path / f"synthetic-inputs/{name}.geojson"),
            outlined(results / name / "tumor.geojson"),
        )
        assert (true & found).area / (true | found).area > 0.85
    lost = summary_of(results, "cores.csv", "core")["B-3"]
    assert (lost["case"], lost["status"], lost["flags"]) == ("P04", "missing", "")
    cases = summary_of(results, "cases.csv", "case")
    scores = {case: float(row["percent_positive"]) / 100 for case, row in cases.items()}
    assert scores == pytest.approx(POSITIVE_SHARES, abs=0.06)  # The outlines take in some stroma cells.
    assert (cases["P04"]["cores_used"], cases["P04"]["cores_missing"]) == ("1", "1")
    assert [row["flags"] for row in summary_of(results).values()] == ["", ""]

    first = files_of(results)
    (tmp_path / "synthetic-inputs/synthetic-tma.csv").write_text("edited")
    assert main(["demo", "-o", str(tmp_path), "--device", "cpu"]) == 0
    assert files_of(results) == first
    assert [path.read_text() for path in tmp_path.rglob("*.kept-*")] == ["edited"]
    assert (tmp_path / "model.safetensors").read_text() == "the user's own"


def test_the_helpers_compile_the_kernel_whose_absence_starts_them():
    """A helper that fails says nothing."""
    for share in compiling.SHARES:
        share()
    assert any(Path(threads.load_numba.stats.cache_path).glob("connectivity.*"))


def test_helpers_start_only_for_an_empty_cache_and_end_with_a_failure(monkeypatch, tmp_path):
    threads.set_thread_count(2)
    monkeypatch.setattr(compiling, "load_numba", mock.Mock(stats=mock.Mock(cache_path=str(tmp_path))))
    monkeypatch.setattr(compiling, "ChildPython", started := mock.Mock())
    with pytest.raises(KeyboardInterrupt), compiling.compiling_meanwhile("cpu"):
        raise KeyboardInterrupt
    assert [call[0] for call in started.return_value.mock_calls] == ["start"] * 3 + ["close"] * 3
    started.reset_mock()
    (tmp_path / "connectivity._connect-1.nbi").touch()
    with compiling.compiling_meanwhile("cpu"):
        started.assert_not_called()
