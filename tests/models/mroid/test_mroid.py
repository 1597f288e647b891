import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile

import gpuroi
from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.models import mroid as chunks
from gpuroi.models.model_file import load_model, model_bytes
from gpuroi.models.mroid import MroidTrainer, refine_all, refine_positives
from gpuroi.ops.arrays import to_host
from gpuroi.ops.boundary_sweeps import VISITED
from gpuroi.ops.dense import dense
from gpuroi.settings.mroid import MroidSettings
from gpuroi.slides.opening import SlideInfo
from tests.drawn import write_pyramid
from tests.models.mroid.stand_ins import SETTINGS, image, trained, window_of


def in_one_tile(model, rgb):
    extent = Box.of_shape(rgb.shape)
    return model.predict_tile(rgb, extent, extent)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_PX", 350)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_saved_model_finds_tumor_in_a_new_image(name, tmp_path):
    (tmp_path / "model").write_bytes(model_bytes(trained(name)))
    model = load_model(tmp_path / "model")
    rgb, tumor = image(700, 900, 9)
    called = model.predict(rgb, mpp=1.0) >= model.threshold
    assert 2 * (called & tumor).sum() / (called.sum() + tumor.sum()) > 0.85
    assert model.hash == trained(name).hash
    assert model.training["held_out"]["split"] == "groups"


def test_only_positives_and_their_neighbors_are_refined_and_classified_again():
    rgb, settings, asked = image(512, 512, 0)[0], MroidSettings(blocks_px=(16, 4, 2), smoothness=100), []

    def classify(level, wanted):
        asked.append(set(wanted))
        return np.where(wanted == 5 * 16 + 5, 200, len(asked))

    level, probability = refine_positives(rgb, settings, classify, 128)
    assert len(asked[0]) == 256
    assert asked[1] == asked[2] == {69, 84, 85, 86, 101}
    assert probability[[0, 84, 85]].tolist() == [1, 3, 200]
    visited, of_all = (np.count_nonzero(each.state & VISITED) for each in (level, refine_all(rgb, settings)))
    assert 0 < visited < of_all / 30


def test_another_stain_is_unfamiliar():
    rgb = image(700, 900, 9)[0].copy()
    rgb[:, 450:] = rgb[:, 450:, [1, 0, 2]]
    unfamiliar = in_one_tile(trained(), rgb).unfamiliar
    assert unfamiliar[:, :6].mean() < 0.05
    assert unfamiliar[:, 9:].all()


def test_glass_is_never_tumor():
    assert not trained().predict_working(np.full((100, 70, 3), 255, np.uint8)).any()


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (33, 33)])
def test_tiny_images_are_predicted(shape):
    assert trained().predict(image(512, 512, 0)[0][: shape[0], : shape[1]], mpp=1.0).shape == shape


@pytest.mark.parametrize("name", ["svm", "small paper"])
def test_a_slide_s_chunks_give_the_map_of_the_image_in_memory(name, small_chunks, tmp_path):
    """The chunks are no multiples of the map's blocks, so several share one."""
    model, rgb = trained(name), image(700, 900, 9)[0]
    slide, maps = write_pyramid(tmp_path / "a.tif", rgb, mpp=1.0), set()
    for tile_size in (256, 4096):
        [result] = gpuroi.predict(slide, model, tmp_path / str(tile_size), device="cpu", tile_size=tile_size)
        assert result["tissue_area_px"] == 700 * 900
        maps.add((stored := tmp_path / f"{tile_size}/a/probability.ome.tif").read_bytes())
        np.testing.assert_array_equal(tifffile.imread(stored), model.predict_working(rgb))
    assert len(maps) == 1


def test_chunks_leave_no_seam(monkeypatch):
    model, rgb = trained(), image(700, 900, 9)[0]
    uncut = model.predict_working(rgb) / 255 >= model.threshold
    monkeypatch.setattr(chunks, "CHUNK_PX", 350)
    assert np.mean((model.predict_working(rgb) / 255 >= model.threshold) != uncut) < 1e-4


