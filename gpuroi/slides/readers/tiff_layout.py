"""Which pages of a TIFF file are the slide's levels, and what the file says about its pixel size."""

import math
import struct
from pathlib import Path
from typing import Any

import numpy as np

from gpuroi.errors import NotASlideError
from gpuroi.slides.readers import metadata
from gpuroi.slides.readers.base import Level, SlideInfo, stated_level
from gpuroi.slides.readers.color import not_brightfield, rgb_order
from gpuroi.slides.readers.metadata import MICRONS_PER_INCH, MICRONS_PER_UNIT, Picture
from gpuroi.slides.readers.timeouts import broken

_MICRONS_PER_RESOLUTION_UNIT = {2: MICRONS_PER_INCH, 3: 1e4, 4: 1e3, 5: 1.0}
_FLUORESCENCE_KEYS = {"Fluor", "EmissionWavelength", "ExcitationWavelength"}


def check_whole(path: Path, tiff: Any) -> None:
    """tifffile stops quietly at a page that lies past the end of the file."""
    if not tiff.pages:
        raise broken(path, "its table of contents is missing, so it is truncated")
    file, form, last = tiff.filehandle, tiff.tiff, tiff.pages[len(tiff.pages) - 1].offset
    file.seek(last)
    (tags,) = struct.unpack(form.tagnoformat, file.read(form.tagnosize))
    file.seek(last + form.tagnosize + tags * form.tagsize)
    pointer = file.read(form.offsetsize).ljust(form.offsetsize, b"\xff")
    later_pages = [*struct.unpack(form.offsetformat, pointer), *(tiff.pages.first.subifds or ())]
    if max(later_pages) >= file.size:
        raise broken(path, "it is truncated: some of its levels are missing")


def icc_profile(page: Any) -> bytes:
    """Of the slide's finest page. Writers may give it only to the first plane or color."""
    first = page.parent.pages.first
    return bytes(page.iccprofile or (first.shape == page.shape and first.iccprofile) or b"")


def _ome_pixels(tiff: Any) -> list[Any]:
    """The Pixels element of each series, or None."""
    from defusedxml.ElementTree import fromstring

    found = fromstring(tiff.ome_metadata).findall(".//{*}Pixels") if tiff.is_ome else []
    return [*found, *[None] * len(tiff.series)][: len(tiff.series)]


def stated_bits(tiff: Any, page: Any) -> int:
    """How many bits of a sample are used, by OME's SignificantBits or the page's tags."""
    size = str(page.imagewidth), str(page.imagelength)
    own = [p for p in _ome_pixels(tiff) if p is not None and (p.get("SizeX"), p.get("SizeY")) == size]
    ome = int(own[0].get("SignificantBits", 16)) if own else 16
    # Some programs write the largest value that occurs, which need not be white.
    most = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    tagged = most.bit_length() if most in (1023, 4095, 16383) else 16
    return int(min(page.bitspersample, ome, tagged))


def _ome_spacing(pixels: Any) -> list[float | None]:
    stated = {} if pixels is None else pixels.attrib
    return [
        float(stated.get(key, 0)) * MICRONS_PER_UNIT.get(stated.get(f"{key}Unit", "µm"), 0.0)
        for key in ("PhysicalSizeX", "PhysicalSizeY")
    ]


def tag_spacing(page: Any) -> list[float | None]:
    unit = _MICRONS_PER_RESOLUTION_UNIT.get(page.resolutionunit, 0.0)
    if page.parent.is_imagej:
        unit = MICRONS_PER_UNIT.get(str(page.parent.imagej_metadata.get("unit")).lower(), unit)
    return [unit / dots if dots else None for dots in page.resolution]


def _described_mpp(path: Path, tiff: Any) -> float | None:
    """From an SVS's description, which its thumbnail repeats, or else gives for its own pixels."""
    first, second = (page.keyframe for page in (tiff.pages[0], tiff.pages[min(1, len(tiff.pages) - 1)]))
    # A description is bytes, if it is not text.
    descriptions = (str(page.tags.valueof("ImageDescription", "")) for page in (first, second))
    mpp, again = map(metadata.aperio_mpp, descriptions)
    own = first.imagewidth / second.imagewidth
    if mpp and again and again != mpp and not math.isclose(again, mpp * own, rel_tol=0.02):
        raise broken(path, "the pixel sizes that its levels state contradict each other")
    return metadata.believable_mpp(path, mpp, None)


