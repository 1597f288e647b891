"""How an IHC stain is scored."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from gpuroi.errors import UsageError, worded
from gpuroi.settings.fields import Settings, setting

NUCLEAR, AREA = "nuclear", "area"

METHOD_VERSION = 1
"""Raise it when the same pixels would give other cells or densities, so that stored ones are made again."""


@dataclass(frozen=True)
class IhcOptions(Settings):
    ihc: str | None = setting(
        None,
        "Score DAB: in nuclei (ER, PR, Ki-67, p53), or by area (membranes and cytoplasm).",
        choices=(NUCLEAR, AREA),
    )
    cell_size: float = setting(8.0, "A typical nucleus's diameter in µm.", between=(4, 20))
    dab_cuts: tuple[float, ...] = setting(
        (),
        "The DAB densities from which staining is 1+, 2+ and 3+. "
        "Default: 0.15 to 0.3, by the slide's strong DAB, then 0.4 and 0.6.",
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

    def cuts_for(self, strong_dab: float) -> tuple[float, ...]:
        """The cuts on a slide whose well-stained parts have this density.

        The longer DAB develops, the more haze it leaves on negative cells, so the first cut follows it.
        """
        return self.dab_cuts or (round(min(max(strong_dab / 6, 0.15), 0.3), 3), 0.4, 0.6)

    @property
    def scoring(self) -> dict[str, Any]:
        """The options that shape the scores. The marker only names them."""
        return {"ihc": self.ihc, "cell_size": self.cell_size, "dab_cuts": self.dab_cuts}

    @property
    def pixel_settings(self) -> dict[str, object]:
        """All that the stored densities depend on. The cuts only grade them."""
        if not self.ihc:
            return {}
        size = {"cell_size": self.cell_size} if self.ihc == NUCLEAR else {}
        return {"ihc": self.ihc, "method": METHOD_VERSION, **size}
