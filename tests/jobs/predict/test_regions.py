import json
from itertools import product

import cv2
import numpy as np
import pytest
import shapely
from PIL import Image

from gpuroi.cli.main import main
from gpuroi.errors import UsageError
from gpuroi.jobs.demo.synthetic import GLASS
from gpuroi.jobs.predict.command import predict
from gpuroi.labels.formats import qupath_properties, read_annotations, write_geojson
from gpuroi.runtime.pool import in_this_process
from tests.jobs.predicting import MPP, STROMA, TUMOR, darkness_model, files_of, slide_at, summary_of

RADIUS = 70
TUMOR_RADII = {"A-2": 0, "A-3": 30, "B-1": 40, "B-3": 50, "C-1": 60, "C-2": 35, "C-3": 45}
MAP = ",P1,=1+1\n<script>,lost,P4\nP5,P6,P7\n"


def center_of(name):
    return 120 + 200 * (int(name[2]) - 1), 120 + 200 * "ABC".index(name[0])


@pytest.fixture
def tma(tmp_path):
    rgb = np.full((640, 640, 3), GLASS, np.uint8)
    for name, tumor_radius in TUMOR_RADII.items():
        cv2.circle(rgb, center_of(name), RADIUS, STROMA, -1)
        cv2.circle(rgb, center_of(name), tumor_radius, TUMOR, -1)
    return slide_at(tmp_path / "tma.tif", rgb=rgb)


def run(slides, **options):
    first = slides[0] if isinstance(slides, list) else slides
    return predict(slides, darkness_model(radius_px=2), first.parent / "out", device="cpu", **options)


def saved(path, text):
    path.write_text(text)
    return path


def outlined(path, *outlines):
    write_geojson(path, [(shape, qupath_properties(label, name)) for shape, label, name in outlines])
    return path


@pytest.mark.parametrize("letters", ["ABCDEFGHJK", "ABCDEFGH JK"])
def test_a_letter_is_skipped_only_if_the_cores_leave_no_room_for_it(tmp_path, letters):
    rgb, cores = np.full((460, 100, 3), GLASS, np.uint8), {}
    for (row, letter), column in product(enumerate(letters), (1, 2)):
        if letter != " ":
            cv2.circle(rgb, center := (40 * column - 10, 30 + 40 * row), 14, STROMA, -1)
            cores[f"{letter}-{column}"] = shapely.Point(center).buffer(16)
    regions = outlined(tmp_path / "cores.geojson", *((cores[name], "Core", name) for name in cores))
    rows = (f"{letter},P{letter}1,P{letter}2" for letter in letters.replace(" ", "I"))
    cases = saved(tmp_path / "map.csv", ",1,2\n" + "\n".join(rows))
    run(slide_at(tmp_path / "tma.tif", rgb=rgb), regions=regions, tma_map=cases)
    found = summary_of(tmp_path / "out", "cores.csv", "core")
    assert len(found) == 2 * len(letters)
    assert all(row["case"] == "P" + name.replace("-", "") for name, row in found.items())


def test_each_core_has_its_case_areas_and_outlines(tma, tmp_path):
    (result,) = run(tma, tma=True, tma_map=saved(tmp_path / "any name.csv", MAP))
    cores = summary_of(tmp_path / "out", "cores.csv", "core")
    assert [row["case"] for row in cores.values()] == [
        "",
        "P1",
        "'=1+1",
        "<script>",
        "lost",
        "P4",
        "P5",
        "P6",
        "P7",
    ]
    for name in ("A-1", "B-2"):
        assert (cores[name]["status"], cores[name]["tumor_area_mm2"], cores[name]["tumor_fraction"]) == (
            "missing",
            "",
            "",
        )

    tumor = {
        outline.name: outline.geometry
        for outline in read_annotations(tmp_path / "out/tma/tumor.geojson").outlines
    }
    assert set(tumor) == set(TUMOR_RADII) - {"A-2"}
    for name, radius in TUMOR_RADII.items():
        assert (float(cores[name]["x"]), float(cores[name]["y"])) == pytest.approx(center_of(name), abs=8)
        assert float(cores[name]["tumor_fraction"]) == pytest.approx((radius / RADIUS) ** 2, rel=0.25)
        if radius:
            assert float(cores[name]["tumor_area_mm2"]) == pytest.approx(
                tumor[name].area * MPP**2 / 1e6, rel=1e-3
            )
            assert tumor[name].contains(shapely.Point(center_of(name)))
    assert sum(row["tumor_area_mm2"] or 0 for row in result["regions"]) == pytest.approx(
        result["tumor_area_mm2"], 1e-4
    )
    assert list(summary_of(tmp_path / "out/tma", "regions.csv", "name")) == list(cores)
    # Transposed, this map has its one blank in the same place.
    assert result["flags"] == ["map unverified"]


