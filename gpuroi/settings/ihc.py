"""How an IHC stain is scored."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from gpuroi.errors import UsageError, worded
from gpuroi.settings.fields import Settings, setting

NUCLEAR, CELL, AREA = "nuclear", "cell", "area"
DEFAULT_CUTS = 0.15, 0.4, 0.6

METHOD_VERSION = 2
"""Raise it when the same pixels would give other cells or densities, so that stored ones are made again."""


@dataclass(frozen=True)
class IhcOptions(Settings):
    ihc: str | None = setting(
        None,
        "Score DAB: in nuclei (ER, PR, Ki-67, p53), in the cells around them (CD3, CD8), or by area.",
        choices=(NUCLEAR, CELL, AREA),
    )
    cell_size: float = setting(
        8.0, "A typical nucleus's diameter in µm; the default finds 5 to 20.", between=(4, 20)
    )
    dab_cuts: tuple[float, ...] = setting(
        (),
        "The DAB densities from which staining is 1+, 2+ and 3+. Default: 0.15,0.4,0.6.",
        between=(0.01, 2.5),
    )
    marker: str | None = setting(
        None, "The marker's name, such as ER, where the slide list gives none. Markers are never pooled."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.marker, str | None):
            raise UsageError(worded("{marker=} must be a name, not %r", self.marker))
        cuts = self.dab_cuts
        if cuts and (len(cuts) != 3 or any(low >= high for low, high in pairwise(cuts))):
            given = ",".join(f"{cut:g}" for cut in cuts)
            raise UsageError(worded("{dab_cuts=} takes three rising densities, not %s", given))

    @property
    def cuts(self) -> tuple[float, ...]:
        return self.dab_cuts or DEFAULT_CUTS

    @property
    def scoring(self) -> dict[str, Any]:
        """The options that shape the scores. The marker only names them."""
        return {"ihc": self.ihc, "cell_size": self.cell_size, "dab_cuts": self.cuts}

    @property
    def pixel_settings(self) -> dict[str, object]:
        """All that the stored densities depend on. The cuts only grade them."""
        if not self.ihc:
            return {}
        size = {"cell_size": self.cell_size} if self.ihc != AREA else {}
        return {"ihc": self.ihc, "method": METHOD_VERSION, **size}
