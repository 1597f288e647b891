import pickle

import pytest

from gpuroi.methods.mroid import chunks
from gpuroi.methods.mroid.screen import screened_regions
from tests.methods.mroid.stand_ins import Backwards, Picture, image, trained


@pytest.mark.parametrize("scale", [1.0, 2.0, 3.112, 0.6])
def test_the_screen_keeps_the_tumor_at_another_pixel_size(scale, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_PX", 350)
    rgb, tumor = image(700, 900, 9)
    canvas, shares = Picture(rgb), []
    for threshold in (0, None, 0.9):
        screen = screened_regions(trained(), canvas, Backwards(), threshold, scale=scale)
        kept = pickle.loads(pickle.dumps(screen)).read(canvas.extent.scaled(2), scale / 2)[::2, ::2]
        shares.append((kept.mean(), kept[tumor].mean()))
    assert shares[0] == (1, 1)
    assert shares[1][1] >= 0.97
    assert shares[2][0] < shares[1][0] < tumor.mean() + 0.25
