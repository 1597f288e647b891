"""A comparison as it is printed, and as its file and its page."""

import base64
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuroi.files.atomic import write_atomically
from gpuroi.files.keeping import replacing_in
from gpuroi.measuring.agreement import Figure
from gpuroi.ops.arrays import HostArray
from gpuroi.results.flags import meanings_of
from gpuroi.results.report import plots
from gpuroi.results.report.page import render

_NAMED_AT_MOST = 10

_Figures = Mapping[str, Any]


class _Headline(NamedTuple):
    label: str
    estimate: str
    interval: str


class Agreement(dict[str, Any]):
    """What agreement/<ours>.json holds. It shows itself as the command prints it."""

    def __repr__(self) -> str:
        lines = [f"{_title(self)}, by {self['by']}: {self['pairs']} pairs"]
        lines += _lines(self, self)
        if fitted := self["fitted"]:
            lines.append(f"With the cuts {listed(fitted['dab_cuts'])}, by cross-validation over patients:")
            lines += _lines(fitted, self)
        return "\n".join([*lines, "Differences are ours less theirs. Ranges are 95% intervals."])


def listed(cuts: Sequence[float]) -> str:
    return ",".join(f"{cut:g}" for cut in cuts)


def _title(found: Agreement) -> str:
    ours = " ".join(filter(None, (found["marker"], found["ours"])))
    return f"{ours} against the reader's {found['theirs']}"


def _decimals(found: Agreement) -> int:
    """Enough for three or four digits of the largest value."""
    if found["in_grades"]:
        return 2
    largest = max(max(row["ours"], row["theirs"]) for row in found["rows"])
    return int(np.clip(2 - math.floor(math.log10(largest or 1)), 1, 6))


def _headline(label: str, figure: Figure | None, form: str) -> _Headline:
    if figure is None:
        return _Headline(label, "none", "the values do not vary")
    return _Headline(
        label, format(figure["estimate"], form), f"{figure['low']:{form}} to {figure['high']:{form}}"
    )


def _headlines(figures: _Figures, found: Agreement) -> Iterator[_Headline]:
    signed = f"+z.{_decimals(found)}f"
    yield _headline("Bias", figures["bias"], signed)
    yield _headline("Lower limit of agreement", figures["limits"]["lower"], signed)
    yield _headline("Upper limit of agreement", figures["limits"]["upper"], signed)
    yield _headline("ICC(2,1)", figures["icc"], "z.3f")
    if not found["grades"]:
        return
    if len(found["grades"]) > 2:
        yield _headline("Kappa, quadratic", figures["kappa"], "z.3f")
        yield _headline("Kappa, linear", figures["linear_kappa"], "z.3f")
    else:
        yield _headline("Kappa", figures["kappa"], "z.3f")
    yield _headline("Same grade", figures["same_grade"], ".0%")


def _lines(figures: _Figures, found: Agreement) -> Iterator[str]:
    for label, estimate, interval in _headlines(figures, found):
        yield f"  {label:<17}{estimate:>8}  ({interval})"
    if grades := found["grades"]:
        width = max(5, *map(len, grades)) + 2
        for name, cells in zip(["theirs \\ ours", *grades], [grades, *figures["confusion"]], strict=True):
            yield f"  {name:<17}" + "".join(f"{cell:>{width}}" for cell in cells)


def _named(row: Mapping[str, Any]) -> str:
    where = f"line {row['line']}: " if "line" in row else ""
    return f"{row['name']} ({where}{row['why']})".strip()


def unpaired_lines(unpaired: Mapping[str, Sequence[Mapping[str, Any]]]) -> Iterator[str]:
    for side, whose in (("theirs", "the table's rows"), ("ours", "ours")):
        if rows := unpaired[side]:
            names = ", ".join(map(_named, rows[:_NAMED_AT_MOST]))
            more = ", and more" if len(rows) > _NAMED_AT_MOST else ""
            yield f"{len(rows)} of {whose} found no partner: {names}{more}"


def _pictures(scratch: Path, values: HostArray, figures: _Figures, cutoffs: Sequence[float]) -> list[str]:
    """The plots in Base64, so that the page is one file."""
    files = scratch / "pairs.png", scratch / "differences.png"
    lines = figures["limits"]["lower"], figures["bias"], figures["limits"]["upper"]
    plots.plot_agreement(*files, values, lines, cutoffs)
    pictures = [base64.b64encode(file.read_bytes()).decode() for file in files]
    for file in files:
        file.unlink()
    return pictures


def write_agreement(folder: Path, found: Agreement, compared: Sequence[HostArray]) -> Path:
    """Write the file and the page, which is returned. `compared` is plotted: as scored, and as fitted."""
    name, cutoffs = found["ours"], () if found["in_grades"] else found["cutoffs"]
    form = "z.0f" if found["in_grades"] else f"z.{_decimals(found)}f"
    with replacing_in(folder) as replacement:
        sections = [
            {
                "headlines": list(_headlines(figures, found)),
                "pictures": _pictures(replacement.staged, values, figures, cutoffs),
                "confusion": figures["confusion"],
            }
            for figures, values in zip((found, found["fitted"]), compared, strict=False)
        ]
        meanings = meanings_of(flag for row in found["rows"] for flag in row["flags"])
        facts = {"agreement": found, "sections": sections, "form": form, "meanings": meanings}
        page = render("agreement.html", title=_title(found), **facts)
        write_atomically(replacement.staged / f"{name}.html", page)
        write_atomically(replacement.staged / f"{name}.json", json.dumps(found, indent=1) + "\n")
    return folder / f"{name}.html"
