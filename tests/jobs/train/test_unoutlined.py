"""Tumor that is outlined only in part."""

import numpy as np
import pytest
from PIL import Image

import gpuroi
from gpuroi.errors import UsageError
from gpuroi.jobs.demo.synthetic import MPP, stained_image
from tests.jobs.train.test_command import write_outlines
from tests.labelled import with_a_quick_default, without_a_cluster

NESTS = [(x, y, x + 240, y + 240) for x in (30, 330) for y in (30, 330)]


@pytest.fixture
def train(tmp_path, monkeypatch):
    without_a_cluster(monkeypatch)
    with_a_quick_default(monkeypatch)
    tumor = np.zeros((600, 600), bool)
    for x0, y0, x1, y1 in NESTS:
        tumor[y0:y1, x0:x1] = True
    Image.fromarray(stained_image(600, 600, tumor=tumor)[0]).save(tmp_path / "a.png")

    def train(nests, images="a.png", **options):
        write_outlines(tmp_path / "labels/a.geojson", Tumor=nests)
        return gpuroi.train(tmp_path / images, labels=tmp_path / "labels", mpp=MPP, **options)

    return train


@pytest.mark.parametrize("options", [{}, {"method": "mroid"}, {"preset": "paper"}])
def test_one_nest_of_four_stops_training(train, options):
    with pytest.raises(UsageError, match=r"a\.png: about [345]\d% of the tissue lies outside .*unlabeled"):
        train(NESTS[:1], **options)


def test_all_four_do_not(train):
    assert train(NESTS).training["held_out"]["f1"] > 0.9


def test_the_option_or_the_lists_column_settles_it(train, tmp_path):
    (tmp_path / "list.csv").write_text("path,unlabeled\na.png,negative\n")
    assert train(NESTS[:1], unlabeled="negative").hash == train(NESTS[:1], "list.csv").hash
