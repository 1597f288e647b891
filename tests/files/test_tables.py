import pytest

from gpuroi.errors import UsageError
from gpuroi.files.tables import csv_bytes, read_grid, read_records
from gpuroi.settings import limits


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_grid_keeps_its_blanks(tmp_path, delimiter):
    text = '\ufeffa|"b, c"| d \r\n||\r\n|é|\r\n'.replace("|", delimiter)
    (tmp_path / "map.csv").write_bytes(text.encode())
    assert read_grid(tmp_path / "map.csv") == [["a", "b, c", "d"], ["", "", ""], ["", "é", ""]]


def test_the_header_may_lie_under_a_title(tmp_path):
    (tmp_path / "a.csv").write_text("Study 7, batch 2\n\nPath ;Patient ID\na,b.svs;7\n;\n")
    assert read_records(tmp_path / "a.csv", ["path"]) == [(4, {"path": "a,b.svs", "patient_id": "7"})]
    assert read_records(tmp_path / "a.csv", ["slide"]) is None


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("a.csv", b"path,mpp\na.svs,0,25\n", "line 2: more cells"),
        ("a.csv", b"path,Path\n", "twice"),
        ("a.csv", "path\né".encode("cp1252"), "UTF-8"),
        ("a.csv", "path\na".encode("utf-16"), "UTF-8"),
        ("a.xlsx", b"PK", "workbook"),
        ("a.csv", b"path\n" * 100, "at most"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, monkeypatch, name, contents, cause):
    monkeypatch.setattr(limits, "TABLE_BYTES", 100)
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(UsageError, match=cause):
        read_records(tmp_path / name, ["path"])


def test_formulas_stay_text_and_numbers_stay_numbers():
    rows = [{"a": "=1+1", "b": -2.5}, {"a": " @x", "b": None}, {"a": "a,b", "b": float("nan")}]
    assert csv_bytes(["a", "b"], rows).decode().splitlines() == ["a,b", "'=1+1,-2.5", "' @x,", '"a,b",']
