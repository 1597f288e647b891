"""What a bare CUDA image lacks, and taking it from the pack that bench/gpu/pack.py makes."""

import os
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
PACK = CHECKOUT / "gpu-pack"
REAL_SLIDE = "whole/duodenum-he.tif"
EMULATED_SLIDES = "slides/aperio/CMU-1-Small-Region.svs", "slides/dicom/CMU-1-Small-Region"
NOT_RUN_STATUS = 77
FOR_SLIDES = "imagecodecs", "shapely", "simplejpeg"
FOR_COMMANDS = *FOR_SLIDES, "cryptography", "defusedxml", "distributed", "typer"


def not_run(reason):
    print(reason)
    sys.exit(NOT_RUN_STATUS)


def lacking(*packages):
    return [package for package in packages if not find_spec(package)]


def require(*packages):
    if absent := lacking(*packages):
        not_run(f"it needs {', '.join(absent)}")


def has_data(name):
    return bool(os.environ.get("GPUROI_DATA")) and Path(os.environ["GPUROI_DATA"], name).exists()


def packages_file(python):
    return PACK / f"packages-{python}.tar.xz"


def unpacked(folder):
    """The variables that make a process use the pack, whose packages go into `folder`.

    Packages for another Python are left out, and the user's own data and model are preferred.
    """
    carried = {"GPUROI_DATA": PACK / "data", "GPUROI_MODEL": PACK / "model.safetensors"}
    found = {name: str(path) for name, path in carried.items() if path.exists() and not os.environ.get(name)}
    if (file := packages_file("{}.{}".format(*sys.version_info))).exists():
        with tarfile.open(file) as archive:
            archive.extractall(folder, filter="data")
        found["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return found