def stated_mpp(path: Path, tiff: Any, pixels: Any, pages: list[Any], levels: list[Level]) -> float | None:
    """The pixel size, checked against the second level's. `pixels` is OME's element, or None."""
    if mpp := metadata.believable_mpp(path, *_ome_spacing(pixels)) or _described_mpp(path, tiff):
        return mpp
    mpp = metadata.believable_mpp(path, *tag_spacing(pages[0]))
    if mpp and len(pages) > 1 and (second := tag_spacing(pages[1])[0]):
        # Some programs repeat the first level's resolution, or scale it the wrong way.
        ratios = [levels[1].downsample ** power for power in (1, 0, -1)] + [levels[0].width / levels[1].width]
        agrees = any(math.isclose(second / mpp, ratio, rel_tol=0.02) for ratio in ratios)
        if not agrees and metadata.believable_mpp(path, second, None):
            raise broken(path, "the pixel sizes that its levels state contradict each other")
        # Where the second level has square pixels, and bears out one of the first's two figures, that is it.
        if second == tag_spacing(pages[1])[1] and second / levels[1].downsample in tag_spacing(pages[0]):
            return metadata.believable_mpp(path, second / levels[1].downsample, None)
    return mpp


def _channel_order(path: Path, pixels: Any) -> list[int] | None:
    channels = [] if pixels is None else [channel.attrib for channel in pixels.findall("{*}Channel")]
    names = [channel.get("Name", "") for channel in channels]
    if not rgb_order(names) and any(_FLUORESCENCE_KEYS & channel.keys() for channel in channels):
        raise not_brightfield(path, "a fluorescence or multichannel image (3 channels)")
    return rgb_order(names, [f"{int(channel.get('Color', -1)) >> 8 & 0xFFFFFF:06x}" for channel in channels])


