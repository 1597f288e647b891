import pytest

from gpuroi.errors import UsageError
from gpuroi.tissue.tma.cases import read_tma_map

CASES = [["", "P1", "Müller"], ["007", "=1+1", "P4"]]


def read(tmp_path, contents):
    (tmp_path / "map.csv").write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return read_tma_map(tmp_path / "map.csv").tolist()


@pytest.mark.parametrize(
    "text",
    [
        ",P1,Müller\n007,=1+1,P4",
        "\ufeff;P1;Müller\r\n007;=1+1;P4\r\n;;\r\n",
        "\tP1\tMüller\n007\t=1+1\tP4\n",
        'sep=;\n"";" P1 ";"Müller"\n"007";"=1+1";"P4"\n',
        ",,,,\n,-,P1,Müller,\n,007,=1+1,P4,\n\n",
        "Empty,P1,Müller\n007,=1+1,P4\n",
        ",1,2,3\nA,,P1,Müller\nB,007,=1+1,P4\n",
        "TMA 7,,,\n,,,\nrow,A,B,C\n1,n/a,P1,Müller\n2,007,=1+1,P4\n",
        "Col 1,Col 2,Col 3\n,P1,Müller\n007,=1+1,P4\n",
        "A,,P1,Müller\nB,007,=1+1,P4\n",
        "Patient No,1,2,3\nA,,P1,Müller\nB,007,=1+1,P4\n",
        "Core,Patient No\nA-2,P1\nA-3,Müller\nB-1,007\nB-2,=1+1\nB-3,P4\n",
        "TMA 7\nPat-ID;Position\nP4;b03\nempty;A1\nP1;A2\nMüller;A3\n007;B1\n=1+1;B2\n",
        "Row,Column,patient_number\nA,2,P1\nA,3,Müller\nB,1,007\nB,2,=1+1\nB,3,P4\n",
        "row,col,case\n1,2,P1\n1,3,Müller\n2,1,007\n2,2,=1+1\n2,3,P4\n",
    ],
)
def test_ways_of_saving_one_map(tmp_path, text):
    assert read(tmp_path, text) == CASES


@pytest.mark.parametrize(
    "text", ["1,2,3\n4,5,6\n7,8,9", "1,4,7\n2,5,8\n3,6,9", "1,2,3\n1,2,3\n4,5,6", "A,B\nC,D"]
)
def test_cases_that_count_are_not_taken_for_labels(tmp_path, text):
    assert read(tmp_path, text) == [line.split(",") for line in text.split("\n")]


@pytest.mark.parametrize("letters", ["ABCDEFGHJK", "abcdefghik", "ABCDEFGHJKLMNP", "RPNMLKJHGFEDCBA"])
@pytest.mark.parametrize("is_turned", [False, True])
def test_labels_may_skip_letters_that_are_easily_misread(tmp_path, letters, is_turned):
    rows = [["", "1", "2", "3"], *([own, *(f"P{own}{n}" for n in range(3))] for own in letters)]
    rows = list(zip(*rows, strict=True)) if is_turned else rows
    assert read(tmp_path, "\n".join(map(",".join, rows))) == [list(row[1:]) for row in rows[1:]]


@pytest.mark.parametrize("form", ["TMA 7\nMay\n\n{}", "{}\n\nCut at 4 µm", "# Exported today\n{}"])
def test_titles_and_footnotes_are_not_cases(tmp_path, form):
    grid = "P1,P2,P3,P4\nP5,P6,P7,P8"
    assert read(tmp_path, form.format(grid)) == [line.split(",") for line in grid.split()]


def test_a_table_names_the_columns_that_are_not_used(tmp_path, caplog):
    (tmp_path / "map.csv").write_text("Core,Pat-ID,Grade\nA-1,P1,3\n")
    assert read_tma_map(tmp_path / "map.csv", aloud=True).tolist() == [["P1"]]
    assert "not used: grade" in caplog.text


def test_labels_may_skip_an_empty_column(tmp_path):
    assert read(tmp_path, ",1,,3\nA,P1,,P2\nB,P3,,P4\n") == [["P1", "", "P2"], ["P3", "", "P4"]]


def test_an_empty_inner_row_and_a_short_row_keep_their_place(tmp_path):
    assert read(tmp_path, "P1,P2\n\nP3\n") == [["P1", "P2"], ["", ""], ["P3", ""]]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("", "no case ids"),
        ("-,-\n,\n", "no case ids"),
        ("P1,1.23E+11\n", "mangled an id into 1.23E"),
        ("Müller,P2".encode("cp1252"), "UTF-8"),
        ("core,patient\nA-1,P1\nA1,P2\n", "line 3: the core A1 has two cases"),
        ("core,patient\n12,P1\n", "line 2: '12' is no core's position"),
        ("P1\n" * 501, "500 rows"),
    ],
)
def test_refusals_name_the_cause(tmp_path, contents, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, contents)
