from concurrent.futures import ThreadPoolExecutor

import pytest
import shapely

import gpuroi
from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.results.overview import write_overview
from gpuroi.results.result import Manifest, doubt_of
from gpuroi.results.reviews import Reviews
from gpuroi.results.verdicts import (
    ACCEPTED,
    REJECTED,
    VERDICTS_FILE,
    Verdicts,
    basis_of,
    record_verdict,
)
from tests.jobs.predicting import blotched, darkness_model, files_of, slide_at, summary_of
from tests.results.made_up import core, store


def test_a_rejection_outlasts_new_numbers_and_an_acceptance_does_not(tmp_path):
    first = store(tmp_path, "a", tumor=1.0)
    record_verdict(tmp_path, "a", None, REJECTED, basis_of(first))
    assert Verdicts(tmp_path).of(store(tmp_path, "a", tumor=1.0, seconds=9, patient="P1")).text == REJECTED
    second = store(tmp_path, "a", tumor=2.0)
    assert Verdicts(tmp_path).of(second).holding == REJECTED
    with pytest.raises(UsageError, match="measured again meanwhile"):
        record_verdict(tmp_path, "a", None, ACCEPTED, basis_of(first))
    record_verdict(tmp_path, "a", None, ACCEPTED, basis_of(second))
    assert [Verdicts(tmp_path).of(result).text for result in (first, second)] == [REJECTED, ACCEPTED]
    third = store(tmp_path, "a", tumor=3.0)
    assert Verdicts(tmp_path).of(third).text == "changed since accepted"
    record_verdict(tmp_path, "a", None, None)
    assert Verdicts(tmp_path).of(second).text is None


def test_a_rejection_lapses_when_another_core_takes_the_name(tmp_path):
    store(tmp_path, "a", regions=[core("A-1") | {"x": 10}])
    record_verdict(tmp_path, "a", "A-1", REJECTED)
    moved = store(tmp_path, "a", regions=[core("A-1") | {"x": 900}])
    verdict = Verdicts(tmp_path).of(moved, moved.regions[0])
    assert (verdict.holding, verdict.text) == (None, "changed since rejected")
    assert Verdicts(tmp_path).lapsed_rejections([moved]) == 1


def test_rejecting_a_slide_rejects_its_cores_but_accepting_it_accepts_none(tmp_path):
    result = store(tmp_path, "a", regions=[core("A-1"), core("A-2")])
    record_verdict(tmp_path, "a", "A-1", ACCEPTED)
    for given, expected in ((REJECTED, [REJECTED, REJECTED]), (ACCEPTED, [ACCEPTED, None])):
        record_verdict(tmp_path, "a", None, given)
        assert [Verdicts(tmp_path).of(result, row).text for row in result.regions] == expected


def test_none_is_lost_among_many_writers_or_after_a_line_that_was_cut_short(tmp_path):
    result = store(tmp_path, "a", regions=[core(f"A-{number}") for number in range(1, 41)])
    record_verdict(tmp_path, "a", None, ACCEPTED)
    with (tmp_path / VERDICTS_FILE).open("a") as file:
        file.write('{"slide": "a", "reg')
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda row: record_verdict(tmp_path, "a", row["name"], REJECTED), result.regions))
    assert {Verdicts(tmp_path).of(result, row).text for row in result.regions} == {REJECTED}


@pytest.mark.parametrize(
    "asked",
    [
        ("b", None, ACCEPTED),
        ("a", "Z-9", ACCEPTED),
        ("a", None, "fine"),
        ("cut", None, REJECTED),
        ("a/../a", None, None),
    ],
)
def test_only_a_finished_result_can_be_judged(tmp_path, asked):
    store(tmp_path, "a")
    store(tmp_path, "cut", error="cut short")
    with pytest.raises(UsageError):
        record_verdict(tmp_path, *asked)
    assert not (tmp_path / VERDICTS_FILE).exists()


