"""IHC scores against counted Ki-67 fields, changed copies of them, negative cores and drawn cells.

python -m bench accuracy.ihc [--tuning]

All goes through `gpuroi.measure` with its defaults. They were chosen on fields 00 to 11: see --tuning.
"""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import gpuroi
from bench.accuracy.robustness import as_jpeg
from bench.common import data_folder, print_table
from bench.data.ocelot import scratch
from gpuroi.measuring.ihc.scores import GradeCounts, scores_of
from gpuroi.results.cells import read_cells
from gpuroi.results.result import read_results
from tests.drawn_nuclei import BLACK, DAB, drawn_nuclei, dyed, granules

FIELD_MPP, DRAWN_MPP = 0.25, 0.5
MATCH_UM = 5
LAST_TUNING_FIELD = 11
FIELD_GLASS = np.array([222, 218, 208])
FIELD_DYES = np.array([[0.75, 0.57, 0.33], DAB])
MOST_COUNTERSTAIN = 0.3
"""What unmixes to more hematoxylin than this is the grey of saturated DAB."""


def restained(rgb, counterstain=1.0, dab=1.0, hue=FIELD_DYES[0], glass=FIELD_GLASS):
    density = np.log10(FIELD_GLASS / rgb.clip(1))
    blue = (density @ np.linalg.pinv(FIELD_DYES))[..., :1].clip(0, MOST_COUNTERSTAIN)
    density = counterstain * blue * np.array(hue) + dab * (density - blue * FIELD_DYES[0])
    return np.rint(np.array(glass) * 10**-density).clip(0, 255).astype(np.uint8)


def at_pixel_size(mpp):
    zoom = FIELD_MPP / mpp
    method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    return mpp, lambda rgb: cv2.resize(rgb, None, fx=zoom, fy=zoom, interpolation=method)


COPIES = {
    "white glass": (FIELD_MPP, lambda rgb: restained(rgb, glass=(246, 246, 246))),
    "dim, bluish glass": (FIELD_MPP, lambda rgb: restained(rgb, glass=(195, 203, 218))),
    "purple counterstain": (FIELD_MPP, lambda rgb: restained(rgb, hue=(0.62, 0.72, 0.31))),
    "counterstain × 2": (FIELD_MPP, lambda rgb: restained(rgb, counterstain=2)),
    "counterstain × 0.7": (FIELD_MPP, lambda rgb: restained(rgb, counterstain=0.7)),
    "DAB × 0.7": (FIELD_MPP, lambda rgb: restained(rgb, dab=0.7)),
    "both × 0.7": (FIELD_MPP, lambda rgb: restained(rgb, 0.7, 0.7)),
    "both × 0.5": (FIELD_MPP, lambda rgb: restained(rgb, 0.5, 0.5)),
    "JPEG quality 70": (FIELD_MPP, lambda rgb: as_jpeg(rgb, 70)),
    "an even brown of 0.15": (FIELD_MPP, lambda rgb: dyed(rgb, 0.15)),
    **{f"at {mpp} µm/px": at_pixel_size(mpp) for mpp in (0.17, 0.35, 0.5, 0.75, 1.0)},
}
DRAWINGS = {
    "mixed": {},
    "pale counterstain": {"counterstain": 0.12, "cytoplasm": 0.02},
    "dark counterstain": {"counterstain": 0.7, "cytoplasm": 0.15},
    "yellow glass, another blue": {"glass": (228, 218, 190), "dyes": ((0.8, 0.55, 0.24), DAB)},
    "touching": {"gap_px": -1},
    "small, 4 to 6 µm": {"radii_px": (4, 6)},
    "large, 10 to 14 µm": {"radii_px": (10, 14)},
    "all positive": {"dab": (0.3, 0.5, 0.8), "cytoplasm": 0.1},
    "every density to 0.9": {"dab": np.linspace(0, 0.9, 91)},
    "17 to 20 µm": {"radii_px": (17, 20), "stretches": (1, 1.1)},
    "5 to 20 µm": {"radii_px": (5, 20)},
    "long, 16 × 4 µm": {"radii_px": (7, 9), "stretches": (1.8, 2.1), "gap_px": 10},
    "packed, 6.5 µm apart": {"radii_px": (5, 6), "pitch_px": 13, "counterstain": 0.7, "dab": (0, 0, 0, 0.7)},
    "in brown cytoplasm": {"brown_cytoplasm": 0.3, "gap_px": 6},
    "in brown membranes": {"membranes": (0, 0.6), "gap_px": 6},
}
LYMPHOCYTE = {"dab": (0,), "radii_px": (5.5, 7), "counterstain": 0.6}
LYMPHOCYTES = {
    "apart": {"membranes": (0, 0, 0.6), "gap_px": 10},
    "touching": {"membranes": (0, 0, 0.6), "gap_px": 4},
    "packed, a third positive": {"membranes": (0, 0, 0.7), "pitch_px": 17},
    "packed, three quarters positive": {"membranes": (0, 0.7, 0.7, 0.7), "pitch_px": 17},
    "weak to strong": {"membranes": (0, 0.3, 0.5, 0.9), "membrane_px": 3, "gap_px": 6},
}
CORE_SIDE_PX = 1200
OVERLAYS = {
    "as it is": lambda rgb: rgb,
    "an even brown of 0.15": lambda rgb: dyed(rgb, 0.15),
    "a brown rim": lambda rgb: dyed(rgb, 0.5 * np.exp(-np.arange(CORE_SIDE_PX) / 60)[:, None]),
    "carbon": lambda rgb: dyed(rgb, 1.5 * granules(CORE_SIDE_PX, clumps=100), BLACK),
}


