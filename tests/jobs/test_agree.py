"""`agree`: pairing a reader's rows with ours, reading what they wrote, the page, and fitting the cuts."""

import json
import shutil

import numpy as np
import pytest
import shapely

import gpuroi
from gpuroi.app.review_items import disagreements
from gpuroi.cli.main import main
from gpuroi.errors import InputError, UsageError
from gpuroi.jobs.agree.readings import Scale, read_values
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.results.result import read_result
from gpuroi.results.verdicts import basis_of, record_verdict
from gpuroi.runtime import dask_workers
from gpuroi.runtime.pool import in_this_process
from tests.drawn_nuclei import drawn_nuclei
from tests.jobs.predict.test_ihc import ramp
from tests.jobs.predicting import slide_at
from tests.results.made_up import core, graded, store

PERCENT, FRACTION, H_SCORE = ("percent_positive", 100), ("tumor_fraction", 1), ("h_score", 300)
CORES = {"A-1": ("007", 10), "A-2": ("007", 30), "A-3": ("012", 50), "B-1": ("P3", 70), "B-2": ("P4", 90)}


@pytest.fixture
def undrawn(monkeypatch):
    """Plots take most of a comparison's time."""

    def blank(scatter, differences, *_):
        scatter.parent.mkdir(exist_ok=True)
        scatter.touch()
        differences.touch()

    monkeypatch.setattr("gpuroi.results.report.plots.plot_agreement", blank)
    monkeypatch.setattr(dask_workers, "on_dask", lambda options, *_: in_this_process(options.device))


def store_array(folder, name="tma1", more=0, **fields):
    rows = [
        core(place, case, ihc=graded(100 - positive - more, positive + more), x=10 * positive)
        for place, (case, positive) in CORES.items()
    ]
    return store(folder, name, regions=[*rows, core("B-3", "P5", None)], ihc=graded(250, 250), **fields)


def compared(folder, text, ours="percent_positive", theirs="score", **options):
    (folder / "reader.csv").write_text(text, "utf-8")
    return gpuroi.agree(folder, folder / "reader.csv", ours=ours, theirs=theirs, **options)


def pairs(found):
    return {row["name"]: (row["ours"], row["theirs"]) for row in found["rows"]}


def reasons(found, side="theirs"):
    return {row["name"]: row["why"] for row in found["unpaired"][side]}


@pytest.mark.parametrize(
    ("scale", "cutoffs", "ours", "written", "expected"),
    [
        (PERCENT, (), 30.0, "12%|12,5|~12| 7 %|1E+1|０", [12, 12.5, 12, 7, 10, 0]),  # noqa: RUF001
        (PERCENT, (), 30.0, "<1%|≤ 5|10-20|10% – 20%|>90|5 to 10", [0.5, 2.5, 15, 15, 95, 7.5]),  # noqa: RUF001
        (PERCENT, (), 30.0, "30|40|2+|>20|20-10|Oct-20|n/a|120|-3|50+|nan|inf", [30, 40, *[None] * 10]),
        (PERCENT, (), 30.0, "0.2|0,35|1|40%|<0.1", [20, 35, 100, 40, 5]),
        (PERCENT, (), 0.6, "0.2|0.5|1", [0.2, 0.5, 1]),
        (PERCENT, (), 2.5, "1|2|3", [1, 2, 3]),
        (FRACTION, (), 0.3, "20|0.5|35%", [0.2, 0.005, 0.35]),
        (FRACTION, (), 0.3, "0.2|0.5|35%", [0.2, 0.5, 0.35]),
        (H_SCORE, (), 100.0, "120|30%|1,250", [120, None, 1.25]),
        (("allred", 8), (), 6, "5+3|2+1=3|7/8|0", [8, 3, 7, 0]),
        (("positive", None), (), 900, "1,234|1.234|1 234|12", [1234, 1234, 1234, 12]),
        (("tumor_area_mm2", None), (), 9.0, "1,234|3 mm²", [1.234, 3]),
        (("tumor_area_mm2", None), (), 9.0, "1,234|1,234.5|2.5", [1234, 1234.5, 2.5]),
        (PERCENT, (3, 20), 2.5, "1|2|3", [1, 2, 3]),
    ],
)
def test_measurements_are_read_by_the_stated_rules_or_not_at_all(scale, cutoffs, ours, written, expected):
    found = read_values(texts := written.split("|"), [ours] * len(texts), Scale(*scale, cutoffs), "score")
    assert [None if isinstance(value, str) else value for value in found.values] == expected
    assert not found.are_grades


