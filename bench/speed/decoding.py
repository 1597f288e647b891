"""Decoding and resampling one image as TIFF, DICOM and NDPI on one thread, with each installed reader."""

import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import tifffile

from bench.common import best_seconds, print_table, tiled_image
from bench.data.dicom import as_dicom
from gpuroi.ops.cpu.threads import set_thread_count
from gpuroi.slides.opening import open_slide
from gpuroi.slides.view import SlideView
from tests.slides.vendor_files import write_jpeg_ndpi

_SCALES = (1.0, 1.1 / 0.5, 1.1 / 0.25)
_QUALITY = 80


def _megapixels_per_second(path: Path, reader: str, scale: float) -> str:
    """Each run opens the slide again, so that no tile is cached or already checked."""
    if reader != "auto" and not find_spec(reader):
        return "not installed"
    slides = [open_slide(path, reader) for _ in range(4)]
    info = slides[0].info

    def read() -> None:
        view = SlideView(slides.pop(), scale)
        view.read(view.extent)

    return f"{info.width * info.height / 1e6 / best_seconds(read, len(slides), time.process_time):.0f}"


def _files(folder: Path) -> dict[str, Path]:
    """The DICOM has the TIFF's very tiles. Hamamatsu's scanners do not subsample the colors."""
    rgb, files = tiled_image(), {}
    options = {"tile": (256, 256), "compression": "jpeg", "compressionargs": {"level": _QUALITY}}
    for name, subsampling in (("4:2:0", (2, 2)), ("4:4:4", (1, 1))):
        files[f"TIFF, {name}"] = path = folder / f"{len(files)}.tif"
        tifffile.imwrite(path, rgb, photometric="rgb", subsampling=subsampling, metadata=None, **options)
        files[f"DICOM, {name}"] = as_dicom(path)
    for width in (rgb.shape[1] // 2, rgb.shape[1] // 30):  # They must fill a row, as the scanners' do.
        path = write_jpeg_ndpi(folder / f"{width}.ndpi", rgb, _QUALITY, interval=width, downsamples=(1,))
        files[f"NDPI, 4:4:4, intervals of {width} × 8"] = path
    return files


def main() -> None:
    set_thread_count(1)
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            [name, reader, *(_megapixels_per_second(path, reader, scale) for scale in _SCALES)]
            for name, path in _files(Path(folder)).items()
            for reader in ("auto", "cucim", "openslide")
            if reader != "cucim" or path.suffix == ".tif"
        ]
    header = ["file", "reader", "decoding", "from 0.5 to 1.1 µm/px", "from 0.25 to 1.1 µm/px"]
    print_table("Reading a JPEG slide, tiles checked: stored Mpx a CPU second, one thread", header, rows)


if __name__ == "__main__":
    main()
