"""Write the tiles of a JPEG TIFF, such as a mosaic, as a DICOM series beside it, without encoding them again.

python -m bench data.dicom SLIDE.tif
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.data.mosaic import FIELD_MPP
from gpuroi.slides.opening import open_slide
from tests.slides.vendor_files import write_dicom_file


def as_dicom(source: Path) -> Path:
    """The folder of the series, which is written unless it is there already. The tiles must be YCbCr."""
    if (folder := source.with_name(f"{source.stem}-dicom")).exists():
        return folder
    with open_slide(source) as slide, TemporaryDirectory(dir=source.parent) as scratch:
        (partial := Path(scratch) / folder.name).mkdir()
        for index, level in enumerate(slide.info.levels):
            tiles, factor = slide.jpeg_tiles(index), round(level.downsample)
            frames = list(map(tiles.whole, slide.chunks(index, level.extent)))
            table = "basic" if tiles.sizes.sum() < 4e9 else "extended"
            file, mpp = partial / f"{factor}.dcm", slide.info.mpp or FIELD_MPP
            write_dicom_file(file, frames, level.extent.shape, tiles.shape[0], factor, mpp, table)
        partial.rename(folder)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path)
    print(as_dicom(parser.parse_args().source))


if __name__ == "__main__":
    main()