@pytest.mark.parametrize(
    ("cutoffs", "written", "expected"),
    [
        ((1, 10, 50), "0|1+|2+|+++|2|moderate|99", [0, 1, 2, 3, 2, 2, None]),
        ((1, 10, 50), "-|+|++|", [0, 1, 2, None]),
        ((1, 10, 50), "-|0|1+|3+", [None, 0, 1, 3]),
        ((3, 20), "1|2|3", [0, 1, 2]),
        ((3, 20), "G1|Grade 2|2", [0, 1, 1]),
        ((20,), "Negative|pos|equivocal", [0, 1, None]),
        ((20,), "0|1|1", [0, 1, 1]),
        ((1, 50), "<1%|1-49%|≥50%|30-60|70", [0, 1, 2, None, 2]),
    ],
)
def test_grades_are_counted_from_zero(cutoffs, written, expected):
    found = read_values(texts := written.split("|"), [40.0] * len(texts), Scale(*PERCENT, cutoffs), "score")
    assert [None if isinstance(value, str) else value for value in found.values] == expected
    assert found.are_grades


@pytest.mark.parametrize(
    ("cutoffs", "written", "cause"),
    [
        ((), "0|1+|3+", "holds grades"),
        ((), "0|1|2|3", "holds grades"),
        ((), "neg|pos", "holds grades"),
        ((20,), "0|1|2|3", "holds grades"),
        ((3, 20), "1|2|2", "from 0 or from 1"),
    ],
)
def test_grades_are_never_taken_for_percentages(cutoffs, written, cause):
    with pytest.raises(UsageError, match=cause):
        read_values(texts := written.split("|"), [40.0] * len(texts), Scale(*PERCENT, cutoffs), "score")


def test_cases_are_pooled_without_rejected_cores_and_the_rest_is_named(tmp_path, undrawn, caplog):
    store_array(tmp_path)
    record_verdict(tmp_path, "tma1", "A-2", "rejected")
    text = "Study 4\n\nID;Patient No;Score\n1;7;12,5\n2;12.0;40-50\n3;p3;80%\n3;P3;80\n4;P5;1\n5;P9;3\n6;;4\n"
    found = compared(tmp_path, text)
    assert pairs(found) == {"P3": (70, 80), "012": (50, 45), "007": (10, 12.5)}
    assert (found["by"], found["pairs"], found["bias"]["estimate"], found["kappa"]) == ("case", 3, -2.5, None)
    assert list(pairs(found)) == ["P3", "012", "007"]
    assert reasons(found) == {
        "P5": "nothing used in the results",
        "P9": "not in the results",
        "": "its id is blank",
    }
    assert reasons(found, "ours") == {"P4": "not in the table"}
    assert "P9 (line 9: not in the results)" in caplog.text
    assert all(words in " ".join(found["notes"]) for words in ("7 on line 4 is our 007", "40-50 as 45"))
    assert json.loads((tmp_path / "agreement/percent_positive.json").read_text()) == found


@pytest.mark.parametrize(
    ("heading", "row", "options"),
    [
        ("TMA,Position", "TMA1.svs,{letter}{number}", {}),
        ("slide,row,col", "tma1,{row},{number}", {}),
        ("case,core", "{case},{letter}-0{number}", {"marker": "er"}),
        ("Block,Punch", "tma1,{letter}{number}", {"ids": ["Block", "Punch"]}),
    ],
)
def test_cores_are_found_however_they_are_named(tmp_path, undrawn, heading, row, options):
    store_array(tmp_path, marker="ER")
    store_array(tmp_path, "tma2", 5, marker="Ki-67" if options.get("marker") else "ER")
    record_verdict(tmp_path, "tma1", "B-2", "rejected")
    rows = (
        row.format(letter=name[0], row="_AB".index(name[0]), number=name[2], case=case) + f",{positive + 1}"
        for name, (case, positive) in CORES.items()
    )
    found = compared(tmp_path, "\n".join([f"{heading},score", *rows]), **options)
    assert pairs(found) == {f"tma1 {name}": (own, own + 1) for name, (_, own) in list(CORES.items())[:4]}
    assert list(reasons(found).values()) == ["rejected in the results"]
    assert (found["by"], found["patients"]) == ("core", 3)


