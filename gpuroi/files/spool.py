"""Lists that stay on disk, so that memory does not grow with the slides."""

import pickle
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

from gpuroi.files.scratch import writing_scratch


class Spool(Sequence[Any]):
    """A list whose items are read back each time that they are asked for."""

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
