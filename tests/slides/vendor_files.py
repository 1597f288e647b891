"""The smallest files of the scanners' and converters' formats that open, around given pixels."""

import io
import math
import os
import re
import struct
import zlib
from functools import partial

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from tests.drawn import reduced

_TILES = {"photometric": "rgb", "tile": (128, 128), "compression": "zlib", "metadata": None}
_MCU_SHAPES = {"4:4:4": (8, 8), "4:2:2": (8, 16), "4:2:0": (16, 16)}


def write_scn(path, rgb, offset=(300, 200)):
    """One scanned region at 0.5 µm/px, `offset` pixels from the corner of a larger slide."""
    height, width = rgb.shape[:2]
    description = f"""<?xml version="1.0"?>
<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
<collection sizeX="{(width + 2 * offset[0]) * 500}" sizeY="{(height + 2 * offset[1]) * 500}">
<barcode>MQ==</barcode><image><creationDate>2020-01-01T00:00:00Z</creationDate><device model="a" version="1"/>
<pixels sizeX="{width}" sizeY="{height}"><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/>
<dimension sizeX="{width // 4}" sizeY="{height // 4}" r="1" ifd="1"/></pixels>
<view sizeX="{width * 500}" sizeY="{height * 500}" offsetX="{offset[0] * 500}" offsetY="{offset[1] * 500}"/>
<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings><illuminationSettings>
<numericalAperture>0.4</numericalAperture><illuminationSource>brightfield</illuminationSource>
</illuminationSettings></scanSettings></image></collection></scn>"""
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(rgb, description=description, resolution=(2e4, 2e4), resolutionunit="CENTIMETER", **_TILES)
        tiff.write(reduced(rgb, 4), **_TILES)
    return path


def write_philips(path, rgb, padded_level):
    """`padded_level` is the half-size level, padded to whole tiles as the scanner does."""

    def array(name, objects):
        return f'<Attribute Name="{name}"><Array>{objects}</Array></Attribute>'

    def spacing(mm):
        return f'<Attribute Name="DICOM_PIXEL_SPACING">"{mm}" "{mm}"</Attribute>'

    levels = "".join(
        f'<DataObject ObjectType="PixelDataRepresentation">{spacing(mm)}</DataObject>'
        for mm in (0.0005, 0.001)
    )
    image = (
        '<DataObject ObjectType="DPScannedImage"><Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute>'
        f"{spacing(0.0005)}{array('PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE', levels)}</DataObject>"
    )
    description = (
        '<?xml version="1.0"?><DataObject ObjectType="DPUfsImport">'
        f"{array('PIM_DP_SCANNED_IMAGES', image)}</DataObject>"
    )
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(rgb, description=description, software="Philips DP v1.0", **_TILES)
        tiff.write(padded_level, subfiletype=1, **_TILES)
    return path


def write_mrxs(path, rgb, tile=128):
    """Two levels of PNG tiles, from 0.5 µm/px. The sides of `rgb` are multiples of `tile`."""
    down, across = rgb.shape[0] // tile, rgb.shape[1] // tile
    folder = path.with_suffix("")
    folder.mkdir()
    path.write_bytes(imagecodecs.jpeg8_encode(reduced(rgb, 4)))
    slide_id = "0" * 32
    (folder / "Slidedat.ini").write_text(
        f"[GENERAL]\nSLIDE_VERSION=01.03\nSLIDE_ID={slide_id}\nIMAGENUMBER_X={across}\nIMAGENUMBER_Y={down}\n"
        "OBJECTIVE_MAGNIFICATION=20\n[HIERARCHICAL]\nHIER_COUNT=1\nNONHIER_COUNT=1\nINDEXFILE=Index.dat\n"
        "HIER_0_NAME=Slide zoom level\nHIER_0_COUNT=2\nHIER_0_VAL_0=ZoomLevel_0\nHIER_0_VAL_0_SECTION=L0\n"
        "HIER_0_VAL_1=ZoomLevel_1\nHIER_0_VAL_1_SECTION=L1\n"
        "NONHIER_0_NAME=Scan data layer\nNONHIER_0_COUNT=1\nNONHIER_0_VAL_0=ScanDataLayer_ScanMap\n"
        "[DATAFILE]\nFILE_COUNT=1\nFILE_0=Data0000.dat\n"
        + "".join(
            f"[L{n}]\nIMAGE_CONCAT_FACTOR={n}\nOVERLAP_X=0\nOVERLAP_Y=0\nMICROMETER_PER_PIXEL_X={2**n / 2}\n"
            f"MICROMETER_PER_PIXEL_Y={2**n / 2}\nIMAGE_FILL_COLOR_BGR=16777215\nIMAGE_FORMAT=PNG\n"
            f"DIGITIZER_WIDTH={tile}\nDIGITIZER_HEIGHT={tile}\n"
            for n in (0, 1)
        )
    )
    head, data, lists, starts = f"01.02{slide_id}".encode(), b"", b"", []
    for factor in (2, 1):
        tiles = tiles_of(reduced(rgb, factor), tile)
        starts.insert(0, len(head) + 16 + len(lists))
        lists += struct.pack("<4i", 0, starts[0] + 8, len(tiles), 0)
        for (column, row), pixels in tiles.items():
            png = imagecodecs.png_encode(pixels)
            lists += struct.pack("<4i", (row * across + column) * factor, len(data), len(png), 0)
            data += png
    (folder / "Data0000.dat").write_bytes(data)
    (folder / "Index.dat").write_bytes(
        head + struct.pack("<4i", len(head) + 8, len(head) + 8, *starts) + lists
    )
    return path


