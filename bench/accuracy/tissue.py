"""The tissue mask against real slides, altered copies of them, model-labelled outlines and drawn cases."""

import json
import time
from functools import cache
from itertools import product

import cv2
import numpy as np
from scipy import ndimage

from bench.common import best_seconds, data_folder, print_table
from gpuroi.box import Box
from gpuroi.slides.opening import open_slide
from gpuroi.tissue.detect import detect_tissue
from gpuroi.tissue.mask import find_tissue
from gpuroi.tissue.overview import read_overview
from tests import sections
from tests.sections import PENS, SECTION, STAINS, flare, ink, only, recompressed, scanned, section, stroke

BIOPSIES = (
    "colon-he",
    "stomach-he",
    "duodenum-he",
    "duodenum-chromogranin",
    "pancreas-red-chromogen",
    "stomach-silver",
)
"""Slides without fat, whose tissue is what is stained."""
HULLS_MM2 = {"pale-a": 0.96, "pale-b": 1.36, "negative-glands": 1.09, "negative-stroma": 1.33}
FIELDS = {"ocelot/train": 0.778, "colon/train": 0.62, "lung/train": 1.0, "ki67": 0.25}

LABELLED = {
    ("slides/pen/tcga-green-pen.png", 4): {
        "tissue": ["0,0 47,0 19,55 18,100 0,100", "68,0 100,0 100,100 47,100 49,60"],
        "ink": ["53,0 62,0 52,33 41,62 39,100 24,100 25,63 39,27"],
    },
    ("slides/pen/wsi-blue-pen.png", 30): {
        "tissue": ["36,3 68,3 71,17 58,33 58,60 52,72 30,78 29,55 37,42", "0,35 18,35 18,60 6,75 0,75"],
        "ink": ["84,46 100,50 100,57 85,55", "88,78 91,78 92,100 87,100"],
        "glass": ["78,8 100,8 100,40 70,38", "20,93 82,75 82,100 20,100"],
    },
    ("slides/pen/histoprep-slide_with_ink.jpeg", 2): {
        "tissue": ["22,35 35,38 35,50 22,48", "56,55 64,58 64,72 56,70", "74,58 84,62 84,78 74,76"],
        "ink": ["68.5,78 70.5,93 66.5,90"],
        "glass": ["0,70 45,70 45,100 0,100", "58,0 100,0 100,30 58,30"],
    },
    ("faults-ihc/red-ink-on-tissue.jpg", 1.25): {
        "tissue": ["0,0 100,0 100,100 38,100 38,45 28,29 0,29"],
        "ink": ["19,34 30,44 33,62 29,86 17,99 4,90 1,70 6,45"],
    },
    ("faults-ihc/surgical-ink.tif", 0.8): {
        "fat": ["36,0 100,0 100,35 62,35 36,15", "70,72 100,68 100,98 60,98 60,85"],
        "glass": ["0,0 24,0 28,22 60,50 60,63 42,80 38,100 0,100"],
    },
    ("whole/lymph-node-cytokeratin.tif", 1.6): {
        "tissue": ["10,15 30,13 40,30 35,52 22,55 7,40"],
        "fat": ["45,15 59,15 57,85 40,92 20,88 5,65 25,64 44,52", "72,15 76,45 98,48 98,62 80,58 70,35"],
        "glass": ["0,85 20,100 0,100", "67,60 71,70 69,85 66,85", "92,80 100,70 100,100 76,100 76,93 90,92"],
    },
    ("slides/tiff/ncrf-tumor_001aaf.tif", 7.8): {
        "fat": ["8,45 38,42 52,50 62,46 58,32 80,33 86,48 84,58 30,62 10,57"],
        "glass": ["0,0 100,0 100,100 0,100 0,67 20,73 50,71 92,62 94,30 70,22 0,21"],
    },
    ("whole/lymph-node-he.tif", 1.0): {
        "tissue": ["12,15 28,15 41,40 35,70 22,72 9,45"],
        "fat": ["45,20 60,20 58,95 10,95 5,70 25,85 44,65", "75,72 98,72 98,95 78,95"],
    },
}
"""Model-labelled samples of each file at its pixel size: polygons in percent of the width and height."""


def relit(rgb, light):
    return (rgb * np.asarray(light, np.float32)).round().clip(0, 255).astype(np.uint8)


def dimming(rgb):
    return np.linspace(1, 0.85, rgb.shape[1])[:, None]


