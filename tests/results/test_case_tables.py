import csv

import pytest

import gpuroi
from gpuroi.results.overview import write_overview
from gpuroi.results.result import Manifest
from gpuroi.results.verdicts import ACCEPTED, REJECTED, record_verdict
from gpuroi.runtime.pool import in_this_process
from tests.jobs.predicting import blotched, result_in, slide_at, summary_of
from tests.results.made_up import core, graded, store


def cases_of(folder):
    write_overview(folder)
    return summary_of(folder, "cases.csv", "case")


def cells(row, names):
    return [row[name] for name in names.split()]


def test_cores_are_pooled_by_cells_and_areas_and_not_by_their_scores(tmp_path):
    store(tmp_path, "one", regions=[core("A-1", "P1", 1.0, 0.9, ihc=graded(100, strong=900))])
    others = [
        core("A-2", "p1", 3.0, 0.3, ihc=graded(90, weak=10)),
        core("A-3", "P1", 1.0, 0.05, ihc=graded(5, 5)),
    ]
    store(tmp_path, "two", regions=others)
    [case] = cases_of(tmp_path).values()
    assert cells(case, "case cores_used tissue_area_mm2 tumor_area_mm2 tumor_fraction") == [
        "P1",
        "3",
        "5.0",
        "1.25",
        "0.25",
    ]
    assert cells(case, "positive negative weak strong allred") == ["915", "195", "15", "900", "8"]
    assert float(case["percent_positive"]) == pytest.approx(100 * 915 / 1110, abs=1e-3)
    assert (
        float(case["h_score"]) == float(case["tissue_h_score"]) == pytest.approx(100 * 2715 / 1110, abs=0.01)
    )
    assert cells(case, "percent_positive_min percent_positive_max tumor_fraction_min") == [
        "10.0",
        "90.0",
        "0.05",
    ]
    assert float(case["percent_positive_sd"]) == pytest.approx(40 * 2**0.5)
    assert case["pooled_from"] == "one A-1; two A-2; two A-3"
    assert summary_of(tmp_path, "cores.csv", "core")["A-2"]["percent_positive"] == "10.0"


def test_an_id_is_one_case_however_it_was_saved(tmp_path):
    for name, patient in zip("abcde", ("1003", "1003.0", "1\xa0003", "01003", "1003.1"), strict=True):
        store(tmp_path, name, patient=patient)
    assert {case: row["slides"] for case, row in cases_of(tmp_path).items()} == {
        "01003": "1",
        "1003": "3",
        "1003.1": "1",
    }


def test_cases_are_in_counting_order(tmp_path):
    store(tmp_path, "a", regions=[core("A-1", "P10"), core("A-2", "P2"), core("A-3", "liver")])
    assert list(cases_of(tmp_path)) == ["liver", "P2", "P10"]


def test_every_core_is_accounted_for(tmp_path):
    cores = [
        core("A-1", "P1", tumor=0.2, flags=["out of focus"]),
        core("A-2", "P1", tumor=0.4),
        core("A-3", "P1", tumor=1.0),
        core("A-4", "P1", tissue=None),
        core("B-1", "P1", 0.0, 0.0, status="no_tissue"),
        core("B-2", "=P2", tissue=None),
        core("B-3", None),
    ]
    store(tmp_path, "tma", regions=cores)
    record_verdict(tmp_path, "tma", "A-2", ACCEPTED)
    record_verdict(tmp_path, "tma", "A-3", REJECTED)
    lost, case = cases_of(tmp_path).values()
    counts = "cores cores_used cores_missing cores_rejected cores_flagged cores_accepted"
    assert cells(case, f"{counts} tumor_fraction flags") == [*"522111", "0.3", "out of focus"]
    assert cells(lost, f"case status {counts} tissue_area_mm2") == ["'=P2", "nothing_used", *"101000", ""]

    cores[2] = core("A-3", "P1", tumor=0.9) | {"x": 9000}
    store(tmp_path, "tma", regions=cores)
    store(tmp_path, "other", error="cut short", settings={"tma_map": "maps"})
    case = cases_of(tmp_path)["P1"]
    assert cells(case, "cores_used flags") == ["3", "out of focus; changed since rejected; a TMA failed"]


@pytest.mark.parametrize(
    "other", [{"model_hash": "beef"}, {"settings": {"threshold": 0.9}}, {"settings": {"dab_cuts": [1, 2, 3]}}]
)
def test_what_was_measured_differently_is_not_pooled(tmp_path, other):
    store(tmp_path, "a", patient="P1")
    store(tmp_path, "b", patient="P1", **other)
    assert cells(cases_of(tmp_path)["P1"], "status tumor_fraction") == ["not_comparable", ""]
    record_verdict(tmp_path, "b", None, REJECTED)
    assert cells(cases_of(tmp_path)["P1"], "status tumor_fraction slides_rejected") == ["ok", "0.05", "1"]


