"""Small slides for every reader, the accidents that befall files, and what comes of each."""

import re
import struct

import numpy as np
import tifffile
from PIL import Image

from gpuroi.errors import InputError
from tests.drawn import reduced, section, write_pyramid, write_svs
from tests.slides import vendor_files as vendor
from tests.slides.surveyed import is_alike, pyramid, seen

RGB = section(256, 384, glass=0.34)
RGB[:128, :128] = 243
LEVELS = pyramid(RGB, 2, 4)


def _is_glass(*at):
    return at == (1, 0, 0)


def _plain(path, **options):
    Image.fromarray(RGB).save(path, **options)
    return path


WRITERS = {
    "jpeg.svs": lambda path: write_svs(path, RGB),
    "jpeg.tif": lambda path: write_pyramid(path, RGB, compression="jpeg", downsamples=(1, 2, 4)),
    "one-level.tif": lambda path: write_pyramid(path, RGB, compression="jpeg", downsamples=(1,)),
    "sparse.tif": lambda path: vendor.write_levels(path, LEVELS, omit=_is_glass),
    "bare.tif": lambda path: write_pyramid(path, RGB, compression=None),
    "jpeg2000.tif": lambda path: write_pyramid(
        path, RGB, compression="jpeg2000", compressionargs={"level": 40}
    ),
    "strips.tif": lambda path: _plain(path, compression="tiff_lzw"),
    "channels.ome.tif": lambda path: vendor.write_channels(path, RGB, "jpeg"),
    "jxr.ndpi": lambda path: vendor.write_ndpi(path, RGB),
    "leica.scn": lambda path: vendor.write_scn(path, RGB, offset=(64, 32)),
    "philips.tiff": lambda path: vendor.write_philips(path, RGB, vendor.padded(reduced(RGB, 2))),
    "mirax.mrxs": lambda path: vendor.write_mrxs(path, RGB),
    "dicom": lambda path: vendor.write_dicom(path, LEVELS),
    "sparse-dicom": lambda path: vendor.write_dicom(path, LEVELS, omit=_is_glass),
    "jxr.czi": lambda path: vendor.write_czi(path, pyramid(RGB, 2)),
    "ome.zarr": lambda path: vendor.write_zarr(path, pyramid(RGB, 2), tile=256),
    "plain.png": _plain,
    "plain.jpg": _plain,
    "plain.jp2": lambda path: _plain(path, quality_layers=[10], irreversible=True),
    "jpeg.ndpi": lambda path: vendor.write_jpeg_ndpi(path, RGB, downsamples=(1, 2, 4, 32)),
    "unlisted.ndpi": lambda path: vendor.write_jpeg_ndpi(path, RGB, table=None),
    "extended-dicom": lambda path: vendor.write_dicom(path, LEVELS, table="extended"),
    "fragments-dicom": lambda path: vendor.write_dicom(path, LEVELS, table="empty", fragments=2),
}


def _pages(tiff):
    return [page.aspage() for top in tiff.pages for page in (top, *(top.aspage().pages or ()))]


def _spans(pattern, data):
    return [match.span() for match in re.finditer(pattern, data, re.DOTALL)]


def _words(start, length, size):
    return [[(at, at + size)] for at in range(start, start + length, size)]


