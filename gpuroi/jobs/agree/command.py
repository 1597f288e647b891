"""`gpuroi agree`: from a folder of results and a reader's table to the figures of their agreement."""

import logging
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuroi import __version__
from gpuroi.errors import UsageError, worded
from gpuroi.files.tables import column_key
from gpuroi.jobs.agree.cuts import fit_cuts
from gpuroi.jobs.agree.pairing import Pair, Paired, pair_up
from gpuroi.jobs.agree.readings import HIGHEST_GRADE, Scale
from gpuroi.jobs.agree.sheet import LEAST_PAIRS
from gpuroi.jobs.agree.showing import Agreement, listed, unpaired_lines, write_agreement
from gpuroi.measuring.agreement import agreement, confusion
from gpuroi.measuring.measurements import figures_of
from gpuroi.ops.arrays import HostArray
from gpuroi.results.privacy import for_passing_on
from gpuroi.results.result import AGREEMENT_FOLDER, Result, read_results
from gpuroi.results.verdicts import Verdicts, basis_of
from gpuroi.settings.run import AgreeOptions, split_options

_ICC_FORM = "ICC(2,1): two-way random effects, absolute agreement, single rating"

_log = logging.getLogger("gpuroi")


class _Compared(NamedTuple):
    """A row for each pair, with ours first."""

    values: HostArray
    graded: HostArray | None

    @property
    def mean_error(self) -> float:
        return float(np.abs(self.values[:, 0] - self.values[:, 1]).mean())


def _scale(results: Sequence[Result], ours: str, cutoffs: Sequence[float]) -> Scale:
    # Another class's score, and a case's highest, are named after the score, and have its scale.
    columns = figures_of(*(result.measured for result in results))
    full = next((column.full for column in columns if column.full and column_key(column.name) in ours), None)
    if full and cutoffs and cutoffs[-1] > full:
        raise UsageError(worded("%s runs from 0 to %g; give {cutoffs=} on that scale", ours, full))
    return Scale(ours, full, cutoffs)


def _compared(ours: Sequence[float] | HostArray, paired: Paired, scale: Scale) -> _Compared:
    values = np.column_stack([ours, [pair.theirs for pair in paired.pairs]]).astype(float)
    if not scale.cutoffs:
        are_grades = not scale.is_share and np.isin(values, range(HIGHEST_GRADE + 1)).all()
        return _Compared(values, values if are_grades else None)
    graded = np.vectorize(scale.grade, otypes=[float])(values)
    if paired.are_grades:
        values[:, 0] = graded[:, 0]
        return _Compared(values, values)
    return _Compared(values, graded)


def _grades(compared: Sequence[_Compared], cutoffs: Sequence[float]) -> dict[int, str]:
    """The name of each grade in the confusion table."""
    if not cutoffs:
        given = {int(grade) for own in compared if own.graded is not None for grade in own.graded.flat}
        return {grade: str(grade) for grade in sorted(given)}
    between = (f"{low:g} to <{high:g}" for low, high in pairwise(cutoffs))
    return dict(enumerate([f"<{cutoffs[0]:g}", *between, f"≥{cutoffs[-1]:g}"]))


def _figures(compared: _Compared, pairs: Sequence[Pair], grades: Sequence[int]) -> dict[str, Any]:
    found = agreement(*compared, np.array([pair.patient for pair in pairs]))
    return {
        "bias": found["bias"],
        "limits": {side: found[side] for side in ("lower", "upper")},
        **{name: found.get(name) for name in ("icc", "kappa", "linear_kappa", "same_grade")},
        "confusion": None if compared.graded is None else confusion(compared.graded, grades).counts.tolist(),
    }


def _rows(pairs: Sequence[Pair], scored: _Compared, fitted: _Compared | None = None) -> list[dict[str, Any]]:
    """The worst disagreement first."""
    held_out = fitted.values[:, 0].tolist() if fitted else [None] * len(pairs)
    rows: list[dict[str, Any]] = [
        {
            "name": pair.item.name,
            "case": pair.item.ids["case"] or None,
            "ours": ours,
            "theirs": theirs,
            "difference": round(ours - theirs, 9),
            "held_out": held,
            "measured": pair.ours,
            "written": pair.written,
            "lines": pair.lines,
            "flags": pair.item.flags,
            "basis": [basis_of(own.result, part) for own in pair.item.used for part in own.parts],
        }
        for pair, (ours, theirs), held in zip(pairs, scored.values.tolist(), held_out, strict=True)
    ]
    return sorted(rows, key=lambda row: -abs(row["difference"]))


def _say(found: Agreement, page: Path) -> None:
    for note in found["notes"]:
        _log.info("%s", note)
    for line in unpaired_lines(found["unpaired"]):
        _log.warning("%s", line)
    if (fitted := found["fitted"]) and fitted["is_closer"]:
        text = "To score with the fitted cuts, run the slides again with {dab_cuts=%s}"
        _log.info(worded(text, listed(fitted["dab_cuts"])))
    elif fitted:
        _log.info("On patients that they were not fitted to, the fitted cuts come no closer. Keep yours.")
    _log.info("Wrote %s.", page)


def agree(folder: Path, table: Path, ours: str, theirs: str, **given: Any) -> Agreement:
    [options] = split_options(given, AgreeOptions)
    if not isinstance(ours, str) or not isinstance(theirs, str):
        raise UsageError(worded("{ours=} and {theirs=} are the headings of columns"))
    if not (results := [for_passing_on(result, folder) for result in read_results(folder)]):
        raise UsageError(f"{folder}: no results here; give a folder that predict or measure wrote")
    scale = _scale(results, column_key(ours), options.cutoffs)
    paired = pair_up(results, Verdicts(folder), table, theirs, scale, options)
    pairs, notes = paired.pairs, paired.notes
    if len(pairs) < LEAST_PAIRS:
        cause = f"{table}: {len(pairs)} pair(s) by {paired.by}, where {LEAST_PAIRS} are needed"
        way_out = "correct the table, or say what names its rows with {by=} and {ids=}"
        raise UsageError("; ".join([cause, *unpaired_lines(paired.unpaired)]), way_out)
    if len({own.result.method for pair in pairs for own in pair.item.used}) > 1:
        notes.append("These results come from different models or settings, and are compared together.")

    compared = [_compared([pair.ours for pair in pairs], paired, scale)]
    cuts = fit_cuts(folder, pairs, scale, paired.are_grades) if options.fit_cuts else None
    if cuts:
        compared.append(_compared(cuts.held_out, paired, scale))
    grades, fitted = _grades(compared, scale.cutoffs), None
    if cuts:
        is_closer = compared[1].mean_error < compared[0].mean_error
        fitted = {"dab_cuts": cuts.cuts, "folds": cuts.folds, "is_closer": is_closer}
        fitted |= _figures(compared[1], pairs, list(grades))

    found = Agreement(
        ours=scale.column,
        theirs=theirs,
        table=table.name,
        by=paired.by,
        marker=paired.marker,
        pairs=len(pairs),
        patients=len({pair.patient for pair in pairs}),
        **_figures(compared[0], pairs, list(grades)),
        icc_form=_ICC_FORM,
        cutoffs=list(scale.cutoffs),
        grades=list(grades.values()) or None,
        in_grades=paired.are_grades,
        fitted=fitted,
        notes=notes,
        unpaired=paired.unpaired,
        rows=_rows(pairs, *compared),
        written_by=f"gpuroi {__version__}",
    )
    _say(found, write_agreement(folder / AGREEMENT_FOLDER, found, [own.values for own in compared]))
    return found