def test_a_position_alone_is_not_paired_with_another_array_s(tmp_path, undrawn):
    store_array(tmp_path)
    with pytest.raises(UsageError, match="0 pair"):
        compared(tmp_path, "tma,core,score\ntma2,A1,10\ntma2,A2,20\ntma2,A3,30\n")
    text = "core,score\nA1,10\nA2,20\nA3,30\n"
    assert compared(tmp_path, text)["pairs"] == 3
    store_array(tmp_path, "tma2")
    with pytest.raises(UsageError, match="2 cores have this name"):
        compared(tmp_path, text)


def test_a_case_s_cores_are_averaged_but_two_readings_of_one_are_left_out(tmp_path, undrawn):
    store_array(tmp_path)
    text = "case,core,score\n007,A1,10\n007,A2,40\n012,A3,50\nP3,B1,70\nP4,B2,90\nP4,B2,20\n"
    found = compared(tmp_path, text, by="case")
    assert pairs(found) == {"007": (20, 25), "012": (50, 50), "P3": (70, 70)}
    assert reasons(found) == {"P4": "listed with different readings: 90; 20"}


def test_cores_that_the_reader_gave_to_other_cases_are_noted(tmp_path, undrawn):
    store_array(tmp_path)
    found = compared(tmp_path, "tma,core,case,score\ntma1,A1,7,10\ntma1,A3,P3,50\ntma1,B1,012,70\n")
    assert found["notes"] == [
        "2 pair(s) have another case in the table: P3 on line 3 is our 012. Check the map or the list."
    ]


def test_markers_are_kept_apart(tmp_path, undrawn):
    store_array(tmp_path, "a", marker="ER")
    store_array(tmp_path, "b", 5, marker="Ki-67")
    wide = "case,ER,Ki67 (%),HER2\n012,51,52,53\nP3,71,72,73\nP4,91,92,93\n"
    assert pairs(compared(tmp_path, wide, theirs="ER"))["P3"] == (70, 71)
    assert pairs(compared(tmp_path, wide, theirs="ki67"))["P3"] == (75, 72)
    with pytest.raises(UsageError, match="the markers ER, Ki-67; choose one with marker="):
        compared(tmp_path, wide, theirs="HER2")
    rows = (
        f"{case},{marker},{score}"
        for marker, score in (("ER", 11), ("KI67", 22))
        for case in (12, "P3", "P4")
    )
    assert pairs(compared(tmp_path, "\n".join(["case,marker,score", *rows]), marker="ki67"))["P3"] == (75, 22)


def test_only_the_columns_that_are_compared_need_headings_of_their_own(tmp_path, undrawn):
    store_array(tmp_path)
    text = "case,ER,Note,ER %,Note\n012,neg,,1,\nP3,pos,,2,\nP4,pos,fold,3,\n"
    assert pairs(compared(tmp_path, text, theirs="er %"))["P3"] == (70, 2)
    assert compared(tmp_path, text, theirs="ER", cutoffs=60)["confusion"] == [[1, 0], [0, 2]]
    with pytest.raises(UsageError, match="occurs twice"):
        compared(tmp_path, "case,score,score\nP3,1,2\n")


def test_a_slide_counts_without_its_rejected_regions(tmp_path, undrawn):
    store(tmp_path, "a", 2, 1, regions=[core("left", tumor=0.9), core("right", tumor=0.1, x=5)])
    store(tmp_path, "b", 10, 2)
    store(tmp_path, "c", 10, 3)
    store(tmp_path, "d", error="broken")
    record_verdict(tmp_path, "a", "right", "rejected")
    found = compared(tmp_path, "file,score\na.svs,80\nB,20\nc,30\nd,40", "tumor_fraction")
    assert pairs(found) == {"a": (0.9, 0.8), "b": (0.2, 0.2), "c": (0.3, 0.3)}
    assert reasons(found) == {"d": "failed in the results"}


