import numpy as np
import pytest
import tifffile
from PIL import Image

from gpuroi.box import Box
from gpuroi.errors import UsageError
from tests.drawn import rectangle, textured, truncate, write_features

ALL = Box(0, 0, 100, 100)
TUMOR = np.zeros((100, 100), bool)
TUMOR[16:48, 24:80] = True


def colored(inside, outside):
    return np.where(TUMOR[..., None], inside, outside).astype(np.uint8).squeeze()


def save(path, values):
    tifffile.imwrite(path, values) if path.suffix == ".tif" else Image.fromarray(values).save(path)


@pytest.mark.parametrize(
    ("name", "values", "options"),
    [
        ("a.png", TUMOR, {}),
        ("A_MASK.PNG", colored(1, 0), {}),
        ("a.svs.png", colored(255, 0), {"tumor": "Tumor"}),
        ("a_mask.jpg", colored(255, 0), {}),
        ("a_mask.jpg", colored(0, 255), {"tumor": 0}),
        ("a.png", TUMOR * np.uint16(1000), {}),
        ("a.png", colored([200, 0, 0], [0, 0, 0]), {}),
        ("a.png", colored([200, 0, 0], [255, 255, 255]), {"tumor": "#C80000"}),
        ("a.png", colored([200, 0, 0, 90], [255, 255, 255, 0]), {}),
        ("a.png", colored(2, 1), {"tumor": 2, "ignore": 255}),
        ("a.png", colored(1, 0)[::4, ::4], {}),
        ("a_mask.tif", TUMOR, {}),
        ("a_mask.tif", TUMOR.astype(np.float32), {}),
        ("a_mask.tif", TUMOR.astype(np.int32) * 7, {}),
    ],
)
def test_every_way_to_save_a_mask_gives_the_same_labels(tmp_path, load, name, values, options):
    save(tmp_path / name, values)
    labels = load(**options)
    assert np.array_equal(labels.read(ALL, 1), TUMOR) and labels.outlines(ALL, 1) is None
    assert np.array_equal(labels.read(Box(2, 1, 20, 25), 4), TUMOR[2::4, 2::4][1:, 2:20])


@pytest.mark.parametrize("tile", [None, (32, 32)])
def test_a_mask_may_be_a_tiff_of_color_jpegs(tmp_path, load, tile):
    tifffile.imwrite(tmp_path / "a_mask.tif", colored([255] * 3, [0] * 3), tile=tile, compression="jpeg")
    assert np.array_equal(load().read(ALL, 1), TUMOR)


def test_a_palette_mask_holds_indices_unless_it_is_grey(tmp_path, load):
    for indices, palette in (
        (colored(1, 0), [255, 255, 255, 200, 0, 0]),
        (colored(0, 1), [255] * 3 + [0] * 3),
        (colored(0, 1), [200, 0, 0, 0, 0, 0]),
    ):
        image = Image.fromarray(indices)
        image.putpalette(palette)
        image.save(tmp_path / "a.png")
        assert np.array_equal(load().read(ALL, 1), TUMOR)


@pytest.mark.parametrize(
    ("name", "values", "options", "cause"),
    [
        ("a.png", colored(2, 1), {}, "values 1, 2; .* --tumor"),
        ("a.png", colored(2, 1), {"tumor": 3}, "found are: 1, 2"),
        ("a.png", colored([200, 0, 0], [255, 255, 255]), {}, "255, #c80000"),
        ("a.png", TUMOR[:99], {}, "100 × 99 but a.svs is 100 × 100"),
        ("a.png", TUMOR[:50, :60], {}, "same shape"),
        ("a.png", TUMOR.repeat(2, 0).repeat(2, 1), {}, "same shape"),
        ("a.png", textured(100, 100), {}, "no mask"),
        ("a.png", colored([0, 0, 0, 255], [0, 0, 0, 0]), {}, "black on transparent"),
        ("a_mask.jpg", colored(9, 0), {}, "black and white"),
        ("a_mask.tif", TUMOR * np.float32(0.7), {}, "fractions"),
    ],
)
def test_a_mask_that_could_be_misread_is_refused(tmp_path, load, name, values, options, cause):
    save(tmp_path / name, values)
    with pytest.raises(UsageError, match=cause):
        load(**options)


@pytest.mark.parametrize("palette", [[200, 0, 0, 9, 9, 200], [90] * 3 + [255] * 3])
def test_the_transparent_color_of_a_palette_is_not_tumor(tmp_path, load, palette):
    image = Image.fromarray(colored(0, 1))
    image.putpalette(palette)
    image.save(tmp_path / "a.png", transparency=1)
    assert np.array_equal(load().read(ALL, 1), TUMOR)


def test_a_one_bit_tiff_that_stores_white_as_0_is_not_guessed(tmp_path, load):
    tifffile.imwrite(tmp_path / "a_mask.tif", ~TUMOR, photometric="miniswhite", software=False)
    with pytest.raises(UsageError, match="--tumor 0 if the tumor is white"):
        load()
    assert np.array_equal(load(tumor=0).read(ALL, 1), TUMOR)


def test_values_are_judged_over_the_whole_set(tmp_path, load):
    for name, value in zip("abcd", (1, 255, 0, 2), strict=True):
        save(tmp_path / f"{name}.png", colored(value, 0))
    assert [slide.has_tumor for slide in load("abc")] == [True, True, False]
    assert not load("c", need_tumor=False).has_tumor
    with pytest.raises(UsageError, match="values 0, 1, 2"):
        load("ad")


def test_a_truncated_mask_is_refused(tmp_path, load):
    save(tmp_path / "a.png", colored(1, 0))
    truncate(tmp_path / "a.png", 0.6)
    with pytest.raises(UsageError, match=r"a\.png"):
        load()


def test_an_outline_corrects_a_mask(tmp_path, load):
    values = colored(2, 1)
    values[90:] = 255
    save(tmp_path / "a.png", values)
    fix = write_features(tmp_path / "fixes/a.geojson", rectangle("Tumor", 0, 0, 5, 5))
    labels = load(labels=[tmp_path / "a.png", fix], tumor=2, ignore=255)
    expected = np.where(values == 255, 255, TUMOR)
    expected[:5, :5] = 1
    assert np.array_equal(labels.read(ALL, 1), expected) and labels.outlines(ALL, 1).sum() == 25


def test_a_mask_as_large_as_a_slide(tmp_path, load):
    from imagecodecs import zlib_encode

    blank, marked = np.zeros((2, 1024, 1024), np.uint8)
    marked[100:110, 200:230] = 1
    tiles = [zlib_encode(blank)] * 1600
    tiles[40 * 30 + 20] = zlib_encode(marked)
    layout = {"shape": (40_960, 40_960), "dtype": np.uint8, "tile": (1024, 1024), "compression": "zlib"}
    tifffile.imwrite(tmp_path / "a_mask.tif", iter(tiles), **layout)
    labels = load(size=(40_960, 40_960))
    labelled, tumor = labels.coverage(2, 512)
    assert labelled.min() > 0.999 and np.argwhere(tumor).tolist() == [[30, 20]]
    assert labels.read(Box(20, 30, 21, 31).scaled(512), 2).sum() == 75
    assert "1 (tumor) 300 px" in labels.describe()
