"""Pack what a bare CUDA image lacks for the GPU check, into gpu-pack/ in the checkout.

    python -m bench gpu.pack [--python 3.12] [--model FILE]

It holds the packages for that image's Python on x86-64 Linux, the slides and fields that the check takes from
GPUROI_DATA, and a model. Copy it along with the checkout; the check then needs no network.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from bench.gpu.missing import CHECKOUT, EMULATED_SLIDES, PACK, REAL_SLIDE, has_data, packages_file

IN_THE_IMAGE = """
annotated-doc click cloudpickle contourpy cuda-core cuda-pathfinder fsspec h5py huggingface-hub jinja2
markupsafe matplotlib msgpack narwhals numba numpy nvidia-ml-py opencv-python-headless packaging pandas pillow
psutil python-dateutil pyyaml rich safetensors scikit-learn scipy six sortedcontainers threadpoolctl tifffile
toolz typer typing-extensions zipp
"""
"""What a bare CUDA image has of gpuroi's packages and theirs, beside CuPy and pytest."""
FOR_TESTS = "mahotas", "pydicom"
UNUSED = "bokeh", "xyzservices", "tzdata"
CODECS = "shared shared_cython imcd deflate zlib zstd jpeg jpeg8 ljpeg jpeg2k png"
"""Those of imagecodecs that are kept. The rest are larger than all other packages together."""
NEWEST_GLIBC_MINOR = 35


def _name(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def _download(python, folder, *arguments):
    platforms = "manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, NEWEST_GLIBC_MINOR + 1))
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", "--dest", folder]
    command += ["--python-version", python, *(f"--platform={name}_x86_64" for name in platforms)]
    subprocess.run([*command, *arguments], check=True)


def _lacking_wheels(python, folder):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]
    rapids = {_name(each): each for each in project["optional-dependencies"]["cu13"]}
    left_out = {*IN_THE_IMAGE.split(), *UNUSED}
    wanted = [each for each in (*project["dependencies"], rapids["dask-cuda"]) if _name(each) not in left_out]
    _download(python, folder, *wanted, *FOR_TESTS)
    _download(python, folder, "--no-deps", rapids["cucim-cu13"])  # The image has all that the check needs.
    return [wheel for wheel in folder.iterdir() if _name(wheel.name.partition("-")[0]) not in left_out]


def drop_unused(folder):
    """The packages' tests, and the codecs outside CODECS with the libraries that only they link to."""
    for tests in list(folder.glob("*/**/tests")):
        shutil.rmtree(tests, ignore_errors=True)
    needed, unneeded = [], set(folder.glob("imagecodecs.libs/*"))
    for module in folder.glob("imagecodecs/_*.so"):
        if module.name[1:].partition(".")[0] in CODECS.split():
            needed.append(module)
        else:
            module.unlink()
    while needed:
        contents = needed.pop().read_bytes()
        needed += (linked := {library for library in unneeded if library.name.encode() in contents})
        unneeded -= linked
    for library in unneeded:
        library.unlink()


def pack_packages(python):
    with tempfile.TemporaryDirectory() as wheels, tempfile.TemporaryDirectory() as folder:
        for wheel in _lacking_wheels(python, Path(wheels)):
            shutil.unpack_archive(wheel, folder, "zip")
        drop_unused(Path(folder))
        with tarfile.open(packages_file(python), "w:xz") as archive:
            archive.add(folder, ".")


def pack_data():
    from bench.data.mosaic import enlarged_field_files

    root = Path(os.environ["GPUROI_DATA"])
    files = enlarged_field_files() if has_data("ocelot") else []
    for name in filter(has_data, (REAL_SLIDE, *EMULATED_SLIDES)):
        files += (root / name).iterdir() if (root / name).is_dir() else [root / name]
    for file in files:
        (copy := PACK / "data" / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", default="3.12", help="the image's version of Python (default: 3.12)")
    parser.add_argument(
        "--model", default=os.environ.get("GPUROI_MODEL"), help="a trained model (default: GPUROI_MODEL)"
    )
    arguments = parser.parse_args()
    try:
        model = arguments.model and Path(arguments.model).read_bytes()
    except OSError as error:
        parser.error(f"{arguments.model}: {error.strerror}")
    shutil.rmtree(PACK, ignore_errors=True)
    PACK.mkdir()
    try:
        pack_packages(arguments.python)
    except subprocess.CalledProcessError:
        sys.exit(f"pip could not fetch the packages for Python {arguments.python}")
    if os.environ.get("GPUROI_DATA"):
        pack_data()
    if model:
        (PACK / "model.safetensors").write_bytes(model)
    for path in (*sorted(PACK.iterdir()), PACK):
        size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
        print(f"{size / 2**20:5.1f} MiB  {path.relative_to(CHECKOUT)}")


if __name__ == "__main__":
    main()
