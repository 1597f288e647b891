"""What the functions return: plain dicts and lists that show themselves in a few lines."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, overload

from gpuroi.errors import MissingExtraError, UnknownSlideError, UsageError, in_python
from gpuroi.jobs.doctor.command import Finding, remedies
from gpuroi.results.result import FAILED, Result, read_result, read_results
from gpuroi.tissue.regions import Region

if TYPE_CHECKING:
    from anndata import AnnData
    from geopandas import GeoDataFrame
    from matplotlib.axes import Axes
    from pandas import DataFrame
    from spatialdata import SpatialData

_SLIDES_SHOWN = 6
_LINE_CHARACTERS = 120
_HEADLINES = {
    "tissue_area_mm2": "tissue {:.3g} mm²",
    "tumor_area_mm2": "tumor {:.3g} mm²",
    "tumor_fraction": "{:.1%} tumor",
    "percent_positive": "{:.1f}% positive",
    "h_score": "H-score {:.0f}",
    "positive_area_fraction": "{:.1%} stained",
}


def _needing(extra: str, module: str, *packages: str) -> ModuleType:
    if missing := [name for name in ("pandas", *packages) if not find_spec(name)]:
        raise MissingExtraError(
            f"this table needs {' and '.join(missing)}; run pip install 'gpuroi[{extra}]'"
        )
    return import_module(f"gpuroi.api.{module}")


_frames = partial(_needing, "tables", "frames")


class SlideResult(dict[str, Any]):
    """What a slide's result.json holds. `dict(result)` shows all of it."""

    def _line(self) -> str:
        numbers = self | (self.get("ihc") or {})
        about = [
            text.format(numbers[name]) for name, text in _HEADLINES.items() if numbers.get(name) is not None
        ]
        about += [f"{len(regions)} regions"] if (regions := self.get("regions")) else []
        error = (self.get("error") or "").removeprefix(f"{self.get('path')}: ")
        notes = filter(None, [*self.get("flags", ()), error])
        text = "; ".join([", ".join([str(self.get("status")), *about]), *notes])
        return f"{self.get('slide')}: {textwrap.shorten(text, _LINE_CHARACTERS)}"

    def __repr__(self) -> str:
        return f"<{self._line()}>"


