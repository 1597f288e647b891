"""A slide's survey: its size, tissue mask and stain. It depends on no label or model, and so is cached."""

import operator
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import shapely

from gpuroi import __version__
from gpuroi.box import Box
from gpuroi.errors import InputError, OutputError, UsageError, WorkerCrashError
from gpuroi.files.cache import Cache, Entry, load, parse, short_hash, store, version_of
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.models.base import working_scale
from gpuroi.ops.arrays import Device, HostArray
from gpuroi.ops.transfer import downloaded
from gpuroi.results.report.overlay import THUMBNAIL_FILE
from gpuroi.runtime.pool import WorkerPool
from gpuroi.runtime.progress import track
from gpuroi.runtime.worker_side import gpu_lane
from gpuroi.settings.run import RunOptions
from gpuroi.slides.finding import SlideRef, fingerprint, pixel_size
from gpuroi.slides.opening import Level, SlideInfo, kept_open, open_slide
from gpuroi.slides.parts import parts_of, sampled_parts
from gpuroi.slides.view import SlideView
from gpuroi.tissue.appearance import find_stain
from gpuroi.tissue.mask import TissueMask, find_tissue
from gpuroi.tissue.overview import read_whole
from gpuroi.tissue.regions import Region
from gpuroi.tissue.stain import Stain

SURVEY_FILE = "survey.json"
SURVEY_FILES = SURVEY_FILE, THUMBNAIL_FILE
"""In a result, where they let a new threshold do without the slide's pixels."""

_LEAST_PX_FOR_A_GPU = 2_000_000
_PACKED = "packed_tissue", "packed_near"
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Survey:
    info: SlideInfo
    mpp: float | None
    tissue: TissueMask
    stain: Stain | None
    cores: Sequence[Region] = ()
    """A TMA's, where a prediction has looked for them."""
    fingerprint: str = ""
    """Only `Surveys` takes it, and `modified`. A result has both in its manifest."""
    modified: int = 0
    """The latest date, in ns, of a slide that is too large for the fingerprint to read all of it."""

    @cached_property
    def tissue_px(self) -> float:
        return self.tissue.area_px

    def scale_for(self, working_mpp: float | None) -> float:
        """Level-0 pixels per working pixel."""
        try:
            return working_scale(working_mpp, self.mpp, len(self.info.levels) > 1)
        except UsageError as error:
            raise InputError(f"{self.info.path}: " + str(error)) from None

    def as_json(self) -> dict[str, Any]:
        """Without the slide's path and picture."""
        info = asdict(self.info) | {"path": None, "unused_levels": sorted(self.info.unused_levels)}
        packed = {name: b64encode(getattr(self.tissue, name)).decode() for name in _PACKED}
        mask = asdict(self.tissue) | packed | {"thumbnail": None}
        cores = [vars(core) | {"outline": core.outline.wkb_hex} for core in self.cores]
        plain = {name: getattr(self, name) for name in ("mpp", "stain", "fingerprint", "modified")}
        return {"info": info, "tissue": mask, "cores": cores} | plain

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], path: Path, thumbnail: bytes = b"") -> "Survey":
        info, mask, stain = stored["info"], stored["tissue"], stored["stain"]
        info = info | {
            "path": path,
            "levels": tuple(Level(*level) for level in info["levels"]),
            "bounds_offset": tuple(info["bounds_offset"]),
            "scenes": tuple(Box(*scene) for scene in info.get("scenes", ())),
            "unused_levels": frozenset(info["unused_levels"]),
        }
        mask = mask | {name: b64decode(mask[name]) for name in _PACKED}
        cores = tuple(
            Region(**core | {"outline": shapely.from_wkb(core["outline"]), "flags": tuple(core["flags"])})
            for core in stored["cores"]
        )
        tissue = TissueMask(**mask | {"shape": tuple(mask["shape"]), "thumbnail": thumbnail})
        stain = stain and Stain(stain[0], tuple(stain[1]))
        identity = stored["fingerprint"], stored["modified"]
        return cls(SlideInfo(**info), stored["mpp"], tissue, stain, cores, *identity)

    def write_to_result(self, folder: Path) -> None:
        """It holds for a whole release, as does the probability map that was masked with it."""
        store(folder / SURVEY_FILE, {}, self.as_json() | {"version": __version__})

    @classmethod
    def of_result(cls, files: Mapping[str, bytes], path: Path) -> "Survey | None":
        """From the contents of SURVEY_FILES, if they still hold."""
        entry = parse(files.get(SURVEY_FILE, b""))
        if entry and entry.about.get("version") == __version__ and THUMBNAIL_FILE in files:
            return cls.from_json(entry.about, path, files[THUMBNAIL_FILE])
        return None


def _read_on_gpu(view: SlideView) -> HostArray:
    """The pixels of `read_whole`, which itself is quicker for a small level and for one with holes."""
    tiles, info = view.slide.jpeg_tiles(view.level), view.slide.info
    is_large = info.levels[view.level].extent.area >= _LEAST_PX_FOR_A_GPU
    if tiles and is_large and tiles.sizes.all() and info.reader != "cucim":
        with suppress(MemoryError), gpu_lane():
            return downloaded(view.read(view.extent, None, "cuda"))[0]
    return read_whole(view)