def test_only_chunks_with_tissue_are_read_and_they_shrink_to_it(small_chunks):
    # Here, so that the GPU tests run without Shapely.
    from gpuroi.jobs.canvas import SlideCanvas
    from gpuroi.jobs.predict.plan import tile_interiors
    from gpuroi.tissue.mask import TissueMask

    mask = np.zeros((700, 900), bool)
    mask[400:410, 500:520] = True
    info = SlideInfo(Path("a.tif"), 900, 700, 1.0, (), "none")
    canvas = SlideCanvas(info, 1.0, TissueMask.of(mask, 900, 700, 1, 1))
    [interior] = tile_interiors(canvas, trained(), 256)
    assert trained().window(interior, canvas.extent) == Box(384, 288, 640, 544)


@pytest.mark.parametrize("name", SETTINGS)
def test_cuda_predicts_and_observes_the_same(cupy, name):
    model, rgb = trained(name), image(700, 900, 9)[0][:200, :260].copy()
    expected = model.predict_working(rgb)
    assert len(np.unique(expected)) > 5
    np.testing.assert_array_equal(to_host(model.predict_working(cupy.asarray(rgb))), expected)
    np.testing.assert_equal([*map(to_host, in_one_tile(model, cupy.asarray(rgb)))], in_one_tile(model, rgb))

    window = window_of(0, rgb=rgb, interior=Box(10, 10, 110, 60), truth=np.ones((50, 100), np.uint8))
    np.testing.assert_equal(
        *(
            MroidTrainer(model.settings).observe(window._replace(rgb=each), 9, False)
            for each in (rgb, cupy.asarray(rgb))
        )
    )


def test_a_chunk_goes_up_once_and_only_its_scores_come_back(emulated_cupy):
    dense(emulated_cupy.zeros((1, 8), np.int8), emulated_cupy.zeros((16, 8), np.int16))  # Tries tensor cores.
    emulated_cupy.traffic.clear()
    rgb = image(700, 900, 9)[0][:256, :256]
    in_one_tile(trained(), emulated_cupy.asarray(rgb.copy()))
    tables = sum(array.nbytes for array in trained().arrays.values()) + 64_000
    assert emulated_cupy.traffic["uploaded_bytes"] < rgb.nbytes + tables
    assert emulated_cupy.traffic["downloaded_bytes"] < 256 * 256 / 4


def test_a_replay_is_the_prediction():
    trainer, window = MroidTrainer(SETTINGS["svm"]), window_of(7)
    [replayed] = trainer.replay(trained(), pickle.loads(pickle.dumps(trainer.observe(window, 1, True))))
    np.testing.assert_array_equal(replayed, trained().predict_working(window.rgb))


def test_samples_stand_for_the_labelled_area_and_a_small_outline_is_among_them():
    truth, outlines = np.zeros((512, 512), np.uint8), np.ones((512, 512), np.int32)
    truth[64:128, 64:128], outlines[64:128, 64:128] = 1, 2
    window = window_of(0, truth=truth, outlines=outlines, weight=3.0)
    samples = MroidTrainer(SETTINGS["svm"]).observe(window, 40, False).samples
    assert len(samples.views) < 60
    assert samples.areas_px.sum(axis=0) == pytest.approx([3 * (512**2 - 64**2), 3 * 64**2], rel=0.15)


def test_labels_of_one_class_are_refused():
    trainer = MroidTrainer(SETTINGS["svm"])
    observation = trainer.observe(window_of(0, truth=np.zeros((512, 512), np.uint8)), 50, False)
    with pytest.raises(UsageError, match="no tumor"):
        trainer.fit([observation], ["a"], 1.0, "cpu", 0)


@pytest.mark.parametrize(
    ("name", "array", "damage"),
    [
        ("svm", "weights", lambda weights: weights[:-4]),
        ("svm", "steps", lambda steps: steps.astype(np.int32)),
        ("forest", "roots", lambda roots: roots + 10**6),
        ("forest", "nodes", lambda nodes: nodes + np.int32([768, 0, 0, 0])),
        ("forest", "nodes", lambda nodes: np.minimum(nodes, np.int32([767, 4096, 0, 0]))),
    ],
)
def test_arrays_that_would_mislead_a_kernel_are_refused(name, array, damage, tmp_path):
    model = trained(name)
    (tmp_path / "model").write_bytes(
        model_bytes(replace(model, arrays=model.arrays | {array: damage(model.arrays[array])}))
    )
    with pytest.raises(UsageError, match="damaged"):
        load_model(tmp_path / "model")


def test_blocks_must_shrink():
    with pytest.raises(UsageError, match="--blocks-px"):
        MroidSettings(blocks_px=(4, 4))
