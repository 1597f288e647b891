import json
import sys
import threading

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

import gpuroi
from gpuroi.box import Box
from gpuroi.errors import DeviceError, UsageError
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.demo.synthetic import GLASS
from gpuroi.jobs.survey import survey_slide
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.settings import limits
from gpuroi.settings.run import RunOptions
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.readers.tiff import TiffSlide
from tests.jobs.predicting import (
    MPP,
    ODD,
    STROMA,
    TUMOR,
    blotched,
    darkness_model,
    files_of,
    result_in,
    slide_at,
    summary_of,
)


def predicted(slide, model=None, **options):
    [result] = gpuroi.predict(
        slide, model or darkness_model(), slide.parent / "out", **{"device": "cpu"} | options
    )
    return result


def features_in(path):
    features = json.loads(path.read_text())["features"]
    return [(shapely.geometry.shape(feature["geometry"]), feature["properties"]) for feature in features]


def png_at(path, rgb):
    Image.fromarray(rgb).save(path)
    return path


def with_square(side=600, square=Box(200, 180, 330, 300)):  # noqa: B008
    rgb = np.full((side, side, 3), STROMA, np.uint8)
    rgb[square.slices] = TUMOR
    return rgb


def test_a_tumor_across_four_tiles_is_one_polygon_with_its_measurements(tmp_path):
    slide = png_at(tmp_path / "a.png", with_square())
    result = predicted(slide, darkness_model(radius_px=0), mpp=MPP, tile_size=256)
    [(polygon, properties)] = features_in(tmp_path / "out/a/tumor.geojson")
    assert polygon == shapely.Polygon([(200, 180), (330, 180), (330, 300), (200, 300)])
    assert properties["classification"]["name"] == "Tumor"
    measured = properties["measurements"]
    assert [measured[f"bbox_{part}"] for part in ("x", "y", "width", "height")] == [200, 180, 130, 120]
    assert measured["mean_probability"] == pytest.approx((255 - TUMOR[1]) / 255, abs=1e-5)
    assert measured["area_mm2"] == result["tumor_area_mm2"] == pytest.approx(130 * 120 * MPP**2 / 1e6)
    assert result["tumor_fraction"] == pytest.approx(130 * 120 / 600**2, abs=1e-6)
    assert (result["status"], result["mpp_source"], result["flags"]) == ("ok", "option", [])
    assert result == result_in(tmp_path / "out/a")
    assert (tmp_path / "out/report.html").exists()


def test_outlines_of_a_finer_slide_are_in_its_own_pixels(tmp_path):
    result = predicted(slide_at(tmp_path / "a.tif", mpp=0.25, rgb=with_square()), darkness_model(radius_px=0))
    [(polygon, _)] = features_in(tmp_path / "out/a/tumor.geojson")
    assert polygon.bounds == pytest.approx((200, 180, 330, 300), abs=result["scale"])
    assert result["tumor_area_px"] == pytest.approx(polygon.area)
    assert tifffile.imread(tmp_path / "out/a/probability.ome.tif").shape == (193, 193)


def test_glass_is_never_decoded_at_full_resolution_and_has_no_probability(tmp_path, monkeypatch):
    rgb = np.full((2048, 2048, 3), GLASS, np.uint8)
    rgb[1650:2000, 1650:2000] = blotched(350, 350)
    slide, decoded, decode = slide_at(tmp_path / "a.tif", rgb=rgb), [], TiffSlide._decode
    monkeypatch.setattr(TiffSlide, "_decode", lambda *given: decoded.append(given[1:]) or decode(*given))
    result = predicted(slide, darkness_model(radius_px=300))
    assert {chunk[:2] for level, chunk, _ in decoded if level == 0} <= {
        (x, y) for x in (1536, 1792) for y in (1536, 1792)
    }
    assert result["tissue_area_px"] == pytest.approx(350**2, rel=0.15)
    probability = tifffile.imread(tmp_path / "out/a/probability.ome.tif")
    assert probability[1700:1950, 1700:1950].all()
    assert not probability[:1600].any()


def test_a_blank_slide_has_no_tissue_and_all_its_files(tmp_path):
    result = predicted(slide_at(tmp_path / "a.tif", rgb=np.full((500, 500, 3), GLASS, np.uint8)))
    assert (result["status"], result["tumor_area_mm2"], result["tumor_fraction"]) == ("no_tissue", 0, None)
    assert features_in(tmp_path / "out/a/tumor.geojson") == []
    assert not tifffile.imread(tmp_path / "out/a/probability.ome.tif").any()


