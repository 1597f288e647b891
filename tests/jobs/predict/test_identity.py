"""Slides are known by their contents, and a folder follows what becomes of their names and lists."""

import json
import os
import shutil
import zipfile

import pytest
import shapely

import gpuroi
from gpuroi.cli.main import main
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.results.verdicts import REJECTED, record_verdict
from gpuroi.slides.parts import fingerprint
from tests.jobs.predicting import (
    darkness_model,
    files_of,
    result_in,
    small_slide_at,
    summary_of,
    without_a_cluster,
)

UNABLE = darkness_model(most_pixels=0)
"""Has the usual model's hash, and fails on any tile."""


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("ab"):
        small_slide_at(tmp_path / f"{name}.tif", seed)
    with without_a_cluster():
        yield tmp_path


@pytest.fixture
def out(study):
    return study / "out"


def run(*rows, model=None, listing="list.csv", header="path,patient", into="out", **options):
    with open(listing, "w") as file:  # noqa: PTH123
        file.write("\n".join([header, *rows]))
    return gpuroi.predict(listing, model or darkness_model(), into, device="cpu", **options)


def slides_in(out):
    return {name: (row["status"], row["patient"]) for name, row in summary_of(out).items()}


def counts_in(out):
    cases = summary_of(out, "cases.csv", "case")
    return {case: (int(row["slides_used"]), int(row["slides"])) for case, row in cases.items()}


@pytest.mark.parametrize("new_name", ["c.tif", "A.tif", "elsewhere/c.tif"])
def test_a_renamed_slide_takes_its_result_its_verdict_and_the_users_files_along(study, out, new_name):
    options = {"export": "asap,clam", "patch_size": 32}
    run("a.tif,P1", "b.tif,P1", **options)
    record_verdict(out, "a", None, REJECTED)
    (out / "a/notes.txt").write_text("folded")
    (out / "a/tumor.geojson").write_text("corrected")
    os.renames("a.tif", new_name)
    rows, name = (f"{new_name},P1", "b.tif,P1"), (study / new_name).stem
    run(*rows, model=UNABLE, **options)
    run(*rows, into="fresh", **options)
    own = {f"{name}/notes.txt": b"folded", f"{name}/tumor.kept-1.geojson": b"corrected"}
    assert {file: data for file, data in files_of(out).items() if file[0] != "."} == files_of(
        study / "fresh"
    ) | own
    assert summary_of(out)[name]["review"] == "rejected"
    assert counts_in(out) == {"P1": (1, 2)}


def test_a_renamed_array_counts_once_and_its_rejected_core_stays_out(study, out):
    cores = [
        (shapely.box(x, 9, x + 70, 140), qupath_properties(None, f"A-{n}")) for n, x in ((1, 5), (2, 85))
    ]
    write_geojson(study / "cores.geojson", cores)
    (study / "map.csv").write_text("Core,Patient No\nA-1,P1\nA-2,P1\n")
    options = {"regions": "cores.geojson", "tma_map": "map.csv"}
    run("a.tif,", **options)
    record_verdict(out, "a", "A-2", REJECTED)
    os.renames("a.tif", "c.tif")
    run("c.tif,", model=UNABLE, **options)
    case = summary_of(out, "cases.csv", "case")["P1"]
    assert [case[name] for name in ("cores", "cores_rejected", "pooled_from")] == ["2", "1", "c A-1"]


@pytest.mark.parametrize("named", [["a.tif", "b.tif"], ["a.tif"]])
def test_swapped_slides_swap_their_results_and_patients(out, named):
    before = run("a.tif,P1", "b.tif,P2")
    for old, new in ("ac", "ba", "cb"):
        os.renames(f"{old}.tif", f"{new}.tif")
    gpuroi.predict(named, UNABLE, out, device="cpu")
    assert slides_in(out) == {"a": ("ok", "P2"), "b": ("ok", "P1")}
    assert [result_in(out / name)["tumor_area_px"] for name in "ba"] == [r["tumor_area_px"] for r in before]


def test_a_copy_counts_once_and_has_one_row_when_its_original_is_gone(study, out):
    run("a.tif,P1")
    shutil.copy("a.tif", "c.tif")
    run("c.tif,P1")
    assert (list(slides_in(out)), counts_in(out)["P1"][0]) == (["a", "c"], 1)
    (study / "a.tif").unlink()
    run("c.tif,P1", model=UNABLE)
    assert slides_in(out) == {"c": ("ok", "P1")}
    assert not (out / "a").exists()


