"""Scratch space: folders that go with their run or are cleared by the next, and lists and results on disk."""

import os
import pickle
import shutil
import socket
import tempfile
import weakref
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, ClassVar

from gpuroi.files.atomic import PARTIAL_PREFIX, writing_in
from gpuroi.files.locks import FolderLock

_FILES = "files"
"""Made only once the lock is held, so a folder that has it and is unlocked is a dead run's."""
_shared: "weakref.WeakValueDictionary[str, ScratchFolder]" = weakref.WeakValueDictionary()
"""Without a `scratch`, results share one folder in TMPDIR for as long as any of them lives."""


def writing_scratch(folder: Path | str | None = None) -> AbstractContextManager[None]:
    """Report a failed write in TMPDIR, or in this folder of it, with the way out."""
    return writing_in(Path(folder or tempfile.gettempdir()), "set TMPDIR to another folder")


def _prefix() -> str:
    """Names the machine, since a lock on a shared disk may be hidden from the others."""
    return f"gpuroi-{zlib.crc32(socket.gethostname().encode()):08x}-"


def _remove(folder: Path, lock: FolderLock) -> None:
    shutil.rmtree(folder / _FILES, ignore_errors=True)
    lock.release()
    shutil.rmtree(folder, ignore_errors=True)


def clear_dead_scratch() -> None:
    """Remove the scratch folders of this user's runs that were killed."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_prefix()}*"):
        with suppress(OSError):
            is_own = not folder.is_symlink() and (os.name == "nt" or folder.stat().st_uid == os.getuid())
            if is_own and (folder / _FILES).is_dir():
                (lock := FolderLock(folder)).take_over()
                _remove(folder, lock)


class ScratchFolder:
    """A private folder, which is removed at the end of a `with` block, or else when this object goes."""

    def __init__(self) -> None:
        clear_dead_scratch()
        with writing_scratch():
            folder = Path(tempfile.mkdtemp(prefix=_prefix())).resolve()
            (lock := FolderLock(folder)).acquire()
            self._remove = weakref.finalize(self, _remove, folder, lock)
            self.path = folder / _FILES
            self.path.mkdir()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self._remove()


class Spool(Sequence[Any]):
    """A list that stays on disk, so that memory does not grow with the slides. Each access reads the item."""

    def __init__(self, file: IO[bytes], offsets: list[int]) -> None:
        self._file, self._offsets = file, offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Spool(self._file, self._offsets[index])
        self._file.seek(self._offsets[index])
        return pickle.load(self._file)

    def append(self, item: Any) -> None:
        self._offsets.append(self._file.seek(0, 2))
        with writing_scratch():
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()

    def subset(self, indices: Sequence[int]) -> "Spool":
        return Spool(self._file, [self._offsets[index] for index in indices])


@contextmanager
def open_spool() -> Iterator[Spool]:
    """The file has no name: nobody else can reach it, and it goes with the process, however that ends."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield Spool(file, [])
    finally:
        with suppress(OSError):  # On a full disk, closing tries the failed write again.
            file.close()


class SpilledResult:
    """A result that waits on a worker's disk for as long as this lives. Pickling takes the files along."""

    scratch: ClassVar[str | None] = None
    """Where they lie on a Dask worker."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        if not (parent := self.scratch):
            root = tempfile.gettempdir()
            self._parent = _shared[root] = _shared.get(root) or ScratchFolder()
            parent = str(self._parent.path)
        self.path = Path(tempfile.mkdtemp(prefix=PARTIAL_PREFIX, dir=parent))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        for name, contents in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(contents)

    @property
    def files(self) -> dict[str, Path]:
        return {f.relative_to(self.path).as_posix(): f for f in sorted(self.path.rglob("*")) if f.is_file()}

    def __reduce__(self) -> tuple[Any, ...]:
        return SpilledResult, ({name: file.read_bytes() for name, file in self.files.items()},)

    def __sizeof__(self) -> int:
        """By this Dask sends a task to its inputs, and limits how much it moves at once."""
        return sum(file.stat().st_size for file in self.files.values())
