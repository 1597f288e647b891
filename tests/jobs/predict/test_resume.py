import errno
import itertools
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import gpuroi
from gpuroi.jobs.predict.request import Request
from gpuroi.jobs.predict.resume import SlideJob, Work
from gpuroi.results.folder import ResultFolder
from gpuroi.results.result import Manifest, read_results
from gpuroi.settings.run import RunOptions
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.parts import fingerprint
from tests.faults import Killed, failing_from
from tests.jobs.predicting import blotched, darkness_model, files_of, result_in, slide_at, summary_of

UNABLE = darkness_model(most_pixels=0)
"""Has the usual model's hash, and fails on any tile."""


@pytest.fixture
def slide(tmp_path):
    return slide_at(tmp_path / "a.tif", rgb=blotched(300, 330))


@pytest.fixture
def out(tmp_path, slide):
    """A folder with the slide's finished result."""
    assert predicted(slide, tmp_path / "out")["status"] == "ok"
    return tmp_path / "out"


def predicted(slide, folder, model=None, **options):
    return gpuroi.predict(slide, model or darkness_model(), folder, device="cpu", **options)[0]


def fresh(slide, model=None, **options):
    predicted(slide, folder := slide.parent / "fresh", model, **options)
    return files_of(folder)


def test_a_finished_slide_is_skipped_whatever_the_tiles_and_even_when_moved(slide, out, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in out.glob("a/[a-z]*")}
    (tmp_path / "moved").mkdir()
    assert (
        predicted(slide.rename(tmp_path / "moved/a.tif"), out, UNABLE, tile_size=256, mpp=0.3)["status"]
        == "ok"
    )
    assert {path: path.stat().st_mtime_ns for path in before} == before


def test_a_changed_slide_is_redone(slide, out):
    predicted(slide_at(slide, seed=5), out)
    assert files_of(out) == fresh(slide)


def test_another_model_redoes_it(slide, out):
    predicted(slide, out, darkness_model(3))
    assert files_of(out) == fresh(slide, darkness_model(3))


def test_another_reader_redoes_it_unless_its_pixels_are_the_same(slide, out):
    assert predicted(slide, out, UNABLE, reader="tifffile")["status"] == "ok"
    assert predicted(slide, out, reader="openslide")["reader"] == "openslide"
    assert predicted(slide, out)["reader"] == "tifffile"


@pytest.mark.parametrize(
    ("reader", "before", "now", "work"),
    [
        ("tifffile", "cpu", "cuda", Work.NONE),
        ("cucim", "cpu", "cpu", Work.NONE),
        ("cucim", "cpu", "cuda", Work.ALL),
        ("cucim", "cuda", "cpu", Work.ALL),
        ("cucim", "cuda", "auto", Work.NONE),
    ],
)
def test_decoding_on_a_gpu_is_told_from_decoding_on_the_cpu(slide, out, reader, before, now, work):
    request = Request(UNABLE, RunOptions(reader=reader, device=now))
    job = SlideJob(request, SlideRef.of(slide), fingerprint(slide), out, None)
    stored = job.folder.read()
    earlier = replace(
        stored, reader=reader, device=before, manifest=Manifest(job.keys, stored.manifest.files)
    )
    assert job.work_left(earlier) is work


def test_a_pixel_size_from_a_list_redoes_it_and_so_does_dropping_that(slide, out, tmp_path):
    (tmp_path / "list.csv").write_text("path,mpp\na.tif,0.5\n")
    assert predicted(tmp_path / "list.csv", out)["scale"] == pytest.approx(0.778 / 0.5)
    assert predicted(slide, out, mpp=0.5)["scale"] == 1


@pytest.mark.parametrize("options", [{"threshold": 0.7}, {"min_area": 3000}, {"export": "asap,clam"}])
def test_other_outlines_and_exports_reuse_the_stored_probabilities(slide, out, options):
    before = files_of(out)
    assert predicted(slide, out, UNABLE, **options)["status"] == "ok"
    assert files_of(out) == fresh(slide, **options) != before


def test_exports_add_up_until_the_outlines_change(slide, out):
    predicted(slide, out, UNABLE, export="clam", patch_size=32)
    predicted(slide, out, UNABLE, export="asap")
    exports = [out / "clam/patches/a.h5", out / "a/tumor.xml"]
    assert all(path.exists() for path in exports)
    predicted(slide, out, UNABLE, threshold=0.7)
    assert not any(path.exists() for path in exports)


@pytest.mark.parametrize("name", ["tumor.geojson", "probability.ome.tif", "result.json"])
def test_a_deleted_file_comes_back(slide, out, name):
    before = files_of(out)
    (out / "a" / name).unlink()
    predicted(slide, out)
    assert files_of(out) == before