def test_the_tables_show_verdicts_through_reruns(tmp_path, caplog):
    slide, out = slide_at(tmp_path / "a.tif", rgb=blotched(200, 420)), tmp_path / "out"
    outlines = [
        (shapely.box(x, 10, x + 180, 190), qupath_properties(None, name))
        for x, name in ((10, "A-1"), (210, "A-2"))
    ]
    write_geojson(tmp_path / "a.geojson", outlines)

    def predict(**options):
        gpuroi.predict(slide, darkness_model(), out, device="cpu", regions=tmp_path / "a.geojson", **options)

    def shown():
        tables = (
            summary_of(out),
            summary_of(out, "cores.csv", "core"),
            summary_of(out / "a", "regions.csv", "name"),
        )
        return [row["review"] for table in tables for row in table.values()]

    predict()
    unreviewed = (out / "a/regions.csv").read_bytes()
    record_verdict(out, "a", None, ACCEPTED)
    record_verdict(out, "a", "A-2", REJECTED)
    write_overview(out)
    assert shown() == [ACCEPTED, "", REJECTED, "", REJECTED]
    reviewed = files_of(out), (out / "a/tumor.geojson").stat().st_mtime_ns
    predict()
    assert (files_of(out), (out / "a/tumor.geojson").stat().st_mtime_ns) == reviewed
    predict(threshold=0.45)
    assert "count again" not in caplog.text
    assert shown() == ["changed since accepted", *["", REJECTED] * 2]
    predict()
    assert shown() == [ACCEPTED, "", REJECTED, "", REJECTED]
    (out / VERDICTS_FILE).unlink()
    write_overview(out)
    assert (out / "a/regions.csv").read_bytes() == unreviewed
    assert not list(out.rglob("*.kept-*"))

    (out / "a/regions.csv").write_text("mine")
    record_verdict(out, "a", "A-1", REJECTED)
    write_overview(out)
    assert (out / "a/regions.csv").read_text() == "mine"


def test_flags_come_before_close_calls_and_those_before_the_rest(tmp_path):
    cores = [core("A-1", flags=["out of focus"]), core("A-2"), core("A-3"), core("A-4", tissue=None)]
    shares = {"share": 0.3, "regions": {"A-1": 0.0, "A-2": 0.9, "A-3": 0.1}}
    result = store(tmp_path, "a", regions=cores, uncertain=shares)
    assert [doubt_of(result, row) for row in (*cores, None)] == [0.5, 0.45, 0.05, 0, 0.15]
    assert doubt_of(store(tmp_path, "b", error="cut short")) == 1


def cores_at(*lefts, names=("A-1", "A-2")):
    return [
        core(n) | {"x": x + 50, "bounds": [x, 0, x + 100, 100]} for n, x in zip(names, lefts, strict=True)
    ]


def test_a_rejection_stays_with_its_tissue_under_an_edited_outline_or_another_name(tmp_path):
    def shown(*arguments, **keywords):
        result = store(tmp_path, "a", regions=cores_at(*arguments, **keywords))
        return [Verdicts(tmp_path).of(result, row).text for row in result.regions]

    store(tmp_path, "a", regions=cores_at(0, 150))
    record_verdict(tmp_path, "a", "A-1", REJECTED)
    assert shown(30, 150) == [REJECTED, None]
    assert shown(-150, 2) == [None, REJECTED]
    assert shown(500, 150) == ["changed since rejected", None]


def test_verdicts_follow_swapped_names_and_a_copy_has_its_own(tmp_path):
    def shown(**contents):
        results = [store(tmp_path, name, manifest=Manifest({"slide": own})) for name, own in contents.items()]
        return [Verdicts(tmp_path).of(result).text for result in results]

    shown(a="first", b="second", copy="first")
    record_verdict(tmp_path, "a", None, REJECTED)
    assert shown(a="first", b="second", copy="first") == [REJECTED, None, None]
    assert shown(a="second", b="first", copy="third") == [None, REJECTED, None]
    assert shown(a="second", b="fourth") == ["changed since rejected", None]


def test_no_table_is_written_from_damaged_verdicts(tmp_path):
    store(tmp_path, "a", regions=[core("A-1", "P1"), core("A-2", "P1")])
    for name in "A-1", "A-2":
        record_verdict(tmp_path, "a", name, REJECTED)
    write_overview(tmp_path)
    table, whole = (tmp_path / "cases.csv").read_bytes(), (tmp_path / VERDICTS_FILE).read_text()
    for damaged in "", whole.splitlines(keepends=True)[0], whole.replace("rejected", "Rejected"):
        (tmp_path / VERDICTS_FILE).write_text(damaged)
        with pytest.raises(UsageError, match=r"verdicts\.jsonl: line [12]"):
            write_overview(tmp_path)
        assert (tmp_path / "cases.csv").read_bytes() == table


def test_corrections_follow_swapped_names_and_are_not_those_of_a_new_scan(tmp_path):
    def measured(**contents):
        return [store(tmp_path, name, manifest=Manifest({"slide": own})) for name, own in contents.items()]

    def labels():
        return {name: [mark.label for mark in own] for name, own in Reviews(tmp_path).corrections().items()}

    for result, label in zip(measured(a="first", b="second"), ("Tumor", "Other"), strict=True):
        Reviews(tmp_path).correct(result, [Box(0, 0, 9, 9)], label)
    measured(a="second", b="first")
    assert labels() == {"a": ["Other"], "b": ["Tumor"]}
    assert "Other" in (tmp_path / "corrections/a.geojson").read_text()
    measured(a="third")
    assert labels() == {"b": ["Tumor"]}
    assert not (tmp_path / "corrections/a.geojson").exists()
