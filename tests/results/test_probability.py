import io
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile

from gpuroi.box import Box
from gpuroi.models.base import probability_level
from gpuroi.results.probability import ProbabilityMap, ProbabilityWriter, encode_blocks


def written(path, probability, boxes, mpp=0.5):
    writer = ProbabilityWriter(Box.of_shape(probability.shape), io.BytesIO())
    for box in boxes:
        writer.add(encode_blocks(probability[box.slices], box))
    writer.write_planes(path, mpp, {"Tumor": writer}, "Tumor probability")
    return path


@pytest.fixture
def probability():
    plane = np.zeros((700, 4400), np.uint8)
    plane[300:, 3000:] = np.random.default_rng(0).integers(0, 256, (400, 1400))
    return plane


def test_the_file_is_a_pyramid_of_means_with_its_pixel_size(tmp_path, probability):
    with tifffile.TiffFile(written(tmp_path / "p.ome.tif", probability, [Box(0, 0, 4400, 700)])) as tiff:
        assert tiff.is_ome and tiff.pages.first.is_tiled
        levels = [level.asarray() for level in tiff.series[0].levels]
        assert ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels").get("PhysicalSizeX") == "0.5"
    assert [level.shape for level in levels] == [(700, 4400), (175, 1100), (44, 275)]
    assert np.array_equal(levels[0], probability)
    assert np.array_equal(levels[1], np.floor(probability.reshape(175, 4, 1100, 4).mean((1, 3)) + 0.5))
    assert levels[2][30, 250] == np.floor(levels[1][120:124, 1000:1004].mean() + 0.5)


def test_its_bytes_do_not_depend_on_the_tiles_or_their_order(tmp_path, probability):
    whole = written(tmp_path / "a.tif", probability, [Box(0, 0, 4400, 700)])
    tiled = written(tmp_path / "b.tif", probability, list(Box(2944, 256, 4400, 700).tiles(512))[::-1])
    assert whole.read_bytes() == tiled.read_bytes()


def test_windows_read_back_and_are_zero_outside(tmp_path, probability):
    stored = ProbabilityMap(written(tmp_path / "p.tif", probability, [Box(0, 0, 4400, 700)], mpp=None))
    assert np.array_equal(
        stored.read(Box(2900, 250, 4410, 705)), np.pad(probability[250:, 2900:], ((0, 5), (0, 10)))
    )
    assert not stored.read(Box(5000, 0, 5010, 10)).any()


def test_every_stored_value_is_reached_by_its_own_probability():
    assert [probability_level(value / 255) for value in range(1, 256)] == list(range(1, 256))
    assert probability_level(0.5) == 128


def test_each_level_of_each_plane_reads_back(tmp_path, probability):
    extent, planes = Box.of_shape(probability.shape), {"Tumor": probability, "Stroma": probability // 2}
    writers = {name: ProbabilityWriter(extent, io.BytesIO()) for name in planes}
    for name, writer in writers.items():
        writer.add(encode_blocks(planes[name], extent))
    writers["Tumor"].write_planes(path := tmp_path / "c.ome.tif", 0.5, writers, "Class")
    assert ProbabilityMap(path, 1).levels == 3
    for level in range(3):
        stored = ProbabilityMap(path, 1, level)
        assert np.array_equal(stored.read(stored.extent), tifffile.imread(path, level=level)[1])
    assert ProbabilityMap(path, 1, 1).varied_blocks() == list(Box(512, 0, 1280, 256).tiles(256))
