"""What training has made of each slide and window, so that the next run works only on what changed."""

import hashlib
import os
import pickle
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

import gpuroi
from gpuroi.errors import OutputError
from gpuroi.files.atomic import write_atomically
from gpuroi.jobs.labelled.labelled_slides import LabelledSlide
from gpuroi.models.base import LabelledWindow, Trainer, model_hash
from gpuroi.ops.arrays import to_host
from gpuroi.slides.parts import parts_of
from gpuroi.slides.readers.timeouts import damage_reported

MOST_BYTES = 2_000_000_000
_SUFFIX = ".window"


def _code_key() -> str:
    """An upgrade may change what is observed."""
    installed = max(path.stat().st_mtime_ns for path in Path(gpuroi.__file__).parent.rglob("*.py"))
    return f"{gpuroi.__version__} {installed}"


def trainer_key(trainer: Trainer[Any]) -> str:
    about = {name: repr(value) for name, value in vars(trainer).items() if name != "backbone"}
    return model_hash(about | {"code": _code_key()}, getattr(trainer, "backbone", {}))


def tissue_keys(slides: Sequence[LabelledSlide]) -> Iterator[str]:
    """The fingerprint reads only samples of the files, so their dates count too."""
    code = _code_key()
    for slide in slides:
        with damage_reported(slide.ref.path, "it cannot be read"):
            dates = [part.stat().st_mtime_ns for part in parts_of(slide.ref.path)]
        about = slide.info, slide.mpp, slide.fingerprint, dates, code
        yield f"tissue-{hashlib.sha256(repr(about).encode()).hexdigest()[:32]}"


def window_key(window: LabelledWindow, *more: object) -> str:
    """From the pixels and the labels themselves, so no edit to any file can leave it the same."""
    digest = hashlib.sha256(repr(more).encode())
    for part in window._replace(rgb=to_host(window.rgb)):
        is_array = isinstance(part, np.ndarray)
        digest.update(repr(getattr(part, "shape", part)).encode())
        digest.update(np.asarray(part).tobytes() if is_array else b"")
    return f"{window.seed}-{digest.hexdigest()[:32]}"


class WindowCache:
    """A cache that cannot be read or written only makes training slower."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.keys_by_seed: defaultdict[str, list[str]] = defaultdict(list)
        for path in folder.glob(f"*{_SUFFIX}"):
            self.keys_by_seed[path.stem.partition("-")[0]].append(path.stem)

    @classmethod
    def of_user(cls) -> "WindowCache | None":
        if (chosen := os.environ.get("GPUROI_CACHE")) == "off":
            return None
        folder = Path(chosen or user_cache_path("gpuroi"), "training")
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            # Its files are pickles, so nobody else may be able to put one there.
            if os.name == "nt" or ((own := folder.stat()).st_uid == os.getuid() and not own.st_mode & 0o077):
                return cls(folder)
        return None

    def get(self, key: str) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            os.utime(path := self.folder / (key + _SUFFIX))
            return pickle.loads(path.read_bytes())

    def put(self, key: str, observation: Any) -> None:
        with suppress(OutputError):
            write_atomically(
                self.folder / (key + _SUFFIX), pickle.dumps(observation, pickle.HIGHEST_PROTOCOL)
            )

    def trim(self) -> None:
        """Keep what was used last."""
        with suppress(OSError):
            files, total = {path: path.stat() for path in self.folder.glob(f"*{_SUFFIX}")}, 0
            for path in sorted(files, key=lambda path: -files[path].st_mtime_ns):
                if (total := total + files[path].st_size) > MOST_BYTES:
                    path.unlink(missing_ok=True)