def test_a_deleted_file_takes_no_export_with_it_and_a_deleted_export_comes_back(slide, out):
    predicted(slide, out, UNABLE, export="asap,mask")
    before = files_of(out)
    (out / "a/tumor.xml").unlink()
    predicted(slide, out, UNABLE)
    assert files_of(out)["a/tumor_mask.tif"] == before["a/tumor_mask.tif"]
    predicted(slide, out, UNABLE, export="asap,mask")
    assert files_of(out) == before


@pytest.mark.parametrize("edited", ["note,{}", "{},note"])
def test_a_summary_with_a_users_column_is_kept(slide, out, edited):
    text = "".join(edited.format(line) + "\r\n" for line in (out / "summary.csv").read_text().splitlines())
    (out / "summary.csv").write_bytes(text.encode())
    predicted(slide, out, UNABLE)
    assert (out / "summary.kept-1.csv").read_bytes() == text.encode()


def test_files_that_gpuroi_did_not_write_are_kept(slide, out):
    names = ("a/notes.txt", "a/tumor.geojson", "summary.csv", "report.html", "cores.csv")
    for name in names:
        (out / name).write_text(f"my {name}")
    predicted(slide, out, darkness_model(3))
    kept = ("a/notes.txt", "a/tumor.kept-1.geojson", "summary.kept-1.csv", "report.kept-1.html", "cores.csv")
    assert [(out / name).read_text() for name in kept] == [f"my {name}" for name in names]
    assert files_of(out).items() > fresh(slide, darkness_model(3)).items()


def test_another_programs_result_json_is_kept_and_left_out_of_the_summary(slide, tmp_path):
    for name in "ab":
        (tmp_path / "out" / name).mkdir(parents=True)
        (tmp_path / "out" / name / "result.json").write_text('{"status": "mine"}')
    predicted(slide, tmp_path / "out")
    assert (tmp_path / "out/a/result.kept-1.json").read_text() == '{"status": "mine"}'
    assert list(summary_of(tmp_path / "out")) == ["a"]


def test_a_copied_result_folder_does_not_claim_the_originals_files(slide, out, tmp_path):
    shutil.copytree(out / "a", out / "b")
    before = files_of(out)
    predicted(slide_at(tmp_path / "b.tif", seed=2), out)
    assert all(files_of(out)[name] == contents for name, contents in before.items() if name.startswith("a/"))


def test_a_failed_rerun_keeps_the_earlier_result_and_says_so(slide, out):
    before = files_of(out)
    assert predicted(slide, out, darkness_model(3, most_pixels=0))["status"] == "failed"
    row = summary_of(out)["a"]
    assert (row["status"], row["flags"]) == ("ok", "kept from an earlier run")
    assert "memory ran out" in row["error"]
    predicted(slide, out, UNABLE)
    assert files_of(out) == before


def test_a_slide_that_was_emptied_is_failed_but_one_out_of_reach_keeps_its_result(slide, out, tmp_path):
    (tmp_path / "list.csv").write_text("path\na.tif\n")
    slide.unlink()
    predicted(tmp_path / "list.csv", out)
    assert summary_of(out)["a"]["status"] == "ok"
    slide.write_bytes(b"")
    predicted(tmp_path / "list.csv", out)
    assert summary_of(out)["a"]["status"] == "failed"


def test_a_slide_that_broke_is_failed_but_loses_no_file(slide, out):
    predicted(slide, out, export="clam", patch_size=32)
    before, contents = files_of(out), slide.read_bytes()
    slide.write_bytes(contents[:2000])
    withdrawn = {
        name
        if name in ("a/result.json", "a/.gpuroi.lock")
        else f"a/earlier-{name.removeprefix('a/').replace('/', '-')}": data
        for name, data in before.items()
    }
    assert {"a/earlier-tumor.geojson", "a/earlier-clam-patches-a.h5"} < withdrawn.keys()
    for _ in range(2):
        predicted(slide, out)
        after = files_of(out)
        assert after["a/result.json"]["status"] == "failed"
        assert after | {"a/result.json": after["a/result.json"]["earlier"] | {"seconds": 0}} == withdrawn
    slide.write_bytes(contents)
    predicted(slide, out, export="clam", patch_size=32)
    assert files_of(out) == before


def own_files(out):
    return {name: contents for name, contents in files_of(out).items() if name.startswith("a/")}


def test_another_slide_of_the_same_name_does_not_replace_a_result(out, tmp_path):
    before = files_of(out)
    assert "same name" in predicted(slide_at(tmp_path / "other/a.tif", seed=3), out)["error"]
    assert own_files(out) == before