def noisy(rgb):
    return (rgb + np.random.default_rng(0).normal(0, 2, rgb.shape)).round().clip(0, 255).astype(np.uint8)


def rescaled(factor):
    return lambda image: cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)


def cropped(image):
    return np.ascontiguousarray(image[len(image) // 5 : -len(image) // 5, image.shape[1] // 4 :])


def same(image):
    return image


COPIES = {
    "as it is": (same, same, 1),
    "pixels twice as large": (rescaled(0.5), rescaled(0.5), 2),
    "pixels 3.3 times as large": (rescaled(0.3), rescaled(0.3), 1 / 0.3),
    "JPEG of quality 60": (lambda rgb: recompressed(rgb, 60), same, 1),
    "noise of 2 levels": (noisy, same, 1),
    "pink cast": (lambda rgb: relit(rgb, (1, 0.92, 0.97)), same, 1),
    "blue cast": (lambda rgb: relit(rgb, (0.85, 0.93, 1.02)), same, 1),
    "yellow cast": (lambda rgb: relit(rgb, (0.96, 0.94, 0.84)), same, 1),
    "light that falls by 15%": (lambda rgb: relit(rgb, dimming(rgb)), same, 1),
    "cropped": (cropped, cropped, 1),
}
"""What each does to the pixels, to their labels, and to the pixel size."""


@cache
def overview(name, mpp=None):
    """The pixels on which the mask is found, and their size."""
    with open_slide(data_folder() / name) as slide:
        mpp = mpp or slide.info.mpp
        step = find_tissue(slide, mpp).step
        return read_overview(slide, step), step * mpp


def stained_and_body(rgb, pixel_um):
    """Pixels with a channel under 0.93 of the glass; and those closed by 25 µm, with their holes filled."""
    stained = (rgb < 0.93 * np.median(rgb[rgb.min(axis=2) > 200], axis=0)).any(axis=2)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(25 / pixel_um) + 1,) * 2)
    return stained, ndimage.binary_fill_holes(cv2.morphologyEx(stained.view(np.uint8), cv2.MORPH_CLOSE, disc))


