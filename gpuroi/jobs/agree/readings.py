"""From what a reader wrote to numbers on the scale of our column. docs/agreement.md has the rules."""

import math
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from gpuroi.errors import UsageError, worded
from gpuroi.slides.finding import NO_VALUE

HIGHEST_GRADE = 10
"""Whole numbers up to this are grades."""

_NUMBER = r"(\d*[.,]?\d+(?:e[+-]?\d{1,2})?)%?"
_FORMS = {
    "number": re.compile(rf"(?:[~≈+]|ca?\.?|approx\.?|about)?{_NUMBER}"),
    "negative": re.compile(rf"-{_NUMBER}"),
    "range": re.compile(rf"{_NUMBER}(?:-|to){_NUMBER}"),
    "under": re.compile(rf"(?:<=?|≤|under|lessthan){_NUMBER}"),
    "over": re.compile(rf"(?:>=?|≥|over|morethan){_NUMBER}"),
    "plus": re.compile(r"([0-4])\+|(\+{1,3})"),
    "g": re.compile(r"g(?:rade)?([1-9])"),
    "allred": re.compile(r"([0-5])\+([0-3])(?:=\d)?|([0-8])/8"),
}
_APOSTROPHES = "'\u2019"
_THOUSANDS = re.compile(
    rf"[1-9]\d{{0,2}}(?P<separator>[.,{_APOSTROPHES}])\d{{3}}(?:\1\d{{3}})*(?P<decimals>(?!\1)[.,]\d+)?"
)
_GRADE_WORDS = {
    2: ("negative neg low no", "positive pos high yes"),
    3: ("low", "intermediate", "high"),
    4: ("negative neg", "weak", "moderate", "strong"),
}
_WORDS = {word for grades in _GRADE_WORDS.values() for words in grades for word in words.split()}


class Scale(NamedTuple):
    """What our column measures."""

    column: str
    full: float | None
    cutoffs: Sequence[float]

    @property
    def is_share(self) -> bool:
        return self.full in (1, 100)

    @property
    def is_grade(self) -> bool:
        """As the Allred score is."""
        return 1 < (self.full or 0) <= HIGHEST_GRADE

    def grade(self, value: float) -> int:
        return bisect_right(self.cutoffs, round(value, 9))


class Readings(NamedTuple):
    values: list[float | str]
    """For each cell, its number or why it has none."""
    are_grades: bool
    """Whether they count the cutoffs that are reached."""
    rules: list[str]
    """Each rule that was applied, as a sentence."""


class _Cell(NamedTuple):
    form: str
    low: float = math.nan
    high: float = math.nan
    is_percent: bool = False

    @property
    def is_grade(self) -> bool:
        return self.form in ("plus", "g", "word")

    @property
    def is_span(self) -> bool:
        return self.form in ("range", "under", "over")


def _separators(texts: Sequence[str], ours: Sequence[float]) -> str:
    """What can only separate thousands in this column, and not decimals."""
    if all(isinstance(value, int) for value in ours):
        return _APOSTROPHES + ".,"
    has_points = any(re.search(r"\.\d", text) for text in texts)
    return _APOSTROPHES + "," if has_points else _APOSTROPHES


def _plain(text: str, scale: Scale, separators: str) -> str:
    """Without spaces, our column's unit, and the separators of thousands."""
    text = re.sub(r"\s|^'", "", unicodedata.normalize("NFKC", text).casefold())
    text = re.sub("[\u2010-\u2015\u2212]", "-", text)
    if (unit := scale.column.rpartition("_")[2]) in ("mm", "mm2"):
        text = text.removesuffix(unit)
    grouped = _THOUSANDS.fullmatch(text)
    if grouped and not scale.full and (grouped["decimals"] or grouped["separator"] in separators):
        return text.replace(grouped["separator"], "")
    return text


def _ends(form: str, parts: Sequence[str]) -> tuple[float, float]:
    """The least and the greatest value that a cell may mean, from the parts that its form's pattern found."""
    numbers = [len(part) if part[0] == "+" else float(part.replace(",", ".")) for part in parts]
    if form == "allred":
        return sum(numbers), sum(numbers)
    if form == "negative":
        return -numbers[0], -numbers[0]
    return 0 if form == "under" else numbers[0], math.inf if form == "over" else numbers[-1]


def _parsed(text: str, scale: Scale) -> _Cell:
    if text in _WORDS:
        words = enumerate(_GRADE_WORDS.get(len(scale.cutoffs) + 1, ()))
        grade = next((grade for grade, own in words if text in own.split()), math.nan)
        return _Cell("word", grade, grade)
    for form, pattern in _FORMS.items():
        if (match := pattern.fullmatch(text)) and (form != "allred" or scale.column.endswith("allred")):
            low, high = _ends(form, [part for part in match.groups() if part])
            return _Cell(form, low, high, "%" in text) if low <= high else _Cell("")
    return _Cell("")


def _look_like_grades(cells: Sequence[_Cell], ours: Sequence[float], scale: Scale, heading: str) -> bool:
    """Small whole numbers are grades if our values beside them are several times as large."""
    if 2 * sum(cell.is_grade for cell in cells) > sum(bool(cell.form) for cell in cells):
        return True
    if re.search(r"%|percent|pct", heading, re.IGNORECASE) or any(cell.is_percent for cell in cells):
        return False
    above_zero = [(cell.high, our) for cell, our in zip(cells, ours, strict=True) if cell.high > 0]
    small = [pair for pair in above_zero if pair[0] in _grade_numbers(scale)]
    if not small or len(small) < 0.8 * len(above_zero):
        return False
    if not scale.full:
        return bool(scale.cutoffs) and len(small) == len(above_zero)
    their_sum, our_sum = sum(theirs for theirs, _ in small), sum(our for _, our in small)
    if scale.is_share:
        our_sum *= 100 / scale.full
    return our_sum > (2 if scale.is_grade else 3) * their_sum