@pytest.mark.parametrize("shape", [(1, 1), (3, 700), (257, 255)])
def test_odd_sizes(tmp_path, shape):
    result = predicted(png_at(tmp_path / "a.png", np.full((*shape, 3), TUMOR, np.uint8)), mpp=0.5)
    assert result["error"] is None
    assert result["tumor_area_px"] == pytest.approx(result["tissue_area_px"], abs=sum(shape))


@pytest.mark.parametrize(("mpp", "way_out"), [(None, "mpp="), (2.0, "working_mpp=")])
def test_a_missing_or_coarse_pixel_size_fails_the_slide(tmp_path, mpp, way_out):
    result = predicted(slide := png_at(tmp_path / "a.png", with_square()), mpp=mpp)
    assert (result["status"], result["tumor_area_mm2"]) == ("failed", None)
    assert result["error"].startswith(f"{slide}: ")
    assert way_out in result["error"]


def test_a_model_without_a_pixel_size_works_in_pixels_but_not_on_slides(tmp_path):
    result = predicted(png_at(tmp_path / "a.png", with_square()), darkness_model(0, mpp=None))
    assert (result["tumor_area_px"], result["tumor_area_mm2"]) == (130 * 120, None)
    assert (
        "train again with mpp=" in predicted(slide_at(tmp_path / "b.tif"), darkness_model(mpp=None))["error"]
    )