def test_a_clinical_cut_or_grades_give_kappa_and_the_confusion_table(tmp_path, undrawn):
    store_array(tmp_path)
    for readings in ("5,25,45,65,95", "low,low,low,high,high"):
        text = "\n".join(map(",".join, zip(["core", *CORES], ["score", *readings.split(",")], strict=True)))
        found = compared(tmp_path, text, cutoffs=50)
        assert (found["grades"], found["confusion"]) == (["<50", "≥50"], [[2, 1], [0, 2]])
        assert found["kappa"]["estimate"] == pytest.approx((0.8 - 0.48) / 0.52, abs=1e-6)
        assert found["bias"]["estimate"] == (0.2 if found["in_grades"] else 3)
    found = compared(tmp_path, "core,score\nA1,3\nA2,5\nA3,5\nB1,6\n", "allred")
    assert (found["grades"], found["same_grade"]["estimate"]) == (["3", "4", "5", "6"], 0.75)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("case,ER\nP3,1", {}, "its columns are case, ER, and not score; give theirs="),
        ("who,score\nP3,1", {}, "name the one with the cases, cores or slides in ids="),
        ("case,score\n", {}, "no rows"),
        ("", {}, "it is empty"),
        ("case,score\nP3,1", {"by": "slide"}, "no column names each slide"),
        ("case,score\nP3,1", {"ours": "flags"}, "give ours= one of .*h_score"),
        ("case,score\nP3,70\nP4,?\n12,", {}, r"1 pair.*'\?' is not a number.*it has no reading"),
        ("case,score\n1.2E+11,1", {}, "mangled"),
        ("case,score\nP3,1", {"ours": "tumor_fraction", "cutoffs": 20}, "runs from 0 to 1"),
        ("case,score\nP3,1", {"cutoffs": (20, 10)}, "rising"),
        ("case,score\nP3,70\nP4,90\n12,50", {"fit_cuts": True}, "5 patients"),
    ],
)
def test_what_cannot_be_compared_has_a_cause_and_no_file(tmp_path, text, options, cause):
    store_array(tmp_path)
    with pytest.raises(UsageError, match=cause):
        compared(tmp_path, text, **options)
    assert not (tmp_path / "agreement").exists()


def test_the_page_stands_alone_shows_text_as_text_and_holds_no_folder(tmp_path, capsys):
    (folder := tmp_path / "Jane Roe").mkdir()
    for name, tumor in (("a", 2), ("<b onclick=x>", 5), ("c", 9), ("d", 1)):
        store(folder, name, tumor=tumor)
    rows = r"D:\Jane Roe\a.svs,10|<b onclick=x>,20|c,40|/scans/Jane Roe/e.svs,5|d,see D:\Jane Roe\f.svs"
    (table := folder / "reader.csv").write_text("path,<i>$x$\n" + rows.replace("|", "\n"))
    arguments = ["agree", str(folder), str(table), "--ours", "tumor_fraction", "--theirs", "<i>$x$"]
    assert main(arguments) == 0
    assert "by slide: 3 pairs" in capsys.readouterr().out
    page, stored = (folder / f"agreement/tumor_fraction.{suffix}" for suffix in ("html", "json"))
    text = page.read_text("utf-8")
    assert "Roe" not in text + stored.read_text() and "e.svs" in text
    assert "&lt;b onclick=x&gt;" in text and "<b onclick" not in text and "<i>$" not in text
    assert text.count("<img") == text.count('<img src="data:image/png;base64,iVBOR') == 2

    page.write_text("my notes")
    assert main(arguments) == 0
    assert page.read_text("utf-8") == text
    assert page.with_name("tumor_fraction.kept-1.html").read_text() == "my notes"


