"""What a prediction would see of a slide."""

import pickle
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.survey import survey_slide
from gpuroi.settings.run import RunOptions
from gpuroi.slides import opening
from gpuroi.slides.finding import SlideRef
from tests.drawn import reduced


class Seen(NamedTuple):
    info: opening.SlideInfo
    tissue: np.ndarray
    pixels: list[np.ndarray]


def pyramid(rgb, *downsamples):
    return {factor: reduced(rgb, factor) for factor in (1, *downsamples)}


def seen(path, scales=(1, 4)):
    """The survey, and the pixels at each scale as a process that has not surveyed the slide reads them."""
    opening._kept.cache_clear()
    survey = survey_slide(SlideRef.of(path), RunOptions(mpp=0.5))
    opening._kept.cache_clear()
    canvases = [
        pickle.loads(pickle.dumps(SlideCanvas(survey.info, scale, survey.tissue))) for scale in scales
    ]
    return Seen(survey.info, survey.tissue.pixels, [canvas.read(canvas.extent)[0] for canvas in canvases])


def whole(slide, level=0):
    return slide.read(level, slide.info.levels[level].extent)


def assert_same_slide(slide, other):
    """Two readers agree on all that they say of it, and on every pixel."""
    assert slide.info.reader != other.info.reader
    assert replace(slide.info, reader=other.info.reader) == other.info
    for level in range(len(slide.info.levels)):
        assert np.array_equal(whole(slide, level), whole(other, level))


def difference(first, second):
    """The largest difference between the means of 8 × 8 blocks, which JPEG's noise does not reach."""
    return np.abs(reduced(first, 8).astype(int) - reduced(second, 8)).max()


def is_alike(found, expected):
    """As when one was read from another level than the other."""
    if found.tissue.shape != expected.tissue.shape or np.mean(found.tissue != expected.tissue) > 0.01:
        return False
    # Where the masks differ by a pixel, so does the glass that is painted white.
    pairs = zip(found.pixels, expected.pixels, strict=True)
    return all(difference(np.minimum(a, 243), np.minimum(b, 243)) <= 8 for a, b in pairs)
