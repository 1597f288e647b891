"""The user's own cache of surveys and observed windows, by which training works only on what changed."""

import hashlib
import os
import pickle
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from gpuroi.errors import OutputError
from gpuroi.files.cache import Cache
from gpuroi.models.base import LabelledWindow, Trainer, model_hash
from gpuroi.ops.arrays import to_host

MOST_BYTES = 2_000_000_000


def trainer_key(trainer: Trainer[Any]) -> str:
    about = {name: repr(value) for name, value in vars(trainer).items() if name != "backbone"}
    return model_hash(about, getattr(trainer, "backbone", {}))


def window_key(window: LabelledWindow, *more: object) -> str:
    """From the pixels and the labels themselves, so no edit to any file can leave it the same."""
    digest = hashlib.sha256(repr(more).encode())
    for part in window._replace(rgb=to_host(window.rgb)):
        is_array = isinstance(part, np.ndarray)
        digest.update(repr(getattr(part, "shape", part)).encode())
        digest.update(np.asarray(part).tobytes() if is_array else b"")
    return f"{window.seed}-{digest.hexdigest()[:32]}"


class TrainingCache(Cache):
    """If it cannot be read or written, training is only slower."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.keys_by_seed: defaultdict[str, list[str]] = defaultdict(list)
        for key in self.keys():
            self.keys_by_seed[key.partition("-")[0]].append(key)

    @classmethod
    def of_user(cls) -> "TrainingCache | None":
        if (chosen := os.environ.get("GPUROI_CACHE")) == "off":
            return None
        folder = Path(chosen or user_cache_path("gpuroi"), "training")
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            # Observations are pickled, so nobody else may be able to put a file there.
            if os.name == "nt" or ((own := folder.stat()).st_uid == os.getuid() and not own.st_mode & 0o077):
                return cls(folder)
        return None

    def observation(self, key: str) -> Any:
        self.mark_used(key)
        return pickle.loads(entry.arrays["pickle"].data) if (entry := self.get(key)) else None

    def keep(self, key: str, observation: Any) -> None:
        with suppress(OutputError):
            pickled = pickle.dumps(observation, pickle.HIGHEST_PROTOCOL)
            self.put(key, {"pickle": np.frombuffer(pickled, np.uint8)})