def survey_slide(ref: SlideRef, options: RunOptions, device: Device = "cpu") -> Survey:
    with kept_open(ref.path, options.reader) as slide:
        mpp, _ = pixel_size(ref, slide.info, options.mpp)
        tissue = find_tissue(slide, mpp, _read_on_gpu if device == "cuda" else read_whole)
        # Only by now does `info` say which levels are not to be used.
        return Survey(slide.info, mpp, tissue, find_stain(tissue, mpp))


def stain_as_stored(ref: SlideRef, options: RunOptions) -> Stain | None:
    """The stain without the slide's ICC profile, as older models know it. None if that changes no color."""
    with open_slide(ref.path, options.reader) as slide:
        if not slide.to_srgb:
            return None
        slide.to_srgb, (mpp, _) = None, pixel_size(ref, slide.info, options.mpp)
        return find_stain(find_tissue(slide, mpp), mpp)


def for_each_slide(
    title: str, tasks: Sequence[tuple[Path, Callable[[Device], _Result]]], workers: WorkerPool
) -> Iterator[_Result | InputError]:
    """Run each slide's task, and yield in order its result or the error that its file caused."""
    started = workers.start_each(operator.call, [task for _, task in tasks])
    with track(title, len(tasks)) as advance:
        for (path, _), handle in zip(tasks, started, strict=True):
            try:
                yield workers.fetch(handle)
            except InputError as error:
                yield InputError(f"{path}: " + str(error)) if isinstance(error, WorkerCrashError) else error
            advance(1)


def _file_states(path: Path) -> list[tuple[int, int, int]]:
    """Each part's two dates and size, by which an edit or a swap is noticed without reading the slide."""
    with suppress(OSError, InputError):
        return [(s.st_mtime_ns, s.st_ctime_ns, s.st_size) for s in map(Path.stat, parts_of(path))]
    return []


def _identified_survey(ref: SlideRef, run: RunOptions, device: Device) -> Survey:
    survey = survey_slide(ref, run, device)
    modified = max((part.stat().st_mtime_ns for part in sampled_parts(ref.path)), default=0)
    return replace(survey, fingerprint=fingerprint(ref.path), modified=modified)


def _upgraded(entry: Entry) -> dict[str, Any]:
    """A project's survey from 0.3.0, in today's form."""
    planes = {name: b64encode(plane.tobytes()) for name, plane in entry.arrays.items()}
    lacking = {"cores": (), "modified": 0, "version": None}
    return dict(entry.about["slide"], tissue=entry.about["mask"] | planes, **lacking)


class Surveys:
    """The last survey of each slide, by its name. Only without a `folder` do they keep their thumbnails."""

    def __init__(self, folder: Path | None, run: RunOptions) -> None:
        self.run, self._cache = run, folder and Cache(folder)
        self._known: dict[str, tuple[Survey, str | None]] = {}
        """Each with its version."""

    def _sources(self, ref: SlideRef) -> object:
        return str(ref.path), _file_states(ref.path), ref.mpp, self.run.mpp, self.run.reader

    def _last(self, ref: SlideRef) -> Survey | None:
        file = self._cache and self._cache.path(short_hash(ref.name))
        if ref.name not in self._known and file and (entry := load(file)):
            stored = _upgraded(entry) if "slide" in entry.about else entry.about
            self._known[ref.name] = Survey.from_json(stored, ref.path), stored["version"]
        return self._known[ref.name][0] if ref.name in self._known else None

    def get(self, ref: SlideRef) -> Survey | None:
        """Even if the slide has changed or gone since, or gpuroi was upgraded. A damaged one is made anew."""
        if not self._last(ref) and self._cache and self._cache.path(short_hash(ref.name)).exists():
            with suppress(InputError):
                return self[ref]
        return self._last(ref)

    def __getitem__(self, ref: SlideRef) -> Survey:
        if not self._last(ref):
            self._keep(ref, self._sources(ref), _identified_survey(ref, self.run, "cpu"))
        return self._known[ref.name][0]

    def _keep(self, ref: SlideRef, sources: object, survey: Survey) -> None:
        if self._cache:
            survey = replace(survey, tissue=survey.tissue.without_thumbnail())
            with suppress(OutputError):  # It only has to be made again.
                self._cache.put(short_hash(ref.name), {}, survey.as_json(), sources)
        self._known[ref.name] = survey, version_of(sources)

    def update(self, refs: Sequence[SlideRef], workers: Callable[[], WorkerPool]) -> dict[str, InputError]:
        """Survey those that have no current survey, and give the error of each that fails."""
        stale = {}
        for ref, sources in zip(refs, map(self._sources, refs), strict=True):
            if not self._last(ref) or self._known[ref.name][1] != version_of(sources):
                stale[ref] = sources
        failed, tasks = {}, [(ref.path, partial(_identified_survey, ref, self.run)) for ref in stale]
        results = for_each_slide("Finding tissue", tasks, workers()) if tasks else ()
        for ref, result in zip(stale, results, strict=True):
            if isinstance(result, InputError):
                failed[ref.name] = result
            else:
                self._keep(ref, stale[ref], result)
        return failed

    def canvas(self, ref: SlideRef, working_mpp: float | None) -> SlideCanvas:
        survey = self[ref]
        return SlideCanvas(survey.info, survey.scale_for(working_mpp), survey.tissue, self.run.reader)
