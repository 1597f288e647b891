"""How much a result needs a second look, which is the order of a review."""

from gpuroi.measuring.measurements import RegionRow, share_in_doubt
from gpuroi.results.result import FAILED, OK, Result
from gpuroi.tissue.regions import MISSING


def doubt_of(result: Result, row: RegionRow | None = None) -> float:
    """From 0 to 1, for a slide or one of its `regions`. All that are flagged lie above all that are not.

    Within each half it is the share of the tissue that is a close call, unlike the training data or out of
    focus, were those independent.
    """
    if result.status == FAILED:
        return 1.0
    if row and row["status"] == MISSING:
        return 0.0
    sound = 1.0
    for summary in filter(None, (result.uncertain, result.unfamiliar, result.out_of_focus)):
        sound *= 1 - share_in_doubt(summary, row["name"] if row else None)
    is_flagged = (
        bool(row["flags"] if row else result.flags) or (row["status"] if row else result.status) != OK
    )
    return round((is_flagged + 1 - sound) / 2, 4)