def test_a_model_without_a_pixel_size_guesses_none_for_a_pyramid(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for level in (0, 1):
            tiff.write(
                with_square()[:: 4**level, :: 4**level], tile=(128, 128), subfiletype=level, metadata=None
            )
    assert "pyramidal" in predicted(tmp_path / "a.tif", darkness_model(mpp=None))["error"]


def test_results_do_not_go_into_a_slides_own_folder(tmp_path):
    slide = slide_at(tmp_path / "a/a.tif")
    with pytest.raises(UsageError, match="holds a slide"):
        gpuroi.predict(tmp_path, darkness_model(), tmp_path)
    assert list(slide.parent.iterdir()) == [slide]


def test_options_may_be_numpy_numbers_or_none(tmp_path):
    options = {"mpp": np.float32(0.5), "threshold": np.float32(0.75), "tile_size": np.int64(256)}
    result = predicted(png_at(tmp_path / "a.png", with_square()), min_area=None, export=None, **options)
    assert (result["status"], result["mpp"], result["settings"]["threshold"]) == ("ok", 0.5, 0.75)


def test_min_area_is_in_square_micrometers(tmp_path):
    slide, area_um2 = png_at(tmp_path / "a.png", with_square()), 130 * 120 * MPP**2
    for least, regions in ((area_um2 - 1, 1), (area_um2 + 1, 0)):
        assert predicted(slide, darkness_model(0), mpp=MPP, min_area=least)["tumor_regions"] == regions


@pytest.mark.parametrize(
    ("odd", "flags"),
    [
        (Box(0, 0, 0, 0), []),
        (Box(512, 1024, 1024, 1536), ["partly unlike the training data"]),
        (Box(0, 0, 1536, 1024), ["unlike the training data"]),
    ],
)
def test_tissue_unlike_the_training_data_is_flagged_with_its_place(tmp_path, odd, flags):
    rgb = np.full((1536, 1536, 3), STROMA, np.uint8)
    rgb[odd.slices] = ODD
    result = predicted(png_at(tmp_path / "a.png", rgb), mpp=MPP, tile_size=768)
    assert result["flags"] == flags
    assert result["unfamiliar"]["share"] == pytest.approx(odd.width * odd.height / 1536**2, abs=0.01)
    assert result["unfamiliar"]["places"] == [list(odd)] * len(flags)
    assert summary_of(tmp_path / "out")["a"]["flags"] == "".join(flags)


def test_regions_cut_and_name_the_tumor_and_each_piece_has_its_own_mean(tmp_path):
    rgb = with_square()
    rgb[180:300, 250:330, 1] = 0
    halves = {"left": shapely.box(0, 0, 250, 600), "right": shapely.box(250, 0, 300, 600)}
    write_geojson(
        tmp_path / "a.geojson", [(box, qupath_properties(None, name)) for name, box in halves.items()]
    )
    slide = png_at(tmp_path / "a.png", rgb)
    result = predicted(slide, darkness_model(0), mpp=MPP, regions=tmp_path / "a.geojson")
    pieces = {p["name"]: p["measurements"] for _, p in features_in(tmp_path / "out/a/tumor.geojson")}
    assert pieces["left"]["mean_probability"] == pytest.approx(205 / 255, abs=1e-5)
    assert (pieces["right"]["mean_probability"], pieces["right"]["area_px"]) == (1, 50 * 120)
    assert (result["tumor_area_px"], result["tissue_area_px"]) == (100 * 120, 300 * 600)
    assert list(summary_of(tmp_path / "out/a", "regions.csv", "name")) == ["left", "right"]


def test_running_out_of_memory_goes_on_with_smaller_tiles(tmp_path, caplog):
    slide = slide_at(tmp_path / "a.tif")
    predicted(slide)
    gpuroi.predict(slide, darkness_model(most_pixels=300**2), tmp_path / "tight", device="cpu")
    assert "tiles of 256 px" in caplog.text
    assert files_of(tmp_path / "tight") == files_of(tmp_path / "out")
    [result] = gpuroi.predict(slide, darkness_model(most_pixels=0), tmp_path / "none", device="cpu")
    assert "memory ran out even for the smallest tile" in result["error"]


def test_a_read_that_hangs_fails_the_slide_and_is_tried_again(tmp_path, monkeypatch):
    slide, answered = slide_at(tmp_path / "a.tif"), threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(limits, "READ_TIMEOUT_S", 1)
        patch.setattr(TiffSlide, "_decode", lambda *_: answered.wait())
        result = predicted(slide)
    answered.set()
    assert (result["status"], result["tissue_area_mm2"]) == ("failed", None)
    assert "did not return" in result["error"]
    assert predicted(slide)["status"] == "ok"


def test_pixels_far_from_tissue_are_white_in_every_window(tmp_path):
    tissue = np.zeros((600, 700), bool)
    tissue[100:400, 200:650] = True
    survey = survey_slide(
        SlideRef.of(slide_at(tmp_path / "a.tif", rgb=blotched(tissue=tissue))), RunOptions()
    )
    canvas = SlideCanvas(survey.info, 1.0, survey.tissue)
    whole, part = canvas.read(canvas.extent)[0], Box(90, 333, 400, 590)
    grades, rows, columns = survey.tissue.over(canvas.extent, 1.0)
    assert np.array_equal((whole == 255).all(axis=2), grades[np.ix_(rows, columns)] == 0)
    assert np.array_equal(canvas.read(part)[0], whole[part.slices])


def test_a_slide_named_like_a_formula_stays_text(tmp_path):
    assert predicted(slide_at(tmp_path / "=1+1.tif"))["slide"] == "=1+1"
    assert list(summary_of(tmp_path / "out")) == ["'=1+1"]


def test_two_slides_with_one_stem_are_refused_before_any_work(tmp_path):
    slides = [slide_at(tmp_path / folder / "a.tif", seed) for seed, folder in enumerate("xy")]
    with pytest.raises(UsageError, match="same name"):
        gpuroi.predict(slides, darkness_model(), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_output_that_cannot_be_a_folder_is_refused(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(UsageError, match="cannot write there"):
        predicted(slide_at(tmp_path / "a.tif"))
    assert (tmp_path / "out").read_text() == "mine"


def test_cuda_without_a_gpu_is_refused_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    for seed in (0, 1):
        slide_at(tmp_path / f"in/{seed}.tif", seed)
        with pytest.raises(DeviceError, match='device="cuda"'):
            gpuroi.predict(tmp_path / "in", darkness_model(), tmp_path / "out", device="cuda")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"tile": 3},
        {"mpp": "0.5"},
        {"tile_size": 512.5},
        {"threshold": 2},
        {"screen": "mroid.safetensors"},
        {"workers": 2, "scheduler": "a"},
    ],
)
def test_wrong_options_are_refused(tmp_path, options):
    with pytest.raises(UsageError):
        predicted(slide_at(tmp_path / "a.tif"), **options)


def test_a_dry_run_says_what_it_would_do_and_writes_nothing(tmp_path, caplog):
    caplog.set_level("INFO", "gpuroi")
    slide = png_at(tmp_path / "a.png", with_square())
    (tmp_path / "._a.svs").touch()
    assert gpuroi.predict(tmp_path, darkness_model(), tmp_path / "out", dry_run=True, mpp=0.5) == []
    assert "._a.svs: hidden" in caplog.text
    assert "600 × 600 px, 0.5 µm/px (from the option), to predict" in caplog.text
    assert "mpp=" in predicted(slide, dry_run=True)["error"]
    assert not (tmp_path / "out").exists()
