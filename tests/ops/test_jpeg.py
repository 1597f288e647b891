"""kernels/jpeg.cu against its twin, libjpeg-turbo, and against a plain decoder."""

import numpy as np
import pytest

from gpuroi.ops.cuda.jpeg import CodedTiles
from gpuroi.slides.readers.jpeg import tile_prefix
from tests.emulator.accesses import watched
from tests.reference import jpeg as reference
from tests.slides.jpeg_cases import KINDS, SUBSAMPLINGS, Tile, encoded, fuzzed, picture, scan_start, tile_of

START = tile_prefix(None, False)
SHAPES = (8, 8), (10, 22), (37, 51), (8, 256), (64, 80)


def assert_equals_the_cpus(tile):
    for shrink in (1,) if tile.shape[0] % 2 else (1, 2):
        assert (found := tile.on_gpu(shrink)) is not None
        assert np.array_equal(found, tile.on_cpu(shrink))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_and_quality_equals_libjpeg_turbo(cupy, kind):
    random = np.random.default_rng(len(kind))
    for subsampling in SUBSAMPLINGS:
        for turn, quality in enumerate((5, 15, 30, 50, 70, 85, 95, 100, 100, 100)):
            assert_equals_the_cpus(tile_of(picture(SHAPES[turn % 5], random), kind, subsampling, quality))


def test_it_is_within_rounding_of_the_standard_s_formulas(cupy):
    data = encoded(picture((16, 24), np.random.default_rng(0)), quality=80, subsampling="4:4:4")
    assert abs(Tile(START, data, (16, 24)).on_gpu(1) - reference.decoded(data)).max() < 3


def test_steps_of_16_bits_and_fill_bytes_are_read(cupy):
    data = encoded(
        picture((32, 32), np.random.default_rng(0)), qtables=[[4, *[300] * 63]], restart_marker_rows=1
    )
    assert b"\xff\xc1" in data
    for marker in (b"\xff\xc1", b"\xff\xd0", b"\xff\xd9"):
        data = data.replace(marker, b"\xff\xff" + marker)
    assert_equals_the_cpus(Tile(START, data + b"\0", (32, 32)))


def test_lanes_that_never_fall_into_step_still_end_right(cupy):
    """Every MCU of a flat tile has the same bits, so a wrong guess can stay wrong."""
    for subsampling in SUBSAMPLINGS:
        assert_equals_the_cpus(tile_of(np.full((256, 320, 3), 200, np.uint8), "own tables", subsampling, 90))


def test_each_tile_of_a_batch_has_its_own_kind_and_verdict(cupy):
    rgb = picture((40, 48), np.random.default_rng(1))
    sound = [encoded(rgb, subsampling=each, quality=60, optimize=True) for each in SUBSAMPLINGS]
    others = encoded(rgb, progressive=True), encoded(rgb[:32]), encoded(rgb[..., 0]), sound[0][:-9], b"\xff"
    tiles, refused = CodedTiles.decode(START, [*others, b"", *sound], (40, 48))
    assert refused.get().tolist() == [True] * 5 + [False] * 4
    assert (tiles.get()[5] == 255).all()
    assert np.array_equal(tiles.get()[6:], [Tile(START, data, (40, 48)).on_cpu(1) for data in sound])


def test_coefficients_that_overflow_are_left_to_the_cpu(cupy):
    data = bytearray(encoded(picture((16, 16), np.random.default_rng(0)), quality=100))
    steps = data.index(b"\xff\xdb") + 5
    data[steps : steps + 64] = [255] * 64
    tile = Tile(START, bytes(data), (16, 16))
    assert tile.on_cpu(1) is not None
    assert tile.on_gpu(1) is None


def test_a_restart_marker_out_of_turn_is_refused(cupy):
    tile = tile_of(picture((32, 32), np.random.default_rng(0)), "restart markers", "4:4:4", 80)
    at = tile.data.index(b"\xff\xd1", scan_start(tile.data))
    assert tile._replace(data=tile.data[:at] + b"\xff\xd2" + tile.data[at + 2 :]).on_gpu(1) is None


def test_damaged_tiles_stay_in_bounds_and_only_right_pixels_are_vouched_for():
    """`python -m bench gpu.fuzz_jpeg` goes on from here."""
    with watched():
        outcomes = fuzzed(range(500))
    assert min(outcomes["decoded alike"], outcomes["refused by both"]) > 30


@pytest.mark.gpu
def test_damaged_tiles_on_a_gpu():
    assert fuzzed(range(2000))["decoded alike"] > 100
