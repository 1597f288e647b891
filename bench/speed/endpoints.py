"""What foci, beds, margins and the hot spot add to a prediction, and the hot spot of ten million cells.

    python -m bench speed.endpoints MODEL

Counted is the CPU time of finding, scoring, writing and drawing them. A mosaic is not a real slide.
"""

import argparse
import logging
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from bench.common import data_folder, print_table
from bench.data.mosaic import mosaic
from bench.speed.ihc_slides import ki67_mosaic
from bench.speed.report import timed_prediction
from gpuroi.jobs.predict import finish, written_outlines
from gpuroi.measuring.ihc.hot_spot import ScoredNuclei
from gpuroi.results.cells import BAND_PX

EVERY_ENDPOINT = {"margin": 500, "export": "dissection"}
STEPS = (
    (written_outlines, "with_foci_of"),
    *((finish, name) for name in ("measure_slide", "write_zones", "write_dissection_page", "_write_overlay")),
)
"""They take in the other measurements and the rest of the overlay too, and with `--ihc` all the counting."""
PITCH_PX = 20


def slide_rows(model):
    slides = {
        "warm-up": (mosaic(size=(2048, 2048)), {"ihc": "nuclear"}),
        "a gigapixel mosaic at 0.5 µm/px": (mosaic(1, mpp=0.5), {}),
        "a Ki-67 gigapixel mosaic, `--ihc nuclear`": (ki67_mosaic(60, 0.25), {"ihc": "nuclear"}),
        **{name: (data_folder() / "whole" / name, {}) for name in ("duodenum-he.tif", "lymph-node-he.tif")},
    }
    for name, (slide, options) in slides.items():
        with tempfile.TemporaryDirectory() as folder:
            options |= EVERY_ENDPOINT | {"allow_unfamiliar": True}
            whole, own = timed_prediction(slide, model, Path(folder), STEPS, **options)
        if name != "warm-up":
            yield name, f"{whole:.1f}", f"{own:.2f}", f"{own / (whole - own):.1%}"


def hot_spot_cost(count, chance_at):
    """The CPU seconds and the most gigabytes, for cells that lie at random in a square."""
    rng, side = np.random.default_rng(0), round(PITCH_PX * count**0.5)
    tracemalloc.start()  # It sees Numba's arrays as well as NumPy's.
    nuclei = ScoredNuclei(1, BAND_PX)
    for top in range(0, side, BAND_PX):
        x = np.sort(rng.integers(0, side, round(count * min(BAND_PX, side - top) / side)))
        y = top + rng.integers(0, min(BAND_PX, side - top), len(x))
        nuclei.add(x, y, rng.random(len(x)) < chance_at(x / side, y / side))
    started = time.process_time()
    nuclei.hot_spots([])
    seconds, (_, most_bytes) = time.process_time() - started, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return f"{seconds:.1f}", f"{most_bytes / 1e9:.2f}"


def hot_spot_rows(count):
    layouts = {
        "2%, evenly": lambda x, y: 0.02,
        "30%, evenly": lambda x, y: 0.3,
        "95%, evenly": lambda x, y: 0.95,
        "from none at the top to 80% at the bottom": lambda x, y: 0.8 * y,
        "in patches of 5% to 55%": lambda x, y: 0.3 + 0.25 * np.sin(90 * x) * np.sin(70 * y),
    }
    hot_spot_cost(1000, layouts["30%, evenly"])
    return [(name, *hot_spot_cost(count, chance_at)) for name, chance_at in layouts.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    logging.disable(logging.WARNING)
    header = "slide", "CPU seconds", "of them for these", "added"
    print_table("Foci, beds, margins and hot spots", header, slide_rows(parser.parse_args().model))
    print_table("The hot spot of ten million cells", ("positive", "CPU seconds", "GB"), hot_spot_rows(10**7))


if __name__ == "__main__":
    main()