def padded(rgb, tile=128, value=255):
    return np.pad(rgb, [(0, -rgb.shape[0] % tile), (0, -rgb.shape[1] % tile), (0, 0)], constant_values=value)


def tiles_of(rgb, tile):
    """By (column, row)."""
    whole = padded(rgb, tile)
    rows, columns = (range(side // tile) for side in whole.shape[:2])
    return {(x, y): whole[y * tile :, x * tile :][:tile, :tile].copy() for y in rows for x in columns}


def write_levels(path, levels, tile=128, spacing=True, omit=lambda *_: False, quality=None):
    """A TIFF at 0.5 µm/px of the images that `levels` has for each downsample, whatever they show.

    `omit(downsample, column, row)` says which tiles are left out.
    """
    encode = partial(imagecodecs.jpeg8_encode, level=quality) if quality else partial(zlib.compress, level=1)
    with tifffile.TiffWriter(path) as tiff:
        for factor, rgb in levels.items():
            dots = {"resolution": (2e4 / factor,) * 2, "resolutionunit": "CENTIMETER"}
            tiff.write(
                (b"" if omit(factor, *at) else encode(part) for at, part in tiles_of(rgb, tile).items()),
                shape=rgb.shape, dtype=np.uint8, tile=(tile, tile), photometric="rgb", metadata=None,
                compression="jpeg" if quality else "zlib",
                subfiletype=int(factor > 1), **(dots if spacing or factor == 1 else {}),
            )  # fmt: skip
    return path


def _item(kind=None, **attributes):
    from pydicom import Dataset

    made = (kind or Dataset)()
    for name, value in attributes.items():
        setattr(made, name, value)
    return made


def frame_place(x, y, z=0, path="1"):
    """The functional groups of a DICOM frame whose top left pixel is (x, y)."""
    position = _item(
        ColumnPositionInTotalImagePixelMatrix=x + 1,
        RowPositionInTotalImagePixelMatrix=y + 1,
        ZOffsetInSlideCoordinateSystem=z,
    )
    return _item(
        OpticalPathIdentificationSequence=[_item(OpticalPathIdentifier=path)],
        PlanePositionSlideSequence=[position],
    )


def write_dicom_file(file, frames, shape, tile, factor=1, mpp=0.5, table="basic", fragments=1, **attributes):
    """One level of a series around encoded `frames`. `table` is basic, extended or empty.

    `attributes` are added to the header, or replace those of a TILED_FULL level of baseline JPEG.
    """
    from pydicom import uid
    from pydicom.dataset import FileMetaDataset
    from pydicom.encaps import encapsulate, encapsulate_extended

    kind = "DERIVED PRIMARY VOLUME RESAMPLED" if factor > 1 else "ORIGINAL PRIMARY VOLUME NONE"
    measures = _item(PixelSpacing=[round(factor * mpp / 1000, 10)] * 2)
    level = _item(
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage, SOPInstanceUID=f"1.2.3.{factor}",
        SeriesInstanceUID="1.2.4", StudyInstanceUID="1.2.5", Modality="SM", ImageType=kind.split(),
        DimensionOrganizationType="TILED_FULL", NumberOfFrames=len(frames),
        SamplesPerPixel=3, PhotometricInterpretation="YBR_FULL_422", PlanarConfiguration=0,
        BitsAllocated=8, BitsStored=8, HighBit=7, PixelRepresentation=0, TotalPixelMatrixFocalPlanes=1,
        TotalPixelMatrixColumns=shape[1], TotalPixelMatrixRows=shape[0], Rows=tile, Columns=tile,
        SharedFunctionalGroupsSequence=[_item(PixelMeasuresSequence=[measures])],
    )  # fmt: skip
    if table == "extended":
        level.PixelData, level.ExtendedOffsetTable, level.ExtendedOffsetTableLengths = encapsulate_extended(
            frames
        )
    else:
        level.PixelData = encapsulate(frames, fragments, has_bot=table == "basic")
    syntax = attributes.pop("TransferSyntaxUID", uid.JPEGBaseline8Bit)
    if syntax == uid.ExplicitVRLittleEndian:
        level.PixelData = b"".join(frames)
    level.update(attributes)
    level.file_meta = _item(FileMetaDataset, TransferSyntaxUID=syntax)
    level.save_as(file, enforce_file_format=True)
    return file


def write_dicom(
    folder, levels, tile=128, omit=None, tagged="YBR_FULL_422", quality=90, encode=None, **options
):
    """A series of JPEG frames, with the arguments of `write_levels` and the options of `write_dicom_file`."""
    encode = encode or partial(imagecodecs.jpeg8_encode, level=quality)
    folder.mkdir()
    for factor, rgb in levels.items():
        tiles = {at: part for at, part in tiles_of(rgb, tile).items() if not (omit and omit(factor, *at))}
        if omit:
            options["DimensionOrganizationType"] = "TILED_SPARSE"
            options["PerFrameFunctionalGroupsSequence"] = [frame_place(x * tile, y * tile) for x, y in tiles]
        frames, file = list(map(encode, tiles.values())), folder / f"{factor}.dcm"
        write_dicom_file(file, frames, rgb.shape, tile, factor, PhotometricInterpretation=tagged, **options)
    return folder


def write_zarr(path, levels, tile=128, omit=lambda *_: False, version=2, name=None):
    """OME-Zarr 0.4 or 0.5, with a chunk for each color as bioformats2raw writes it."""
    import zarr

    group = zarr.open_group(path, mode="w", zarr_format=version)
    for index, (factor, rgb) in enumerate(levels.items()):
        planes = np.moveaxis(rgb, 2, 0)[None, :, None]
        array = group.create_array(str(index), shape=planes.shape, dtype="u1", chunks=(1, 1, 1, tile, tile))
        planes = planes.copy()
        for x, y in tiles_of(rgb, tile):
            planes[..., y * tile : (y + 1) * tile, x * tile : (x + 1) * tile] *= not omit(factor, x, y)
        array[...] = planes
    axes = [{"name": "t"}, {"name": "c", "type": "channel"}, {"name": "z"}]
    axes += [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "yx"]
    datasets = [
        {
            "path": str(index),
            "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1, n / 2, n / 2]}],
        }
        for index, n in enumerate(levels)
    ]
    stated = {"multiscales": [{"axes": axes, "datasets": datasets, "name": name}]}
    group.attrs.update(stated if version == 2 else {"ome": stated})
    return path


def write_czi(path, levels, tile=128, omit=lambda *_: False, origin=(-700, 300), scene_at=lambda x: 0):
    """Lossless JPEG XR tiles, with the arguments of `write_levels`. `scene_at` takes a tile's level-0 x."""

    def segment(name, body):
        padding = -len(body) % 32
        return struct.pack("<16sqq", name, len(body) + padding, len(body)) + body + bytes(padding)

    blocks, entries = b"", []
    for factor, rgb in levels.items():
        for column, row in (at for at in tiles_of(rgb, tile) if not omit(factor, *at)):
            pixels = rgb[row * tile :, column * tile :][:tile, :tile].copy()
            (height, width), step = pixels.shape[:2], tile * factor
            axes = [
                (b"X", origin[0] + column * step, width * factor, width),
                (b"Y", origin[1] + row * step, height * factor, height),
                (b"C", 0, 1, 1), (b"S", scene_at(column * step), 1, 1), (b"M", len(entries), 1, 1),
            ]  # fmt: skip
            entry = struct.pack("<2siqiiB5xi", b"DV", 3, 544 + len(blocks), 0, 4, 2 * (factor > 1), len(axes))
            entries.append(entry + b"".join(struct.pack("<4sii4xi", *axis) for axis in axes))
            data = bytes(imagecodecs.jpegxr_encode(pixels)).replace(
                b"\x8d\xc9\x0d", b"\x8d\xc9\x0c", 1
            )  # BGR
            head = struct.pack("<iiq", 0, 0, len(data)) + entries[-1]
            blocks += segment(b"ZISRAWSUBBLOCK", head.ljust(256, b"\0") + data)
    distances = "".join(f'<Distance Id="{axis}"><Value>5e-07</Value></Distance>' for axis in "XY")
    sizes = f"<SizeX>{levels[1].shape[1]}</SizeX><SizeY>{levels[1].shape[0]}</SizeY>"
    sizes += f"<SizeS>{scene_at(levels[1].shape[1] - 1) + 1}</SizeS>"
    xml = (
        f"<ImageDocument><Metadata><Information><Image>{sizes}</Image></Information>"
        f"<Scaling><Items>{distances}</Items></Scaling></Metadata></ImageDocument>"
    ).encode()
    metadata = segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml)
    directory = segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries))
    at = 544 + len(blocks)
    header = struct.pack("<ii8x32siqq", 1, 0, b"1" * 32, 0, at + len(metadata), at).ljust(512, b"\0")
    path.write_bytes(segment(b"ZISRAWFILE", header) + blocks + metadata + directory)
    return path