@pytest.mark.parametrize("is_broken", [False, True])
def test_nor_does_it_once_the_first_has_moved(slide, out, tmp_path, is_broken):
    if is_broken:
        slide.write_bytes(slide.read_bytes()[:2000])
        predicted(slide, out)
    before = files_of(out)
    slide.rename(tmp_path / "archived.tif")
    other = slide_at(tmp_path / "other/a.tif", seed=3)
    assert "same name" in predicted(other, out, dry_run=True)["error"]
    assert "same name" in predicted(other, out)["error"]
    assert own_files(out) == before


def test_a_slide_that_was_seen_to_move_owns_its_result_there_and_not_in_its_old_place(slide, out, tmp_path):
    (tmp_path / "archive").mkdir()
    moved = slide.rename(tmp_path / "archive/a.tif")
    newcomer = slide_at(slide, seed=3)
    assert predicted(moved, out, UNABLE)["status"] == "ok"
    assert "same name" in predicted(newcomer, out)["error"]
    predicted(slide_at(moved, rgb=blotched(200, 220)), out)
    assert own_files(out) == fresh(moved)


def test_edited_outlines_of_a_slide_that_broke_are_kept_out_of_the_way_for_good(slide, out):
    (out / "a/tumor.geojson").write_text("corrected")
    contents = slide.read_bytes()
    slide.write_bytes(contents[:2000])
    predicted(slide, out)
    assert not (out / "a/tumor.geojson").exists()
    (out / "a/earlier-tissue.geojson").write_text("corrected later")
    slide.write_bytes(contents)
    predicted(slide, out)
    kept = {"a/tumor.kept-1.geojson": b"corrected", "a/earlier-tissue.geojson": b"corrected later"}
    assert files_of(out) == fresh(slide) | kept


@pytest.mark.parametrize("model", [darkness_model(3), darkness_model(3, most_pixels=0)])
@pytest.mark.parametrize("edit", [{"note": "checked"}, {"tumor_fraction": 0.5}])
def test_an_edited_result_json_is_kept(slide, out, edit, model):
    text = json.dumps(result_in(out / "a") | edit, indent=1) + "\n"
    (out / "a/result.json").write_text(text)
    predicted(slide, out, model)
    assert [path.read_text() for path in out.rglob("*.kept-*")] == [text]


def test_a_run_with_nothing_to_do_clears_what_dead_runs_left_and_not_what_live_ones_hold(slide, out):
    left = [
        out / name for name in (".gpuroi-partial-1.csv", "a/.gpuroi-partial-2/new/x", "b/.gpuroi-partial-3")
    ]
    for path in left:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    alive = ResultFolder(out, "c")
    assert alive.try_lock()
    with alive.staging() as staged:
        assert predicted(slide, out, UNABLE)["status"] == "ok"
        assert list(out.rglob(".gpuroi-partial-*")) == [staged.parent]
    alive.unlock()


def test_the_summary_covers_earlier_runs_and_flags_what_does_not_compare(out, tmp_path):
    runs = {"b": {}, "c": {"model": darkness_model(3)}, "d": {"threshold": 0.7}}
    for name, options in runs.items():
        predicted(shutil.copy(tmp_path / "a.tif", tmp_path / f"{name}.tif"), out, **options)
    flags = {name: row["flags"] for name, row in summary_of(out).items()}
    assert flags == {"a": "", "b": "", "c": "different model", "d": "different settings"}


def test_a_disk_that_fills_at_any_write_leaves_the_earlier_result_whole(slide, out, monkeypatch):
    before = files_of(out)
    for call in itertools.count():
        with monkeypatch.context() as patch, pytest.raises(gpuroi.errors.OutputError, match="No space left"):
            patch.setattr(os, "fsync", failing_from(call, os.fsync, OSError(errno.ENOSPC, "No space left")))
            predicted(slide, out, darkness_model(3))
        if result_in(out / "a")["model_hash"] == darkness_model(3).hash:
            break
        assert files_of(out) == before
    assert call > 3
    assert files_of(out) == fresh(slide, darkness_model(3))


def test_a_kill_at_any_rename_shows_no_mixed_result_and_is_put_right(slide, out, tmp_path, monkeypatch):
    expected = fresh(slide, darkness_model(3))
    for call in range(5, 100):
        folder = shutil.copytree(out, tmp_path / f"killed-{call}")
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(Path, "replace", failing_from(call, Path.replace, Killed))
            predicted(slide, folder, darkness_model(3))
        if read_results(folder):
            visible = {name: data for name, data in files_of(folder).items() if "complete" not in name}
            if visible == expected:
                break
            assert visible == files_of(out)
        predicted(slide, folder, darkness_model(3))
        assert files_of(folder) == expected
    assert 10 < call < 99