def test_review_knows_a_case_s_disagreement_for_its_cores_until_they_are_measured_anew(tmp_path, undrawn):
    def sizes(result):
        return [disagreements(tmp_path).get(basis_of(result, row), {}).get("size") for row in result.regions]

    result = store_array(tmp_path)
    compared(tmp_path, "case,score\n007,50\n012,49\nP3,75\n")
    assert sizes(result) == [30, 30, 1, 5, None, None]
    assert sizes(store_array(tmp_path, more=1)) == [None] * 6


@pytest.mark.parametrize(
    ("mode", "column", "cuts"),
    [
        ("nuclear", "percent_positive", (0.33, 0.4, 0.6)),
        ("nuclear", "h_score", (0.3, 0.55, 0.75)),
        ("area", "positive_area_fraction", (0.33, 0.4, 0.6)),
    ],
)
def test_the_reader_s_cuts_are_found_without_the_slide(tmp_path, undrawn, mode, column, cuts):
    """The reader is a run with other cuts, who misreads one region."""
    fields = [drawn_nuclei(160, at, np.linspace(0, 0.45 + at / 14, 40)).rgb for at in range(8)]
    slide = slide_at(tmp_path / "a.tif", mpp=0.5, rgb=np.hstack(fields))
    boxes = [
        (shapely.box(160 * at, 0, 160 * at + 160, 160), qupath_properties(None, f"r {at}")) for at in range(8)
    ]
    write_geojson(outlines := tmp_path / "a.geojson", boxes)

    def scores(folder, **options):
        options |= {"ihc": mode, "regions": outlines, "device": "cpu", "threshold": 0.04}
        [result] = gpuroi.predict(slide, ramp(), tmp_path / folder, **options)
        return np.array([row["ihc"][column] for row in result["regions"]])

    theirs = scores("reader", dab_cuts=cuts)
    shutil.copytree(tmp_path / "reader", folder := tmp_path / "ours")
    ours = scores("ours", dab_cuts=(0.15, 0.4, 0.6))
    table = "region,score\n" + "\n".join(f"r {at},{own * (at < 7)}" for at, own in enumerate(theirs))
    slide.rename(tmp_path / "away")
    found = compared(folder, table, column, fit_cuts=True)
    held_out = np.array([row["held_out"] for row in sorted(found["rows"], key=lambda row: row["name"])])
    assert (
        found["fitted"]["is_closer"] and np.abs(held_out - theirs).mean() < np.abs(ours - theirs).mean() / 4
    )
    assert found["fitted"]["dab_cuts"] == pytest.approx(cuts, abs=0.05)

    cutoff = float(np.median(theirs))
    grades = "\n".join(f"r {at},{'high' if own >= cutoff else 'low'}" for at, own in enumerate(theirs))
    graded = compared(folder, "region,score\n" + grades, column, fit_cuts=True, cutoffs=cutoff)
    assert graded["fitted"]["same_grade"]["estimate"] > graded["same_grade"]["estimate"]

    write_geojson(outlines, boxes[:-1])
    with pytest.raises(InputError, match="a r 7: its outlines have changed"):
        compared(folder, table, column, fit_cuts=True)
    assert read_result(folder / "a").ihc["cuts"] == [0.15, 0.4, 0.6]


def test_no_patient_s_own_reading_shapes_the_cuts_that_score_them(tmp_path, undrawn):
    rows = ["path,patient"]
    for at in range(10):
        slide_at(tmp_path / f"{at}.tif", mpp=0.5, rgb=drawn_nuclei(160, at, np.linspace(0, 0.8, 40)).rgb)
        rows.append(f"{at}.tif,P{at // 2}")
    (tmp_path / "list.csv").write_text("\n".join(rows))
    gpuroi.measure(tmp_path / "list.csv", tmp_path / "out", ihc="nuclear", device="cpu")

    def held_out(first):
        readings = [*[first] * 2, *range(20, 100, 10)]
        table = "slide,score\n" + "\n".join(f"{at},{own}" for at, own in enumerate(readings))
        found = compared(tmp_path / "out", table, fit_cuts=True)
        return [row["held_out"] for row in sorted(found["rows"], key=lambda row: row["name"])]

    low, high = held_out(5), held_out(95)
    assert low[:2] == high[:2] and sum(low[2:]) < sum(high[2:])