class Results(list[SlideResult]):
    """Each slide's result.json as a dict, by its place or its name: `results[0]`, `results["a"]`.

    The tables are those of the whole `folder`, as it is now.
    Positions are those of the GeoJSON files and of QuPath: level-0 pixels, with y pointing down.
    """

    def __init__(self, folder: Path, results: Iterable[dict[str, Any]]) -> None:
        super().__init__(map(SlideResult, results))
        self.folder = folder.absolute()
        for result in self:
            result["error"] = result.pop("error_in_python", result["error"])

    def __repr__(self) -> str:
        statuses = counted(result["status"] for result in self) or "none"
        lines = [SlideResult._line(result) for result in self[:_SLIDES_SHOWN]]
        if len(self) > _SLIDES_SHOWN:
            lines.append(f"and {len(self) - _SLIDES_SHOWN} more")
        return "\n  ".join([f"<Results in {self.folder}: {statuses}>", *lines])

    @overload
    def __getitem__(self, key: SupportsIndex | str, /) -> SlideResult: ...
    @overload
    def __getitem__(self, key: slice, /) -> list[SlideResult]: ...
    def __getitem__(self, key: SupportsIndex | str | slice, /) -> SlideResult | list[SlideResult]:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if named := [result for result in self if result["slide"] == key]:
            return named[0]
        raise self._unknown(key)

    def __contains__(self, wanted: object) -> bool:
        return any(wanted in (result["slide"], result) for result in self)

    def _unknown(self, slide: str) -> UnknownSlideError:
        names = [result["slide"] for result in self]
        alike = ", ".join(map(repr, get_close_matches(str(slide), names) or names[:3]))
        return UnknownSlideError(
            f"{self.folder}: it has no result for {slide!r}; give a slide's name, such as {alike}"
        )

    def _only(self, slide: str | None, purpose: str) -> Result:
        if slide is None and len(self) != 1:
            raise UsageError(f"there are {len(self)} slides; give the name of the one to {purpose}")
        [result] = self._stored(self[0]["slide"] if slide is None else slide)
        return result

    def _stored(self, slide: str | None) -> Iterator[Result]:
        """One slide's result, or that of every slide that has not failed."""
        if slide is None:
            yield from (result for result in read_results(self.folder) if result.status != FAILED)
        elif not (result := read_result(self.folder / str(slide))):
            raise self._unknown(slide)
        elif result.status == FAILED:
            raise UsageError(f"{slide}: it failed; {in_python(result.error)}")
        else:
            yield result

    def slides(self) -> "DataFrame":
        """A row for each slide, as in summary.csv."""
        return _frames().table(self.folder, "slides")

    def regions(self) -> "DataFrame":
        """A row for each region or core of every slide, as in the slides' regions.csv."""
        return _frames().table(self.folder, "regions")

    def cores(self) -> "DataFrame":
        """A row for each core of every tissue microarray, as in cores.csv."""
        return _frames().table(self.folder, "cores")

    def cases(self) -> "DataFrame":
        """A row for each patient, as in cases.csv."""
        return _frames().table(self.folder, "cases")

    def outlines(
        self, slide: str | None = None, *, of: Literal["classes", "tissue", "cores", "zones"] = "classes"
    ) -> "GeoDataFrame":
        """A row for each polygon, with its `slide`, `class_name`, `region` and measurements.

        Parameters
        ----------
        slide
            One slide's name. Default: all slides.
        of
            The tumor and any further classes; the tissue; the cores that `tma=True` found; or the tumor
            beds, their margins and the hot spots.
        """
        return _frames("geopandas").outlines(self.folder, self._stored(slide), of)

    def cells(self, slide: str | None = None, *, outlines: bool = False) -> "DataFrame":
        """A row for each nucleus that `ihc="nuclear"` or `ihc="cell"` found.

        `scored` says whether it counts in its slide's score. `grade` is from 0 to 3, and `dab` and
        `hematoxylin` are optical densities.

        Parameters
        ----------
        slide
            One slide's name. Default: all slides.
        outlines
            Give a GeoDataFrame, with each nucleus as a polygon.
        """
        from gpuroi.results.cells import has_cells

        if not (results := list(filter(has_cells, self._stored(slide)))):
            raise UsageError(
                f'{slide or self.folder}: it has no cells; predict or measure with ihc="nuclear"'
            )
        return (_frames("geopandas") if outlines else _frames()).cells(self.folder, results, outlines)

    def to_anndata(self, slide: str | None = None) -> "AnnData":
        """The rows of `cells`: the two densities in `X`, the places in `obsm["spatial"]`, the rest in `obs`.

        Parameters
        ----------
        slide
            One slide's name. Default: all slides.
        """
        return _needing("anndata", "scverse", "anndata").cell_table(self.cells(slide))

    def to_spatialdata(self, slide: str | None = None) -> "SpatialData":
        """A slide's outlines, cells, maps and thumbnail. The maps are read only as they are needed.

        Parameters
        ----------
        slide
            Its name, which may be left out if there is only one.
        """
        scverse = _needing("spatialdata", "scverse", "spatialdata")
        return scverse.spatial_data(self.folder, self._only(slide, "convert"))

    def plot(
        self,
        slide: str | None = None,
        *,
        region: str | None = None,
        box: Sequence[float] | None = None,
        cells: bool = True,
        zones: bool = False,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw a slide with its outlines, and give Matplotlib's axes.

        Parameters
        ----------
        slide
            Its name, which may be left out if there is only one.
        region
            Show only the region or core of this name.
        box
            Show only (x0, y0, x1, y1).
        cells
            Outline the scored nuclei by their grades, in a view of up to 2.5 mm.
        zones
            Also draw the tumor beds, their margins and the hot spots.
        ax
            The axes to draw on. Default: those of a new figure.
        """
        from gpuroi.api.plot import plot_result

        return plot_result(self.folder, self._only(slide, "plot"), region, box, cells, zones, ax)


def counted(statuses: Iterable[str]) -> str:
    return ", ".join(f"{count} {status}" for status, count in Counter(statuses).items())


class Scores(dict[str, Any]):
    """What scores.json holds. `pooled` has the scores over all images, and `images` has each one's."""

    def __repr__(self) -> str:
        pooled, about = self.get("pooled") or {}, []
        for name in ("f1", "iou", "precision", "recall", "mean_iou"):
            if pooled.get(name) is not None:
                interval = name == "f1" and (pooled["interval"] or {}).get(name)
                spread = " (95%: {:.3f} to {:.3f})".format(*interval) if interval else ""
                about.append(f"{name} {pooled[name]:.3f}{spread}")
        images = counted(image["status"] for image in self.get("images", ()))
        return f"<Scores: {', '.join(about) or 'none pooled'}; images: {images}>"


class FoundCores(list[Region]):
    """A TMA's cores. Each has a `name`, `status`, `row`, `column` and an `outline` in level-0 pixels."""

    def __repr__(self) -> str:
        return f"<{len(self)} cores: {counted(core.status for core in self)}>"


class Findings(list[Finding]):
    """For each part of the GPU stack, its `part`, `state` and `detail`."""

    def __repr__(self) -> str:
        return "\n".join([*map(str, self), *(remedies(self) if self else ())])
