"""No seams: every file is the same, byte for byte, however a slide is cut and whoever does the work."""

from functools import cache

import numpy as np
import pytest
import tifffile

import gpuroi
from gpuroi.box import Box
from gpuroi.jobs.demo.synthetic import MPP, smooth_noise, stained_image, write_pyramid
from gpuroi.jobs.doctor.self_check import synthetic_model
from gpuroi.models.slic import model as risp
from gpuroi.models.slic.features import layout_for
from gpuroi.ops.follow_edges import between_nodes
from gpuroi.ops.resample import resample
from gpuroi.slides.opening import open_slide
from tests.jobs.predicting import files_of, result_in

pytestmark = pytest.mark.xdist_group("seams")
UNTILED = 16384
trained = cache(synthetic_model)


def drawn_slide(folder, seed, glass=True):
    """Upright or lying, with more than a tile and its halos along it. Odd seeds need resampling."""
    rng = np.random.default_rng(seed)
    far = Box(8192, 8192, 8448, 8448)
    halo = far.x0 - layout_for(trained("risp").settings, far, far.grown(8192)).window.x0
    scale = rng.uniform(0.7, 1.4) if seed % 2 else 1
    working_shape = rng.integers(300, 400), 768 + 2 * halo + rng.integers(1, 200)
    shape = rng.permutation([int(side * scale) for side in working_shape]).tolist()
    tissue = smooth_noise(*shape, 300, rng) > -0.4 if glass else None
    write_pyramid(path := folder / f"{seed}.tif", stained_image(*shape, seed, tissue)[0], MPP / scale)
    return path


def outputs(slides, folder, model, **options):
    results = gpuroi.predict(slides, model, folder, **{"device": "cpu"} | options)
    assert all(result["status"] == "ok" and 0.05 < result["tumor_fraction"] < 0.95 for result in results)
    return files_of(folder)


def assert_no_seams(slide, model, sizes=(256, 512, 768), **options):
    untiled = outputs(slide, slide.parent / "untiled", model, tile_size=UNTILED, **options)
    for size in sizes:
        tiled = outputs(slide, slide.parent / str(size), model, tile_size=size, **options)
        assert [name for name in untiled if tiled[name] != untiled[name]] == [], "seams"


@pytest.mark.parametrize("method", ["risp", "mroid"])
@pytest.mark.parametrize("seed", range(2))
def test_the_tile_size_changes_nothing(tmp_path, method, seed):
    assert_no_seams(drawn_slide(tmp_path, seed), trained(method))


def test_a_planted_short_halo_is_caught(tmp_path, monkeypatch):
    def short(settings, core, extent):
        layout = layout_for(settings, core, extent)
        return layout._replace(window=layout.window.clipped(core.grown(192)))

    slide = drawn_slide(tmp_path, 0, glass=False)
    monkeypatch.setattr(risp, "layout_for", short)
    with pytest.raises(AssertionError, match="seams"):
        assert_no_seams(slide, trained("risp"))


@pytest.mark.parametrize("seed", [2, 3])
def test_tiles_give_the_pixels_of_one_pass_over_the_image_in_memory(tmp_path, seed):
    slide = drawn_slide(tmp_path, seed, glass=False)
    outputs(slide, tmp_path / "out", trained("risp"), tile_size=512)
    with open_slide(slide) as opened:
        rgb = resample(opened.read(0, opened.info.extent), result_in(tmp_path / f"out/{seed}")["scale"] / 4)
    stored = tifffile.imread(tmp_path / f"out/{seed}/probability.ome.tif")
    whole = Box.of_shape(rgb.shape)
    assert np.array_equal(stored, trained("risp").map_tile(rgb, whole, whole).probability)
    assert np.abs(between_nodes(stored, whole) - trained("risp").predict_working(rgb).astype(int)).max() <= 1


def test_one_worker_and_two_give_the_files_of_an_untiled_pass(tmp_path):
    slides = [drawn_slide(tmp_path, seed) for seed in (6, 7)]
    for slide in slides:
        untiled = outputs(slide, tmp_path / "untiled", trained("risp"), tile_size=UNTILED)
    for workers, size in ((1, 768), (2, 512)):
        assert (
            outputs(slides, tmp_path / str(workers), trained("risp"), workers=workers, tile_size=size)
            == untiled
        )