def _grade_numbers(scale: Scale) -> range:
    return range(max(5, len(scale.cutoffs) + 2))


def _first_grade(cells: Sequence[_Cell], scale: Scale, heading: str) -> int:
    """The number that the reader's lowest grade has."""
    given = {cell.low for cell in cells if cell.form and cell.low in _grade_numbers(scale)}
    forms, count = {cell.form for cell in cells}, len(scale.cutoffs)
    from_zero = 0 in given or "plus" in forms or "word" in forms
    if not count or not given or max(given) > (count if from_zero else count + 1):
        text = "the column %s holds grades; give {cutoffs=} our %s at which each further grade starts"
        raise UsageError(worded(text + ", or write percentages with their sign", heading, scale.column))
    if from_zero:
        return 0
    if count + 1 in given or "g" in forms:
        return 1
    raise UsageError(f"the grades in {heading} may count from 0 or from 1; write them like 1+ or like G1")


def _are_fractions(cells: Sequence[_Cell], ours: Sequence[float], full: float) -> bool:
    """Whether numbers without a sign of percent are fractions. Our values tell 0.5 from 0.5%."""
    bare = [(own, our) for own, our in zip(cells, ours, strict=True) if own.low > 0 and not own.is_percent]
    small = [(own.low, our / full) for own, our in bare if own.low <= 1]
    if len(small) < 0.9 * len(bare) or all(theirs == 1 for theirs, _ in small):
        return False
    return sum(our for _, our in small) > sum(theirs for theirs, _ in small) / 10


def _measured(cell: _Cell, scale: Scale, bare_unit: float) -> _Cell | str:
    """On our scale, or why it cannot be."""
    if cell.is_percent and not scale.is_share:
        return f"is a percentage, which {scale.column} is not"
    unit, top = (scale.full or 1) / 100 if cell.is_percent else bare_unit, scale.full or math.inf
    low, high = cell.low * unit, top if cell.form == "over" else cell.high * unit
    if not 0 <= low <= high <= top * (1 + 1e-9):
        return f"is outside the scale of {scale.column}"
    return cell._replace(low=low, high=high)


def _as_grade(cell: _Cell, scale: Scale) -> float | str:
    grade = scale.grade(cell.low)
    return grade if bisect_left(scale.cutoffs, round(cell.high, 9)) <= grade else "spans a cutoff"


def read_values(texts: Sequence[str], ours: Sequence[float], scale: Scale, heading: str) -> Readings:
    """Read a reader's column. `ours` has our value for each cell, and serves only to tell their units."""
    separators = _separators(texts, ours)
    plain = [_plain(text, scale, separators) for text in texts]
    # Beside + and ++, a dash is the lowest grade. Anywhere else it is a blank.
    dash = _Cell("plus", 0, 0) if {"+", "++", "+++"} & set(plain) else _Cell("")
    cells = [dash if text == "-" else _parsed(text, scale) for text in plain]
    known = [cell for cell in cells if cell.form]
    is_graded = _look_like_grades(cells, ours, scale, heading) and bool(scale.cutoffs or not scale.is_grade)
    first = _first_grade(cells, scale, heading) if is_graded else None
    are_mostly_ranges = 2 * sum(cell.is_span or cell.is_grade for cell in known) > len(known)
    are_grades = first is not None or (bool(scale.cutoffs) and are_mostly_ranges)
    rules, bare_unit = [], 1.0
    if scale.full and scale.is_share and first is None:
        are_fractions = _are_fractions(cells, ours, scale.full)
        bare_unit = scale.full if are_fractions else scale.full / 100
        if bare_unit != 1:
            rules.append(f"Their numbers are read as {'fractions' if are_fractions else 'percentages'}.")
    if first is not None:
        rules.append(f"Their values are read as grades, of which the lowest is {first}.")

    def value_of(text: str, cell: _Cell) -> float | str:
        if not cell.form:
            return "is no reading" if text.casefold() in NO_VALUE else "is not a number"
        if cell.is_grade and not are_grades:
            return cell.low if scale.is_grade and cell.form != "word" else "is a grade among measurements"
        if cell.is_grade or (first is not None and cell.form == "number"):
            grade = cell.low - {"g": 1, "number": first or 0}.get(cell.form, 0)
            return grade if 0 <= grade <= len(scale.cutoffs) else "is no grade that the cutoffs give"
        if isinstance(own := _measured(cell, scale, bare_unit), str):
            return own
        if are_grades:
            return _as_grade(own, scale)
        is_narrow = own.high - own.low <= (scale.full or max(ours)) / 4 * (1 + 1e-9)
        return round((own.low + own.high) / 2, 9) if is_narrow else "is too wide a range"

    values = [value_of(text, cell) for text, cell in zip(texts, cells, strict=True)]
    read = {
        text: f"{text} as {'grade ' if are_grades else ''}{value:g}"
        for text, cell, value in zip(texts, cells, values, strict=True)
        if cell.form != "number" and not isinstance(value, str)
    }
    if read:
        rules.append(f"Read {', '.join(read.values())}.")
    return Readings(values, are_grades, rules)