def test_small_batches_of_polygons_and_small_parts_of_files_change_nothing(tma, tmp_path, monkeypatch):
    options = {"tma": True, "export": "asap,mask,clam", "patch_size": 32}
    run(tma, **options)
    whole = files_of((tmp_path / "out").rename(tmp_path / "whole"))
    monkeypatch.setattr("gpuroi.geometry.tracing.BATCH_PIXELS", 1)
    monkeypatch.setattr("gpuroi.jobs.predict.finish.HANDED_BACK_BYTES", 9999)
    monkeypatch.setattr("gpuroi.runtime.dask_workers.on_dask", lambda *_: in_this_process("cpu"))
    run(tma, scheduler="far away", **options)
    assert files_of(tmp_path / "out") == whole


def test_a_flipped_map_fails_the_slide_until_it_is_settled(tma, tmp_path):
    flipped = saved(tmp_path / "tma.tsv", "P2\tP1\t\nP4\tlost\tP3\nP7\tP6\tP5\n")
    (result,) = run(tma, tma=True, tma_map=flipped)
    assert result["status"] == "failed"
    assert "flip-horizontal" in result["error"]
    (result,) = run(tma, tma=True, tma_map=flipped, tma_orientation="flip-horizontal")
    assert [row["case"] for row in result["regions"]] == [
        None,
        "P1",
        "P2",
        "P3",
        "lost",
        "P4",
        "P5",
        "P6",
        "P7",
    ]
    assert result["flags"] == []


def test_a_corrected_map_replaces_the_cases(tma, tmp_path):
    for case in ("P1", "P9"):
        run(tma, tma=True, tma_map=saved(tmp_path / "tma.csv", MAP.replace("P1", case)))
        assert summary_of(tmp_path / "out", "cores.csv", "core")["A-2"]["case"] == case


def test_cores_from_dearray_come_back_corrected(tma, tmp_path):
    cores = tmp_path / "cores.geojson"
    assert main(["dearray", str(tma), "-o", str(cores)]) == 0
    (found,) = run(tma, tma=True, tma_map=saved(tmp_path / "tma.csv", MAP))
    document = json.loads(cores.read_text())
    document["features"] = [f for f in document["features"][::-1] if f["properties"]["name"] != "C-2"]
    cores.write_text(json.dumps(document))

    (corrected,) = run(tma, regions=cores, tma_map=tmp_path / "tma.csv")
    for before, after in zip(found["regions"], corrected["regions"], strict=True):
        assert (after["name"], after["case"]) == (before["name"], before["case"])
        assert after["tumor_area_mm2"] == (None if after["name"] == "C-2" else before["tumor_area_mm2"])


@pytest.mark.parametrize(
    ("letters", "numbers", "across"), [("ABC", "123", True), ("CBA", "321", False), ("ABC", "321", True)]
)
def test_cores_that_the_lab_named_its_own_way_get_their_own_cases(tma, tmp_path, letters, numbers, across):
    above, beside = (letters, numbers) if across else (numbers, letters)
    names = [["-".join(sorted((side, top), reverse=True)) for top in above] for side in beside]
    outlines = [
        (shapely.Point(120 + 200 * column, 120 + 200 * row).buffer(90), None, name)
        for (row, column), name in np.ndenumerate(names)
    ]
    lines = [["", *above]] + [
        [side, *(f"case {n}" for n in row)] for side, row in zip(beside, names, strict=True)
    ]
    cases = saved(tmp_path / "tma.csv", "\n".join(map(",".join, lines)))
    (result,) = run(tma, regions=outlined(tmp_path / "cores.geojson", *outlines), tma_map=cases)
    assert [row["case"] for row in result["regions"]] == [f"case {name}" for name in sorted(np.ravel(names))]


def test_a_dry_run_checks_the_map_against_the_cores(tma, tmp_path):
    assert run(tma, tma=True, tma_map=saved(tmp_path / "tma.csv", MAP), dry_run=True) == []
    (result,) = run(tma, tma=True, tma_map=saved(tmp_path / "tma.csv", "P1,P2\nP3,P4"), dry_run=True)
    assert "the map has 2 rows × 2 columns" in result["error"]


def test_cores_that_qupath_marks_missing_have_no_areas(tma, tmp_path):
    features = [
        (
            shapely.Point(center_of(name)).buffer(90),
            {"objectType": "tmaCore", "name": name, "isMissing": name not in TUMOR_RADII},
        )
        for name in (f"{row}-{column}" for row in "ABC" for column in "123")
    ]
    features.append((shapely.box(300, 300, 330, 330), qupath_properties("Tumor", "B-2", predicted=True)))
    write_geojson(tmp_path / "cores.geojson", features)
    (result,) = run(tma, regions=tmp_path / "cores.geojson")
    assert [row["name"] for row in result["regions"] if row["tissue_area_mm2"] is None] == ["A-1", "B-2"]