def glass_and_kept(path):
    """The share of glass in the mask, and that of the stain which it keeps, on pixels half as large."""
    with open_slide(path) as slide:
        mask = find_tissue(slide, slide.info.mpp)
        rgb = read_overview(slide, mask.step // 2)
        stained, body = stained_and_body(rgb, slide.info.mpp * mask.step / 2)
    tissue = mask.read(Box.of_shape(rgb.shape), mask.step // 2)
    return 1 - body[tissue].mean(), tissue[stained].mean()


def biopsy_rows():
    for name in BIOPSIES:
        yield name, *(f"{share:.1%}" for share in glass_and_kept(data_folder() / f"whole/{name}.tif"))


def moved(labels, move):
    return move(labels.astype(np.uint8) * 255) > 127


@cache
def labelled():
    """Each file's name, overview and pixel size, and the samples of each kind."""
    found = []
    for (name, mpp), kinds in LABELLED.items():
        (rgb, pixel_um), samples = overview(name, mpp), {}
        for kind, polygons in kinds.items():
            corners = [np.array([xy.split(",") for xy in polygon.split()], float) for polygon in polygons]
            corners = [np.rint(xy * rgb.shape[1::-1] / 100).astype(np.int32) for xy in corners]
            samples[kind] = cv2.fillPoly(np.zeros(rgb.shape[:2], np.uint8), corners, 1).view(bool)
        found.append((name.rpartition("/")[2], rgb, pixel_um, samples))
    return found


KINDS = "tissue", "fat", "ink", "glass"


def labelled_rows():
    for name, rgb, pixel_um, samples in labelled():
        tissue = detect_tissue(rgb, pixel_um)
        yield name, *(f"{tissue[samples[kind]].mean():.1%}" if kind in samples else "" for kind in KINDS)


def copy_rows():
    """The biopsies' worst figures, and the mean share of each kind of sample that is taken for tissue."""
    biopsies = [overview(f"whole/{name}.tif") for name in BIOPSIES]
    truths = [stained_and_body(*biopsy) for biopsy in biopsies]
    for copy, (alter, move, coarser) in COPIES.items():
        glass, kept, taken = [], [], {kind: [] for kind in KINDS}
        for (rgb, pixel_um), (stained, body) in zip(biopsies, truths, strict=True):
            tissue = detect_tissue(alter(rgb), pixel_um * coarser)
            glass.append(np.sum(tissue & ~moved(body, move)) / max(1, tissue.sum()))
            kept.append(tissue[moved(stained, move)].mean())
        for _, rgb, pixel_um, samples in labelled():
            tissue = detect_tissue(alter(rgb), pixel_um * coarser)
            for kind, sample in samples.items():
                if (sample := moved(sample, move)).any():
                    taken[kind].append(tissue[sample].mean())
        yield copy, *(f"{share:.1%}" for share in (max(glass), min(kept), *map(np.mean, taken.values())))


INKS = PENS | {"pale green": (130, 200, 160), "pale blue": (120, 170, 230), "pure red": (230, 15, 25)}
INKED = "colon-he", "duodenum-chromogranin", "lymph-node-he", "pancreas-red-chromogen"


def inked(rgb, color, where):
    cover = cv2.GaussianBlur(where.astype(np.float32), (0, 0), 1.5)[..., None]
    return relit(rgb, np.exp(cover * np.log(np.float32(color) / 243)))


def inked_slides(color):
    """Real slides under a stroke from edge to edge, and under a dot where their tissue is broadest."""
    for name in INKED:
        rgb, pixel_um = overview(f"whole/{name}.tif")
        tissue, blank = clean_tissue(name), np.zeros(rgb.shape[:2], np.uint8)
        depth = cv2.distanceTransform(np.pad(tissue, 1).view(np.uint8), cv2.DIST_L2, 3)
        y, x = map(int, np.unravel_index(depth.argmax(), depth.shape))
        window = np.s_[max(0, y - 250) : y + 250, max(0, x - 250) : x + 250]
        line = cv2.line(blank.copy(), (x - 2000, y - 600), (x + 2000, y + 600), 1, 40)
        for shape, where in (("stroke", line), ("dot", cv2.circle(blank, (x, y), 35, 1, -1))):
            yield shape, inked(rgb[window], color, where[window]), pixel_um, tissue[window], where[window]


@cache
def clean_tissue(name):
    return detect_tissue(*overview(f"whole/{name}.tif"))


def ink_rows():
    for name, color in INKS.items():
        left, kept = {"stroke": [], "dot": []}, []
        for shape, rgb, pixel_um, clean, where in inked_slides(color):
            tissue = detect_tissue(rgb, pixel_um)
            left[shape].append(tissue[where > 0].mean())
            kept.append(tissue[clean & (cv2.dilate(where, np.ones((15, 15), np.uint8)) == 0)].mean())
        yield name, *(f"{np.mean(shares):.1%}" for shares in left.values()), f"{min(kept):.1%}"


INKLIKE = {
    "faults/trichrome.jpg": 0.778,
    "faults/alcian-blue.jpg": 0.778,
    "faults-ihc/red-cytoplasm.tif": None,
    "slides/aperio/CMU-1-Small-Region.svs": None,
    "whole/pancreas-red-chromogen.tif": None,
    "whole/duodenum-chromogranin.tif": None,
    "whole/lymph-node-cytokeratin.tif": None,
    "whole/stomach-silver.tif": None,
    "whole/duodenum-he.tif": None,
}
"""Stains in the colors of pens, and the pixel size of the files that lack one."""


def deepened(rgb):
    return (243 * (rgb / np.float32(243)) ** 2).clip(0, 255).astype(np.uint8)


def inklike_rows():
    """The share of the clearly stained pixels that is kept."""
    for name, mpp in INKLIKE.items():
        rgb, pixel_um = overview(name, mpp)
        blurred = (cv2.GaussianBlur(rgb, (0, 0), sigma_um / pixel_um) for sigma_um in (5, 15))
        copies = rgb, deepened(rgb), *blurred
        stained = rgb.min(axis=2) < 200
        yield (
            name.rpartition("/")[2],
            *(f"{detect_tissue(copy, pixel_um)[stained].mean():.1%}" for copy in copies),
        )


def drawn_cases():
    """The kind, the pixels, and the true tissue."""
    whole, pale = only(SECTION), sections.PALE_IHC
    for stain in (sections.H_AND_E, pale, *STAINS.values()):
        yield "clean glass, ten stains", scanned(section(stain)), whole
    for density in (section(), section(pale)):
        for glass in ((243, 234, 243), (225, 230, 245), (245, 235, 200), (200, 225, 250), (190, 188, 185)):
            yield "tinted glass", scanned(density, glass), whole
        for light in ((0.2, 0.2, 0.2), (0, 0.08, 0.02), (0.02, 0.06, 0.14)):
            yield "uneven light", scanned(density + sections.slope(light)), whole
            yield "uneven light", scanned(density + sections.vignette(light)), whole
        for quality in (90, 70):
            yield "flare and JPEG", recompressed(scanned(density + flare(density)), quality), whole
        for color, width in product(((60, 60, 62), (190, 182, 172), (150, 130, 100)), (3, 9)):
            edge = ink(color, stroke((0, 20), (400, 60), width))
            yield "a coverslip's edge", scanned(density + edge), whole
        yield "unscanned black", scanned(density) * ~only(np.s_[:60, 100:])[..., None], whole
    dab = section(((0.9, 1.6, 2.2), (0.5, 0.9, 1.3)), np.s_[90:270, 60:200])
    yield "pale IHC beside dark DAB", scanned(section(pale) + dab), whole
    yield "fat", scanned(sections.fat()), whole
    for color in INKS.values():
        yield "ink on glass", scanned(section() + ink(color, stroke())), whole
        across = stroke((190, 0), (210, 300), 30)
        yield "ink across tissue", scanned(section() + ink(color, across)), whole & ~across


def drawn_rows():
    overlaps = {}
    for (kind, rgb, truth), pixel_um in product(drawn_cases(), (4, 8, 24)):
        tissue = detect_tissue(rgb, pixel_um)
        overlaps.setdefault(kind, []).append(np.sum(tissue & truth) / np.sum(tissue | truth))
    for kind, values in overlaps.items():
        yield kind, len(values), f"{np.mean(values):.3f}", f"{min(values):.3f}"


def field_rows():
    for path in sorted((data_folder() / "slides/tma").glob("*.json")):
        tissue = detect_tissue(*overview(f"slides/tma/{path.stem}.png", 25))
        middles, discs = np.zeros((2, *tissue.shape), np.uint8)
        for core in json.loads(path.read_text()):
            center = round(core["x"]), round(core["y"])
            cv2.circle(middles, center, 7, 1, -1)
            cv2.circle(discs, center, round(core["radius"]) + 1, 1, -1)
        yield f"{path.stem}, of its cores' middles", f"{tissue[middles > 0].mean():.1%}"
        yield f"{path.stem}, of the glass between them", f"{tissue[discs == 0].mean():.1%}"
    for name, hull_mm2 in HULLS_MM2.items():
        rgb, pixel_um = overview(f"ihc-cores/{name}.jpg", 0.25)
        yield (
            f"{name}, of its hull",
            f"{detect_tissue(rgb, pixel_um).sum() * pixel_um**2 / 1e6 / hull_mm2:.1%}",
        )
    for name, mpp in FIELDS.items():
        shares = []
        for path in (data_folder() / name / "images").iterdir():
            with open_slide(path) as slide:
                shares.append(find_tissue(slide, mpp).pixels.mean())
        yield f"{name}, of its fields", f"{np.mean(shares):.1%}"


def time_rows():
    colon, pixel_um = overview("whole/colon-he.tif")
    cases = {
        "a field": overview("faults/control.tif"),
        "colon-he": (colon, pixel_um),
        "lymph-node-he": overview("whole/lymph-node-he.tif"),
        "a slide with pen": overview("slides/pen/histoprep-slide_with_ink.jpeg", 2),
        "the largest mask": (np.tile(colon, (2, 2, 1)), pixel_um),
    }
    for name, case in cases.items():
        seconds = best_seconds(lambda case=case: detect_tissue(*case), clock=time.process_time)
        yield name, f"{case[0].size / 3e6:.2f}", f"{1000 * seconds:.0f}"


TABLES = {
    "Biopsies": (("slide", "glass in the tissue", "stained pixels kept"), biopsy_rows),
    "Samples taken for tissue": (("file", *KINDS), labelled_rows),
    "Altered copies": (("copy", "most glass", "least stained kept", *KINDS), copy_rows),
    "Drawn ink on real slides": (("ink", "stroke left", "dot left", "least other tissue kept"), ink_rows),
    "Stains like ink": (("file", "as it is", "twice as dense", "blurred by 5 µm", "by 15 µm"), inklike_rows),
    "Drawn overviews": (("kind", "cases", "mean IoU", "least IoU"), drawn_rows),
    "Cores and fields": (("what", "tissue"), field_rows),
    "Time for the mask": (("overview", "Mpx", "CPU ms"), time_rows),
}


def main():
    cv2.setNumThreads(1)
    for title, (header, rows) in TABLES.items():
        print_table(title, header, rows())


if __name__ == "__main__":
    main()
