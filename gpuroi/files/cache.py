"""Files that notice when they are damaged, and folders of those that can be made again.

They are passed around with projects and results, so they hold JSON and arrays, and no pickle.
"""

import hashlib
import json
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

import gpuroi
from gpuroi.files.atomic import write_atomically
from gpuroi.ops.arrays import HostArray

SUFFIX = ".safetensors"
Arrays = Mapping[str, HostArray]


class Entry(NamedTuple):
    arrays: dict[str, HostArray]
    about: dict[str, Any]


def digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:16]


def json_hash(value: Any) -> str:
    return digest(json.dumps(value, sort_keys=True).encode())


def short_hash(*parts: object) -> str:
    return digest(repr(parts).encode())


def _checksum(arrays: Arrays, about: Mapping[str, Any]) -> int:
    checksum = zlib.crc32(json.dumps(about).encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).data, checksum)
    return checksum


def store(path: Path, arrays: Arrays, about: Mapping[str, Any]) -> None:
    """Write a safetensors file; or, under a name that ends in .json, `about` alone."""
    plain = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps({**about, "checksum": _checksum(plain, about)})
    is_json = path.suffix == ".json"
    write_atomically(path, text + "\n" if is_json else safetensors.numpy.save(plain, {"about": text}))


def parse(contents: bytes) -> Entry | None:
    """What `store` wrote, or None if it is damaged. Files from up to 0.3.0 have no checksum."""
    try:
        if contents.startswith(b"{"):  # A safetensors file starts with a multiple of 8.
            arrays, about = {}, json.loads(contents)
        else:
            arrays = safetensors.numpy.load(contents)
            header = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])
            about = json.loads(header["__metadata__"]["about"])
        is_whole = about.pop("checksum", None) in (None, _checksum(arrays, about))
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError, AttributeError):
        return None
    return Entry(arrays, about) if is_whole else None


def load(path: Path) -> Entry | None:
    """None for a file that is missing or damaged."""
    try:
        return parse(path.read_bytes())
    except OSError:
        return None


@cache
def _source_digest() -> str:
    """Tells apart the states of the code between two releases."""
    files = sorted(Path(gpuroi.__file__).parent.rglob("*.py"))
    return short_hash([zlib.crc32(file.read_bytes()) for file in files])


def version_of(*sources: object) -> str:
    """Changes with gpuroi's code, and with whatever else an entry was made from."""
    return short_hash(gpuroi.__version__, _source_digest(), *sources)


class Cache:
    """A folder of entries. One that is damaged, or was made by other code or of other sources, is missing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, key: str) -> Path:
        return self.folder / (key + SUFFIX)

    def keys(self) -> list[str]:
        return [path.stem for path in self.folder.glob(f"*{SUFFIX}")]

    def get(self, key: str, sources: object = None) -> Entry | None:
        entry = load(self.path(key))
        return entry if entry and entry.about.get("version") == version_of(sources) else None

    def put(self, key: str, arrays: Arrays, about: Mapping[str, Any] = {}, sources: object = None) -> None:
        store(self.path(key), arrays, {**about, "version": version_of(sources)})

    def mark_used(self, key: str) -> None:
        with suppress(OSError):
            os.utime(self.path(key))

    def trim(self, most_bytes: int) -> None:
        """Keep what was made or marked last."""
        with suppress(OSError):
            files, total = {path: path.stat() for path in self.folder.iterdir()}, 0
            for path in sorted(files, key=lambda path: -files[path].st_mtime_ns):
                if (total := total + files[path].st_size) > most_bytes:
                    path.unlink(missing_ok=True)