def test_regions_limit_the_work_and_are_reported_by_name(tma, tmp_path):
    x, y = center_of("C-1")
    regions = outlined(
        tmp_path / "parts.geojson",
        (shapely.box(x - 100, y - 100, x + 100, y + 100), None, "T1"),
        (shapely.box(x, y - 100, x + 100, y + 100), None, "T2"),
        (shapely.box(0, 0, 50, 50), "Stroma", None),
    )
    (result,) = run(tma, regions=regions)
    whole, half, glass = result["regions"]
    assert half["tumor_area_mm2"] == pytest.approx(whole["tumor_area_mm2"] / 2, rel=0.03)
    assert whole["tumor_area_mm2"] == pytest.approx(result["tumor_area_mm2"], rel=1e-4)
    assert whole["tissue_area_mm2"] == pytest.approx(result["tissue_area_mm2"], rel=1e-4)
    assert (glass["name"], glass["status"], glass["tumor_fraction"]) == ("Stroma #1", "no_tissue", None)
    assert not (tmp_path / "out/cores.csv").exists()


@pytest.mark.parametrize(
    ("outlines", "cause"),
    [
        ([], "no area"),
        ([(shapely.box(900, 900, 990, 990), None, "far")], "outside"),
        ([(shapely.box(0, 0, 9, 9), None, "A-1"), (shapely.box(20, 0, 29, 9), None, "a-01")], "two outlines"),
    ],
)
def test_unusable_outlines_fail_the_slide(tma, tmp_path, outlines, cause):
    (result,) = run(tma, regions=outlined(tmp_path / "parts.geojson", *outlines))
    assert result["status"] == "failed"
    assert cause in result["error"]


def test_one_map_never_serves_two_slides(tma, tmp_path):
    with pytest.raises(UsageError, match="no TMA map for other"):
        run([tma, slide_at(tmp_path / "other.tif")], tma=True, tma_map=saved(tmp_path / "tma.csv", MAP))
    assert not list((tmp_path / "out").glob("*/result.json"))


@pytest.mark.parametrize(
    "options",
    [{"tma_map": "a.csv"}, {"tma": True, "regions": "a"}, {"tma": True, "tma_orientation": "as-is"}],
)
def test_options_that_do_not_go_together(tma, options):
    with pytest.raises(UsageError, match="--tma"):
        run(tma, **options)


def test_dearray_needs_no_pixel_size_and_spares_the_overview(tma, tmp_path):
    overview = tmp_path / "overview.jpg"
    Image.open(tma).resize((160, 160), Image.Resampling.BOX).save(overview, quality=95)
    before = overview.read_bytes()
    assert main(["dearray", str(overview), "-o", str(tmp_path / "overview.geojson")]) == 0
    cores = read_annotations(tmp_path / "overview.geojson").outlines
    assert [core.name for core in cores] == list(TUMOR_RADII)
    assert all(core.geometry.contains(shapely.Point(np.divide(center_of(core.name), 4))) for core in cores)
    assert overview.read_bytes() == before
    assert min(Image.open(tmp_path / "overview.names.jpg").size) >= 1400


def test_dearray_replaces_its_own_files_and_no_corrected_one(tma, tmp_path, capsys):
    cores, picture = tmp_path / "cores/a.geojson", tmp_path / "cores/a.names.jpg"
    Image.open(tma).resize((160, 160), Image.Resampling.BOX).save(tmp_path / "overview.png")
    for slide in (tmp_path / "overview.png", tma):
        assert main(["dearray", str(slide), "-o", str(cores)]) == 0
    assert not list(tmp_path.rglob("*.kept-*"))
    picture.write_text("marked up")
    assert main(["dearray", str(tma), "-o", str(cores)]) == 0
    assert (tmp_path / "cores/a.names.kept-1.jpg").read_text() == "marked up"
    cores.write_text(cores.read_text().replace("A-2", "A-9"))
    before = {path: path.read_bytes() for path in cores.parent.iterdir()}
    assert main(["dearray", str(tma), "-o", str(cores)]) == 2
    assert "corrections" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in cores.parent.iterdir()} == before


def test_edited_cells_are_kept_and_reruns_keep_nothing(tma, tmp_path):
    out, edited = tmp_path / "out", []
    for threshold in (0.5, 0.7):
        run(tma, tma=True, threshold=threshold)
    for name in ("cores.csv", "report.html", "summary.csv"):
        edited.append((out / name).read_bytes().replace(b"ok", b"no", 1))
        (out / name).write_bytes(edited[-1])
    for threshold in (0.7, 0.5):
        run(tma, tma=True, threshold=threshold)
    assert [path.read_bytes() for path in sorted(out.rglob("*.kept-*"))] == edited


def test_dearray_on_glass_writes_nothing(tmp_path, capsys):
    Image.new("RGB", (200, 200), "white").save(tmp_path / "glass.png")
    assert main(["dearray", str(tmp_path / "glass.png"), "-o", str(tmp_path / "cores.geojson")]) == 1
    assert "no tissue" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["glass.png"]
