"""Small labelled sets of drawn images."""

import numpy as np
from PIL import Image

from gpuroi.jobs.synthetic import stained_image


def write_labelled(folder, seeds, shape=(320, 384)):
    """`folder`/images/<seed>.png, and masks of 0 and 255 in `folder`/masks."""
    images, masks = folder / "images", folder / "masks"
    images.mkdir(parents=True, exist_ok=True)
    masks.mkdir(exist_ok=True)
    for seed in seeds:
        rgb, tumor = stained_image(*shape, seed)
        Image.fromarray(rgb).save(images / f"{seed}.png", compress_level=1)
        Image.fromarray(tumor * np.uint8(255)).save(masks / f"{seed}.png")
    return images, masks


def without_a_cluster(monkeypatch):
    """Work in this process however many images there are, which saves seconds in every test."""
    monkeypatch.setattr("gpuroi.jobs.workers.likely_tiles", lambda path: 0)