def measured(slides, mpp, mode="nuclear"):
    """Each slide's scores, and its cells' x and y in µm. A slide is a file or an array."""
    with scratch() as folder:
        paths = [s if isinstance(s, Path) else Path(folder, f"{n:02}.bmp") for n, s in enumerate(slides)]
        for slide, path in zip(slides, paths, strict=True):
            if slide is not path:
                Image.fromarray(slide).save(path)
        gpuroi.measure(paths, output := Path(folder, "out"), ihc=mode, mpp=mpp, workers=1)
        results, found = {result.slide: result for result in read_results(output)}, []
        for path in paths:
            if not (result := results[path.stem]).ihc:
                raise RuntimeError(f"{path.name} has no score: {result.error}")
            cells = read_cells(output / path.stem, result)
            found.append((result.ihc, mpp * np.column_stack([cells["x"], cells["y"]])))
        return found


def marks_of(image):
    """The marked cells' x and y in µm, and the percentage that is positive."""
    features = json.loads((image.parents[1] / "cells" / f"{image.stem}.geojson").read_text())["features"]
    marks = {f["properties"]["classification"]["name"]: f["geometry"]["coordinates"] for f in features}
    points = FIELD_MPP * np.array(marks["Positive"] + marks["Negative"])
    return points, 100 * len(marks["Positive"]) / len(points)


def detection(found, marked):
    """Precision, recall and F1 over all fields. A mark matches at most one nucleus."""
    near = [cdist(own, marks) <= MATCH_UM for own, marks in zip(found, marked, strict=True)]
    matches = sum(pairs[linear_sum_assignment(pairs, maximize=True)].sum() for pairs in near)
    found_count, marked_count = sum(map(len, found)), sum(map(len, marked))
    return matches / found_count, matches / marked_count, 2 * matches / (found_count + marked_count)


def fields(images):
    marked, counted = zip(*map(marks_of, images), strict=True)

    def scored(slides, mpp):
        scores, cells = zip(*measured(slides, mpp), strict=True)
        return np.array([own["percent_positive"] for own in scores]), detection(cells, marked)

    original, (precision, recall, f1) = scored(images, FIELD_MPP)
    rows = [
        (image.stem, f"{a:.1f}", f"{b:.1f}") for image, a, b in zip(images, counted, original, strict=True)
    ]
    print_table("Percent positive", ("field", "counted", "measured"), rows)
    errors = original - counted
    print(f"\nMean error {np.abs(errors).mean():.1f} points, and bias {errors.mean():+.1f}.")
    print(f"Precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}.")

    def copies():
        for name, (mpp, change) in COPIES.items():
            percent, (*_, f1) = scored([change(np.array(Image.open(image))) for image in images], mpp)
            moved, error = np.abs(percent - original), np.abs(percent - counted)
            yield name, f"{moved.mean():.1f}", f"{moved.max():.1f}", f"{error.mean():.1f}", f"{f1:.3f}"

    print_table("Copies, in points", ("copy", "mean move", "largest move", "mean error", "F1"), copies())


def _middle(path):
    """At 0.5 µm/px, with a strip of the core's glass along the top."""
    rgb = np.array(Image.open(path).convert("RGB").reduce(2))
    start = (len(rgb) - CORE_SIDE_PX) // 2
    middle = rgb[start : start + CORE_SIDE_PX, start : start + CORE_SIDE_PX]
    middle[:16] = np.median(rgb[:50, :50], axis=(0, 1))
    return middle


def negative_cores():
    paths, rows = sorted((data_folder() / "ihc-cores").glob("negative-*.jpg")), []
    for mode in ("nuclear", "cell"):
        rows.append(
            ("whole", mode, *(own["percent_positive"] for own, _ in measured(paths, FIELD_MPP, mode)))
        )
    middles = list(map(_middle, paths))
    for name, overlay in OVERLAYS.items():
        found = measured(list(map(overlay, middles)), DRAWN_MPP)
        rows.append((f"middle, {name}", "nuclear", *(own["percent_positive"] for own, _ in found)))
    print_table("Negative cores, percent positive", ("part", "mode", *(path.stem for path in paths)), rows)


def _drawn(looks, **shared):
    return [drawn_nuclei(640, 100 + seed, **shared | look) for seed, look in enumerate(looks.values())]


def drawings():
    drawn, rows = _drawn(DRAWINGS), []
    found = measured([own.rgb for own in drawn], DRAWN_MPP)
    for name, own, (scores, cells) in zip(DRAWINGS, drawn, found, strict=True):
        true = scores_of(GradeCounts.of(np.rint(1000 * own.dab), scores["cuts"]), "nuclear")
        errors = (f"{scores[key] - true[key]:+.1f}" for key in ("percent_positive", "h_score"))
        rows.append((name, len(own.dab), len(cells), *errors))
    print_table("Drawn nuclei", ("drawing", "drawn", "found", "percent, error", "H-score, error"), rows)


def lymphocytes():
    drawn, rows = _drawn(LYMPHOCYTES, **LYMPHOCYTE), []
    found = measured([own.rgb for own in drawn], DRAWN_MPP, "cell")
    for name, own, (scores, cells) in zip(LYMPHOCYTES, drawn, found, strict=True):
        error = scores["percent_positive"] - 100 * np.mean(own.membranes > 0)
        rows.append((name, len(own.dab), len(cells), f"{error:+.1f}"))
    print_table("Drawn lymphocytes, with --ihc cell", ("drawing", "drawn", "found", "percent, error"), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true")
    tuning = parser.parse_args().tuning
    images = sorted((data_folder() / "ki67" / "images").glob("*.png"))
    fields([image for image in images if (int(image.stem) <= LAST_TUNING_FIELD) == tuning])
    negative_cores()
    drawings()
    lymphocytes()


if __name__ == "__main__":
    main()
