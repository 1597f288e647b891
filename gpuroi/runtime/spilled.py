"""Results that wait on a worker's disk, so that its memory does not grow with the slide."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from gpuroi.files.atomic import PARTIAL_PREFIX
from gpuroi.files.scratch import ScratchFolder

_shared = weakref.WeakValueDictionary[str, ScratchFolder]()
"""Without a `scratch`, results share one folder in TMPDIR for as long as any of them lives."""


class SpilledResult:
    """A scratch folder that goes when this object does. Pickling takes the files along."""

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