def _ndpi_tags(shape, factor, lens=None, plane=0):
    """By code, the TIFF type and the values. Level 0 has 0.5 µm/px."""
    return {
        256: (4, [shape[1]]), 257: (4, [shape[0]]), 258: (3, [8] * 3), 271: (2, b"Hamamatsu\0"),
        277: (3, [3]), 282: (5, [20_000, factor]), 283: (5, [20_000, factor]), 296: (3, [3]),
        65420: (4, [1]), 65421: (11, [lens or 20 / factor]), 65424: (9, [plane]),
        65422: (9, [-4_000_000]), 65423: (9, [1_500_000]),
    }  # fmt: skip


def _end_ndpi_page(file, pointer_at, tags):
    """Append a directory. It ends in an 8-byte offset, whose place is returned, and its tags' high words."""
    entries, high_words = b"", b""
    for code, (kind, values) in sorted(tags.items()):
        form = "Q" if kind == 4 and len(values) == 1 else {2: "B", 3: "H", 9: "i", 11: "f"}.get(kind, "I")
        packed = struct.pack(f"<{len(values)}{form}", *values)
        if len(packed) > 4 and form != "Q":
            at = file.tell()
            file.write(packed + bytes(len(packed) % 2))
            packed = struct.pack("<Q", at)
        entries += struct.pack("<HHI4s", code, kind, len(values) // (2 if kind == 5 else 1), packed[:4])
        high_words += packed[4:].ljust(4, b"\0")
    at = file.tell()
    file.write(struct.pack("<H", len(tags)) + entries + bytes(8) + high_words)
    file.seek(pointer_at)
    file.write(struct.pack("<Q", at))
    file.seek(0, os.SEEK_END)
    return at + 2 + len(entries)


def write_ndpi(path, rgb):
    """JPEG XR tiles under Hamamatsu's code for them."""
    with path.open("wb") as file:
        pointer_at = file.write(b"II*\0" + bytes(8)) - 8
        for factor in (1, 4):
            level, offsets, sizes = reduced(rgb, factor), [], []
            for pixels in tiles_of(level, 128).values():
                offsets.append(file.tell())
                sizes.append(file.write(imagecodecs.jpegxr_encode(pixels)))
            tags = {259: (3, [22610]), 262: (3, [2]), 322: (4, [128]), 323: (4, [128])}
            tags |= {324: (4, offsets), 325: (4, sizes)}
            pointer_at = _end_ndpi_page(file, pointer_at, _ndpi_tags(level.shape, factor) | tags)
    return path


def _jpeg(rgb, quality, subsampling, **options):
    Image.fromarray(rgb).save(
        data := io.BytesIO(), "JPEG", quality=quality, subsampling=subsampling, **options
    )
    return data.getvalue()


def _jpeg_in_intervals(rgb, quality, subsampling, interval):
    """The header and the restart intervals of one JPEG, which may be larger than libjpeg can write."""
    high, wide = _MCU_SHAPES[subsampling]
    (height, width), codes = rgb.shape[:2], []
    rgb = np.pad(rgb, [(0, -height % high), (0, -width % interval), (0, 0)], "edge")
    stack = (
        rgb.reshape(-1, high, rgb.shape[1] // interval, interval, 3).swapaxes(1, 2).reshape(-1, interval, 3)
    )
    for top in range(0, len(stack), 32_768):
        data = _jpeg(stack[top : top + 32_768], quality, subsampling, restart_marker_blocks=interval // wide)
        start = data.index(b"\xff\xda\x00\x0c") + 14
        codes += re.split(b"\xff[\xd0-\xd7]", data[start:-2])
    header = bytearray(data[:start])
    sides = (side * (side <= 65_535) for side in (height, width))
    struct.pack_into(">HH", header, header.index(b"\xff\xc0\x00\x11") + 5, *sides)
    markers = [0xD0 + index % 8 for index in range(len(codes) - 1)] + [0xD9]
    return bytes(header), [code + bytes([0xFF, marker]) for code, marker in zip(codes, markers, strict=True)]


def write_jpeg_ndpi(
    path, rgb, quality=90, subsampling="4:4:4", interval=None, downsamples=(1, 4), planes=None,
    table=lambda starts: starts, high_words=True, gap=0, coarser=None,
):  # fmt: skip
    """One JPEG a level at 0.5 µm/px, then the macro image and the map, as Hamamatsu's scanners write them.

    interval: the width of level 0's restart intervals, which shrinks with the level. By default the largest
        power of two up to 2048 that divides the width. A level that they do not fit has no restart markers.
    planes: the images of other focal planes, by their offset.
    table: makes what the file has of a level's true offsets of intervals. None leaves the tag out.
    gap: bytes that are skipped inside the first interval, which spoils it, for a large file on little disk.
    coarser: the image that the reduced levels are made from, if not their own plane's.
    """
    wide = _MCU_SHAPES[subsampling][1]
    interval = interval or math.gcd(-(-rgb.shape[1] // wide) * wide, 2048)
    pages = [
        (reduced(image if coarser is None or factor == 1 else coarser, factor), factor, None, plane)
        for factor in downsamples
        for plane, image in sorted(({0: rgb} | (planes or {})).items())
    ]
    pages += [(np.full((40, 120, 3), 90, np.uint8), 400, lens, 0) for lens in (-1, -2)]
    with path.open("wb") as file:
        pointer_at = file.write(b"II*\0" + bytes(8)) - 8
        for level, factor, lens, plane in pages:
            start, tags, own = file.tell(), _ndpi_tags(level.shape, factor, lens, plane), interval // factor
            if lens or not own or own % wide or -level.shape[1] % own >= wide:
                file.write(_jpeg(level, quality, subsampling))
            else:
                header, intervals = _jpeg_in_intervals(level, quality, subsampling, own)
                starts = np.cumsum([len(header), *map(len, intervals[:-1])])
                file.write(header)
                file.seek(gap, os.SEEK_CUR)
                file.writelines(intervals)
                starts[1:], gap = starts[1:] + gap, 0
                if table:
                    high, low = np.divmod(table(starts), 1 << 32)
                    tags[65426] = 4, low.tolist()
                    if high_words:
                        tags[65432] = 4, high.tolist()
            tags |= {259: (3, [7]), 262: (3, [6]), 278: (4, [len(level)])}
            tags |= {273: (4, [start]), 279: (4, [file.tell() - start])}
            pointer_at = _end_ndpi_page(file, pointer_at, tags)
    return path


def write_channels(path, rgb, compression="zlib", **channels):
    """An OME-TIFF pyramid with a page for each color, as raw2ometiff writes it."""
    stated = {"axes": "CYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "Channel": channels}
    options = {"photometric": "minisblack", "tile": (128, 128), "compression": compression}
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(np.moveaxis(rgb, 2, 0), subifds=1, metadata=stated, **options)
        tiff.write(np.moveaxis(reduced(rgb, 2), 2, 0), subfiletype=1, **options)
    return path