def test_serial_sections_and_too_few_cells_are_flagged(tmp_path):
    for marker in ("er", "ki67"):
        store(tmp_path, marker, regions=[core("A-1", "P1", ihc=graded(15), flags=["too few cells"])])
    assert cells(cases_of(tmp_path)["P1"], "percent_positive flags") == [
        "0.0",
        "same position on several slides",
    ]
    record_verdict(tmp_path, "er", None, REJECTED)
    assert cells(cases_of(tmp_path)["P1"], "percent_positive flags") == ["", "too few cells"]


def test_classes_and_area_scores_pool_too(tmp_path):
    for name, tumor, stroma, ihc in (
        ("a", 1, 3, graded(900, 100, mode="area")),
        ("b", 5, 1, graded(0, 0, 3000, mode="area")),
    ):
        classes = {
            "Tumor": {"area_mm2": tumor, "fraction": tumor / 20},
            "Stroma": {"area_mm2": stroma, "fraction": stroma / 20},
        }
        store(tmp_path, name, tumor=tumor, patient="P1", classes=classes, ihc=ihc)
    names = "stroma_fraction tumor_stroma_ratio positive_area_fraction positive_area_fraction_min"
    assert cells(cases_of(tmp_path)["P1"], names) == ["0.1", "0.6", "0.775", "0.1"]


def test_slides_without_a_pixel_size_are_weighted_by_their_pixels(tmp_path):
    for name, pixels, fraction in (("a", 100, 1.0), ("b", 300, 0.0)):
        unsized = {"tissue_area_mm2": None, "tumor_area_mm2": None, "tissue_area_px": pixels}
        store(tmp_path, name, patient="P1", tumor_fraction=fraction, **unsized)
    assert cells(cases_of(tmp_path)["P1"], "tumor_fraction tumor_area_mm2 flags") == [
        "0.25",
        "",
        "no pixel size",
    ]


@pytest.mark.parametrize(("tissue", "expected"), [(2.0, ["1", "0.2"]), (1.5, ["0", ""])])
def test_a_rejected_region_leaves_its_slide_s_sums_unless_it_overlaps(tmp_path, tissue, expected):
    store(tmp_path, "a", tissue, patient="P1", regions=[core("edge", tumor=0.8), core("middle", tumor=0.2)])
    record_verdict(tmp_path, "a", "edge", REJECTED)
    assert cells(cases_of(tmp_path)["P1"], "slides_used tumor_fraction") == expected