def test_a_moved_slide_whose_patient_changes_too_may_later_be_scanned_again(study, out):
    run("a.tif,P1")
    os.renames("a.tif", "moved/a.tif")
    run("moved/a.tif,P2", model=UNABLE)
    small_slide_at(study / "moved/a.tif", 5)
    run("moved/a.tif,P2")
    assert slides_in(out) == {"a": ("ok", "P2")}


def test_a_dry_run_tells_of_a_rename_and_moves_nothing(out, caplog):
    caplog.set_level("INFO", "gpuroi")
    run("a.tif,P1")
    before = files_of(out)
    os.renames("a.tif", "c.tif")
    assert run("c.tif,P1", dry_run=True) == []
    assert "renamed from a" in caplog.text
    assert files_of(out) == before


def test_a_rename_does_not_take_the_result_of_another_slide(out):
    run("a.tif,P1", "b.tif,P2")
    before = files_of(out)
    os.renames("a.tif", "elsewhere/b.tif")
    assert "same name" in run("elsewhere/b.tif,P1")[0]["error"]
    assert files_of(out).items() > before.items()


def test_a_failure_goes_with_the_last_list_that_names_it(out):
    run("a.tif,P1", "typo.tif,P2", "lost.tif,P3")
    run("gone.tif,P2", "lost.tif,P3", listing="other.csv")
    gpuroi.predict("a.tif", UNABLE, out, device="cpu")
    assert list(slides_in(out)) == ["a", "gone", "lost", "typo"]
    run("a.tif,P1", "b.tif,P2")
    assert counts_in(out) == {"P1": (1, 1), "P2": (1, 2), "P3": (0, 1)}
    run("a.tif,P1", listing="other.csv")
    assert sorted(path.name for path in out.glob("[a-z]*/")) == ["a", "b", "models"]


@pytest.mark.parametrize(
    ("first", "second", "stays"),
    [
        (["a.tif,P1", "typo.tif,P2"], ["a.tif,P1", "b.tif,P2"], False),
        (["a.tif,", "typo.tif,"], ["a.tif,", "b.tif,"], False),
        (["a.tif,P1", "typo.tif,P2"], ["a.tif,P1"], False),
        (["typo.tif,P2"], ["b.tif,P2"], False),
        (["a.tif,P1", "c.tif,P3", "typo.tif,P2"], ["a.tif,P1", "b.tif,P2"], False),
        (["a.tif,P1", "c.tif,P3", "typo.tif,P2"], ["a.tif,P1"], True),
        (["a.tif,P1", "typo.tif,P2"], ["b.tif,P2"], True),
    ],
)
def test_a_list_saved_under_a_new_name_ends_a_failure_but_a_part_or_another_batch_does_not(
    study, out, first, second, stays
):
    small_slide_at(study / "c.tif", 5)
    run(*first)
    run(*second, listing="corrected.csv")
    assert ("typo" in slides_in(out)) == stays


@pytest.mark.parametrize(
    ("row", "is_gone", "warns"), [("P1", True, True), ("P1", False, False), ("P2", True, False)]
)
def test_a_slide_that_may_have_been_renamed_and_scanned_again_is_named(study, caplog, row, is_gone, warns):
    run("a.tif,P1")
    if is_gone:
        (study / "a.tif").unlink()
    run(f"b.tif,{row}")
    assert ("a beside b" in caplog.text) == warns


def test_a_failure_that_knows_no_list_goes_when_its_patient_is_listed_again(out):
    run("typo.tif,P1", "lost.tif,P2")
    for name in ("typo", "lost"):
        stored = result_in(out / name)
        del stored["named_in"], stored["checksum"]
        (out / name / "result.json").write_text(json.dumps(stored, indent=1) + "\n")
    run("a.tif,P1")
    assert slides_in(out) == {"a": ("ok", "P1"), "lost": ("failed", "P2")}


def test_another_patients_slide_of_the_same_name_leaves_a_failure_standing(out):
    run("lost/a.tif,P2", listing="other.csv")
    run("a.tif,P1")
    assert counts_in(out) == {"P1": (1, 1), "P2": (0, 1)}