def layout(file):
    """Which bytes of a file are inside a tile, and the (start, stop) of the fields of each table entry."""
    data, entries = file.read_bytes(), []
    if data.startswith(b"II*"):
        tiles = []
        with tifffile.TiffFile(file) as tiff:
            for page in _pages(tiff):
                tiles += [
                    (at, at + size) for at, size in zip(page.dataoffsets, page.databytecounts, strict=True)
                ]
                tables = [page.tags[code] for code in ((324, 325) if 324 in page.tags else (273, 279))]
                fields = [(tag.valueoffset, tag.valuebytecount // tag.count) for tag in tables]
                entries += [
                    [(at + i * n, at + i * n + n) for at, n in fields] for i in range(tables[0].count)
                ]
                if starts := page.tags.get(65426):  # of the restart intervals in an NDPI level's one JPEG
                    tiles.append((page.tags[273].value[0], page.dataoffsets[0]))
                    entries += _words(starts.valueoffset, starts.valuebytecount, 4)
    elif file.suffix == ".czi":
        heads = [start for start, _ in _spans(b"ZISRAWSUBBLOCK", data)]
        tiles = [(at + 288, at + 288 + struct.unpack_from("<q", data, at + 40)[0]) for at in heads]
        entries = [[(at + 6, at + 14)] for at, _ in _spans(b"DV\x03\0\0\0", data)[len(heads) :]]
    elif file.suffix == ".dcm":
        tiles = _spans(b"\xff\xd8\xff.*?\xff\xd9", data)
        entries = [[(start - 4, start)] for start, _ in tiles]
        for pattern, size in ((rb"\xff{4}\xfe\xff\0\xe0", 4), (rb"\xe0\x7f\x01\0OV\0\0", 8)):  # offset tables
            for _, at in _spans(pattern, data)[:1]:
                entries += _words(at + 4, int.from_bytes(data[at : at + 4], "little"), size)
    elif file.name == "Index.dat":
        tiles = []
        entries = [[(at + 4, at + 8), (at + 8, at + 12)] for at in range(len(data) - 96, len(data), 16)]
    else:  # a header, or one piece of pixels
        tiles = [] if file.suffix == ".ini" or file.name.startswith(".") else [(0, len(data))]
    inside = np.zeros(len(data), bool)
    for start, stop in tiles:
        inside[start:stop] = True
    return inside, entries


def damage(file, random):
    """Gives the accident's name, and whether it changed only bytes inside tiles."""
    (inside, entries), data = layout(file), np.fromfile(file, np.uint8)
    before = data.copy()
    kinds = ["cut short", "zeroed run", "zeroed tail", "flipped bit", "missing"]
    kinds += ["flipped header"] * 3 * (not inside.all()) + ["zeroed entry", "flipped entry"] * 2 * bool(
        entries
    )
    kind, at = kinds[random.integers(len(kinds))], random.integers(len(data))
    if kind == "missing":
        file.unlink()
        return kind, False
    if kind == "cut short":
        data[:at].tofile(file)
        return f"{kind} at {at}", False
    if kind in ("zeroed run", "zeroed tail"):
        data[at : at + random.choice([64, 512, 4096]) if kind == "zeroed run" else None] = 0
    elif kind == "flipped bit":
        data[at] ^= np.uint8(1 << random.integers(8))
    elif kind == "flipped header":
        data[random.choice(np.flatnonzero(~inside & (data > 0)))] ^= np.uint8(1 << random.integers(8))
    else:
        fields = entries[random.integers(len(entries))]
        if kind == "flipped entry":
            data[fields[random.integers(len(fields))][0] + random.integers(2)] ^= np.uint8(
                1 << random.integers(8)
            )
        else:
            for start, stop in [fields, fields[:1], fields[-1:]][random.integers(3)]:
                data[start:stop] = 0
    data.tofile(file)
    changed = np.flatnonzero(data != before)
    at = changed[0] if len(changed) else 0
    around = (whole[max(0, at - 12) : at + 6].tobytes() for whole in (before, data))
    return f"{kind} at {at}, from {next(around)} to {next(around)}", bool(inside[changed].all())


def outcome(path, control, in_tiles):
    """One of: failed; same; mended, from a finer level; decoded, for changed bytes inside a tile that
    decodes cleanly; restated, for a header that gives another size or pixel size; wrong.
    """
    try:
        found = seen(path, (1, 2))
    except InputError as error:
        assert path.stem in str(error) and "\n" not in str(error)
        return "failed"
    if control.info.mpp and not found.info.mpp:  # the prediction then asks for --mpp
        return "failed"
    if (found.info.mpp, found.info.extent) != (control.info.mpp, control.info.extent):
        return "restated"
    if np.array_equal(found.tissue, control.tissue) and all(
        map(np.array_equal, found.pixels, control.pixels)
    ):
        return "same"
    if in_tiles:
        return "decoded"
    # A reduced level was done without, so level 0 must be exact.
    is_exact = np.array_equal(*(np.minimum(each.pixels[0], 243) for each in (found, control)))
    return "mended" if is_exact and is_alike(found, control) else "wrong"


def trials(folder, seed, each):
    """(outcome, description) for `each` damaged copies of every kind of slide."""
    random = np.random.default_rng(seed)
    for name, write in WRITERS.items():
        (own := folder / name.replace(".", "-")).mkdir()
        control = seen(write(own / name), (1, 2))
        files = sorted(file for file in own.rglob("*") if file.is_file())
        for _ in range(each):
            file = files[random.integers(len(files))]
            whole = file.read_bytes()
            accident, in_tiles = damage(file, random)
            yield outcome(own / name, control, in_tiles), f"{file.relative_to(own)}: {accident}"
            file.write_bytes(whole)
