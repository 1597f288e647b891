"""What a project remembers of each slide, so that its tissue is looked for only once."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuroi.errors import InputError
from gpuroi.jobs.canvas import SlideCanvas, survey_slide
from gpuroi.jobs.labelled.labelled_slides import for_each_slide
from gpuroi.jobs.suggest.stored import SUFFIX, load, short_hash, store
from gpuroi.ops.arrays import Device
from gpuroi.runtime.pool import WorkerPool
from gpuroi.settings.run import RunOptions
from gpuroi.slides.finding import SlideRef, fingerprint, pixel_size
from gpuroi.slides.opening import Level, SlideInfo
from gpuroi.tissue.appearance import find_stain
from gpuroi.tissue.mask import TissueMask
from gpuroi.tissue.stain import Stain

_PLANES = "packed_tissue", "packed_near"


class Surveyed(NamedTuple):
    info: SlideInfo
    mpp: float | None
    fingerprint: str
    stain: Stain | None
    tissue_px: float
    version: list[int] | None
    """The file's size and date, by which a change is noticed without reading it."""

    def scale_for(self, working_mpp: float | None) -> float:
        """Level-0 pixels per working pixel."""
        if working_mpp is None:
            if self.mpp or self.info.levels[1:]:
                raise InputError(
                    f"{self.info.path}: the project works in pixels, as other images have no pixel size; "
                    "give theirs with --mpp"
                )
            return 1.0
        if self.mpp is None:
            raise InputError(f"{self.info.path}: it has no believable pixel size; give it with --mpp")
        if self.mpp > 2 * working_mpp:
            raise InputError(
                f"{self.info.path}: {self.mpp:g} µm/px is more than twice the working {working_mpp:g}; "
                "check --mpp, or give a larger --working-mpp"
            )
        return working_mpp / self.mpp


def _version(path: Path) -> list[int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]


def _survey(ref: SlideRef, run: RunOptions, device: Device) -> tuple[Surveyed, TissueMask]:
    version, found = _version(ref.path), survey_slide(ref, run, device)
    stain, tissue = find_stain(found.tissue, found.mpp), found.tissue.without_thumbnail()
    return Surveyed(found.info, found.mpp, fingerprint(ref.path), stain, tissue.area_px, version), tissue


def _as_json(found: Surveyed, tissue: TissueMask) -> dict[str, Any]:
    info = asdict(found.info) | {"path": None, "unused_levels": sorted(found.info.unused_levels)}
    mask = {name: getattr(tissue, name) for name in ("width", "height", "step", "shape")}
    return {"slide": found._asdict() | {"info": info}, "mask": mask}


def _from_json(stored: dict[str, Any], path: Path) -> Surveyed:
    info, stain = SlideInfo(**stored["info"]), stored["stain"]
    info = replace(
        info,
        path=path,
        levels=tuple(Level(*level) for level in info.levels),
        bounds_offset=(info.bounds_offset[0], info.bounds_offset[1]),
        unused_levels=frozenset(info.unused_levels),
    )
    return Surveyed(**stored)._replace(info=info, stain=stain and Stain(stain[0], tuple(stain[1])))


class Surveys:
    def __init__(self, folder: Path, run: RunOptions) -> None:
        self.folder, self.run = folder, run
        self._known: dict[str, Surveyed] = {}

    def _path(self, ref: SlideRef) -> Path:
        return self.folder / (short_hash(ref.name) + SUFFIX)

    def get(self, ref: SlideRef) -> Surveyed | None:
        """The last survey, even if the slide has gone since."""
        if ref.name not in self._known and (stored := load(self._path(ref), ())):
            self._known[ref.name] = _from_json(stored[1]["slide"], ref.path)
        return self._known.get(ref.name)

    def __getitem__(self, ref: SlideRef) -> Surveyed:
        if found := self.get(ref):
            return found
        self.keep(ref, *_survey(ref, self.run, "cpu"))
        return self._known[ref.name]

    def is_current(self, ref: SlideRef) -> bool:
        found = self.get(ref)
        return bool(
            found
            and found.version == _version(ref.path)
            and found.mpp == pixel_size(ref, found.info, self.run.mpp)[0]
        )

    def keep(self, ref: SlideRef, found: Surveyed, tissue: TissueMask) -> None:
        planes = {name: np.frombuffer(getattr(tissue, name), np.uint8) for name in _PLANES}
        store(self._path(ref), planes, _as_json(found, tissue))
        self._known[ref.name] = found

    def make(self, refs: Sequence[SlideRef], workers: WorkerPool) -> dict[str, str]:
        """Returns the message of each slide that fails."""
        failed, tasks = {}, [(ref.path, partial(_survey, ref, self.run)) for ref in refs]
        for ref, result in zip(refs, for_each_slide("Finding tissue", tasks, workers), strict=True):
            if isinstance(result, InputError):
                failed[ref.name] = str(result)
            else:
                self.keep(ref, *result)
        return failed

    def canvas(self, ref: SlideRef, working_mpp: float | None) -> SlideCanvas:
        found = self[ref]
        if (stored := load(self._path(ref))) is None:
            del self._known[ref.name]
            return self.canvas(ref, working_mpp)
        planes, about = {name: plane.tobytes() for name, plane in stored[0].items()}, stored[1]["mask"]
        mask = TissueMask(**about | planes | {"shape": tuple(about["shape"])})
        return SlideCanvas(found.info, found.scale_for(working_mpp), mask, self.run.reader)