def _planes(path: Path, series: Any) -> tuple[list[int], str | None]:
    """The indices of the pages to read in `series`, and their description if there is a choice."""
    sizes = zip(series.axes, series.shape, strict=True)
    stacked = {axis: count for axis, count in sizes if axis not in "YXS" and count > 1}
    count, depth = math.prod(stacked.values()), stacked.get("Z", 1)
    if "C" in stacked and (stacked["C"] != 3 or series.keyframe.samplesperpixel > 1):
        raise not_brightfield(path, f"a fluorescence or multichannel image ({stacked['C']} channels)")
    if stacked and (set(stacked) - {"Z", "C"} or len(series.pages) != count):
        raise metadata.several_planes(path, count)
    middle = tuple(depth // 2 if axis == "Z" else slice(None) for axis in stacked)
    indices = np.arange(count).reshape(tuple(stacked.values()))[middle].ravel().tolist()
    return indices, metadata.middle_plane_name(depth)


def _level(page: Any, full: Any) -> Level:
    """By the stated spacing, else as a power of two that was padded to whole tiles, else by its size."""
    size, full_size = (page.imagewidth, page.imagelength), (full.imagewidth, full.imagelength)
    tile = np.array([page.tilewidth, page.tilelength] if page.is_tiled else [2, 2])
    own, finest = tag_spacing(page)[0], tag_spacing(full)[0]
    stated = own / finest if own and finest else 0
    level = stated_level(size, full_size, stated, tile.max())
    if math.isclose(level.downsample, stated, rel_tol=0.02) or not page.is_tiled:
        return level
    powers = (2.0**n for n in range(1, 12) if (np.ceil(np.divide(full_size, tile << n)) * tile == size).all())
    return stated_level(size, full_size, next(powers, None), tile.max())


def _surplus(level: Level, full: Level) -> tuple[float, float]:
    return level.width - full.width / level.downsample, level.height - full.height / level.downsample


def _levels(path: Path, pages: list[Any]) -> list[Level]:
    """A level that is cropped or padded along one side alone may show a changed byte in the slide's size."""
    full, *reduced = levels = [_level(page, pages[0]) for page in pages]

    def is_lopsided(level: Level) -> bool:
        is_off = [abs(surplus) >= 2 for surplus in _surplus(level, full)]
        return sum(is_off) == 1 and level[is_off.index(True)] % 16 > 0

    if reduced and all(map(is_lopsided, reduced)):
        raise broken(path, "the sizes of its levels contradict each other")
    return levels


def _is_level(series: Any, main: Any, picture: Picture, full: Picture) -> bool:
    """Whether an image that tifffile lists by itself is part of the pyramid."""
    page, tiff = series.keyframe, main.parent
    if tiff.is_ome or page.samplesperpixel != main.keyframe.samplesperpixel or picture.width >= full.width:
        return False
    if picture.is_reduction_of(full):
        return bool(page.is_tiled or ((page.is_reduced or tiff.is_ndpi) and not picture.is_side_picture))
    is_marked = page.is_reduced or page.is_subifd or tiff.is_svs
    is_marked = is_marked or _level(page, main.keyframe).downsample.is_integer()
    same_scale = picture.mpp and picture.mpp == full.mpp and not page.is_reduced
    return bool(page.is_tiled and is_marked and not same_scale and not picture.is_side_picture)


def find_pyramid(path: Path, tiff: Any) -> tuple[SlideInfo, list[list[Any]], bool]:
    """The slide; each level's page, or its red, green and blue pages; and whether those are named so."""
    if not tiff.series:
        raise broken(path, "the TIFF file holds no image, so it may be truncated")
    listed = [level for series in tiff.series for level in series.levels]
    for page in (each.keyframe for each in (*listed, *tiff.pages)):
        has_size = all(isinstance(side, int) and side for side in (page.imagewidth, page.imagelength))
        if not has_size or bool(page.tilewidth) != bool(page.tilelength):
            raise broken(path, "the header of one of its images is damaged")
    ome, pictures = _ome_pixels(tiff), []
    for series, pixels in zip(tiff.series, ome, strict=True):
        page, name = series.keyframe, "" if tiff.is_shaped else series.name or ""
        tagged = tag_spacing(page)[0] if page.is_tiled else None
        mpp = metadata.believable_mpp(path, _ome_spacing(pixels)[0] or tagged, None)
        is_pyramid = series.is_pyramidal and page.is_tiled
        pictures.append(Picture(name, page.imagewidth, page.imagelength, mpp, is_pyramid))
    chosen = metadata.largest(pictures)
    main, pixels = tiff.series[chosen], ome[chosen]
    indices, plane = _planes(path, main)
    order = _channel_order(path, pixels) if len(indices) > 1 else None
    indices = [indices[channel] for channel in order] if order else indices

    found, others = list(main.levels), []
    for series, picture in zip(tiff.series, pictures, strict=True):
        if _is_level(series, main, picture, pictures[chosen]):
            found += series.levels
        elif series is not main:
            others.append(picture)
    note = metadata.check_one_scene(path, pictures[chosen], others)
    by_width = {s.keyframe.imagewidth: s for s in reversed(found) if len(s.pages) == len(main.pages)}
    pages = [[by_width[width].pages[i] for i in indices] for width in sorted(by_width, reverse=True)]
    if any(page is None or page.parent is not tiff for own in pages for page in own):
        raise NotASlideError(f"{path}: its pixels are kept in other files; export it as one OME-TIFF")
    pages = [[page.aspage() for page in own] for own in pages]

    firsts = [own[0] for own in pages]
    levels = _levels(path, firsts)
    are_plain = (page.is_tiled and page.is_reduced and not page.is_subifd for page in firsts[1:])
    standard = tiff.is_svs or all(are_plain)
    standard &= all(max(map(abs, _surplus(level, levels[0]))) < 2 for level in levels)
    mpp = stated_mpp(path, tiff, pixels, firsts, levels)
    info = SlideInfo(
        path, *levels[0][:2], mpp, tuple(levels), "tifffile", plane=plane or note, openslide_levels=standard
    )
    return info, pages, order is not None