def test_a_slide_that_fails_for_its_name_is_listed_until_it_is_renamed(study, out):
    run("a.tif,P1")
    small_slide_at(study / "later/a.tif", 5)
    for _ in range(2):
        run("later/a.tif,P2", listing="later.csv")
    assert list(slides_in(out).values()) == [("ok", "P1"), ("failed", "P2")]
    assert counts_in(out) == {"P1": (1, 1), "P2": (0, 1)}
    run("a.tif,P1")
    assert "same name" in (out / "report.html").read_text()
    os.renames("later/a.tif", "later/c.tif")
    run("later/c.tif,P2", listing="renamed.csv")
    assert slides_in(out) == {"a": ("ok", "P1"), "c": ("ok", "P2")}


@pytest.mark.parametrize(
    ("header", "row", "known"),
    [
        ("path,patient,marker", "a.tif,,", [None, None]),
        ("path,patient,marker", "a.tif,n/a,PR", [None, "PR"]),
        ("path,mpp", "a.tif,", [None, "ER"]),
        ("# no table", "a.tif", ["P1", "ER"]),
    ],
)
def test_a_table_decides_the_patient_and_other_runs_keep_what_is_known(out, header, row, known):
    run("a.tif,P1,ER", header="path,patient,marker")
    run(row, header=header, model=UNABLE)
    assert [result_in(out / "a")[name] for name in ("patient", "marker")] == known


@pytest.mark.parametrize(
    "path",
    [
        r"D:\Scans\JANE DOE\x.jpg",
        r"\\server\JANE  DOE; 1: left\x.jpg",
        r"..\JANE DOE\x.jpg",
        "/scans/JANE  DOE; 1: left/x.jpg",
        "smb://server/JANE DOE/x.jpg",
    ],
)
def test_a_missing_slide_goes_by_its_files_name_alone(out, path):
    run("a.tif,P1", f'"{path}",P2')
    assert summary_of(out)["x"]["error"].startswith("x.jpg: there is no such file")
    assert main(["report", "out", "--zip", "out.zip"]) == 0
    with zipfile.ZipFile("out.zip") as archive:
        assert not [name for name in archive.namelist() if b"DOE" in name.encode() + archive.read(name)]


@pytest.mark.parametrize("are_gone", [False, True])
def test_the_archive_leaves_out_a_label_picture_that_an_early_release_took_for_a_slide(study, out, are_gone):
    os.renames("b.tif", "a_label.tif")
    for name in ("a", "a_label"):
        gpuroi.predict(f"{name}.tif", darkness_model(), out, device="cpu")
        (out / name / "result.json").write_text(
            json.dumps(result_in(out / name) | {"written_by": "gpuroi 0.2.0"})
        )
    for slide in study.glob("*.tif") if are_gone else ():
        slide.unlink()
    assert main(["report", "out", "--zip", "out.zip"]) == 0
    with zipfile.ZipFile("out.zip") as archive:
        assert "a/overlay.jpg" in archive.namelist()
        assert not [name for name in archive.namelist() if b"a_label" in name.encode() + archive.read(name)]


@pytest.fixture
def large(study):
    """Padded to over 16 MB, so that its fingerprint reads only samples."""
    slide = small_slide_at(study / "large.tif")
    os.truncate(slide, 20 << 20)
    return slide


def status_of(slide, model):
    return gpuroi.predict(slide, model, "out", device="cpu")[0]["status"]


def test_a_large_slide_is_skipped_if_touched_or_copied_and_redone_if_rewritten_in_part(study, out, large):
    assert status_of(large, darkness_model()) == "ok"
    before, known_as = (out / "large/result.json").read_bytes(), fingerprint(large)
    os.utime(large, (1, 1))
    (study / "copies").mkdir()
    for slide in (shutil.copy(large, study / "copies"), large):
        assert status_of(slide, UNABLE) == "ok"
    assert (out / "large/result.json").read_bytes() == before
    with large.open("r+b") as file:
        file.seek((20 << 20) - 70_000)
        file.write(b"other")
    assert fingerprint(large) == known_as
    assert status_of(large, UNABLE) == summary_of(out)["large"]["status"] == "failed"


@pytest.mark.parametrize("note", [None, "damaged"])
def test_a_large_slide_without_a_checksum_is_redone_once_it_is_newer_than_its_result(out, large, note):
    status_of(large, darkness_model())
    (out / "large/.gpuroi-bytes").unlink()
    if note:
        (out / "large/.gpuroi-bytes").write_text(note)
    assert status_of(large, UNABLE) == "ok"
    large.touch()
    assert status_of(large, UNABLE) == "failed"