def test_a_list_s_patients_pool_whole_slides_without_a_model(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuroi.jobs.predict.command.open_workers", lambda *_, **__: in_this_process("cpu"))
    for seed, name in enumerate("abc"):
        slide_at(tmp_path / f"{name}.tif", rgb=blotched(200, 220, seed))
    (tmp_path / "cut.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:2000])
    rows = (
        "path,group,Patient ID\na.tif,treated,007\nb.tif,treated,007\nc.tif,treated,NA\ncut.tif,treated,007\n"
    )
    (tmp_path / "list.csv").write_text(rows)
    gpuroi.measure(tmp_path / "list.csv", out := tmp_path / "out", device="cpu")
    [case] = summary_of(out, "cases.csv", "case").values()
    assert cells(case, "case slides slides_used slides_missing tumor_fraction") == ["007", "3", "2", "1", ""]
    assert float(case["tissue_area_mm2"]) == pytest.approx(
        sum(result_in(out / n)["tissue_area_mm2"] for n in "ab")
    )

    (tmp_path / "list.csv").write_text(rows.replace("007", "1.23E+11"))
    with pytest.raises(gpuroi.errors.UsageError, match="line 2: the spreadsheet has mangled"):
        gpuroi.measure(tmp_path / "list.csv", out, device="cpu")


def rows_of(folder, name, columns):
    write_overview(folder)
    with (folder / name).open(encoding="utf-8", newline="") as file:
        return [cells(row, columns) for row in csv.DictReader(file)]


def scored_by(cuts, *counts, chosen=False, mode="nuclear"):
    settings = {"ihc": mode, "dab_cuts": cuts if chosen else []}
    return {"ihc": graded(*counts, mode=mode) | {"cuts": cuts}, "settings": settings}


def test_each_marker_has_its_own_row_and_may_have_its_own_model_and_cuts(tmp_path):
    store(tmp_path, "a", patient="P1", marker="ER", **scored_by([0.15, 0.4, 0.6], 0, 100))
    store(tmp_path, "b", patient="P1", marker="er ", **scored_by([0.2, 0.4, 0.6], 100))
    ki67 = scored_by([0.3, 0.5, 0.7], 90, 10, chosen=True)
    store(tmp_path, "c", patient="P1", marker="Ki-67", model_hash="beef", **ki67)
    store(tmp_path, "d", patient="P1", marker="Ki-67", error="cut short")
    assert rows_of(tmp_path, "cases.csv", "marker slides percent_positive dab_cuts flags") == [
        ["ER", "2", "50.0", "0.15,0.4,0.6; 0.2,0.4,0.6", ""],
        ["Ki-67", "2", "10.0", "0.3,0.5,0.7", ""],
    ]
    assert rows_of(tmp_path, "summary.csv", "marker dab_cuts flags")[2] == ["Ki-67", "0.3,0.5,0.7", ""]


def test_serial_tmas_are_kept_apart_by_their_markers(tmp_path):
    for marker, counts in (("ER", (0, 50)), ("PR", (50,))):
        regions = [core("A-1", "P1", ihc=graded(*counts))]
        store(tmp_path, marker, marker=marker, regions=regions, **scored_by([0.15, 0.4, 0.6], *counts))
    store(tmp_path, "PR-2", marker="PR", error="cut short", settings={"tma_map": "maps"})
    columns = "marker percent_positive dab_cuts flags"
    er, pr = ["ER", "100.0", "0.15,0.4,0.6"], ["PR", "0.0", "0.15,0.4,0.6"]
    assert rows_of(tmp_path, "cases.csv", columns) == [[*er, ""], [*pr, "a TMA failed"]]
    assert rows_of(tmp_path, "cores.csv", columns) == [[*er, ""], [*pr, ""], ["PR", "", "", ""]]


@pytest.mark.parametrize("other", [{"chosen": True}, {"mode": "area"}])
def test_other_cuts_or_modes_are_not_pooled_even_without_a_marker(tmp_path, other):
    store(tmp_path, "a", patient="P1", **scored_by([0.15, 0.4, 0.6], 900))
    store(tmp_path, "b", patient="P1", **scored_by([0.3, 0.4, 0.6], 900, **other))
    assert rows_of(tmp_path, "cases.csv", "status tumor_fraction dab_cuts") == [
        ["not_comparable", "", "0.15,0.4,0.6; 0.3,0.4,0.6"]
    ]


@pytest.mark.parametrize(
    ("part", "flag"),
    [(core("hot spot"), "only regions"), (core("A-1"), "only cores"), (core("A-1", "P1"), "only cores")],
)
def test_regions_and_cores_are_flagged_among_whole_slides_and_not_pooled_with_them(tmp_path, part, flag):
    store(tmp_path, "a", 1.0, patient="P1", regions=[part])
    store(tmp_path, "b", 1.0, patient="P2", regions=[core(part["name"])])
    assert rows_of(tmp_path, "summary.csv", "flags") == [[""], [""]]
    store(tmp_path, "c", 20.0, patient="P1")
    assert rows_of(tmp_path, "summary.csv", "flags") == [[flag], [flag], [""]]
    assert rows_of(tmp_path, "cases.csv", "status tissue_area_mm2 flags") == [
        ["not_comparable", "", flag],
        ["ok", "1.0", flag],
    ]
    assert "<strong>20.00</strong><small>mm², in 1 of" in (tmp_path / "report.html").read_text("utf-8")


def test_an_array_with_a_map_is_flagged_only_in_a_case_that_has_whole_slides_too(tmp_path):
    store(tmp_path, "tma", regions=[core("A-1", "P1"), core("A-2", "P2")])
    store(tmp_path, "whole", patient="P1")
    assert rows_of(tmp_path, "summary.csv", "flags") == [[""], [""]]
    assert rows_of(tmp_path, "cases.csv", "status flags") == [["not_comparable", "only cores"], ["ok", ""]]


def test_a_slide_under_two_names_counts_once(tmp_path):
    same = {"manifest": Manifest({"slide": "same"})}
    store(tmp_path, "a", patient="P1", error="cut short", **same)
    for name, patient in (("b", "P1"), ("c", "P1"), ("d", "P2")):
        store(tmp_path, name, patient=patient, **same)
    store(tmp_path, "e", 5.0, patient="P1")
    assert rows_of(tmp_path, "cases.csv", "slides tissue_area_mm2 pooled_from flags") == [
        ["2", "25.0", "b; e", "same slide under several names"],
        ["1", "20.0", "d", "same slide under several names"],
    ]


def test_a_tma_under_two_names_counts_once_and_a_rejection_of_either_holds(tmp_path):
    cores = [core("A-1", "P1", ihc=graded(30)), core("A-2", "P1", x=500, ihc=graded(0, 70))]
    for name in "ab":
        store(tmp_path, name, regions=cores, manifest=Manifest({"slide": "same"}))
    columns = "cores cores_rejected positive negative"
    assert rows_of(tmp_path, "cases.csv", columns) == [["2", "0", "70", "30"]]
    record_verdict(tmp_path, "b", "A-2", REJECTED)
    assert rows_of(tmp_path, "cases.csv", columns) == [["2", "1", "0", "30"]]
